"""Multiply each line of an array by a matrix, a tile of sums at a time.

BLAS would be no faster, and its threads stall on a busy machine.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from ...compiler import jit, memory
from ...compiler.cache import kernel
from ...compiler.graph import INT, maximum, minimum
from ...compiler.program import Program

_HEIGHT = 6  # rows of a tile, whose sums fit in the registers
_BORDER = 64  # zeros on each side of a convolution's weights, for the sums of a tile that are out of a term's reach


class Matrix(NamedTuple):
    """The share of input k in output j is `entries[start + k * stride + j]`, and zero if they are further apart than
    `reach`. With no number of `outputs`, there is one for each input.
    """

    entries: np.ndarray
    start: int
    stride: int
    reach: int
    outputs: int | None = None

    @staticmethod
    def convolution(weights: np.ndarray) -> "Matrix":
        """With zeros beyond the ends of a line."""
        entries = np.zeros(len(weights) + 2 * _BORDER)
        entries[_BORDER:-_BORDER] = weights
        return Matrix(entries, len(entries) // 2, -1, len(weights) // 2)

    @staticmethod
    def dense(entries: np.ndarray) -> "Matrix":
        """From an array of (inputs, outputs), with 16 outputs or more."""
        return Matrix(entries.ravel(), 0, entries.shape[1], sum(entries.shape), entries.shape[1])

    def apply(self, values: np.ndarray) -> np.ndarray:
        """Along the middle of three axes."""
        outer, inputs, inner = values.shape
        outputs, wide = self.outputs or inputs, _width()
        if inner >= 2 * wide and outputs >= _HEIGHT:
            kernel = _kernel(True, _HEIGHT, 2)
        elif inner > 1:
            lines = self.apply(values.swapaxes(1, 2).reshape(-1, inputs, 1))
            return lines.reshape(outer, inner, outputs).swapaxes(1, 2)
        elif outputs < 2 * wide:
            return self.apply(np.pad(values, [(0, 0), (0, 2 * wide - inputs), (0, 0)]))[:, :outputs]
        elif outer >= _HEIGHT:
            kernel = _kernel(False, _HEIGHT, 2)
        else:
            kernel = _kernel(False, 1, 8 if outputs >= 8 * wide else 2)
        found = memory.empty(outer * outputs * inner)
        jit.checked(kernel(found, values.ravel(), *self[:4], outputs, outer, inputs, inner))
        return found.reshape(outer, outputs, inner)


@cache
def _width() -> int:
    return 8 if "+avx512f" in jit.host()[1].split(",") else 4


@kernel
def _kernel(down: bool, height: int, blocks: int) -> Program:
    """For lines that run `down` the columns of each of many slabs, or else along the rows of one.

    A tile is `height` rows by `blocks` SIMD values, and the last each way overlaps the one before.
    """
    wide = _width()
    p = Program(wide)
    found, values = p.vector("found", "outputs", writable=True), p.vector("values", "inputs")
    entries = p.vector("entries", "entries")
    start, stride, reach, outputs, outer, inputs, inner = (p.number(INT) for _ in range(7))
    slabs, rows, columns = (outer, outputs, inner) if down else (1, outer, outputs)
    span = blocks * wide
    shifts = range(0, span, wide)
    for slab in p.loop(slabs):
        for j in p.loop(0, columns, span):
            left = minimum(j, columns - span)
            for i in p.loop(0, rows, height):
                top = minimum(i, rows - height)
                low, high = (top, top + height) if down else (left, left + span)
                sums = [[p.variable(0.0) for _ in shifts] for _ in range(height)]
                for k in p.loop(maximum(low - reach, 0), minimum(high + reach, inputs)):
                    shares = start + low + k * stride
                    if down:
                        by_row = (entries[shares + r] for r in range(height))
                        by_block = [values.at((slab * inputs + k) * inner + left + c).load(wide) for c in shifts]
                    else:
                        by_row = (values[(top + r) * inputs + k] for r in range(height))
                        by_block = [entries.at(shares + c).load(wide) for c in shifts]
                    for row, a in zip(sums, by_row, strict=True):  # loaded in turn, or the sums would spill
                        for running, b in zip(row, by_block, strict=True):
                            running.value += a * b
                for r, row in enumerate(sums):
                    for c, running in zip(shifts, row, strict=True):
                        found.at((slab * rows + top + r) * columns + left + c).store(running.value, wide)
    return p
