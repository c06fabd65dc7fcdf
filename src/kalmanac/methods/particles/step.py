"""The bootstrap filter's steps, and the smoother's, as sequences of stages."""

import math
from collections.abc import Mapping
from functools import reduce
from typing import NamedTuple

from ...compiler.graph import Value, both, either, negate, total
from ...compiler.program import View
from ...engine.failure import FIRST_OWN_CAUSE, INFEASIBLE, Fail
from ...engine.step import Arguments, MotionCall, Row, SensorCall, Step, loaded
from ...tracing.expression import Expression
from ..sampling.feasible import Inequality
from ..sampling.fragment import assign, flat, input_numbers, is_broken, length, read, when
from .backward import count_swaps, end_paths, step_back
from .forward import move, normalise, resample, weigh_by_constraints, weigh_by_reading
from .jitter import LatestReadings
from .moments import summarise
from .neighbours import ROUNDS, find_neighbours, fit_slopes, wanted_swaps
from .separation import compare_noise, measure_noise
from .stages import InScan, InThreads, Operands, PythonStage
from .state import WIDTH, Layout, ParticleState

COLLAPSE = FIRST_OWN_CAUSE


class ParticleModel(NamedTuple):
    """What the steps need of a model."""

    layout: Layout
    motion: Expression | None  # a draw
    transition: Expression | None  # the motion's density, if it has one and the task is to smooth
    sensors: Mapping[str | None, Expression]  # their densities
    constraints: tuple[Inequality, ...]
    is_static: bool
    latest: LatestReadings
    jitter: PythonStage


class ParticleStep(Step[ParticleState]):
    def __init__(self, stages: InScan | InThreads, model: ParticleModel, task: str) -> None:
        self.stages, self.model, self.task = stages, model, task

    def load(self, stored: Value, target: Value) -> ParticleState:
        if stored is not target:
            assign(target, stored, stored.shape[0])
        return ParticleState(self.model.layout, target)

    def predict(self, state: ParticleState, call: MotionCall) -> None:
        """Resample if the weights have grown uneven, and draw each particle's next state."""
        stages, motion = self.stages, self.model.motion
        assert motion is not None
        inputs = loaded({name: call.arguments[name] for name in motion.arguments})
        numbers = input_numbers(inputs)
        call.fail(is_broken(total(numbers)))
        state.turn += 1
        state.is_resampled = state.ess < state.least_ess
        state.is_jittered = False
        for _ in when(state.is_resampled):
            self._keep_apart(state, Operands(motion, inputs), numbers, call.fail)
        state.wants_draws = both(either(state.is_resampled, self.task == "record"), negate(state.is_jittered))
        stages.over_chunks(state, resample, move, given=Operands(motion, inputs))
        call.fail(state.is_broken)
        state.change_sides()
        for _ in when(state.is_resampled):
            state.even_out()
        self.constrain(state, call.fail)

    def _keep_apart(self, state: ParticleState, motion: Operands, inputs: list[Value], fail: Fail) -> None:
        """Jitter the copies unless the motion parts them. A healthy cloud's verdict stands until the noise fades."""
        stages, dims = self.stages, self.model.layout.space.dims
        stages.once(state, measure_noise, motion, WIDTH)
        for _ in when(negate(state.separates_copies)):
            summarise(stages, state)
            stages.once(state, compare_noise)
            for _ in when(negate(state.is_noisy)):
                stages.in_python(state, self.model.jitter, inputs, fail)
            has_spread = reduce(both, [state["cov"][j, j] != 0 for j in range(dims)])
            state.separates_copies = both(negate(state.is_jittered), both(has_spread, state.ess > 2 * dims))

    def constrain(self, state: ParticleState, fail: Fail) -> None:
        if self.model.constraints:
            self.stages.over_chunks(state, weigh_by_constraints, given=Operands(constraints=self.model.constraints))
            self.stages.once(state, normalise)
            fail(negate(state.log_total > -math.inf), INFEASIBLE)

    def update(self, state: ParticleState, call: SensorCall) -> Value:
        """Multiply each weight by the density of the reading."""
        stages = self.stages
        density = self.model.sensors[call.sensor]
        inputs = loaded({name: call.arguments[name] for name in density.arguments})
        reading = read(call.values)
        for _ in when(reduce(either, [x == x for x in reading])):
            if self.model.is_static:  # then no move will come to resample
                for _ in when(state.ess < state.least_ess):
                    state.turn += 1
                    summarise(stages, state)
                    stages.in_python(state, self.model.jitter, [], call.fail)
                    state.even_out()
            before = state.log_total
            stages.over_chunks(state, weigh_by_reading, given=Operands(density, inputs, call.values))
            stages.once(state, normalise)
            after = state.log_total
            call.fail(after != after)
            call.fail(after == -math.inf, COLLAPSE)
            state.loglik += after - before
            self.model.latest.write(state.vector, density, inputs, reading)
        return True

    def write(self, state: ParticleState, out: dict[str, View], fail: Fail) -> None:
        if not out:
            return
        summarise(self.stages, state)
        for name in ("mean", "cov"):
            assign(out[name], state[name], math.prod(out[name].shape))
        out["ess"][0] = state.ess

    def record(self, state: ParticleState, record: View) -> None:
        assign(record, state.vector, length(record))

    def backward(self, state: ParticleState, row: Row) -> None:
        stages = self.stages
        assert row.record is not None
        record = ParticleState(self.model.layout, flat(row.record))
        for _ in when(negate(state.is_smoothing)):
            state.wants_draws = state.is_smoothing = state.has_stepped = True
            state.turn += 1
            state.shortfall = 0.0 if self.model.transition else wanted_swaps(self.model.layout.count)
            stages.over_chunks(state, resample, end_paths)
            state.even_out()
        for _ in when(state.has_stepped):
            state.change_sides()
        state.ess = record.ess
        self.write(state, row.out, row.fail)
        state.has_stepped = row.moves
        for call in row.motion() if self.model.motion else ():
            self._step_back(state, record, call.arguments)

    def _step_back(self, state: ParticleState, record: ParticleState, arguments: Arguments) -> None:
        stages = self.stages
        state.is_regressing = either(state.is_displaced, state.shortfall > 0)
        for _ in when(state.is_regressing):
            state.rounds = 0
            for _ in stages.repeat(ROUNDS):
                stages.over_chunks(state, find_neighbours, given=Operands(record=record))
                stages.once(state, fit_slopes, Operands(record=record))
        given = Operands(self.model.transition, arguments, None, self.model.constraints, record)
        stages.over_chunks(state, step_back, given=given)
        stages.once(state, count_swaps, Operands(record=record))
