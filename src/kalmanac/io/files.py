"""Choosing a format by extension, and writing so that a failure leaves nothing behind."""

import os
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO

import polars as pl

from kalmanac.io.delimited import read_delimited, write_delimited
from kalmanac.io.source import MAX_BYTES, FileError, Source

Writer = Callable[[pl.DataFrame, BinaryIO], None]

WRITERS: dict[str, Writer] = {
    ".csv": partial(write_delimited, separator=","),
    ".tsv": partial(write_delimited, separator="\t"),
}
# Loggers give text tables every extension, so only these known others are turned away.
_NOT_READ = {".gpx", ".nmea", ".parquet", ".json", ".geojson", ".kml", ".fit", ".xls", ".xlsx", ".ods", ".gz", ".zip"}


def read_table(path: Path, encoding: str = "utf-8-sig") -> Source:
    """The table in a file."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise FileError(path, f"is larger than the limit of {MAX_BYTES / 1e9:g} GB; split it")
        if path.suffix.lower() in _NOT_READ:
            raise FileError(path, f"{path.suffix} files are not read; save the table as CSV")
        return read_delimited(path, encoding)
    except OSError as error:
        raise FileError(path, f"cannot be read: {error.strerror}") from None


def writer_for(target: Path | None, *sources: Path) -> Writer:
    """The writer for a target that is safe to write. Call it before long work, to fail early."""
    if target is None:
        return WRITERS[".csv"]
    if os.path.exists(target) and any(os.path.exists(source) and target.samefile(source) for source in sources):
        raise FileError(target, "is the input, which is never overwritten; choose another name")
    if target.suffix.lower() not in WRITERS:
        raise FileError(target, f"the extension picks the format; use one of {', '.join(WRITERS)}")
    if not os.path.isdir(target.parent):
        raise FileError(target, "its folder does not exist")
    if os.path.exists(target) and not (target.is_file() and os.access(target, os.W_OK)):
        raise FileError(target, "exists and is not a file that may be written; choose another name")
    return WRITERS[target.suffix.lower()]


def write_table(frame: pl.DataFrame, target: Path | None, *sources: Path) -> None:
    """Write the table whole or not at all, and never over one of its sources. No target means standard output."""
    write = writer_for(target, *sources)
    try:
        with nullcontext(sys.stdout.buffer) if target is None else replacing(target) as file:
            write(frame, file)
            file.flush()
    except BrokenPipeError:  # the reader, such as `head`, has all it wants
        raise
    except OSError as error:
        raise FileError(target or Path("standard output"), f"cannot be written: {error.strerror}") from None


@contextmanager
def replacing(target: Path) -> Iterator[BinaryIO]:
    """A new file that takes the target's place, and its permissions, only once it is complete."""
    final = Path(os.path.realpath(target))
    draft = final.with_name(f".kalmanac-{os.urandom(6).hex()}.part")
    try:
        with draft.open("xb") as file:
            if final.exists():
                shutil.copymode(final, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(final)
    finally:
        with suppress(OSError):
            draft.unlink()
