"""A filter that watches for where one linearisation is not enough, and stops there for the solver.

A function *bends* if, at points that the belief finds likely, it misses its linear prediction by a good part of what
can be told apart. A bend opens a window of readings, or brings the next solve of an open one forward.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import nullcontext
from functools import reduce
from typing import Any

import numpy as np

from ...compiler.bundles import bundled_total
from ...compiler.graph import Value, both, call, divide, either, maximum, minimum, negate, select, total
from ...compiler.program import Variable, View
from ...engine.failure import FIRST_OWN_CAUSE, Fail, Failure
from ...engine.fields import Shape
from ...engine.step import MotionCall, Row, SensorCall, Step
from ...linalg.conditional import Conditional, whiten
from ...linalg.factors import Factors, apply, finite_part, variances
from ...linalg.workspace import Vector, Workspace, choose
from ...tracing.density import DensityFunction
from ...tracing.linearization import FEWEST_SKIPPED, GaussianFunction, moving_dims, touched_dims
from ..kalman.carry import KalmanState
from ..kalman.equations import Belief
from ..kalman.filter import DerivedFilter
from ..kalman.observation import Observation, observe, squared_length
from ..kalman.plain import PlainStep
from ..kalman.step import KalmanStep
from .curvature import BEND, with_curvature
from .looks import (
    CURVING,
    GROSS,
    MOST_DIMS,
    MOST_FORKING_DIMS,
    PERIOD,
    TOLERANCE,
    UNSEEN,
    Watch,
    longest_period,
    may_fork,
    next_period,
)

# Why it stopped: to open a window, for a reading that its update would not fit, to solve a window again, for a
# reading in a window that pins down something unknown, or for a fold of the sensor within the belief.
CAUSES = BENT, MISSED, DUE, PINS, FOLDED = range(FIRST_OWN_CAUSE, FIRST_OWN_CAUSE + 5)

FILTERED = "filtered"  # each row's mean, from which a search sets out
OPENING = 1.5  # times the bend that hurries an open window, since one that passes by itself is not worth a new one
OUTAGE = 3.0  # times the usual step: a longer one is always looked at
INFORMATIVE = 30.0  # a reading that divides a variance by this much is always looked at
MISS = 1.0  # deviations, by which a sensor may miss its linear prediction at the updated mean
REACH = 1e3  # the least way that a look goes along what is unknown
CLOSE = 1e-5  # of a number's size, or of one
PROBES = 3
SWIFTEST = 3.0  # deviations a step, at which a belief changes. What is unknown counts for no more, as it will be pinned
FOLD = 0.5  # of its linear change, by which a sensor must miss if another place might give the same reading
FOLD_REACH = 3.0  # deviations, within which a path may have crossed one
UNEVEN, STALE = 1.5, 5.0  # factors by which a density's information may vary across a belief, and along an update
SLIGHT = 1e-3  # information, in squared deviations, whose changes do not count


class Alarm(Exception):
    """The filter has stopped, and its state is that just before the step."""

    def __init__(self, failure: Failure) -> None:
        self.failure = failure


class WatchedStep(KalmanStep):
    takes_panels = False
    unmoved: np.ndarray  # the mean before the step
    motion: GaussianFunction  # as the look has used it

    def load(self, stored: View, target: View) -> KalmanState:
        self.target = target
        return super().load(stored, target)

    def _stop(self, state: KalmanState, fail: Fail, condition: Value, cause: Value) -> None:
        with self.program.when(condition):
            if self.program.lanes == 1:
                state.mean.value = self.unmoved
                self.store(state, self.target)
            fail(True, cause if self.program.lanes == 1 else BENT)

    def predict(self, state: KalmanState, call: MotionCall) -> None:
        p, watch = self.program, Watch.of(state)
        left, usual, is_open = watch.moves_left, watch.usual_step, watch.is_open()
        motion, is_due = self.bound.function(self.model.motions[0], call.arguments), left.value <= 0
        is_curved, self.unmoved = motion.traced.is_curved(), state.mean.value
        if is_curved and "dt" in self.model.motions[0].arguments:
            is_due |= both(negate(is_open), (dt := call.arguments["dt"]) > OUTAGE * usual.value)
            usual.value = select(usual.value == 0, dt, usual.value + 0.1 * (dt - usual.value))
        self.motion = motion
        is_shared = is_curved and motion.traced.flows and not self.may_be_challenged
        if is_shared:  # by the look and the move, so that its substeps are compiled once
            motion.flow_moments(self.unmoved)
        is_hasty = both(is_curved, watch.is_hasty() | (watch.bend.value == UNSEEN))
        with p.when(is_due | is_hasty):
            left.value = select(is_due, float(PERIOD), left.value)
            with p.when(both(is_curved, is_hasty | negate(is_open))):
                self._look_at_motion(state, motion, call.fail)
            watch.tolerance.value = select(is_due, 0.0, watch.tolerance.value)  # a window has grown too long
        if is_shared:
            state.mean.value = self.unmoved  # as it still is, unless the step has stopped
        left.value -= 1
        is_map = moving_dims(motion.traced) < self.tier.n >= FEWEST_SKIPPED  # whose static states must cost nothing
        curvature = with_curvature(state, motion, watch.curving, watch.curvature_looks)
        with curvature if is_curved and not is_map else nullcontext():
            super().predict(state, call)

    def _look_at_motion(self, state: KalmanState, motion: GaussianFunction, fail: Fail) -> None:
        watch, part, belief = Watch.of(state), motion.restricted(moving_dims(motion.traced)), state.belief
        linear, is_open = self.linearize_motion(state, part, belief), watch.is_open()
        probes = select(is_open, PROBES + 1, PROBES) if self.program.lanes == 1 else PROBES
        bend, is_idle = self._motion_bend(part, belief, linear, touched_dims(motion.traced), probes)
        self._stop(state, fail, both(bend > OPENING, negate(is_open)), BENT)
        watch.bend.value = maximum(watch.bend.value, bend)
        period = self._next_period(watch, watch.motion_period, watch.motion_bend, bend)
        watch.moves_left.value = select(is_open, watch.moves_left.value, select(is_idle, 1.0, period))

    def _next_period(self, watch: Watch, period: Variable, last_bend: Variable, bend: Value) -> Value:
        usual = next_period(period, last_bend, bend)
        return minimum(usual, longest_period(watch.calm, bend)) if may_fork(self.model) else usual

    def move(self, state: KalmanState, motion: GaussianFunction) -> None:
        super().move(state, self.motion if motion.traced.flows else motion)

    def linearize_motion(self, state: KalmanState, motion: GaussianFunction, belief: Belief) -> Conditional:
        """In a window, sigma points are as close as differences, since the belief may reach where the motion fails."""
        if self.model.method.has_sigma_points:
            ws, is_open = self.ws, Watch.of(state).is_open()
            pairs = zip(ws.values(belief.weights), (CLOSE * (1 + self.space.magnitudes(belief.mean))) ** 2, strict=True)
            weights = [select(both(is_open, x < math.inf), minimum(x, most), x) for x, most in pairs]
            belief = belief._replace(weights=ws.copy(ws.given(weights)))
        return super().linearize_motion(state, motion, belief)

    def _motion_bend(
        self, motion: GaussianFunction, belief: Belief, linear: Conditional, dims: int, probes: Value
    ) -> tuple[Value, Value]:
        """A miss is repeated at every step, so it is set against how fast the step changes and renews the belief.

        Also whether the step does too little to tell, as a parked robot's does, so that the next must be looked at.
        """
        ws = self.ws
        noise = sum(ws.values(_variances(ws, each)) for each in (linear.noise, *linear.extra))
        spread = ws.values(variances(ws, Factors(linear.slopes, finite_part(ws, belief.weights)))) + noise
        scales = np.array([select(x > 0, divide(1.0, x), 0.0) for x in spread], object)
        renewal = reduce(maximum, noise * scales)
        bend, is_idle = self.program.variable(0.0), self.program.variable(False)
        # Sigma points take their own miss for noise, as if it were new at each step.
        own = linear.extra[-1:] if self.model.method.has_sigma_points else ()
        taken = total(total(ws.values(_variances(ws, each)) * scales) for each in own)
        for _, z in self._probes(belief, probes + 1, first=1):
            shift, change, miss = self._look(motion, belief, linear, z, dims)
            rate = call("sqrt", total((change - shift[: len(change)]) ** 2 * scales))
            rate = minimum(rate, SWIFTEST) if ws.unknown else rate
            size = call("sqrt", total(miss * miss * scales) + taken)
            bend.value = _worse(bend.value, size / (BEND * (rate + renewal) + 1e-9))
            is_idle.value |= size + 1e-9 > BEND * rate
        return bend.value, is_idle.value

    def observe(
        self, state: KalmanState, sensor: GaussianFunction, reading: np.ndarray, call: SensorCall, is_whole: bool
    ) -> Observation:
        self.unmoved = state.mean.value  # that of an unknown part may now go far astray, and is no start for a search
        observation, ws, p = super().observe(state, sensor, reading, call, is_whole), self.ws, self.program
        if isinstance(sensor, DensityFunction):
            self._watch_density(state, sensor, observation, call.fail)
            return observation
        watch, count = Watch.of(state), observation.count
        left, is_muted, is_open, is_hasty = watch.readings_left, watch.is_muted, watch.is_open(), watch.is_hasty()
        is_due = watch.is_due()
        limit, nis = count + 4.4 * np.sqrt(count) + 5.4, observation.nis(ws)  # the quantile of 0.999
        is_surprise = negate(nis <= limit * maximum(watch.tolerance.value, 1.0))
        if ws.unknown and self.tier.n <= MOST_DIMS:
            pins = reduce(either, [x == math.inf for x in ws.values(observation.variances)])
            self._stop(state, call.fail, is_open & pins & (is_muted.value == 0), PINS)
        if not sensor.traced.is_curved():
            self._stop(state, call.fail, both(is_open, either(is_due, is_surprise)) & (is_muted.value == 0), DUE)
            left.value -= select(is_open, 1.0, 0.0)
            is_muted.value = 0.0
            return observation
        pairs = zip(ws.values(observation.variances), ws.values(observation.sensor.noise.weights), strict=True)
        is_informative = reduce(either, [whole > INFORMATIVE * noise for whole, noise in pairs])
        if self.tier.n <= MOST_FORKING_DIMS and not ws.unknown:  # scouts see to what is unknown
            with p.when((is_open | is_due | is_informative) & (is_muted.value == 0)):
                self._stop(state, call.fail, self._folds(state, sensor, observation), FOLDED)
        with p.when(is_due | is_hasty | is_surprise | is_informative):
            left.value = select(is_open, left.value, PERIOD + 1.0)
            error = total(ws.values(observation.residual))  # if NaN outside a window, the model is at fault
            with p.when((is_muted.value == 0) & (is_open | (error == error))):
                share = minimum(np.sqrt(limit / nis), 1.0) if self.model.may_doubt(call.sensor) else 1.0
                probes = select(is_open, select(is_hasty, PROBES, 0), select(is_informative, PROBES + 2, PROBES))
                bend, misses = self._sensor_bend(state, sensor, observation, share, probes)
                misses |= (bend > 1) & is_surprise
                stops = misses | select(is_open, is_due | is_surprise | (is_hasty & (bend > 1)), bend > OPENING)
                self._stop(state, call.fail, stops, select(misses, MISSED, select(is_open, DUE, BENT)))
                period = self._next_period(watch, watch.sensor_period, watch.sensor_bend, bend)
                left.value = select(is_open, left.value, period + 1.0)
        left.value -= 1
        is_muted.value = 0.0
        return observation

    def read_spread(self, state: KalmanState, sensor: GaussianFunction, reading: np.ndarray, call: SensorCall) -> None:
        with self.program.when(Watch.of(state).is_muted.value == 0):  # or else it was read before the stop
            super().read_spread(state, sensor, reading, call)

    def _watch_density(self, state: KalmanState, sensor: DensityFunction, observation: Observation, fail: Fail) -> None:
        """The update has found its own mode, so the doubt is whether earlier readings were weighed at the right place.

        A window opens if a reading's information varies across the belief, and is solved if it did along the update.
        """
        ws, p, belief = self.ws, self.program, state.belief
        left, is_muted = (watch := Watch.of(state)).readings_left, watch.is_muted
        is_open, is_due, noises = watch.is_open(), left.value <= 1, ws.values(observation.sensor.noise.weights)
        pairs = zip(ws.values(observation.variances), noises, strict=True)
        is_informative = reduce(either, [whole > INFORMATIVE * noise for whole, noise in pairs])
        with p.when((is_open | is_due | is_informative) & (is_muted.value == 0)):
            back = ws.values(whiten(ws, belief.columns, ws.given(self.space.minus(self.unmoved, belief.mean))))
            varies = p.variable(False)
            for k, probe in self._probes(belief, select(is_open, 1, PROBES + 1) if p.lanes == 1 else PROBES + 1):
                shifted = select(k == 2, -1.0, 1.0) * np.sqrt(noises) - apply(ws, observation.sensor.slopes, probe)
                move = observation.reversal.rotations.mean(observation.reversal.innovations(ws, ws.given(shifted)))
                z = choose(k == 0, back, ws.values(probe) + ws.values(move))
                shift = apply(ws, belief.columns, z)
                pseudo = sensor.pseudo_reading(self.space.plus(belief.mean, shift), belief.factors)
                here = squared_length(ws, ws.given(apply(ws, observation.sensor.slopes, z)), ws.given(noises))
                there, ratio = pseudo.squared_length(apply(ws, pseudo.jacobian, shift)), select(k == 0, STALE, UNEVEN)
                is_even = both(there <= ratio * here + SLIGHT, here <= ratio * there + SLIGHT)
                varies.value |= both(negate(is_even), either(k > 0, is_open))
            is_sound = observation.deviance == observation.deviance  # or else the reading or the model is at fault
            self._stop(state, fail, is_sound & (varies.value | (is_open & is_due)), select(is_open, DUE, BENT))
            left.value = select(is_open, left.value, PERIOD + 1.0)
        left.value -= 1
        is_muted.value = 0.0

    def _sensor_bend(
        self, state: KalmanState, sensor: GaussianFunction, observation: Observation, share: Value, probes: Value
    ) -> tuple[Value, Value]:
        """Its bend across the belief that a `share` of the update would leave, and whether one update will not do.

        Probes past the usual ones span the belief before the update. A fold there shows nowhere near the result.
        """
        belief, observation = self._in_factors(state, sensor, observation)
        ws, noise = self.ws, observation.sensor.noise
        pairs = zip(ws.values(noise.weights), ws.values(observation.variances), strict=True)
        floors = ws.given([select(own > 0, own, 1e-6 * whole) for own, whole in pairs])
        bend, misses = self.program.variable(0.0), self.program.variable(False)

        def length(vector: np.ndarray) -> Value:
            seen = [select(here, x, 0.0) for here, x in zip(observation.present, vector, strict=True)]
            return call("sqrt", squared_length(ws, whiten(ws, noise.columns, ws.given(seen)), floors))

        for k, probe in self._probes(belief, probes + 1 if self.program.lanes == 1 else PROBES + 3):
            # Where the update would take a belief whose mean is the probe, were the reading off by half its noise.
            z = self._deviations(k, ws.given(noise.weights))
            error = ws.values(z) if noise.columns is None else apply(ws, noise.columns, z)
            residual = share * ws.values(observation.residual) + 0.5 * error
            shifted = residual - apply(ws, observation.sensor.slopes, probe)
            move = observation.reversal.rotations.mean(observation.reversal.innovations(ws, ws.given(shifted)))
            z = ws.given(ws.values(probe) + select(k > PROBES, 0.0, 1.0) * ws.values(move))
            change, miss = map(length, self._look(sensor, belief, observation.sensor, z, self.tier.n)[1:])
            own = miss / select(k > PROBES, MISS + FOLD * change, BEND)
            bend.value = select(k <= probes, _worse(bend.value, own), bend.value)
            is_gross = both(k <= probes, own > select(k > PROBES, OPENING, GROSS))
            misses.value |= select(k == 0, negate(miss <= MISS), is_gross)
        return bend.value, misses.value

    def _folds(self, state: KalmanState, sensor: GaussianFunction, observation: Observation) -> Value:
        """Whether it turns back within the belief, so that a place beyond gives the reading that the mean does."""
        belief, observation = self._in_factors(state, sensor, observation)
        ws, noise, folds = self.ws, observation.sensor.noise, self.program.variable(False)
        pairs = zip(observation.present, ws.values(noise.weights), strict=True)
        scales = np.array([select(both(here, x > 0), divide(1.0, x), 0.0) for here, x in pairs], object)
        for _, probe in self._probes(belief, PROBES + 2, first=1):
            looks = self._look(sensor, belief, observation.sensor, ws.given(FOLD_REACH * ws.values(probe)), self.tier.n)
            change, miss = (ws.values(whiten(ws, noise.columns, ws.given(x))) for x in looks[1:])
            expected, found = total(change * change * scales), total(change * (change + miss) * scales)
            folds.value |= both(expected > FOLD_REACH**2, found < 0)
        return folds.value

    def _in_factors(
        self, state: KalmanState, sensor: GaussianFunction, observation: Observation
    ) -> tuple[Belief, Observation]:
        return state.belief, observation

    def _probes(self, belief: Belief, end: Value, first: int = 0) -> Iterator[tuple[Value, Vector]]:
        weights = capped(self.ws, belief)
        for k in self.program.loop(first, end):
            yield k, self._deviations(k, weights)

    def _deviations(self, probe: Value, weights: Vector) -> Vector:
        """The first probe is zero. The rest are one deviation along every column, with signs from its number.

        The one after the usual ones is opposite to the first of them, so that every column is tried on both sides.
        """
        z = self.ws.empty(len(weights))
        for j in self.ws.span(len(weights)):
            is_up = both((probe - 1 & j + 1) == 0, probe != PROBES + 1)
            z[j] = select(probe == 0, 0.0, select(is_up, 1.0, -1.0) * call("sqrt", weights[j]))
        return z

    def _look(
        self, function: GaussianFunction, belief: Belief, linear: Conditional, z: Vector, dims: int
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """How far z moves the state, how far that should move the function, and by how much the function misses.

        The function depends on only the first `dims` components, so the others are left where they are.
        """
        ws, traced, n = self.ws, function.traced, self.tier.n
        shift = apply(ws, belief.columns if dims == n else belief.columns[:, :dims], z)
        shift, change = np.concatenate([shift, np.full(n - dims, 0.0, object)]), apply(ws, linear.slopes, z)
        miss = traced.space.minus(function.mean(traced.domain.plus(belief.mean, shift)), linear.offset) - change
        return shift, change, np.where(traced.straight(), 0.0, miss)

    def routes(self, state: KalmanState, row: Row) -> Iterator[Step[KalmanState]]:
        yield from super().routes(state, row)
        if FILTERED in row.out:
            row.out[FILTERED].write(state.mean.value)


class WatchedPlainStep(WatchedStep, PlainStep):
    """It looks when the factored filter would, and leaves to that one whatever it finds."""

    def _stop(self, state: KalmanState, fail: Fail, condition: Value, cause: Value) -> None:
        fail(condition)

    def _in_factors(
        self, state: KalmanState, sensor: GaussianFunction, observation: Observation
    ) -> tuple[Belief, Observation]:
        belief = state.belief
        linear = sensor.linearize(belief.mean, belief.factors)
        return belief, observe(self.ws, sensor.traced.space, linear, belief.weights, observation.reading)


def capped(ws: Workspace, belief: Belief) -> Vector:
    """Its weights, with what is unknown as wide as the mean is large, which is the only sign of the user's units."""
    if not ws.unknown:
        return belief.weights
    widest = REACH**2 + bundled_total(belief.mean * belief.mean)
    return ws.given([select(x == math.inf, widest, x) for x in ws.values(belief.weights)])


def _worse(bend: Value, other: Value) -> Value:
    """Each is a share of the most that is allowed. Where a function fails, it has bent without limit."""
    return select(other == other, maximum(bend, other), math.inf)


def _variances(ws: Workspace, factors: Factors) -> Vector:
    weights = ws.given(factors.weights)
    return weights if factors.columns is None else variances(ws, Factors(factors.columns, weights))


class WatchedFilter(DerivedFilter):
    """Whatever its task, it writes each row's filtered mean, from which a window's search sets out."""

    own_steps, plain_steps = WatchedStep, WatchedPlainStep

    def is_ordinary(self, states: np.ndarray) -> bool:
        watch = states[0, self.layout.watch]
        return super().is_ordinary(states) and watch[TOLERANCE] == 0 and watch[CURVING] <= 0

    def row_outputs(self, task: str) -> dict[str, Shape]:
        shapes = super().row_outputs(task)
        return shapes if task == "filter" and not self.constraints else {FILTERED: (self.space.size,)} | shapes

    def error(self, failure: Failure, where: str, arguments: dict[str, Any]) -> BaseException:
        if failure.cause not in CAUSES:
            return super().error(failure, where, arguments)
        raised = self.pool.pending_error()  # a look may stray to where a function fails, which counts as a bend
        return Alarm(failure) if raised is None or isinstance(raised, Exception) else raised
