"""The deviation (T,) in metres of fixes that are written too coarsely to tell one from the next, or else 0."""

import numpy as np

from ..batch import known_sum, starts
from ..repeats import last_digit
from ..robust import held

_DECIMALS = range(6, 1, -1)
_DEGREE = 111e3  # m
_COARSE = 1.0  # m


def cell_of_degrees(lat: np.ndarray, lon: np.ndarray, track: np.ndarray, is_causal: bool) -> np.ndarray:
    """The metres (T,) that their last decimal stands for, down to the seventh."""
    rows = np.flatnonzero(~np.isnan(lat))
    degrees, own, cell = np.array([lat[rows], lon[rows]]), track[rows], np.full(len(rows), 1e-7)
    for decimals in _DECIMALS:
        is_finer = (np.abs(degrees - degrees.round(decimals)) > 1e-9).any(axis=0)
        if not (fits := known_sum(is_finer, own, is_causal) == 0).any():
            break
        cell[fits] = 10.0**-decimals
    return _DEGREE * cell[held(rows, len(lat))]


def rounding_of_degrees(lat: np.ndarray, lon: np.ndarray, track: np.ndarray, is_causal: bool) -> np.ndarray:
    rows = np.flatnonzero(~np.isnan(lat))
    is_shown = _is_shown(np.array([lat[rows], lon[rows]]), track[rows], is_causal)[held(rows, len(lat))]
    cell = is_shown * (cell_of_degrees(lat, lon, track, is_causal) if is_shown.any() else 0.0)
    return np.asarray((cell > _COARSE) * cell / 12**0.5)


def rounding_of_heights(heights: np.ndarray, track: np.ndarray, is_causal: bool) -> np.ndarray:
    """Such as a transponder's steps of 25 or 100 ft."""
    rows = np.flatnonzero(~np.isnan(heights))
    is_shown = _is_shown(heights[None, rows], track[rows], is_causal)
    cell = is_shown * (last_digit(heights[rows], track[rows], is_causal) if is_shown.any() else 0.0)
    return cell[held(rows, len(heights))] / 12**0.5


def _is_shown(points: np.ndarray, track: np.ndarray, is_causal: bool) -> np.ndarray:
    """Whether a track has both repeated itself and moved. Round numbers alone may be exact."""
    is_repeat = (points == np.roll(points, 1, axis=1)).all(axis=0) & ~starts(track)
    return (known_sum(is_repeat, track, is_causal) > 0) & (known_sum(~is_repeat, track, is_causal) > 1)
