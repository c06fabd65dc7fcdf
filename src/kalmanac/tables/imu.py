"""An IMU's log: its sensors and its times, for `orient` and `navigate`."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from .columns.errors import TableError, quoted
from .columns.numerals import decimal_mark
from .columns.time_names import unit_symbol
from .columns.times import (
    Times,
    as_minutes,
    as_seconds,
    find_times,
    past_restarts,
    require_clock,
    usual_step,
    without_bursts,
)
from .dialects.individuals import require_one
from .sensors import ImuTable, Sensor

_FASTEST_RATE = 33_000  # rows a second, of any MEMS gyro
_SLOWEST = 1.0  # s between rows


@dataclass(frozen=True)
class ImuLog:
    """In the table's own order of rows."""

    sensors: dict[str, Sensor]
    times: Times  # in seconds, spread evenly over bursts, and carried on past restarts
    logged: Times
    decimal: str
    notes: list[str]
    has_sign: bool  # the user or the dialect says which way the accelerometer points


def read_imu(
    frame: pl.DataFrame,
    kinds: Collection[str],
    options: Mapping[str, Any],
    time: str | None = None,
    time_format: str | None = None,
    interval: float | None = None,
    decimal: str | None = None,
) -> ImuLog:
    """The sensors of these `kinds`. `options` has any that the user gave, as `gyro`, `gyro_unit` and `gyro_counts`."""
    if frame.is_empty():
        raise TableError("the table has no rows")
    decimal = decimal_mark(frame, decimal)
    log = ImuTable(frame, decimal)
    sensors = {
        kind: sensor
        for kind in kinds
        if (sensor := log.sensor(kind, options.get(kind), options.get(f"{kind}_unit"), options.get(f"{kind}_counts")))
    }
    used = [name for sensor in sensors.values() for name in sensor.columns]
    if repeated := [name for name in used if used.count(name) > 1]:
        raise TableError(f"column {quoted(repeated[0])} is named for two axes; each needs its own")
    # No accelerometer reads exactly nothing, so a row of zeros is a failed reading of the gyro too.
    gyro, accel = sensors["gyro"], sensors["accel"]
    is_void = np.count_nonzero(np.hstack([gyro.readings, accel.readings]), axis=1) == 0
    if is_void.any() and not is_void.all():
        sensors["gyro"] = replace(gyro, readings=np.where(is_void[:, None], np.nan, gyro.readings))
    logged = _times(log, time, time_format, interval)
    if logged.may_be_minutes:  # no gyro is followed by the minute
        logged = as_minutes(logged)
    times = _seconds(without_bursts(logged), is_stated=bool(time_format or interval))
    _require_one_imu(frame.drop(*used, *times.columns, strict=False), logged, sensors["accel"].readings)
    has_sign = "ax" in log.terms or any(
        x.strip().startswith(("+", "-")) for x in (options.get("accel") or "").split(",")
    )
    return ImuLog(sensors, times, logged, decimal, log.standard.notes, has_sign)


def coarseness(t: np.ndarray) -> str | None:
    """Why these sorted times are too coarse to follow a gyro, if they are. Milliseconds taken for seconds are."""
    if len(t) < 3:
        return None
    if t[0] == t[-1]:
        return "every row has the same time"
    usual = usual_step(t)
    return f"time moves in steps of {usual:g} s, which is too coarse to follow a gyro" if usual >= _SLOWEST else None


def _times(log: ImuTable, name: str | None, form: str | None, interval: float | None) -> Times:
    """From the options, else from the dialect's clock if the device kept it running, else from the headers."""
    terms = log.terms.get("time")
    if not terms or (name, form, interval) != (None, None, None) or log.standard.frame["time"].n_unique() < 2:
        return find_times(log.frame, name, form, interval, log.decimal)
    sources = tuple(term.header for term in terms)
    if len(terms) == 1 and (unit := unit_symbol(terms[0].scale)):
        return find_times(log.frame, sources[0], unit, None, log.decimal)
    made = log.standard.frame
    return replace(find_times(made, "time", "s" if made["time"].dtype.is_float() else None, None, "."), columns=sources)


def _seconds(times: Times, is_stated: bool) -> Times:
    require_clock(times)
    t = times.values[times.order()]
    if times.in_seconds and not is_stated and usual_step(t) < 1 / _FASTEST_RATE:
        doubt = f"{quoted(*times.columns)} would give {1 / usual_step(t):,.0f} rows a second, so its unit is in doubt"
        raise TableError(doubt + "; give it with {option}, such as s, ms or us", option="time_format")
    if times.in_seconds and t[0] < t[-1] < t[0] + len(t) / _FASTEST_RATE and not is_stated:
        doubt = f"{quoted(*times.columns)} spans only {t[-1] - t[0]:.2g} s, as if it held the time between rows"
        raise TableError(doubt + "; give that in seconds with {option}", option="interval")
    if cause := coarseness(t):
        if t[0] == t[-1] or (times.in_seconds and usual_step(t) < 2):
            raise TableError(f"{cause}; give the seconds between rows with {{option}}", option="interval")
        remedy = "give its unit with {option}, such as ms, or the seconds between rows with --interval"
        raise TableError(f"{cause}; if it is not in seconds, {remedy}", option="time_format")
    if not times.in_seconds and usual_step(t) > 2e-5:  # unlike a GPS, an IMU may log several times in a millisecond
        return replace(times, meaning="taken as seconds")
    return as_seconds(times)


def _require_one_imu(others: pl.DataFrame, logged: Times, accel: np.ndarray) -> None:
    if not others.width:
        return
    times = past_restarts(logged)
    rows = times.order()
    try:
        require_one(others[rows], times.values[rows], [accel[rows].T], are_places=False)
    except TableError as error:
        raise error.with_remedy("put each IMU's rows in a file of their own") from None
