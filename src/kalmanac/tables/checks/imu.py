"""Whether an IMU's sensors agree: turned by the gyro, gravity and the magnetic field must stand still."""

from collections.abc import Callable
from itertools import permutations, product

import numpy as np

from ...errors import DataError

GRAVITY = 9.80665
DEGREE = np.pi / 180
FASTEST = 80.0  # rad/s: past the widest range of ordinary gyros, 4000°/s
LONGEST_FALL = 30.0  # s
_TRIAL_ROWS = 20_000
_BLOCK = 0.1  # s, over which vibration cancels
_BRIEF = 2.0  # s, over which a gyro's bias turns little
_LONG = 10.0  # s, over which a body's own acceleration averages to much less than gravity
# Every way to reorder and reverse three axes. The second half is the first, negated.
_HALF = [np.diag([1, *signs])[list(order)] for order in permutations(range(3)) for signs in product([1, -1], repeat=2)]
_AXES = np.array([*_HALF, *np.negative(_HALF)], dtype=float)


class UnitError(DataError):
    """A sensor's readings contradict their unit. `factor` would put them right."""

    def __init__(self, sensor: str, evidence: str, factor: float) -> None:
        super().__init__(sensor, evidence, factor)
        self.sensor, self.evidence, self.factor = sensor, evidence, factor

    def __str__(self) -> str:
        unit = "rad/s" if self.sensor == "gyro" else "m/s²"
        return f"{self.sensor} must be in {unit}, but {self.evidence}: multiply it by {self.factor:.6g}"


class AxesError(DataError):
    """A sensor is on other axes than the rest. `mending` is the matrix that would put it right, if only one would.

    A field that stands still does so reversed too. Of the two, a magnetometer's is the one that dips below the horizon.
    """

    def __init__(self, sensor: str, mending: np.ndarray | None) -> None:
        super().__init__(sensor, mending)
        self.sensor, self.mending = sensor, mending


class NoGravityError(DataError):
    """The acceleration has had gravity taken out."""


class Trial:
    """The liveliest stretch of a log, on which to try out what its readings might mean.

    `t` is sorted, `turns` are the gyro's rotation vectors since the row before, and a row of zeros in `accel` or `mag`
    is no reading. `integrate` gives the rotation matrices after each of such turns.
    """

    def __init__(
        self,
        t: np.ndarray,
        turns: np.ndarray,
        accel: np.ndarray,
        mag: np.ndarray | None,
        integrate: Callable[[np.ndarray], np.ndarray],
    ) -> None:
        sizes = _sizes(accel)
        self.accel_sizes, self.duration = sizes[sizes > 0] / GRAVITY, t[-1] - t[0]
        travel = np.cumsum(np.sqrt(_sizes(turns)))  # roots, so that lasting movement outweighs one jolt
        start = int((travel[_TRIAL_ROWS:] - travel[:-_TRIAL_ROWS]).argmax()) if len(t) > _TRIAL_ROWS else 0
        rows = slice(start, start + _TRIAL_ROWS)
        self.turns, self._integrate = turns[rows], integrate
        self.accel = _Direction(t[rows], accel[rows])
        self.mag = _Direction(t[rows], np.zeros_like(self.turns) if mag is None else mag[rows])
        self.stated = self.frames(1.0)

    def frames(self, factor: float) -> np.ndarray:
        """The sensor's rotations (T, 3, 3) if the gyro were multiplied by this."""
        return self._integrate(factor * self.turns)

    def frames_on(self, axes: np.ndarray) -> np.ndarray:
        """The same, if it were multiplied by this matrix."""
        return self._integrate(self.turns @ axes.T)

    def frames_less(self, turn: np.ndarray) -> np.ndarray:
        """The same, if this were taken from each of its turns."""
        return self._integrate(self.turns - turn)


class _Direction:
    """The readings of a vector that is fixed in the world, in blocks that are grouped into windows."""

    def __init__(self, t: np.ndarray, readings: np.ndarray) -> None:
        self.rows = np.flatnonzero(readings.any(axis=1))
        self.readings = readings[self.rows]
        self.blocks = _runs((t[self.rows] - t[0]) // _BLOCK)
        self.t = t[self.rows][self.blocks] - t[0]
        self.windows = _runs(self.t // _BRIEF)
        self.body = _means(self.readings, self.blocks)
        self.power = float(np.sum(self.body**2))
        self.unturned = float(np.sum(self.changes(self.body) ** 2))
        # Only a clear turn is evidence.
        self.telling = len(self.t) > 10 and self.unturned > 0.03 * np.max(_sizes(self.body)) ** 2

    def changes(self, values: np.ndarray) -> np.ndarray:
        """Each block's departure from the mean of its window."""
        counts = np.diff(self.windows, append=len(values))
        return np.asarray(values - np.repeat(_means(values, self.windows), counts, axis=0))

    def turned(self, frames: np.ndarray) -> np.ndarray:
        return _means(np.einsum("tij,tj->ti", frames[self.rows], self.readings), self.blocks)

    def wander(self, frames: np.ndarray) -> float:
        """How far the vector is from standing still under these rotations."""
        world = self.turned(frames)
        spun_away = np.maximum(_sizes(self.body) ** 2 - _sizes(world) ** 2, 0)  # a mean of nothing is not still
        return float(np.sum(self.changes(world) ** 2) + spun_away.sum())

    def sway(self, frames: np.ndarray) -> float:
        """The mean square of its change from second to second, less what a gyro's bias would explain.

        Shaking, which hides a wrong turn from `wander`, mostly cancels within a second.
        """
        seconds = _runs(self.t // 1)
        world, poses = _means(self.turned(frames), seconds), _means(frames[self.rows[self.blocks]], seconds)
        by_bias = np.cross(poses, world[:, :, None], axis=1)
        by_bias, changes = (by_bias[1:] + by_bias[:-1]).reshape(-1, 3), np.diff(world, axis=0).ravel()
        return float(np.sum((changes - by_bias @ np.linalg.lstsq(by_bias, changes)[0]) ** 2) / len(seconds))

    def lasting(self, frames: np.ndarray) -> np.ndarray:
        """The size of its mean over each long window, under these rotations."""
        windows = np.arange(count := max(int(self.t[-1] // _LONG), 1)) * len(self.t) // count
        return _sizes(_means(self.turned(frames), windows))


def check_accel(trial: Trial) -> None:
    """An accelerometer feels about 1 g for much of any recording, and from one side."""
    if not len(trial.accel_sizes):
        return
    low, usual, high = np.quantile(trial.accel_sizes, [0.1, 0.5, 0.9])
    evidence = f"its usual reading would be {usual:.3g} g, where gravity alone gives 1 g"
    if low > 30:
        raise UnitError("accel", evidence, 1 / usual)
    if low > 3:
        raise UnitError("accel", evidence, 1 / GRAVITY)
    if usual <= 0.05 and trial.duration > LONGEST_FALL:
        cause = evidence
    elif high > 0.03 and trial.duration > _LONG / 2 and _averages_away(trial):  # a free fall is quieter
        cause = "it averages to nothing"
    elif 0.05 < usual < 0.4:
        raise UnitError("accel", evidence, GRAVITY)
    else:
        return
    raise NoGravityError(f"accel must include gravity, but {cause}: give the raw readings, not linear acceleration")


def _averages_away(trial: Trial) -> bool:
    """Whether the force comes and goes, and leaves nothing in the world, in whichever unit the gyro is."""
    accel = trial.accel
    sizes = _sizes(accel.body)
    if len(sizes) <= 10 or np.quantile(sizes, 0.1) > 0.7 * np.median(sizes):
        return False
    if accel.lasting(trial.stated).mean() > min(0.3 * GRAVITY, 0.4 * sizes.mean()):
        return False
    return bool(accel.lasting(trial.frames(DEGREE)).mean() < 0.7 * min(sizes.mean(), GRAVITY))


def check_gyro(trial: Trial, rates: np.ndarray) -> None:
    """See whether the gyro would agree with the other sensors if degrees and radians were exchanged."""
    if (fast := np.quantile(_sizes(rates), 0.99)) > FASTEST:
        raise UnitError("gyro", f"it would turn at {np.degrees(fast):,.0f}°/s", DEGREE)
    both = (trial.accel, trial.mag)
    if all(x.wander(trial.stated) > 0.01 * x.power + 30 * x.unturned for x in both):
        raise UnitError("gyro", "it would keep turning while the other sensors stand still", DEGREE)
    if witnesses := _dissenting(trial):
        for factor, verdict in ((DEGREE, "more"), (1 / DEGREE, "less")):
            if any(_explains(trial, x, trial.frames(factor)) for x in witnesses):
                raise UnitError("gyro", f"it would turn 57 times {verdict} than the other sensors show", factor)
    if (_rolls_over(trial, 0.2) or _tumbles(trial)) and _falling(trial, trial.frames(DEGREE)) == 0:
        raise UnitError("gyro", "it would roll over while gravity stays on one side", DEGREE)


def _dissenting(trial: Trial) -> list[_Direction]:
    """The sensors that clearly turn, unless the gyro as it stands accounts for one of them."""
    telling = [x for x in (trial.accel, trial.mag) if x.telling]
    return [] if any(x.wander(trial.stated) < x.unturned / 2 for x in telling) else telling


def _explains(trial: Trial, direction: _Direction, frames: np.ndarray) -> bool:
    """Whether these rotations do far better than both the gyro as it stands and no turn at all."""
    return direction.wander(frames) < min(direction.unturned, direction.wander(trial.stated)) / 3


def _rolls_over(trial: Trial, share: float) -> bool:
    """Whether the gyro turns a steady force about so much that the body would fall for this share of the time."""
    return _falling(trial, trial.stated) > share and trial.accel.wander(trial.stated) > 10 * trial.accel.unturned


def _tumbles(trial: Trial) -> bool:
    """Whether a body that is held up from one side throughout would roll over again and again, and fall meanwhile.

    In a steady turn a plane's force averages to 1 g at any rate of turn, so only its banking shows the gyro's unit.
    """
    accel = trial.accel
    if len(accel.t) <= 10:
        return False
    side = accel.body.mean(axis=0)
    support = accel.body @ side - np.linalg.norm(side) * np.maximum(0.8 * _sizes(accel.body), GRAVITY / 2)
    if np.quantile(support, 0.02) <= 0:
        return False
    world = accel.turned(trial.stated)
    swept = np.cumsum(_sizes(np.diff(world, axis=0, prepend=world[:1])) / np.median(_sizes(accel.body)))
    sums, rows = np.cumsum(world, axis=0), np.arange(len(world))
    brief, long = (np.searchsorted(accel.t, accel.t + span).clip(max=rows[-1]) for span in (_BRIEF, _LONG))
    would_fall = _sizes(sums[brief] - sums) < 0.6 * GRAVITY * (brief - rows)
    return bool((would_fall & (swept[long] - swept > 5 * np.pi)).any())


def _falling(trial: Trial, frames: np.ndarray) -> float:
    """The share of the time in which the force, turned so, would not hold the body up although it is strong enough.

    A plane or a drone feels its force on one axis however it banks, but in the world that force still averages to 1 g.
    """
    if len(trial.accel.t) <= 10:
        return 0.0
    enough = min(float(np.quantile(_sizes(trial.accel.body), 0.25)), GRAVITY)
    return float(np.mean(trial.accel.lasting(frames) < 0.85 * enough)) if enough > GRAVITY / 2 else 0.0


def gyro_factor(trial: Trial) -> float | None:
    """The factor by which the gyro would account for the turns that another sensor shows, if there is one."""
    for direction in (x for x in (trial.accel, trial.mag) if x.telling):
        factors = np.geomspace(1e-5, 100, 41)
        for reach in (1.5, 1.1, 1.02, 1.0):
            best = factors[np.argmin([direction.wander(trial.frames(factor)) for factor in factors])]
            factors = np.geomspace(best / reach, best * reach, 9)
        if _explains(trial, direction, trial.frames(best)):
            return float(best)
    return None


def check_agreement(trial: Trial) -> None:
    """See whether a sensor would agree with the others on other axes, or the gyro on another scale."""
    accel = trial.accel
    if accel.telling and accel.wander(trial.stated) > accel.unturned / 3:
        wanders = np.array([accel.wander(trial.frames_on(axes)) for axes in _AXES])
        if _explains(trial, accel, trial.frames_on(_AXES[wanders.argmin()])):
            raise AxesError("gyro", _clear_best(wanders))
    if _dissenting(trial) and (factor := gyro_factor(trial)):
        raise UnitError("gyro", f"it would turn {1 / factor:.3g} times as fast as the other sensors show", factor)
    if len(accel.t) > 10 and accel.t[-1] > _LONG:
        _check_gyro_axes(trial)
    if _rolls_over(trial, 0.75):
        raise AxesError("gyro", None)
    if trial.mag.telling:
        _check_mag(trial)


def _check_gyro_axes(trial: Trial) -> None:
    """See whether other axes would steady gravity, where only a lesser turn is wrong or the body hardly tilts."""
    accel = trial.accel
    stated, unturned = accel.sway(trial.stated), accel.sway(trial.frames(0.0))
    may_tilt = accel.telling and stated > unturned / 30
    if stated < (DEGREE * GRAVITY) ** 2 or not (may_tilt or _sags(trial, GRAVITY)):
        return
    sways = np.array([accel.sway(trial.frames_on(axes)) for axes in _AXES])
    if sways.min() > stated / 3:
        return
    held = accel.lasting(trial.frames_on(_AXES[sways.argmin()]))
    # A plane's force is steadier on wrong axes too, but on its own it never fails to hold the plane up.
    is_level = np.ptp(held) < 0.06 * GRAVITY and abs(held.mean() / GRAVITY - 1) < 0.07
    if (accel.telling and sways.min() < unturned / 3) or (is_level and _sags(trial, held.mean())):
        raise AxesError("gyro", _clear_best(sways))


def _sags(trial: Trial, weight: float) -> bool:
    """Whether the force would more than once fall well short of the weight, and not just for the gyro's bias."""
    unbiased = trial.frames_less(np.median(trial.turns, axis=0))
    return all(np.sum(trial.accel.lasting(frames) < 0.93 * weight) > 1 for frames in (trial.stated, unbiased))


def _check_mag(trial: Trial) -> None:
    """The turned field is linear in the magnetometer's axes and in its offset, which is fitted for each choice."""
    mag, frames = trial.mag, trial.stated[trial.mag.rows]
    centred = mag.readings - mag.readings.mean(axis=0)
    by_axes = mag.changes(_means(np.einsum("tij,tk->tijk", frames, centred), mag.blocks)).reshape(-1, 9)
    by_offset = mag.changes(_means(frames, mag.blocks)).reshape(-1, 3)
    misfit = by_axes - by_offset @ np.linalg.lstsq(by_offset, by_axes)[0]
    wanders = np.sum((misfit @ np.reshape(_HALF, (-1, 9)).T) ** 2, axis=0)
    if wanders.min() > min(wanders[0], mag.unturned) / 4:
        return
    if (axes := _clear_best(wanders)) is None or len(trial.accel.t) <= 10:
        raise AxesError("mag", None)
    inverse = axes.T * np.sign(np.linalg.det(axes))
    stated, mended = (
        abs(trial.accel.lasting(x) / GRAVITY - 1).mean() for x in (trial.stated, trial.frames_on(inverse))
    )
    if stated > 2 * mended + 0.01:
        raise AxesError("gyro", inverse)  # the accelerometer sides with the magnetometer
    ups = trial.accel.turned(trial.stated)
    up = np.column_stack([np.interp(mag.t, trial.accel.t, column) for column in ups.T])
    up -= mag.changes(up)
    field = _means(np.einsum("tij,tj->ti", frames, centred @ axes.T), mag.blocks)
    field -= _means(frames, mag.blocks) @ np.linalg.lstsq(by_offset, by_axes @ axes.ravel())[0]
    raise AxesError("mag", -axes if np.sum(field * up) > 0 else axes)


def _clear_best(wanders: np.ndarray) -> np.ndarray | None:
    best, second = np.argsort(wanders)[:2]
    return _AXES[best] if wanders[second] > 1.5 * wanders[best] else None


def _sizes(vectors: np.ndarray) -> np.ndarray:
    return np.asarray(np.sqrt(np.einsum("ti,ti->t", vectors, vectors)))


def _runs(labels: np.ndarray) -> np.ndarray:
    """Where each run of equal labels starts."""
    return np.flatnonzero(np.diff(labels, prepend=-1))


def _means(values: np.ndarray, starts: np.ndarray) -> np.ndarray:
    counts = np.diff(starts, append=len(values)).reshape(-1, *[1] * (values.ndim - 1))
    return np.asarray(np.add.reduceat(values, starts) / counts)
