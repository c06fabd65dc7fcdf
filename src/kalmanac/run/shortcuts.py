"""Straight to the kernels, for the forms of `Live` call that have already worked once.

The general path takes microseconds to find the kernel for a step whose arithmetic takes a tenth of one. A shortcut
remembers it, and converts arguments and judges times with the general path's own functions. Where anything else is
amiss it leaves the filter untouched, so that the general path takes the call.
"""

import threading
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from ..compiler import abi, jit
from ..compiler.entry import REFUSED
from ..engine.stepper import Given
from ..model.model import CLOCK
from ..model.space import Space
from ..timeline.clock import Clock, elapsed, same_step, step_length
from ..timeline.types import Instant
from .history import History
from .innovations import Innovation, Origin
from .session import Moment, Move, Present, Reading, Session, reading_values

BoundKernel = tuple[jit.Kernel, np.ndarray]  # with its constants


def refuse(*_: object) -> int:
    """The kernel that takes no call."""
    return REFUSED


@dataclass(slots=True)
class Shortcut:
    kernel: jit.Kernel
    constants: np.ndarray
    names: tuple[str, ...]  # of the kernel's last arguments
    held: int  # how many inputs are held. One more may replace a function's default, and so its kernel


@dataclass(slots=True)
class SensorShortcut(Shortcut):
    origin: Origin
    space: Space
    to_hold: tuple[str, ...]  # the call's inputs that the motion asks for


# Its kernel refuses, so that nothing else of it is used.
UNLEARNT = SensorShortcut(refuse, np.empty(0), (), 0, cast(Origin, None), cast(Space, None), ())


class Shortcuts:
    """`predict` and `update` take any form of call. `Live` itself calls the kernels of functions that have no inputs:

    - `step`, for `predict()`
    - `untimed[sensor]`, for `update(reading)`
    - `timed[sensor]`, for `update(reading, t=)`
    """

    def __init__(self, session: Session, present: Present, history: History | None, lock: "threading.RLock") -> None:
        self._session = session
        self._present = present
        self._history = history
        self._lock = lock
        self._clock = Clock()
        self.untimed = dict.fromkeys([None, *session.sensors], UNLEARNT)
        self.timed = dict(self.untimed)
        self._forget()

    def _forget(self) -> None:
        self.step: tuple[jit.Kernel, Any, float] = refuse, None, 1.0
        for calls in (self.untimed, self.timed):
            calls.update(dict.fromkeys(calls, UNLEARNT))
        self._motion: Shortcut | None = None
        self._sensors: dict[tuple[str | None, ...], SensorShortcut] = {}  # by the call's sensor and inputs
        self._offers: dict[tuple[Any, ...], tuple[dict[str, Any], BoundKernel]] = {}

    def predict(self, dt: Instant | None, to: Instant | None, inputs: dict[str, object]) -> bool:
        if self._motion is None or (dt is not None and to is not None):
            return False
        now = self._present
        state, start, held = now.state, now.t, now.held
        holding = held
        if inputs:
            inputs = self._session.inputs(inputs)
            holding = held | inputs
        if to is None:
            dt = now.step or 1.0 if dt is None else step_length(dt)
            to = start + dt
        else:
            to = self._clock.single(to, "to")
            dt = elapsed(start, to)
        if type(moved := self._move(state, start, to, dt, holding)) is int:
            return False
        if self._history:
            return self._record(state, start, held, [Move(to, dt, inputs)], [Moment(moved, to, holding, now.step)])
        return now.advance(state, start, held, (moved, to, holding, now.step))

    def update(self, values: object, sensor: str | None, t: Any, inputs: dict[str, object]) -> Innovation | None:
        now = self._present
        state, start, held = now.state, now.t, now.held
        if (read := self._sensors.get((sensor, *inputs))) is None or len(held) != read.held:
            return None
        holding = held
        if inputs:
            inputs = self._session.inputs(inputs, *inputs)
            if read.to_hold:
                holding = held | {name: inputs[name] for name in read.to_hold}
        values = reading_values(values, read.space, read.origin.sensor)
        moved, end, dt = state, start, 0.0
        if t is not None and (dt := elapsed(start, t := self._clock.single(t, "t"))):
            # The inputs that come with a reading drive the motion only from its time on.
            moved, end = self._move(state, start, t, dt, held), t
        arguments = {}
        for name in read.names:
            arguments[name] = end if name == "t" else inputs[name] if name in inputs else held[name]
        if type(after := read.kernel(read.constants, moved, values, *arguments.values())) is int:
            return None
        if self._history:
            calls: list[Move | Reading] = [Move(end, dt, {})] if dt else []
            moments = [Moment(moved, end, held, now.step)] if dt else []
            calls.append(Reading(read.origin.sensor, values, inputs))
            moments.append(Moment(after, end, holding, now.step))
            is_done = self._record(state, start, held, calls, moments)
        else:
            is_done = now.advance(state, start, held, (after, end, holding, now.step))
        return Innovation.of(read.origin, moved, values, arguments) if is_done else None

    def _move(self, state: object, start: float, end: float, dt: float, held: Given) -> Any:
        """The state after the motion, or an integer, which a kernel would refuse in its turn."""
        motion, step = self._motion, self._present.step
        if motion is None or len(held) != motion.held or dt < 0:
            return REFUSED
        if not dt:
            return state
        if step and dt != step and not same_step(dt, step, end):
            return REFUSED
        if not motion.names:
            return motion.kernel(motion.constants, state)
        if motion.names == ("dt",):
            return motion.kernel(motion.constants, state, dt)
        known = {**held, "t": start, "dt": dt}
        return motion.kernel(motion.constants, state, *map(known.get, motion.names))

    def _record(self, state: object, t: float, held: Given, calls: list[Move | Reading], moments: list[Moment]) -> bool:
        assert self._history
        with self._lock:
            if is_done := self._present.advance(state, t, held, moments[-1]):
                self._history.extend(calls, moments)
        return is_done

    def learn(self, clock: Clock, time: str | None, read: Reading | None = None, named: bool = False) -> None:
        """Remember the kernels for a call that has just been applied. `time` is the argument that gave its time."""
        if not abi.HAS_GIL:  # which is all the lock that a shortcut has
            return
        now = self._present.moment()
        self._review(now.state)
        self._clock = clock
        if time or not read:
            self._learn_motion(now)
        if read:
            self._learn_sensor(now, read, read.sensor if named else None, time is not None and clock.origin is None)

    def _learn_motion(self, now: Moment) -> None:
        asked = self._session.motion.names
        known = now.held | dict.fromkeys(CLOCK, 1.0)
        arguments = {name: known[name] for name in asked if name in known}
        if (now.step or not self._session.stepwise) and (offer := self._offer(now.state, "predict", None, arguments)):
            self._motion = Shortcut(*offer, tuple(arguments), len(now.held))
            if not asked and not self._history:
                self.step = *offer, now.step or 1.0

    def _learn_sensor(self, now: Moment, read: Reading, key: str | None, is_timed: bool) -> None:
        session = self._session
        arguments = session.sensor_arguments(now, read.sensor, read.inputs)
        if not (offer := self._offer(now.state, "update", read.sensor, arguments)):
            return
        origin = Origin(session.stepper, read.sensor, len(now.state))
        space = session.stepper.reading_space(read.sensor, arguments)
        to_hold = tuple(name for name in read.inputs if name in session.motion_inputs)
        shortcut = SensorShortcut(*offer, tuple(arguments), len(now.held), origin, space, to_hold)
        self._sensors[key, *read.inputs] = shortcut
        if session.sensors[read.sensor].names or self._history:
            return
        self.untimed[key] = shortcut
        if (
            is_timed
            and tuple(session.motion.names) == ("dt",)
            and (offer := self._offer(now.state, "timed", read.sensor, {}))
        ):
            self._present.size = origin.size
            self.timed[key] = SensorShortcut(*offer, (), 0, replace(origin, is_timed=True), space, ())

    def _offer(self, state: object, task: str, sensor: str | None, arguments: Given) -> BoundKernel | None:
        if offered := self._session.stepper.shortcut(state, task, sensor, arguments):
            self._offers[task, sensor, *arguments] = arguments, offered
        return offered

    def _review(self, state: object) -> None:
        """Forget every shortcut if the stepper no longer offers one of their kernels."""
        for (task, sensor, *_), (arguments, (kernel, constants)) in self._offers.items():
            offered = self._session.stepper.shortcut(state, task, sensor, arguments)
            if not offered or offered[0] is not kernel or offered[1] is not constants:
                return self._forget()
