"""Subscripts that hold symbols: `x[which]`, `table[which, 0]`, `x[2 * which : 2 * which + 2]` and `x[[i, j]]`."""

import itertools
from typing import Any

import numpy as np

from .arrays import checked, take
from .graph import Node, Value, both, call, select
from .refusal import refuse, refuse_if_caught
from .scalars import as_whole, is_bool


def is_symbolic(index: Any) -> bool:
    kind = type(index)
    if kind is slice:
        return Node in (type(index.start), type(index.stop), type(index.step))
    if kind is tuple or kind is list:
        return any(map(is_symbolic, index))
    return kind is Node or (isinstance(index, np.ndarray) and np.asarray(index).dtype == object)


def gather(array: np.ndarray, index: Any) -> np.ndarray:
    """`array[index]` as objects, with no axes for a single entry."""
    block, axes, shape, order = _select(array, index)
    sizes = block.shape[: len(axes)]
    columns = block.reshape(np.prod(sizes), -1).T
    found = [take(column, _place(each, sizes)) for each in itertools.product(*axes) for column in columns]
    if array.dtype.kind in "iu":
        found = [as_whole(x) for x in found]
    elif array.dtype == bool or all(map(is_bool, array.flat)):
        found = [x != 0 for x in found]
    return np.fromiter(found, object).reshape(shape).transpose(order)


def scatter(array: np.ndarray, index: Any, values: np.ndarray) -> None:
    """`array[index] = values`, for an array of objects."""
    block, axes, shape, order = _select(array, index)
    sizes = block.shape[: len(axes)]
    given = np.broadcast_to(values, [shape[i] for i in order]).transpose(np.argsort(order))
    rows = given.reshape(-1, *block.shape[len(axes) :]).copy()
    for k, each in enumerate(itertools.product(*axes)):
        place = _place([_existing(i, size) for i, size in zip(each, sizes, strict=True)], sizes)
        for number, at in enumerate(np.ndindex(sizes)):
            for rest in np.ndindex(rows.shape[1:]):
                block[at + rest] = select(place == number, rows[(k, *rest)], block[at + rest])


def _select(array: np.ndarray, index: Any) -> tuple[np.ndarray, list[list[Value]], list[int], list[int]]:
    """A view with the symbolic axes first, the positions along each, and the result's shape and order of axes."""
    refuse_if_caught("an index")
    items = list(index) if type(index) is tuple else [index]
    if (dots := next((i for i, item in enumerate(items) if item is ...), None)) is not None:
        items[dots : dots + 1] = [slice(None)] * (array.ndim + 1 - sum(item is not None for item in items))
    lists = [item for item in items if isinstance(item, list | np.ndarray)]
    if lists and not (lists[0] is items[0] and all(type(item) is slice for item in items[1:]) and is_symbolic(lists)):
        refuse("this mix of a symbol and an array as indices has no compiled form")
    block = array[(*[slice(None) if is_symbolic(item) else item for item in items], ...)]
    kept = [item for item in items if is_symbolic(item) or item is None or type(item) is slice]
    symbolic = [axis for axis, item in enumerate(kept) if is_symbolic(item)]
    axes = [_positions(kept[axis], block.shape[axis]) for axis in symbolic]
    # A lone index drops its axis, and the rest keep their order.
    staying = [(axis, len(each)) for axis, each in zip(symbolic, axes, strict=True) if type(kept[axis]) is not Node]
    staying += [(axis, size) for axis, size in enumerate(block.shape) if axis not in symbolic]
    order = sorted(range(len(staying)), key=staying.__getitem__)
    return np.moveaxis(block, symbolic, range(len(symbolic))), axes, [size for _, size in staying], order


def _positions(item: Any, size: int) -> list[Value]:
    if type(item) is slice:
        step = 1 if item.step is None else item.step
        if not type(item.start) is type(item.stop) is Node:
            refuse("the length of a slice depends on a symbol")
        terms = _terms(item.stop - item.start)
        if type(step) is Node or step < 1 or any(factor for node, factor in terms.items() if node is not None):
            refuse("the length of a slice depends on a symbol")
        start = select(item.stop < 0, item.start + size, item.start)
        return [start + k for k in range(0, round(terms.get(None, 0)), step)]
    each = np.asarray(item, object)
    if each.ndim > 1 or any(map(is_bool, each.flat)):
        refuse("the shape of what it selects depends on a symbol")
    return [select(i < 0, i + size, i) for i in each.flat]


def _terms(x: Value) -> dict[int | None, float]:
    """A sum as the factor of each node in it, by index, and of None for its constant."""
    if type(x) is not Node:
        return {None: x}
    if x.op in ("literal", "constant"):
        return {None: x.value if x.op == "literal" else x.graph.constants[x.value]}
    if x.op not in ("add", "sub", "mul", "neg"):
        return {x.index: 1.0}
    a, b = _terms(x.args[0]), _terms(x.args[-1])
    if x.op in ("add", "sub"):
        return {key: a.get(key, 0) + b.get(key, 0) * (1 if x.op == "add" else -1) for key in a | b}
    if x.op == "neg":
        a = {None: -1.0}
    for number, rest in ((a, b), (b, a)):
        if number.keys() == {None}:
            return {key: factor * number[None] for key, factor in rest.items()}
    return {x.index: 1.0}


def _existing(index: Value, size: int) -> Value:
    return checked(index, both(both(index >= 0, index < size), call("floor", index) == index))


def _place(indices: Any, sizes: tuple[int, ...]) -> Value:
    """In the flattened axes. With more than one, an index out of its own range must not land in the next."""
    if len(sizes) == 1:
        return indices[0]
    place: Value = 0.0
    for index, size in zip(indices, sizes, strict=True):
        place = place * size + _existing(index, size)
    return place
