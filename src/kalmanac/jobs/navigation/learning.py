"""Find the rig that predicts the fixes best, from the log up to some time."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from ...errors import ModelError
from ...model.rotation import Rotation, conjugate
from ..strapdown import rotate
from .journey import SLIPS, Journey
from .model import SPREAD
from .rig import Rig
from .solution import NavigationSolution, fix_logliks, standings

HEADINGS = 8
RULED_OUT = 8.0  # in log-likelihood, for a heading
WORTH_A_CHANGE = 2.0  # in log-likelihood, for anything else
FEWEST_STRIDES = 10  # from which more than the start is learnt
MOST_STRIDES = 1280  # after which there is little more to learn
MOST_SCALE = 16.0  # times the noise that a sensor shows or states
_BROKEN = 1e6  # the deviance of each step of a filter that broke down


def first_guess(journey: Journey) -> Rig:
    """Level, by the mean specific force over two seconds, and heading anywhere."""
    known, offset = journey.known, journey.offset
    position, velocity, _ = journey.route.start(journey.start + offset)
    attitude, sums = journey.imu.at(np.array([journey.start, journey.start + 2, journey.route.t[0] - offset]))
    at_start, at_fix = Rotation(attitude[:, 0]), Rotation(attitude[:, 2])
    up = at_start.inv() @ (sums[:, 1] - sums[:, 0])
    axes = _axes(np.eye(3)[abs(up).argmin()], up)
    start = Rotation.from_matrix(axes)
    rivals = tuple(2 * math.pi * k / HEADINGS for k in range(1, HEADINGS))
    if known.attitude is not None:
        start = known.attitude @ at_fix.inv() @ at_start
        rivals = ()
    if known.mounting is not None:
        axes = known.mounting.as_matrix()
    return Rig(position, velocity, start, np.zeros(3), offset, axes, rivals=rivals)


def run_logliks(journey: Journey, rig: Rig, end: float) -> np.ndarray:
    """By step, on one fix a second, between which the IMU and the wheels have something to do."""
    try:
        return fix_logliks(journey.fix_surprises(rig, end, is_sparse=True))
    except ModelError:
        return np.full(len(journey.steps(rig.clock_offset, end).t), -_BROKEN)


def run_loglik(journey: Journey, rig: Rig, end: float) -> float:
    return float(run_logliks(journey, rig, end).sum())


def align(journey: Journey, rig: Rig, end: float) -> Rig:
    """Take the likeliest heading. It is settled once the fixes rule out all that are over a quarter turn away.

    That the filters end up agreeing would prove nothing: with little movement, noise alone draws them together.
    """
    turns = np.array([0.0, *rig.rivals])
    standing = standings(np.array([run_logliks(journey, rig.free().turned(turn), end) for turn in turns]))
    best = turns[standing.leaders[-1]]
    is_settled = (standing.deficits[np.cos(turns - best) < -0.1, -1] > RULED_OUT).all()
    turned = rig.turned(best) if journey.known.mounting is None else replace(rig.turned(best), axes=rig.axes)
    return replace(turned, rivals=()) if is_settled else turned


def recentre(journey: Journey, rig: Rig, end: float) -> Rig:
    """Move the start and the clock to where the smoother puts them, and find the axes."""
    path = journey.smooth(rig.free(), end)
    free = NavigationSolution.of(path, rig.free())
    offset = rig.clock_offset
    axes = rig.axes
    if journey.known.mounting is None:
        body = conjugate(free.attitude)
        velocities = rotate(body, free.velocity)
        forward = np.linalg.eigh(velocities @ velocities.T)[1][:, -1]
        forward *= np.sign(forward @ velocities.sum(axis=1)) or 1.0
        up = journey.steps(offset, end).imu.force.mean(axis=0)
        left = _axes(forward, up)[1]
        axes = np.array([forward, left, np.cross(forward, left)])
    clock = float(np.median(free.clock))
    doubt = np.median(path["clock"].std)
    if doubt < max(SPREAD["clock"] / 4, abs(clock) / 3):
        offset -= clock
    start = Rotation(free.attitude[:, 0])
    rig = replace(rig, axes_error=2 * math.sqrt(np.median(np.trace(free.cov[2]))))
    position, velocity, bias = (part[:, 0] for part in (free.position, free.velocity, free.gyro_bias))
    if rig.rivals:  # a drift of the heading cannot be seen before the heading, and each pass would add to a false one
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


def tune(journey: Journey, rig: Rig, end: float) -> Rig:
    """Take the best change of the switches, and then of the scales, for as long as one pays."""
    scores: dict[tuple[float, ...], float] = {}

    def score_of(each: Rig) -> float:
        """Among the rivals of a new best is always the old one."""
        if each.tuning not in scores:
            scores[each.tuning] = run_loglik(journey, each, end)
        return scores[each.tuning]

    def improve(rivals: list[Rig], margin: float = WORTH_A_CHANGE) -> bool:
        nonlocal rig
        rival = max(rivals, key=score_of, default=None)
        if rival is None or score_of(rival) <= score_of(rig) + margin:
            return False
        rig = rival
        return True

    def choose_slip() -> None:
        rolls = journey.known.rolls
        others = [
            replace(rig, slip=x) for x in {True: [*SLIPS], False: [], None: [0.0, *SLIPS]}[rolls] if x != rig.slip
        ]
        improve(others, 0.0 if rig.slip else -math.inf if rolls else WORTH_A_CHANGE)

    choose_slip()
    if journey.may_rest(rig, end):
        improve([replace(rig, stops=not rig.stops)], WORTH_A_CHANGE if rig.stops else -WORTH_A_CHANGE)
    else:
        rig = replace(rig, stops=True)
    switched = rig
    while improve(_rescaled(journey, rig)):
        pass
    if rig is not switched:  # under the wrong noise, the wheels may have been misjudged
        choose_slip()
    return rig


def _rescaled(journey: Journey, rig: Rig) -> list[Rig]:
    """With one scale doubled or halved. No error is put below what the sensor itself shows or states."""
    known, route = journey.known, journey.route
    floors = {"imu_scale": 1.0} if known.gyro_noise is None or known.accel_noise is None else {}
    floors["size"] = 1.0
    if known.fix_noise is None:
        floors |= {"fix_scale": 1.0 if route.states_error else 1 / MOST_SCALE, "drift_scale": 1.0}
    if np.isfinite(route.readings[:, 3:]).any():
        floors["velocity_scale"] = 1.0
    scales = [(name, getattr(rig, name) * factor) for name in floors for factor in (2.0, 0.5)]
    return [replace(rig, **{name: scale}) for name, scale in scales if floors[name] <= scale <= MOST_SCALE]


def learn(journey: Journey, rig: Rig, end: float) -> Rig:
    end = min([end, *journey.route.strides[MOST_STRIDES:][:1]])
    if rig.rivals:
        rig = align(journey, rig, end)
    for _ in range(4):  # the model is linear in the clock only for a small offset
        before = rig.clock_offset
        rig = recentre(journey, rig, end)
        if abs(rig.clock_offset - before) < SPREAD["clock"] / 2:
            break
    if np.searchsorted(journey.route.strides, end, "right") >= FEWEST_STRIDES:
        return tune(journey, rig, end)
    return replace(rig, stops=True) if not len(journey.route.strides) and end == math.inf else rig
