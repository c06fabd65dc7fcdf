"""Which fixes are readings at all. Those that are merely poor are the filter's to weigh."""

import numpy as np

from ...tables.fixes import RECEIVER_ERROR
from ...tables.geodesy import to_metres
from ..repeats import HELD, WALKING, find_repeats
from ..smoothing.gps.excursions import find_excursions
from ..smoothing.gps.leaps import find_leaps
from ..smoothing.gps.model import REFLECTION, squared
from ..smoothing.gps.rounding import cell_of_degrees
from ..smoothing.gps.screening import are_cached, made_up
from ..smoothing.robust import WeightedReadings


def true_fixes(t: np.ndarray, lat: np.ndarray, lon: np.ndarray, stated: np.ndarray, causal: bool) -> np.ndarray:
    """Their rows. `stated` is the level error, or NaN.

    A repeated position is a logger holding the last fix, or a frozen receiver, unless the antenna was at rest.
    """
    fixes = WeightedReadings(t, to_metres(lat, lon), np.ones(len(t)), np.zeros(len(t), int))
    repeats = find_repeats(t, fixes.y)
    age = np.floor(repeats.age - HELD) + 1  # in seconds, of which the first may be the time between two fixes
    is_due = (np.diff(age, prepend=0) > 0) & (age > 0)
    is_filled = made_up(fixes, repeats, cell_of_degrees(lat, lon, fixes.track, causal), stated, causal)
    noise = np.fmax(stated, RECEIVER_ERROR)
    is_false = is_filled | are_cached(fixes, repeats, noise, causal)
    rows = np.flatnonzero((repeats.is_new | ((repeats.arrival < WALKING) & is_due)) & ~is_false)
    rows = rows[_stale_count(fixes.take(rows)) :]
    fixes = fixes.take(rows)
    return rows[squared(find_excursions(fixes, find_leaps(fixes, noise[rows]), causal).away) <= REFLECTION**2]


def _stale_count(fixes: WeightedReadings) -> int:
    """Of the first fixes, if they gave the last known place until one leapt from it. No result comes before that."""
    distances = np.sqrt(squared(fixes.y - fixes.y[:, :1]))
    left = int((distances > 0).argmax())
    wait = fixes.t[left] - fixes.t[left - 1]
    onward = np.sqrt(squared(np.diff(fixes.y[:, left : left + 2]))) / np.diff(fixes.t[left : left + 2]).clip(1e-3)
    return left * bool(distances[left] > REFLECTION + 2 * wait * onward.sum())
