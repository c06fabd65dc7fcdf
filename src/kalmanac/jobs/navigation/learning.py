"""Find the rig that predicts the fixes best, from the log up to some time."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from ... import api
from ...errors import ModelError
from ...model.rotation import Rotation, conjugate
from ..strapdown import rotate
from .journey import HEADING_ERROR, Journey
from .model import SPREAD
from .rig import Rig
from .solution import Solution, fix_logliks

HEADINGS = 8
RULED_OUT = 12.0  # in log-likelihood, for a heading
WORTH_A_CHANGE = 2.0  # in log-likelihood, for anything else
FEWEST_STRIDES = 10  # from which more than the start is learnt
SLIPS = (0.1, 0.4)  # m/s: of a car's tyres, and of a vehicle that steers by skidding
MOST_SLIDING = 0.05  # of the time. A vehicle that slides for more does not roll
MOST_SCALE = 16.0  # times the noise that a sensor shows or states


def first_guess(journey: Journey) -> Rig:
    """Level, by the mean specific force over two seconds, and heading anywhere."""
    known, offset = journey.known, journey.known.clock_offset or 0.0
    position, velocity, _ = journey.route.start(journey.start + offset)
    attitude, sums = journey.imu.at(np.array([journey.start, journey.start + 2, journey.route.t[0] - offset]))
    at_start, at_fix = Rotation(attitude[:, 0]), Rotation(attitude[:, 2])
    up = at_start.inv() @ (sums[:, 1] - sums[:, 0])
    axes = _axes(np.eye(3)[abs(up).argmin()], up)
    start, rivals = Rotation.from_matrix(axes), tuple(2 * math.pi * k / HEADINGS for k in range(1, HEADINGS))
    if known.attitude is not None:
        start, rivals = known.attitude @ at_fix.inv() @ at_start, ()
    if known.mounting is not None:
        axes = known.mounting.as_matrix()
    return Rig(position, velocity, start, np.zeros(3), offset, axes, rivals=rivals)


def merit(journey: Journey, rig: Rig, end: float) -> float:
    """On one fix a second, between which the IMU and the wheels have something to do."""
    try:
        return float(fix_logliks(journey.run(api.filter, rig, end, is_sparse=True)).sum())
    except ModelError:
        return -math.inf


def align(journey: Journey, rig: Rig, end: float) -> Rig:
    """Take the likeliest heading. Its rivals are all that are not ruled out, and that do not end up where it does."""
    turns, found = [0.0, *rig.rivals], {}
    for turn in turns:
        try:
            path = journey.filter(rig.free().turned(turn), end)
        except ModelError:
            continue
        found[turn] = path.loglik, Rotation(path["attitude"].mean[-1])
    if not found:
        return rig
    best = max(found, key=lambda turn: found[turn][0])
    most, leader = found[best]
    is_settled = all(
        loglik < most - RULED_OUT or np.linalg.norm((leader.inv() @ attitude).as_rotvec()) < HEADING_ERROR
        for loglik, attitude in found.values()
    )
    turned = rig.turned(best) if journey.known.mounting is None else replace(rig.turned(best), axes=rig.axes)
    return replace(turned, rivals=()) if is_settled else turned


def recentre(journey: Journey, rig: Rig, end: float) -> tuple[Rig, Solution]:
    """Move the start and the clock to where the smoother puts them, and find the axes. Also that smoother's result."""
    path = journey.smooth(rig.free(), end)
    free, offset, axes = Solution.of(path, rig.free()), rig.clock_offset, rig.axes
    if journey.known.mounting is None:
        body = conjugate(free.attitude)
        velocities = rotate(body, free.velocity)
        forward = np.linalg.eigh(velocities @ velocities.T)[1][:, -1]
        forward *= np.sign(forward @ velocities.sum(axis=1)) or 1.0
        up = journey.steps(offset, end).imu.force.mean(axis=0)
        left = _axes(forward, up)[1]
        axes = np.array([forward, left, np.cross(forward, left)])
    if path["clock"].std[-1] < SPREAD.clock / 4:
        offset -= float(np.median(free.clock))
    start = Rotation(free.attitude[:, 0])
    position, velocity, bias = (part[:, 0] for part in (free.position, free.velocity, free.gyro_bias))
    return replace(
        rig, position=position, velocity=velocity, attitude=start, gyro_bias=bias, clock_offset=offset, axes=axes
    ), free


def _axes(forward: np.ndarray, up: np.ndarray) -> np.ndarray:
    """Rows that are square to each other, of which the last is along `up`."""
    left = np.cross(up, forward)
    if not left.any():
        left = np.cross(up, np.eye(3)[abs(up).argmin()])
    rows = np.array([np.cross(left, up), left, up])
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def tune(journey: Journey, rig: Rig, end: float) -> Rig:
    """Try each switch and each scale in turn. A noise is never put below what the sensor itself shows or states."""
    known, best = journey.known, merit(journey, rig, end)

    def attempt(margin: float = WORTH_A_CHANGE, **change: float) -> bool:
        nonlocal rig, best
        changed = replace(rig, **change)
        if (score := merit(journey, changed, end)) <= best + margin:
            return False
        rig, best = changed, score
        return True

    if known.rolls and not rig.slip:
        attempt(-math.inf, slip=SLIPS[0])
    for slip in {True: SLIPS, False: (), None: (0.0, *SLIPS)}[known.rolls]:
        if slip != rig.slip:
            attempt(0.0 if rig.slip else WORTH_A_CHANGE, slip=slip)
    if journey.may_rest(rig, end):
        attempt(WORTH_A_CHANGE if rig.stops else -WORTH_A_CHANGE, stops=not rig.stops)
    floors = {"imu_scale": 1.0} if known.gyro_noise is None or known.accel_noise is None else {}
    if known.fix_noise is None:
        floors["fix_scale"] = 1.0 if journey.route.states_error else 1 / MOST_SCALE
    if np.isfinite(journey.route.readings[:, 3:]).any():
        floors["velocity_scale"] = 1.0
    for name, floor in floors.items():
        for factor in (2.0, 0.5):
            before = getattr(rig, name)
            while floor <= (scale := getattr(rig, name) * factor) <= MOST_SCALE and attempt(**{name: scale}):
                pass
            if getattr(rig, name) != before:
                break
    return rig


def learn(journey: Journey, rig: Rig, end: float) -> Rig:
    if rig.rivals:
        rig = align(journey, rig, end)
    rig, _ = recentre(journey, rig, end)
    if np.searchsorted(journey.route.strides, end, "right") < FEWEST_STRIDES:
        return rig
    return tune(journey, rig, end)


def smoothed(journey: Journey, rig: Rig, end: float) -> tuple[Rig, Solution]:
    """The wheels are distrusted wherever they contradict the free solution, and altogether if that is often."""
    free = Solution.of(journey.smooth(rig.free(), end), rig.free())
    for _ in range(3):
        if not rig.slip:
            break
        found = Solution.of(journey.smooth(rig, end), rig)
        slides = found.t[found.contradicts(free)]
        if journey.known.rolls or not len(slides):
            return rig, found
        slides = np.union1d(rig.slides, slides)
        rig = replace(rig, slides=tuple(slides)) if len(slides) < MOST_SLIDING * len(found.t) else rig.free()
    return rig.free(), free
