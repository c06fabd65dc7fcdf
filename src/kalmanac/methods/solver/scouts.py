"""Copies of a problem that set out from other starts, side by side.

Each scout's prior is centred on its own start, and is finite even where the start is unknown. So where the readings
leave a choice, as along a ring or a long valley, the scouts stay spread over it, and none runs off to infinity.
"""

from __future__ import annotations

import math

import numpy as np

from ...engine.driver import TILE_WORK
from ...model.manifold import Manifold
from .descent import SOFTNESSES, Minimum, descend_together
from .problem import Path, Problem

PARTY, LARGEST_PARTY = 16, 64  # scouts, in opposite pairs
MOST_PASSES = 20
STRAGGLERS = 0.25  # the share of a party that is not waited for
TWIN = 0.05  # in cost, within which the readings cannot tell two paths apart
ROUGHLY = 0.02  # a gain in cost, below which a scout has arrived
PATIENCE = 3e-4  # with a differential equation. A wild start often falls into a pole, where it would crawl
STEP_WORK = 50  # multiplications, roughly, that any move or number read takes
PYTHON_WORK = 2e5  # multiplications that take as long as the Python round a pass


class Scouts:
    """Their number and draws follow from how much has been read, and not from how that is laid out in rows.

    So `filter` and `Live` agree, and each solve tries new ones.
    """

    def __init__(self, problem: Problem, guess: np.ndarray, freedom: float) -> None:
        self.problem, self.start, self.guess = problem, problem.start, guess
        numbers = round(freedom) + self.start.unknowns
        moves, n = problem.rows if problem.filter.kalman.motions else 0, problem.space.dims
        self.rng = np.random.default_rng(numbers)
        self.work = max(numbers, 1) * (STEP_WORK + n**2) + moves * (STEP_WORK + n**3)
        self.pairs = 0  # that have been drawn
        self.most = PARTY if problem.filter.pool.opaque else max(2, int(TILE_WORK / self.work))  # in one party

    def cheap_party(self) -> int:
        """As many as take about twice as long as one."""
        return max(2, int(PYTHON_WORK / self.work))

    def from_prior(self, best: Path, count: int) -> list[Minimum]:
        """From draws of the prior. What is unknown goes about as far as the guess, or the best path, has."""
        count = min(count, LARGEST_PARTY, self.most) // 2
        reaches = self._reaches(best.states[0])[(self.pairs + np.arange(count)) % 4]
        self.pairs += count
        steps = reaches * self.rng.standard_normal(reaches.shape)
        return self._send(self.start.mean, steps, reaches, best)

    def near(self, best: Path) -> list[Minimum]:
        """From the best start, with one component moved in each pair, if a party has room for them all.

        Where several landmarks each have a mirror image, a draw of the prior seldom has all on the right side.
        """
        reach = self._reaches(found := best.states[0])[0]
        steps = np.diag(reach * (1 + self.rng.random(len(reach))))[~self.start.is_fixed]
        if not 0 < 2 * len(steps) <= self.most:
            return []
        return self._send(found, steps, np.tile(reach, (len(steps), 1)), best)

    def _reaches(self, found: np.ndarray) -> np.ndarray:
        """Four sets of deviations. The last stays near, since a model may work in only a small part of its prior."""
        start, is_unknown = self.start, self.start.is_unknown
        moved, guessed = abs(np.nan_to_num(start.z(np.array([found, self.guess]))))
        # A far scout's end turns on its start's last digit, in which `filter` and `Live` may differ.
        moved, guessed = (np.exp2(np.round(4 * np.log2(1 + each)) / 4) - 1 for each in (moved, guessed))
        usual = math.sqrt(np.sum(moved[is_unknown] ** 2) / max(start.unknowns, 1))
        reaches = np.array(
            [
                np.where(is_unknown, 1 + usual, start.stds),
                np.where(is_unknown, 1 + guessed, start.stds),
                np.where(is_unknown, 1 + moved, 2 * start.stds),
                np.minimum(start.stds, 1.0),
            ]
        )
        for field in start.space.fields:
            if type(field.manifold) is not Manifold:  # further than a quarter turn is no further
                reaches[:, field.errors] = np.minimum(reaches[:, field.errors], math.pi / 2)
        return reaches

    def _send(self, centre: np.ndarray, steps: np.ndarray, reaches: np.ndarray, best: Path) -> list[Minimum]:
        """Each step, and its opposite. Returns the paths that they end on, from the least true cost up."""
        problem, space = self.problem, self.start.space
        steps = np.vstack([steps, -steps]) @ self.start.columns
        starts = space.canonical(space.plus(np.tile(centre, (len(steps), 1)).T, steps.T)).T
        party = problem.copies(self.start.centred_on(starts, np.vstack([reaches, reaches])))
        party.softness, party.patience = SOFTNESSES[1], PATIENCE
        paths, arrived = descend_together(party, party.coast(starts), MOST_PASSES, ROUGHLY, STRAGGLERS)
        ends, own, party.start = paths.states[:, 0], party.start, self.start
        paths = paths._replace(
            cost=paths.cost - own.cost(ends) + self.start.cost(ends), freedom=paths.freedom - self.start.unknowns
        )
        # Its own prior holds each a little off its minimum, which would hide that two minima fit exactly alike.
        freed = party.roll(paths, party.sweep(paths), 1.0)
        is_twin = abs(problem.misfit_cost(freed) - problem.misfit_cost(best)) < TWIN
        problem.passes += math.ceil(party.passes * (PYTHON_WORK + party.count * self.work) / (PYTHON_WORK + self.work))
        found = [Minimum((freed if is_twin[i] else paths).of(i), arrived[i]) for i in range(party.count)]
        return sorted((each for each in found if each.path.cost < math.inf), key=lambda each: each.path.cost)
