"""Run the source of a program at once, on arrays and numbers, where its steps are Python and cannot be compiled."""

from collections.abc import Callable, Iterator, Sequence
from itertools import takewhile
from types import SimpleNamespace
from typing import Any

import numpy as np

from .graph import Node, Value
from .program import Program


class Interpreter:
    """The part of `Program` that loops over arguments. `counters` are those of the loops that are open."""

    lanes = 1

    def __init__(self, arguments: Sequence[Any] = ()) -> None:
        self.arguments = iter(arguments)
        self.sizes: dict[str, int] = {}
        self.counters: list[int] = []

    def array(self, name: str, shape: tuple[int | str, ...], **_: object) -> Any:
        """The next argument itself, which is indexed as a `View` would be."""
        array = next(self.arguments)
        lengths = zip(shape, array.shape, strict=True)
        full = tuple([self.sizes.setdefault(axis, n) if isinstance(axis, str) else n for axis, n in lengths])
        return array if full == array.shape else np.broadcast_to(array, full)

    def number(self, kind: str = "") -> Value:
        return next(self.arguments)

    def size(self, axis: str) -> int:
        return self.sizes[axis]

    def table(self, integers: np.ndarray) -> np.ndarray:
        return integers

    def variable(self, value: Value) -> SimpleNamespace:
        return SimpleNamespace(value=value)

    def loop(self, start: Value, stop: Value = None, step: int = 1) -> Iterator[int]:
        self.counters.append(0)
        for self.counters[-1] in range(start) if stop is None else range(start, stop, step):
            yield self.counters[-1]
        self.counters.pop()

    def repeat(self, most: int, wanted: Callable[[], Value]) -> Iterator[int]:
        return takewhile(lambda _: wanted(), range(most))

    def stop(self, condition: Value, code: Value) -> None:
        if condition:
            raise Stopped(int(code))


class Stopped(Exception):
    """An interpreted program has stopped with a code."""


Executor = Program | Interpreter


def branch(executor: Executor, condition: Value) -> Iterator[None]:
    """An `if` for either executor: `for _ in branch(...)` runs its body where the condition holds."""
    if type(condition) is Node:
        assert isinstance(executor, Program)
        with executor.when(condition):
            yield
    elif condition:
        yield
