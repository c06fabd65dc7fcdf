"""What machine code refers to in this process. Its text holds no address, so it can be kept for another."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from typing import Any

import numpy as np

OBJECTS: dict[str, object] = {
    "kalmanac_none": None,
    "kalmanac_int": int,
    "kalmanac_float": float,
    "kalmanac_tuple": tuple,
    "kalmanac_float64": np.float64,
    "kalmanac_ndarray": np.ndarray,
    "kalmanac_float_dtype": np.dtype(float),
}
TABLE = "kalmanac_addresses"  # of the memory that a kernel needs, which is filled in when it is loaded

Need = tuple[Any, ...]  # of plain types: a kind of memory, and what makes it
_free = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)(("PyMem_RawFree", ctypes.pythonapi))


def pointer(x: object) -> str:
    return next(f"@{name}" for name, known in OBJECTS.items() if known is x)


class Needs(list[Need]):
    def address(self, *need: object) -> str:
        """The IR that loads it."""
        self.append(need)
        return f"load ptr, ptr getelementptr (ptr, ptr @{TABLE}, i64 {len(self) - 1})"

    def declarations(self) -> list[str]:
        table = f"@{TABLE} = global [{len(self) + 1} x ptr] zeroinitializer"
        return [table, *(f"@{name} = external global i8" for name in OBJECTS)]


class _SpareMemory:
    """A place for the address of memory that a kernel has taken from the heap, which goes with it."""

    def __init__(self) -> None:
        self.place = np.zeros(1, np.uintp)
        self.ctypes = self.place.ctypes

    def __del__(self, free: Callable[[int], None] = _free) -> None:
        free(self.place.item())


def provide(kind: str, *details: Any) -> Any:
    """The memory for a need. Its address is `ctypes.data`."""
    if kind == "table":
        return np.frombuffer(*details).copy()
    return np.full(details, None) if kind == "objects" else _SpareMemory()
