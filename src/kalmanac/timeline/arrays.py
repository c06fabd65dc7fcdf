"""Users' numbers as float64 arrays that generated code accepts."""

from collections.abc import Callable
from itertools import chain
from typing import Any

import numpy as np

from ..compiler import memory
from ..compiler.threads import parallel_map
from ..errors import DataError
from ..model.space import Space, flatten

_SCAN = 1 << 18  # elements looked at in one go, so that a check needs no memory to speak of
_PLAIN = {float, int, np.float64, type(None)}


def floats(value: object, name: str) -> np.ndarray:
    """A new packed, native float64 array, with NaN for masked entries and None.

    All of a user's numbers enter here, so a timeline shares no memory with them.
    """
    if type(value) is np.ndarray and value.dtype == np.float64:
        return memory.copy(value)
    try:
        return _convert(value)
    except (TypeError, ValueError, OverflowError) as error:
        raise DataError(
            f"{name} must be real numbers, in rows of one length, with NaN or None for gaps: {error}"
        ) from None


def _convert(value: Any) -> np.ndarray:
    if type(value) in (list, tuple):
        types = set(map(type, value))
        if (set(map(type, chain.from_iterable(value))) if types <= {list, tuple} else types) <= _PLAIN:
            return np.array(value, float)
    if hasattr(value, "iloc"):
        kinds = {dtype.kind for dtype in (value.dtypes if value.ndim == 2 else [value.dtype])}
        if kinds & set("Mmc"):
            raise TypeError("it holds times or complex numbers")
        if value.ndim == 1 and value.dtype != np.float64:
            return np.asarray(value.to_numpy(float, na_value=np.nan, copy=True))
        return memory.copy(value.to_numpy(float, na_value=np.nan))  # pandas lends its memory, and keeps it by columns
    if hasattr(value, "_fields") or hasattr(value, "manifold"):
        return np.array(float(value) if isinstance(value, float) else flatten(value)[1])
    if isinstance(value, list | tuple):
        rows = [None if row is None else row if type(row) in (float, int) else _convert(row) for row in value]
        gap = np.full(next((np.shape(row) for row in rows if row is not None), ()), np.nan)
        return np.array([gap if row is None else row for row in rows], float)
    array = np.asanyarray(value)
    if array.dtype.kind not in "fiubO" or (array.dtype == object and any(isinstance(x, str) for x in array.flat)):
        raise TypeError(f"it holds {'text' if array.dtype.kind in 'USO' else array.dtype.name}")
    array = array.astype(np.float64, order="C")
    return np.asarray(array.filled(np.nan) if hasattr(array, "filled") else array)


def in_field_order(readings: Any, space: Space) -> Any:
    """A pandas table or row whose labels are those of the space's fields, in the order of the fields."""
    if space.form and hasattr(readings, "iloc"):
        labels = space.labels()
        given = readings.axes[-1]
        if len(given) == len(labels) and set(given) == set(labels):
            return readings[labels]
    return readings


def first_where(test: Callable[[np.ndarray], np.ndarray], array: np.ndarray) -> tuple[int, ...] | None:
    """The index of the first element of a packed array that passes `test`."""
    flat = array.reshape(-1)

    def scan(start: int) -> int | None:
        found = test(flat[start : start + _SCAN])
        return start + int(found.argmax()) if found.any() else None

    first = next((place for place in parallel_map(scan, range(0, len(flat), _SCAN)) if place is not None), None)
    return None if first is None else tuple(map(int, np.unravel_index(first, array.shape)))


def first_pair(test: Callable[[np.ndarray, np.ndarray], np.ndarray], t: np.ndarray) -> tuple[int, int] | None:
    """The series and row of the first time that passes `test(previous, time)`. `t` is (S, T)."""
    rows = min(_SCAN, t.shape[1])
    series = max(1, _SCAN // t.shape[1])
    for s in range(0, len(t), series):
        for k in range(1, t.shape[1], rows):
            block = t[s : s + series, k - 1 : k + rows]
            found = test(block[:, :-1], block[:, 1:])
            if np.count_nonzero(found):
                i, j = np.unravel_index(found.argmax(), found.shape)
                return s + int(i), k + int(j)
    return None


def place(row: int, series: int, many: bool) -> str:
    return f"row {row} of series {series}" if many else f"row {row}"


def per_row(array: np.ndarray, name: str, rows: int, series: int, many: bool) -> np.ndarray:
    """An input with its axis of series."""
    if not many and array.shape[:1] == (rows,):
        return array[None]
    if many and array.shape[1:2] == (rows,) and len(array) in (1, series):
        return array
    wanted = f"({series}, {rows}, ...), or (1, {rows}, ...) if the series share it" if many else f"({rows}, ...)"
    raise DataError(f"{name} has shape {array.shape}: it needs one row for each time, so give {wanted}")


def held_or_per_row(array: np.ndarray, name: str, rows: int, series: int, many: bool) -> np.ndarray:
    """The same, or one number that holds throughout."""
    return per_row(array, name, rows, series, many) if array.ndim else np.full((1, rows), array)


def label_of(sensor: str | None) -> str:
    return "y" if sensor is None else f"y[{sensor!r}]"


def input_label(name: str) -> str:
    return f"inputs[{name!r}]"
