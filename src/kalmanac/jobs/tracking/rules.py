"""Rules on numbers, run over arrays in one compiled call. A frame is too small to pay a NumPy call per operation.

A rule may branch. It is given flat arrays, of which the first argument is one, and floats. It is compiled in its first
call, and each argument keeps the kind that it had then.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from ...compiler import jit
from ...compiler.graph import FLOAT, INT, Value, select
from ...compiler.program import Program, View
from ...compiler.trace import explore

Rule = Callable[..., Value]


def each(rule: Rule) -> Callable[..., np.ndarray]:
    """The rule's number for each row."""

    def write(p: Program, examples: tuple[Any, ...]) -> None:
        out = p.array("out", ("rows",), writable=True)
        for row, value in _results(p, rule, examples):
            out[row] = value

    return _compiled_when_called(write, np.float64)


def where(rule: Rule) -> Callable[..., np.ndarray]:
    """The rows for which the rule holds."""

    def write(p: Program, examples: tuple[Any, ...]) -> None:
        out, count = p.array("out", ("rows",), writable=True, kind=INT), p.variable(0)
        for row, holds in _results(p, rule, examples):
            out[count.value] = row
            count.value += select(holds, 1, 0)
        p.stop(True, count.value)

    return _compiled_when_called(write, np.int64)


def _results(p: Program, rule: Rule, examples: tuple[Any, ...]) -> Iterator[tuple[Value, Value]]:
    arguments = [
        p.array(f"given{i}", ("rows",), kind=INT if x.dtype.kind == "i" else FLOAT) if np.ndim(x) else p.number()
        for i, x in enumerate(examples)
    ]
    for row in p.loop(p.size("rows")):
        values = [x[row] if isinstance(x, View) else x for x in arguments]
        yield row, explore(p.graph, partial(rule, *values), select)


def _compiled_when_called(write: Callable[[Program, tuple[Any, ...]], None], dtype: type) -> Callable[..., np.ndarray]:
    kernel = None

    def run(*arguments: Any) -> np.ndarray:
        nonlocal kernel
        if kernel is None:
            write(program := Program(), arguments)
            kernel = jit.compile_program(program, release_gil=False)
        out: np.ndarray = np.empty(len(arguments[0]), dtype)
        count = kernel(out, *arguments)
        return out if count is None else out[: jit.checked(count)]

    return run
