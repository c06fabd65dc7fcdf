"""Gaussian noise on even cells, as sums of positive terms, which unlike an FFT keep the far tails accurate."""

import itertools
import math
from functools import cache
from typing import NamedTuple

import numpy as np

from ...compiler import jit
from ...compiler.graph import INT, maximum, minimum
from ...compiler.program import Program
from .lattice import REACH, Lattice, marginal

_ROWS, _COLUMNS = 6, 16  # the largest tile of sums, which fits in the registers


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


def _half_kernel(var: float, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Weights at 0 to `count` cells of a sampled Gaussian with exactly this variance, and the sum from each onwards."""
    squares, rate = np.arange(max(count, 16) + 1.0) ** 2, 0.5 / var if var > 0.25 else math.log(2 / var)
    for _ in range(6 if var < 2 else 0):  # Newton's method, as sampling changes the variance of a narrow one
        weights = np.exp(-rate * squares[:17]) * np.r_[1, np.full(16, 2)]
        second, fourth = (weights @ squares[:17] ** power / weights.sum() for power in (1, 2))
        rate += math.log(second / var) * second / (fourth - second**2)
    weights = np.exp(-rate * squares)
    weights /= 2 * weights.sum() - 1 if var < 2 else math.sqrt(2 * math.pi * var)
    further = math.erfc((len(weights) - 0.5) / math.sqrt(2 * var)) / 2
    weights[weights < 1e-300] = 0
    return weights[: count + 1], np.cumsum(weights[::-1])[::-1][: count + 1] + further


class Pass(NamedTuple):
    """A blur along one direction, whose `weights` are symmetric. `tails[k]` is the chance of k steps or more."""

    direction: np.ndarray
    weights: np.ndarray
    tails: np.ndarray

    @staticmethod
    def of(lattice: Lattice, direction: np.ndarray, var: float, stds: float) -> "Pass":
        moved = np.flatnonzero(direction)
        ends = [lattice.padded[i] // abs(direction[i]) + 1 for i in moved if not lattice.axes[i].wraps]
        period = math.lcm(*(lattice.shape[i] for i in moved))
        var = var if ends else min(var, 2.0 * period**2)  # by then it is uniform
        reach = max(stds * math.sqrt(var), min(REACH * math.sqrt(var), 24)) + 2
        half, tails = _half_kernel(var, min([int(reach), *ends]))
        weights = np.r_[half[:0:-1], half]
        if not ends and len(weights) > period:
            folded = np.bincount((np.arange(len(weights)) - len(half) + 1 + period // 2) % period, weights)
            weights = folded if period % 2 else np.r_[folded[0] / 2, folded[1:], folded[0] / 2]
        return Pass(direction, weights, tails)

    def spilled(self, lattice: Lattice, mass: np.ndarray) -> np.ndarray:
        """How much of a padded array this pushes off each end of each axis, (dims, 2)."""
        found = np.zeros((lattice.dims, 2))
        for i in np.flatnonzero(self.direction).tolist():
            if not lattice.axes[i].wraps:
                line = marginal(mass, i)
                steps = np.arange(len(line)) // abs(self.direction[i]) + 1
                chances = np.r_[self.tails, 0][np.minimum(steps, len(self.tails))]
                found[i] = line @ chances, line[::-1] @ chances
        return found

    def __call__(self, lattice: Lattice, values: np.ndarray) -> np.ndarray:
        moved, reach = np.flatnonzero(self.direction), len(self.weights) // 2
        inside = [slice(None)] * lattice.dims
        for i in moved:
            if (wraps := lattice.axes[i].wraps) or i != moved[0]:
                border = reach * abs(self.direction[i])
                inside[i] = slice(border, border + values.shape[i]) if wraps else slice(values.shape[i])
                borders = [(border * wraps, border) if k == i else (0, 0) for k in range(lattice.dims)]
                values = np.pad(values, borders, "wrap" if wraps else "constant")
        # In flat order a direction is a stride, and the borders keep each line from running into the next.
        stride = abs(sum(int(self.direction[i]) * math.prod(values.shape[i + 1 :]) for i in moved))
        lines = values.reshape(math.prod(values.shape[: moved[0]]), -1)
        length = lines.shape[1]
        lines = np.pad(lines, [(0, 0), (0, -length % stride)]) if length % stride else lines
        found = _convolve(lines.reshape(len(lines), -1, stride), self.weights)
        return found.reshape(len(lines), -1)[:, :length].reshape(values.shape)[tuple(inside)]


def _convolve(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Along the middle of three axes. BLAS would be no faster, and its threads stall on a busy machine."""
    reach, (outer, count, inner) = len(weights) // 2, values.shape
    lines = np.ascontiguousarray(values.swapaxes(0, 1)).reshape(count, -1)
    if count < _ROWS or lines.shape[1] < _COLUMNS:
        found = np.array([np.convolve(line, weights)[reach : reach + count] for line in lines.T]).T
    else:
        found, padded = np.empty(lines.shape), np.pad(weights, _ROWS)
        jit.checked(_kernel()(found.reshape(-1), lines.reshape(-1), padded, reach, *lines.shape))
    return np.ascontiguousarray(found.reshape(count, outer, inner).swapaxes(0, 1))


@cache
def _kernel() -> jit.Kernel:
    """Convolves down the columns, a tile at a time. The last tile each way overlaps the one before."""
    wide = 8 if "+avx512f" in jit.host()[1].split(",") else 4
    p = Program(wide)
    found, values = p.array("found", ("cells",), writable=True), p.array("values", ("cells",))
    weights, reach, rows, columns = p.array("weights", ("taps",)), p.number(INT), p.number(INT), p.number(INT)
    for j in p.loop(0, columns, 2 * wide):
        left = minimum(j, columns - 2 * wide)
        for i in p.loop(0, rows, _ROWS):
            top = minimum(i, rows - _ROWS)
            sums = {(r, c): p.variable(0.0) for r in range(_ROWS) for c in (0, wide)}
            for k in p.loop(maximum(top - reach, 0), minimum(top + _ROWS + reach, rows)):
                source = {c: values.at(k * columns + left + c).load(wide) for c in (0, wide)}
                taps = [weights[k - top + reach + (_ROWS - r)] for r in range(_ROWS)]
                for (r, c), each in sums.items():
                    each.value += taps[r] * source[c]
            for (r, c), each in sums.items():
                found.at((top + r) * columns + left + c).store(each.value, wide)
    return jit.compile_program(p)
