"""The particle filter as the engine runs it."""

from __future__ import annotations

import math
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from ...compiler.graph import Value
from ...compiler.interpreter import Executor
from ...compiler.program import Program, View
from ...compiler.random import mix
from ...compiler.threads import parallel_map
from ...engine.driver import TILE_WORK, WORTH_A_CALL
from ...engine.failure import HERE, INFEASIBLE, MOTION, Failure
from ...engine.fields import Shape
from ...engine.filter import Kernels
from ...engine.interpreted import Interpreted
from ...engine.step import SensorCall
from ...engine.stepper import Given, Reading
from ...errors import DataError, ModelError
from ...timeline.timeline import Timeline
from ...tracing.constants import Constants
from ...tracing.expression import Examples, Expression
from ...tracing.function import TracedFunction, TracedModel
from ..sampling.chunks import is_worth_threads
from ..sampling.cloud import Cloud
from ..sampling.feasible import inequalities
from ..sampling.filter import REPORTING, SHOWING, SamplingFilter, asked_of
from ..sampling.innovation import Report, simulated_innovation
from ..sampling.mapped import MappedModel
from .batches import Batches
from .jitter import Jitter, LatestReadings
from .stages import InScan, InThreads, PythonStage
from .state import EXACT, HEADER, ParticleState, layout_of
from .step import COLLAPSE, ParticleModel, ParticleStep

_DRAWN_TOGETHER = 1 << 13  # particles of the prior, in one thread
_MOST_SENSORS = 8  # whose code is written into the scan. Past that, those of one kind share a kernel
_OWN_COST = 40  # multiplications for each particle at each row, roughly, beside those of the model


class ParticleSettings(NamedTuple):
    particles: int
    resample_below: float
    seed: int


class ParticleFilter(SamplingFilter):
    """Only one that `smooths` reads the motion's density. The filters of one `Live` share their `latest`."""

    def __init__(
        self,
        traced: TracedModel,
        motion: Examples | None,
        sensors: dict[str | None, Examples],
        settings: ParticleSettings,
        *,
        smooths: bool = False,
        latest: LatestReadings | None = None,
    ) -> None:
        super().__init__(traced, motion, sensors)
        self.settings = settings
        self.layout = layout_of(self.space, settings.particles)
        latest = latest or LatestReadings(self.layout.size)
        densities = {name: latest.add(traced.sensor(name, examples)) for name, examples in sensors.items()}
        moving = None if motion is None else traced.motions(motion)[0]
        constraints = inequalities(traced)
        jitter = Jitter(self.model.prior, moving, constraints, latest)
        self.parts = parts = ParticleModel(
            self.layout,
            motion=moving.draw() if moving else None,
            transition=_transition(moving) if moving and smooths else None,
            sensors=densities,
            constraints=constraints,
            is_static=self.model.motion is None,
            latest=latest,
            jitter=PythonStage(jitter, self.layout, latest.size),
        )
        functions = parts.motion, parts.transition, *parts.sensors.values(), *(x.traced for x in constraints)
        for function in filter(None, functions):
            self.pool.add(function)
        self.jitter_handle = self.pool.table(parts.jitter.callback)
        self.constants = self.pool.constants()
        self.reading_spaces = {name: density.space for name, density in parts.sensors.items()}
        self.mapped = MappedModel(traced)
        self.state_size = latest.size
        self.record_size = HEADER if parts.is_static else self.layout.record_size
        self.row_cost = settings.particles * (_OWN_COST + sum(len(each.graph.table) for each in self.pool.functions))
        is_predictable = not any(each.flows or each.opaque for each in self.pool.functions)
        self.has_fixed_cost = is_predictable and self.row_cost * WORTH_A_CALL < TILE_WORK

    @property
    def key(self) -> tuple[Hashable, ...]:
        parts = self.parts
        roles = parts.motion is None, parts.transition is None, parts.is_static, *parts.sensors
        return self.layout, self.pool.key, roles, *[each.bounds for each in parts.constraints]

    def kernels(self, task: str, timeline: Timeline | None, starts: np.ndarray | None) -> Kernels:
        """A large cloud is stepped from Python, which can share each stage among threads. So are innovations."""
        if task in REPORTING or is_worth_threads(self.layout.count) or len(self.parts.sensors) > _MOST_SENSORS:
            return Interpreted(record_size=self.record_size)
        return super().kernels(task, timeline, starts)

    def step(self, program: Executor, constants: View, task: str, variant: Hashable) -> ParticleStep:
        if task in REPORTING:
            return _ReportingStep(self, task)
        if not isinstance(program, Program):
            return ParticleStep(InThreads(), self.parts, task)
        numbers = Constants(self.pool, constants)
        return ParticleStep(InScan(program, numbers, numbers[self.jitter_handle][0]), self.parts, task)

    def init(self, states: np.ndarray, first: int) -> None:
        for series, vector in enumerate(states, first):
            state = self._blank(vector, seed := mix(self.settings.seed, series))
            self._draw_prior(state["points"][state.side], seed)
            if self.parts.constraints:
                step = ParticleStep(InThreads(), self.parts, "filter")
                step.constrain(state, self.raising(MOTION, {}, "in the prior"))

    def at_point(self, point: np.ndarray) -> np.ndarray:
        """A state whose particles all lie there."""
        state = self._blank(vector := np.empty(self.state_size), self.settings.seed)
        state["points"][state.side] = point
        return vector

    def _blank(self, vector: np.ndarray, seed: int) -> ParticleState:
        vector[: self.layout.size] = 0.0
        vector[self.layout.size :] = math.nan
        state = ParticleState(self.layout, vector)
        state.seed = seed & EXACT
        state.least_ess = self.settings.resample_below * self.layout.count
        state.even_out()
        return state

    def _draw_prior(self, points: np.ndarray, seed: int) -> None:
        parts = 1 + min(len(points) // _DRAWN_TOGETHER, 15)

        def draw(i: int) -> None:
            own = points[len(points) * i // parts : len(points) * (i + 1) // parts]
            drawn = self.model.prior.draw(Batches(mix(seed, -1 - i), len(own), self.space.dims))
            own.T[:] = self.space.canonical(np.asarray(drawn, float))

        parallel_map(draw, range(parts))

    def loglik(self, states: np.ndarray) -> np.ndarray:
        return states[..., ParticleState.loglik.place]

    def belief(self, state: np.ndarray, task: str) -> Cloud:
        return ParticleState(self.layout, state).cloud()

    def row_outputs(self, task: str) -> dict[str, Shape]:
        return super().row_outputs(task) | {"ess": (1,)} if task in SHOWING else {}

    def innovation(self, state: np.ndarray, sensor: str | None, reading: Reading, arguments: Given) -> Report:
        return simulated_innovation(self.mapped, self.belief(state, "filter"), sensor, reading, arguments)

    def error(self, failure: Failure, where: str, arguments: Given) -> BaseException:
        callback = self.parts.jitter.callback
        if (raised := callback.error) is not None:
            callback.error = None
            if isinstance(raised, ModelError | DataError):
                raised.args = (str(raised).replace(HERE, where),)
            return raised
        if failure.cause == COLLAPSE:
            return ModelError(
                f"the weights collapse {where}: the reading of the {self.name(failure.sensor)} is impossible for every "
                "particle. Give the sensor noise and heavy tails (StudentT, Mixture), widen the prior, or use more "
                "particles"
            )
        error = super().error(failure, where, arguments)
        if failure.cause == INFEASIBLE and isinstance(error, ModelError) and error.__cause__ is None:
            return ModelError(
                f"no particle satisfies the constraints {where}: they are infeasible, or need more particles"
            )
        return error


class _ReportingStep(ParticleStep):
    def __init__(self, filter: ParticleFilter, task: str) -> None:
        super().__init__(InThreads(), filter.parts, task)
        self.filter = filter

    def update(self, state: ParticleState, call: SensorCall) -> Value:
        arguments = asked_of(call.arguments, self.filter.sensor_arguments[call.sensor])
        report = self.filter.innovation(np.asarray(state.vector), call.sensor, np.asarray(call.values), arguments)
        self.filter.keep_report(self.task, call, report[1])
        return super().update(state, call)


def _transition(motion: TracedFunction) -> Expression | None:
    """The motion's density. A differential equation's paths have none to hand, and a distribution need not have one."""
    try:
        return None if motion.draw().flows else motion.density()
    except ModelError:
        return None
