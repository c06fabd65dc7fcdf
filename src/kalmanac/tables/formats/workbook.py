"""Excel and OpenDocument workbooks. A sheet is read as its CSV would be, so titles and rows of units are understood."""

import csv
import zipfile
import zlib
from dataclasses import replace
from datetime import date, datetime, time, timedelta
from io import BytesIO, StringIO
from pathlib import Path
from typing import Any, BinaryIO

from lxml.etree import XMLSyntaxError
from python_calamine import CalamineError, CalamineWorkbook

from ..columns.errors import TableError
from ..dialects.standard import standardize
from .delimited import read_delimited
from .sheet_sizes import require_loadable
from .source import FileError, InputFile, require_size
from .topics import TopicRequest, choose


def read_workbook(file: BinaryIO, path: Path, wanted: TopicRequest) -> InputFile:
    """The table on a sheet. Sheets that hold none, such as notes, do not count."""
    tables: dict[str, InputFile] = {}
    faults = []
    try:
        require_loadable(file, path)
        book = CalamineWorkbook.from_filelike(file)
        names = book.sheet_names
        if wanted.topic is not None:
            names = [choose(path, dict.fromkeys(names, ()), wanted)]
        for name in names:
            sheet = book.get_sheet_by_name(name, load_merged_cells=False)
            require_size(path, sheet.height, sheet.width)
            try:
                tables[name] = read_delimited(_as_csv(sheet.to_python(skip_empty_area=False)), path, "utf-8")
            except FileError as error:
                faults.append(error)
    except (CalamineError, zipfile.BadZipFile, zlib.error, XMLSyntaxError) as error:
        cause = f"is not a workbook that can be read ({error}); if it is an archive, unpack it"
        raise FileError(path, cause) from None
    if not tables:
        raise faults[0] if faults else FileError(path, "has no sheets")
    name = choose(
        path, {name: _standard_columns(table) if len(tables) > 1 else () for name, table in tables.items()}, wanted
    )
    notes = [f"Read the sheet {name!r}."] if len(book.sheet_names) > 1 else []
    return replace(tables[name], notes=notes + tables[name].notes)


def _standard_columns(table: InputFile) -> list[str]:
    try:
        return standardize(table.frame).frame.columns
    except TableError:  # the job reports it, if this sheet is chosen
        return table.frame.columns


def _as_csv(rows: list[list[Any]]) -> BinaryIO:
    columns = []
    for cells in zip(*rows, strict=True):
        has_clock = any(isinstance(cell, datetime) for cell in cells)
        columns.append([_text(cell, has_clock) for cell in cells])
    text = StringIO()
    csv.writer(text).writerows(zip(*(column for column in columns if any(column)), strict=True))
    return BytesIO(text.getvalue().encode())


def _text(cell: Any, has_clock: bool) -> str:
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0")
    if isinstance(cell, timedelta):
        return repr(cell.total_seconds())
    if type(cell) is date and has_clock:  # midnight comes as a bare date
        cell = datetime.combine(cell, time())
    if isinstance(cell, datetime | time):
        return cell.isoformat(timespec="milliseconds")
    return " ".join(str(cell).splitlines())  # so that a line's number is the row's
