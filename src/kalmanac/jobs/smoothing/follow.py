"""A column in a causal run: followed as it is, and less each season of earlier cycles, whichever predicts best."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl

from ... import api
from ...model.gaussian import Gaussian
from ...model.model import Model
from ..trend import TrendBelief
from .batch import Settings, bounds, places, so_far, starts, within
from .causal import recent_median
from .counts import LUMPY
from .cycles import remembered_season
from .noise import Scatter, faded, local_scatter
from .regimes import Followed, Scales, follow
from .repeats import FEW_CHANGES, FEW_RUNS, last_digit, rounding_bias
from .robust import OUTLIER, WeightedReadings, held
from .spectrum import slow_noise

_BRIEF_MEMORY, _MEMORY, _LONG_MEMORY = 8, 200, 1000  # rows
_BURST = 0.1  # the weight of the doubt that a step was noise
_LONGEST_SEASON = 1500  # rows
_VAGUE, _GATE = 1e40, 0.999_999


class Following(NamedTuple):
    """Arrays are (T,). `record` is the log-likelihood of a reading of late."""

    mean: np.ndarray
    std: np.ndarray
    rate: np.ndarray
    outlier: np.ndarray
    noise: np.ndarray
    record: np.ndarray


def followed(
    t: np.ndarray, track: np.ndarray, values: np.ndarray, cycles: Sequence[float], settings: Settings
) -> Following:
    """The first two readings of a track pass through, as they say nothing of noise. Times are in usual steps."""
    seen = np.flatnonzero(~np.isnan(values))
    y, own = values[seen], track[seen]
    digit = last_digit(y, own, causal=True)
    lumps = np.maximum(_noise_of_events(y, own), _noise_of_counts(y, own, digit))
    least = np.maximum(np.maximum(digit / 12**0.5, lumps), 1e-13 * np.abs(y) + 1e-30)
    best = _followed(t, track, values, least, settings)
    periods = [x for x in cycles if x <= min(_LONGEST_SEASON, np.ptp(t)) and settings.diffusion is None]
    for done, period in enumerate(periods):
        settings.progress((done + 1) / (len(periods) + 1))
        season = remembered_season(t, track, values, period)
        other = _followed(t, track, values - season, least, settings)
        other = other._replace(mean=other.mean + season)
        # A season may do worse from row to row, and yet better across a gap or an edge.
        is_surer = (other.std < 0.7 * best.std) | (np.abs(other.mean - best.mean) > OUTLIER * other.std)
        is_better = (other.record > best.record + 1e-9) | (is_surer & np.isnan(values))
        best = Following(*(np.where(is_better, *pair) for pair in zip(other, best, strict=True)))
    if settings.noise:
        return best
    before = held(seen, len(t))
    std = np.sqrt(best.std**2 + rounding_bias((digit * (lumps == 0))[before], best.noise**2))
    std = np.maximum(std, _doubt_at_first(y, own, digit)[before])
    is_early = places(own)[before] < 2
    is_blind = is_early | np.isinf(std)
    std, rate = np.where(is_blind, np.nan, [std, best.rate])
    return best._replace(mean=np.where(is_early, values, best.mean), std=std, rate=rate)


def _followed(t: np.ndarray, track: np.ndarray, values: np.ndarray, least: np.ndarray, settings: Settings) -> Following:
    seen = np.flatnonzero(~np.isnan(values))
    own = track[seen]
    origin = values[seen][bounds(own)[0]]
    readings = WeightedReadings(t[seen], (values[seen] - origin)[None], np.ones(len(seen)), own)
    scatter = local_scatter(readings, least, causal=True)
    scales = _scales(readings, scatter, settings.noise)
    if settings.diffusion is None:
        found = follow(readings.t, readings.y[0], own, scales, None)
    else:
        found = _as_stated(readings, np.minimum(scales.scatter**2, scales.most), settings.diffusion)
    if not settings.noise:
        slow = slow_noise(readings.y[0], own, scatter.size, causal=True)
        leaps = _doubt_of_leaps(found, own) * (values[seen] != 0)  # zero is "off"
        found = found._replace(var=found.var + slow + scatter.hidden**2 + leaps)
    record = _lately(np.log(found.density), own)
    mean, var = origin + found.mean, found.var
    if len(seen) == len(t):
        return Following(mean, np.sqrt(var), found.belief.rate, found.spike > 0.5, np.sqrt(found.noise), record)
    before = held(seen, len(t))
    ahead, rate = t - readings.t[before], found.belief.rate[before]
    var = np.where(ahead > 0, _variance_ahead(readings, found, scales.tick, before, ahead), var[before])
    outlier = (found.spike > 0.5)[before] & ~np.isnan(values)
    return Following(
        mean[before] + ahead * rate, np.sqrt(var), rate, outlier, found.noise[before] ** 0.5, record[before]
    )


def _doubt_at_first(values: np.ndarray, track: np.ndarray, digit: np.ndarray) -> np.ndarray:
    """A track's first few changes may be all noise, and the repeats between them those of a slow sensor.

    It is a deviation, and infinite while readings that have never changed show nothing.
    """
    changes = np.abs(np.diff(values, prepend=0.0)) * ~starts(track)
    count, repeats = so_far(changes > 0, track), places(np.cumsum(starts(track) | (changes > 0)))
    doubt = faded(within(track, changes, pl.Expr.cum_max) / 2, repeats) * (count <= FEW_RUNS + 1) * (values != 0)
    may_be_held = (repeats < FEW_CHANGES) & (values != 0)
    return np.where((count == 0) & ((digit == 0) | may_be_held), np.inf, doubt)


def _doubt_of_leaps(found: Followed, track: np.ndarray) -> np.ndarray:
    """Two wild readings that agree are taken for a step, but may begin a burst of noise. Two more settle it."""
    is_surprised = (np.abs(found.surprise) > OUTLIER / 2) | (np.abs(np.roll(found.surprise, 1)) > OUTLIER / 2)
    leaps = np.where(is_surprised & (places(track) > 1), np.diff(found.mean, prepend=0.0) ** 2, 0.0)
    return _BURST * (leaps + np.roll(leaps, 1) * ~starts(track) / 3)


def _scales(readings: WeightedReadings, local: Scatter, stated: float | None) -> Scales:
    track = readings.track
    steps = np.diff(readings.t, prepend=0.0)
    tick = np.nan_to_num(recent_median(np.where((steps > 0) & ~starts(track), steps, np.nan), track), nan=1.0)
    scatter, least, _ = local
    if stated:
        scatter, noise = np.maximum(scatter, stated), np.full(len(tick), stated**2)
        return Scales(tick, recent_median(scatter, track, _LONG_MEMORY), scatter, noise, noise)
    scales = tick, recent_median(scatter, track, _LONG_MEMORY), scatter, least**2, np.full(len(tick), np.inf)
    first, last = bounds(track)
    third = np.maximum(np.arange(len(tick)), np.minimum(first + 2, last))  # from which the first two borrow
    return Scales(*(x[third] for x in scales))


def _variance_ahead(
    readings: WeightedReadings, found: Followed, tick: np.ndarray, before: np.ndarray, ahead: np.ndarray
) -> np.ndarray:
    """So far `ahead` of the readings `before`, with room for leaps like those of late."""
    steps = np.where(starts(readings.track), 0.0, np.diff(readings.t, prepend=0.0))
    leaps = (steps > 0) * (np.diff(found.mean, prepend=0.0) - steps * np.roll(found.belief.rate, 1)) ** 2
    leaps *= (leaps > (OUTLIER / 2) ** 2 * found.noise) / np.maximum(steps, tick)
    lately = _lately(leaps, readings.track, _LONG_MEMORY)
    belief = TrendBelief(*(x[before] for x in found.belief)).moved(ahead, found.wander[before], found.bend[before])
    doubt = np.maximum(found.var - found.belief.var, 0)
    return belief.var + doubt[before] + lately[before] * np.maximum(ahead - tick[before], 0)


def _as_stated(readings: WeightedReadings, noise: np.ndarray, diffusion: float) -> Followed:
    """A level that wanders as the user says. `noise` is a variance."""

    def move(x: float, dt: float, fresh: float) -> Gaussian:
        return Gaussian(x, var=diffusion * dt + fresh * _VAGUE)

    def sensor(x: float, noise: float, doubt: float) -> Gaussian:
        return Gaussian(x, var=noise * doubt)

    model = Model(Gaussian(0.0, var=_VAGUE), move, sensor)
    path = readings.run(partial(api.filter, gate=_GATE), model, noise=noise)
    zeros, is_spike = np.zeros(len(noise)), ~path.innovations.accepted
    var = path.var + is_spike * (readings.y[0] - path.mean) ** 2 / 4  # it may be a step
    belief = TrendBelief(path.mean, zeros, var, zeros, zeros)
    return Followed(belief, zeros + diffusion, zeros, noise, path.mean, var, 1.0 * is_spike, zeros + 1, zeros)


def _noise_of_events(values: np.ndarray, track: np.ndarray) -> np.ndarray:
    """Enough that no reading is a spike, where readings are mostly zero and keep returning to it."""
    if not (is_zero := values == 0).any():
        return np.zeros(len(values))
    has_returned = so_far(is_zero & ~np.roll(is_zero, 1) & ~starts(track), track) > 0
    is_sparse = has_returned & (so_far(values < 0, track) == 0) & (recent_median(values, track) == 0)
    # What stays on for a while, such as a pump or a car, is no series of events.
    changes = np.diff(values, prepend=0.0) * ~starts(track)
    is_sparse &= _lately(changes**2, track) > LUMPY * _lately(values**2, track)
    largest = within(track, values, lambda value: value.rolling_max(_MEMORY, min_samples=1))
    return is_sparse * largest / 3


def _noise_of_counts(values: np.ndarray, track: np.ndarray, digit: np.ndarray) -> np.ndarray:
    """Poisson's, for whole numbers that have scattered as much. It rises with them, sooner than they could show it."""
    if not (is_whole := (digit >= 1) & (so_far(values < 0, track) == 0)).any():
        return np.zeros(len(values))
    # Without the reading itself, or high ones would count for less.
    level = _lately(np.where(starts(track), np.nan, np.abs(np.roll(values, 1))), track, _BRIEF_MEMORY)
    bends = np.where(places(track) > 1, np.diff(values, 2, prepend=[0.0, 0.0]), np.nan)
    dispersion = _lately(np.minimum(bends**2 / 6 / np.where(level > 0, level, np.nan), 4.0), track)
    return np.where(is_whole & (dispersion > 0.5), np.sqrt(level * np.minimum(dispersion, 1.0)), 0.0)


def _lately(values: np.ndarray, track: np.ndarray, rows: int = _MEMORY) -> np.ndarray:
    return within(track, values, lambda value: value.ewm_mean(span=rows).forward_fill())
