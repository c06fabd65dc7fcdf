"""What every reader returns, and the limits that they share."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from kalmanac.errors import DataError

MAX_BYTES = 2 * 10**9
MAX_ROWS = 20_000_000
MAX_COLUMNS = 2_000


class FileError(DataError):
    """A file cannot be used. The message names it and, where one is at fault, the line."""

    def __init__(self, path: Path, cause: str, line: int | None = None) -> None:
        super().__init__(f"{path}{'' if line is None else f', line {line}'}: {cause}")


@dataclass(frozen=True)
class Source:
    """A table read from a file, with the line of the file that each row starts on."""

    path: Path
    frame: pl.DataFrame
    lines: np.ndarray

    def error(self, cause: str, row: int | None = None) -> FileError:
        """An error about this file or about one row of its table."""
        return FileError(self.path, cause, None if row is None else int(self.lines[row]))
