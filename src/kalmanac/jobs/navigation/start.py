"""Find the start, the clock and the mounting, about which the model is linearised."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from ...model.rotation import Rotation, conjugate
from ..strapdown import rotate
from .journey import HEADING_ERROR, Journey
from .model import SPREAD
from .reception import UNSEEN_DRIFT
from .rig import Rig
from .scores import RULED_OUT, WORTH_A_CHANGE, run_logliks, standings
from .solution import NavigationSolution

RIVALS = tuple(math.pi / 4 * k for k in range(1, 8))  # headings that are tried, as turns from the first


def first_guess(journey: Journey) -> Rig:
    """Level, by the mean specific force over two seconds, and heading anywhere."""
    known, offset = journey.known, journey.offset
    position, velocity, _ = journey.route.start(journey.start + offset)
    attitude, sums = journey.imu.at(np.array([journey.start, journey.start + 2, journey.route.t[0] - offset]))
    at_start, at_fix = Rotation(attitude[:, 0]), Rotation(attitude[:, 2])
    up = at_start.inv() @ (sums[:, 1] - sums[:, 0])
    axes = _axes(np.eye(3)[abs(up).argmin()], up)
    start = Rotation.from_matrix(axes)
    rivals = RIVALS
    if known.attitude is not None:
        start = known.attitude @ at_fix.inv() @ at_start
        rivals = ()
    if known.mounting is not None:
        axes = known.mounting.as_matrix()
    drift = (UNSEEN_DRIFT if known.fix_noise is None else 1.0, UNSEEN_DRIFT)
    rig = Rig(position, velocity, start, np.zeros(3), offset, axes, drift_scales=drift, rivals=rivals)
    return rig if known.mounting is None else replace(rig, mounting_error=0.0)


def align(journey: Journey, rig: Rig, end: float) -> Rig:
    """Take the likeliest heading. It is settled once the fixes rule out all that are over a quarter turn away.

    That the filters end up agreeing would prove nothing: with little movement, noise alone draws them together.
    On a slow vehicle luck can also part them, so one that rolls is turned only if its wheels agree.
    """
    turns = np.array([0.0, *rig.rivals])
    standing = standings(np.array([run_logliks(journey, rig.free().turned(turn), end) for turn in turns]))
    best = turns[standing.leaders[-1]]
    is_settled = (standing.deficits[np.cos(turns - best) < -0.1, -1] > RULED_OUT).all()
    turned = rig.turned(best) if journey.known.mounting is None else replace(rig.turned(best), axes=rig.axes)
    if rig.slip and best:
        own, other = (run_logliks(journey, each, end, "wheels").sum() for each in (rig, turned))
        if other < own:
            return rig
    return replace(turned, rivals=()) if is_settled else turned


def mount(journey: Journey, rig: Rig, end: float) -> Rig:
    """Find how the IMU is turned on a vehicle that rolls, and is too slow for the fixes alone to show it.

    Its starts, stops and turns do. A filter would also take vibration for those, so the error is judged from fixed
    mountings: it is what would leave those that are a quarter turn away so far behind.
    """
    turns = np.array([0.0, *RIVALS])
    fixed = replace(rig, axes_error=0.0)
    standing = standings(np.array([run_logliks(journey, fixed.turned(turn), end, "wheels") for turn in turns]))
    best = turns[standing.leaders[-1]]
    deficit = standing.deficits[np.cos(turns - best) < 0.1, -1].min()
    error = math.pi / 2 / math.sqrt(2 * deficit) if deficit > WORTH_A_CHANGE else math.inf
    if best:
        return replace(rig.turned(best), axes_error=HEADING_ERROR, mounting_error=max(error, HEADING_ERROR))
    return replace(rig, mounting_error=error)


def recentre(journey: Journey, rig: Rig, end: float) -> Rig:
    """Move the start and the clock to where the smoother puts them, and find the axes.

    That is without the wheels, unless only they can hold the heading.
    """
    guide = rig if rig.rivals else rig.free()
    path = journey.smooth(guide, end)
    found = NavigationSolution.of(path, guide)
    offset = rig.clock_offset
    axes = rig.axes
    if journey.known.mounting is None:
        velocities = rotate(conjugate(found.attitude), found.velocity)
        forward = np.linalg.eigh(velocities @ velocities.T)[1][:, -1]
        forward *= np.sign(forward @ velocities.sum(axis=1)) or 1.0
        axes = _axes(forward, rotate(conjugate(found.attitude), np.eye(3)[:, 2:]).mean(axis=1))
    clock = float(np.median(found.clock))
    doubt = np.median(path["clock"].std)
    if doubt < max(SPREAD["clock"] / 4, abs(clock) / 3):
        offset -= clock
    start = Rotation(found.attitude[:, 0])
    rig = replace(rig, axes_error=2 * math.sqrt(np.median(np.trace(found.cov[2]))))
    position, velocity, bias = (part[:, 0] for part in (found.position, found.velocity, found.gyro_bias))
    bias = np.where(abs(bias - rig.gyro_bias) > 3 * path["gyro_bias"].std[0], bias, rig.gyro_bias)
    if rig.rivals and not rig.slip:  # a drift of an unknown heading is unseen, and each pass would add to a false one
        bias = bias - axes[2] * (axes[2] @ (bias - rig.gyro_bias))
    return replace(
        rig, position=position, velocity=velocity, attitude=start, gyro_bias=bias, clock_offset=offset, axes=axes
    )


def _axes(forward: np.ndarray, up: np.ndarray) -> np.ndarray:
    """Rows that are square to each other, of which the last is along `up`."""
    left = np.cross(up, forward)
    if not left.any():
        left = np.cross(up, np.eye(3)[abs(up).argmin()])
    rows = np.array([np.cross(left, up), left, up])
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def refined(journey: Journey, rig: Rig, end: float) -> Rig:
    """With the start that the log up to that time shows."""
    if rig.rivals:
        rig = align(journey, rig, end)
    for _ in range(4):  # the model is linear in the clock only for a small offset
        before = rig.clock_offset
        rig = recentre(journey, rig, end)
        if abs(rig.clock_offset - before) < SPREAD["clock"] / 2:
            break
    is_open = rig.rivals and rig.slip and journey.wheel and journey.known.mounting is None
    return mount(journey, rig, end) if is_open else rig
