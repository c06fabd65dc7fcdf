"""A column of directions, in which 359° is beside 1°. It is unwrapped, smoothed like any other, and wrapped again."""

from functools import partial
from typing import NamedTuple

import numpy as np

from ...tables.columns import headers
from .batch import bounds, known_sum, places, starts, within
from .plan import MIN_READINGS
from .robust import held

_NAMES = {"direction", "dir", "wd", "wdir", "winddir", "heading", "hdg", "bearing", "course", "cog", "azimuth"}
_NAMES |= {"yaw", "roll", "angle", "phase", "compass", "deg", "degrees", "rad", "radians"}
_ROUNDING = 1.001
_NEAR, _WIDE = 9, 31  # rows
_STEADY, _AIMLESS = 0.75, 0.4  # lengths of the mean direction of those rows, which chance seldom reaches


class Unwrapped(NamedTuple):
    """`values` are continuous. `low`, (T,), is where a row's range begins."""

    values: np.ndarray
    turn: float
    low: np.ndarray

    def wrap(self, values: np.ndarray) -> np.ndarray:
        return (values - self.low) % self.turn + self.low


def turns_of(name: str, y: np.ndarray, track: np.ndarray, causal: bool) -> np.ndarray:
    """For each reading, a whole turn in the column's unit, or 0 if it holds no directions that wrap.

    They do if they keep within a turn, and their name or their usual changes make a long leap a short one the other
    way. A causal run goes by the readings so far.
    """
    words = set(headers.words(name))
    changes = np.where(starts(track), np.nan, np.abs(np.diff(y, prepend=0.0)))
    group = track if causal else np.zeros(len(y), int)
    count = partial(known_sum, track=group, causal=causal)
    turns = np.zeros(len(y))
    for turn in (360.0,) if words & {"deg", "degrees"} else (360.0, 2 * np.pi):
        if not (is_leap := changes > turn / 2).any():
            continue
        is_signed = count(y < 0) > 0
        fits = count(y > _ROUNDING * turn) == 0
        fits &= ~is_signed | (count(np.abs(y) > _ROUNDING * turn / 2) == 0)
        if not fits.any():
            continue
        short_ways = np.minimum(changes, turn - changes)
        usual = within(
            group, short_ways, lambda x: x.rolling_quantile(0.75, window_size=200, min_samples=1, center=not causal)
        )
        is_short = is_leap & (short_ways < np.minimum(turn / 6, 4 * usual))
        is_meant = 2 * count(is_short) > count(is_leap)
        if words & _NAMES:
            is_meant |= count(is_leap if turn == 360 else changes > 0.85 * turn) > 0
        turns[fits & is_meant] = turn
    return turns


def unwrapped(values: np.ndarray, track: np.ndarray, turn: float, causal: bool) -> Unwrapped:
    """Readings that point anywhere at all, as a vane's do in a calm, are no readings."""
    seen = np.flatnonzero(~np.isnan(values))
    y, own = values[seen], track[seen]
    angles = y * (2 * np.pi / turn)
    changes = np.where(starts(own), 0.0, np.diff(angles, prepend=0.0))

    def mean(angles: np.ndarray, rows: int) -> np.ndarray:
        average = lambda value: value.rolling_mean(rows, min_samples=1, center=not causal)
        return within(own, np.cos(angles), average) + 1j * within(own, np.sin(angles), average)

    # Each reading goes beside the mean of its neighbours, so that a wild one cannot add a turn, unless they spin.
    near = mean(angles, _NEAR)
    is_aimless = (np.abs(mean(angles, _WIDE)) < _AIMLESS) & (np.abs(mean(changes, _WIDE)) < _AIMLESS)
    is_steady, is_spinning = np.abs(near) > _STEADY, np.abs(mean(changes, _NEAR)) > _STEADY
    guides = np.flatnonzero((is_steady | is_spinning) & ~is_aimless | starts(own))
    guide = np.unwrap(np.where(is_steady, np.angle(near), angles)[guides])[held(guides, len(y))]
    turns = np.rint((guide - angles) / (2 * np.pi))
    continuous = values.copy()
    continuous[seen] += turn * (turns - turns[bounds(own)[0]])
    continuous[seen[is_aimless & (places(own) >= MIN_READINGS)]] = np.nan
    is_signed = known_sum(values < 0, track if causal else 0 * track, causal) > 0
    return Unwrapped(continuous, turn, -turn / 2 * is_signed)
