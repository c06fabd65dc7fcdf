"""Files in and out, for every command."""

from kalmanac.io.files import MAP_FORMATS, WRITERS, require_writable, write_table, writer_for, writing
from kalmanac.io.places import positions
from kalmanac.io.reading import read_table
from kalmanac.io.source import STDIN, FileError, Result, Source, shown

__all__ = [
    "MAP_FORMATS",
    "STDIN",
    "WRITERS",
    "FileError",
    "Result",
    "Source",
    "positions",
    "read_table",
    "require_writable",
    "shown",
    "write_table",
    "writer_for",
    "writing",
]
