"""The one cache of compiled code, by the structure that it was written for."""

from collections.abc import Callable, Hashable
from functools import wraps
from typing import Any, ParamSpec, TypeVar

from . import jit
from .program import Program

P = ParamSpec("P")
T = TypeVar("T")
MOST_KEPT = 500
_kept: dict[Hashable, Any] = {}


def kept(key: Hashable, build: Callable[[], T]) -> T:
    """What `build` gave for this key, unless so much has been compiled since that it was let go."""
    if (found := _kept.get(key)) is None:
        with jit.lock:
            if (found := _kept.get(key)) is None:
                found = _kept[key] = build()
                if len(_kept) > MOST_KEPT:
                    del _kept[next(iter(_kept))]
    return found


def kernel(write: Callable[P, Program]) -> Callable[P, jit.Kernel]:
    """Turn a function that writes a program from hashable arguments into one that gives it compiled."""

    @wraps(write)
    def compiled(*arguments: P.args, **named: P.kwargs) -> jit.Kernel:
        key = write, *arguments, *named.items()
        return _kept.get(key) or kept(key, lambda: jit.compile_program(write(*arguments, **named)))

    return compiled
