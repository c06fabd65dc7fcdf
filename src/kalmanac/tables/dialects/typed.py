"""Text and clocks as the types of the standard columns."""

import polars as pl

from ..columns.errors import TableError
from ..columns.numerals import cells, holds_numbers, numbers
from ..columns.times import Times


def time_column(times: Times, decimal: str) -> pl.Series:
    """Datetimes, or else seconds from the clock's own zero, so that two files of one device stay on one clock."""
    if (moments := times.moments()) is not None:
        return times.label if times.label.dtype == pl.Datetime else moments
    if not times.in_seconds and len(times.columns) == 1:
        return typed(times.label, decimal)
    return pl.Series(times.zero + times.values)


def typed(column: pl.Series, decimal: str) -> pl.Series:
    """Numbers, if the text holds nothing else. Whole ones stay exact, as text if they are too long for an integer."""
    if column.dtype != pl.String or not holds_numbers(column):
        return column
    text = cells(column)
    if (whole := text.cast(pl.Int64, strict=False)).count() == text.count():
        return whole
    if text.str.contains("^[0-9]+$").all():
        return column
    try:
        return pl.Series(numbers(column, decimal))
    except TableError:
        return column
