"""Forks: other ways that the motion's own noise may have led a path, which scouts miss, as they vary only its start.

Where that noise alone bends the model, a swarm of particles sets out from a point of the path. Its paths are guesses
for the search, and the result's spread covers those that stay far from the best. They count by how the swarm's
likelihood compares with the path's, so a swarm that has lost the track counts for nothing.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from ...engine.driver import Scan
from ...engine.method import examples_of
from ...engine.replay import Replay
from ...errors import ModelError
from ...model.space import Space
from ...timeline.excerpt import Place, end_of, excerpt
from ...timeline.timeline import Timeline
from ..kalman.filter import KalmanFilter
from .evidence import evidence, textbook
from .looks import may_fork
from .search import Search

RECENT = 24  # rows, over which a filter looks for forks. Older ones are rivals by then
PARTICLES, PATHS = 1024, 128
BENT = 3.0  # in log-likelihood, by which it must matter where the model is linearised
FAR = 3.0  # deviations
SERIOUS = 0.5  # the share of a variance that forks must add
GROSS = 3.0  # the same, from which a filter looks again at each reading


class Swarm(NamedTuple):
    """Equally likely paths over some rows, (PATHS, rows, size), and the chance of each."""

    rows: slice
    paths: np.ndarray
    chance: float

    def departures(self, space: Space, means: np.ndarray, variances: np.ndarray) -> np.ndarray:
        """As those of `Rivals`, for a result with these moments in the last rows. They are zero where it is enough."""
        paths = self.paths[:, -len(means) :]
        offsets = space.minus(paths.T, np.broadcast_to(means, paths.shape).T).T.swapaxes(0, 1)
        offsets = offsets * (offsets**2 > FAR**2 * variances[:, None]).any(axis=2, keepdims=True) * self.chance**0.5
        is_serious = ((offsets**2).sum(axis=1) > SERIOUS * variances).any(axis=1)
        return offsets * is_serious[:, None, None]

    def spliced(self, states: np.ndarray, path: int) -> np.ndarray:
        """A whole path, with one of the swarm's in its rows."""
        states = states.copy()
        states[1:][self.rows] = self.paths[path]
        return states


def explore(search: Search, timeline: Timeline, rows: slice, is_bent: bool = False) -> Swarm | None:
    """Send a swarm over these rows of the best path, and descend from where it went.

    It goes only if the motion's noise bends the model there, which is tested unless a filter found that it `is_bent`.
    """
    problem, states = search.problem, search.best.path.states
    filter, space, (first, stop, _) = problem.filter.kalman, problem.space, rows.indices(timeline.rows)
    if timeline.rows < 2 or not _can_swarm(filter) or search.best.path.cost == math.inf:
        return None
    part, start = excerpt(timeline, 0, Place(first), end_of(stop - 1)), filter.layout.at_point(states[first])[None]

    def loglik_about(path: np.ndarray) -> float:
        return float(evidence(filter, part, np.ascontiguousarray(path[None, part.first_row : stop + 1]), start)[0])

    finals = textbook(filter, part, start).finals
    assert finals is not None
    own, reach = loglik_about(states), FAR * np.sqrt(filter.layout.variances(finals[0]))  # by the motion's noise alone
    if not reach.any() or (not is_bent and abs(own - loglik_about(_jostled(space, states, reach))) < BENT):
        return None
    try:
        paths, loglik = _fly(filter, part, states[first])
    except ModelError:  # as where a reading has no noise, or no particle could have given it
        return None
    swarm = Swarm(slice(first, stop), paths[:, first - part.first_row :], 0.0)
    apart = (abs(space.minus(paths[:, -1].T, states[stop][:, None])).T / (reach + 1e-300)).max(axis=1)
    usual, furthest = np.argsort(apart)[[PATHS // 2, -2]]  # the very furthest may be a stray
    for path in [usual] * (loglik > own + 1) + [furthest] * bool(apart[furthest] > 1):
        if search.descend_from(problem.retrace(swarm.spliced(states, path))):
            own = loglik_about(search.best.path.states)
    return swarm._replace(chance=math.exp(min(loglik - own, 0.0)) / PATHS) if math.isfinite(loglik - own) else None


def _can_swarm(filter: KalmanFilter) -> bool:
    is_gaussian = not (any(map(filter.may_doubt, filter.sensors)) or filter.has_densities or filter.constraints)
    return may_fork(filter) and is_gaussian and len(filter.motions) == 1 and not filter.motions[0].flows


def _jostled(space: Space, states: np.ndarray, reach: np.ndarray) -> np.ndarray:
    """Each so far off, to a side of its own. A straight model would have the same likelihood about those."""
    signs = np.random.default_rng(0).choice([-1.0, 1.0], (len(states), space.dims))[::-1]
    return space.plus(states.T, (reach * signs).T).T


def _fly(filter: KalmanFilter, timeline: Timeline, point: np.ndarray) -> tuple[np.ndarray, float]:
    """The smoothed paths from a point, and the log-likelihood."""
    from ..particles.filter import ParticleFilter, ParticleSettings  # most runs never need it

    settings = ParticleSettings(PARTICLES, resample_below=0.5, seed=0)
    swarm = ParticleFilter(filter.traced, *examples_of(filter.model, timeline), settings, smooths=True)
    start = swarm.at_point(point)[None]
    (scan := Scan(swarm, timeline, "advance", start)).run()
    paths = np.empty((PATHS, timeline.rows, filter.space.size))
    for row, state in Replay(swarm, timeline, "smooth", start).states(0):
        paths[:, row] = swarm.belief(state, "smooth").points[:: PARTICLES // PATHS]
    return paths, float(scan.loglik[0])
