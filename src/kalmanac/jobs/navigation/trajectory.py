"""The whole job, on arrays."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ...errors import DataError, ModelError
from ...model.rotation import Rotation
from ..hangs import without_hangs
from ..progress import Progress, share_of, unwatched
from . import checks, estimates, learning, start
from .fixes import Fixes
from .imu import Imu
from .journey import Journey, Wheel
from .receiver import slow_scales
from .reception import with_multipath
from .rig import Calibration, Rig
from .rows import COLUMNS, Interpolator
from .solution import NavigationSolution

LONGEST_GAP = 10.0  # s without the IMU, after which the attitude is lost, and a new journey begins
MUCH_MULTIPATH = 0.03  # of the fixes, which is enough to have misled the learning
SLEW = 0.1  # s in each second, by which a causal result's clock may be put right


class Navigation(NamedTuple):
    t: np.ndarray  # of each row of the IMU, on the receiver's clock
    columns: dict[str, np.ndarray]  # NaN where nothing is known
    found: Calibration  # in the longest journey. The mounting is None unless the vehicle rolls
    notes: list[str]


def trajectory(
    imu: Imu,
    fixes: Fixes,
    wheel: Wheel | None = None,
    known: Calibration = Calibration(),
    causal: bool = False,
    progress: Progress = unwatched,
) -> Navigation:
    """All times are seconds from one instant, in order. The wheel is on the receiver's clock."""
    checks.require_overlap(imu, fixes, wheel, known.clock_offset or 0.0)
    checks.require_gravity(imu)
    imu = Imu(imu.t, *without_hangs(imu.gyro, imu.accel))
    t = imu.t + (known.clock_offset or 0.0)
    out = np.zeros((len(COLUMNS), len(t)))  # which takes no memory until it is written
    found: list[tuple[int, Calibration]] = []
    problems = []
    for rows in _unbroken(imu):
        own = Imu(*(part[rows] for part in imu))
        report = share_of(progress, rows.start / len(t), len(own.t) / len(t))
        try:
            journey = _journey(own, fixes, wheel, known if not found else replace(known, attitude=None), causal)
        except DataError as problem:
            problems.append((own, problem))
            continue
        checks.require_wheel_unit(journey)
        try:
            rig, solution, offsets = _checked(journey, out[:, rows], report)
        except checks.ClockError as error:
            if causal:
                raise
            out[:, rows] = 0.0
            journey = journey.with_imu(own, error.offset)
            rig, solution, offsets = _checked(journey, out[:, rows], report)
        t[rows] = own.t + offsets
        found.append((len(own.t), _findings(journey, rig, solution)))
    if not found:
        raise max(problems, key=lambda each: len(each[0].t))[1]
    out[:, ~out.any(axis=0)] = np.nan  # a row that was written has a quaternion
    notes = [f"Left {own.t[0] - imu.t[0]:.0f} s to {own.t[-1] - imu.t[0]:.0f} s empty: {why}." for own, why in problems]
    if len(found) + len(problems) > 1:
        notes.insert(0, f"Started again after each gap of over {LONGEST_GAP:g} s in the IMU.")
    return Navigation(t, dict(zip(COLUMNS, out, strict=True)), max(found, key=lambda each: each[0])[1], notes)


def _unbroken(imu: Imu) -> Iterator[slice]:
    """Runs of rows in which neither sensor is silent for long."""
    is_lost = np.zeros(len(imu.t), bool)
    for readings in (imu.gyro, imu.accel):
        rows = np.flatnonzero(~np.isnan(readings.sum(axis=1)))
        for gap in np.flatnonzero(np.diff(imu.t[rows], prepend=imu.t[0], append=imu.t[-1]) > LONGEST_GAP):
            is_lost[rows[gap - 1] + 1 if gap else 0] = True
            is_lost[rows[gap] if gap < len(rows) else -1] = True
    return (slice(*ends) for ends in pairwise(np.union1d(np.flatnonzero(is_lost), [0, len(is_lost)]).tolist()))


def _journey(imu: Imu, fixes: Fixes, wheel: Wheel | None, known: Calibration, causal: bool) -> Journey:
    if min(np.count_nonzero(~np.isnan(x.sum(axis=1))) for x in imu[1:]) < 10:
        raise DataError("the IMU has too few readings")
    journey = Journey(imu, fixes, wheel, known, known.clock_offset or 0.0, causal)
    if len(journey.route.t) < 2 or (len(journey.route.strides) < 3 and known.attitude is None):
        raise DataError(
            "the fixes show no movement to align by, so the heading cannot be found; log some movement, give the "
            "attitude at the start, or use orient and smooth"
        )
    return journey


def _checked(journey: Journey, out: np.ndarray, progress: Progress) -> tuple[Rig, NavigationSolution, np.ndarray]:
    """It fills `out`, and returns the last rig and its solution, and what to add to each row's time."""
    try:
        found = (_causal if journey.causal else _smoothed)(journey, out, progress)
    except ModelError:  # the filter broke down
        checks.require_fit(journey, None)
        raise
    checks.require_fit(journey, found[0])
    return found


def _marks(journey: Journey) -> np.ndarray:
    """The times at which the count of strides has doubled."""
    counts = np.round(2.5 * 2.0 ** np.arange(32)).astype(int)
    route = journey.route
    return np.unique(
        np.maximum(route.strides[counts[counts < min(len(route.strides), learning.MOST_STRIDES + 1)]], route.gone)
    )


def _smoothed(journey: Journey, out: np.ndarray, progress: Progress) -> tuple[Rig, NavigationSolution, np.ndarray]:
    rig = start.first_guess(journey)
    for end in _marks(journey)[2:]:  # a long log is costly, and a bad start may never recover in it
        rig = learning.learn(journey, rig, end)
        if not rig.rivals and np.searchsorted(journey.route.strides, end) >= learning.SURE_STRIDES:
            break
    progress(0.2)
    rig = with_multipath(journey, learning.learn(journey, rig, math.inf), math.inf)
    if rig.multipath_share > MUCH_MULTIPATH:
        rig = with_multipath(journey, learning.learn(journey, rig, math.inf), math.inf)
    progress(0.7)
    rig, solution = estimates.smoothed(journey, rig)
    progress(0.9)
    t = journey.imu.t
    rows = slice(int(np.searchsorted(t, journey.earliest)), len(t))
    Interpolator(journey, rig, solution).write(rows, np.zeros(len(t)), out)
    return rig, solution, np.full(len(t), rig.clock_offset)


def _causal(journey: Journey, out: np.ndarray, progress: Progress) -> tuple[Rig, NavigationSolution, np.ndarray]:
    """At each mark it learns again from the past, replays that, and goes on."""
    rig = start.first_guess(journey)
    t = journey.imu.t
    offsets = np.full(len(t), rig.clock_offset)
    leads = np.zeros(len(t))
    known_by = max(journey.route.start(journey.start + journey.offset)[2], journey.start + journey.offset + 2)
    if not journey.known.attitude:
        known_by = max(known_by, journey.route.gone)
    low = int(np.searchsorted(t + journey.offset, known_by))
    for end in [*_marks(journey), math.inf]:
        rig = with_multipath(journey, rig, end)
        solution = estimates.filtered(journey, rig, end)
        rows = slice(low, max(int(np.searchsorted(t, end - rig.clock_offset)), low))
        if low < len(t):
            behind = offsets[low - 1] - rig.clock_offset
            reach = SLEW * (t[low:] - t[low - 1])
            leads[low:] = behind - np.clip(behind, -reach, reach)
            offsets[low:] = rig.clock_offset + leads[low:]
        Interpolator(journey, rig, solution).write(rows, leads, out)
        low = rows.stop
        progress(low / len(t))
        if end < math.inf:
            rig = learning.learn(journey, rig, end)
    return rig, solution, offsets


def _findings(journey: Journey, rig: Rig, solution: NavigationSolution) -> Calibration:
    steps = journey.steps(rig.clock_offset, math.inf)
    route = journey.route
    gyro, accel = (math.sqrt(np.median(np.trace(x, axis1=1, axis2=2)) / 3) for x in journey.noises(rig, steps))
    left, up = solution.slopes[:, -1]
    mounting = Rotation.from_rotvec([0.0, up, -left]) @ Rotation.from_matrix(rig.axes)
    first = int(np.searchsorted(solution.t, route.t[0] - 1e-3))
    return Calibration(
        attitude=rig.attitude if journey.causal else Rotation(solution.attitude[:, first]),
        mounting=mounting if rig.slip else None,
        lever_arm=solution.lever_arm[:, -1],
        clock_offset=rig.clock_offset - float(solution.clock[-1]),
        gyro_noise=gyro,
        accel_noise=accel,
        fix_noise=float(np.median(route.std[:, :2])) * float(slow_scales(rig)[0]),
        rolls=bool(rig.slip),
    )
