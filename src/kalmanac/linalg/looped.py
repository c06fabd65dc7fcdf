"""The workspace for large models: matrices in memory, real loops, and each row a few SIMD values.

Rows are padded with zeros to whole SIMD values, and a slice always covers whole ones. So code size and compile time
grow with n where unrolling takes n³.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from ..compiler.graph import Node, Value, is_zero
from ..compiler.program import Program, View
from .workspace import Matrix, Vector, Workspace

MOST_WIDTHS = 5  # a triangular loop is compiled once for each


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
    looped = True

    def __init__(self, program: Program, chunk: int, unknown: bool = False) -> None:
        super().__init__(object, unknown)
        self.program, self.chunk = program, chunk

    def _block(self, *shape: int) -> Block:
        return Block(self, self.program.scratch(*shape[:-1], self.padded(shape[-1])), shape)

    def zeros(self, *shape: int) -> Matrix:
        block = self._block(*shape)
        block[:] = 0.0
        return block

    def given(self, values: Any) -> Matrix:
        """Each entry is stored as seldom as it can change. `values` may also be a `View` that never does."""
        if isinstance(values, Block):
            return values
        if isinstance(values, View):
            block = self._block(*values.shape)
            with self.program.earlier(max((start.depth for start in values.starts if type(start) is Node), default=0)):
                for j in self.span(values.shape[0]):
                    for i in self.span(values.shape[1]):
                        block[j, i] = values[j, i]
            return block
        values = np.asarray(values, object)
        block = self._block(*values.shape)
        for index, value in zip(np.ndindex(values.shape), values.flat, strict=True):
            if not is_zero(value):
                with self.program.earlier(value.depth if type(value) is Node else 0):
                    block[index] = value
        return block

    def copy(self, matrix: Matrix) -> Matrix:
        matrix = self.given(matrix)
        block = self._block(*matrix.shape)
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
        step = self.padded(-(-n // MOST_WIDTHS))
        for low in reversed(range(0, n, step)) if reverse else range(0, n, step):
            high = min(low + step, n)
            for j in self.program.loop(high - 1, low - 1, -1) if reverse else self.program.loop(low, high):
                yield j, high

    def only_if(self, condition: Value) -> AbstractContextManager[None]:
        return self.program.when(condition)

    def row(self, matrix: Matrix, index: Value) -> Vector:
        return self.copy(matrix[index])
