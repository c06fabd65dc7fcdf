"""`orientation`: check the readings, sum them into steps, run the model, and carry its answer to every row."""

from dataclasses import dataclass
from numbers import Real
from typing import Any, Literal

import numpy as np

from ... import notebook
from ...errors import DataError
from ...model.euler import euler_angles
from ...model.rotation import Rotation, multiply
from ...tables.checks.imu import check_accel, check_gyro
from ...tables.checks.imu_excerpt import ImuExcerpt
from ...tables.imu import coarseness
from ...timeline.arrays import floats
from ...timeline.clock import Clock
from ..hangs import without_hangs
from ..strapdown import integrate, matrices
from . import learning, rows
from .gyro import at_rest, bridge
from .steps import summed

LONGEST_GAP = 5.0  # s. A longer one hides no more, as this already hides everything
LARGEST = 1e12  # past any reading in any unit
_HEADER = ("row", "roll", "pitch", "yaw", "tilt std", "heading std")


@dataclass(frozen=True)
class Orientation:
    """An estimate for each row of the input, in the input's order."""

    quaternion: np.ndarray  # (T, 4) w, x, y, z, which turns the sensor's frame into the world's
    std: np.ndarray  # (T, 3) radians about the world's axes: two of tilt, then heading
    bias: np.ndarray  # (T, 3) rad/s, to subtract from the gyro
    bias_std: np.ndarray  # (T, 3)
    rest: np.ndarray  # (T,) whether the sensor was taken to be still

    @property
    def matrix(self) -> np.ndarray:
        """(T, 3, 3) rotation matrices from the sensor's frame to the world's."""
        return matrices(self.quaternion.T)

    @property
    def euler(self) -> np.ndarray:
        """(T, 3) roll, pitch and yaw in radians, for Rz(yaw) Ry(pitch) Rx(roll)."""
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


def orientation(
    t: Any,
    gyro: Any,
    accel: Any,
    mag: Any = None,
    *,
    causal: bool = False,
    frame: Literal["enu", "ned"] = "enu",
    declination: float = 0.0,
) -> Orientation:
    """The orientation of an IMU at each row, with its uncertainty and the gyro's bias.

    `t` is (T,) seconds or datetimes, in any order. `gyro` (rad/s), `accel` (m/s², +9.8 upwards at rest) and `mag` (any
    unit) are (T, 3) on the same right-handed axes. A row with a NaN, or an all-zero `accel` or `mag`, is no reading.
    With `causal`, no row depends on a later one.

    The world's `frame` is "enu" (east, north, up: yaw runs from east towards north) or "ned" (north, east, down: yaw is
    a compass heading). North is magnetic, unless you give the `declination` in degrees east of true north, as charts
    do. Without `mag`, yaw starts at zero.

    >>> still = km.orientation([0, 0.01], np.zeros((2, 3)), [[0, 9.81, 0]] * 2)
    >>> np.degrees(still.euler[-1]).round() + 0
    array([90.,  0.,  0.])
    """
    t = Clock().seconds(t, "t")
    if t.ndim != 1 or not len(t):
        raise DataError(f"t must have one time for each row, shape (T,), and at least one; it has shape {t.shape}")
    world = _world(frame, declination, mag is not None)
    order = slice(None) if (t[1:] >= t[:-1]).all() else np.argsort(t, kind="stable")
    gyro, accel = _vectors(gyro, "gyro", len(t), order), _vectors(accel, "accel", len(t), order)
    gyro, accel, *fields = without_hangs(gyro, accel, *([] if mag is None else [_vectors(mag, "mag", len(t), order)]))
    mag = _present(fields[0]) if fields else None
    if np.isnan(gyro[0]).any() and _is_missing(gyro).all():
        raise DataError("gyro has no row with all three axes; orientation needs a gyro")
    found = _estimate(_elapsed(t[order]), gyro, _present(accel), mag, causal, world)
    back = order if isinstance(order, slice) else np.argsort(order)
    return Orientation(*(values[back] for values in found))


def _vectors(values: Any, name: str, count: int, order: np.ndarray | slice) -> np.ndarray:
    array = floats(values, name)
    if array.shape != (count, 3):
        raise DataError(f"{name} must have x, y and z for each time, shape ({count}, 3), not {array.shape}")
    if max(np.fmax.reduce(array, axis=None), -np.fmin.reduce(array, axis=None)) > LARGEST:
        wild = abs(array) > LARGEST
        row = wild.any(axis=1).argmax()
        raise DataError(f"{name} is {array[wild][0]:g} at row {row}: use NaN for a reading that is missing")
    return np.ascontiguousarray(array[order])


def _is_missing(vectors: np.ndarray) -> np.ndarray:
    return np.isnan(np.einsum("ti,ti->t", vectors, vectors))


def _present(vectors: np.ndarray) -> np.ndarray:
    return np.where(_is_missing(vectors)[:, None], 0, vectors) if np.isnan(vectors).any() else vectors


def _elapsed(t: np.ndarray) -> np.ndarray:
    """Seconds from the first row, with long gaps cut short."""
    spans = np.diff(t, prepend=t[0])
    if cause := coarseness(t):
        raise DataError(f"{cause}: give t in seconds, with their fractions")
    return np.asarray(t - t[0] - np.cumsum(np.maximum(spans - LONGEST_GAP, 0)))


def _world(frame: str, declination: float, has_mag: bool) -> np.ndarray:
    """The quaternion from magnetic east, north, up to the frame that was asked for."""
    if frame not in ("enu", "ned"):
        raise DataError(f'frame must be "enu" (east, north, up) or "ned" (north, east, down), not {frame!r}')
    if not isinstance(declination, Real) or not abs(declination) <= 180:
        raise DataError(f"declination must be degrees east of true north, from -180 to 180, not {declination!r}")
    if declination and not has_mag:
        raise DataError("a declination needs a magnetometer, as without one yaw starts at zero: leave it out")
    true = Rotation.from_euler(0, 0, -np.radians(declination))
    return (true if frame == "enu" else Rotation.from_euler(np.pi, 0, np.pi / 2 * has_mag) @ true).quaternion


def excerpt_of(t: np.ndarray, gyro: np.ndarray, accel: np.ndarray, mag: np.ndarray | None = None) -> ImuExcerpt:
    """Sorted readings, as `orientation` takes them, made ready for the checks."""
    t = _elapsed(t)
    turns = bridge(t, np.ascontiguousarray(gyro, float)).turns
    return ImuExcerpt(t, turns, _present(accel), None if mag is None else _present(mag), _frames)


def _frames(turns: np.ndarray) -> np.ndarray:
    return matrices(integrate(turns))


def _estimate(
    t: np.ndarray, rates: np.ndarray, accel: np.ndarray, mag: np.ndarray | None, causal: bool, world: np.ndarray
) -> tuple[np.ndarray, ...]:
    gyro = bridge(t, rates)
    excerpt = ImuExcerpt(t, gyro.turns, accel, mag, _frames)
    check_accel(excerpt)
    check_gyro(excerpt, gyro.rate)

    frames = integrate(gyro.turns).T
    is_still = at_rest(t, gyro, accel)
    steps = summed(t, frames, gyro, accel, np.zeros_like(accel) if mag is None else mag, causal)
    belief = learning.estimate(steps, is_still[steps.ends], accel[0], causal)
    found = rows.anchors(steps, belief, causal)
    found = rows.unaided(steps, belief, found) if mag is None else found
    found = found._replace(to_world=multiply(world, found.to_world))

    quaternion, std = rows.at_rows(t, frames, gyro, steps, belief.calibration, found, causal)
    bias = belief.calibration[:, :3]
    bias_std = np.sqrt(np.einsum("tii->ti", belief.cov)[:, learning.BIAS])
    lengths = np.diff(steps.ends, append=len(t))
    return quaternion, std, bias.repeat(lengths, axis=0), bias_std.repeat(lengths, axis=0), is_still
