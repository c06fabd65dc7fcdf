"""The general prediction: each point spreads its own noise over a window of cells, one axis after another."""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from ...compiler.graph import Value, call, maximum, minimum, pack, select
from ...compiler.program import Program, View
from ..sampling.fragment import Array, assign, length, when
from .lattice import REACH, Lattice, Ruler
from .loops import cellwise, columns_of, fill, peak_of, room
from .parts import coupled_axes
from .sharpen import sharpen_mass, sharpen_values
from .window import WIDE, Line, NodeRange

_THINNEST = 0.3  # variance across a correlated noise, in cells squared
_REACHES = (REACH, 24.0, 16.0, 12.0, 8.0)  # standard deviations
_LEAST_REACH = 4.5  # of a faint point, which keeps its variance
CHEAP = 1e7  # cells visited in a step. Windows reach as far into the tails as this pays for
_CALL = 3e7  # cells visited in a call, between which Ctrl-C works


class Sources(NamedTuple):
    """A vector for each number of a mean, a covariance and a thickening. One of length 1 is for every point."""

    means: tuple[Value, ...]
    covs: tuple[Value, ...]
    added: tuple[Value, ...]


def window_size(lattice: Lattice, variances: Sequence[Value], reach: float) -> Value:
    """How many cells a point visits."""
    widths = [
        2 * call("sqrt", var) / ruler.step * reach + 3 for var, ruler in zip(variances, lattice.rulers, strict=True)
    ]
    return math.prod(map(minimum, widths, lattice.padded))


class Windows:
    """A route for Gaussians, or boxes, that follows them for as far as floats go. Its arrays may be a program's."""

    reach = REACH

    def __init__(self, lattice: Lattice, sources: Sources, box: bool, is_coupled: bool = False) -> None:
        self.lattice, self.sources, self.box, self.is_coupled = lattice, sources, box, is_coupled

    def _visit(self, slots: Array, narrow: Array | None, values: Array, sources: Sources, peak: float = 0.0) -> None:
        rulers = self.lattice.rulers
        weights = tuple(room(slots, *ruler.nodes.shape) for ruler in rulers)
        given = sources, rulers, self.lattice.padded, self.reach, peak
        _walk(slots, narrow, values, weights, *given, coupled=self.is_coupled, box=self.box)

    def _run(self, slots: Array, narrow: Array | None, values: Array) -> None:
        """Scatter the values into `slots` and `narrow`, or without the latter, gather them from `slots`."""
        self._visit(slots, narrow, values, self.sources)

    def _spread(self, mass: Array) -> tuple[Array, list[tuple[Array, Value]]]:
        """The padded mass, and for each axis its excess variance and whether there is any."""
        shape = self.lattice.padded
        plain, narrow = room(mass, math.prod(shape) + WIDE), room(mass, *shape, WIDE)
        _clear(plain, narrow)
        self._run(plain, narrow, mass)
        moved, excesses = room(mass, *shape), tuple(room(mass, *shape) for _ in shape)
        largest = _merge(moved, excesses, plain, narrow)
        return moved, [(excess, size > 0) for excess, size in zip(excesses, largest, strict=True)]

    def forward(self, mass: Array, sharpen: bool = True) -> tuple[Value, np.ndarray]:
        moved, excesses = self._spread(mass)
        for axis, (excess, is_any) in enumerate(excesses if sharpen else ()):
            for _ in when(is_any):
                sharpen_mass(self.lattice, moved, axis, excess)
        return self.lattice.crop(moved)

    def backward(self, values: Array, mass: Array, sharpen: bool) -> Value:
        slots, found = self.lattice.pad(values), room(mass, *mass.shape)
        for axis, (excess, is_any) in enumerate(self._spread(mass)[1] if sharpen else ()):
            for _ in when(is_any):
                sharpen_values(self.lattice, slots, axis, excess)
        assign(found, mass, mass.shape[0])
        self._run(slots, None, found)
        return found


class Scattered(Windows):
    """With `means` (N, dims) and any `covs` (N or 1, dims, dims), and tails that are followed as far as is cheap."""

    def __init__(self, lattice: Lattice, means: np.ndarray, covs: np.ndarray, box: bool, deep: bool) -> None:
        coupled = coupled_axes(covs)
        added = _thickening(lattice, means, covs, coupled)
        if coupled:
            covs = covs + added[:, None] * np.eye(lattice.dims)
        sources = Sources(columns_of(means), columns_of(covs.reshape(len(covs), -1)), columns_of(added))
        super().__init__(lattice, sources, box, bool(coupled))
        window = partial(window_size, lattice, [covs[:, i, i].mean() for i in range(lattice.dims)])
        self.reach = next((x for x in _REACHES if box or deep or window(x) * len(means) < CHEAP), _REACHES[-1])
        self.batch = int(_CALL / window(self.reach)) + 1

    def _run(self, slots: Array, narrow: Array | None, values: Value) -> None:
        peak = float(values.max()) if self.reach < REACH else 0.0
        for low in range(0, len(values), self.batch):
            some = lambda x, low=low: x[low : low + self.batch] if len(x) > 1 else x
            self._visit(slots, narrow, some(values), Sources(*(tuple(map(some, x)) for x in self.sources)), peak)


def deposit(lattice: Lattice, points: np.ndarray, mass: np.ndarray) -> np.ndarray:
    """Masses on the centres that have the points' mean and, as nearly as they can, their variance."""
    no_noise = np.zeros((1, lattice.dims, lattice.dims))
    return Scattered(lattice, points, no_noise, box=False, deep=True).forward(mass)[0]


def _thickening(lattice: Lattice, means: np.ndarray, covs: np.ndarray, coupled: list[int]) -> np.ndarray:
    """Variances to add on coupled axes and take back later, as thin oblique noise would fall between centres."""
    if not coupled:
        return np.zeros((1, lattice.dims))
    spacings = np.broadcast_arrays(*(lattice.axes[i].spacing(means[:, i]) for i in coupled))
    steps = np.atleast_2d(np.transpose(spacings))
    in_cells = covs[:, coupled][:, :, coupled] / (steps[:, None] * steps[:, :, None])
    thinnest = np.linalg.eigvalsh(in_cells)[:, :1]
    added = np.zeros((len(thinnest), lattice.dims))
    added[:, coupled] = np.maximum(_THINNEST - thinnest, 0) * steps**2
    return added


@cellwise(2)
def _clear(p: Program, plain: View, narrow: View) -> None:
    fill(plain, lambda: 0.0)
    fill(narrow, lambda: 0.0)


@cellwise(2)
def _merge(p: Program, moved: View, excesses: Sequence[View], plain: View, narrow: View) -> list[Value]:
    """Returns the size of each axis's largest excess."""
    for k in p.loop(length(moved)):
        moved[k] = plain[k] + narrow[WIDE * k]
        for i, excess in enumerate(excesses, 1):
            excess[k] = narrow[WIDE * k + i]
    for excess in excesses:
        fill(excess, lambda x, mass: x / (mass + 1e-300), excess, moved)
    return [peak_of(abs, excess) for excess in excesses]


@cellwise(4)
def _walk(
    p: Program,
    slots: View,
    narrow: View | None,
    values: View,
    weights: Sequence[View],
    sources: Sources,
    rulers: Sequence[Ruler],
    counts: Sequence[Value],
    reach: Value,
    peak: Value,
    *,
    coupled: bool,
    box: bool,
) -> None:
    walk = _Walk(slots, narrow, list(map(Line, rulers, weights)), counts, box)
    for k in p.loop(length(values)):
        mass = values[k]
        with p.when(mass > 0):
            mean, cov, added = (np.array([x[minimum(k, length(x) - 1)] for x in each]) for each in sources)
            squares = reach * reach + select(peak > 0, 2 * call("log", mass / peak), 0.0)  # a faint point needs less
            found = walk.take(
                1.0 if narrow is None else mass, mean, cov.reshape(len(mean), -1), added, squares, coupled
            )
            if narrow is None:
                values[k] = found


class _Walk:
    """Takes a point over its window, to scatter its mass or, if there is no `narrow`, to gather from the slots.

    Mass that a window spreads by more than its noise goes to `narrow`, beside that mass times each axis's excess.
    """

    def __init__(self, slots: View, narrow: View | None, lines: list[Line], counts: Sequence[Value], box: bool) -> None:
        self.p, self.slots, self.narrow = slots.program, slots, narrow
        self.lines, self.counts, self.box = lines, counts, box

    def take(
        self, mass: Value, mean: np.ndarray, cov: np.ndarray, added: np.ndarray, room: Value, coupled: bool
    ) -> Value:
        """Returns what it has gathered."""
        self.added, self.total = added, self.p.variable(0.0)
        self.windows = [] if coupled else [self._window(i, mean[i], cov[i, i], room) for i in range(len(mean))]
        self._visit(mean, cov, mass, 0, [], room)
        return self.total.value

    def _window(self, axis: int, mean: Value, var: Value, room: Value) -> NodeRange:
        """`room` is the squared distance, in standard deviations, that is left to follow."""
        return self.lines[axis].weigh(mean, var, call("sqrt", maximum(room, _LEAST_REACH**2)), self.box)

    def _visit(
        self, mean: np.ndarray, cov: np.ndarray, weight: Value, slot: Value, excesses: list[Value], room: Value
    ) -> None:
        """Along the next axis, with the `mean` and `cov` of the axes that are left, given the nodes so far."""
        axis = len(excesses)
        line, first = self.lines[axis], slot * self.counts[axis]
        window = self.windows[axis] if self.windows else self._window(axis, mean[0], cov[0, 0], room)
        weight = weight * window.scale
        excesses = [*excesses, window.var - cov[0, 0] + self.added[axis]]  # as is a conditional variance below zero
        if len(mean) == 1:
            self._finish(line, window, first, weight, excesses)
            return
        precision = select(window.var > 0, 1 / window.var, 0.0)
        slopes = cov[0, 1:] * (0.0 if self.windows else precision)
        rest = cov[1:, 1:] - np.outer(slopes, cov[0, 1:])
        for j in self.p.loop(window.low, window.high):
            step, share = line.nodes[j] - window.mean, weight * line.weights[j]
            self._visit(
                mean[1:] + slopes * step, rest, share, first + line.slots[j], excesses, room - step**2 * precision
            )

    def _finish(self, line: Line, window: NodeRange, first: Value, weight: Value, excesses: list[Value]) -> None:
        """Along the last axis, whose slots begin at `first`."""
        p = self.p
        if self.narrow is None:
            for j in p.loop(window.low, window.high):
                self.total.value += weight * line.weights[j] * self.slots[first + line.slots[j]]
            return
        # A run of neighbouring slots with no excess takes whole SIMD values.
        shift = line.slots[window.low] - window.low
        plain = (line.slots[window.high - 1] - (window.high - 1) == shift) & (sum(map(abs, excesses)) == 0)
        with p.when(plain):
            for j in p.loop(window.low, window.high, WIDE):
                run = self.slots.at(first + shift + j)
                run.store(run.load(WIDE) + weight * line.weights.at(j).load(WIDE), WIDE)
        with p.when(~plain):
            load = weight * pack([1.0, *excesses, *[0.0] * (WIDE - 1 - len(excesses))])
            for j in p.loop(window.low, window.high):
                cell = self.narrow.at(WIDE * (first + line.slots[j]))
                cell.store(cell.load(WIDE) + load * line.weights[j], WIDE)
