"""Several paths may fit the readings, as a mirror image does. This tells them apart, and weighs them."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from ...compiler.graph import ancestors
from ...timeline.timeline import Timeline
from ..kalman.filter import KalmanFilter
from .evidence import CLEARLY, evidence
from .problem import Problem
from .search import Minimum

MOST_DIMS = 12  # of a state, beyond which a few draws are not likely to find a rival
ELSEWHERE = 4.0  # deviations


class Contender(NamedTuple):
    minimum: Minimum
    odds: float = 1.0  # against the first


def may_have_rivals(filter: KalmanFilter) -> bool:
    """Linear sensors leave no doubt of where the things that they read are."""
    return filter.space.dims <= MOST_DIMS and any(sensor.is_curved() for sensor in filter.sensors.values())


def ranked(problem: Problem, timeline: Timeline, last: np.ndarray, minima: list[Minimum]) -> list[Contender]:
    """Those that differ, from the likeliest down. But the first stays first unless it is clearly beaten.

    So a filter does not flit between equals. `timeline` is of one series, and `last` is a filter's state at its end.
    """
    kept: list[Minimum] = []
    for found in sorted(minima, key=lambda each: each.path.cost - (each is minima[0])):
        if not any(_are_alike(problem, last, found, other) for other in kept):
            kept.append(found)
    if len(kept) == 1:
        return [Contender(kept[0])]
    logliks = np.array([_loglik(problem, timeline, each) for each in kept])
    if not np.isfinite(logliks).all():
        logliks = -np.array([each.path.cost for each in kept])
    order = np.argsort(-logliks - CLEARLY * np.array([each is minima[0] for each in kept]), kind="stable")
    return [Contender(kept[i], math.exp(logliks[i] - logliks[order[0]])) for i in order]


def _loglik(problem: Problem, timeline: Timeline, found: Minimum) -> float:
    """Of the path's start. It counts the width that the shocks have, so a spike gains nothing: see `evidence`.

    The start's own width is left out, or a vague prior would always favour the image that is furthest away.
    """
    filter, states = problem.filter.kalman, found.path.states
    fixed = np.zeros(filter.layout.size)
    fixed[filter.layout.mean], fixed[filter.layout.mantissa] = states[0], 1.0
    return evidence(filter, timeline, states[None], fixed[None])[0] - problem.start.cost(states[0])


def are_apart(problem: Problem, last: np.ndarray, a: Minimum, b: Minimum) -> bool:
    """Whether they end in different places, in what the sensors read.

    So a car that reverses with its heading turned round is no rival to itself: no reading could ever choose.
    """
    filter = problem.filter.kalman
    gaps = abs(filter.space.minus(a.path.states[-1], b.path.states[-1]))
    return bool(np.any((gaps > ELSEWHERE * np.sqrt(filter.layout.variances(last)))[_sensed(filter)]))


def _are_alike(problem: Problem, last: np.ndarray, a: Minimum, b: Minimum) -> bool:
    own, other = (each.path.cost - problem.start.cost(each.path.states[0]) for each in (a, b))
    return abs(own - other) < 1 and not are_apart(problem, last, a, b)


def _sensed(filter: KalmanFilter) -> np.ndarray:
    """Whether some sensor depends on each error component."""
    is_sensed = np.zeros(filter.space.dims, bool)
    for sensor in filter.sensors.values():
        used = {node.index for node in ancestors(sensor.outputs)}
        is_sensed |= [any(sensor.state[i].index in used for i in span) for span in filter.space.sources()]
        is_sensed |= bool(sensor.opaque or sensor.matrix)
    return is_sensed
