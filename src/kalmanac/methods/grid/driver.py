"""Run a grid in the engine's scan: interpreted, with Python's objects for states and records, or else compiled."""

from __future__ import annotations

import math
from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ...compiler import jit
from ...compiler.graph import Value
from ...compiler.interpreter import Executor
from ...engine.driver import Outputs, Scan, Stretch
from ...engine.failure import MOTION, Fail, Failure
from ...engine.filter import BACKWARD, Kernels
from ...engine.interpreted import Interpreted
from ...engine.method import examples_of
from ...engine.step import MotionCall, Row, SensorCall, Step
from ...engine.stepper import Given
from ...errors import ModelError
from ...model.distribution import Seed
from ...timeline.timeline import Timeline
from ..sampling.filter import SamplingFilter, asked_of
from ..sampling.run import Innovator, SamplingRun
from .belief import Histogram
from .compiled import MOST_CELLS, CompiledGrid
from .filter import GridFilter, GridState, Visit

_WORTH_COMPILING = 32  # rows


@dataclass(eq=False)
class PackedVisits:
    """The records of a run of compiled rows, from row `first` on. It stands as the record of each of them."""

    filter: CompiledGrid
    first: int
    records: np.ndarray  # as a scan takes them

    def visit(self, row: int) -> Visit:
        return self.filter.visit(self.records[0, row - self.first, :, 0])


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
        if isinstance(visit, PackedVisits):
            visit = visit.visit(row.index)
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
        self.examples = motion, sensors
        self.is_small = grid.lattice.size <= MOST_CELLS and timeline.rows * timeline.series >= _WORTH_COMPILING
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

    def kernels(self, task: str, timeline: Timeline | None, starts: np.ndarray | None) -> Kernels:
        return Interpreted(record_size=self.record_size)

    def state_bytes(self) -> int:
        return self.grid.size(self.grid.start())

    def nbytes(self, array: np.ndarray) -> int:
        found = 1
        for item in {id(x): x for x in array.flat if x is not None}.values():
            if isinstance(item, PackedVisits):
                found += item.records.nbytes
            else:
                found += sum(
                    map(self.grid.size, (item.predicted, item.filtered) if isinstance(item, Visit) else [item])
                )
        return found


class CompiledRows(Scan):
    """A scan that stops quietly at a row which is not ordinary."""

    filter: CompiledGrid

    def attempt(self, task: str, series: slice, vector: np.ndarray, stretch: Stretch, outputs: Outputs) -> int | None:
        """Returns that row, if there is one."""
        self.stopped: int | None = None
        self.call(task, series, vector[None], stretch, outputs)
        return self.stopped

    def _raise(self, outcome: int | None, block: slice, count: int) -> None:
        failure = Failure.of(jit.checked(outcome), len(self.lineup.names), count)
        is_row = failure.sensor == MOTION
        self.stopped = failure.index if is_row else self.lineup.locate(failure.sensor, failure.index)[0]


class GridScan(Scan):
    """Takes a small grid's rows in compiled code, and hands each that is not ordinary to Python."""

    filter: InterpretedGrid

    @cached_property
    def compiled(self) -> CompiledRows | None:
        if not self.filter.is_small:
            return None
        filter = CompiledGrid(self.filter.grid, *self.filter.examples, smooths=self.task in BACKWARD)
        return CompiledRows(filter, self.timeline, self.task, self.starts) if filter.compiles else None

    def call(self, task: str, block: slice, states: np.ndarray, stretch: Stretch, outputs: Outputs = ()) -> None:
        if self.compiled is None:
            return super().call(task, block, states, stretch, outputs)
        if task == "record":
            stretch.records = np.empty((len(states), stretch.high - stretch.low, 1, 1), object)
        take = self._go_back if task in BACKWARD else self._go_forward
        for i, series in enumerate(range(block.start, block.stop)):
            records = None if stretch.records is None else stretch.records[i : i + 1]
            own = replace(stretch, records=records), [x[i : i + 1] for x in outputs]
            take(self.compiled, task, slice(series, series + 1), states[i : i + 1], *own)

    def _go_forward(
        self, compiled: CompiledRows, task: str, series: slice, state: np.ndarray, stretch: Stretch, outputs: Outputs
    ) -> None:
        row, filter, records = stretch.low, compiled.filter, stretch.records
        while row < stretch.high:
            if (vector := filter.packed(state[0, 0])) is not None:
                rest = Stretch(row, stretch.high, None)
                stopped = compiled.attempt(task, series, vector, rest, outputs)
                end = stretch.high if stopped is None else stopped
                if end > row:
                    state[0, 0] = filter.unpacked(vector)
                    if records is not None and rest.records is not None:
                        kept = rest.records if stopped is None else rest.records[:, : end - row].copy()
                        records[0, row - stretch.low : end - stretch.low] = PackedVisits(filter, row, kept)
                row = end
            if row < stretch.high:
                super().call(task, series, state, one := Stretch(row, row + 1, None), outputs)
                if records is not None and one.records is not None:
                    records[0, row - stretch.low] = one.records[0, 0]
                row += 1

    def _go_back(
        self, compiled: CompiledRows, task: str, series: slice, state: np.ndarray, stretch: Stretch, outputs: Outputs
    ) -> None:
        assert stretch.records is not None
        end, filter = stretch.high, compiled.filter
        while end > stretch.low:
            visits = stretch.records[0, end - 1 - stretch.low, 0, 0]
            if isinstance(visits, PackedVisits) and (vector := filter.packed(*state[0])) is not None:
                rest = Stretch(visits.first, end, None, records=visits.records)
                stopped = compiled.attempt(task, series, vector, rest, outputs)
                if (reached := visits.first if stopped is None else stopped + 1) < end:
                    state[0, 0], state[0, 1] = filter.unpacked(vector), visits.visit(reached)
                end = reached
                if stopped is None:
                    continue
            record = stretch.records[:, end - 1 - stretch.low, None]
            super().call(task, series, state, Stretch(end - 1, end, None, records=record), outputs)
            end -= 1


class GridRun(SamplingRun):
    filter: InterpretedGrid
    scan_type = GridScan

    def innovator(self) -> Innovator:
        return lambda state, *call: self.filter.grid.innovation(state[0], *call)

    def starts(self, final: np.ndarray | GridState) -> np.ndarray:
        if isinstance(final, np.ndarray) and final.dtype == object:
            return final
        if isinstance(final, np.ndarray):  # from a `Live`
            final = CompiledGrid(self.filter.grid, None, {}).unpacked(final)
        starts = np.full((1, self.filter.state_size), None)
        starts[0, 0] = final
        return starts

    def sample(self, timeline: Timeline, count: int, rng: Seed) -> np.ndarray:
        raise ModelError("this method cannot draw whole paths: sample one row's belief, or use km.Particles(...)")
