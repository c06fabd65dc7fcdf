"""The workspace for large models: matrices in memory, real loops, and each row a few SIMD values.

Rows are padded with zeros to whole SIMD values, and a slice always covers whole ones. So code size and compile time
grow with n where unrolling takes n³.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from functools import reduce
from typing import Any

import numpy as np

from ..compiler.bundles import bundle, stretches
from ..compiler.graph import (
    INT,
    Node,
    Value,
    ancestors,
    any_lane,
    both,
    convert,
    either,
    is_zero,
    maximum,
    minimum,
    pack,
    select,
    shuffle,
)
from ..compiler.program import Program, View
from ..compiler.tape import tabulate
from .blocks import BareTriangle, Block
from .workspace import Matrix, Product, Vector, Workspace

# By lanes: a tile's rows, and its SIMD values across in a product and in rotations. Each all but fills the registers,
# but with eight lanes a wider one would waste more on a triangle's edge. One lane is for exported C.
TILES = {1: (1, 3, 0), 2: (4, 3, 2), 4: (4, 3, 2), 8: (8, 1, 1)}
LONG_ROWS = 48  # entries, from which a triangle is best swept in the order of memory
BAND = 4  # rows of a triangle that are swept together
LINES_AHEAD = 3  # of cache, fetched at each tile of a product. A step's tiles then cover its result
FEWEST_TABULATED = 300  # numbers that a function reads
MOST_COMPILED = 8000  # nodes
FEWEST_LASTING = 1 << 11  # numbers in a matrix that a brief call does not clear
WIDTH_BUDGET = 200  # a triangular loop is compiled at up to five widths, and at fewer once they would sum past this


class _Registers:
    def __init__(self, program: Program, chunk: int, n: int) -> None:
        self.chunk, self.n = chunk, n
        self.variables = [program.variable(0.0, chunk) for _ in range(0, n, chunk)]

    def __len__(self) -> int:
        return self.n

    def _variables(self, front: slice) -> list[Any]:
        return self.variables[: len(range(self.n)[front][:: self.chunk])]

    def __getitem__(self, front: slice) -> np.ndarray:
        return np.array([variable.value for variable in self._variables(front)], object)

    def __setitem__(self, front: slice, values: np.ndarray) -> None:
        for variable, value in zip(self._variables(front), values, strict=True):
            variable.value = value


class RowList:
    """The numbers of the rows of a matrix that are not zero, in rising order."""

    def __init__(self, program: Program, most: int) -> None:
        self.program, self.places, self.count = program, program.scratch(most + 1, kind=INT), program.variable(0)

    def add(self, k: Value, row: np.ndarray) -> None:
        self.places[self.count.value] = k
        self.count.value += convert(any_lane(reduce(either, [x != 0 for x in row])), INT)

    def below(self, end: Value) -> Iterator[Value]:
        for place in self.program.loop(self.count.value):
            k = self.places[place]
            self.program.leave(k >= end)
            yield k


class Looped(Workspace):
    looped = True

    def __init__(self, program: Program, chunk: int, unknown: bool = False, states: int = 0) -> None:
        super().__init__(object, unknown)
        self.step_work = states**3 / 4 * (chunk > 1)  # in nodes of a table. With none, all is compiled
        self.program, self.chunk, self.scales_gains = program, chunk, chunk > 1 and not unknown
        program.row_lanes = chunk
        self.height, self.product_chunks, self.panel_chunks = TILES[chunk]
        self.is_brief = False  # whether a call is one step, which may take less time than to clear its memory
        self.coming: tuple[View, Any, list[Any]] | None = None  # memory, how far it is fetched, and in which loop

    def empty(self, *shape: int) -> Block:
        spare = [-(-length // self.height) * self.height for length in shape[:-1]]  # for a tile that overhangs
        length = -(-self.padded(shape[-1]) // self.height) * self.height
        if spare and self.chunk > 1 and length >= 32:  # an odd number of cache lines, so that rows do not collide
            length = (-(-length // 8) | 1) * 8
        may_last = self.is_brief and math.prod(spare) * length >= FEWEST_LASTING
        return Block(self, self.program.scratch(*spare, length, may_last=may_last), shape)

    def zeros(self, *shape: int) -> Matrix:
        block = self.empty(*shape)
        if len(self.program.blocks) > 1 or block.view.memory.may_last:  # or else it is fresh
            block[:] = 0.0
        return block

    def _block(self, matrix: Block | View) -> Block:
        return matrix if isinstance(matrix, Block) else Block(self, matrix, matrix.shape)

    def place(self, source: Matrix, target: Matrix) -> None:
        height, width = source.shape
        source, target = map(self._block, (source, target))
        whole = width - width % self.chunk
        for j in self.span(height):
            for left in self.program.loop(0, whole, self.chunk) if whole else ():
                target.store((j, left), source.load((j, left), self.chunk), self.chunk)
            if whole < width:
                target.store((j, whole), source.load((j, whole), width - whole), width - whole)

    def copy_triangle(self, source: View | Block, target: View | Block) -> None:
        """The entries below the diagonal, and no others. A block that takes them is a triangle from then on."""
        p, n, chunk = self.program, source.shape[0], self.chunk
        if isinstance(target, Block):
            target.is_triangle = True
        source, target = (self._block(each).below_diagonal().view for each in (source, target))
        if (source.memory, source.shift) == (target.memory, target.shift):
            return
        for j in p.loop(n - 1, -1, -1):  # against a sweep, so that each begins with what the other left in cache
            whole = j & -chunk if chunk > 1 else j
            for i in p.loop(0, whole, chunk):
                target.at(j, i).store(source.at(j, i).load(chunk), chunk)
            if chunk > 1:
                target.at(j, whole).store_first(source.at(j, whole).load_first(j - whole, chunk), j - whole, chunk)

    def given(self, values: Any) -> Matrix:
        """Each entry is stored as seldom as it can change. `values` may also be a `View` that never does."""
        if isinstance(values, Block):
            return values
        if isinstance(values, View):
            block = self.empty(*values.shape)
            block.settled = max((start.depth for start in values.starts if type(start) is Node), default=0)
            with self.program.earlier(block.settled):
                for j in self.span(values.shape[0]):
                    for i in self.span(values.shape[1]):
                        block[j, i] = values[j, i]
            return block
        values = np.asarray(values, object)
        block = self.empty(*values.shape)
        block.settled = max((value.depth for value in values.flat if type(value) is Node), default=0)
        flat, places = (
            values.ravel().tolist(),
            np.dot(block.view.strides, np.indices(values.shape).reshape(values.ndim, -1)),
        )
        entries = {
            place: self.program.graph.operand(x)
            for place, x in zip(places.tolist(), flat, strict=True)
            if not is_zero(x)
        }
        memory = View(self.program, block.view.memory, block.view.memory.shape, (1,))
        if nodes := self._worth_tabulating(entries.values()):
            tabulate(self.program, nodes, entries, memory)
        elif values.ndim == 1 and (parts := stretches(self.program.graph, flat)):
            for part in parts:
                if not all(map(is_zero, flat[part])):
                    with self.program.earlier((node := bundle(self.program.graph, flat[part])).depth):
                        block.store((part.start,), node, part.stop - part.start)
        else:
            for place, node in entries.items():
                with self.program.earlier(node.depth):
                    memory[place] = node
        return block

    def computed(self, values: np.ndarray, repeats: int = 1) -> np.ndarray:
        return self.values(self.given(values)) if self._worth_tabulating(values, repeats) else values

    def _worth_tabulating(self, values: Iterable[Value], repeats: int = 1) -> list[Node]:
        """Their ancestors, if those are too many to compile, or hold a dense matrix and are cheap beside a step."""
        nodes = ancestors(values, scalar=True) if self.step_work else []
        is_dense = sum(node.index in self.program.reads for node in nodes) > FEWEST_TABULATED
        return nodes if len(nodes) > MOST_COMPILED or (is_dense and len(nodes) < self.step_work / repeats) else []

    def by_directions(self, n: int, m: int, column: Callable[[list[Value]], Iterable[Value]], depth: int) -> Matrix:
        """The columns of a linear map from n values to m, in a loop that takes a SIMD value of them at a time."""
        p, chunk, rows = self.program, self.chunk, self.padded(n)
        matrix, unit, found = self.empty(rows, m), p.scratch(n + rows), p.scratch(m, chunk)
        with p.earlier(0):
            unit[n] = 1.0
        with p.earlier(depth):
            for top in p.loop(0, n, chunk):
                for i, x in enumerate(column([unit.at(top + (n - j)).load(chunk) for j in range(n)])):
                    found.at(i).store(x, chunk)
                for i in p.loop(m):
                    for j in range(chunk):
                        matrix[top + j, i] = found[i, j]
        matrix = matrix[:n]
        matrix.settled = depth
        return matrix

    def copy(self, matrix: Matrix) -> Matrix:
        matrix = self.given(matrix)
        block = self.empty(*matrix.shape)
        block[:] = matrix[:]
        return block

    def values(self, matrix: Matrix) -> np.ndarray:
        if not isinstance(matrix, Block):
            return super().values(matrix)
        if len(matrix.shape) == 1:
            return matrix.view.part(0, len(matrix)).read()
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

    def panels(self, n: int) -> Iterator[tuple[Value, int]]:
        width = self.panel_chunks * self.chunk or n + 1
        if n % width:
            yield n - n % width, n % width
        for left in self.program.loop(n - n % width - width, -1, -width) if n >= width else ():
            yield left, width

    def window(self, matrix: Matrix, left: Value, width: int) -> Matrix:
        return matrix.part((0, left), (len(matrix), width))

    def tiles(self, start: Value, stop: int) -> Iterator[list[Value]]:
        if type(start) is not Node and start == stop:
            return
        height, whole = self.height, stop - stop % self.height
        if whole < stop:
            yield list(reversed(range(whole, stop)))
        for low in self.program.loop(whole - height, start - 1, -height) if whole else ():
            yield [low + i for i in reversed(range(height))]

    def bands(self, first: Value, end: Value) -> Iterator[list[Value]]:
        """The same range as `span`, in groups of rows that are worked on at once."""
        rest = end - ((end - first) & (BAND - 1))
        for top in self.program.loop(first, rest, BAND):
            yield [top + i for i in range(BAND)]
        for j in self.program.loop(rest, end):
            yield [j]

    def across(self, triangle: Block, band: list[Value]) -> Iterator[tuple[Block, Value]]:
        """The start of each SIMD value in some rows of a triangle, and the quickest way to reach it."""
        edge = band[0] & -self.chunk if isinstance(triangle, BareTriangle) else 0
        for left in self.program.loop(0, edge, self.chunk) if type(edge) is Node else ():
            yield triangle.below_diagonal(), left
        for left in self.program.loop(edge, band[-1] + 1, self.chunk):
            yield triangle, left

    def trimmed(self, n: int, idle: Callable[[Value], Value]) -> tuple[Value, Value]:
        return self.program.trimmed(n, idle)

    def only_if(self, condition: Value) -> AbstractContextManager[None]:
        return self.program.when(condition)

    def once_known(self, *given: Matrix) -> AbstractContextManager[None]:
        depths = [block.settled for block in given]
        return super().once_known() if None in depths else self.program.earlier(max(depths))

    def multiply(self, product: Product, plus: Matrix = None) -> Matrix:
        """A tile at a time, held in registers, so that each load serves several sums."""
        p, rows, width = self.program, product.rows, self.padded(product.rows.shape[1])
        result, panel = self.empty(product.height, rows.shape[1]), self.product_chunks * self.chunk
        whole = width - width % panel
        for start, stop in ((0, whole), (whole, width)):
            size = min(panel, stop - start)
            for left in p.loop(start, stop, panel) if size else ():
                source = self.window(rows, left, size)
                listed = self._list_nonzero_rows(source) if product.sparse and self.chunk > 1 else None
                low, high = self._nonzero_rows(source) if whole > panel else (0, len(rows))
                if product.weights is not None:  # a panel at a time, which stays in cache
                    source, plain = self.empty(len(rows), size), source
                    for k in p.loop(low, high):
                        source[k, :] = product.weights[k] * plain[k, :]
                for top in p.loop(left & -self.height if product.lower else 0, product.height, self.height):
                    self._fetch_ahead()
                    sums = [self.registers(size) for _ in range(self.height)]
                    for i, total in enumerate(sums if plus is not None else ()):
                        total[:] = self.window(plus, left, size)[top + i, :]
                    first, end = product.terms(top, top + self.height - 1)
                    for k in listed.below(end) if listed else p.loop(maximum(first, low), minimum(end, high)):
                        row = source[k, :]
                        for i, total in enumerate(sums):
                            total[:] = self.add(total[:], product.share(top + i, k) * row)
                    for i, total in enumerate(sums):
                        self.window(result, left, size)[top + i, :] = total[:]
        return result

    def will_write(self, out: View) -> None:
        self.coming = out.flat(), self.cell(0), self.program.blocks[-1]

    def _fetch_ahead(self) -> None:
        """A few cache lines of the result that is to come. Asked for all at once, they take a tenth of the step."""
        if self.coming and any(block is self.coming[2] for block in self.program.blocks):
            out, place, _ = self.coming
            for line in range(LINES_AHEAD):
                out.at(minimum(place.value + 8 * line, out.shape[0] - 1)).prefetch()
            place.value += 8 * LINES_AHEAD

    def _nonzero_rows(self, panel: Matrix) -> tuple[Value, Value]:
        """A triangle or a band, such as a seasonal model's, leaves few in each panel."""
        return self.trimmed(len(panel), lambda k: self.everywhere(reduce(both, [x == 0 for x in panel[k, :]])))

    def _list_nonzero_rows(self, panel: Matrix) -> RowList:
        listed = RowList(self.program, len(panel))
        for k in self.span(len(panel)):
            listed.add(k, panel[k, :])
        return listed

    def mirrored(self, lower: Matrix) -> Matrix:
        """In place, a square of SIMD values at a time."""
        p, n, side = self.program, len(lower), range(self.chunk)
        square = lambda top, left: [lower.load((top + i, left), self.chunk) for i in side]
        for top in p.loop(0, n, self.chunk):
            for left in p.loop(0, top, self.chunk):
                for i, column in enumerate(transposed(square(top, left))):
                    lower.store((left + i, top), column, self.chunk)
            rows = square(top, top)
            for i, column in enumerate(transposed(rows)[:-1]):
                lower.store(
                    (top + i, top), shuffle(rows[i], column, [k + len(side) * (k > i) for k in side]), len(side)
                )
        return lower

    def write_whole(self, matrix: Block, out: View, fetches_next: bool = False) -> None:
        """A square one, in order. Each row but the last spills into the next, which is quicker than to stop short.

        It can fetch the memory that follows, for a step that is too brief for `will_write`.
        """
        n, last = len(matrix), len(matrix) - 1 if len(matrix) >= self.chunk else 0
        for i in self.program.loop(last):
            for left in range(0, n, self.chunk):
                out.at(i, left).store(matrix.load((i, left), self.chunk), self.chunk)
                if fetches_next:
                    out.at(i, left).shifted(n * n).prefetch()
        for i in self.program.loop(last, n):
            for left in range(0, n, self.chunk):
                width = min(self.chunk, n - left)
                out.at(i, left).store(matrix.load((i, left), width), width)

    def sliced(self, values: np.ndarray) -> np.ndarray:
        padded, operand = [*values, *[0.0] * (self.padded(len(values)) - len(values))], self.program.graph.operand
        parts = [padded[left : left + self.chunk] for left in range(0, len(padded), self.chunk)]
        return np.array([0.0 if all(map(is_zero, x)) else pack([*map(operand, x)]) for x in parts], object)

    def apply_triangle(self, triangle: Block, shares: Block) -> Block:
        """A triangle times a vector, in one sweep that skips its zeros."""
        result, chunk = self.zeros(len(shares)), self.chunk
        for band in self.bands(0, len(shares)):
            factors = [shares[k] for k in band]
            with self.only_if(reduce(either, [x != 0 for x in factors])):
                for rows, left in self.across(triangle, band):
                    total = np.array([result.load((left,), chunk)], object)
                    for k, factor in zip(band, factors, strict=True):
                        total = self.add(total, np.array([factor * rows.load((k, left), chunk)], object))
                    result.store((left,), total[0], chunk)
        return result

    def diagonal(self, triangle: Block, weights: Block) -> Block:
        """The variances of a triangle, whose weights may be infinite."""
        result, chunk = self.zeros(len(weights)), self.chunk
        for j in self.span(len(weights)):
            weight = weights[j]
            for i in self.program.loop(0, j + 1, chunk):
                x, place = triangle.view.at(j, i).load(chunk), result.view.at(i)
                place.store(place.load(chunk) + select(both(self.unknown, x == 0), 0.0, weight * x * x), chunk)
        return result

    def everywhere(self, condition: Value) -> Value:
        return ~any_lane(~condition)

    def row(self, matrix: Matrix, index: Value) -> Vector:
        return self.copy(matrix[index])


def transposed(rows: list[Node]) -> list[Node]:
    """A square of SIMD values. Each round swaps the blocks of one size across the diagonal."""
    size, rows = len(rows), list(rows)
    for step in (1 << power for power in range(size.bit_length() - 1)):
        for i in (i for i in range(size) if not i & step):
            pair = rows[i], rows[i + step]
            rows[i] = shuffle(*pair, [size + k - step if k & step else k for k in range(size)])
            rows[i + step] = shuffle(*pair, [size + k if k & step else k + step for k in range(size)])
    return rows
