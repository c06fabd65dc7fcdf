"""Shortcuts for a filter that can rewind: each call that one takes is written into the history."""

import threading
from functools import partial
from typing import Any

from ..timeline.clock import elapsed, step_length
from .history import History
from .innovations import Innovation
from .session import Moment, Move, Present, Reading, input_value
from .shortcuts import Shortcuts


class RecordedShortcuts:
    """It stands in for `shortcuts`, and holds the filter's lock from each call until that is recorded."""

    def __init__(self, shortcuts: Shortcuts, present: Present, history: History, lock: "threading.RLock") -> None:
        self._shortcuts = shortcuts
        self._present = present
        self._history = history
        self._lock = lock
        self.learn = shortcuts.learn
        self.updates = {sensor: partial(self._update, sensor) for sensor in shortcuts.updates}

    def predict(self, dt: Any, to: Any, inputs: dict[str, Any]) -> bool | None:
        with self._lock:
            start = self._present.t
            dt = dt if dt is None else step_length(dt)
            if done := self._shortcuts.predict(dt, to, inputs):
                now = self._present.moment()
                if dt is None:
                    dt = (now.step or 1.0) if to is None else elapsed(start, now.t)
                self._history.extend([Move(now.t, dt, _values(inputs))], [now])
            return done

    def _update(self, sensor: str | None, reading: Any, t: Any, inputs: dict[str, Any]) -> Innovation | None:
        with self._lock:
            start, held = self._present.t, self._present.held
            if innovation := self._shortcuts.updates[sensor](reading, t, inputs):
                now = self._present.moment()
                moved, name, values = innovation._source()
                read = Reading(name, values, _values(inputs))
                if now.t == start:
                    self._history.extend([read], [now])
                else:
                    self._history.extend(
                        [Move(now.t, now.t - start, {}), read], [Moment(moved, now.t, held, now.step), now]
                    )
            return innovation


def _values(inputs: dict[str, Any]) -> dict[str, Any]:
    return inputs and {name: input_value(name, x) for name, x in inputs.items()}
