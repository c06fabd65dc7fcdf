"""The Earth (WGS 84), seen from a frame that is fixed to it: east, north and up at an origin.

The frame is rigid, so it has no seam and no pole, and holds at any distance. Far from the origin its z is no longer up.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

RADIUS = 6378137.0  # m, at the equator
ECCENTRICITY = 0.0818191908426
SPIN = 7.292115e-5  # rad/s
ATTRACTION = 3.986004418e14  # m³/s²
J2, J4 = 1.08262982e-3, -2.37091e-6  # the ellipsoid's zonal harmonics
STANDARD_GRAVITY = 9.80665


class Earth(NamedTuple):
    origin: np.ndarray  # from the Earth's centre
    pole: np.ndarray  # the unit vector of its axis

    @staticmethod
    def at(lat: float, height: float) -> Earth:
        """From an origin at this latitude in degrees, and height above the ellipsoid."""
        sin, cos = math.sin(math.radians(lat)), math.cos(math.radians(lat))
        normal, pole = RADIUS / math.sqrt(1 - (ECCENTRICITY * sin) ** 2), np.array([0.0, cos, sin])
        return Earth(np.array([0.0, 0.0, normal + height]) - ECCENTRICITY**2 * normal * sin * pole, pole)

    @property
    def spin(self) -> np.ndarray:
        return SPIN * self.pole

    def gravity(self, position: np.ndarray) -> np.ndarray:
        """Normal gravity: the ellipsoid's attraction, and the centrifugal force."""
        radial = self.origin + position
        inverse = 1 / np.sqrt(radial @ radial)
        north = radial @ self.pole
        sine, near = north * inverse, (RADIUS * inverse) ** 2
        square, second, fourth = sine * sine, J2 * near, J4 * near * near
        inward = 1 + 1.5 * second * (1 - 5 * square) - 15 / 8 * fourth * (1 - 14 * square + 21 * square * square)
        southward = sine * (3 * second - 2.5 * fourth * (3 - 7 * square))
        pull = ATTRACTION * inverse * inverse
        return radial * (SPIN**2 - pull * inward * inverse) - self.pole * (SPIN**2 * north + pull * southward)
