"""A run that counts the errors of fitted parameters, from further runs at sigma points of the estimates.

The means are those at the estimates. A covariance is the average of the runs' own, plus the scatter of their means.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from operator import attrgetter, methodcaller
from typing import Any

import numpy as np

from ..engine.estimate import Estimate
from ..engine.method import Gate, WrappedMethod
from ..engine.run import Reports, Run, Task
from ..model.model import Model
from ..model.space import Space
from ..timeline.timeline import Timeline
from ..tracing.function import TracedModel
from .each import ModelPerSeries, as_one

SIGMAS = 2.0  # how far out the points lie: where a 95% band ends, so that it is right there if not everywhere
WEIGHT = 1 / (2 * SIGMAS**2)


@dataclass(frozen=True)
class WithErrors(WrappedMethod):
    """Another method, on the fitted model and on those at its sigma points. It is given the first."""

    fitted: Model | ModelPerSeries
    others: list[Model | ModelPerSeries]

    def read(self, model: Model) -> TracedModel:
        return self.method.read(model)

    def run(self, traced: TracedModel, timeline: Timeline, gate: Gate) -> Run:
        centre = as_one(self.fitted, self.method)[1].run(traced, timeline, gate)
        pairs = (as_one(each, self.method) for each in self.others)
        return FittedRun(centre, [method.prepare(model, timeline, gate) for model, method in pairs])


class FittedRun(Run):
    def __init__(self, centre: Run, others: list[Run]) -> None:
        super().__init__(centre.filter)
        self.traced, self.centre, self.others = centre.traced, centre, others

    def estimate(self, timeline: Timeline, task: Task, after: Estimate | None = None) -> Estimate:
        for run in (self.centre, *self.others):
            run.start = self.start
        others = [partial(run.estimate, timeline, task) for run in self.others]
        return WidenedEstimate(self.centre.estimate(timeline, task), others)

    @property
    def can_reach_minimum(self) -> bool:
        return self.centre.can_reach_minimum

    def converged(self, task: Task) -> np.ndarray | bool:
        return self.centre.converged(task)

    def innovations(self, timeline: Timeline, gain: bool = False) -> Reports:
        return self.centre.innovations(timeline, gain)

    def forecast(self, states: Estimate, t: np.ndarray, inputs: dict[str, np.ndarray]) -> dict[str | None, Estimate]:
        assert isinstance(states, WidenedEstimate)
        others = [run.forecast(each, t, inputs) for run, each in zip(self.others, states.at_points(), strict=True)]
        found = self.centre.forecast(states.centre, t, inputs)
        return {name: WidenedEstimate(x, [each[name] for each in others]) for name, x in found.items()}

    def sample(self, timeline: Timeline, count: int, rng: Any) -> np.ndarray:
        """Each path strays as one of the runs' own would, and is shifted by a draw from the scatter of their means."""
        rng = np.random.default_rng(rng)
        runs = [self.centre, *self.others]
        centre = self.centre.estimate(timeline, "smooth")
        space = centre.space
        chosen = rng.choice(len(runs), count, p=_shares(len(self.others)))
        errors = np.zeros((timeline.series, count, timeline.rows, space.dims))
        for k, run in enumerate(runs):
            mean = (run.estimate(timeline, "smooth") if k else centre).mean[:, None]
            draws = np.sqrt(WEIGHT) * rng.standard_normal((timeline.series, count, 1, 1))
            errors += draws * _minus(space, mean, centre.mean[:, None])
            if len(own := np.flatnonzero(chosen == k)):
                errors[:, own] += _minus(space, run.sample(timeline, len(own), rng), mean)
        means = np.broadcast_to(centre.mean[:, None], (*errors.shape[:-1], space.size))
        paths = space.plus(means.reshape(-1, space.size).T, errors.reshape(-1, space.dims).T)
        return space.canonical(paths).T.reshape(means.shape)


class WidenedEstimate(Estimate):
    """`others` are the estimates at the sigma points, or else make them when asked, so that one is alive at a time."""

    def __init__(self, centre: Estimate, others: list[Any]) -> None:
        super().__init__(centre.space, centre.mean, None, centre.loglik, **centre.extras)
        self.centre, self.others = centre, others

    def at_points(self) -> Iterator[Estimate]:
        return (each if isinstance(each, Estimate) else each() for each in self.others)

    def _widened(self, own: Callable[[Estimate], np.ndarray], square: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        first, *shares = _shares(len(self.others))
        total = first * own(self.centre)
        for share, each in zip(shares, self.at_points(), strict=True):
            total += share * own(each) + WEIGHT * square(_minus(self.space, each.mean, self.mean))
        return total

    @cached_property
    def cov(self) -> np.ndarray:
        return self.block(slice(0, self.space.dims))

    @cached_property
    def var(self) -> np.ndarray:
        return self._widened(attrgetter("var"), np.square)

    def block(self, errors: slice | np.ndarray) -> np.ndarray:
        return self._widened(methodcaller("block", errors), lambda x: x[..., errors, None] * x[..., None, errors])

    def at_rows(self, rows: np.ndarray) -> Estimate:
        return WidenedEstimate(self.centre.at_rows(rows), [each.at_rows(rows) for each in self.at_points()])


def _shares(points: int) -> np.ndarray:
    """Of the centre and then of each point. None is zero or less, so that their average is a covariance."""
    share = min(WEIGHT, 1 / (points + 1))
    return np.r_[1 - points * share, np.full(points, share)]


def _minus(space: Space, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """With the components last."""
    a, b = np.broadcast_arrays(a, b)
    return space.minus(a.reshape(-1, space.size).T, b.reshape(-1, space.size).T).T.reshape(*a.shape[:-1], space.dims)
