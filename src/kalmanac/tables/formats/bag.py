"""ROS 1 and ROS 2 bags, a message at a time, so that the images in them take no memory."""

import re
from array import array
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from rosbags import rosbag1, rosbag2
from rosbags.rosbag2.storage_mcap import McapReader
from rosbags.rosbag2.storage_sqlite3 import Sqlite3Reader
from rosbags.serde import SerdeError
from rosbags.typesys import Stores, get_typestore

from ..columns.errors import counted
from .bag_salvage import (
    BagMessage,
    is_unfinished_sqlite,
    is_whole_mcap,
    salvage_mcap,
    salvage_ros1,
    salvage_sqlite,
    unpacked_message,
)
from .ros_messages import IMU, KINDS, MAGNETOMETER
from .source import FileError, InputFile, require_size
from .topics import TopicRequest, choose, listed, on_rows, recorded, stamped

# By a file's first bytes: its reader, and what finds the whole messages of one that was never closed.
_STORAGES: dict[bytes, tuple[Callable[[Path], Any], Callable[[Path], Iterator[BagMessage]]]] = {
    b"#ROSB": (rosbag1.Reader, salvage_ros1),
    b"\x89MCAP": (McapReader, salvage_mcap),
    b"SQLit": (Sqlite3Reader, salvage_sqlite),
}
_ROS1 = rb"#ROSB|\x89MCAP.{12}\x04\0\0\0ros1"  # an MCAP file begins with the name of its profile


class _BagFile(NamedTuple):
    kinds: dict[str, str]  # the type of each topic's messages
    messages: Callable[[set[str]], Iterator[BagMessage]]
    is_whole: bool = True


class _Recording:
    """One topic's numbers, packed as they arrive."""

    def __init__(self, kind: str) -> None:
        self.kind = KINDS[kind]
        self.frame_ids: dict[str, int] = {}  # several sensors may publish on one topic
        self.stamps, self.arrivals, self.senders, self.values = array("q"), array("q"), array("i"), array("d")

    def add(self, message: Any, arrival: int) -> None:
        self.senders.append(self.frame_ids.setdefault(message.header.frame_id.strip("/"), len(self.frame_ids)))
        self.stamps.append(message.header.stamp.sec * 10**9 + message.header.stamp.nanosec)
        self.arrivals.append(arrival)
        self.values.extend(self.kind.row(message))

    def is_stamped(self) -> bool:
        """Some drivers leave the stamps at zero, or set them only once."""
        stamps = np.asarray(self.stamps)
        return bool(2 * np.count_nonzero(stamps) > len(stamps) and (np.ptp(stamps) or len(stamps) == 1))

    def times(self) -> np.ndarray:
        return np.asarray(self.stamps if self.is_stamped() else self.arrivals)

    def columns(self) -> dict[str, np.ndarray]:
        return dict(zip(self.kind.columns, np.reshape(self.values, (-1, len(self.kind.columns))).T, strict=True))


def read_bag(file: BinaryIO, path: Path, wanted: TopicRequest) -> InputFile:
    """A topic of a bag that is one file."""
    is_ros1 = bool(re.match(_ROS1, file.read(32), re.DOTALL))
    with ExitStack() as stack:
        return _read([_opened(Path(file.name), stack)], path, wanted, is_ros1)


def read_bag_folder(path: Path, wanted: TopicRequest) -> InputFile:
    """A topic of a ROS 2 bag. A recorder that is killed leaves the folder without its metadata."""
    with ExitStack() as stack:
        if whole := _indexed(rosbag2.Reader, path, stack):
            return _read([whole], path, wanted, False)
        names = sorted([*path.glob("*.mcap"), *path.glob("*.db3")], key=lambda each: (len(each.name), each.name))
        if not names:
            raise FileError(path, "is a folder, and no ROS 2 bag that can be read; name the files in it")
        source = _read([_opened(name, stack) for name in names], path, wanted, False)
        source.notes.append(f"The bag is not as its metadata.yaml says, so read its {counted(len(names), 'file')}.")
        if packed := len(list(path.glob("*.zstd"))):
            source.notes.append(f"Left out {counted(packed, 'compressed file')}; unpack them with zstd.")
        return source


def _indexed(reader_type: Callable[[Path], Any], path: Path, stack: ExitStack) -> _BagFile | None:
    if any(map(is_unfinished_sqlite, path.glob("*.db3") if path.is_dir() else [path])):
        return None
    try:
        reader = reader_type(path)
        reader.open()
    except Exception:  # damage shows as any error at all
        return None
    stack.callback(reader.close)

    def messages(topics: set[str]) -> Iterator[BagMessage]:
        if connections := [each for each in reader.connections if each.topic in topics]:
            for connection, arrival, data in reader.messages(connections):
                yield BagMessage(connection.topic, connection.msgtype, arrival, data)

    return _BagFile({each.topic: each.msgtype for each in reader.connections if each.msgcount}, messages)


def _opened(path: Path, stack: ExitStack) -> _BagFile:
    with path.open("rb") as file:
        storage = _STORAGES.get(file.read(5))
    if storage is None:
        return _BagFile({}, lambda _topics: iter(()), is_whole=False)
    reader_type, salvage = storage
    return _indexed(reader_type, path, stack) or _BagFile(
        {message.topic: message.kind for message in salvage(path)},
        lambda topics: (message for message in salvage(path) if message.topic in topics),
        is_whole=salvage is salvage_mcap and is_whole_mcap(path),
    )


def _read(files: list[_BagFile], path: Path, wanted: TopicRequest, is_ros1: bool) -> InputFile:
    every = {topic: kind for file in files for topic, kind in file.kinds.items()}
    kinds = {topic: kind for topic, kind in sorted(every.items()) if kind in KINDS}
    if not kinds:
        others = f"only the topics {listed(every)}" if every else "and no whole message of any kind"
        raise FileError(path, f"has no Imu, NavSatFix, Odometry or MagneticField messages, {others}")
    topic = choose(path, {name: KINDS[kind].columns for name, kind in kinds.items()}, wanted)
    compasses = [name for name, kind in kinds.items() if kind == MAGNETOMETER and kinds[topic] == IMU]
    recordings = {name: _Recording(kinds[name]) for name in (topic, *compasses)}
    # The standard definitions serve, so a bag's own types, which may not parse, are never looked at.
    types = get_typestore(Stores.ROS1_NOETIC if is_ros1 else Stores.LATEST)
    decode = types.deserialize_ros1 if is_ros1 else types.deserialize_cdr
    losses = [loss for file in files for loss in _record(file, recordings, decode, partial(require_size, path))]

    own = recordings[topic]
    if not own.stamps:
        raise FileError(path, f"is damaged: no message of {topic!r} is whole; copy it again")
    times = own.times()
    columns: dict[str, Any] = {"time": stamped(times), **own.columns()}
    notes = [f"Read the topic {topic!r}."]
    if not own.is_stamped():
        notes.append("Its headers' stamps do not run, so the times are those at which the messages were recorded.")
    if len(own.frame_ids) > 1:
        columns["frame_id"] = np.array(list(own.frame_ids))[np.asarray(own.senders)]
    if "status" in columns:
        columns["status"] = columns["status"].astype(int)
    # Only a magnetometer in the IMU's own frame is known to share its axes.
    if len(beside := [name for name in compasses if recordings[name].frame_ids.keys() == own.frame_ids.keys()]) == 1:
        compass = recordings[beside[0]]
        columns |= {name: on_rows(times, compass.times(), values) for name, values in compass.columns().items()}
        notes.append(f"The magnetometer is {beside[0]!r}.")
    elif compasses:
        notes.append(f"Left out {listed(compasses)}: there is not just one magnetometer in the IMU's frame.")
    if losses:
        notes.append(f"The bag {' and '.join(dict.fromkeys(losses))}. Read {counted(len(times), 'whole message')}.")
    return recorded(path, columns, notes)


def _record(
    file: _BagFile, recordings: dict[str, _Recording], decode: Callable[..., Any], require_rows: Callable[[int], None]
) -> list[str]:
    """Add a file's messages to the recordings, and say what was lost."""
    losses = [] if file.is_whole else ["is cut short or damaged, and what followed is lost"]
    garbled = 0
    try:
        for topic, kind, arrival, data in file.messages(set(recordings)):
            try:
                if KINDS.get(kind) is recordings[topic].kind:
                    recordings[topic].add(decode(unpacked_message(data), kind), arrival)
            except SerdeError:
                garbled += 1
            require_rows(len(recordings[topic].stamps))
    except (FileError, MemoryError):
        raise
    except Exception:  # each decompressor and storage has errors of its own
        losses.append("is damaged, and what followed is lost")
    return losses + ([f"has {counted(garbled, 'garbled message')}"] if garbled else [])
