"""Orientation for a table: finding the sensors' columns and units, and laying out the result."""

import re
from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np
import polars as pl

from ...tables.columns import headers
from ...tables.columns.errors import TableError, counted, quoted
from ...tables.columns.numerals import decimal_mark, numbers, with_decimal_point
from ...tables.columns.times import Times, as_seconds, find_times, usual_step
from .estimate import Orientation, coarseness, orientation
from .tilt import GRAVITY
from .units import UnitError

# Each unit's size, and how a header's words spell it. The first is the default.
UNITS = {
    "gyro": {"rad/s": (1.0, r"rads?|radians?"), "deg/s": (np.pi / 180, r"degs?|degrees?|dps")},
    "accel": {"m/s2": (1.0, r"m (s|sec)|ms|mps|mss"), "g": (GRAVITY, "g"), "mg": (GRAVITY / 1000, "mg")},
}
# A sensor's letter, as in `gx`, and its longer names.
_NAMES = {
    "gyro": ("[gw]", r"gyr(o|os|oscope)?|omega|angular ?(velocity|rate)|ang ?vel|rotation ?rate"),
    "accel": ("a", r"acc(el|eleration|elerometer)?"),
    "mag": ("m", r"mag(n|neto|netic|netometer)?|compass"),
}
_DERIVED = {"bias", "drift", "std", "cov", "covariance", "user", "free"}


def orient_frame(
    frame: pl.DataFrame,
    columns: Mapping[str, str | None],
    units: Mapping[str, str | None],
    *,
    causal: bool = False,
    time: str | None = None,
    time_format: str | None = None,
    interval: float | None = None,
    decimal: str | None = None,
) -> tuple[pl.DataFrame, list[str]]:
    """The result, with a row for each of the table's, and a summary.

    `columns` has a key for each sensor to use, with its three names as "X,Y,Z" or None to look for them.
    """
    if frame.is_empty():
        raise TableError("the table has no rows")
    decimal = decimal or decimal_mark(frame)
    names = {sensor: found for sensor, given in columns.items() if (found := _axes(sensor, given, frame.columns))}
    used = [name for found in names.values() for name in found]
    if repeated := [name for name in used if used.count(name) > 1]:
        raise TableError(f"column {quoted(repeated[0])} is named for two axes; each needs its own")
    times = _seconds(find_times(frame, time, time_format, interval, decimal))
    rows = times.order()

    chosen = {sensor: _unit(sensor, units[sensor], names[sensor]) for sensor in UNITS}
    sizes = {"mag": 1.0} | {sensor: UNITS[sensor][unit][0] for sensor, unit in chosen.items()}
    readings = {
        sensor: np.column_stack([numbers(frame[name], decimal)[rows] for name in found]) * sizes[sensor]
        for sensor, found in names.items()
    }
    if "mag" in readings and not np.nan_to_num(readings["mag"].sum(axis=1)).any():
        del readings["mag"], names["mag"]
    try:
        estimate = orientation(times.values[rows], **readings, causal=causal)
    except UnitError as error:
        raise _reworded(error, chosen[error.sensor]) from None

    summary = [f"Read {counted(frame.height, 'row')}, with {times.description}."]
    for sensor, found in names.items():
        unit = f" in {chosen[sensor]}" if sensor in chosen else ""
        summary.append(f"Took {sensor} from {quoted(*found)}{unit}.")
    if "mag" not in names:
        summary.append("With no magnetometer, yaw starts at zero and may drift.")
    if len(rows) < frame.height:
        summary.append(f"Left {counted(frame.height - len(rows), 'row')} with no time empty.")
    results = _results(estimate, sizes["gyro"])
    tilt, yaw = (np.median(results[name]) for name in ("tilt_std", "yaw_std"))
    summary.append(
        f"At rest in {estimate.rest.mean():.0%} of rows. Median tilt_std {tilt:.2g}, yaw_std {yaw:.3g} degrees."
    )
    places = np.full(frame.height, -1)
    places[rows] = np.arange(len(rows))
    table = pl.DataFrame(results).select(pl.all().gather(pl.Series(places).replace(-1, None)))
    return table.insert_column(0, with_decimal_point(times.label, decimal).alias("time")), summary


def _axes(sensor: str, given: str | None, names: Collection[str]) -> list[str]:
    """A sensor's x, y and z columns. Only a magnetometer may have none."""
    if given is not None:
        if len(parts := given.split(",")) != 3:
            raise TableError(f"{{option}} is three column names, as X,Y,Z, not {quoted(given)}", option=sensor)
        return [headers.find(part, names, sensor) for part in parts]
    letter, word = _NAMES[sensor]
    texts = {name: " ".join(headers.words(name)) for name in names if not _DERIVED & set(headers.words(name))}
    axes = []
    for axis in "xyz":
        pattern = rf"\b({word})( .*)? ?{axis}\b|\b{axis} ?({word})\b|^(imu )?{letter} ?{axis}\b"
        axes.append([name for name, text in texts.items() if re.search(pattern, text)])
    found = [name for matches in axes for name in matches]
    if all(len(matches) == 1 for matches in axes) or (sensor == "mag" and not found):
        return found
    cause = f"{quoted(*found)} are not one x, one y and one z" if found else f"none of {quoted(*names)} looks like one"
    raise TableError(f"cannot tell the {sensor} columns: {cause}; name them with {{option}} X,Y,Z", option=sensor)


def _unit(sensor: str, given: str | None, names: list[str]) -> str:
    """The unit that was given, else the one in the headers, else the default."""
    texts = [" ".join(headers.words(name.replace("°", " deg "))) for name in names]
    written = [
        unit
        for unit, (_, pattern) in UNITS[sensor].items()
        if any(re.search(rf"\b({pattern})\b", text) for text in texts)
    ]
    if len(written) > 1 and not given:
        raise TableError(f"{quoted(*names)} name different units; give one with {{option}}", option=f"{sensor}_unit")
    return given or [*written, *UNITS[sensor]][0]


def _seconds(times: Times) -> Times:
    t = times.values[times.order()]
    if cause := coarseness(t):
        if times.in_seconds or t[0] == t[-1]:
            raise TableError(f"{cause}; give the seconds between rows with {{option}}", option="interval")
        raise TableError(
            f"{cause}; if it is not in seconds, give its unit with {{option}}, such as ms", option="time_format"
        )
    if not times.in_seconds and usual_step(t) > 2e-5:  # unlike a GPS, an IMU may log several times in a millisecond
        return replace(times, meaning="taken as seconds")
    return as_seconds(times)


def _reworded(error: UnitError, unit: str) -> TableError:
    known = UNITS[error.sensor]
    likely = [name for name, (size, _) in known.items() if 0.5 < size / (known[unit][0] * error.factor) < 2]
    remedy = f"if it is in {likely[0]}, give {{option}} {likely[0]}" if likely else "convert it to a unit of {option}"
    return TableError(f"{error.sensor} cannot be in {unit}: {error.evidence}; {remedy}", option=f"{error.sensor}_unit")


def _results(found: Orientation, gyro_unit: float) -> dict[str, np.ndarray]:
    angles = np.degrees(np.column_stack([found.euler, found.std[:, :2].max(axis=1), found.std[:, 2]])).round(4)
    values = np.column_stack([found.quaternion.round(8), angles, (found.bias / gyro_unit).round(7)]) + 0.0
    names = ["qw", "qx", "qy", "qz", "roll", "pitch", "yaw", "tilt_std", "yaw_std", "bias_x", "bias_y", "bias_z"]
    return dict(zip(names, values.T, strict=True))
