"""`smooth` by the solver: each series' most probable path, and then the covariances about it."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ...compiler.threads import parallel_map
from ...engine.driver import Outputs, Scan, Stretch
from ...engine.run import by_row
from ...errors import AmbiguityWarning, MisfitWarning, ModelError
from ...timeline.excerpt import one_series
from ...timeline.timeline import Timeline
from ...tracing.untraced import user_level
from ..kalman.filter import KalmanFilter
from ..kalman.hindsight import Again, KalmanScan
from .descent import MOST_PASSES, Minimum, descend_together
from .filtering import SketchScan, WatchedScan
from .forks import Swarm, explore
from .guided import GuidedFilter, guidance
from .passes import PassFilter
from .problem import Problem
from .resolve import GATED_DF
from .rivals import Rivals, cover, newcomers, ranked, serious_rivals
from .search import MISFIT, Search
from .watch import FILTERED

MOST_TOGETHER = 256  # series


class Solution(NamedTuple):
    """Each array leads with an axis of series."""

    states: np.ndarray  # the start, and then each row
    scales: np.ndarray
    weights: list[np.ndarray]  # of each channel's readings
    minima: list[Minimum]
    loglik: np.ndarray  # the sketched filter's
    has_windows: bool  # without which that is the filter's own
    finals: np.ndarray | None  # the filter's last states
    is_outweighed: np.ndarray  # whether the textbook smoother's answer stands: see `evidence`
    rivals: dict[int, list[Rivals]]  # of each series in which another path fits about as well
    swarms: dict[int, Swarm]  # of each series whose path may fork

    @property
    def converged(self) -> np.ndarray:
        return np.array([each.converged for each in self.minima]) & ~self.is_outweighed


def solve(filter: KalmanFilter, timeline: Timeline, start: np.ndarray | None = None) -> Solution:
    """`start` is a guess at each row, (S or 1, T, size), which is tried before the filter's own path."""
    trace = SketchScan(filter, timeline, "advance")
    return solve_from(filter, trace, by_row(trace)[FILTERED], start)


def solve_from(filter: KalmanFilter, trace: WatchedScan, filtered: np.ndarray, start: np.ndarray | None) -> Solution:
    """Given the filter's finished scan, and its path. A gated sensor is given heavy tails."""
    timeline, count = trace.timeline, trace.count
    scan, found = Scan(PassFilter(filter), timeline, "sweep"), {}
    states, scales = np.empty((count, timeline.rows + 1, filter.space.size)), np.ones((count, timeline.rows))
    weights = [np.ones(each.shape[:2]) for each in scan.by_channel()]
    for series, best in _easy_series(scan, filtered if start is None else np.broadcast_to(start, filtered.shape)):
        if series not in trace.contested and series not in trace.forked:
            found[series], states[series] = best, best.path.states
    ambiguous: dict[int, list[Rivals]] = {}
    swarms: dict[int, Swarm] = {}
    for series in sorted(range(count) - found.keys()):
        problem = Problem(scan, series, filter.prior)
        problem.gated_df = GATED_DF
        last = filter.prior if trace.finals is None else trace.finals[series]
        problem.scale_by(filtered[series], last)
        paths = [filtered[series]] if start is None else [start[series % len(start)], filtered[series]]
        is_contested, alone = series in trace.contested, one_series(timeline, series)
        search = Search(problem, filter.method.iterations or 10 * MOST_PASSES, keeps_rivals=is_contested)
        for rows in paths:
            if is_contested or not search.is_sound:
                search.descend_from(problem.guess(np.concatenate([rows[:1], rows])))
        if swarm := _search_further(search, alone, trace.forked.get(series), is_contested):
            swarms[series] = swarm
        contenders = ranked(problem, alone, last, search.minima())
        contenders += newcomers(problem, alone, last, contenders, search.witnesses())
        found[series] = best = contenders[0].minimum
        if rivals := serious_rivals(problem, last, contenders):
            ambiguous[series] = [rivals]
        if best.path.cost == np.inf:
            raise ModelError(_NO_PATH.format(f" for series {series}" * timeline.many))
        states[series], scales[series] = best.path.states, problem.scales
        for kept, own in zip(weights, problem.weights_at(best.path), strict=True):
            kept[series] = own
    minima = [found[series] for series in range(count)]
    filtering = trace.loglik, trace.has_windows, trace.finals
    return Solution(states, scales, weights, minima, *filtering, np.zeros(count, bool), ambiguous, swarms)


def _search_further(search: Search, timeline: Timeline, forked: slice | None, is_contested: bool) -> Swarm | None:
    """A swarm goes first, since no restart mends a wrong turn. It goes again if a restart finds a better start."""
    swarm = explore(search, timeline, forked, is_bent=True) if forked else None
    cost = search.best.path.cost
    search.restart(is_thorough=is_contested)
    if forked and search.best.path.cost < cost - 1:
        return explore(search, timeline, forked, is_bent=True)
    return swarm


def cover_forks(filter: KalmanFilter, timeline: Timeline, solution: Solution) -> None:
    """Add each swarm to its series' rivals, in the rows where the result would not cover it."""
    if not solution.swarms:
        return
    shown = by_row(GuidedScan(filter, timeline, "smooth", solution))
    for series, swarm in solution.swarms.items():
        means, variances = shown["mean"][series], shown["cov"][series].diagonal(0, 1, 2)
        found = swarm.departures(filter.space, means[swarm.rows], variances[swarm.rows])
        if len(chosen := np.flatnonzero(found.any(axis=(0, 2)))):
            others = solution.rivals.setdefault(series, [])
            chance = swarm.chance * (1 - sum(each.chances.sum() for each in others))
            rows = slice(swarm.rows.start + 1, swarm.rows.stop + 1)
            others.append(Rivals(rows, list(swarm.paths[chosen]), np.full(len(chosen), chance), found[:, chosen]))


def _easy_series(scan: Scan, guesses: np.ndarray) -> Iterator[tuple[int, Minimum]]:
    """Most of many series need only a few steps, which they take in blocks."""
    assert isinstance(scan.filter, PassFilter)
    kalman, size = scan.filter.kalman, scan.tile_rows // scan.timeline.rows
    is_plain = not (scan.filter.structure.has_exact_terms or kalman.pool.opaque or kalman.layout.may_doubt)
    if not (is_plain and kalman.method.iterations is None and min(size, scan.count) > 2):
        return

    def work(block: slice) -> list[tuple[int, Minimum]]:
        problem, rows = Problem(scan, block, kalman.prior), guesses[block]
        guess = problem.guess(np.concatenate([rows[:, :1], rows], axis=1))
        paths, converged = descend_together(problem, guess)
        minima = [(block.start + i, Minimum(paths.of(i), True)) for i in np.flatnonzero(converged).tolist()]
        return [(series, found) for series, found in minima if found.fits()]

    size = min(size, MOST_TOGETHER)
    for part in parallel_map(work, [slice(low, min(low + size, scan.count)) for low in range(0, scan.count, size)]):
        yield from part


_NO_PATH = (
    "no path{} keeps the model's functions finite: look for a division by zero, or a root or logarithm of a negative "
    "number, or pass start= with a path on which they are"
)


def warn_of_misfit(solution: Solution, is_many: bool) -> None:
    found, is_shown = solution.minima, ~solution.is_outweighed
    if not (bad := [series for series, each in enumerate(found) if is_shown[series] and not each.fits(MISFIT)]):
        return
    worst = max(bad, key=lambda series: found[series].misfit)
    which = f" in {len(bad)} of {len(found)} series (worst in series {worst})" if is_many else ""
    warnings.warn(
        f"the best path found does not fit the readings{which}: its errors are {found[worst].misfit ** 0.5:.3g} times "
        "the size that the model's noise allows, so the std is too small and the path may be wrong. Check the noise "
        "and the units (path.diagnose() says which sensor), look for outliers (gate= or StudentT), or pass a better "
        "guess as start=",
        MisfitWarning,
        stacklevel=user_level(),
    )


def warn_of_ambiguity(solution: Solution, is_many: bool) -> None:
    if not (bad := list(solution.rivals)):
        return
    which = f" in {len(bad)} of {len(solution.minima)} series (first in series {bad[0]})" if is_many else ""
    warnings.warn(
        f"the readings do not single out one path{which}: another, far away, fits them about as well, as a mirror "
        "image would, so the std covers both. Give a prior that rules it out, add a sensor, or use Particles or a Grid",
        AmbiguityWarning,
        stacklevel=user_level(),
    )


class GuidedScan(Scan):
    """The ordinary smoother's passes, about a solution."""

    def __init__(self, filter: KalmanFilter, timeline: Timeline, task: str, solution: Solution) -> None:
        super().__init__(GuidedFilter(filter, keeps_bounds=task == "sample"), timeline, task)
        self.plain, self.solution = filter, solution

    def run(self, outputs: Outputs = ()) -> None:
        super().run(outputs)
        self.loglik = self.solution.loglik

    def smooth(self, block: slice, states: np.ndarray, outputs: Outputs) -> None:
        path, scales, weights, *_ = self.solution
        guide = guidance(path[block], scales[block], [each[block] for each in weights])

        def again(states: np.ndarray, stretch: Stretch) -> None:
            self.call("record", block, states, stretch, guide)

        is_outweighed = self.solution.is_outweighed[block]
        if not is_outweighed.all():
            self.go_back(block, states, self.record(block, states, self.room(outputs), guide), outputs, again)
        for i in np.flatnonzero(is_outweighed).tolist():
            alone = one_series(self.timeline, block.start + i)
            states[i] = self.plain.prior
            own = outputs if len(states) == 1 else [x[i : i + 1] for x in outputs]
            KalmanScan(self.plain, alone, self.task).smooth(slice(0, 1), states[i : i + 1], own)
        for series, groups in self.solution.rivals.items():
            if self.task == "smooth" and block.start <= series < block.stop:
                pairs = list(zip(self.filter.row_outputs(self.task), outputs, strict=False))
                for rows, _, _, departures in groups:
                    shown = slice(max(rows.start - 1, 0), rows.stop - 1)
                    moments = {name: x[series - block.start, shown] for name, x in pairs if x.ndim > 1}
                    cover(moments, departures[rows.start == 0 :])  # the start has no row

    def go_back(
        self, block: slice, states: np.ndarray, stretches: list[Stretch], outputs: Outputs, again: Again
    ) -> None:
        for _ in self.backward(block, states, stretches, outputs, again):
            pass
