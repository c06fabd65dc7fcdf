"""A watched filter over a whole timeline. It runs compiled from one stop to the next."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from ...engine.driver import Outputs, Scan, Stretch
from ...engine.failure import MOTION, Failure
from ...errors import ModelError
from ...timeline.excerpt import Place, end_of, excerpt, one_series, place_of
from ...timeline.timeline import Timeline
from ..kalman import report
from ..kalman.filter import KalmanFilter
from ..kalman.trial import TrialScan
from .forks import RECENT
from .looks import IS_MUTED, MOVES_LEFT
from .rivals import cover, may_have_rivals
from .watch import FILTERED, Alarm, WatchedFilter
from .window import MOST_READINGS, Window, is_open


class WatchedScan(TrialScan):
    filter: WatchedFilter
    is_sketch = False  # see `Window`

    def __init__(self, filter: KalmanFilter, timeline: Timeline, task: str, starts: np.ndarray | None = None) -> None:
        super().__init__(WatchedFilter(filter), timeline, task, starts)
        self.plain = filter
        self.contested: set[int] = set()  # the series that had rival paths when a window ended
        self.forked: dict[int, slice] = {}  # the rows in which a series may fork
        self.has_windows = False

    def run(self, outputs: Outputs = ()) -> None:
        if self.task in report.TASKS:
            outputs = [np.empty((self.count, self.timeline.rows, self.filter.space.size)), *outputs]
        super().run(outputs)

    def begin(self, block: slice) -> np.ndarray:
        states = super().begin(block)
        states[:, self.filter.layout.watch] = 0.0  # a window that another run left open has lost its readings
        return states

    def forward(self, block: slice, states: np.ndarray, outputs: Outputs) -> None:
        """Many series go side by side. A block that stops is halved, down to the series that share their lanes."""
        if self.count == 1:
            self._run_series(0, self, states, outputs)
            return
        start = states.copy()
        try:
            super().forward(block, states, outputs)
        except Alarm:
            states[:] = start
            if half := len(states) // (2 * self.kernels.lanes) * self.kernels.lanes:
                for part in (slice(0, half), slice(half, len(states))):
                    own = slice(block.start + part.start, block.start + part.stop)
                    self.forward(own, states[part], [x[part] for x in outputs])
                return
            for i, series in enumerate(range(block.start, block.stop)):
                whole = one_series(self.timeline, series)
                alone = Scan(self.filter, whole, self.task, None if self.starts is None else start[i : i + 1])
                self._run_series(series, alone, states[i : i + 1], [x[i : i + 1] for x in outputs])

    def _run_series(self, series: int, scan: Scan, states: np.ndarray, outputs: Outputs) -> None:
        run, start = SeriesRun(self, scan, states, outputs, self.is_sketch), states.copy()
        try:
            run.run()
        except ModelError:
            if run.window is None or not self.is_sketch:
                raise
            states[:] = start  # the sketch may only have strayed to where the model fails
            (run := SeriesRun(self, scan, states, outputs, False)).run()
        if run.is_contested:
            self.contested.add(series)
        if run.forked:
            self.forked[series] = run.forked


class SketchScan(WatchedScan):
    """The filter as a first guess for the smoother."""

    is_sketch = True


class SeriesRun:
    """One series of a `parent` scan, of which `scan` is a scan on its own. It gives its `WindowReadings`."""

    def __init__(self, parent: WatchedScan, scan: Scan, states: np.ndarray, outputs: Outputs, is_sketch: bool) -> None:
        self.parent, self.scan, self.states, self.outputs = parent, scan, states, outputs
        self.is_sketch = is_sketch
        self.filter, self.layout, self.timeline = parent.filter, parent.filter.layout, scan.timeline
        self.by_row = list(self.filter.row_outputs(scan.task))
        self.window: Window | None = None
        self.uncovered = range(0)  # rows whose spread is still to be widened for the window's rivals
        self.was_contested = False  # whether an earlier window ended with rivals
        self.forked: slice | None = None
        self.opened = self.stopped = self.following = Place(0)
        self.sensor: str | None = None

    @property
    def is_contested(self) -> bool:
        """Whether the smoother should seek rivals to its own path, as it does if a short series has had no scouts."""
        if self.was_contested or self.window is None or self.window.rivals:
            return self.window is not None
        is_unseen = self.is_sketch and not self.window.is_scouted and self.timeline.rows <= MOST_READINGS
        return is_unseen and may_have_rivals(self.filter, self.window.prior)

    def run(self) -> None:
        scan, low = self.scan, 0
        while low < self.timeline.rows:
            try:
                for stretch in scan.stretches(self.states, first=low):
                    scan.call(scan.task, slice(0, 1), self.states, stretch, self.outputs)
                break
            except Alarm as alarm:
                place = _place_of(scan, alarm.failure)
                is_written = scan.task == "predicted" and place.taken is not None  # before the row's readings
                self._cover_rivals(place.row + is_written)
                low = self._answer(place, alarm.failure)
                self.uncovered = self._rows_of_window(place.row)[is_written:]
        self._cover_rivals(self.timeline.rows)

    def _rows_of_window(self, first: int) -> range:
        """Those from this one on that are in an open window with serious rivals, unless a stop comes first."""
        if self.window is None or self.window.departures is None or not is_open(self.layout, self.states[0]):
            return range(0)
        left = int(self.states[0, self.layout.watch][MOVES_LEFT])
        moves = self._moves[self._moves.searchsorted(first, "right") :]
        return range(first, moves[left] if self.filter.motions and left < len(moves) else self.timeline.rows)

    @cached_property
    def _moves(self) -> np.ndarray:
        """The rows that are moved into."""
        return 1 + np.flatnonzero(np.diff(self.timeline.t[0]) > 0)

    def _cover_rivals(self, end: int) -> None:
        if self.uncovered and self.scan.task in ("filter", "predicted"):
            assert self.window is not None and self.window.departures is not None
            rows = slice(self.uncovered.start, min(end, self.uncovered.stop))
            cover(
                {name: x[0, rows] for name, x in zip(self.by_row, self.outputs, strict=False)}, self.window.departures
            )

    def whole(self) -> tuple[KalmanFilter, Timeline, np.ndarray]:
        part = excerpt(self.timeline, 0, self.opened, self.following)
        means = self.outputs[self.by_row.index(FILTERED if FILTERED in self.by_row else "mean")]
        return self.parent.plain, part, means[0, part.first_row : self.stopped.row]

    def last(self) -> tuple[KalmanFilter, Timeline]:
        return self.parent.plain, excerpt(self.timeline, 0, self.stopped, self.following)

    def _answer(self, place: Place, failure: Failure) -> int:
        """Deal with a stop, and with the rest of its row. Returns the row at which to go on."""
        state = self.states[0]
        while not self.parent.is_cancelled:
            if self.window is None or not is_open(self.layout, state):
                self.was_contested = self.is_contested
                self.window, self.opened = Window.open(self.layout, state, self.is_sketch), place
                self.parent.has_windows = True
            if place.taken is None:
                return place.row
            before, self.sensor = self.states.copy(), self.scan.lineup.names[failure.sensor]
            self.stopped, self.following = place, Place(place.row, place.taken + 1)
            self.window, is_taken = self.window.answer(self.layout, state, failure.cause, self)
            self._note_forks(place.row)
            if is_taken and FILTERED in self.by_row and not self.filter.constraints:  # the best guess for a smoother
                solved, first = self.window.path[1:-1], max(self.opened.row - (self.opened.taken is None), 0)
                self.outputs[0][0, first : first + len(solved)] = solved
            if is_taken and self.scan.task in report.TASKS:
                before[0, self.layout.watch][IS_MUTED] = 1.0
                self._part(before, place, self.following)
            if (stop := self._part(self.states, self.following if is_taken else place, end_of(place.row))) is None:
                return place.row + 1
            place, failure = stop
        return self.timeline.rows

    def _note_forks(self, row: int) -> None:
        """They reach from the first window that needed a swarm, until the last that did closes or needs none."""
        assert self.window is not None
        if self.window.has_swarmed:
            self.forked = slice(self.forked.start if self.forked else max(self.opened.row - RECENT, 0), None)
        is_over = not (self.window.has_swarmed and is_open(self.layout, self.states[0]))
        if is_over and self.forked and self.forked.stop is None and not self.window.rivals:
            self.forked = slice(self.forked.start, row + RECENT)

    def _part(self, states: np.ndarray, start: Place, stop: Place) -> tuple[Place, Failure] | None:
        """Take some of the readings of a row that has been moved into. Returns where it stopped, if it did."""
        part, task, found = excerpt(self.timeline, 0, start, stop), self.scan.task, None
        scan = Scan(self.filter, part, task)
        scan.kernels = self.scan.kernels
        outputs = [x[:, start.row : start.row + 1] for x in self.outputs[: len(self.by_row)]]
        if task == "predicted":  # which was written before the row's first reading
            outputs[1:] = [x.copy() for x in outputs[1:]]
        reports = scan.by_channel() if task in report.TASKS else []
        try:
            scan.call(task, slice(0, 1), states, Stretch(0, 1, self.filter.variant(states)), outputs + reports)
        except Alarm as alarm:
            found = Place(start.row, _place_of(scan, alarm.failure).taken), alarm.failure
        if reports:
            own, kept = scan.lineup.by_sensor(reports), self.scan.lineup.by_sensor(self.outputs[len(self.by_row) :])
            for name, (first, taken) in part.spans.items():
                kept[name][0, first + taken.start : first + taken.stop] = own[name][0, taken.start : taken.stop]
        return found


def _place_of(scan: Scan, failure: Failure) -> Place:
    if failure.sensor == MOTION:
        return Place(failure.index)
    lineup = scan.lineup
    return place_of(scan.timeline, lineup.names[failure.sensor], *lineup.locate(failure.sensor, failure.index))
