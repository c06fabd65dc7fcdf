"""Parts of cells, which hold a belief that is narrower than a cell."""

import itertools
import math
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from .lattice import Lattice
from .logs import exp, log_sums

_STEP = 1 / 3  # of a piece's width, from its centre to the other points of its stencil
_SMOOTH = 2.5  # the second difference of log densities past which cells show a cliff or a spike, and not a bell


@cache
def stencil(dims: int) -> np.ndarray:
    """Offsets, in widths, that fix a quadratic: the centre, a step up each axis, one down each, and one up each two."""
    up = np.eye(dims)
    return _STEP * np.vstack([np.zeros(dims), up, -up, *(a + b for a, b in itertools.combinations(up, 2))])


def _monomials(offsets: np.ndarray) -> np.ndarray:
    factors = [np.ones(len(offsets)), *offsets.T]
    return np.array([a * b for a, b in itertools.combinations_with_replacement(factors, 2)])


@cache
def _division(counts: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """The offsets of a piece's parts, and the matrix from a quadratic on its stencil to the same on all of theirs."""
    dims = len(counts)
    offsets = (np.indices(counts).reshape(dims, -1).T + 0.5) / counts - 0.5
    points = (offsets[:, None] + stencil(dims) / counts).reshape(-1, dims)
    return offsets, np.linalg.solve(_monomials(stencil(dims)), _monomials(points))


def slopes_and_bends(logs: np.ndarray, dims: int) -> tuple[np.ndarray, np.ndarray]:
    """The sizes of a function's two derivatives along each axis, in widths, from its values on stencils, (N, S, ...).

    A Gaussian's bend is the square of a piece's width over its standard deviation. A cliff counts as level.
    """
    rises = logs[:, 1 : 1 + 2 * dims] - logs[:, :1]
    rises[~np.isfinite(rises)] = 0
    up, down = rises[:, :dims], rises[:, dims:]
    return abs(up - down) / (2 * _STEP), abs(up + down) / _STEP**2


class Pieces(NamedTuple):
    """Boxes that fill some of the cells. Each has the log density at the points of its stencil."""

    cells: np.ndarray  # (N,), flat indices
    centres: np.ndarray  # (N, dims)
    widths: np.ndarray  # (N, dims)
    logs: np.ndarray  # (N, S)

    @staticmethod
    def of_cells(lattice: Lattice, log_density: np.ndarray, cells: np.ndarray, sampled: bool) -> "Pieces":
        """Whole cells, with parabolas through the density at their own and their neighbours' centres.

        Only if the density was `sampled` there, and is not a probability shared among cells, are its steep tails true.
        """
        dims, index = lattice.dims, np.unravel_index(cells, lattice.shape)
        widths = lattice.widths_of(cells)
        centres = lattice.lows_of(cells) + widths / 2
        logs = log_density[lattice.around(cells)][:, None]  # (N, 1, 3, ...), from which each axis in turn is taken away
        for k in reversed(range(dims)):
            axis, i = lattice.axes[k], index[k][:, None]
            offsets = centres[:, k, None] + widths[:, k, None] * stencil(dims)[:, k] - axis.centres[i]
            place = [x.reshape(x.shape + (1,) * k) for x in (offsets, axis.gaps[i], axis.gaps[i + 1])]
            logs = _parabola(logs, sampled, *place)
        return Pieces(cells, centres, widths, logs)

    @staticmethod
    def joined(parts: Sequence["Pieces"]) -> "Pieces":
        return Pieces(*map(np.concatenate, zip(*parts, strict=True)))

    def take(self, chosen: np.ndarray) -> "Pieces":
        return Pieces(*(x[chosen] for x in self))

    def times(self, logs: np.ndarray | float) -> "Pieces":
        """With the density multiplied by a function, whose logarithm is given."""
        return self._replace(logs=self.logs + logs)

    @property
    def log_masses(self) -> np.ndarray:
        return self.logs[:, 0] + np.log(self.widths.prod(axis=1))

    @property
    def points(self) -> np.ndarray:
        """Of all the stencils, (N × S, dims)."""
        dims = self.centres.shape[1]
        return (self.centres[:, None] + self.widths[:, None] * stencil(dims)).reshape(-1, dims)

    def divided(self, counts: tuple[int, ...]) -> "Pieces":
        """Each cut into so many along each axis. One with a cliff in it is taken to be level."""
        (offsets, matrix), parts = _division(counts), math.prod(counts)
        rises = self.logs - self.logs[:, :1]
        rises[~np.isfinite(rises).all(axis=1)] = 0
        logs = np.einsum("ij,jk->ik", rises, matrix) + self.logs[:, :1]
        centres = self.centres[:, None] + self.widths[:, None] * offsets
        return Pieces(
            self.cells.repeat(parts),
            centres.reshape(-1, len(counts)),
            (self.widths / counts).repeat(parts, axis=0),
            logs.reshape(-1, self.logs.shape[1]),
        )

    def laid_over(self, log_mass: np.ndarray) -> np.ndarray:
        """The log probability of every cell, with that of its pieces if it has any."""
        cells, sums = log_sums(self.log_masses, self.cells)
        found = log_mass.copy()
        found.flat[cells] = sums
        return found

    def whole_cells(self, log_mass: np.ndarray) -> np.ndarray:
        """The cells that have some probability and no pieces."""
        mass = exp(log_mass).ravel()
        mass[self.cells] = 0
        return np.flatnonzero(mass)


def _parabola(logs: np.ndarray, tails: bool, offset: np.ndarray, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Through the three values on the last axis, with gaps `left` and `right`. It is level where it might overshoot."""
    here = logs[..., 1]
    before, after = (here - logs[..., 0]) / left, (logs[..., 2] - here) / right
    slope = (before * right + after * left) / (left + right)
    bend = (after - before) / (left + right)
    most = np.maximum(_SMOOTH, abs(slope) * (left + right) / 2) if tails else _SMOOTH
    trusted = np.isfinite(bend) & (2 * abs(bend) * left * right <= most)
    return here + np.where(trusted, offset * (slope + offset * bend), 0)
