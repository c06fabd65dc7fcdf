"""Condition an ensemble on readings, one scalar at a time, as compiled code.

Each state and each reading is a row with two parts: its anomalies over the members, which shrink as in the square-root
filter, and its shifts, which grow by the Kalman gain. Shifting only the mean gives the square-root update. Shifting
each member by its own innovation gives the perturbed update, as if all readings came at once, and the smoother.
"""

import math
from collections.abc import Iterator
from functools import lru_cache, partial
from typing import Any, Literal, NamedTuple

import numpy as np

from ...compiler import jit
from ...compiler.graph import INT, Value, call, either, maximum, minimum, select
from ...compiler.program import Program, View
from ...compiler.random import Generator
from ..sampling.chunks import LANES, runs
from .reach import Reach
from .rows import Rows

Update = Literal["sqrt", "perturbed"]
_SPENT, _ROUNDING = 1e-22, 1e-28  # of a reading's first variance and squared mean: what is left is no information


class Analysis(NamedTuple):
    members: np.ndarray
    mean: np.ndarray
    var: np.ndarray
    loglik: float
    nis: float


def analyse(
    update: Update, states: Any, expected: Any, noise: Any, reading: Any, reach: Reach | None, seed: int
) -> Analysis:
    """`states` are (N, n), `expected` (N, m), `noise` variances (N or 1, m), and `reading` (m,), NaN if missing."""
    count, n = states.shape
    out, mean, var = np.empty((count, n)), np.empty(n), np.empty(n)
    kernel = analyser(update, count, n, len(reading), reach is not None)
    loglik, nis = jit.checked(kernel(out, mean, var, states, expected, noise, reading, seed, *(reach or ()))).tolist()
    return Analysis(out, mean, var, loglik, nis)


def gain_times(innovations: Any, states: Any, expected: Any, noise: Any, reach: Reach | None) -> np.ndarray:
    """The Kalman gain's product with each of the `innovations`, (K, m), as (K, n)."""
    count, n = states.shape
    width, m = innovations.shape
    out = np.empty((width, n))
    kernel = _gainer(count, n, m, width, reach is not None)
    jit.checked(kernel(out, states, expected, noise, innovations, *(reach or ())))
    return out


def worth_condensing(count: int, readings: int) -> bool:
    """Whether so many readings, each acting on all the others, are better reduced to one for each member first."""
    return readings > 2 * count + 2


class _Sweep:
    """A reading's shifts hold its innovations negated, so that one update serves readings and states."""

    def __init__(self, p: Program, count: int, n: int, m: int, width: int) -> None:
        self.p, self.count, self.n, self.m = p, count, n, m
        states = p.array("states", ("members", n))
        expected, noise = p.array("expected", ("members", m)), p.array("noise", ("members", m))
        p.stop(p.size("members") != count, 0)
        self.anomalies, self.shifts = Rows(p, m + n, count), Rows(p, m + n, width)
        self.means, self.floors, self.variances = p.scratch(m + n), p.scratch(m), p.scratch(m)
        self.anomalies.fill(0, expected, m)
        self.anomalies.fill(m, states, n)
        for i in p.loop(m + n):
            self.means[i] = self.anomalies.centre(i)
        for j in p.loop(m):
            self.floors[j] = _SPENT / count * self.anomalies.square(j) + _ROUNDING * self.means[j] ** 2
        for j, lanes in runs(p, m):
            running = p.variable(0.0, lanes)
            for member in p.loop(count):
                var = noise.at(member, j).load(lanes)
                running.value += select(var < 0, math.nan, var)
            self.variances.at(j).store(running.value * (1 / count), lanes)

    def perturb(self, seed: Value) -> None:
        """Start each member's shifts at its own anomalies, plus, for a reading, noise with no mean."""
        p, shifts, random = self.p, self.shifts, Generator(self.p, seed, 0)
        paired = shifts.padded - shifts.padded % (2 * LANES)  # normal numbers come two at a time
        for j in p.loop(self.m):
            std = call("sqrt", self.variances[j])
            for at in p.loop(0, paired, 2 * LANES):
                for block in (at, at + LANES):
                    shifts.put(j, block, self.anomalies.get(j, block) + std * random.normal())
            for at in range(paired, shifts.padded, LANES):
                shifts.put(j, at, self.anomalies.get(j, at) + std * random.normal())
            for i in range(shifts.length, shifts.padded):
                shifts.view[j, i] = 0.0
            shifts.centre(j)
        for i in p.loop(self.m, self.m + self.n):
            for at in shifts.blocks():
                shifts.put(i, at, self.anomalies.get(i, at))

    def run(self, present: View, local: bool) -> tuple[Value, Value]:
        """Take in each reading whose entry of `present` is not NaN. Returns the log-likelihood and the NIS."""
        p, m, anomalies, shifts = self.p, self.m, self.anomalies, self.shifts
        rows, reach = m + self.n, _reach_arguments(p, m) if local else None
        # Where the gains are few, storing them lets each row's shifts be summed in registers.
        deferred = not local and shifts.unrolled and shifts.padded > LANES and not worth_condensing(self.count, m)
        gains = p.scratch(rows if deferred else 1, m)
        loglik, nis = p.variable(0.0, 1), p.variable(0.0, 1)
        for k in p.loop(m):
            j = _within(reach.order[k], m) if reach else k
            anomalies.centre(j)  # again, or rounding from a wide prior would outweigh a narrow posterior
            var = anomalies.square(j) * (1 / (self.count - 1))
            noise = self.variances[j]
            if deferred:
                shifts.subtract_rows(j, gains[j], j)
            used = (present[j] == present[j]) & either(noise != 0, ~(var <= self.floors[j]))
            with p.when(~used):
                for at in shifts.blocks():
                    shifts.put(j, at, 0.0)
            with p.when(used):
                whole = var + noise
                surprise = shifts.mean(j) ** 2 / whole
                loglik.value -= 0.5 * (surprise + call("log", 2 * math.pi * whole))
                nis.value += surprise
                scale = 1 / (whole * (self.count - 1))
                shrink = 1 / (1 + call("sqrt", noise / whole))
                direction = anomalies.held(j)
                for i, taper in self._targets(k, reach):
                    gain = anomalies.dot(i, direction) * (scale * taper)
                    anomalies.subtract(i, gain * shrink, direction)
                    if deferred:
                        gains[i, j] = gain
                    else:
                        shifts.subtract(i, gain, partial(shifts.get, j))
        if deferred:
            for i in p.loop(m, rows):
                shifts.subtract_rows(i, gains[i], m)
        return loglik.value, nis.value

    def _targets(self, k: Value, reach: Reach | None) -> Iterator[tuple[Value, Value]]:
        """Each row on which the k-th reading acts, and how strongly."""
        p, rows = self.p, self.m + self.n
        if reach is None:
            yield from ((i, 1.0) for i in p.loop(k + 1, rows))
            return
        for at in p.loop(maximum(reach.starts[k], 0), minimum(reach.starts[k + 1], p.size("pairs"))):
            yield _within(reach.rows[at], rows), reach.weights[at]


@lru_cache(64)
def analyser(update: Update, count: int, n: int, m: int, local: bool) -> jit.Kernel:
    """The kernel behind `analyse`. It has read all the states before it writes any, so `out` may be the same array."""
    p, perturbed = Program(LANES), update == "perturbed"
    out = p.array("out", (count, n), writable=True)
    mean, var = p.array("mean", (n,), writable=True), p.array("var", (n,), writable=True)
    sweep = _Sweep(p, count, n, m, count if perturbed else 1)
    reading, seed = p.array("reading", (m,)), p.number(INT)
    if perturbed:
        sweep.perturb(seed)
    for j in p.loop(m):
        sweep.shifts.add(j, sweep.means[j] - reading[j])
    p.result(2).write(sweep.run(reading, local))
    final = sweep.shifts if perturbed else sweep.anomalies
    for i in p.loop(n):
        mean[i] = sweep.means[m + i] + final.centre(m + i) + (0.0 if perturbed else sweep.shifts.view[m + i, 0])
        var[i] = final.square(m + i) * (1 / (count - 1))
        final.add(m + i, mean[i])
    final.empty(m, out, n)
    return jit.compile_program(p)


@lru_cache(64)
def _gainer(count: int, n: int, m: int, width: int, local: bool) -> jit.Kernel:
    p = Program(LANES)
    out, sweep = p.array("out", (width, n), writable=True), _Sweep(p, count, n, m, width)
    innovations = p.array("innovations", (width, m))
    sweep.shifts.fill(0, innovations, m, -1.0)
    sweep.run(innovations[0], local)
    sweep.shifts.empty(m, out, n)
    return jit.compile_program(p)


def _reach_arguments(p: Program, m: int) -> Reach:
    order, starts = p.array("order", (m,), kind=INT), p.array("starts", (m + 1,), kind=INT)
    lists: Any = order, starts, p.array("rows", ("pairs",), kind=INT), p.array("weights", ("pairs",))
    return Reach(*lists)


def _within(index: Value, size: int) -> Value:
    return minimum(maximum(index, 0), size - 1)
