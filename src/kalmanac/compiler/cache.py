"""The one cache of compiled code, by the structure that it was written for: in memory, and then on disk."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import wraps
from itertools import count
from typing import Any, ParamSpec, TypeVar

from . import disk, jit
from .program import Program

P = ParamSpec("P")
T = TypeVar("T")
MOST_KEPT = 500


@dataclass(slots=True)
class _Kept:
    value: Any
    last_use: int


# It changes only under the compiler's lock, which a fork waits for. A hit takes no lock, and reorders nothing.
_kept: dict[Hashable, _Kept] = {}
_uses = count()


def kept(key: Hashable, build: Callable[[], T]) -> T:
    """What `build` gave for this key. Past `MOST_KEPT` keys, the one that was least recently used is let go."""
    if (found := _kept.get(key)) is None:
        with jit.lock:
            if (found := _kept.get(key)) is None:
                found = _kept[key] = _Kept(build(), next(_uses))
                while len(_kept) > MOST_KEPT:
                    del _kept[min(_kept.items(), key=lambda item: item[1].last_use)[0]]
    found.last_use = next(_uses)
    return found.value


def name_on_disk(key: Hashable) -> str | None:
    """None if the key could stand for other code in another process, as one that holds a user's class could."""
    try:
        return None if key is None else disk.digest(disk.source_stamp(), jit.toolchain(), disk.stable(key))
    except disk.Unstable:
        return None


def recalled(key: Hashable, write: Callable[[], tuple[Program, Any]]) -> tuple[jit.Kernel, Any]:
    """The program that `write` gives, compiled, and its notes of plain types. A later process need not write it."""
    if (name := name_on_disk(key)) and (found := disk.load(name)):
        code_name, needs, notes = found
        if code := disk.load(code_name):
            return jit.link(jit.Binary(code_name, code, needs)), notes
    program, notes = write()
    binary = jit.translate(program)
    if name:
        disk.store(name, (binary.name, binary.needs, notes))
    return jit.link(binary), notes


def kernel(write: Callable[P, Program]) -> Callable[P, jit.Kernel]:
    """Turn a function that writes a program from hashable arguments into one that gives it compiled."""

    @wraps(write)
    def compiled(*arguments: P.args, **named: P.kwargs) -> jit.Kernel:
        key = write, *arguments, *named.items()
        return kept(key, lambda: recalled(key, lambda: (write(*arguments, **named), None))[0])

    return compiled
