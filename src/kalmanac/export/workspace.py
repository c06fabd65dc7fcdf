"""The looped workspace for plain C, which has no SIMD values.

Each row's arithmetic is written out side by side, which suits both a microcontroller's registers and a compiler that
vectorises.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from ..compiler.graph import Value, is_zero
from ..compiler.program import Memory, Program, View
from ..linalg.blocks import Block
from ..linalg.looped import Looped
from ..linalg.workspace import Matrix, Product

GRAIN = 4  # entries, in multiples of which the rows of a triangle are worked on
MOST_WIDTHS = 4  # at which a loop over a triangle is written
MOST_PER_ROW = 5  # entries that are not zero, on average, in a matrix whose product is written entry by entry


class ScalarLoops(Looped):
    """`known` has the contents of the memory that is compiled in.

    `lanes` is how many numbers the C compiler is expected to take at once, in a row that has no gaps.
    """

    def __init__(self, program: Program, unknown: bool, known: dict[Memory, np.ndarray], lanes: int) -> None:
        super().__init__(program, 1, unknown)
        self.known, self.lanes = known, lanes
        self.entries: dict[Block, np.ndarray] = {}  # of what was given

    def _overwritten(self, *shape: int) -> Block:
        """Memory that is about to be filled, and so needs no zeros."""
        block = self.empty(*shape)
        self.program.emit("overwrite", None, block.view.memory)
        return block

    def zeros(self, *shape: int) -> Matrix:
        if len(self.program.blocks) == 1:
            return self.empty(*shape)
        block = self._overwritten(*shape)
        entries = block.view.flat()
        for i in self.span(entries.shape[0]):
            entries[i] = 0.0
        return block

    def copy(self, matrix: Matrix) -> Matrix:
        matrix = self.given(matrix)
        block = self._overwritten(*matrix.shape)
        for j in self.span(len(block)):
            if len(block.shape) == 1:
                block[j] = matrix[j]
            else:
                block[j, :] = matrix[j, :]
        return block

    def given(self, values: Any) -> Matrix:
        """With no padding to add, what cannot change is used where it is."""
        if isinstance(values, Block):
            return values
        if not isinstance(values, View):
            block = super().given(values)
            self.entries[block] = np.array(values, object)
            return block
        if values.memory.writable:
            return super().given(values)
        block = Block(self, values, values.shape)
        if values.memory in self.known and type(start := values.starts[0]) is int:
            places = start + values.shift + np.tensordot(values.strides, np.indices(values.shape), 1)
            self.entries[block] = self.known[values.memory][places].astype(object)
        return block

    def triangle(self, n: int, reverse: bool = False) -> Iterator[tuple[Value, int]]:
        step = GRAIN * -(-n // (GRAIN * MOST_WIDTHS))
        edges = [0, *range(step, n - GRAIN // 2, step), n]  # the last few rows are not worth a loop of their own
        for low, high in list(pairwise(edges))[:: -1 if reverse else 1]:
            for j in self.program.loop(high - 1, low - 1, -1) if reverse else self.program.loop(low, high):
                yield j, high

    def multiply(self, product: Product, plus: Matrix = None) -> Matrix:
        """A row at a time, in variables."""
        height, size, entries = product.height, product.rows.shape[1], self._sparse_entries(product.rows)
        result = self._overwritten(height, size)

        def share(i: Value, k: Value) -> Value:
            return product.share(i, k) * (1.0 if product.weights is None else product.weights[k])

        for i, width in self.triangle(height) if product.lower else ((i, size) for i in self.span(height)):
            sums = np.full(width, 0.0, object) if plus is None else plus[i, :width]
            if entries is None:
                running = self.registers(width)
                running[:] = sums
                for k in self.span(*product.terms(i, i)):
                    running[:] = self.add(running[:], share(i, k) * product.rows[k, :width])
                sums = running[:]
            else:
                for k, row in enumerate(entries):
                    sums = self.add(sums, share(i, k) * row[:width])
            result[i, :] = [*sums, *[0.0] * (size - width)]
        return result

    def _sparse_entries(self, matrix: Block) -> np.ndarray | None:
        if (entries := self.entries.get(matrix)) is None:
            return None
        count = sum(not is_zero(x) for x in entries.flat)
        return entries if count <= min(entries.size / (2 * self.lanes), MOST_PER_ROW * max(entries.shape)) else None

    def mirrored(self, lower: Matrix) -> Matrix:
        return lower  # `write_whole` reads only that half

    def write_whole(self, matrix: Block, out: View, fetches_next: bool = False) -> None:
        for i in self.span(len(matrix)):
            for k in self.span(i + 1):
                out[i, k] = out[k, i] = matrix[i, k]
