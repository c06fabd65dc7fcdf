"""Python functions that generated code can call."""

import ctypes
import os
from collections.abc import Callable
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

_registry: "WeakValueDictionary[float, Callback]" = WeakValueDictionary()


class Callback:
    """A function from a vector to a vector, which a program finds by `handle` for as long as this object lives.

    If it raises, the program gets NaN and the exception waits in `error`.
    """

    def __init__(self, function: Callable[[np.ndarray], Any]) -> None:
        self.function = function
        self.error: BaseException | None = None
        self.handle = float(int.from_bytes(os.urandom(6)) + 2)
        _registry[self.handle] = self

    def __reduce__(self) -> tuple[Any, ...]:
        return Callback, (self.function,)


@ctypes.CFUNCTYPE(None, ctypes.c_double, ctypes.c_void_p, ctypes.c_int64, ctypes.c_void_p, ctypes.c_int64)
def trampoline(handle: float, given: int, count: int, results: int, wanted: int) -> None:
    callback = _registry[handle]
    try:
        if callback.error is not None and not isinstance(callback.error, Exception):
            raise callback.error  # the kernel has not yet stopped for an interrupt
        _view(results, wanted)[:] = callback.function(_view(given, count).copy())
    except BaseException as error:  # Ctrl-C too: it cannot unwind through generated code
        callback.error = error
        _view(results, wanted)[:] = np.nan


def _view(address: int, size: int) -> np.ndarray:
    """A kernel's working memory. No variable may hold it, because a traceback keeps variables after it is freed."""
    return np.frombuffer((ctypes.c_char * (8 * size)).from_address(address))  # type: ignore[call-overload]
