"""A filter's recent readings, solved again as a whole.

A window opens where the filter first bends. It is solved at 2, 4, 8… readings, and at any that surprises or bends, and
each solution takes the filter's place. Rival paths are solved beside it until the readings choose, and keep it open.
`filter` and `Live` differ only in where they keep its readings.
"""

from __future__ import annotations

import math
import warnings
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

import numpy as np

from ...engine.driver import Scan
from ...errors import AmbiguityWarning, ModelError
from ...timeline.timeline import Timeline
from ...tracing.untraced import user_level
from ..kalman.filter import KalmanFilter
from ..kalman.layout import StateLayout
from .curvature import PERIOD
from .evidence import evidence, outweighs, textbook
from .guided import GuidedFilter, guidance
from .passes import PassFilter
from .problem import Problem
from .rivals import may_have_rivals, ranked, serious_rivals
from .search import THOROUGH, Minimum, search
from .watch import BENT, IS_MUTED, MISSED, MOVES_LEFT, READINGS_LEFT, TOLERANCE

MOST_READINGS, MOST_CONTESTED = 512, 4096  # the second while there are rivals
TELLING = 16  # readings, from which rivals are sought. Fewer are fitted in too many ways
CONTESTED_GROWTH = 1.25  # from one solve to the next, so that the spread soon narrows once a rival has lost
MOST_RIVALS, LEAST_ODDS = 2, 1e-4
MOST_MOVES = 8192
MOST_WORK = 2e9  # multiplications, roughly, in one solve
FEWEST_PASSES, MOST_PASSES = 10, 300  # in one solve, whatever its work
OVERHEAD = 100  # rows that take as long as the Python round a pass
SETTLED = 3  # passes. A window that needs no more is all but linear, and skips its next solve
CREDIT = 200  # passes that unplanned solves may take over each row, and over as many again at first
GATED_DF = 8.0  # a gate's verdicts may be what went wrong, so here its sensor has heavy tails instead
DOUBTED = 0.2  # a weight below which the newest reading is left to the filter's own judgement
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


class Solved(NamedTuple):
    best: Minimum
    rivals: tuple[np.ndarray, ...]  # the states of each
    passes: int
    departures: np.ndarray | None  # of the serious ones, at the last row
    is_cut_short: bool  # whether the search ran out of passes, and so says nothing of what it did not find


@dataclass(frozen=True)
class Window:
    prior: np.ndarray  # the filter's state where it opened
    path: np.ndarray  # its start, and its rows as far as they have been solved
    due: int = 2  # readings at the next planned solve
    spent: int = 0  # passes over a row
    rivals: tuple[np.ndarray, ...] = ()  # other paths that fit
    departures: np.ndarray | None = None  # which the belief that is shown must cover: see `rivals.Rivals`
    is_alone: bool = False  # whether rivals have been sought, and none found

    @staticmethod
    def open(layout: StateLayout, state: np.ndarray) -> Window:
        """It sets the state's watch, in place."""
        watch = state[layout.watch]
        watch[MOVES_LEFT] = max(16, min(MOST_MOVES, MOST_WORK // (FEWEST_PASSES * layout.space.dims**2)))
        watch[READINGS_LEFT], watch[TOLERANCE] = 2, 1.0
        return Window(state.copy(), state[None, layout.mean].copy())

    def answer(self, layout: StateLayout, state: np.ndarray, cause: int, tape: WindowReadings) -> tuple[Window, bool]:
        """Change the state in place. Returns whether the reading has been taken: if not, the filter will let it by."""
        watch, window, found = state[layout.watch], self, None
        readings = self.due - int(watch[READINGS_LEFT]) + 1
        is_planned, solved = readings >= self.due, len(self.path)
        if is_planned or (cause != BENT and self.spent <= CREDIT * (solved + CREDIT)):
            filter, timeline, means = tape.whole()
            guess = np.concatenate([self.path, means[solved - 1 :], state[None, layout.mean]])[: timeline.rows + 1]
            guesses = [guess, *(np.pad(x, ((0, len(guess) - len(x)), (0, 0)), "edge") for x in self.rivals)]
            watch[TOLERANCE] = 1.0 if is_planned else watch[TOLERANCE]  # or a false minimum would excuse itself
            seeks = is_planned and not self.is_alone and TELLING <= readings <= MOST_READINGS
            seeks = seeks and self.departures is None and may_have_rivals(filter)
            found = _solve(filter, timeline, self.prior, guesses, state, tape.sensor, THOROUGH * seeks)
            window = self._after(found, guess, seeks)
            watch[TOLERANCE] = 1.0 if found is None or found.best.fits() else found.best.misfit
        elif cause == MISSED and watch[TOLERANCE] == 1:  # if nothing fits, no one reading is to blame
            found = _solve(*tape.last(), state.copy(), [np.tile(state[layout.mean], (2, 1))], state, tape.sensor)
        most = MOST_CONTESTED if window.rivals else MOST_READINGS
        if is_planned:
            is_settled = found is not None and found.passes <= SETTLED and found.best.fits()
            growth = CONTESTED_GROWTH if window.departures is not None else 4 if is_settled else 2
            window = replace(window, due=min(math.ceil(growth * readings), most))
        watch[READINGS_LEFT], watch[IS_MUTED] = window.due - readings + (found is None), found is None
        if readings >= most:
            watch[MOVES_LEFT], watch[READINGS_LEFT], watch[TOLERANCE] = PERIOD, PERIOD, 0.0
            if window.departures is not None:
                warnings.warn(_UNDECIDED, AmbiguityWarning, stacklevel=user_level())
        return window, found is not None

    def _after(self, found: Solved | None, guess: np.ndarray, has_sought: bool) -> Window:
        spent = self.spent + (len(guess) - 1 + OVERHEAD) * (found.passes if found else FEWEST_PASSES)
        if found is None:
            return replace(self, path=guess, spent=spent)
        is_alone = self.is_alone or (has_sought and not (found.rivals or found.is_cut_short))
        window = replace(self, path=found.best.path.states, spent=spent, is_alone=is_alone)
        return replace(window, rivals=found.rivals, departures=found.departures)


def is_open(layout: StateLayout, state: np.ndarray) -> bool:
    return state.item(layout.watch.start + TOLERANCE) > 0


def _solve(
    filter: KalmanFilter,
    timeline: Timeline,
    prior: np.ndarray,
    guesses: list[np.ndarray],
    state: np.ndarray,
    sensor: str | None,
    further: int = 0,
) -> Solved | None:
    """If a path is found that believes the last reading, the state becomes the belief at its end: see `evidence`.

    The search goes on for so many `further` minima than it has guesses.
    """
    layout, scan = filter.layout, Scan(PassFilter(filter), timeline, "sweep")
    problem = Problem(scan, 0, prior)
    problem.scale_by(guesses[0], state)
    problem.gated_df = GATED_DF
    passes = min(
        max(int(MOST_WORK / (timeline.rows * scan.filter.row_cost + filter.space.dims**3)), FEWEST_PASSES), MOST_PASSES
    )
    tolerance = state[layout.watch][TOLERANCE]
    minima = search(problem, map(problem.guess, guesses), tolerance, passes, len(guesses) + further)
    (found, _), *others = contenders = ranked(problem, timeline, state, minima)
    rivals = tuple(each.minimum.path.states for each in others[:MOST_RIVALS] if each.odds > LEAST_ODDS)
    serious = serious_rivals(problem, state, contenders)
    departures = None if serious is None else serious.departures[-1]
    solved = Solved(found, rivals, problem.passes, departures, problem.passes >= passes)
    if found.path.cost == np.inf or (
        any(map(filter.may_doubt, filter.sensors)) and _doubts_last(problem, found, sensor)
    ):
        return None
    guided = Scan(GuidedFilter(filter), timeline, "advance", prior[None])
    weights = [each[None] for each in problem.final_weights]
    try:
        guided.run(guidance(found.path.states[None], problem.scales[None], weights))
    except ModelError:
        return None
    assert guided.finals is not None
    if filter.has_densities:
        _take(layout, state, guided.finals[0], -2 * evidence(filter, timeline, found.path.states[None], prior[None])[0])
        return solved
    own, plain = guided.loglik - found.path.cost, textbook(filter, timeline, prior[None])
    if layout.may_doubt or filter.constraints:  # which cost the path otherwise than they do a filter
        own = evidence(filter, timeline, found.path.states[None], prior[None])
    assert plain.finals is not None
    if outweighs(layout, plain.loglik[0] - own[0], plain.finals[0], found):
        plain.finals[0, layout.watch] = state[layout.watch]
        state[:] = plain.finals[0]
        return solved
    _take(layout, state, guided.finals[0], 2 * (found.path.cost - guided.loglik[0]))  # by Laplace's method
    return solved


def _take(layout: StateLayout, state: np.ndarray, solved: np.ndarray, deviance: float) -> None:
    state[: layout.columns.stop] = solved[: layout.columns.stop]
    state[layout.watch.stop : layout.own] = 0.0  # what a gate had doubted has been judged afresh
    state[layout.deviance], state[layout.mantissa] = deviance, 1.0


def _doubts_last(problem: Problem, found: Minimum, sensor: str | None) -> bool:
    problem.sweep(found.path)
    lineup = problem.scan.lineup
    weights = lineup.by_sensor([each[None] for each in problem.final_weights])[sensor][0]
    return bool(weights[lineup.timeline.feeds[sensor].span(problem.rows - 1)[-1]] < DOUBTED)
