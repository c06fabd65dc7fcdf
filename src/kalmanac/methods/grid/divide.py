"""Divide cells into finer points, for a motion that pulls neighbouring cells apart."""

import math
from collections.abc import Sequence

import numpy as np

from ...model.manifold import wrap
from .lattice import Lattice, along
from .parts import Part

BRIDGED = 1.25  # the stretch from which cells must be divided, or their images would leave ripples between them
_MOST_POINTS, _MOST_ALONG = 1 << 20, 32  # in all, and for one cell along one axis


def stretch_at(lattice: Lattice, parts: Sequence[Part], cells: np.ndarray, rank: int) -> np.ndarray:
    """For each axis, how far apart neighbouring cells land, in units of what a cell and the noise can bridge.

    Of the figures at the given cells, it is the one of this rank, counting from the largest.
    """
    found, index = np.zeros(lattice.dims), np.unravel_index(cells, lattice.shape)
    for part in parts:
        here = part.mean[cells]
        bridged = 1.5 * part.cov[cells % len(part.cov)].diagonal(0, 1, 2)
        for k, axis in enumerate(lattice.axes):
            bridged[:, k] += axis.spacing(here[:, k]) ** 2
        for i, axis in enumerate(lattice.axes):
            steps = axis.neighbours[index[i], ::2].T - index[i]
            gaps = part.mean[cells + steps * math.prod(lattice.shape[i + 1 :])] - here
            for k in lattice.angles:
                gaps[..., k] = wrap(gaps[..., k])
            nearer = abs(gaps).min(axis=0)  # a jump to one side is no stretch
            apart = (nearer / np.sqrt(bridged)).max(axis=1)
            found[i] = max(found[i], np.partition(apart, -rank)[-rank])
    return found


def parts_needed(stretch: np.ndarray, count: int) -> tuple[int, ...]:
    """Into how many each of `count` cells is divided along each axis."""
    stretched = int(np.count_nonzero(stretch > BRIDGED)) or 1
    most = min(max(_MOST_POINTS / count, 2 ** len(stretch)) ** (1 / stretched), _MOST_ALONG)
    return tuple(int(min(math.ceil(x), most)) if x > BRIDGED else 1 for x in stretch)


def _places(count: int, pieces: int) -> np.ndarray:
    """The centres of each cell's pieces, in cells."""
    return (np.arange(count * pieces) + 0.5) / pieces - 0.5


def divided_points(lattice: Lattice, pieces: Sequence[int]) -> np.ndarray:
    return lattice.mesh(
        [
            np.interp(_places(a.count, n), np.arange(-1, a.count + 1), np.r_[a.beyond[0], a.centres, a.beyond[1]])
            for a, n in zip(lattice.axes, pieces, strict=True)
        ]
    )


def divided_log(lattice: Lattice, log: np.ndarray, pieces: Sequence[int]) -> np.ndarray:
    """The log mass of the pieces, up to a constant, from a parabola through each cell and its neighbours.

    A cell at a cliff or a spike, where a parabola would overshoot, is divided equally.
    """
    for i, (axis, count) in enumerate(zip(lattice.axes, pieces, strict=True)):
        if count == 1:
            continue
        borders = [(1, 1) if k == i else (0, 0) for k in range(lattice.dims)]
        with np.errstate(invalid="ignore"):
            rises = np.diff(np.pad(log, borders, "wrap" if axis.wraps else "edge"), axis=i)
            before, after = np.delete(rises, -1, i), np.delete(rises, 0, i)
            slope, bend = (after + before) / 2, (after - before) / 2
            smooth = abs(bend) < 1
        slope, bend = (np.where(smooth, x, 0).repeat(count, i) for x in (slope, bend))
        offset = along(np.tile(_places(1, count), axis.count), i, lattice.dims)
        log = log.repeat(count, i) + offset * (slope + offset * bend)
    return log
