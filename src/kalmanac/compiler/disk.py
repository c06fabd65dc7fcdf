"""Files in the user's cache folder, by name. Whatever goes wrong with one, it is simply not there."""

from __future__ import annotations

import hashlib
import marshal
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import FunctionType
from typing import Any

MOST_BYTES = 256 << 20
_SHELVES = 16  # folders, by a name's first digit, so that only a short one is ever listed
_BLOCK = 4096  # bytes that a file may take beyond its size
_OFF = ("0", "off")
_NO_CACHE = (OSError, RuntimeError, ImportError)  # the others with no home, or no way to find its caches

_room: dict[Path, int] = {}  # the bytes that this process may add to a shelf before it lists it again


class Unstable(Exception):
    """A key holds something that could mean another thing in another process."""


def digest(*parts: bytes | str) -> str:
    hashed = hashlib.blake2b(digest_size=20)
    for part in parts:
        data = part.encode() if isinstance(part, str) else part
        hashed.update(b"%d:%b" % (len(data), data))
    return hashed.hexdigest()


def stable(key: object) -> str:
    """A key as text that stands for the same in any process with this source. Raises `Unstable` if there is none."""
    if key is None or type(key) in (str, bytes, int, float, bool):
        return repr(key)
    if isinstance(key, tuple | list):
        return f"({','.join(map(stable, key))})"
    if isinstance(key, type | FunctionType) and key.__module__.startswith("kalmanac.") and "<" not in key.__qualname__:
        return f"{key.__module__}.{key.__qualname__}"
    raise Unstable(repr(type(key)))


@cache
def source_stamp() -> str:
    """It changes with any of the package's files, so that an upgrade or an edit never meets older code."""

    def stamps(folder: str) -> Iterator[str]:
        for entry in list(os.scandir(folder)):
            if entry.name.endswith(".py"):
                yield f"{entry.path} {entry.stat().st_size} {entry.stat().st_mtime_ns}"
            elif entry.name != "__pycache__" and entry.is_dir():
                yield from stamps(entry.path)

    try:
        return digest(sys.version, *sorted(stamps(str(Path(__file__).parents[1]))))
    except OSError as error:  # as in a zipped package
        raise Unstable(str(error)) from None


def _folder() -> Path | None:
    """None if it is turned off, or if anyone else could write to it: what it holds is run."""
    if (setting := os.environ.get("KALMANAC_CACHE", "")).lower() in _OFF:
        return None
    if setting:
        folder = Path(setting, "kernels")
    else:
        from platformdirs import user_cache_path

        folder = user_cache_path("kalmanac", appauthor=False) / "kernels"
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    status = folder.lstat()
    is_private = not hasattr(os, "getuid") or (status.st_uid == os.getuid() and not status.st_mode & 0o077)
    return folder if is_private else None


def load(name: str) -> Any:
    """What was stored under a digest, or None."""
    with suppress(*_NO_CACHE):
        if folder := _folder():
            data = (path := folder / name[0] / name).read_bytes()
            if data[: len(name)] == digest(name, data[len(name) :]).encode():
                with suppress(OSError):
                    path.touch()
                return marshal.loads(data[len(name) :])
    return None


def store(name: str, value: object) -> None:
    """A value of plain types. Readers see the whole of it, or none."""
    data = marshal.dumps(value)  # type: ignore[arg-type]
    with suppress(*_NO_CACHE):
        if (folder := _folder()) and len(data) < MOST_BYTES // _SHELVES // 2:
            (shelf := folder / name[0]).mkdir(mode=0o700, exist_ok=True)
            draft = shelf / f"{name}.{os.urandom(6).hex()}"
            try:
                draft.write_bytes(digest(name, data).encode() + data)
                draft.replace(shelf / name)
            finally:
                draft.unlink(missing_ok=True)
            _room[shelf] = _room.get(shelf, 0) - len(name) - len(data) - _BLOCK
            if _room[shelf] < 0:
                _room[shelf] = _make_room(shelf)


def _make_room(shelf: Path) -> int:
    """Let go of those that were used longest ago, until an eighth of the shelf is free. Returns that many bytes."""
    spare = MOST_BYTES // _SHELVES // 8
    room = MOST_BYTES // _SHELVES - spare
    for entry in sorted(os.scandir(shelf), key=lambda entry: -entry.stat().st_mtime_ns):
        if (room := room - entry.stat().st_size - _BLOCK) < 0:
            Path(entry).unlink(missing_ok=True)
    return spare
