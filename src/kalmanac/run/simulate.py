"""Draw states and readings from a model: a filter whose state is the true one, and whose update draws the reading."""

from __future__ import annotations

import math
from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import numpy as np

from ..compiler.graph import Value, reinterpret, total
from ..compiler.interpreter import Executor
from ..compiler.program import Program, View
from ..compiler.random import Generator
from ..compiler.variables import Variables
from ..engine.driver import Scan
from ..engine.failure import Fail
from ..engine.fields import Shape
from ..engine.filter import Filter, Kernels
from ..engine.interpreted import Interpreted
from ..engine.step import Arguments, MotionCall, SensorCall, Step, loaded
from ..errors import ModelError
from ..linalg.workspace import Workspace
from ..methods.sampling.fragment import is_broken
from ..methods.sampling.mapped import evaluate_lanes
from ..model.distribution import Seed
from ..model.model import Model
from ..model.switching import CHANCES, Blend, Switching
from ..timeline.build import build_timeline
from ..timeline.timeline import Feed, Inputs, Timeline
from ..timeline.types import TimesLike
from ..tracing.constants import Constants
from ..tracing.evaluator import Evaluator
from ..tracing.expression import Examples, Expression
from ..tracing.flowing import TracedFlow
from ..tracing.function import TracedModel

_SHOCKS = "motion shocks"  # the name of the input that brings them, which no argument can have
_MOST_COMPILED = 1000  # states, which take some seconds


def simulate(model: Model, t: TimesLike, *, inputs: Inputs | None = None, rng: Seed = None) -> tuple[np.ndarray, Any]:
    """True states and noisy readings at the times `t`, in the shapes that `filter` returns and takes.

    `t` is (T,), or (S, T) for many series, or a number of rows. With named sensors the readings are a dict.

    >>> model = km.Model(km.Gaussian(0, var=1), km.RandomWalk(diffusion=1), lambda x: km.Gaussian(x, var=1))
    >>> states, readings = km.simulate(model, range(100), rng=0)
    """
    timeline = build_timeline(model, None, np.arange(t) if isinstance(t, int | np.integer) else t, inputs, None)
    if model.constraints:
        raise ModelError("simulate cannot draw within constraints: simulate a model whose motion keeps to them")
    rng, shape = np.random.default_rng(rng), (timeline.series, timeline.rows)
    if isinstance(model.motion, Switching):
        timeline.inputs[CHANCES] = model.motion.draw_modes(np.broadcast_to(timeline.t, shape), rng)
        model = Model(model.prior, Blend(model.motion), model.sensor)
    is_large = model.prior.space.size > _MOST_COMPILED
    simulation = (LargeSimulation if is_large else CompiledSimulation)(TracedModel(model, optional=is_large), timeline)
    starts = model.prior.sample(timeline.series, rng=rng).reshape(timeline.series, -1)
    spaces = [model.prior.space, *(sensor.space for sensor in simulation.sensors.values())]
    outputs = [np.empty((*shape, space.size)) for space in spaces]
    Scan(simulation, simulation.with_shocks(timeline, rng), "filter", starts).run(outputs)
    shaped = [x[..., 0] if space.scalar else x for x, space in zip(outputs, spaces, strict=True)]
    states, *readings = (x if timeline.many else x[0] for x in shaped)
    return states, readings[0] if None in model.sensors else dict(zip(model.sensors, readings, strict=True))


def _shock_count(function: Expression | None) -> int:
    if function is None:
        return 0
    return function.space.dims if function.flows else len(function.extras)


class Simulation(Filter):
    """Its shocks are NumPy's normal numbers, which reach the sensors in the place of readings."""

    sensors: dict[str | None, Any]  # each has a `space`
    shock_counts: list[int]  # of the motion, and of each sensor

    def __init__(self, traced: TracedModel, timeline: Timeline) -> None:
        model = traced.model
        no_readings = Feed(np.empty(0))
        motion = None if model.motion is None else timeline.examples(model.motion_signature)
        sensors = {name: timeline.examples(asked, no_readings) for name, asked in model.sensor_signatures.items()}
        super().__init__(traced, motion, sensors)
        self.read_functions(motion, sensors)
        if motion is not None:
            self.motion_arguments = (*motion, _SHOCKS)
        self.state_size = self.space.size
        self.constants = self.pool.constants()

    def read_functions(self, motion: Examples | None, sensors: dict[str | None, Examples]) -> None:
        raise NotImplementedError

    def with_shocks(self, timeline: Timeline, rng: np.random.Generator) -> Timeline:
        """Each row has those of the move into it, and then those of each sensor."""
        ends = np.cumsum(self.shock_counts)
        shape = timeline.series, timeline.rows, ends[-1]
        shocks = np.zeros((timeline.series * timeline.rows + 1, ends[-1]))
        rng.standard_normal(out=shocks[:-1])
        parts = np.split(shocks[:-1].reshape(shape), ends[:-1], axis=2)
        leaving = shocks[1:].reshape(shape)[..., : ends[0]]  # a motion reads the inputs of the row that it leaves
        feeds = {name: Feed(part) for name, part in zip(self.sensors, parts[1:], strict=True)}
        return replace(timeline, inputs=timeline.inputs | {_SHOCKS: leaving}, feeds=feeds)

    def loglik(self, states: np.ndarray) -> float:
        return math.nan

    def row_outputs(self, task: str) -> dict[str, Shape]:
        return {"state": (self.space.size,)}

    def reading_output(self, task: str, sensor: str | None) -> int:
        return self.sensors[sensor].space.size


class CompiledSimulation(Simulation):
    def read_functions(self, motion: Examples | None, sensors: dict[str | None, Examples]) -> None:
        self.motion = None if motion is None else self.pool.add(self.traced.motions(motion)[0].draw())
        self.sensors = {name: self.pool.add(self.traced.sensor(name, each).draw()) for name, each in sensors.items()}
        self.shock_counts = [_shock_count(each) for each in (self.motion, *self.sensors.values())]
        self.row_cost = float(sum(len(function.graph.table) for function in self.pool.functions))
        self.has_fixed_cost = not any(function.flows or function.opaque for function in self.pool.functions)

    @property
    def key(self) -> tuple[Hashable, ...]:
        return self.space.key, self.pool.key, self.motion is None, *self.sensors

    def step(self, program: Executor, constants: View, task: str, variant: Hashable) -> SimulationStep:
        assert isinstance(program, Program)
        return SimulationStep(self, program, Constants(self.pool, constants))


class SimulationStep(Step[Variables]):
    def __init__(self, simulation: CompiledSimulation, program: Program, constants: Constants) -> None:
        self.simulation, self.program, self.constants = simulation, program, constants

    def load(self, stored: View, target: View) -> Variables:
        return Variables(self.program, stored.read())

    def store(self, state: Variables, target: View) -> None:
        target.write(state.value)

    def predict(self, state: Variables, call: MotionCall) -> None:
        assert self.simulation.motion is not None
        state.value = self._draw(self.simulation.motion, state, call.arguments, call.arguments[_SHOCKS], call.fail)

    def update(self, state: Variables, call: SensorCall) -> Value:
        assert call.out is not None
        call.out.write(self._draw(self.simulation.sensors[call.sensor], state, call.arguments, call.values, call.fail))
        return True

    def write(self, state: Variables, out: dict[str, View], fail: Fail) -> None:
        out["state"].write(state.value)

    def _draw(self, function: Expression, state: Variables, given: Arguments, shocks: View, fail: Fail) -> np.ndarray:
        arguments = loaded({name: given[name] for name in function.arguments})
        bound = Evaluator(self.program, self.constants, function)
        random = _Shocks(self.program, shocks)
        takes_substeps = function.flows and not TracedFlow(Workspace(), bound, state.value, arguments).linear
        drawn = evaluate_lanes(
            bound, state.value, arguments, iter(()), random.generator() if takes_substeps else random
        )
        fail(is_broken(total(x for part in (drawn, *arguments.values()) for x in np.ravel(part))))
        return function.space.canonical(np.array(drawn, object))


class _Shocks:
    """The `Randomness` of one draw. Each shock is a normal number, or else the seed of whatever else is wanted."""

    def __init__(self, program: Program, shocks: View) -> None:
        self.program = program
        self.unused = iter(shocks.read())

    def normal(self) -> Value:
        return next(self.unused)

    def generator(self) -> Generator:
        return Generator(self.program, reinterpret(self.normal()), 0)

    def uniform(self) -> Value:
        return self.generator().uniform()


class LargeSimulation(Simulation):
    """The state is one member of an ensemble, and each function's one shock is the seed of its draw."""

    has_fixed_cost = False

    def read_functions(self, motion: Examples | None, sensors: dict[str | None, Examples]) -> None:
        from ..methods.ensemble.functions import MemberMotion
        from ..methods.ensemble.model import member_motion

        self.motion = None if motion is None else member_motion(self.traced, motion)
        self.sensors = {name: MemberMotion(self.traced.sensor(name, each)) for name, each in sensors.items()}
        self.shock_counts = [1] * (1 + len(sensors))
        self.row_cost = float(self.space.size)
        self.pool.opaque = True

    def kernels(self, task: str, timeline: Timeline | None, starts: np.ndarray | None) -> Kernels:
        return Interpreted()

    def step(self, program: Executor, constants: View, task: str, variant: Hashable) -> _LargeStep:
        return _LargeStep(self)


class _LargeStep(Step[np.ndarray]):
    def __init__(self, simulation: LargeSimulation) -> None:
        self.simulation = simulation

    def load(self, stored: Any, target: Any) -> np.ndarray:
        return np.array(stored)

    def store(self, state: np.ndarray, target: Any) -> None:
        target[:] = state

    def predict(self, state: np.ndarray, call: MotionCall) -> None:
        names = self.simulation.motion_arguments or ()
        state[:] = self._draw(self.simulation.motion, state, names[:-1], call.arguments[_SHOCKS], call)

    def update(self, state: np.ndarray, call: SensorCall) -> Value:
        assert call.out is not None
        names = self.simulation.sensor_arguments[call.sensor]
        call.out[:] = self._draw(self.simulation.sensors[call.sensor], state, names, call.values, call)
        return True

    def write(self, state: np.ndarray, out: dict[str, Any], fail: Fail) -> None:
        out["state"][:] = state

    def _draw(
        self, function: Any, state: np.ndarray, names: tuple[str, ...], shock: Any, call: MotionCall | SensorCall
    ) -> np.ndarray:
        seed = int(shock.view(np.uint64)[0])
        (drawn,) = function(state[None], {name: call.arguments[name] for name in names}, None, seed)
        call.fail(not np.isfinite(drawn).all())
        return np.asarray(function.space.canonical(drawn))
