"""One receiver's log: its times and positions, how sure it was of them, and its velocities."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import polars as pl

from .checks.track import require_metres
from .columns import headers
from .columns.errors import TableError, quoted
from .columns.lengths import with_units_named
from .columns.numerals import decimal_mark
from .columns.times import Times, as_seconds, find_times, require_one_reading
from .dialects.absent import has_fix
from .dialects.coordinates import in_one_column
from .dialects.gnss import GNSS
from .dialects.individuals import require_one, require_unstacked
from .dialects.known import DialectTable
from .dialects.pace import settled_clock
from .dialects.positions import ROLES, Positions, find_positions, named_roles, named_units
from .dialects.units import LENGTHS, Pairs, pairs
from .geodesy import to_metres
from .velocities import read_velocities

RECEIVER_ERROR = 2.5  # m on each level axis, where the receiver does not say
VERTICAL = 2.0  # with no satellite below it, a receiver is this much worse in height
LEAST_ERROR = 0.005  # m or m/s, whatever it says
_RADIUS = 1.5  # deviations in a stated accuracy, which is the circle that holds 68% of the fixes
_ONE_RECEIVER = "keep only the rows of the receiver that travelled with the IMU"


@dataclass(frozen=True)
class FixLog:
    """The rows that have a time and a position, earliest first. NaN is not reported."""

    times: Times  # of every row of the table
    t: np.ndarray
    lat: np.ndarray
    lon: np.ndarray
    height: np.ndarray
    is_ellipsoidal: bool  # or else the heights are above sea level
    geoid: float | None  # how far sea level is above the ellipsoid, if the log shows it
    std: np.ndarray  # (N, 3) east, north and up
    accuracy: np.ndarray
    hdop: np.ndarray
    velocity: np.ndarray  # (N, 3) east, north and up
    velocity_std: np.ndarray
    notes: list[str]


def stated_error(accuracy: np.ndarray, hdop: np.ndarray) -> np.ndarray:
    """The deviation along a level axis that a receiver's reports imply, in metres, or NaN where it made none.

    A dilution of precision says nothing of the receiver, so it can only make a plain one worse.
    """
    diluted = np.where(hdop > 0, RECEIVER_ERROR * np.maximum(hdop, 1.0), np.nan)
    return np.where(accuracy > 0, np.maximum(accuracy / _RADIUS, LEAST_ERROR), diluted)


def has_positions(frame: pl.DataFrame, roles: Pairs | None, decimal: str) -> bool:
    """Whether the table has coordinates: those in `roles`, or any that its dialect or its headers show."""
    if "lat" in (given := pairs(roles, "roles")):
        return headers.words(given["lat"]) in [headers.words(headers.bare(name)) for name in frame.columns]
    if any(name == "lat" for name, *_ in DialectTable(frame, GNSS, decimal).terms()):
        return True
    try:
        return bool(headers.coordinates(frame.columns) or in_one_column(frame))
    except TableError:  # it has several
        return True


def as_gnss_table(frame: pl.DataFrame, decimal: str | None) -> DialectTable:
    """Any table that may hold fixes, with the dialects that it is in."""
    if frame.is_empty():
        raise TableError("the table has no rows")
    frame = with_units_named(frame, LENGTHS)
    return DialectTable(frame, GNSS, decimal_mark(frame, decimal))


def find_fix_times(
    known: DialectTable,
    time: str | None,
    time_format: str | None,
    interval: float | None,
    keys: Collection[str] = (),
) -> Times:
    """The times of such a table: as the user says, else as its dialect does, else by the headers of other columns."""
    if interval is None and (clock := known.clock()):
        time, time_format = clock.unless_given(time, time_format)
    untimed = {*keys, *filter(None, [in_one_column(known.frame)])}  # a pair of coordinates might pass for a date
    times = find_times(known.frame.drop(untimed), time, time_format, interval, known.decimal)
    if times.may_be_minutes:
        try:
            positions = find_positions(known, known.frame.columns, {}, {})
        except TableError:  # whoever reads them, with the user's options, reports it
            return times
        if positions:
            return settled_clock(known.frame, known.decimal, times, positions.lat, positions.lon)
    return require_one_reading(times, is_series=True)


def read_fixes(
    frame: pl.DataFrame,
    roles: Pairs | None = None,
    units: Pairs | None = None,
    time: str | None = None,
    time_format: str | None = None,
    interval: float | None = None,
    decimal: str | None = None,
) -> FixLog:
    """The options are those of `smooth_table`."""
    known = as_gnss_table(frame, decimal)
    frame = known.frame
    times = as_seconds(find_fix_times(known, time, time_format, interval))
    others = [name for name in frame.columns if name not in times.columns]
    positions = _positions(known, others, roles, units)
    rows = times.order()
    rows = rows[has_fix(positions.lat, positions.lon)[rows]]
    if not len(rows):
        raise TableError(f"no row has both a time and a fix in {quoted(*positions.names)}")
    t, lat, lon = times.values[rows], positions.lat[rows], positions.lon[rows]
    points = to_metres(lat, lon)
    _require_one_receiver(known, frame.select(others).drop(positions.sources), times, rows, points)

    used = {role: names[0] for role in ROLES if (names := positions.named(role))}
    found = {role: np.full(len(rows), np.nan) for role in ROLES}
    found |= {role: positions.measures[name].values[rows] for role, name in used.items()}
    if "accuracy" in used and not positions.measures[used["accuracy"]].has_unit and len(rows) > 2:
        scatter = float(np.median(np.linalg.norm(np.diff(points, 2), axis=0)))
        require_metres(used["accuracy"], found["accuracy"], points, scatter)
    is_ellipsoidal = not np.isnan(found["height"]).all()
    separations = found["height"] - found["altitude"]
    velocity, velocity_std, remarks = read_velocities(known, rows, t, lat, lon)
    notes = [*known.notes(), *positions.notes, f"Took the fixes from {quoted(*positions.names, *used.values())}."]
    return FixLog(
        times=times,
        t=t,
        lat=lat,
        lon=lon,
        height=found["height" if is_ellipsoidal else "altitude"],
        is_ellipsoidal=is_ellipsoidal,
        geoid=None if np.isnan(separations).all() else float(np.nanmedian(separations)),
        std=np.column_stack([found["sde"], found["sdn"], found["sdu"]]),
        accuracy=found["accuracy"],
        hdop=found["hdop"],
        velocity=velocity,
        velocity_std=velocity_std,
        notes=notes + remarks,
    )


def _positions(known: DialectTable, candidates: list[str], roles: Pairs | None, units: Pairs | None) -> Positions:
    remedy = "name them with {option} lat=NAME,lon=NAME"
    try:
        positions = find_positions(known, candidates, named_roles(roles, candidates), named_units(units, candidates))
    except TableError as error:
        if error.option != "columns":
            raise
        raise error.with_remedy(remedy, "roles") from None
    if positions is None:
        raise TableError(f"none of {quoted(*candidates)} looks like a latitude and longitude; {remedy}", None, "roles")
    return positions


def _require_one_receiver(
    known: DialectTable, others: pl.DataFrame, times: Times, rows: np.ndarray, points: np.ndarray
) -> None:
    if tracks := known.tracks():
        raise TableError(f"{quoted(*tracks)} tells several tracks apart; {_ONE_RECEIVER}")
    try:
        require_unstacked(others, times)
        if others.width:
            require_one(others[rows], times.values[rows], [points], are_places=True)
    except TableError as error:
        raise error.with_remedy(_ONE_RECEIVER) from None
