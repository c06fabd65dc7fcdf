"""Readings that a model leaves out, but that may be true: held ones, peaks and pulses."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from .batch import bounds, so_far, starts, total
from .causal import MEDIAN_SIZE
from .column import Series
from .cycles import expected_peaks, recurring
from .measured import LONGEST_SPIKE
from .robust import READMITTED, WeightedReadings, detrended_steps, held

_ALIKE = 1.5  # the ratio of sizes
_FIRST_STEP = 0.25  # the chance that a spike at an end, of a size never seen before, is a step
_PEAK_CHANCES = np.array([0, 0.5, 0.95])  # that a spike is real, by how many shoulders it has
_PLAIN = 3.5  # standard deviations


def with_held_kept(
    series: Series, t: np.ndarray, values: np.ndarray, is_held: np.ndarray, turn: float, causal: bool
) -> Series:
    """A held or interpolated reading may be true, as of a full tank, or the signal may have gone on without it."""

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
    is_level = is_held & (values == np.roll(values, 1))
    mean, std = np.where(is_held, [values, std], [series.mean, np.maximum(series.std, doubt)])
    return replace(series, mean=mean, std=std, rate=series.rate * ~is_level, held=int(is_held.sum()))


def with_peaks_kept(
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


def with_pulses_kept(series: Series, t: np.ndarray, track: np.ndarray, values: np.ndarray) -> Series:
    """A spike of the size of the column's steps may be two of them, or at an end one. How often each comes decides.

    One that the readings beside it lead up to is a peak.
    """
    seen = np.flatnonzero(~np.isnan(values))
    is_out, own = (series.outlier | (np.abs(values - series.mean) > READMITTED * series.noise))[seen], track[seen]
    if not is_out.any():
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
