"""A filter that takes one call at a time."""

from __future__ import annotations

import math
import threading
from datetime import timedelta
from typing import Any

import numpy as np
from numpy import ndarray

from ..compiler import jit
from ..engine.method import Gate, Method
from ..errors import DataError
from ..methods.kalman.readout import Readout, StateGaussian
from ..methods.kalman.sharing import SharedState
from ..model.model import Model, require_model
from ..timeline.clock import Clock, elapsed, same_time, step_length
from ..timeline.types import Instant
from . import pickling
from .history import History
from .innovations import Innovation, Origin
from .session import Moment, Move, Present, Reading, Session
from .shortcuts import UNLEARNT, Shortcuts, refuse
from .verbs import settings

# What `_reset` makes anew in a copy.
_TRANSIENT = ("_shortcuts", "_untimed", "_timed", "_read_mean", "_mean_example", "_readout", "_lock")


class Live:
    """A filter for readings as they arrive. A call that raises leaves it as it was.

    The prior holds at `t0`: by default 0, or the time of the first call if that is a datetime. A reading up to
    `rewind` seconds late gives exactly the in-order result. The model's functions are read once, so whatever changes
    must be an input.

    >>> live = km.Live(km.Model(km.Gaussian(0, var=1), km.RandomWalk(diffusion=1), lambda x: km.Gaussian(x, var=2)))
    >>> innovation = live.update(3.0, t=1.0)
    >>> live.belief
    Gaussian(1.5, std=1)
    """

    def __init__(
        self,
        model: Model,
        method: Method | None = None,
        gate: Gate = None,
        t0: Instant | None = None,
        rewind: float | timedelta | np.timedelta64 = 0.0,
    ) -> None:
        require_model(model)
        if isinstance(rewind, timedelta | np.timedelta64):
            rewind = float(Clock().seconds(rewind, "rewind"))
        if not 0 <= rewind < math.inf:
            raise DataError(f"rewind is how many seconds late a reading may be: finite, and 0 or more, not {rewind!r}")
        method, gate = settings(method, gate)
        self._stepper, self._clock = method.stepper(method.read(model), gate), Clock()
        self._session = Session(model, self._stepper)
        start = Moment(self._stepper.start(), 0.0 if t0 is None else self._seconds(t0, "t0"), {}, None)
        self._now = Present(start)
        self._history = History(self._session, method, gate, start, float(rewind)) if rewind else None
        self._reset()

    def _reset(self) -> None:
        self._lock = threading.RLock()
        self._shortcuts = Shortcuts(self._session, self._now, self._history, self._lock)
        self._untimed, self._timed = self._shortcuts.untimed, self._shortcuts.timed
        self._read_mean: jit.Kernel = refuse
        self._mean_example: tuple[Any, ...] | None = None
        self._readout: Readout | None = None

    # A Python call costs as much as a small filter's step, so the commonest forms make none, and write out
    # `Present.advance` for themselves. A kernel returns an integer if it refuses.

    def predict(self, dt: Instant | None = None, *, to: Instant | None = None, **inputs: object) -> None:
        """Move on by one step, by `dt`, or `to` a time. Inputs hold until they are given again."""
        if dt is None and to is None and not inputs:
            kernel, constants, step = self._shortcuts.step
            now = self._now
            state, start = now.state, now.t
            after = kernel(constants, state)
            if type(after) is not int and now.state is state and now.t is start:
                now.state = after
                now.t = start + step
                return
        if not self._shortcuts.predict(dt, to, inputs):
            self._predict(dt, to, inputs)

    def update(
        self, reading: Any, sensor: str | None = None, *, t: Instant | None = None, **inputs: object
    ) -> Innovation:
        """Take in a reading, first predicting to its time `t` if that is given. NaN or None is missing."""
        if not inputs:
            now = self._now
            state, start = now.state, now.t
            try:
                call = self._untimed[sensor] if t is None else self._timed[sensor]
            except KeyError:
                call = UNLEARNT
            kernel = call.kernel
            if t is None:
                after = kernel(call.constants, state, reading)
                if type(after) is not int and now.state is state and now.t is start:
                    now.state = after
                    innovation = Innovation()
                    innovation._origin = call.origin
                    innovation._state = state
                    innovation._reading = reading if type(reading) is float else reading.tobytes()
                    return innovation
            elif call is not UNLEARNT:
                end = t if type(t) is float else self._clock.single(t, "t")
                after = kernel(call.constants, state, reading, start, end)
                if type(after) is not int and now.state is state and now.t is start:
                    now.state = after
                    now.t = end
                    innovation = Innovation()
                    innovation._origin = call.origin
                    innovation._state = state
                    innovation._reading = after
                    return innovation
        return self._shortcuts.update(reading, sensor, t, inputs) or self._update(reading, sensor, t, inputs)

    def _predict(self, dt: Instant | None, to: Instant | None, inputs: dict[str, object]) -> None:
        if dt is not None and to is not None:
            raise DataError("give dt or to, not both")
        with self._lock:
            inputs = self._session.inputs(inputs)
            self._commit(self._move, dt if dt is None else step_length(dt), to, inputs)
            self._shortcuts.learn(self._clock, "dt" if dt is not None else "to" if to is not None else None)

    def _update(self, values: object, sensor: str | None, t: Instant | None, inputs: dict[str, object]) -> Innovation:
        with self._lock:
            reading, innovation = self._commit(self._read, values, sensor, t, inputs)
            self._shortcuts.learn(self._clock, None if t is None else "t", reading, named=sensor is not None)
            return innovation

    def _seconds(self, time: Instant, name: str, look: bool = False) -> float:
        """Only to `look` at a time does not start the clock."""
        return (Clock() if look and not self._clock.started else self._clock).single(time, name)

    def _commit(self, work: Any, *arguments: Any) -> Any:
        """Do the work from the present moment, and make its outcome the present unless another thread came between."""
        while True:
            now, fresh = self._now, not self._clock.started
            state, t, held, step = now.state, now.t, now.held, now.step
            try:
                after, result = work(Moment(now.bare(state), t, held, step), *arguments)
            except BaseException:
                self._clock = Clock() if fresh else self._clock
                raise
            self._clock.started = True
            if now.advance(state, t, held, after):
                return result

    def _apply(self, now: Moment, calls: list[Any]) -> list[Moment]:
        moments = [now]
        for call in calls:
            moments.append(self._session.apply(moments[-1], call))
        if self._history:
            self._history.extend(calls, moments[1:])
        return moments

    def _move(self, now: Moment, dt: Any, to: Any, inputs: dict[str, Any]) -> tuple[Moment, None]:
        if to is not None:
            to = self._seconds(to, "to")
            dt = elapsed(now.t, to)
        else:
            dt = now.step or 1.0 if dt is None else dt
            to = now.t + dt
        if dt < 0:
            raise DataError(
                f"time cannot run backwards, from {now.t:g} to {to:g}: for a late reading use update(t=) and rewind="
            )
        return self._apply(now, [Move(to, dt, inputs)])[-1], None

    def _read(
        self, now: Moment, values: Any, sensor: str | None, t: Instant | None, inputs: dict[str, Any]
    ) -> tuple[Moment, Any]:
        reading = self._session.reading(now, values, sensor, inputs)
        t = now.t if t is None else self._seconds(t, "t")
        if (dt := elapsed(now.t, t)) < 0:
            before, after = self._past(t, "the reading").insert(t, reading)
        else:
            first = {name: x for name, x in reading.inputs.items() if name not in now.held}
            calls: list[Move | Reading] = [Move(t, dt, first), reading] if dt else [reading]
            *_, before, after = self._apply(now, calls)
        arguments = self._session.sensor_arguments(before, reading.sensor, reading.inputs)
        origin = Origin(self._stepper, reading.sensor)
        return after, (reading, Innovation.of(origin, before.state, reading.values, arguments))

    def _past(self, t: float, what: str) -> History:
        rewind, late = self._history.rewind if self._history else 0, self._now.t - t
        if not self._history or (late > rewind and not same_time(t + rewind, self._now.t)):
            raise DataError(
                f"{what} is {late:g} s before the filter's time, and rewind is {rewind:g}: pass a longer rewind="
            )
        return self._history

    def at(self, t: Instant, **inputs: object) -> Any:
        """The belief at another time, without moving the filter: predicted, or smoothed as far back as `rewind`."""
        with self._lock:
            now, t = self._now.moment(), self._seconds(t, "t", look=True)
            if (dt := elapsed(now.t, t)) < 0:
                return self._past(t, "that time").smoothed(t)
            given = self._session.inputs(inputs)
            steps = max(1, round(dt / (now.step or 1.0))) if self._session.stepwise else 1
            for _ in range(steps):
                now = self._session.apply(now, Move(now.t + dt / steps, dt / steps, given))
            return self._stepper.belief(now.state)

    @property
    def mean(self) -> Any:
        """The estimate, in the form of the prior's mean."""
        read, example = self._read_mean, self._mean_example
        mean = read(self._now.state) if example is None else read(example, self._now.state)
        if type(mean) is not int:
            return mean
        state = self._now.bare(self._now.state)
        self._read_mean, self._mean_example = self._stepper.shortcut(state, "mean") or (refuse, None)
        return self._stepper.reported_mean(state)

    @property
    def belief(self) -> Any:
        readout, state = self._readout, self._now.state
        if readout is None or type(state) is not ndarray:
            state = self._now.bare(np.asarray(state) if type(state) is SharedState else state)
            self._readout = self._stepper.shortcut(state, "belief")
            return self._stepper.belief(state)
        belief = StateGaussian()
        belief._readout = readout
        belief._state = state
        return belief

    @property
    def t(self) -> Any:
        return self._clock.times(self._now.t)

    @property
    def modes(self) -> np.ndarray:
        """The chance of each mode of a `Switching` motion."""
        return self._stepper.modes(self._now.moment().state)

    @property
    def loglik(self) -> float:
        """The log-likelihood of all the readings so far."""
        return self._stepper.loglik(self._now.moment().state)

    def __getstate__(self) -> bytes:
        with self._lock:
            found: Any = object.__getstate__(self)
            attributes, slots = found if type(found) is tuple else (found, {})
            attributes = {name: x for name, x in attributes.items() if name not in _TRANSIENT}
            # A shortcut takes no lock, so the present is read in one piece.
            return pickling.dump_parts((attributes | {"_now": Present(self._now.moment())}, slots), self)

    def __setstate__(self, state: bytes) -> None:
        attributes, slots = pickling.load_parts(state, self)
        vars(self).update(attributes)
        for name, x in slots.items():
            object.__setattr__(self, name, x)
        self._reset()

    def __repr__(self) -> str:
        return f"Live(t={self.t}, {self.belief!r})"
