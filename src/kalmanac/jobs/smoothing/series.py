"""Smoothing any column that is no track, by whichever model makes its readings likeliest."""

from dataclasses import replace

import numpy as np
import polars as pl

from ...tables.columns.times import usual_step
from ..progress import unwatched
from .batch import Settings, so_far, starts, within
from .calendars import CYCLES
from .column import Series
from .counts import CountedSeries, count_unit, explain_counts
from .cycles import filled_from_cycles
from .directions import turns_of, unwrapped
from .failures import are_failures
from .filled import are_filled_in
from .follow import followed
from .kept import with_held_kept, with_peaks_kept, with_pulses_kept
from .measured import Measured, explain_measured, scatters_in_proportion
from .repeats import are_held, last_digit, rounding_bias
from .robust import WeightedReadings, held, rows_to_fit
from .structure import SeriesModel

_WILD = 1e-4  # the chance that any model gives to a reading that it cannot explain
_LARGEST_LOGARITHM, _WIDEST = 340.0, 10.0  # a far forecast and its variance stay finite


def smooth_series(
    name: str, t: np.ndarray, track: np.ndarray, values: np.ndarray, is_dated: bool, settings: Settings
) -> Series:
    """Smooth readings on one clock. The arrays are (T,), with NaN for a row that has no reading."""
    seen = np.flatnonzero(~np.isnan(values))
    # A causal run takes its usual step from the first rows, which no later one can change.
    early = seen[:3] if settings.causal else seen
    tick = usual_step(t[early], track[early])
    cycles = {word: round(length / tick, 6) for word, length in CYCLES.items() if is_dated and length > 1.99 * tick}
    is_held, is_failure = np.zeros((2, len(t)), bool)
    is_failure[seen] = are_failures(track[seen], values[seen], settings.causal)
    given, values, seen = values, np.where(is_failure, np.nan, values), seen[~is_failure[seen]]
    if settings.noise is None:
        is_held[seen] = are_held(t[seen], track[seen], values[seen], settings.causal)
        is_held &= values != 0  # which is "off"
        is_held[seen] |= _are_interpolated(t[seen], track[seen], values[seen], settings.causal)
    turns = turns_of(name, values[seen], track[seen], settings.causal)[held(seen, len(t))]
    series = _of_one_kind(t / tick, track, values, is_held, turns[-1], tick, cycles, settings)
    for turn in np.setdiff1d(turns, turns[-1]):  # a causal run can change its mind
        other, rows = _of_one_kind(t / tick, track, values, is_held, turn, tick, cycles, settings), turns == turn
        for column in ("mean", "std", "rate", "outlier", "noise"):
            getattr(series, column)[rows] = getattr(other, column)[rows]
    # A code may yet be true, as of a pump that is off or a load that is full.
    std = np.hypot(series.std, np.where(is_failure, given - series.mean, 0.0) / 2)
    return replace(series, std=std, rate=series.rate / tick, outlier=series.outlier | is_failure)


def _are_interpolated(t: np.ndarray, track: np.ndarray, values: np.ndarray, causal: bool) -> np.ndarray:
    digit = np.maximum(last_digit(values, track, causal), np.finfo(np.float32).eps * abs(values))
    return are_filled_in(WeightedReadings(t, values[None], np.ones(len(t)), track), digit, causal, may_be_most=True)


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
    series = with_peaks_kept(series, t, track, fresh, calendar, settings.causal)
    if not settings.causal:
        series = with_pulses_kept(series, t, track, fresh)
    if is_held.any():
        series = with_held_kept(series, t, values, is_held, turn, settings.causal)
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
