"""Columns made fit for a format: text for those that hold only text, and numbers for those that have types."""

import json

import polars as pl

from .source import Result

# No leading zero and no more digits than the type holds, so that codes and long identifiers stay as written.
_WHOLE = r"^-?(0|[1-9][0-9]{0,17})$"
_DECIMAL = r"^-?((0|[1-9][0-9]{0,14})(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]{1,2})?$"


def flat(column: pl.Series) -> pl.Series:
    """The column with a type that text can hold: lists and records as JSON, bytes as hex, durations as seconds."""
    if column.dtype.is_nested():
        texts = [None if cell is None else json.dumps(cell, default=str) for cell in column.to_list()]
        return pl.Series(column.name, texts, pl.String)
    if column.dtype == pl.Binary:
        return column.bin.encode("hex")
    if column.dtype == pl.Duration:
        return column.dt.total_microseconds() / 1e6
    return column.cast(pl.String) if column.dtype in (pl.Categorical, pl.Enum) else column


def with_numbers(result: Result) -> pl.DataFrame:
    """The table, with numbers in place of each column of a text file that holds nothing else."""
    if result.source is None or result.source.lines is None:
        return result.frame
    return pl.DataFrame([_numeric(column) if column.dtype == pl.String else column for column in result.frame])


def _numeric(text: pl.Series) -> pl.Series:
    for pattern, dtype in ((_WHOLE, pl.Int64), (_DECIMAL, pl.Float64)):
        if text.count() and text.str.contains(pattern).all():
            return text.cast(dtype)
    return text
