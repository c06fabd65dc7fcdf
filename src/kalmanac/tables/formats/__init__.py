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
from .reading import has_topics, read_table
from .source import STDIN, FileError, InputFile, Result, shown
from .topics import SeveralTopicsError

__all__ = [
    "FIGURES",
    "MAP_FORMATS",
    "STDIN",
    "TABLE_FORMATS",
    "WRITERS",
    "FileError",
    "InputFile",
    "Result",
    "SeveralTopicsError",
    "has_topics",
    "positions",
    "read_table",
    "require_writable",
    "shown",
    "write_result",
    "write_table",
    "writer_for",
]
