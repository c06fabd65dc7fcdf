"""What other cycles say of a row, with no waves between: for patterns too sharp or too long for those.

Arrays are (T,), and times are in usual steps.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from .batch import bounds, running_median, so_far
from .causal import recent_median
from .robust import WeightedReadings, held

_LAGS = (-1, -2, -3, 1, 2, 3)
_CHANCE = 0.03
_REMEMBERED, _CONSULTED = 15, 6  # cycles


def with_peaks(readings: WeightedReadings, periods: Sequence[float]) -> WeightedReadings:
    """With weight given back to the spikes that come round again."""
    excess = np.where(readings.weight > 0, 0.0, readings.y[0] - running_median(readings.y[0], 9, readings.track))
    return readings._replace(
        weight=np.where(recurring(readings.t, readings.track, excess, periods) > 0, 1.0, readings.weight)
    )


def _other_cycles(
    t: np.ndarray, track: np.ndarray, rows: np.ndarray, period: np.ndarray | float, lags: Sequence[int]
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For each lag, the same phase as these rows have, and whether their tracks reach it."""
    first, last = (t[end[rows]] for end in bounds(track))
    for lag in lags:
        then = t[rows] + lag * period
        yield then, (first - 0.5 <= then) & (then <= last + 0.5)


def recurring(
    t: np.ndarray, track: np.ndarray, excess: np.ndarray, periods: Sequence[float], causal: bool = False
) -> np.ndarray:
    """For each spike, whose `excess` is not zero, a period at which most cycles have one like it, or else 0."""
    found = np.zeros(len(t))
    for is_spike in (excess > 0, excess < 0) if len(periods) else ():
        if not len(rows := np.flatnonzero(is_spike)):
            continue
        is_first = is_spike & ~np.append(False, is_spike[:-1])
        first, last = (end[rows] for end in bounds(track))
        until = rows if causal else last
        density = (so_far(is_first, track)[until] - 1) / (t[until] - t[first] + 1)
        for period in sorted(periods, reverse=True):
            slack = max(period / 100, 1.0 if period % 1 else 0.5)  # a feast keeps to its day of the week
            hits, tries = np.zeros((2, len(rows)))
            for then, is_within in _other_cycles(t, track, rows, period, _LAGS[:3] if causal else _LAGS):
                hits += is_within & (np.searchsorted(t[rows], then + slack) > np.searchsorted(t[rows], then - slack))
                tries += is_within & (np.searchsorted(t, then + 0.5) > np.searchsorted(t, then - 0.5))
            found[rows[(2 * hits > tries) & ((2 * slack * density) ** hits < _CHANCE)]] = period
    return found


def expected_peaks(
    t: np.ndarray, track: np.ndarray, excess: np.ndarray, rows: np.ndarray, period: float
) -> tuple[np.ndarray, np.ndarray]:
    """At some rows, the mean and the variance of the `excess` in nearby cycles. It is NaN where there is no reading."""
    found = []
    for then, is_within in _other_cycles(t, track, rows, period, _LAGS):
        found.append(np.where(is_within, excess[np.minimum(np.searchsorted(t, then - 0.5), len(t) - 1)], np.nan))
    count = np.maximum(np.sum(~np.isnan(found), axis=0), 1)
    mean = np.nansum(found, axis=0) / count
    return mean, np.nansum((found - mean) ** 2, axis=0) / count


def remembered_season(t: np.ndarray, track: np.ndarray, values: np.ndarray, period: float) -> np.ndarray:
    """How far readings at each row's phase lay from their cycle's mean, in earlier cycles. NaN is no reading."""
    phases, first = round(period), bounds(track)[0]
    cycle, phase = np.divmod(((t - t[first]) * (phases / period) + 0.5).astype(int), phases)
    seen = np.flatnonzero(~np.isnan(values))
    start = bounds(track[seen])[0]
    y = values[seen] - values[seen][start]
    # The mean is of the cycle up to a reading, or of the whole first cycle.
    place = track[seen] * (cycle.max() + 2) * phases + (cycle * phases + phase)[seen]
    until = np.searchsorted(place, place[start] + phases)
    until = np.maximum(np.arange(len(seen)) + 1, until)
    since = np.maximum(np.searchsorted(place, place - phases, side="right"), start)
    sums = np.append(0.0, np.cumsum(y))
    excess = y - (sums[until] - sums[since]) / (until - since)

    slot = track * phases + phase
    order = np.argsort(slot[seen], kind="stable")
    usual, rows = recent_median(excess[order], slot[seen][order], _REMEMBERED), seen[order]
    moment = slot * (cycle.max() + 1) + cycle
    last = np.searchsorted(moment[rows], moment) - 1
    return np.where((last >= 0) & (slot[rows][last] == slot), usual[last], 0.0)


def filled_from_cycles(
    t: np.ndarray, track: np.ndarray, seen: np.ndarray, mean: np.ndarray, std: np.ndarray, periods: Sequence[float]
) -> tuple[np.ndarray, np.ndarray]:
    """A model's `mean` and `std`, but away from the readings `seen` weighed with other cycles', if they agree
    among themselves better than the model claims to. They count as far as they match the readings beside the row.
    """
    before = held(seen, len(t))
    left, right = seen[before], seen[np.minimum(before + (np.arange(len(t)) > seen[0]), len(seen) - 1)]
    left, right = np.where(track[left] == track, left, right), np.where(track[right] == track, right, left)
    rows = np.flatnonzero(np.minimum(np.abs(t - t[left]), np.abs(t - t[right])) > 0.75)
    if not len(rows):
        return mean, std
    left, right, mean, std = left[rows], right[rows], mean.copy(), std.copy()
    times, own = t[seen], track[seen]
    middles = (times[1:] + times[:-1]) / 2

    def at(then: np.ndarray, values: np.ndarray = mean) -> np.ndarray:
        nearest = np.searchsorted(middles, then)
        is_there = (np.abs(times[nearest] - then) < 1) & (own[nearest] == track[rows])
        return np.where(is_there, values[seen[nearest]], np.nan)

    share = (t[rows] - t[left]) / np.where(t[right] > t[left], t[right] - t[left], np.inf)
    for period in periods:
        back, on = np.ceil(np.abs([t[rows] - t[left], t[right] - t[rows]]) / period)
        guesses, misses = [], []
        reach = np.minimum(np.minimum(np.abs(t[rows] - t[left]), np.abs(t[right] - t[rows])), period)
        beside = t[left] - reach, t[right] + reach
        lately = [at(then) for then in beside]
        own_doubt = np.maximum(std[left], std[right])  # the cycles may share an error, and agree all the same
        for shift in (side * period for k in range(_CONSULTED) for side in (-back - k, on + k)):
            low, high = (mean[end] - at(t[end] + shift) for end in (left, right))
            offset = np.where(np.isnan(low + high), np.fmax(low, high), low + share * (high - low))
            guesses.append(at(t[rows] + shift) + offset)
            own_doubt = np.fmax(own_doubt, at(t[rows] + shift, std))
            misses.append(np.subtract(lately, [at(then + shift) for then in beside]) - [low, high])
        count = np.sum(~np.isnan(guesses), axis=0)
        if not (is_known := count > 1).any():
            continue
        count = np.maximum(count, 2)
        guess = np.nansum(guesses, axis=0) / count
        spread = np.nansum((guesses - guess) ** 2, axis=0) / (count - 1)
        spread *= 1 + 4 / (count - 1)
        if np.mean(np.log((spread + own_doubt**2 + 1e-300) / (std[rows] ** 2 + 1e-300))[is_known]) > 2 * np.log(0.7):
            continue
        miss = np.nansum(misses, axis=0) / np.maximum(np.sum(~np.isnan(misses), axis=0), 1)
        spread *= np.maximum(np.minimum(back, on), 1)  # guesses that reach over many cycles share most of them
        doubt = np.maximum(spread, np.max(miss**2, axis=0)) + own_doubt**2 + 1e-300
        weight = is_known * (1 - doubt / (doubt + std[rows] ** 2))
        mean[rows] += weight * (guess - mean[rows])
        std[rows] = np.where(is_known, np.minimum(std[rows], np.sqrt(doubt)), std[rows])
    return mean, std
