"""One receiver's log: its times and positions, how sure it was of them, and its velocities."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import polars as pl
import pymap3d

from .checks.track import require_metres
from .columns import headers
from .columns.errors import TableError, quoted
from .columns.lengths import with_units_named
from .columns.numerals import decimal_mark, holds_numbers, numbers
from .columns.times import Times, as_seconds, find_times, require_one_reading
from .dialects.absent import has_fix
from .dialects.coordinates import in_one_column
from .dialects.gnss import GNSS
from .dialects.individuals import require_one, require_unstacked
from .dialects.known import DialectTable, measured
from .dialects.pace import settled_clock
from .dialects.positions import ROLES, Positions, find_positions, named_roles, named_units
from .dialects.units import LENGTHS, Pairs, pairs
from .geodesy import to_metres
from .speeds import in_metres_a_second, named

_MOTION = {
    "ve": r"v ?e|(vel|velocity) (e|east)",
    "vn": r"v ?n|(vel|velocity) (n|north)",
    "vd": r"v ?d|(vel|velocity) (d|down)",
    "vu": r"v ?u|(vel|velocity) (u|up)",
    "sdv": r"sdv|speed accuracy",
    "speed": r"((gps|gnss|ground) ?)?speed|sog",
    "course": r"((gps|gnss) )?(course|cog|bearing)( deg| degrees)?",  # a heading is the body's, which may differ
}
RECEIVER_ERROR = 2.5  # m on each level axis, where the receiver does not say
VERTICAL = 2.0  # with no satellite below it, a receiver is this much worse in height
LEAST_ERROR = 0.005  # m or m/s, whatever it says
_RADIUS = 1.5  # deviations in a stated accuracy, which is the circle that holds 68% of the fixes
_ONE_RECEIVER = "keep only the rows of the receiver that travelled with the IMU"
_BASELINE = 5.0  # s, over which the fixes show the velocity despite their noise
_MOVING = 1.0  # m/s
_DISAGREEMENT = 0.2  # of the speed. Any other unit, or a reversed axis, is further off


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
    velocity, velocity_std, sources = _velocities(known, rows)
    notes = [*known.notes(), *positions.notes, f"Took the fixes from {quoted(*positions.names, *used.values())}."]
    if sources and _contradicts(velocity, t, lat, lon):
        velocity = np.full(velocity.shape, np.nan)
        notes.append(f"Left out {quoted(*sources)}, which the positions contradict: name the unit in the header.")
    elif sources:
        notes.append(f"Took their velocity from {quoted(*sources)}.")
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
        notes=notes,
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


def _velocities(known: DialectTable, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, list[str]]:
    """From components, or else from speed and course; its deviation; and the columns that gave it."""
    frame, decimal = known.frame, known.decimal
    terms = {role: own[0] for role, _, own in known.terms() if role in _MOTION}
    found = {role: np.full(len(rows), np.nan) for role in _MOTION}
    names = {}
    for role, pattern in _MOTION.items():
        if role in terms:
            names[role] = terms[role].header
            found[role] = measured(terms[role], numbers(frame[names[role]], decimal))[rows]
        elif len(matches := named(pattern, frame.columns)) == 1 and holds_numbers(column := frame[matches[0]]):
            names[role] = column.name
            values = numbers(column, decimal) if role == "course" else in_metres_a_second(column, decimal)[0]
            found[role] = values[rows]
    roles = ["ve", "vn"]
    east, north = found["ve"], found["vn"]
    if np.isnan(east + north).all():
        roles = ["speed", "course"]
        speed, course = (np.where(found[role] >= 0, found[role], np.nan) for role in roles)
        east, north = speed * np.sin(np.radians(course)), speed * np.cos(np.radians(course))
    velocity = np.column_stack([east, north, np.where(np.isnan(found["vd"]), found["vu"], -found["vd"])])
    velocity[np.isnan(east + north)] = np.nan
    sources = [names[role] for role in (*roles, "vd", "vu", "sdv") if role in names]
    return velocity, found["sdv"], [] if np.isnan(velocity).all() else sources


def _contradicts(velocity: np.ndarray, t: np.ndarray, lat: np.ndarray, lon: np.ndarray) -> bool:
    """Whether the velocity, summed over a few seconds, usually leads elsewhere than the fixes went."""
    is_read = ~np.isnan(velocity[:, 0])
    velocity, t, lat, lon = velocity[is_read, :2], t[is_read], lat[is_read], lon[is_read]
    steps = (velocity[1:] + velocity[:-1]) / 2 * np.diff(t)[:, None]
    travel = np.cumsum(np.vstack([np.zeros(2), steps]), axis=0)
    marks = np.unique(np.searchsorted(t, t[0] + _BASELINE * np.unique((t - t[0]) // _BASELINE)).clip(0, len(t) - 1))
    first, last = marks[:-1], marks[1:]
    moved = np.column_stack(pymap3d.geodetic2enu(lat[last], lon[last], 0.0, lat[first], lon[first], 0.0)[:2])
    claimed, spans = travel[last] - travel[first], t[last] - t[first]
    moved, claimed = moved @ [1, 1j], claimed @ [1, 1j]
    telling = (np.maximum(abs(moved), abs(claimed)) > _MOVING * spans) & (spans < 3 * _BASELINE) & (moved != 0)
    if not travel.any():  # a logger's placeholder
        return bool(telling.any())
    telling &= abs(claimed) > _MOVING * spans / 10
    if telling.sum() < 3:
        return False
    ratios = claimed[telling] / moved[telling]  # as complex numbers, a scale and a turn
    return bool(abs(complex(np.median(ratios.real), np.median(ratios.imag)) - 1) > _DISAGREEMENT)
