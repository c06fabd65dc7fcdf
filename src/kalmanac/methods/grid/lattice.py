"""The cells of a grid: their centres, their widths, and the margin on which a prediction works."""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np

from ...compiler.graph import Value
from ...compiler.program import Program, View
from ...errors import ModelError
from ...model.manifold import Circle, whole_turns
from ...model.space import Space
from ..sampling.fragment import Array
from .loops import cellwise, columns_of, copy_cells, fill, flat_index, nested_loops, room

TURN = 2 * math.pi
REACH = 37.0  # standard deviations, at which a Gaussian's density leaves the range of a float
RESOLVED = 0.5  # the variance, in cells squared, from which a Gaussian can be sampled at the centres
ON_CENTRE = 1e-7  # of a cell: a point this near to its centre is taken to be there
MARGIN = 3  # slots beyond each end of an axis that does not wrap. The outermost stands for everything further out
_TURNS = 7  # on each side of a wrapping axis, over which noise is followed
_GHOSTS = np.cumsum(np.r_[np.ones(16), 1.1 ** np.arange(1, 240)])  # distances beyond an end, in cells


def along(values: np.ndarray, axis: int, dims: int) -> np.ndarray:
    """With the last axis of the values made into `dims`, so as to broadcast along one of them."""
    return values.reshape(*values.shape[:-1], *(values.shape[-1] if i == axis else 1 for i in range(dims)))


def marginal(mass: np.ndarray, kept: int) -> np.ndarray:
    others = tuple(i for i in range(mass.ndim) if i != kept)
    return mass.sum(axis=others) if others else mass


class Ruler(NamedTuple):
    """An `Axis`, as a kernel takes it. Its whole numbers follow from how many cells there are, and whether it wraps."""

    origin: Value  # the centre of the first slot
    step: Value
    middle: Value
    is_angle: Value  # one or zero
    gaps: Value  # below each slot, and above the last
    edges: Value
    nodes: Value  # centres that go on far beyond the ends, and then a few more for a SIMD value to run into
    slots: Value  # of those nodes
    neighbours: Value
    triples: Value
    bits: Value  # in the number of nodes

    def near(self, x: Value) -> Value:
        return x - whole_turns(x - self.middle) * self.is_angle


class Axis:
    """Increasing cell centres. An angle's axis wraps if it goes all the way round, and is otherwise a sector."""

    def __init__(self, given: np.ndarray, name: str, angle: bool) -> None:
        self.given, self.name, self.angle = given, name, angle
        steps = np.diff(given)
        missing = TURN - (given[-1] - given[0])  # of a whole turn
        if angle and missing < -1e-3 * steps.min():
            raise ModelError(f"the Grid axis for {name} spans more than a turn: give radians, from -π up to π")
        self.closed = angle and missing < 1e-3 * steps.min()  # the last centre is the first again
        self.wraps = angle and missing < 1.5 * steps.max()
        self.centres = x = given[:-1] if self.closed else given
        self.count = len(x)
        self.margin = 0 if self.wraps else MARGIN
        self.beyond = (x[-1] - TURN, x[0] + TURN) if self.wraps else (x[0] - steps[0], x[-1] + steps[-1])
        nodes = np.r_[self.beyond[0], x, self.beyond[1]]
        self.gaps = np.diff(nodes)  # below each centre, and above the last
        self.edges = nodes[:-1] + self.gaps / 2
        self.widths = np.diff(self.edges)
        self.middle = (self.edges[0] + self.edges[-1]) / 2
        self.step = (nodes[-1] - nodes[0]) / (len(nodes) - 1)
        self.even = bool(abs(nodes - nodes[0] - self.step * np.arange(len(nodes))).max() < 1e-4 * self.step)

    def near(self, x: Value) -> np.ndarray:
        """An angle as the turn of it that is nearest to the axis."""
        return x - whole_turns(x - self.middle) if self.angle else x

    def cell_of(self, x: np.ndarray) -> np.ndarray:
        """The cell that is nearest to x."""
        return np.searchsorted(self.edges[1:-1], self.near(x), "right")

    def holds(self, x: np.ndarray) -> np.ndarray:
        """Whether x is in some cell."""
        return self.wraps | ((self.edges[0] <= self.near(x)) & (self.near(x) <= self.edges[-1]))

    def spacing(self, x: np.ndarray) -> np.ndarray:
        """The width of the cell that is nearest to x."""
        return self.step if self.even else self.widths[self.cell_of(x)]

    @cached_property
    def neighbours(self) -> np.ndarray:
        """The cell below each, itself and the one above, (count, 3). At an end, a cell stands for the missing one."""
        cells = np.arange(self.count)[:, None] + [-1, 0, 1]
        return cells % self.count if self.wraps else cells.clip(0, self.count - 1)

    @cached_property
    def triples(self) -> np.ndarray:
        """As `neighbours`, but an end has those of the next cell in, which show how a function bends there."""
        return self.neighbours if self.wraps else self.neighbours[np.arange(self.count).clip(1, self.count - 2)]

    @cached_property
    def ruler(self) -> Ruler:
        nodes, slots = self._extended()
        return Ruler(
            origin=self.centres[0] - self.margin * self.step,
            step=self.step,
            middle=self.middle,
            is_angle=float(self.angle),
            gaps=self.gaps.take(np.arange(-self.margin, len(self.gaps) + self.margin), mode="clip"),
            edges=self.edges,
            nodes=np.concatenate([nodes, nodes[-1] + (nodes[-1] - nodes[-2]) * np.arange(1, 8)]),
            slots=slots,
            neighbours=self.neighbours.ravel(),
            triples=self.triples.ravel(),
            bits=len(slots).bit_length(),
        )

    def _extended(self) -> tuple[np.ndarray, np.ndarray]:
        """Centres that go on far beyond the ends, and the slot of each."""
        x = self.centres
        if self.wraps:
            turns = np.arange(-_TURNS, _TURNS + 1)
            return (x + TURN * turns[:, None]).ravel(), np.tile(np.arange(self.count), len(turns))
        nodes = np.r_[x[0] - self.gaps[0] * _GHOSTS[::-1], x, x[-1] + self.gaps[-1] * _GHOSTS]
        return nodes, np.clip(np.arange(len(nodes)) - len(_GHOSTS) + MARGIN, 0, self.count + 2 * MARGIN - 1)


class Lattice:
    """One axis for each component of a space. Arrays have `shape`, or `padded` with the margins."""

    def __init__(self, axes: Sequence[Axis]) -> None:
        self.axes, self.dims, self.shape = tuple(axes), len(axes), tuple(axis.count for axis in axes)
        self.padded = tuple(axis.count + 2 * axis.margin for axis in axes)
        self.margins = tuple(axis.margin for axis in axes)
        self.wraps = tuple(bool(axis.wraps) for axis in axes)
        self.size = math.prod(self.shape)
        self.steps = np.array([axis.step for axis in axes])
        self.angles = tuple(i for i, axis in enumerate(axes) if axis.angle)
        self.even = all(axis.even for axis in axes)

    @staticmethod
    def of(space: Space, centres: Sequence[np.ndarray]) -> "Lattice":
        if space.size != space.dims or space.size > 3:
            raise ModelError("a Grid takes a state of 1 to 3 numbers or angles: for this one use km.Particles(...)")
        names = space.labels() if space.form else [f"component {i}" for i in range(space.size)]
        if len(centres) != space.size:
            raise ModelError(f"the Grid has {len(centres)} axes: give one for each of {', '.join(names)}")
        angles = [isinstance(field.manifold, Circle) for field in space.fields for _ in range(field.manifold.size)]
        return Lattice([Axis(*each) for each in zip(centres, names, angles, strict=True)])

    def __reduce__(self) -> tuple[object, ...]:
        return Lattice, (self.axes,)

    def mesh(self, centres: Sequence[object]) -> np.ndarray:
        """Every combination of the centres as a state, (N, dims), with angles in [-π, π)."""
        each = [Circle().canonical(np.array([x]))[0] if a.angle else x for a, x in zip(self.axes, centres, strict=True)]
        return np.stack(np.meshgrid(*each, indexing="ij", copy=False), axis=-1).reshape(-1, self.dims)

    @cached_property
    def points(self) -> Value:
        return self.mesh([axis.centres for axis in self.axes])

    @cached_property
    def columns(self) -> tuple[Value, ...]:
        """The points, as a vector for each axis."""
        return columns_of(self.points)

    @cached_property
    def widths(self) -> tuple[Value, ...]:
        """Those of the cells, likewise."""
        return columns_of(self.widths_of(np.arange(self.size)))

    @cached_property
    def rulers(self) -> tuple[Ruler, ...]:
        return tuple(axis.ruler for axis in self.axes)

    @cached_property
    def volumes(self) -> np.ndarray:
        return reduce(np.multiply.outer, [axis.widths for axis in self.axes])

    @cached_property
    def log_volumes(self) -> np.ndarray:
        return np.log(self.volumes)

    def highest_near(self, values: np.ndarray) -> np.ndarray:
        """For each cell, the highest value of those that touch it."""
        for i, axis in enumerate(self.axes):
            values = values.take(axis.neighbours, i).max(axis=i + 1)
        return values

    def around(self, cells: np.ndarray) -> tuple[np.ndarray, ...]:
        """An index, (N, 3, ...), of the block of neighbours about each of the cells."""
        index = np.unravel_index(cells, self.shape)
        return tuple(along(axis.neighbours[index[k]], k, self.dims) for k, axis in enumerate(self.axes))

    def lows_of(self, cells: np.ndarray) -> np.ndarray:
        """The lower edges of cells, from flat indices, (N, dims)."""
        index = np.unravel_index(cells, self.shape)
        return np.array([axis.edges[i] for axis, i in zip(self.axes, index, strict=True)]).T

    def widths_of(self, cells: np.ndarray) -> np.ndarray:
        index = np.unravel_index(cells, self.shape)
        return np.array([axis.widths[i] for axis, i in zip(self.axes, index, strict=True)]).T

    def are_centres(self, points: np.ndarray) -> bool:
        """Whether all the points, (N, dims), are centres of cells."""
        return all(
            (abs(axis.near(x) - axis.centres[axis.cell_of(x)]) <= ON_CENTRE * axis.spacing(x)).all()
            for axis, x in zip(self.axes, points.T, strict=True)
        )

    def face(self, axis: int, end: int) -> np.ndarray:
        """The points one cell beyond an end (0 or 1) of an axis."""
        return self.mesh([np.array([a.beyond[end]]) if i == axis else a.centres for i, a in enumerate(self.axes)])

    def pad(self, values: Array) -> Value:
        _pad(padded := room(values, *self.padded), values, self.shape, margins=self.margins)
        return padded

    def crop(self, padded: Array) -> tuple[Value, np.ndarray]:
        """The mass in the cells, and that beyond each end of each axis, (dims, 2)."""
        spills = _crop(cells := room(padded, *self.shape), padded, self.shape, margins=self.margins)
        return cells, np.array(spills).reshape(-1, 2)


def _rows(
    p: Program, cells: View, slots: View, shape: Sequence[Value], margins: Sequence[int]
) -> Iterator[tuple[View, View]]:
    """Each line of cells along the last axis, and its place among the slots."""
    padded = [count + 2 * margin for count, margin in zip(shape, margins, strict=True)]
    for index in nested_loops(p, shape[:-1]):
        shifted = [i + margin for i, margin in zip((*index, 0), margins, strict=True)]
        yield cells.part(flat_index(index, shape), shape[-1]), slots.part(flat_index(shifted, padded), shape[-1])


@cellwise(1)
def _pad(p: Program, slots: View, cells: View, shape: Sequence[Value], *, margins: Sequence[int]) -> None:
    fill(slots, lambda: 0.0)
    for line, place in _rows(p, cells, slots, shape, margins):
        copy_cells(place, line)


@cellwise(1)
def _crop(p: Program, cells: View, slots: View, shape: Sequence[Value], *, margins: Sequence[int]) -> list[Value]:
    for line, place in _rows(p, cells, slots, shape, margins):
        copy_cells(line, place)
    padded = [count + 2 * margin for count, margin in zip(shape, margins, strict=True)]
    spills = [p.variable(0.0) for _ in range(2 * len(shape))]
    for axis, margin in enumerate(margins):
        for *index, k in nested_loops(p, [*shape[:axis], margin * math.prod(padded[axis + 1 :])]) if margin else ():
            inside = [i + its for i, its in zip(index, margins, strict=False)]  # a corner belongs to its first axis
            for end, first in enumerate([0, margin + shape[axis]]):
                spills[2 * axis + end].value += slots[flat_index([*inside, first], padded) + k]
    return [spill.value for spill in spills]
