"""An IMU on any body, as an ordinary model. Whatever is learnt from the recording comes in as an input.

It lives in the frame that the raw gyro integrates to. Gravity and the Earth's field drift there only as fast as the
gyro errs. They are plain vectors, so the model is nearly linear, converges from any start, and holds no yaw that a
filter could imagine that it knew. Fields are in units of the Earth's, and a variance is that of one axis.
"""

from typing import NamedTuple

import numpy as np

from ...model.earth import STANDARD_GRAVITY as GRAVITY
from ...model.gaussian import Gaussian
from ...model.model import Model
from ...model.rotation import Rotation
from ..strapdown import cross

# A consumer MEMS gyro.
RAW_BIAS = 0.08  # rad/s, if it was never calibrated
HELD_BIAS = 0.003  # rad/s allowed about the vertical until something can show it, lest a car's pushes pass for it
BIAS_WALK = 4e-5  # rad/s/√s
WARMING = 2e-4  # rad/s/√s more at first, as a log often starts when the sensor is switched on
WARM_TIME = 100.0  # s
RAW_SCALE = 0.01  # its error of scale, if it was never calibrated
SKEW = 0.001  # rad between its axes and the accelerometer's, and the error of scale that calibration leaves
REST_NOISE = 3e-4  # rad/√s

# The body.
CRUISE = 60.0  # m/s
SPEED_WALK = 0.03  # /√s: the share by which that changes
TREMOR = 0.03  # m/√s: the least by which it strays from its cruise
SWAY_TIME = 1.0  # s for which its usual sway keeps a direction, and so does a distortion that it moves through
LURCH_TIME = 0.2  # s, likewise for the present one
SURGE_TIME = 8.0  # s in which a departure from the cruise becomes a lasting change of velocity

# The magnetometer.
MAG_NOISE = 0.02  # √s, with the fine grain of the field that a moving sensor sweeps through
LAG = 0.02  # s by which it may trail the gyro
OFFSET_TIME = 8.5  # s in which an offset is forgotten, unless the readings keep showing it
IRON = 0.06  # the offset that an ordinary calibration leaves. A misfit beyond it is a magnet that came or went


class Sensed(NamedTuple):
    gravity: np.ndarray  # as the accelerometer feels it: upwards
    earth: np.ndarray  # its magnetic field
    bias: np.ndarray  # of the gyro
    velocity: np.ndarray  # less the cruise
    offset: np.ndarray  # a field that turns with the body
    cruise: np.ndarray  # a velocity that turns with the body, as a car's, a plane's or a walker's does
    lag: float
    gain: np.ndarray  # the gyro's error, 3 × 3 by rows
    iron: np.ndarray  # an offset that never changes


def _power(vector: np.ndarray) -> float:
    return vector @ vector / 3


def _without_slope(value: np.ndarray) -> np.ndarray:
    return np.round(value * 1e15) / 1e15


def _field(x: Sensed, axes: np.ndarray) -> np.ndarray:
    return np.asarray(x.earth + axes[:, :3] @ (x.offset + x.iron) + x.lag * cross(axes[:, 3], x.earth))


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
    warming: float,
    mistaken: np.ndarray,
    release: np.ndarray,
) -> Gaussian:
    """From one step's mean to the next's, given what the `StepIntegrals` gain and both steps' `frames`.

    `noise` is a factor. `surge`, `earth_walk` and `warming` are variances that the velocity, the Earth's field and the
    bias gain a second. `release` is the deviation that the bias gains in the step that first can show it, and
    `mistaken` is a push that proves to have been taken for gravity.
    """
    drift = lever @ np.concatenate([x.bias, x.gain])
    turn = Rotation.from_rotvec(drift)
    hold = np.exp(-dt / OFFSET_TIME)
    gravity, earth = turn @ x.gravity, turn @ x.earth
    before, after = frames[0] @ x.cruise, frames[1] @ x.cruise
    # A slope here lets a wrong cruise pass for a bias about the vertical, so it needs the field to check that.
    false_turn = has_field * drift + (1 - has_field) * _without_slope(drift)
    veer = after - before - cross(false_turn, (before + after) / 2)
    velocity = x.velocity + push - felt * ((x.gravity + gravity) / 2 + veer / dt)
    moved = x._replace(gravity=gravity, earth=earth, velocity=velocity, offset=hold * x.offset)

    misfit = has_field * _power(next_field - _field(moved, next_axes))
    magnet = misfit**2 / (misfit + IRON**2)
    bend = np.sum(noise * noise) ** 2 / 2  # a large turn takes a vector off its tangent plane
    unfelt = GRAVITY**2 * (bend * dt**2 + (dt - felt) ** 2)
    walks = [
        GRAVITY**2 * bend,
        bend + earth_walk * dt,
        (BIAS_WALK**2 + warming) * dt,
        (surge + _power(velocity) / SURGE_TIME) * dt + unfelt,
        (1 - hold**2) * (_power(x.offset) + magnet / 2),
    ]
    shocks = np.zeros((31, 21), object)
    for first, vector in ((0, gravity), (3, earth), (9, after - gravity * felt / 2)):
        shocks[first : first + 3, :3] = np.column_stack([cross(column, vector) for column in noise.T])
    shocks[6:9, 3] = release
    shocks[np.r_[9:12, 15:18], 4] = np.r_[-after, x.cruise] * SPEED_WALK * np.sqrt(dt)  # the cruise takes it over
    shocks[:3, 5] = mistaken
    shocks[:15, 6:] = np.diag(np.repeat(np.sqrt(np.array(walks, object)), 3))
    return Gaussian(moved, factor=shocks)


def keeps_pace(x: Sensed, span: float, sway: float) -> Gaussian:
    """Read as zero: a weak pull that lets the body move, but not fall sideways for ever."""
    return Gaussian(x.velocity, var=(TREMOR**2 + SWAY_TIME * sway + LURCH_TIME * _power(x.velocity)) / span)


def magnetometer(x: Sensed, span: float, axes: np.ndarray, distortion: float) -> Gaussian:
    """A reading counts for less the odder the field's strength and dip are, and have been."""
    return Gaussian(_field(x, axes), var=(MAG_NOISE**2 + SWAY_TIME * distortion) / span)


def rest(x: Sensed, span: float, rate: np.ndarray, wander: np.ndarray, rocking: np.ndarray) -> Gaussian:
    """A still gyro reads its bias. Once that is known, a slow turn is too far from it to count.

    `wander` is the deviation of a turn about the vertical that the body may be making all the same, and
    `rocking` that about each of its own axes.
    """
    noise = np.sqrt(REST_NOISE**2 / span + (rate - x.bias) @ (rate - x.bias))
    return Gaussian(x.bias, factor=np.column_stack([np.diag(noise + rocking), wander]))


def model(gravity: np.ndarray, earth: np.ndarray, is_held: bool, offset_std: float, iron_std: float) -> Model:
    """Given first guesses of gravity and the field, which count for next to nothing, and whether to hold the bias."""
    zero = np.zeros(3)
    mean = Sensed(gravity, earth, zero, zero, zero, zero, 0.0, np.zeros(9), zero)
    gain_std = np.where(np.eye(3), RAW_SCALE, SKEW).ravel()
    vectors = np.repeat([2 * GRAVITY, 2, RAW_BIAS, 1, offset_std, CRUISE], 3)
    std = np.r_[vectors, LAG, gain_std, [iron_std] * 3]
    prior = Gaussian(mean, std=std)
    if is_held:
        factor = np.diag(std)
        factor[6:9, 6:9] -= (RAW_BIAS - HELD_BIAS) * np.outer(gravity, gravity) / (gravity @ gravity)
        prior = Gaussian(mean, factor=factor)
    return Model(prior, motion, {"pace": keeps_pace, "mag": magnetometer, "rest": rest})
