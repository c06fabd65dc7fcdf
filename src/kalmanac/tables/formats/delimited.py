"""CSV and its kin. Cells are read as text, so that what a job does not use comes back as it was written."""

import csv
import re
from collections.abc import Iterator
from io import TextIOWrapper
from itertools import chain, islice
from pathlib import Path
from typing import BinaryIO

import numpy as np
import polars as pl

from ..columns.epochs import GPS_EPOCH, WEEK
from ..columns.errors import quoted
from ..columns.headers import LATITUDE, words
from .known_layouts import BLANKS, USUAL_KINDS
from .layout import TextLayout, find_kinds, find_layout, is_filler
from .rates import with_stated_rate
from .source import ONE_TABLE, FileError, InputFile, require_size

HEAD_LINES = 400
_BATCH_CELLS = 200_000


def read_delimited(file: BinaryIO, path: Path, encoding: str, topic: str | None = None, need: str = "lat") -> InputFile:
    """A text table, whatever its separator and whatever stands above the header.

    A `topic` is one kind of row. By default it is the kind with the standard column that a job has `need` of.
    """
    try:
        with TextIOWrapper(file, encoding, newline="") as text:
            head = list(islice(text, HEAD_LINES))
            if kinds := find_kinds(head):
                usual = USUAL_KINDS.get(need)
                return _read_kind(path, head, text, kinds, topic or (usual if usual in kinds else None))
            if topic is not None:
                raise FileError(path, ONE_TABLE)
            layout = find_layout(head)
            if layout is None:
                raise FileError(path, "found no table; it needs a row of column names, then rows of numbers")
            frame, lines = read_rows(path, chain(head, text), layout)
    except UnicodeError:
        cause = f"is not {encoding.removesuffix('-sig')} text; save it as CSV UTF-8, or give --encoding"
        raise FileError(path, cause + " (such as cp1252 or utf-16)") from None
    except csv.Error as error:
        raise FileError(path, f"is not a text table: {error}") from None
    # A separator at the end of each line leaves a column with no name and no values.
    stray = [name for name, given in zip(layout.names, layout.header, strict=False) if not given]
    frame = frame.drop(name for name in stray if not frame[name].count())
    for remark, blanks in BLANKS.items():
        if any(line.startswith(remark) for line in head[:3]):
            frame = frame.select(pl.all().replace(blanks, None))
    for span in layout.spans:
        frame = frame.with_columns(_joined(frame.select(span))).drop(span[1:])
    return with_stated_rate(InputFile(path, frame, lines), head[: layout.skip])


def _read_kind(
    path: Path, head: list[str], rest: Iterator[str], kinds: dict[str, TextLayout], topic: str | None
) -> InputFile:
    """The rows of one kind: by default the first that has a latitude, or else the only one."""
    placed = (kind for kind, layout in kinds.items() if any(LATITUDE & set(words(name)) for name in layout.names))
    seen = [kind for kind in kinds if any(line.startswith(f"{kind},") for line in head)]
    kind = topic or next(placed, seen[0] if len(seen) == 1 else None)
    if kind is None or kind not in kinds:
        raise FileError(path, f"has rows of the kinds {quoted(*seen)}; choose one with --topic")
    start = f"{kind},"
    found = []

    def own_lines() -> Iterator[str]:
        for number, line in enumerate(chain(head, rest), 1):
            if line.startswith(start):
                found.append(number)
                yield line

    try:
        frame, lines = read_rows(path, own_lines(), kinds[kind])
    except FileError as error:
        _, cause, line, _ = error.args
        raise FileError(path, cause if found else f"has no {quoted(kind)} rows", line and found[line - 1]) from None
    return InputFile(path, frame, np.array(found)[lines - 1], [f"Took the {quoted(kind)} rows."])


def _joined(cells: pl.DataFrame) -> pl.Series:
    """Cells as one column. A GPS week and its seconds become the date and time that the same clock shows."""
    text = cells.select(pl.concat_str(pl.all(), separator=" ")).to_series()
    if not text.str.contains(r"^\d{1,4} \d{1,6}(\.\d*)?$").all():
        return text
    week, seconds = (column.cast(pl.Float64) for column in cells)
    micros = (GPS_EPOCH + week * WEEK).cast(pl.Int64) * 10**6 + (seconds * 1e6).round().cast(pl.Int64)
    return micros.cast(pl.Datetime("us")).dt.to_string("%Y/%m/%d %H:%M:%S%.f").alias(text.name)


def read_rows(path: Path, text: Iterator[str], layout: TextLayout) -> tuple[pl.DataFrame, np.ndarray]:
    """The table in a file's lines, and the line that each of its rows starts on."""
    require_size(path, columns=len(layout.names))
    frames, lines, count = [], [], 0
    for frame, starts in _batches(path, islice(text, layout.skip, None), layout):
        require_size(path, count := count + frame.height)
        frames.append(frame)
        lines.append(starts)
    if not count:
        raise FileError(path, "has column names but no rows")
    return pl.concat(frames, rechunk=True), np.concatenate(lines)


def _batches(path: Path, text: Iterator[str], layout: TextLayout) -> Iterator[tuple[pl.DataFrame, np.ndarray]]:
    """The rows and their lines, some thousands at a time: as Python strings they take many times the room."""
    done = layout.skip
    while batch := list(islice(text, _BATCH_CELLS // len(layout.names))):
        batch[-1] = batch[-1].rstrip("\0")  # a card that lost power ends in zeros
        if (frame := _split(batch, layout)) is not None:
            starts = np.arange(len(batch)) + 1
            used = len(batch)
        else:
            frame, starts, used = _parsed(path, batch, text, layout, done)
        yield frame, done + starts
        done += used


def _split(batch: list[str], layout: TextLayout) -> pl.DataFrame | None:
    """The cells, if each line is a plain row that only needs cutting at the separators, which is far faster."""
    lines = pl.Series(batch).str.strip_chars_end("\r\n")
    separator = layout.separator
    is_odd = ~lines.str.contains(r"^[\w.+-]") | lines.str.contains(f'"|{re.escape(separator)} ')
    if is_odd.any() or (lines.str.len_bytes() > csv.field_size_limit()).any():
        return None
    *columns, extra = lines.str.split_exact(separator, len(layout.names)).struct.unnest()
    if extra.count() or (layout.header and (columns[0] == layout.header[0]).any()):
        return None
    return pl.DataFrame(dict(zip(layout.names, columns, strict=True))).select(pl.all().replace("", None))


def _parsed(
    path: Path, batch: list[str], rest: Iterator[str], layout: TextLayout, above: int
) -> tuple[pl.DataFrame, np.ndarray, int]:
    """The rows that start in the batch, their lines in it, and the lines used: a quoted cell may run on into `rest`."""
    # The standard reader, unlike faster ones, takes quotes and line ends as spreadsheets do, and counts lines.
    reader = csv.reader(chain(batch, rest), delimiter=layout.separator, skipinitialspace=True, strict=True)
    cells: list[str] = []  # flat, since rows kept as lists would set off the garbage collector
    width = len(layout.names)
    starts = []
    line = 1
    try:
        for row in reader:
            is_plain = len(row) == width > 1 and row[0] > " "
            if (is_plain or not is_filler(row)) and row != layout.header:
                cells += row if is_plain else _fitted(row, layout, path, above + line)
                starts.append(line)
            if (line := reader.line_num + 1) > len(batch):
                break
    except csv.Error as error:
        raise FileError(path, f"{error}; check the quotation marks from here on", above + line) from None
    joined = pl.Series(cells, dtype=pl.String).replace("", None)
    frame = pl.DataFrame({name: joined.gather_every(width, k) for k, name in enumerate(layout.names)})
    return frame, np.array(starts, int), reader.line_num


def _fitted(row: list[str], layout: TextLayout, path: Path, line: int) -> list[str]:
    """The row with as many cells as the header has names."""
    width = len(layout.names)
    if "".join(row[width:]).strip():
        cause = f"has {len(row)} cells under {width} column names"
        raise FileError(path, f"{cause}; put quotes around a cell that holds {layout.separator!r}", line)
    return row[:width] + [""] * (width - len(row))
