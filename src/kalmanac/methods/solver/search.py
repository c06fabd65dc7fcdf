"""Descents from guesses, and restarts for as long as no minimum fits the readings."""

from __future__ import annotations

import math

import numpy as np

from .descent import MOST_PASSES, Minimum, descend
from .problem import Path, Problem
from .scouts import PARTY, TWIN, Scouts

MOST_PARTIES = 6  # of scouts from the prior
PATIENCE = 12  # passes. A path that fits and needs more is sliding along a valley, and gains little
AGREEING = 3  # descents that end at one cost, after which it is taken to be the least
NEAR = 10.0  # in cost: a path so close to the least is not ruled out, though neither fits
ASTRAY = 2.0  # in `Start.wandering`: some seven times as far
ALIKE = 2.0  # in cost, which two deviations add
NEARLY = 1.5  # times the stated variances, within which a later solve may see to a poor fit
MISFIT = 4.0  # times the stated variances, past which a path is said not to fit
UNDERSTATED = 100.0  # times, at most, that a variance is likely to be. A worse fit gets every start


class Search:
    """`tolerance` is by how much the variances may be too small.

    If it `keeps_rivals`, it follows every descent that may end near the least cost, and not only those that may fit,
    since a wild reading spoils the fit of every one alike.
    If it `is_interim`, a path that fits need not have converged.
    """

    best: Minimum
    origin: np.ndarray  # the start of the first guess

    def __init__(
        self,
        problem: Problem,
        most_passes: int,
        tolerance: float = 1.0,
        keeps_rivals: bool = False,
        is_interim: bool = False,
    ) -> None:
        self.problem, self.tolerance, self.margin = problem, tolerance, NEAR * keeps_rivals
        self.last_pass = problem.passes + most_passes
        self.is_interim = is_interim
        self.longest = MOST_PASSES  # of any one descent
        self.ends: list[Minimum] = []
        self.scouted: list[Minimum] = []

    @property
    def is_sound(self) -> bool:
        return any(map(self._is_sound, self.ends))

    def _is_sound(self, found: Minimum) -> bool:
        return (found.converged or self.is_interim) and found.fits(self.tolerance)

    @property
    def is_spent(self) -> bool:
        return self.problem.passes >= self.last_pass

    def descend_from(self, guess: Path) -> bool:
        """Returns whether it ended clearly below every earlier descent."""
        if not self.ends:
            self.origin = guess.states[0]
        elif self.is_spent:
            return False
        ceiling = max(self.best.path.cost + self.margin, self.best.ceiling(self.tolerance)) if self.ends else math.inf
        most = min(self.longest, self.last_pass - self.problem.passes)
        found = descend(self.problem, guess, most, ceiling, self._is_enough if self.is_interim else None)
        is_better = not self.ends or found.path.cost < self.best.path.cost - 1
        if is_better:
            self.best = found
        elif found.path.cost < self.best.path.cost + 1:  # of two ends at one minimum, the first stays
            rank = lambda each: (not each.converged, each.path.cost + TWIN * (each is found))
            self.best = min(self.best, found, key=rank)
        self.ends.append(found)
        return is_better

    def _is_enough(self, path: Path, passes: int) -> bool:
        is_beaten = bool(self.ends) and path.cost > self.best.path.cost and self.best.fits(MISFIT)
        return passes >= PATIENCE and (is_beaten or Minimum(path, False).fits(self.tolerance))

    @np.errstate(all="ignore")
    def restart(self, is_thorough: bool = False) -> None:
        """From the prior's mean, and then from scouts. If `is_thorough` they go out even though a minimum fits.

        No test tells a false minimum from understated noise, so with no fit it ends when several starts agree.
        """
        has_rivals = len(self.ends) > 1
        if not self.is_sound:
            self.descend_from(self.problem.coast(self.problem.start.mean))
        if not is_thorough and (self.is_sound or (self.is_interim and self.best.fits(NEARLY))):
            return
        scouts = Scouts(self.problem, self.origin, self.best.path.freedom)
        count = PARTY if self.is_sound else max(scouts.cheap_party(), PARTY * is_thorough)
        for party in range(MOST_PARTIES):
            has_gained = self._follow(ends := scouts.from_prior(self.best.path, count * 2**party))
            has_missed = sum(each.path.cost < self.best.path.cost + NEAR for each in ends) < len(ends) / 4
            is_done = self.is_sound or (not has_gained and self._is_agreed())
            if (has_rivals and has_missed) or not is_done:
                while not self.is_spent and self._follow(scouts.near(self.best.path)):
                    pass
            if is_done or self.is_sound or self.is_spent:
                return

    def _follow(self, ends: list[Minimum]) -> bool:
        """Descend from the best of some scouts, if that may gain."""
        self.scouted += ends
        may_gain = bool(ends) and (ends[0].path.cost < self.best.path.cost - 1 or not self.is_sound)
        return may_gain and self.descend_from(self.problem.guess(ends[0].path.states))

    def _is_agreed(self) -> bool:
        """The worse the fit, the more starts must agree."""
        costs = [each.path.cost for each in self.ends + self.scouted[1:]]
        agreeing = sum(cost < self.best.path.cost + 1 for cost in costs)
        if self.best.fits(MISFIT):
            return self.is_interim or agreeing >= AGREEING
        return agreeing >= max(AGREEING, len(costs) / 2) and self.best.fits(max(self.tolerance, UNDERSTATED))

    @np.errstate(all="ignore")
    def rein_in(self) -> None:
        """Put a scout's path in the place of a minimum that has gone astray.

        From an unknown start, a few readings are often fitted best by absurd numbers, such as a rate of e⁻²⁰⁰⁰, from
        which no filter returns. A start that is only far off is told from those by the parabola that leads to it.
        """
        problem, best = self.problem, self.best.path
        wandering = lambda path: problem.start.wandering(path.states[0]).sum()
        alike = [path for path in self.witnesses() if path.cost < best.cost + ALIKE]
        tame = min(alike, key=lambda path: path.cost + wandering(path), default=best)
        if wandering(best) - wandering(tame) < ASTRAY:
            return
        steps = problem.sweep(tame)
        none, half, whole = (problem.roll(tame, steps, length).cost - best.cost for length in (0.0, 0.5, 1.0))
        if abs(half - none / 4) + abs(whole) < abs(none) / 8:
            return
        self.best = Minimum(tame, False)
        self.ends = [self.best]
        self.scouted = [each for each in self.scouted if wandering(each.path) < wandering(tame) + ASTRAY]

    def has_strayed(self) -> bool:
        """Whether the best path's start is much further from the prior's mean than the first guess's was."""
        start = self.problem.start
        return bool(
            start.unknowns and max(start.wandering(self.best.path.states[0]) - start.wandering(self.origin)) > ASTRAY
        )

    def minima(self) -> list[Minimum]:
        """Those that fit, or else the least, and any near it that are kept. Some may be one and the same."""
        is_near = lambda each: self.margin and each.converged and each.path.cost < self.best.path.cost + self.margin
        fallback = None if self.is_sound else self.best
        return [each for each in self.ends if self._is_sound(each) or is_near(each) or each is fallback]

    def witnesses(self) -> list[Path]:
        """Paths that are not ruled out, though they need not be minima.

        A minimum that fits may make up for any cost by its width: see `evidence`, which knows of no constraint.
        """
        ends = self.scouted + [each for each in self.ends if not each.converged and each is not self.best]
        may_be_wide = lambda each: each.converged and each.fits() and not self.problem.filter.kalman.constraints
        paths = [each.path for each in ends if each.path.cost < self.best.path.cost + NEAR or may_be_wide(each)]
        return sorted(paths, key=lambda path: path.cost)
