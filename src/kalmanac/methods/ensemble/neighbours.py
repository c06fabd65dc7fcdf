"""The reach of each sensor's readings in one model, worked out when first needed."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from ...engine.failure import HERE
from ...engine.stepper import Given
from ...errors import ModelError
from ...model.model import Model
from .footprint import PROBES, Footprints, responder, scales
from .functions import MemberSensor
from .localization import Localization, Placement
from .reach import Reach
from .update import Evidence


class _Known(NamedTuple):
    """Where a sensor's readings were, for the last arguments that it was `asked` with."""

    ring: bool
    asked: list[bytes]
    places: Footprints
    reach: Reach


class Neighbours:
    """Functions are probed about `members`, which are fixed so that a step can be replayed."""

    def __init__(self, options: Localization, model: Model, members: np.ndarray) -> None:
        self.space = space = model.prior.space
        self.members, self.scale = members[:PROBES].copy(), scales(space, members)
        self.placements = {False: Placement(options, space), True: Placement(options, space, ring=True)}
        if isinstance(options.readings, Mapping) and (unknown := set(options.readings) - set(model.sensors)):
            raise ModelError(f"localize has readings for {unknown.pop()!r}, but the model has no sensor of that name")
        self._known: dict[str | None, _Known] = {}
        self._own: dict[bool, Reach] = {}

    def is_ring(self, motion: Callable[..., np.ndarray], arguments: Given) -> bool:
        respond = responder(lambda x: motion(x, arguments), self.space, self.space, self.members, self.scale)
        return self.placements[False].guessed and self.placements[False].is_ring(respond)

    def of_sensor(
        self,
        name: str | None,
        sensor: MemberSensor,
        arguments: Given,
        ring: bool,
        members: np.ndarray,
        readings: Evidence,
    ) -> Reach:
        """`readings` has what the `members` expect."""
        placement = self.placements[ring]

        def locate(about: np.ndarray) -> Footprints:
            means = lambda points: sensor(points, arguments).means
            return placement.locate(responder(means, self.space, sensor.space, about, self.scale))

        asked, known = [np.asarray(x).tobytes() for x in arguments.values()], self._known.get(name)
        if known is None or (known.ring, known.asked) != (ring, asked):
            places = placement.given(name, sensor.space.dims) or locate(self.members)
            unmoved = known is not None and known.ring == ring and all(map(_same, places, known.places))
            reach = known.reach if known and unmoved else placement.reach(places)
            known = self._known[name] = _Known(ring, asked, places, reach)
        lost = np.isnan(known.places.widths) & readings.seen
        if not lost.any() or not (lost := lost & (np.ptp(readings.expected, axis=0) > 0)).any():
            return known.reach
        centres, widths = known.places.centres.copy(), known.places.widths.copy()
        for low in range(0, len(members), PROBES):  # a reading may be flat in places, as rain is where it is dry
            found = locate(members[low : low + PROBES])
            centres[lost], widths[lost] = found.centres[lost], found.widths[lost]
            lost &= np.isnan(widths)
            if not lost.any():
                return placement.reach(Footprints(centres, widths))
        raise ModelError(
            f"component {lost.argmax()} of the {sensor.name} has no slope {HERE}, so its place cannot be found: give "
            "it with localize=km.Localization(radius, readings=...)"
        )

    def of_states(self, ring: bool) -> Reach:
        """For the smoother, in which the states of the next row are the readings."""
        if ring not in self._own:
            self._own[ring] = self.placements[ring].reach(self.placements[ring].own())
        return self._own[ring]


def _same(a: np.ndarray, b: np.ndarray) -> bool:
    return np.array_equal(a, b, equal_nan=True)
