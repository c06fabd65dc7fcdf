"""CSV and TSV out."""

from io import BytesIO
from typing import Any, BinaryIO

import polars as pl

from ..columns.numerals import NUMERAL
from .columns import flat
from .source import Result


def write_csv(result: Result, file: BinaryIO, separator: str = ",") -> None:
    """UTF-8 text with a header row. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    columns = [_inert(column) if column.dtype == pl.String else column for column in map(flat, result.frame)]
    # The header goes out as a row of text, since two names can become one when they are escaped.
    write_rows(_inert(pl.Series(result.frame.columns)).to_frame().transpose(), file, separator=separator)
    write_rows(pl.DataFrame(columns), file, separator=separator)


def write_tsv(result: Result, file: BinaryIO) -> None:
    write_csv(result, file, "\t")


def write_rows(frame: pl.DataFrame, file: BinaryIO, **options: Any) -> None:
    """With no header. The text passes through the file's own `write`, so that its errors are Python's."""
    for part in frame.iter_slices(100_000):
        part.write_csv(text := BytesIO(), include_header=False, **options)
        file.write(text.getbuffer())


def _inert(text: pl.Series) -> pl.Series:
    is_formula = text.str.contains(r"(?s)^\s*([=@]|[-+].*[^-\s])|^[\t\r]")
    if not is_formula.any():
        return text
    is_formula &= ~text.str.strip_chars().str.contains(NUMERAL["."])
    return ("'" + text).zip_with(is_formula.fill_null(False), text).alias(text.name)
