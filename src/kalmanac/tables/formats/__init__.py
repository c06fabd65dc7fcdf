"""Files in and out, for every command."""

from .files import (
    FIGURES,
    MAP_FORMATS,
    TABLE_FORMATS,
    WRITERS,
    require_writable,
    suffix_of,
    write_result,
)
from .places import gpx_notes
from .reading import has_topics, read_table
from .source import STDIN, FileError, InputFile, Result, shown, with_settled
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
    "gpx_notes",
    "has_topics",
    "read_table",
    "require_writable",
    "shown",
    "suffix_of",
    "with_settled",
    "write_result",
]
