"""Orientation for a table: reading its times and sensors, checking that they agree, and laying out the result."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import polars as pl

from ...tables.checks.imu import AxesError, UnitError, check_agreement
from ...tables.checks.restarts import falls, goes_on
from ...tables.columns.errors import TableError, counted, quoted
from ...tables.columns.numerals import decimal_mark, with_decimal_point
from ...tables.columns.times import Times, as_seconds, find_times, past_restarts, unbunched, usual_step
from ...tables.dialects.individuals import require_one
from . import remedies
from .estimate import LONGEST_GAP, Orientation, coarseness, orientation, trial_of
from .sensors import ImuTable, Sensor

_FASTEST_RATE = 33_000  # rows a second, of any MEMS gyro
_TIME_UNITS = {1e-9: "ns", 1e-6: "us", 1e-3: "ms", 1.0: "s"}


def orient_frame(
    frame: pl.DataFrame,
    columns: Mapping[str, str | None],
    units: Mapping[str, str | None],
    counts: Mapping[str, float | None] | None = None,
    *,
    causal: bool = False,
    time: str | None = None,
    time_format: str | None = None,
    interval: float | None = None,
    decimal: str | None = None,
) -> tuple[pl.DataFrame, list[str]]:
    """The result, with a row for each of the table's, and a summary.

    `columns` has a key for each sensor to use, with its three names as "X,Y,-Z" or None to look for them.
    """
    if frame.is_empty():
        raise TableError("the table has no rows")
    decimal = decimal or decimal_mark(frame)
    log = ImuTable(frame, decimal)
    sensors = {
        kind: sensor
        for kind, given in columns.items()
        if (sensor := log.sensor(kind, given, units.get(kind), (counts or {}).get(kind)))
    }
    used = [name for sensor in sensors.values() for name in sensor.columns]
    if repeated := [name for name in used if used.count(name) > 1]:
        raise TableError(f"column {quoted(repeated[0])} is named for two axes; each needs its own")
    logged = _times(log, time, time_format, interval)
    times = _seconds(unbunched(logged), is_stated=bool(time_format or interval))
    times = _parted(times, logged, sensors["accel"].readings)
    rows = times.order()
    _require_one_imu(frame.drop(*used, *times.columns, strict=False), logged, sensors["accel"].readings)
    if "mag" in sensors and not np.nan_to_num(sensors["mag"].readings[rows].sum(axis=1)).any():
        del sensors["mag"]
    estimate = _checked(times.values[rows], rows, sensors, causal)

    summary = [*log.standard.notes, f"Read {counted(frame.height, 'row')}, with {times.description}."]
    summary += [f"Took {kind} from {sensor}." for kind, sensor in sensors.items()]
    if "mag" not in sensors:
        summary.append("With no magnetometer, yaw starts at zero and may drift.")
    if len(rows) < frame.height:
        summary.append(f"Left {counted(frame.height - len(rows), 'row')} with no time empty.")
    results = _results(estimate, sensors["gyro"].size)
    tilt, yaw = (np.median(results[name]) for name in ("tilt_std", "yaw_std"))
    summary.append(
        f"At rest in {estimate.rest.mean():.0%} of rows. Median tilt_std {tilt:.2g}, yaw_std {yaw:.3g} degrees."
    )
    places = np.full(frame.height, -1)
    places[rows] = np.arange(len(rows))
    table = pl.DataFrame(results).select(pl.all().gather(pl.Series(places).replace(-1, None)))
    return table.insert_column(0, with_decimal_point(times.label, decimal).alias("time")), summary


def _parted(times: Times, logged: Times, accel: np.ndarray) -> Times:
    """With a gap wherever the clock started again and the sensor had been moved meanwhile."""
    rows = np.flatnonzero(~np.isnan(logged.values + accel.sum(axis=1)))
    values = times.values.copy()
    for k in falls(logged.values[rows]):
        if values[rows[k]] > values[rows[k - 1]] and not goes_on(accel[rows], k):
            values[rows[k] :] += LONGEST_GAP
    return replace(times, values=values)


def _require_one_imu(others: pl.DataFrame, logged: Times, accel: np.ndarray) -> None:
    times = past_restarts(logged)
    rows = times.order()
    try:
        if others.width:
            require_one(others[rows], times.values[rows], [accel[rows].T], are_places=False)
    except TableError as error:
        raise TableError(error.cause.rpartition(";")[0] + "; put each IMU's rows in a file of their own") from None


def _checked(t: np.ndarray, rows: np.ndarray, sensors: Mapping[str, Sensor], causal: bool) -> Orientation:
    """The estimate, unless the sensors contradict physics or each other."""
    readings = {kind: sensor.readings[rows] for kind, sensor in sensors.items()}
    try:
        estimate = orientation(t, **readings, causal=causal)
        check_agreement(trial_of(t, **readings))
    except UnitError as error:
        raise remedies.for_unit(error, sensors[error.sensor], trial_of(t, **readings)) from None
    except AxesError as error:
        raise remedies.for_axes(error, sensors[error.sensor]) from None
    return estimate


def _times(log: ImuTable, name: str | None, form: str | None, interval: float | None) -> Times:
    """From the options, else from the dialect's clock if the device kept it running, else from the headers."""
    terms = log.terms.get("time")
    if not terms or (name, form, interval) != (None, None, None) or log.standard.frame["time"].n_unique() < 2:
        return find_times(log.frame, name, form, interval, log.decimal)
    sources = tuple(term.header for term in terms)
    if len(terms) == 1 and terms[0].scale in _TIME_UNITS:
        return find_times(log.frame, sources[0], _TIME_UNITS[terms[0].scale], None, log.decimal)
    made = log.standard.frame
    return replace(find_times(made, "time", "s" if made["time"].dtype.is_float() else None, None, "."), columns=sources)


def _seconds(times: Times, is_stated: bool) -> Times:
    t = times.values[times.order()]
    if times.in_seconds and not is_stated and usual_step(t) < 1 / _FASTEST_RATE:
        doubt = f"{quoted(*times.columns)} would give {1 / usual_step(t):,.0f} rows a second, so its unit is in doubt"
        raise TableError(doubt + "; give it with {option}, such as s, ms or us", option="time_format")
    if cause := coarseness(t):
        if t[0] == t[-1] or (times.in_seconds and usual_step(t) < 2):
            raise TableError(f"{cause}; give the seconds between rows with {{option}}", option="interval")
        remedy = "give its unit with {option}, such as ms, or the seconds between rows with --interval"
        raise TableError(f"{cause}; if it is not in seconds, {remedy}", option="time_format")
    if not times.in_seconds and usual_step(t) > 2e-5:  # unlike a GPS, an IMU may log several times in a millisecond
        return replace(times, meaning="taken as seconds")
    return as_seconds(times)


def _results(found: Orientation, gyro_unit: float) -> dict[str, np.ndarray]:
    angles = np.degrees(np.column_stack([found.euler, found.std[:, :2].max(axis=1), found.std[:, 2]])).round(4)
    values = np.column_stack([found.quaternion.round(8), angles, (found.bias / gyro_unit).round(7)]) + 0.0
    names = ["qw", "qx", "qy", "qz", "roll", "pitch", "yaw", "tilt_std", "yaw_std", "bias_x", "bias_y", "bias_z"]
    return dict(zip(names, values.T, strict=True))
