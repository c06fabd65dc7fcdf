"""The prior's part in the cost of a path, and the step that a pass gives the start."""

from __future__ import annotations

import copy

import numpy as np

from ...compiler import jit
from ...compiler.cache import kernel
from ...compiler.graph import call
from ...compiler.program import Program
from ..kalman.layout import StateLayout
from .information import CLOSING, WHOLE

_LANES = 4
_FIXED = 1e100  # the precision of what is known exactly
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
        self.is_fixed = self.stds <= 1e-12 * space.magnitudes(self.mean) + 1e-75
        self.precisions = np.where(self.is_fixed, 0.0, 1 / np.where(self.is_fixed, 1.0, self.stds))
        self.unknowns = int(np.count_nonzero(self.is_unknown))
        self.padded = np.zeros((space.dims, -(-(space.dims + 2) // _LANES) * _LANES))  # Uᵀ, with room for two more
        self.padded[:, : space.dims] = self.columns.T

    def centred_on(self, means: np.ndarray, reaches: np.ndarray) -> Start:
        """For a block, with a mean for each series. Their `reaches` are the deviations of what is unknown."""
        start = copy.copy(self)
        start.mean, start.unknowns = means, 0
        start.precisions = np.where(self.is_unknown, 1 / reaches, self.precisions)
        return start

    def z(self, x: np.ndarray) -> np.ndarray:
        mean = self.mean if x.shape == self.mean.shape else np.broadcast_to(self.mean, x.shape)
        return (self.inverse @ self.space.minus(x.T, mean.T)).T

    def unknown_distance(self, a: np.ndarray, b: np.ndarray) -> float:
        return float(abs(self.space.minus(a, b))[self.is_unknown].max())

    @np.errstate(all="ignore")
    def wandering(self, x: np.ndarray) -> np.ndarray:
        """How far each unknown part has gone from its mean, as the cost of a prior that is even in the logarithm."""
        return np.log1p(abs(self.z(x))) * self.is_unknown

    def cost(self, x: np.ndarray) -> np.ndarray:
        return 0.5 * ((self.z(x) * self.precisions) ** 2).sum(axis=-1)

    def steps(self, x: np.ndarray, rights: np.ndarray, slopes: np.ndarray) -> np.ndarray:
        """The least-squares steps from x, by right-hand side, given equations slopes δ ≈ rights beside the prior's."""
        n, z = self.space.dims, self.z(x).reshape(-1, self.space.dims)
        slopes, precisions = slopes.reshape(-1, n, n), np.where(self.is_fixed, _FIXED, self.precisions)
        triangle, moves = np.zeros((len(z), n, self.padded.shape[1])), np.empty((len(z), 2, n))
        triangle[..., n + WHOLE] = -z * precisions
        triangle[..., n + CLOSING] = triangle[..., n + WHOLE] * self.is_fixed
        if self.unknowns:
            steepest = abs(slopes[..., self.is_unknown]).max(axis=(1, 2))[:, None]
            precisions = np.where(self.is_unknown, DAMPING * steepest + 1e-150, precisions)
        triangle.reshape(len(z), -1)[:, :: triangle.shape[2] + 1] = precisions
        equations = np.ascontiguousarray(slopes), np.ascontiguousarray(rights).reshape(-1, n, 2)
        jit.checked(
            _least_squares(*self.padded.shape)(*equations, self.padded, triangle, np.empty(triangle.shape[2]), moves)
        )
        return (moves @ self.columns).reshape(*x.shape[:-1], 2, n)


@kernel
def _least_squares(n: int, width: int) -> Program:
    """Rotate each equation, as one in z, into the prior's triangle, and substitute back.

    LAPACK would do it on threads, which spin for seconds when the machine is busy.
    """
    p = Program()
    slopes, rights = p.array("slopes", ("series", n, n)), p.array("rights", ("series", n, 2))
    transposed = p.array("transposed", (n, width))
    triangle = p.array("triangle", ("series", n, width), writable=True)
    row, moves = p.array("row", (width,), writable=True), p.array("moves", ("series", 2, n), writable=True)
    for s in p.loop(p.size("series")):
        for i in p.loop(n):
            for k in p.loop(width):
                row[k] = 0.0
            for j in p.loop(n):
                with p.when((slope := slopes[s, i, j]) != 0):
                    for k in p.loop(j & -_LANES, width, _LANES):
                        row.at(k).store(row.at(k).load(_LANES) + slope * transposed[j].at(k).load(_LANES), _LANES)
            row[n], row[n + 1] = rights[s, i, 0], rights[s, i, 1]
            for j in p.loop(n):
                with p.when((entry := row[j]) != 0):
                    pivot = triangle[s, j, j]
                    length = call("hypot", pivot, entry)
                    cosine, sine = pivot / length, entry / length
                    for k in p.loop(j & -_LANES, width, _LANES):
                        kept, new = triangle[s, j].at(k), row.at(k)
                        a, b = kept.load(_LANES), new.load(_LANES)
                        kept.store(cosine * a + sine * b, _LANES)
                        new.store(cosine * b - sine * a, _LANES)
                    row[j] = 0.0
        for side in p.loop(2):
            for j in p.loop(n - 1, -1, -1):
                rest = p.variable(triangle[s, j, n + side])
                for k in p.loop(j + 1, n):
                    rest.value -= triangle[s, j, k] * moves[s, side, k]
                moves[s, side, j] = rest.value / triangle[s, j, j]
    return p
