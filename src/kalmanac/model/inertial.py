"""Strapdown inertial navigation: a motion that a gyro and an accelerometer drive."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..errors import ModelError
from .earth import STANDARD_GRAVITY, Earth
from .gaussian import Gaussian
from .rotation import Rotation
from .space import numbers


def strapdown(
    earth: Earth | None,
    position: np.ndarray,
    velocity: np.ndarray,
    attitude: Rotation,
    rate: np.ndarray,
    force: np.ndarray,
    dt: float,
) -> tuple[np.ndarray, Rotation]:
    """The change of velocity over a step, and the attitude after it. With no `earth`, the world is flat and still.

    The specific `force` acts in the body's frame as it is halfway through the step.
    """
    half_turn = Rotation.from_rotvec(rate * (dt / 2))
    halfway = attitude @ half_turn
    if earth is None:
        return (halfway @ force - np.array([0, 0, STANDARD_GRAVITY])) * dt, halfway @ half_turn
    half_spin = Rotation.from_rotvec(earth.spin * (-dt / 2))
    halfway = half_spin @ halfway
    fall = earth.gravity(position + velocity * (dt / 2)) - 2 * np.cross(earth.spin, velocity)
    return (halfway @ force + fall) * dt, half_spin @ halfway @ half_turn


class Inertial:
    """A body that carries an IMU, driven by the inputs `gyro` (rad/s) and `accel` (m/s², which at rest points up).

    Position and velocity are east, north and up, in metres. The noises are densities, in rad/s/√Hz and m/s²/√Hz, and
    the walks say how far each bias wanders in a second. With an `origin` of (lat, lon, height), the frame is fixed to
    the Earth there, and gravity and the Earth's rate are right at any distance. With none, it is flat and still.

    >>> motion = km.Inertial(gyro_noise=3e-4, accel_noise=5e-3)
    >>> pushed = motion(motion.State(), dt=2, gyro=np.zeros(3), accel=np.array([1, 0, 9.80665]))
    >>> pushed["position"].mean
    array([2., 0., 0.])
    """

    class State(NamedTuple):
        position: Any = (0.0, 0.0, 0.0)
        velocity: Any = (0.0, 0.0, 0.0)
        attitude: Rotation = Rotation()
        accel_bias: Any = (0.0, 0.0, 0.0)
        gyro_bias: Any = (0.0, 0.0, 0.0)

    def __init__(
        self,
        *,
        gyro_noise: float,
        accel_noise: float,
        gyro_walk: float = 0.0,
        accel_walk: float = 0.0,
        origin: Sequence[float] | None = None,
    ) -> None:
        self.gyro_noise, self.accel_noise = _deviation(gyro_noise, "gyro_noise"), _deviation(accel_noise, "accel_noise")
        self.gyro_walk, self.accel_walk = _deviation(gyro_walk, "gyro_walk"), _deviation(accel_walk, "accel_walk")
        self.origin, self.earth = None, None
        if origin is not None:
            place = numbers(origin, "origin")
            if place.shape != (3,) or not (abs(place[0]) <= 90 and np.isfinite(place).all()):
                raise ModelError(f"origin is (lat, lon, height) in degrees and metres, not {origin!r:.60}")
            self.origin, self.earth = tuple(place.tolist()), Earth.at(place[0], place[2])

    def __call__(self, state: Any, dt: float, gyro: np.ndarray, accel: np.ndarray) -> Gaussian:
        if getattr(state, "_fields", None) != self.State._fields or not isinstance(state.attitude, Rotation):
            fields = ", ".join(self.State._fields)
            raise ModelError(f"Inertial moves {fields}, in that order: give the prior's mean as motion.State(...)")
        if np.shape(gyro) != (3,) or np.shape(accel) != (3,):
            raise ModelError("Inertial takes three numbers for each row of gyro and accel: give each the shape (T, 3)")
        position, velocity, accel_bias, gyro_bias = (np.asarray(state[i]) for i in (0, 1, 3, 4))
        change, attitude = strapdown(
            self.earth, position, velocity, state.attitude, gyro - gyro_bias, accel - accel_bias, dt
        )
        moved = state._replace(
            position=position + (velocity + change / 2) * dt, velocity=velocity + change, attitude=attitude
        )
        push = self.accel_noise
        shocks = np.diag(np.array([push * dt / math.sqrt(12), push, self.gyro_noise, self.accel_walk, self.gyro_walk]))
        shocks[0, 1] = push * dt / 2
        return Gaussian(moved, factor=np.kron(shocks * np.sqrt(dt), np.eye(3)))

    def __repr__(self) -> str:
        names = "gyro_noise", "accel_noise", "gyro_walk", "accel_walk", "origin"
        return f"Inertial({', '.join(f'{name}={getattr(self, name)}' for name in names)})"


def _deviation(value: float, name: str) -> float:
    number = numbers(value, name)
    if number.ndim or (number.dtype == float and not 0 <= number < math.inf):
        raise ModelError(f"{name} must be one finite number that is not negative, not {value!r:.60}")
    return value
