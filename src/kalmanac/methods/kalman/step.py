"""The steps of every Gaussian method: linearise, apply the `equations`, and check that the result is numbers."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Iterator
from functools import partial, reduce

import numpy as np

from ...compiler.bundles import bundled_total
from ...compiler.graph import Value, both, either, is_zero, negate, select
from ...compiler.program import View
from ...engine.failure import Fail
from ...engine.step import MotionCall, Row, SensorCall, Step
from ...linalg.conditional import Conditional, exactly
from ...model.gaussian import presence
from ...tracing.density import DensityFunction
from ...tracing.linearization import GaussianFunction
from . import equations, report
from .carry import CarriedConditional, KalmanState
from .doubt import DOCKET, FOLLOWED, UNDECIDED, WILD, judge_readings
from .equations import Belief
from .functions import BoundModel, has_nonfinite_input
from .gate import gate_limit, gated, learn_inflation, loosened
from .iterated import observe_iterated
from .laplace import observe_at_mode, observe_spread
from .mixture import take_mixture
from .model import may_be_exact
from .motion import moved, scaled
from .observation import Observation, Update, Verdict, observe
from .panel import Panel, is_panel
from .record import record_type
from .recovery import Hearing, contest, turns, widen
from .tails import heavy_tailed, tail_limit

LIGHT = 1200  # nodes, in a program up to its update, below which the update is worth compiling twice


class TooHeavy(Exception):
    """A step turned out to be too much code to write twice."""


class KalmanStep(Step[KalmanState]):
    """With `may_repeat`, a small model's code is written a second time for the usual case, which then runs faster."""

    takes_panels = True  # false where a step has its own way to observe, or keeps the whole gain
    trusts_readings = False  # whether `observe` has weighed them already, so that no gate or tail applies

    def __init__(self, bound: BoundModel, task: str, may_repeat: bool = False) -> None:
        self.bound, self.model, self.tier, self.task = bound, bound.model, bound.tier, task
        self.program, self.ws, self.space = self.tier.program, self.tier.ws, self.model.space
        may_doubt = any(map(self.model.may_doubt, self.model.sensors))
        self.may_repeat = may_repeat and not (self.ws.looped or self.ws.unknown or may_doubt)
        # With all the sensors in view and none to doubt, no challenger can have been started.
        is_partial = len(self.model.sensors) < self.model.layout.sensors
        self.may_be_challenged = self.model.layout.may_doubt and (may_doubt or is_partial) and not self.trusts_readings

    def load(self, stored: View, target: View) -> KalmanState:
        return KalmanState(self.tier, self.model.layout, stored, target)

    def store(self, state: KalmanState, target: View) -> None:
        state.store(target)

    def predict(self, state: KalmanState, call: MotionCall) -> None:
        motion = self.bound.function(self.model.motions[0], call.arguments)
        self.move(state, motion)
        call.fail(either(self.is_broken(state), has_nonfinite_input(motion)))
        if self.is_complete and len(self.program.graph.table) > LIGHT:
            raise TooHeavy

    def move(self, state: KalmanState, motion: GaussianFunction) -> None:
        for _ in turns(state) if self.may_be_challenged else [None]:
            state.belief = moved(self.tier, state.belief, motion, partial(self.linearize_motion, state))

    def linearize_motion(self, state: KalmanState, motion: GaussianFunction, belief: Belief) -> Conditional:
        linear = self.model.method.approximate(motion, belief.mean, belief.factors)
        return linear if state.noise_scale is None else scaled(self.ws, linear, state.noise_scale)

    def update(self, state: KalmanState, call: SensorCall) -> Value:
        p, sensor = self.program, self.bound.sensor(call)
        if self._takes_as_panel(sensor) and call.sensor not in self.model.spreads:
            with exactly(self.ws, may_be_exact(sensor.traced)):
                self.read_panel(state, Panel(sensor, call.values, state.belief), call)
            call.fail(self.is_broken(state))
            return True
        reading = call.values.read()
        present = presence(sensor.traced.space, reading)
        is_whole, is_any, accepted = reduce(both, present), reduce(either, present), p.variable(True)
        if self.is_complete:
            cases = [(True, True)]
        elif len(present) > 1 and self._is_light(len(present)) and self.task not in report.TASKS:
            cases = [(True, is_whole), (False, both(is_any, negate(is_whole)))]
        else:
            cases = [(len(present) == 1, is_any)]
        with exactly(self.ws, may_be_exact(sensor.traced)):
            if reports := self.reports(sensor, call):
                belief = state.belief
                linear = self.model.method.approximate(sensor, belief.mean, belief.factors)
                report.write_expected(self.ws, reports, sensor.traced.space, linear, belief.weights, reading)
            for is_sure_to_be_whole, condition in cases:
                with p.when(condition):
                    accepted.value = self.read(state, sensor, reading, call, is_sure_to_be_whole)
                    call.fail(either(self.is_broken(state), both(is_whole, has_nonfinite_input(sensor))))
        return accepted.value

    def _takes_as_panel(self, sensor: GaussianFunction) -> bool:
        """A report, or a doubt, needs the covariance of the whole reading."""
        is_plain = self.takes_panels and not (self.model.layout.may_doubt or self.task in report.TASKS)
        return is_plain and self.ws.looped and not self.tier.is_compact and is_panel(sensor.traced, self.ws.unknown)

    def read_panel(self, state: KalmanState, panel: Panel, call: SensorCall) -> None:
        if self.ws.unknown or may_be_exact(panel.sensor.traced):
            for _, observation in panel.one_by_one(state):
                self.take(state, observation)
        else:
            self.take(state, panel.collapse(state.belief))

    def read(
        self, state: KalmanState, sensor: GaussianFunction, reading: np.ndarray, call: SensorCall, is_whole: bool
    ) -> Value:
        """Take in a reading of which some part is present. Returns whether it was accepted."""
        if self.task != "record" or call.out is None or self.trusts_readings:
            return self._read(state, sensor, reading, call, is_whole, self.reports(sensor, call))
        docket, p = DOCKET.views(call.out), self.program
        verdict = docket["verdict"].load()
        with p.when(verdict == FOLLOWED):
            observation = self.observe(state, sensor, reading, call, is_whole)
            with p.when((nis := observation.nis(self.ws)) > 6 + 2 * observation.count):  # past ordinary noise
                widen(state, observation)
            self._write(docket["nis"], nis)
        with p.when(verdict != WILD):
            self._read(state, sensor, reading, call, is_whole, docket, is_decided=verdict != UNDECIDED)
        return True

    def _read(
        self,
        state: KalmanState,
        sensor: GaussianFunction,
        reading: np.ndarray,
        call: SensorCall,
        is_whole: bool,
        reports: dict[str, View],
        is_decided: Value = False,
    ) -> Value:
        """With `is_decided` the smoother has found the reading sound, and no gate applies."""
        if isinstance(sensor, DensityFunction):
            return self._read_density(state, sensor, reading, call, reports)
        if call.sensor in self.model.spreads:
            self.read_spread(state, sensor, reading, call)
        observation, update = self.observe(state, sensor, reading, call, is_whole), self.plain_update(call)
        if "gain" in reports:
            update = report.with_gain(update, reports["gain"])
        if self.trusts_readings:
            return update(state, observation).accepted
        if self.may_be_challenged:

            def against(belief: Belief) -> Observation:
                linear = self.model.method.approximate(sensor, belief.mean, belief.factors)
                return observe(self.ws, sensor.traced.space, linear, belief.weights, reading, is_whole=is_whole)

            accepted, findings = self._read_with_doubt(state, observation, update, call, against, is_decided)
        else:
            accepted, findings = update(state, observation).accepted, {}
        if reports:
            findings |= {"nis": observation.nis(self.ws), "accepted": accepted}
            for name in filter(reports.__contains__, findings):
                self._write(reports[name], findings[name], negate(is_decided))
        return accepted

    def read_spread(self, state: KalmanState, sensor: GaussianFunction, reading: np.ndarray, call: SensorCall) -> None:
        belief, spread = state.belief, self.bound.function(self.model.spreads[call.sensor], call.arguments)
        assert isinstance(spread, DensityFunction)
        usual = observe(
            self.ws, sensor.traced.space, sensor.linearize(belief.mean, belief.factors), belief.weights, reading
        )
        self.take(state, observe_spread(state, spread, usual))

    def _read_density(
        self,
        state: KalmanState,
        sensor: DensityFunction,
        reading: np.ndarray,
        call: SensorCall,
        reports: dict[str, View],
    ) -> Value:
        """It is never doubted. Its report is on its mean and spread, and it has no gain, not being linear in them."""
        if "nis" in reports:
            belief = state.belief
            linear = self.model.method.approximate(sensor, belief.mean, belief.factors)
            nis = observe(self.ws, sensor.traced.space, linear, belief.weights, reading).nis(self.ws)
        if call.sensor in self.model.mixtures and not self.trusts_readings:
            self._read_mixture(state, reading, call)
        else:
            self.take(state, self.observe(state, sensor, reading, call, False))
        if "nis" in reports:
            self._write(reports["nis"], nis)
            self._write(reports["accepted"], True)
        if "gain" in reports:
            reports["gain"].write(math.nan)
        return True

    def _read_mixture(self, state: KalmanState, reading: np.ndarray, call: SensorCall) -> None:
        """The tallest component is observed as any sensor is, which may move an unknown mean or call the solver."""
        parts = self.model.mixtures[call.sensor]
        tallest, *others = (self.bound.function(each, call.arguments) for each in parts.gaussians)
        observations, belief = [self.observe(state, tallest, reading, call, False)], state.belief
        for other in others:
            linear = self.model.method.approximate(other, belief.mean, belief.factors)
            observations.append(observe(self.ws, other.traced.space, linear, belief.weights, reading))
        chances = self.bound.function(parts.chances, call.arguments)
        chances.bound.extras = reading
        take_mixture(state, self.space, observations, chances.mean(belief.mean))

    def _read_with_doubt(
        self,
        state: KalmanState,
        observation: Observation,
        update: Update,
        call: SensorCall,
        against: Callable[[Belief], Observation],
        is_decided: Value,
    ) -> tuple[Value, dict[str, Value]]:
        """The update inside the sensor's gate and tails, and then the challenger's turn."""
        model, doubts = self.model, state.doubts[call.number]
        inflation, failures = doubts.read()
        limit: Value = math.inf
        if observation.df is not None:
            limit, update = tail_limit(observation.df, observation.count), heavy_tailed(update)
        if call.sensor in model.gates:
            limit = gate_limit(self.bound.table(model.gate)[call.number], observation)
        limit = select(is_decided, math.inf, limit)
        loose = loosened(limit, inflation)
        if call.sensor in model.gates:
            update = gated(update, loose)
        accepted = update(state, observation).accepted
        call.fail(self.is_broken(state))  # before any store, so that a failed call leaves the state as it was
        nis, part = contest(state, Hearing(call.number, observation, limit, failures), against)
        if model.may_doubt(call.sensor):
            self._write(doubts.at(0), learn_inflation(inflation, nis, observation.count, loose))
            self._write(doubts.at(1), select(nis > loose, failures + 1, 0.0))
        return accepted, {"limit": loose, "part": part}

    def _write(self, place: View, value: Value, is_wanted: Value = True) -> None:
        """Only in the lanes that run this code, which a plain store does not heed."""
        is_wanted = both(is_wanted, self.program.masks[-1] if self.program.masks else True)
        place.write(value if is_wanted is True else select(is_wanted, value, place.load()))

    def reports(self, sensor: GaussianFunction, call: SensorCall) -> dict[str, View]:
        """Where to write each part of the report on a reading, if the task makes one."""
        if self.task not in report.TASKS or call.out is None:
            return {}
        return report.fields(self.space, sensor.traced.space, self.task).views(call.out)

    def plain_update(self, call: SensorCall) -> Update:
        return self.take

    def take(self, state: KalmanState, observation: Observation) -> Verdict:
        innovations = observation.innovations
        state.belief, gain = equations.update(self.ws, self.space, state.belief, observation.reversal, innovations)
        state.likelihood.add(innovations, observation.variances, observation.reading)
        if not is_zero(observation.deviance):
            state.likelihood.add_deviance(observation.deviance)
        return Verdict(gain=gain)

    def observe(
        self, state: KalmanState, sensor: GaussianFunction, reading: np.ndarray, call: SensorCall, is_whole: bool
    ) -> Observation:
        """The reading against the belief. Where part of that is unknown, its mean may move first."""
        if isinstance(sensor, DensityFunction):
            return observe_at_mode(state, sensor)
        return observe_iterated(state, self.model.method, sensor, reading, is_whole)

    def write(self, state: KalmanState, out: dict[str, View], fail: Fail) -> None:
        self.write_belief(state, state.belief, out)

    def write_belief(self, state: KalmanState, belief: Belief, out: dict[str, View]) -> None:
        report.write_moments(self.ws, out, belief)
        if state.modes:
            out["modes"].write(state.chances.value)

    def show_smoothed(self, row: Row, belief: Belief) -> None:
        if self.task == "judge":
            judge_readings(self.bound, row, belief)
        else:
            report.write_moments(self.ws, row.out, belief)

    def record(self, state: KalmanState, record: View) -> None:
        record_type(self.tier)(self.tier, record).put(state.belief)

    def routes(self, state: KalmanState, row: Row) -> Iterator[Step[KalmanState]]:
        """A small model's usual row is a move and a whole reading. With no branch between them, the two overlap."""
        p, readings = self.program, row.whole_readings() or {}
        if row.record is not None:
            state.previous = CarriedConditional(self.tier)
        if "scale" in row.out:
            state.noise_scale = row.out["scale"][0]
        if "cov" in row.out:
            self.ws.will_write(row.out["cov"])
        spaces = {name: self.model.sensors[name].space for name in readings}
        is_plain = self.model.motions and p.lanes == 1 and self.task in ("filter", "record") and len(readings) == 1
        if not (is_plain and all(self._is_light(space.dims) for space in spaces.values())):
            yield self
            return
        present = [here for name, view in readings.items() for here in presence(spaces[name], view.read())]
        usual, other = copy.copy(self), copy.copy(self)
        usual.is_complete, other.may_repeat = True, False
        with p.when(is_usual := reduce(both, present, row.moves)):
            yield usual
        with p.when(negate(is_usual)):
            yield other

    def _is_light(self, readings: int) -> bool:
        return self.may_repeat and readings <= 4 and len(self.program.graph.table) < LIGHT

    def is_broken(self, state: KalmanState) -> Value:
        """Whether the belief has stopped being numbers."""
        spread = bundled_total(self.ws.values(state.weights.value))
        return is_lost(state, select(spread == math.inf, 0.0, spread) if self.ws.unknown else spread)


def is_lost(state: KalmanState, besides: Value = 0.0) -> Value:
    """Whether the mean or the likelihood has stopped being numbers."""
    return either(negate(abs(bundled_total(state.mean.value) + besides) < math.inf), state.likelihood.is_nan())
