"""Condition an ensemble on readings, one scalar at a time, as compiled code.

Each state and each reading is a row with two parts: its anomalies over the members, which shrink as in the square-root
filter, and its shifts, which grow by the Kalman gain. Shifting only the mean gives the square-root update. Shifting each
member by its own innovation gives the perturbed update, exactly as if all readings came at once, and the smoother.
"""

import math
from collections.abc import Iterable
from functools import lru_cache
from typing import Any, Literal, NamedTuple

import numpy as np

from ...compiler import jit
from ...compiler.graph import INT, Value, call, either, lane, maximum, minimum, select, total
from ...compiler.program import Program, View
from ...compiler.random import Generator
from ..sampling.mapped import LANES

Update = Literal["sqrt", "perturbed"]
_UNROLLED = 64  # members
_SPENT, _ROUNDING = 1e-22, 1e-28  # of a reading's first variance and squared mean: what is left is no information


class Reach(NamedTuple):
    """Reading `order[k]` acts on `rows[starts[k]:starts[k + 1]]`, scaled by `weights`. Rows are readings, then states."""

    order: np.ndarray
    starts: np.ndarray
    rows: np.ndarray
    weights: np.ndarray


class Analysis(NamedTuple):
    members: np.ndarray
    mean: np.ndarray
    var: np.ndarray
    loglik: float
    nis: float


def analyse(
    update: Update, states: Any, expected: Any, noise: Any, reading: Any, reach: Reach | None, seed: int
) -> Analysis:
    """`states` are (N, n), `expected` (N, m), the variances of `noise` (N or 1, m), and `reading` (m,), NaN if missing."""
    (count, n), out = states.shape, np.empty(states.shape)
    kernel = _kernel(update, count, n, len(reading), count if update == "perturbed" else 1, reach is not None)
    found = jit.checked(kernel(out, states, expected, noise, reading, seed, *(reach or ())))
    return Analysis(out, found[2 : 2 + n], found[2 + n :], found[0], found[1])


def gain_times(innovations: Any, states: Any, expected: Any, noise: Any, reach: Reach | None) -> np.ndarray:
    """The Kalman gain's product with each of the `innovations`, (K, m), as (K, n)."""
    (count, n), (width, m) = states.shape, innovations.shape
    out, kernel = np.empty((width, n)), _kernel("gain", count, n, m, width, reach is not None)
    jit.checked(kernel(out, states, expected, noise, innovations, 0, *(reach or ())))
    return out


class _Rows:
    """A matrix whose rows are padded with zeros to whole SIMD values."""

    def __init__(self, p: Program, rows: int, length: int) -> None:
        self.p, self.length, self.padded = p, length, -(-length // LANES) * LANES
        self.view, self.unrolled = p.scratch(rows, self.padded), length <= _UNROLLED

    def blocks(self, stop: int | None = None) -> Iterable[Value]:
        return (range if self.unrolled else self.p.loop)(0, self.padded if stop is None else stop, LANES)

    def get(self, row: Value, at: Value) -> Value:
        return self.view.at(row, at).load(LANES)

    def put(self, row: Value, at: Value, value: Value) -> None:
        self.view.at(row, at).store(value, LANES)

    def fill(self, first: int, columns: View, rows: int) -> None:
        """Rows from `first` on, from the columns of an argument."""
        for start in self.p.loop(0, self.length - self.length % 8, 8):
            for j in self.p.loop(rows):
                for i in range(8):
                    self.view[first + j, start + i] = columns[start + i, j]
        for j in self.p.loop(rows):
            for i in range(self.length - self.length % 8, self.length):
                self.view[first + j, i] = columns[i, j]

    def sum(self, term: Any) -> Value:
        """Of `term(at)` over the blocks."""
        if self.unrolled:
            terms = [term(at) for at in self.blocks()]
            found = total(terms[::2]) + total(terms[1::2])
        else:
            running = self.p.variable(0.0, LANES)
            for at in self.blocks():
                running.value += term(at)
            found = running.value
        return (lane(found, 0) + lane(found, 2)) + (lane(found, 1) + lane(found, 3))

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

    def held(self, row: Value) -> Any:
        """A row as a function of the block, in registers if it is short."""
        if self.unrolled:
            return {at: self.get(row, at) for at in self.blocks()}.__getitem__
        return lambda at: self.get(row, at)

    def subtract(self, row: Value, share: Value, other: Any, own: Any = None) -> None:
        for at in self.blocks():
            self.put(row, at, (own(at) if own else self.get(row, at)) - share * other(at))


@lru_cache(64)
def _kernel(task: str, count: int, n: int, m: int, width: int, local: bool) -> jit.Kernel:
    p = Program()
    out = p.array("out", (width if task == "gain" else count, n), writable=True)
    states, expected = p.array("states", ("members", n)), p.array("expected", ("members", m))
    noise, given = p.array("noise", ("members", m)), p.array("given", (width, m) if task == "gain" else (m,))
    seed, result = p.number(INT), p.result(2 + 2 * n)
    p.stop(p.size("members") != count, 0)
    # A reading's shifts hold its innovations negated, so that one update serves readings and states.
    anomalies, shifts, (means, floors, variances) = _Rows(p, m + n, count), _Rows(p, m + n, width), _vectors(p, m + n)
    anomalies.fill(0, expected, m)
    anomalies.fill(m, states, n)
    for i in p.loop(m + n):
        means[i] = anomalies.centre(i)
    _average(p, noise, variances, count, m)
    p.lanes = LANES
    random = Generator(p, seed, 0)
    p.lanes = 1
    if task == "gain":
        shifts.fill(0, given, m)  # not negated, so the result is
    for j in p.loop(m):
        floors[j] = _SPENT * anomalies.square(j) / count + _ROUNDING * means[j] ** 2
        if task == "perturbed":
            _perturb(shifts, j, random, call("sqrt", variances[j]), anomalies)
        if task != "gain":
            shifts.add(j, means[j] - given[j])
    if task == "perturbed":
        for i in p.loop(m, m + n):
            for at in shifts.blocks():
                shifts.put(i, at, anomalies.get(i, at))

    loglik, nis, lists = p.variable(0.0), p.variable(0.0), _lists(p, m) if local else None
    for k in p.loop(m):
        j = _within(lists.order[k], m) if lists else k
        anomalies.centre(j)  # again, or rounding from a wide prior would outweigh a narrow posterior
        var, r = anomalies.square(j) * (1 / (count - 1)), variances[j]
        seen = given[0, j] == given[0, j] if task == "gain" else given[j] == given[j]
        with p.when(seen & either(r != 0, ~(var <= floors[j]))):
            whole = var + r
            surprise = shifts.mean(j) ** 2 / whole
            loglik.value -= 0.5 * (surprise + call("log", 2 * math.pi * whole))
            nis.value += surprise
            scale, shrink = 1 / (whole * (count - 1)), 1 / (1 + call("sqrt", r / whole))
            direction = anomalies.held(j)
            if lists:
                span = p.loop(maximum(lists.starts[k], 0), minimum(lists.starts[k + 1], p.size("pairs")))
            for at in span if lists else p.loop(j + 1, m + n):
                i = _within(lists.rows[at], m + n) if lists else at
                own = anomalies.held(i)
                gain = anomalies.sum(lambda b: own(b) * direction(b)) * (scale * lists.weights[at] if lists else scale)  # noqa: B023
                anomalies.subtract(i, gain * shrink, direction, own)
                shifts.subtract(i, gain, lambda b: shifts.get(j, b))  # noqa: B023

    final = anomalies if task == "sqrt" else shifts
    for i in p.loop(n if task != "gain" else 0):
        mean = means[m + i] + final.centre(m + i) + (shifts.view[m + i, 0] if task == "sqrt" else 0.0)
        result[2 + i], result[2 + n + i] = mean, final.square(m + i) * (1 / (count - 1))
        final.add(m + i, mean)
    for member in p.loop(out.shape[0]):
        for i in p.loop(n):
            out[member, i] = final.view[m + i, member] * (-1.0 if task == "gain" else 1.0)
    result[0], result[1] = loglik.value, nis.value
    return jit.compile_program(p)


def _vectors(p: Program, size: int) -> list[View]:
    return [p.scratch(size) for _ in range(3)]


def _average(p: Program, noise: View, variances: View, count: int, m: int) -> None:
    """Over the members. One negative variance makes it NaN."""
    for member in p.loop(count):
        for width, span in (LANES, (0, m - m % LANES, LANES)), (1, (m - m % LANES, m)):
            for j in p.loop(*span):
                var, so_far = noise.at(member, j).load(width), variances.at(j)
                so_far.store(so_far.load(width) + select(var < 0, math.nan, var) * (1 / count), width)


def _perturb(shifts: _Rows, j: Value, random: Generator, std: Value, anomalies: _Rows) -> None:
    """Each member's expected reading with noise of its own, about their mean."""
    for at in shifts.blocks() if not shifts.unrolled else shifts.p.loop(0, shifts.padded - LANES, 2 * LANES):
        for offset in (0, LANES)[: 1 + shifts.unrolled]:
            shifts.put(j, at + offset, anomalies.get(j, at + offset) + std * random.normal())
    if shifts.unrolled and shifts.padded // LANES % 2:
        last = shifts.padded - LANES
        shifts.put(j, last, anomalies.get(j, last) + std * random.normal())
    for i in range(shifts.length, shifts.padded):
        shifts.view[j, i] = 0.0
    shifts.centre(j)


def _lists(p: Program, m: int) -> Any:
    order, starts = p.array("order", (m,), kind=INT), p.array("starts", (m + 1,), kind=INT)
    lists: Any = order, starts, p.array("rows", ("pairs",), kind=INT), p.array("weights", ("pairs",))
    return Reach(*lists)


def _within(index: Value, size: int) -> Value:
    return minimum(maximum(index, 0), size - 1)
