"""The workspace for large models: matrices in memory, real loops, and each row a few SIMD values.

Rows are padded with zeros to whole SIMD values, and a slice always covers whole ones. So code size and compile time
grow with n where unrolling takes n³.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager
from itertools import chain
from typing import Any

import numpy as np

from ..compiler.graph import Node, Value, is_zero
from ..compiler.program import Program, View
from .workspace import Matrix, Vector, Workspace

TILE_ROWS, TILE_CHUNKS = 4, 3  # of a product: twelve sums and their operands fill sixteen registers
WIDTH_BUDGET = 200  # a triangular loop is compiled at up to five widths, and at fewer once they would sum past this


class Block:
    """A matrix or a vector in memory, indexed like an array."""

    def __init__(self, workspace: Looped, view: View, shape: tuple[int, ...]) -> None:
        self.workspace, self.view, self.shape = workspace, view, shape

    def __len__(self) -> int:
        return self.shape[0]

    def _window(self, index: tuple[slice, ...]) -> Block:
        ranges = [range(length)[part] for length, part in zip(self.shape, index, strict=False)]
        view = self.view.at(*(part.start for part in ranges))
        shape = (*map(len, ranges), *self.shape[len(index) :])
        return Block(
            self.workspace, View(view.program, view.memory, shape, self.view.strides, view.starts, view.shift), shape
        )

    def _chunks(self, index: tuple[Any, ...]) -> list[View]:
        places = range(self.shape[-1])[index[-1]][:: self.workspace.chunk]
        return [self.view.at(*index[:-1], place) for place in places]

    def __getitem__(self, index: Any) -> Any:
        index = index if type(index) is tuple else (index,)
        if len(self.shape) == 2 and isinstance(index[0], slice):
            return self._window(index)
        if isinstance(index[-1], slice):
            return np.array([place.load(self.workspace.chunk) for place in self._chunks(index)], object)
        return (
            self.view[index]
            if len(index) == len(self.shape)
            else Block(self.workspace, self.view.at(*index), self.shape[1:])
        )

    def __setitem__(self, index: Any, values: Any) -> None:
        index = index if type(index) is tuple else (index,)
        if len(self.shape) == 2 and isinstance(index[0], slice):
            window = self._window(index)
            for j in self.workspace.span(len(window)):
                window[j, :] = values[j, :] if isinstance(values, Block) else values
        elif isinstance(index[-1], slice):
            places = self._chunks(index)
            for place, value in zip(places, np.broadcast_to(values, len(places)), strict=True):
                place.store(value, self.workspace.chunk)
        else:
            self.view[index] = values


class _Registers:
    def __init__(self, program: Program, chunk: int, n: int) -> None:
        self.chunk, self.n = chunk, n
        self.variables = [program.variable(0.0, chunk) for _ in range(0, n, chunk)]

    def _variables(self, front: slice) -> list[Any]:
        return self.variables[: len(range(self.n)[front][:: self.chunk])]

    def __getitem__(self, front: slice) -> np.ndarray:
        return np.array([variable.value for variable in self._variables(front)], object)

    def __setitem__(self, front: slice, values: np.ndarray) -> None:
        for variable, value in zip(self._variables(front), values, strict=True):
            variable.value = value


class Looped(Workspace):
    looped = may_form_covariance = True

    def __init__(self, program: Program, chunk: int, unknown: bool = False) -> None:
        super().__init__(object, unknown)
        self.program, self.chunk = program, chunk

    def empty(self, *shape: int) -> Block:
        spare = [length + TILE_ROWS for length in shape[:-1]]  # for a tile that overhangs
        return Block(self, self.program.scratch(*spare, self.padded(shape[-1])), shape)

    def zeros(self, *shape: int) -> Matrix:
        block = self.empty(*shape)
        block[:] = 0.0
        return block

    def given(self, values: Any) -> Matrix:
        """Each entry is stored as seldom as it can change. `values` may also be a `View` that never does."""
        if isinstance(values, Block):
            return values
        if isinstance(values, View):
            block = self.empty(*values.shape)
            with self.program.earlier(max((start.depth for start in values.starts if type(start) is Node), default=0)):
                for j in self.span(values.shape[0]):
                    for i in self.span(values.shape[1]):
                        block[j, i] = values[j, i]
            return block
        values = np.asarray(values, object)
        block = self.empty(*values.shape)
        for index, value in zip(np.ndindex(values.shape), values.flat, strict=True):
            if not is_zero(value):
                with self.program.earlier(value.depth if type(value) is Node else 0):
                    block[index] = value
        return block

    def copy(self, matrix: Matrix) -> Matrix:
        matrix = self.given(matrix)
        block = self.empty(*matrix.shape)
        block[:] = matrix[:]
        return block

    def values(self, matrix: Matrix) -> np.ndarray:
        if not isinstance(matrix, Block):
            return super().values(matrix)
        return np.fromiter([matrix[index] for index in np.ndindex(matrix.shape)], object).reshape(matrix.shape)

    def registers(self, n: int) -> Vector:
        return _Registers(self.program, self.chunk, n)

    def cell(self, value: Value) -> Any:
        return self.program.variable(value)

    def padded(self, n: int) -> int:
        return -(-n // self.chunk) * self.chunk

    def span(self, start: Value, stop: Value = None) -> Iterator[Value]:
        return self.program.loop(start, stop)

    def triangle(self, n: int, reverse: bool = False) -> Iterator[tuple[Value, int]]:
        step = self.padded(-(-n // min(5, max(2, WIDTH_BUDGET // n))))
        for low in reversed(range(0, n, step)) if reverse else range(0, n, step):
            high = min(low + step, n)
            for j in self.program.loop(high - 1, low - 1, -1) if reverse else self.program.loop(low, high):
                yield j, high

    def only_if(self, condition: Value) -> AbstractContextManager[None]:
        return self.program.when(condition)

    def multiply(
        self, share: Any, rows: Matrix, count: int, terms: Any, lower: bool = False, onto: Matrix = None
    ) -> Matrix:
        """A tile at a time, held in registers, so that each load serves several sums."""
        p, chunk, width = self.program, self.chunk, self.padded(rows.shape[1])
        result, panel = self.empty(count, rows.shape[1]) if onto is None else onto, TILE_CHUNKS * chunk
        whole = width // panel * panel
        for start, stop in ((0, whole), (whole, width)):
            offsets = range(0, min(panel, stop - start), chunk)
            for left in p.loop(start, stop, panel) if offsets else ():
                for top in p.loop(left & -TILE_ROWS if lower else 0, count, TILE_ROWS):
                    places = [[result.view.at(top + i, left + offset) for offset in offsets] for i in range(TILE_ROWS)]
                    sums = [[p.variable(0.0 if onto is None else x.load(chunk), chunk) for x in row] for row in places]
                    for k in p.loop(*terms(top, top + TILE_ROWS - 1)):
                        row = np.array([rows.view.at(k, left + offset).load(chunk) for offset in offsets], object)
                        for i, totals in enumerate(sums):
                            added = self.add(np.array([x.value for x in totals], object), share(top + i, k) * row)
                            for total, value in zip(totals, added, strict=True):
                                total.value = value
                    for place, total in zip(chain(*places), chain(*sums), strict=True):
                        place.store(total.value, chunk)
        return result

    def row(self, matrix: Matrix, index: Value) -> Vector:
        return self.copy(matrix[index])
