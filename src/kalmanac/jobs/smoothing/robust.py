"""Telling spikes from signal, for the smoothing jobs. Readings are (S, T): S axes that share a clock and a verdict."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from .batch import bounds, ends, running_median, starts, within

FIT_BURSTS, BURST_ROWS = 20, 200
# In standard deviations from what the other readings say: a reading counts for less beyond the first of these and for
# nothing beyond the last, and once out it must come within the second to count again.
FULL_WEIGHT, READMITTED, OUTLIER = 2.0, 4.0, 6.0
JUMP_ROOM = 10.0  # the deviation that a step is allowed, over its size
_SLOPE_ROWS, _SPREAD_ROWS = 15, 61


class WeightedReadings(NamedTuple):
    """Times (T,), values (S, T), and each row's weight (T,) from 0 to 1 and track (T,)."""

    t: np.ndarray
    y: np.ndarray
    weight: np.ndarray
    track: np.ndarray

    def run(self, verb: Callable[..., Any], model: Any, axis: int = 0, /, **inputs: np.ndarray) -> Any:
        """Call `km.filter`, `km.smooth` or `km.fit` on one axis.

        The sensor gets the input `doubt`, a factor on its variance. The motion gets `fresh`, 1 where a track ends.
        """
        used = self.weight > 0
        inputs |= {"doubt": 1 / np.where(used, self.weight, 1.0), "fresh": ends(self.track).astype(float)}
        return verb(model, np.where(used, self.y[axis], np.nan), self.t, inputs=inputs)

    def take(self, rows: np.ndarray | slice) -> "WeightedReadings":
        return WeightedReadings(self.t[rows], self.y[:, rows], self.weight[rows], self.track[rows])

    def among(
        self, t: np.ndarray, track: np.ndarray, rows: np.ndarray, **inputs: np.ndarray
    ) -> tuple["WeightedReadings", dict[str, np.ndarray]]:
        """These readings as the given rows of a fuller timeline. Inputs are held, and a `jump` is shared out."""
        if len(rows) == len(t):
            return self, inputs
        y = np.full((len(self.y), len(t)), np.nan)
        weight = np.zeros(len(t))
        before = held(rows, len(t))
        y[:, rows], weight[rows] = self.y, self.weight
        inputs = {name: values[before] for name, values in inputs.items()}
        spans = np.diff(self.t, append=np.inf)[before]
        inputs["jump"] *= (t >= self.t[0]) * np.diff(t, append=t[-1]) / np.where(spans > 0, spans, 1.0)
        return WeightedReadings(t, y, weight, track), inputs

    @property
    def axes(self) -> int:
        """The directions in which a reading can be wrong: points on the ground have two, even in three coordinates."""
        return min(len(self.y), 2)

    @property
    def outlier(self) -> np.ndarray:
        return (self.weight == 0) & ~np.isnan(self.y[0])


def held(rows: np.ndarray, count: int) -> np.ndarray:
    """For each of `count` rows, which of the given ones came last."""
    return np.maximum(np.cumsum(np.bincount(rows, minlength=count)) - 1, 0)


def rows_to_fit(usable: np.ndarray) -> np.ndarray:
    """A bounded number of the usable rows, in bursts from start to end, so that fast and slow changes both show."""
    rows = np.flatnonzero(usable)
    if len(rows) <= FIT_BURSTS * BURST_ROWS:
        return rows
    firsts = np.linspace(0, len(rows) - BURST_ROWS, FIT_BURSTS).astype(int)
    return rows[(firsts[:, None] + np.arange(BURST_ROWS)).ravel()]


def detrended(readings: WeightedReadings) -> np.ndarray:
    """The change into each row less what the local slope explains, (S, T)."""
    t, y, _, track = readings
    inner = ~starts(track)
    steps = np.diff(y, prepend=y[:, :1]) * inner
    spans = np.diff(t, prepend=t[0])
    if (moving := inner & (spans > 0)).any():
        for step in steps:
            step[moving] -= spans[moving] * running_median(step[moving] / spans[moving], _SLOPE_ROWS, track[moving])
    return steps


def detrended_steps(readings: WeightedReadings) -> tuple[np.ndarray, np.ndarray]:
    """The `detrended` changes, and their usual size around each row (T,)."""
    steps, track = detrended(readings), readings.track
    size = np.linalg.norm(steps, axis=0)
    size = size[
        np.minimum(np.arange(len(track)) + starts(track), bounds(track)[1])
    ]  # a first row has no change of its own
    return steps, np.maximum(running_median(size, _SPREAD_ROWS, track), within(track, size, pl.Expr.median))


def off_chord(readings: WeightedReadings) -> np.ndarray:
    """How far the row before each lies from between its neighbours, scaled to white noise. (T,), NaN at a start."""
    t, y, _, track = readings
    spans = t[2:] - t[:-2]
    share = np.where(spans > 0, (t[1:-1] - t[:-2]) / np.where(spans > 0, spans, 1.0), 0.5)
    off = np.linalg.norm(y[:, 1:-1] - y[:, :-2] - share * (y[:, 2:] - y[:, :-2]), axis=0)
    off = np.where(track[2:] == track[:-2], off / np.sqrt(1 + share**2 + (1 - share) ** 2), np.nan)
    return np.append([np.nan, np.nan], off)[: len(t)]


def jump_variance(t: np.ndarray, rows: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """The motion's input `jump` (T,) that lets the state leap by about these sizes on its way to these rows."""
    variance = np.zeros(len(t))
    variance[np.searchsorted(t, t[rows]) - 1] = (JUMP_ROOM * sizes) ** 2  # a state moves only when time advances
    variance[-1] = 0.0
    return variance


def screened(
    readings: WeightedReadings, longest_spike: int, noise: np.ndarray | None = None, acceleration: float | None = None
) -> WeightedReadings:
    """Readings with no weight on those far from a running median: a first guess that needs no model.

    Given an `acceleration`, a run of far readings is kept if it can be reached and left with no more than that.
    """
    # Beside a steep slope a spike would look small.
    steps, usual = detrended_steps(readings) if noise is None else (detrended(readings), noise)
    off = [axis - running_median(axis, 2 * longest_spike + 1, readings.track) for axis in np.cumsum(steps, axis=1)]
    near = np.linalg.norm(off, axis=0) <= OUTLIER * usual
    if acceleration is not None:
        reach = OUTLIER / 2 * usual + acceleration * np.diff(readings.t, prepend=0.0) ** 2 / 2
        sudden = np.linalg.norm(steps, axis=0) > reach
        run = np.cumsum(~near & np.roll(near, 1))
        near |= np.bincount(run, ~near & (sudden | np.roll(sudden, -1)))[run] == 0
    return _weighted(readings, near.astype(float))


def reweighted(
    readings: WeightedReadings, fitted: np.ndarray, variance: np.ndarray, noise: Any, leeway: np.ndarray
) -> WeightedReadings:
    """New weights, from how far each reading is from what all the others say.

    `fitted` (S, T) and `variance` (T,) are the smoother's estimate of each reading, and `noise` is the sensor's
    variance. `leeway` (T,) is how far a real change might take a reading beyond what the model expects.
    """
    # A reading's own pull is taken out, or a spike at an end or beside a gap would vouch for itself.
    slack = np.maximum(1 - readings.weight * variance / noise, 1e-9)
    surprise = np.sum((readings.y - fitted) ** 2, axis=0) / (slack * variance + slack**2 * (noise + leeway**2))
    surprise /= readings.axes
    was_used = readings.weight > 0
    fits = surprise < np.where(was_used, OUTLIER, READMITTED) ** 2
    # Deep inside a run of spikes the estimate is so vague that anything fits, so rows come back only from its edges.
    stretch = np.cumsum(~fits & ~np.roll(fits, 1))
    fits &= np.bincount(stretch, fits & was_used)[stretch] > 0
    return _weighted(readings, np.where(fits, FULL_WEIGHT**2 / np.maximum(surprise, FULL_WEIGHT**2), 0.0))


def _weighted(readings: WeightedReadings, weight: np.ndarray) -> WeightedReadings:
    """Spikes are a minority by definition: where most of a track would be left out, none of it is."""
    enough = np.maximum(np.bincount(readings.track) / 2, 3)
    is_sound = np.bincount(readings.track, weight > 0) >= enough
    return readings._replace(weight=np.where(is_sound[readings.track], weight, 1.0))
