"""Work on every cell, written once: as a kernel of its own for NumPy's arrays, and in line for a program's.

In a program every array is flat, and its length is a plain number.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

import numpy as np

from ...compiler import jit, memory
from ...compiler.graph import INT, Value, across_lanes, maximum
from ...compiler.program import Program, View
from ..sampling.fragment import Array, fragment, length

cellwise = partial(fragment, lanes=1, any_length=True)
LOWEST = -1e300  # stands in for the peak of logarithms that are all -inf


def room(beside: Array, *shape: int) -> Value:
    """A new array of the same kind as another, which may hold anything."""
    if isinstance(beside, View):
        return beside.program.scratch(math.prod(shape), may_last=True)
    return memory.empty(*shape)


def nested_loops(p: Program, lengths: Sequence[Value]) -> Iterator[tuple[Value, ...]]:
    """The index of each cell in turn."""
    if not lengths:
        yield ()
        return
    for i in [0] if type(lengths[0]) is int and lengths[0] == 1 else p.loop(lengths[0]):
        for rest in nested_loops(p, lengths[1:]):
            yield i, *rest


def flat_index(index: Sequence[Value], shape: Sequence[Value]) -> Value:
    return sum(i * math.prod(shape[axis + 1 :]) for axis, i in enumerate(index))


def lines_along(shape: Sequence[Value], axis: int) -> tuple[Value, Value, Value]:
    """The shape as three axes, with this one in the middle."""
    return math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])


def blocks(array: View) -> Iterator[tuple[Value, int]]:
    """As `runs`, with one copy of the code for all the numbers that are left over."""
    p, count, lanes = array.program, length(array), jit.most_lanes()
    return p.runs(count if type(count) is int and not count % lanes else p.graph.operand(count, INT), lanes)


def _loaded(operands: Sequence[Value], k: Value, width: int) -> list[Value]:
    return [x.at(k).load(width) if isinstance(x, View) else x for x in operands]


def fill(target: View, function: Callable[..., Value], *operands: Value) -> View:
    """Each number of the target, as a function of those of the operands, which are arrays or single values."""
    for k, width in blocks(target):
        target.at(k).store(function(*_loaded(operands, k, width)), width)
    return target


def copy_cells(target: View, source: View) -> View:
    return fill(target, lambda x: x, source)


def each_cell(function: Callable[..., Value], first: Array, *others: Value, out: Value = None) -> Value:
    """`fill`, for either kind of array. NumPy's are given to the function whole."""
    if isinstance(first, View):
        return fill(room(first, *first.shape) if out is None else out, function, first, *others)
    if out is None:
        return function(first, *others)
    out[...] = function(first, *others)
    return out


def sums(count: int, terms: Callable[..., Iterable[Value]], first: View, *others: Value) -> list[Value]:
    """Over the operands, of each of so many terms."""
    lanes = jit.most_lanes()
    totals = [first.program.variable(0.0, lanes) for _ in range(count)]
    for k, width in blocks(first):
        for running, term in zip(totals, terms(*_loaded((first, *others), k, width)), strict=True):
            running.value += term * (width / lanes)  # a lone number fills every lane
    return [across_lanes(running.value, lanes) for running in totals]


def sum_of(values: Array) -> Value:
    return sums(1, lambda x: [x], values)[0] if isinstance(values, View) else values.sum()


def highest(values: Array) -> Value:
    """At least `LOWEST`."""
    return peak_of(lambda x: x, values) if isinstance(values, View) else max(values.max(), LOWEST)


def peak_of(function: Callable[..., Value], first: View, *others: Value) -> Value:
    """The largest value of a function of the operands, and at least `LOWEST`. NaN is passed over."""
    lanes = jit.most_lanes()
    peaks = first.program.variable(LOWEST, lanes)
    for k, width in blocks(first):
        peaks.value = maximum(peaks.value, function(*_loaded((first, *others), k, width)))
    return across_lanes(peaks.value, lanes, maximum)


def columns_of(points: np.ndarray) -> tuple[np.ndarray, ...]:
    """Points, (N, dims), as a packed vector for each axis."""
    return tuple(np.ascontiguousarray(column) for column in points.T)
