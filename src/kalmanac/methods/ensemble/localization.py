"""Where states and readings are."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ...errors import ModelError
from ...model.model import title
from ...model.space import Space, numbers
from .footprint import PROBES, Footprints, footprints
from .reach import Reach, reach_of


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
    places: ArrayLike | None = None
    period: ArrayLike | None = None
    readings: Any = None

    def __post_init__(self) -> None:
        if isinstance(self.radius, bool) or not isinstance(self.radius, Real) or not 0 < self.radius < math.inf:
            raise ModelError(f"localize takes a positive, finite radius, or a km.Localization, not {self.radius!r:.60}")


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


class Placement:
    """A localization on one state space. With `ring`, the default places join end to end."""

    def __init__(self, options: Localization, space: Space, ring: bool = False) -> None:
        self.options, self.guessed = options, options.places is None and options.period is None
        self.places = _indices(space) if options.places is None else _coordinates(options.places, "places", space.dims)
        self.everywhere, axes = np.isnan(self.places[:, 0]), self.places.shape[1]
        if self.everywhere.all():
            raise ModelError("places is all NaN: give some states a place, or leave localize out")
        unsaid = np.nanmax(self.places) + 1 if ring else math.inf
        period = numbers(unsaid if options.period is None else options.period, "period")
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
        x, y, straight = np.split(found, [len(radii), 2 * len(radii)], axis=1)
        centres = np.empty((len(found), len(wraps)))
        centres[:, wraps] = radii * np.arctan2(y, x)
        centres[:, ~wraps] = straight
        widths[(widths[:, None] > 0.6 * radii).any(axis=1)] = np.inf
        if self.everywhere.any():
            widths[np.isnan(widths) & respond(np.tile(self.everywhere, (PROBES, 1))).any(axis=0)] = np.inf
        return Footprints(centres, widths)

    def own(self) -> Footprints:
        """The states themselves, as readings."""
        return Footprints(self.places, np.where(self.everywhere, np.inf, 0.0))

    def reach(self, readings: Footprints) -> Reach:
        return reach_of(readings, self.places, self.period, self.options.radius)
