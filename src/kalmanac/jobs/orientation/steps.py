"""Rows summed into the model's steps, in the frame that the raw gyro integrates to.

The model's state is a mean over a step. So it moves by the change in the means of running integrals, which is exact
however fast the body turns meanwhile, and vibration cancels instead of aliasing.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ...compiler.cache import kernel
from ...compiler.graph import INT, Value, maximum, minimum, select
from ...compiler.program import Program
from ...compiler.variables import Variables
from ...linalg.workspace import choose
from ..shifts import behind
from ..strapdown import LOWER, matrix_of, symmetric
from .gyro import Gyro

STEP = 0.8  # s
QUICK_STEP = 0.1  # s, while the orientation is being found: just after the start, or after the gyro lost some of a turn
MEMORY = 2.0  # s that count as recent
LASTING = 2 * MEMORY  # s over which a passing disturbance averages out
LOST = 1e-3  # rad² in a quick step that count as such a loss
GYRO_NOISE = 2e-4  # rad/√s
TURN_NOISE = 2e-4  # rad/√s for each rad/s: what a constant gain leaves unexplained


class StepIntegrals(NamedTuple):
    """From the first row on, for each of N steps."""

    time: np.ndarray
    felt: np.ndarray  # s that the accelerometer covered
    velocity: np.ndarray  # (N, 3) of the specific force
    lever: np.ndarray  # (N, 3, 12) the frame's drift for each unit of the gyro's bias and gain matrix
    noise: np.ndarray  # (N, 3, 3) the covariance of the rest of its drift

    @staticmethod
    def of(columns: np.ndarray) -> "StepIntegrals":
        time, felt, velocity, lever, lower = np.split(columns, [1, 2, 5, 41], axis=1)
        return StepIntegrals(time[:, 0], felt[:, 0], velocity, lever.reshape(-1, 3, 12), symmetric(lower))


class Steps(NamedTuple):
    ends: np.ndarray  # the last row of each. The first step is the first row alone
    spans: np.ndarray  # s
    mean: StepIntegrals
    end: StepIntegrals
    frame: np.ndarray  # (N, 3, 3) the mean rotation matrix
    rate: np.ndarray  # (N, 3) in the body's frame
    field: np.ndarray  # (N, 3) NaN in a step with no reading
    field_axes: np.ndarray  # (N, 3, 4) the mean rotation matrix and rate of turn at its readings

    @property
    def weights(self) -> np.ndarray:
        """The seconds that each counts for: something for the first row, and nothing more for a gap."""
        return np.clip(self.spans, QUICK_STEP / 10, STEP)

    @property
    def force(self) -> np.ndarray:
        """(N, 3) the specific force since the step before, and zero where none was felt."""
        felt, push = (x - behind(x) for x in (self.mean.felt[:, None], self.mean.velocity))
        return np.asarray(np.divide(push, felt, out=np.zeros_like(push), where=felt > 0))


def trailing_mean(t: np.ndarray, weights: np.ndarray, span: float) -> Callable[[np.ndarray], np.ndarray]:
    """What takes values (N, ...) to their means over the last `span` seconds."""
    first = np.searchsorted(t, t - span - QUICK_STEP / 2)  # between steps, so that rounding decides nothing

    def within(x: np.ndarray) -> np.ndarray:
        sums = x.cumsum(axis=-1)
        return np.asarray(sums - (sums - x).take(first, axis=-1))

    total = within(weights)
    return lambda values: (within(values.T * weights) / total).T


def mean_so_far(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Of values (N, ...) over every step up to each."""
    return np.asarray(np.cumsum(values.T * weights, axis=-1) / np.maximum(np.cumsum(weights), 1e-12)).T


def recent_mean(steps: Steps, values: np.ndarray, span: float, causal: bool) -> np.ndarray:
    """Over about the last `span` seconds or, offline, as far on either side."""
    t, weights = steps.mean.time, steps.weights
    mean = trailing_mean(t, weights, span)
    past = mean(mean(values))  # twice, so that nothing drops out all at once
    if causal:
        return past
    mean = trailing_mean(-t[::-1], weights[::-1], span)
    return np.asarray(past + mean(mean(values[::-1]))[::-1]) / 2


def angle_variances(lost: np.ndarray, rate: np.ndarray, dt: Value) -> np.ndarray:
    """What one row's turn may be off by about each of the body's axes, inside a kernel."""
    return np.asarray(lost + (GYRO_NOISE**2 + TURN_NOISE**2 * (rate @ rate)) * dt)


def closing_rows(t: np.ndarray, lost: np.ndarray, causal: bool) -> np.ndarray:
    """A step closes on the first row past a tick, so no later row decides where it ends."""
    ticks = np.floor(t / QUICK_STEP + 1e-3)
    rows = np.flatnonzero(np.r_[True, ticks[1:] > ticks[:-1]])
    is_lost = np.add.reduceat(lost[: rows[-1] + 1].ravel(), 3 * np.r_[0, rows[:-1] + 1]) > LOST
    is_quick = t[rows] - np.maximum.accumulate(t[rows] * is_lost) < MEMORY
    rows = rows[is_quick | (np.diff(ticks[rows] // round(STEP / QUICK_STEP), prepend=0) > 0)]
    return rows if causal or t[rows[-1]] == t[-1] else np.append(rows, len(t) - 1)


def summed(t: np.ndarray, frames: np.ndarray, gyro: Gyro, accel: np.ndarray, mag: np.ndarray, causal: bool) -> Steps:
    """`frames` are the raw gyro's (T, 4) quaternions. A row of `accel` or `mag` that is NaN or zero is no reading."""
    ends = closing_rows(t, gyro.lost, causal)
    means, lasts, plain = (np.empty((len(ends), size)) for size in (47, 47, 27))
    _summing()(t, frames, *gyro, accel, mag, np.r_[0, ends[:-1] + 1], ends, means, lasts, plain)
    frame, rate, field, axes = np.split(plain, [9, 12, 15], axis=1)
    spans = np.diff(t[ends], prepend=0)
    axes = np.nan_to_num(axes).reshape(-1, 3, 4)
    return Steps(
        ends, spans, StepIntegrals.of(means), StepIntegrals.of(lasts), frame.reshape(-1, 3, 3), rate, field, axes
    )


@kernel
def _summing() -> Program:
    p = Program()
    t, frames = p.array("t", ("rows",)), p.array("frames", ("rows", 4))
    rates, turns, lost, accel, mag = (p.array(name, ("rows", 3)) for name in (*Gyro._fields, "accel", "mag"))
    starts, ends = (p.array(name, ("steps",), kind=INT) for name in ("starts", "ends"))
    means, lasts = (p.array(name, ("steps", 47), writable=True) for name in ("means", "lasts"))
    plain = p.array("plain", ("steps", 27), writable=True)
    running = Variables(p, [0.0] * 47)
    force = Variables(p, [0.0] * 3)
    fresh_for = p.variable(0.0)
    for step in p.loop(p.size("steps")):
        timed, magnetic = Variables(p, [0.0] * 60), Variables(p, [0.0] * 16)  # sums, each led by that of its weights
        for row in p.loop(starts[step], ends[step] + 1):
            dt = t[row] - t[maximum(row - 1, 0)]
            frame = matrix_of(frames[row].read())
            rate = rates[row].read()

            # A slower accelerometer's reading holds for the rows between, but not through a gap.
            reading = accel[row].read()
            force.value = choose(reading @ reading > 0, frame @ reading, force.value)
            fresh = select(reading @ reading > 0, STEP / 2, fresh_for.value)
            felt = minimum(dt, fresh)
            fresh_for.value = fresh - felt

            lever = np.hstack([frame * dt, (frame[:, :, None] * turns[row].read()).reshape(3, 9)])
            var = angle_variances(lost[row].read(), rate, dt)
            running.value += np.r_[dt, felt, force.value * felt, lever.ravel(), (frame * var @ frame.T)[LOWER]]
            weight = maximum(dt, 1e-9)
            timed.value += np.r_[1, running.value, frame.ravel(), rate] * weight

            reading = mag[row].read()
            with p.when(reading @ reading > 0):
                axes = np.column_stack([frame, frame @ rate])
                magnetic.value += np.r_[1, frame @ reading, axes.ravel()] * weight
        mean, field = (sums.value[1:] * (1 / sums.value[0]) for sums in (timed, magnetic))
        means[step] = mean[:47]
        lasts[step] = running.value
        plain[step] = np.r_[mean[47:], field]
    return p
