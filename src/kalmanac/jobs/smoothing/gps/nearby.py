"""How a track's agility and noise vary along it, judged from the fixes near each row."""

import numpy as np

from ....tables.columns.times import usual_step
from ..batch import ends, starts, total
from ..robust import WeightedReadings

_ACTIVITY_ROWS, _ACTIVITY_PRIOR = 31, 3.0
_UNWATCHED = 0.1  # m/s in a second: the least agility in a gap


def _neighbours(readings: WeightedReadings, own_counts: bool) -> tuple[np.ndarray, np.ndarray]:
    """The times of the fixes in use before and after each row. A row's own fix counts as before, or not at all."""
    used = readings.weight > 0
    times, tracks = np.pad(readings.t[used], 1), np.pad(readings.track[used], 1, constant_values=-1)
    seen = np.cumsum(used)
    before, after = seen if own_counts else seen - used, seen + 1
    return (
        np.where(tracks[before] == readings.track, times[before], -np.inf),
        np.where(tracks[after] == readings.track, times[after], np.inf),
    )


def time_alone(readings: WeightedReadings) -> np.ndarray:
    """The seconds from each row to the nearest other fix in use."""
    before, after = _neighbours(readings, own_counts=False)
    return np.minimum(np.minimum(readings.t - before, after - readings.t), 1e9)


def in_gap(readings: WeightedReadings) -> np.ndarray:
    """Whether the step from each row lies in a stretch with no fix in use that is long for this log."""
    before, after = _neighbours(readings, own_counts=True)
    used = readings.weight > 0
    return after - before > max(10.0, 3 * usual_step(readings.t[used], readings.track[used]))


def wary_in_gaps(readings: WeightedReadings, agility: np.ndarray) -> np.ndarray:
    """Calm at both ends of a gap says nothing of its middle, so there the track is as lively as it is on the whole."""
    used, track = readings.weight > 0, readings.track
    overall = np.sqrt(total(used * agility**2, track) / total(used, track))
    return np.where(in_gap(readings), np.maximum(agility, np.maximum(overall, _UNWATCHED)), agility)


def local_agility(
    readings: WeightedReadings, velocity: np.ndarray, say: np.ndarray, typical: np.ndarray, agility: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The agility typical of each row's track, and that around the row: low when parked, high in corners.

    This is MacKay's update: the velocity changes (S, T) that were found, over the number of changes that the fixes
    had a say in.
    """
    track = readings.track
    changes = np.sum(np.diff(velocity) ** 2, axis=0) / readings.axes / np.maximum(np.diff(readings.t), 1e-9)
    found = np.append(changes, 0.0) * ~ends(track)
    gain = (total(found / agility**2, track) + _ACTIVITY_PRIOR) / (total(say, track) + _ACTIVITY_PRIOR)
    typical = np.maximum(typical * np.minimum(gain, np.sqrt(gain)), 0.01)  # unhurried, it sinks too slowly
    local = (_nearby(found, track) + _ACTIVITY_PRIOR * typical**2) / (_nearby(say, track) + _ACTIVITY_PRIOR)
    return typical, np.sqrt(local)


def local_noise(readings: WeightedReadings, fitted: np.ndarray, pull: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """How much noisier than usual the fixes are around each row, as in a street of towers. Also MacKay's update."""
    weight, track = readings.weight, readings.track
    found = np.sqrt(weight) * np.sum((readings.y - fitted) ** 2, axis=0) / readings.axes / noise
    free = (weight > 0) * np.maximum(1 - weight * pull, 0.0)
    ratio = (_nearby(found, track) + _ACTIVITY_PRIOR) / (_nearby(free, track) + _ACTIVITY_PRIOR)
    return np.sqrt(np.maximum(ratio, 0.5))


def _nearby(values: np.ndarray, track: np.ndarray) -> np.ndarray:
    """Sums over a triangular window, within each track."""
    window = np.bartlett(2 * _ACTIVITY_ROWS + 1)
    if track[0] == track[-1]:
        return np.convolve(values, window)[_ACTIVITY_ROWS:-_ACTIVITY_ROWS]
    spaced = np.arange(len(track)) + _ACTIVITY_ROWS * (np.cumsum(starts(track)) - 1)
    return np.convolve(np.bincount(spaced, values), window)[spaced + _ACTIVITY_ROWS]
