"""The size of a workbook's sheets, found before they are loaded: that takes room for every empty cell too."""

import re
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, BinaryIO

from lxml import etree

from .source import MAX_BYTES, FileError, require_size

MAX_CELLS = 50_000_000
_FILLED_CELL = re.compile(rb"""<(?:\w+:)?c\s(?:[^>]*\s)?r=["']([A-Z]+)(\d+)["'][^>]*(?<!/)>(?!</)""")
_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"


def require_loadable(file: BinaryIO, path: Path) -> None:
    """Refuse a workbook that unpacks, or whose cells reach, beyond the limits. An old .xls cannot hold so many."""
    if file.read(2) == b"PK":
        with zipfile.ZipFile(file) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
                raise FileError(path, f"unpacks to more than the limit of {MAX_BYTES / 1e9:g} GB; split it")
            for rows, columns in _extents(archive):
                if rows * columns > MAX_CELLS:
                    cause = f"has a sheet that reaches row {rows:,} and column {columns:,}, past the limit of"
                    raise FileError(path, f"{cause} {MAX_CELLS:,} cells; delete any stray cells, or save it as CSV")
                require_size(path, rows)
    file.seek(0)


def _extents(archive: zipfile.ZipFile) -> Iterator[tuple[int, int]]:
    """The last row and column that hold a value, as each sheet is gone through. What a sheet declares may be untrue."""
    for name in archive.namelist():
        is_excel = bool(re.search(r"(?i)worksheets/[^/]+\.xml$", name))
        if is_excel or name == "content.xml":
            with archive.open(name) as xml:
                yield from _excel_extents(xml) if is_excel else _open_document_extents(xml)


def _excel_extents(xml: IO[bytes]) -> Iterator[tuple[int, int]]:
    rows, columns, tail = 0, 0, b""
    while chunk := xml.read(1 << 20):
        if found := _FILLED_CELL.findall(tail + chunk):
            letters, numbers = map(set, zip(*found, strict=True))
            rows = max(rows, *map(int, numbers))
            columns = max(columns, *(sum((x - 64) * 26**k for k, x in enumerate(each[::-1])) for each in letters))
            yield rows, columns
        tail = chunk[-200:]


def _open_document_extents(xml: IO[bytes]) -> Iterator[tuple[int, int]]:
    row = columns = 0
    for _, element in etree.iterparse(xml, tag=[_TABLE + "table-row", _TABLE + "table"], resolve_entities=False):
        if element.tag == _TABLE + "table":
            row = columns = 0
            continue
        row += int(element.get(_TABLE + "number-rows-repeated", 1))
        column = last = 0
        for cell in element:
            column += int(cell.get(_TABLE + "number-columns-repeated", 1))
            if len(cell) or any(str(key).endswith("value-type") for key in cell.attrib):
                last = column
        element.clear()
        if last:
            yield row, (columns := max(columns, last))
