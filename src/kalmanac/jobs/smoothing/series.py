"""Smoothing any column that is no track, by whichever model makes its readings likeliest."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from ...tables.columns.times import usual_step
from ..progress import unwatched
from .batch import Settings, bounds, so_far, starts, total, within
from .calendars import CYCLES
from .causal import MEDIAN_SIZE
from .counts import CountedSeries, count_unit, explain_counts
from .cycles import expected_peaks, filled_from_cycles, recurring
from .directions import turns_of, unwrapped
from .follow import followed
from .measured import LONGEST_SPIKE, Measured, explain_measured, scatters_in_proportion
from .repeats import are_held, last_digit, rounding_bias
from .robust import READMITTED, WeightedReadings, detrended_steps, held, rows_to_fit
from .structure import SeriesModel

_WILD = 1e-4  # the chance that any model gives to a reading that it cannot explain
_ALIKE = 1.5  # the ratio of sizes
_FIRST_STEP = 0.25  # the chance that a spike at an end, of a size never seen before, is a step
_PEAK_CHANCES = np.array([0, 0.5, 0.95])  # that a spike is real, by how many shoulders it has
_PLAIN = 3.5  # standard deviations
_LARGEST_LOGARITHM, _WIDEST = 340.0, 10.0  # a far forecast and its variance stay finite


@dataclass(frozen=True)
class Series:
    """Arrays are (T,), in the column's unit, and `rate` is per unit of time. `kind` says in words what model it is."""

    mean: np.ndarray
    std: np.ndarray
    rate: np.ndarray
    outlier: np.ndarray
    noise: np.ndarray
    kind: str
    periods: tuple[float, ...] = ()  # that it may have besides the calendar's, in usual steps
    steps: int = 0
    peaks: int = 0
    held: int = 0


def smooth_series(
    name: str, t: np.ndarray, track: np.ndarray, values: np.ndarray, is_dated: bool, settings: Settings
) -> Series:
    """Smooth readings on one clock. The arrays are (T,), with NaN for a row that has no reading."""
    seen = np.flatnonzero(~np.isnan(values))
    # A causal run takes its usual step from the first rows, which no later one can change.
    early = seen[:3] if settings.causal else seen
    tick = usual_step(t[early], track[early])
    cycles = {word: round(length / tick, 6) for word, length in CYCLES.items() if is_dated and length > 1.99 * tick}
    is_held = np.zeros(len(t), bool)
    if settings.noise is None:
        is_held[seen] = are_held(t[seen], track[seen], values[seen], settings.causal)
    turns = turns_of(name, values[seen], track[seen], settings.causal)[held(seen, len(t))]
    series = _of_one_kind(t / tick, track, values, is_held, turns[-1], tick, cycles, settings)
    for turn in np.setdiff1d(turns, turns[-1]):  # a causal run can change its mind
        other, rows = _of_one_kind(t / tick, track, values, is_held, turn, tick, cycles, settings), turns == turn
        for column in ("mean", "std", "rate", "outlier", "noise"):
            getattr(series, column)[rows] = getattr(other, column)[rows]
    return replace(series, rate=series.rate / tick)


def _of_one_kind(
    t: np.ndarray,
    track: np.ndarray,
    values: np.ndarray,
    is_held: np.ndarray,
    turn: float,
    tick: float,
    cycles: dict[str, float],
    settings: Settings,
) -> Series:
    """As directions with this `turn`, or as plain numbers if it is 0. `t` and `cycles` are in steps of `tick`."""
    fresh = np.where(is_held, np.nan, values)
    directions = unwrapped(fresh, track, turn, settings.causal) if turn else None
    fresh = fresh if directions is None else directions.values
    calendar = list(cycles.values())
    if settings.causal:
        per_tick = settings._replace(diffusion=settings.diffusion and settings.diffusion * tick)
        kind = "a level, trend or season" if cycles else "a level or trend"
        series = Series(*followed(t, track, fresh, calendar, per_tick)[:5], kind)
    else:
        series = _likeliest(t, track, fresh, tick, cycles, directions is None, settings)
        if settings.diffusion is None:
            seen, periods = np.flatnonzero(~np.isnan(fresh)), sorted({*calendar, *series.periods})
            mean, std = filled_from_cycles(t, track, seen, series.mean, series.std, periods)
            series = replace(series, mean=np.maximum(mean, 0) if series.mean.min() >= 0 and not turn else mean, std=std)
    series = _with_peaks_kept(series, t, track, fresh, calendar, settings.causal)
    series = _with_pulses_kept(series, t, track, fresh, settings.causal)
    if is_held.any():
        series = _with_held_kept(series, t, values, is_held, turn, settings.causal)
    if directions is None:
        return series
    kind = f"a direction in {'degrees' if turn == 360 else 'radians'}, with {series.kind}"
    return replace(series, mean=directions.wrap(series.mean), kind=kind)


def _likeliest(
    t: np.ndarray,
    track: np.ndarray,
    values: np.ndarray,
    tick: float,
    cycles: dict[str, float],
    is_amount: bool,
    settings: Settings,
) -> Series:
    seen = np.flatnonzero(~np.isnan(values))
    y = values[seen]
    own = track[seen]
    calendar = list(cycles.values())
    if settings.noise is None and not np.diff(y)[~starts(own)[1:]].any():
        zeros = np.zeros(len(t))
        return Series(within(track, values, pl.Expr.median), zeros, zeros, zeros > 0, zeros, "a constant")
    rivals: list[Measured | CountedSeries] = [*explain_measured(t[seen], own, y, tick, calendar, settings)]
    is_free = is_amount and settings.noise is None and settings.diffusion is None
    unit = count_unit(y) if is_free else None
    if unit is not None:
        rivals += explain_counts(t[seen], own, y / unit, calendar)
    elif is_free and scatters_in_proportion(y, own):
        logarithms = explain_measured(t[seen], own, np.log(y), tick, calendar, settings._replace(progress=unwatched))
        rivals += [each._replace(is_logarithm=True) for each in logarithms]
    best = rivals[0] if len(rivals) == 1 else max(rivals, key=lambda each: _evidence(each, y, own, unit))

    structure, readings, unrest = best.explanation
    signal, std, rate = best.explanation.smoothed(t, track, seen)
    outlier = np.zeros(len(t), bool)
    kind = _in_words(structure, cycles)
    outlier[seen] = readings.outlier
    of_track = np.searchsorted(own, track)  # for each row, a reading of its track
    noise = best.explanation.noise[held(seen, len(t))]
    if isinstance(best, CountedSeries):
        assert unit is not None
        mean, std, rate = _exponential(np.log(unit * best.usual[of_track]) + signal, std, rate)
        noise = np.sqrt(unit * noise * mean)
        kind = f"counts, with {kind}"
    else:
        scale = best.scale[of_track]
        mean = best.centre[of_track] + scale * signal
        std, rate, noise = scale * std, scale * rate, scale * noise**0.5
        if best.is_logarithm:
            mean, std, rate = _exponential(mean, std, rate)
            noise = mean * noise
            kind = f"a logarithm, with {kind}"
        if settings.noise is None:
            std = np.sqrt(std**2 + rounding_bias(last_digit(y, own, causal=False)[0], noise**2))
    periods = tuple({x for each in rivals for x in each.explanation.structure.waves.periods})
    return Series(mean, std, rate, outlier, noise, kind, periods, round(unrest.step.sum() - 0.25))


def _exponential(logarithm: np.ndarray, std: np.ndarray, rate: np.ndarray) -> tuple[np.ndarray, ...]:
    """The value, its std and its rate. Its error is lopsided, and two of that std reach the far end of its interval."""
    value = np.exp(np.minimum(logarithm, _LARGEST_LOGARITHM))
    # The limit is on that end and not on the ratio, or a forecast that sinks to nothing would become sure of it.
    far_end = np.minimum(logarithm + 2 * std, np.maximum(logarithm, logarithm[std.argmin()]) + _WIDEST)
    return value, (np.exp(np.minimum(far_end, _LARGEST_LOGARITHM + _WIDEST)) - value) / 2, value * rate


def _evidence(rival: Measured | CountedSeries, values: np.ndarray, track: np.ndarray, unit: float | None) -> float:
    """The log-likelihood of a sample of the readings, spikes included, less the cost of what was fitted."""
    everything = np.ones(len(values), bool)
    rows = rows_to_fit(everything)
    chances = rival.log_chances(rows) if isinstance(rival, CountedSeries) else rival.log_chances(rows, unit)
    chances = np.logaddexp(chances, np.log(_WILD * (unit or 1.0) / (np.ptp(values) + (unit or 0.0))))
    is_told = so_far(everything[rows], track[rows]) > 2  # the first readings meet a prior whose width means nothing
    is_logarithm = isinstance(rival, Measured) and rival.is_logarithm  # a choice, which costs what a season does
    return float(chances[is_told].sum() - is_logarithm * np.log(len(rows))) - rival.explanation.cost(rows)


def _in_words(structure: SeriesModel, cycles: dict[str, float]) -> str:
    names = {period: f"a {word} season" for word, period in cycles.items()}
    seasons = [names.get(period, f"a season of {period:.4g} rows") for period in sorted(structure.waves.periods)]
    return " and ".join([f"a {structure.kind}", *seasons])


def _with_held_kept(
    series: Series, t: np.ndarray, values: np.ndarray, is_held: np.ndarray, turn: float, causal: bool
) -> Series:
    """A held reading may be true, as of a full tank, or the signal may have gone on without it."""

    def apart_from(y: np.ndarray) -> np.ndarray:
        return np.abs((series.mean - y + turn / 2) % turn - turn / 2 if turn else series.mean - y)

    std = series.std + apart_from(values)
    if not causal:  # clipping flattens the readings beside it, so that a peak looks lower than it was
        fresh = ~is_held & ~np.isnan(values)
        after = np.minimum(np.searchsorted(t[fresh], t), fresh.sum() - 1)
        apart = np.minimum(np.abs(t[fresh][after] - t), np.abs(t - t[fresh][np.maximum(after - 1, 0)]))
        reach = np.minimum(apart * np.median(np.abs(series.rate[fresh])), np.std(series.mean[fresh]))
        std = np.maximum(std, reach)
    # A reading amid held ones has none to vouch for it, and may be a spike.
    is_lone = np.append(False, is_held[:-1]) & (causal | np.append(is_held[1:], False))
    doubt = is_lone * np.nan_to_num(apart_from(np.roll(values, 1))) / 3
    mean, std = np.where(is_held, [values, std], [series.mean, np.maximum(series.std, doubt)])
    return replace(series, mean=mean, std=std, rate=series.rate * ~is_held, held=int(is_held.sum()))


def _with_peaks_kept(
    series: Series,
    t: np.ndarray,
    track: np.ndarray,
    values: np.ndarray,
    periods: Sequence[float],
    causal: bool,
) -> Series:
    """A spike that the calendar brings back is real, though too narrow for a season's waves. It stays as read."""
    if not (periods and series.outlier.any()):
        return series
    excess = np.where(series.outlier, values - series.mean, 0.0)
    seen = np.flatnonzero(~np.isnan(values))
    period = np.zeros(len(t))
    period[seen] = recurring(t[seen], track[seen], excess[seen], periods, causal)
    if not (is_peak := period > 0).any():
        return series
    mean, std = np.where(is_peak, [values, series.noise], [series.mean, series.std])
    empty = np.flatnonzero(np.isnan(values))
    for each in () if causal else np.unique(period[is_peak]):
        known = np.where(np.isnan(values), np.nan, excess * (period == each))
        extra, variance = expected_peaks(t, track, known, empty, each)
        mean[empty] += extra
        std[empty] = np.sqrt(std[empty] ** 2 + variance + (extra != 0) * series.noise[empty] ** 2)
    return replace(series, mean=mean, std=std, outlier=series.outlier & ~is_peak, peaks=int(is_peak.sum()))


def _with_pulses_kept(series: Series, t: np.ndarray, track: np.ndarray, values: np.ndarray, causal: bool) -> Series:
    """A spike of the size of the column's steps may be two of them, or at an end one. How often each comes decides.

    One that the readings beside it lead up to is a peak.
    """
    seen = np.flatnonzero(~np.isnan(values))
    is_out, own = (series.outlier | (np.abs(values - series.mean) > READMITTED * series.noise))[seen], track[seen]
    if causal or not is_out.any():
        return series
    excess = np.where(is_out, (values - series.mean)[seen], 0.0)
    sizes = np.abs(excess)

    def alike(others: np.ndarray) -> np.ndarray:
        return np.diff(np.searchsorted(np.sort(others), [sizes / _ALIKE, sizes * _ALIKE]), axis=0)[0]

    steps = alike(np.abs(np.diff(series.mean[seen]))[~starts(own)[1:]]) * (series.steps > 0)
    spikes = np.maximum(alike(sizes[is_out & ~np.append(False, is_out[:-1])]), 1)
    sound = so_far(~is_out, own)
    is_at_end = (sound == 0) | (sound == total(~is_out, own))
    pulses = steps**2 * LONGEST_SPIKE / len(seen)  # that chance would make of those steps
    chance = np.where(
        is_at_end, (steps + _FIRST_STEP * series.outlier[seen]) / (steps + spikes), np.minimum(pulses / spikes, 0.9)
    )
    readings = WeightedReadings(t[seen], values[seen][None], 1.0 * ~is_out, own)
    chance = np.maximum(chance, series.outlier[seen] * _chance_of_peaks(readings, excess))
    before = held(seen, len(values))
    chance, excess = chance[before], excess[before] * (is_at_end[before] | ~np.isnan(values))
    std = np.sqrt(series.std**2 + np.minimum(chance, 1 - chance) * excess**2)
    is_real = chance > 0.5
    return replace(series, mean=series.mean + is_real * excess, std=std, outlier=series.outlier & ~is_real)


def _chance_of_peaks(readings: WeightedReadings, excess: np.ndarray) -> np.ndarray:
    """By a spike's shoulders, the readings beside it that move its way, and by those of all such spikes."""
    (changes,), usual = detrended_steps(readings)
    is_first = starts(readings.track) | (np.sign(excess) != np.roll(np.sign(excess), 1))
    first, last = bounds(np.cumsum(is_first))
    are_sound = readings.weight * np.roll(readings.weight, 1)
    changes = np.pad(are_sound * changes * MEDIAN_SIZE[1] / np.maximum(usual, 1e-300), (1, 2))
    shoulders = np.clip(np.sign(excess) * [changes[first], -changes[last + 3]], -_PLAIN, _PLAIN)
    side = np.sign(excess).astype(int) + 1
    together = np.bincount(side, is_first * shoulders.sum(axis=0)) / np.sqrt(2 * np.bincount(side, is_first) + 1)
    return _PEAK_CHANCES[np.maximum(np.sum(shoulders == _PLAIN, axis=0), 2 * (together[side] > _PLAIN))]
