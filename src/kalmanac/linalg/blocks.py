"""Matrices and vectors in a program's memory, indexed like arrays. A slice is a few SIMD values."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from ..compiler.graph import FLOAT, Value, convert, minimum, pack, select
from ..compiler.program import Program, View


class Owner(Protocol):
    program: Program
    chunk: int  # lanes of a SIMD value

    def empty(self, *shape: int) -> Block: ...


class Block:
    is_triangle = False  # whether it is known always to be one

    def __init__(self, workspace: Owner, view: View, shape: tuple[int, ...]) -> None:
        self.workspace, self.view, self.shape = workspace, view, shape
        self.settled: int | None = None  # if it was `given`, the depth of the block in which it is last written

    def __len__(self) -> int:
        return self.shape[0]

    def load(self, corner: Sequence[Value], width: int = 1) -> Value:
        """An entry, or `width` neighbours in a row."""
        return self.view.at(*corner).load(width)

    def store(self, corner: Sequence[Value], value: Value, width: int = 1) -> None:
        self.view.at(*corner).store(value, width)

    def part(self, corner: Sequence[Value], shape: tuple[int, ...]) -> Block:
        first = self.view.at(*corner)
        view = View(first.program, first.memory, shape, self.view.strides, first.starts, first.shift)
        return Block(self.workspace, view, shape)

    def below_diagonal(self) -> Block:
        """The same, for access that is known to stay there."""
        return self

    def _row(self, j: Value) -> Block:
        return Block(self.workspace, self.view.at(j), self.shape[1:])

    def _window(self, index: tuple[slice, ...]) -> Block:
        ranges = [range(length)[part] for length, part in zip(self.shape, index, strict=False)]
        return self.part([part.start for part in ranges], (*map(len, ranges), *self.shape[len(index) :]))

    def _chunks(self, index: tuple[Any, ...]) -> list[tuple[Value, ...]]:
        return [(*index[:-1], place) for place in range(self.shape[-1])[index[-1]][:: self.workspace.chunk]]

    def __getitem__(self, index: Any) -> Any:
        index = index if type(index) is tuple else (index,)
        if len(self.shape) == 2 and isinstance(index[0], slice):
            return self._window(index)
        if isinstance(index[-1], slice):
            return np.array([self.load(place, self.workspace.chunk) for place in self._chunks(index)], object)
        return self.load(index) if len(index) == len(self.shape) else self._row(*index)

    def __setitem__(self, index: Any, values: Any) -> None:
        index = index if type(index) is tuple else (index,)
        if len(self.shape) == 2 and isinstance(index[0], slice):
            window = self._window(index)
            for j in self.workspace.program.loop(len(window)):
                window[j, :] = values[j, :] if isinstance(values, Block) else values
        elif isinstance(index[-1], slice):
            places = self._chunks(index)
            for place, value in zip(places, np.broadcast_to(values, len(places)), strict=True):
                self.store(place, value, self.workspace.chunk)
        else:
            self.store(index, values)


class BareTriangle(Block):
    """A unit triangle of which memory holds only the entries below the diagonal, with no padding, as in a state.

    Each access is masked, which costs less than a copy if the work is a pass or two. This is its window at `origin`.
    """

    def __init__(self, workspace: Owner, entries: View, origin: Sequence[Value] = (0, 0), shape: Any = None) -> None:
        self.workspace, self.entries, self.origin, self.shape = workspace, entries, origin, shape or entries.shape
        self.settled, self.is_triangle = None, shape is None

    def _place(self, corner: Sequence[Value]) -> tuple[Value, Value]:
        top, left = self.origin
        return top + corner[0], left + (corner[1] if len(corner) > 1 else 0)

    def _held(self, j: Value, i: Value) -> Value:
        """How many entries memory holds from this one on. A tile may overhang the last row."""
        return select(j < self.entries.shape[0], j - i, 0)

    def load(self, corner: Sequence[Value], width: int = 1) -> Value:
        j, i = self._place(corner)
        if width == 1:
            last = self.entries.shape[0] - 1
            entry = self.entries[minimum(j, last), minimum(i, last)]
            return select(self._held(j, i) > 0, entry, select(j == i, 1.0, 0.0))
        lanes = pack([self.workspace.program.graph.operand(float(k)) for k in range(width)])
        return select(lanes == convert(j - i, FLOAT), 1.0, self.entries.at(j, i).load_first(self._held(j, i), width))

    def store(self, corner: Sequence[Value], value: Value, width: int = 1) -> None:
        j, i = self._place(corner)
        self.entries.at(j, i).store_first(value, self._held(j, i), width)

    def part(self, corner: Sequence[Value], shape: tuple[int, ...]) -> Block:
        return BareTriangle(self.workspace, self.entries, self._place(corner), shape)

    def below_diagonal(self) -> Block:
        return Block(self.workspace, self.entries, self.entries.shape).part(self.origin, self.shape)

    def _row(self, j: Value) -> Block:
        row = self.workspace.empty(self.shape[1])
        row[:] = self[j, :]
        return row
