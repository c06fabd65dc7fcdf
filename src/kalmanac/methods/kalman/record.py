"""One row of what the forward pass leaves for the backward pass, written and read in the same order."""

from collections.abc import Iterator

import numpy as np

from ...compiler.graph import Value
from ...compiler.program import View
from ...linalg.conditional import Conditional
from ...linalg.factors import Factors
from ...linalg.looped import Looped
from ...linalg.workspace import Matrix
from ...model.space import Space
from .carry import Tier
from .equations import Belief

_IS_TRIANGLE = True, True, False  # of the belief's columns, and the backward conditional's noise and slopes


class Record:
    def __init__(self, tier: Tier, view: View) -> None:
        self.tier, self.ws, self.view, self.place = tier, tier.ws, view, tier.ws.cell(0)

    @staticmethod
    def size(tier: Tier, space: Space) -> int:
        ws, n = tier.ws, tier.n
        if ws.looped:
            matrices = 2 * sum(map(ws.padded, range(n))) + n * ws.padded(n)
        else:
            matrices = sum(len(list(tier.entries(triangle))) for triangle in _IS_TRIANGLE)
        return space.size + 2 * n + matrices

    def put(self, belief: Belief) -> None:
        assert belief.previous is not None
        offset, slopes, noise, _ = belief.previous
        for x in [*belief.mean, *offset, *self.ws.values(noise.weights)]:
            self._next().store(x, self.tier.program.lanes)
        for matrix, triangle in zip((belief.columns, noise.columns, slopes), _IS_TRIANGLE, strict=True):
            self._put_matrix(matrix, triangle)

    def get(self, size: int) -> Belief:
        """Its mean has `size` numbers. The smoother has no use for its weights, so it has none."""
        n, lanes = self.tier.n, self.tier.program.lanes
        mean, offset, weights = (np.array([self._next().load(lanes) for _ in range(k)], object) for k in (size, n, n))
        columns, noise, slopes = map(self._get_matrix, _IS_TRIANGLE)
        return Belief(mean, columns, None, Conditional(offset, slopes, Factors(noise, self.ws.given(weights))))

    def _next(self, count: int = 1) -> View:
        view = self.view.at(self.place.value)
        self.place.value += count
        return view

    def _chunks(self, ws: Looped, triangle: bool) -> Iterator[tuple[Value, Value]]:
        for j in ws.span(self.tier.n):
            for i in ws.program.loop(0, j if triangle else self.tier.n, ws.chunk):
                yield j, i

    def _put_matrix(self, matrix: Matrix, triangle: bool) -> None:
        if isinstance(ws := self.ws, Looped):
            for place in self._chunks(ws, triangle):
                self._next(ws.chunk).store(matrix.view.at(*place).load(ws.chunk), ws.chunk)
        else:
            for place in self.tier.entries(triangle):
                self._next().store(matrix[place], self.tier.program.lanes)

    def _get_matrix(self, triangle: bool) -> Matrix:
        ws, n = self.ws, self.tier.n
        matrix = ws.identity(n) if triangle else ws.empty(n, n)
        if isinstance(ws, Looped):
            for place in self._chunks(ws, triangle):
                matrix.view.at(*place).store(self._next(ws.chunk).load(ws.chunk), ws.chunk)
        else:
            for place in self.tier.entries(triangle):
                matrix[place] = self._next().load(self.tier.program.lanes)
        return matrix
