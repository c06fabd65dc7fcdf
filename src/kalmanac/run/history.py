"""The recent past of a live filter: enough to slot in a late reading, or to smooth with a fixed lag."""

import inspect
from bisect import bisect_right
from typing import Any

import numpy as np

from ..engine.estimate import Estimate
from ..engine.method import Gate, Method
from ..engine.run import Run
from ..errors import DataError
from ..model.model import signature
from ..timeline.clock import same_time
from ..timeline.timeline import Feed, Timeline
from .session import Moment, Move, Reading, Session


class History:
    """`calls[i]` leads from `moments[i]` to `moments[i + 1]`. The first moment is no later than `rewind` ago."""

    def __init__(self, session: Session, method: Method, gate: Gate, start: Moment, rewind: float) -> None:
        self.session, self.method, self.gate, self.rewind = session, method, gate, rewind
        self.moments, self.runs = [start], dict[Any, Run]()
        self.calls: list[Move | Reading] = []

    def extend(self, calls: list[Move | Reading], moments: list[Moment]) -> None:
        self.calls += calls
        self.moments += moments
        now = self.moments[-1].t
        stale = len(self.calls) // 4  # in batches, so that a call costs the same however long the window is
        while stale and (reach := self.moments[stale].t + self.rewind) < now and not same_time(reach, now):
            del self.calls[:stale], self.moments[:stale]
            stale = len(self.calls) // 4

    def _split(self, t: float) -> tuple[int, list[Move | Reading], list[Move | Reading]]:
        """The last moment at or before t, the move from it to t, and the calls from t on."""
        place = bisect_right(self.moments, t, key=lambda moment: t if same_time(moment.t, t) else moment.t) - 1
        if place < 0:
            raise DataError("that time is before t0, when the prior holds: start the filter earlier")
        start, (move, *later) = self.moments[place].t, self.calls[place:]
        assert isinstance(move, Move)
        if same_time(start, t):
            return place, [], [move, *later]
        return place, [Move(t, t - start, move.inputs)], [Move(move.to, move.to - t, {}), *later]

    def insert(self, t: float, reading: Reading) -> tuple[Moment, Moment]:
        """Replay with a reading at t. Returns the moment just before that reading, and the new present."""
        place, approach, later = self._split(t)
        calls, moments = [*approach, reading, *later], [self.moments[place]]
        for call in calls:
            moments.append(self.session.apply(moments[-1], call))
        self.calls[place:], self.moments[place:] = calls, moments
        return moments[len(approach)], moments[-1]

    def smoothed(self, t: float) -> Any:
        """The belief at t, given the readings since as well."""
        place, approach, later = self._split(t)
        session, first = self.session, self._before_doubts(place)
        start, calls = self.moments[first], [*self.calls[first:place], *approach]
        row = sum(isinstance(call, Move) for call in calls)
        if approach and session.stepwise:
            raise DataError("that time is between two steps of a motion that takes neither dt nor t")
        times, held, leaving = [start.t], start.held, []
        readings: dict[str | None, list[tuple[int, Any, dict[str, Any]]]] = {}
        for call in (*calls, *later):
            if isinstance(call, Reading):
                arguments = session.sensor_arguments(start._replace(held=held), call.sensor, call.inputs)
                readings.setdefault(call.sensor, []).append((len(times) - 1, call.values, arguments))
            held = held | {name: x for name, x in call.inputs.items() if name in session.motion_inputs}
            if isinstance(call, Move):
                times.append(call.to)
                leaving.append(held)
        feeds = {}
        for name in filter(readings.__contains__, session.sensors):
            rows, values, arguments = zip(*readings[name], strict=True)
            bounds = np.searchsorted(rows, np.arange(len(times) + 1)).astype(np.int64)
            feeds[name] = Feed(
                np.reshape(values, (1, len(rows), -1)), bounds, _stacked(arguments, session.model.sensors[name])
            )
        timeline = Timeline(
            np.array([times]), np.array(times[:1]), _stacked([*leaving, held], session.model.motion), feeds
        )
        key = tuple(timeline.inputs), *((name, *feed.inputs) for name, feed in feeds.items())
        if key not in self.runs:
            self.runs[key] = self.method.run(session.stepper.traced, timeline, self.gate)
        after = Estimate(session.model.prior.space, np.empty(0), None, final=start.state)
        belief = self.runs[key].estimate(timeline, "smooth", after).belief(0, row)
        if session.stepper.is_doubting(start.state):  # since before the history begins, so the run saw only one path
            return session.stepper.with_rivals(belief, self.moments[-1].state)
        return belief

    def _before_doubts(self, place: int) -> int:
        """The moment to smooth from: doubted readings just before `place` may yet prove to be a jump."""
        stepper = self.session.stepper
        while place and stepper.is_doubting(self.moments[place].state):
            place -= 1
        return place

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"runs": {}}


def _stacked(rows: Any, function: Any) -> dict[str, np.ndarray]:
    """Inputs by name. A call that left one out had the function's default."""
    stacked = {}
    for name, example in {name: x for row in rows for name, x in row.items() if name != "t"}.items():
        filler = np.full(np.shape(example), np.nan)
        if any(name not in row for row in rows) and name not in signature(function, "a function").required:
            filler[...] = inspect.signature(function).parameters[name].default
        stacked[name] = np.array([[row.get(name, filler) for row in rows]])
    return stacked
