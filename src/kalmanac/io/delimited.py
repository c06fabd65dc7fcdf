"""CSV and its kin. Cells are read as text, so that what a job does not use comes back as it was written."""

import csv
from collections.abc import Iterable, Iterator
from io import TextIOWrapper
from itertools import chain, islice
from pathlib import Path
from typing import BinaryIO

import numpy as np
import polars as pl

from kalmanac.io.columns import flat
from kalmanac.io.layout import Layout, find_layout, is_filler
from kalmanac.io.source import FileError, Result, Source, require_size
from kalmanac.jobs.numerals import NUMERAL

HEAD_LINES = 400
_BATCH_CELLS = 200_000


def read_delimited(file: BinaryIO, path: Path, encoding: str) -> Source:
    """A text table with a header row, whatever its separator and whatever stands above the header."""
    try:
        with TextIOWrapper(file, encoding, newline="") as text:
            head = list(islice(text, HEAD_LINES))
            layout = find_layout(head)
            if layout is None:
                raise FileError(path, "found no table; it needs a row of column names, then rows of numbers")
            require_size(path, columns=len(layout.names))
            frames, lines = zip(*row_batches(path, chain(head[layout.skip :], text), layout), strict=True)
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


def row_batches(path: Path, text: Iterable[str], layout: Layout) -> Iterator[tuple[pl.DataFrame, np.ndarray]]:
    """The rows and their lines, some thousands at a time: as Python strings they take many times the room."""
    # The standard reader, unlike faster ones, takes quotes and line ends as spreadsheets do, and counts lines.
    reader = csv.reader(text, delimiter=layout.separator, skipinitialspace=True, strict=True)
    width, count, line = len(layout.names), 0, None
    next_line = layout.skip + 1
    while line != next_line:
        cells: list[str] = []  # flat, since rows kept as lists would set off the garbage collector
        lines, line = [], next_line
        try:
            for row in islice(reader, _BATCH_CELLS // width):
                line, next_line = next_line, layout.skip + reader.line_num + 1
                is_plain = len(row) == width > 1 and row[0] > " "
                if (is_plain or not is_filler(row)) and row != layout.header:
                    cells += row if is_plain else _fitted(row, layout, path, line)
                    lines.append(line)
        except csv.Error as error:
            raise FileError(path, f"{error}; check the quotation marks from here on", next_line) from None
        require_size(path, count := count + len(lines))
        joined = pl.Series(cells, dtype=pl.String).replace("", None)
        columns = {name: joined.gather_every(width, k) for k, name in enumerate(layout.names)}
        yield pl.DataFrame(columns), np.array(lines, int)
    if not count:
        raise FileError(path, "has column names but no rows")


def _fitted(row: list[str], layout: Layout, path: Path, line: int) -> list[str]:
    """The row with as many cells as the header has names."""
    width = len(layout.names)
    if "".join(row[width:]).strip():
        cause = f"has {len(row)} cells under {width} column names"
        raise FileError(path, f"{cause}; put quotes around a cell that holds {layout.separator!r}", line)
    return row[:width] + [""] * (width - len(row))


def write_delimited(result: Result, file: BinaryIO, separator: str) -> None:
    """UTF-8 text with a header row. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    frame = pl.DataFrame(
        [_inert(column) if column.dtype == pl.String else column for column in map(flat, result.frame)]
    )
    # The header goes out as a row of text, since two names can become one when they are escaped.
    header = _inert(pl.Series(frame.columns)).to_frame().transpose()
    for part in (header, *frame.iter_slices(100_000)):
        file.write(part.write_csv(separator=separator, include_header=False).encode())


def _inert(text: pl.Series) -> pl.Series:
    formula = text.str.contains(r"(?s)^\s*([=@]|[-+].*[^-\s])|^[\t\r]") & ~text.str.strip_chars().str.contains(
        NUMERAL["."]
    )
    return ("'" + text).zip_with(formula.fill_null(False), text).alias(text.name) if formula.any() else text
