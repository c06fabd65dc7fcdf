"""Spells in which the fixes jump away from the track and later back: a reflection, a misplaced hotspot or a spoofer."""

from typing import NamedTuple

import numpy as np

from ..batch import bounds
from ..causal import recent_median
from ..robust import WeightedReadings
from .leaps import Leaps
from .model import DRIFT_SECONDS, NEARBY_FIXES, REFLECTION, squared

FAR = 2 * REFLECTION  # m, which a reflection at either end does not explain
_MOST = 32  # leaps in one, which bounds the work
_LINGERING = 1.0  # s for which one may last for each metre of its jump


class Excursions(NamedTuple):
    away: np.ndarray  # (axes, T), how far each fix may have been carried off
    returns: np.ndarray  # (T,), whether a jump back bears that out


def find_excursions(readings: WeightedReadings, leaps: Leaps, is_causal: bool) -> Excursions:
    """Until it is undone, a jump is in doubt for as long as the track had held together before it.

    With hindsight, a far one that is never undone puts a nearby end of the track in doubt. Or else it is a receiver's
    correction of a drift, as after a tunnel, and the fixes just before it are.
    """
    t, rows, jumps = readings.t, leaps.rows, leaps.misses
    found = Excursions(np.zeros(readings.y.shape), np.zeros(len(t), bool))
    first, last = (each[rows] for each in bounds(readings.track))
    sizes, before, after = np.sqrt(squared(jumps)), t[rows] - t[first], t[last] - t[rows]
    # Hindsight can afford to wait longer for a jump back, as it leaves no doubt of a small jump if none comes.
    lasting = _LINGERING * sizes + 2 * DRIFT_SECONDS * (not is_causal)
    patience = np.minimum(lasting, before if is_causal else (before + after) / 2)
    is_homeward = _are_homeward(readings, rows, sizes)
    is_long = last - first > NEARBY_FIXES  # enough to show which side is the track
    drifts = np.maximum(np.searchsorted(t, t[rows] - 2 * DRIFT_SECONDS), first)
    is_far = sizes > REFLECTION
    is_lone = np.searchsorted(rows[is_far], drifts) == np.cumsum(is_far) - 1
    is_stray = is_far & (is_lone | ~is_homeward) & is_long & (not is_causal)
    starts_astray, ends_astray = (is_stray & (side < patience / 2) for side in (before, after))
    k, unexplained = 0, -1  # the row of the last far jump that was never undone
    while k < len(rows):
        wait = patience[k] if unexplained < first[k] else min(patience[k], t[rows[k]] - t[unexplained])
        stop = min(np.searchsorted(t, t[rows[k]] + wait, side="right"), last[k] + 1, *rows[k + _MOST :][:1])
        within = slice(k, k if is_homeward[k] else np.searchsorted(rows, stop))
        away = np.cumsum(jumps[:, within], axis=1)
        (homes,) = np.nonzero(squared(away) < np.maximum.accumulate(squared(away)) / 4)
        count = homes[0] if len(homes) else away.shape[1] * (is_causal or ends_astray[k])
        if count:
            edges = np.append(rows[within], stop)[: count + 1]
            found.away[:, edges[0] : edges[-1]] = np.repeat(away[:, :count], np.diff(edges), axis=1)
            found.returns[edges[0] : edges[-1]] = len(homes) > 0 and is_long[k]
        elif is_stray[k]:
            found.away[:, first[k] if starts_astray[k] else drifts[k] : rows[k]] = -jumps[:, [k]]
        if is_far[k] and not len(homes):
            unexplained = rows[k + max(count - 1, 0)]
        k += max(count + bool(len(homes)), 1)
    return found


def _are_homeward(readings: WeightedReadings, rows: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Which leaps go far towards where most fixes have lately been. Among many, the leap away may have been missed."""
    if not (sizes > FAR).any():
        return np.zeros(len(rows), bool)
    usual = np.array([recent_median(axis, readings.track, NEARBY_FIXES)[rows - 1] for axis in readings.y])
    was, now = (np.sqrt(squared(readings.y[:, each] - usual)) for each in (rows - 1, rows))
    return np.asarray(was > now + FAR)
