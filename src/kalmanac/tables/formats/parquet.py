"""Parquet, whose columns keep their types."""

from pathlib import Path
from typing import BinaryIO

import polars as pl

from .columns import typed
from .source import FileError, InputFile, Result, require_size

MAX_CELLS = 500_000_000  # a small file can unpack into any amount of memory


def read_parquet(file: BinaryIO, path: Path) -> InputFile:
    """The table in a Parquet file."""
    try:
        table = pl.scan_parquet(file)
        rows, columns = table.select(pl.len()).collect().item(), len(table.collect_schema())
        require_size(path, rows, columns)
        if rows * columns > MAX_CELLS:
            raise FileError(path, f"has more than the limit of {MAX_CELLS:,} cells; keep the columns you need")
        return InputFile(path, table.collect(), None)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        cause = str(error).partition("\n")[0]
        raise FileError(path, f"is not a whole Parquet file ({cause}); export or copy it again") from None


def write_parquet(result: Result, file: BinaryIO) -> None:
    """The table with numbers as numbers, and dates that were text as timestamps."""
    frame = typed(result)
    if result.moments is not None and frame["time"].dtype == pl.String:
        frame = frame.with_columns(time=result.moments)
    frame.write_parquet(file)
