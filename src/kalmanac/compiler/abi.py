"""Where generated code finds things inside Python's and NumPy's objects, and a check that they are really there."""

import ctypes
import platform
import sys
from typing import Any

import numpy as np

_HEAD = object.__basicsize__  # longer in free-threaded builds, but the type always ends it
TYPE, FLOAT_VALUE, LENGTH, TUPLE_ITEMS = _HEAD - 8, _HEAD, _HEAD, tuple.__basicsize__
TUPLE_HASH, NO_HASH = range(LENGTH + 8, TUPLE_ITEMS, 8), -1  # from Python 3.14, a tuple remembers its hash
HAS_GIL = _HEAD == 16
REFERENCES = 0  # where there is a GIL; otherwise an object has no one count
DATA, NDIM, SHAPE, STRIDES, DTYPE, FLAGS = (_HEAD + 8 * i for i in (0, 1, 2, 3, 5, 6))
WEAK_REFERENCES = np.ndarray.__weakrefoffset__
DTYPE_CHAR, DTYPE_ORDER = _HEAD + 9, _HEAD + 10
ALIGNED, WRITABLE = 0x100, 0x400  # bits of FLAGS


def require_known_layout() -> None:
    """Refuse an interpreter or a NumPy on which generated code would read the wrong memory."""
    if sys.implementation.name != "cpython" or sys.maxsize < 2**32:
        found = f"{sys.maxsize.bit_length() + 1}-bit {sys.implementation.name}"
        raise RuntimeError(f"kalmanac needs 64-bit CPython, and this is {found}; install it under a 64-bit CPython")
    if not _is_as_expected():
        raise RuntimeError(
            f"NumPy {np.__version__} on Python {platform.python_version()} lays out its objects in a way that "
            "this kalmanac does not know; upgrade kalmanac, or use an earlier NumPy or Python"
        )


def _is_as_expected() -> bool:
    array, number, scalar, pair = np.zeros((3, 5)), 1.5, np.float64(2.5), (None, int)
    word, double, integer, byte = ctypes.c_size_t, ctypes.c_double, ctypes.c_int, ctypes.c_char
    fields: list[tuple[object, int, Any, object]] = [
        (array, TYPE, word, id(np.ndarray)),
        (array, DATA, word, array.ctypes.data),
        (array, NDIM, integer, 2),
        (array, DTYPE, word, id(array.dtype)),
        (array, FLAGS, integer, array.flags.num),
        (array.dtype, DTYPE_CHAR, byte, b"d"),
        (array.dtype, DTYPE_ORDER, byte, b"="),
        (number, FLOAT_VALUE, double, 1.5),
        (scalar, FLOAT_VALUE, double, 2.5),
        (pair, LENGTH, word, 2),
        (pair, TUPLE_ITEMS + 8, word, id(int)),
        *((pair, offset, ctypes.c_ssize_t, NO_HASH) for offset in TUPLE_HASH),
    ]
    # Pointers are followed only once the fields on both sides of them have proved right.
    return all(kind.from_address(id(x) + offset).value == value for x, offset, kind, value in fields) and all(
        tuple(ctypes.POINTER(ctypes.c_int64).from_address(id(array) + offset)[:2]) == value
        for offset, value in ((SHAPE, array.shape), (STRIDES, array.strides))
    )
