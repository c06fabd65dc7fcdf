"""Smoothing any column that is no track, by whichever model makes its readings likeliest."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from ...tables.columns.times import usual_step
from ..progress import unwatched
from .batch import Settings, so_far, starts, within
from .calendars import CYCLES
from .counts import CountedSeries, count_unit, explain_counts
from .directions import unwrapped
from .follow import followed
from .measured import Measured, explain_measured, scatters_in_proportion
from .robust import rows_to_fit
from .seasons import expected_peaks, recurring
from .structure import SeriesModel

_WILD = 1e-4  # the chance that any model gives to a reading that it cannot explain
_LARGEST_LOGARITHM = 690.0  # a far forecast stays finite


@dataclass(frozen=True)
class Series:
    """Arrays are (T,), in the column's unit; `rate` is per unit of time. `kind` says in words what model it is."""

    mean: np.ndarray
    std: np.ndarray
    rate: np.ndarray
    outlier: np.ndarray
    kind: str
    noise: float
    steps: int = 0
    peaks: int = 0


def smooth_series(
    name: str, t: np.ndarray, track: np.ndarray, values: np.ndarray, is_dated: bool, settings: Settings
) -> Series:
    """Smooth readings on one clock. The arrays are (T,), with NaN for a row that has no reading."""
    directions = unwrapped(name, values, track, settings.causal)
    values = values if directions is None else directions.values
    seen = np.flatnonzero(~np.isnan(values))
    # A causal run takes its usual step from the first rows, which no later one can change.
    early = seen[:3] if settings.causal else seen
    tick = usual_step(t[early], track[early])
    cycles = {word: round(length / tick, 6) for word, length in CYCLES.items() if is_dated and length > 1.99 * tick}
    if settings.causal:
        mean, std, rate, outlier, noise = followed(t, track, values, tick, list(cycles.values()), settings)
        kind = "a level, trend or season" if cycles else "a level or trend"
        series = Series(mean, std, rate, outlier, kind, float(np.median(noise)))
    else:
        series, noise = _likeliest(t / tick, track, values, tick, cycles, directions is None, settings)
    series = _with_peaks_kept(series, t / tick, track, values, noise, list(cycles.values()), settings.causal)
    if directions is None:
        return series
    unit = "degrees" if directions.turn == 360 else "radians"
    return replace(series, mean=directions.wrap(series.mean), kind=f"a direction in {unit}, with {series.kind}")


def _likeliest(
    t: np.ndarray,
    track: np.ndarray,
    values: np.ndarray,
    tick: float,
    cycles: dict[str, float],
    is_amount: bool,
    settings: Settings,
) -> tuple[Series, np.ndarray]:
    """The estimates, and the noise of a reading in each row. `t` and `cycles` are in steps of `tick`."""
    seen = np.flatnonzero(~np.isnan(values))
    y = values[seen]
    own = track[seen]
    calendar = list(cycles.values())
    if settings.noise is None and not np.diff(y)[~starts(own)[1:]].any():
        zeros = np.zeros(len(t))
        return Series(within(track, values, pl.Expr.median), zeros, zeros, zeros > 0, "a constant", 0.0), zeros
    rivals: list[Measured | CountedSeries] = [*explain_measured(t[seen], own, y, tick, calendar, settings)]
    is_free = is_amount and settings.noise is None and settings.diffusion is None
    unit = count_unit(y) if is_free else None
    if unit is not None:
        rivals += explain_counts(t[seen], own, y / unit, calendar)
    elif is_free and scatters_in_proportion(y, own):
        logarithms = explain_measured(t[seen], own, np.log(y), tick, calendar, settings._replace(progress=unwatched))
        rivals += [each._replace(is_logarithm=True) for each in logarithms]
    best = rivals[0] if len(rivals) == 1 else max(rivals, key=lambda each: _evidence(each, y, own, unit))

    structure, readings, jump = best.explanation
    signal, std, rate = best.explanation.smoothed(t, track, seen)
    outlier = np.zeros(len(t), bool)
    kind = _in_words(structure, cycles)
    outlier[seen] = readings.outlier
    of_track = np.searchsorted(own, track)  # for each row, a reading of its track
    if isinstance(best, CountedSeries):
        assert unit is not None
        mean, std, rate = _exponential(np.log(unit * best.usual[of_track]) + signal, std, rate)
        noise = np.sqrt(unit * structure.noise * mean)
        kind = f"counts, with {kind}"
    else:
        scale = best.scale[of_track]
        mean = best.centre[of_track] + scale * signal
        if settings.noise is None:
            std[seen] *= best.unrest(signal[seen])
        std = np.sqrt(std**2 + best.rounding_bias())
        std, rate, noise = scale * std, scale * rate, scale * structure.noise**0.5
        if best.is_logarithm:
            mean, std, rate = _exponential(mean, std, rate)
            noise = mean * noise
            kind = f"a logarithm, with {kind}"
    return Series(mean, std, rate / tick, outlier, kind, float(np.median(noise)), int(np.count_nonzero(jump))), noise


def _exponential(logarithm: np.ndarray, std: np.ndarray, rate: np.ndarray) -> tuple[np.ndarray, ...]:
    """The value, its std and its rate. Its error is lopsided, and two of that std reach the far end of its interval."""
    value = np.exp(np.minimum(logarithm, _LARGEST_LOGARITHM))
    return value, value * np.expm1(2 * np.minimum(std, 5)) / 2, value * rate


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


def _with_peaks_kept(
    series: Series,
    t: np.ndarray,
    track: np.ndarray,
    values: np.ndarray,
    noise: np.ndarray,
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
    mean, std = np.where(is_peak, values, series.mean), np.where(is_peak, noise, series.std)
    empty = np.flatnonzero(np.isnan(values))
    for each in () if causal else np.unique(period[is_peak]):
        known = np.where(np.isnan(values), np.nan, excess * (period == each))
        extra, variance = expected_peaks(t, track, known, empty, each)
        mean[empty] += extra
        std[empty] = np.sqrt(std[empty] ** 2 + variance + (extra != 0) * noise[empty] ** 2)
    return replace(series, mean=mean, std=std, outlier=series.outlier & ~is_peak, peaks=int(is_peak.sum()))
