"""Parquet, whose columns keep their types."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import polars as pl

from .columns import with_numbers
from .source import FileError, InputFile, Result, require_size

MAX_CELLS = 500_000_000  # a small file can unpack into any amount of memory


def read_parquet(file: BinaryIO, path: Path) -> InputFile:
    """The table in a Parquet file."""
    try:
        with _any_time_zone():
            table = pl.scan_parquet(file)
            rows = table.select(pl.len()).collect().item()
            columns = len(table.collect_schema())
            require_size(path, rows, columns)
            if rows * columns > MAX_CELLS:
                raise FileError(path, f"has more than the limit of {MAX_CELLS:,} cells; keep the columns you need")
            described = json.loads(pl.read_parquet_metadata(file).get("pandas", "{}")).get("columns", [])
            kinds = {column["field_name"]: column["numpy_type"] for column in described if "field_name" in column}
            frame = pl.DataFrame([_plain(column, kinds.get(column.name) or "") for column in table.collect()])
        return InputFile(path, frame, None)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        cause = str(error).partition("\n")[0]
        raise FileError(path, f"is not a whole Parquet file ({cause}); export or copy it again") from None


@contextmanager
def _any_time_zone() -> Iterator[None]:
    """Polars panics at a zone such as +05:30, unless this variable is set."""
    name = "POLARS_IGNORE_TIMEZONE_PARSE_ERROR"
    was_set = name in os.environ
    os.environ.setdefault(name, "1")
    try:
        yield
    finally:
        if not was_set:
            os.environ.pop(name, None)


def _plain(column: pl.Series, pandas_type: str) -> pl.Series:
    """An extension type as what it stores, a period as its start, and times at a fixed offset in UTC."""
    if hasattr(column.dtype, "ext_storage"):
        column = column.ext.storage()
    if pandas_type.startswith("period["):
        import pandas as pd

        periods = pd.arrays.PeriodArray(column.fill_null(pd.NaT.value).to_numpy(), dtype=pandas_type)
        return pl.Series(column.name, periods.to_timestamp().as_unit("us").to_numpy())
    if isinstance(column.dtype, pl.Datetime) and (column.dtype.time_zone or "").startswith(("+", "-")):
        return column.to_physical().cast(pl.Datetime(column.dtype.time_unit, "UTC"))
    return column


def write_parquet(result: Result, file: BinaryIO) -> None:
    """The table with numbers as numbers, and dates that were text as timestamps."""
    frame = with_numbers(result)
    if result.moments is not None and frame["time"].dtype == pl.String:
        frame = frame.with_columns(time=result.moments)
    frame.write_parquet(file)
