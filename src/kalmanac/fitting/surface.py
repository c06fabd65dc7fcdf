"""A likelihood at points that someone else chooses, in the parameters' own units."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..linalg.differences import differences
from ..run.pickling import Reduced, with_functions
from .likelihood import Objective, require_readings
from .maximum import quietly
from .unknowns import Unknowns


class Surface:
    """A model that needs the solver at its starting values is solved again at each point."""

    @quietly()
    def __init__(self, objective: Objective, unknowns: Unknowns) -> None:
        require_readings(objective)
        self.objective, self.unknowns, self.start = objective, unknowns, unknowns.numbers(unknowns.start)
        self.needs_path = objective.centre_on(self.start)

    def __reduce__(self) -> Reduced:
        return with_functions(Surface, (self.objective, self.unknowns))

    def _logliks(self, numbers: np.ndarray, _origins: object = None) -> np.ndarray:
        if not self.needs_path:
            return self.objective.logliks(numbers)
        found = np.full(len(numbers), np.nan)
        for i, each in enumerate(numbers):
            try:
                self.objective.centre_on(each)
            except (ValueError, ArithmeticError):  # outside the range in which the model makes sense
                continue
            found[i] = self.objective.logliks(each[None]).item()
        return found

    @quietly()
    def value(self, params: Mapping[str, Any]) -> float:
        return _or_impossible(self._logliks(self.unknowns.numbers_of(params)[None]))

    @quietly()
    def value_and_slopes(self, params: Mapping[str, Any]) -> tuple[float, dict[str, Any]]:
        numbers = self.unknowns.numbers_of(params)[None]
        if self.needs_path:  # the path moves with the parameters, which the backward pass knows nothing of
            loglik, slopes = self._logliks(numbers), np.full(numbers.shape, np.nan)
        else:
            loglik, slopes = self.objective.slopes(numbers)
        if np.isfinite(loglik) and len(lost := np.flatnonzero(~np.isfinite(slopes[0]))):
            sizes = np.where(numbers == 0, 1e-3 * abs(self.start), abs(numbers))
            slopes[:, lost] = differences(self._logliks, numbers, sizes * (1e-3 if self.needs_path else 1e-5), lost)
        return _or_impossible(loglik), self.unknowns.slopes_by_name(slopes[0])


def _or_impossible(loglik: np.ndarray) -> float:
    return -np.inf if np.isnan(loglik) else loglik.item()
