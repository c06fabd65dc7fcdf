"""Gaussian noise on even cells, as sums of positive terms, which unlike an FFT keep the far tails accurate."""

import itertools
import math

import numpy as np

from .lattice import REACH, Lattice, marginal
from .logs import exp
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


def _narrow_rate(var: float) -> float:
    """The rate at which exp(-rate k²) on whole numbers k has this variance, by Newton's method."""
    rate = 0.5 / var if var > 0.25 else math.log(2 / var)
    powers = np.arange(-_NEAR, _NEAR + 1.0) ** np.array([[0], [2], [4]])
    for _ in range(6):
        total, second, fourth = (powers @ np.exp(-rate * powers[1])).tolist()
        second, fourth = second / total, fourth / total
        rate += (step := math.log(second / var) * second / (fourth - second**2))
        if abs(step) < 1e-8 * rate:
            break
    return rate


def _half_kernel(var: float, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Weights at 0 to `count` cells of a sampled Gaussian with exactly this variance, and the sum from each onwards."""
    squares = np.arange(max(count, _NEAR) + 1.0) ** 2
    if var < _NARROW:
        weights = np.exp(-_narrow_rate(var) * squares)
        weights /= 2 * weights.sum() - 1
    else:
        weights = np.exp(-0.5 / var * squares) / math.sqrt(2 * math.pi * var)
    weights[weights < 1e-300] = 0
    further = math.erfc((len(weights) - 0.5) / math.sqrt(2 * var)) / 2
    tails = weights[::-1].cumsum()[::-1] + further
    return weights[: count + 1], tails[: count + 1]


def _folded(weights: np.ndarray, period: int) -> np.ndarray:
    """Symmetric weights, wrapped round a circle."""
    steps = np.arange(len(weights)) - len(weights) // 2
    folded = np.bincount((steps + period // 2) % period, weights)
    return folded if period % 2 else np.r_[folded[0] / 2, folded[1:], folded[0] / 2]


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
        if not ended:
            var = min(var, 2.0 * period**2)  # by then it is uniform
        std = math.sqrt(var)
        reach = int(max(stds * std, min(REACH * std, _SHORTEST))) + 2
        half, tails = _half_kernel(var, min([reach, *(lattice.padded[i] // step + 1 for i, step in ended.items())]))
        weights = np.concatenate([half[:0:-1], half])
        if not ended and len(weights) > period:
            weights = _folded(weights, period)
        self.reach, self.matrices = len(weights) // 2, [Matrix.convolution(weights)]
        if list(ended.values()) == [1] and len(self.steps) == 1:
            count = lattice.padded[min(ended)]
            nodes = _NODES * (count / std + 2 * _OVERHANG)
            if 3 * nodes < min(count, len(weights)) and math.prod(lattice.padded) >= _MANY_LINES * count:
                self.matrices = _in_two_halves(count, std)
        self.escapes = {}  # for each axis with ends, the chance of leaving each slot by either
        for i, step in ended.items():
            chances = np.append(tails, 0).take(np.arange(lattice.padded[i]) // step + 1, mode="clip")
            self.escapes[i] = np.array([chances, chances[::-1]])

    def add_spill(self, spilled: np.ndarray, mass: np.ndarray) -> None:
        """Add to `spilled`, (dims, 2), how much this pushes off each end of each axis."""
        for i, chances in self.escapes.items():
            spilled[i] += chances.dot(marginal(mass, i))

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
            found = matrix.apply(found)
        return found.reshape(len(lines), -1)[:, :length].reshape(values.shape)[tuple(inside)]
