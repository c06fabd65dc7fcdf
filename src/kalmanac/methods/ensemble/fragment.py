"""Arithmetic that is written once, into the program that loops over the rows or else into a kernel of its own."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any

import numpy as np

from ...compiler import jit
from ...compiler.cache import kept
from ...compiler.graph import FLOAT, INT, Value
from ...compiler.program import Program, View
from ..sampling.chunks import LANES, runs

Array = np.ndarray | View  # the first in Python, and the second in a program
Writer = Callable[..., Any]


def fragment(outputs: int = 0) -> Callable[[Writer], Callable[..., Any]]:
    """Turn `write(program, *arguments, **options)` into a function of the rest, which takes either kind of `Array`.

    Arguments are arrays, numbers, None, or a named tuple of vectors, and the first `outputs` are written. Options are
    hashable. A matrix has a row for each member, or one for all. The result is None or a tuple of numbers.
    """

    def decorate(write: Writer) -> Callable[..., Any]:
        @wraps(write)
        def run(*arguments: Any, **options: Hashable) -> Any:
            if isinstance(arguments[0], View):
                with in_lanes(program := arguments[0].program):
                    return write(program, *arguments, **options)
            forms: list[Hashable] = []
            flat: list[Any] = []
            for each in arguments:  # in one pass, as a small model's rows take little longer than this
                if type(each) is np.ndarray:
                    forms.append(("members", each.shape[1]) if each.ndim > 1 else each.shape)
                    flat.append(each)
                elif isinstance(each, tuple):
                    forms.append((type(each), *[INT if x.dtype.kind == "i" else FLOAT for x in each]))
                    flat += each
                elif each is None:
                    forms.append(None)
                else:
                    forms.append(INT if type(each) is int else FLOAT)
                    flat.append(each)
            key = write, *forms, *options.values()
            kernel = kept(key, lambda: jit.compile_program(_alone(write, outputs, forms, options)))
            return None if (found := jit.checked(kernel(*flat))) is None else found.tolist()

        return run

    return decorate


def _alone(write: Writer, outputs: int, forms: list[Any], options: dict[str, Hashable]) -> Program:
    p = Program(LANES)

    def declare(i: int, form: Any) -> Any:
        if not isinstance(form, tuple):
            return form and p.number(form)
        if isinstance(form[0], type):
            return form[0](*[p.vector(f"list{j}", f"length{j}", kind=kind) for j, kind in enumerate(form[1:])])
        return p.array(f"array{i}", form, writable=i < outputs)

    if (found := write(p, *[declare(i, form) for i, form in enumerate(forms)], **options)) is not None:
        p.result(len(found)).write(found)
    return p


@contextmanager
def in_lanes(p: Program) -> Iterator[None]:
    """Let variables hold a block of members, in a program that takes one series at a time."""
    before, p.lanes = p.lanes, LANES
    yield
    p.lanes = before


def empty(beside: Array, *shape: int) -> Any:
    """A new array of the same kind as another."""
    return beside.program.scratch(*shape) if isinstance(beside, View) else np.empty(shape)


def assign(target: Any, source: Any) -> None:
    """Copy a vector."""
    if not isinstance(target, View):
        target[:] = source
        return
    for i, width in runs(target.program, target.shape[0]):
        target.at(i).store(source.at(i).load(width), width)


def length(array: Array) -> Value:
    """Of the first axis."""
    if not isinstance(array, View):
        return len(array)
    return array.program.size(size) if isinstance(size := array.shape[0], str) else size


def row(array: View, member: Value) -> View:
    """A member's row. A vector stands for all."""
    return array if len(array.shape) == 1 else array.at(0 if array.shape[0] == 1 else member)
