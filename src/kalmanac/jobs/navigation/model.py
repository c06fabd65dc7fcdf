"""GNSS and an IMU on any vehicle, as an ordinary model. Whatever is learnt from the log comes in as an input."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ...model.earth import STANDARD_GRAVITY, Earth
from ...model.gaussian import Gaussian
from ...model.inertial import strapdown
from ...model.model import ModelFunction
from ...model.rotation import Rotation
from ...model.student import StudentT

GYRO_WALK = 2e-5  # rad/s in a second, by which a MEMS gyro's bias wanders
ACCEL_WALK = 5e-4  # m/s², likewise
# Of an IMU that is upset: its biases step, or it misses a turn.
UPSET_GYRO_WALK, UPSET_ACCEL_WALK, UPSET_TURN = 100 * GYRO_WALK, 60 * ACCEL_WALK, 0.02
CLOCK_WALK = 5e-4  # s, likewise. Two crystals drift apart by some 30 ms an hour
DRIFT_MEMORY = 6.0  # s for which a receiver's error keeps moving one way, as its own filter smooths it
FIX_TAILS = 5.0  # degrees of freedom
WHEEL_ERROR = 0.1  # m/s
TREMOR = 0.02  # m/s, of a vehicle that stands


class Vehicle(NamedTuple):
    position: np.ndarray  # of the antenna, on the receiver's clock, so that a fix is linear in it
    velocity: np.ndarray  # of the IMU, on its own clock: see `world_velocity`
    view: Rotation  # from the world to the IMU: see `attitude_of`
    accel_bias: np.ndarray
    gyro_bias: np.ndarray
    fix_bias: np.ndarray  # the receiver's slow error
    fix_drift: np.ndarray  # its rate, in deviations
    clock: float  # s by which the IMU's rows are later than they are taken to be
    slopes: np.ndarray  # of the direction of travel, to the left of the forward axis and above it
    lever_arm: np.ndarray  # from the IMU to the antenna
    lag: float  # s, of the receiver's velocity behind its position
    axle: float  # m forward to the point that does not slip
    wheel_scale: float
    gyro_scale: np.ndarray  # the gyro's error for each unit of turn about the vehicle's up


_ZERO = np.zeros(3)
NOTHING = Vehicle(_ZERO, _ZERO, Rotation(), _ZERO, _ZERO, _ZERO, _ZERO, 0.0, _ZERO[:2], _ZERO, 0.0, 0.0, 0.0, _ZERO)
REVERSING = ("velocity", "gyro_bias", "fix_drift", "clock", "lag")  # the fields that change sign with time
SPREAD = {  # one deviation at the start. Those of the position, the attitude and the receiver depend on the log
    "velocity": 3.0,
    "accel_bias": 0.2,
    "gyro_bias": 0.02,
    "fix_drift": 1.0,
    "clock": 0.2,
    "slopes": 0.1,
    "lever_arm": 0.7,
    "lag": 0.1,
    "axle": 1.5,
    "wheel_scale": 0.03,
    "gyro_scale": 0.01,
}


def attitude_of(x: Vehicle) -> Rotation:
    """The state holds the inverse, whose error is on the world's axes.

    On the body's, each correction of the tilt would turn the vertical, and so seem to tell of the yaw.
    """
    return x.view.inv()


def world_velocity(x: Vehicle, rolls: float) -> np.ndarray:
    """A vehicle that `rolls` keeps it in its own frame, where no slip is linear and cannot invent a heading."""
    return rolls * (attitude_of(x) @ x.velocity) + (1 - rolls) * x.velocity


def true_rate(x: Vehicle, gyro: np.ndarray, axes: np.ndarray) -> np.ndarray:
    return gyro - x.gyro_bias - x.gyro_scale * (gyro @ axes[2])


def motion(
    x: Vehicle,
    dt: float,
    gyro: np.ndarray,
    accel: np.ndarray,
    gyro_noise: np.ndarray,
    accel_noise: np.ndarray,
    fix_kept: np.ndarray,
    fix_walk: np.ndarray,
    fix_pace: np.ndarray,
    misled: np.ndarray,
    axes: np.ndarray,
    earth: np.ndarray,
    rolls: float,
    clock_walk: float,
    slope_walk: np.ndarray,
    upset: float,
) -> Gaussian:
    """The noises are factors of spectral densities, in the body's frame. `axes` are forward, left and up there."""
    velocity = world_velocity(x, rolls)
    force = accel - x.accel_bias
    change, attitude = strapdown(
        Earth(*earth), x.position, velocity, attitude_of(x), true_rate(x, gyro, axes), force, dt
    )
    swing = attitude @ x.lever_arm - attitude_of(x) @ x.lever_arm
    position = x.position + (velocity + change / 2) * dt + x.clock * change + swing
    velocity = rolls * (attitude.inv() @ (velocity + change)) + (1 - rolls) * (velocity + change)
    moved = x._replace(position=position, velocity=velocity, view=attitude.inv())
    fix_bias = fix_kept * x.fix_bias + fix_pace * x.fix_drift * dt
    moved = moved._replace(fix_bias=fix_bias, fix_drift=x.fix_drift * np.exp(-dt / DRIFT_MEMORY))

    shocks = np.zeros((33, 24), object)
    push = attitude @ accel_noise
    shocks[0:3, 0:3] = push * (dt / 2)
    shocks[3:6, 0:3] = rolls * accel_noise + (1 - rolls) * push
    shocks[3:6, 3:6] = rolls * np.column_stack([np.cross(velocity, column) for column in gyro_noise.T])
    shocks[6:9, 3:6] = -(attitude @ gyro_noise)
    receiver = [*fix_walk / np.sqrt(dt), *[np.sqrt(2 / DRIFT_MEMORY)] * 3]
    biases = [ACCEL_WALK + upset * UPSET_ACCEL_WALK] * 3 + [GYRO_WALK + upset * UPSET_GYRO_WALK] * 3
    walks = [*biases, *receiver, clock_walk, *slope_walk]
    shocks[9:24, 6:21] = np.diag(np.array(walks, object))
    shocks[0:3, 21:24] = np.diag(misled / np.sqrt(dt))
    shocks[15:18, 21:24] = -shocks[0:3, 21:24]
    return Gaussian(moved, factor=shocks * np.sqrt(dt))


def fix(
    x: Vehicle,
    last_gyro: np.ndarray,
    last_accel: np.ndarray,
    level: np.ndarray,
    fix_noise: np.ndarray,
    axes: np.ndarray,
    rolls: float,
) -> StudentT:
    """The antenna's position and velocity, on the `level` axes of the place."""
    acceleration = level @ (attitude_of(x) @ (last_accel - x.accel_bias)) - np.array([0, 0, STANDARD_GRAVITY])
    velocity = world_velocity(x, rolls) + attitude_of(x) @ np.cross(true_rate(x, last_gyro, axes), x.lever_arm)
    expected = [*level @ x.position + x.fix_bias, *level @ velocity + (x.clock - x.lag) * acceleration]
    return StudentT(expected, scale=fix_noise, df=FIX_TAILS)


def wheels(x: Vehicle, last_gyro: np.ndarray, axes: np.ndarray, slip: float) -> Gaussian:
    """A vehicle that rolls: its speed, with no sign, and how it slips to the side and upward, which read zero."""
    (forward, left, up), turn = axes @ x.velocity, axes[2] @ true_rate(x, last_gyro, axes)
    expected = [
        (1 + x.wheel_scale) * abs(forward) * np.sqrt(1 + x.slopes @ x.slopes),
        left - x.slopes[0] * forward + x.axle * turn,
        up - x.slopes[1] * forward,
    ]
    return Gaussian(expected, std=[WHEEL_ERROR, slip, slip])


def rest(x: Vehicle, earth: np.ndarray, creep: float, shake: float) -> Gaussian:
    """The velocity, which reads zero, and the gyro, while the IMU is steady. Faster than a `creep` is a cruise."""
    doubt = np.where(x.velocity @ x.velocity < creep * creep, 1.0, 1e6)
    expected = [*x.velocity, *x.gyro_bias + x.view @ Earth(*earth).spin]
    return Gaussian(expected, std=doubt * np.array([TREMOR, TREMOR, TREMOR, shake, shake, shake]))


SENSORS: dict[str, ModelFunction] = {"fix": fix, "wheels": wheels, "rest": rest}
