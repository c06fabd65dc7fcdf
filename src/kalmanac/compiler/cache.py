"""The one cache of compiled code, by the structure that it was written for: in memory, and then on disk.

On disk it has two names. A digest of the IR, LLVM's version and the processor saves compiling. A digest of the key and
a stamp of the package's files saves writing the program too, unless a user's own method or manifold writes part of it.
"""

from collections.abc import Callable, Hashable
from functools import wraps
from itertools import count
from typing import Any, ParamSpec, TypeVar

from ..collector import collector_paused
from . import disk, jit
from .addresses import Need
from .program import Program

P = ParamSpec("P")
T = TypeVar("T")
MOST_KEPT = 500


class _Kept:
    __slots__ = ("last_use", "value")

    def __init__(self, value: Any) -> None:
        self.value = value
        self.last_use = next(_uses)


# It changes only under the compiler's lock, which a fork waits for. A hit takes no lock, and reorders nothing.
_kept: dict[Hashable, _Kept] = {}
_uses = count()


def kept(key: Hashable, build: Callable[[], T]) -> T:
    """What `build` gave for this key. Past `MOST_KEPT` keys, the one that was least recently used is let go."""
    if (found := _kept.get(key)) is None:
        with jit.lock:
            if (found := _kept.get(key)) is None:
                found = _kept[key] = _Kept(build())
                while len(_kept) > MOST_KEPT:
                    del _kept[min(_kept.items(), key=lambda item: item[1].last_use)[0]]
    found.last_use = next(_uses)
    return found.value


def _name_on_disk(key: Hashable) -> str | None:
    """None if the key could stand for other code in another process, as one that holds a user's class could."""
    try:
        return None if key is None else disk.digest(disk.source_stamp(), jit.toolchain(), disk.stable(key))
    except disk.Unstable:
        return None


def noted(key: Hashable, work: Callable[[], T], is_usable: Callable[[T], object] = bool) -> T:
    """What `work` gives, in plain types. A later process finds it on disk, and need not do the work."""
    if (name := _name_on_disk(key)) and (found := disk.load(name)) and is_usable(found):
        return found
    with collector_paused():
        found = work()
    if name:
        disk.store(name, found)
    return found


def recalled(key: Hashable, write: Callable[[], tuple[Program, Any]]) -> tuple[jit.Kernel, Any]:
    """The program that `write` gives, compiled, and its notes of plain types. A later process need not write it."""
    code = b""  # which has an entry of its own, shared by all the keys that lead to it

    def translated() -> tuple[str, list[Need], Any]:
        nonlocal code
        program, notes = write()
        name, code, needs = jit.translate(program)
        program.discard()
        return name, needs, notes

    def has_code(found: tuple[str, list[Need], Any]) -> bool:
        nonlocal code
        return bool(code := disk.load(found[0]))

    name, needs, notes = noted(key, translated, has_code)
    return jit.link(jit.Binary(name, code, needs)), notes


def kernel(write: Callable[P, Program]) -> Callable[P, jit.Kernel]:
    """Turn a function that writes a program from hashable arguments into one that gives it compiled."""

    @wraps(write)
    def compiled(*arguments: P.args, **named: P.kwargs) -> jit.Kernel:
        key = write, *arguments, *named.items()
        return kept(key, lambda: recalled(key, lambda: (write(*arguments, **named), None))[0])

    return compiled
