"""Text and clocks as the types of the standard columns."""

import re

import numpy as np
import polars as pl

from ..columns.errors import TableError
from ..columns.numerals import cells, holds_numbers, numbers
from ..columns.times import UNITS, Times


def time_column(times: Times, decimal: str) -> pl.Series:
    """Datetimes, or else seconds from the clock's own zero, so that two files of one device stay on one clock."""
    if (moments := times.moments()) is not None:
        return times.label if times.label.dtype == pl.Datetime else moments
    label = typed(times.label, decimal)
    if not times.in_seconds and len(times.columns) == 1:
        return label
    unit = re.match(r"in (\w+)", times.meaning)
    if not (unit and unit[1] in UNITS and label.dtype.is_numeric()):
        return pl.Series(times.values)
    first = int(np.nanargmin(times.values))
    return pl.Series(times.values - times.values[first] + label[first] * UNITS[unit[1]])


def typed(column: pl.Series, decimal: str) -> pl.Series:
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
