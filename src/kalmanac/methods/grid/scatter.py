"""The general prediction: each point spreads its own noise over a window of cells, one axis after another."""

import math
from typing import Any

import numpy as np

from ...compiler import jit, memory
from ...compiler.cache import kernel
from ...compiler.graph import INT, Value, call, maximum, pack, select
from ...compiler.program import Program
from .lattice import REACH, Lattice
from .parts import coupled_axes
from .sharpen import sharpen_mass, sharpen_values
from .window import WIDE, Line, Window, line_arguments

_THINNEST = 0.3  # variance across a correlated noise, in cells squared
_REACHES = (REACH, 24.0, 16.0, 12.0, 8.0)  # standard deviations
_LEAST_REACH = 4.5  # of a faint point, which keeps its variance
_CHEAP = 1e7  # cells visited in a step. Windows reach as far into the tails as this pays for
_CALL = 3e7  # cells visited in a call, between which Ctrl-C works


class Scattered:
    """A route for Gaussians, or boxes, with `means` (N, dims) and `covs` (N or 1, dims, dims)."""

    def __init__(self, lattice: Lattice, means: np.ndarray, covs: np.ndarray, box: bool, deep: bool) -> None:
        self.lattice, self.box = lattice, box
        self.coupled = coupled_axes(covs)
        self.added = _thickening(lattice, means, covs, self.coupled)
        if self.coupled:
            covs = covs + self.added[:, None] * np.eye(lattice.dims)
        self.means, self.covs = np.ascontiguousarray(means), np.ascontiguousarray(covs)
        stds = [math.sqrt(covs[:, i, i].mean()) / axis.step for i, axis in enumerate(lattice.axes)]
        window = lambda reach: math.prod(min(2 * x * reach + 3, n) for x, n in zip(stds, lattice.padded, strict=True))
        self.reach = next((x for x in _REACHES if box or deep or window(x) * len(means) < _CHEAP), _REACHES[-1])
        self.batch = int(_CALL / window(self.reach)) + 1

    def _run(self, values: np.ndarray, slots: np.ndarray, *narrow: np.ndarray) -> None:
        """Scatter the values into `slots` and `narrow`, or without the latter, gather them from `slots`."""
        kernel = _kernel(self.lattice.dims, bool(self.coupled), self.box, gather=not narrow)
        lines = [x for axis in self.lattice.axes for x in line_arguments(axis)]
        peak = float(values.max()) if self.reach < REACH else 0.0
        for low in range(0, len(values), self.batch):
            some = slice(low, low + self.batch)
            points = [x[some] if len(x) > 1 else x for x in (values, self.means, self.covs, self.added)]
            jit.checked(kernel(slots, *narrow, *points, self.reach, peak, *self.lattice.padded, *lines))

    def _spread(self, mass: np.ndarray) -> tuple[np.ndarray, list[tuple[int, np.ndarray]]]:
        """The padded mass, and for each axis that has one, its excess variance."""
        shape = self.lattice.padded
        count = math.prod(shape)
        plain, narrow = np.zeros(count + WIDE), memory.empty(count, WIDE)
        narrow.fill(0)
        self._run(mass, plain, narrow)
        narrow_mass, *excesses = narrow.T.reshape(WIDE, *shape)[: 1 + len(shape)]
        moved = narrow_mass + plain[:count].reshape(shape)
        return moved, [(i, x / (moved + 1e-300)) for i, x in enumerate(excesses) if x.any()]

    def forward(self, mass: np.ndarray, sharpen: bool = True) -> tuple[np.ndarray, np.ndarray]:
        moved, excesses = self._spread(mass)
        for axis, excess in excesses if sharpen else ():
            moved = sharpen_mass(self.lattice, moved, axis, excess)
        return self.lattice.crop(moved)

    def backward(self, values: np.ndarray, mass: np.ndarray, sharpen: bool) -> np.ndarray:
        slots, found = self.lattice.pad(values), mass.copy()
        for axis, excess in self._spread(mass)[1] if sharpen else ():
            slots = sharpen_values(self.lattice, slots, axis, excess)
        self._run(found, slots.reshape(-1))
        return found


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


@kernel
def _kernel(dims: int, coupled: bool, box: bool, gather: bool) -> Program:
    return _Walk(dims, coupled, box, gather).p


class _Walk:
    """The program that takes each point over its window.

    Mass that a window spreads by more than its noise goes to `narrow`, beside that mass times each axis's excess.
    """

    def __init__(self, dims: int, coupled: bool, box: bool, gather: bool) -> None:
        self.p = p = Program()
        self.box, self.gather = box, gather
        self.slots = p.vector("slots", "slots", writable=not gather)
        self.narrow: Any = None if gather else p.array("narrow", ("cells", WIDE), writable=True)
        values = p.array("values", ("points",), writable=gather)
        means, covs = p.array("means", ("points", dims)), p.array("covs", ("points", dims, dims))
        added = p.array("added", ("points", dims))
        reach, peak = p.number(), p.number()
        self.counts = [p.number(INT) for _ in range(dims)]
        self.lines = [Line(p, i) for i in range(dims)]
        for k in p.loop(p.size("points")):
            mass = values[k]
            with p.when(mass > 0):
                mean, cov = means[k].read(), covs[k].read()
                self.added, self.total = added[k].read(), p.variable(0.0)
                room = reach * reach + select(peak > 0, 2 * call("log", mass / peak), 0.0)  # a faint point needs less
                self.windows = [] if coupled else [self._window(i, mean[i], cov[i, i], room) for i in range(dims)]
                self._visit(mean, cov, 1.0 if gather else mass, 0, [], room)
                if gather:
                    values[k] = self.total.value

    def _window(self, axis: int, mean: Value, var: Value, room: Value) -> Window:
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

    def _finish(self, line: Line, window: Window, first: Value, weight: Value, excesses: list[Value]) -> None:
        """Along the last axis, whose slots begin at `first`."""
        p = self.p
        if self.gather:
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
                cell = self.narrow.at(first + line.slots[j])
                cell.store(cell.load(WIDE) + load * line.weights[j], WIDE)
