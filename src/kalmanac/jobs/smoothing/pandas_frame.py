"""`smooth_table` on a pandas frame, which goes to Polars and back with its index and its types."""

from dataclasses import replace
from typing import Any

import pandas as pd
import polars as pl

from ...errors import DataError
from ...tables.columns.errors import quoted
from ...tables.columns.headers import bare, unused
from ...tables.columns.times import is_time_name
from ...timeline.clock import zone_of
from .frame import smooth_frame
from .options import Options


def smooth_pandas(frame: pd.DataFrame, options: Options) -> pd.DataFrame:
    given = {str(name): column for name, column in frame.items()}
    if len(given) < frame.shape[1]:
        raise DataError(f"the columns {quoted(*frame.columns)} repeat a name; rename one")
    time, index = options.time, unused(str(frame.index.name or "time"), given, "_index")
    is_timed = frame.index.dtype.kind in "Mm" or isinstance(frame.index, pd.PeriodIndex)
    is_named = frame.index.name is not None and index == frame.index.name and (index == time or is_time_name(index))
    if (is_timed or is_named) and options.interval is None and time in (None, index):
        time, given[index] = index, frame.index.to_series()
    table = pl.DataFrame([_to_polars(name, column) for name, column in given.items()])
    smoothed = smooth_frame(table, replace(options, time=None if time is None else str(time)))

    # What was not smoothed is taken from the original, so that it keeps its type.
    sources = smoothed.times.columns
    result: dict[str, Any] = {}
    if options.adds_rows:
        result["time"] = smoothed.times.label.to_numpy()
        if zone := zone_of(given[sources[0]]) if sources else None:
            result["time"] = pd.DatetimeIndex(result["time"], tz="UTC").tz_convert(zone)
        labels = pd.Index(result["time"], name=frame.index.name) if sources == (index,) and time == index else None
    else:
        labels = frame.index
        result["time"] = given[sources[0]].array if len(sources) == 1 else smoothed.times.label.to_numpy()
    result |= {column.name: column.to_numpy() for column in smoothed.estimates}
    for name, column in smoothed.carried.items():
        rows = smoothed.origins if column.name in smoothed.keys else smoothed.rows
        values = given[column.name if column.name in given else bare(column.name)]  # it may have gained its unit
        if values.dtype == bool and options.adds_rows and column.name not in smoothed.keys:
            values = values.astype("boolean")  # with gaps NumPy's would become objects, which Parquet cannot hold
        result[name] = values.array.take(rows, allow_fill=True)
    answer = pd.DataFrame(result, index=labels)
    answer.attrs["summary"] = "\n".join(smoothed.summary)
    return answer


def _to_polars(name: str, column: pd.Series) -> pl.Series:
    """A column as numbers, times or text. Polars' own conversion would need PyArrow."""
    if isinstance(column.dtype, pd.PeriodDtype):
        column = column.dt.to_timestamp()
    if column.dtype.kind == "M":
        moments = pd.DatetimeIndex(column).as_unit("us")
        if moments.tz is None:
            return pl.Series(name, moments.to_numpy())
        return pl.Series(name, moments.tz_convert(None).to_numpy()).dt.replace_time_zone("UTC")
    if column.dtype.kind == "m":
        return pl.Series(name, column.to_numpy("timedelta64[ns]"))
    if column.dtype.kind in "iu" and not column.hasnans:
        return pl.Series(name, column.to_numpy(f"{column.dtype.kind}8"))
    if column.dtype.kind in "iuf":
        return pl.Series(name, column.to_numpy(float, na_value=float("nan")), nan_to_null=True)
    return pl.Series(name, column.astype("string").to_numpy(object, na_value=None).tolist(), pl.String)
