"""The most probable path under a gate or heavy tails.

The filter's verdicts may be what went wrong, so the search first gives a gated sensor heavy tails. Where that path
cannot go with a jump that the filter followed, the process noise is raised over the whole gap since the last believed
reading. Then each gated reading is judged against all the others, until the verdicts hold.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ...engine.driver import Outputs, Scan, Stretch
from ...timeline.timeline import Timeline
from ..kalman import report
from ..kalman.doubt import SOUND, WILD
from ..kalman.filter import KalmanFilter
from ..kalman.gate import PLAUSIBLE, gate_limits
from ..kalman.hindsight import MOST_REVISIONS, Again, blank_dockets, judge
from ..kalman.verdicts import Docket, Verdicts
from .descent import descend
from .filtering import SketchScan, WatchedScan
from .passes import PassFilter
from .problem import Problem
from .resolve import GATED_DF
from .smoothing import GuidedScan, Solution, solve_from
from .terms import GAUSSIAN

FREE = 1e8  # times the filter's surprise: a scale under which a gap's shocks cost next to nothing
RESCALINGS = 2


def solve_with_doubts(filter: KalmanFilter, timeline: Timeline, start: np.ndarray | None = None) -> Solution:
    """As `smoothing.solve`."""
    trace, filtered, reports = _filter(filter, timeline)
    inquiry = _Inquiry(filter, timeline, solve_from(filter, trace, filtered, start), filtered)
    for name, docket in inquiry.dockets.items():
        for field in ("nis", "limit", "part"):
            docket[field][:] = np.nan_to_num(reports[name][field])
    inquiry.run()
    return inquiry.solution


def _filter(filter: KalmanFilter, timeline: Timeline) -> tuple[WatchedScan, np.ndarray, dict[str | None, Docket]]:
    """The filter's scan, its path, and its reports on each sensor's readings."""
    trace = SketchScan(filter, timeline, "innovations")
    filtered, reports = np.empty((trace.count, timeline.rows, filter.space.size)), trace.by_channel()
    Scan.run(trace, [filtered, *reports])
    parts = {
        name: report.split(own, filter.space, filter.sensors[name].space, trace.task)
        for name, own in trace.lineup.by_sensor(reports).items()
    }
    return trace, filtered, parts


class _HindsightScan(GuidedScan):
    """Its outputs are the readings' dockets."""

    def go_back(
        self, block: slice, states: np.ndarray, stretches: list[Stretch], outputs: Outputs, again: Again
    ) -> None:
        judge(self, block, states, stretches, outputs, again)


class _Inquiry:
    """It changes a `solution` in place."""

    def __init__(self, filter: KalmanFilter, timeline: Timeline, solution: Solution, filtered: np.ndarray) -> None:
        self.kalman, self.timeline, self.solution, self.filtered = filter, timeline, solution, filtered
        self.sweeps = Scan(PassFilter(filter), timeline, "sweep")
        self.lineup, self.count = self.sweeps.lineup, self.sweeps.count
        self.arrays, self.dockets = blank_dockets(filter, self.lineup, self.count)

    def run(self) -> None:
        verdicts, is_gated = Verdicts(self.timeline, self.dockets, set()), self.kalman.gate is not None
        for series in range(self.count if is_gated or verdicts.jumps else 0):
            self._note_misfits(self._problem(series))
        if verdicts.jumps:
            self._free_jumps(verdicts)
        changed = np.full(self.count, is_gated)
        for name in self.dockets.keys() & self.kalman.gates.keys():
            self._first_verdicts(name)
        for revision in range(MOST_REVISIONS + 1):
            for series in np.flatnonzero(changed).tolist():
                self._solve_by_verdicts(series)
            if revision == MOST_REVISIONS or not changed.any():
                break
            _HindsightScan(self.kalman, self.timeline, "smooth", self.solution).run(self.arrays)
            changed = verdicts.revise()

    def _problem(self, series: int) -> Problem:
        problem = Problem(self.sweeps, series, self.kalman.prior)
        problem.scale_by(self.filtered[series], self.kalman.prior)
        problem.gated_df = GATED_DF
        problem.scales[:] = self.solution.scales[series]
        return problem

    def _descend(self, problem: Problem, states: np.ndarray) -> None:
        """From a guess. The solution keeps what is found, unless the model broke down."""
        series, solution, found = problem.block.start, self.solution, descend(problem, problem.guess(states))
        if found.path.cost < np.inf:
            solution.minima[series], solution.states[series] = found, found.path.states
            solution.scales[series] = problem.scales
            for kept, own in zip(solution.weights, problem.weights_at(found.path), strict=True):
                kept[series] = own

    def _note_misfits(self, problem: Problem) -> None:
        """They stand in for hindsight at first."""
        series = problem.block.start
        problem.sweep(self.solution.minima[series].path)
        misfits = self.lineup.by_sensor([each[None] for each in problem.misfits])
        for name, docket in self.dockets.items():
            docket["hindsight"][series] = np.where(docket["limit"][series] > 0, misfits[name][0], 0.0)

    def _first_verdicts(self, name: str | None) -> None:
        """The filter's limits are too wide if it was lost. If most misfits are large, the noise is understated."""
        docket, dims = self.dockets[name], self.kalman.sensors[name].space.dims
        present = np.count_nonzero(~np.isnan(self.timeline.feeds[name].values), axis=2)
        counts = np.broadcast_to(np.minimum(present, dims), docket["limit"].shape)
        ratios = np.ma.array(docket["hindsight"] / gate_limits(0.5, dims)[counts - 1], mask=counts == 0)
        inflation = np.ma.median(ratios, axis=1, keepdims=True).filled(1.0)
        limits = gate_limits(self.kalman.gates[name], dims)[counts - 1] * (counts > 0)
        docket["limit"][:] = limits * np.where(inflation > PLAUSIBLE, inflation, 1.0)
        docket["verdict"][:] = np.where(docket["hindsight"] > docket["limit"], WILD, SOUND)

    def _lasting(self, verdicts: Verdicts) -> np.ndarray:
        """The numbers of the jumps that the filter meets even without their suspects."""
        feeds = dict(self.timeline.feeds)
        for name, jumps in verdicts.jumps.items():
            values = np.broadcast_to(feeds[name].values, (self.count, *feeds[name].values.shape[1:])).copy()
            values[jumps.suspect_places()] = np.nan
            feeds[name] = replace(feeds[name], values=values)
        reports = _filter(self.kalman, replace(self.timeline, feeds=feeds))[2]
        for name, docket in self.dockets.items():
            docket["nis"][:] = np.nan_to_num(reports[name]["nis"], nan=np.inf)
        return verdicts.lasting()

    def _free_jumps(self, verdicts: Verdicts) -> None:
        """A jump is real if the path doubts one side of it, or needs unlikely shocks. Those then give its scale."""
        doubted = [verdicts.doubted()]
        for name, jumps in verdicts.jumps.items():
            docket = self.dockets[name]
            doubted.append(jumps.numbers[(jumps.of_suspects(docket["hindsight"] > docket["limit"]) == 1).all(axis=1)])
            for i, (series, first, since, until) in enumerate(zip(jumps.series, jumps.first, *jumps.gap, strict=True)):
                shocks = self.solution.minima[series].path.shocks[since : until + 1]
                if np.sum(shocks**2) > docket["limit"][series, first]:
                    doubted.append(jumps.numbers[i : i + 1])
        if not len(real := np.concatenate(doubted)):
            return
        real = np.intersect1d(real, self._lasting(verdicts))
        gaps: dict[int, list[tuple[slice, float, int]]] = {}
        for name, jumps in verdicts.jumps.items():
            for i in np.flatnonzero(np.isin(jumps.numbers, real)).tolist():
                gap = slice(jumps.gap[0][i], jumps.gap[1][i] + 1), jumps.surprise[i]
                gaps.setdefault(int(jumps.series[i]), []).append((*gap, self.kalman.sensors[name].space.dims))
        for series, own in gaps.items():
            self.solution.rivals.pop(series, None)  # they were only other ways to do without the jump
            problem, filtered = self._problem(series), self.filtered[series]
            for rows, surprise, _ in own:
                problem.scales[rows] = FREE * surprise
            self._descend(problem, np.concatenate([filtered[:1], filtered]))
            for _ in range(RESCALINGS):
                shocks = self.solution.minima[series].path.shocks
                for rows, _, dims in own:
                    problem.scales[rows] = np.maximum(problem.scales[rows] * np.sum(shocks[rows] ** 2) / dims, 1.0)
                self._descend(problem, self.solution.states[series])
            self._note_misfits(problem)

    def _solve_by_verdicts(self, series: int) -> None:
        problem = self._problem(series)
        problem.gated_df = GAUSSIAN
        weights = self.lineup.by_sensor([each[None] for each in problem.weights])
        for name, docket in self.dockets.items():
            weights[name][0] = docket["verdict"][series] != WILD
        self._descend(problem, self.solution.states[series])
