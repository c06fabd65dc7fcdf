"""Rules on numbers, run over arrays in one compiled call. A frame is too small to pay a NumPy call per operation.

A rule may branch. It is given flat arrays, of which the first argument is one, and floats. It is compiled in its first
call, and each argument keeps the kind that it had then.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from ...compiler import jit
from ...compiler.cache import kernel
from ...compiler.graph import FLOAT, INT, Value, select
from ...compiler.program import Program, View
from ...compiler.trace import explore

Rule = Callable[..., Value]
Kinds = tuple[str | None, ...]  # each argument's `dtype.kind`, or None for a float


def each(rule: Rule) -> Callable[..., np.ndarray]:
    """The rule's number for each row."""
    return _over_arrays(partial(_values, rule), np.float64)


def where(rule: Rule) -> Callable[..., np.ndarray]:
    """The rows for which the rule holds."""
    return _over_arrays(partial(_rows, rule), np.int64)


@kernel
def _values(rule: Rule, kinds: Kinds) -> Program:
    p = Program(releases_gil=False)
    out = p.array("out", ("rows",), writable=True)
    for row, value in _results(p, rule, kinds):
        out[row] = value
    return p


@kernel
def _rows(rule: Rule, kinds: Kinds) -> Program:
    p = Program(releases_gil=False)
    out, count = p.array("out", ("rows",), writable=True, kind=INT), p.variable(0)
    for row, holds in _results(p, rule, kinds):
        out[count.value] = row
        count.value += select(holds, 1, 0)
    p.stop(True, count.value)
    return p


def _results(p: Program, rule: Rule, kinds: Kinds) -> Iterator[tuple[Value, Value]]:
    arguments = [
        p.number() if kind is None else p.array(f"given{i}", ("rows",), kind=INT if kind == "i" else FLOAT)
        for i, kind in enumerate(kinds)
    ]
    for row in p.loop(p.size("rows")):
        values = [x[row] if isinstance(x, View) else x for x in arguments]
        yield row, explore(p.graph, partial(rule, *values), select)


def _over_arrays(compile_for: Callable[[Kinds], jit.Kernel], dtype: type) -> Callable[..., np.ndarray]:
    compiled: jit.Kernel | None = None

    def run(*arguments: Any) -> np.ndarray:
        nonlocal compiled
        if compiled is None:  # looking it up for each call would show in a frame's time
            compiled = compile_for(tuple(x.dtype.kind if np.ndim(x) else None for x in arguments))
        out: np.ndarray = np.empty(len(arguments[0]), dtype)
        count = compiled(out, *arguments)
        return out if count is None else out[: jit.checked(count)]

    return run
