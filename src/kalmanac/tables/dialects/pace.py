"""How fast a table's fixes move, which tells radians from degrees and minutes from hours, and which way."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl

from ..columns import headers
from ..columns.errors import TableError, quoted
from ..columns.numerals import cells, holds_numbers, numbers
from ..columns.times import Times, as_minutes, find_times
from .absent import has_fix
from .units import ANGLES

_DEGREE = 111_195.0  # metres, of a great circle
_RADIAN = ANGLES["rad"]
_SPEED_WORDS = {"speed", "sog", "groundspeed", "spd"}
_COURSE_WORDS = {"course", "cog", "bearing"}  # a heading or a yaw may be counted from east
_BASELINE = 10  # rows, over which movement outweighs noise
_FASTEST = 350.0  # m/s, of an airliner with the wind
_FASTEST_ON_LAND = 60.0  # m/s
_HARDEST_TURN = 30.0  # m/s²
_ORIGIN = 0.05  # made-up tracks start this near to 0, 0, which is sea in either unit


class Pace(NamedTuple):
    """Medians, in metres and seconds. `excess` is the table's own speed over this one, or NaN if it states none."""

    speed: float
    acceleration: float
    excess: float

    def bears_out(self, factor: float) -> bool:
        """Whether the stated speed is about this many times the fixes', in any unit from m/s to km/h."""
        return bool(0.4 < self.excess / factor < 6)


def pace_of(frame: pl.DataFrame, decimal: str, t: np.ndarray, lat: np.ndarray, lon: np.ndarray) -> Pace | None:
    """From the fixes in the order logged, so that stacked tracks do not mix. None if there are too few."""
    rows = np.flatnonzero(has_fix(lat, lon) & ~np.isnan(t))
    rows = rows[np.diff(t[rows], prepend=np.inf) != 0]
    if len(rows) < 5:
        return None
    t, lat, lon = t[rows], lat[rows], lon[rows]
    steps = _DEGREE * (np.diff(lon) * np.cos(np.radians(lat[1:])) + 1j * np.diff(lat))
    waits = abs(np.diff(t))
    path, elapsed = np.cumsum(steps), np.cumsum(waits)
    lag = min(_BASELINE, len(steps) // 2)
    speeds = abs(path[lag:] - path[:-lag]) / (elapsed[lag:] - elapsed[:-lag])
    acceleration = np.median(abs(np.diff(steps / waits)) / waits[1:])
    excess = np.nan
    stated = [x for x in frame if _SPEED_WORDS & set(headers.words(x.name)) and holds_numbers(x)]
    if ground := [x for x in stated if not {"wind", "vertical", "accuracy"} & set(headers.words(x.name))]:
        claimed = numbers(ground[0], decimal)[rows][1 + lag // 2 :][: len(speeds)]
        if (is_moving := (claimed > 0.5) & (speeds > 0)).sum() >= 3:
            excess = np.median(claimed[is_moving] / speeds[is_moving])
    return Pace(float(np.median(speeds)), float(acceleration), float(excess))


def are_radians(frame: pl.DataFrame, decimal: str, names: tuple[str, str], lat: np.ndarray, lon: np.ndarray) -> bool:
    """Whether coordinates of no stated unit are radians. As degrees, all such lie at sea in the Gulf of Guinea."""
    if (abs(lat) > np.pi / 2).any() or (lon < -np.pi).any() or (lon > 2 * np.pi).any():
        return False
    if not (np.hypot(lat, lon)[has_fix(lat, lon)] > _ORIGIN).any() or (np.hypot(lat, lon) < _ORIGIN).mean() > 0.5:
        return False
    try:
        times = find_times(frame.drop(names), None, None, None, decimal)
        t, is_timed = times.values, not times.may_be_minutes  # a factor of 60 would pass for one of 57
    except TableError:  # the options give the times, and the commonest rate will do to judge by
        t, is_timed = np.arange(frame.height, dtype=float), False
    as_degrees, as_radians = (pace_of(frame, decimal, t, lat * size, lon * size) for size in (1, _RADIAN))
    if as_degrees is None or as_radians is None or as_degrees.bears_out(1):
        return False
    if is_timed and as_radians.bears_out(1):
        return True
    if as_radians.speed > _FASTEST or as_radians.acceleration > _HARDEST_TURN:
        return False
    cause = f"{quoted(*dict.fromkeys(names))} may be radians, since as degrees they lie at sea in the Gulf of Guinea"
    both = [",".join(f"{name}={unit}" for name in dict.fromkeys(names)) for unit in ("rad", "deg")]
    raise TableError(f"{cause}; give {{option}} {both[0]} or {both[1]}", option="units")


def require_unswapped(
    frame: pl.DataFrame, decimal: str, names: tuple[str, str], lat: np.ndarray, lon: np.ndarray
) -> None:
    """Refuse a track that turns as the mirror image of the table's own course, as swapped coordinates make it."""
    courses = [x for x in frame if _COURSE_WORDS & set(headers.words(x.name)[:2]) and holds_numbers(x)]
    rows = np.flatnonzero(has_fix(lat, lon))
    if not courses or len(rows) < 2 * _BASELINE or (abs(lon[rows]) > 90).any():
        return
    stated = np.exp(1j * np.radians(cells(courses[0]).cast(pl.Float64, strict=False).to_numpy()[rows[1:-1]]))

    def agreement(north: np.ndarray, east: np.ndarray) -> float:
        """The mean cosine between each step and its course, for rows in either order."""
        steps = north[2:] - north[:-2] + 1j * (east[2:] - east[:-2]) * np.cos(np.radians(north[1:-1]))
        return float(abs(np.nansum(steps * stated.conj()).real) / (np.nansum(abs(steps * stated)) or np.inf))

    turns = abs(np.nansum(stated)) < 0.9 * np.count_nonzero(np.isfinite(stated))
    if turns and 1 - agreement(lon[rows], lat[rows]) < min(0.1, (0.95 - agreement(lat[rows], lon[rows])) / 4):
        cause = f"{quoted(*names)} seem to be swapped, as the track is the mirror image of {quoted(courses[0].name)}"
        swapped, kept = (f"lat={one},lon={other}" for one, other in (names[::-1], names))
        raise TableError(f"{cause}; give {{option}} {swapped}, or {kept} if they are right", option="roles")


def settled_clock(frame: pl.DataFrame, decimal: str, times: Times, lat: np.ndarray, lon: np.ndarray) -> Times:
    """Times such as 04:59, as hours and minutes or as minutes and seconds, whichever the speed bears out, if either."""
    pace = pace_of(frame, decimal, times.values, lat, lon)
    if pace is not None and pace.bears_out(60):
        return as_minutes(times)
    fastest = _FASTEST if times.zero <= 60 else _FASTEST_ON_LAND  # a stopwatch starts at zero
    is_in_hours = pace is None or pace.bears_out(1) or 60 * pace.speed > fastest
    return replace(times, may_be_minutes=not is_in_hours)
