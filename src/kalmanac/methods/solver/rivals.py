"""Several paths may fit the readings, as a mirror image does. This tells them apart, and weighs them.

A result has one mean, which is that of the likeliest. Its covariance is taken about that mean, so it covers the others.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from ...compiler.cache import kept
from ...timeline.timeline import Timeline
from ..kalman.filter import KalmanFilter
from .descent import Minimum
from .evidence import CLEARLY, evidence
from .looks import MOST_DIMS
from .problem import Path, Problem
from .scouts import TWIN

ELSEWHERE = 4.0  # deviations
TIE = 0.01  # in log-likelihood, for each place that a path was found earlier, so that rounding never chooses
FURTHEST = 1e75  # whose square is still a number
SERIOUS = 0.02  # the odds of a rival, from which it would spoil a 95% interval


class Contender(NamedTuple):
    minimum: Minimum
    odds: float = 1.0  # against the first


class Rivals(NamedTuple):
    """Those that a result must cover. They differ from it only in `rows`, which count the start as the first."""

    rows: slice
    paths: list[np.ndarray]
    chances: np.ndarray
    departures: np.ndarray  # each one's offset times the root of its chance, (rows, rivals, dims)


def may_have_rivals(filter: KalmanFilter, prior: np.ndarray) -> bool:
    """Linear sensors leave no doubt of where the things that they read are, and a finite prior bounds the rest."""
    is_loose = any(sensor.is_curved() for sensor in filter.sensors.values()) or filter.layout.is_diffuse(prior)
    return filter.space.dims <= MOST_DIMS and is_loose


def ranked(problem: Problem, timeline: Timeline, last: np.ndarray, minima: list[Minimum]) -> list[Contender]:
    """Those that differ, from the likeliest down. But the first stays first unless it is clearly beaten.

    So a filter does not flit between equals. `timeline` is of one series, and `last` is a filter's state at its end.
    """
    if len(minima) == 1:
        return [Contender(minima[0])]
    turns, distinct, ruler = TIE * np.arange(len(minima)), list[int](), Ruler(problem, last)
    for i in np.argsort([each.path.cost for each in minima] + turns - (turns == 0)).tolist():
        if not any(ruler.are_alike(minima[i].path, minima[k].path) for k in distinct):
            distinct.append(i)
    if len(distinct) == 1:
        return [Contender(minima[distinct[0]])]
    logliks = np.array([_loglik(problem, timeline, minima[i].path) for i in distinct])
    if not np.isfinite(logliks).all():
        logliks = -np.array([minima[i].path.cost for i in distinct])
    order = np.argsort(turns[distinct] - logliks - CLEARLY * (turns[distinct] == 0))
    return [Contender(minima[distinct[i]], math.exp(logliks[i] - logliks[order[0]])) for i in order]


def newcomers(
    problem: Problem, timeline: Timeline, last: np.ndarray, known: list[Contender], witnesses: list[Path]
) -> list[Contender]:
    """The witnesses that end apart from every known path, and from each other."""
    if not witnesses:
        return []
    ruler, paths = Ruler(problem, last), [each.minimum.path for each in known]
    for path in witnesses:
        if all(ruler.are_apart(path, other) for other in paths):
            paths.append(path)
    if not (new := paths[len(known) :]):
        return []
    best, *logliks = (_loglik(problem, timeline, path) for path in (paths[0], *new))
    leads = np.array([float(loglik) - float(best) for loglik in logliks])
    if not np.isfinite(leads).all():
        leads = paths[0].cost - np.array([path.cost for path in new])
    pairs = zip(new, np.exp(np.minimum(leads, CLEARLY)).tolist(), strict=True)
    return [Contender(Minimum(path, False), odds) for path, odds in pairs]


def _loglik(problem: Problem, timeline: Timeline, path: Path) -> float:
    """Of the path's start. It counts the width that the shocks have, so a spike gains nothing: see `evidence`.

    The start's own width is left out, or a vague prior would always favour the image that is furthest away.
    What is unknown and only inferred, such as a rate of turn, counts against a path as it grows, as its aliases do.
    """
    filter, states = problem.filter.kalman, path.states
    fixed = filter.layout.at_point(states[0])
    prior_cost = problem.start.cost(states[0]) + problem.start.wandering(states[0])[~_sensed(filter)].sum()
    return evidence(filter, timeline, states[None], fixed[None])[0] - prior_cost


def serious_rivals(problem: Problem, last: np.ndarray, contenders: list[Contender]) -> Rivals | None:
    (best, _), *others = contenders
    if serious := [each for each in others if each.odds > SERIOUS]:
        ruler = Ruler(problem, last)
        serious = [each for each in serious if ruler.are_apart(best.path, each.minimum.path)]
    if not serious:
        return None
    paths, odds = [each.minimum.path.states for each in serious], np.array([each.odds for each in serious])
    offsets = np.stack([problem.space.minus(path.T, best.path.states.T).T for path in paths], axis=1)
    offsets = offsets.clip(-FURTHEST, FURTHEST)
    chances = odds / (1 + odds.sum())
    return Rivals(slice(0, len(offsets)), paths, chances, np.sqrt(chances)[:, None] * offsets)


def cover(outputs: dict[str, np.ndarray], departures: np.ndarray) -> None:
    """Widen some rows of one series' result, in place."""
    if "cov" in outputs:
        outputs["cov"] += departures.swapaxes(-1, -2) @ departures
    elif "var" in outputs:
        outputs["var"] += (departures**2).sum(axis=-2)


class Ruler:
    """It sets the ends of two paths against the deviations of a filter's `last` state."""

    def __init__(self, problem: Problem, last: np.ndarray) -> None:
        filter, layout = problem.filter.kalman, problem.filter.kalman.layout
        with np.errstate(all="ignore"):
            stds = np.sqrt(layout.covariances(last[None], np.inf)[0].diagonal())
        self.problem, self.space, self.is_sensed = problem, filter.space, _sensed(filter)
        self.limits = ELSEWHERE * stds + 1e-9 * self.space.magnitudes(last[layout.mean])

    def are_apart(self, a: Path, b: Path) -> bool:
        """Whether they end in different places, and a reading could choose.

        So a car that reverses with its heading turned round is no rival to itself.
        """
        is_far = abs(self.space.minus(a.states[-1], b.states[-1])) > self.limits
        return bool(is_far.any() and (is_far[self.is_sensed].any() or self._lead(a, b) > TWIN))

    def are_alike(self, a: Path, b: Path) -> bool:
        return self._lead(a, b) < 1 and not self.are_apart(a, b)

    def _lead(self, a: Path, b: Path) -> float:
        return abs(self.problem.misfit_cost(a) - self.problem.misfit_cost(b))


def _sensed(filter: KalmanFilter) -> np.ndarray:
    """Whether some sensor depends on each error component."""
    return kept((_sensed, filter.key), lambda: _find_sensed(filter))


def _find_sensed(filter: KalmanFilter) -> np.ndarray:
    is_sensed = np.zeros(filter.space.dims, bool)
    for sensor in filter.sensors.values():
        read = sensor.coordinates_read(sensor.outputs)
        is_sensed |= [not read.isdisjoint(span) for span in filter.space.sources()]
        is_sensed |= bool(sensor.opaque or sensor.matrix)
    return is_sensed
