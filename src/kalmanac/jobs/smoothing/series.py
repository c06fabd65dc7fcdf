"""The model of any other column: a level or a trend that wanders, with steps, seen through noise and spikes."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from ... import api
from ...fitting.parameters import Positive
from ...model.gaussian import Gaussian
from ...model.model import Model
from ...tables.columns.times import usual_step
from . import causal
from .batch import Settings, bounds, ends, running_median, so_far, starts, within
from .robust import WeightedReadings, held, jump_variance, reweighted, rows_to_fit, screened

_LONGEST_SPIKE = 3  # in rows: a change that lasts longer is a pair of steps
_STEP_SEARCHES = 4
_LEAST = 1e-4  # the finest resolution, as a share of the usual change from row to row
# What a causal run chooses among: the wander of a level, or the bend of a trend, in a usual step, over the noise.
_WANDERS, _BENDS = (0.02, 0.1, 0.4, 2.0), (0.001, 0.01, 0.1, 1.0)
_CAUSAL_MEMORY, _VAGUE = 100, 1e20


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


def _moved(trend: Trend, dt: float, wander: Any, bend: Any, jump: Any, fresh: Any, reach: Any, first_rate: Any) -> Any:
    push, shift = bend * np.sqrt(dt), np.sqrt(wander * wander * dt + bend * bend * dt**3 / 12 + jump)
    kept = 1 - fresh
    factor = np.array([[kept * push * dt / 2, shift + fresh * reach], [kept * push + fresh * first_rate, 0.0]])
    return Gaussian(Trend(kept * (trend.level + trend.rate * dt), kept * trend.rate), factor=factor)


def _trend_model(reach: float, variance: Any, wander: Any, bend: Any, first_rate: float) -> Any:
    """A level that wanders, at a rate that bends. With no bend and no first rate, it is a level alone."""

    def move(trend: Trend, dt: float, jump: float, fresh: float) -> Any:
        return _moved(trend, dt, wander, bend, jump, fresh, reach, first_rate)

    def sensor(trend: Trend, doubt: float) -> Any:
        return Gaussian(trend.level, var=variance * doubt)

    return Model(Gaussian(Trend(0.0, 0.0), std=[reach, first_rate]), move, sensor)


def smooth_series(t: np.ndarray, track: np.ndarray, values: np.ndarray, settings: Settings) -> Series:
    """Smooth readings on one clock. All three are (T,), with NaN for a row that has no reading."""
    if settings.causal:
        return _followed(t, track, values, settings)
    seen = np.flatnonzero(~np.isnan(values))
    centre = within(track, values, pl.Expr.median)
    changes = np.where(starts(track[seen]), 0.0, np.abs(np.diff(values[seen], prepend=0.0)))
    if not changes.any() and settings.noise is None:
        zeros = np.zeros(len(t))
        return Series(centre, zeros, zeros, zeros > 0, 0, "constant", 0.0)
    # In units of the usual step and the usual change, one start for the fit suits every column and every track.
    tick, scale = usual_step(t[seen], track[seen]), np.full(len(t), settings.noise or 1.0)
    if settings.noise is None:
        scale *= np.median(changes[changes > 0])
        if settings.diffusion is None:
            scale *= np.nan_to_num(_relative_change(changes, seen, track), nan=1.0)
    resolution = _resolution(changes / scale[seen]) if settings.noise is None else _LEAST
    wander = None if settings.diffusion is None else np.sqrt(settings.diffusion * tick) / scale[0]
    readings = WeightedReadings(
        t[seen] / tick, ((values - centre) / scale)[None, seen], np.ones(len(seen)), track[seen]
    )
    readings = screened(readings, _LONGEST_SPIKE, resolution if settings.noise is None else 1.0)
    leeway, jump = _turbulence(readings), np.zeros(len(seen))

    def fit() -> tuple[str, Any, float]:
        return _fit(readings, jump, resolution, settings.noise is not None, wander)

    kind, model, noise = fit()
    for _ in range(_STEP_SEARCHES):
        found = _steps(readings, model, jump)
        if not found.any():
            break
        jump = jump + found
        kind, model, noise = fit()
    suspects = readings.outlier
    for done, may_refit in enumerate((False, True, False)):
        settings.progress((done + 2) / 6)
        path = readings.run(api.smooth, model, jump=jump)
        readings = reweighted(readings, path.mean[None, :, 0], path.var[:, 0], noise, leeway)
        if may_refit and (readings.outlier != suspects).any():
            kind, model, noise = fit()
    readings, inputs = readings.among(t / tick, track, seen, jump=jump)
    path = readings.run(api.smooth, model, 0, **inputs)
    level = path.mean[:, 0]
    rate = path.mean[:, 1] if kind == "trend" else _slope(readings.t, level, (inputs["jump"] > 0) | ends(track))
    return Series(
        mean=centre + scale * level,
        std=scale * path.std[:, 0],
        rate=rate * scale / tick,
        outlier=readings.outlier,
        steps=int(np.count_nonzero(jump)),
        kind=kind,
        noise=float(np.median(scale)) * noise**0.5,
    )


def _relative_change(changes: np.ndarray, seen: np.ndarray, track: np.ndarray) -> np.ndarray:
    """Each track's usual change over that of all, (T,). Small differences are put down to chance."""
    size = np.full(len(track), np.nan)
    size[seen[changes > 0]] = changes[changes > 0]
    ratio = np.log(within(track, size, pl.Expr.median) / np.nanmedian(size))
    chance = 2 / np.sqrt(np.maximum(within(track, size, pl.Expr.count), 1))
    return np.exp(ratio * ratio**2 / (ratio**2 + chance**2))


def _followed(t: np.ndarray, track: np.ndarray, values: np.ndarray, settings: Settings) -> Series:
    """Each row from the readings up to it. The first two of a track pass through, as they say nothing of noise."""
    seen = np.flatnonzero(~np.isnan(values))
    origin = within(track, values, lambda value: value.drop_nulls().first())
    readings = WeightedReadings(t[seen], (values - origin)[None, seen], np.ones(len(seen)), track[seen])
    steps = np.where(starts(readings.track), 0.0, np.diff(readings.t, prepend=0.0))
    tick = np.nan_to_num(causal.recent_median(np.where(steps > 0, steps, np.nan), readings.track), nan=1.0)
    if settings.noise is None:
        noise = causal.recent_noise(readings)
        readings = readings._replace(weight=1.0 * ~np.isnan(noise))
        noise = np.fmax(noise, 1e-9 * np.abs(values[seen]) + 1e-30)
    else:
        noise = np.full(len(seen), settings.noise)
    readings, _ = readings.among(t, track, seen, jump=0 * tick)
    before, zeros = held(seen, len(t)), np.zeros(len(t))
    noise, tick = noise[before], tick[before]

    def move(trend: Trend, dt: float, wander: float, bend: float, fresh: float) -> Any:
        return _moved(trend, dt, wander, bend, 0.0, fresh, _VAGUE, first_rate)

    def sensor(trend: Trend, noise: float, doubt: float) -> Any:
        return Gaussian(trend.level, var=noise * noise * doubt)

    options = [(share * noise / tick**0.5, zeros) for share in _WANDERS]
    options += [(zeros, share * noise / tick**1.5) for share in _BENDS]
    options = options if settings.diffusion is None else [(zeros + settings.diffusion**0.5, zeros)]
    choice = causal.Choice(readings, noise, _CAUSAL_MEMORY, reads=(1.0, 0.0))
    for done, (wander, bend) in enumerate(options):
        settings.progress(done / len(options))
        first_rate = _VAGUE if bend.any() else 0.0
        model = Model(Gaussian(Trend(0.0, 0.0), std=[_VAGUE, first_rate]), move, sensor)
        choice.offer(model, noise=noise, wander=wander, bend=bend)
    known = so_far(readings.weight > 0, track) > 0
    mean = np.where(known, origin + choice.value[0], values)
    std, rate = (np.where(known, found, np.nan) for found in (choice.std, choice.rate[0]))
    return Series(mean, std, rate, choice.outlier, 0, "level or trend", float(np.median(noise)))


def _resolution(changes: np.ndarray) -> float:
    """The size of the last digit, where readings are rounded so coarsely that they often change by just that."""
    least = changes[changes > 0].min()
    return max(float(least), _LEAST) if np.isclose(changes, least, atol=0).sum() >= 10 else _LEAST


def _turbulence(readings: WeightedReadings) -> np.ndarray:
    """How much more than usual the readings change around each row. In a wild stretch, a wild value is no spike."""
    changes = np.abs(np.diff(readings.y[0], prepend=readings.y[0, 0]))
    changes = np.where(starts(readings.track), np.roll(changes, -1), changes)
    local = running_median(changes, 4 * _LONGEST_SPIKE + 1, readings.track)
    return np.sqrt(np.maximum(local**2 - np.median(local) ** 2, 0))


def _fit(
    readings: WeightedReadings, jump: np.ndarray, resolution: float, has_unit_noise: bool, given_wander: float | None
) -> tuple[str, Any, float]:
    """The likelier of a level and a trend, by Akaike's criterion: its name, its model and its noise variance."""
    rows = rows_to_fit(readings.weight > 0)
    sample, jumps = readings.take(rows), np.add.reduceat(jump, rows)
    rounding = resolution**2 / 12
    reach = 100 * (1 + float(np.abs(readings.y[0, readings.weight > 0]).max()))
    slopes = np.diff(sample.y[0]) * (np.diff(sample.track) == 0)
    first_rate = 10 * (1 + float(np.abs(running_median(slopes, 15, sample.track[1:])).max()))
    noises = 1.0 if has_unit_noise else Positive(0.7)
    wanders = Positive(0.3) if given_wander is None else given_wander

    def level(noise: Any = noises, wander: Any = wanders) -> Any:
        return _trend_model(reach, noise * noise + rounding, wander, 0.0, 0.0)

    def trend(noise: Any = noises, wander: Any = Positive(0.1), bend: Any = Positive(0.03)) -> Any:
        return _trend_model(reach, noise * noise + rounding, wander, bend, first_rate)

    if has_unit_noise and given_wander is not None:
        return "level", level(), 1.0
    builds = (level, trend) if given_wander is None else (level,)
    fits = {build.__name__: sample.run(api.fit, build, jump=jumps) for build in builds}
    kind = max(fits, key=lambda name: fits[name].loglik - len(fits[name].params))
    return kind, fits[kind].model, float(fits[kind].params.get("noise", 1.0)) ** 2 + rounding


def _steps(readings: WeightedReadings, model: Any, jump: np.ndarray) -> np.ndarray:
    """The variance (T,) to allow after each row where the readings before and those after disagree on the level."""
    t, y, weight, track = readings
    before = readings.run(api.filter, model, jump=jump).predicted
    backwards = WeightedReadings(t[-1] - t[::-1], y[:, ::-1], weight[::-1], track[-1] - track[::-1])
    after = backwards.run(api.filter, model, jump=np.roll(jump[::-1], -1))
    size = after.mean[::-1, 0] - before.mean[:, 0]
    score = np.abs(size) / np.sqrt(after.var[::-1, 0] + before.var[:, 0])
    rows = np.flatnonzero((weight > 0) & (t > t[bounds(track)[0]]))
    # Noise alone reaches about sqrt(2 ln T). A step also raises the score around it, so only the peak of a run counts.
    high = np.flatnonzero(score[rows] > np.sqrt(2 * np.log(len(t))) + 1.2)
    runs = np.split(rows[high], np.flatnonzero(np.diff(high) > _LONGEST_SPIKE) + 1)
    peaks = np.array([run[np.argmax(score[run])] for run in runs if len(run)], int)
    return np.where(jump > 0, 0.0, jump_variance(t, peaks, size[peaks]))


def _slope(t: np.ndarray, level: np.ndarray, breaks: np.ndarray) -> np.ndarray:
    """The slope of a smoothed level, leaving out its steps."""
    gradual = np.cumsum(np.append(0.0, np.where(breaks[:-1], 0.0, np.diff(level))))
    distinct, first, back = np.unique(t, return_index=True, return_inverse=True)
    return np.gradient(gradual[first], distinct)[back] if len(distinct) > 1 else np.zeros(len(t))
