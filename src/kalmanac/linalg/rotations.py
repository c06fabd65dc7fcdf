"""Fold weighted columns into a triangle by square-root-free Givens rotations, and repeat those on further rows.

Predicting, taking in readings and smoothing are all this one operation. Nothing here adds an epsilon to a variance, so
a change of units does not change the answer.
"""

import math
from functools import reduce
from itertools import chain

import numpy as np

from ..compiler.graph import (
    INT,
    Node,
    Value,
    convert,
    divide,
    either,
    is_nonzero,
    is_zero,
    maximum,
    minimum,
    nonzero,
    select,
)
from .blocks import Block
from .factors import Factors
from .looped import LONG_ROWS, Looped
from .workspace import Matrix, Vector, Workspace

_INVERTIBLE = 1e-200  # a smaller pivot's inverse could overflow what it multiplies
FEW_PIVOTS = 3


def rotate(pivot: Value, weight: Value, x: Value, floor: Value = 0.0, unknown: bool = False) -> tuple[Value, ...]:
    """One rotation (Gentleman's): fold `weight` at coefficient x into the weight `pivot`.

    Returns the share of the old column to keep, the share of the new one to take, the new pivot, and the weight left.
    """
    if is_zero(x) or is_zero(weight):
        return 1.0, 0.0, pivot, weight
    if unknown:
        endless, fixed = weight == math.inf, either(pivot == math.inf, x == 0)
        keep, take, total, left = rotate(select(fixed, 1.0, pivot), select(endless, 1.0, weight), x, floor)
        pinned = (0.0, divide(1.0, x), math.inf, divide(pivot, x * x))
        cases = zip((1.0, 0.0, pivot, weight), pinned, (keep, take, total, left), strict=True)
        return tuple(select(fixed, same, select(endless, new, usual)) for same, new, usual in cases)
    push = weight * x
    total = pivot + push * x
    needs_no_guard = is_nonzero(pivot) and (type(pivot) is Node or is_zero(floor))  # guards are a seventh of the work
    if needs_no_guard:
        keep = divide(pivot, total)
        return keep, divide(push, total), nonzero(total), weight * keep
    empty = total <= floor  # false for NaN, which so spreads and is noticed
    keep, take = select(empty, 1.0, divide(pivot, total)), select(empty, 0.0, divide(push, total))
    return keep, take, total if is_zero(floor) else select(empty, pivot, total), weight * keep


def own_triangle(ws: Workspace, triangle: Factors) -> Factors:
    """A copy to fold columns into. A diagonal one may be given with no columns."""
    columns = ws.identity(len(triangle.weights)) if triangle.columns is None else ws.copy(triangle.columns)
    return Factors(columns, ws.copy(triangle.weights))


def triangularize(ws: Workspace, triangle: Factors, extra: Factors, floor: float = 0.0) -> "Rotations":
    """Fold the `extra` columns into the triangle, in place. A pivot that would stay under `floor` takes nothing.

    The extra columns are used up, and their weights become what is left of each once the triangle's rows are known.
    """
    size = len(triangle.columns)
    rotations = (ScaledRotations if ws.scales_gains else Rotations)(ws, size, len(extra.columns), floor)
    for left, width in ws.panels(size):
        columns, gains = (ws.window(each.columns, left, width) for each in (extra, triangle))
        rotations.repeat(columns, gains, last=left + width)
        for j, front in ws.triangle(width, reverse=True):
            i, gain = left + j, ws.registers(front)
            gain[:] = gains[i, :front]
            triangle.weights[i] = rotations.fold(i, triangle.weights[i], gain, Factors(columns, extra.weights), j)
            gains[i, :front] = gain[:]
            for k in ws.span(j, front):  # exactly, and not to rounding
                gains[i, k] = select(k == j, 1.0, 0.0)
    return rotations


class Rotations:
    """At [i, k], how column k turned with the `gain`, which is the triangle's column i as it is built up."""

    def __init__(self, ws: Workspace, pivots: int, count: int, floor: float) -> None:
        self.ws, self.pivots, self.count, self.floor = ws, pivots, count, floor
        self.pulls, self.takes = ws.empty(pivots, count), ws.empty(pivots, count)
        self.keeps = None if ws.scales_gains else ws.empty(pivots, count)
        self.firsts, self.ends = ws.empty(pivots), ws.empty(pivots)  # of the columns that turned at all

    def fold(self, i: Value, pivot: Value, gain: Vector, extra: Factors, place: Value) -> Value:
        """Find the rotations that clear one place of the columns, and make them. Returns the new pivot."""
        ws, (columns, weights), front = self.ws, extra, len(gain)

        def idle(k: Value) -> Value:
            x, weight = columns[k, place], weights[k]
            return (x == 0) | (weight == 0) | (pivot + weight * x * x <= self.floor)

        first, end = ws.trimmed(self.count, idle)
        self.firsts[i], self.ends[i] = first, select(first < end, end, 0)
        for k in chain(ws.span(first), ws.span(end, self.count)):
            self._record(i, k, 0.0, 1.0, 0.0)
        total = self._begin(i, pivot)
        gain[:] = self._opened(i, gain[:])
        for k in ws.span(first, end):
            if not is_zero(x := columns[k, place]):
                *rotation, total.value, weights[k] = self._rotate(total.value, weights[k], x)
                self._record(i, k, *rotation)
                columns[k, :front], gain[:] = self._turn(columns[k, :front], gain[:], *rotation)
        self._finish(i)
        gain[:] = self._closed(i, gain[:])
        return total.value

    def repeat(self, columns: Matrix, gains: Matrix, last: Value = 0, first_column: Value = 0) -> None:
        """Turn one panel of further rows, in place, by the rotations of each pivot down to `last`."""
        ws = self.ws
        for tile in ws.tiles(last, self.pivots):
            running = [ws.registers(columns.shape[1]) for _ in tile]
            for i, gain in zip(tile, running, strict=True):
                gain[:] = self._opened(i, gains[i, :])
            first = convert(reduce(minimum, [self.firsts[i] for i in tile]), INT)
            end = convert(reduce(maximum, [self.ends[i] for i in tile]), INT)
            for k in ws.span(maximum(first, first_column), end):
                column = columns[k, :]
                for i, gain in zip(tile, running, strict=True):
                    if not is_zero(pull := self.pulls[i, k]):
                        keep = 1.0 if self.keeps is None else self.keeps[i, k]
                        column, gain[:] = self._turn(column, gain[:], pull, keep, self.takes[i, k])
                columns[k, :] = column
            for i, gain in zip(tile, running, strict=True):
                gains[i, :] = self._closed(i, gain[:])

    def extend(self, columns: Matrix, triangular: bool = False) -> Matrix:
        """Turn further rows of the folded columns, in place. Returns those rows of the triangle's columns."""
        ws, size = self.ws, columns.shape[1]
        gains = ws.zeros(self.pivots, size)
        if triangular and isinstance(ws, Looped) and ws.chunk > 1 and self.pivots <= FEW_PIVOTS and size >= LONG_ROWS:
            self._sweep(ws, columns, gains)
            return gains
        for left, width in ws.panels(size):
            panel, its_gains = (ws.window(each, left, width) for each in (columns, gains))
            self.repeat(panel, its_gains, first_column=left if triangular else 0)
        return gains

    def _sweep(self, ws: Looped, triangle: Block, gains: Block) -> None:
        """Along the rows, in the order of memory. Too few pivots would leave a panel waiting on each of its sums."""
        pivots, chunk = range(self.pivots)[::-1], ws.chunk
        firsts, ends = zip(*map(self._turned, pivots), strict=True)
        end = reduce(maximum, ends)
        for band in ws.bands(minimum(reduce(minimum, firsts), end), end):
            turns = [[self._rotation(i, k) for i in pivots] for k in band]
            with ws.only_if(reduce(either, [(pull != 0) | (take != 0) for turn in turns for pull, _, take in turn])):
                for rows, left in ws.across(triangle, band):
                    running = [np.array([gains.load((i, left), chunk)], object) for i in pivots]
                    columns = [np.array([rows.load((k, left), chunk)], object) for k in band]
                    for k, column, turn in zip(band, columns, turns, strict=True):
                        for place, rotation in enumerate(turn):
                            column, running[place] = self._turn(column, running[place], *rotation)
                        rows.store((k, left), column[0], chunk)
                    for i, gain in zip(pivots, running, strict=True):
                        gains.store((i, left), gain[0], chunk)
        for i in ws.span(self.pivots):
            gains[i, :] = self._closed(i, gains[i, :])

    def _rotation(self, i: Value, k: Value) -> tuple[Value, Value, Value]:
        return self.pulls[i, k], 1.0 if self.keeps is None else self.keeps[i, k], self.takes[i, k]

    def mean(self, innovations: Vector) -> Vector:
        """What `extend` would give for the identity, times the innovations: the rotations in reverse, on a vector."""
        ws, z = self.ws, self.ws.zeros(self.count)
        for i in ws.span(self.pivots):
            gain, first, end = ws.cell(self._closed(i, innovations[i])), *self._turned(i)
            for back in ws.span(first, end):
                k = first + end - 1 - back
                if not is_zero(pull := self.pulls[i, k]):
                    keep, share = 1.0 if self.keeps is None else self.keeps[i, k], z[k]
                    z[k], gain.value = share + self.takes[i, k] * gain.value, keep * gain.value - pull * share
        return z

    def _turned(self, i: Value) -> tuple[Value, Value]:
        return convert(self.firsts[i], INT), convert(self.ends[i], INT)

    def _record(self, i: Value, k: Value, pull: Value, keep: Value, take: Value) -> None:
        self.pulls[i, k], self.takes[i, k] = pull, take
        if self.keeps is not None:
            self.keeps[i, k] = keep

    def _turn(self, column: Vector, gain: Vector, pull: Value, keep: Value, take: Value) -> tuple[Vector, Vector]:
        return self.ws.add(column, -pull * gain), self.ws.add(keep * gain, take * column)

    def _rotate(self, pivot: Value, weight: Value, x: Value) -> tuple[Value, ...]:
        """The pull, then what `rotate` returns."""
        return x, *rotate(pivot, weight, x, self.floor, self.ws.unknown)

    def _begin(self, i: Value, pivot: Value) -> Value:
        return self.ws.cell(pivot)

    def _finish(self, i: Value) -> None:
        pass

    def _opened(self, i: Value, gain: Vector) -> Vector:
        return gain

    def _closed(self, i: Value, gain: Vector) -> Vector:
        return gain


class ScaledRotations(Rotations):
    """The same with each gain held times its pivot (Bierman's form): two multiplications in place of three.

    It needs finite weights, and a workspace that skips idle columns, so that no pivot that it divides by is zero.
    """

    def __init__(self, ws: Workspace, pivots: int, count: int, floor: float) -> None:
        super().__init__(ws, pivots, count, max(floor, _INVERTIBLE))
        self.starts, self.inverses, self.inverse = ws.empty(pivots), ws.empty(pivots), ws.cell(0.0)

    def _rotate(self, pivot: Value, weight: Value, x: Value) -> tuple[Value, ...]:
        push = weight * x
        total = pivot + push * x
        pull = select(weight == 0, 0.0, x * self.inverse.value)  # a spent column would only grow
        self.inverse.value = 1 / total
        return pull, 1.0, push, total, weight * (pivot * self.inverse.value)

    def _begin(self, i: Value, pivot: Value) -> Value:
        self.starts[i], self.inverse.value = pivot, select(pivot > self.floor, 1 / pivot, 0.0)
        return self.ws.cell(pivot)

    def _finish(self, i: Value) -> None:
        self.inverses[i] = self.inverse.value

    def _opened(self, i: Value, gain: Vector) -> Vector:
        return self.starts[i] * gain

    def _closed(self, i: Value, gain: Vector) -> Vector:
        return self.inverses[i] * gain
