"""The control flow of an integrator, as Python runs it. In a program, a subclass records it."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from types import SimpleNamespace
from typing import Any

from ..compiler.graph import Value
from ..linalg.workspace import Matrix, Workspace


class Loops:
    def hold(self, value: object, role: str = "") -> Any:
        """A holder for a `value` that a loop changes."""
        return SimpleNamespace(value=value)

    def table(self, count: int, like: Matrix) -> Any:
        """Room for so many matrices, which a loop's counter may index."""
        return [like] * count

    def repeat(self, most: Value, wanted: Callable[[], Value] = lambda: True) -> Iterator[Value]:
        """Count up to `most`, for as long as it is wanted."""
        for k in range(most):
            if not wanted():
                return
            yield k

    def when(self, condition: Value) -> Iterator[None]:
        """Once or not at all."""
        if condition:
            yield

    def seldom(self, condition: Value) -> Iterator[None]:
        """The same, for work that should have no say in how the rest is compiled."""
        return self.when(condition)

    def once_known(self, values: Iterable[Value]) -> AbstractContextManager[None]:
        """Marks work that depends on these alone, and so may be done before the loops in which they stay the same."""
        return nullcontext()

    def split(self, x: Value) -> tuple[Value, Value]:
        """A positive number as a mantissa in [√½, √2) and a power of two."""
        exponent = math.frexp(x * math.sqrt(0.5))[1]
        return x * 0.5**exponent, exponent

    def dense_workspace(self, size: int, compact: bool = False) -> Workspace | None:
        """Where products of full matrices of this size are best made, if there is room for them at all.

        If `compact`, short code matters more than speed.
        """
        return Workspace(float)
