"""`smooth_table` on a pandas frame, which goes to Polars and back with its index and its types."""

from dataclasses import replace
from typing import Any

import pandas as pd

from ...tables.columns.headers import bare
from ...tables.pandas_frames import named_columns, to_polars
from ...timeline.clock import zone_of
from .frame import smooth_frame
from .options import Options


def smooth_pandas(frame: pd.DataFrame, options: Options) -> pd.DataFrame:
    given, index = named_columns(frame, options.time, options.interval is None)
    time = index or options.time
    table = to_polars(given)
    for name, column in given.items():  # a calendar's days and months are local
        if place := getattr(zone_of(column), "key", None):
            table = table.with_columns(table[name].dt.convert_time_zone(place))
    smoothed = smooth_frame(table, replace(options, time=None if time is None else str(time)))

    # What was not smoothed is taken from the original, so that it keeps its type.
    sources = smoothed.times.columns
    result: dict[str, Any] = {}
    if options.adds_rows:
        result["time"] = smoothed.times.label.to_numpy()
        if zone := zone_of(given[sources[0]]) if sources else None:
            result["time"] = pd.DatetimeIndex(result["time"], tz="UTC").tz_convert(zone)
        labels = pd.Index(result["time"], name=frame.index.name) if sources == (index,) else None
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
