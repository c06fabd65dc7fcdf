"""`read`: a log as the commands see it."""

import os
from pathlib import Path

import pandas as pd
import polars as pl

from .columns import headers
from .columns.errors import TableError
from .columns.numerals import cells, decimal_mark, holds_numbers, numbers
from .columns.times import find_times
from .dialects.standard import standardize
from .formats import InputFile, read_table


def read(
    path: str | os.PathLike[str],
    topic: str | None = None,
    *,
    time: str | None = None,
    time_format: str | None = None,
    decimal: str | None = None,
    encoding: str = "utf-8-sig",
) -> pd.DataFrame:
    """The table in a log of any known format, as the commands would work on it.

    What a known device or format means by its columns is put under the standard names, in SI units and degrees, and
    is empty where there is no reading. Other columns keep their names, with numbers as numbers. `time` comes first,
    as datetimes if the log has dates. `attrs["summary"]` says what was found, and what was lost.

    A file of several tables, such as a bag, a flight log or a workbook, needs a `topic`, and the error lists them.
    The other arguments are those of `smooth_table`, and are needed only where the file is ambiguous.
    """
    source = read_table(Path(path), encoding, topic)
    given = {"time": time, "time_format": time_format, "decimal": decimal}
    settings = {name: source.settled.get(name) if value is None else value for name, value in given.items()}
    try:
        frame, notes = _standard(source, **settings)
    except TableError as error:
        raise source.error(error.naming(f"{error.option}="), error.row) from None
    table = pd.DataFrame({column.name: _to_pandas(column) for column in frame})
    table.attrs["summary"] = "\n".join(source.notes + notes)
    return table


def _standard(
    source: InputFile, time: str | None, time_format: str | None, decimal: str | None
) -> tuple[pl.DataFrame, list[str]]:
    standard = standardize(source.frame, decimal, () if time is None else (time,))
    frame = standard.frame
    decimal = decimal or decimal_mark(frame)
    columns = {}
    try:
        times = find_times(frame, time or ("time" if "time" in standard.made else None), time_format, None, decimal)
    except TableError as error:
        if error.option != "interval":  # which is asked for when there are no times at all
            raise
    else:
        columns["time"] = times.moments()
        if columns["time"] is None:
            is_in_seconds = times.meaning == "in s" or not times.in_seconds
            columns["time"] = _typed(times.label, decimal) if is_in_seconds else pl.Series(times.values)
        elif times.label.dtype == pl.Datetime:
            columns["time"] = times.label
        frame = frame.drop(times.columns)
    try:
        names = dict(zip(headers.coordinates(frame.columns) or (), ("lat", "lon"), strict=False))
    except TableError:  # with several pairs, each keeps its name
        names = {}
    for column in frame:
        name = headers.unused(names.get(column.name, column.name), columns, "_input")
        columns[name] = column if source.lines is None else _typed(column, decimal)
    return pl.DataFrame(columns), standard.notes


def _typed(column: pl.Series, decimal: str) -> pl.Series:
    """Numbers, if the text holds nothing else. Whole ones stay exact."""
    if column.dtype != pl.String or not holds_numbers(column):
        return column
    text = cells(column)
    if (whole := text.cast(pl.Int64, strict=False)).count() == text.count():
        return whole
    try:
        return pl.Series(numbers(column, decimal))
    except TableError:
        return column


def _to_pandas(column: pl.Series) -> pd.Series:
    """Polars' own conversion would need PyArrow."""
    values = pd.Series(column.to_list() if column.dtype.is_nested() else column.to_numpy())
    zone = getattr(column.dtype, "time_zone", None)
    return values.dt.tz_localize("UTC").dt.tz_convert(zone) if zone else values
