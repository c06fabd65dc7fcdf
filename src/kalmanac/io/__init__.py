"""Files in and out, for every command."""

from .files import (
    FIGURES,
    MAP_FORMATS,
    TABLE_FORMATS,
    WRITERS,
    require_writable,
    write_result,
    write_table,
    writer_for,
)
from .places import positions
from .reading import read_table
from .source import STDIN, FileError, Result, Source, shown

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
