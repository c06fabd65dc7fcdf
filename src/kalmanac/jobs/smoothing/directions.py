"""A column of directions, in which 359° is beside 1°. It is unwrapped, smoothed like any other, and wrapped again."""

from typing import NamedTuple

import numpy as np

from ...tables.columns import headers
from .batch import bounds, so_far, starts, within

_NAMES = {"direction", "dir", "wd", "wdir", "winddir", "heading", "hdg", "bearing", "course", "cog", "azimuth"}
_NAMES |= {"yaw", "roll", "angle", "phase", "compass", "deg", "degrees", "rad", "radians"}
_ROUNDING = 1.001


class Unwrapped(NamedTuple):
    """`values` are continuous. `low`, (T,), is where a row's range begins, or NaN if it is not to be wrapped."""

    values: np.ndarray
    turn: float
    low: np.ndarray

    def wrap(self, values: np.ndarray) -> np.ndarray:
        return np.where(np.isnan(self.low), values, (values - self.low) % self.turn + self.low)


def unwrapped(name: str, values: np.ndarray, track: np.ndarray, causal: bool) -> Unwrapped | None:
    """None unless the readings are directions that pass the end of their range. A causal run goes by the name alone."""
    words = set(headers.words(name))
    seen = np.flatnonzero(~np.isnan(values))
    y, own = values[seen], track[seen]
    is_named = bool(words & _NAMES)
    if causal:
        turn = (2 * np.pi if words & {"rad", "radians"} else 360.0) if is_named else None
    else:
        turn = _turn(y, own, is_named, bool(words & {"deg", "degrees"}))
    if turn is None:
        return None
    angles = y * (2 * np.pi / turn)
    # Each reading goes beside the mean of its neighbours, so that one wild reading cannot add a turn.
    is_spinning = not causal and abs(np.angle(np.exp(1j * np.diff(angles)).sum())) > 0.3
    width = 1 if is_spinning else 3 if causal else 9
    mean = lambda value: value.rolling_mean(width, min_samples=1, center=not causal)
    guide = np.unwrap(np.arctan2(within(own, np.sin(angles), mean), within(own, np.cos(angles), mean)))
    turns = np.rint((guide - angles) / (2 * np.pi))
    turns -= turns[bounds(own)[0]]
    is_negative, has_passed, is_beyond = np.zeros((3, len(values)), bool)
    is_negative[seen], has_passed[seen], is_beyond[seen] = y < 0, turns != 0, np.abs(y) > _ROUNDING * turn
    if not has_passed.any():
        return None
    ever = (lambda flags: so_far(flags, track) > 0) if causal else (lambda flags: np.full(len(flags), flags.any()))
    continuous = values.copy()
    continuous[seen] += turn * turns * ~ever(is_beyond)[seen]
    return Unwrapped(
        continuous, turn, np.where(ever(has_passed) & ~ever(is_beyond), -turn / 2 * ever(is_negative), np.nan)
    )


def _turn(y: np.ndarray, track: np.ndarray, is_named: bool, is_degrees: bool) -> float | None:
    """A whole turn in the readings' unit, if they keep within one and are likelier to cross its ends than to leap."""
    changes = np.abs(np.diff(y))[~starts(track)[1:]]
    for turn in (360.0,) if is_degrees else (2 * np.pi, 360.0):
        low = -turn / 2 if y.min() < 0 else 0.0
        if y.min() < _ROUNDING * low or y.max() > _ROUNDING * (low + turn):
            continue
        if not len(short_ways := turn - changes[changes > turn / 2]):
            return None
        if is_named and (turn == 360 or np.ptp(y) > 0.85 * turn):
            return turn
        usual = np.quantile(np.minimum(changes, turn - changes), 0.75)
        return turn if np.median(short_ways) < min(turn / 6, 4 * usual) else None
    return None
