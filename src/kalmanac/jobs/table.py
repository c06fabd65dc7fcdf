"""`smooth_table`, for pandas and Polars frames. Importing this module loads neither."""

from typing import Any

from ..errors import DataError
from .smoothing.options import Options, as_keywords


@as_keywords(Options)
def smooth_table(frame: Any, options: Options) -> Any:
    """Smooth the GPS track in a table or, if it has none, each numeric column, with the noise fitted from the data.

    `frame` is a pandas or Polars DataFrame, and is not changed. The result is of the same kind, with the same rows
    in the same order: `time`, then `lat, lon, position_std, speed, course, outlier` (degrees, metres per axis, m/s,
    degrees from north) or `c, c_std, c_rate, c_outlier` for each column c, then the other columns. A pandas result
    keeps the index, and says in `attrs["summary"]` what was done, and which seasons, counts or directions were found.
    A Dask frame needs `by`, and gives a lazy one whose rows are grouped into partitions by track.

    The arguments are needed only where the table is ambiguous. `time` and `columns` name columns. `time_format` is
    "dmy", "mdy", "ymd", a unit such as "ms", or a strptime format. `interval` is the seconds between rows of a table
    with no times. `decimal` is the decimal mark of numbers that are held as text. `roles` names a track's columns,
    as in `{"lat": "Y", "lon": "X", "altitude": "Z", "accuracy": "err"}`. `units` gives a column's unit or the size of
    one count, with its sign, as in `{"Y": "semicircles", "X": -1e-7, "Z": "ft"}`.

    `by` names the columns that tell tracks apart. `every` gives rows at that interval in place of the input's, and
    `forecast` adds rows for that long after each track; both are seconds. With `causal`, no estimate depends on a
    later row. `noise` (a standard deviation), `diffusion` (variance per second, of a track's velocity or a column's
    level) and `drift` (metres) replace the fitted figures. `progress` is called with the fraction done.

    >>> import pandas as pd
    >>> log = pd.DataFrame({"time": range(8), "depth": [1.0, 1.2, 0.9, None, 1.4, 1.3, 1.6, 1.5]})
    >>> list(km.smooth_table(log).columns)
    ['time', 'depth', 'depth_std', 'depth_rate', 'depth_outlier']
    """
    import polars as pl

    from .smoothing.frame import smooth_frame

    if isinstance(frame, pl.DataFrame):
        return smooth_frame(frame, options).table()

    if hasattr(frame, "map_partitions") and hasattr(frame, "columns"):
        from .smoothing.partitions import smooth_partitions

        return smooth_partitions(frame, options)

    import pandas as pd

    if not isinstance(frame, pd.DataFrame):
        raise DataError(f"frame must be a pandas or Polars DataFrame, not {type(frame).__name__}")
    from .smoothing.pandas_frame import smooth_pandas

    return smooth_pandas(frame, options)
