"""Where gravity points, and what is wrong with the gyro.

The model lives in the frame that the raw gyro integrates to. Gravity drifts there only as fast as the gyro errs, while
the body's own acceleration sums to a small velocity and a bounded position. Gravity is a plain vector, so the model is
nearly linear and converges from any start.
"""

from typing import NamedTuple

import numpy as np

from ...model.gaussian import Gaussian
from ...model.model import Model
from ...model.rotation import Rotation
from ...model.student import StudentT
from ...tables.checks.imu import GRAVITY
from ..strapdown import ahead, integrate
from .strapdown import (
    STEP,
    Gyro,
    Steps,
    along,
    matrices,
    rotated,
    squared,
    trailing_mean,
)

# A consumer MEMS sensor.
GYRO_NOISE = 2e-4  # rad/√s
TURN_NOISE = 4e-4  # rad/√s for each rad/s: what a constant gain leaves unexplained
BIAS = 0.015  # rad/s at the start
BIAS_WALK = 1e-4  # rad/s/√s
GAIN = 0.003  # error of scale and alignment
ACCEL_NOISE = 0.01  # m/s/√s
ACCEL_BIAS = 0.03  # m/s²
ALIGNMENT = 0.0015  # rad between the accelerometer and its case, which no averaging removes

# How far a body gets for each m/s² of its recent acceleration.
SWAY = 0.1  # m·√s, back and forth
TRAVEL = 0.02  # m/√s, for good
SWING = 0.3  # s for which a turn or a push keeps its direction
MEMORY = 3.0  # s that count as recent

# Position, velocity and gravity at a start, which may be in hard acceleration, and the rad² lost that force another.
START = np.array([1, 3, 10 * GRAVITY])
LOST = 0.1

# A push that lasts, as when a car pulls away, changes the velocity for good.
SURGE = 0.5  # m/s²
SURGE_TIME = 1.0  # s

# Rest is this long with less scatter than these, and a turn about the vertical that could be bias.
REST_TIME = 1.5  # s
REST_RATE = 0.01  # rad/s
REST_ACCEL = 0.1  # m/s²
REST_SPIN = 0.035  # rad/s


class TiltState(NamedTuple):
    position: np.ndarray
    velocity: np.ndarray
    gravity: np.ndarray  # as the accelerometer feels it: upwards
    bias: np.ndarray
    gain: np.ndarray  # 3 × 3, by rows
    accel_bias: np.ndarray


def move(
    s: TiltState,
    dt: float,
    frame: np.ndarray,
    turn: np.ndarray,
    force: np.ndarray,
    has_accel: float,
    velocity_var: float,
    angle_var: float,
    accel_var: float,
    reset: float,
) -> Gaussian:
    """One step, given its mean rotation matrix, its turn, and its mean specific force, which counts if `has_accel`.

    `velocity_var` and `angle_var` are what the step adds unmeasured, and `accel_var` is the body's own acceleration's.
    `reset` is 1 if a gap lost the orientation, so that only the calibration is kept.
    """
    drift = frame @ (s.bias * dt + s.gain.reshape(3, 3) @ turn)
    gravity = Rotation.from_rotvec(drift) @ s.gravity
    velocity = s.velocity + has_accel * (force - frame @ s.accel_bias - (s.gravity + gravity) / 2) * dt
    position = s.position + (s.velocity + velocity) / 2 * dt
    gravity = gravity + reset * has_accel * (force - gravity)
    after = s._replace(position=(1 - reset) * position, velocity=(1 - reset) * velocity, gravity=gravity)
    spread = [
        TRAVEL**2 * accel_var * dt + velocity_var * dt**2 / 3,
        ACCEL_NOISE**2 * dt + velocity_var,
        GRAVITY**2 * angle_var,
    ]
    return Gaussian(after, var=np.repeat([*(spread + reset * START**2), BIAS_WALK**2 * dt, 0, 0, 0, 0], 3))


def stays_near(s: TiltState, position_var: float) -> Gaussian:
    """Read as zero: a weak pull that lets the body move, but not fall sideways for ever."""
    return Gaussian(s.position, var=position_var)


def at_rest(s: TiltState, rate_std: float) -> StudentT:
    """A still gyro reads its bias. The heavy tails let a slow turn pass for what it is, once the bias is known."""
    return StudentT(s.bias, scale=rate_std, df=4)


def model(gravity: np.ndarray) -> Model:
    """The model, given a first guess at gravity."""
    zero, spread = np.zeros(3), np.repeat([*START, BIAS, GAIN, GAIN, GAIN, ACCEL_BIAS], 3)
    prior = Gaussian(TiltState(zero, zero, gravity, zero, np.zeros(9), zero), std=spread)
    return Model(prior, move, {"near": stays_near, "rest": at_rest})


def rest(steps: Steps, rate: np.ndarray, accel: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Whether the body is still in each step, and how well its rate then gives the bias, from body-frame means."""
    usual_rate, usual_accel = trailing_mean(steps.t, rate, REST_TIME), trailing_mean(steps.t, accel, REST_TIME)
    rate_std = np.sqrt(steps.around(squared(rate - usual_rate), REST_TIME))
    shake = np.sqrt(steps.around(squared(accel - usual_accel), REST_TIME))
    weight = np.sqrt(squared(usual_accel))
    spin = abs(np.sum(usual_rate * usual_accel, axis=1)) / GRAVITY
    still = (rate_std < REST_RATE) & (shake < REST_ACCEL) & (spin < REST_SPIN) & (abs(weight / GRAVITY - 1) < 0.1)
    still &= (steps.t - steps.t[0] >= REST_TIME) & (steps.spans > 0)
    # The scatter may be a slow movement, which the steps of one window share.
    return still, rate_std * np.sqrt(REST_TIME / STEP) + GYRO_NOISE


def activity(steps: Steps, force: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The recent variance (N,) of the body's own acceleration: all of it, and the part that lasts."""
    usual = steps.around(force, MEMORY)
    unusual = squared(force - usual) + (np.sqrt(squared(usual)) - GRAVITY) ** 2
    for _ in range(3):  # one mean alone would let a hard shake through
        force = steps.around(force, SURGE_TIME)
    surge = squared(force - steps.around(force, MEMORY))
    return steps.around(unusual, MEMORY) + ACCEL_BIAS**2, steps.around(surge**2 / (surge + SURGE**2), MEMORY)


class Tilt(NamedTuple):
    """The estimate at each step."""

    up: np.ndarray  # (N, 3) unit vectors in the body frame
    var: np.ndarray  # (N,) rad² about each horizontal axis
    bias: np.ndarray  # (N, 3)
    bias_var: np.ndarray  # (N, 3)
    gain: np.ndarray  # (N, 9)
    spin_var: np.ndarray  # (N,) (rad/s)² of the bias about the vertical
    angle_var: np.ndarray  # (N,) rad² that the gyro's errors add to the heading in the step
    still: np.ndarray  # (N,)


def estimate_tilt(steps: Steps, gyro: Gyro, accel: np.ndarray) -> Tilt:
    """From each row's turn and specific force, which is zero where it is missing."""
    frames, seen = matrices(integrate(gyro.turns)), squared(accel) > 0
    rate, force = steps.mean(gyro.rate, gyro.seen), steps.mean(rotated(frames, accel), seen)
    has_accel = ~np.isnan(force[:, 0])
    still, rate_std = rest(steps, rate, steps.mean(accel, seen))
    lost = steps.sum(gyro.lost)
    angle_var = lost + steps.sum((GYRO_NOISE**2 + TURN_NOISE**2 * squared(gyro.rate)) * steps.row_spans)

    accel_var, surge = activity(steps, force)
    unsampled = np.maximum(steps.spans - 2 * STEP, 0) ** 2 + ~has_accel * steps.spans * SWING
    velocity_var = unsampled * accel_var + surge * SURGE_TIME * steps.spans

    turn = steps.sum(gyro.turns)
    moves = {
        "frame": steps.mean(frames),
        "turn": turn,
        "force": np.nan_to_num(force),
        "has_accel": has_accel,
        "angle_var": angle_var,
    }
    moves |= {"accel_var": accel_var, "velocity_var": velocity_var, "reset": lost > LOST}
    inputs = {name: ahead(values) for name, values in moves.items()}
    inputs |= {"position_var": SWAY**2 * accel_var / np.maximum(steps.spans, 1e-3), "rate_std": rate_std}
    readings = {
        "near": np.where(has_accel[:, None], np.zeros(3), np.nan),
        "rest": np.where(still[:, None], rate, np.nan),
    }
    start = force[0] if has_accel[0] else np.array([0, 0, GRAVITY])
    gravity, bias, gain = steps.estimate(model(start), readings, inputs, ["gravity", "bias", "gain"]).values()

    strength = squared(gravity.mean)
    vertical = gravity.mean / np.sqrt(strength)[:, None]
    sideways = np.trace(gravity.cov, axis1=1, axis2=2) - along(gravity.cov, vertical)
    var = np.maximum(sideways, 0) / strength / 2 + ALIGNMENT**2
    up = rotated(frames[steps.ends].transpose(0, 2, 1), vertical)
    lever = (up[:, :, None] * np.nan_to_num(rate)[:, None]).reshape(-1, 9)
    angle_var += along(gain.cov, lever) * steps.spans * SWING
    bias_var = np.diagonal(bias.cov, axis1=1, axis2=2)
    return Tilt(up, var, bias.mean, bias_var, gain.mean, along(bias.cov, up), angle_var, still)
