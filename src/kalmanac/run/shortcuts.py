"""Machine code for the forms of `Live` call that have already worked once.

The interpreter takes microseconds over a step whose arithmetic takes a tenth of one. A shortcut converts its arguments
and judges times with the general path's own functions. It raises nothing of its own, and where anything is amiss it
returns None with the filter untouched, so that the general path takes the call.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..compiler import abi, jit
from ..compiler.builtin import BuiltinWriter, Operand
from ..compiler.cache import kept
from ..model.model import CLOCK
from ..timeline.clock import Clock, elapsed, same_step, step_length
from .innovations import Innovation
from .session import Present, Reading, Session, input_value, reading_values

BoundKernel = tuple[jit.Kernel, np.ndarray]  # with its constants


class CallForm(NamedTuple):
    """All that a shortcut's code depends on."""

    time: str | None  # which of dt, to and t the call gives
    dated: bool  # whether the filter's times are datetimes or durations
    inputs: tuple[tuple[str, tuple[int, ...]], ...]  # names and shapes
    to_hold: tuple[str, ...]
    held: int  # how many inputs are held. One more may replace a function's default, and so its kernel
    stepwise: bool
    motion: tuple[str, ...] | None  # its kernel's arguments, if there is one to call
    sensor: tuple[str, ...] | None = None  # likewise; None for a predict
    reading: int = 0  # its size, or 0 for a float


def decline(*_: object) -> None:
    """The shortcut that takes no call."""


class Shortcuts:
    """`predict(dt, to, inputs)` and `updates[sensor](reading, t, inputs)`, which each try their forms in turn."""

    def __init__(self, session: Session, present: Present) -> None:
        self._session = session
        self._present = present
        self._forget()

    def _forget(self) -> None:
        self.predict: Callable[..., bool | None] = decline
        self.updates: dict[str | None, Callable[..., Innovation | None]] = dict.fromkeys(
            [None, *self._session.sensors], decline
        )
        self._forms: set[tuple[str | None, CallForm]] = set()
        self._kernels: dict[tuple[Any, ...], tuple[dict[str, Any], BoundKernel]] = {}

    def _review(self) -> None:
        """Forget every shortcut if the stepper no longer offers one of their kernels."""
        for (task, sensor, *_), (arguments, (kernel, constants)) in self._kernels.items():
            offered = self._session.stepper.shortcut(self._present.state, task, sensor, arguments)
            if not offered or offered[0] is not kernel or offered[1] is not constants:
                return self._forget()

    def _kernel(self, task: str, sensor: str | None, arguments: dict[str, Any]) -> BoundKernel | None:
        if offered := self._session.stepper.shortcut(self._present.state, task, sensor, arguments):
            self._kernels[task, sensor, *arguments] = arguments, offered
        return offered

    def learn(
        self, clock: Clock, time: str | None, inputs: dict[str, Any], read: Reading | None = None, named: bool = False
    ) -> None:
        """Give a shortcut to the form of a call that has just been applied, if it can have one."""
        if not abi.HAS_GIL:  # which is all the lock that a shortcut has
            return
        self._review()
        session, now = self._session, self._present.moment()
        sensor = motion = None
        if read:
            sensing = session.sensor_arguments(now, read.sensor, inputs)
            if not (sensor := self._kernel("update", read.sensor, sensing)):
                return
        known = now.held | dict.fromkeys(CLOCK, 1.0)
        driving = {name: known[name] for name in session.motion.names if name in known}
        if (time or not read) and (now.step or not session.stepwise):
            motion = self._kernel("predict", None, driving)
        form = CallForm(
            time,
            clock.origin is not None,
            tuple((name, getattr(x, "shape", ())) for name, x in inputs.items()),
            tuple(name for name in inputs if name in session.motion_inputs),
            len(now.held),
            session.stepwise,
            tuple(driving) if motion else None,
        )
        bound = {
            "present": self._present,
            "step": now.step or 1.0,
            "seconds": step_length if time == "dt" else partial(clock.single, name=time or "t"),
            "motion": motion,
        }
        if read:
            space = session.stepper.reading_space(read.sensor, sensing)
            form = form._replace(sensor=tuple(sensing), reading=0 if space.scalar else space.size)
            bound |= {"sensor": sensor, "name": read.sensor, "space": space, "stepper": session.stepper}
        key = read.sensor if read and named else None
        if not (read or motion) or (key, form) in self._forms:
            return
        bind = kept(form, partial(_write, form))
        if read:
            self.updates[key] = bind(self.updates[key], **bound)
        else:
            self.predict = bind(self.predict, **bound)
        self._forms.add((key, form))


def _write(form: CallForm) -> Callable[..., jit.Kernel]:
    times = ("dt", "to") if form.sensor is None else ("t",)
    parameters = (*times, "inputs") if form.sensor is None else ("reading", *times, "inputs")
    w = BuiltinWriter(parameters, ("present", "step", "seconds", "motion", "sensor", "name", "space", "stepper"))
    given, present = w.arguments, w.bound["present"]
    for name in times:
        w.require(~given[name].equals(None) if name == form.time else given[name].equals(None))
    w.require(w.api("PyDict_Size", given["inputs"]).equals(len(form.inputs)))
    found = {name: w.item(given["inputs"], name) for name, _ in form.inputs}
    inputs = {name: _input(w, found[name], name, shape) for name, shape in form.inputs}

    before = {name: w.keep(present.slot(Present, name)) for name in ("state", "t", "held")}
    w.require(w.api("PyDict_Size", before["held"]).equals(form.held))
    after = dict(before)
    if form.to_hold:
        after["held"] = w.new_dictionary({name: inputs[name] for name in form.to_hold}, before["held"])
    if form.sensor is None or form.time:
        # The inputs that come with a reading drive the motion only from its time on.
        after["state"], after["t"] = _move(w, form, before, inputs if form.sensor is None else {})
    result: Any = True
    if form.sensor is not None:
        arguments = _arguments(w, form.sensor, inputs | {"t": after["t"]}, before["held"])
        after["state"], result = _read(w, form, after["state"], arguments)

    for name, x in before.items():  # as `Present.advance`: a large kernel lets other threads run
        w.require(present.slot(Present, name).equals(x))
    for name, x in after.items():
        if x is not before[name]:
            w.set_slot(present, Present, name, x)
    return w.finish(result)


def _number(w: BuiltinWriter, x: Operand, convert: Any) -> Operand:
    """A Python float. What is not plainly a number goes through `convert`."""
    plain = x.is_float() | x.has_type(int)
    number = w.unless(x.has_type(float), x, lambda: w.call(plain.choose(float, convert), x))
    w.require(number.has_type(float))
    return number


def _input(w: BuiltinWriter, x: Operand, name: str, shape: tuple[int, ...]) -> Operand:
    convert = partial(input_value, name)
    if not shape:
        return _number(w, x, convert)
    array = w.call(x.is_array(len(shape)).choose(np.ndarray.copy, convert), x)
    w.require(array.is_array(len(shape)))
    for axis, length in enumerate(shape):
        w.require(array.length(axis).equals(length))
    return array


def _arguments(
    w: BuiltinWriter, names: tuple[str, ...], known: dict[str, Operand], held: Operand
) -> dict[str, Operand]:
    return {name: known.get(name) or w.item(held, name) for name in names}


def _run(w: BuiltinWriter, role: str, *arguments: Operand) -> Operand:
    kernel, constants = (w.bound[role].field(abi.TUPLE_ITEMS + 8 * i) for i in range(2))
    return w.call(kernel, constants, *arguments)


def _move(
    w: BuiltinWriter, form: CallForm, before: dict[str, Operand], inputs: dict[str, Operand]
) -> tuple[Operand, Operand]:
    """The state and the time after the motion."""
    if form.time is None:
        given = w.bound["step"]
    elif form.dated and form.time != "dt":
        given = w.call(w.bound["seconds"], w.arguments[form.time])
    else:
        given = _number(w, w.arguments[form.time], w.bound["seconds"])
    now = before["t"].as_double()
    if form.time in ("to", "t"):
        dt, end = elapsed(now, given.as_double()), given
    else:
        dt = given.as_double()
        end = w.api("PyFloat_FromDouble", now + dt)
    stays, moves = dt.equals(0.0), ~(dt <= 0.0)
    w.require(abs(end.as_double()) < math.inf)
    if form.stepwise:
        moves &= same_step(dt, w.bound["step"].as_double(), end.as_double())
    w.require(stays if form.motion is None else stays | moves)
    state = before["state"]
    if form.motion is not None:
        clock = {"t": before["t"]}
        if "dt" in form.motion:
            clock["dt"] = w.api("PyFloat_FromDouble", dt) if end is given else given
        arguments = _arguments(w, form.motion, inputs | clock, before["held"])
        state = w.unless(stays, state, partial(_run, w, "motion", state, *arguments.values()))
        w.require(~state.has_type(int))
    return state, stays.choose(before["t"], end) if form.time == "t" else end


def _read(w: BuiltinWriter, form: CallForm, state: Operand, arguments: dict[str, Operand]) -> tuple[Operand, Operand]:
    """The state after the reading, and its `Innovation`."""
    given = w.arguments["reading"]
    plain = given.is_array(1, abi.PACKED | abi.ALIGNED) if form.reading else given.is_float()
    reading = w.unless(plain, given, partial(w.call, reading_values, given, w.bound["space"], w.bound["name"]))
    after = _run(w, "sensor", state, reading, *arguments.values())
    w.require(~after.has_type(int))
    if form.reading:  # bytes are the cheapest copy, and the kernel has checked the array
        reading = w.api("PyBytes_FromStringAndSize", reading.field(abi.DATA), w.operand(8 * form.reading, "i64"))
    innovation = w.new_instance(
        Innovation,
        _stepper=w.bound["stepper"],
        _state=state,
        _sensor=w.bound["name"],
        _reading=reading,
        _arguments=w.new_dictionary(arguments) if arguments else None,
    )
    return after, innovation
