"""A traced function's large arrays inside a program: where they are kept, and the loop of their product.

Like a pure node, each piece of work is done once, and outside every block that it does not depend on.
"""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np

from .bundles import stretches
from .graph import INT, Node, Value, any_lane, convert, lane, pack
from .program import Program, View

TILE = 8  # sums that advance together, which hides the time that each takes


def depth_of(x: Value) -> int:
    """The innermost block that a value or an array depends on."""
    if isinstance(x, np.ndarray):
        return max(map(depth_of, x.flat), default=0) if x.dtype == object else 0
    return x.depth if isinstance(x, Node | Stored) else 0


@dataclass(eq=False)
class Stored:
    """A vector in memory. Each entry is `width` neighbours, and the last is written in the block at `depth`."""

    view: View
    depth: int
    width: int = 1

    def load(self, index: Value) -> Value:
        p, index = self.view.program, convert(index, INT)
        loads, key = p.emitted, (self, _key(index))
        if key not in loads:
            with p.earlier(max(self.depth, depth_of(index))):
                loads[key] = self._gather(index)
        return loads[key]

    def _gather(self, index: Value) -> Value:
        if type(index) is not Node or index.width == 1:
            return self.view.at(index).load(self.width)
        own = [self.view.of_lane(i).at(lane(index, i)).load(self.width) for i in range(index.width)]
        return pack([lane(entry, i) for i, entry in enumerate(own)])


class Slots:
    """A traced function's constants in memory. A number is loaded when first asked for, and a slice stays in place."""

    def __init__(self, view: View) -> None:
        self.whole = Stored(view, len(view.program.blocks) - 1)
        self.runs: dict[int, Stored] = {}

    def __getitem__(self, index: int | slice) -> Value | Stored:
        if not isinstance(index, slice):
            return self.whole.load(index)
        run = Stored(self.whole.view.part(index.start, index.stop - index.start), self.whole.depth)
        return self.runs.setdefault(index.start, run)


class ArrayMemory:
    """The arrays of one program."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self.arrays: dict[Hashable, Stored] = program.emitted

    def stored(self, values: np.ndarray | Stored) -> Stored:
        if isinstance(values, Stored):
            return values
        key = tuple(map(_key, values.tolist()))
        if key not in self.arrays:
            self.arrays[key] = self._store(values)
        return self.arrays[key]

    def _store(self, values: np.ndarray) -> Stored:
        p, depth = self.program, depth_of(values)
        width = max((x.width for x in values if type(x) is Node), default=0)
        if not width:
            return Stored(p.table(values.astype(float)), 0)
        if (view := p.origin(values)) is not None:
            return Stored(view, depth)
        view = p.scratch(len(values), width)
        if stretches(p.graph, values.tolist()):
            with p.earlier(depth):
                view.flat().write(values)
            return Stored(view, depth)
        for i, x in enumerate(values.tolist()):
            with p.earlier(depth_of(x)):
                view.at(i).store(x, width)
        return Stored(view, depth, width)

    def product(self, columns: np.ndarray | Stored, vector: np.ndarray | Stored, height: int, trim: bool) -> Stored:
        """See `arrays.product`. With `trim`, zeros at either end of the vector are skipped."""
        matrix, vector = self._matrix(columns, height), self.stored(vector)
        key = "product", matrix, vector, trim
        if key not in self.arrays:
            width = max(max(each.width, len(each.view.starts)) for each in (matrix, vector))
            result = Stored(self.program.scratch(height, width), max(matrix.depth, vector.depth), width)
            with self.program.earlier(result.depth):
                terms = self._nonzero_range(vector) if trim else (0, vector.view.shape[0])
                self._multiply(matrix, vector, terms, result)
            self.arrays[key] = result
        return self.arrays[key]

    def _matrix(self, columns: np.ndarray | Stored, height: int) -> Stored:
        """The same entries with two axes, by columns. One of the caller's matrices stays where it is."""
        key = "matrix", height, columns if isinstance(columns, Stored) else tuple(map(_key, columns.tolist()))
        if key not in self.arrays:
            view = self.program.origin(columns.reshape(-1, height)) if isinstance(columns, np.ndarray) else None
            if view is None:
                flat = self.stored(columns)
                self.arrays[key] = Stored(
                    flat.view.part(0, flat.view.shape[0] // height, height), flat.depth, flat.width
                )
            else:
                self.arrays[key] = Stored(view, depth_of(columns))
        return self.arrays[key]

    def _nonzero_range(self, vector: Stored) -> tuple[Value, Value]:
        is_zero = lambda k: ~any_lane(vector.view.at(k).load(vector.width) != 0)
        return self.program.trimmed(vector.view.shape[0], is_zero)

    def _multiply(self, matrix: Stored, vector: Stored, terms: tuple[Value, Value], result: Stored) -> None:
        """A tile of rows at a time. SIMD runs along the values' own lanes, or if they have none, down a column."""
        p, height = self.program, result.view.shape[0]
        down = p.row_lanes if result.width == 1 and matrix.view.strides[1] == 1 else 1
        whole = height - height % (TILE * down)
        for start, stop in ((0, whole), (whole, height)):
            size = min(TILE * down, stop - start)
            for top in p.loop(start, stop, size) if size else ():
                groups = [(low, min(down, size - low)) for low in range(0, size, down)]
                sums = [p.variable(0.0, count * result.width) for _, count in groups]
                for k in p.loop(*terms):
                    x, column = vector.view.at(k).load(vector.width), matrix.view.at(k, top)
                    for (low, count), total in zip(groups, sums, strict=True):
                        total.value += column.shifted(low * matrix.view.strides[1]).load(count * matrix.width) * x
                for (low, _), total in zip(groups, sums, strict=True):
                    result.view.at(top + low).store(total.value, total.width)


def _key(x: Value) -> Hashable:
    return (x.index,) if type(x) is Node else x
