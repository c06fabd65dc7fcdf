"""Run a `GridFilter` in the engine's scan, interpreted, with Python's objects for states and records."""

from __future__ import annotations

import math
from collections.abc import Hashable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...compiler.graph import Value
from ...compiler.interpreter import Executor
from ...engine.failure import Fail
from ...engine.fields import Shape
from ...engine.filter import Kernels
from ...engine.interpreted import Interpreted
from ...engine.method import examples_of
from ...engine.step import MotionCall, Row, SensorCall, Step
from ...engine.stepper import Given
from ...errors import ModelError
from ...model.distribution import Seed
from ...timeline.timeline import Timeline
from ..sampling.filter import SHOWING, SamplingFilter, asked_of
from ..sampling.run import Innovator, SamplingRun
from .belief import Histogram
from .filter import GridFilter, GridState


class Visit(NamedTuple):
    """What the smoother needs of a row."""

    arguments: Given | None  # of the move that led here, if there was one
    predicted: GridState
    filtered: GridState


@dataclass
class Cursor:
    """One series' state on its way through the rows. On the way back, `visit` is that of the row after."""

    state: GridState
    predicted: GridState
    visit: Visit | None
    arguments: Given | None = None


class GridStep(Step[Cursor]):
    def __init__(self, filter: InterpretedGrid, task: str) -> None:
        self.filter, self.grid, self.model, self.task = filter, filter.grid, filter.model, task

    def load(self, stored: Value, target: Value) -> Cursor:
        state, visit = stored
        return Cursor(state, state, visit)

    def store(self, state: Cursor, target: Value) -> None:
        target[0], target[1] = state.state, state.visit

    def predict(self, state: Cursor, call: MotionCall) -> None:
        state.arguments = asked_of(call.arguments, self.model.motion_signature.names)
        state.state = state.predicted = self.grid.predict(state.state, state.arguments)

    def update(self, state: Cursor, call: SensorCall) -> Value:
        reading = np.asarray(call.values)
        arguments = asked_of(call.arguments, self.model.sensor_signatures[call.sensor].names)
        if call.out is not None:
            report = self.grid.innovation(state.state, call.sensor, reading, arguments)
            self.filter.keep_report(self.task, call, report[1])
        if not all(map(math.isnan, reading.flat)):
            state.state = self.grid.update(state.state, call.sensor, reading, arguments)
        return True

    def write(self, state: Cursor, out: dict[str, Value], fail: Fail) -> None:
        if out:
            out["mean"][:], out["cov"][:] = self.grid.belief(state.state).moments

    def record(self, state: Cursor, record: Value) -> None:
        record[0, 0] = Visit(state.arguments, state.predicted, state.state)
        state.arguments, state.predicted = None, state.state

    def backward(self, state: Cursor, row: Row) -> None:
        assert row.record is not None
        visit, later = row.record[0, 0], state.visit
        if later is not None and later.arguments is not None:
            state.state = self.grid.smoothed(visit.filtered, later.arguments, later.predicted, state.state)
        state.visit = visit
        self.write(state, row.out, row.fail)


class InterpretedGrid(SamplingFilter):
    """A state is a `GridState` and the smoother's `Visit`."""

    dtype = object
    state_size = 2
    record_size = 1
    row_cost = 1e4
    has_fixed_cost = False

    def __init__(self, grid: GridFilter, timeline: Timeline) -> None:
        motion, sensors = examples_of(grid.model, timeline)
        super().__init__(grid.traced, motion, sensors)
        self.grid, self.constants = grid, np.empty(0)
        self.pool.opaque = True
        if motion is not None:  # read now, so that nothing computed later can find it changed
            self.traced.motions(motion)
        self.reading_spaces = {name: self.traced.sensor(name, examples).space for name, examples in sensors.items()}

    def init(self, states: np.ndarray, first: int) -> None:
        for state in states:
            state[0], state[1] = self.grid.start(), None

    def step(self, program: Executor, constants: object, task: str, variant: Hashable) -> GridStep:
        return GridStep(self, task)

    def loglik(self, states: np.ndarray) -> list[float]:
        return [self.grid.loglik(state) for state in states[:, 0]]

    def belief(self, state: np.ndarray, task: str) -> Histogram:
        return self.grid.belief(state[0])

    def row_outputs(self, task: str) -> dict[str, Shape]:
        return {"mean": (self.space.size,), "cov": (self.space.dims,) * 2} if task in SHOWING else {}

    def kernels(self, task: str, timeline: Timeline | None, starts: np.ndarray | None) -> Kernels:
        return Interpreted(record_size=self.record_size)

    def state_bytes(self) -> int:
        return self.grid.size(self.grid.start())

    def nbytes(self, array: np.ndarray) -> int:
        items = [x for x in array.flat if x is not None]
        states = [state for x in items for state in ((x.predicted, x.filtered) if isinstance(x, Visit) else (x,))]
        return max(1, sum(map(self.grid.size, states)))


class GridRun(SamplingRun):
    filter: InterpretedGrid

    def innovator(self) -> Innovator:
        return lambda state, *call: self.filter.grid.innovation(state[0], *call)

    def starts(self, final: np.ndarray | GridState) -> np.ndarray:
        if isinstance(final, np.ndarray):
            return final
        starts = np.full((1, self.filter.state_size), None)
        starts[0, 0] = final
        return starts

    def sample(self, timeline: Timeline, count: int, rng: Seed) -> np.ndarray:
        raise ModelError("this method cannot draw whole paths: sample one row's belief, or use km.Particles(...)")
