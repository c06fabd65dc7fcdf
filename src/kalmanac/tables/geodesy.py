"""Latitude and longitude to and from Earth-centred metres, which have no seam, no pole and no stretch."""

import numpy as np
import pymap3d

_FLAT_METRES = 1.5e6  # within this, a view from above shortens lengths by a few per cent at most


def to_metres(lat: np.ndarray, lon: np.ndarray) -> np.ndarray:
    """Points on the WGS 84 ellipsoid as (3, T) Earth-centred coordinates. NaN stays NaN."""
    return np.array(pymap3d.geodetic2ecef(lat, lon, 0.0))


def to_degrees(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Latitude and longitude of the ground above or below each of (3, T) points."""
    # Across a long gap a track cuts through the Earth, and deep inside it the conversion loses accuracy.
    earth = pymap3d.Ellipsoid.from_name("wgs84")
    radii = np.array([[earth.semimajor_axis], [earth.semimajor_axis], [earth.semiminor_axis]])
    lat, lon, _ = pymap3d.ecef2geodetic(*points / np.linalg.norm(points / radii, axis=0))
    return lat, lon


def east_north(vectors: np.ndarray, lat: np.ndarray, lon: np.ndarray) -> np.ndarray:
    """The level part of (3, T) Earth-centred vectors at the given places, as (2, T)."""
    return np.array(pymap3d.ecef2enuv(*vectors, lat, lon)[:2])


def flattened(points: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """(3, T) points seen from above those at the rows `centres`, as (2, T). If any is far off, all stay as they are."""
    offsets = points - points[:, centres]
    if np.abs(offsets).max() > _FLAT_METRES:
        return points
    distinct, back = np.unique(centres, return_inverse=True)
    lat, lon = to_degrees(points[:, distinct])
    return east_north(offsets, *((lat[back], lon[back]) if len(distinct) > 1 else (lat, lon)))
