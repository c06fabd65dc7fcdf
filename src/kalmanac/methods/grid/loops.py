"""Loops for the programs that work on every cell."""

from collections.abc import Iterator, Sequence

from ...compiler.graph import Value
from ...compiler.program import Program


def nested_loops(p: Program, lengths: Sequence[Value]) -> Iterator[tuple[Value, ...]]:
    """The index of each cell in turn."""
    for i in p.loop(lengths[0]):
        for rest in nested_loops(p, lengths[1:]) if len(lengths) > 1 else [()]:
            yield i, *rest
