"""The particle filter as the engine runs it."""

from __future__ import annotations

import math
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

from ...compiler.graph import Value
from ...compiler.interpreter import Executor
from ...compiler.program import Program, View
from ...compiler.random import mix
from ...compiler.threads import parallel_map
from ...engine.driver import TILE_WORK, WORTH_A_CALL
from ...engine.failure import BROKEN, HERE, INFEASIBLE, MOTION, Fail, Failure
from ...engine.fields import Shape
from ...engine.filter import Filter, Kernels
from ...engine.interpreted import Interpreted
from ...errors import DataError, ModelError
from ...timeline.timeline import Timeline
from ...tracing.constants import Constants
from ...tracing.expression import Examples, Expression
from ...tracing.function import TracedFunction, TracedModel
from ...tracing.readers import Moves
from ..sampling.batches import Batches
from ..sampling.chunks import is_worth_threads
from ..sampling.cloud import Cloud
from ..sampling.feasible import inequalities
from ..sampling.mapped import Mapped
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


class ParticleFilter(Filter):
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
        for name, examples in sensors.items():
            latest.add(traced.sensor(name, examples))
        moving = None if motion is None else traced.motions(motion)[0]
        constraints = inequalities(traced)
        jitter = Jitter(self.model.prior, Mapped(moving, Moves(self.space)) if moving else None, constraints, latest)
        self.parts = parts = ParticleModel(
            self.layout,
            motion=moving.draw() if moving else None,
            transition=_transition(moving) if moving and smooths else None,
            sensors={name: traced.sensor(name, examples).density() for name, examples in sensors.items()},
            constraints=constraints,
            is_static=self.model.motion is None,
            latest=latest,
            jitter=PythonStage(jitter, self.layout, latest.size),
        )
        functions = parts.motion, parts.transition, *parts.sensors.values(), *(x.function.traced for x in constraints)
        for function in filter(None, functions):
            self.pool.add(function)
        self.constants = self._constants()
        self.state_size = latest.size
        self.record_size = HEADER if parts.is_static else self.layout.record_size
        self.row_cost = settings.particles * (_OWN_COST + sum(len(each.graph.table) for each in self.pool.functions))
        is_predictable = not any(each.flows or each.opaque for each in self.pool.functions)
        self.has_fixed_cost = is_predictable and self.row_cost * WORTH_A_CALL < TILE_WORK

    def _constants(self) -> np.ndarray:
        return np.append(self.pool.constants(), self.parts.jitter.callback.handle)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.constants = self._constants()

    @property
    def key(self) -> tuple[Hashable, ...]:
        parts = self.parts
        roles = parts.motion is None, parts.transition is None, parts.is_static, *parts.sensors
        return self.layout, self.pool.key, roles, *[(each.lower, each.upper) for each in parts.constraints]

    def kernels(self, task: str, timeline: Timeline | None, starts: np.ndarray | None) -> Kernels:
        """A large cloud is stepped from Python, which can share each stage among threads."""
        if is_worth_threads(self.layout.count) or len(self.parts.sensors) > _MOST_SENSORS:
            return Interpreted(record_size=self.record_size)
        return super().kernels(task, timeline, starts)

    def step(self, program: Executor, constants: View, task: str, variant: Hashable) -> ParticleStep:
        if not isinstance(program, Program):
            return ParticleStep(InThreads(), self.parts, task)
        stages = InScan(program, Constants(self.pool, constants), handle=constants[len(self.constants) - 1])
        return ParticleStep(stages, self.parts, task)

    def init(self, states: np.ndarray, first: int) -> None:
        states[:, : self.layout.size] = 0.0
        states[:, self.layout.size :] = math.nan
        for series, vector in enumerate(states, first):
            state = ParticleState(self.layout, vector)
            seed = mix(self.settings.seed, series)
            state.seed = seed & EXACT
            state.least_ess = self.settings.resample_below * self.layout.count
            state.even_out()
            self._draw_prior(state["points"][state.side], seed)
            ParticleStep(InThreads(), self.parts, "filter").constrain(state, self.raising(MOTION, {}, "in the prior"))

    def _draw_prior(self, points: np.ndarray, seed: int) -> None:
        parts = np.array_split(points, 1 + min(len(points) // _DRAWN_TOGETHER, 15))

        def draw(i: int) -> None:
            drawn = self.model.prior.draw(Batches(mix(seed, -1 - i), len(parts[i])))
            parts[i].T[:] = self.space.canonical(np.asarray(drawn, float))

        parallel_map(draw, range(len(parts)))

    def init_backward(self, states: np.ndarray) -> np.ndarray:
        return states.copy()

    def loglik(self, states: np.ndarray) -> np.ndarray:
        return states[..., ParticleState.loglik.place]

    def belief(self, state: np.ndarray, task: str) -> Cloud:
        return ParticleState(self.layout, state).cloud()

    def row_outputs(self, task: str) -> dict[str, Shape]:
        shapes: dict[str, Shape] = {"mean": (self.space.size,), "cov": (self.space.dims,) * 2, "ess": (1,)}
        return shapes if task in ("filter", "predicted", "smooth") else {}

    def raising(self, sensor: int, arguments: dict[str, Any], where: str = HERE) -> Fail:
        """How a step fails outside a scan."""

        def fail(condition: Value, cause: int = BROKEN) -> None:
            if condition:
                raise self.error(Failure(cause, sensor), where, arguments)

        return fail

    def error(self, failure: Failure, where: str, arguments: dict[str, Any]) -> BaseException:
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


def _transition(motion: TracedFunction) -> Expression | None:
    """The motion's density. A differential equation's paths have none to hand, and a distribution need not have one."""
    try:
        return None if motion.draw().flows else motion.density()
    except ModelError:
        return None
