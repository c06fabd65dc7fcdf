"""Run a `SamplingFilter` in the engine's scan, interpreted. Only summaries are kept; beliefs are replayed on demand."""

from __future__ import annotations

import math
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

from ...compiler.graph import Value
from ...compiler.interpreter import Executor
from ...engine.driver import Scan
from ...engine.estimate import Estimate
from ...engine.failure import HERE, Fail, breakdown
from ...engine.fields import Shape
from ...engine.filter import Filter, Kernels
from ...engine.interpreted import Interpreted
from ...engine.limits import require_memory
from ...engine.method import Gate, Method, examples_of
from ...engine.replay import Replay, Replayed
from ...engine.run import Reports, Run, Task, by_reading
from ...engine.step import Arguments, MotionCall, Row, SensorCall, Step
from ...errors import DataError
from ...model.space import Space
from ...timeline.timeline import Timeline
from ...tracing.function import TracedModel
from .filter import SamplingFilter


class SamplingMethod(Method):
    """A subclass writes `stepper`, which returns a `SamplingFilter`."""

    def stepper(self, traced: TracedModel, gate: Gate) -> SamplingFilter:
        raise NotImplementedError

    def run(self, traced: TracedModel, timeline: Timeline, gate: Gate) -> Run:
        return SamplingRun(self.stepper(traced, gate), timeline)


class Visit(NamedTuple):
    """What the smoother needs of a row."""

    arguments: Arguments | None  # of the move that led here, if there was one
    predicted: Any
    filtered: Any


class Cursor:
    """One series' state on its way through the rows. On the way back, `visit` is that of the row after."""

    def __init__(self, state: Any, visit: Visit | None) -> None:
        self.state, self.visit = state, visit
        self.arguments: Arguments | None = None
        self.predicted = state


def _plain(arguments: Arguments, names: tuple[str, ...]) -> Arguments:
    given = ((name, arguments[name]) for name in names if name in arguments)
    return {name: float(x) if isinstance(x, float) else np.ascontiguousarray(x) for name, x in given}


class PythonStep(Step[Cursor]):
    """Each summary goes to `out`: its mean and variance as numbers, and the `rest` as an object."""

    def __init__(self, stepper: SamplingFilter, task: str) -> None:
        self.stepper, self.model, self.task = stepper, stepper.model, task

    def load(self, stored: Any, target: Any) -> Cursor:
        return Cursor(*stored)

    def store(self, state: Cursor, target: Any) -> None:
        target[0], target[1] = state.state, state.visit

    def predict(self, state: Cursor, call: MotionCall) -> None:
        state.arguments = _plain(call.arguments, self.model.motion_signature.names)
        require_finite(state.arguments)
        state.state = state.predicted = self.stepper.predict(state.state, state.arguments)

    def update(self, state: Cursor, call: SensorCall) -> Value:
        reading: Any = call.values
        arguments = _plain(call.arguments, self.model.sensor_signatures[call.sensor].names)
        if call.out is not None:
            call.out[0] = self.stepper.innovation(state.state, call.sensor, reading, arguments)
        if not all(map(math.isnan, reading.flat)):
            state.state = self.stepper.update(state.state, call.sensor, reading, arguments)
        return True

    def write(self, state: Cursor, out: dict[str, Any], fail: Fail) -> None:
        if out:
            out["mean"][:], out["var"][:], *rest = self.stepper.summary(state.state)
            out["rest"][0] = rest

    def record(self, state: Cursor, record: Any) -> None:
        record[0, 0] = Visit(state.arguments, state.predicted, state.state)
        state.arguments, state.predicted = None, state.state

    def backward(self, state: Cursor, row: Row) -> None:
        assert row.record is not None
        visit, later = row.record[0, 0], state.visit
        if later is not None and later.arguments is not None:
            state.state = self.stepper.smoothed(visit.filtered, later.arguments, later.predicted, state.state)
        state.visit = visit
        self.write(state, row.out, row.fail)


class PythonFilter(Filter):
    dtype, state_size, record_size, has_fixed_cost = object, 2, 1, False

    def __init__(self, stepper: SamplingFilter, timeline: Timeline) -> None:
        motion, sensors = examples_of(stepper.model, timeline)
        super().__init__(stepper.traced, motion, sensors)
        self.stepper, self.constants, self.row_cost = stepper, np.empty(0), 1e4
        self.pool.opaque, self._state_bytes = True, stepper.size(stepper.start())
        if (
            motion is not None and not self.traced.optional
        ):  # read now, so that nothing computed later can find them changed
            self.traced.motions(motion)
        for name, examples in sensors.items():
            timeline.require_sizes(name, self.traced.sensor(name, examples).space)

    def init(self, states: np.ndarray, first: int) -> None:
        for series, state in enumerate(states, first):
            state[0], state[1] = self.stepper.start(series), None

    def init_backward(self, states: np.ndarray) -> np.ndarray:
        smoothed = np.full(states.shape, None)
        for state, filtered in zip(smoothed, states[:, 0], strict=True):
            state[0] = self.stepper.last_smoothed(filtered)
        return smoothed

    def step(self, program: Executor, constants: Any, task: str, variant: Hashable) -> PythonStep:
        return PythonStep(self.stepper, task)

    def loglik(self, states: np.ndarray) -> list[float]:
        return [self.stepper.loglik(state) for state in states[:, 0]]

    def belief(self, state: np.ndarray, task: str) -> Any:
        return self.stepper.belief(state[0])

    def row_outputs(self, task: str) -> dict[str, Shape]:
        shapes: dict[str, Shape] = {"mean": (self.space.size,), "var": (self.space.dims,), "rest": (1,)}
        return shapes if task in ("filter", "predicted", "smooth") else {}

    def reading_output(self, task: str, sensor: str | None) -> int:
        return int(task in ("innovations", "gain"))

    def kernels(self, task: str, timeline: Timeline | None, starts: np.ndarray | None) -> Kernels:
        return Interpreted(record_size=self.record_size)

    def state_bytes(self) -> int:
        return self._state_bytes

    def nbytes(self, array: np.ndarray) -> int:
        items = [x for x in array.flat if x is not None]
        states = [state for x in items for state in ((x.predicted, x.filtered) if isinstance(x, Visit) else (x,))]
        return max(1, sum(map(self.stepper.size, states)))


class SamplingRun(Run):
    def __init__(self, stepper: SamplingFilter, timeline: Timeline) -> None:
        self.stepper, self.model = stepper, stepper.model
        super().__init__(self._make_filter(timeline))

    def _make_filter(self, timeline: Timeline) -> Filter:
        return PythonFilter(self.stepper, timeline)

    def _filter_for(self, task: Task) -> Filter:
        return self.filter

    def _own_state(self, state: np.ndarray) -> Any:
        """The stepper's, from the scan's."""
        return state[0]

    def _starts(self, after: Estimate | None) -> np.ndarray | None:
        if after is None or (isinstance(after.final, np.ndarray) and after.final.dtype == object):
            return None if after is None else after.final
        starts = np.full((1, self.filter.state_size), None)  # one of the stepper's own, from a `Live`
        starts[0, 0] = after.final
        return starts

    def estimate(self, timeline: Timeline, task: Task, after: Estimate | None = None) -> Estimate:
        space, shape = self.stepper.space, (timeline.series, timeline.rows)
        require_room(self.filter, timeline, task)
        scan = Scan(self.filter, timeline, task, starts := self._starts(after))
        mean, var, rest = np.empty((*shape, space.size)), np.empty((*shape, space.dims)), np.empty((*shape, 1), object)
        scan.run([mean, var, rest])
        covs, more = zip(*rest.flat, strict=True)
        cov = None if covs[0] is None else np.reshape(covs, (*shape, space.dims, space.dims))
        extras = {name: np.reshape([each[name] for each in more], shape) for name in more[0]}
        self.stepper.remarks(extras, timeline.place)
        return Replayed(Replay(self.filter, timeline, task, starts), mean, var, cov, scan.loglik, scan.finals, **extras)

    def innovations(self, timeline: Timeline, gain: bool = False) -> Reports:
        found = by_reading(Scan(self.filter, timeline, "gain" if gain else "innovations"))
        return {name: _gathered(list(each.flat), timeline.series) for name, each in found.items() if each.size}

    def forecast(self, states: Estimate, t: np.ndarray, inputs: dict[str, np.ndarray]) -> dict[str | None, Estimate]:
        assert isinstance(states, Replayed)
        found, shape = {}, states.mean.shape[:2]
        for name, feed in states.replay.timeline.feeds.items():
            asked, each = self.model.sensor_signatures[name], []
            if missing := [key for key in asked.required if key not in inputs and key != "t"]:
                raise DataError(f"the sensor asks for {missing[0]!r}: pass it as inputs, with one row for each time")
            for s, k in np.ndindex(shape):
                arguments = _plain({key: x[s % len(x), k] for key, x in (inputs | {"t": t}).items()}, asked.names)
                blank = np.full(feed.values.shape[2], np.nan)
                each.append(self.stepper.innovation(self._own_state(states.state(s, k)), name, blank, arguments))
            space, parts = _gathered(each, shape[0])
            found[name] = Estimate(space, parts["expected"], parts["cov"])
        return found

    def sample(self, timeline: Timeline, count: int, rng: Any) -> np.ndarray:
        paths = np.empty((timeline.series, count, timeline.rows, self.stepper.space.size))
        replay, rng = Replay(self._filter_for("smooth"), timeline, "smooth"), np.random.default_rng(rng)
        for s in range(timeline.series):
            chosen = None
            for k, state in replay.states(s):
                members = self.stepper.members(self._own_state(state))
                chosen = rng.choice(len(members), count, replace=count > len(members)) if chosen is None else chosen
                paths[s, :, k] = members[chosen]
        return paths


def require_room(filter: Filter, timeline: Timeline, task: Task) -> None:
    if task == "smooth":
        require_memory(4 * math.isqrt(timeline.rows) * filter.state_bytes(), "the smoother's stored beliefs")


def require_finite(arguments: Arguments) -> None:
    """A NaN input could hide behind an `if` in the motion."""
    if not all(math.isfinite(x) if type(x) is float else np.isfinite(x).all() for x in arguments.values()):
        raise breakdown("motion", HERE, arguments)


def _gathered(innovations: list[Any], series: int) -> tuple[Space, dict[str, np.ndarray]]:
    stacked = {key: np.array([parts[key] for _, parts in innovations]) for key in innovations[0][1]}
    space, first = innovations[0]  # its type may explain a part that is left out
    return space, type(first)({key: x.reshape(series, -1, *x.shape[1:]) for key, x in stacked.items()})
