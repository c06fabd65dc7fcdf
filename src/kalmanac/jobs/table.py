"""`smooth_table`, for pandas and Polars frames. Importing this module loads neither."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from ..errors import DataError
from .columns.errors import quoted
from .columns.headers import unused
from .smoothing.options import Options, as_keywords

if TYPE_CHECKING:
    import pandas as pd
    import polars as pl


@as_keywords(Options)
def smooth_table(frame: Any, options: Options) -> Any:
    """Smooth the GPS track in a table or, if it has none, each numeric column, with the noise fitted from the data.

    `frame` is a pandas or Polars DataFrame, and is not changed. The result is of the same kind, with the same rows
    in the same order: `time`, then `lat, lon, position_std, speed, course, outlier` (degrees, metres per axis, m/s,
    degrees from north) or `c, c_std, c_rate` for each column c, then the other columns. A pandas result keeps the
    index, and says what was done in `attrs["summary"]`. A Dask frame needs `by`, and gives a lazy one whose rows
    are grouped into partitions by track.

    The arguments are needed only where the table is ambiguous. `time` and `columns` name columns. `time_format` is
    "dmy", "mdy", a unit such as "ms", or a strptime format. `interval` is the seconds between rows of a table with
    no times. `decimal` is the decimal mark of numbers that are held as text.

    `by` names the columns that tell tracks apart. `every` gives rows at that interval in place of the input's, and
    `forecast` adds rows for that long after each track; both are seconds. With `causal`, no estimate depends on a
    later row. `noise` (a standard deviation), `diffusion` (variance per second, of a track's velocity or a column's
    level) and `drift` (metres) replace the fitted figures. `progress` is called with the fraction done.

    >>> import pandas as pd
    >>> log = pd.DataFrame({"time": range(8), "depth": [1.0, 1.2, 0.9, None, 1.4, 1.3, 1.6, 1.5]})
    >>> list(km.smooth_table(log).columns)
    ['time', 'depth', 'depth_std', 'depth_rate']
    """
    import polars as pl

    from .smoothing.frame import smooth_frame

    if isinstance(frame, pl.DataFrame):
        return smooth_frame(frame, options).table()

    if hasattr(frame, "map_partitions") and hasattr(frame, "columns"):
        from ..distributed.table import smooth_partitions

        return smooth_partitions(frame, options)

    import pandas as pd

    if not isinstance(frame, pd.DataFrame):
        raise DataError(f"frame must be a pandas or Polars DataFrame, not {type(frame).__name__}")
    return _smooth_pandas(frame, options)


def _smooth_pandas(frame: "pd.DataFrame", options: Options) -> "pd.DataFrame":
    import pandas as pd
    import polars as pl

    from .columns.times import is_time_name
    from .smoothing.frame import smooth_frame

    given = {str(name): column for name, column in frame.items()}
    if len(given) < frame.shape[1]:
        raise DataError(f"the columns {quoted(*frame.columns)} repeat a name; rename one")
    time, index = options.time, unused(str(frame.index.name or "time"), given, "_index")
    is_timed = isinstance(frame.index, pd.DatetimeIndex | pd.TimedeltaIndex | pd.PeriodIndex)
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
        if zone := getattr(given[sources[0]].dtype, "tz", None) if sources else None:
            result["time"] = pd.DatetimeIndex(result["time"], tz="UTC").tz_convert(zone)
        labels = pd.Index(result["time"], name=frame.index.name) if sources == (index,) and time == index else None
    else:
        labels = frame.index
        result["time"] = given[sources[0]].array if len(sources) == 1 else smoothed.times.label.to_numpy()
    result |= {column.name: column.to_numpy() for column in smoothed.estimates}
    for name, column in smoothed.carried.items():
        rows = smoothed.origins if column.name in smoothed.keys else smoothed.rows
        result[name] = given[column.name].array.take(rows, allow_fill=True)
    answer = pd.DataFrame(result, index=labels)
    answer.attrs["summary"] = "\n".join(smoothed.summary)
    return answer


def _to_polars(name: str, column: "pd.Series") -> "pl.Series":
    """A column as numbers, times or text. Polars' own conversion would need PyArrow."""
    import pandas as pd
    import polars as pl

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
