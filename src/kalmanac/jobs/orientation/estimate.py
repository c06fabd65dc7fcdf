"""`orientation`: check the readings, find the tilt, then the heading, and put them together at every row."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ... import notebook
from ...errors import DataError
from ...model.euler import euler_angles
from ...model.rotation import multiply
from ...tables.checks.imu import Trial, check_accel, check_gyro
from ...tables.imu import coarseness
from ...timeline.arrays import floats
from ...timeline.clock import Clock
from ..strapdown import integrate
from .heading import estimate_heading
from .strapdown import UNKNOWN, Steps, bridge, matrices, rotated, squared
from .tilt import estimate_tilt

LATENCY = 0.002  # s by which a gyro may trail its timestamps. No reading shows it, so it only widens `std`
LONGEST_GAP = 5.0  # s. A longer one hides no more, as this already hides everything
LARGEST = 1e12  # past any reading in any unit
_HEADER = ("row", "roll", "pitch", "yaw", "tilt std", "heading std")


@dataclass(frozen=True)
class Orientation:
    """An estimate for each row of the input, in the input's order."""

    quaternion: np.ndarray  # (T, 4) w, x, y, z, which turns the sensor's frame into east, north, up
    std: np.ndarray  # (T, 3) radians about east, north and up: two of tilt, then heading
    bias: np.ndarray  # (T, 3) rad/s, to subtract from the gyro
    bias_std: np.ndarray  # (T, 3)
    rest: np.ndarray  # (T,) whether the sensor was taken to be still

    @property
    def matrix(self) -> np.ndarray:
        """(T, 3, 3) rotation matrices from the sensor's frame to east, north, up."""
        return matrices(self.quaternion.T)

    @property
    def euler(self) -> np.ndarray:
        """(T, 3) roll, pitch and yaw in radians, for Rz(yaw) Ry(pitch) Rx(roll). Yaw runs from east towards north."""
        return euler_angles(self.quaternion)

    def _row(self, k: int) -> list[str]:
        angles, std = np.degrees(euler_angles(self.quaternion[[k]])[0]), np.degrees(self.std[k])
        return [str(k), *(f"{x:.2f}°" for x in angles), f"{np.hypot(*std[:2]):.2g}°", f"{std[2]:.2g}°"]

    def _summary(self) -> str:
        return f"{len(self.rest)} rows, {self.rest.mean():.0%} at rest"

    def __repr__(self) -> str:
        last = ", ".join(map(" ".join, zip(_HEADER[1:], self._row(-1)[1:], strict=True)))
        return f"Orientation({self._summary()}; last: {last})"

    def _repr_html_(self) -> str:
        return notebook.table(f"Orientation: {self._summary()}", _HEADER, len(self.rest), self._row)


def orientation(t: Any, gyro: Any, accel: Any, mag: Any = None, *, causal: bool = False) -> Orientation:
    """The orientation of an IMU at each row, with its uncertainty and the gyro's bias.

    `t` is (T,) seconds or datetimes, in any order. `gyro` (rad/s), `accel` (m/s², +9.8 upwards at rest) and `mag` (any
    unit) are (T, 3) on the same right-handed axes. A row with a NaN, or an all-zero `accel` or `mag`, is no reading.
    North is magnetic north; without `mag`, yaw starts at zero. With `causal`, no row depends on a later one.

    >>> still = km.orientation([0, 0.01], np.zeros((2, 3)), [[0, 9.81, 0]] * 2)
    >>> np.degrees(still.euler[-1]).round() + 0
    array([90.,  0.,  0.])
    """
    t = Clock().seconds(t, "t")
    if t.ndim != 1 or not len(t):
        raise DataError(f"t must have one time for each row, shape (T,), and at least one; it has shape {t.shape}")
    order = np.argsort(t, kind="stable")
    gyro, accel = _vectors(gyro, "gyro", order), _vectors(accel, "accel", order)
    mag = None if mag is None else _present(_vectors(mag, "mag", order))
    if np.isnan(squared(gyro)).all():
        raise DataError("gyro has no row with all three axes; orientation needs a gyro")
    found = _estimate(_elapsed(t[order]), gyro, _present(accel), mag, causal)
    back = np.argsort(order, kind="stable")
    return Orientation(*(values.take(back, axis=0) for values in found))


def _vectors(values: Any, name: str, order: np.ndarray) -> np.ndarray:
    array = floats(values, name)
    if array.shape != (len(order), 3):
        raise DataError(f"{name} must have x, y and z for each time, shape ({len(order)}, 3), not {array.shape}")
    if (wild := abs(array) > LARGEST).any():
        row = wild.any(axis=1).argmax()
        raise DataError(f"{name} is {array[wild][0]:g} at row {row}: use NaN for a reading that is missing")
    return array.take(order, axis=0)


def _present(vectors: np.ndarray) -> np.ndarray:
    return np.where(np.isnan(squared(vectors))[:, None], 0, vectors)


def _elapsed(t: np.ndarray) -> np.ndarray:
    """Seconds from the first row, with long gaps cut short."""
    spans = np.diff(t, prepend=t[0])
    if cause := coarseness(t):
        raise DataError(f"{cause}: give t in seconds, with their fractions")
    return np.asarray(t - t[0] - np.cumsum(np.maximum(spans - LONGEST_GAP, 0)))


def trial_of(t: np.ndarray, gyro: np.ndarray, accel: np.ndarray, mag: np.ndarray | None = None) -> Trial:
    """Sorted readings, as `orientation` takes them, made ready for the checks."""
    t = _elapsed(t)
    return Trial(t, bridge(t, gyro).turns, _present(accel), None if mag is None else _present(mag), _frames)


def _frames(turns: np.ndarray) -> np.ndarray:
    return matrices(integrate(turns))


def _estimate(
    t: np.ndarray, rates: np.ndarray, accel: np.ndarray, mag: np.ndarray | None, causal: bool
) -> tuple[np.ndarray, ...]:
    steps, gyro = Steps(t, causal), bridge(t, rates)
    trial = Trial(t, gyro.turns, accel, mag, _frames)
    check_accel(trial)
    check_gyro(trial, gyro.rate)
    tilt = estimate_tilt(steps, gyro, accel)

    bias, gain = steps.to_rows(tilt.bias), steps.to_rows(tilt.gain).reshape(-1, 3, 3)
    turned = integrate(gyro.turns - bias * steps.row_spans[:, None] - rotated(gain, gyro.turns))
    levelling = _levelling(rotated(matrices(turned[:, steps.ends]), tilt.up))
    quaternion = multiply(steps.to_rows(levelling.T).T, turned)
    quaternion /= np.linalg.norm(quaternion, axis=0)

    if mag is None:
        heading_var = np.cumsum(tilt.angle_var) + np.cumsum(np.sqrt(tilt.spin_var) * steps.spans) ** 2
    else:
        north, heading_var = estimate_heading(steps, matrices(quaternion), gyro.rate - bias, mag, tilt)
        half = steps.to_rows(north[:, None] / 2)[:, 0]
        quaternion = multiply([np.cos(half), 0 * half, 0 * half, np.sin(half)], quaternion)

    var = steps.to_rows(np.minimum(np.column_stack([tilt.var, tilt.var, heading_var]), UNKNOWN))
    var += (LATENCY * rotated(matrices(quaternion), gyro.rate)) ** 2
    lost = np.cumsum(gyro.lost)
    var += (lost - lost[steps.ends][steps.latest])[:, None]  # a gap that no step has yet taken in
    std = np.sqrt(np.minimum(var, UNKNOWN))
    return quaternion.T, std, bias, np.sqrt(steps.to_rows(tilt.bias_var)), tilt.still[steps.latest]


def _levelling(up: np.ndarray) -> np.ndarray:
    """Quaternions (4, N) that turn each of these unit vectors to z, never twisting about it, from a yaw of zero."""
    before = np.concatenate([up[:1], up[:-1]])
    axis = np.cross(up, before)
    angle = np.arctan2(np.sqrt(squared(axis)), np.sum(up * before, axis=1))
    parallel = squared(axis) < 1e-30  # then any axis across them will do
    axis[parallel] = np.cross(up[parallel], np.eye(3)[abs(up[parallel]).argmin(axis=1)])
    x, y, z = up[0]
    roll, pitch = np.arctan2(y, z) / 2, np.arctan2(-x, np.hypot(y, z)) / 2
    start = multiply([np.cos(pitch), 0, np.sin(pitch), 0], [np.cos(roll), np.sin(roll), 0, 0])
    return multiply(start, integrate(axis * (angle / np.sqrt(squared(axis)))[:, None]))
