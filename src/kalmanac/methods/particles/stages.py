"""A step is a sequence of stages, each of which writes code. They run in the scan itself, or as kernels in threads."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from ...compiler import jit
from ...compiler.callback import Callback
from ...compiler.graph import INT, Value, lane, maximum, minimum, pack, reinterpret, total
from ...compiler.program import Lanes, Program, View
from ...compiler.random import Generator
from ...engine.failure import Fail
from ...engine.step import Arguments, loaded
from ...tracing.constants import ConstantPool, Constants
from ...tracing.evaluator import Evaluator
from ...tracing.expression import Expression
from ..sampling.chunks import CHUNK_SIZE, over_chunks
from ..sampling.feasible import Inequality
from ..sampling.fragment import assign, by_range, in_lanes, length
from ..sampling.mapped import evaluate_lanes
from .state import WIDTH, Layout, ParticleState, Purpose


class Operands(NamedTuple):
    """What a stage needs beside the state."""

    function: Expression | None = None
    arguments: Arguments = {}  # noqa: RUF012  (it is never changed)
    reading: Value = None
    constraints: tuple[Inequality, ...] = ()
    record: ParticleState | None = None


class Work:
    """What a stage writes its code against. One that runs over chunks takes those from `low` to `high`."""

    def __init__(
        self, p: Program, state: ParticleState, given: Operands, constants: Constants, low: Value, high: Value
    ) -> None:
        self.program, self.state, self.given, self.constants = p, state, given, constants
        self.layout, self.space, self.low, self.high = state.layout, state.layout.space, low, high
        self.arguments = loaded(given.arguments)

    @property
    def record(self) -> ParticleState:
        assert self.given.record is not None
        return self.given.record

    def chunks(self) -> Iterator[Value]:
        return self.program.loop(self.low, self.high)

    def blocks(self, chunk: Value) -> Iterator[Value]:
        """The first place of each of a chunk's SIMD blocks."""
        return self.program.loop(
            chunk * CHUNK_SIZE, minimum((chunk + 1) * CHUNK_SIZE, self.layout.blocks * WIDTH), WIDTH
        )

    def places(self, first: Value) -> Value:
        """Those of a block's lanes."""
        return first + pack([self.program.graph.operand(i, INT) for i in range(WIDTH)])

    def is_real(self, first: Value) -> Value:
        """Whether each of a block's lanes is a particle, and not padding."""
        return self.places(first) < self.layout.count

    def random(self, state: ParticleState, purpose: Purpose, number: Value) -> Generator:
        return Generator(self.program, state.stream(purpose), number)

    def evaluate(self, x: np.ndarray, given: Iterable[Value] = (), random: Generator | None = None) -> list[Value]:
        """The function at a block of points."""
        assert self.given.function is not None
        function = Evaluator(self.program, self.constants, self.given.function)
        return evaluate_lanes(function, x, self.arguments, iter(given), random)

    def log_feasibility(self, x: np.ndarray) -> Value:
        """Zero within the constraints, and -inf outside."""
        return total(
            each.at_block(Evaluator(self.program, self.constants, each.traced), x, {}, iter(()), None)[0]
            for each in self.given.constraints
        )


Stage = Callable[[Work], None]


class PythonStage:
    """A function that changes a state of `size` numbers, given some inputs."""

    def __init__(self, function: Callable[[ParticleState, np.ndarray], None], layout: Layout, size: int) -> None:
        self.function = function
        self.callback = Callback(partial(_on_copy, function, layout, size))


def _on_copy(
    function: Callable[[ParticleState, np.ndarray], None], layout: Layout, size: int, passed: np.ndarray
) -> np.ndarray:
    function(ParticleState(layout, passed[:size]), passed[size:])
    return passed


def _each_lane(places: Value) -> Lanes:
    return Lanes(lane(places, i) for i in range(places.width))


def gather(points: View, places: Value) -> np.ndarray:
    return points.at(_each_lane(places)).read_packed(jit.lane_count())


def read_points(points: View, first: Value) -> np.ndarray:
    return _block(points, first).read_packed(jit.lane_count())


def write_points(points: View, first: Value, x: Value) -> None:
    _block(points, first).write_packed(x, jit.lane_count())


def _block(points: View, first: Value) -> View:
    return points.at(Lanes(first + i for i in range(WIDTH)))


def look_up(indices: View, places: Value) -> Value:
    return reinterpret(indices.at(_each_lane(places)).load())


def along_lanes(x: Value, combine: Callable[[Value, Value], Value]) -> Value:
    """In each lane, the combination of all up to it. Zero must change nothing."""
    zeros = x.graph.operand(0, x.kind)
    for step in (1 << k for k in range(WIDTH.bit_length() - 1)):
        x = combine(x, pack([zeros] * step + [lane(x, i) for i in range(WIDTH - step)]))
    return x


class InScan:
    """Writes each stage into the program that loops over the rows. `handle` is that of the one Python stage."""

    def __init__(self, program: Program, constants: Constants, handle: Value) -> None:
        self.program, self.constants, self.handle = program, constants, handle

    def repeat(self, count: int) -> Iterable[Value]:
        return self.program.loop(count)

    def in_python(self, state: ParticleState, task: PythonStage, inputs: list[Value], fail: Fail) -> None:
        """Call back, with a copy of the state."""
        p = self.program
        size = length(state.vector)
        passed = p.scratch(size + len(inputs))
        assign(passed, state.vector, size)
        passed.part(size, len(inputs)).write(inputs)
        p.emit("call", self.handle, passed.memory, passed.memory)
        fail(passed[0] != passed[0])  # it raised
        assign(state.vector, passed, size)

    def once(self, state: ParticleState, stage: Stage, given: Operands = Operands(), lanes: int = 1) -> None:
        with in_lanes(self.program, lanes):
            stage(Work(self.program, state, given, self.constants, 0, state.layout.chunks))

    def over_chunks(self, state: ParticleState, *stages: Stage, given: Operands = Operands()) -> None:
        for stage in stages:
            self.once(state, stage, given, WIDTH)


class InThreads:
    """Runs each stage at once, as a kernel of its own. Stages that are given together take each chunk in turn."""

    def repeat(self, count: int) -> Iterable[Value]:
        return range(count)

    def in_python(self, state: ParticleState, task: PythonStage, inputs: list[Value], fail: Fail) -> None:
        task.function(state, np.array(inputs))

    def once(self, state: ParticleState, stage: Stage, given: Operands = Operands(), lanes: int = 1) -> None:
        on_chunks(state, (stage,), given, lanes)(0, state.layout.chunks)

    def over_chunks(self, state: ParticleState, *stages: Stage, given: Operands = Operands()) -> None:
        calls_python = any(function.opaque for function in _functions(given))
        over_chunks(state.layout.count, on_chunks(state, stages, given, WIDTH), alone=calls_python)


def _functions(given: Operands) -> list[Expression]:
    return ([given.function] if given.function else []) + [each.traced for each in given.constraints]


def on_chunks(
    state: ParticleState, stages: tuple[Stage, ...], given: Operands, lanes: int
) -> Callable[[int, int], object]:
    """The stages as a function of a range of chunks."""
    layout = state.layout
    pool = ConstantPool()
    for function in _functions(given):
        pool.add(function)

    def write(p: Program, *passed: Value) -> None:
        vector, constants, arguments, reading, record, low, high = passed
        own = given._replace(arguments=arguments, reading=reading, record=record and ParticleState(layout, record))
        low, high = maximum(low, 0), minimum(high, layout.chunks)
        for stage in stages:
            stage(Work(p, ParticleState(layout, vector), own, Constants(pool, constants), low, high))

    passed = (
        np.asarray(state.vector)[: layout.size],
        pool.constants(),
        {name: given.arguments[name] for name in given.function.arguments} if given.function else {},
        None if given.reading is None else np.ascontiguousarray(given.reading),
        given.record and given.record.vector,
    )
    key = layout, stages, pool.key, *[each.key for each in given.constraints]
    return by_range(write, key, passed, outputs=1, lanes=lanes)
