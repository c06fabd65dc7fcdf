"""Divide cells into finer points, for a motion that pulls neighbouring cells apart."""

from collections.abc import Sequence

import numpy as np

from .lattice import Lattice, along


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
