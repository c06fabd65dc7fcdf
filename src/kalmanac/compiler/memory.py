"""Large arrays whose memory is used again once they are dropped.

The system hands out fresh memory a page at a time, zeroed, and that can take as long as the filter that fills it.
"""

import math
import os
import weakref

import numpy as np

MACHINE = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") if hasattr(os, "sysconf") else 16 << 30  # bytes
SMALLEST, LARGE = 1 << 14, 1 << 23  # numbers: 128 kB and 64 MB
MOST_KEPT = min(MACHINE // 32, 1 << 30) // 8
MOST_SPARES = 16

# Each change to these is one step, because an array may be dropped in any thread.
_lent: dict[int, tuple[weakref.ref[np.ndarray], np.ndarray]] = {}  # by the id of the reference
_spare: dict[int, np.ndarray] = {}  # by id, oldest first


def _keep(dropped: weakref.ref[np.ndarray]) -> None:
    memory = _lent.pop(id(dropped))[1]
    _spare[id(memory)] = memory
    spares = list(_spare.copy().values())
    while len(spares) > MOST_SPARES or sum(map(len, spares)) > MOST_KEPT:
        _spare.pop(id(spares.pop(0)), None)


def _reused(size: int) -> np.ndarray:
    """The newest of this size, which is the likeliest to be in cache."""
    for key, memory in reversed(_spare.copy().items()):
        if len(memory) == size and _spare.pop(key, None) is not None:
            return memory
    if size >= LARGE:  # so that what is kept does not raise the peak
        _spare.clear()
    return np.empty(size)


def empty(*shape: int) -> np.ndarray:
    """Like `np.empty`, for floats."""
    size = math.prod(shape)
    if not SMALLEST <= size <= MOST_KEPT:
        return np.empty(shape)
    memory = _reused(size)
    array = np.frombuffer(memory.data)  # every view of the result keeps this one alive, and not `memory` alone
    watcher = weakref.ref(array, _keep)
    _lent[id(watcher)] = watcher, memory
    return array.reshape(shape)


def zeros(size: int) -> np.ndarray:
    """Like `np.zeros`, for a vector of floats."""
    if not SMALLEST <= size < LARGE:
        return np.zeros(size)
    vector = empty(size)
    vector.view(np.uint8).fill(0)  # bytes are filled quickest
    return vector


def copy(array: np.ndarray) -> np.ndarray:
    """A packed copy of an array of floats."""
    if array.size < SMALLEST:
        return array.copy()
    twin = empty(*array.shape)
    twin[...] = array
    return twin
