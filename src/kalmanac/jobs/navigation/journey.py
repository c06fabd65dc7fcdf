"""One unbroken log on the filter's steps, and the model run over it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ... import api
from ...errors import DataError
from ...methods.extended import Extended
from ...model.gaussian import Gaussian
from ...model.model import Model
from ...model.spread import Spread
from ...run.trajectory import Trajectory
from ...timeline.build import build_timeline
from ..shifts import behind
from . import model, receiver
from .fixes import STEP, Fixes, LocalFixes
from .imu import ALIASED, Imu, Increments, Integrals
from .model import SPREAD, Vehicle
from .rig import Calibration, Rig
from .stillness import Stillness, stillness

GYRO_NOISE, ACCEL_NOISE = 3e-4, 1e-2  # rad/s/√Hz and m/s²/√Hz: the least that a MEMS unit does in motion
GYRO_AGILITY, ACCEL_AGILITY = 0.003, 0.1  # rad/s and m/s²: the least by which a signal may change in a gap
TILT_ERROR, HEADING_ERROR = 0.1, 0.4  # rad, at the start
GIVEN_ATTITUDE_ERROR = 0.03  # rad
# The m/s by which a vehicle slips, and the rad in a second by which its course wanders from where it points.
SLIPS = {0.1: 5e-4, 0.4: 1e-2}  # a car's tyres, and whatever only roughly follows its nose
SHIFT = 0.015  # rad in a second, likewise, in a gradual slide or on a loose mount
SLIP_MEMORY = 0.4  # s, after which a slip is a new one
SLIDE = 30.0  # s on each side of a slide, in which the wheels are not trusted
FEWEST_FIXES = 5
LEAD = 10.0  # s before the first fix, or the first move, at which the journey starts
_ONE_PASS = Extended(iterations=1)  # the learning does the solver's work, by moving the rig and running again


class Wheel(NamedTuple):
    t: np.ndarray
    speed: np.ndarray


class FilterSteps(NamedTuple):
    """Each row's time on the receiver's clock, and what was measured over the step that leaves it."""

    t: np.ndarray
    imu: Increments
    fix_rows: np.ndarray
    fixes: slice  # of the route
    latest: np.ndarray  # the route's last fix at each row, or its first
    stillness: Stillness


class Surprises(NamedTuple):
    """The innovations of a sensor, at each step."""

    residual: np.ndarray
    cov: np.ndarray


class Journey:
    """`offset` is a first guess at the seconds to add to the IMU's times."""

    def __init__(
        self, imu: Imu, fixes: Fixes, wheel: Wheel | None, known: Calibration, offset: float, causal: bool
    ) -> None:
        self.logs = (imu, fixes)
        self.wheel = wheel
        self.known = known
        self.offset = offset
        self.causal = causal
        low, high = np.searchsorted(fixes.t, imu.t[[0, -1]] + offset)
        if len(np.unique(np.floor(fixes.t[low:high]))) < FEWEST_FIXES:
            raise DataError(f"too few fixes to align by: it takes at least {FEWEST_FIXES}, a second or more apart")
        self.imu = Integrals(imu, causal)
        self.route = LocalFixes(Fixes(*(part[low:high] for part in fixes)), known.fix_noise, causal)
        # On the IMU's clock. A wait before moving is left out, since a filter would take noise there for a heading.
        self.earliest = max(imu.t[0], self.route.t[0] - offset - LEAD)
        self.start = self.earliest if known.attitude else max(self.earliest, self.route.leaving - offset - LEAD)
        self._steps: tuple[tuple[float, ...], FilterSteps] | None = None

    def with_imu(self, imu: Imu, offset: float) -> Journey:
        return Journey(imu, self.logs[1], self.wheel, self.known, offset, self.causal)

    def steps(self, offset: float, end: float) -> FilterSteps:
        """Up to the time `end`. They are counted from each fix, so that none depends on a later one."""
        if self._steps is None or self._steps[0] != (offset, end):
            self._steps = (offset, end), self._lay(self.start + offset, min(end, self.imu.t[-1] + offset), offset)
        return self._steps[1]

    def _lay(self, first: float, last: float, offset: float, is_closed: bool = False) -> FilterSteps:
        fixed = self.route.t
        fixes = slice(*np.searchsorted(fixed, [first + 1e-3, last - 1e-3 * is_closed], "right").tolist())
        anchors = np.r_[first, fixed[fixes]]
        counts = np.maximum(np.ceil((np.diff(anchors, append=last) - 1e-3) / STEP), 1).astype(int)
        begins = np.cumsum(counts) - counts
        t = np.repeat(anchors, counts) + STEP * (np.arange(counts.sum()) - np.repeat(begins, counts))
        t = np.append(t, last) if is_closed else t
        latest = np.maximum(np.searchsorted(fixed, t, "right") - 1, 0)
        imu = self.imu.increments(np.append(t, t[-1] + STEP) - offset)
        return FilterSteps(t, imu, begins[1:], fixes, latest, stillness(imu, self.route, t, latest))

    def _run(self, verb: Callable[..., Trajectory], rig: Rig, end: float) -> Trajectory:
        steps = self.steps(rig.clock_offset, end)
        inputs = self._inputs(rig, steps)
        return verb(self._model(rig, steps), self._readings(rig, steps), steps.t, inputs=inputs, method=_ONE_PASS)

    def surprises(self, rig: Rig, end: float, is_sparse: bool = True) -> dict[str, Surprises]:
        """With `is_sparse`, on one fix a second. Learning asks for these very often, so no estimate is made."""
        steps = self.steps(rig.clock_offset, end)
        inputs = self._inputs(rig, steps)
        vehicle = self._model(rig, steps)
        # With an axis of series, the sensors need not be called to learn what the readings' shapes mean.
        y, inputs = (
            {name: x[None] for name, x in each.items()} for each in (self._readings(rig, steps, is_sparse), inputs)
        )
        timeline = build_timeline(vehicle, y, steps.t, inputs, None)
        reports = _ONE_PASS.run(_ONE_PASS.read(vehicle), timeline, None).innovations(timeline)
        return {name: Surprises(*(reports[name][1][part][0] for part in Surprises._fields)) for name in model.SENSORS}

    def smooth_wait(self, rig: Rig, start: Gaussian) -> Trajectory:
        """From the belief at the start back to the earliest time, as a journey on which time runs the other way."""
        steps = self._lay(self.earliest + rig.clock_offset, self.start + rig.clock_offset, rig.clock_offset, True)
        readings = self._readings(rig, steps)
        inputs = self._inputs(rig, steps)
        readings["fix"][:, 3:] *= -1
        readings["rest"] *= -1
        inputs |= {name: behind(inputs[name]) for name in ("gyro_noise", "accel_noise")}
        inputs |= {"gyro": -inputs["last_gyro"], "last_gyro": -inputs["gyro"], "earth": inputs["earth"] * [[1], [-1]]}
        inputs |= {"accel": inputs["last_accel"], "last_accel": inputs["accel"]}
        readings, inputs = ({name: x[::-1] for name, x in each.items()} for each in (readings, inputs))
        inputs |= receiver.error_inputs(self.route, rig, steps.t[::-1], steps.latest[::-1])
        prior = start.map(lambda x: x._replace(**{name: -getattr(x, name) for name in model.REVERSING}))
        vehicle = Model(prior, model.motion, model.SENSORS)
        return api.smooth(vehicle, readings, -steps.t[::-1], inputs=inputs, method=_ONE_PASS)

    def filter(self, rig: Rig, end: float) -> Trajectory:
        return self._run(api.filter, rig, end)

    def smooth(self, rig: Rig, end: float) -> Trajectory:
        return self._run(api.smooth, rig, end)

    def _model(self, rig: Rig, steps: FilterSteps) -> Model:
        fix_error = self.route.std[steps.latest[0], :3] * receiver.slow_scales(rig)
        return Model(self._prior(rig, fix_error), model.motion, model.SENSORS)

    def _prior(self, rig: Rig, fix_error: np.ndarray) -> Gaussian:
        known = self.known
        view = rig.attitude.inv()
        velocity = view @ rig.velocity if rig.slip else rig.velocity
        mean = model.NOTHING._replace(position=rig.position, velocity=velocity, view=view, gyro_bias=rig.gyro_bias)
        spread: dict[str, Any] = SPREAD | {"fix_bias": fix_error}
        lead = max(self.route.t[0] - self.offset - self.start, 0.0)
        spread["position"] = 5 * fix_error + SPREAD["velocity"] * (1 + lead)  # so that a wild first fix is doubted
        spread["view"] = GIVEN_ATTITUDE_ERROR if known.attitude else [TILT_ERROR, TILT_ERROR, HEADING_ERROR]
        spread["slopes"] = GIVEN_ATTITUDE_ERROR if known.mounting else SPREAD["slopes"] + np.r_[rig.axes_error, 0]
        spread |= {name: rig.size * SPREAD[name] for name in ("lever_arm", "axle")}
        if known.lever_arm is not None:
            mean = mean._replace(lever_arm=known.lever_arm)
            spread["lever_arm"] = 0.0
        mean = mean._replace(clock=rig.clock_offset - self.offset)  # or a clock that is hard to see would wander off
        if known.clock_offset is not None:
            spread["clock"] = 0.0
        prior = Gaussian(mean, std=Vehicle(**spread))
        if not rig.slip:
            return prior
        # It is the velocity over the ground that is known.
        columns = np.eye(prior.space.dims)  # a unit triangle, which the filter takes as it is
        columns[6:9, 3:6] = (mean.view @ np.cross(np.eye(3), rig.velocity).T).T
        return Gaussian.of(prior.space, prior.centre, Spread(prior.spread.weights, columns))

    def _readings(self, rig: Rig, steps: FilterSteps, is_sparse: bool = False) -> dict[str, np.ndarray]:
        t = steps.t
        fixes = self.route.readings[steps.fixes]
        fix, wheels, rest = (np.full((len(t), size), np.nan) for size in (6, 3, 6))
        fix[steps.fix_rows] = np.where(self.route.is_sparse[steps.fixes, None] | (not is_sparse), fixes, np.nan)
        is_due = np.diff(np.floor((t - t[0]) / SLIP_MEMORY), prepend=0) > 0
        if rig.slip:
            is_gripping = is_due & (_distance(t, np.array(rig.slides)) > SLIDE)
            wheels[is_gripping, 1:] = 0.0
            if self.wheel is not None:
                wheels[is_gripping, 0] = _wheel_speed(self.wheel, t[is_gripping])
        if rig.stops:
            is_still = is_due & steps.stillness.is_still
            rest[is_still, :3], rest[is_still, 3:] = 0.0, steps.stillness.rate[is_still]
        return {"fix": fix, "wheels": wheels, "rest": rest}

    def _inputs(self, rig: Rig, steps: FilterSteps) -> dict[str, np.ndarray]:
        imu = steps.imu
        route = self.route
        count = len(steps.t)
        gyro_noise, accel_noise = self.noises(rig, steps)
        upset = np.zeros(count) if rig.upsets is None else 1.0 * rig.upsets[steps.latest]
        gyro_noise = gyro_noise + upset[:, None, None] * model.UPSET_TURN**2 * np.eye(3)
        is_shifting = _distance(steps.t, np.array(rig.shifts)) < STEP
        constant: dict[str, Any] = {
            "axes": rig.axes,
            "earth": np.array(route.frame.earth),
            "rolls": float(rig.slip > 0),
            "slip": rig.slip or 1.0,
            "clock_walk": model.CLOCK_WALK * (self.known.clock_offset is None),
        }
        return {name: np.broadcast_to(x, (count, *np.shape(x))) for name, x in constant.items()} | {
            "gyro": imu.rate,
            "accel": imu.force,
            "last_gyro": behind(imu.rate),
            "last_accel": behind(imu.force),
            "gyro_noise": np.linalg.cholesky(gyro_noise),
            "accel_noise": np.linalg.cholesky(accel_noise),
            "level": route.level[steps.latest],
            **receiver.error_inputs(route, rig, steps.t, steps.latest),
            "slope_walk": np.hypot([SLIPS.get(rig.slip, 0.0), 0.0], SHIFT * is_shifting[:, None]),
            "upset": upset,
            "creep": steps.stillness.creep,
            "shake": steps.stillness.shake + GYRO_NOISE,
        }

    def noises(self, rig: Rig, steps: FilterSteps) -> tuple[np.ndarray, np.ndarray]:
        """The spectral densities of the gyro and of the accelerometer at each step, (N, 3, 3)."""
        imu, known = steps.imu, self.known

        def density(
            given: float | None, least: float, vibration: np.ndarray, signal: np.ndarray, agility: float
        ) -> np.ndarray:
            own = rig.imu_scale**2 * (least**2 * np.eye(3) + ALIASED**2 * vibration)
            own = own if given is None else np.broadcast_to(given**2 * np.eye(3), own.shape)
            if not imu.gap_weight.any():
                return own
            return own + (_variability(signal) + agility**2 * np.eye(3)) * imu.gap_weight[:, None, None]

        return (
            density(known.gyro_noise, GYRO_NOISE, imu.gyro_vibration, imu.rate, GYRO_AGILITY),
            density(known.accel_noise, ACCEL_NOISE, imu.accel_vibration, imu.force, ACCEL_AGILITY),
        )


def _variability(signal: np.ndarray) -> np.ndarray:
    """The covariance, so far, of a signal's change in a second."""
    change = signal - signal[np.maximum(np.arange(len(signal)) - round(1 / STEP), 0)]
    return np.cumsum(change[:, :, None] * change[:, None], axis=0) / np.arange(1, len(signal) + 1)[:, None, None]


def _wheel_speed(wheel: Wheel, t: np.ndarray) -> np.ndarray:
    latest = np.searchsorted(wheel.t, t, "right") - 1
    return np.where((latest >= 0) & (t - wheel.t[latest] < SLIP_MEMORY), abs(wheel.speed[latest]), np.nan)


def _distance(t: np.ndarray, events: np.ndarray) -> np.ndarray:
    """From each time to the nearest event."""
    padded = np.r_[-np.inf, events, np.inf]
    after = np.searchsorted(events, t) + 1
    return np.minimum(t - padded[after - 1], padded[after] - t)
