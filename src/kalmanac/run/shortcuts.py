"""`Session.apply` in machine code, for a form of call that has already worked once.

The interpreter takes microseconds over a step whose arithmetic takes a tenth of one. A shortcut does only what is
plainly in order, and hands everything else back untouched.
"""

import math
from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from ..compiler import abi
from ..compiler.builtin import Value, Writer
from ..model.model import CLOCK
from .innovations import Innovation
from .session import Moment, Reading, Session, reading_values


class Present:
    """The moment that a live filter has reached, where machine code can get at it."""

    __slots__ = ("held", "state", "step", "t")

    def __init__(self, moment: Moment) -> None:
        self.state, self.t, self.held, self.step = moment

    def advance(self, before: Moment, after: Moment) -> bool:
        """Become `after`, unless another thread has moved on from `before`."""
        if unmoved := self.state is before.state and self.t is before.t and self.held is before.held:
            self.state, self.t, self.held, self.step = after
        return unmoved

    def moment(self) -> Moment:
        return Moment(self.state, self.t, self.held, self.step)


class Form(NamedTuple):
    """All that a shortcut's code depends on."""

    time: str | None  # which of dt, to and t the call gives
    inputs: tuple[tuple[str, tuple[int, ...]], ...]  # names and shapes
    to_hold: tuple[str, ...]
    held: int  # how many inputs are held. One more may replace a function's default, and so its kernel
    stepwise: bool
    motion: tuple[str, ...] | None  # its kernel's arguments, if there is one to call
    sensor: tuple[str, ...] | None = None  # likewise; None for a predict
    named: bool = False  # whether the call names its sensor
    reading: int = 0  # its size, or 0 for a float

    @property
    def parameters(self) -> tuple[str, ...]:
        own = ("dt", "to") if self.sensor is None else ("reading", "sensor", "t")
        return *own, *(name for name, _ in self.inputs)


class Shortcut:
    """`run` takes every parameter by place, and returns NotImplemented where it hands the call back.

    If `bare`, it may take a call as it comes: no history is kept, and no clock converts its time.
    """

    def __init__(self, form: Form, bare: bool, **bound: Any) -> None:
        self.form, self.bare, self.bound = form, bare, bound
        self.run = _compile(form)(lambda *_: NotImplemented, form.parameters, **bound)

    def before(self, method: Callable[..., Any]) -> Callable[..., Any]:
        """A built-in method that stands in for `Live.predict` or `Live.update`, and hands calls back to `method`."""
        return _compile(self.form)(method, self.form.parameters[: 1 if self.form.sensor is None else 2], **self.bound)


def find(
    session: Session, present: Present, time: str | None, inputs: dict[str, Any], read: Reading | None, named: bool
) -> tuple[Form, dict[str, Any]] | None:
    """The form of a call that has just been applied, and the objects that its shortcut needs, if it can have one."""
    stepper, now = session.stepper, present.moment()
    known = now.held | dict.fromkeys(CLOCK, 1.0)
    driving = {name: known[name] for name in session.motion.names if name in known}
    moves = (time or not read) and (now.step or not session.stepwise)
    motion = stepper.shortcut(now.state, "predict", None, driving) if moves else None
    form = Form(
        time,
        tuple((name, np.shape(x)) for name, x in inputs.items()),
        tuple(name for name in inputs if name in session.motion_inputs),
        len(now.held),
        session.stepwise,
        tuple(driving) if motion else None,
    )
    bound = {"present": present, "step": now.step or 1.0, "motion": motion}
    if not read:
        return (form, bound) if motion else None
    arguments = session.sensor_arguments(now, read.sensor, inputs)
    if not (sensor := stepper.shortcut(now.state, "update", read.sensor, arguments)):
        return None
    space = stepper.reading_space(read.sensor, arguments)
    form = form._replace(sensor=tuple(arguments), named=named, reading=0 if space.scalar else space.size)
    return form, bound | {"sensor": sensor, "name": read.sensor, "stepper": stepper, "space": space}


@cache
def _compile(form: Form) -> Callable[..., Any]:
    w = Writer(form.parameters, ("reading",), ("present", "step", "motion", "sensor", "name", "space", "stepper"))
    given, present = w.arguments, w.bound["present"]
    if form.named:
        w.require_text(given["sensor"], w.bound["name"])
    for name in ("dt", "to") if form.sensor is None else ("t",) if form.named else ("sensor", "t"):
        if name != form.time:
            w.require(given[name].equals(None))
    before = {name: w.keep(w.slot(present, Present, name)) for name in ("state", "t", "held")}
    w.require(w.api("PyDict_Size", before["held"]).equals(form.held))
    inputs = {
        name: w.array(given[name], shape) if shape else w.api("PyFloat_FromDouble", w.number(given[name]))
        for name, shape in form.inputs
    }

    after = dict(before)
    if form.to_hold:
        after["held"] = w.dictionary({name: inputs[name] for name in form.to_hold}, before["held"])
    if form.sensor is None or form.time:
        # The inputs that come with a reading drive the motion only from its time on.
        after["state"], after["t"] = _move(w, form, before, inputs if form.sensor is None else {})
    result = None
    if form.sensor is not None:
        known = _arguments(w, form.sensor, inputs | {"t": after["t"]}, before["held"])
        after["state"], result = _read(w, form, after["state"], known)

    for name, x in before.items():  # a large kernel lets other threads run, and one may have come between
        w.require(w.slot(present, Present, name).equals(x))
    for name, x in after.items():
        if x is not before[name]:
            w.set_slot(present, Present, name, x)
    return w.finish(result)


def _arguments(w: Writer, names: tuple[str, ...], known: dict[str, Value], held: Value) -> dict[str, Value]:
    return {name: known.get(name) or w.api("PyObject_GetItem", held, name) for name in names}


def _apply(w: Writer, call: Callable[..., Value], role: str, *arguments: Value) -> Value:
    kernel, constants = (w.bound[role].field(abi.TUPLE_ITEMS + 8 * i) for i in range(2))
    state = call(kernel, constants, *arguments)
    w.require(~state.has_type(int))
    return state


def _move(w: Writer, form: Form, before: dict[str, Value], inputs: dict[str, Value]) -> tuple[Value, Value]:
    """The state and the time after the motion."""
    start, step = (x.field(abi.FLOAT_VALUE, "double") for x in (before["t"], w.bound["step"]))
    given = w.number(w.arguments[form.time]) if form.time else step
    if form.time in ("to", "t"):
        end, dt = given, given - start
        moves = ((abs(end) + 1e-3) * 2e-12 < dt) | (abs(end) * 1e-15 + 2e-6 < dt)  # surely not `same_time`
    else:
        end, dt = start + given, given
        moves = w.value(0.0, "double") < dt
    moves &= abs(dt - step) < step * 1e-6 + abs(end) * 4e-16 if form.stepwise else dt < math.inf  # within `slack`
    stays = dt.equals(0.0)
    w.require(stays if form.motion is None else (moves & (abs(end) < math.inf)) | stays)
    state = before["state"]
    if form.motion is not None:
        clock = {"t": before["t"]} | ({"dt": w.api("PyFloat_FromDouble", dt)} if "dt" in form.motion else {})
        known = _arguments(w, form.motion, inputs | clock, before["held"])
        state = _apply(w, partial(w.call_unless, stays, state), "motion", state, *known.values())
    return state, w.api("PyFloat_FromDouble", end)


def _read(w: Writer, form: Form, state: Value, arguments: dict[str, Value]) -> tuple[Value, Value]:
    """The state after the reading, and its `Innovation`."""
    given = w.arguments["reading"]
    plain = w.is_array(given, 1, abi.PACKED | abi.ALIGNED) if form.reading else w.is_float(given)
    reading = w.call_unless(plain, given, reading_values, given, w.bound["space"], w.bound["name"])
    after = _apply(w, w.call, "sensor", state, reading, *arguments.values())
    if form.reading:  # bytes are the cheapest copy, and the kernel has checked the array
        reading = w.api("PyBytes_FromStringAndSize", reading.field(abi.DATA), w.value(8 * form.reading, "i64"))
    call = w.bound["stepper"], state, w.bound["name"], reading, w.dictionary(arguments) if arguments else None
    innovation = w.api("PyType_GenericAlloc", Innovation, w.value(0, "i64"))
    w.set_slot(innovation, Innovation, "_call", w.api("PyTuple_Pack", w.value(len(call), "i64"), *call))
    return after, innovation
