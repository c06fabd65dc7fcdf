"""A watched filter one call at a time. While a window is open, the state carries the calls since it opened."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ...engine.failure import MOTION
from ...engine.method import Gate
from ...engine.stepper import Given, Reading
from ...model.gaussian import Gaussian
from ...model.model import CLOCK
from ...model.space import Space
from ...model.spread import Spread
from ...timeline.timeline import Feed, Timeline
from ...tracing.expression import Examples
from ...tracing.function import TracedModel
from ..kalman.filter import KalmanFilter
from ..kalman.model import Approximation
from ..kalman.stepper import KalmanStepper, StateVector
from .looks import IS_MUTED
from .watch import Alarm, WatchedFilter
from .window import Window, is_open


class Call(NamedTuple):
    number: int  # of the sensor, or `MOTION`
    arguments: Given
    values: Reading  # for a move, the mean that it leaves


@dataclass(frozen=True, slots=True)
class Windowed:
    """States that follow from each other share a list of `calls`, of which each has the first `made`."""

    vector: np.ndarray
    window: Window
    calls: list[Call]
    made: int
    given: dict[int, tuple[str, ...]]  # the arguments of each function that has been called

    def __array__(self, dtype: object = None, copy: bool | None = None) -> np.ndarray:
        return self.vector.copy()

    def then(self, vector: np.ndarray, call: Call) -> Windowed:
        calls = self.calls if len(self.calls) == self.made else self.calls[: self.made]
        calls.append(call)
        if calls[self.made] is not call:  # another thread was first
            calls = [*calls[: self.made], call]
        given = self.given if call.number in self.given else self.given | {call.number: tuple(call.arguments)}
        return Windowed(vector, self.window, calls, self.made + 1, given)

    def suits(self, call: Call) -> bool:
        """A timeline cannot give a function an input in some calls, and leave it to its default in others."""
        return call.number not in self.given or self.given[call.number] == tuple(call.arguments)


State = StateVector | Windowed


def vector_of(state: State) -> StateVector:
    return state.vector if isinstance(state, Windowed) else state


def _watched(
    traced: TracedModel, method: Approximation, gate: Gate, motion: Examples | None, sensors: dict[str | None, Examples]
) -> KalmanFilter:
    return WatchedFilter(KalmanFilter(traced, method, gate, motion, sensors))


class WatchedStepper(KalmanStepper):
    def __init__(self, traced: TracedModel, method: Approximation, gate: Gate) -> None:
        self.method, self.gate = method, gate
        self.whole_filters: dict[tuple[Any, ...], KalmanFilter] = {}
        super().__init__(traced, partial(_watched, traced, method, gate))

    def predict(self, state: State, arguments: Given) -> State:
        return self._take(state, Call(MOTION, arguments, vector_of(state)[self.layout.mean]))

    def update(self, state: State, sensor: str | None, reading: Reading, arguments: Given) -> State:
        return self._take(state, Call(self.names.index(sensor), arguments, reading))

    def _plain(self, vector: StateVector, call: Call) -> StateVector:
        if call.number == MOTION:
            return self.call(MOTION, "predict", vector, call.arguments)
        return self.call(call.number, "update", vector, call.arguments, call.values)

    def _take(self, state: State, call: Call) -> State:
        if isinstance(state, Windowed) and not state.suits(call):
            state = state.vector.copy()
            state[self.layout.watch] = 0.0  # which closes the window
        try:
            after = self._plain(vector_of(state), call)
        except Alarm as alarm:
            vector = np.array(vector_of(state))
            columns = vector[self.layout.columns].reshape(self.layout.space.dims, -1)
            columns[:] = np.tril(columns, -1)  # a kernel never writes the rest, which the solver reads
            if not isinstance(state, Windowed):
                state = Windowed(vector, Window.open(self.layout, vector), [], 0, {})
            is_taken = False
            if call.number != MOTION:
                tape = CallTape(self, [*state.calls[: state.made], call])
                window, is_taken = state.window.answer(self.layout, vector, alarm.failure.cause, tape)
                state = replace(state, window=window)
            after = vector if is_taken else self._plain(vector, call)
        if not isinstance(state, Windowed):
            return after
        after = np.asarray(after)
        return state.then(after, call) if is_open(self.layout, after) else after

    def whole_filter(self, motion: Examples | None, sensors: dict[str | None, Examples]) -> KalmanFilter:
        examples = motion or {}, *sensors.values()
        key = motion is None, *sensors, *[(name, x.shape[2:]) for each in examples for name, x in each.items()]
        if key not in self.whole_filters:
            self.whole_filters[key] = KalmanFilter(self.traced, self.method, self.gate, motion, sensors)
        return self.whole_filters[key]

    def innovation(
        self, state: State, sensor: str | None, reading: Reading, arguments: Given
    ) -> tuple[Space, dict[str, np.ndarray]]:
        muted = np.array(vector_of(state))
        muted[self.layout.watch][IS_MUTED] = 1.0
        return super().innovation(muted, sensor, reading, arguments)

    def shown(self, state: State) -> np.ndarray:
        return super().shown(vector_of(state))

    def belief(self, state: State) -> Gaussian:
        return self.with_rivals(super().belief(vector_of(state)), state)

    def with_rivals(self, belief: Gaussian, state: State) -> Gaussian:
        if not isinstance(state, Windowed) or (departures := state.window.departures) is None:
            return belief
        columns, weights = belief.spread.triangle()
        spread = Spread(np.append(weights, np.ones(len(departures))), np.vstack([columns, departures]))
        return Gaussian.of(belief.space, belief.centre, spread)

    def mean(self, state: State) -> np.ndarray:
        return super().mean(vector_of(state))

    def loglik(self, state: State) -> float:
        return super().loglik(vector_of(state))

    def is_doubting(self, state: State) -> bool:
        """An open window's readings may yet be read another way."""
        return isinstance(state, Windowed) or super().is_doubting(state)

    def modes(self, state: State) -> np.ndarray:
        return super().modes(vector_of(state))

    def shortcut(self, state: State, task: str, sensor: str | None = None, arguments: Any = None) -> Any:
        if isinstance(state, Windowed) and task not in ("mean", "belief"):
            return None
        return super().shortcut(vector_of(state), task, sensor, arguments)


class CallTape:
    """A window's calls as a timeline, with a row to begin with and one after each move, or else at each new time."""

    def __init__(self, stepper: WatchedStepper, calls: list[Call]) -> None:
        self.stepper, self.calls, self.sensor = stepper, calls, stepper.names[calls[-1].number]

    def whole(self) -> tuple[KalmanFilter, Timeline, np.ndarray]:
        filter, timeline = self._timeline(self.calls)
        means = np.zeros((timeline.rows - 1, self.stepper.layout.space.size))  # what cannot move needs none
        for row, call in enumerate(call for call in self.calls if call.number == MOTION):
            means[row] = call.values
        return filter, timeline, means

    def last(self) -> tuple[KalmanFilter, Timeline]:
        return self._timeline(self.calls[-1:])

    def _timeline(self, calls: list[Call]) -> tuple[KalmanFilter, Timeline]:
        numbers = np.array([call.number for call in calls])
        moves = [call for call in calls if call.number == MOTION]
        if moves:
            rows = np.cumsum(numbers == MOTION) - (numbers == MOTION)  # at which each is made
            t = _times(calls, rows, moves)[None]
        else:
            t, rows = _instants(calls)
        feeds = {}
        for number, name in enumerate(self.stepper.names):
            if own := [call for call in calls if call.number == number]:
                values = np.array([call.values for call in own]).reshape(1, len(own), -1)
                bounds = np.searchsorted(rows[numbers == number], np.arange(t.shape[1] + 1))
                feeds[name] = Feed(values, bounds, _inputs(own))
        timeline = Timeline(t, t[:, 0], _inputs(moves + moves[-1:]), feeds)
        model = self.stepper.model
        motion = timeline.examples(model.motion_signature) if moves else None
        sensors = {name: timeline.examples(model.sensor_signatures[name], feed) for name, feed in feeds.items()}
        return self.stepper.whole_filter(motion, sensors), timeline


def _inputs(calls: list[Call]) -> dict[str, np.ndarray]:
    names = [name for name in calls[0].arguments if name not in CLOCK] if calls else []
    return {name: np.array([[call.arguments[name] for call in calls]]) for name in names}


def _instants(calls: list[Call]) -> tuple[np.ndarray, np.ndarray]:
    """With no move between them: the times that their sensors are given, (1, T), and the row of each call."""
    given = np.fmax.accumulate([call.arguments.get("t", np.nan) for call in calls])
    known = given[given == given]
    t, rows = np.unique(np.nan_to_num(given, nan=known[0] if len(known) else 0.0), return_inverse=True)
    return t[None], rows


def _times(calls: list[Call], rows: np.ndarray, moves: list[Call]) -> np.ndarray:
    """Of each row, as far as the model's functions can tell."""
    known = {row: call.arguments["t"] for row, call in zip(rows.tolist(), calls, strict=True) if "t" in call.arguments}
    elapsed = np.cumsum([0.0, *[move.arguments.get("dt", 1.0) for move in moves]])
    if not known:
        return elapsed
    return elapsed + np.interp(np.arange(len(elapsed)), list(known), np.array([*known.values()]) - elapsed[list(known)])
