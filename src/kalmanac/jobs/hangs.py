"""An IMU that hangs, while its logger repeats the last readings or a program draws a line.

No row is judged by a later one.
"""

from collections.abc import Iterator

import numpy as np

MISSED = 5  # usual intervals, past which the time between two readings is a gap
RECENT = 16  # readings, which show how long one is usually held, and whether they are noisy
LEAST_NOISE = 1e-4  # rad/s
SMOOTH = 0.01  # of the change from row to row. A gyro that is no rougher than this is simulated, and may well be steady
MOVED = 0.5  # m/s², by which the force on a body at rest does not change
INTERPOLATED = 0.02  # of the usual roughness. Rows that are smoother than this were filled in by a program
DEAD_BAND = 0.035  # rad/s, within which some gyros give one value for as long as they rest


def without_hangs(gyro: np.ndarray, accel: np.ndarray, *others: np.ndarray) -> list[np.ndarray]:
    """Each is (T, 3). A gyro that hangs is NaN, and so is each sensor for as long as it hangs with it."""
    sensors = [gyro, accel, *others]
    if not (spells := list(_spells(gyro))):
        return sensors
    straights, sensors = [_is_straight(each) for each in sensors], [each.copy() for each in sensors]
    for first, overdue, end in spells:
        # The first row of a sensor may be from before the hang, and the next two then bend.
        ends = [first + 3 + int(np.append(each[first + 3 : end], False).argmin()) for each in straights]
        is_turning, was_turning = np.linalg.norm(gyro[[first, first - 1]], axis=1) > DEAD_BAND
        ends[0] = end if is_turning or (gyro[end - 1] != gyro[first]).any() else ends[1]
        for each, own in zip(sensors, ends, strict=True):
            each[overdue : min(own, ends[0])] = np.nan
        if was_turning:  # it fell silent in mid-turn, or else the body was put down
            sensors[0][max(overdue, first + _steady(accel[first:end])) : end] = np.nan
    return sensors


def _spells(gyro: np.ndarray) -> Iterator[tuple[int, int, int]]:
    """In which a noisy gyro runs straight: the first row, that at which a new reading is overdue, and the end."""
    firsts = np.flatnonzero(~_is_straight(gyro))
    lengths = np.diff(firsts, append=len(gyro))
    runs = RECENT + np.flatnonzero(lengths[RECENT:] > MISSED)
    before = runs[:, None] - np.arange(RECENT, 0, -1)
    allowed = MISSED * lengths[before].max(axis=1)
    for k in np.flatnonzero(lengths[runs] > allowed):
        first = firsts[runs[k]]
        recent = gyro[firsts[before[k, 0]] : first]
        recent = recent[np.r_[True, np.diff(recent, axis=0).any(axis=1)]][-RECENT:]
        change, roughness = (np.median(np.linalg.norm(np.diff(recent, n, axis=0), axis=1)) for n in (1, 4))
        if roughness / 70**0.5 > max(LEAST_NOISE, SMOOTH * change):  # by which a fourth difference magnifies noise
            yield first, first + allowed[k], first + lengths[runs[k]]


def _is_straight(readings: np.ndarray) -> np.ndarray:
    """Whether each row repeats the last, or goes on as the last two did. Noise, however faint, bends as it changes."""
    steps = np.diff(readings, axis=0, prepend=np.nan)
    changes, bends = (abs(x) @ np.ones(3) for x in (steps, np.diff(steps, axis=0, prepend=np.nan)))
    usual = np.nancumsum(bends) / np.arange(1, len(bends) + 1)
    return np.asarray((bends < np.minimum(INTERPOLATED * usual, changes / 8)) | (changes == 0))


def _steady(accel: np.ndarray) -> int:
    """For how many rows the force stays where it settled, once any knock has rung out."""
    (rows,) = np.nonzero(np.linalg.norm(accel, axis=1) > 0)
    blocks = accel[rows[: len(rows) // RECENT * RECENT]].reshape(-1, RECENT, 3)[1:]
    forces = np.median(blocks, axis=1)
    (moved,) = np.nonzero(np.linalg.norm(forces - forces[:1], axis=1) > MOVED)
    return int(rows[(moved[0] + 2) * RECENT - 1]) if len(moved) else len(accel)
