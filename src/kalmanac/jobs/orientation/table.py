"""Orientation for a table: reading its times and sensors, checking that they agree, and laying out the result."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import polars as pl

from ...tables.checks.imu import AxesError, UnitError, check_agreement, check_support
from ...tables.checks.restarts import goes_on
from ...tables.columns.counters import falls
from ...tables.columns.errors import counted
from ...tables.columns.numerals import with_decimal_point
from ...tables.columns.times import Times
from ...tables.imu import read_imu
from ...tables.rows import in_rows
from ...tables.sensors import Sensor
from . import remedies
from .estimate import LONGEST_GAP, Orientation, excerpt_of, orientation


def orient_frame(
    frame: pl.DataFrame,
    *,
    no_mag: bool = False,
    causal: bool = False,
    world: Literal["enu", "ned"] = "enu",
    declination: float = 0.0,
    time: str | None = None,
    time_format: str | None = None,
    interval: float | None = None,
    decimal: str | None = None,
    **sensor_options: Any,
) -> tuple[pl.DataFrame, list[str]]:
    """The result, with a row for each of the table's, and a summary. The keywords are the command's options."""
    kinds = ("gyro", "accel") if no_mag else ("gyro", "accel", "mag")
    log = read_imu(frame, kinds, sensor_options, time, time_format, interval, decimal)
    sensors = dict(log.sensors)
    times = _parted(log.times, log.logged, sensors["accel"].readings)
    rows = times.order()
    if "mag" in sensors and not np.nan_to_num(sensors["mag"].readings[rows].sum(axis=1)).any():
        del sensors["mag"]
    estimate = _checked(times.values[rows], rows, sensors, causal=causal, frame=world, declination=declination)

    summary = [*log.notes, f"Read {counted(frame.height, 'row')}, with {times.description}."]
    summary += [f"Took {kind} from {sensor}." for kind, sensor in sensors.items()]
    if not log.has_sign:
        summary += remedies.on_sign(sensors["accel"], sensors.get("mag"))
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
    table = in_rows(pl.DataFrame(results), places)
    return table.insert_column(0, with_decimal_point(times.label, log.decimal).alias("time")), summary


def _parted(times: Times, logged: Times, accel: np.ndarray) -> Times:
    """With a gap wherever the clock started again and the sensor had been moved meanwhile."""
    rows = np.flatnonzero(~np.isnan(logged.values + accel.sum(axis=1)))
    values = times.values.copy()
    for k in falls(logged.values[rows]):
        if values[rows[k]] > values[rows[k - 1]] and not goes_on(accel[rows], k):
            values[rows[k] :] += LONGEST_GAP
    return replace(times, values=values)


def _checked(t: np.ndarray, rows: np.ndarray, sensors: Mapping[str, Sensor], **options: Any) -> Orientation:
    """The estimate, unless the sensors contradict physics or each other."""
    readings = {kind: sensor.readings[rows] for kind, sensor in sensors.items()}
    try:
        estimate = orientation(t, **readings, **options)
        check_agreement(excerpt_of(t, **readings))
        w, x, y, z = estimate.quaternion.T
        vertical = np.column_stack([2 * (x * z - w * y), 2 * (y * z + w * x), 1 - 2 * (x * x + y * y)])
        check_support(t, readings["accel"], vertical, estimate.std[:, :2].max(axis=1))
    except UnitError as error:
        raise remedies.for_unit(error, sensors[error.sensor], excerpt_of(t, **readings)) from None
    except AxesError as error:
        raise remedies.for_axes(error, sensors[error.sensor]) from None
    return estimate


def _results(found: Orientation, gyro_unit: float) -> dict[str, np.ndarray]:
    east, north, yaw_std = found.std.T
    angles = np.degrees([*found.euler.T, np.maximum(east, north), yaw_std]).round(4)
    columns = [*found.quaternion.T.round(8), *angles, *(found.bias.T / gyro_unit).round(7)]
    names = ["qw", "qx", "qy", "qz", "roll", "pitch", "yaw", "tilt_std", "yaw_std", "bias_x", "bias_y", "bias_z"]
    return {name: column + 0.0 for name, column in zip(names, columns, strict=True)}  # no minus zero
