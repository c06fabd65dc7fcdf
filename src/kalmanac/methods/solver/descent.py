"""Damped Gauss-Newton passes to the nearest minimum."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .problem import Path, Problem

MOST_PASSES = 100  # from one guess
TOLERANCE = 1e-4  # of the cost, whose unit is half a variance. A full step that gains less is the last
POLISHES = 10
SHORTEST, SHORTEST_TOGETHER = 1e-6, 1e-3  # of a full step
SOFTNESSES = 10.0 ** -np.arange(1, 14, 2)  # the variances given in turn to what is exact, beside the usual spread's
PRESSING = 10  # tolerances of penalty, below which all that is left is to press a minimum onto its constraints
STRAGGLERS = 0.05  # the share of a block's series that is not worth another pass over all of them
RUNAWAY = 10.0  # the growth from one step of an unknown start to the next, for all but no gain

Enough = Callable[[Path, int], bool]  # of a path, after so many passes


class Minimum(NamedTuple):
    path: Path
    converged: Any  # for a block of series, each one's

    @property
    def misfit(self) -> float:
        """The mean squared error in deviations, which should be about one."""
        return 2 * (self.path.cost - self.path.penalty - self.path.baseline) / max(self.path.freedom, 1.0)

    def fits(self, tolerance: float = 1.0) -> bool:
        """Whether the cost is within its chi-square quantile of 0.999, by Wilson and Hilferty's formula."""
        return self.path.cost <= self.ceiling(tolerance)

    def ceiling(self, tolerance: float) -> float:
        """The highest cost that fits."""
        freedom = max(self.path.freedom, 1.0)
        spread = 2 / (9 * freedom)
        quantile = freedom * (1 - spread + 3.1 * math.sqrt(spread)) ** 3
        return self.path.penalty + self.path.baseline + tolerance * quantile / 2


@np.errstate(all="ignore")
def descend(
    problem: Problem, path: Path, most: int = MOST_PASSES, rival: float = math.inf, is_enough: Enough | None = None
) -> Minimum:
    """From a guess or a path. It gives up once it cannot hope to get under a `rival` cost, or `is_enough`."""
    if not problem.structure.has_exact_terms:
        return _settle(problem, path, most, rival, is_enough)
    found, is_pressing = Minimum(path, False), False
    for problem.softness in SOFTNESSES:
        is_pressing |= found.converged and 0 < found.path.penalty < PRESSING * _tolerance(path)
        found = _settle(problem, path, most, rival)
        found, path = found._replace(converged=found.converged or is_pressing), found.path
        if not path.cost < rival or (path.penalty == 0 and not _has_exact_readings(problem)):
            break
    return found


@np.errstate(all="ignore")
def polish(problem: Problem, path: Path) -> Path:
    """Full steps from a minimum until they gain only rounding, so that it moves smoothly with the model's numbers."""
    for _ in range(POLISHES):
        trial = problem.roll(path, problem.sweep(path), 1.0)
        if not trial.cost < path.cost + TOLERANCE:
            break
        path, gain = trial, abs(path.cost - trial.cost)
        if gain < TOLERANCE**3 * max(abs(path.cost), 1.0):
            break
    return path


def _has_exact_readings(problem: Problem) -> bool:
    """Whether the precisions of the last sweep would have been others under another softness."""
    return problem.fields["softened"].item() > 0


def _settle(problem: Problem, path: Path, most: int, rival: float, is_enough: Enough | None = None) -> Minimum:
    """If the motion's noise had to be held still, descend again under that of the minimum, while that pays."""
    last, descent = problem.passes + most, Descent(problem, is_enough)
    found = descent.run(path, most, rival)
    while descent.held is not None and problem.passes < last:
        descent, before = Descent(problem, is_enough), found
        found = descent.run(problem.guess(found.path.states), last - problem.passes, found.path.cost)
        if not found.path.cost < before.path.cost - 1:
            return found if found.converged and found.path.cost < before.path.cost + 1 else before
    return found


class Descent:
    """Noise that varies follows the path from pass to pass. If that upsets the cost, it is `held` where it last was."""

    def __init__(self, problem: Problem, is_enough: Enough | None) -> None:
        self.problem, self.is_enough = problem, is_enough
        self.held: np.ndarray | None = None

    def run(self, path: Path, most: int, rival: float) -> Minimum:
        problem, crawls, stride = self.problem, 0, math.inf
        for done in range(1, most + 1):
            has_gaps = path.cost == math.inf
            steps, base = self._sweep(path, is_first=done == 1)
            if not math.isfinite(steps.sum()):
                break
            tolerance, trial = _tolerance(base), problem.roll(path, steps, 1.0)
            if _gain(path, base, trial) < tolerance and not has_gaps:
                return Minimum(trial, True)
            trial = self._shorten(path, steps, trial, base.cost + tolerance * has_gaps)
            if not trial.cost < base.cost and not (has_gaps and base.cost < math.inf):
                return Minimum(base, bool(trial.cost < math.inf))  # at a kink, or at the edge of where the model works
            if problem.start.unknowns:
                stride, last = problem.start.unknown_distance(path.states[0], trial.states[0]), stride
                if stride > RUNAWAY * last and base.cost - trial.cost < 1:
                    return Minimum(base, False)  # the readings are fitted best at infinity, from where nothing returns
            best = trial if trial.cost < base.cost else base
            path, gain = best, _gain(path, base, best)
            crawls = crawls + 1 if gain < tolerance and not has_gaps else 0
            if crawls == 3:
                return Minimum(path, True)
            if done > 2 and path.cost - gain * (most - done) > rival:
                break
            if self.is_enough is not None and self.is_enough(path, done):
                break
        return Minimum(path, False)

    def _sweep(self, path: Path, is_first: bool) -> tuple[np.ndarray, Path]:
        """The start's steps, and the path with its gaps closed and under the sweep's noise."""
        problem = self.problem
        before = None if is_first else problem.about
        steps = problem.sweep(path, self.held)
        base = problem.roll(path, steps, 0.0) if is_first or problem.structure.noise_varies else path
        if self.held is None and before is not None and _is_upset(path, base):
            self.held = before
            return self._sweep(path, False)
        return steps, base

    def _shorten(self, path: Path, steps: np.ndarray, trial: Path, ceiling: float) -> Path:
        length = 1.0
        while not trial.cost < ceiling and length > SHORTEST:
            length *= 0.5 if length > 0.1 else 0.2
            trial = self.problem.roll(path, steps, length)
        return trial


def _is_upset(path: Path, base: Path) -> np.ndarray:
    return np.logical_not(base.cost <= path.cost + abs(path.cost) + 10)


def _tolerance(base: Path) -> np.ndarray:
    return TOLERANCE * np.maximum(1.0, np.minimum(base.cost, 1e6) / 100)


def _gain(path: Path, base: Path, trial: Path) -> np.ndarray:
    """The `base` is the path under its own noise. It is no guide if the noise's factor has changed its basis."""
    return np.fmin(abs(base.cost - trial.cost), abs(path.cost - trial.cost))


@np.errstate(all="ignore")
def descend_together(
    problem: Problem,
    path: Path,
    most: int = MOST_PASSES,
    tolerance: float = 0.0,
    stragglers: float = STRAGGLERS,
) -> Minimum:
    """From a guess at each of a block's series. Each pass tries one length for each, and learns from the result."""
    going, converged, lengths = np.ones(problem.count, bool), np.zeros(problem.count, bool), np.ones(problem.count)
    for done in range(1, most + 1):
        steps = problem.sweep(path)
        base = problem.roll(path, steps, 0.0) if done == 1 or problem.structure.noise_varies else path
        trial = problem.roll(path, steps, lengths)
        if done == 1:
            path = base
        else:
            going &= ~_is_upset(path, base) & (path.cost < math.inf)
            converged |= going & (lengths == 1) & (_gain(path, base, trial) < tolerance + _tolerance(base))
        moves = going & (converged | (trial.cost < base.cost))
        for own, new in zip(path, trial, strict=True):
            own[moves] = new[moves]
        lengths = np.where(moves, np.minimum(3 * lengths, 1.0), lengths / 5)
        going &= ~converged & (lengths > SHORTEST_TOGETHER)
        if np.count_nonzero(going) <= stragglers * problem.count:
            break
    return Minimum(path, converged)
