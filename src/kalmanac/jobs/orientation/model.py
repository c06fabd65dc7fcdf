"""An IMU on any body, as an ordinary model. Whatever is learnt from the recording comes in as an input.

It lives in the frame that the raw gyro integrates to. Gravity and the Earth's field drift there only as fast as the
gyro errs. They are plain vectors, so the model is nearly linear, converges from any start, and holds no yaw that a
filter could imagine that it knew. Fields are in units of the Earth's, and a variance is that of one axis.
"""

from typing import NamedTuple

import numpy as np

from ...model.gaussian import Gaussian
from ...model.model import Model
from ...model.rotation import Rotation
from ...tables.checks.imu import GRAVITY

# A consumer MEMS gyro.
RAW_BIAS = 0.08  # rad/s, if it was never calibrated
BIAS_WALK = 4e-5  # rad/s/√s
GAIN = 0.001  # error of scale and alignment
REST_NOISE = 3e-4  # rad/√s

# The body.
CRUISE = 10.0  # m/s
TREMOR = 0.06  # m/√s: the least by which it strays from its cruise
SWAY_TIME = 1.0  # s for which its usual sway keeps a direction
LURCH_TIME = 0.2  # s, likewise for the present one
SURGE = 0.06  # m/s/√s: the least by which its velocity changes for good
SURGE_TIME = 10.0  # s in which a departure from the cruise becomes such a change

# The magnetometer.
MAG_NOISE = 0.013  # √s, with the fine grain of the field that a moving sensor sweeps through
LAG = 0.02  # s by which it may trail the gyro
SPIKE_TIME = 0.045  # s for which one reading's misfit lasts
STRAY_TIME = 0.22  # s, likewise for the usual misfit
DISTORTION_TIME = 0.5  # s, likewise for a field of the wrong strength or dip
OFFSET = 0.002  # what the best calibration leaves
OFFSET_TIME = 14.0  # s in which an offset is forgotten, unless the readings keep showing it
OFFSET_CHURN = 0.5  # the share of its square that is new by then
MAGNET = 0.18  # a misfit beyond this is a magnet that came or went
MAGNET_TIME = 2.0  # s that it takes to do so


class Sensed(NamedTuple):
    gravity: np.ndarray  # as the accelerometer feels it: upwards
    earth: np.ndarray  # its magnetic field
    bias: np.ndarray  # of the gyro
    velocity: np.ndarray  # less the cruise
    offset: np.ndarray  # a field that turns with the body
    cruise: np.ndarray  # a velocity that turns with the body, as a car's, a plane's or a walker's does
    lag: float
    gain: np.ndarray  # the gyro's error, 3 × 3 by rows


def _power(vector: np.ndarray) -> float:
    return vector @ vector / 3


def _without_slope(value: np.ndarray) -> np.ndarray:
    return np.round(value * 1e15) / 1e15


def _field(x: Sensed, axes: np.ndarray) -> np.ndarray:
    return np.asarray(x.earth + axes[:, :3] @ x.offset + axes[:, 3] * x.lag)


def motion(
    x: Sensed,
    dt: float,
    felt: float,
    push: np.ndarray,
    lever: np.ndarray,
    noise: np.ndarray,
    frames: np.ndarray,
    next_field: np.ndarray,
    next_axes: np.ndarray,
    has_field: float,
    surge: float,
    earth_walk: float,
) -> Gaussian:
    """From one step's mean to the next's, given what the `Integrals` gain and both steps' `frames`.

    `noise` is a factor. `surge` and `earth_walk` are variances that the velocity and the Earth's field gain a second.
    """
    drift = lever @ np.concatenate([x.bias, x.gain])
    turn, hold = Rotation.from_rotvec(drift), np.exp(-dt / OFFSET_TIME)
    gravity, earth = turn @ x.gravity, turn @ x.earth
    before, after = frames[0] @ x.cruise, frames[1] @ x.cruise
    # A slope here would let a wrong cruise pass for a bias about the vertical, which nothing else may check.
    veer = after - before - np.cross(_without_slope(drift), (before + after) / 2)
    velocity = x.velocity + push - felt * ((x.gravity + gravity) / 2 + veer / dt)
    moved = x._replace(gravity=gravity, earth=earth, velocity=velocity, offset=hold * x.offset)

    misfit = has_field * _power(next_field - _field(moved, next_axes))
    magnet = misfit**2 / (misfit + MAGNET**2)
    bend = np.sum(noise * noise) ** 2 / 2  # a large turn takes a vector off its tangent plane
    unfelt = GRAVITY**2 * (bend * dt**2 + (dt - felt) ** 2)
    walks = [
        GRAVITY**2 * bend,
        bend + earth_walk * dt,
        BIAS_WALK**2 * dt,
        (SURGE**2 + surge + _power(velocity) / SURGE_TIME) * dt + unfelt,
        (1 - hold**2) * (OFFSET**2 + OFFSET_CHURN * _power(x.offset)) + magnet * dt / MAGNET_TIME,
    ]
    shocks = np.zeros((28, 18), object)
    for first, vector in ((0, gravity), (3, earth), (9, after - gravity * felt / 2)):
        shocks[first : first + 3, :3] = np.column_stack([np.cross(column, vector) for column in noise.T])
    shocks[:15, 3:] = np.diag(np.repeat(np.sqrt(np.array(walks, object)), 3))
    return Gaussian(moved, factor=shocks)


def keeps_pace(x: Sensed, span: float, sway: float) -> Gaussian:
    """Read as zero: a weak pull that lets the body move, but not fall sideways for ever."""
    return Gaussian(x.velocity, var=(TREMOR**2 + SWAY_TIME * sway + LURCH_TIME * _power(x.velocity)) / span)


def magnetometer(
    x: Sensed, span: float, field: np.ndarray, axes: np.ndarray, stray: float, distortion: float
) -> Gaussian:
    """A reading counts for less the further it is from the expected one, now and usually."""
    expected = _field(x, axes)
    disturbance = SPIKE_TIME * _power(field - expected) + STRAY_TIME * stray + DISTORTION_TIME * distortion
    return Gaussian(expected, var=(MAG_NOISE**2 + disturbance) / span)


def rest(x: Sensed, span: float, rate: np.ndarray) -> Gaussian:
    """A still gyro reads its bias. Once that is known, a slow turn is too far from it to count."""
    return Gaussian(x.bias, var=REST_NOISE**2 / span + (rate - x.bias) @ (rate - x.bias))


def model(gravity: np.ndarray, earth: np.ndarray, offset_std: float) -> Model:
    """Given first guesses, which count for next to nothing."""
    zero = np.zeros(3)
    mean = Sensed(gravity, earth, zero, zero, zero, zero, 0.0, np.zeros(9))
    spread = np.repeat([2 * GRAVITY, 2, RAW_BIAS, 1, offset_std, CRUISE, LAG, GAIN], [np.size(part) for part in mean])
    return Model(Gaussian(mean, std=spread), motion, {"pace": keeps_pace, "mag": magnetometer, "rest": rest})
