"""Opening an input, and telling its format."""

import re
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import BinaryIO

from .delimited import read_delimited
from .gpx import read_gpx
from .parquet import read_parquet
from .source import MAX_BYTES, STDIN, FileError, InputFile

# Loggers give text logs every extension, so only these known others are turned away.
_NOT_READ = {".json", ".geojson", ".kml", ".kmz", ".tcx", ".fit", ".xls", ".xlsx", ".ods", ".gz", ".zip"}
_HEAD_BYTES = 1 << 16
_XML = re.compile(rb"(\xef\xbb\xbf)?\s*<(\?xml|!--|!DOCTYPE|(\w+:)?gpx\b)")
_SENTENCE = re.compile(rb"\$[A-Z]{2}(GGA|RMC|GSV|GSA),")


def read_table(
    path: Path, encoding: str = "utf-8-sig", topic: str | None = None, needs: tuple[str, ...] = ()
) -> InputFile:
    """The table in a file. The path `-` is standard input.

    Of several tables it is the `topic`, or else the one that has the standard columns that a job `needs`.
    """
    with opened_input(path) as file:
        return read_opened(file, path, encoding)


def read_opened(file: BinaryIO, path: Path, encoding: str) -> InputFile:
    """The table in an input that is open, from its start."""
    suffix = path.suffix.lower()
    if suffix in _NOT_READ:
        raise FileError(path, f"{path.suffix} files are not read; save the log as CSV, Parquet, GPX or NMEA")
    file.seek(0)
    head = file.read(_HEAD_BYTES)
    file.seek(0)
    if not head:
        raise FileError(path, "is empty")
    if suffix == ".parquet" or head.startswith(b"PAR1\x15"):
        return read_parquet(file, path)
    if suffix == ".gpx" or _XML.match(head):
        return read_gpx(file, path)
    if suffix == ".nmea" or _is_nmea(head, suffix):
        from .nmea import read_nmea  # pynmea2 is slow to load

        return read_nmea(file, path, encoding)
    return read_delimited(file, path, encoding)


def _is_nmea(head: bytes, suffix: str) -> bool:
    """Whether there are sentences, and not just in a column of a table."""
    if suffix in (".csv", ".tsv"):
        return bool(_SENTENCE.match(head))
    return len(_SENTENCE.findall(head)) > 1


@contextmanager
def opened_input(path: Path) -> Iterator[BinaryIO]:
    """The input as a file that can be read twice. A failure to open or read it is a `FileError`."""
    try:
        with _seekable(path) as file:
            yield file
    except OSError as error:
        raise FileError(path, f"cannot be read: {error.strerror}") from None


@contextmanager
def _seekable(path: Path) -> Iterator[BinaryIO]:
    """The file itself, or a temporary copy of what a pipe holds."""
    too_large = FileError(path, f"is larger than the limit of {MAX_BYTES / 1e9:g} GB; split it")
    if path == STDIN and sys.stdin.isatty():
        raise FileError(path, "is a terminal; name a file, or pipe a log in")
    with nullcontext(sys.stdin.buffer) if path == STDIN else path.open("rb") as stream:
        if path != STDIN and path.is_file():
            if path.stat().st_size > MAX_BYTES:
                raise too_large
            yield stream
            return
        with tempfile.TemporaryFile() as copy:
            while chunk := stream.read(1 << 20):
                if copy.tell() + len(chunk) > MAX_BYTES:
                    raise too_large
                copy.write(chunk)
            copy.seek(0)
            yield copy
