"""Damped Gauss-Newton passes to the nearest minimum, and restarts for as long as that does not fit the readings."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from ...model.manifold import Manifold
from .problem import Path, Problem

MOST_PASSES = 100  # from one guess
TOLERANCE = 1e-4  # of the cost, whose unit is half a variance. A full step that gains less is the last
POLISHES = 10
SHORTEST = 1e-6  # of a full step
SOFTNESSES = 10.0 ** -np.arange(1, 14, 2)  # the variances given in turn to what is exact, beside the usual spread's
STRAGGLERS = 0.05  # the share of a block's series that is not worth another pass over all of them
RUNAWAY = 10.0  # the growth from one step of an unknown start to the next, for all but no gain
DRAWS = 16  # starts that are drawn, in opposite pairs
AGREEING = 3  # searches that end at one cost, after which it is taken to be the least
NEAR = 10.0  # in cost: a minimum so close to the least is not ruled out, though neither fits
THOROUGH = 5  # further searches that must end in a fit, if rivals are sought
UNDERSTATED = 100.0  # times, at most, that a variance is likely to be. A worse fit gets every start


class Minimum(NamedTuple):
    path: Path
    converged: bool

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

    def is_sound(self, tolerance: float) -> bool:
        return self.converged and self.fits(tolerance)


@np.errstate(all="ignore")
def descend(problem: Problem, path: Path, most: int = MOST_PASSES, rival: float = math.inf) -> Minimum:
    """From a guess or a path. It gives up once it cannot hope to get under a `rival` cost."""
    if not problem.structure.has_exact_terms:
        return _settle(problem, path, most, rival)
    found = Minimum(path, False)
    for problem.softness in SOFTNESSES:
        softer, found = found, _settle(problem, path, most, rival)
        path = found.path
        if softer.path.penalty and abs(path.cost - softer.path.cost) < _tolerance(path):
            found = found._replace(converged=True)  # it has only pressed a minimum onto its constraints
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


def _settle(problem: Problem, path: Path, most: int, rival: float) -> Minimum:
    """If the motion's noise had to be held still, descend again under that of the minimum, while that pays."""
    last, descent = problem.passes + most, Descent(problem)
    found = descent.run(path, most, rival)
    while descent.held is not None and problem.passes < last:
        descent, before = Descent(problem), found
        found = descent.run(problem.guess(found.path.states), last - problem.passes, found.path.cost)
        if not found.path.cost < before.path.cost - 1:
            return found if found.converged and found.path.cost < before.path.cost + 1 else before
    return found


class Descent:
    """Noise that varies follows the path from pass to pass. If that upsets the cost, it is `held` where it last was."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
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
def descend_together(problem: Problem, path: Path) -> Iterator[tuple[int, Minimum]]:
    """From a guess at each of a block's series. Yields those for which `search` would take only full steps, once."""
    going = np.ones(problem.count, bool)
    for done in range(1, MOST_PASSES + 1):
        steps = problem.sweep(path)
        base = problem.roll(path, steps, 0.0) if done == 1 or problem.structure.noise_varies else path
        trial = problem.roll(path, steps, 1.0)
        going &= (done == 1) | ~_is_upset(path, base)
        ended = going & (_gain(path, base, trial) < _tolerance(base)) & (done > 1)
        for i in np.flatnonzero(ended).tolist():
            if (found := Minimum(Path(*[part[i] for part in trial]), True)).fits():
                yield i, found
        going &= ~ended & (trial.cost < base.cost)
        if np.count_nonzero(going) <= STRAGGLERS * problem.count:
            return
        path = trial


@np.errstate(all="ignore")
def search(
    problem: Problem,
    guesses: Iterable[Path],
    tolerance: float = 1.0,
    most_passes: int = 10 * MOST_PASSES,
    fewest: int = 1,
) -> list[Minimum]:
    """The minima that fit, as soon as there are `fewest`, or else the least. Some may be one and the same.

    If several are wanted, so are those near the least, since a wild reading spoils the fit of every one alike.

    `tolerance` is by how much the variances may be too small. No test tells a false minimum from understated noise, so
    a search that finds no fit ends when several starts agree.
    """
    last, best, agreeing = problem.passes + most_passes, None, 0
    minima: list[Minimum] = []
    sound, margin = 0, NEAR * (fewest > 1)

    def starts() -> Iterator[Path]:
        yield from guesses
        assert best is not None
        yield from map(problem.coast, _starts(problem, best.path.states[0]))

    for guess in starts():
        ceiling = math.inf if best is None else max(best.path.cost + margin, best.ceiling(tolerance))
        found = descend(problem, guess, min(MOST_PASSES, last - problem.passes), ceiling)
        minima.append(found)
        sound += found.is_sound(tolerance)
        if best is None or found.path.cost < best.path.cost - 1:
            best, agreeing = found, 1
        elif found.path.cost < best.path.cost + 1:
            best, agreeing = min(best, found, key=lambda each: (not each.converged, each.path.cost)), agreeing + 1
        is_agreed = not sound and agreeing >= max(AGREEING, fewest) and best.fits(max(tolerance, UNDERSTATED))
        if sound >= fewest or is_agreed or problem.passes >= last:
            break
    assert best is not None
    is_near = lambda each: margin and each.converged and each.path.cost < best.path.cost + margin
    return [each for each in minima if each.is_sound(tolerance) or is_near(each) or (each is best and not sound)]


def _starts(problem: Problem, found: np.ndarray) -> Iterator[np.ndarray]:
    """The prior's mean, then draws from it. What is unknown goes as far as the best start did.

    Every other pair stays near, since a vague prior is often far wider than the region in which the model works.
    """
    start, space, rng = problem.start, problem.space, np.random.default_rng(0)
    yield start.mean
    moved = np.nan_to_num(start.z(found)[start.is_unknown])
    stds = np.where(start.is_unknown, 1 + math.sqrt(moved @ moved / max(len(moved), 1)), start.stds)
    for field in space.fields:
        if type(field.manifold) is not Manifold:  # further than a quarter turn is no further
            stds[field.errors] = np.minimum(stds[field.errors], math.pi / 2)
    for pair in range(DRAWS // 2):
        step = ((stds if pair % 2 == 0 else np.minimum(stds, 1.0)) * rng.standard_normal(space.dims)) @ start.columns
        for sign in (1, -1):
            yield space.canonical(space.plus(start.mean, sign * step))
