"""Labels for times that were not in the input, in the manner of those that were."""

import re
from collections.abc import Collection
from dataclasses import replace

import numpy as np
import polars as pl

from . import dates
from .headers import is_identity, phrase
from .numerals import cells, decimal_mark, holds_numbers, numbers
from .times import Times, as_minutes, without_bursts

_GYRO = re.compile(r"^(imu )?g ?x$|\bgyr|angular (velocity|rate)|rotation rate")


def retimed(times: Times, t: np.ndarray) -> Times:
    """The same clock at other times (T,). Numbers keep their unit, and dates written as text become ISO 8601."""
    moved = replace(times, values=t)
    label = _numbered(times, t) if holds_numbers(times.label) else None
    return replace(moved, label=_dated(moved) if label is None else label)


def as_sampled(times: Times, names: Collection[str]) -> Times:
    """The times as `orient` takes them, if the table with these columns is one IMU's. Any other's stay as they are."""
    if not any(_GYRO.search(phrase(name)) for name in names) or any(map(is_identity, names)):
        return times
    times = as_minutes(times) if times.may_be_minutes else times
    even = without_bursts(times)
    return times if even is times else replace(retimed(times, even.values), meaning=even.meaning)


def _numbered(times: Times, t: np.ndarray) -> pl.Series | None:
    """None if the numbers are a date or a clock in digits, such as 20240131, and so do not count time."""
    order = times.order()
    written = numbers(times.label, decimal_mark(times.label.to_frame("time")))[order]
    counted, elapsed = written - written[0], times.values[order] - times.values[order[0]]
    unit = counted[-1] / elapsed[-1] if elapsed[-1] else 1.0
    if times.meaning.startswith(("dates and times", "times of day")) or not np.allclose(counted, elapsed * unit, 1e-3):
        return None
    whole = float(f"{unit:.1g}")
    offsets = (t - times.values[order[0]]) * (whole if np.isclose(unit, whole, rtol=1e-4, atol=0) else unit)
    label = pl.Series(written[0] + offsets.round(6 if written[0] > 1e8 else 12), nan_to_null=True)
    return label.cast(pl.Int64) if (label == label.round()).all() and not times.label.dtype.is_float() else label


def _dated(times: Times) -> pl.Series:
    kind = times.label.dtype
    moments = times.moments()
    if moments is not None:
        return moments if kind.is_temporal() else dates.iso(moments)
    first = times.label.drop_nulls()[:1] if kind.is_temporal() else cells(times.label).drop_nulls()[:1]
    elapsed = times.elapsed()
    if kind == pl.Time:
        return (first.cast(pl.Duration("us")) + elapsed).cast(pl.Int64).cast(pl.Datetime("us")).dt.time()
    if kind.is_temporal():
        return first.dt.cast_time_unit("us") + elapsed
    if kind == pl.String and dates.is_time_of_day(first):
        return (dates.parse(first, None).dt.cast_time_unit("us") + elapsed).dt.to_string("%H:%M:%S%.f")
    return pl.Series(times.values.round(6), nan_to_null=True)  # with no calendar to go by, seconds from the first row
