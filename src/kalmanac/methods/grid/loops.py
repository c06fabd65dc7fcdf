"""Arguments and loops for the programs that work on every cell."""

from collections.abc import Iterator, Sequence

from ...compiler.graph import FLOAT, Value
from ...compiler.program import Program, View
from ..sampling.chunks import LANES


def flat_array(p: Program, name: str, axis: str, *, writable: bool = False, kind: str = FLOAT) -> View:
    """The next argument: a vector of any length, which the caller must pack. A stride would cost a product a load."""
    return View(p, p.array(name, (axis,), writable=writable, kind=kind).memory, (axis,), (1,))


def runs(p: Program, count: Value) -> Iterator[tuple[Value, int]]:
    """The index and width of each SIMD value, and then of each number left over."""
    whole = count - (count & (LANES - 1))
    yield from ((k, LANES) for k in p.loop(0, whole, LANES))
    yield from ((k, 1) for k in p.loop(whole, count))


def nested_loops(p: Program, lengths: Sequence[Value]) -> Iterator[tuple[Value, ...]]:
    """The index of each cell in turn."""
    for i in p.loop(lengths[0]):
        for rest in nested_loops(p, lengths[1:]) if len(lengths) > 1 else [()]:
            yield i, *rest
