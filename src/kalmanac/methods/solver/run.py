"""The Gaussian methods over whole timelines, with the solver."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from ...engine.driver import Scan
from ...engine.estimate import Estimate
from ...engine.filter import BACKWARD
from ...engine.run import Task, by_row
from ...timeline.timeline import Timeline
from ..kalman.filter import KalmanFilter, is_curved
from ..kalman.run import KalmanRun, draw
from .evidence import evidence, outweighs, textbook
from .filtering import WatchedScan
from .judging import solve_with_doubts
from .smoothing import GuidedScan, Solution, cover_forks, solve, warn_of_ambiguity, warn_of_misfit
from .start import Start
from .watch import FILTERED


class SolvedRun(KalmanRun):
    """It keeps the `solution` on its own timeline, from which the search sets out when rows are added."""

    def __init__(self, filter: KalmanFilter, timeline: Timeline) -> None:
        super().__init__(filter, timeline)
        self.timeline, self.is_watched = timeline, filter.method.iterations is None and is_curved(filter)
        self.solution: Solution | None = None

    def scan(self, filter: KalmanFilter, timeline: Timeline, task: str, starts: np.ndarray | None = None) -> Scan:
        if task in BACKWARD:
            return GuidedScan(filter, timeline, task, self._solved(timeline))
        if self.is_watched:
            return WatchedScan(filter, timeline, task, starts)
        return super().scan(filter, timeline, task, starts)

    def estimate(self, timeline: Timeline, task: Task, after: Estimate | None = None) -> Estimate:
        if after is not None and task == "smooth":  # of one series, as `Live` looks back
            run = SolvedRun(self.filter.starting_from(np.asarray(after.final)), timeline)
            run.solution = run._solve(timeline, None)
            cover_forks(run.filter, timeline, run.solution)
            return run.estimate(timeline, task)
        estimate = super().estimate(timeline, task, after)
        estimate.extras.pop(FILTERED, None)
        return estimate

    def loglik(self, scan: Scan) -> Any:
        """A smoother's is the filter's, which is run when that is asked for, unless its sketch was the same."""
        if isinstance(scan, GuidedScan) and scan.solution.has_windows:
            return partial(_filter_loglik, self.filter, scan.timeline)
        return scan.loglik

    def final(self, scan: Scan) -> np.ndarray | None:
        """A state holds one path, and would forget its rivals."""
        is_contested = isinstance(scan, WatchedScan) and scan.contested
        is_ambiguous = isinstance(scan, GuidedScan) and scan.solution.rivals
        return None if is_contested or is_ambiguous else scan.finals

    def sample(self, timeline: Timeline, count: int, rng: Any) -> np.ndarray:
        """Each rival takes its share of the paths."""
        paths, solution = super().sample(timeline, count, rng := np.random.default_rng(rng)), self._solved(timeline)
        if not solution.rivals:
            return paths
        about = solution._replace(states=solution.states.copy())
        scan = GuidedScan(self.filter, timeline, "sample", about)
        for series, groups in solution.rivals.items():
            chosen = np.searchsorted(np.concatenate([each.chances for each in groups]).cumsum(), rng.random(count))
            for k, (rows, states) in enumerate((each.rows, path) for each in groups for path in each.paths):
                if len(own := np.flatnonzero(chosen == k)):
                    about.states[series] = solution.states[series]
                    about.states[series, rows] = states
                    paths[series, own] = draw(scan, series, np.empty((len(own), *paths.shape[2:])), rng)
        return paths

    @property
    def can_reach_minimum(self) -> bool:
        return True

    def converged(self, task: Task) -> np.ndarray | bool:
        return self.solution.converged if task == "smooth" and self.solution else False

    def _solve(self, timeline: Timeline, start: np.ndarray | None) -> Solution:
        solver = solve_with_doubts if any(map(self.filter.may_doubt, self.filter.sensors)) else solve
        found = solver(self.filter, timeline, start)
        if self.filter.has_densities or not is_curved(self.filter):  # a density has no textbook filter to rival it
            return found
        own, layout = evidence(self.filter, timeline, found.states), self.filter.layout
        prior = Start(layout, self.filter.prior)

        def beats_each_path(loglik: np.ndarray, finals: np.ndarray | None) -> np.ndarray:
            ends = [None] * len(own) if finals is None else finals
            cases = zip(loglik - own, ends, found.minima, strict=True)
            return np.array([outweighs(layout, prior, *each) for each in cases])

        if (doubtful := beats_each_path(found.loglik, found.finals)).any():  # the watched filter is at hand
            plain = textbook(self.filter, timeline)
            found.is_outweighed[:] = doubtful & beats_each_path(plain.loglik, plain.finals)
        return found

    def _solved(self, timeline: Timeline) -> Solution:
        if self.solution is None:
            self.solution = self._solve(self.timeline, self.start)
            warn_of_misfit(self.solution, timeline.many)
            warn_of_ambiguity(self.solution, timeline.many)
            cover_forks(self.filter, self.timeline, self.solution)  # which mostly close again, and need no warning
        if timeline is self.timeline:
            return self.solution
        old, new, states = self.timeline.t, timeline.t, self.solution.states
        rows = [np.searchsorted(old[s % len(old)], new[s % len(new)], "right") for s in range(len(states))]
        found = self._solve(timeline, states[np.arange(len(states))[:, None], rows])
        cover_forks(self.filter, timeline, found)
        return found


def _filter_loglik(filter: KalmanFilter, timeline: Timeline) -> np.ndarray:
    by_row(scan := WatchedScan(filter, timeline, "advance"))
    return scan.loglik
