"""Where gravity points, and what is wrong with the gyro.

The model lives in the frame that the raw gyro integrates to. Gravity drifts there only as fast as the gyro errs, while
the body's own acceleration sums to a small velocity and a bounded position. Gravity is a plain vector, so the model is
nearly linear and converges from any start.
"""

from typing import NamedTuple

import numpy as np

import kalmanac as km
from kalmanac.jobs.orientation.strapdown import (
    STEP,
    Gyro,
    Steps,
    ahead,
    along,
    integrate,
    matrices,
    rotated,
    squared,
    trailing_mean,
)

GRAVITY = 9.80665

# A consumer MEMS sensor.
GYRO_NOISE = 2e-4  # rad/√s
TURN_NOISE = 4e-4  # rad/√s for each rad/s: what a constant gain leaves unexplained
BIAS = 0.015  # rad/s at the start
BIAS_WALK = 1e-4  # rad/s/√s
GAIN = 0.003  # error of scale and alignment
ACCEL_NOISE = 0.01  # m/s/√s
ACCEL_BIAS = 0.03  # m/s²

# How far a body gets for each m/s² of its recent acceleration.
SWAY = 0.1  # m·√s, back and forth
TRAVEL = 0.02  # m/√s, for good
SWING = 0.3  # s for which a turn or a push keeps its direction
MEMORY = 3.0  # s that count as recent

# Rest is this long with less scatter than these, and a turn about the vertical that could be bias.
REST_TIME = 1.5  # s
REST_RATE = 0.01  # rad/s
REST_ACCEL = 0.1  # m/s²
REST_SPIN = 0.035  # rad/s


class State(NamedTuple):
    position: np.ndarray
    velocity: np.ndarray
    gravity: np.ndarray  # as the accelerometer feels it: upwards
    bias: np.ndarray
    gain: np.ndarray  # 3 × 3, by rows
    accel_bias: np.ndarray


def move(
    s: State,
    dt: float,
    frame: np.ndarray,
    turn: np.ndarray,
    force: np.ndarray,
    felt: float,
    unfelt: float,
    slip: float,
    stir: float,
) -> km.Gaussian:
    """One step, given its mean rotation matrix, its turn, and its mean specific force, which counts if `felt` is 1.

    `unfelt` and `slip` are the variances of velocity and angle that the sensors missed, and `stir` that of acceleration.
    """
    drift = frame @ (s.bias * dt + s.gain.reshape(3, 3) @ turn)
    gravity = km.Rotation.from_rotvec(drift) @ s.gravity
    velocity = s.velocity + felt * (force - frame @ s.accel_bias - (s.gravity + gravity) / 2) * dt
    after = s._replace(position=s.position + (s.velocity + velocity) / 2 * dt, velocity=velocity, gravity=gravity)
    spread = [TRAVEL**2 * stir * dt, ACCEL_NOISE**2 * dt + unfelt, GRAVITY**2 * slip, BIAS_WALK**2 * dt]
    return km.Gaussian(after, var=np.repeat([*spread, 0, 0, 0, 0], 3))


def stays_near(s: State, sway: float) -> km.Gaussian:
    """Read as zero: a weak pull that lets the body move, but not fall sideways for ever."""
    return km.Gaussian(s.position, var=sway)


def at_rest(s: State, tremor: float) -> km.StudentT:
    """A still gyro reads its bias. The heavy tails let a slow turn pass for what it is, once the bias is known."""
    return km.StudentT(s.bias, scale=tremor, df=4)


def model(gravity: np.ndarray) -> km.Model:
    """The first reading is only a guess at gravity, since the recording may start in hard acceleration."""
    zero, spread = np.zeros(3), np.repeat([1, 3, 10 * GRAVITY, BIAS, GAIN, GAIN, GAIN, ACCEL_BIAS], 3)
    prior = km.Gaussian(State(zero, zero, gravity, zero, np.zeros(9), zero), std=spread)
    return km.Model(prior, move, {"near": stays_near, "rest": at_rest})


def rest(steps: Steps, rate: np.ndarray, accel: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Whether the body is still in each step, and the scatter of its rate, from the steps' means in the body frame."""
    usual_rate, usual_accel = (trailing_mean(steps.t, x, REST_TIME) for x in (rate, accel))
    tremor, shake = (
        np.sqrt(steps.around(squared(x - usual), REST_TIME)) for x, usual in ((rate, usual_rate), (accel, usual_accel))
    )
    weight = np.sqrt(squared(usual_accel))
    spin = abs(np.sum(usual_rate * usual_accel, axis=1)) / GRAVITY
    still = (tremor < REST_RATE) & (shake < REST_ACCEL) & (spin < REST_SPIN) & (abs(weight / GRAVITY - 1) < 0.1)
    return still & (steps.t - steps.t[0] >= REST_TIME) & (steps.spans > 0), tremor


class Tilt(NamedTuple):
    """The estimate at each step."""

    up: np.ndarray  # (N, 3) unit vectors in the body frame
    var: np.ndarray  # (N,) rad² about each horizontal axis
    bias: np.ndarray  # (N, 3)
    bias_var: np.ndarray  # (N, 3)
    gain: np.ndarray  # (N, 9)
    spin_var: np.ndarray  # (N,) (rad/s)² of the bias about the vertical
    slip: np.ndarray  # (N,) rad² that the gyro's errors add to the heading in the step
    still: np.ndarray  # (N,)


def estimate_tilt(steps: Steps, gyro: Gyro, accel: np.ndarray) -> Tilt:
    """From each row's turn and specific force, which is zero where it is missing."""
    frames, seen = matrices(integrate(gyro.turns)), squared(accel) > 0
    rate, force = steps.mean(gyro.rate, gyro.seen), steps.mean(rotated(frames, accel), seen)
    felt = ~np.isnan(force[:, 0])
    still, tremor = rest(steps, rate, steps.mean(accel, seen))
    lost = steps.sum(gyro.lost)
    slip = lost + steps.sum((GYRO_NOISE**2 + TURN_NOISE**2 * squared(gyro.rate)) * steps.row_spans)

    usual = steps.around(force, MEMORY)
    unusual = squared(force - usual) + (np.sqrt(squared(usual)) - GRAVITY) ** 2
    stir = steps.around(unusual, MEMORY) + ACCEL_BIAS**2
    unsampled = np.maximum(steps.spans - 2 * STEP, 0) ** 2 + ~felt * steps.spans * SWING

    turn = steps.sum(gyro.turns)
    moves = {"frame": steps.mean(frames), "turn": turn, "force": np.nan_to_num(force), "felt": felt, "slip": slip}
    inputs = {name: ahead(values) for name, values in (moves | {"stir": stir, "unfelt": unsampled * stir}).items()}
    inputs |= {"sway": SWAY**2 * stir / np.maximum(steps.spans, 1e-3), "tremor": tremor + GYRO_NOISE}
    readings = {"near": np.where(felt[:, None], np.zeros(3), np.nan), "rest": np.where(still[:, None], rate, np.nan)}
    path = steps.estimate(model(force[0] if felt[0] else np.array([0, 0, GRAVITY])), readings, steps.t, inputs=inputs)

    gravity, bias, gain = path["gravity"], path["bias"], path["gain"]
    strength = squared(gravity.mean)
    vertical = gravity.mean / np.sqrt(strength)[:, None]
    across = np.maximum(gravity.var.sum(axis=1) - along(gravity.cov, vertical), 0) / strength / 2
    up = rotated(frames[steps.ends].transpose(0, 2, 1), vertical)
    lever = (up[:, :, None] * np.nan_to_num(rate)[:, None]).reshape(-1, 9)
    slip += along(gain.cov, lever) * steps.spans * SWING
    return Tilt(up, across, bias.mean.copy(), bias.var, gain.mean.copy(), along(bias.cov, up), slip, still)
