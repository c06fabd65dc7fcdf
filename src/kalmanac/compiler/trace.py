"""Run a function once for each path through its `if`s, and merge the results with selects."""

import math
import sys
from collections.abc import Callable
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from . import routines  # noqa: F401  (it completes `Symbols`)
from .arrays import checked
from .graph import Graph, Node, Oversized, Untraceable, Value, both, negate, select
from .refusal import Attempt, Refusal, attempt, refuse
from .symbols import Symbols

T = TypeVar("T")
MOST_PATHS = 128


class _Outcome(NamedTuple, Generic[T]):
    result: T
    exists: Value = True  # it does not where a sequence has no entry at an index


def tracing_graph() -> Graph | None:
    """The graph of the function that is being traced, if one is."""
    return current.graph if (current := attempt.get()) else None


def symbols(graph: Graph, shape: tuple[int, ...]) -> Any:
    """Fresh symbols: one node for shape (), else an array."""
    if not shape:
        return graph.symbol()
    return np.fromiter([graph.symbol() for _ in range(math.prod(shape))], object).reshape(shape).view(Symbols)


def explore(graph: Graph, run: Callable[[], T], merge: Callable[[Node, T, T], T]) -> T:
    """The result of `run` over all of its paths. `merge(condition, if_true, if_false)` joins two of them.

    Raises `Untraceable` if it did anything with a symbol that is not modelled, even if it then caught the exception.
    """
    if (current := attempt.get()) and current.graph is graph:
        return _follow_all(current, run, merge)
    token = attempt.set(current := Attempt(graph, sys._getframe()))
    try:
        result = _follow_all(current, run, merge)
        if current.spoilt:
            raise current.spoilt
        return result
    except (Refusal, Exception) as error:
        if isinstance(error, Oversized) or not (current.spoilt or isinstance(error, Refusal)):
            raise
        raise Untraceable(str(current.spoilt or error)) from error
    finally:
        attempt.reset(token)
        current.frame = current.subscript = None  # in a cycle, a frame would keep all its callers' arrays alive


def _follow_all(current: Attempt, run: Callable[[], T], merge: Callable[[Node, T, T], T]) -> T:
    graph, paths = current.graph, 0

    def follow(decided: dict[int, bool]) -> _Outcome[T] | None:
        nonlocal paths
        taken, met = dict(decided), []

        def decide(condition: Node) -> bool:
            if condition.index not in taken:
                taken[condition.index] = True
                met.append(condition)
            if paths + len(met) > MOST_PATHS:
                refuse(f"it has more than {MOST_PATHS} paths through its ifs and loops")
            return taken[condition.index]

        paths, graph.decide = paths + 1, decide
        try:
            outcome = _Outcome(run())
        except IndexError as error:
            if (assumed := _past_the_end(current, error)) is None:
                raise
            outcome = None
            if met and met[-1] is assumed:
                met.pop()  # nor is there an entry further on
        while met and not current.spoilt:
            condition = met.pop()
            other = follow(decided | {c.index: True for c in met} | {condition.index: False})
            outcome = _join(condition, outcome, other, merge)
        return outcome

    outer = graph.decide
    try:
        outcome = follow({})
    finally:
        graph.decide = outer
    if outcome is None or outcome.exists is not True:
        refuse("an index is out of range on most of its paths")
    return outcome.result


def _past_the_end(current: Attempt, error: IndexError) -> Node | None:
    """What was assumed of a symbol, if this error came from its use as a subscript."""
    place = error.__traceback__
    while place and place.tb_next:
        place = place.tb_next
    if place and current.subscript and current.subscript[:2] == (place.tb_frame, place.tb_lasti):
        return current.subscript[2]
    return None


def _join(
    condition: Node, a: _Outcome[T] | None, b: _Outcome[T] | None, merge: Callable[[Node, T, T], T]
) -> _Outcome[T] | None:
    if a is None:
        return b and _Outcome(b.result, both(negate(condition), b.exists))
    if b is None:
        return _Outcome(a.result, both(condition, a.exists))
    if a.exists is not True or b.exists is not True:
        condition = checked(condition, select(condition, a.exists, b.exists)) != 0
    return _Outcome(merge(condition, a.result, b.result))


def merge_arrays(condition: Node, a: Any, b: Any) -> np.ndarray:
    if np.shape(a) != np.shape(b):
        raise Untraceable("its branches return different shapes")
    pairs = zip(np.ravel(a).tolist(), np.ravel(b).tolist(), strict=True)
    merged: list[Value] = [select(condition, x, y) for x, y in pairs]
    return np.array(merged, object).reshape(np.shape(a))
