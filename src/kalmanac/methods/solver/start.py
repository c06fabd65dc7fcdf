"""The prior's part in the cost of a path, and the step that a pass gives the start."""

from __future__ import annotations

import numpy as np

from ...model.space import Space
from ..kalman.layout import StateLayout
from .information import WHOLE

DAMPING = 1e-6  # on an unknown start, beside its largest slope. It picks the shortest of steps that fit equally well


class Start:
    """The prior of a filter's state, x = mean ⊞ U z, as terms in z. An x may be many, along a leading axis."""

    def __init__(self, layout: StateLayout, state: np.ndarray) -> None:
        space = self.space = layout.space
        self.mean, weights = state[layout.mean], state[layout.weights]
        self.columns = np.tril(state[layout.columns].reshape(space.dims, -1), -1) + np.eye(space.dims)
        self.inverse = np.linalg.inv(self.columns.T) if np.count_nonzero(self.columns) > space.dims else self.columns
        self.stds = np.sqrt(weights)
        self.is_unknown = np.isinf(weights)
        self.is_fixed = self.stds <= 1e-12 * magnitudes(space, self.mean) + 1e-75
        self.precisions = np.where(self.is_fixed, 0.0, 1 / np.where(self.is_fixed, 1.0, self.stds))
        self.free, self.unknowns = np.flatnonzero(~self.is_fixed), np.count_nonzero(self.is_unknown)

    def z(self, x: np.ndarray) -> np.ndarray:
        mean = self.mean if x.ndim == 1 else np.broadcast_to(self.mean, x.shape)
        return (self.inverse @ self.space.minus(x.T, mean.T)).T

    def unknown_distance(self, a: np.ndarray, b: np.ndarray) -> float:
        return float(abs(self.space.minus(a, b))[self.is_unknown].max())

    def cost(self, x: np.ndarray) -> np.ndarray:
        return 0.5 * self.z(x) ** 2 @ self.precisions**2

    def steps(self, x: np.ndarray, rights: np.ndarray, slopes: np.ndarray) -> np.ndarray:
        """The least-squares steps from x, by right-hand side, given equations slopes δ ≈ rights beside the prior's."""
        z, free, slopes = self.z(x), self.free, slopes @ self.columns.T
        moves, size = -z[..., None].repeat(2, axis=-1), len(free)
        if size < self.space.dims:
            rights, slopes = rights - slopes[..., self.is_fixed] @ moves[..., self.is_fixed, :], slopes[..., free]
        precisions, unknown, diagonal = self.precisions[free], self.is_unknown[free], np.arange(size)
        system = np.zeros((*x.shape[:-1], self.space.dims + size, size + 2))
        system[..., size:, :size], system[..., size:, size:] = slopes, rights
        system[..., :size, size + WHOLE] = -z[..., free] * precisions
        if self.unknowns:
            steepest = abs(slopes[..., unknown]).max(axis=(-1, -2))[..., None]
            precisions = np.where(unknown, DAMPING * steepest + 1e-150, precisions)
        system[..., diagonal, diagonal] = precisions
        if size:
            triangle = np.asarray(np.linalg.qr(system, mode="r"))[..., :size, :]
            moves[..., free, :] = np.linalg.solve(triangle[..., :size], triangle[..., size:])
        return (self.columns.T @ moves).swapaxes(-1, -2)


def magnitudes(space: Space, x: np.ndarray) -> np.ndarray:
    """For each error component, the size of the numbers that hold it."""
    if space.size == space.dims:
        return abs(x)
    return np.array([abs(x[span[0]]) if len(span) == 1 else 1.0 for span in space.sources()])
