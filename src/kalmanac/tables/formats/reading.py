"""Opening an input, and telling its format."""

import gzip
import re
import sys
import tempfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO, NamedTuple

from ..columns.errors import TableError
from ..columns.lengths import with_units_named
from ..dialects.units import LENGTHS
from .files import on_demand
from .source import MAX_BYTES, ONE_TABLE, STDIN, FileError, InputFile
from .topics import TopicRequest


class FileFormat(NamedTuple):
    """A format is known by its first bytes or, if no format is, by a suffix. Its module is loaded when needed."""

    reader: str
    start: bytes
    suffixes: tuple[str, ...] = ()
    has_topics: bool = False


_XML = rb"(\xef\xbb\xbf)?\s*"
_PROLOGUE = rb"((<!--.*?-->|<[?!][^>]*>)\s*)*+"
_BAG = rb"#ROSBAG V|\x89MCAP|SQLite format 3\x00"
FORMATS = [
    FileFormat("parquet.read_parquet", rb"PAR1\x15", (".parquet",)),
    FileFormat("bag.read_bag", _BAG, has_topics=True),
    FileFormat("ulog.read_ulog", rb"ULog\x01\x12\x35", has_topics=True),
    FileFormat("workbook.read_workbook", rb"PK\x03\x04|\xd0\xcf\x11\xe0", has_topics=True),
    FileFormat("activities.read_fit", rb"[\x0c\x0e].{7}\.FIT"),
    FileFormat("activities.read_tcx", _XML + _PROLOGUE + rb"<(\w+:)?TrainingCenterDatabase\b", (".tcx",)),
    FileFormat("gpx.read_gpx", _XML + rb"<(\?xml|!--|!DOCTYPE|(\w+:)?gpx\b)", (".gpx",)),
]
# Loggers give text logs every extension, so only these known others are turned away.
_NOT_READ = {".json", ".geojson", ".kml", ".kmz", ".zip"}
_KNOWN = "CSV, Parquet, Excel, GPX, TCX, FIT, NMEA, ULog or a ROS bag"
_HEAD_BYTES = 1 << 16
_SENTENCE = re.compile(rb"\$[A-Z]{2}(GGA|RMC|GLL|GNS|GSV|GSA),")
_CONTROL = re.compile(rb"[\x01-\x08\x0e-\x19]")


def read_table(
    path: Path,
    encoding: str = "utf-8-sig",
    topic: str | None = None,
    needs: tuple[str, ...] = (),
    option: str = "--topic",
) -> InputFile:
    """The table in a file. The path `-` is standard input.

    Of several tables it is the `topic`, or else the one that has the standard columns that a job `needs`.
    """
    wanted = TopicRequest(topic, needs, option)
    if _is_bag_folder(path):
        return on_demand("bag.read_bag_folder")(path, wanted)
    source = read_input(path, lambda file: read_opened(file, path, encoding, wanted))
    try:
        return source if source.document is not None else replace(source, frame=with_units_named(source.frame, LENGTHS))
    except TableError:  # the job reports it, if it uses that column
        return source


def has_topics(path: Path) -> bool:
    """Whether the file is of a kind that holds several tables. A pipe can be read only once, so it gives one."""
    if path == STDIN or not path.is_file():
        return _is_bag_folder(path)
    with _opened(path) as (file, _):
        head = _head(file)
    if any(re.match(each.start, head, re.DOTALL) for each in FORMATS if each.has_topics):
        return True
    from .layout import find_kinds

    return bool(find_kinds(head.decode("utf-8-sig", "replace").splitlines(keepends=True)))


def _is_bag_folder(path: Path) -> bool:
    return path != STDIN and any(any(path.glob(name)) for name in ("metadata.yaml", "*.mcap", "*.db3"))


def read_input(path: Path, read: Callable[[BinaryIO], InputFile]) -> InputFile:
    """What `read` makes of the input, or of as much as is whole of a gzip file that was cut short."""
    with _opened(path) as (file, is_cut):
        if not is_cut:
            return read(file)
        _drop_last_line(file)
        try:
            source = read(file)
        except FileError as error:
            _, cause, *place = error.args
            raise FileError(
                path, f"is a gzip file that was cut short, and what is left fails: {cause}", *place
            ) from None
    note = f"The gzip file was cut short: {source.frame.height:,} rows are whole, and whatever came after is lost."
    return replace(source, notes=[*source.notes, note])


def _drop_last_line(file: BinaryIO) -> None:
    """Text that was cut ends in part of a row, perhaps in part of a number. Other formats know their own ends."""
    head = _head(file)
    if not any(re.match(each.start, head, re.DOTALL) for each in FORMATS):
        start = file.seek(max(file.seek(0, 2) - _HEAD_BYTES, 0))
        tail = file.read()
        end = max(tail.rfind(b"\n"), tail.rfind(b"\r")) + 1
        file.truncate(start + end + head.startswith(b"\xff\xfe"))  # UTF-16 has a zero after each
        file.seek(0)


def read_opened(file: BinaryIO, path: Path, encoding: str, wanted: TopicRequest = TopicRequest()) -> InputFile:
    """The table in an input that is open, from its start."""
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix in _NOT_READ:
        raise FileError(path, f"{suffix} files are not read; save the log as {_KNOWN}")
    if suffix == ".zstd" and _is_bag_folder(path.parent):
        raise FileError(path, "is a compressed part of a ROS 2 bag; name its folder")
    if not (head := _head(file)):
        raise FileError(path, "is empty")
    matches = [each for each in FORMATS if re.match(each.start, head, re.DOTALL)]
    known = next(iter(matches or [each for each in FORMATS if suffix in each.suffixes]), None)
    is_nmea = not known and (suffix == ".nmea" or _is_nmea(head, suffix))
    if wanted.topic is not None and (is_nmea or (known and not known.has_topics)):
        raise FileError(path, ONE_TABLE)
    if known:
        read = on_demand(known.reader)
        return read(file, path, wanted) if known.has_topics else read(file, path)
    if is_nmea:
        return on_demand("nmea.read_nmea")(file, path, encoding)
    if _is_binary(head, encoding):
        raise FileError(path, f"is a binary file of no known format; export the log as {_KNOWN}")
    from .delimited import read_delimited
    from .sensor_rows import read_sensor_rows

    if wanted.topic is None and "gx" in wanted.needs and (joined := read_sensor_rows(file, path, encoding)):
        return joined
    return read_delimited(file, path, encoding, wanted.topic, *wanted.needs[:1])


def _head(file: BinaryIO) -> bytes:
    file.seek(0)
    head = file.read(_HEAD_BYTES)
    file.seek(0)
    return head


def _is_nmea(head: bytes, suffix: str) -> bool:
    """Whether there are sentences, and not just in a column of a table."""
    if suffix in (".csv", ".tsv"):
        return bool(_SENTENCE.match(head))
    return len(_SENTENCE.findall(head)) > 1


def _is_binary(head: bytes, encoding: str) -> bool:
    """Whether control characters are too many for text. Zeros do not count: UTF-16 has them, as do cut-off logs."""
    is_wide = len("ab".encode(encoding)) - len("a".encode(encoding)) > 1 or head.startswith((b"\xff\xfe", b"\xfe\xff"))
    return not is_wide and 50 * len(_CONTROL.findall(head)) > len(head) - head.count(0)


@contextmanager
def _opened(path: Path) -> Iterator[tuple[BinaryIO, bool]]:
    """The input as a file on disk, unpacked if it is gzip, and whether that ended early. A failure is a `FileError`."""
    if path == STDIN and sys.stdin.isatty():
        raise FileError(path, "is a terminal; name a file, or pipe a log in")
    try:
        with ExitStack() as stack:
            file = sys.stdin.buffer if path == STDIN else stack.enter_context(path.open("rb"))
            if path == STDIN or not path.is_file():
                file, _ = stack.enter_context(_copied(file, path))
            elif path.stat().st_size > MAX_BYTES and not re.match(_BAG, _head(file)):  # bags are never held whole
                raise _too_large(path)
            if _head(file).startswith(b"\x1f\x8b"):
                yield stack.enter_context(_copied(stack.enter_context(gzip.GzipFile(fileobj=file, mode="rb")), path))
            else:
                yield file, False
    except (gzip.BadGzipFile, zlib.error, EOFError) as error:
        raise FileError(path, f"is a damaged gzip file ({error}); copy it again") from None
    except OSError as error:
        raise FileError(path, f"cannot be read: {error.strerror}") from None


@contextmanager
def _copied(stream: BinaryIO | gzip.GzipFile, path: Path) -> Iterator[tuple[BinaryIO, bool]]:
    """What a stream holds, in a file with a name, which the readers of bags need, and whether it ended early."""
    read = stream.read1 if isinstance(stream, gzip.GzipFile) else stream.read  # `read` would drop its last part
    is_cut = False
    with tempfile.TemporaryDirectory() as folder, Path(folder, "input").open("w+b") as copy:
        try:
            while chunk := read(1 << 20):
                if copy.tell() + len(chunk) > MAX_BYTES:
                    raise _too_large(path)
                copy.write(chunk)
        except EOFError:
            is_cut = True
        copy.seek(0)
        yield copy, is_cut


def _too_large(path: Path) -> FileError:
    return FileError(path, f"is larger than the limit of {MAX_BYTES / 1e9:g} GB; split it")
