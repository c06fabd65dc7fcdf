"""The search for the least cost. Wide scans come before and after each descent, since a variance that is far too small
lies on a plateau where no local method moves.
"""

from __future__ import annotations

import numpy as np

from .cost import LIMIT, Cost
from .descent import FIRST_RADIUS, Climbers, measure, newton, newton_steps, quasi_newton

MOST_ROUNDS = 12
FEW = 8  # coordinates, among which other starts are worth drawing
SEVERAL = 16  # coordinates, for which Newton's method alone is the quicker
MANY = 40  # coordinates, past which the Hessian is left until it is asked for
SCATTER, DRAWS, KEPT = 0.3, 128, 2  # the share by which starts are moved, how many, and how many are climbed from
FLAT = 0.05  # the curvature in a logarithm, below which it is on a plateau
MOST_GROPES = 50
_GROPES = np.geomspace(1, 150, 64)  # in steps of a difference, so up to a standard error or two
_REACHES = np.cumsum(np.r_[np.ones(12), np.full(14, 2.0), np.full(24, 4.0)])  # along a plateau


def search(cost: Cost, first: Climbers, is_rugged: bool = False) -> Climbers:
    """The best that each finds: from its start, and from there with all the logarithms scaled, if that fits better.

    A likelihood that `is_rugged` may have many peaks, and is also climbed from the best of some starts nearby.
    """
    scaled = first[np.arange(len(first.costs))]
    starts = [first, scaled[_scale_together(cost, scaled)]]
    if cost.size > MANY:
        return _refined(cost, scaled)
    if is_rugged and cost.size <= FEW:
        starts.append(_scattered(cost, first))
    found = _refined(cost, Climbers(*map(np.concatenate, zip(*(vars(each).values() for each in starts), strict=True))))
    order = np.lexsort([found.costs, found.series])
    best = found[order[np.searchsorted(found.series[order], first.series)]]

    # A saturated correlation and a vanished variance can hold each other on a plateau, so free them together.
    is_loose = is_flat(cost, best)
    if len(again := np.flatnonzero((is_loose & ~cost.is_log).any(axis=1))):
        freed = np.where(is_loose, scaled.points, best.points)[again]
        found = _refined(cost, Climbers.at(cost, best.series[again], freed))
        gains = np.flatnonzero(found.costs < best.costs[again])
        best[again[gains]] = found[gains]
    return best


def _scattered(cost: Cost, first: Climbers) -> Climbers:
    """About one start. Each draw has its own size, so that some are near in any number of coordinates."""
    rng, start = np.random.default_rng(0), first.points[0]
    moves = SCATTER * rng.uniform(0, 2, (DRAWS, 1)) * rng.standard_normal((DRAWS, cost.size))
    draws = Climbers.at(cost, first.series.repeat(DRAWS), start + moves * np.where(cost.is_unbounded, abs(start), 1.0))
    return draws[np.argsort(draws.costs)[:KEPT]]


def _scale_together(cost: Cost, climbers: Climbers) -> np.ndarray:
    """Find the right order of magnitude for all the logarithms. Returns the climbers that moved."""
    reaches = np.full(len(climbers.costs), 3.0 * cost.is_log.any())
    has_moved, sides = np.zeros(len(reaches), bool), np.outer([-1, 1], cost.is_log)
    while len(which := np.flatnonzero(reaches >= 3)):
        gains = climbers.take_best(cost, which, reaches[which, None, None] * sides, 0.5) >= 0
        reaches[which] *= np.where(gains, 2.0, 0.25)
        has_moved[which] |= gains
    return np.flatnonzero(has_moved)


def _refined(cost: Cost, climbers: Climbers) -> Climbers:
    """Descend, and again from wherever a plateau leads."""
    which = np.flatnonzero(np.isfinite(climbers.costs))
    for _ in range(MOST_ROUNDS):
        if cost.size > SEVERAL:
            for i in which.tolist():
                quasi_newton(cost, climbers, i)
        if cost.size <= MANY:
            newton(cost, climbers, which)
        else:
            _measure_logs(cost, climbers, which)
        rows, axes = np.nonzero(is_flat(cost, climbers[which]))
        if not len(which := np.unique(scan_plateaus(cost, climbers, which[rows], axes)[0])):
            break
        climbers.promises[which] = np.inf
    return climbers


def _measure_logs(cost: Cost, climbers: Climbers, which: np.ndarray) -> None:
    """In place of the Hessian's diagonal, the sums of its rows, which on a plateau vanish as well."""
    points, steps, series = climbers.points[which], climbers.steps[which], climbers.series[which]
    here, there = (cost.with_gradient(points + x * ~cost.is_unbounded, series, steps)[1] for x in (0.0, 1e-3))
    climbers.hessians[which] = abs(there - here)[:, None] / 1e-3 * np.eye(cost.size)


def is_flat(cost: Cost, climbers: Climbers) -> np.ndarray:
    return ~cost.is_unbounded & (climbers.hessians.diagonal(axis1=1, axis2=2) < FLAT)


def scan_plateaus(cost: Cost, climbers: Climbers, which: np.ndarray, axes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Look far along an axis for each of `which`, and move to any better point that is there.

    Returns those that moved, and for each axis the last reach at which the cost had not risen by a half and the first
    at which it had, (axes, 2). They are NaN if it never does.
    """
    points, costs, edges = climbers.points[which], climbers.costs[which], np.full((len(which), 2), np.nan)
    inward = np.where(cost.is_log[axes], 1.0, -np.copysign(1.0, points[np.arange(len(which)), axes]))
    has_moved = np.zeros(len(climbers.costs), bool)
    for sides, may_go in ((inward, True), (-inward, cost.is_log[axes])):
        for part in np.array_split(np.arange(len(_REACHES)), range(6, len(_REACHES), 8)):
            if not len(going := np.flatnonzero(np.isnan(edges[:, 0]) & ~has_moved[which] & may_go)):
                break
            trials = np.repeat(points[going, None], len(part), axis=1)
            trials[np.arange(len(going)), :, axes[going]] += sides[going, None] * _REACHES[part]
            trials = cost.within(trials)
            found = cost(trials.reshape(-1, cost.size), climbers.series[which[going]].repeat(len(part)))
            rises = found.reshape(len(going), -1) - costs[going, None]
            for k in np.flatnonzero(rises.min(axis=1) < -100 * climbers.tolerances[which[going]]).tolist():
                i, least = which[going[k]], costs[going[k]] + rises[k].min()
                if least < climbers.costs[i]:
                    climbers.points[i], climbers.costs[i], has_moved[i] = trials[k, rises[k].argmin()], least, True
            has_risen, first = (rises > 0.5).any(axis=1), part[(rises > 0.5).argmax(axis=1)]
            brackets = np.column_stack([np.r_[0.0, _REACHES][first], _REACHES[first]]) * sides[going, None]
            edges[going[has_risen]] = brackets[has_risen]
    return np.flatnonzero(has_moved), edges


def grope(cost: Cost, climbers: Climbers, steps: np.ndarray) -> np.ndarray:
    """Try moves of many directions and lengths, for a cost that jumps. Returns whether each has no more to gain."""
    rng, which = np.random.default_rng(0), np.arange(len(climbers.costs))
    for _ in range(MOST_GROPES):
        before, moves = climbers.costs[which], _GROPES[:, None] * rng.standard_normal((len(_GROPES), cost.size))
        climbers.take_best(cost, which, steps[which, None] * moves)
        if not len(which := which[before - climbers.costs[which] > 1e3 * climbers.tolerances[which]]):
            break
    return ~np.isin(np.arange(len(climbers.costs)), which)


def are_at_maximum(cost: Cost, climbers: Climbers) -> np.ndarray:
    """Whether no step, near or far, would gain more than about 0.001. This completes any Hessians that were left."""
    if len(which := np.flatnonzero(np.isnan(climbers.promises) | (cost.size > MANY))):
        gradients, radii = measure(cost, climbers, which), np.full(len(which), FIRST_RADIUS)
        climbers.promises[which] = newton_steps(cost, climbers.hessians[which], gradients, radii)[1]
    is_in_range = (cost.is_unbounded | (abs(climbers.points) < LIMIT - 60)).all(axis=1)
    return (climbers.promises < 1e3 * climbers.tolerances) & is_in_range
