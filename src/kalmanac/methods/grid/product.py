"""Multiply each line of an array by a matrix, a tile of sums at a time.

BLAS would be no faster, and its threads stall on a busy machine.
"""

from typing import NamedTuple

import numpy as np

from ...compiler import jit
from ...compiler.graph import Value, maximum, minimum
from ...compiler.program import Program, View
from ..sampling.fragment import Array
from .loops import cellwise, nested_loops, room

_HEIGHT = 6  # rows of a tile, whose sums fit in the registers
_BORDER = 64  # zeros on each side of a convolution's weights, for the sums of a tile that are out of a term's reach


class Matrix(NamedTuple):
    """The share of input k in output j is `entries[start + k * stride + j]`, and zero if they are further apart than
    `reach`. With no number of `outputs`, there is one for each input.
    """

    entries: Value
    start: int
    stride: int
    reach: Value
    outputs: int | None = None

    @staticmethod
    def convolution(beside: Array, reach: int) -> "Matrix":
        """With zeros beyond the ends of a line. Its entries are yet to be written, round the one at `start`."""
        return Matrix(room(beside, 2 * (reach + _BORDER) + 1), reach + _BORDER, -1, reach)

    @staticmethod
    def dense(entries: np.ndarray) -> "Matrix":
        """From an array of (inputs, outputs), with 16 outputs or more."""
        return Matrix(entries.ravel(), 0, entries.shape[1], sum(entries.shape), entries.shape[1])

    def apply(self, values: Array, outer: int, inputs: int, inner: int) -> Value:
        """Along the middle of these three axes."""
        outputs, down = self.outputs or inputs, inner > 1
        if isinstance(values, np.ndarray) and down and inner < 2 * jit.most_lanes():
            # SIMD values are filled the other way.
            lines = values.reshape(outer, inputs, inner).swapaxes(1, 2)
            return self.apply(lines, outer * inner, inputs, 1).reshape(outer, inner, outputs).swapaxes(1, 2)
        rows, columns = (outputs, inner) if down else (outer, outputs)
        wide = min(jit.most_lanes(), 1 << columns.bit_length() - 1)
        height, most = (_HEIGHT, 2) if rows >= _HEIGHT else (1, 8)
        blocks = min(-(-columns // (wide * -(-columns // (wide * most)))), columns // wide)  # to overlap least
        found = room(values, outer, outputs, inner)
        sizes = outputs, outer, inputs, inner
        _multiply(found, values, self._replace(outputs=None), sizes, down=down, tile=(height, blocks, wide))
        return found


@cellwise(1)
def _multiply(
    p: Program,
    found: View,
    values: View,
    matrix: Matrix,
    sizes: tuple[Value, ...],
    *,
    down: bool,
    tile: tuple[int, int, int],
) -> None:
    """For lines that run `down` the columns of each of many slabs, or else along the rows of one.

    A tile is `height` rows by `blocks` SIMD values that are `wide`, and the last each way overlaps the one before.
    """
    entries, start, stride, reach, _ = matrix
    outputs, outer, inputs, inner = sizes
    height, blocks, wide = tile
    slabs, rows, columns = (outer, outputs, inner) if down else (1, outer, outputs)
    span = blocks * wide
    shifts = range(0, span, wide)
    for (slab,) in nested_loops(p, [slabs]):
        for j in p.loop(0, columns, span):
            left = minimum(j, columns - span)
            for i in p.loop(0, rows, height):
                top = minimum(i, rows - height)
                low, high = (top, top + height) if down else (left, left + span)
                sums = [[p.variable(0.0, wide) for _ in shifts] for _ in range(height)]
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
