"""The one loop over the rows. It is compiled with a method's steps inside it, or interpreted if those are Python."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from ..compiler.entry import REFUSED
from ..compiler.graph import INT, Value, both, either, lane, maximum, minimum, select
from ..compiler.interpreter import Executor, branch
from ..compiler.program import Lanes, Program, View
from .channels import ChannelViews, TimelineViews, Wiring
from .failure import BROKEN, MOTION, Failure
from .filter import BACKWARD, Context
from .step import MotionCall, SensorCall, Step


def scan(context: Context, wiring: Wiring) -> None:
    """Take each series' state through the rows from `low` to `high`, in place."""
    p, task, arrays = context.program, context.task, ScanArrays(context, wiring)
    first, end = _within(p, arrays.low, arrays.high, "rows")
    for block, series in _each_series(p):
        step, stored = context.step(arrays.timeline.constants[series]), arrays.states[series]
        state = step.load(stored, stored)
        if task in (*BACKWARD, "sweep"):
            for k in p.loop(end - 1, first - 1, -1):
                step.backward(state, ScanRow(arrays, block, series, k))
        else:
            for k in p.loop(first, end):
                _forward(step, state, ScanRow(arrays, block, series, k), task)
        step.store(state, stored)


def _forward(step: Step[Any], state: Any, row: ScanRow, task: str) -> None:
    """Move, then read."""
    for route in step.routes(state, row):
        for move in row.motion(surely=route.is_complete):
            route.predict(state, move)
        if task == "predicted":
            route.write(state, row.out, row.fail)
        for reading in row.readings():
            route.update(state, reading)
    step.finish(state, row, is_shown=task == "filter")
    if row.record is not None:
        step.record(state, row.record)


def _each_series(p: Executor) -> Iterator[tuple[Value, Value]]:
    """Each block of series, and its series: one for each lane. Spare lanes repeat the last."""
    last = p.size("series") - 1
    for first in p.loop(0, p.size("series"), p.lanes):
        if p.lanes == 1:
            yield first, first
        else:
            others = [minimum(first + i, last) for i in range(1, p.lanes)]
            yield first >> p.lanes.bit_length() - 1, Lanes([first, *others])


def _within(p: Executor, low: Value, high: Value, axis: str) -> tuple[Value, Value]:
    return maximum(low, 0), minimum(high, p.size(axis))


class ScanArrays:
    """A scan's arguments, in the order in which `driver.Scan` passes them."""

    def __init__(self, context: Context, wiring: Wiring) -> None:
        p, filter, task = context.program, context.filter, context.task
        self.program, self.task, self.has_motion = p, task, wiring.drives is not None
        self.sensors, self.order = list(filter.model.sensors), wiring.order
        self.states = p.array("states", ("series", filter.state_size), writable=True)
        self.low, self.high = p.number(INT), p.number(INT)
        self.timeline = TimelineViews(p, wiring, len(filter.constants))
        self.by_row = {
            name: p.array("out_" + name, ("series", "rows", *shape), writable=True)
            for name, shape in filter.row_outputs(task).items()
        }
        self.by_reading: dict[int, View] = {}
        for i, each in enumerate(self.timeline.channels):
            if size := filter.reading_output(task, self.sensors[each.channel.numbers[0]]):
                self.by_reading[i] = p.array(f"report{i}", ("series", each.axis, size), writable=True)
        self.records = None
        if task in ("record", *BACKWARD):
            shape = "blocks", "kept", context.record_size, p.lanes
            self.records = p.array("records", shape, writable=task == "record")
            is_shared = task in BACKWARD and p.size("blocks") == 1  # as by the paths that are drawn for one series
            p.stop(select(is_shared, False, p.size("blocks") * p.lanes < p.size("series")), REFUSED)
            p.stop(either(self.low < 0, p.size("kept") < self.high - self.low), REFUSED)


class ScanRow:
    """See `step.Row`."""

    def __init__(self, arrays: ScanArrays, block: Value, series: Value, k: Value) -> None:
        self.arrays, self.program, self.series, self.index = arrays, arrays.program, series, k
        timeline, self.previous = arrays.timeline, maximum(k - 1, 0)
        self.t = timeline.t[series, k]
        self.before = select(k > 0, timeline.t[series, self.previous], timeline.start[series])
        self.dt = self.t - self.before
        self.moves = arrays.has_motion and self.t > self.before
        self.out = {name: view[series, k] for name, view in arrays.by_row.items()}
        self.record = None if arrays.records is None else arrays.records[block, k - arrays.low]

    def fail(self, condition: Value, cause: int = BROKEN) -> None:
        self._fail(MOTION, self.index, condition, cause)

    def _fail(self, sensor: Value, index: Value, condition: Value, cause: int = BROKEN) -> None:
        p, series = self.program, self.series
        if self.arrays.task == "loglik":  # there a NaN is an answer, and the other lanes go on
            return
        if isinstance(p, Program) and p.lanes > 1:
            failing, series = both(condition, p.masks[-1] if p.masks else True), self.series[0]
            for i in range(1, p.lanes):
                series = select(lane(failing, i), self.series[i], series)
        p.stop(condition, Failure(cause, sensor, series, index).code(len(self.arrays.sensors), p.size("series")))

    def moves_on(self) -> Value:
        following = minimum(self.index + 1, self.program.size("rows") - 1)
        later = either(following == self.index, self.arrays.timeline.t[self.series, following] > self.t)
        return both(self.arrays.has_motion, later)

    def earlier(self, name: str) -> View:
        return self.arrays.by_row[name][self.series, self.previous]

    def whole_readings(self) -> dict[str | None, View] | None:
        channels, names = self.arrays.timeline.channels, self.arrays.sensors
        if any(each.axis != "rows" for each in channels):
            return None
        return {names[each.channel.numbers[0]]: each.values[self.series, self.index] for each in channels}

    def motion(self, surely: bool = False) -> Iterator[MotionCall]:
        for _ in branch(self.program, surely or self.moves):
            inputs = {name: view[self.series, self.previous] for name, view in self.arrays.timeline.drives.items()}
            yield MotionCall({"t": self.before, "dt": self.dt, **inputs}, self.fail)

    def readings(self, reverse: bool = False) -> Iterator[SensorCall]:
        p, channels = self.program, self.arrays.timeline.channels
        places = [(number, i, j) for i, each in enumerate(channels) for j, number in enumerate(each.channel.numbers)]
        if len(places) == len(channels):
            for number, i, _ in reversed(places) if reverse else places:
                yield from self._readings_of(i, channels[i], 0, number, reverse)
            return
        table = p.table(np.array(sorted(places, key=lambda place: self.arrays.order.index(place[0]), reverse=reverse)))
        for place in p.loop(len(places)):
            number, kind, member = (table[place, column] for column in range(3))
            for i, each in enumerate(channels):
                for _ in branch(p, kind == i):
                    yield from self._readings_of(i, each, member, number, reverse)

    def _readings_of(
        self, i: int, views: ChannelViews, member: Value, number: Value, reverse: bool
    ) -> Iterator[SensorCall]:
        """This row's readings of one member of channel i."""
        p, s, k, channel = self.program, self.series, self.index, views.channel
        if views.bounds:
            first, end = (bound[k, member] for bound in views.bounds)
            first, end = _within(p, first, end, views.axis)
            indices = p.loop(end - 1, first - 1, -1) if reverse else p.loop(first, end)
        else:
            indices = iter([member * p.size("rows") + k])
        name, reports = self.arrays.sensors[channel.numbers[0]], self.arrays.by_reading.get(i)
        for r in indices:
            pairs = zip(channel.inputs, views.inputs, strict=True)
            arguments = {"t": self.t} | {each.name: view[s, r if each.is_own else k] for each, view in pairs}
            out = None if reports is None else reports[s, r]
            yield SensorCall(name, number, views.values[s, r], arguments, partial(self._fail, number, r), out)
