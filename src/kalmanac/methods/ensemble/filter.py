"""The ensemble as a filter of the engine: compiled into the scan, or interpreted where it needs NumPy or Python."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

import numpy as np

from ...compiler import jit
from ...compiler.interpreter import Executor
from ...compiler.program import Program
from ...engine.failure import Failure
from ...engine.fields import Shape
from ...engine.filter import Filter, Kernels, Writer
from ...engine.interpreted import Interpreted
from ...engine.stepper import Given
from ...errors import ModelError
from ...timeline.timeline import Timeline
from ...tracing.constants import Constants
from ...tracing.expression import Examples
from ..sampling.cloud import Cloud
from ..sampling.filter import REPORTING, SHOWING, SamplingFilter
from . import members
from .functions import MemberSensor
from .model import EnsembleModel
from .serial import worth_condensing
from .state import LOGLIK
from .step import NO_SCALE, EnsembleStep, MemberFunctions
from .update import MOST_CORRELATED

_NUMPY_TASKS = ("smooth", "retrace", *REPORTING)  # which form matrices


class EnsembleFilter(SamplingFilter):
    def __init__(self, ensemble: EnsembleModel, motion: Examples | None, sensors: dict[str | None, Examples]) -> None:
        super().__init__(ensemble.traced, motion, sensors)
        self.ensemble = ensemble
        self.motion = None if motion is None else ensemble.motion(motion)
        self.sensors = {name: ensemble.sensor(name, examples) for name, examples in sensors.items()}
        self.reading_spaces = {name: sensor.space for name, sensor in self.sensors.items()}
        functions = [each for each in (self.motion, *self.sensors.values()) if each is not None]
        expressions = [each.expression for each in functions if each.expression]
        self.compiles = len(expressions) == len(functions) and self._needs_no_numpy()
        for expression in expressions if self.compiles else ():
            self.pool.add(expression)
        self.pool.opaque = not self.compiles
        self.inflation = self.pool.table(np.array([ensemble.options.inflation]))
        self.constants = self.pool.constants()
        self.state_size = ensemble.state_size
        self.record_size = 2 * self.state_size
        readings = sum(sensor.space.dims for sensor in self.sensors.values())
        nodes = sum(len(each.graph.table) for each in expressions)
        self.row_cost = ensemble.count * (nodes + (readings + 10.0) * (readings + self.space.dims))
        self.has_fixed_cost = self.compiles and not any(each.flows for each in expressions)

    def _needs_no_numpy(self) -> bool:
        ensemble = self.ensemble
        if ensemble.projection or ensemble.neighbours or not members.compiles(self.space):
            return False
        return all(map(self._is_plain, self.sensors.values()))

    def _is_plain(self, sensor: MemberSensor) -> bool:
        """Whether its readings can go to the serial update without a large factorisation."""
        assert sensor.expression is not None
        size, is_correlated = sensor.space.dims, sensor.expression.arrays[1].ndim > 1
        if worth_condensing(self.ensemble.count, size) or (is_correlated and size > MOST_CORRELATED):
            return False
        return members.compiles(sensor.space)

    @property
    def key(self) -> tuple[Hashable, ...]:
        options = self.ensemble.options
        functions = self.motion is None, tuple(self.model.sensors), tuple(self.sensors)
        return self.space.key, options.members, options.update, options.inflation == 1, functions, self.pool.key

    def kernels(self, task: str, timeline: Timeline | None, starts: np.ndarray | None) -> Kernels:
        interpreted = Interpreted(record_size=self.record_size)
        return _Mixed(super().kernels(task, timeline, starts), interpreted) if self.compiles else interpreted

    def init(self, states: np.ndarray, first: int) -> None:
        for series, state in enumerate(states, first):
            self.ensemble.start(state, series)

    def step(self, program: Executor, constants: Any, task: str, variant: Hashable) -> EnsembleStep:
        reports = {name: self.report(task, name) for name in self.sensors} if task in REPORTING else {}
        functions = MemberFunctions(
            self.motion, self.motion_arguments or (), self.sensors, self.sensor_arguments, reports
        )
        if not isinstance(program, Program):
            return EnsembleStep(program, self.ensemble, functions, None, self.ensemble.options.inflation)
        numbers = Constants(self.pool, constants)
        return EnsembleStep(program, self.ensemble, functions, numbers, numbers[self.inflation][0])

    def loglik(self, states: np.ndarray) -> np.ndarray:
        return states[..., LOGLIK]

    def belief(self, state: np.ndarray, task: str) -> Cloud:
        return self.ensemble.belief(state)

    def row_outputs(self, task: str) -> dict[str, Shape]:
        return {"mean": (self.space.size,), "var": (self.space.dims,)} if task in SHOWING else {}

    def error(self, failure: Failure, where: str, arguments: Given) -> BaseException:
        if failure.cause == NO_SCALE:
            return ModelError(
                f"a StudentT sensor needs a scale above zero, {where}: for a reading with no noise, use a Gaussian"
            )
        return super().error(failure, where, arguments)


class _Mixed(Kernels):
    """A smoother filters in compiled code, and goes back in NumPy."""

    def __init__(self, compiled: Kernels, interpreted: Interpreted) -> None:
        super().__init__(record_size=compiled.record_size)
        self.routes = compiled, interpreted

    def get(self, filter: Filter, write: Writer, task: str, variant: Hashable, *options: Hashable) -> jit.Kernel:
        return self.routes[task in _NUMPY_TASKS].get(filter, write, task, variant, *options)
