"""Give up on a trace in a way that the traced code cannot hide, and look at that code where its meaning is in doubt."""

from __future__ import annotations

import dis
import sys
from contextvars import ContextVar
from functools import lru_cache
from itertools import pairwise
from types import CodeType, FrameType
from typing import NoReturn

from .graph import Graph, Node, Untraceable

_LIBRARIES = {"numpy", "scipy", "pandas", "numba", "jax", "torch", "kalmanac", *sys.stdlib_module_names}


class Refusal(BaseException):
    """Passes through `except Exception`. It becomes an `Untraceable` once it has left the traced code."""


class Attempt:
    """What is known of a trace under way, beyond its graph."""

    def __init__(self, graph: Graph, frame: FrameType | None) -> None:
        self.graph, self.frame = graph, frame
        self.spoilt: Refusal | None = None
        self.catching = False  # whether it has entered a function with an `except`
        self.python: set[int] = set()  # nodes that may have been made Python's own numbers, and not NumPy's
        self.whole: set[int] = set()  # nodes that may have been made integers
        self.subscript: tuple[FrameType, int, Node] | None = None  # the last by a symbol: where, and what was assumed


attempt: ContextVar[Attempt | None] = ContextVar("attempt", default=None)


def refuse(reason: str) -> NoReturn:
    """The trace stays spoilt even if a bare `except:` or NumPy swallows the exception."""
    if (current := attempt.get()) is None:
        raise Untraceable(reason)
    refusal = Refusal(reason)
    current.spoilt = current.spoilt or refusal
    raise refusal


def is_users(module: str | None) -> bool:
    return (module or "").partition(".")[0] not in _LIBRARIES


def runs_users_code(frame: FrameType) -> bool:
    return is_users(frame.f_globals.get("__name__"))


@lru_cache(1024)
def catches(code: CodeType) -> bool:
    """Whether it has an `except` clause, or the like."""
    if not code.co_exceptiontable:
        return False
    steps = [step.opname for step in dis.get_instructions(code)]
    return "CHECK_EXC_MATCH" in steps or ("PUSH_EXC_INFO", "POP_TOP") in pairwise(steps) or "suppress" in code.co_names


def refuse_if_caught(operation: str) -> None:
    """For an operation that raises at some values. A graph does not, so it would never take the `except` branch."""
    current, frame = attempt.get(), sys._getframe().f_back
    while current and frame and frame is not current.frame:
        if frame.f_code.co_exceptiontable and runs_users_code(frame) and catches(frame.f_code):
            refuse(f"{operation} may raise an exception that it catches")
        frame = frame.f_back


@lru_cache(256)
def _operations(code: CodeType) -> dict[int, str]:
    symbol = lambda step: "[]" if step.opname.endswith("_SUBSCR") else step.argrepr * (step.opname == "BINARY_OP")
    return {step.offset: symbol(step) for step in dis.get_instructions(code)}


def operator_at(frame: FrameType) -> str:
    """The binary operator that a frame is in the midst of, such as "+" or "[]", or else ""."""
    return _operations(frame.f_code).get(frame.f_lasti, "")
