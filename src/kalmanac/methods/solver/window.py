"""A filter's recent readings, and when they are solved again as a whole.

A window opens where the filter first bends. It is solved at 2, 4, 8… readings, sooner while the model still bends, and
at any reading that surprises. Each solution takes the filter's place. Rival paths are solved beside it until the
readings choose, and keep it open. `filter` and `Live` differ only in where they keep its readings.
"""

from __future__ import annotations

import math
import warnings
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from ...errors import AmbiguityWarning
from ...timeline.timeline import Timeline
from ...tracing.untraced import user_level
from ..kalman.filter import KalmanFilter
from ..kalman.layout import StateLayout
from .forks import RECENT
from .looks import GROSS, HASTE, IS_MUTED, LAST_BEND, MOST_DIMS, MOVES_LEFT, PERIOD, READINGS_LEFT, TOLERANCE, UNSEEN
from .resolve import FEWEST_PASSES, MOST_WORK, Solved, resolve
from .watch import BENT, FOLDED, MISSED, PINS

MOST_READINGS, MOST_CONTESTED = 512, 4096  # the second while there are rivals
SCOUTED, SCOUTED_IF_RESTLESS = 2, 128  # readings, up to which each solve, or each planned one, seeks rivals
TELLING = 16  # readings, from which one more does, since fewer are fitted in too many ways
WARY_GROWTH = 1.25  # from one planned solve to the next, while a rival may yet lose or a bend has only just passed
BENT_GROWTH = 1.125  # while it lasts
MOST_MOVES = 8192
OVERHEAD = 100  # rows that take as long as the Python round a pass
SETTLED = 3  # passes. A window that needs no more is all but linear, and skips its next solve
CREDIT = 200  # passes that surprises may take over each row, and over as many again at first
_UNDECIDED = (
    f"{MOST_CONTESTED:,} readings have not singled out one path: another, far away, fits them about as well, as a "
    "mirror image would. From here the filter follows one, and its std no longer covers the other. Give a prior that "
    "rules one out, add a sensor, or use Particles or a Grid"
)


class WindowReadings(Protocol):
    """Readings up to and including the one that stopped the filter."""

    sensor: str | None  # of that one

    def whole(self) -> tuple[KalmanFilter, Timeline, np.ndarray]:
        """The window's, with the filter's mean at each of its rows but the last."""

    def last(self) -> tuple[KalmanFilter, Timeline]:
        """That one alone."""


@dataclass(frozen=True)
class Window:
    """A sketch is only the smoother's first guess. Its rows need not be right, so it is not solved early for a bend."""

    prior: np.ndarray  # the filter's state where it opened
    path: np.ndarray  # its start, and its rows as far as they have been solved
    is_sketch: bool
    due: int = 2  # readings at the next planned solve
    spent: int = 0  # passes over a row, on credit
    rivals: tuple[np.ndarray, ...] = ()  # other paths that fit
    departures: np.ndarray | None = None  # which the belief that is shown must cover: see `rivals.Rivals`
    is_unsettled: bool = False  # see `Solved`
    is_restless: bool = False  # whether its last solve came before it was planned
    is_scouted: bool = False  # whether it has sought rivals with telling readings
    has_swarmed: bool = False  # in its last solve
    last_fork: float = -math.inf  # the readings at which a gross one was seen
    last_whole: int = 0  # the readings at the last solve that was not brief

    @staticmethod
    def open(layout: StateLayout, state: np.ndarray, is_sketch: bool = False) -> Window:
        """It sets the state's watch, in place."""
        watch = state[layout.watch]
        watch[MOVES_LEFT] = max(16, min(MOST_MOVES, MOST_WORK // (FEWEST_PASSES * layout.space.dims**2)))
        watch[READINGS_LEFT], watch[TOLERANCE] = 2, 1.0
        watch[HASTE], watch[LAST_BEND] = 0.0, UNSEEN * layout.is_diffuse(state)
        return Window(state.copy(), state[None, layout.mean].copy(), is_sketch)

    def answer(self, layout: StateLayout, state: np.ndarray, cause: int, tape: WindowReadings) -> tuple[Window, bool]:
        """Change the state in place. Returns whether the reading has been taken: if not, the filter will let it by.

        A solve is on credit unless it is planned, or early for a bend, or an update could throw an unknown anywhere.
        """
        watch, window, found = state[layout.watch], self, None
        readings = self.due - int(watch[READINGS_LEFT]) + 1
        is_planned = readings >= self.due
        is_wild = watch[LAST_BEND] > GROSS and layout.space.dims <= MOST_DIMS and layout.is_diffuse(self.prior)
        is_free = is_planned or is_wild or cause == PINS or watch[READINGS_LEFT] <= watch[HASTE]
        if self.is_sketch and readings >= MOST_READINGS and watch[TOLERANCE] == 1 and not self.rivals:
            pass  # the smoother will solve all of it
        elif is_free or (cause != BENT and self.spent <= CREDIT * (len(self.path) + CREDIT)):
            watch[TOLERANCE] = 1.0 if is_planned else watch[TOLERANCE]  # or a false minimum would excuse itself
            is_brief = self._is_brief(readings)
            seeks = not is_brief and (self._seeks_rivals(readings) or (cause == PINS and not self.is_sketch))
            window, found = self._solved(layout, state, tape, seeks, is_brief, cause == FOLDED)
            window = replace(
                window,
                is_scouted=self.is_scouted or (seeks and readings >= TELLING),
                last_fork=readings if found and found.is_forked else self.last_fork,
                last_whole=self.last_whole if is_brief else readings,
            )
            work = (len(window.path) + OVERHEAD) * (found.passes if found else FEWEST_PASSES)
            window = replace(window, is_restless=not is_planned, spent=self.spent + work * (not is_free))
            watch[TOLERANCE] = 1.0 if found is None or found.best.fits() else found.best.misfit
        elif cause in (MISSED, FOLDED) and watch[TOLERANCE] == 1:  # if nothing fits, no one reading is to blame
            found = resolve(*tape.last(), state.copy(), [np.tile(state[layout.mean], (2, 1))], state, tape.sensor)
        return window._planned(watch, readings, found, self.is_restless), found is not None

    def _is_forking(self, readings: int) -> bool:
        """If so, the next reading is solved too, since no look shows whether it forks."""
        return readings < self.last_fork + RECENT and not self.is_sketch

    def _is_brief(self, readings: int) -> bool:
        """Whether this solve comes only because of a fork."""
        return self._is_forking(readings - 1) and not self.is_unsettled and readings < WARY_GROWTH * self.last_whole

    def _seeks_rivals(self, readings: int) -> bool:
        is_planned, is_telling = readings >= self.due, TELLING <= readings <= MOST_READINGS and not self.is_scouted
        if self.is_sketch:
            return is_planned and is_telling
        if self.is_unsettled or readings <= SCOUTED:
            return readings <= MOST_READINGS
        return is_planned and (is_telling or (self.is_restless and readings <= SCOUTED_IF_RESTLESS))

    def _solved(
        self,
        layout: StateLayout,
        state: np.ndarray,
        tape: WindowReadings,
        seeks_rivals: bool,
        is_brief: bool,
        folds: bool,
    ) -> tuple[Window, Solved | None]:
        filter, timeline, means = tape.whole()
        earlier = np.concatenate([self.path, means[len(self.path) - 1 :]])[: timeline.rows]
        guess = np.vstack([earlier, state[layout.mean]])
        guesses = [guess, *(np.pad(x, ((0, len(guess) - len(x)), (0, 0)), "edge") for x in self.rivals)]
        unseen = len(guess) - len(self.path)
        found = resolve(
            filter, timeline, self.prior, guesses, state, tape.sensor, seeks_rivals, is_brief, unseen, folds
        )
        if found is None:
            return replace(self, path=guess), None
        window = replace(self, path=found.best.path.states, is_unsettled=found.is_unsettled)
        return replace(window, rivals=found.rivals, departures=found.departures, has_swarmed=found.has_swarmed), found

    def _planned(self, watch: np.ndarray, readings: int, found: Solved | None, was_restless: bool) -> Window:
        """Set the watch for the next solve, or close the window."""
        due, most = self.due, MOST_CONTESTED if self.rivals else MOST_READINGS
        if readings >= due:
            is_linear = found is not None and found.passes <= SETTLED and found.best.fits()
            is_open_to_doubt = self.departures is not None or self.is_unsettled or was_restless
            growth = WARY_GROWTH if is_open_to_doubt and not self.is_sketch else 4 if is_linear else 2
            due = min(math.ceil(growth * readings), most)
        if self._is_forking(readings):
            due = min(readings + 1, most)
        watch[READINGS_LEFT], watch[IS_MUTED] = due - readings + (found is None), found is None
        may_hurry = found is not None and self.departures is None and not self.is_sketch  # rivals cover a bend
        watch[HASTE] = (due - int(BENT_GROWTH * readings)) * may_hurry
        watch[LAST_BEND] = 0.0 if found is None else UNSEEN
        if readings >= most:
            watch[MOVES_LEFT], watch[READINGS_LEFT], watch[TOLERANCE] = PERIOD, PERIOD, 0.0
            if self.departures is not None and readings >= MOST_CONTESTED:
                warnings.warn(_UNDECIDED, AmbiguityWarning, stacklevel=user_level())
        return replace(self, due=due)


def is_open(layout: StateLayout, state: np.ndarray) -> bool:
    return state.item(layout.watch.start + TOLERANCE) > 0
