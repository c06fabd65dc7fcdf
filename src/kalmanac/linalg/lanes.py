"""Matrices in memory for a program whose SIMD lanes each have their own: every entry is a whole SIMD value."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..compiler.graph import Value, is_zero
from ..compiler.program import Program, View
from .blocks import Block
from .looped import Looped
from .workspace import Matrix, Vector


class LaneBlock(Block):
    def load(self, corner: Sequence[Value], width: int = 1) -> Value:
        return super().load(corner, self.workspace.program.lanes)

    def store(self, corner: Sequence[Value], value: Value, width: int = 1) -> None:
        super().store(corner, value, self.workspace.program.lanes)

    def part(self, corner: Sequence[Value], shape: tuple[int, ...]) -> Block:
        return LaneBlock(self.workspace, super().part(corner, shape).view, shape)

    def _row(self, j: Value) -> Block:
        return LaneBlock(self.workspace, self.view.at(j), self.shape[1:])


class LaneLooped(Looped):
    """It serves products and Cholesky's method, but not rotations, whose loops depend on the data."""

    def __init__(self, program: Program) -> None:
        super().__init__(program, chunk=1)

    def empty(self, *shape: int) -> Block:
        view = self.program.scratch(*shape, self.program.lanes)
        return LaneBlock(self, View(self.program, view.memory, shape, view.strides[:-1]), shape)

    def given(self, values: Any) -> Matrix:
        if isinstance(values, Block):
            return values
        block = self.empty(*np.shape(values))
        for index, value in np.ndenumerate(np.asarray(values, object)):
            if not is_zero(value):
                block[index] = value
        return block

    def values(self, matrix: Matrix) -> np.ndarray:
        return np.fromiter([matrix[index] for index in np.ndindex(matrix.shape)], object).reshape(matrix.shape)

    def registers(self, n: int) -> Vector:
        return self.zeros(n)

    def trimmed(self, n: int, idle: Callable[[Value], Value]) -> tuple[Value, Value]:
        return 0, n
