"""One row of what the forward pass leaves for the backward pass, written and read in the same order."""

from collections.abc import Iterator

import numpy as np

from ...compiler.graph import Value
from ...compiler.program import View
from ...engine.fields import Fields
from ...linalg.blocks import Block
from ...linalg.conditional import Conditional
from ...linalg.factors import Factors
from ...linalg.looped import Looped
from ...linalg.substitution import divide_by_triangle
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


class StaticRecord:
    """The same for the smoother in `static`, which describes the slopes."""

    def __init__(self, tier: Tier, view: View) -> None:
        assert isinstance(tier.ws, Looped)
        self.tier, self.ws, self.view = tier, tier.ws, view.flat()

    @staticmethod
    def fields(tier: Tier, size: int) -> Fields:
        m = tier.moving
        return Fields(mean=(size,), offset=(m,), columns=(m, m), weights=(m,), slopes=(tier.n, 2 * m))

    @staticmethod
    def size(tier: Tier, space: Space) -> int:
        return StaticRecord.fields(tier, space.size).size

    def put(self, belief: Belief) -> None:
        assert belief.previous is not None
        ws, n, m, (offset, earlier, noise, _) = self.ws, self.tier.n, self.tier.moving, belief.previous
        views, slopes = self.fields(self.tier, len(belief.mean)).views(self.view), ws.empty(n, 2 * m)
        views["mean"].write(belief.mean)
        views["offset"].write(offset)
        views["weights"].write(ws.values(noise.weights))
        ws.place(noise.columns, views["columns"])
        ws.place(belief.columns[:, :m], slopes[:, :m])
        ws.place(earlier, slopes[:, m:])
        own = ws.copy(slopes[:m])
        slopes[:m] = 0.0  # these stay slopes on z
        divide_by_triangle(ws, slopes, belief.factors)
        slopes[:m] = own
        ws.place(slopes, views["slopes"])

    def get(self, size: int) -> tuple[np.ndarray, np.ndarray, Factors, Block]:
        """The filter's mean, the offset and the noise of the last row's z, and the slopes."""
        ws, n, m, views = self.ws, self.tier.n, self.tier.moving, self.fields(self.tier, size).views(self.view)
        noise, slopes = Factors(ws.empty(m, m), ws.given(views["weights"].read())), ws.empty(n, 2 * m)
        ws.place(views["columns"], noise.columns)
        ws.place(views["slopes"], slopes)
        return views["mean"].read(), views["offset"].read(), noise, slopes


def record_type(tier: Tier) -> type[Record] | type[StaticRecord]:
    return StaticRecord if tier.moving < tier.n else Record
