"""A function written for one state, compiled to run on many across SIMD lanes and threads."""

import math
from collections.abc import Callable, Hashable, Iterator, Sequence

import numpy as np

from ...compiler import jit, memory
from ...compiler.graph import INT, Value, lane, minimum, pack
from ...compiler.program import Lanes, Program, View
from ...compiler.random import Generator
from ...engine.failure import HERE, breakdown
from ...engine.step import Arguments, loaded
from ...engine.stepper import Given, call_key
from ...model.distribution import Randomness
from ...tracing.constants import ConstantPool, Constants
from ...tracing.evaluator import Evaluator
from ...tracing.expression import Examples, Reader, as_examples
from ...tracing.flowing import draw_across
from ...tracing.function import TracedFunction, TracedModel
from .chunks import CHUNK_SIZE, LANES, chunk_count, over_chunks
from .fragment import by_range, in_lanes, length


class Mapped:
    """What a reader takes from a function, at each of many states."""

    def __init__(self, function: TracedFunction, reader: Reader) -> None:
        self.pool = ConstantPool()
        self.traced = self.pool.add(function.read(reader))
        self.space, self.constants = self.traced.space, self.pool.constants()
        self.width = self.space.size if self.traced.flows else len(self.traced.outputs)

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state)
        self.constants = self.pool.constants()  # callbacks have new handles

    @property
    def key(self) -> Hashable:
        """Equal for those that compile to the same code."""
        return Mapped, self.traced.identity

    def __call__(
        self, points: np.ndarray, arguments: Given, given: np.ndarray | None = None, seed: int = 0
    ) -> np.ndarray:
        """The reader's arrays, flat and side by side: a row for each of `points`, (N, size).

        `given` has the extras of that kind: one vector for all, or a row for each. The others are drawn from `seed`.
        Nothing here looks for NaN in the result: see `failure`.
        """
        out = memory.empty(len(points), self.width)
        given = None if given is None else np.ascontiguousarray(given)
        self.fill([out], points, arguments, given, seed)
        return out

    def fill(
        self, outs: Sequence[np.ndarray], points: np.ndarray, arguments: Given, given: np.ndarray | None, seed: int
    ) -> None:
        """The same, with each row shared out among `outs`."""
        inputs = {name: arguments[name] for name in self.traced.arguments}
        passed = *outs, np.ascontiguousarray(points), self.constants, inputs, given, int(seed)
        over_chunks(len(points), by_range(self._write_alone, self.key, passed, len(outs)), alone=self.pool.opaque)
        if self.pool.opaque and (error := self.pool.pending_error()):
            raise self.failure(arguments, error)

    def fill_in_program(
        self,
        outs: Sequence[View],
        points: View,
        arguments: Arguments,
        constants: Constants,
        seed: Value = 0,
        given: View | None = None,
    ) -> None:
        """`fill`, with the same random numbers, as part of a program whose `constants` have this function's."""
        with in_lanes(p := points.program):
            function = Evaluator(p, constants, self.traced)
            self._write(function, outs, points, arguments, given, seed, 0, chunk_count(length(points)))

    def failure(self, arguments: Given, error: BaseException | None = None) -> BaseException:
        """The error to raise if a result is not finite."""
        return breakdown(self.traced.name, HERE, arguments, error)

    def at_block(
        self, function: Evaluator, x: np.ndarray, arguments: Arguments, given: Iterator[Value], random: Generator | None
    ) -> list[Value]:
        """Inside a program, a row of the result in each lane."""
        return evaluate_lanes(function, x, arguments, given, random)

    def _write_alone(self, p: Program, *passed: Value) -> None:
        *outs, points, constants, arguments, given, seed, low, high = passed
        function = Evaluator(p, Constants(self.pool, constants), self.traced)
        self._write(function, outs, points, arguments, given, seed, low, high)

    def _write(
        self,
        function: Evaluator,
        outs: Sequence[View],
        points: View,
        arguments: Arguments,
        given: View | None,
        seed: Value,
        low: Value,
        high: Value,
    ) -> None:
        """The chunks from `low` to `high`, a SIMD block at a time. Spare lanes repeat the last point."""
        p, count, width = function.program, length(points), jit.lane_count()
        arguments = loaded(arguments)
        is_shared = given is None or len(given.shape) == 1
        shared = given.read() if given is not None and is_shared else ()
        for chunk in p.loop(low, high):
            random = Generator(p, p.graph.operand(seed, INT), chunk)
            for first in p.loop(chunk * CHUNK_SIZE, minimum((chunk + 1) * CHUNK_SIZE, count), LANES):
                block = Lanes([first, *(minimum(first + i, count - 1) for i in range(1, LANES))])
                own = shared if given is None or is_shared else given.at(block).read_packed(width)
                values = self.at_block(function, points.at(block).read_packed(width), arguments, iter(own), random)
                for out in outs:
                    size = math.prod(out.shape[1:])
                    out.at(block).write_packed(values[:size], width)
                    values = values[size:]


class MappedModel:
    """A model's functions as `Mapped` ones, each read when the shapes of its arguments are first seen."""

    def __init__(self, traced: TracedModel) -> None:
        self.traced = traced
        self._kept: dict[Hashable, Mapped] = {}

    def motion(self, arguments: Given, reader: Reader) -> Mapped:
        return self._mapped((), arguments, reader, lambda examples: self.traced.motions(examples)[0])

    def sensor(self, sensor: str | None, arguments: Given, reader: Reader) -> Mapped:
        return self._mapped(sensor, arguments, reader, lambda examples: self.traced.sensor(sensor, examples))

    def _mapped(
        self, which: Hashable, arguments: Given, reader: Reader, read: Callable[[Examples], TracedFunction]
    ) -> Mapped:
        if (key := call_key((which, reader.key), arguments)) not in self._kept:
            self._kept[key] = Mapped(read(as_examples(arguments)), reader)
        return self._kept[key]


def evaluate_lanes(
    function: Evaluator, x: np.ndarray, arguments: Arguments, given: Iterator[Value], random: Randomness | None
) -> list[Value]:
    """Inside a program, the reader's arrays end to end, at a state in each lane."""
    traced = function.traced
    if traced.flows:
        assert random is not None
        return list(draw_across(function, x, arguments, random))
    extras = [next(given) if kind == "given" else getattr(random, kind)() for kind, _ in traced.extras]
    if not traced.opaque:
        return _flat(function(x, arguments, extras))
    each = [  # Python takes one lane at a time
        _flat(function(np.array([lane(v, i) for v in x]), arguments, [lane(v, i) for v in extras]))
        for i in range(function.program.lanes)
    ]
    return [pack(list(column)) for column in zip(*each, strict=True)]


def _flat(arrays: list[np.ndarray | None]) -> list[Value]:
    return [x for array in arrays if array is not None for x in array.flat]
