"""Where states and readings are, and which of them each reading may change."""

import itertools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from ...errors import ModelError
from ...model.model import title
from ...model.space import Space, numbers
from ..sampling.filter import require_memory
from .footprint import PROBES, Footprints, footprints
from .serial import Reach


@dataclass(frozen=True, eq=False)
class Localization:
    """Lets a reading change only the states near it. Its influence fades smoothly, to nothing at `radius`.

    `places` has coordinates for each state, (n,) or (n, axes); NaN marks a state that is everywhere, such as a
    parameter. By default a state's place is its index in its array. `period` is the length after which each axis wraps
    round, or np.inf. `readings` has the places of the readings, or is a dict of those by sensor; by default they are
    found from the states that each depends on.

    >>> on_a_torus = km.Localization(5, places=np.indices((20, 30)).reshape(2, -1).T, period=[20, 30])
    """

    radius: float
    places: Any = None
    period: Any = None
    readings: Any = None

    def __post_init__(self) -> None:
        if isinstance(self.radius, bool) or not isinstance(self.radius, Real) or not 0 < self.radius < math.inf:
            raise ModelError(f"localize takes a positive, finite radius, or a km.Localization, not {self.radius!r:.60}")


def taper(fraction: np.ndarray) -> np.ndarray:
    """Gaspari and Cohn's bell of fifth order, from 1 at no distance to 0 at a `fraction` of 1."""
    z = np.clip(2 * fraction, 0, 2)
    near = 1 + z * z * (-5 / 3 + z * (5 / 8 + z * (1 / 2 - z / 4)))
    return np.where(z <= 1, near, (2 - z) ** 4 * (z * z + 2 * z - 0.5) / (12 * np.maximum(z, 1)))


def _coordinates(value: Any, what: str, count: int, axes: int | None = None) -> np.ndarray:
    places = numbers(value, what)
    places = places[:, None] if places.ndim == 1 else places
    if places.ndim != 2 or len(places) != count or not places.size or axes not in (None, places.shape[1]):
        raise ModelError(f"{what} has shape {np.shape(value)}: give ({count}, {axes or 'axes'}), a row for each")
    if np.isinf(places).any():
        raise ModelError(f"{what} must be finite, or NaN for what has no place")
    return np.where(np.isnan(places).any(axis=1, keepdims=True), np.nan, places)


def _indices(space: Space) -> np.ndarray:
    arrays = [f for f in space.fields if not f.manifold.scalar and f.manifold.flat and f.manifold.size > 1]
    if len({f.manifold.size for f in arrays}) != 1:
        raise ModelError(
            "a radius alone needs a state that is an array, or has arrays of one length: say where each state is, "
            "with localize=km.Localization(radius, places=...)"
        )
    places = np.full((space.dims, 1), np.nan)
    for field in arrays:
        places[field.errors, 0] = np.arange(field.manifold.size)
    return places


class Geometry:
    """A localization on one state space. With `ring`, the default places join end to end."""

    def __init__(self, options: Localization, space: Space, ring: bool = False) -> None:
        self.options, self.guessed = options, options.places is None and options.period is None
        self.places = _indices(space) if options.places is None else _coordinates(options.places, "places", space.dims)
        self.everywhere, axes = np.isnan(self.places[:, 0]), self.places.shape[1]
        if self.everywhere.all():
            raise ModelError("places is all NaN: give some states a place, or leave localize out")
        period = np.nanmax(self.places) + 1 if ring else math.inf if options.period is None else options.period
        period = numbers(period, "period")
        if period.shape not in ((), (axes,)) or not (period > 0).all():
            raise ModelError(f"period must be one positive length, or {axes}, with np.inf for an axis that has ends")
        self.period = np.broadcast_to(period, axes)
        self.wraps = np.isfinite(self.period)

    def is_ring(self, respond: Callable[[np.ndarray], np.ndarray]) -> bool:
        """Whether a motion carries a step at one end to the other end more than to the middle."""
        index, last = self.places[:, 0], np.nanmax(self.places)
        for start, end in (0, last), (last, 0):
            change = abs(respond(np.tile(index == start, (PROBES, 1)))).sum(axis=0)
            if change[index == end].sum() > 2 * change[index == last // 2].sum() + 1e-6 * change.max():
                return True
        return False

    def given(self, sensor: str | None, count: int) -> Footprints | None:
        """The places of a sensor's readings, if the user has said."""
        readings = self.options.readings
        if (readings := readings.get(sensor) if isinstance(readings, Mapping) else readings) is None:
            return None
        centres = _coordinates(readings, f"readings, for the {title(sensor)},", count, len(self.period))
        return Footprints(centres, np.where(np.isnan(centres[:, 0]), np.inf, 0.0))

    def locate(self, respond: Callable[[np.ndarray], np.ndarray]) -> Footprints:
        """The places of a function's outputs. A width is infinite for one that is everywhere, and NaN if unknown."""
        wraps, radii = self.wraps, self.period[self.wraps] / (2 * math.pi)
        turns = self.places[:, wraps] / radii  # an axis that wraps is laid on a circle
        laid = np.hstack([radii * np.cos(turns), radii * np.sin(turns), self.places[:, ~wraps]])
        found, widths = footprints(respond, laid)
        (x, y, straight), centres = (
            np.split(found, [len(radii), 2 * len(radii)], axis=1),
            np.empty((len(found), len(wraps))),
        )
        centres[:, wraps], centres[:, ~wraps] = radii * np.arctan2(y, x), straight
        widths[(widths[:, None] > 0.6 * radii).any(axis=1)] = np.inf
        if self.everywhere.any():
            widths[np.isnan(widths) & respond(np.tile(self.everywhere, (PROBES, 1))).any(axis=0)] = np.inf
        return Footprints(centres, widths)

    def own(self) -> Footprints:
        """The states themselves, as readings."""
        return Footprints(self.places, np.where(self.everywhere, np.inf, 0.0))

    def reach(self, readings: Footprints) -> Reach:
        """The widest readings go first, so that no reading needs to look further than its own reach for the others."""
        from scipy.spatial import KDTree

        count, radius = len(readings.widths), self.options.radius
        plateaus = math.sqrt(3) * np.nan_to_num(readings.widths, posinf=np.inf)  # half the span of an even footprint
        plateaus[plateaus < 0.01 * radius] = 0
        order = np.argsort(-plateaus, kind="stable")
        points = np.vstack([np.where(np.isfinite(readings.widths)[:, None], readings.centres, np.nan), self.places])
        rank = np.concatenate([np.argsort(order), np.full(len(self.places), count)])
        placed, unbounded = np.flatnonzero(~np.isnan(points[:, 0])), count + np.flatnonzero(self.everywhere)
        box, inside = np.where(self.wraps, self.period, 0), np.nan_to_num(points)
        inside[:, self.wraps] = inside[:, self.wraps] % box[self.wraps] % box[self.wraps]  # -1e-17 gives the period
        tree, local = KDTree(inside[placed], boxsize=box), ~np.isnan(points[:count, 0])
        limits = np.where(local, radius + plateaus, 0)
        sizes = np.where(local, tree.query_ball_point(inside[:count], limits, return_length=True), len(placed))
        require_memory(
            32.0 * (sizes.sum() + count * len(unbounded)), "the pairs of readings and states within localize's radius"
        )
        lengths, rows, weights = [], [], []
        for part in np.array_split(order, min(count, 1 + sizes.sum() // 200_000)):
            near = tree.query_ball_point(inside[part], np.where(np.isinf(plateaus), np.inf, limits)[part])
            sources = np.repeat(part, [len(each) for each in near])
            targets = placed[np.fromiter(itertools.chain.from_iterable(near), int)]
            gaps = abs(inside[sources] - inside[targets])
            distances = np.linalg.norm(np.minimum(gaps, self.period - gaps), axis=1)
            shares = np.r_[taper((distances - plateaus[sources]) / radius), np.ones(len(part) * len(unbounded))]
            sources, targets = (
                np.r_[sources, part.repeat(len(unbounded))],
                np.r_[targets, np.tile(unbounded, len(part))],
            )
            kept = np.flatnonzero((rank[targets] > rank[sources]) & (shares > 0))
            kept = kept[np.argsort(rank[sources[kept]], kind="stable")]
            lengths.append(np.bincount(rank[sources[kept]] - rank[part[0]], minlength=len(part)))
            rows.append(targets[kept])
            weights.append(shares[kept])
        everyone = np.isinf(plateaus)
        if np.count_nonzero(everyone) > 1:  # these are not in the tree, but must hear of each other
            first = order[: np.count_nonzero(everyone)]
            starts, (a, b) = np.cumsum(np.r_[0, *lengths]), np.triu_indices(len(first), 1)
            rows, weights = (
                [np.insert(np.concatenate(rows), starts[a], first[b])],
                [np.insert(np.concatenate(weights), starts[a], 1.0)],
            )
            lengths = [np.concatenate(lengths) + np.bincount(a, minlength=count)]
        return Reach(order, np.cumsum(np.r_[0, *lengths]), np.concatenate(rows), np.concatenate(weights))
