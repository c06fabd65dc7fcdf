"""A filter that takes one call at a time."""

from __future__ import annotations

import math
import threading
from datetime import timedelta
from operator import itemgetter
from typing import Any

import numpy as np

from ..compiler import stateful
from ..errors import DataError, ModelError
from ..model.model import CLOCK, Model
from ..timeline.arrays import floats
from ..timeline.clock import Clock
from .history import History
from .innovations import Parts, Surprise
from .session import Moment, Move, Reading, Session, same_time
from .verbs import settings

_ARRAY, _NUMBER = np.ndarray, (float, int)


def _own(value: Any) -> Any:
    """A value as compiled code takes it, which the caller cannot change. What is unusual is left for the full path."""
    if type(value) is _ARRAY:
        return value.copy()
    if isinstance(value, (list, tuple)):
        try:
            return floats(value, "")
        except DataError:
            return value
    return float(value) if type(value) is int else value


class Innovation(Surprise):
    """How one reading differed from its prediction. It is worked out when first read."""

    __slots__ = ("_call", "_found")
    _call: tuple[Any, ...]

    def _parts(self, gain: bool = False) -> Parts:
        if not hasattr(self, "_found"):
            stepper, state, sensor, reading, arguments = self._call
            reading = np.frombuffer(reading).copy() if type(reading) is bytes else reading
            self._found = stepper.innovation(state, sensor, reading, arguments or {})
        return self._found

    def __repr__(self) -> str:
        return f"Innovation(residual={self.residual}, nis={self.nis:.3g}, accepted={self.accepted})"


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
        self._step: Any
        self._state, self._t, self._held, self._step = start
        self._history = History(self._session, method, gate, start, float(rewind)) if rewind else None
        self._reset()

    def _reset(self) -> None:
        # Shortcuts straight to compiled code. Such code refuses what it is unsure of, which then takes the full path.
        self._quick_predict: Any = None
        self._quick_mean: Any = None
        self._quick_updates: dict[str | None, Any] = {}
        self._lock = threading.RLock()

    def predict(self, dt: Any = None, *, to: Any = None, **inputs: Any) -> None:
        """Move on by one step, by `dt`, or `to` a time. Inputs hold until they are given again."""
        if self._quick_predict and (to is None or dt is None):
            state, t, held = self._state, self._t, self._held | inputs
            for name in inputs:
                if type(inputs[name]) is not float:
                    held[name] = _own(inputs[name])
            span: Any = dt if to is None else isinstance(to, _NUMBER) and self._clock.origin is None and to - t
            span = (self._step or 1.0) if span is None else float(span) if type(span) is int else span
            if type(new := self._quickly(span, held)) is not int:
                end = t + span if to is None else float(to)
                if self._history:
                    move = Move(end, span, {name: held[name] for name in inputs})
                    if self._logged(state, [move], [Moment(new, end, held, self._step)]):
                        return
                elif self._state is state:
                    self._state, self._t, self._held = new, end, held
                    return
        self._commit(self._move, dt, to, inputs)
        quick = self._quicken_predict()
        if quick and not quick[2] and self._bare("predict"):
            self.predict = stateful.stepping(self, self.predict, quick[0], quick[1], self._step)  # type: ignore[method-assign]

    def update(self, reading: Any, sensor: str | None = None, *, t: Any = None, **inputs: Any) -> Innovation:
        """Take in a reading, first predicting to its time `t` if that is given. NaN or None is missing."""
        innovation = Innovation()
        if sensor in self._quick_updates and (t is None or (isinstance(t, _NUMBER) and self._clock.origin is None)):
            kernel, constants, names, name, missing = self._quick_updates[sensor]
            start = state = self._state
            before, values = self._t, missing if reading is None else _own(reading)
            now = before if t is None else float(t)
            if now != before:
                state = self._quickly(now - before, self._held)
            if names or inputs:
                given: Any = self._own_arguments(names, inputs, now)
                new = -1 if given is None else kernel(constants, state, values, *given.values())
            else:
                given, new = {}, kernel(constants, state, values)
            if type(new) is not int:
                innovation._call = self._stepper, state, name, values, given
                if self._history:
                    calls: list[Move | Reading] = [Reading(name, values, {key: given[key] for key in inputs})]
                    moments = [Moment(new, now, self._held, self._step)]
                    if state is not start:
                        calls.insert(0, Move(now, now - before, {}))
                        moments.insert(0, Moment(state, now, self._held, self._step))
                    if self._logged(start, calls, moments):
                        return innovation
                elif self._state is start:
                    self._state, self._t = new, now
                    return innovation
        innovation._call = call = self._commit(self._read, reading, sensor, t, inputs)
        self._quicken_predict()
        if quick := self._stepper.shortcut(self._state, "update", call[2]):
            self._quick_updates[sensor] = *quick, call[2], call[3] * math.nan
            if call[2] is None and not quick[2] and t is None and self._bare("update"):
                bound: Any = *quick[:2], np.size(call[3]) * np.ndim(call[3]), self._stepper, Innovation
                self.update = stateful.reading(self, self.update, *bound)  # type: ignore[method-assign]
        return innovation

    def _bare(self, name: str) -> bool:
        """Whether a method may give way to a built-in one: it is still this class's own, and keeps no history."""
        return not self._history and getattr(getattr(self, name), "__func__", None) is getattr(Live, name)

    def _logged(self, start: Any, calls: list[Move | Reading], moments: list[Moment]) -> bool:
        """Add quick calls to the history, and make their outcome the present, unless another thread came between."""
        assert self._history
        with self._lock:
            if self._state is not start:
                return False
            self._history.extend(calls, moments)
            self._state, self._t, self._held, _ = moments[-1]
            return True

    def _quickly(self, dt: Any, held: dict[str, Any]) -> Any:
        """The state after a step that is plainly in order and brings no new input, or else an integer."""
        t, step = self._t, self._step
        if not (self._quick_predict and isinstance(dt, float) and 1e-12 * abs(t) < dt < math.inf):
            return -1
        kernel, constants, pick, count = self._quick_predict
        if (step and dt != step) or len(held) != count:
            return -1
        return kernel(*pick((constants, self._state, t, dt, *held.values())))

    def _own_arguments(self, names: tuple[str, ...], inputs: dict[str, Any], t: float) -> dict[str, Any] | None:
        """A sensor's arguments, if the call gave just those, and none of them is to be held for the motion."""
        if len(inputs) != len(names) - ("t" in names) or not self._session.motion_inputs.isdisjoint(inputs):
            return None
        return {name: t if name == "t" else _own(inputs.get(name)) for name in names}

    def _quicken_predict(self) -> Any:
        """Set up the motion's shortcut, and return it as the stepper gave it."""
        quick = None if self._session.stepwise and not self._step else self._stepper.shortcut(self._state, "predict")
        order = [None, None, "t", "dt", *self._held]  # as `_quickly` lines them up, after the constants and the state
        if quick and {*quick[2], *CLOCK} != set(order[2:]):
            quick = None
        self._quick_predict = quick and (*quick[:2], itemgetter(0, 1, *map(order.index, quick[2])), len(self._held))
        return quick

    def _seconds(self, time: Any, name: str, look: bool = False) -> float:
        """Only to `look` at a time does not start the clock."""
        seconds = (Clock() if look and not self._clock.started else self._clock).seconds(time, name)
        if seconds.ndim:
            raise DataError(f"{name} must be one time, not an array of shape {seconds.shape}")
        return float(seconds)

    def _commit(self, work: Any, *arguments: Any) -> Any:
        """Do the work from the present moment, and make its outcome the present unless another thread came between."""
        with self._lock:
            while True:
                state, fresh = self._state, not self._clock.started
                try:
                    after, result = work(Moment(state, self._t, self._held, self._step), *arguments)
                except BaseException:
                    self._clock = Clock() if fresh else self._clock
                    raise
                if self._state is state:
                    self._clock.started = True
                    self._state, self._t, self._held, self._step = after
                    return result

    def _apply(self, now: Moment, calls: list[Any]) -> list[Moment]:
        moments = [now]
        for call in calls:
            moments.append(self._session.apply(moments[-1], call))
        if self._history:
            self._history.extend(calls, moments[1:])
        return moments

    def _move(self, now: Moment, dt: Any, to: Any, inputs: dict[str, Any]) -> tuple[Moment, None]:
        if dt is not None and to is not None:
            raise DataError("give dt or to, not both")
        if to is not None:
            to = self._seconds(to, "to")
            dt = 0.0 if same_time(to, now.t) else to - now.t
        else:
            dt = now.step or 1.0 if dt is None else Clock().seconds(dt, "dt")
            if np.ndim(dt):
                raise DataError(f"dt must be one number, not an array of shape {np.shape(dt)}")
            dt, to = float(dt), now.t + float(dt)
        if dt < 0:
            raise DataError(
                f"time cannot run backwards, from {now.t:g} to {to:g}: for a late reading use update(t=) and rewind="
            )
        return self._apply(now, [Move(to, dt, self._session.inputs(inputs))])[-1], None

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
        return after, (self._stepper, before.state, reading.sensor, reading.values, arguments)

    def _past(self, t: float, what: str) -> History:
        rewind, late = self._history.rewind if self._history else 0, self._t - t
        if not self._history or (late > rewind and not same_time(t + rewind, self._t)):
            raise DataError(
                f"{what} is {late:g} s before the filter's time, and rewind is {rewind:g}: pass a longer rewind="
            )
        return self._history

    def at(self, t: Any, **inputs: Any) -> Any:
        """The belief at another time, without moving the filter: predicted, or smoothed as far back as `rewind`."""
        with self._lock:
            now, t = Moment(self._state, self._t, self._held, self._step), self._seconds(t, "t", look=True)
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
            return quick(self._state)
        if quick is None:
            self._quick_mean = self._stepper.shortcut(self._state, "mean") or False
        return self._session.model.prior.space.report(self._stepper.mean(self._state))

    @property
    def belief(self) -> Any:
        return self._stepper.belief(self._state)

    @property
    def t(self) -> Any:
        return self._clock.times(self._t)

    @property
    def modes(self) -> np.ndarray:
        """The chance of each mode of a `Switching` motion."""
        return self._stepper.modes(self._state)

    @property
    def loglik(self) -> float:
        """The log-likelihood of all the readings so far."""
        return self._stepper.loglik(self._state)

    def __getstate__(self) -> bytes:
        import cloudpickle

        with self._lock:
            return cloudpickle.dumps(
                {
                    name: x
                    for name, x in vars(self).items()
                    if not name.startswith(("_quick", "_lock", "predict", "update"))
                }
            )

    def __setstate__(self, state: bytes) -> None:
        import pickle

        vars(self).update(pickle.loads(state))
        self._reset()

    def __repr__(self) -> str:
        return f"Live(t={self.t}, {self.belief!r})"
