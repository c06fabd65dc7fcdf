"""A filter that takes one call at a time."""

from __future__ import annotations

import math
import sys
import threading
from collections.abc import Callable
from datetime import timedelta
from types import BuiltinFunctionType
from typing import Any

import numpy as np

from ..errors import DataError, ModelError
from ..model.model import Model
from ..timeline.clock import Clock
from . import shortcuts
from .history import History
from .innovations import Innovation
from .session import Moment, Move, Reading, Session, reading_values, same_time
from .shortcuts import Present, Shortcut
from .verbs import settings

_MOST_BUILT_IN = 8  # forms of call that one built-in method tries in turn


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

    def __init__(self, model: Model, method: Any = None, gate: Any = None, t0: Any = None, rewind: Any = 0.0) -> None:
        if not isinstance(model, Model):
            raise ModelError(f"model must be a km.Model(prior, motion, sensor), not {model!r:.60}")
        if isinstance(rewind, timedelta | np.timedelta64):
            rewind = float(Clock().seconds(rewind, "rewind"))
        if not 0 <= rewind < math.inf:
            raise DataError(f"rewind is how many seconds late a reading may be: finite, and 0 or more, not {rewind!r}")
        method, gate = settings(method, gate)
        self._stepper, self._clock = method.stepper(model, gate), Clock()
        self._session = Session(model, self._stepper)
        start = Moment(self._stepper.start(), 0.0 if t0 is None else self._seconds(t0, "t0"), {}, None)
        self._now = Present(start)
        self._history = History(self._session, method, gate, start, float(rewind)) if rewind else None
        self._reset()

    def _reset(self) -> None:
        self._shortcuts: dict[tuple[Any, ...], Shortcut] = {}
        self._quick_mean: Any = None
        self._lock = threading.RLock()

    def predict(self, dt: Any = None, *, to: Any = None, **inputs: Any) -> None:
        """Move on by one step, by `dt`, or `to` a time. Inputs hold until they are given again."""
        if dt is not None and to is not None:
            raise DataError("give dt or to, not both")
        key = "predict", None, "dt" if dt is not None else "to" if to is not None else None, *inputs
        with self._lock:
            shortcut, now = self._shortcuts.get(key), self._now
            if shortcut and shortcut.bare and shortcut.run(dt, to, *inputs.values()) is None:
                return
            dt = dt if dt is None else Clock().single(dt, "dt", "number")
            inputs, start = self._session.inputs(inputs), now.t
            if shortcut and shortcut.run(dt, to if to is None else self._seconds(to, "to"), *inputs.values()) is None:
                if self._history:
                    span = dt if dt is not None else now.t - start if to is not None else now.step or 1.0
                    self._history.extend([Move(now.t, span, inputs)], [now.moment()])
                return
            self._commit(self._move, dt, to, inputs)
            self._learn(key, inputs, None)

    def update(self, reading: Any, sensor: str | None = None, *, t: Any = None, **inputs: Any) -> Innovation:
        """Take in a reading, first predicting to its time `t` if that is given. NaN or None is missing."""
        key = "update", sensor, None if t is None else "t", *inputs
        with self._lock:
            if (shortcut := self._shortcuts.get(key)) and (innovation := self._quickly(shortcut, reading, t, inputs)):
                return innovation
            innovation = Innovation()
            read, innovation._call = self._commit(self._read, reading, sensor, t, inputs)
            self._learn(key, read.inputs, read)
            return innovation

    def _quickly(self, shortcut: Shortcut, reading: Any, t: Any, inputs: dict[str, Any]) -> Innovation | None:
        """An update by its shortcut, unless that hands it back."""
        now, form, sensor = self._now, shortcut.form, shortcut.bound["name"]
        named = sensor if form.named else None
        if shortcut.bare and (innovation := shortcut.run(reading, named, t, *inputs.values())) is not NotImplemented:
            return innovation
        inputs = inputs and self._session.inputs(inputs, *inputs)
        values, t = reading_values(reading, shortcut.bound["space"], sensor), t if t is None else self._seconds(t, "t")
        start, held = now.t, now.held
        innovation = shortcut.run(values, named, t, *inputs.values())
        if innovation is NotImplemented:
            return None
        if self._history:
            calls: list[Move | Reading] = [Reading(sensor, values, inputs)]
            moments = [now.moment()]
            if now.t != start:
                calls.insert(0, Move(now.t, now.t - start, {}))
                moments.insert(0, Moment(innovation._call[1], now.t, held, now.step))
            self._history.extend(calls, moments)
        return innovation

    def _learn(self, key: tuple[Any, ...], inputs: dict[str, Any], read: Reading | None) -> None:
        """Give a shortcut to a form of call that has just worked."""
        method, sensor, time, *_ = key
        found = shortcuts.find(self._session, self._now, time, inputs, read, named=sensor is not None)
        if not found or (key in self._shortcuts and self._shortcuts[key].form == found[0]):
            return
        bare = not self._history and (time in (None, "dt") or self._clock.origin is None)
        self._shortcuts[key] = Shortcut(found[0], bare, **found[1])
        if bare and self._may_build_in(method):
            call: Callable[..., Any] = getattr(Live, method).__get__(self)
            usable = [each for (of, *_), each in self._shortcuts.items() if of == method and each.bare]
            for each in reversed(usable[:_MOST_BUILT_IN]):
                call = each.before(call)
            setattr(self, method, call)

    def _may_build_in(self, method: str) -> bool:
        """Whether shortcuts may stand in for the method: nobody has replaced it, and the GIL serves as their lock."""
        present = getattr(self, method)
        ours = isinstance(present, BuiltinFunctionType) or getattr(present, "__func__", None) is getattr(Live, method)
        return ours and getattr(sys, "_is_gil_enabled", lambda: True)()

    def _seconds(self, time: Any, name: str, look: bool = False) -> float:
        """Only to `look` at a time does not start the clock."""
        return (Clock() if look and not self._clock.started else self._clock).single(time, name)

    def _commit(self, work: Any, *arguments: Any) -> Any:
        """Do the work from the present moment, and make its outcome the present unless another thread came between."""
        while True:
            before, fresh = self._now.moment(), not self._clock.started
            try:
                after, result = work(before, *arguments)
            except BaseException:
                self._clock = Clock() if fresh else self._clock
                raise
            self._clock.started = True
            if self._now.advance(before, after):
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
            dt = 0.0 if same_time(to, now.t) else to - now.t
        else:
            dt = now.step or 1.0 if dt is None else dt
            to = now.t + dt
        if dt < 0:
            raise DataError(
                f"time cannot run backwards, from {now.t:g} to {to:g}: for a late reading use update(t=) and rewind="
            )
        return self._apply(now, [Move(to, dt, inputs)])[-1], None

    def _read(self, now: Moment, values: Any, sensor: str | None, t: Any, inputs: dict[str, Any]) -> tuple[Moment, Any]:
        reading = self._session.reading(now, values, sensor, inputs)
        t = now.t if t is None or same_time(t := self._seconds(t, "t"), now.t) else t
        if t < now.t:
            before, after = self._past(t, "the reading").insert(t, reading)
        else:
            first = {name: x for name, x in reading.inputs.items() if name not in now.held}
            calls: list[Move | Reading] = [Move(t, t - now.t, first), reading] if t > now.t else [reading]
            *_, before, after = self._apply(now, calls)
        arguments = self._session.sensor_arguments(before, reading.sensor, reading.inputs)
        return after, (reading, (self._stepper, before.state, reading.sensor, reading.values, arguments))

    def _past(self, t: float, what: str) -> History:
        rewind, late = self._history.rewind if self._history else 0, self._now.t - t
        if not self._history or (late > rewind and not same_time(t + rewind, self._now.t)):
            raise DataError(
                f"{what} is {late:g} s before the filter's time, and rewind is {rewind:g}: pass a longer rewind="
            )
        return self._history

    def at(self, t: Any, **inputs: Any) -> Any:
        """The belief at another time, without moving the filter: predicted, or smoothed as far back as `rewind`."""
        with self._lock:
            now, t = self._now.moment(), self._seconds(t, "t", look=True)
            if t < now.t and not same_time(t, now.t):
                return self._past(t, "that time").smoothed(t)
            dt, given = 0.0 if same_time(t, now.t) else t - now.t, self._session.inputs(inputs)
            steps = max(1, round(dt / (now.step or 1.0))) if self._session.stepwise else 1
            for _ in range(steps):
                now = self._session.apply(now, Move(now.t + dt / steps, dt / steps, given))
            return self._stepper.belief(now.state)

    @property
    def mean(self) -> Any:
        """The estimate, in the form of the prior's mean."""
        if quick := self._quick_mean:
            return quick(self._now.state)
        if quick is None:
            self._quick_mean = self._stepper.shortcut(self._now.state, "mean") or False
        return self._session.model.prior.space.report(self._stepper.mean(self._now.state))

    @property
    def belief(self) -> Any:
        return self._stepper.belief(self._now.state)

    @property
    def t(self) -> Any:
        return self._clock.times(self._now.t)

    @property
    def modes(self) -> np.ndarray:
        """The chance of each mode of a `Switching` motion."""
        return self._stepper.modes(self._now.state)

    @property
    def loglik(self) -> float:
        """The log-likelihood of all the readings so far."""
        return self._stepper.loglik(self._now.state)

    def __getstate__(self) -> bytes:
        import cloudpickle

        with self._lock:
            return cloudpickle.dumps(
                {
                    name: x
                    for name, x in vars(self).items()
                    if not name.startswith(("_shortcuts", "_quick", "_lock", "predict", "update"))
                }
            )

    def __setstate__(self, state: bytes) -> None:
        import pickle

        vars(self).update(pickle.loads(state))
        self._reset()

    def __repr__(self) -> str:
        return f"Live(t={self.t}, {self.belief!r})"
