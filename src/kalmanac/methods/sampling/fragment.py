"""Code that is written once, into the program that loops over the rows or else into a kernel of its own."""

import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial, wraps
from typing import Any

import numpy as np

from ...compiler import jit
from ...compiler.cache import kept
from ...compiler.graph import FLOAT, INT, Node, Value, negate
from ...compiler.program import Program, View
from ...engine.step import Arguments, loaded
from .chunks import LANES

_POINTS = ("points",)  # the axis whose length a kernel is not compiled for

Array = np.ndarray | View  # the first in Python, and the second in a program
CodeWriter = Callable[..., Sequence[Value] | None]  # given a program and its arguments


def fragment(
    outputs: int = 0, lanes: int = LANES, any_length: bool = False
) -> Callable[[CodeWriter], Callable[..., Value]]:
    """Turn `write(program, *arguments, **options)` into a function of the rest, which takes either kind of `Array`.

    The first `outputs` of the arguments are written. Options are hashable. The result is None or a tuple of numbers.
    With `any_length`, every array is taken as a flat vector, and one kernel serves all sizes.
    """

    def decorate(write: CodeWriter) -> Callable[..., Value]:
        @wraps(write)
        def run(*arguments: object, **options: Hashable) -> Value:
            if isinstance(arguments[0], View):
                with in_lanes(program := arguments[0].program, lanes):
                    return write(program, *arguments, **options)
            forms, flat = _unpacked(arguments, any_length)
            key = write, *forms, *options.values()
            kernel = kept(key, lambda: _compiled(partial(write, **options), forms, outputs, lanes))
            return None if (found := jit.checked(kernel(*flat))) is None else found.tolist()

        return run

    return decorate


def by_range(
    write: CodeWriter, key: Hashable, arguments: Sequence[object], outputs: int, lanes: int = LANES
) -> Callable[[int, int], object]:
    """`write(program, *arguments, low, high)` as a function of the range, for threads. `key` stands for its code."""
    forms, flat = _unpacked(arguments)
    kernel = kept((key, *forms), lambda: _compiled(write, [*forms, INT, INT], outputs, lanes))
    return lambda low, high: jit.checked(kernel(*flat, low, high))


def _unpacked(arguments: Sequence[object], any_length: bool = False) -> tuple[list[Hashable], list[object]]:
    """The form of each argument, and what a kernel is passed for them all.

    They are arrays, numbers, None, a tuple of numbers and vectors, or a model function's arguments by name. An array
    with several axes has a row for each point, or one for all.
    """
    forms: list[Hashable] = []
    flat: list[object] = []
    for each in arguments:  # in one pass, as a small model's rows take little longer than this
        if type(each) is np.ndarray and any_length:
            forms.append((np.ndarray, INT if each.dtype.kind == "i" else FLOAT))
            flat.append(each.ravel())
        elif type(each) is np.ndarray:
            shape = each.shape
            forms.append(shape if len(shape) == 1 else _POINTS + shape[1:])
            flat.append(each)
        elif each is None:
            forms.append(None)
        elif type(each) is int:
            forms.append(INT)
            flat.append(each)
        elif type(each) is dict:
            form: tuple[Hashable, ...] = (dict,)
            for name, x in each.items():
                form += ((name, shape := getattr(x, "shape", ())),)
                flat.append(np.ascontiguousarray(x, float) if shape else float(x))
            forms.append(form)
        elif isinstance(each, tuple):
            members, passed = _unpacked(each, any_length=True)
            forms.append((type(each), *members))
            flat += passed
        else:
            forms.append(FLOAT)
            flat.append(each)
    return forms, flat


def _compiled(write: CodeWriter, forms: list[Hashable], outputs: int, lanes: int) -> jit.Kernel:
    p = Program(lanes)

    def declare(i: int, form: Any) -> object:
        if not isinstance(form, tuple):
            return form and p.number(form)
        if form[0] is dict:
            return {
                name: p.array(f"input{j}", shape) if shape else p.number() for j, (name, shape) in enumerate(form[1:])
            }
        if form[0] is np.ndarray:
            j = len(p.arguments)
            return p.vector(f"list{j}", f"length{j}", writable=i < outputs, kind=form[1])
        if isinstance(form[0], type):
            return tuple.__new__(form[0], [declare(i, member) for member in form[1:]])
        return p.array(f"array{i}", form, writable=i < outputs)

    if (found := write(p, *[declare(i, form) for i, form in enumerate(forms)])) is not None:
        p.result(len(found)).write(found)
    return jit.compile_program(p)


@contextmanager
def in_lanes(p: Program, lanes: int = LANES) -> Iterator[None]:
    """Let variables hold a block of points, in a program that takes one series at a time."""
    before, p.lanes = p.lanes, lanes
    yield
    p.lanes = before


def when(condition: Value) -> Iterator[None]:
    """`for _ in when(...)` is an `if`, in Python or in a program."""
    if type(condition) is Node:
        with condition.graph.program.when(condition):
            yield
    elif condition:
        yield


def empty(beside: Array, *shape: int) -> Value:
    """A new array of the same kind as another."""
    return beside.program.scratch(*shape) if isinstance(beside, View) else np.empty(shape)


def flat(array: Array) -> Value:
    """A packed array as a vector."""
    return array.flat() if isinstance(array, View) else array.reshape(-1)


def part(vector: Array, start: int, *shape: int) -> Value:
    """A stretch of a vector, seen with another shape."""
    if isinstance(vector, View):
        return vector.part(start, *shape)
    return vector[start : start + math.prod(shape)].reshape(shape)


def read(array: Array) -> np.ndarray:
    return array.read() if isinstance(array, View) else array


def assign(target: Array, source: Array, size: int) -> None:
    """Copy the first numbers of one packed array into another."""
    if not isinstance(target, View):
        target.reshape(-1)[:size] = np.asarray(source).reshape(-1)[:size]
        return
    for i, width in target.program.runs(size, LANES):
        flat(target).at(i).store(flat(source).at(i).load(width), width)


def length(array: Array) -> Value:
    """Of the first axis."""
    if not isinstance(array, View):
        return len(array)
    return array.program.size(size) if isinstance(size := array.shape[0], str) else size


def row(array: View, point: Value) -> View:
    """A point's row. A vector stands for all."""
    return array if len(array.shape) == 1 else array.at(0 if array.shape[0] == 1 else point)


def input_numbers(arguments: Arguments) -> list[Value]:
    """A motion's inputs, end to end. Its steps check that they are finite, since an `if` in it could hide one."""
    return [x for each in loaded(arguments).values() for x in np.ravel(each)]


def is_broken(x: Value) -> Value:
    """Whether a number, or any term of a sum, is not finite."""
    return negate(abs(x) < math.inf)
