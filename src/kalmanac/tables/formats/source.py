"""What readers return and writers take, and the limits that they share."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from ...errors import DataError

MAX_BYTES = 2 * 10**9
MAX_ROWS = 20_000_000
MAX_COLUMNS = 2_000
STDIN = Path("-")
CLOCK_OPTIONS = ("time", "time_format", "interval")
ONE_TABLE = "holds only one table; give no topic"


class FileError(DataError):
    """A file cannot be used. The message names it and, where one is at fault, the line or row."""

    def __init__(self, path: Path, cause: str, line: int | None = None, unit: str = "line") -> None:
        super().__init__(path, cause, line, unit)

    def __str__(self) -> str:
        path, cause, line, unit = self.args
        return f"{shown(path)}{'' if line is None else f', {unit} {line}'}: {cause}"


@dataclass(frozen=True)
class InputFile:
    """A table read from a file."""

    path: Path
    frame: pl.DataFrame
    lines: np.ndarray | None  # the line that each row starts on; None for a binary file, whose columns have types
    notes: list[str] = field(default_factory=list)  # what was found and skipped, for the summary
    settled: dict[str, Any] = field(default_factory=dict)  # the jobs' options that the format leaves in no doubt
    tracks: tuple[str, ...] = ()  # the columns that tell its tracks apart
    document: Any = None  # all of a GPX file, to write it back
    geoid: pl.Series | None = None  # how far sea level is above the ellipsoid at each row, if it says

    def error(self, cause: str, row: int | None = None) -> FileError:
        """An error about this file or about one row of its table."""
        if row is None or self.lines is None:
            return FileError(self.path, cause, None if row is None else row + 1, "row")
        return FileError(self.path, cause, int(self.lines[row]))


@dataclass(frozen=True)
class Result:
    """A table to write, and what the formats that hold more than a table need to know of it."""

    frame: pl.DataFrame
    source: InputFile | None = None
    seconds: np.ndarray | None = None  # each row's place in time, NaN if it has none
    moments: pl.Series | None = None  # the same as datetimes, if the log has dates
    tracks: tuple[str, ...] = ()
    elevation: str | None = None
    source_rows: np.ndarray | None = None  # each row's row in the source, -1 if it is new


def with_settled(given: Mapping[str, Any], settled: Mapping[str, Any]) -> dict[str, Any]:
    """The options that the user gave, which are not None, over those that a format settles.

    What it says of its own clock does not hold for another that the user chose.
    """
    given = {name: value for name, value in given.items() if value is not None}
    is_own_clock = "interval" not in given and given.get("time", settled.get("time")) == settled.get("time")
    return {name: value for name, value in settled.items() if is_own_clock or name not in CLOCK_OPTIONS} | given


def shown(path: Path) -> str:
    """A path as it stands in a one-line message."""
    if path == STDIN:
        return "standard input"
    return str(path) if str(path).isprintable() else ascii(str(path))


def require_size(path: Path, rows: int = 0, columns: int = 0) -> None:
    """Refuse a table beyond the limits."""
    if rows > MAX_ROWS:
        raise FileError(path, f"has more than the limit of {MAX_ROWS:,} rows; split it")
    if columns > MAX_COLUMNS:
        raise FileError(path, f"has more than the limit of {MAX_COLUMNS:,} columns; keep those you need")
