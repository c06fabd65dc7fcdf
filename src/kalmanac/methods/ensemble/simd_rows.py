"""A matrix inside a program, with one SIMD row for each state or reading and a column for each member."""

from collections.abc import Callable, Iterable
from itertools import cycle

from ...compiler.graph import Value, across_lanes, total
from ...compiler.program import Program, View
from ..sampling.chunks import LANES

_UNROLLED = 64  # members
_TOGETHER = 4  # blocks in one turn of a longer loop, each with a sum of its own, so that none waits for another


class SimdRows:
    """A matrix whose rows are padded with zeros to whole SIMD values."""

    def __init__(self, p: Program, rows: int, length: int) -> None:
        self.p, self.length, self.padded = p, length, -(-length // LANES) * LANES
        self.view, self.unrolled = p.scratch(rows, self.padded), length <= _UNROLLED
        self.rows = rows

    def clear(self, start: int = 0) -> None:
        """From a column on. An earlier run of the same code may have left anything there."""
        for j in self.p.loop(self.rows):
            for at in (range if self.unrolled else self.p.loop)(start - start % LANES, self.padded, LANES):
                self.put(j, at, 0.0)

    def blocks(self, stop: int | None = None) -> Iterable[Value]:
        stop, turn = self.padded if stop is None else stop, _TOGETHER * LANES
        looped = 0 if self.unrolled else stop - stop % turn
        for first in self.p.loop(0, looped, turn) if looped else ():
            yield from (first + at for at in range(0, turn, LANES))
        yield from range(looped, stop, LANES)

    def get(self, row: Value, at: Value) -> Value:
        return self.view.at(row, at).load(LANES)

    def put(self, row: Value, at: Value, value: Value) -> None:
        self.view.at(row, at).store(value, LANES)

    def _cells(self, rows: int) -> Iterable[tuple[Value, Value]]:
        """Each row and column, eight columns at a time, which suits the cache for a transpose of either shape."""
        whole = self.length - self.length % 8
        for start in self.p.loop(0, whole, 8):
            for j in self.p.loop(rows):
                yield from ((j, start + i) for i in range(8))
        for j in self.p.loop(rows):
            yield from ((j, i) for i in range(whole, self.length))

    def fill(self, first: int, columns: View, rows: int, sign: float = 1.0) -> None:
        """Rows from `first` on, from the columns of an argument."""
        for j, i in self._cells(rows):
            self.view[first + j, i] = sign * columns[i, j]

    def empty(self, first: int, columns: View, rows: int) -> None:
        """The reverse of `fill`."""
        for j, i in self._cells(rows):
            columns[i, j] = self.view[first + j, i]

    def sum(self, term: Callable[[Value], Value]) -> Value:
        """Of `term(at)` over the blocks."""
        if self.unrolled:
            terms = [term(at) for at in self.blocks()]
            found = total(terms[::2]) + total(terms[1::2])
        else:
            sums = [self.p.variable(0.0, LANES) for _ in range(_TOGETHER)]
            for running, at in zip(cycle(sums), self.blocks()):
                running.value += term(at)
            found = total(running.value for running in sums)
        return across_lanes(found, LANES)

    def mean(self, row: Value) -> Value:
        return self.sum(lambda at: self.get(row, at)) * (1 / self.length)

    def square(self, row: Value) -> Value:
        return self.sum(lambda at: self.get(row, at) ** 2)

    def add(self, row: Value, amount: Value) -> None:
        whole = self.length - self.length % LANES
        for at in self.blocks(whole):
            self.put(row, at, self.get(row, at) + amount)
        for i in range(whole, self.length):
            self.view[row, i] += amount

    def centre(self, row: Value) -> Value:
        self.add(row, -(mean := self.mean(row)))
        return mean

    def held(self, row: Value) -> Callable[[Value], Value]:
        """A row as a function of the block, in registers if it is short."""
        if self.unrolled:
            return {at: self.get(row, at) for at in self.blocks()}.__getitem__
        return lambda at: self.get(row, at)

    def dot(self, row: Value, other: Callable[[Value], Value]) -> Value:
        return self.sum(lambda at: self.get(row, at) * other(at))

    def subtract(self, row: Value, share: Value, other: Callable[[Value], Value]) -> None:
        for at in self.blocks():
            self.put(row, at, self.get(row, at) - share * other(at))

    def subtract_rows(self, row: Value, shares: View, count: Value) -> None:
        """Take away a combination of the first `count` rows, summed in registers. For unrolled rows only."""
        sums = {at: self.p.variable(self.get(row, at), LANES) for at in self.blocks()}
        for j in self.p.loop(count):
            share = shares[j]
            for at, running in sums.items():
                running.value -= share * self.get(j, at)
        for at, running in sums.items():
            self.put(row, at, running.value)
