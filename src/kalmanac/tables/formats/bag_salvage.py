"""The whole messages of a bag that was cut short. Its index is at the end, and `rosbags` reads nothing without it."""

import bz2
import os
import shutil
import sqlite3
import struct
import sys
from collections.abc import Iterator
from contextlib import closing, suppress
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import BinaryIO, NamedTuple

from lz4.frame import LZ4FrameDecompressor
from rosbags.rosbag1.reader import Header, ReaderError, RecordType, normalize
from rosbags.typesys.msg import normalize_msgtype

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_MOST_CHUNK_BYTES = 1 << 28
_DECOMPRESSORS = {"bz2": bz2.BZ2Decompressor, "lz4": LZ4FrameDecompressor, "zstd": zstd.ZstdDecompressor}
_DAMAGE = (EOFError, OSError, KeyError, ValueError, RuntimeError, struct.error, ReaderError, zstd.ZstdError)
_FOOTER, _SCHEMA, _CHANNEL, _MESSAGE, _CHUNK = 2, 3, 4, 5, 6  # MCAP's records


class BagMessage(NamedTuple):
    topic: str
    kind: str
    arrival: int  # nanoseconds
    data: bytes


def salvage_ros1(path: Path) -> Iterator[BagMessage]:
    topics = {}
    with path.open("rb") as file, suppress(*_DAMAGE):
        file.readline()
        for header, data in _ros1_records(file):
            if header.get_uint8("op") == RecordType.CONNECTION:
                details = Header.read(BytesIO(struct.pack("<I", len(data)) + data))
                topic = normalize(header.get_string("topic"))
                kind = normalize_msgtype(details.get_string("type"))
                topics[header["conn"]] = topic, kind
            elif header.get_uint8("op") == RecordType.MSGDATA:
                yield BagMessage(*topics[header["conn"]], header.get_time("time"), data)


def _ros1_records(file: BinaryIO) -> Iterator[tuple[Header, bytes]]:
    while file.read(1):
        file.seek(-1, 1)
        header = Header.read(file)
        size = _number(file, "<I")
        if header.get_uint8("op") == RecordType.CHUNK:  # one that was never closed has a size of zero
            yield from _ros1_records(_unpacked(file, size or _MOST_CHUNK_BYTES, header.get_string("compression")))
        else:
            yield header, _exactly(file, size)


def salvage_mcap(path: Path) -> Iterator[BagMessage]:
    kinds = {0: ""}
    topics = {}
    with path.open("rb") as file, suppress(*_DAMAGE):
        file.seek(8)
        for code, record in _mcap_records(file):
            key = _number(record, "<H")
            if code == _SCHEMA:
                kinds[key] = normalize_msgtype(_text(record))
            elif code == _CHANNEL:
                kind = kinds[_number(record, "<H")]
                topics[key] = _text(record), kind
            elif code == _MESSAGE:
                arrival = _number(record, "<4xQ8x")
                yield BagMessage(*topics[key], arrival, record.read())


def is_whole_mcap(path: Path) -> bool:
    """Whether its records lead to the footer. `rosbags` also turns away whole files that ROS 2 did not write."""
    with path.open("rb") as file, suppress(*_DAMAGE):
        file.seek(8)
        return any(code == _FOOTER for code, _ in _mcap_records(file))
    return False


def unpacked_message(data: bytes) -> bytes:
    """A recorder may compress each message, and say so only in the metadata."""
    if data[:4] == b"\x28\xb5\x2f\xfd":
        with suppress(zstd.ZstdError):
            return zstd.ZstdDecompressor().decompress(data, _MOST_CHUNK_BYTES)
    return data


def _mcap_records(file: BinaryIO) -> Iterator[tuple[int, BinaryIO]]:
    while code := file.read(1):
        size = _number(file, "<Q")
        if code[0] == _CHUNK:
            file.seek(28, 1)  # its times, size and checksum
            compression = _text(file)
            yield from _mcap_records(_unpacked(file, _number(file, "<Q"), compression))
        elif code[0] in (_FOOTER, _SCHEMA, _CHANNEL, _MESSAGE):
            yield code[0], BytesIO(_exactly(file, size))
        else:
            _exactly(file, size)


def salvage_sqlite(path: Path) -> Iterator[BagMessage]:
    """From a copy with only whole pages, and with the journal of a recorder that was killed."""
    with TemporaryDirectory() as folder, suppress(sqlite3.Error):
        copy = shutil.copyfile(path, Path(folder, "bag"))
        os.truncate(copy, copy.stat().st_size - _torn_bytes(copy))
        if _journal(path).exists():
            shutil.copyfile(_journal(path), _journal(copy))
        with closing(sqlite3.connect(copy)) as database:
            database.execute("PRAGMA writable_schema = ON")  # or a file shorter than its header says is refused whole
            topics = {key: (name, kind) for key, name, kind in database.execute("SELECT id, name, type FROM topics")}
            for key, arrival, data in database.execute("SELECT topic_id, timestamp, data FROM messages ORDER BY id"):
                if key in topics:
                    yield BagMessage(*topics[key], arrival, data)


def is_unfinished_sqlite(path: Path) -> bool:
    """Whether it would open and yet be misread: SQLite fills a torn page with zeros, and `rosbags` skips a journal."""
    return bool(_torn_bytes(path) or (_journal(path).exists() and _journal(path).stat().st_size))


def _torn_bytes(path: Path) -> int:
    with path.open("rb") as file:
        head = file.read(18)
    page = int.from_bytes(head[16:])
    return path.stat().st_size % (page if page > 1 else 1 << 16) if head.startswith(b"SQLite") else 0


def _journal(path: Path) -> Path:
    return path.with_name(f"{path.name}-wal")


def _unpacked(file: BinaryIO, size: int, compression: str) -> BinaryIO:
    """As much of a chunk as is there."""
    data = file.read(min(size, _MOST_CHUNK_BYTES))
    if compression in ("", "none"):
        return BytesIO(data)
    return BytesIO(_DECOMPRESSORS[compression]().decompress(data, _MOST_CHUNK_BYTES))


def _exactly(file: BinaryIO, size: int) -> bytes:
    if size > _MOST_CHUNK_BYTES or len(data := file.read(size)) < size:
        raise EOFError
    return data


def _number(file: BinaryIO, form: str) -> int:
    return struct.unpack(form, file.read(struct.calcsize(form)))[0]


def _text(file: BinaryIO) -> str:
    return _exactly(file, _number(file, "<I")).decode()
