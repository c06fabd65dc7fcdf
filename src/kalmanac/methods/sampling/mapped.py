"""A function written for one state, compiled to run on many across SIMD lanes and threads."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ...compiler import jit, memory
from ...compiler.graph import INT, lane, maximum, minimum, pack
from ...compiler.program import Lanes, Program
from ...compiler.random import Generator
from ...compiler.threads import parallel_map, thread_count
from ...model.fingerprint import remember
from ...model.model import ModelFunction
from ...model.space import Space
from ...model.traced import Reader
from ...model.tracer import Tracer
from ..base import breakdown
from ..bound import Bound, Constants
from ..gaussian.flowing import draw_across

LANES = 4  # on every processor, so that a seed gives the same numbers everywhere
CHUNK = 256  # blocks of LANES points that share a random stream and a partial sum
EVERY_LANE = Lanes(range(LANES))
HERE = "in this call"  # in a message; the driver replaces it with the row
_THREADED = 16  # chunks, below which a thread costs more than it saves
_kernels: dict[Any, jit.Kernel] = {}


def padded(array: np.ndarray) -> np.ndarray:
    """With the last row repeated to fill whole blocks."""
    spare = -len(array) % LANES
    return np.concatenate([array, array[-1:].repeat(spare, axis=0)]) if spare else np.ascontiguousarray(array)


def blocks(array: np.ndarray) -> np.ndarray:
    return array.reshape(-1, LANES, *array.shape[1:])


def over_chunks(count: int, run: Callable[[int, int], Any]) -> None:
    """Call a kernel on ranges of chunks that cover `count` points."""
    chunks = -(-count // (LANES * CHUNK))
    if chunks < _THREADED:
        jit.checked(run(0, chunks))
        return
    each = min(-(-chunks // thread_count()), 1000)
    parallel_map(lambda low: jit.checked(run(low, min(low + each, chunks))), range(0, chunks, each))


def chunk_blocks(p: Program, chunk: Any) -> Any:
    """In a program with an axis "blocks", the loop over one chunk's."""
    return p.loop(maximum(chunk * CHUNK, 0), minimum((chunk + 1) * CHUNK, p.size("blocks")))


class Mapped:
    """What a reader takes from a function, at each of many states. `arguments` are examples of the function's own."""

    tracer_type = Tracer

    def __init__(
        self,
        function: ModelFunction,
        name: str,
        space: Space,
        point: np.ndarray,
        arguments: dict[str, Any],
        reader: Reader,
    ) -> None:
        self.tracer = self.tracer_type(space, point)
        self.traced = self.tracer.trace(
            function, name, {k: np.asarray(x)[None, None] for k, x in arguments.items()}, reader
        )
        self.space, self.constants = self.traced.space, self.tracer.constants()
        self.width = self.space.size if self.traced.flows else len(self.traced.outputs)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.constants = self.tracer.constants()  # callbacks have new handles

    def __call__(
        self, points: np.ndarray, arguments: dict[str, Any], given: Any = None, parents: Any = None, seed: int = 0
    ) -> np.ndarray:
        """The reader's arrays, flat and side by side: a row for each of `points`, (N, size), or of `points[parents]`.

        `given` has the extras of that kind: one vector for all, or a row for each. The others are drawn from `seed`.
        Nothing here looks for NaN in the result: see `failure`.
        """
        count, kernel = len(points if parents is None else parents), self.kernel(parents is not None, np.ndim(given))
        out = memory.empty(-(-count // LANES), LANES, self.width)
        arrays = (
            [blocks(padded(points))] if parents is None else [np.ascontiguousarray(points), blocks(padded(parents))]
        )
        arrays += [] if given is None else [given if given.ndim == 1 else blocks(padded(given))]
        arrays += [arguments[name] for name in self.traced.arguments]
        run = lambda low, high: kernel(out, self.constants, seed, low, high, *arrays)
        if self.traced.opaque:
            jit.checked(run(0, -(-len(out) // CHUNK)))
            if error := self.tracer.pending_error():
                raise self.failure(arguments, error)
        else:
            over_chunks(count, run)
        return out.reshape(-1, self.width)[:count]

    def kernel(self, indirect: bool = False, given_axes: int = 0) -> jit.Kernel:
        """The compiled code, for a caller that keeps its own buffers."""
        if (kernel := _kernels.get(key := (self.tracer.key, indirect, given_axes))) is None:
            remember(_kernels, key, kernel := self._compile(indirect, given_axes))
        return kernel

    def failure(self, arguments: dict[str, Any], error: BaseException | None = None) -> BaseException:
        """The error to raise if a result is not finite."""
        return breakdown(self.traced.name, HERE, arguments, error)

    def _compile(self, indirect: bool, given_axes: int) -> jit.Kernel:
        traced, p = self.traced, Program(LANES)
        out = p.array("out", ("blocks", LANES, self.width), writable=True)
        function = Bound(p, Constants(self.tracer, p.array("constants", self.constants.shape)), traced)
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
                    x = points.at(
                        Lanes(minimum(maximum(i, 0), p.size("sources") - 1) for i in parents[b].read())
                    ).read()
                else:
                    x = points.at(b, EVERY_LANE).read()
                if traced.flows:
                    normals = [random.normal() for _ in range(self.space.dims)]
                    out.at(b, EVERY_LANE).write(draw_across(function, x, arguments, normals))
                    continue
                values = iter(given.at(b, EVERY_LANE).read() if given is not None and given_axes == 2 else shared)
                extras = [next(values) if kind == "given" else getattr(random, kind)() for kind, _ in traced.extras]
                if traced.opaque:  # Python takes one lane at a time
                    each = [
                        _flat(function(np.array([lane(v, i) for v in x]), arguments, [lane(v, i) for v in extras]))
                        for i in range(LANES)
                    ]
                    out.at(b, EVERY_LANE).write([pack(list(column)) for column in zip(*each, strict=True)])
                else:
                    out.at(b, EVERY_LANE).write(_flat(function(x, arguments, extras)))
        return jit.compile_program(p)


def _flat(arrays: list[Any]) -> list[Any]:
    return [x for array in arrays if array is not None for x in array.flat]
