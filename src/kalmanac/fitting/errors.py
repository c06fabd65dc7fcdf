"""The covariance of the estimates, from the curvature of the log-likelihood."""

from __future__ import annotations

import numpy as np

from .cost import Cost
from .descent import Climbers, scaled_eigen
from .search import is_flat, scan_plateaus

RIDGE = 1e-5  # a curvature, beside those along the axes, that the readings do not support


def covariances(cost: Cost, optima: Climbers) -> np.ndarray:
    """Of the parameters' numbers, by the delta method, (optima, size, size). A ridge makes a variance infinite.

    For a parameter at the edge of its range, the deviation is how far inwards costs a half of the log-likelihood.
    """
    is_loose, size = is_flat(cost, optima), cost.size
    scales, values, vectors = scaled_eigen(np.where(is_loose[:, None] | is_loose[..., None], 0.0, optima.hessians))
    is_ridge = values < RIDGE
    is_endless = ((abs(vectors) > 1e-2) & is_ridge[:, None]).any(axis=2) & ~is_loose
    roots = scales[..., None] * vectors * np.where(is_ridge, 0.0, 1 / np.sqrt(abs(values)))[:, None]
    points = np.repeat(optima.points[:, None], size, axis=1)
    slopes = cost.unknowns.pull_back(points, np.broadcast_to(np.eye(size), points.shape))  # by number, then coordinate
    roots = slopes @ roots
    covs = roots @ roots.swapaxes(1, 2)

    which, axes = np.nonzero(is_loose)
    moves, has_edge = _moves_to_half(cost, optima, which, axes)
    np.add.at(covs, which, moves[:, None] * moves[..., None])
    is_endless[which[~has_edge], axes[~has_edge]] = True
    rows, numbers = np.nonzero(((slopes != 0) & is_endless[:, None]).any(axis=2))
    covs[rows, numbers, numbers] = np.inf
    return covs


def _moves_to_half(cost: Cost, optima: Climbers, which: np.ndarray, axes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """How the numbers change along each axis up to where the cost has risen by a half, and whether it ever does."""
    edges = scan_plateaus(cost, optima[np.arange(len(optima.costs))], which, axes)[1]
    has_edge, directions, points = ~np.isnan(edges[:, 0]), np.eye(cost.size)[axes], optima.points[which]
    low, high = np.nan_to_num(edges.T)
    for _ in range(10):
        middle = (low + high) / 2
        has_risen = cost(points + middle[:, None] * directions, optima.series[which]) > optima.costs[which] + 0.5
        low, high = np.where(has_risen, low, middle), np.where(has_risen, middle, high)
    return cost.unknowns.numbers(points + high[:, None] * directions) - cost.unknowns.numbers(points), has_edge
