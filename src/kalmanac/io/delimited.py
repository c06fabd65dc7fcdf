"""CSV and its kin. Cells are read as text, so that what a job does not use comes back as it was written."""

import csv
from collections.abc import Iterable, Iterator
from itertools import chain, islice, zip_longest
from pathlib import Path
from typing import BinaryIO

import numpy as np
import polars as pl

from kalmanac.io.layout import Layout, find_layout, is_filler
from kalmanac.io.source import MAX_COLUMNS, MAX_ROWS, FileError, Source
from kalmanac.jobs.numerals import NUMERAL

_HEAD_LINES = 400
_BATCH_CELLS = 50_000


def read_delimited(path: Path, encoding: str) -> Source:
    """A text table with a header row, whatever its separator and whatever stands above the header."""
    try:
        with path.open(encoding=encoding, newline="") as file:
            head = list(islice(file, _HEAD_LINES))
            layout = find_layout(head)
            if layout is None:
                raise FileError(path, "found no table; it needs a row of column names, then rows of numbers")
            if len(layout.names) > MAX_COLUMNS:
                raise FileError(path, f"has more than the limit of {MAX_COLUMNS:,} columns; keep those you need")
            frames, lines = zip(*_batches(path, chain(head[layout.skip :], file), layout), strict=True)
    except UnicodeError:
        cause = f"is not {encoding.removesuffix('-sig')} text; save it as CSV UTF-8, or give --encoding"
        raise FileError(path, cause + " (such as cp1252 or utf-16)") from None
    except csv.Error as error:
        raise FileError(path, f"is not a text table: {error}") from None
    frame = pl.concat(frames, rechunk=True)
    # A separator at the end of each line leaves a column with no name and no values.
    stray = [name for name, given in zip(layout.names, layout.header, strict=True) if not given]
    frame = frame.drop(name for name in stray if not frame[name].count())
    return Source(path, frame, np.concatenate(lines))


def _batches(path: Path, text: Iterable[str], layout: Layout) -> Iterator[tuple[pl.DataFrame, np.ndarray]]:
    """The rows, a few thousand at a time: as Python strings they take many times the room."""
    numbered, count = _rows(path, text, layout), 0
    while batch := list(islice(numbered, _BATCH_CELLS // len(layout.names))):
        lines, rows = zip(*batch, strict=True)
        if (count := count + len(rows)) > MAX_ROWS:
            raise FileError(path, f"has more than the limit of {MAX_ROWS:,} rows; split it")
        columns = zip_longest(layout.names, islice(zip_longest(*rows), len(layout.names)), fillvalue=[None] * len(rows))
        frame = pl.DataFrame([pl.Series(str(name), column, pl.String) for name, column in columns])
        yield frame.select(pl.all().replace("", None)), np.array(lines)
    if not count:
        raise FileError(path, "has column names but no rows")


def _rows(path: Path, text: Iterable[str], layout: Layout) -> Iterator[tuple[int, list[str]]]:
    # The standard reader, unlike faster ones, takes quotes and line ends as spreadsheets do, and counts lines.
    reader = csv.reader(text, delimiter=layout.separator, skipinitialspace=True, strict=True)
    line, width = layout.skip + 1, len(layout.names)
    try:
        for row in reader:
            if len(row) > width and "".join(row[width:]).strip():
                cause = f"has {len(row)} cells under {width} column names"
                raise FileError(path, f"{cause}; put quotes around a cell that holds {layout.separator!r}", line)
            if not is_filler(row) and row != layout.header:
                yield line, row
            line = layout.skip + reader.line_num + 1
    except csv.Error as error:
        raise FileError(path, f"{error}; check the quotation marks from here on", line) from None


def write_delimited(frame: pl.DataFrame, file: BinaryIO, separator: str) -> None:
    """UTF-8 text with a header row. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    frame = pl.DataFrame([_inert(column) if column.dtype == pl.String else column for column in frame])
    # The header goes out as a row of text, since two names can become one when they are escaped.
    header = _inert(pl.Series(frame.columns)).to_frame().transpose()
    for part in (header, *frame.iter_slices(100_000)):
        file.write(part.write_csv(separator=separator, include_header=False).encode())


def _inert(text: pl.Series) -> pl.Series:
    formula = text.str.contains(r"(?s)^\s*([=@]|[-+].*[^-\s])|^[\t\r]") & ~text.str.strip_chars().str.contains(NUMERAL["."])
    return ("'" + text).zip_with(formula.fill_null(False), text).alias(text.name) if formula.any() else text
