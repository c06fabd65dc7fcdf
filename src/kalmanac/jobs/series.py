"""The model of any other column: a level or a trend that wanders, with steps, seen through noise and spikes."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

import kalmanac as km
from kalmanac.jobs.robust import Readings, jump_variance, reweighted, rows_to_fit, running_median, screened, usual_step

_LONGEST_SPIKE = 3  # in rows: a change that lasts longer is a pair of steps
_STEP_SEARCHES = 4
_LEAST = 1e-4  # the finest resolution, as a share of the usual change from row to row


class Trend(NamedTuple):
    level: float
    rate: float


@dataclass(frozen=True)
class Series:
    """Arrays are (T,), in the column's unit; `rate` is per unit of time. `kind` is "level", "trend" or "constant"."""

    mean: np.ndarray
    std: np.ndarray
    rate: np.ndarray
    outlier: np.ndarray
    steps: int
    kind: str
    noise: float


def trend_model(reach: float, variance: Any, wander: Any, bend: Any, first_rate: float) -> Any:
    """A level that wanders, at a rate that bends. With no bend and no first rate, it is a level alone."""

    def move(trend: Trend, dt: float, jump: float) -> Any:
        push, shift = bend * np.sqrt(dt), np.sqrt(wander * wander * dt + bend * bend * dt**3 / 12 + jump)
        factor = np.array([[push * dt / 2, shift], [push, 0.0]])
        return km.Gaussian(Trend(trend.level + trend.rate * dt, trend.rate), factor=factor)

    def sensor(trend: Trend, doubt: float) -> Any:
        return km.Gaussian(trend.level, var=variance * doubt)

    return km.Model(km.Gaussian(Trend(0.0, 0.0), std=[reach, first_rate]), move, sensor)


def smooth_series(t: np.ndarray, values: np.ndarray) -> Series:
    """Smooth readings at sorted times. Both are (T,), with NaN for a row that has no reading."""
    seen = values[~np.isnan(values)]
    centre, changes = np.median(seen), np.abs(np.diff(seen))
    if not changes.any():
        zeros = np.zeros(len(t))
        return Series(zeros + centre, zeros, zeros, zeros > 0, 0, "constant", 0.0)
    # In units of the usual step and the usual change, one start for the fit suits every column.
    tick, scale = usual_step(t), float(np.median(changes[changes > 0]))
    resolution = _resolution(changes / scale)
    readings = screened((t - t[0]) / tick, (values[None] - centre) / scale, _LONGEST_SPIKE, resolution)
    leeway = _turbulence(readings.y[0])
    jump = np.zeros(len(t))
    kind, model, noise = _fit(readings, jump, resolution)
    for _ in range(_STEP_SEARCHES):
        found = _steps(readings, model, jump)
        if not found.any():
            break
        jump = jump + found
        kind, model, noise = _fit(readings, jump, resolution)
    suspects = readings.outlier
    for may_refit in (False, True, False):
        path = readings.run(km.smooth, model, jump=jump)
        readings = reweighted(readings, path.mean[None, :, 0], path.var[:, 0], noise, leeway)
        if may_refit and (readings.outlier != suspects).any():
            kind, model, noise = _fit(readings, jump, resolution)
    path = readings.run(km.smooth, model, jump=jump)
    level = path.mean[:, 0]
    rate = path.mean[:, 1] if kind == "trend" else _slope(readings.t, level, jump)
    std, steps = scale * path.std[:, 0], int(np.count_nonzero(jump))
    return Series(centre + scale * level, std, rate * scale / tick, readings.outlier, steps, kind, scale * noise**0.5)


def _resolution(changes: np.ndarray) -> float:
    """The size of the last digit, where readings are rounded so coarsely that they often change by just that."""
    least = changes[changes > 0].min()
    return max(float(least), _LEAST) if np.isclose(changes, least, atol=0).sum() >= 10 else _LEAST


def _turbulence(values: np.ndarray) -> np.ndarray:
    """How much more than usual the readings change around each row. In a wild stretch, a wild value is no spike."""
    seen = np.flatnonzero(~np.isnan(values))
    local = running_median(np.abs(np.diff(values[seen])), 4 * _LONGEST_SPIKE + 1)
    return np.interp(np.arange(len(values)), seen[1:], np.sqrt(np.maximum(local**2 - np.median(local) ** 2, 0)))


def _fit(readings: Readings, jump: np.ndarray, resolution: float) -> tuple[str, Any, float]:
    """The likelier of a level and a trend, by Akaike's criterion: its name, its model and its noise variance."""
    rows = rows_to_fit(readings.weight > 0)
    sample, jumps = readings.take(rows), np.add.reduceat(jump, rows)
    rounding = resolution**2 / 12
    reach = 100 * (1 + float(np.abs(readings.y[0, readings.weight > 0]).max()))
    first_rate = 10 * (1 + float(np.abs(running_median(np.diff(sample.y[0]), 15)).max()))

    def level(noise: Any = km.Positive(0.7), wander: Any = km.Positive(0.3)) -> Any:
        return trend_model(reach, noise * noise + rounding, wander, 0.0, 0.0)

    def trend(noise: Any = km.Positive(0.7), wander: Any = km.Positive(0.1), bend: Any = km.Positive(0.03)) -> Any:
        return trend_model(reach, noise * noise + rounding, wander, bend, first_rate)

    fits = {build.__name__: sample.run(km.fit, build, jump=jumps) for build in (level, trend)}
    kind = max(fits, key=lambda name: fits[name].loglik - len(fits[name].params))
    return kind, fits[kind].model, float(fits[kind].params["noise"]) ** 2 + rounding


def _steps(readings: Readings, model: Any, jump: np.ndarray) -> np.ndarray:
    """The variance (T,) to allow after each row where the readings before and those after disagree on the level."""
    t, y, weight = readings
    before = readings.run(km.filter, model, jump=jump).predicted
    after = Readings(t[-1] - t[::-1], y[:, ::-1], weight[::-1]).run(km.filter, model, jump=np.roll(jump[::-1], -1))
    size = after.mean[::-1, 0] - before.mean[:, 0]
    score = np.abs(size) / np.sqrt(after.var[::-1, 0] + before.var[:, 0])
    rows = np.flatnonzero(weight > 0)
    # Noise alone reaches about sqrt(2 ln T). A step also raises the score around it, so only the peak of a run counts.
    high = np.flatnonzero(score[rows] > np.sqrt(2 * np.log(len(rows))) + 1.2)
    runs = np.split(rows[high], np.flatnonzero(np.diff(high) > _LONGEST_SPIKE) + 1)
    peaks = np.array([run[np.argmax(score[run])] for run in runs if len(run)], int)
    return np.where(jump > 0, 0.0, jump_variance(t, peaks, size[peaks]))


def _slope(t: np.ndarray, level: np.ndarray, jump: np.ndarray) -> np.ndarray:
    """The slope of a smoothed level, leaving out its steps."""
    gradual = np.cumsum(np.append(0.0, np.where(jump[:-1] > 0, 0.0, np.diff(level))))
    distinct, first, back = np.unique(t, return_index=True, return_inverse=True)
    return np.gradient(gradual[first], distinct)[back]
