"""One solve of a filter's window: its best path, the belief at the end of that, and its rivals."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ...engine.driver import Scan
from ...errors import ModelError
from ...timeline.timeline import Timeline
from ..kalman.filter import KalmanFilter
from ..kalman.layout import StateLayout
from .descent import Minimum, polish
from .evidence import evidence, outweighs, textbook
from .forks import GROSS, RECENT, Swarm, explore
from .guided import GuidedFilter, guidance
from .looks import TOLERANCE
from .passes import PassFilter
from .problem import Problem
from .rivals import Ruler, may_have_rivals, newcomers, ranked, serious_rivals
from .search import Search

MOST_RIVALS, LEAST_ODDS = 2, 1e-4
MOST_WORK = 2e9  # multiplications, roughly, in one solve
FEWEST_PASSES, MOST_PASSES = 10, 300  # in one solve, whatever its work
BRIEF_PASSES = 4  # in each descent of a brief one, which the next row's takes further
GATED_DF = 8.0  # a gate's verdicts may be what went wrong, so here its sensor has heavy tails instead
DOUBTED = 0.2  # a weight below which the newest reading is left to the filter's own judgement


class Solved(NamedTuple):
    best: Minimum
    rivals: tuple[np.ndarray, ...]  # the states of each
    passes: int
    departures: np.ndarray | None  # of the serious ones, at the last row
    is_unsettled: bool  # whether the best path is no minimum, or scouts found a new one, or ran out of passes
    has_swarmed: bool
    is_forked: bool


def resolve(
    filter: KalmanFilter,
    timeline: Timeline,
    prior: np.ndarray,
    guesses: list[np.ndarray],
    state: np.ndarray,
    sensor: str | None,
    seeks_rivals: bool = False,
    is_brief: bool = False,
    unseen: int = 0,
    folds: bool = False,
) -> Solved | None:
    """If a path is found that believes the last reading, the state becomes the belief at its end.

    One that `is_brief` is only to look for forks, and sends no scouts. `unseen` counts the rows since the last,
    and `folds` says that the filter has seen one.
    """
    problem = Problem(Scan(PassFilter(filter), timeline, "sweep"), 0, prior)
    problem.scale_by(guesses[0], state)
    problem.gated_df = GATED_DF
    work = timeline.rows * problem.filter.row_cost + filter.space.dims**3
    tolerance = state[filter.layout.watch][TOLERANCE]
    passes = min(max(int(MOST_WORK / work), FEWEST_PASSES), MOST_PASSES)
    search = Search(problem, passes, tolerance, keeps_rivals=seeks_rivals or len(guesses) > 1, is_interim=True)
    if is_brief:
        search.longest = BRIEF_PASSES
    for guess in guesses:
        search.descend_from(problem.guess(guess))
    is_thorough = not is_brief and (seeks_rivals or search.has_strayed()) and may_have_rivals(filter, prior)
    if not is_brief:
        search.restart(is_thorough)
        search.rein_in()
    swarm = explore(search, timeline, slice(-RECENT - unseen, None), folds)
    known = ranked(problem, timeline, state, search.minima())
    best, unknowns = known[0].minimum, problem.start.unknowns
    if best.converged and unknowns and best.path.freedom + unknowns <= filter.sensors[sensor].space.dims:
        # The plain filter's fix from one reading is exact, and this must be no worse.
        best = best._replace(path=polish(problem, best.path))
    if best.path.cost == np.inf or _doubts_last(problem, best, sensor) or not _believe(problem, best, prior, state):
        return None

    new = [each for each in newcomers(problem, timeline, state, known, search.witnesses()) if each.odds > LEAST_ODDS]
    others = sorted([each for each in known[1:] if each.odds > LEAST_ODDS] + new, key=lambda each: -each.odds)
    serious = serious_rivals(problem, state, [known[0], *others])
    if swarm and len(others) > MOST_RIVALS:  # old forks that have joined the best path again would crowd out the new
        ruler = Ruler(problem, state)
        others.sort(key=lambda each: not ruler.are_apart(best.path, each.minimum.path))
    departures, is_forked = None if serious is None else serious.departures[-1], False
    if swarm:
        departures, is_forked = _with_forks(departures, swarm, filter.layout, state)
    return Solved(
        best,
        tuple(each.minimum.path.states for each in others[:MOST_RIVALS]),
        problem.passes,
        departures,
        not is_brief and (not best.converged or bool(new) or (is_thorough and search.is_spent)),
        swarm is not None,
        is_forked,
    )


def _with_forks(
    rivals: np.ndarray | None, swarm: Swarm, layout: StateLayout, state: np.ndarray
) -> tuple[np.ndarray | None, bool]:
    """The rivals' departures, with any of the swarm's that the belief needs besides, and whether those are gross."""
    known = np.empty((0, layout.space.dims)) if rivals is None else rivals
    variances = layout.variances(state) + (known**2).sum(axis=0)
    (forks,) = swarm.departures(layout.space, state[None, layout.mean], variances[None])
    if not forks.any():
        return rivals, False
    return np.vstack([known, forks[forks.any(axis=1)]]), bool(((forks**2).sum(axis=0) > GROSS * variances).any())


def _believe(problem: Problem, found: Minimum, prior: np.ndarray, state: np.ndarray) -> bool:
    """Make the state the belief at a path's end, or the textbook filter's: see `evidence`. False if neither works."""
    filter, timeline = problem.filter.kalman, problem.scan.timeline
    layout = filter.layout
    guided = Scan(GuidedFilter(filter), timeline, "advance", prior[None])
    weights = [each[None] for each in problem.final_weights]
    try:
        guided.run(guidance(found.path.states[None], problem.scales[None], weights))
    except ModelError:
        return False
    assert guided.finals is not None
    if filter.has_densities:
        _take(layout, state, guided.finals[0], -2 * evidence(filter, timeline, found.path.states[None], prior[None])[0])
        return True
    own, plain = guided.loglik - found.path.cost, textbook(filter, timeline, prior[None])
    if layout.may_doubt or filter.constraints:  # which cost the path otherwise than they do a filter
        own = evidence(filter, timeline, found.path.states[None], prior[None])
    assert plain.finals is not None
    if outweighs(layout, problem.start, plain.loglik[0] - own[0], plain.finals[0], found):
        plain.finals[0, layout.watch] = state[layout.watch]
        state[:] = plain.finals[0]
        return True
    _take(layout, state, guided.finals[0], 2 * (found.path.cost - guided.loglik[0]))  # by Laplace's method
    return True


def _take(layout: StateLayout, state: np.ndarray, solved: np.ndarray, deviance: float) -> None:
    state[: layout.columns.stop] = solved[: layout.columns.stop]
    state[layout.watch.stop : layout.own] = 0.0  # what a gate had doubted has been judged afresh
    state[layout.deviance], state[layout.mantissa] = deviance, 1.0


def _doubts_last(problem: Problem, found: Minimum, sensor: str | None) -> bool:
    if not any(map(problem.filter.kalman.may_doubt, problem.filter.kalman.sensors)):
        return False
    problem.sweep(found.path)
    lineup = problem.scan.lineup
    weights = lineup.by_sensor([each[None] for each in problem.final_weights])[sensor][0]
    return bool(weights[lineup.timeline.feeds[sensor].span(problem.rows - 1)[-1]] < DOUBTED)
