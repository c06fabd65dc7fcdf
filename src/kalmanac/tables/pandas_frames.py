"""pandas frames to Polars and back. Polars' own conversions would need PyArrow."""

import pandas as pd
import polars as pl

from ..errors import DataError
from .columns.errors import quoted
from .columns.headers import unused
from .columns.times import is_time_name


def named_columns(
    frame: pd.DataFrame, time: str | None = None, has_times: bool = True
) -> tuple[dict[str, pd.Series], str | None]:
    """The columns by name, and the name under which an index of times has joined them. `time` is the user's choice."""
    columns = {str(name): column for name, column in frame.items()}
    if len(columns) < frame.shape[1]:
        raise DataError(f"the columns {quoted(*frame.columns)} repeat a name; rename one")
    index = unused(str(frame.index.name or "time"), columns, "_index")
    is_timed = frame.index.dtype.kind in "Mm" or isinstance(frame.index, pd.PeriodIndex)
    is_named = index == frame.index.name and (index == time or is_time_name(index))
    if (is_timed or is_named) and has_times and time in (None, index):
        return columns | {index: frame.index.to_series()}, index
    return columns, None


def to_polars(columns: dict[str, pd.Series]) -> pl.DataFrame:
    return pl.DataFrame([_polars_column(name, column) for name, column in columns.items()])


def to_pandas(frame: pl.DataFrame) -> pd.DataFrame:
    return pd.DataFrame({column.name: _pandas_column(column) for column in frame})


def _pandas_column(column: pl.Series) -> pd.Series:
    values = pd.Series(column.to_list() if column.dtype.is_nested() else column.to_numpy())
    zone = getattr(column.dtype, "time_zone", None)
    return values.dt.tz_localize("UTC").dt.tz_convert(zone) if zone else values


def _polars_column(name: str, column: pd.Series) -> pl.Series:
    """A column as numbers, times or text."""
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
