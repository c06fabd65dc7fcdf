"""Which fixes are readings at all. Those that are merely poor are the filter's to weigh."""

import numpy as np

from ...tables.geodesy import to_metres
from ..repeats import HELD, WALKING, find_repeats
from ..smoothing.gps.model import REFLECTION, squared
from ..smoothing.gps.rounding import cell_of_degrees
from ..smoothing.gps.screening import screen
from ..smoothing.robust import WeightedReadings


def true_fixes(
    t: np.ndarray, lat: np.ndarray, lon: np.ndarray, stated: np.ndarray, causal: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Their rows, and which of those are far astray. `stated` is the level error, or NaN.

    With an IMU to carry the route, more is left out than from a track: any repeat on the move, and any far excursion.
    """
    track = np.zeros(len(t), int)
    fixes = WeightedReadings(t, to_metres(lat, lon), np.ones(len(t)), track)
    rows = np.arange(_stale_count(fixes), len(t))
    cell = cell_of_degrees(lat, lon, track, causal)[rows]
    kept, _, _, away, _ = screen(fixes.take(rows), stated[rows], np.zeros(len(rows)), cell, causal)
    rows = rows[kept]

    repeats = find_repeats(t, fixes.y)
    age = np.floor(repeats.age - HELD) + 1  # in seconds, of which the first may be the time between two fixes
    is_due = (np.diff(age, prepend=0) > 0) & (age > 0)
    is_fresh = (repeats.is_new | ((repeats.arrival < WALKING) & is_due))[rows]
    return rows[is_fresh], squared(away[:, is_fresh]) > REFLECTION**2


def _stale_count(fixes: WeightedReadings) -> int:
    """Of the first fixes, if they gave the last known place until one leapt from it. No result comes before that."""
    distances = np.sqrt(squared(fixes.y - fixes.y[:, :1]))
    left = int((distances > 0).argmax())
    wait = fixes.t[left] - fixes.t[left - 1]
    onward = np.sqrt(squared(np.diff(fixes.y[:, left : left + 2]))) / np.diff(fixes.t[left : left + 2]).clip(1e-3)
    return left * bool(distances[left] > REFLECTION + 2 * wait * onward.sum())
