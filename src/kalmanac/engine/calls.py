"""A scan's row taken apart into single calls, for `Live`, the tracker and exported C."""

import math
from typing import Any, NamedTuple

import numpy as np

from ..compiler.graph import INT, Value, convert, negate, select, total
from ..compiler.program import Program, View
from ..timeline.clock import elapsed
from .failure import BROKEN, MOTION, Fail, Failure
from .fields import Shape
from .filter import Context, Filter
from .step import Arguments, MotionCall, SensorCall, Step


def failing(p: Program, filter: Filter, sensor: Value = MOTION) -> Fail:
    def fail(condition: Value, cause: int = BROKEN) -> None:
        p.stop(condition, Failure(cause, sensor).code(len(filter.model.sensors), 1))

    return fail


def move(step: Step[Any], state: Any, arguments: Arguments, fail: Fail) -> None:
    step.depart(state, fail)
    step.predict(state, MotionCall(arguments, fail))


def read(step: Step[Any], state: Any, call: SensorCall) -> Value:
    """Returns whether the reading was accepted. No timeline has checked it, so an infinite one fails here."""
    call.fail(total(select(abs(x) == math.inf, 1.0, 0.0) for x in call.values.read()) > 0)
    return step.update(state, call)


class CallShape(NamedTuple):
    """All that a single call's code depends on, beside its filter."""

    sensor: int | None  # its number, or `MOTION`. None if the code is shared, and the number follows the constants
    arguments: tuple[tuple[str, Shape], ...]
    reading: Shape = ()
    # Whether two times follow the reading, and a motion of only dt first runs between them. Then the new state has dt
    # and the reading at its end, which is much the cheapest way to keep them.
    is_timed: bool = False
    is_in_place: bool = False  # whether it changes the state that it is given, even if it fails, and returns None


def single(context: Context, form: CallShape) -> None:
    """One call on one state. "predict" and "update" return the new state, and "gain" the report on the reading."""
    p, filter, task = context.program, context.filter, context.task
    assert isinstance(p, Program)
    p.releases_gil = filter.row_cost > 50_000  # less work than that takes no longer than to get the GIL back
    constants = p.array("constants", (len(filter.constants) + 1,))
    number = convert(constants[len(filter.constants)], INT) if form.sensor is None else form.sensor
    step, fail = context.step(constants), failing(p, filter, number)
    size = filter.state_size
    stored = p.array("state", (size,), writable=True) if form.is_in_place else declare_state(p, size)
    values = None if task == "predict" else _declare_reading(p, form.reading)
    dt = _declare_interval(p, fail) if form.is_timed else None
    left = [dt, *values.read()] if values and form.is_timed else []
    shapes = enumerate(form.arguments)
    arguments = {name: p.array(f"input{i}", shape) if shape else p.number() for i, (name, shape) in shapes}
    target = stored if form.is_in_place else p.scratch(size) if task == "gain" else p.result(size + len(left))
    if left:
        target.part(size, len(left)).write(left)
        target = target.part(0, size)
    state = step.load(stored, target)
    if form.is_timed:
        move(step, state, {"dt": dt}, failing(p, filter))
    if values is None:
        move(step, state, arguments, fail)
    else:
        (name,), out = filter.sensor_arguments, None
        if task == "gain":
            out = p.result(filter.reading_output(task, name))
            for i in p.loop(out.shape[0]):
                out[i] = 0.0
        read(step, state, SensorCall(name, number, values, arguments, fail, out))
    if task != "gain":
        step.store(state, target)


class Scalars:
    """Values that stand in for a vector in memory."""

    def __init__(self, *values: Value) -> None:
        self.values, self.shape = np.fromiter(values, object), (len(values),)

    def read(self) -> np.ndarray:
        return self.values

    def __getitem__(self, index: int) -> Value:
        return self.values[index]


def declare_state(p: Program, size: int) -> View:
    """The next argument: a state, and whatever a timed call left after it."""
    stored = p.vector("state", "numbers")
    p.stop(p.size("numbers") < size, 0)
    return stored.part(0, size)


def _declare_interval(p: Program, fail: Fail) -> Value:
    """The time from one argument to the next. It fails unless that is a finite move forward."""
    start, end = p.number(), p.number()
    dt = elapsed(start, end)
    fail(negate(dt > 0))
    fail(dt == math.inf)
    return dt


def _declare_reading(p: Program, shape: Shape) -> View | Any:
    return p.array("reading", shape) if shape else Scalars(p.number())
