"""Convolution with symmetric weights, a tile of sums at a time.

BLAS would be no faster, and its threads stall on a busy machine.
"""

from functools import cache
from typing import Any

import numpy as np

from ...compiler import jit, memory
from ...compiler.graph import INT, maximum, minimum
from ...compiler.program import Program

_TILE = 12  # SIMD sums, which fit in the registers
_BORDER = 8 * _TILE  # zeros on each side of the weights, for the sums of a tile that are out of a term's reach


def with_border(weights: np.ndarray) -> np.ndarray:
    found = np.zeros(len(weights) + 2 * _BORDER)
    found[_BORDER:-_BORDER] = weights
    return found


def convolve(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Along the middle of three axes, with zeros beyond its ends. `weights` come from `with_border`."""
    outer, count, inner = values.shape
    wide = _width()
    if inner >= 2 * wide and count >= _TILE // 2:
        kernel = _kernel(True, _TILE // 2, 2)
    elif inner > 1:
        lines = convolve(values.swapaxes(1, 2).reshape(-1, count, 1), weights)
        return lines.reshape(outer, inner, count).swapaxes(1, 2)
    elif count < 2 * wide:
        padded = np.zeros((outer, 2 * wide, 1))
        padded[:, :count] = values
        return convolve(padded, weights)[:, :count]
    elif outer >= _TILE // 2:
        kernel = _kernel(False, _TILE // 2, 2)
    else:
        kernel = _kernel(False, 1, 8 if count >= 8 * wide else 2)
    found = memory.empty(values.size)
    jit.checked(kernel(found, values.ravel(), weights, outer, count, inner))
    return found.reshape(values.shape)


@cache
def _width() -> int:
    return 8 if "+avx512f" in jit.host()[1].split(",") else 4


@cache
def _kernel(down: bool, height: int, blocks: int) -> jit.Kernel:
    """Convolves `down` the columns of each of many matrices, or else along the rows of one.

    A tile is `height` rows by `blocks` SIMD values, and the last each way overlaps the one before.
    """
    wide = _width()
    p = Program(wide)
    found, values = p.array("found", ("cells",), writable=True), p.array("values", ("cells",))
    weights = p.array("weights", ("taps",))
    outer, count, inner = (p.number(INT) for _ in range(3))
    middle = p.size("taps") >> 1
    reach, span = middle - _BORDER, blocks * wide
    matrices, rows, columns = (outer, count, inner) if down else (1, outer, count)
    shifts = range(0, span, wide)

    def terms(start: Any, top: Any, left: Any, k: Any) -> tuple[list[Any], list[Any]]:
        """A factor for each row of a tile and one for each of its blocks: one of them weights, the other values."""
        if down:
            by_row = [weights[middle + top - k + r] for r in range(height)]
            return by_row, [values.at(start + left + k * columns + c).load(wide) for c in shifts]
        by_row = [values[(top + r) * columns + k] for r in range(height)]
        return by_row, [weights.at(middle + left - k + c).load(wide) for c in shifts]

    for matrix in p.loop(matrices):
        start = matrix * rows * columns
        for j in p.loop(0, columns, span):
            left = minimum(j, columns - span)
            for i in p.loop(0, rows, height):
                top = minimum(i, rows - height)
                low, high = (top, top + height) if down else (left, left + span)
                sums = [[p.variable(0.0) for _ in shifts] for _ in range(height)]
                for k in p.loop(maximum(low - reach, 0), minimum(high + reach, count)):
                    by_row, by_block = terms(start, top, left, k)
                    for row, a in zip(sums, by_row, strict=True):
                        for running, b in zip(row, by_block, strict=True):
                            running.value += a * b
                for r, row in enumerate(sums):
                    for c, running in zip(shifts, row, strict=True):
                        found.at(start + (top + r) * columns + left + c).store(running.value, wide)
    return jit.compile_program(p)
