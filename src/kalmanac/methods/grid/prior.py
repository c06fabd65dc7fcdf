"""Lay a prior on the cells."""

from functools import reduce

import numpy as np

from ...errors import ModelError
from ...model.distribution import Distribution
from ...model.gaussian import Gaussian
from ...model.mixture import leaves
from ...model.student import StudentT
from ...model.uniform import Uniform
from .belief import Histogram
from .lattice import RESOLVED, TURN, Axis, Lattice
from .logs import log_sum
from .parts import Component
from .transition import routes

_DRAWS = 20_000


def lay(lattice: Lattice, prior: Distribution) -> tuple[np.ndarray, np.ndarray]:
    """The log probability of each cell, and the probability beyond each end of each axis, (dims, 2)."""
    log, outside = np.full(lattice.shape, -np.inf), np.zeros((lattice.dims, 2))
    for weight, leaf in leaves(prior):
        cells, beyond = _lay_one(lattice, leaf)
        log, outside = np.logaddexp(log, np.log(weight) + cells), outside + weight * beyond
    return log, outside


def is_discrete(lattice: Lattice, prior: Distribution) -> bool:
    """Whether all of the prior's probability is exactly on centres."""
    if isinstance(prior, Histogram):
        return prior.discrete and lattice.are_centres(prior.lattice.points)
    return all(Component.single(leaf).is_on_centres(lattice) for _, leaf in leaves(prior))


def _lay_one(lattice: Lattice, leaf: Distribution) -> tuple[np.ndarray, np.ndarray]:
    if isinstance(leaf, Uniform):
        lines = [_covered(*each) for each in zip(lattice.axes, leaf.lows, leaf.highs, strict=True)]
        return np.log(reduce(np.multiply.outer, [x[1:-1] for x in lines])), np.array([x[[0, -1]] for x in lines])
    if isinstance(leaf, Gaussian | StudentT) and not _can_be_sampled(lattice, part := Component.single(leaf)):
        each = [route.forward(share) for share, route in routes(lattice, part, deep=True, convolve=False)]
        return np.log(sum(cells for cells, _ in each)), np.sum([beyond for _, beyond in each], axis=0)
    log = _log_density(leaf, lattice.points).reshape(lattice.shape) + lattice.log_volumes
    if not (log < np.inf).all():
        raise ModelError("the prior's density is NaN or infinite at some cell: move the Grid's axes off that point")
    outside, total = _beyond(lattice, leaf), log_sum(log)
    if total > -np.inf and (abs(total) > 0.05 or isinstance(leaf, Histogram)):
        log += np.log(max(1 - outside.sum(), 1e-300)) - total
    return log, outside


def _can_be_sampled(lattice: Lattice, part: Component) -> bool:
    """Whether its density at the centres stands for it: it is wider than a cell, and does not go round a circle."""
    mean, cov = part.mean[0], part.cov[0]
    if any(axis.wraps and var > 0.25 for axis, var in zip(lattice.axes, cov.diagonal(), strict=True)):
        return False
    steps = [axis.spacing(x) for axis, x in zip(lattice.axes, mean, strict=True)]
    return np.linalg.eigvalsh(cov / np.outer(steps, steps))[0] >= RESOLVED


def _log_density(leaf: Distribution, points: np.ndarray) -> np.ndarray:
    return np.broadcast_to(leaf.log_density(points.T), len(points))


def _beyond(lattice: Lattice, leaf: Distribution) -> np.ndarray:
    """Draws find a large share outside, and the density just beyond the ends finds a small one."""
    draws, outside = leaf.sample(_DRAWS, rng=0).reshape(_DRAWS, -1), np.zeros((lattice.dims, 2))
    for i, axis in enumerate(lattice.axes):
        x = axis.near(draws[:, i])
        for end, beyond in enumerate([] if axis.wraps else [x < axis.edges[0], x > axis.edges[-1]]):
            rim = np.exp(_log_density(leaf, lattice.face(i, end))) * lattice.volumes.take(-end, i).ravel()
            outside[i, end] = max(beyond.mean(), np.nansum(rim))
    return outside


def _covered(axis: Axis, low: float, high: float) -> np.ndarray:
    """The share of an interval that is below the axis, in each cell, and above it."""
    turn = axis.near((low + high) / 2) - (low + high) / 2
    passed = lambda shift: np.clip((axis.edges + shift - low - turn) / (high - low), 0, 1)
    if axis.wraps:
        turns = int((high - low) / TURN) + 1
        shares = np.r_[0, sum(np.diff(passed(TURN * k)) for k in range(-turns, turns + 1)), 0]
    else:
        shares = np.diff(np.r_[0, passed(0), 1])
    return np.where(shares > 1e-9 * shares.max(), shares, 0)  # a bound on a cell's edge may be a rounding off
