"""Condition an ensemble on readings, one scalar at a time, as compiled code.

Each state and each reading is a row with two parts: its anomalies over the members, which shrink as in the square-root
filter, and its shifts, which grow by the Kalman gain. Shifting only the mean gives the square-root update. Shifting
each member by its own innovation gives the perturbed update, as if all readings came at once, and the smoother.
"""

import math
from collections.abc import Iterator
from functools import partial
from typing import Literal, NamedTuple

import numpy as np

from ...compiler.entry import REFUSED
from ...compiler.graph import Value, call, either, maximum, minimum, select
from ...compiler.program import Program, View
from ...compiler.random import Generator
from ..sampling.chunks import LANES
from ..sampling.fragment import Array, empty, fragment, length, row
from .reach import Reach
from .simd_rows import SimdRows

Update = Literal["sqrt", "perturbed"]
_SPENT, _ROUNDING = 1e-22, 1e-28  # of a reading's first variance and squared mean: what is left is no information


class Analysis(NamedTuple):
    members: Value
    mean: Value
    var: Value
    loglik: Value
    nis: Value


def analyse(
    update: Update,
    states: Array,
    expected: Array,
    noise: Array,
    reading: Array,
    reach: Reach | None,
    seed: Value,
    weight: Value = 1.0,
    out: Array | None = None,
) -> Analysis:
    """`states` are (N, n), `expected` (N, m), `noise` variances (N or 1, m), and `reading` (m,), NaN if missing.

    The noise is divided by `weight`. All the states are read before any is written, so `out` may be the same array.
    """
    count, n = states.shape
    outs = empty(states, count, n) if out is None else out, empty(states, n), empty(states, n)
    given = states, expected, noise, reading, reach, seed, weight
    return Analysis(*outs, *_analyse(*outs, *given, perturbed=update == "perturbed", count=count))


def gain_times(
    innovations: np.ndarray, states: np.ndarray, expected: np.ndarray, noise: np.ndarray, reach: Reach | None
) -> np.ndarray:
    """The Kalman gain's product with each of the `innovations`, (K, m), as (K, n)."""
    out = np.empty((len(innovations), states.shape[1]))
    _gain_times(out.reshape(-1), innovations.reshape(-1), states, expected, noise, reach, count=len(states))
    return out


def worth_condensing(count: int, readings: int) -> bool:
    """Whether so many readings, each acting on all the others, are better reduced to one for each member first."""
    return readings > 2 * count + 2


class _Sweep:
    """A reading's shifts hold its innovations negated, so that one update serves readings and states."""

    def __init__(self, states: View, expected: View, noise: View, weight: Value, count: int, width: int) -> None:
        self.p = p = states.program
        n, m = states.shape[1], expected.shape[1]
        self.count, self.n, self.m = count, n, m
        if isinstance(states.shape[0], str):
            p.stop(length(states) != count, REFUSED)
        self.anomalies, self.shifts = SimdRows(p, m + n, count), SimdRows(p, m + n, width)
        self.anomalies.clear(count)
        self.shifts.clear()
        self.means, self.floors, self.variances = p.scratch(m + n), p.scratch(m), p.scratch(m)
        self.anomalies.fill(0, expected, m)
        self.anomalies.fill(m, states, n)
        for i in p.loop(m + n):
            self.means[i] = self.anomalies.centre(i)
        for j in p.loop(m):
            self.floors[j] = _SPENT / count * self.anomalies.square(j) + _ROUNDING * self.means[j] ** 2
        for j, lanes in p.runs(m, LANES):
            running = p.variable(0.0, lanes)
            for member in p.loop(count):
                var = row(noise, member).at(j).load(lanes)
                running.value += select(var < 0, math.nan, var)
            self.variances.at(j).store(running.value * (1 / (count * weight)), lanes)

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

    def run(self, present: View, reach: Reach | None) -> tuple[Value, Value]:
        """Take in each reading whose entry of `present` is not NaN. Returns the log-likelihood and the NIS."""
        p, m, anomalies, shifts = self.p, self.m, self.anomalies, self.shifts
        rows = m + self.n
        if reach:
            p.stop(either(length(reach.order) < m, length(reach.starts) <= m), REFUSED)
        # Where the gains are few, storing them lets each row's shifts be summed in registers.
        deferred = not reach and shifts.unrolled and shifts.padded > LANES and not worth_condensing(self.count, m)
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
                for i in p.loop(rows) if deferred else ():
                    gains[i, j] = 0.0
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
        pairs = minimum(length(reach.rows), length(reach.weights))
        for at in p.loop(maximum(reach.starts[k], 0), minimum(reach.starts[k + 1], pairs)):
            yield _within(reach.rows[at], rows), reach.weights[at]


@fragment(outputs=3)
def _analyse(
    p: Program,
    out: View,
    mean: View,
    var: View,
    states: View,
    expected: View,
    noise: View,
    reading: View,
    reach: Reach | None,
    seed: Value,
    weight: Value,
    *,
    perturbed: bool,
    count: int,
) -> tuple[Value, Value]:
    sweep, m = _Sweep(states, expected, noise, weight, count, count if perturbed else 1), reading.shape[0]
    if perturbed:
        sweep.perturb(seed)
    for j in p.loop(m):
        sweep.shifts.add(j, sweep.means[j] - reading[j])
    loglik, nis = sweep.run(reading, reach)
    final = sweep.shifts if perturbed else sweep.anomalies
    for i in p.loop(sweep.n):
        mean[i] = sweep.means[m + i] + final.centre(m + i) + (0.0 if perturbed else sweep.shifts.view[m + i, 0])
        var[i] = final.square(m + i) * (1 / (count - 1))
        final.add(m + i, mean[i])
    final.empty(m, out, sweep.n)
    return loglik, nis


@fragment(outputs=1)
def _gain_times(
    p: Program,
    out: View,
    innovations: View,
    states: View,
    expected: View,
    noise: View,
    reach: Reach | None,
    *,
    count: int,
) -> None:
    """The first two come flat, as their rows are not the members."""
    n, m = states.shape[1], expected.shape[1]
    width = out.shape[0] // n
    sweep = _Sweep(states, expected, noise, 1.0, count, width)
    sweep.shifts.fill(0, innovations.part(0, width, m), m, -1.0)
    sweep.run(innovations, reach)
    sweep.shifts.empty(m, out.part(0, width, n), n)


def _within(index: Value, size: int) -> Value:
    return minimum(maximum(index, 0), size - 1)
