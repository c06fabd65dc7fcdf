"""One row of what the forward pass leaves for the backward pass, written and read in the same order."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ...compiler.graph import Value
from ...compiler.program import View
from ...linalg.looped import Looped
from ...linalg.workspace import Matrix
from .carry import Belief, Frame, Link
from .state import Layout

_IS_TRIANGLE = True, True, False  # of the belief's columns, and the link's columns and slopes


class Record:
    def __init__(self, frame: Frame, view: View) -> None:
        self.frame, self.ws, self.view, self.place = frame, frame.ws, view, frame.ws.cell(0)

    @staticmethod
    def size(frame: Frame, layout: Layout) -> int:
        ws, n = frame.ws, frame.n
        if ws.looped:
            matrices = 2 * sum(map(ws.padded, range(n))) + n * ws.padded(n)
        else:
            matrices = sum(len(list(frame.entries(triangle))) for triangle in _IS_TRIANGLE)
        return layout.weights + 2 * n + matrices

    def put(self, belief: Belief, link: Link) -> None:
        for x in [*belief.mean.value, *link.offset.value, *self.ws.values(link.weights.value)]:
            self._next().store(x, self.frame.program.lanes)
        for carried, triangle in zip((belief.columns, link.columns, link.slopes), _IS_TRIANGLE, strict=True):
            self._put_matrix(carried.value, triangle)

    def get(self, size: int) -> tuple[Any, ...]:
        """The mean, of `size`; the link's offset and weights; the belief's columns; the link's columns and slopes."""
        n, lanes = self.frame.n, self.frame.program.lanes
        vectors = [np.array([self._next().load(lanes) for _ in range(length)], object) for length in (size, n, n)]
        return *vectors, *map(self._get_matrix, _IS_TRIANGLE)

    def _next(self, count: int = 1) -> View:
        view = self.view.at(self.place.value)
        self.place.value += count
        return view

    def _chunks(self, ws: Looped, triangle: bool) -> Iterator[tuple[Value, Value]]:
        for j in ws.span(self.frame.n):
            for i in ws.program.loop(0, j if triangle else self.frame.n, ws.chunk):
                yield j, i

    def _put_matrix(self, matrix: Matrix, triangle: bool) -> None:
        if isinstance(ws := self.ws, Looped):
            for place in self._chunks(ws, triangle):
                self._next(ws.chunk).store(matrix.view.at(*place).load(ws.chunk), ws.chunk)
        else:
            for place in self.frame.entries(triangle):
                self._next().store(matrix[place], self.frame.program.lanes)

    def _get_matrix(self, triangle: bool) -> Matrix:
        ws, n = self.ws, self.frame.n
        matrix = ws.identity(n) if triangle else ws.empty(n, n)
        if isinstance(ws, Looped):
            for place in self._chunks(ws, triangle):
                matrix.view.at(*place).store(self._next(ws.chunk).load(ws.chunk), ws.chunk)
        else:
            for place in self.frame.entries(triangle):
                matrix[place] = self._next().load(self.frame.program.lanes)
        return matrix
