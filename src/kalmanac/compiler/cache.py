"""The one cache of compiled code, by the structure that it was written for."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import wraps
from itertools import count
from typing import Any, ParamSpec, TypeVar

from . import jit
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


def kernel(write: Callable[P, Program]) -> Callable[P, jit.Kernel]:
    """Turn a function that writes a program from hashable arguments into one that gives it compiled."""

    @wraps(write)
    def compiled(*arguments: P.args, **named: P.kwargs) -> jit.Kernel:
        key = write, *arguments, *named.items()
        return kept(key, lambda: jit.compile_program(write(*arguments, **named)))

    return compiled
