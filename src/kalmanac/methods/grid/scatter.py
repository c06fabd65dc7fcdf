"""The general prediction: each point spreads its own noise over a window of cells, one axis after another."""

import math
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from ...compiler import jit
from ...compiler.graph import INT, call, lane, maximum, minimum, pack, select
from ...compiler.program import Program, View
from .lattice import REACH, RESOLVED, TURN, Lattice
from .parts import coupled_axes
from .sharpen import sharpen_mass, sharpen_values

_THINNEST = 0.3  # variance across a correlated noise, in cells squared
_LEAST_REACH = 8.0
_CHEAP = 1e7  # cells visited in a step. Windows reach as far into the tails as this pays for
_CALL = 3e7  # cells visited in a call, between which Ctrl-C works
_WIDE = 4


class Scattered:
    """Gaussians, or boxes, with `means` (N, dims) and `covs` (N or 1, dims, dims)."""

    def __init__(self, lattice: Lattice, means: np.ndarray, covs: np.ndarray, box: bool, deep: bool) -> None:
        self.lattice, self.means, self.box = lattice, np.ascontiguousarray(means), box
        coupled = coupled_axes(covs)
        self.coupled, self.added = bool(coupled), _thickening(lattice, means, covs, coupled)
        self.covs = covs = np.ascontiguousarray(covs + self.added[:, None] * np.eye(lattice.dims) if coupled else covs)
        spans = [2 * np.sqrt(covs[:, i, i].mean()) / axis.step for i, axis in enumerate(lattice.axes)]
        window = lambda reach: math.prod(min(x * reach + 3, n) for x, n in zip(spans, lattice.padded, strict=True))
        affordable = (x for x in (REACH, 24.0, 16.0, 12.0) if box or deep or window(x) * len(means) < _CHEAP)
        self.reach = next(affordable, _LEAST_REACH)
        self.batch = int(_CALL / window(self.reach)) + 1
        self.lines: list[Any] = []
        for axis in lattice.axes:
            nodes, slots = axis.extended
            nodes = np.r_[nodes, nodes[-1] + (nodes[-1] - nodes[-2]) * np.arange(1, 2 * _WIDE)]
            self.lines += [nodes, slots, axis.middle, TURN * axis.angle, len(slots).bit_length()]

    def _run(self, slots: np.ndarray, values: np.ndarray, *narrow: np.ndarray) -> None:
        """Scatter the values into `slots` and `narrow`, or without the latter, gather them from `slots`."""
        kernel = _kernel(self.lattice.dims, self.coupled, self.box, not narrow)
        work = [np.zeros(len(nodes)) for nodes in self.lines[::5]]
        peak = float(values.max()) if self.reach < REACH else 0.0
        for low in range(0, len(values), self.batch):
            some = slice(low, low + self.batch)
            points = [x[some] if len(x) > 1 else x for x in (values, self.means, self.covs, self.added)]
            jit.checked(kernel(slots, *narrow, *points, self.reach, peak, *self.lattice.padded, *work, *self.lines))

    def _spread(self, mass: np.ndarray) -> tuple[np.ndarray, list[tuple[int, np.ndarray]]]:
        """The padded mass, and for each axis that has one, its excess variance."""
        count, shape = math.prod(self.lattice.padded), self.lattice.padded
        self._run(slots := np.zeros(count + _WIDE), mass, narrow := np.zeros((count, _WIDE)))
        moved, *excess = narrow.T.reshape(_WIDE, *shape)[: 1 + len(shape)]
        moved = moved + slots[:count].reshape(shape)
        return moved, [(i, x / (moved + 1e-300)) for i, x in enumerate(excess) if x.any()]

    def forward(self, mass: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Where the points' mass goes: to the cells, and beyond each end of each axis."""
        moved, excesses = self._spread(mass)
        for axis, excess in excesses:
            moved = sharpen_mass(self.lattice, moved, axis, excess)
        return self.lattice.crop(moved)

    def backward(self, values: np.ndarray, mass: np.ndarray) -> np.ndarray:
        """For each point that has any mass, the expectation of the cells' `values` where it goes."""
        slots = self.lattice.pad(values)
        for axis, excess in self._spread(mass)[1]:
            slots = sharpen_values(self.lattice, slots, axis, excess)
        self._run(slots.reshape(-1), found := mass.copy())
        return found


def deposit(lattice: Lattice, points: np.ndarray, mass: np.ndarray) -> np.ndarray:
    """Masses on the centres that have the points' mean and, as nearly as they can, their variance."""
    no_noise = np.zeros((1, lattice.dims, lattice.dims))
    return Scattered(lattice, points, no_noise, box=False, deep=True).forward(mass)[0]


def _thickening(lattice: Lattice, means: np.ndarray, covs: np.ndarray, coupled: list[int]) -> np.ndarray:
    """Variances to add on coupled axes and take back later, as thin oblique noise would fall between centres."""
    if not coupled:
        return np.zeros((1, lattice.dims))
    steps = np.atleast_2d(np.transpose(np.broadcast_arrays(*(lattice.axes[i].spacing(means[:, i]) for i in coupled))))
    thinnest = np.linalg.eigvalsh(covs[:, coupled][:, :, coupled] / (steps[:, None] * steps[:, :, None]))[:, :1]
    added = np.zeros((len(thinnest), lattice.dims))
    added[:, coupled] = np.maximum(_THINNEST - thinnest, 0) * steps**2
    return added


class _Window(NamedTuple):
    """Nodes from `low` up to `high`, whose weights are in the line's work times `scale`."""

    low: Any
    high: Any
    scale: Any
    mean: Any
    var: Any  # which may be more than was asked for


class _Line:
    """One axis inside a program."""

    def __init__(self, p: Program, i: int, work: View) -> None:
        self.p, self.work = p, work
        self.nodes, self.slots = p.array(f"nodes{i}", (f"nodes{i}",)), p.array(f"slots{i}", (f"line{i}",), kind=INT)
        self.middle, self.period, self.bits, self.last = p.number(), p.number(), p.number(INT), p.size(f"line{i}") - 2

    def find(self, *places: Any) -> list[Any]:
        """For each place, the last node at or below it, but never the first or the last of all."""
        found = [self.p.variable(1) for _ in places]
        bit = self.p.variable(self.p.graph.operand(1, INT) << self.bits)
        for _ in self.p.loop(self.bits):
            bit.value = bit.value >> 1
            for index, place in zip(found, places, strict=True):
                further = minimum(index.value + bit.value, self.last)
                index.value = select(self.nodes[further] <= place, further, index.value)
        return [index.value for index in found]

    def weigh(self, mean: Any, var: Any, reach: Any, box: bool) -> _Window:
        p, nodes = self.p, self.nodes
        mean = mean - select(self.period > 0, self.period * call("rint", (mean - self.middle) / self.period), 0.0)
        mean, var = minimum(nodes[self.last], maximum(nodes[1], mean)), maximum(0.0, var)
        radius = call("sqrt", var) * (math.sqrt(3) if box else reach)
        below, first, final = self.find(mean, mean - radius, mean + radius)
        gap = nodes[below + 1] - nodes[below]
        low, high = p.variable(first), p.variable(minimum(final + 1, self.last) + 1)
        total, realised = p.variable(0.0), p.variable(var)
        narrow = True if box else var < RESOLVED * gap * gap
        if not box:
            with p.when(~narrow):
                total.value = self._sample(low.value, high.value, mean, var)
        with p.when(narrow):
            half = radius if box else call("sqrt", 3 * maximum(var - gap * gap / 6, 0.0))
            if not box:
                low.value, high.value = maximum(low.value, below - 3), minimum(high.value, below + 5)
            second = p.variable(0.0)
            for j in p.loop(low.value, high.value):
                weight = self.work[j] = _overlap(
                    mean - nodes[j], half, nodes[j] - nodes[j - 1], nodes[j + 1] - nodes[j]
                )
                total.value += weight
                second.value += weight * (nodes[j] - mean) ** 2
            self.work.at(high.value).store(0.0, _WIDE)
            realised.value = second.value / total.value
        return _Window(low.value, high.value, 1 / total.value, mean, realised.value)

    def _sample(self, low: Any, high: Any, mean: Any, var: Any) -> Any:
        total, rate = self.p.variable(0.0, _WIDE), -0.5 / var
        for j in self.p.loop(low, high, _WIDE):
            before, x, after = (self.nodes.at(j + i).load(_WIDE) for i in (-1, 0, 1))
            weights = call("exp", maximum(rate * (x - mean) ** 2, -700.0)) * (after - before)
            weights = select(pack([j + i for i in range(_WIDE)]) < high, weights, 0.0)
            self.work.at(j).store(weights, _WIDE)
            total.value += weights
        return sum(lane(total.value, i) for i in range(_WIDE))


def _overlap(offset: Any, half: Any, left: Any, right: Any) -> Any:
    """The average over a box of a node's linear interpolation weight. Such weights keep the mean on any cells."""

    def integral(u: Any) -> Any:
        rising, falling = minimum(maximum(u + left, 0.0), left), minimum(maximum(right - u, 0.0), right)
        return rising * rising / left - falling * falling / right

    point = 1 - maximum(-offset / left, offset / right)
    weight = select(half > 1e-5 * left, (integral(offset + half) - integral(offset - half)) / (4 * half), point)
    return select(weight > 1e-10, weight, 0.0)


def _stds(room: Any) -> Any:
    """The reach that a squared distance leaves, but enough to keep the variance."""
    return call("sqrt", maximum(room, 4.5**2))


@cache
def _kernel(dims: int, coupled: bool, box: bool, gather: bool) -> jit.Kernel:
    p = Program()
    slots = p.array("slots", ("slots",), writable=not gather)
    narrow: Any = None if gather else p.array("narrow", ("cells", _WIDE), writable=True)  # mass, and its excesses
    values, means = p.array("values", ("points",), writable=gather), p.array("means", ("points", dims))
    covs, added = p.array("covs", ("points", dims, dims)), p.array("added", ("points", dims))
    reach, peak, counts = p.number(), p.number(), [p.number(INT) for _ in range(dims)]
    works = [p.array(f"weights{i}", (f"nodes{i}",), writable=True) for i in range(dims)]
    lines = [_Line(p, i, work) for i, work in enumerate(works)]

    def visit(axis: int, mean: Any, cov: Any, weight: Any, slot: Any, excess: list[Any], room: Any) -> None:
        line, var = lines[axis], cov[0, 0]  # a conditional variance below zero becomes excess
        window = line.weigh(mean[0], var, _stds(room), box) if coupled else windows[axis]
        weight, excess = weight * window.scale, [*excess, window.var - var + thick[axis]]
        slopes = cov[0, 1:] * select(window.var > 0, 1 / window.var, 0.0) if coupled else 0 * cov[0, 1:]
        load = weight if gather else weight * pack([1.0, *excess, *[0.0] * (_WIDE - 1 - len(excess))])
        first, plain = slot * counts[axis], False
        if axis + 1 == dims and not gather:  # a run of neighbouring slots with no excess takes whole SIMD values
            shift = line.slots[window.low] - window.low
            plain = (line.slots[window.high - 1] - (window.high - 1) == shift) & (sum(map(abs, excess)) == 0)
            with p.when(plain):
                for j in p.loop(window.low, window.high, _WIDE):
                    run = slots.at(first + shift + j)
                    run.store(run.load(_WIDE) + weight * line.work.at(j).load(_WIDE), _WIDE)
        for j in p.loop(window.low, select(plain, window.low, window.high)):
            here = first + line.slots[j]
            if axis + 1 < dims:
                rest = mean[1:] + slopes * (line.nodes[j] - window.mean), cov[1:, 1:] - np.outer(slopes, cov[0, 1:])
                used = select(window.var > 0, (line.nodes[j] - window.mean) ** 2 / window.var, 0.0)
                visit(axis + 1, *rest, weight * line.work[j], here, excess, room - used)
            elif gather:
                total.value += load * line.work[j] * slots[here]
            else:
                narrow.at(here).store(narrow.at(here).load(_WIDE) + load * line.work[j], _WIDE)

    for k in p.loop(p.size("points")):
        with p.when((mass := values[k]) > 0):
            mean, cov, thick, total = means[k].read(), covs[k].read(), added[k].read(), p.variable(0.0)
            room = reach * reach + select(peak > 0, 2 * call("log", mass / peak), 0.0)  # a faint point needs less
            windows = (
                [] if coupled else [line.weigh(mean[i], cov[i, i], _stds(room), box) for i, line in enumerate(lines)]
            )
            visit(0, mean, cov, 1.0 if gather else mass, 0, [], room)
            if gather:
                values[k] = total.value
    return jit.compile_program(p)
