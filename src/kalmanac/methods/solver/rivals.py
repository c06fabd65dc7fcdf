"""Several paths may fit the readings, as a mirror image does. This tells them apart, and weighs them.

A result has one mean, which is that of the likeliest. Its covariance is taken about that mean, so it covers the others.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from ...timeline.timeline import Timeline
from ..kalman.filter import KalmanFilter
from .evidence import CLEARLY, evidence
from .problem import Problem
from .search import Minimum

MOST_DIMS = 12  # of a state, beyond which a few draws are not likely to find a rival
ELSEWHERE = 4.0  # deviations
TIE = 0.01  # in log-likelihood, for each place that a path was found earlier, so that rounding never chooses
SERIOUS = 0.02  # the odds of a rival, from which it would spoil a 95% interval


class Contender(NamedTuple):
    minimum: Minimum
    odds: float = 1.0  # against the first


class Rivals(NamedTuple):
    """Those that a result must cover. Each array begins with the start, and then has the rows."""

    paths: list[np.ndarray]
    chances: np.ndarray
    departures: np.ndarray  # each one's offset times the root of its chance, (T + 1, rivals, dims)


def may_have_rivals(filter: KalmanFilter) -> bool:
    """Linear sensors leave no doubt of where the things that they read are."""
    return filter.space.dims <= MOST_DIMS and any(sensor.is_curved() for sensor in filter.sensors.values())


def ranked(problem: Problem, timeline: Timeline, last: np.ndarray, minima: list[Minimum]) -> list[Contender]:
    """Those that differ, from the likeliest down. But the first stays first unless it is clearly beaten.

    So a filter does not flit between equals. `timeline` is of one series, and `last` is a filter's state at its end.
    """
    turns, kept = TIE * np.arange(len(minima)), list[int]()
    for i in np.argsort([each.path.cost for each in minima] + turns - (turns == 0)).tolist():
        if not any(_are_alike(problem, last, minima[i], minima[k]) for k in kept):
            kept.append(i)
    if len(kept) == 1:
        return [Contender(minima[kept[0]])]
    logliks = np.array([_loglik(problem, timeline, minima[i]) for i in kept])
    if not np.isfinite(logliks).all():
        logliks = -np.array([minima[i].path.cost for i in kept])
    order = np.argsort(turns[kept] - logliks - CLEARLY * (turns[kept] == 0))
    return [Contender(minima[kept[i]], math.exp(logliks[i] - logliks[order[0]])) for i in order]


def _loglik(problem: Problem, timeline: Timeline, found: Minimum) -> float:
    """Of the path's start. It counts the width that the shocks have, so a spike gains nothing: see `evidence`.

    The start's own width is left out, or a vague prior would always favour the image that is furthest away.
    """
    filter, states = problem.filter.kalman, found.path.states
    fixed = np.zeros(filter.layout.size)
    fixed[filter.layout.mean], fixed[filter.layout.mantissa] = states[0], 1.0
    return evidence(filter, timeline, states[None], fixed[None])[0] - problem.start.cost(states[0])


def serious_rivals(problem: Problem, last: np.ndarray, contenders: list[Contender]) -> Rivals | None:
    (best, _), *others = contenders
    serious = [each for each in others if each.odds > SERIOUS and _are_apart(problem, last, best, each.minimum)]
    if not serious:
        return None
    paths, odds = [each.minimum.path.states for each in serious], np.array([each.odds for each in serious])
    offsets = np.stack([problem.space.minus(path.T, best.path.states.T).T for path in paths], axis=1)
    chances = odds / (1 + odds.sum())
    return Rivals(paths, chances, np.sqrt(chances)[:, None] * offsets)


def cover(outputs: dict[str, np.ndarray], departures: np.ndarray) -> None:
    """Widen some rows of one series' result, in place."""
    if "cov" in outputs:
        outputs["cov"] += departures.swapaxes(-1, -2) @ departures
    elif "var" in outputs:
        outputs["var"] += (departures**2).sum(axis=-2)


def _are_apart(problem: Problem, last: np.ndarray, a: Minimum, b: Minimum) -> bool:
    """Whether they end in different places, in what the sensors read.

    So a car that reverses with its heading turned round is no rival to itself: no reading could ever choose.
    """
    filter = problem.filter.kalman
    gaps = abs(filter.space.minus(a.path.states[-1], b.path.states[-1]))
    is_far = gaps > ELSEWHERE * np.sqrt(filter.layout.variances(last))
    return bool(is_far.any() and is_far[_sensed(filter)].any())


def _are_alike(problem: Problem, last: np.ndarray, a: Minimum, b: Minimum) -> bool:
    own, other = (each.path.cost - problem.start.cost(each.path.states[0]) for each in (a, b))
    return abs(own - other) < 1 and not _are_apart(problem, last, a, b)


def _sensed(filter: KalmanFilter) -> np.ndarray:
    """Whether some sensor depends on each error component."""
    is_sensed = np.zeros(filter.space.dims, bool)
    for sensor in filter.sensors.values():
        read = sensor.coordinates_read(sensor.outputs)
        is_sensed |= [not read.isdisjoint(span) for span in filter.space.sources()]
        is_sensed |= bool(sensor.opaque or sensor.matrix)
    return is_sensed
