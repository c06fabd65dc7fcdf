"""Find where a likelihood is greatest: for all the series together, or for each."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

import numpy as np

from ..engine.method import Gate, Method
from ..errors import DataError, SlowModelWarning
from ..timeline.excerpt import one_series
from ..timeline.timeline import Timeline
from .cost import Cost
from .descent import Climbers
from .errors import Findings, examine
from .likelihood import LocalLikelihood, Objective, raise_breakdown, require_readings
from .search import grope, search
from .unknowns import Unknowns

_MOST_ROUNDS = 20  # of a search and a new path to linearise about, where a model needs one
_SETTLED = 0.005  # the gain in a round that moves the parameters by a tenth of a standard error

Watch = Callable[[], object]  # called at each evaluation


@dataclass
class Maxima:
    """One for each set of parameters. The rest is worked out when it is `examined`."""

    numbers: np.ndarray
    logliks: np.ndarray
    examine: Callable[[], Findings] | None
    findings: Findings | None = None

    def examined(self) -> Findings:
        if self.findings is None:
            assert self.examine is not None
            with quietly():
                self.findings, self.examine = self.examine(), None
        return self.findings

    def __reduce__(self) -> tuple[object, ...]:
        return Maxima, (self.numbers, self.logliks, None, self.examined())


def joined(parts: Sequence[Maxima]) -> Maxima:
    findings = Findings(*map(np.concatenate, zip(*(each.examined() for each in parts), strict=True)))
    numbers, logliks = (
        np.concatenate([each.numbers for each in parts]),
        np.concatenate([each.logliks for each in parts]),
    )
    return Maxima(numbers, logliks, None, findings)


@contextmanager
def quietly() -> Iterator[None]:
    """A search meets models that overflow, or that only its own values make slow."""
    with np.errstate(all="ignore"), warnings.catch_warnings():
        warnings.simplefilter("ignore", SlowModelWarning)
        yield


@quietly()
def maximise(objective: Objective, unknowns: Unknowns, watch: Watch) -> Maxima:
    """Search from the unknowns' starting values."""
    require_readings(objective)
    cost, series = Cost(objective, unknowns, False, watch), np.zeros(1, int)
    objective.centre_on(unknowns.numbers(unknowns.start))
    found, is_settled = search(cost, _first_climbers(cost, series), is_rugged=not objective.is_linear), True
    if is_centred := objective.centre_on(unknowns.numbers(found.points[0])):
        for _ in range(_MOST_ROUNDS):
            before = Climbers.at(cost, series, found.points)
            found = search(cost, before)
            if is_settled := before.costs[0] - found.costs[0] < _SETTLED:
                break
            objective.centre_on(unknowns.numbers(found.points[0]))
    maxima = _maxima(cost, found, is_settled)
    if is_centred:
        maxima.logliks = np.array([objective.filtered(maxima.numbers[0])])
    return maxima


@quietly()
def maximise_each(unknowns: Unknowns, timeline: Timeline, method: Method, gate: Gate, watch: Watch) -> Maxima:
    """The series of a linear model go side by side. Others each need their own path, or their own calls of `build`."""
    has_readings = sum(~np.isnan(feed.values).all(axis=(1, 2)) for feed in timeline.feeds.values())
    if not np.all(has_readings):
        place = timeline.place(0, int(np.argmin(has_readings))).partition("of ")[2] or "y"
        raise DataError(f"{place} has no readings, so there is nothing to fit to it: leave it out")
    objective = LocalLikelihood(unknowns, timeline, method, gate)
    if not (objective.is_traced and objective.is_linear):
        alone = (one_series(timeline, s) for s in range(timeline.series))
        return joined([maximise(LocalLikelihood(unknowns, each, method, gate), unknowns, watch) for each in alone])
    cost = Cost(objective, unknowns, True, watch)
    found = search(cost, _first_climbers(cost, np.arange(timeline.series)))
    return _maxima(cost, found, True)


def _first_climbers(cost: Cost, series: np.ndarray) -> Climbers:
    first = Climbers.at(cost, series, np.tile(cost.unknowns.start, (len(series), 1)))
    if not np.isfinite(first.costs).all():
        raise_breakdown(cost.objective, cost.unknowns.numbers(cost.unknowns.start))
    return first


def _maxima(cost: Cost, found: Climbers, is_settled: bool) -> Maxima:
    """A gate makes the likelihood jump wherever a reading crosses it, often right at the maximum. So the curvature is
    that of the sound readings alone, and the last steps use no derivative. The jumps and the lost tails move the
    maximum away from theirs, which counts in its errors.
    """
    curved, is_still = found, np.full(len(found.costs), is_settled)
    if cost.objective.gate is not None:
        gated, numbers = cost, cost.unknowns.numbers(found.points)
        cost = Cost(gated.objective.without_wild_readings(numbers), gated.unknowns, gated.each, gated.watch)
        cost.objective.centre_on(numbers[0])
        curved = search(cost, Climbers.at(cost, found.series, found.points))
        is_still &= grope(gated, found, curved.steps)
    numbers = cost.unknowns.numbers(found.points)
    maxima = Maxima(numbers, -found.costs, partial(examine, cost, curved, is_still, numbers))
    if not cost.objective.is_traced:  # later, what `build` refers to may have changed
        maxima.examined()
    cost.watch = lambda: None
    return maxima
