"""Whether an IMU's sensors agree: turned by the gyro, gravity and the magnetic field must stand still."""

from itertools import permutations, product

import numpy as np

from ...errors import DataError
from ...model.earth import STANDARD_GRAVITY as GRAVITY
from ..dialects.units import DEGREE
from .imu_excerpt import BRIEF, LONG, FixedVector, ImuExcerpt, norms, run_means

FASTEST = 80.0  # rad/s: past the widest range of ordinary gyros, 4000°/s
LONGEST_FALL = 30.0  # s
# Seconds over which a quick turn shows, and a slow one, and the share of gravity's sway that other axes may leave.
# A swinging hand passes for a quick turn more easily than a vehicle does for a slow one.
_SPANS = {1.0: 1 / 3, 3.0: 1 / 2}
_LEAST_TILT = 11.5 * DEGREE  # that shows in the upward force, of which it takes 2%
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


def check_accel(excerpt: ImuExcerpt) -> None:
    """An accelerometer feels about 1 g for much of any recording, and from one side."""
    if not len(excerpt.accel_sizes):
        return
    low, usual, high = np.quantile(excerpt.accel_sizes, [0.1, 0.5, 0.9])
    evidence = f"its usual reading would be {usual:.3g} g, where gravity alone gives 1 g"
    if low > 30:
        raise UnitError("accel", evidence, 1 / usual)
    if low > 3:
        raise UnitError("accel", evidence, 1 / GRAVITY)
    if usual <= 0.05 and excerpt.duration > LONGEST_FALL:
        cause = evidence
    elif high > 0.03 and excerpt.duration > LONG / 2 and _averages_away(excerpt):  # a free fall is quieter
        cause = "it averages to nothing"
    elif 0.05 < usual < 0.4:
        raise UnitError("accel", evidence, GRAVITY)
    else:
        return
    raise NoGravityError(f"accel must include gravity, but {cause}: give the raw readings, not linear acceleration")


def _averages_away(excerpt: ImuExcerpt) -> bool:
    """Whether the force comes and goes, and leaves nothing in the world, in whichever unit the gyro is."""
    accel = excerpt.accel
    sizes = norms(accel.body)
    if len(sizes) <= 10 or np.quantile(sizes, 0.1) > 0.7 * np.median(sizes):
        return False
    if accel.lasting(excerpt.stated).mean() > min(0.3 * GRAVITY, 0.4 * sizes.mean()):
        return False
    return bool(accel.lasting(excerpt.frames(DEGREE)).mean() < 0.7 * min(sizes.mean(), GRAVITY))


def check_gyro(excerpt: ImuExcerpt, rates: np.ndarray) -> None:
    """See whether the gyro would agree with the other sensors if degrees and radians were exchanged."""
    if (fast := np.quantile(norms(rates), 0.99)) > FASTEST:
        raise UnitError("gyro", f"it would turn at {np.degrees(fast):,.0f}°/s", DEGREE)
    both = (excerpt.accel, excerpt.mag)
    if all(x.wander(excerpt.stated) > 0.01 * x.power + 30 * x.unturned for x in both):
        raise UnitError("gyro", "it would keep turning while the other sensors stand still", DEGREE)
    if witnesses := _dissenting(excerpt):
        for factor, verdict in ((DEGREE, "more"), (1 / DEGREE, "less")):
            if any(_explains(excerpt, x, excerpt.frames(factor)) for x in witnesses):
                raise UnitError("gyro", f"it would turn 57 times {verdict} than the other sensors show", factor)
    if (_rolls_over(excerpt, 0.2) or _tumbles(excerpt)) and _falling(excerpt, excerpt.frames(DEGREE)) == 0:
        raise UnitError("gyro", "it would roll over while gravity stays on one side", DEGREE)


def _dissenting(excerpt: ImuExcerpt) -> list[FixedVector]:
    """The sensors that clearly turn, unless the gyro as it stands accounts for one of them."""
    turning = [x for x in (excerpt.accel, excerpt.mag) if x.turns_clearly]
    return [] if any(x.wander(excerpt.stated) < x.unturned / 2 for x in turning) else turning


def _explains(excerpt: ImuExcerpt, direction: FixedVector, frames: np.ndarray) -> bool:
    """Whether these rotations do far better than both the gyro as it stands and no turn at all."""
    return direction.wander(frames) < min(direction.unturned, direction.wander(excerpt.stated)) / 3


def _rolls_over(excerpt: ImuExcerpt, share: float) -> bool:
    """Whether the gyro turns a steady force about so much that the body would fall for this share of the time."""
    return (
        _falling(excerpt, excerpt.stated) > share and excerpt.accel.wander(excerpt.stated) > 10 * excerpt.accel.unturned
    )


def _tumbles(excerpt: ImuExcerpt) -> bool:
    """Whether a body that is held up from one side throughout would roll over again and again, and fall meanwhile.

    In a steady turn a plane's force averages to 1 g at any rate of turn, so only its banking shows the gyro's unit.
    """
    accel = excerpt.accel
    if len(accel.t) <= 10:
        return False
    side = accel.body.mean(axis=0)
    support = accel.body @ side - np.linalg.norm(side) * np.maximum(0.8 * norms(accel.body), GRAVITY / 2)
    if np.quantile(support, 0.02) <= 0:
        return False
    world = accel.turned(excerpt.stated)
    swept = np.cumsum(norms(np.diff(world, axis=0, prepend=world[:1])) / np.median(norms(accel.body)))
    sums = np.cumsum(world, axis=0)
    rows = np.arange(len(world))
    brief, long = (np.searchsorted(accel.t, accel.t + span).clip(max=rows[-1]) for span in (BRIEF, LONG))
    would_fall = norms(sums[brief] - sums) < 0.6 * GRAVITY * (brief - rows)
    return bool((would_fall & (swept[long] - swept > 5 * np.pi)).any())


def _falling(excerpt: ImuExcerpt, frames: np.ndarray) -> float:
    """The share of the time in which the force, turned so, would not hold the body up although it is strong enough.

    A plane or a drone feels its force on one axis however it banks, but in the world that force still averages to 1 g.
    """
    if len(excerpt.accel.t) <= 10:
        return 0.0
    enough = min(float(np.quantile(norms(excerpt.accel.body), 0.25)), GRAVITY)
    return float(np.mean(excerpt.accel.lasting(frames) < 0.85 * enough)) if enough > GRAVITY / 2 else 0.0


def gyro_factor(excerpt: ImuExcerpt) -> float | None:
    """The factor by which the gyro would account for the turns that another sensor shows, if there is one."""
    for direction in (x for x in (excerpt.accel, excerpt.mag) if x.turns_clearly):
        factors = np.geomspace(1e-5, 100, 41)
        for reach in (1.5, 1.1, 1.02, 1.0):
            best = factors[np.argmin([direction.wander(excerpt.frames(factor)) for factor in factors])]
            factors = np.geomspace(best / reach, best * reach, 9)
        if _explains(excerpt, direction, excerpt.frames(best)):
            return float(best)
    return None


def check_agreement(excerpt: ImuExcerpt) -> None:
    """See whether a sensor would agree with the others on other axes, or the gyro on another scale."""
    accel = excerpt.accel
    if accel.turns_clearly and accel.wander(excerpt.stated) > accel.unturned / 3:
        wanders = np.array([accel.wander(excerpt.frames_on(axes)) for axes in _AXES])
        if _explains(excerpt, accel, excerpt.frames_on(_AXES[wanders.argmin()])):
            raise AxesError("gyro", _clear_best(wanders))
    if _dissenting(excerpt) and (factor := gyro_factor(excerpt)):
        raise UnitError("gyro", f"it would turn {1 / factor:.3g} times as fast as the other sensors show", factor)
    if len(accel.t) > 10 and accel.t[-1] > LONG:
        _check_gyro_axes(excerpt)
    if _rolls_over(excerpt, 0.75):
        raise AxesError("gyro", None)
    if excerpt.mag.turns_clearly:
        _check_mag(excerpt)


def check_support(t: np.ndarray, accel: np.ndarray, up: np.ndarray, tilt_std: np.ndarray) -> None:
    """Refuse a result whose `up`, on the sensor's axes, leaves less force to hold it up than its std allows for.

    However a body moves, the upward force averages to its weight. A tilt that is wrong takes its cosine off that.
    """
    felt = norms(accel) > 0
    if t[-1] - t[0] <= LONG or not felt.any() or _is_clipped(accel[felt]):
        return
    sizes = norms(accel[felt])
    weight = min(sizes.mean(), np.quantile(sizes, 0.25))  # as this sensor reads it, which may be a sixth too little
    weight = weight if weight < 1.02 * GRAVITY else 0.87 * GRAVITY  # a body that keeps turning does not show it
    lift = abs(np.einsum("ti,ti->t", accel[felt], up[felt]).mean())
    if lift < weight * np.cos(np.clip(2.5 * np.median(tilt_std), _LEAST_TILT, np.pi)):
        raise AxesError("gyro", None)


def _is_clipped(accel: np.ndarray) -> bool:
    """Whether readings gather at the end of a range, so that the force falls short in any case."""
    ends = np.maximum(0.95 * abs(accel).max(axis=0), 1.5 * GRAVITY)
    return bool((abs(accel) > ends).any(axis=1).mean() > 0.005)


def _check_gyro_axes(excerpt: ImuExcerpt) -> None:
    """See whether other axes would steady gravity, where only a lesser turn is wrong or the body hardly tilts."""
    accel = excerpt.accel
    spans = [span for span in _SPANS if accel.t[-1] > 10 * span]
    stated, unturned = accel.sway(excerpt.stated, spans), accel.sway(excerpt.frames(0.0), spans)
    sways_clearly = stated > (DEGREE * GRAVITY / 2) ** 2
    may_tilt = accel.turns_clearly and (sways_clearly & (stated > unturned / 30)).any()
    lift = _lift(excerpt, np.eye(3))
    if not may_tilt and not (sways_clearly.any() and _sags(lift, GRAVITY)):
        return
    others = np.array([accel.sway(excerpt.frames_on(axes), spans) for axes in _AXES])
    for k, sways in enumerate(others.T):
        share = _SPANS[spans[k]]
        if not sways_clearly[k] or sways.min() > share * stated[k]:
            continue
        # A plane's force is steadier on wrong axes too, but on its own it never fails to hold the plane up.
        explains_tilts = accel.turns_clearly and sways.min() < share * unturned[k]
        if explains_tilts or _sags(lift, np.minimum(_lift(excerpt, _AXES[sways.argmin()]), GRAVITY)):
            raise AxesError("gyro", _clear_best(sways))


def _lift(excerpt: ImuExcerpt, axes: np.ndarray) -> np.ndarray:
    """The force that lasts through each long window with the gyro on these axes, whether or not it has a bias."""
    biases = (np.zeros(3), np.median(excerpt.turns, axis=0))
    return np.asarray(np.max([excerpt.accel.lasting(excerpt.frames_on(axes, bias)) for bias in biases], axis=0))


def _sags(lift: np.ndarray, weight: np.ndarray | float) -> bool:
    """Whether the force would more than once fall short of the weight."""
    return bool(np.sum(lift < 0.97 * weight) > 1)


def _check_mag(excerpt: ImuExcerpt) -> None:
    """The turned field is linear in the magnetometer's axes and in its offset, which is fitted for each choice."""
    mag, frames = excerpt.mag, excerpt.stated[excerpt.mag.rows]
    centred = mag.readings - mag.readings.mean(axis=0)
    by_axes = mag.changes(run_means(np.einsum("tij,tk->tijk", frames, centred), mag.blocks)).reshape(-1, 9)
    by_offset = mag.changes(run_means(frames, mag.blocks)).reshape(-1, 3)
    misfit = by_axes - by_offset @ np.linalg.lstsq(by_offset, by_axes)[0]
    wanders = np.sum((misfit @ np.reshape(_HALF, (-1, 9)).T) ** 2, axis=0)
    if wanders.min() > min(wanders[0], mag.unturned) / 4:
        return
    if (axes := _clear_best(wanders)) is None or len(excerpt.accel.t) <= 10:
        raise AxesError("mag", None)
    inverse = axes.T * np.sign(np.linalg.det(axes))
    stated, mended = (
        abs(excerpt.accel.lasting(x) / GRAVITY - 1).mean() for x in (excerpt.stated, excerpt.frames_on(inverse))
    )
    if stated > 2 * mended + 0.01:
        raise AxesError("gyro", inverse)  # the accelerometer sides with the magnetometer
    ups = excerpt.accel.turned(excerpt.stated)
    up = np.column_stack([np.interp(mag.t, excerpt.accel.t, column) for column in ups.T])
    up -= mag.changes(up)
    field = run_means(np.einsum("tij,tj->ti", frames, centred @ axes.T), mag.blocks)
    field -= run_means(frames, mag.blocks) @ np.linalg.lstsq(by_offset, by_axes @ axes.ravel())[0]
    raise AxesError("mag", -axes if np.sum(field * up) > 0 else axes)


def _clear_best(wanders: np.ndarray) -> np.ndarray | None:
    best, second = np.argsort(wanders)[:2]
    return _AXES[best] if wanders[second] > 1.5 * wanders[best] else None
