"""Gaussian noise on even cells, as sums of positive terms, which unlike an FFT keep the far tails accurate."""

import itertools
import math

import numpy as np

from ...compiler.graph import INT, Value, call, convert, maximum, minimum, select
from ...compiler.program import Program, View
from ..sampling.fragment import Array, length
from .lattice import REACH, Lattice
from .logs import exp
from .loops import cellwise, fill, lines_along, nested_loops, room
from .product import Matrix

_NARROW = 2.0  # the variance, in cells squared, below which sampling a Gaussian changes its sum and its variance
_NEAR = 16  # cells, which hold all of such a one
_SHORTEST = 24  # cells. A pass that follows the tails no further is no faster
_NODES, _OVERHANG = 2.4, 3.5  # in a standard deviation, and standard deviations beyond each end: good to about 1e-11
_MANY_LINES = 32  # which repay making a matrix


def lattice_directions(cov: np.ndarray) -> list[tuple[np.ndarray, float]]:
    """A positive definite matrix as a sum of variances along whole-number directions, by Selling's reduction."""
    dims = len(cov)
    base = np.vstack([np.eye(dims, dtype=int), -np.ones(dims, int)])
    pairs = [
        (i, j, [k for k in range(dims + 1) if k not in (i, j)]) for i, j in itertools.combinations(range(dims + 1), 2)
    ]
    while acute := [pair for pair in pairs if base[pair[0]] @ cov @ base[pair[1]] > 1e-12 * cov.trace()]:
        i, _, others = acute[0]
        base[others] += base[i] * (2 // len(others))
        base[i] *= -1
    normal = lambda rows: np.cross(*rows) if dims == 3 else np.array([-rows[0, 1], rows[0, 0]])
    return [(normal(base[others]), -base[i] @ cov @ base[j]) for i, j, others in pairs]


def _power_sums(p: Program, rate: Value) -> list[Value]:
    """Of exp(-rate k²) times 1, k² and k⁴, over whole numbers k."""
    found = [p.variable(start) for start in (1.0, 0.0, 0.0)]
    decay = call("exp", -rate)
    weight, ratio = p.variable(2.0), p.variable(decay)
    for k in p.loop(1, _NEAR + 1):
        weight.value *= ratio.value
        ratio.value *= decay * decay
        for running, power in zip(found, (1, k * k, k * k * k * k), strict=True):
            running.value += weight.value * power
    return [running.value for running in found]


def _bell(p: Program, var: Value) -> tuple[Value, Value]:
    """The height and rate at which height × exp(-rate k²) on whole numbers k sums to one, and has this variance."""
    height, rate = p.variable(1 / call("sqrt", 2 * math.pi * var)), p.variable(0.5 / var)
    with p.when(var < _NARROW):
        rate.value = select(var > 0.25, rate.value, call("log", 2 / var))
        for _ in p.loop(6):  # Newton's method
            whole, second, fourth = _power_sums(p, rate.value)
            second, fourth = second / whole, fourth / whole
            step = call("log", second / var) * second / (fourth - second * second)
            rate.value += step
            p.leave(abs(step) < 1e-8 * rate.value)
        height.value = 1 / _power_sums(p, rate.value)[0]
    return height.value, rate.value


@cellwise(2)
def _weigh(
    p: Program, entries: View, tails: View, centre: Value, var: Value, stds: Value, period: Value
) -> list[Value]:
    """Write a sampled Gaussian with exactly this variance, and its sum from each step onwards. Returns its reach.

    It is wrapped round a circle if there is a `period`, and else cut off where the `tails` end.
    """
    wraps = period > 0
    var = select(wraps, minimum(var, 2.0 * period * period), var)  # by then it is uniform
    std = call("sqrt", var)
    wanted = maximum(stds * std, minimum(REACH * std, _SHORTEST)) + 2
    reach = convert(select(wraps, wanted, minimum(wanted, length(tails) - 2)), INT)
    height, rate = _bell(p, var)
    fill(entries, lambda: 0.0)
    fill(tails, lambda: 0.0)
    last = maximum(reach, _NEAR)
    further = p.variable(call("erfc", (last + 0.5) / call("sqrt", 2 * var)) / 2)
    for k in p.loop(last, -1, -1):
        weight = height * call("exp", -rate * (k * k))
        weight = select(weight < 1e-300, 0.0, weight)
        further.value += weight
        with p.when(k <= reach):
            tails[minimum(k, length(tails) - 1)] = further.value
            step = k - period * convert(call("rint", k / maximum(period, 1)), INT)
            entries[centre + step] += weight
            entries[centre - step] += select(k > 0, weight, 0.0)
    return [select(wraps, minimum(reach, period >> 1), reach)]


def gaussian_taps(beside: Array, var: Value, stds: float, most: int, wraps: bool) -> tuple[Matrix, Value]:
    """A blur for up to `most` steps, or round a circle of so many, and the chance of going each distance or further."""
    matrix, tails = Matrix.convolution(beside, most // 2 if wraps else most), room(beside, most + 2)
    (reach,) = _weigh(matrix.entries, tails, matrix.start, var, stds, most * wraps)
    return matrix._replace(reach=convert(reach, INT)), tails


@cellwise()
def spills(p: Program, mass: View, chances: View, lines: tuple[Value, Value, Value], reach: Value) -> list[Value]:
    """The mass that leaves the lines by each end, given the chance from each slot within `reach` of it."""
    outer, count, inner = lines
    low, high = p.variable(0.0), p.variable(0.0)
    for i, j, k in nested_loops(p, (outer, minimum(reach, count), inner)):
        low.value += chances[j] * mass[(i * count + j) * inner + k]
        high.value += chances[j] * mass[(i * count + count - 1 - j) * inner + k]
    return [low.value, high.value]


def _in_two_halves(count: int, std: float) -> list[Matrix]:
    """A wide blur as two of half the variance, by way of a few nodes. It is as accurate in the tails as anywhere."""
    nodes = np.arange(-_OVERHANG, count / std + _OVERHANG, 1 / _NODES)
    half = exp(-((np.arange(count)[:, None] / std - nodes) ** 2), -0.5 * math.log(math.pi * std * _NODES))
    return [Matrix.dense(half), Matrix.dense(half.T)]


class Pass:
    """A blur of padded arrays along a whole-number direction, which follows the tails for `stds` at least."""

    def __init__(self, lattice: Lattice, direction: list[int], var: float, stds: float) -> None:
        self.lattice = lattice
        self.steps = {i: step for i, step in enumerate(direction) if step}  # along each axis that it moves
        ended = {i: abs(step) for i, step in self.steps.items() if not lattice.axes[i].wraps}
        period = math.lcm(*(lattice.shape[i] for i in self.steps))
        most = min((lattice.padded[i] // step + 1 for i, step in ended.items()), default=period)
        matrix, tails = gaussian_taps(np.empty(0), var, stds, most, wraps=not ended)
        self.reach, self.matrices = matrix.reach, [matrix]
        if list(ended.values()) == [1] and len(self.steps) == 1:
            count, std = lattice.padded[min(ended)], math.sqrt(var)
            nodes = _NODES * (count / std + 2 * _OVERHANG)
            if 3 * nodes < min(count, 2 * self.reach + 1) and math.prod(lattice.padded) >= _MANY_LINES * count:
                self.matrices = _in_two_halves(count, std)
        self.escapes = {  # for each axis with ends, the chance of leaving each slot by the low one
            i: tails.take(np.arange(lattice.padded[i]) // step + 1, mode="clip") for i, step in ended.items()
        }

    def add_spill(self, spilled: np.ndarray, mass: np.ndarray) -> None:
        """Add to `spilled`, (dims, 2), how much this pushes off each end of each axis."""
        for i, chances in self.escapes.items():
            spilled[i] += spills(mass, chances, lines_along(mass.shape, i), self.reach * abs(self.steps[i]))

    def __call__(self, values: np.ndarray) -> np.ndarray:
        # In flat order a direction is a stride, and borders keep each line from running into the next.
        first, inside = min(self.steps), [slice(length) for length in values.shape]
        for i, step in self.steps.items():
            border, length = self.reach * abs(step), values.shape[i]
            if self.lattice.axes[i].wraps:
                values = values.take(np.arange(-border, length + border) % length, i)
                inside[i] = slice(border, border + length)
            elif i != first:
                values = np.pad(values, [(0, border * (k == i)) for k in range(values.ndim)])
        stride = abs(sum(step * math.prod(values.shape[i + 1 :]) for i, step in self.steps.items()))
        length = math.prod(values.shape[first:])
        lines = values.reshape(-1, length)
        if length % stride:
            lines = np.pad(lines, [(0, 0), (0, -length % stride)])
        found: np.ndarray = lines.reshape(len(lines), -1, stride)
        for matrix in self.matrices:
            found = matrix.apply(found, *found.shape)
        return found.reshape(len(lines), -1)[:, :length].reshape(values.shape)[tuple(inside)]
