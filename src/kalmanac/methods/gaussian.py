"""What the Gaussian methods have in common. A new one need only write `approximate`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, cast

import numpy as np

from ..engine.driver import Scan
from ..engine.method import FamilyLikelihood, Gate, Method, examples_of
from ..engine.run import Run
from ..engine.stepper import Stepper
from ..errors import ModelError
from ..linalg.conditional import Conditional
from ..linalg.factors import Factors
from ..model.model import Model
from ..timeline.timeline import Timeline
from ..tracing.function import TracedModel
from ..tracing.linearization import GaussianFunction
from ..tracing.parametric import Family
from .kalman.filter import KalmanFilter, is_curved
from .kalman.run import KalmanRun, logliks
from .kalman.stepper import KalmanStepper
from .kalman.switching_run import SwitchingRun


class GaussianMethod(Method):
    """A subclass is a dataclass, whose `repr` shows all its settings."""

    iterations: int | None = None  # see `Extended`

    @property
    def is_first_order(self) -> bool:
        """Whether it linearises each function once, by its Jacobian."""
        return False

    @property
    def has_sigma_points(self) -> bool:
        """Whether it tries a function across the belief. The last `extra` noise of the result is then its own."""
        return False

    @cached_property
    def key(self) -> str:
        return f"{type(self).__module__}.{self!r}"

    def approximate(self, function: GaussianFunction, mean: np.ndarray, belief: Factors) -> Conditional:
        """The function as linear in the belief's z, with Gaussian noise."""
        raise NotImplementedError

    def textbook(self) -> GaussianMethod:
        """With no solver, unless `iterations` asks for one."""
        return replace(cast(Any, self), iterations=self.iterations or 1)

    def require_size(self, dims: int) -> None:
        """Raise if the settings do not suit a state of this size."""

    def run(self, traced: TracedModel, timeline: Timeline, gate: Gate) -> Run:
        filter = KalmanFilter(traced, self, gate, *examples_of(traced.model, timeline))
        if filter.layout.modes:
            return SwitchingRun(filter, timeline, partial(self._one_pass, gate=gate))
        if self.iterations == 1 or not (filter.constraints or is_curved(filter)):
            return KalmanRun(filter, timeline)
        from .solver.run import SolvedRun  # a linear model's first call need not import it

        return SolvedRun(filter, timeline)

    def _one_pass(self, traced: TracedModel, timeline: Timeline, gate: Gate) -> Run:
        return KalmanRun(KalmanFilter(traced, self, gate, *examples_of(traced.model, timeline)), timeline)

    def stepper(self, traced: TracedModel, gate: Gate) -> Stepper:
        plain = KalmanStepper(traced, partial(KalmanFilter, traced, self, gate))
        is_linear = plain.has_all_functions and not plain.is_curved
        if self.iterations is not None or is_linear or plain.layout.modes:
            return plain
        from .solver.stepper import WatchedStepper

        return WatchedStepper(traced, self, gate)

    def reference(self, model: Model, timeline: Timeline, gate: Gate, last: np.ndarray | None) -> np.ndarray | None:
        filter = KalmanFilter(self.read(model), self, gate, *examples_of(model, timeline))
        if self.iterations is not None or filter.layout.modes or not is_curved(filter):
            return None
        from .solver.likelihood import needs_solver
        from .solver.smoothing import solve

        if last is None and not (filter.has_densities or needs_solver(filter, timeline)):
            return None
        return solve(filter, timeline, None if last is None else last[:, 1:]).states

    def family_likelihood(
        self, family: Family, numbers: np.ndarray, timeline: Timeline, gate: Gate
    ) -> FamilyLikelihood | None:
        from .gradient.likelihood import traced_likelihood

        read = lambda model: KalmanFilter(self.read(model), self, gate, *examples_of(model, timeline))
        return traced_likelihood(family, numbers, read)

    def logliks(
        self, models: Sequence[Model], timeline: Timeline, gate: Gate, reference: np.ndarray | None = None
    ) -> np.ndarray:
        kind: Callable[..., Scan] = Scan
        if reference is not None:
            from .solver.likelihood import LinearizedScan

            kind = partial(LinearizedScan, reference)
        filters, found = {}, np.full(len(models), np.nan)
        for i, model in enumerate(models):
            try:
                filters[i] = KalmanRun(
                    KalmanFilter(self.read(model), self, gate, *examples_of(model, timeline)), timeline
                ).filter
            except ModelError:
                continue
        if reference is not None and any(each.has_densities for each in filters.values()):
            from .solver.evidence import laplace

            for i, filter in filters.items():  # a density's curvature moves with the path, so each needs its own
                with suppress(ModelError):
                    found[i] = laplace(filter, timeline, reference).sum()
            return found
        found[list(filters)] = logliks(list(filters.values()), timeline, kind)
        return found
