"""Operations on whole arrays of values: indexing by a symbol, the matrix product, and interpolation in a table.

Small ones unroll. A large one is a single node of a traced function, and loops over memory in a program.
"""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from .graph import (
    ARRAY,
    FLOAT,
    INT,
    Graph,
    Node,
    Untraceable,
    Value,
    both,
    call,
    convert,
    divide,
    either,
    is_zero,
    select,
    total,
)
from .stored import ArrayMemory, Stored

Array = Any  # a NumPy vector of values, an ARRAY node of a traced function, or `Stored` in a program's memory

MOST_SELECTED = 8  # entries, among which selects are quicker than memory
MOST_UNROLLED = 300  # terms of a product, unless its matrix is sparse
MOST_UNROLLED_IF_SPARSE = 20_000
SPARSE = 1 / 16  # the share of entries that are not zero


def take(values: np.ndarray, index: Value) -> Value:
    """The entry of a vector at a whole index from 0, or NaN if there is none."""
    if type(index) is not Node:
        return _plain(values).item(int(index)) if 0 <= index < len(values) and index % 1 == 0 else math.nan
    if not len(values):
        return math.nan
    index = convert(index, FLOAT)
    exists = both(both(index >= 0, index < len(values)), call("floor", index) == index)
    return checked(load(_plain(values), select(exists, index, 0.0)), exists)


def matmul(matrix: np.ndarray, vector: np.ndarray) -> np.ndarray:
    """A matrix, (m, n), times a vector, (n,). Either may hold symbols."""
    matrix, vector = _plain(matrix), _plain(vector)
    if matrix.shape[1:] != vector.shape:
        raise ValueError(f"matmul: a matrix of shape {matrix.shape} cannot multiply a vector of shape {vector.shape}")
    if matrix.dtype == vector.dtype == float:
        return (matrix @ vector).astype(object)
    rows, columns = (_nonzero(matrix) & _nonzero(vector)).nonzero()
    most = max(MOST_UNROLLED, len(matrix), len(vector), min(SPARSE * matrix.size, MOST_UNROLLED_IF_SPARSE))
    if len(rows) > most:
        result = product(matrix.T.ravel(), vector, len(matrix))
        return _vector(load(result, i) for i in range(len(matrix)))
    result, entries = np.full(len(matrix), 0.0, object), vector.tolist()
    for i, k, entry in zip(rows.tolist(), columns.tolist(), matrix[rows, columns].tolist(), strict=True):
        result[i] += entries[k] * entry
    return result


def interpolate(x: Value, knots: np.ndarray, values: np.ndarray) -> Value:
    """`np.interp` at one point. At a knot the slope is that to its right, and at the last knot that to its left."""
    knots, values = _plain(knots), _plain(values)
    if knots.ndim != 1 or knots.shape != values.shape or not len(knots):
        raise ValueError("np.interp needs xp and fp to be vectors of one length, and not empty")
    if knots.dtype == float and not (knots[:-1] <= knots[1:]).all():
        raise Untraceable("np.interp is given an xp that does not increase")
    if len(knots) == 1:
        return values.item(0)
    x0, x1, y0, y1 = _segment(x, knots, values)
    slope, at_end = divide(y1 - y0, x1 - x0), x >= x1
    near, level = select(at_end, x1, x0), select(at_end, y1, y0)
    y = level + slope * (x - near)
    # What NumPy does about a repeated knot or an infinite entry.
    y = select(y == y, y, select(either(x == near, both(y0 == y1, x == x)), level, y1 + slope * (x - x1)))
    return select(x < knots.item(0), values.item(0), select(x > knots.item(-1), values.item(-1), y))


def _segment(x: Value, knots: np.ndarray, values: np.ndarray) -> list[Value]:
    """The two knots about x, or the two at the nearer end, and then their values."""
    if len(knots) <= MOST_SELECTED:
        found, *later = np.column_stack([knots[:-1], knots[1:], values[:-1], values[1:]]).tolist()
        for segment in later:
            found = [select(x >= segment[0], new, old) for new, old in zip(segment, found, strict=True)]
        return found
    graph = _graph(x, knots, values)
    tables = [_held(graph, array) if graph else array for array in (knots, values)]
    low: Value = 0.0
    count = len(knots) - 1
    while half := count // 2:  # bisection with no branch, so that lanes keep in step
        low = select(x >= load(tables[0], low + half), low + half, low)
        count -= half
    return [load(table, low + side) for table in tables for side in (0, 1)]


def checked(value: Value, exists: Value) -> Value:
    """The value if it exists, and else a NaN that `derive.evaluate` carries to every result that uses it."""
    if type(exists) is Node and exists.graph.program is None:
        return exists.graph.node("checked", (exists.graph.operand(value), exists), FLOAT)
    return select(exists, value, math.nan)


def load(array: Array, index: Value) -> Value:
    """An entry, at an index that is known to exist."""
    if isinstance(array, np.ndarray):
        if isinstance(index, np.ndarray):
            entries = _stacked(array)
            if entries.ndim == 1:
                return entries[index.astype(int)]
            return np.take_along_axis(entries, index.astype(int)[None], 0)[0]
        if type(index) is not Node:
            return array.item(int(index))
        places = np.flatnonzero(_nonzero(array)).tolist()
        if len(places) <= MOST_SELECTED:
            found: Value = 0.0
            for place in places:
                found = select(index == place, convert(array.item(place), FLOAT), found)
            return found
        array = _held(index.graph, array)
    if isinstance(array, Stored):
        return array.load(index)
    graph = array.graph
    return graph.node("load", (array, graph.operand(index, FLOAT if type(index) is Node else INT)), FLOAT)


def product(columns: Array, vector: Array, height: int, is_tangent: bool = False) -> Array:
    """A matrix, given a column after another, times a vector. A tangent's zeros are exact, so they may be skipped."""
    if (graph := _graph(columns, vector)) is None:
        matrix, entries = _stacked(columns), _stacked(vector)
        sums = np.einsum("ki...,k...->i...", matrix.reshape(-1, height, *matrix.shape[1:]), entries)
        return sums if sums.ndim == 1 else _vector(sums)
    if is_tangent and isinstance(vector, np.ndarray) and len(places := np.flatnonzero(_nonzero(vector))) <= 1:
        terms = lambda i: (vector.item(k) * load(columns, k * height + i) for k in places.tolist())
        return _vector(total(terms(i)) for i in range(height))
    if graph.program is not None:
        return ArrayMemory(graph.program).product(columns, vector, height, is_tangent)
    return graph.node("product", (_held(graph, columns), _held(graph, vector), graph.operand(height, INT)), ARRAY)


def _held(graph: Graph, array: Array) -> Array:
    """An array in the form in which this graph indexes it."""
    if graph.program is not None:
        return ArrayMemory(graph.program).stored(array)
    if type(array) is Node:
        return array
    if (array := _plain(array)).dtype == float:
        return graph.constant_array(array)
    return graph.node("array", tuple(map(graph.operand, array.tolist())), ARRAY)


def _graph(*parts: Any) -> Graph | None:
    """The graph of these values and arrays, unless they are all numbers."""
    for part in parts:
        if isinstance(part, Stored):
            return part.view.program.graph
        for x in part.flat if isinstance(part, np.ndarray) and part.dtype == object else (part,):
            if type(x) is Node:
                return x.graph
    return None


def _plain(array: np.ndarray) -> np.ndarray:
    """As floats, unless it holds a symbol."""
    array = np.asarray(array)
    return array if _graph(array) else array.astype(float, copy=False)


def _stacked(array: np.ndarray) -> np.ndarray:
    """A vector of numbers as floats. Its entries may be batches of numbers, which give a second axis."""
    if array.dtype == object and any(isinstance(x, np.ndarray) for x in array):
        return np.array(np.broadcast_arrays(*array), float)
    return array.astype(float, copy=False)


def _nonzero(array: np.ndarray) -> np.ndarray:
    if array.dtype != object:
        return array != 0
    return np.array([type(x) is Node or not is_zero(x) for x in array.flat], bool).reshape(array.shape)


def _vector(values: Iterable[Value]) -> np.ndarray:
    return np.fromiter(values, object)
