"""Logs that cannot be navigated, and the likely cause."""

from __future__ import annotations

import math
from contextlib import suppress

import numpy as np

from ...errors import DataError, ModelError
from ...model.earth import STANDARD_GRAVITY
from ...model.rotation import Rotation
from ...tables.columns.errors import TableError
from . import learning, start
from .fixes import Fixes
from .imu import Imu
from .journey import Journey, Wheel
from .rig import Calibration, Rig
from .scores import run_loglik

SUSPECT_SCALE = 4.0  # on a sensor's noise, from which another reading of the log is tried
SUSPECT_DRIFT = 6.0  # likewise, on the receiver's slow level error
BETTER = 1.0  # in log-likelihood for each fix, by which that must win
CONVINCING = 20.0  # or in all, if it also finds a heading
MANOEUVRE = 1.0  # m/s²/√Hz, of a vehicle of which nothing is known
FARTHEST_CLOCK = 40.0  # s, which takes in the leap seconds between GPS time, TAI and UTC
_COARSE = 1.0  # s, within which a coarse estimate bears out the clock
_RIVAL_CLOCKS = 4  # that are tried on a log that fits badly, since a short one may repeat itself
_FINALISTS = 3  # of the other readings of a log, which are followed past its first few moves
_PACE = 0.1  # s between the offsets that are tried
_FAINT = 0.15  # m/s², to which the fixes' acceleration must be good
_MISREADINGS = [  # factors on the gyro and the accelerometer
    (math.pi / 180, 1, "the gyro seems to be in degrees a second; give {option} deg/s", "gyro_unit"),
    (180 / math.pi, 1, "the gyro seems to be in radians a second; give {option} rad/s", "gyro_unit"),
    (0.5, 1, "the gyro seems to read twice its turn; check its range, and give {option}", "gyro_counts"),
    (2, 1, "the gyro seems to read half its turn; check its range, and give {option}", "gyro_counts"),
    (-1, 1, "the gyro seems to turn the wrong way; name its columns with a minus each, in {option}", "gyro"),
    (1, -1, "the accelerometer seems to point down at rest; name its columns with a minus each, in {option}", "accel"),
]


class ClockError(TableError):
    """The IMU's clock is too far off for the model, which is linear in it."""

    def __init__(self, offset: float) -> None:
        late = "behind" if offset > 0 else "ahead of"
        cause = f"the IMU's clock seems to be {abs(offset):.1f} s {late} the receiver's, which a causal run cannot know"
        super().__init__(
            f"{cause}; run it smoothed to find the exact offset, and give {{option}}", option="clock_offset"
        )
        self.offset = offset


def require_overlap(imu: Imu, fixes: Fixes, wheel: Wheel | None, offset: float) -> None:
    if not len(fixes.t):
        raise DataError("there is no fix to navigate by")
    for name, t in [("IMU's", imu.t + offset), *([("wheel's", wheel.t)] if wheel and len(wheel.t) else [])]:
        if (apart := max(t[0] - fixes.t[-1], fixes.t[0] - t[-1])) > 0:
            side = "after the last" if t[0] > fixes.t[-1] else "before the first"
            raise TableError(
                f"the {name} times do not overlap the fixes: they lie {apart:.6g} s {side}. Put the logs on one "
                "clock, or give the seconds to add to the IMU's with {option}",
                option="clock_offset",
            )


def require_gravity(imu: Imu) -> None:
    size = np.nanmedian(np.linalg.norm(imu.accel[:: 1 + len(imu.t) // 20_000], axis=1))
    if not 0.7 < size / STANDARD_GRAVITY < 1.6:
        cause = f"the accelerometer reads {size:.3g} m/s², where gravity alone gives 9.8"
        raise TableError(f"{cause}; log it with gravity left in, or give its unit with {{option}}", option="accel_unit")


def require_wheel_unit(journey: Journey) -> None:
    """Against the distance between fixes, on stretches that are near enough to straight."""
    route, wheel = journey.route, journey.wheel
    if wheel is None or len(wheel.t) < 2:
        return
    t = route.strides[(wheel.t[0] <= route.strides) & (route.strides <= wheel.t[-1])][::3]
    if len(t) < 5:
        return
    rolled = np.diff(np.interp(t, wheel.t, np.cumsum(np.nan_to_num(abs(wheel.speed)) * np.gradient(wheel.t))))
    ratios = rolled / np.linalg.norm(np.diff(route.positions[:, np.searchsorted(route.t, t)]), axis=0)
    ratio = np.median(ratios[ratios >= ratios.mean() / 2])  # on a ferry, the wheels stand still
    if not 0.7 < ratio < 1.5:
        cause = f"the wheel's speed is {ratio:.3g} times that of the fixes"
        raise TableError(f"{cause}; give its unit with {{option}}, or leave it out", option="wheel_unit")


def require_fit(journey: Journey, rig: Rig | None) -> None:
    """See whether the log was misread, if the sensors had to be distrusted or no heading was found.

    A misread IMU can pass for a bad receiver. Then another reading of it predicts the fixes better, or no IMU does.
    """
    is_suspect = rig is None or _is_suspect(rig)
    if rig and not rig.rivals and not is_suspect:
        return
    imu = journey.logs[0]
    unrelated = TableError(
        "the IMU does not move as the fixes do; check that both logs are of one journey and on one clock, and that "
        "the gyro's axes are the accelerometer's, which {option} can reorder",
        option="gyro",
    )
    trials = list[tuple[Journey, TableError]]()
    if is_suspect:
        for gyro, accel, message, option in _MISREADINGS:
            other = journey.with_imu(Imu(imu.t, gyro * imu.gyro, accel * imu.accel), journey.offset)
            trials.append((other, TableError(message, option=option)))
    found = journey.offset if rig is None else rig.clock_offset
    offsets = _coarse_offsets(journey) if journey.known.clock_offset is None else []
    for offset in offsets[: _RIVAL_CLOCKS if is_suspect else 1]:
        if abs(offset - found) > _COARSE:
            with suppress(DataError):  # at that offset, a short log may have too few fixes beside it
                trials.append((journey.with_imu(imu, offset), ClockError(offset)))
    attempts = [(other, start.first_guess(other), error) for other, error in trials]
    for stage, places in enumerate((_FINALISTS, 1)):
        attempts = [(other, x, error) for other, rival, error in attempts if (x := _aligned(other, rival, stage))]
        attempts = sorted(attempts, key=lambda each: -_first_loglik(each[0], each[1], stage))[:places]
    for other, rival, error in attempts:
        if _is_beaten(journey, rig, other, rival) or (is_suspect and _is_beaten(journey, rig, *_tuned(other, rival))):
            raise error
    if rig is None or (is_suspect and _is_beaten(journey, rig, *_without_imu(journey))):
        raise unrelated
    is_ignored = rig.rivals and rig.imu_scale >= learning.MOST_SCALE
    if is_ignored and (rig.fix_scale > 1 or rig.drift_scales[0] >= SUSPECT_DRIFT):
        raise unrelated


def _is_suspect(rig: Rig) -> bool:
    is_noisy = max(rig.imu_scale, rig.fix_scale, rig.velocity_scale, rig.size / 2) >= SUSPECT_SCALE
    return is_noisy or rig.drift_scales[0] >= SUSPECT_DRIFT or rig.multipath_share > 0.5


def _is_beaten(journey: Journey, rig: Rig | None, other: Journey, rival: Rig) -> bool:
    """The rig was learnt from the whole log, so before it loses, it too is learnt from the first stretch alone."""
    if rig is None:
        return True
    margin = BETTER if rival.rivals else min(BETTER, CONVINCING / _first_count(journey))
    bar = _first_loglik(other, rival) - margin
    if _first_loglik(journey, rig.free()) >= bar:
        return False
    return _first_loglik(*_tuned(journey, _realigned(journey) or rig)) < bar


def _first_loglik(journey: Journey, rig: Rig, stage: int = -1) -> float:
    """For each fix of the first stretch."""
    return run_loglik(journey, rig, _first_ends(journey)[stage]) / _first_count(journey, stage)


def _first_count(journey: Journey, stage: int = -1) -> int:
    route = journey.route
    is_within = (journey.start + journey.offset < route.t) & (route.t <= _first_ends(journey)[stage])
    return max(int(np.sum(route.is_sparse & is_within)), 1)


def _tuned(journey: Journey, rig: Rig) -> tuple[Journey, Rig]:
    with suppress(ModelError):
        rig = learning.learn(journey, rig, _first_ends(journey)[-1]).free()
    return journey, rig


def _first_ends(journey: Journey) -> np.ndarray:
    return np.r_[journey.route.strides, np.full(80, journey.route.t[-1])][[20, 79]]


def _aligned(journey: Journey, rig: Rig, stage: int) -> Rig | None:
    """Up to one of the first ends, with no noise learnt. None if the filter breaks down."""
    end = _first_ends(journey)[stage]
    try:
        return start.recentre(journey, start.align(journey, rig, end) if rig.rivals else rig, end)
    except ModelError:
        return None


def _realigned(journey: Journey) -> Rig | None:
    rig = _aligned(journey, start.first_guess(journey), 0)
    return rig and _aligned(journey, rig, 1)


def _without_imu(journey: Journey) -> tuple[Journey, Rig]:
    """An IMU that lies level and feels nothing, so that every acceleration is noise."""
    imu, fixes = journey.logs
    idle = Imu(imu.t, np.zeros(imu.gyro.shape), np.full(imu.accel.shape, [0.0, 0.0, STANDARD_GRAVITY]))
    known = Calibration(attitude=Rotation(), accel_noise=MANOEUVRE, fix_noise=journey.known.fix_noise)
    other = Journey(idle, fixes, None, known, journey.offset, journey.causal)
    other.start = journey.start
    return other, start.first_guess(other)


def _coarse_offsets(journey: Journey) -> list[float]:
    """Those at which the IMU's acceleration is most like the fixes' in size, which needs no attitude. Best first."""
    imu = journey.imu
    route = journey.route
    span = round(max(2.0, math.sqrt(np.median(route.std[:, 0]) / _FAINT)) / _PACE)
    t = np.arange(imu.t[0], imu.t[-1], _PACE)

    def liveliness(acceleration: np.ndarray) -> np.ndarray:
        """Less that of two spans before and after, which takes out gravity and the gyro's drift."""
        size = np.linalg.norm(acceleration - _around(acceleration, 2 * span), axis=0)
        size = np.minimum(size, np.quantile(size, 0.98))
        return size - size.mean()

    distance = np.cumsum(imu.at(t)[1], axis=1) * _PACE
    place = np.array([np.interp(t, route.t, each) for each in route.positions])
    own, theirs = (liveliness(_around(x, span) - x) for x in (distance, place))
    own[: 3 * span] = own[-3 * span :] = theirs[: 3 * span] = theirs[-3 * span :] = 0.0
    most = min(round(FARTHEST_CLOCK / _PACE), len(t) // 2)
    likeness = np.correlate(np.pad(theirs, most), own)
    peaks = np.flatnonzero(np.diff(np.sign(np.diff(likeness, prepend=-np.inf, append=-np.inf))) < 0)
    return (_PACE * (peaks[np.argsort(-likeness[peaks], kind="stable")] - most)).tolist()


def _around(values: np.ndarray, span: int) -> np.ndarray:
    """The mean of the values so many places before and after."""
    padded = np.pad(values, ((0, 0), (span, span)), "edge")
    return (padded[:, : -2 * span] + padded[:, 2 * span :]) / 2
