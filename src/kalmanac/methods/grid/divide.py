"""Divide cells into finer points, for a motion that pulls neighbouring cells apart."""

import math
from collections.abc import Sequence

import numpy as np

from ...compiler.graph import INT, Value, maximum, minimum, select
from ...compiler.program import Program, View
from ...model.manifold import wrap
from ..sampling.fragment import length
from .lattice import Lattice, Ruler, along
from .loops import cellwise, columns_of, flat_index
from .parts import Component

BRIDGED = 1.25  # the stretch from which cells must be divided, or their images would leave ripples between them
_MOST_POINTS, _MOST_ALONG = 1 << 20, 32  # in all, and for one cell along one axis


def stretch_at(lattice: Lattice, parts: Sequence[Component], cells: np.ndarray, rank: int) -> np.ndarray:
    """For each axis, how far apart neighbouring cells land, in units of what a cell and the noise can bridge.

    Of the figures at the given cells, it is the one of this rank, counting from the largest.
    """
    found, index = np.zeros(lattice.dims), np.unravel_index(cells, lattice.shape)
    for part in parts:
        images = columns_of(part.mean), columns_of(part.cov.diagonal(0, 1, 2))
        squares = np.empty((len(cells), lattice.dims))
        _stretch_at(squares, index, *images, lattice.rulers, lattice.shape, angles=lattice.angles, even=lattice.even)
        found = np.maximum(found, np.sqrt(np.partition(squares, -rank, axis=0)[-rank]))
    return found


@cellwise(1)
def _stretch_at(p: Program, squares: View, index: Sequence[View], *given: Value, **layout: Value) -> None:
    for k in p.loop(length(index[0])):
        for i, square in enumerate(squared_stretch([each[k] for each in index], *given, **layout)):
            squares[k * len(index) + i] = square


def squared_stretch(
    index: Sequence[Value],
    means: Sequence[View],
    variances: Sequence[View],
    rulers: Sequence[Ruler],
    shape: Sequence[Value],
    angles: Sequence[int],
    even: bool,
) -> list[Value]:
    """In a program, that of one cell along each axis."""
    cell, found = flat_index(index, shape), [0.0] * len(shape)
    for k, (mean, var, ruler) in enumerate(zip(means, variances, rulers, strict=True)):
        spacing = ruler.step if even else _width_at(ruler, mean[cell])
        bridged = 1.5 * var[minimum(cell, length(var) - 1)] + spacing * spacing
        for i, place in enumerate(index):
            steps = [rulers[i].neighbours[3 * place + side] - place for side in (0, 2)]
            gaps = [mean[cell + step * math.prod(shape[i + 1 :])] - mean[cell] for step in steps]
            nearer = minimum(*(abs(wrap(gap) if k in angles else gap) for gap in gaps))  # a jump is no stretch
            found[i] = maximum(found[i], nearer * nearer / bridged)
    return found


def _width_at(ruler: Ruler, x: Value) -> Value:
    """Of the nearest cell."""
    p, edges = ruler.edges.program, ruler.edges
    cell = p.variable(0)
    for bit in p.loop(ruler.bits - 1, -1, -1):
        further = minimum(cell.value + (p.graph.operand(1, INT) << bit), length(edges) - 2)
        cell.value = select(edges[further] <= ruler.near(x), further, cell.value)
    return edges[cell.value + 1] - edges[cell.value]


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
