"""The errors of the estimates: their covariance, and sigma points that carry them into a model's results."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ..run.fitted import SIGMAS
from .cost import Cost
from .descent import Climbers, scaled_eigen
from .search import are_at_maximum, is_flat, scan_plateaus

RIDGE = 1e-5  # a curvature, beside those along the axes, that the readings do not support
MOST_TRIES, LONGEST_TRY = 12, 1.5  # at the distance that has a given cost, and the most that one adds to its logarithm
MOST_STRETCH = 4.0  # of a sigma point's distance, beyond what the curvature says
_TO_THE_EDGE = 30.0  # in a logarithm
_REFITS = np.array([1.0, 0.4, 0.1])[:, None]  # lengths of a step


class Findings(NamedTuple):
    """For each optimum. Errors are those of the parameters' numbers, and a ridge makes a variance infinite."""

    is_maximum: np.ndarray
    covs: np.ndarray  # (optima, size, size)
    sigma_points: np.ndarray  # (optima, 2 size, size)
    bounds: np.ndarray  # (optima, 2, size): the ends of each number's 95% interval


def examine(cost: Cost, optima: Climbers, is_settled: np.ndarray, estimates: np.ndarray) -> Findings:
    """By the curvature, but for a parameter at the edge of its range. Its deviation is how far inwards costs a half
    of the log-likelihood, with the others fitted again, and both its sigma points lie inwards.

    `estimates` are the numbers whose errors are wanted, which may lie to one side of the optima.
    """
    is_maximum = are_at_maximum(cost, optima) & is_settled
    is_loose, size = is_flat(cost, optima), cost.size
    scales, values, vectors = scaled_eigen(np.where(is_loose[:, None] | is_loose[..., None], 0.0, optima.hessians))
    is_ridge = values < RIDGE
    is_endless = ((abs(vectors) > 1e-2) & is_ridge[:, None]).any(axis=2) & ~is_loose
    roots = scales[..., None] * vectors * np.where(is_ridge, 0.0, 1 / np.sqrt(abs(values)))[:, None]
    points = np.repeat(optima.points[:, None], size, axis=1)
    slopes = cost.unknowns.pull_back(points, np.broadcast_to(np.eye(size), points.shape))  # by number, then coordinate
    covs = (slopes @ roots) @ (slopes @ roots).swapaxes(1, 2)
    offsets = estimates - cost.unknowns.numbers(optima.points)
    covs += offsets[:, None] * offsets[..., None]
    sigma_points = _along_roots(cost, optima, roots)

    which, axes = np.nonzero(is_loose)
    edges = scan_plateaus(cost, optima[np.arange(len(points))], which, axes)[1][:, 1]
    is_endless[which, axes] |= np.isnan(edges)
    which, axes, edges = (x[~np.isnan(edges)] for x in (which, axes, edges))
    inwards, inverses = np.eye(size)[axes] * np.sign(edges)[:, None], roots[which] @ roots[which].swapaxes(1, 2)
    near = _profile(cost, optima[which], optima.points[which] + abs(edges)[:, None] * inwards, inwards, inverses, 0.5)
    moves = cost.unknowns.numbers(near) - cost.unknowns.numbers(optima.points[which])
    np.add.at(covs, which, moves[:, None] * moves[..., None])
    # Each that is at an edge has left a column of the roots empty, and takes that one's place.
    places = np.argsort(~is_ridge, axis=1, kind="stable")[which, is_loose.cumsum(axis=1)[which, axes] - 1]
    far = _profile(cost, optima[which], near + inwards, inwards, inverses, SIGMAS**2 / 2)
    sigma_points[which, places] = sigma_points[which, size + places] = far

    rows, numbers = np.nonzero(((slopes != 0) & is_endless[:, None]).any(axis=2))
    covs[rows, numbers, numbers] = np.inf
    bounds = np.stack([_furthest(cost, optima, sigma_points, estimates, side) for side in (-1, 1)], axis=1)
    bounds[rows, :, numbers] = [-np.inf, np.inf]
    return Findings(is_maximum, covs, cost.unknowns.numbers(sigma_points), bounds)


def _furthest(cost: Cost, optima: Climbers, points: np.ndarray, estimates: np.ndarray, side: int) -> np.ndarray:
    """How far each number goes to one side: on the lopsided ellipsoid through the sigma points, or on from there to
    the edge of its range if that costs no more.
    """
    numbers, size, centres = cost.unknowns.numbers, cost.size, optima.points[:, None]
    gains = side * (numbers(points) - numbers(centres))
    is_second = gains[:, size:] > gains[:, :size]
    weights = np.maximum(gains, 0.0) * np.concatenate([~is_second, is_second], axis=1)
    weights /= np.maximum(np.linalg.norm(weights, axis=1, keepdims=True), 1e-300)
    ends = cost.within(centres + weights.swapaxes(1, 2) @ (points - centres))
    reached = [side * numbers(ends).diagonal(axis1=1, axis2=2), (side * numbers(points)).max(axis=1), side * estimates]
    axes = np.flatnonzero(~cost.is_unbounded & ~(cost.is_log & (side > 0)))
    edges = cost.within(ends[:, axes] + side * _TO_THE_EDGE * np.eye(size)[axes])
    costs = cost(edges.reshape(-1, size), optima.series.repeat(len(axes))).reshape(edges.shape[:2])
    is_likely = costs - optima.costs[:, None] < 0.6 * SIGMAS**2
    reached.append(np.where(is_likely[..., None], side * numbers(edges), -np.inf).max(axis=1, initial=-np.inf))
    return side * np.max(reached, axis=0)


class _Distances:
    """Searches, side by side, for where a cost has risen by so much. Its logarithm is about linear in `places`."""

    def __init__(self, count: int, rise: float, tolerance: float) -> None:
        self.rise, self.tolerance = rise, tolerance
        self.places = np.zeros(count)
        self.low, self.high = np.full(count, -np.inf), np.full(count, np.inf)
        self.last = np.full((2, count), np.nan)

    def update(self, which: np.ndarray, rises: np.ndarray) -> np.ndarray:
        """Take a secant step, or else bisect. Returns which have further to go."""
        misses = np.log(np.maximum(rises, 1e-9) / self.rise)
        is_off = abs(misses) > self.tolerance
        which, misses, places = which[is_off], misses[is_off], self.places[which[is_off]]
        low = self.low[which] = np.where(misses < 0, places, self.low[which])
        high = self.high[which] = np.where(misses > 0, places, self.high[which])
        slopes = (misses - self.last[1, which]) / (places - self.last[0, which])
        self.last[:, which] = places, misses
        slopes = np.where(np.isfinite(slopes) & (slopes > 0), slopes, 2.0)
        wanted = places - np.clip(misses / slopes, -LONGEST_TRY, LONGEST_TRY)
        self.places[which] = np.where((low < wanted) & (wanted < high), wanted, (low + high) / 2)
        return which


def _along_roots(cost: Cost, optima: Climbers, roots: np.ndarray) -> np.ndarray:
    """Each way along each column, as far as costs what `SIGMAS` deviations should. A likelihood is seldom even."""
    moves = SIGMAS * np.concatenate([roots, -roots], axis=2).swapaxes(1, 2).reshape(-1, cost.size)
    owners = np.arange(len(roots)).repeat(2 * cost.size)
    points, which = optima.points[owners], np.flatnonzero(moves.any(axis=1))
    distances = _Distances(len(moves), SIGMAS**2 / 2, 0.2)
    for _ in range(MOST_TRIES):
        if not len(which):
            break
        own, stretches = owners[which], np.minimum(np.exp(distances.places[which]), MOST_STRETCH)
        trials = cost.within(optima.points[own] + stretches[:, None] * moves[which])
        rises = cost(trials, optima.series[own]) - optima.costs[own]
        is_likely = rises < 2 * distances.rise
        points[which[is_likely]] = trials[is_likely]
        which = distances.update(which, rises)
        which = which[distances.low[which] < np.log(MOST_STRETCH)]
    return points.reshape(len(roots), -1, cost.size)


def _profile(
    cost: Cost, optima: Climbers, starts: np.ndarray, inwards: np.ndarray, inverses: np.ndarray, rise: float
) -> np.ndarray:
    """The points `inwards` at which the cost has risen so far, at its least over the coordinates of `inverses`, which
    are those of the Hessians.
    """
    points, which = optima.points.copy(), np.arange(len(starts))
    trials, distances = optima[which], _Distances(len(starts), rise, 0.01)
    trials.points[:] = starts
    for _ in range(MOST_TRIES):
        if not len(which):
            break
        trials.points[which] = cost.within(
            np.where(inwards, starts + distances.places[:, None] * inwards, trials.points)[which]
        )
        trials.costs[which] = cost(trials.points[which], trials.series[which])
        _refit(cost, trials, which[inverses[which].any(axis=(1, 2))], inverses)
        rises = trials.costs[which] - optima.costs[which]
        points[which[rises < 2 * rise]] = trials.points[which[rises < 2 * rise]]
        which = distances.update(which, rises)
    return points


def _refit(cost: Cost, trials: Climbers, which: np.ndarray, inverses: np.ndarray) -> None:
    for _ in range(MOST_TRIES):
        if not len(which):
            return
        before = trials.costs[which]
        gradients = cost.with_gradient(trials.points[which], trials.series[which], trials.steps[which])[1]
        trials.take_best(cost, which, -_REFITS * np.einsum("kij,kj->ki", inverses[which], gradients)[:, None])
        which = which[before - trials.costs[which] > 0.01]
