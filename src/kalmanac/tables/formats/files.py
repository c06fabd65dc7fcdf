"""Choosing a format by extension, and writing so that a failure leaves nothing behind."""

import os
import shutil
import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from importlib import import_module
from pathlib import Path
from typing import Any, BinaryIO

from .source import STDIN, FileError, Result

Writer = Callable[[Result, BinaryIO], None]


def on_demand(name: str) -> Callable[..., Any]:
    """A reader or a writer, as "module.function". A command loads only the formats that it meets."""
    module, function = name.split(".")
    return lambda *arguments: getattr(import_module(f"{__package__}.{module}"), function)(*arguments)


WRITERS: dict[str, Writer] = {
    ".csv": on_demand("delimited_writing.write_csv"),
    ".tsv": on_demand("delimited_writing.write_tsv"),
    ".parquet": on_demand("parquet.write_parquet"),
    ".gpx": on_demand("gpx_writing.write_gpx"),
    ".geojson": on_demand("geojson.write_geojson"),
}
MAP_FORMATS = {".gpx", ".geojson"}  # they need positions
TABLE_FORMATS = [suffix for suffix in WRITERS if suffix not in MAP_FORMATS]
FIGURES = (".png", ".svg", ".pdf", ".jpg", ".jpeg")


def require_writable(target: Path, *sources: Path, suffixes: Collection[str] | None = None) -> None:
    """Refuse a target that cannot be written, that is a source under any name, or that has none of the `suffixes`."""
    if os.path.exists(target) and any(_is_same(target, source) for source in sources):
        raise FileError(target, "is the input, which is never overwritten; choose another name")
    if not os.path.isdir(target.parent):
        raise FileError(target, "its folder does not exist")
    if os.path.exists(target) and not (target.is_file() and os.access(target, os.W_OK)):
        raise FileError(target, "exists and is not a file that may be written; choose another name")
    if suffixes is not None and target.suffix.lower() not in suffixes:
        raise FileError(target, f"the extension picks the format; use one of {', '.join(suffixes)}")


def _is_same(target: Path, source: Path) -> bool:
    try:
        return os.path.samestat(target.stat(), os.fstat(sys.stdin.fileno()) if source == STDIN else source.stat())
    except OSError:
        return False


def suffix_of(target: Path | None) -> str:
    """The format that a target's name picks. Standard output takes CSV."""
    return ".csv" if target is None else target.suffix.lower()


def write_result(
    result: Result, write: Writer, target: Path | None, figure: Any = None, figure_target: Path | None = None
) -> None:
    """Write a result and, if it has a target, a Matplotlib figure. Neither takes its place until both are complete."""
    with ExitStack() as files:
        if figure_target is not None:
            figure.savefig(files.enter_context(writing(figure_target)), format=figure_target.suffix[1:].lower())
        write(result, files.enter_context(writing(target)))


@contextmanager
def writing(target: Path | None) -> Iterator[BinaryIO]:
    """The target, to be written whole or not at all, or standard output. A failure is a `FileError`."""
    try:
        with nullcontext(sys.stdout.buffer) if target is None else replacing(target) as file:
            yield file
            file.flush()
    except BrokenPipeError:  # the reader, such as `head`, has all it wants
        raise
    except OSError as error:
        raise FileError(target or Path("standard output"), f"cannot be written: {error.strerror or error}") from None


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
