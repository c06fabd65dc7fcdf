"""Spells in which the fixes jump away from the track and later back: a reflection, a misplaced hotspot or a spoofer."""

import numpy as np

from ..batch import bounds
from ..robust import WeightedReadings
from .leaps import Leaps
from .model import DRIFT_SECONDS, squared

_LINGERING = 1.0  # s for which one may last for each metre of its jump, beyond what any reflection does


def displacements(readings: WeightedReadings, leaps: Leaps, is_causal: bool) -> np.ndarray:
    """How far (axes, T) each fix may have been carried off.

    With hindsight that takes a jump back. Until then, a jump is in doubt for as long as the track had lasted before it.
    """
    t = readings.t
    found = np.zeros(readings.y.shape)
    rows, jumps = leaps.rows, leaps.misses
    first, last = (each[rows] for each in bounds(readings.track))
    vouched = t[rows] - t[first] if is_causal else (t[last] - t[first]) / 2
    patience = np.minimum(2 * DRIFT_SECONDS + _LINGERING * np.sqrt(squared(jumps)), vouched)
    stops = np.minimum(np.searchsorted(t, t[rows] + patience, side="right"), last + 1)
    k = 0
    while k < len(rows):
        within = slice(k, np.searchsorted(rows, stops[k]))
        away = np.cumsum(jumps[:, within], axis=1)
        (homes,) = np.nonzero(squared(away) < np.maximum.accumulate(squared(away)) / 4)
        count = homes[0] if len(homes) else is_causal * away.shape[1]
        edges = np.append(rows[within], stops[k])[: count + 1]
        found[:, edges[0] : edges[-1]] = np.repeat(away[:, :count], np.diff(edges), axis=1)
        k += max(count + bool(len(homes)), 1)
    return found
