"""Run a function once for each path through its `if`s, and merge the results with selects."""

import math
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, TypeVar

import numpy as np

from .graph import Graph, Node, Untraceable, Value, select
from .symbols import Symbols

T = TypeVar("T")
MOST_PATHS = 128
_active: ContextVar[Graph | None] = ContextVar("graph", default=None)


def tracing_graph() -> Graph | None:
    """The graph of the function that is being traced, if one is."""
    return _active.get()


def symbols(graph: Graph, shape: tuple[int, ...]) -> Any:
    """Fresh symbols: one node for shape (), else an array."""
    if not shape:
        return graph.symbol()
    return np.fromiter([graph.symbol() for _ in range(math.prod(shape))], object).reshape(shape).view(Symbols)


def explore(graph: Graph, run: Callable[[], T], merge: Callable[[Node, T, T], T]) -> T:
    """The result of `run` over all of its paths. `merge(condition, if_true, if_false)` joins two of them."""
    paths = 0

    def follow(decided: dict[int, bool]) -> T:
        nonlocal paths
        taken, met = dict(decided), []

        def decide(condition: Node) -> bool:
            if condition.index not in taken:
                taken[condition.index] = True
                met.append(condition)
            if paths + len(met) > MOST_PATHS:
                raise Untraceable(f"it has more than {MOST_PATHS} paths through its ifs and loops")
            return taken[condition.index]

        paths, graph.decide = paths + 1, decide
        result = run()
        while met:
            condition = met.pop()
            result = merge(condition, result, follow(decided | {c.index: True for c in met} | {condition.index: False}))
        return result

    outer, token = graph.decide, _active.set(graph)
    try:
        return follow({})
    finally:
        graph.decide = outer
        _active.reset(token)


def merge_arrays(condition: Node, a: Any, b: Any) -> np.ndarray:
    if np.shape(a) != np.shape(b):
        raise Untraceable("its branches return different shapes")
    pairs = zip(np.ravel(a).tolist(), np.ravel(b).tolist(), strict=True)
    merged: list[Value] = [select(condition, x, y) for x, y in pairs]
    return np.array(merged, object).reshape(np.shape(a))
