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
SHORTEST = 1e-6  # of a full step
SOFTNESSES = 10.0 ** -np.arange(1, 14, 2)  # the variances given in turn to what is exact, beside the usual spread's
DRAWS = 8  # starts that are drawn, in opposite pairs
AGREEING = 3  # searches that end at one cost, after which it is taken to be the least


class Minimum(NamedTuple):
    path: Path
    converged: bool
    passes: int = 0  # of the whole search

    @property
    def misfit(self) -> float:
        """The mean squared error in deviations, which should be about one."""
        return 2 * (self.path.cost - self.path.penalty) / max(self.path.freedom, 1.0)

    def fits(self, tolerance: float = 1.0, deviations: float = 3.1) -> bool:
        """Whether the cost is within its chi-square quantile (Wilson and Hilferty's), by default that of 0.999."""
        spread = 2 / (9 * max(self.path.freedom, 1.0))
        return self.misfit <= tolerance * (1 - spread + deviations * math.sqrt(spread)) ** 3


@np.errstate(all="ignore")
def descend(problem: Problem, path: Path, most: int = MOST_PASSES, rival: float = math.inf) -> Minimum:
    """From a guess or a path. It gives up once it cannot hope to get under a `rival` cost."""
    if not problem.structure.has_exact_terms:
        return _descend(problem, path, most, rival)
    for problem.softness in SOFTNESSES:
        found = _descend(problem, path, most, rival)
        path = found.path
        if not path.cost < rival or (path.penalty == 0 and not _has_exact_readings(problem)):
            break
    return found


def _has_exact_readings(problem: Problem) -> bool:
    """Whether the precisions of the last sweep would have been others under another softness."""
    return problem.fields["softened"].item() > 0


def _descend(problem: Problem, path: Path, most: int, rival: float) -> Minimum:
    crawls = 0
    for done in range(1, most + 1):
        has_gaps = path.cost == math.inf
        if (steps := problem.sweep(path)) is None:
            break
        base = problem.roll(path, steps, 0.0) if done == 1 or problem.structure.noise_varies else path
        tolerance = TOLERANCE * max(1.0, min(base.cost, 1e6) / 100)
        trial, length = problem.roll(path, steps, 1.0), 1.0
        # A factor of noise that varies can change its basis, and then the base is no guide to what has been gained.
        if min(abs(base.cost - trial.cost), abs(path.cost - trial.cost)) < tolerance and not has_gaps:
            return Minimum(trial, True)
        while not trial.cost < base.cost + tolerance * has_gaps and length > SHORTEST:
            length *= 0.5 if length > 0.1 else 0.2
            trial = problem.roll(path, steps, length)
        if not trial.cost < base.cost and not (has_gaps and base.cost < math.inf):
            return Minimum(base, trial.cost < math.inf)  # a minimum at a kink, or the edge of where the model works
        before, path = path, trial if trial.cost < base.cost else base
        gain = min(base.cost - path.cost, abs(before.cost - path.cost))
        crawls = crawls + 1 if gain < tolerance and not has_gaps else 0
        if crawls == 3:
            return Minimum(path, True)
        if done > 2 and path.cost - gain * (most - done) > rival:
            break
    return Minimum(path, False)


def search(
    problem: Problem, guesses: Iterable[Path], tolerance: float = 1.0, most_passes: int = 10 * MOST_PASSES
) -> Minimum:
    """The first minimum that fits, or else the least. `tolerance` is by how much the variances may be too small.

    No test tells a false minimum from understated noise, so the search ends when several starts agree.
    """
    first, best, agreeing = problem.passes, None, 0
    last = first + most_passes

    def starts() -> Iterator[Path]:
        yield from guesses
        assert best is not None
        yield from map(problem.coast, _starts(problem, best.path.states[0]))

    for guess in starts():
        found = descend(problem, guess, min(MOST_PASSES, last - problem.passes), best.path.cost if best else math.inf)
        if best is None or found.path.cost < best.path.cost - 1:
            best, agreeing = found, 1
        elif found.path.cost < best.path.cost + 1:
            best, agreeing = min(best, found, key=lambda each: (not each.converged, each.path.cost)), agreeing + 1
        if (best.converged and best.fits(tolerance)) or agreeing == AGREEING or problem.passes >= last:
            break
    assert best is not None
    return best._replace(passes=problem.passes - first)


def _starts(problem: Problem, found: np.ndarray) -> Iterator[np.ndarray]:
    """The prior's mean, then draws from it. What is unknown goes about as far as the best start did."""
    start, space, rng = problem.start, problem.space, np.random.default_rng(0)
    yield start.mean
    moved = np.nan_to_num(start.z(found)[start.is_unknown])
    stds = np.where(start.is_unknown, 1 + math.sqrt(moved @ moved / max(len(moved), 1)), start.stds)
    for field in space.fields:
        if type(field.manifold) is not Manifold:  # further than a quarter turn is no further
            stds[field.errors] = np.minimum(stds[field.errors], math.pi / 2)
    for _ in range(DRAWS // 2):
        step = (stds * rng.standard_normal(space.dims)) @ start.columns
        for sign in (1, -1):
            yield space.canonical(space.plus(start.mean, sign * step))
