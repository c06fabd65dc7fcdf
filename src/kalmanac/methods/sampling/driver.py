"""Run a `SamplingFilter` over a timeline. Only summaries are kept; whole beliefs are replayed when asked for."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ...errors import DataError, ModelError
from ...model.model import Model
from ...model.space import Space
from ...timeline.arrays import first_where
from ...timeline.timeline import Timeline
from ..base import Estimate, Method, Run, Task, breakdown
from .filter import SamplingFilter, require_memory
from .mapped import HERE

KEPT = 1 << 28  # bytes of beliefs that are worth keeping, to save computing them again


class SamplingMethod(Method):
    """A subclass writes `stepper`, which returns a `SamplingFilter`."""

    def stepper(self, model: Model, gate: float | None) -> SamplingFilter:
        raise NotImplementedError

    def prepare(self, model: Model, timeline: Timeline, gate: float | None) -> Run:
        return SamplingRun(self.stepper(model, gate), timeline)


class Row(NamedTuple):
    arguments: dict[str, Any] | None  # of the move that led here, if there was one
    predicted: Any
    filtered: Any


class Finals(list[Any]):
    """The last filtered state of each series."""


def _plain(arguments: dict[str, Any], names: tuple[str, ...]) -> dict[str, Any]:
    given = ((name, arguments[name]) for name in names if name in arguments)
    return {name: float(x) if isinstance(x, float) else np.ascontiguousarray(x) for name, x in given}


class SamplingRun(Run):
    def __init__(self, stepper: SamplingFilter, timeline: Timeline) -> None:
        self.stepper, self.model = stepper, stepper.model
        self.first = getattr(timeline, "first", 0)  # a chunk of a larger run keeps its series' random streams
        for name, feed in timeline.feeds.items():
            if first := first_where(np.isfinite, feed.values):
                s, r, _ = first
                row = r if feed.bounds is None else int(np.searchsorted(feed.bounds, r, "right")) - 1
                timeline.require_sizes(name, stepper.reading_space(name, self._asked(timeline, s, row, name, r)))

    def _asked(self, timeline: Timeline, s: int, k: int, sensor: str | None, reading: int) -> dict[str, Any]:
        if not (names := self.model.sensor_signatures[sensor].names):
            return {}
        now = timeline.t.item(s % len(timeline.t), k)
        return _plain(timeline.arguments(names, s, k, timeline.feeds[sensor], reading) | {"t": now}, names)

    def forward(self, timeline: Timeline, s: int, state: Any, rows: range, watch: Any = None) -> Iterator[Row]:
        """From the filtered state before the first of `rows`. `watch` sees each reading before it is applied."""
        stepper, t, names = self.stepper, timeline.t[s % len(timeline.t)], self.model.motion_signature.names
        for k in rows:
            before, arguments = t.item(k - 1) if k else timeline.start.item(s % len(timeline.start)), None
            try:
                if self.model.motion is not None and (now := t.item(k)) > before:
                    clock = {"t": before, "dt": now - before}
                    arguments = _plain(timeline.arguments(names, s, max(k - 1, 0)) | clock, names)
                    require_finite(arguments)
                    state = stepper.predict(state, arguments)
                predicted = state
                for name, feed in timeline.feeds.items():
                    for r in feed.span(k):
                        reading, asked = feed.values[s, r], self._asked(timeline, s, k, name, r)
                        if watch:
                            watch(name, stepper.innovation(state, name, reading, asked))
                        if not all(map(math.isnan, reading.flat)):
                            state = stepper.update(state, name, reading, asked)
            except (ModelError, DataError) as error:
                error.args = (str(error).replace(HERE, f"at {timeline.place(k, s)}"),)
                raise
            yield Row(arguments, predicted, state)

    def states(self, timeline: Timeline, s: int, start: Any, task: Task, ends: list[Any]) -> Iterator[tuple[int, Any]]:
        """Each row and its state: the smoother's come last first. The last filtered state is added to `ends`."""
        stepper, rows = self.stepper, timeline.rows
        if task != "smooth":
            for k, row in enumerate(self.forward(timeline, s, start, range(rows))):
                ends += [row.filtered] * (k == rows - 1)
                yield k, row.predicted if task == "predicted" else row.filtered
            return
        # Beyond KEPT, only the first state of each stretch is stored, so memory grows as the root of the rows.
        shortest, size = math.isqrt(rows) + 1, stepper.size(start)
        require_memory((2 * min(shortest, rows) + rows // shortest) * size, "the smoother's stored beliefs")
        found: list[Row] = []
        stretches, low, held = [], 0, 0
        for k, row in enumerate(self.forward(timeline, s, start, range(rows))):
            if held >= KEPT and len(found) >= shortest:  # a state may be far larger than the first
                stretches.append((range(low, k), start))
                start, low, held = found[-1].filtered, k, 0
                found.clear()
            found.append(row)
            held += stepper.size(row.predicted) + stepper.size(row.filtered)
        stretches.append((range(low, rows), start))
        start = found[-1].filtered
        ends.append(start)
        later, following = stepper.last_smoothed(start), None
        for span, start in reversed(stretches):
            found = found or list(self.forward(timeline, s, start, span))
            for k in reversed(span):
                row = found.pop()
                if following is not None and following.arguments is not None:
                    later = stepper.smoothed(row.filtered, following.arguments, following.predicted, later)
                following = row
                yield k, later

    def start(self, s: int, after: Estimate | None) -> Any:
        if after is None:
            return self.stepper.start(self.first + s)
        return after.final[s] if isinstance(after.final, Finals) else after.final

    def estimate(self, timeline: Timeline, task: Task, after: Estimate | None = None) -> Estimate:
        space, shape, ends = self.stepper.space, (timeline.series, timeline.rows), Finals()
        mean, var, cov = np.empty((*shape, space.size)), np.empty((*shape, space.dims)), None
        extras: dict[str, np.ndarray] = {}
        loglik = np.empty(timeline.series)
        for s in range(timeline.series):
            for k, state in self.states(timeline, s, self.start(s, after), task, ends):
                mean[s, k], var[s, k], matrix, more = self.stepper.summary(state)
                if matrix is not None:
                    cov = np.empty((*shape, space.dims, space.dims)) if cov is None else cov
                    cov[s, k] = matrix
                for name, value in more.items():
                    if name not in extras:
                        extras[name] = np.empty(shape)
                    extras[name][s, k] = value
            loglik[s] = self.stepper.loglik(ends[-1])
            if timeline.series * self.stepper.size(ends[-1]) > KEPT and timeline.series > 1:
                ends.clear()
        self.stepper.remarks(extras, timeline.place)
        return Replayed(Replay(self, timeline, task, after), mean, var, cov, loglik, ends or None, **extras)

    def innovations(
        self, timeline: Timeline, gain: bool = False
    ) -> dict[str | None, tuple[Space, dict[str, np.ndarray]]]:
        found: dict[str | None, list[Any]] = {name: [] for name in timeline.feeds}
        for s in range(timeline.series):
            watch = lambda name, innovation: found[name].append(innovation)
            for _ in self.forward(timeline, s, self.stepper.start(self.first + s), range(timeline.rows), watch):
                pass
        return {name: _gathered(each, timeline.series) for name, each in found.items() if each}

    def forecast(self, states: Estimate, t: np.ndarray, inputs: dict[str, np.ndarray]) -> dict[str | None, Estimate]:
        assert isinstance(states, Replayed)
        found, shape = {}, states.mean.shape[:2]
        for name, feed in states.replay.timeline.feeds.items():
            asked, each = self.model.sensor_signatures[name], []
            if missing := [key for key in asked.required if key not in inputs and key != "t"]:
                raise DataError(f"the sensor asks for {missing[0]!r}: pass it as inputs, with one row for each time")
            for s, k in np.ndindex(shape):
                arguments = _plain({key: x[s % len(x), k] for key, x in (inputs | {"t": t}).items()}, asked.names)
                each.append(
                    self.stepper.innovation(states.state(s, k), name, np.full(feed.values.shape[2], np.nan), arguments)
                )
            space, parts = _gathered(each, shape[0])
            found[name] = Estimate(space, parts["expected"], parts["cov"])
        return found

    def sample(self, timeline: Timeline, count: int, rng: Any) -> np.ndarray:
        paths, rng = (
            np.empty((timeline.series, count, timeline.rows, self.stepper.space.size)),
            np.random.default_rng(rng),
        )
        for s in range(timeline.series):
            chosen = None
            for k, state in self.states(timeline, s, self.stepper.start(self.first + s), "smooth", []):
                members = self.stepper.members(state)
                chosen = rng.choice(len(members), count, replace=count > len(members)) if chosen is None else chosen
                paths[s, :, k] = members[chosen]
        return paths


def require_finite(arguments: dict[str, Any]) -> None:
    """A NaN input could hide behind an `if` in the motion."""
    if not all(math.isfinite(x) if type(x) is float else np.isfinite(x).all() for x in arguments.values()):
        raise breakdown("motion", HERE, arguments)


def _gathered(innovations: list[Any], series: int) -> tuple[Space, dict[str, np.ndarray]]:
    stacked = {key: np.array([parts[key] for _, parts in innovations]) for key in innovations[0][1]}
    space, first = innovations[0]  # its type may explain a part that is left out
    return space, type(first)({key: x.reshape(series, -1, *x.shape[1:]) for key, x in stacked.items()})


class Replay:
    """The states of a finished run, computed again. One series' are kept if they are small, or else its place."""

    def __init__(self, run: SamplingRun, timeline: Timeline, task: Task, after: Estimate | None) -> None:
        self.run, self.timeline, self.task, self.after = run, timeline, task, after
        self.series, self.kept, self.rest = -1, dict[int, Any](), iter(list[tuple[int, Any]]())

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"series": -1, "kept": {}, "rest": None}

    def order(self) -> range:
        """The order of rows in which they cost least."""
        return range(self.timeline.rows)[:: -1 if self.task == "smooth" else 1]

    def state(self, series: int, row: int) -> Any:
        while series != self.series or row not in self.kept:
            step = next(self.rest, None) if series == self.series else None
            if step is None:
                self.series, self.kept = series, {}
                self.rest = self.run.states(self.timeline, series, self.run.start(series, self.after), self.task, [])
            elif self.timeline.rows * self.run.stepper.size(step[1]) > KEPT:
                self.kept = dict([step])
            else:
                self.kept[step[0]] = step[1]
        return self.kept[row]


class Replayed(Estimate):
    """`rows`, (S or 1, K), are the rows of the run that this estimate has, if not all."""

    def __init__(self, replay: Replay, mean: Any, var: Any, cov: Any, loglik: Any, final: Any, **extras: Any) -> None:
        super().__init__(replay.run.stepper.space, mean, cov, loglik, final, **extras)
        self.replay, self.var = replay, var
        self.rows: np.ndarray | None = None

    def state(self, series: int, row: int) -> Any:
        row = row if self.rows is None else int(self.rows[series % len(self.rows), row])
        if self.final and self.replay.task != "predicted" and row == self.replay.timeline.rows - 1:
            return self.final[series]
        return self.replay.state(series, row)

    def belief(self, series: int, row: int) -> Any:
        return self.replay.run.stepper.belief(self.state(series, row))

    def _of_each(self, read: Any, *shape: int) -> np.ndarray:
        found = np.empty((*self.mean.shape[:2], *shape))
        for s in range(len(found)):
            for k in self.replay.order() if self.rows is None else range(found.shape[1]):
                found[s, k] = np.reshape(read(self.belief(s, k)), shape)
        return found

    @cached_property
    def cov(self) -> np.ndarray:
        require_memory(8.0 * self.var.size * self.space.dims, "the covariances (read var or std, which are there)")
        return self._of_each(lambda belief: belief.cov, self.space.dims, self.space.dims)

    def interval(self, p: float) -> tuple[np.ndarray, np.ndarray]:
        bounds = self._of_each(lambda belief: belief.interval(p), 2, self.space.size)
        return bounds[:, :, 0], bounds[:, :, 1]

    def at_rows(self, rows: np.ndarray) -> Estimate:
        index = np.arange(len(self.mean))[:, None], rows
        cov, extras = vars(self).get("cov"), {name: x[index] for name, x in self.extras.items()}
        some = Replayed(
            self.replay,
            self.mean[index],
            self.var[index],
            None if cov is None else cov[index],
            self.loglik,
            self.final,
            **extras,
        )
        some.rows = rows
        return some
