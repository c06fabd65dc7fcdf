"""Speeds in a table: their columns and units, and a wheel's log."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import polars as pl

from .columns import headers
from .columns.errors import TableError, quoted
from .columns.numerals import decimal_mark, numbers
from .columns.times import Times, as_seconds, find_times
from .dialects.absent import missing_codes
from .dialects.units import FOOT, KNOT

# Each unit's size, and how a header's words spell it. The first is the default.
SPEEDS = {
    "m/s": (1.0, r"m (per )?(s|sec)|mps|ms"),
    "km/h": (1 / 3.6, r"km (per )?(h|hr)|kmh|kph|kmph"),
    "mph": (0.44704, r"mph|mi h"),
    "knots": (KNOT, r"knots?|kts?|kn"),
    "ft/s": (FOOT, r"ft s"),
    "cm/s": (0.01, r"cm s"),
    "mm/s": (0.001, r"mm s"),
}
_ANY_UNIT = "|".join(pattern for _, pattern in SPEEDS.values())
_WHEEL = r"(wheels?|odo|odom|odometer|odometry|obd|can) ?(speed|velocity)|speed wheels?"
_ANY_SPEED = r"(vehicle |forward )?(speed|velocity)|(.* )?twist linear x"


@dataclass(frozen=True)
class WheelLog:
    times: Times
    speed: np.ndarray  # m/s
    column: str
    unit: str


def named(pattern: str, names: Iterable[str]) -> list[str]:
    """The names whose words are this pattern, with or without a unit of speed."""
    return [name for name in names if re.fullmatch(rf"({pattern})( ({_ANY_UNIT}))?", headers.phrase(name))]


def in_metres_a_second(column: pl.Series, decimal: str, unit: str | None = None) -> tuple[np.ndarray, str]:
    """The speeds, and the unit that they were in: this one, else the header's, else m/s."""
    text = headers.phrase(column.name)
    unit = unit or next((name for name, (_, words) in SPEEDS.items() if re.search(rf"\b({words})$", text)), "m/s")
    values = numbers(column, decimal)
    return np.where(missing_codes(values), np.nan, values) * SPEEDS[unit][0], unit


def wheel_columns(frame: pl.DataFrame, given: str | None) -> list[str]:
    """Those that are a wheel's in any table. Beside positions, a bare `speed` is the receiver's."""
    if given is None:
        return named(_WHEEL, frame.columns)
    return [name for name in frame.columns if headers.words(given) in map(headers.words, (name, headers.bare(name)))]


def read_wheel(
    frame: pl.DataFrame,
    column: str | None = None,
    unit: str | None = None,
    time: str | None = None,
    time_format: str | None = None,
    interval: float | None = None,
    decimal: str | None = None,
) -> WheelLog:
    """A vehicle's speed, as its wheels measure it."""
    if frame.is_empty():
        raise TableError("the table has no rows")
    if unit is not None and unit not in SPEEDS:
        raise TableError(f"{{option}} is one of {', '.join(SPEEDS)}, not {quoted(unit)}", option="wheel_unit")
    if column is None:
        found = wheel_columns(frame, None) or named(_ANY_SPEED, frame.columns)
        if len(found) != 1:
            cause = f"cannot tell which of {quoted(*found or frame.columns)} is the wheels' speed"
            raise TableError(cause + "; name it with {option}", option="wheel_speed")
    else:
        found = [headers.find(column, frame.columns, "wheel_speed")]
    decimal = decimal_mark(frame, decimal)
    speed, unit = in_metres_a_second(frame[found[0]], decimal, unit)
    times = as_seconds(find_times(frame.drop(found), time, time_format, interval, decimal))
    if np.isnan(speed + times.values).all():
        raise TableError(f"column {quoted(found[0])} has no speed in any row that has a time")
    return WheelLog(times, speed, found[0], unit)
