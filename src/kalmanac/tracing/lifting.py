"""Take the numbers out of a built-in model, so that one trace serves it whatever they are.

Such a model names in `lifted` the attributes that hold its numbers: arrays, or tuples or dicts of arrays and names.
A `Parametric` function has all its numbers lifted, whatever they are.
"""

import copy
from collections.abc import Iterator
from typing import Any

import numpy as np

from .expression import DENSE, LITERALS
from .parametric import Parametric


def lift(function: object) -> tuple[object, list[float]] | None:
    """A built-in model's fingerprint, and its numbers other than 0 and ±1, if they are few."""
    names = vars(type(function)).get("lifted")  # not inherited, because a subclass may hold more
    if names is None:
        return (function.mark, function.numbers) if isinstance(function, Parametric) else None
    marks, numbers = [type(function)], []
    for name in names:
        value = getattr(function, name)
        if type(value) is dict:
            marks += value
            value = tuple(value.values())
        for part in value if isinstance(value, tuple) else (value,):
            if type(part) is np.ndarray:
                if part.dtype != float or (part.size > DENSE and _is_dense(part)):
                    return None
                numbers += part.ravel().tolist()
                part = part.shape
            marks.append(part)
    return (*marks, *map(LITERALS.get, numbers)), [x for x in numbers if x not in LITERALS]


def _is_dense(matrix: np.ndarray) -> bool:
    return matrix.size > 4 * DENSE or bool(np.count_nonzero(matrix) > DENSE)


def with_symbols(function: Any, symbols: Iterator[object]) -> Any:
    """A copy of a built-in model with these in place of the numbers that `lift` gives."""
    if isinstance(function, Parametric):
        return function.with_symbols(symbols)

    def replace(value: object) -> Any:
        if isinstance(value, np.ndarray):
            items = [x if x in LITERALS else next(symbols) for x in value.ravel().tolist()]
            return np.fromiter(items, object).reshape(value.shape)
        if isinstance(value, dict):
            return {name: replace(part) for name, part in value.items()}
        return type(value)(*map(replace, value)) if isinstance(value, tuple) else value

    twin = copy.copy(function)
    for name in function.lifted:
        setattr(twin, name, replace(getattr(function, name)))
    return twin
