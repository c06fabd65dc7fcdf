"""What can be told of GPS fixes before any model is run: their quality, repeats, leaps and stray ends."""

import numpy as np
import polars as pl

from ....tables.columns.times import usual_step
from .. import causal
from ..batch import bounds, running_median, starts, total, within
from ..robust import OUTLIER, WeightedReadings, jolts, jump_variance, off_chord
from .receiver import FEWEST_ROWS, USUAL_NOISE

BIAS = 1.7  # error too slow to show in any log, from the atmosphere and the orbits: metres at an HDOP of 1
_BIAS_PER_ACCURACY = 0.5  # receivers report a radius of about 1.5 standard deviations, of which this much is slow
_HARDEST_TURN = 20.0  # m/s²
_CLEARLY = 4.0  # a random point is this many times closer about one time in sixteen


def reported_quality(
    accuracy: np.ndarray, hdop: np.ndarray, track: np.ndarray, is_causal: bool
) -> tuple[np.ndarray, ...]:
    """From what the receiver says of its fixes: a factor on each one's noise, and its bias in metres."""
    bias = np.where(accuracy > 0, _BIAS_PER_ACCURACY * accuracy, np.where(hdop > 0, BIAS * hdop, np.nan))
    if np.isnan(bias).all():
        return np.ones(len(bias)), np.full(len(bias), BIAS)
    usual = causal.recent_median(bias, track) if is_causal else within(track, bias, pl.Expr.median)
    bias = np.nan_to_num(np.where(np.isnan(bias), usual, bias), nan=BIAS)
    lasting = causal.recent_median(bias, track, 15) if is_causal else running_median(bias, 15, track)
    return np.clip(np.nan_to_num(bias / usual, nan=1.0), 0.25, 100), lasting


def relative_scatter(readings: WeightedReadings) -> np.ndarray:
    """Each track's scatter over that of the whole batch, (T,). A short track stays close to the batch."""
    off, track = off_chord(readings), readings.track
    if track[0] == track[-1] or np.isnan(off).all():
        return np.ones(len(off))
    count = total(~np.isnan(off), track)
    ratio = np.maximum(within(track, off, pl.Expr.median), 0.02) / max(float(np.nanmedian(off)), 0.02)
    return np.nan_to_num(ratio, nan=1.0) ** (count / (count + 5))


def leaps(readings: WeightedReadings) -> tuple[WeightedReadings, np.ndarray]:
    """Lets the track break where the fixes move for good, as no vehicle could: logs were joined, or a lock regained.

    Returns the readings, with any that a leap only made look like spikes back in use, and the motion's input `jump`.
    """
    readings = readings._replace(weight=np.maximum(readings.weight, _foreseen(readings)))
    used = readings.take(rows := np.flatnonzero(readings.weight > 0))
    steps, usual = jolts(used)
    usual[total(np.ones(len(rows)), used.track) < FEWEST_ROWS] = USUAL_NOISE  # too few to say what is usual
    size = np.linalg.norm(steps, axis=0)
    far = size > 3 * OUTLIER * np.maximum(usual, 1.0) + _HARDEST_TURN * np.diff(used.t, prepend=0.0) ** 2 / 2
    return readings, jump_variance(readings.t, rows[far], size[far])


def _foreseen(readings: WeightedReadings) -> np.ndarray:
    """Runs out of use with a fix beside a gap that lies where the motion on its far side leads, as spikes seldom do."""
    t, y, weight, track = readings
    first, last = bounds(track)
    found, out = np.zeros(len(t), bool), np.flatnonzero(weight == 0)
    for way in (1, -1):
        row = out[(first[out] <= out - 2 * way) & (out - 2 * way <= last[out]) & (first[out] < out) & (out < last[out])]
        far, farther, near = row - way, row - 2 * way, row + way
        lead = t[far] - t[farther]
        velocity = (y[:, far] - y[:, farther]) / np.where(lead != 0, lead, np.inf)
        miss, rival = (np.linalg.norm(y[:, k] - y[:, far] - velocity * (t[k] - t[far]), axis=0) for k in (row, near))
        travelled = np.linalg.norm(y[:, row] - y[:, far], axis=0)
        is_gap = abs(t[row] - t[far]) > 3 * abs(t[near] - t[row])
        found[row] |= is_gap & (_CLEARLY * miss < np.minimum(rival, travelled))
    run = np.cumsum(starts(track) | (weight > 0) | (np.roll(weight, 1) > 0))
    return total(found, run) > 0


def stray_ends(readings: WeightedReadings) -> np.ndarray:
    """First and last fixes that imply a dash unlike any in the log. Seen from one side, they pass as motion."""
    t, y, _, track = readings
    first, last = bounds(track)
    spans, stray = np.diff(t), np.zeros(len(t), bool)
    velocity = np.diff(y) / np.where(spans > 0, spans, np.inf)
    speed, change = np.linalg.norm(velocity, axis=0), np.linalg.norm(np.diff(velocity), axis=0)
    long = np.flatnonzero(starts(track) & (last - first >= 10))
    if len(long):
        sudden = max(2.5 * np.quantile(change[track[2:] == track[:-2]], 0.9), 20.0)
        for end, leg, bend, inward in ((long, long, long, 1), (last[long], last[long] - 1, last[long] - 2, -1)):
            is_alone = (change[bend] > sudden) & (change[bend + inward] < change[bend] / 3)
            stray[end] = is_alone & (speed[leg] > speed[leg + inward] + sudden / 2) & (spans[leg] <= 60)
    return stray


def repeated(readings: WeightedReadings) -> np.ndarray:
    return ~(starts(readings.track) | np.diff(readings.y, prepend=0.0).any(axis=0))


def stale_repeats(readings: WeightedReadings, is_causal: bool) -> np.ndarray:
    """The rows in which a logger repeated a fix while it waited for the next one."""
    unchanged = repeated(readings)
    new = np.flatnonzero(~unchanged)
    age = readings.t - readings.t[new][np.cumsum(~unchanged) - 1]
    if is_causal:
        return unchanged & (age < 0.999)
    # A fix that stands for longer than two updates is no longer stale: the receiver is saying that it has stopped.
    runs = np.full(len(age), np.nan)
    runs[new] = np.diff(new, append=len(age))
    repeats = (within(readings.track, runs, pl.Expr.median) > 1) & (total(~unchanged, readings.track) >= 10)
    return unchanged & repeats & (age < 2 * usual_step(readings.t[new], readings.track[new]))
