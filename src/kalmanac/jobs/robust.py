"""Telling spikes from signal, for the smoothing jobs. Readings are (S, T): S axes that share a clock and a verdict."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import polars as pl

FIT_BURSTS, BURST_ROWS = 20, 200
# In standard deviations from what the other readings say: a reading counts for less beyond the first of these and for
# nothing beyond the last, and once out it must come within the second to count again.
FULL_WEIGHT, READMITTED, OUTLIER = 2.0, 4.0, 6.0
_SLOPE_ROWS, _SPREAD_ROWS = 15, 61


class Readings(NamedTuple):
    """Times (T,), values (S, T) with NaN where there is none, and each row's weight (T,) from 0 to 1."""

    t: np.ndarray
    y: np.ndarray
    weight: np.ndarray

    def run(self, verb: Callable[..., Any], model: Any, **inputs: np.ndarray) -> Any:
        """Call `km.filter`, `km.smooth` or `km.fit`. The sensor gets the input `doubt`, a factor on its variance."""
        used = self.weight > 0
        inputs["doubt"] = 1 / np.where(used, self.weight, 1.0)
        y = np.where(used, self.y, np.nan)
        if len(y) == 1:
            return verb(model, y[0], self.t, inputs=inputs)
        return verb(model, y[..., None], self.t, inputs={name: values[None] for name, values in inputs.items()})

    def take(self, rows: np.ndarray) -> "Readings":
        return Readings(self.t[rows], self.y[:, rows], self.weight[rows])

    @property
    def outlier(self) -> np.ndarray:
        return (self.weight == 0) & ~np.isnan(self.y[0])


def rows_to_fit(usable: np.ndarray) -> np.ndarray:
    """A bounded number of the usable rows, in bursts from start to end, so that fast and slow changes both show."""
    rows = np.flatnonzero(usable)
    if len(rows) <= FIT_BURSTS * BURST_ROWS:
        return rows
    starts = np.linspace(0, len(rows) - BURST_ROWS, FIT_BURSTS).astype(int)
    return rows[(starts[:, None] + np.arange(BURST_ROWS)).ravel()]


def usual_step(t: np.ndarray) -> float:
    """The median time between rows that differ in time."""
    steps = np.diff(t)
    return float(np.median(steps[steps > 0])) if steps.any() else 1.0


def running_median(values: np.ndarray, width: int) -> np.ndarray:
    """The median of `width` values around each. The window stays whole at the ends, so that they get no extra say."""
    width = min(width, len(values))
    inner = pl.Series(values).rolling_median(width).to_numpy()[width - 1 :]
    return np.pad(inner, (width // 2, (width - 1) // 2), mode="edge")


def jolts(t: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each change between readings less what the local slope explains (S, T - 1), and its usual size there (T - 1,)."""
    steps, spans = np.diff(y), np.diff(t)
    if (moving := spans > 0).any():
        for step in steps:
            step[moving] -= spans[moving] * running_median(step[moving] / spans[moving], _SLOPE_ROWS)
    size = np.linalg.norm(steps, axis=0)
    return steps, np.maximum(running_median(size, _SPREAD_ROWS), np.median(size))


def jump_variance(t: np.ndarray, rows: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """The motion's input `jump` (T,) that lets the state leap by about these sizes on its way to these rows."""
    variance = np.zeros(len(t))
    variance[np.searchsorted(t, t[rows]) - 1] = (10 * sizes) ** 2  # a state moves only when time advances
    variance[-1] = 0.0
    return variance


def screened(t: np.ndarray, y: np.ndarray, longest_spike: int, resolution: float = 0.0) -> Readings:
    """Readings with no weight on those far from a running median: a first guess that needs no model."""
    seen = np.flatnonzero(~np.isnan(y[0]))
    steps, usual = jolts(t[seen], y[:, seen])  # beside a steep slope a spike would look small
    level = np.cumsum(np.pad(steps, ((0, 0), (1, 0))), axis=1)
    distance = np.linalg.norm([axis - running_median(axis, 2 * longest_spike + 1) for axis in level], axis=0)
    weight = np.zeros(len(t))
    weight[seen] = distance <= OUTLIER * np.maximum(np.append(usual, usual[-1]), resolution)
    return Readings(t, y, _or_everything(weight, y))


def reweighted(
    readings: Readings, fitted: np.ndarray, variance: np.ndarray, noise: float, leeway: np.ndarray, axes: int = 1
) -> Readings:
    """New weights, from how far each reading is from what all the others say.

    `fitted` (S, T) and `variance` (T,) are the smoother's estimate of each reading, `noise` is the sensor's variance,
    and `axes` counts the directions in which a reading can be wrong. `leeway` (T,) is how far a real change might
    take a reading beyond what the model expects.
    """
    # A reading's own pull is taken out, or a spike at an end or beside a gap would vouch for itself.
    slack = np.maximum(1 - readings.weight * variance / noise, 1e-9)
    surprise = np.sum((readings.y - fitted) ** 2, axis=0) / (slack * variance + slack**2 * (noise + leeway**2)) / axes
    was_used = readings.weight > 0
    fits = surprise < np.where(was_used, OUTLIER, READMITTED) ** 2
    # Deep inside a run of spikes the estimate is so vague that anything fits, so rows come back only from its edges.
    seen = np.flatnonzero(~np.isnan(surprise))
    stretch = np.cumsum(~fits[seen] & ~np.roll(fits[seen], 1))
    fits[seen] &= np.bincount(stretch, (fits & was_used)[seen])[stretch] > 0
    weight = np.where(fits, FULL_WEIGHT**2 / np.maximum(surprise, FULL_WEIGHT**2), 0.0)
    return readings._replace(weight=_or_everything(weight, readings.y))


def _or_everything(weight: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Spikes are a minority by definition: where most readings would be left out, none is."""
    seen = ~np.isnan(y[0])
    return weight if np.count_nonzero(weight) >= max(3, seen.sum() / 2) else seen.astype(float)
