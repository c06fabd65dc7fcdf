"""Which table is which, and their readings on one clock."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from ...errors import DataError
from ...tables.columns.epochs import HOUR, UNIX
from ...tables.columns.errors import TableError, counted, quoted
from ...tables.columns.numerals import decimal_mark
from ...tables.columns.times import Times, past_restarts
from ...tables.fixes import FixLog, has_positions, read_fixes, stated_error
from ...tables.formats.source import CLOCK_OPTIONS, with_settled
from ...tables.imu import ImuLog, read_imu
from ...tables.sensors import has_gyro
from ...tables.speeds import read_wheel, wheel_columns
from .fixes import Fixes
from .imu import Imu
from .journey import Wheel
from .options import NavigationOptions
from .trajectory import LONGEST_GAP

MOST_ROWS, MOST_HOURS = 10_000_000, 12  # of the IMU
_TITLES = {"imu": "an IMU's readings", "gnss": "fixes"}


class GivenTable(NamedTuple):
    frame: pl.DataFrame
    settled: Mapping[str, Any]  # the options that its format or its index leaves in no doubt
    name: str
    blaming: Callable[[], AbstractContextManager[None]]  # rewords an error so that it points to this table


@dataclass(frozen=True)
class Logs:
    """What `trajectory` takes, in seconds on the scale of `gnss.times`, and what the result's table needs."""

    imu: Imu
    fixes: Fixes
    wheel: Wheel | None
    places: np.ndarray  # each row of the IMU's table among those of `imu`, or -1 if it has no time
    gnss: FixLog
    notes: list[str]


def kinds_in(table: GivenTable, options: NavigationOptions) -> set[str]:
    """Which of "imu", "gnss" and "wheel" its columns show. A table that shows none may still hold a wheel's `speed`."""
    with table.blaming():
        decimal = decimal_mark(table.frame, options.decimal or table.settled.get("decimal"))
        shown = {
            "imu": has_gyro(table.frame, options.gyro, decimal),
            "gnss": has_positions(table.frame, options.roles, decimal),
            "wheel": bool(wheel_columns(table.frame, options.wheel_speed)),
        }
    return {kind for kind, is_shown in shown.items() if is_shown}


def assigned(tables: Sequence[GivenTable], options: NavigationOptions) -> dict[str, GivenTable]:
    """The table of each kind, in whatever order they came. One may serve as several."""
    kinds = [kinds_in(table, options) for table in tables]
    chosen: dict[str, int] = {}
    for kind, title in _TITLES.items():
        showing = sorted((k for k, own in enumerate(kinds) if kind in own), key=lambda k: len(kinds[k]))
        # A table that shows nothing is tried, since its reader can say what it lacks.
        showing = showing or [k for k, own in enumerate(kinds) if not own and k not in chosen.values()]
        if not showing:
            option, example = ("gyro", "X,Y,Z") if kind == "imu" else ("roles", "lat=NAME,lon=NAME")
            cause = f"found no {title.removeprefix('an ')} in {' or '.join(table.name for table in tables)}"
            raise TableError(f"{cause}; add that log, or name its columns with {{option}} {example}", option=option)
        chosen[kind] = showing[0]
    spare = [k for k in range(len(tables)) if k not in chosen.values()]
    for k in spare:
        if "wheel" not in kinds[k] and (kind := next((each for each in _TITLES if each in kinds[k]), "")):
            raise DataError(f"both {tables[chosen[kind]].name} and {tables[k].name} hold {_TITLES[kind]}; give one")
    if len(spare) > 1:
        raise DataError(f"only one of {' and '.join(tables[k].name for k in spare)} can be the wheels' log; give one")
    if wheels := spare or [k for k, own in enumerate(kinds) if "wheel" in own]:
        chosen["wheel"] = wheels[0]
    return {kind: tables[k] for kind, k in chosen.items()}


def read_logs(tables: Mapping[str, GivenTable], options: NavigationOptions) -> Logs:
    """From the table of each kind."""
    with tables["imu"].blaming():
        imu = _read_imu(tables["imu"].frame, options, _settings(tables, "imu", options))
    with tables["gnss"].blaming(), _own_clock(tables, "gnss"):
        gnss = read_fixes(tables["gnss"].frame, options.roles, options.units, **_settings(tables, "gnss", options))
    if options.clock_offset is None:
        _require_one_calendar(imu.times, "IMU", gnss.times)
    readings, places = _distinct(imu, imu.times.start() - gnss.times.start())
    notes = [*imu.notes, f"Read {counted(len(places), 'row')} of the IMU, with {imu.times.description}."]
    notes += [f"Took {kind} from {sensor}." for kind, sensor in imu.sensors.items()]
    notes += [f"Read {len(gnss.t):,} fixes, with {gnss.times.description}.", *gnss.notes]

    wheel = None
    if "wheel" in tables:
        with tables["wheel"].blaming(), _own_clock(tables, "wheel"):
            settings = _settings(tables, "wheel", options)
            log = read_wheel(tables["wheel"].frame, options.wheel_speed, options.wheel_unit, **settings)
        _require_one_calendar(log.times, "wheel", gnss.times)
        rows = log.times.order()
        rows = rows[~np.isnan(log.speed[rows])]
        wheel = Wheel(log.times.values[rows] + (log.times.start() - gnss.times.start()), log.speed[rows])
        notes.append(f"Took the wheels' speed from {quoted(log.column)} in {log.unit}, with {log.times.description}.")
    elif option := next((name for name in ("wheel_speed", "wheel_unit") if getattr(options, name)), None):
        raise TableError("{option} is given, but no table has the wheels' speed; add that log", option=option)
    return Logs(readings, _fixes(gnss), wheel, places, gnss, notes)


def _settings(tables: Mapping[str, GivenTable], kind: str, options: NavigationOptions) -> dict[str, Any]:
    """How to read one table's times and numbers. The plain options are for the IMU's table, whatever else it holds."""
    given = {}
    if tables[kind] is tables["imu"]:
        given = {name: getattr(options, name) for name in CLOCK_OPTIONS}
    if kind != "imu":
        own = {name: value for name in ("time", "time_format") if (value := getattr(options, f"{kind}_{name}"))}
        given = own if "time" in own else given | own
    return with_settled(given | {"decimal": options.decimal}, tables[kind].settled)


@contextmanager
def _own_clock(tables: Mapping[str, GivenTable], kind: str) -> Iterator[None]:
    """Points an error about times to this table's own options."""
    try:
        yield
    except TableError as error:
        if tables[kind] is tables["imu"] or error.option not in CLOCK_OPTIONS:
            raise
        if error.option == "interval":  # which could not set these rows against the IMU's
            raise error.with_remedy("name the time column with {option}", f"{kind}_time") from None
        raise TableError(error.cause, error.row, f"{kind}_{error.option}") from None


def _read_imu(frame: pl.DataFrame, options: NavigationOptions, settings: Mapping[str, Any]) -> ImuLog:
    if frame.height > MOST_ROWS:
        raise TableError(f"the IMU has {frame.height:,} rows, and the limit is {MOST_ROWS:,}; split the log")
    log = read_imu(frame, ("gyro", "accel"), vars(options), **settings)
    if past_restarts(log.logged) is not log.logged:
        raise TableError(
            "the IMU's clock starts again, so its rows cannot be set against the fixes; split the log there"
        )
    spans = np.diff(log.times.values[log.times.order()])
    if (hours := spans[spans <= LONGEST_GAP].sum() / HOUR) > MOST_HOURS:
        raise TableError(f"the IMU ran for {hours:.1f} hours, and the limit is {MOST_HOURS}; split the log")
    return log


def _require_one_calendar(times: Times, name: str, gnss: Times) -> None:
    """A count can be set against dates only if it is Unix time."""
    if (times.origin is None) == (gnss.origin is None):
        return
    count, counting, dated = (times, name, "GNSS") if times.origin is None else (gnss, "GNSS", name)
    if UNIX.unit_of(count.start() + float(np.nanmedian(count.values))) != 1:
        cause = f"the {dated} log has dates and the {counting} log has none, with {count.description}"
        remedy = "give both dates, or both the seconds of one clock"
        if name == "IMU":
            remedy += ", or give {option} as the seconds to add to the IMU's times, where a date is its Unix time"
        raise TableError(f"{cause}, so they are not known to overlap; {remedy}", option="clock_offset")


def _distinct(log: ImuLog, shift: float) -> tuple[Imu, np.ndarray]:
    """The readings in order, with the mean of those that share a time, and each row's place among them."""
    rows = log.times.order()
    t = log.times.values[rows]
    readings = [log.sensors[kind].readings[rows] for kind in ("gyro", "accel")]
    is_new = np.diff(t, prepend=-np.inf) > 0
    places = np.full(len(log.times.values), -1)
    places[rows] = np.cumsum(is_new) - 1
    if not is_new.all():
        starts = np.flatnonzero(is_new)
        with np.errstate(invalid="ignore"):
            readings = [
                np.add.reduceat(np.nan_to_num(x), starts) / np.add.reduceat(~np.isnan(x), starts, dtype=int)
                for x in readings
            ]
    return Imu(t[is_new] + shift, *readings), places


def _fixes(log: FixLog) -> Fixes:
    level = stated_error(log.accuracy, log.hdop)
    std = log.std.copy()
    std[:, :2] = np.where(std[:, :2] > 0, std[:, :2], level[:, None])
    return Fixes(log.t, log.lat, log.lon, log.height, std, log.velocity, log.velocity_std)
