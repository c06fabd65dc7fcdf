"""Readings that repeat: because they are rounded, or because the sensor holds them. Arrays are (T,), of readings only.

If `causal`, each row goes by those so far.
"""

import numpy as np
import polars as pl

from .batch import bounds, known_sum, places, starts, within
from .robust import WeightedReadings, off_chord

FEW_CHANGES = 10  # below which rounding does not show
FEW_RUNS, _RECENT_RUNS = 4, 200
BY_CHANCE = 1e-5


def last_digit(values: np.ndarray, track: np.ndarray, causal: bool) -> np.ndarray:
    """The step by which they often change, or else the decimal place to which they are written.

    It is 0 past the sixth decimal, and for a switch, which is at zero or one step above.
    """
    group = track if causal else np.zeros(len(values), int)  # or else all tracks are rounded alike
    digit = np.zeros(len(values))
    for decimals in range(6, -1, -1):
        if not (fits := known_sum(values.round(decimals) != values, group, causal) == 0).any():
            break
        digit[fits] = 10.0**-decimals
    changes = np.abs(np.diff(values, prepend=0.0))
    changes[starts(track) | (changes == 0)] = np.inf
    least = within(group, changes, pl.Expr.cum_min if causal else pl.Expr.min)
    spell = np.cumsum(starts(group) | (least < 0.99999 * np.roll(least, 1)))
    is_often = known_sum(changes < 1.00001 * least, spell, causal) >= FEW_CHANGES
    is_switch = within(group, np.abs(values), pl.Expr.cum_max if causal else pl.Expr.max) == least
    is_switch &= known_sum(values < 0, group, causal) == 0
    return np.where(is_switch, 0.0, np.where(is_often, np.maximum(digit, least), digit))


def rounding_bias(digit: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """The variance of the rounding that no average removes, since too little `noise` carries a reading across it."""
    rounding = digit**2 / 12
    ratio = noise / np.maximum(rounding, 1e-2 * noise + 1e-300)
    return rounding * np.exp(-(np.pi**2) / 3 * np.maximum(ratio - 1, 0))


def are_held(t: np.ndarray, track: np.ndarray, values: np.ndarray, causal: bool) -> np.ndarray:
    """Which readings repeat the last for longer than the column's noise allows: a sensor that is stuck, at the end of
    its range, or slower than its logger. Values that are held for uneven spells are settings.
    """
    is_new = starts(track) | (values != np.roll(values, 1))
    if is_new.all():
        return ~is_new
    run, firsts = np.cumsum(is_new) - 1, np.flatnonzero(is_new)
    own, y = track[firsts], values[firsts]

    def quantile(of_runs: np.ndarray, q: float) -> np.ndarray:
        recent = lambda value: value.rolling_quantile(q, window_size=_RECENT_RUNS, min_samples=1)
        return within(own, of_runs, recent if causal else lambda value: value.quantile(q))

    lengths = np.where(starts(own), np.nan, np.diff(firsts, prepend=0))  # of the run before
    short, long = quantile(lengths, 0.2), quantile(lengths, 0.8)
    is_regular = (long - short <= 1) & (known_sum(own >= 0, own, causal) > FEW_RUNS)
    off = off_chord(WeightedReadings(t[firsts], y[None], np.ones(len(y)), own))
    scatter = quantile(off * (y != np.roll(y, 2)), 0.5)  # noise does not come back to the very same value
    digit = last_digit(y, own, causal) + 1e-300
    chance = digit / np.fmax(scatter, digit)  # of one repeat, with room for a lull
    repeats = places(run) if causal else places(run)[bounds(run)[1]]
    is_unlikely = (repeats > 1) & (chance[run] ** repeats < BY_CHANCE) | ((short > 1) & (chance < 1 / 3))[run]
    is_clipped = (
        _are_piled_at_an_end(values, is_new, track, causal) & ((quantile(lengths, 0.5) == 1) & (chance < 1 / 3))[run]
    )
    return ~is_new & is_regular[run] & is_unlikely | is_clipped


def _are_piled_at_an_end(values: np.ndarray, is_new: np.ndarray, track: np.ndarray, causal: bool) -> np.ndarray:
    is_piled = np.zeros(len(values), bool)
    for signed in (values, -values):
        peak = within(track, signed, pl.Expr.cum_max if causal else pl.Expr.max)
        spell = np.cumsum(starts(track) | (peak != np.roll(peak, 1)))
        is_at_peak = signed == peak
        repeats = known_sum(is_at_peak & ~is_new, spell, causal)
        is_piled |= is_at_peak & (repeats >= FEW_RUNS) & (3 * repeats > known_sum(is_at_peak, spell, causal))
    return is_piled
