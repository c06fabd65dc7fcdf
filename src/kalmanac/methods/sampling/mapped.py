"""A function written for one state, compiled to run on many across SIMD lanes and threads."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ...compiler import jit, memory
from ...compiler.cache import kept
from ...compiler.graph import INT, Value, lane, maximum, minimum, pack
from ...compiler.program import Lanes, Program
from ...compiler.random import Generator
from ...engine.failure import HERE, breakdown
from ...tracing.constants import ConstantPool, Constants
from ...tracing.evaluator import Evaluator
from ...tracing.expression import Reader
from ...tracing.flowing import draw_across
from ...tracing.function import TracedFunction
from .chunks import LANES, blocks, chunk_blocks, over_chunks, padded, read_block, write_block


class Mapped:
    """What a reader takes from a function, at each of many states."""

    def __init__(self, function: TracedFunction, reader: Reader) -> None:
        self.pool = ConstantPool()
        self.traced = self.pool.add(function.read(reader))
        self.space, self.constants, self.key = self.traced.space, self.pool.constants(), self.pool.key
        self.width = self.space.size if self.traced.flows else len(self.traced.outputs)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.constants, self.key = self.pool.constants(), self.pool.key  # handles and identities are new

    def __call__(
        self, points: np.ndarray, arguments: dict[str, Any], given: Any = None, parents: Any = None, seed: int = 0
    ) -> np.ndarray:
        """The reader's arrays, flat and side by side: a row for each of `points`, (N, size), or of `points[parents]`.

        `given` has the extras of that kind: one vector for all, or a row for each. The others are drawn from `seed`.
        Nothing here looks for NaN in the result: see `failure`.
        """
        sources = blocks(padded(points if parents is None else parents))
        arrays = [sources] if parents is None else [np.ascontiguousarray(points), sources]
        arrays += [] if given is None else [given if given.ndim == 1 else blocks(padded(given))]
        arrays += [arguments[name] for name in self.traced.arguments]
        options = parents is not None, np.ndim(given)
        kernel = kept((Mapped, self.key, options), lambda: self._compile(*options))
        count, out = len(points if parents is None else parents), memory.empty(len(sources), LANES, self.width)
        run = lambda low, high: jit.checked(kernel(out, self.constants, seed, low, high, *arrays))
        over_chunks(count, run, alone=self.pool.opaque)
        if self.pool.opaque and (error := self.pool.pending_error()):
            raise self.failure(arguments, error)
        return out.reshape(-1, self.width)[:count]

    def failure(self, arguments: dict[str, Any], error: BaseException | None = None) -> BaseException:
        """The error to raise if a result is not finite."""
        return breakdown(self.traced.name, HERE, arguments, error)

    def _compile(self, indirect: bool, given_axes: int) -> jit.Kernel:
        traced, p = self.traced, Program(LANES)
        out = p.array("out", ("blocks", LANES, self.width), writable=True)
        function = Evaluator(p, Constants(self.pool, p.array("constants", self.constants.shape)), traced)
        seed, low, high, size = p.number(INT), p.number(INT), p.number(INT), traced.domain.size
        points = p.array("points", ("sources", size) if indirect else ("blocks", LANES, size))
        if indirect:
            parents = p.array("parents", ("blocks", LANES), kind=INT)
            p.stop(p.size("sources") < 1, 0)
        wanted = sum(kind == "given" for kind, _ in traced.extras)
        given = p.array("given", ("blocks", LANES, wanted) if given_axes == 2 else (wanted,)) if given_axes else None
        shared = given.read() if given is not None and given_axes == 1 else ()
        shapes = enumerate(traced.arguments.items())
        arguments = {name: p.array(f"input{i}", x.shape).read() if x.shape else p.number() for i, (name, x) in shapes}
        for chunk in p.loop(low, high):
            random = Generator(p, seed, chunk)
            for b in chunk_blocks(p, chunk):
                if indirect:
                    rows = Lanes(minimum(maximum(i, 0), p.size("sources") - 1) for i in parents[b].read())
                    x = points.at(rows).read_packed(jit.lane_count())
                else:
                    x = read_block(points, b)
                own = read_block(given, b) if given is not None and given_axes == 2 else shared
                write_block(out, b, evaluate_lanes(function, x, arguments, iter(own), random))
        return jit.compile_program(p)


def evaluate_lanes(
    function: Evaluator, x: np.ndarray, arguments: dict[str, Any], given: Iterator[Value], random: Any
) -> list[Value]:
    """Inside a program, the reader's arrays end to end, at a state in each lane. `random` is a `Randomness`."""
    traced = function.traced
    if traced.flows:
        return list(draw_across(function, x, arguments, random))
    extras = [next(given) if kind == "given" else getattr(random, kind)() for kind, _ in traced.extras]
    if not traced.opaque:
        return _flat(function(x, arguments, extras))
    each = [  # Python takes one lane at a time
        _flat(function(np.array([lane(v, i) for v in x]), arguments, [lane(v, i) for v in extras]))
        for i in range(function.program.lanes)
    ]
    return [pack(list(column)) for column in zip(*each, strict=True)]


def _flat(arrays: list[Any]) -> list[Any]:
    return [x for array in arrays if array is not None for x in array.flat]
