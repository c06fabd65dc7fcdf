"""Which states, and which other readings, each reading may change."""

import itertools
import math
from typing import NamedTuple

import numpy as np

from ...engine.limits import require_memory
from .footprint import Footprints

_BATCH = 200_000  # pairs


class Reach(NamedTuple):
    """Reading `order[k]` acts on `rows[starts[k]:starts[k + 1]]`, by `weights`. Rows are readings, then states."""

    order: np.ndarray
    starts: np.ndarray
    rows: np.ndarray
    weights: np.ndarray

    def among_readings(self) -> "Reach":
        """With the readings themselves in place of the states."""
        count = len(self.order)
        kept = self.rows < count
        earlier = self.order.repeat(np.diff(self.starts))[kept]
        later, weights, own = self.rows[kept], self.weights[kept], np.arange(count)
        # As readings they hear only from those before them, but as states from both sides and from themselves.
        sources = np.concatenate([earlier, earlier, later, own])
        targets = np.concatenate([later, count + later, count + earlier, count + own])
        shares = np.concatenate([weights, weights, weights, np.ones(count)])
        ranks = np.argsort(self.order)[sources]
        by_rank = np.argsort(ranks, kind="stable")
        return Reach(self.order, np.append(0, np.bincount(ranks).cumsum()), targets[by_rank], shares[by_rank])


def taper(fraction: np.ndarray) -> np.ndarray:
    """Gaspari and Cohn's bell of fifth order, from 1 at no distance to 0 at a `fraction` of 1."""
    z = np.clip(2 * fraction, 0, 2)
    near = 1 + z * z * (-5 / 3 + z * (5 / 8 + z * (1 / 2 - z / 4)))
    return np.where(z <= 1, near, (2 - z) ** 4 * (z * z + 2 * z - 0.5) / (12 * np.maximum(z, 1)))


class _Map:
    """Points, (N, axes), among which to look for neighbours. One with NaN for a place is near everything."""

    def __init__(self, points: np.ndarray, period: np.ndarray) -> None:
        from scipy.spatial import KDTree

        wraps, self.period = np.isfinite(period), period
        self.everywhere = np.isnan(points[:, 0])
        self.placed = np.flatnonzero(~self.everywhere)
        self.points = np.nan_to_num(points)
        for _ in range(2):  # the remainder of -1e-17 is the period itself
            self.points[:, wraps] %= period[wraps]
        self.tree = KDTree(self.points[self.placed], boxsize=np.where(wraps, period, 0))

    def count_near(self, sources: np.ndarray, limits: np.ndarray) -> int:
        return int(self.tree.query_ball_point(self.points[sources], limits, return_length=True).sum())

    def near(self, sources: np.ndarray, limits: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The pairs of a source and a placed point within its limit, and their distances."""
        found = self.tree.query_ball_point(self.points[sources], limits)
        sources = sources.repeat([len(each) for each in found])
        targets = self.placed[np.fromiter(itertools.chain.from_iterable(found), int)]
        gaps = abs(self.points[sources] - self.points[targets])
        return sources, targets, np.linalg.norm(np.minimum(gaps, self.period - gaps), axis=1)


def reach_of(readings: Footprints, places: np.ndarray, period: np.ndarray, radius: float) -> Reach:
    """The widest readings go first, so that no reading needs to look further than its own reach for the others."""
    count = len(readings.widths)
    plateaus = math.sqrt(3) * np.nan_to_num(readings.widths, posinf=np.inf)  # half the span of an even footprint
    plateaus[plateaus < 0.01 * radius] = 0
    order = np.argsort(-plateaus, kind="stable")
    rank = np.append(np.argsort(order), np.full(len(places), count))  # of each row: the states come after all readings
    centres = np.where(np.isfinite(readings.widths)[:, None], readings.centres, np.nan)
    world = _Map(np.vstack([centres, places]), period)
    limits = np.where(np.isnan(readings.widths), 0, radius + plateaus)
    unplaced = np.flatnonzero(world.everywhere & np.append(np.isinf(plateaus), np.ones(len(places), bool)))
    most = world.count_near(order, limits[order]) + count * len(unplaced)
    require_memory(32.0 * most, "the pairs of readings and states within localize's radius")
    starts, rows, weights = np.zeros(count + 1, int), np.empty(most, int), np.empty(most)
    for part in np.array_split(order, min(count, 1 + most // _BATCH)):
        sources, targets, distances = world.near(part, limits[part])
        shares = np.append(taper((distances - plateaus[sources]) / radius), np.ones(len(part) * len(unplaced)))
        ranks = rank[np.append(sources, part.repeat(len(unplaced)))]
        targets = np.append(targets, np.tile(unplaced, len(part)))
        kept = np.flatnonzero((rank[targets] > ranks) & (shares > 0))
        kept = kept[np.argsort(ranks[kept], kind="stable")]
        first = rank[part[0]]
        done = starts[first]
        starts[first + 1 : first + 1 + len(part)] = (
            done + np.bincount(ranks[kept] - first, minlength=len(part)).cumsum()
        )
        rows[done : done + len(kept)] = targets[kept]
        weights[done : done + len(kept)] = shares[kept]
    return Reach(order, starts, rows[: starts[-1]], weights[: starts[-1]])
