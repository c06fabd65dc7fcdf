"""What the gyro says of each row: the turn, what a gap or clipping may have hidden, and whether the body is at rest."""

from typing import NamedTuple

import numpy as np

from ...compiler import memory
from ...compiler.cache import kernel
from ...compiler.graph import maximum, minimum, select
from ...compiler.program import Program
from ...compiler.variables import Variables
from ...linalg.workspace import choose
from ..strapdown import cross

UNKNOWN = np.pi**2 / 3  # the variance of an angle that could be anything
AGILITY = 1.0  # rad/s² that a gap may hide, and as much again for each rad/s
NARROWEST = 4.0  # rad/s: just under the smallest usual range, 250°/s
PLATEAU = 0.98  # the share of the largest reading so far above which a steady one is taken to be clipped
PLATEAU_SLOPE = 0.5  # /s: a clipped reading changes by less than this share of itself
EXCESS = 0.3  # the share by which the true rate may pass a clipped one
LEAP = 5.0  # times the usual change from row to row

# Rest is this long with no change beyond these, and a turn about the vertical that could be bias.
REST_TIME = 1.5  # s
REST_RATE = 0.01  # rad/s
REST_ACCEL = 0.2  # m/s²
REST_SPIN = 0.035  # rad/s
VIBRATION = 0.1  # s, over which noise and vibration average out


class Gyro(NamedTuple):
    """Of the time since the row before."""

    rate: np.ndarray  # (T, 3) the last reading
    turns: np.ndarray  # (T, 3) rotation vectors
    lost: np.ndarray  # (T, 3) rad² about each axis that a gap, a leap or clipping may have hidden


def bridge(t: np.ndarray, readings: np.ndarray) -> Gyro:
    """Turns from rates that may be NaN. A gap holds the last rate, until the next reading mends that to a ramp."""
    gyro = Gyro(*memory.empty(3, len(t), 3))
    _bridging()(t, readings, *gyro)
    return gyro


@kernel
def _bridging() -> Program:
    p = Program()
    t, readings = p.array("t", ("rows",)), p.array("readings", ("rows", 3))
    rates, turns, lost = (p.array(name, ("rows", 3), writable=True) for name in Gyro._fields)
    held, largest, clipped_for = (Variables(p, [0.0] * 3) for _ in range(3))
    read_at, usual_wait, owned = p.variable(t[0]), p.variable(np.inf), p.variable(0.0)
    usual_change = p.variable(0.0)  # the mean square
    for row in p.loop(p.size("rows")):
        dt = t[row] - t[maximum(row - 1, 0)]
        wait = t[row] - read_at.value
        reading = readings[row].read()
        is_read = reading @ reading >= 0
        rate = choose(is_read, reading, held.value)
        change = rate - held.value
        overdue = maximum(wait - usual_wait.value, 0.0)
        rates[row] = rate
        turns[row] = rate * dt + change * (wait - dt - overdue / 2)

        age = select(is_read, overdue, wait)
        hidden = (1 + rate @ rate) * (AGILITY * age * age / 2) ** 2
        unseen = maximum(hidden - owned.value, 0.0) + change * change * (overdue * overdue / 12)

        # Calibration and resampling leave a clipped gyro's readings near its largest, but not equal.
        size = abs(rate)
        largest.value = [maximum(a, b) for a, b in zip(size, largest.value, strict=True)]
        clipped_for.value = [
            select((x > maximum(NARROWEST, PLATEAU * most)) & (abs(step) <= PLATEAU_SLOPE * x * wait), lasted + dt, 0.0)
            for x, most, step, lasted in zip(size, largest.value, change, clipped_for.value, strict=True)
        ]
        clipped = rate * rate * clipped_for.value * (2 * EXCESS**2 * dt)
        coning = cross(rate, change) * (minimum(dt, usual_wait.value) ** 2 / 6)  # the axis moved within the row

        # A leap is a knock that the rows are too far apart to follow, or a reading that was garbled.
        most_change = LEAP**2 * usual_change.value + (AGILITY * wait) ** 2
        leap = np.array([maximum(x - most_change, 0.0) for x in change * change]) * (dt * dt / 6)
        weight = select(is_read, minimum(wait / VIBRATION, 1.0), 0.0)
        usual_change.value += weight * (minimum(change @ change, most_change) - usual_change.value)
        lost[row] = [minimum(x, UNKNOWN) for x in unseen + clipped + coning * coning + leap]

        held.value = rate
        owned.value = select(is_read, 0.0, hidden)
        usual_wait.value = select(is_read & (wait > 0), minimum(wait, 2 * usual_wait.value), usual_wait.value)
        read_at.value = select(is_read, t[row], read_at.value)
    return p


def at_rest(t: np.ndarray, gyro: Gyro, accel: np.ndarray) -> np.ndarray:
    """Whether the body has been still up to each row."""
    still_for = np.empty(len(t))
    _resting()(t, gyro.rate, gyro.lost, accel, still_for)
    return still_for >= REST_TIME


@kernel
def _resting() -> Program:
    p = Program()
    t = p.array("t", ("rows",))
    rates, lost, accel = (p.array(name, ("rows", 3)) for name in ("rates", "lost", "accel"))
    still_for = p.array("still_for", ("rows",), writable=True)
    force = Variables(p, [0.0] * 3)
    recent = Variables(p, [0.0] * 6)
    usual = Variables(p, [0.0] * 6)
    lasted = p.variable(0.0)
    for row in p.loop(p.size("rows")):
        dt = t[row] - t[maximum(row - 1, 0)]
        age = t[row] - t[0]
        reading = accel[row].read()
        force.value = choose(reading @ reading > 0, reading, force.value)
        for mean, span in ((recent, VIBRATION), (usual, REST_TIME / 2)):
            weight = select(age > 0, dt / minimum(span + dt, age), 1.0)
            mean.value += (np.r_[rates[row].read(), force.value] - mean.value) * weight
        (turning, pushing), (rate, up) = np.split(recent.value - usual.value, 2), np.split(usual.value, 2)
        is_steady = (turning @ turning < REST_RATE**2) & (pushing @ pushing < REST_ACCEL**2)
        could_be_bias = (rate @ up) ** 2 < REST_SPIN**2 * (up @ up)
        is_seen = lost[row, 0] < (REST_RATE * REST_TIME) ** 2
        still_for[row] = lasted.value = select(is_steady & could_be_bias & is_seen, lasted.value + dt, 0.0)
    return p
