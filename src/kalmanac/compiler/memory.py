"""Large arrays whose memory is used again once they are dropped.

The system hands out fresh memory a page at a time, zeroed, and that can take as long as the filter that fills it.
"""

import math
import weakref
from contextlib import suppress

import numpy as np

SMALLEST, MOST_KEPT = 1 << 14, 1 << 25  # numbers: 128 kB, and 256 MB in all
_spare: dict[int, np.ndarray] = {}  # by id. Each change is one step, because a finalizer may run in any thread


def _keep(memory: np.ndarray) -> None:
    _spare[id(memory)] = memory
    with suppress(KeyError):
        while sum(each.size for each in _spare.copy().values()) > MOST_KEPT or len(_spare) > 8:
            del _spare[next(iter(_spare.copy()))]


def empty(*shape: int) -> np.ndarray:
    """Like `np.empty`, for floats."""
    size = math.prod(shape)
    if not SMALLEST <= size <= MOST_KEPT:
        return np.empty(shape)
    fitting = (_spare.pop(key, None) for key, each in _spare.copy().items() if each.size == size)
    memory = next((each for each in fitting if each is not None), None)
    memory = np.empty(size) if memory is None else memory
    array = np.frombuffer(memory.data)  # every view of the result keeps this one alive, and not `memory` alone
    weakref.finalize(array, _keep, memory).atexit = False
    return array.reshape(shape)


def copy(array: np.ndarray) -> np.ndarray:
    if array.size < SMALLEST:
        return array.copy()
    twin = empty(*array.shape)
    twin[...] = array
    return twin
