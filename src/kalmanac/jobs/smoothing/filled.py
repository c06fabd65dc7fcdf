"""Readings that run straight to their last digit, after noisy ones: a program or the sensor has filled a gap."""

import numpy as np

from ..shifts import behind
from .batch import bounds, so_far, starts
from .causal import recent_median
from .repeats import BY_CHANCE
from .robust import WeightedReadings, off_chord

_RECENT = 31  # readings, which show the noise


def are_filled_in(
    readings: WeightedReadings, digit: np.ndarray, is_causal: bool, may_be_most: bool, radius: float = np.inf
) -> np.ndarray:
    """Which rows (T,) lie within such a line. Without hindsight, those that have continued one for long enough.

    A `digit` of 0 or NaN rules a row out. If they `may_be_most`, as in a log that was resampled, the corners show the
    noise. A line may bend round a globe of this `radius`.
    """
    t, y, _, track = readings
    off = off_chord(readings)
    is_straight = off < digit
    if not (is_straight & behind(is_straight)).any():
        return np.zeros(len(t), bool)
    first, last = bounds(np.cumsum(starts(is_straight)))
    last = np.arange(len(t)) if is_causal else last
    shown = np.where(is_straight & may_be_most, np.nan, off)
    is_known = (so_far(shown > 0, track) > _RECENT)[first if is_causal else bounds(track)[1]]
    told = np.flatnonzero(~np.isnan(shown))
    if not len(told):
        return np.zeros(len(t), bool)
    usual = recent_median(shown[told], track[told], _RECENT)[np.maximum(told.searchsorted(first) - 1, 0)]
    chance = (digit / np.maximum(usual, digit + 1e-300)) ** (readings.axes * (last - first + 1))

    # A gentle curve is straight from row to row as well.
    middle, chord = (first + last) // 2, y[:, last] - y[:, first]
    bow = y[:, middle] - y[:, first] - chord * (t[middle] - t[first]) / np.maximum(t[last] - t[first], 1e-9)
    travel = np.linalg.norm(chord, axis=0)
    is_exact = (np.linalg.norm(bow, axis=0) < 2 * digit + travel**2 / radius) & (travel > 2 * digit)  # or else held
    is_filled = is_straight & is_known & (last > first) & (chance < BY_CHANCE) & is_exact
    return np.asarray(is_filled if is_causal else np.append(is_filled[1:], False))
