"""The negative log-likelihood in free coordinates, as the search sees it."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ..linalg.differences import differences
from .likelihood import Objective
from .parameters import LOG, UNBOUNDED
from .unknowns import Unknowns

LIMIT = 230.0  # on a logarithm: 1e100. A likelihood that still rises there has no maximum


class Cost:
    """It takes K points, and for each the number of its `series`. That counts only if `each` has its own parameters.

    `steps` are how far each coordinate may be moved for a difference: a thousandth of a standard error or so.
    """

    def __init__(
        self, objective: Objective, unknowns: Unknowns, each: bool, watch: Callable[[], object] = lambda: None
    ) -> None:
        self.objective, self.unknowns, self.each, self.watch = objective, unknowns, each, watch
        self.is_log, self.is_unbounded = unknowns.kinds == LOG, unknowns.kinds == UNBOUNDED
        self.limits = np.where(self.is_unbounded, np.inf, LIMIT)
        self.size, self.is_exact = len(unknowns.kinds), objective.is_exact

    def within(self, points: np.ndarray) -> np.ndarray:
        return np.minimum(np.maximum(points, -self.limits), self.limits)

    def longest(self, moves: np.ndarray) -> np.ndarray:
        """How far each goes in any coordinate that has no units."""
        return abs(moves.T[~self.is_unbounded]).max(axis=0, initial=0.0)

    def __call__(self, points: np.ndarray, series: np.ndarray) -> np.ndarray:
        """Infinite where the model breaks down."""
        if not len(points):
            return np.empty(0)
        self.watch()
        return _negated(self.objective.logliks(self.unknowns.numbers(points), series if self.each else None))

    def with_gradient(self, points: np.ndarray, series: np.ndarray, steps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        self.watch()
        logliks, slopes = self.objective.slopes(self.unknowns.numbers(points), series if self.each else None)
        costs, gradients = _negated(logliks), -self.unknowns.pull_back(points, slopes)
        if np.isfinite(gradients).all():
            return costs, gradients
        is_lost = ~np.isfinite(gradients) & np.isfinite(costs)[:, None]
        rows, which = (np.flatnonzero(is_lost.any(axis=axis)) for axis in (1, 0))
        if len(rows):
            self.is_exact = False
            nearby = lambda moved, origins: self(moved, series[rows[origins]])
            gradients[np.ix_(rows, which)] = differences(nearby, points[rows], steps[rows], which)
        return costs, np.where(np.isfinite(gradients), gradients, 0.0)

    def with_hessian(
        self, points: np.ndarray, series: np.ndarray, steps: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """By differences of the gradient, with a longer step if that is itself a difference."""
        count, size, reaches = len(points), self.size, steps * (0.1 if self.is_exact else 3.0)
        moved = np.repeat(points[:, None], size + 1, axis=1)
        moved[:, np.arange(1, size + 1), np.arange(size)] += reaches
        repeated = (np.repeat(x, size + 1, axis=0) for x in (series, steps))
        costs, gradients = self.with_gradient(moved.reshape(-1, size), *repeated)
        costs, gradients = costs.reshape(count, -1), gradients.reshape(count, -1, size)
        hessians = np.where(np.isinf(costs[:, 1:, None]), 0.0, gradients[:, 1:] - gradients[:, :1]) / reaches[..., None]
        hessians = (hessians + hessians.swapaxes(1, 2)) / 2
        return costs[:, 0], gradients[:, 0], np.where(np.isfinite(hessians), hessians, 0.0)

    def first_steps(self, points: np.ndarray) -> np.ndarray:
        return np.where(self.is_unbounded, 1e-4 * abs(points) + 1e-7, 1e-3)

    def fitted_steps(self, steps: np.ndarray, curvatures: np.ndarray) -> np.ndarray:
        """For these second derivatives, which those steps gave."""
        wanted = np.clip(1e-2 / np.sqrt(abs(curvatures)), steps / 1e3, steps * 1e3)
        return np.where(self.is_unbounded, wanted, np.minimum(wanted, 3e-3))


def _negated(logliks: np.ndarray) -> np.ndarray:
    return np.where(np.isfinite(logliks), -logliks, np.inf)
