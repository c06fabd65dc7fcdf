"""The reach of each sensor's readings in one model, worked out when first needed."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ...errors import ModelError
from ...model.model import Model
from ..sampling.mapped import HERE
from .footprint import PROBES, Footprints, responder, scales
from .functions import Function, Sensor
from .localization import Geometry, Localization
from .serial import Reach


class Neighbours:
    """Functions are probed about `members`, which are fixed so that a step can be replayed."""

    def __init__(self, options: Localization, model: Model, members: np.ndarray) -> None:
        self.space = space = model.prior.space
        self.members, self.scale = members[:PROBES].copy(), scales(space, members)
        self.geometries = {False: Geometry(options, space), True: Geometry(options, space, ring=True)}
        if isinstance(options.readings, Mapping) and (unknown := set(options.readings) - set(model.sensors)):
            raise ModelError(f"localize has readings for {unknown.pop()!r}, but the model has no sensor of that name")
        self._known: dict[Any, tuple[Any, Footprints, Reach]] = {}
        self._own: dict[bool, Reach] = {}

    def is_ring(self, motion: Function, arguments: dict[str, Any]) -> bool:
        respond = responder(lambda x: motion(x, arguments), self.space, self.space, self.members, self.scale)
        return self.geometries[False].guessed and self.geometries[False].is_ring(respond)

    def of_sensor(
        self,
        name: str | None,
        sensor: Sensor,
        arguments: dict[str, Any],
        ring: bool,
        members: np.ndarray,
        telling: np.ndarray,
    ) -> Reach:
        """`telling` marks the readings that are present and that differ between the `members`."""
        geometry, function = self.geometries[ring], lambda x: sensor(x, arguments).means
        locate = lambda about: geometry.locate(responder(function, self.space, sensor.space, about, self.scale))
        asked, known = [ring, *(np.asarray(x).tobytes() for x in arguments.values())], self._known.get(name)
        if known is None or known[0] != asked:
            places = geometry.given(name, len(telling)) or locate(self.members)
            same = known is not None and known[0][0] == ring and all(map(_same, places, known[1]))
            known = self._known[name] = asked, places, known[2] if known and same else geometry.reach(places)
        _, places, reach = known
        if not (lost := np.isnan(places.widths) & telling).any():
            return reach
        centres, widths = places.centres.copy(), places.widths.copy()
        for low in range(0, len(members), PROBES):  # a reading may be flat in places, as rain is where it is dry
            found = locate(members[low : low + PROBES])
            centres[lost], widths[lost] = found.centres[lost], found.widths[lost]
            if not (lost := np.isnan(widths) & telling).any():
                return geometry.reach(Footprints(centres, widths))
        raise ModelError(
            f"component {lost.argmax()} of the {sensor.name} has no slope {HERE}, so its place cannot be found: give "
            "it with localize=km.Localization(radius, readings=...)"
        )

    def of_states(self, ring: bool) -> Reach:
        """For the smoother, in which the states of the next row are the readings."""
        if ring not in self._own:
            self._own[ring] = self.geometries[ring].reach(self.geometries[ring].own())
        return self._own[ring]


def _same(a: np.ndarray, b: np.ndarray) -> bool:
    return np.array_equal(a, b, equal_nan=True)


def among_readings(reach: Reach) -> Reach:
    """With the readings themselves in place of the states."""
    count = len(reach.order)
    sources, kept = np.repeat(reach.order, np.diff(reach.starts)), reach.rows < count
    a, b, weights, own = sources[kept], reach.rows[kept], reach.weights[kept], np.arange(count)
    ranks = np.argsort(reach.order)[np.r_[a, a, b, own]]
    by_rank, starts = np.argsort(ranks, kind="stable"), np.r_[0, np.bincount(ranks).cumsum()]
    rows, shares = np.r_[b, count + b, count + a, count + own], np.r_[weights, weights, weights, np.ones(count)]
    return Reach(reach.order, starts, rows[by_rank], shares[by_rank])
