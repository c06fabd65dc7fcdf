"""Files in and out, for every command."""

from kalmanac.io.files import (
    FIGURES,
    MAP_FORMATS,
    TABLE_FORMATS,
    WRITERS,
    require_writable,
    write_result,
    write_table,
    writer_for,
)
from kalmanac.io.places import positions
from kalmanac.io.reading import read_table
from kalmanac.io.source import STDIN, FileError, Result, Source, shown

__all__ = [
    "FIGURES",
    "MAP_FORMATS",
    "STDIN",
    "TABLE_FORMATS",
    "WRITERS",
    "FileError",
    "Result",
    "Source",
    "positions",
    "read_table",
    "require_writable",
    "shown",
    "write_result",
    "write_table",
    "writer_for",
]
