"""From the belief about each step's mean to the orientation at its last row, and from there to every row."""

from typing import NamedTuple

import numpy as np

from ...compiler import memory
from ...compiler.cache import kernel
from ...compiler.graph import INT, call, maximum, minimum
from ...compiler.program import Program
from ...compiler.variables import Variables
from ...model.rotation import conjugate, exp, log, multiply
from ..shifts import ahead, behind
from ..strapdown import integrate, matrix_of, rotate
from .gyro import UNKNOWN, Gyro
from .learning import BIAS, SCALE, StepBeliefs
from .steps import Steps, angle_variances

ALIGNMENT = 0.0025  # rad between the accelerometer and its case, which no averaging removes
LATENCY = 0.002  # s by which a gyro may trail its timestamps. No reading shows it, so it only widens `std`


class Anchors(NamedTuple):
    """At the last row of each step."""

    to_world: np.ndarray  # (4, N) from the raw gyro's frame
    var: np.ndarray  # (N, 3) rad² about the world's axes


def anchors(steps: Steps, belief: StepBeliefs, causal: bool) -> Anchors:
    """In east, north, up. Until the field is read, yaw is the corrected gyro's, from zero."""
    since, between = (abs(_trace(later - steps.mean.noise)) for later in (steps.end.noise, ahead(steps.mean.noise)))
    share = np.divide(since * (not causal), between, out=np.zeros(len(since)), where=between > since)

    def at_ends(vectors: np.ndarray) -> np.ndarray:
        """Carried on from each step's mean and, offline, back from the next's."""
        onward, back = (
            rotate(exp(_drift(steps.end.lever - lever, belief.calibration)), own.T)
            for lever, own in ((steps.mean.lever, vectors), (ahead(steps.mean.lever), ahead(vectors)))
        )
        return np.asarray(onward + share * (back - onward))

    gravity, earth = at_ends(belief.gravity), at_ends(belief.earth)
    up = gravity / np.linalg.norm(gravity, axis=0)
    undrifted = integrate(-np.roll(_step_drifts(steps, belief.calibration), 1, axis=1).T)
    to_world = multiply(_levelling(rotate(undrifted, up).T), undrifted)

    is_read = ~np.isnan(steps.field[:, 0])
    has_north = np.maximum.accumulate(is_read) if causal else is_read.any()
    east, north, _ = rotate(to_world, earth)
    to_world = multiply(exp(np.outer([0, 0, 1], np.arctan2(east, north) * has_north)), to_world)

    tilt_var = _tilt_variance(belief)
    heading_var = np.where(has_north, _heading_variance(belief), np.inf)
    var = np.minimum(np.column_stack([tilt_var, tilt_var, heading_var]), UNKNOWN)
    return Anchors(to_world, var + share[:, None] * (ahead(var) - var) + (since * (1 - share) / 3)[:, None])


def unaided(steps: Steps, belief: StepBeliefs, found: Anchors) -> Anchors:
    """With the variance of a yaw that only the gyro carries."""
    up = belief.gravity / np.linalg.norm(belief.gravity, axis=1, keepdims=True)
    body_up = np.einsum("tji,tj->ti", steps.frame, up)
    by_bias = np.cumsum(np.sqrt(_along(belief.cov[:, BIAS, BIAS], body_up)) * steps.spans)
    by_scale = _along(belief.cov[:, SCALE, SCALE], np.cumsum(body_up * steps.rate * steps.spans[:, None], axis=0))
    by_noise = np.cumsum(_along(np.diff(steps.end.noise, axis=0, prepend=steps.end.noise[:1]), up))
    return found._replace(var=np.column_stack([found.var[:, :2], by_bias**2 + by_scale + by_noise]))


def _tilt_variance(belief: StepBeliefs) -> np.ndarray:
    cov = belief.cov[:, :3, :3]
    strength = np.sum(belief.gravity**2, axis=1)
    sideways = abs(_trace(cov) - _along(cov, belief.gravity) / strength)
    return np.asarray((sideways / 2 + belief.pushed) / strength + ALIGNMENT**2)


def _heading_variance(belief: StepBeliefs) -> np.ndarray:
    """Of the field's direction about gravity, which an error of either turns."""
    strength = np.linalg.norm(belief.gravity, axis=1, keepdims=True)
    east = np.cross(belief.earth, belief.gravity / strength)
    level = np.maximum(np.sum(east**2, axis=1), 1e-12)
    vertical = np.sum(belief.earth * belief.gravity, axis=1, keepdims=True) / strength
    across = _along(belief.cov[:, :6, :6], np.hstack([-east * vertical / strength, east])) / level
    return np.where(level > 1e-12, (across + belief.bent) / level, UNKNOWN)


def _levelling(up: np.ndarray) -> np.ndarray:
    """Quaternions (4, N) that turn each of these unit vectors to z, never twisting about it, from a yaw of zero."""
    before = behind(up)
    axis = np.cross(up, before)
    angle = np.arctan2(np.linalg.norm(axis, axis=1), np.sum(up * before, axis=1))
    parallel = np.linalg.norm(axis, axis=1) < 1e-15  # then any axis across them will do
    axis[parallel] = np.cross(up[parallel], np.eye(3)[abs(up[parallel]).argmin(axis=1)])
    x, y, z = up[0]
    roll, pitch = np.arctan2(y, z) / 2, np.arctan2(-x, np.hypot(y, z)) / 2
    start = multiply([np.cos(pitch), 0, np.sin(pitch), 0], [np.cos(roll), np.sin(roll), 0, 0])
    return multiply(start, integrate(axis * (angle / np.linalg.norm(axis, axis=1))[:, None]))


def _drift(lever: np.ndarray, calibration: np.ndarray) -> np.ndarray:
    return np.einsum("tij,tj->it", lever, calibration)


def _step_drifts(steps: Steps, calibration: np.ndarray) -> np.ndarray:
    """(3, N) from each step's last row to the next's."""
    return _drift(ahead(steps.end.lever) - steps.end.lever, calibration)


def _trace(cov: np.ndarray) -> np.ndarray:
    return np.einsum("tii->t", cov)


def _along(cov: np.ndarray, direction: np.ndarray) -> np.ndarray:
    """The variance (N,) of a random vector's product with `direction`."""
    return np.maximum(np.einsum("ti,tij,tj->t", direction, cov, direction), 0)


def at_rows(
    t: np.ndarray, frames: np.ndarray, gyro: Gyro, steps: Steps, calibration: np.ndarray, found: Anchors, causal: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Quaternions (T, 4) and deviations (T, 3). The corrected gyro carries each anchor on.

    Offline, what it would miss the next one by is shared among the rows, by how much each may have erred.
    """
    onward = log(multiply(conjugate(found.to_world), ahead(found.to_world.T).T)) + _step_drifts(steps, calibration)
    noise = _trace(ahead(steps.end.noise) - steps.end.noise)
    per_noise = np.divide(not causal, noise, out=np.zeros(len(noise)), where=noise > 0)
    per_step = np.column_stack([found.to_world.T, calibration, onward.T, found.var, ahead(found.var), per_noise])
    quaternions = memory.empty(len(t), 4)
    stds = memory.empty(len(t), 3)
    stops = np.r_[steps.ends[1:], len(t)]
    _carrying()(t, frames, *gyro, steps.ends, stops, np.ascontiguousarray(per_step), quaternions, stds)
    return quaternions, stds


@kernel
def _carrying() -> Program:
    p = Program()
    t, frames = p.array("t", ("rows",)), p.array("frames", ("rows", 4))
    rates, turns, lost = (p.array(name, ("rows", 3)) for name in Gyro._fields)
    starts, stops = (p.array(name, ("steps",), kind=INT) for name in ("starts", "stops"))
    per_step = p.array("per_step", ("steps", 26))
    quaternions, stds = p.array("quaternions", ("rows", 4), writable=True), p.array("stds", ("rows", 3), writable=True)
    for step in p.loop(p.size("steps")):
        anchor, bias, gain, miss, var, next_var, (per_noise,) = np.split(per_step[step].read(), [4, 7, 16, 19, 22, 25])
        drift = Variables(p, [0.0] * 3)
        noise = p.variable(0.0)
        for row in p.loop(starts[step], stops[step]):
            dt = t[row] - t[maximum(row - 1, 0)]
            frame = frames[row].read()
            rate = rates[row].read()
            with p.when(row > starts[step]):
                drift.value += rotate(frame, bias * dt + gain.reshape(3, 3) @ turns[row].read())
                noise.value += angle_variances(lost[row].read(), rate, dt).sum()
            share = minimum(noise.value * per_noise, 1.0)
            turned = multiply(multiply(anchor, exp(miss * share - drift.value)), frame)
            quaternions[row] = turned = turned * (1 / call("sqrt", turned @ turned))
            # A reading may be the rate at its own time, which is half a row later than the mean since the last.
            late = matrix_of(turned) @ rate * maximum(LATENCY, dt / np.sqrt(8))
            total = var + (next_var - var) * share + noise.value * (1 - share) / 3 + late * late
            stds[row] = [call("sqrt", minimum(x, UNKNOWN)) for x in total]
    return p
