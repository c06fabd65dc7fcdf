"""A step is a sequence of stages, each of which writes code. They run in the scan itself, or as kernels in threads."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from ...compiler import jit
from ...compiler.cache import kept
from ...compiler.callback import Callback
from ...compiler.graph import INT, Value, both, lane, maximum, minimum, pack, reinterpret, select, total
from ...compiler.interpreter import branch
from ...compiler.program import Lanes, Program, View
from ...compiler.random import Generator
from ...engine.failure import Fail
from ...engine.step import Arguments, loaded
from ...tracing.constants import ConstantPool, Constants
from ...tracing.evaluator import Evaluator
from ...tracing.expression import Expression
from ..sampling.chunks import over_chunks, runs
from ..sampling.feasible import Inequality
from ..sampling.mapped import evaluate_lanes
from .state import CHUNK_SIZE, WIDTH, Layout, ParticleState, Purpose, Vector


class Operands(NamedTuple):
    """What a stage needs beside the state."""

    function: Expression | None = None
    arguments: Arguments = {}  # noqa: RUF012  (it is never changed)
    reading: Any = None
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
        """Zero within the constraints, and -inf outside. It is NaN if one that runs as Python has raised."""
        found: Value = 0.0
        for mapped, lower, upper in self.given.constraints:
            values = evaluate_lanes(Evaluator(self.program, self.constants, mapped.traced), x, {}, iter(()), None)
            for low, value, high in zip(lower, values, upper, strict=True):
                found += select(both(low <= value, value <= high), 0.0, -math.inf)
                if mapped.traced.opaque:
                    found = select(value == value, found, math.nan)
        return found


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


def write_points(points: View, first: Value, x: Any) -> None:
    _block(points, first).write_packed(x, jit.lane_count())


def _block(points: View, first: Value) -> View:
    return points.at(Lanes(first + i for i in range(WIDTH)))


def look_up(indices: View, places: Value) -> Value:
    return reinterpret(indices.at(_each_lane(places)).load())


def across_lanes(x: Value, combine: Callable[[Value, Value], Value] | None = None) -> Value:
    """Their sum, by default."""
    values = [lane(x, i) for i in range(WIDTH)]
    return reduce(combine, values) if combine else total(values)


@contextmanager
def _in_lanes(p: Program) -> Iterator[None]:
    """Let variables hold a block of particles, in a program that takes one series at a time."""
    before, p.lanes = p.lanes, WIDTH
    yield
    p.lanes = before


class InScan:
    """Writes each stage into the program that loops over the rows. `handle` is that of the one Python stage."""

    def __init__(self, program: Program, constants: Constants, handle: Value) -> None:
        self.program, self.constants, self.handle = program, constants, handle

    def when(self, condition: Value) -> Iterator[None]:
        return branch(self.program, condition)

    def repeat(self, count: int) -> Iterable[Value]:
        return self.program.loop(count)

    def copy(self, target: Vector, source: Vector, size: int) -> None:
        """The first numbers of one packed array into another."""
        for i, width in runs(self.program, size):
            target.flat().at(i).store(source.flat().at(i).load(width), width)

    def in_python(self, state: ParticleState, task: PythonStage, inputs: list[Value], fail: Fail) -> None:
        """Call back, with a copy of the state."""
        p = self.program
        size = state.vector.shape[0]
        passed = p.scratch(size + len(inputs))
        self.copy(passed, state.vector, size)
        passed.part(size, len(inputs)).write(inputs)
        p.emit("call", self.handle, passed.memory, passed.memory)
        fail(passed[0] != passed[0])  # it raised
        self.copy(state.vector, passed, size)

    def once(self, state: ParticleState, stage: Stage, given: Operands = Operands()) -> None:
        stage(Work(self.program, state, given, self.constants, 0, state.layout.chunks))

    def over_chunks(self, state: ParticleState, *stages: Stage, given: Operands = Operands()) -> None:
        with _in_lanes(self.program):
            for stage in stages:
                self.once(state, stage, given)


class InThreads:
    """Runs each stage at once, as a kernel of its own. Stages that are given together take each chunk in turn."""

    def when(self, condition: Value) -> Iterable[None]:
        return (None,) if condition else ()

    def repeat(self, count: int) -> Iterable[Value]:
        return range(count)

    def copy(self, target: Vector, source: Vector, size: int) -> None:
        target.reshape(-1)[:size] = source.reshape(-1)[:size]

    def in_python(self, state: ParticleState, task: PythonStage, inputs: list[Value], fail: Fail) -> None:
        task.function(state, np.array(inputs))

    def once(self, state: ParticleState, stage: Stage, given: Operands = Operands()) -> None:
        on_chunks(state, (stage,), given, 1)(0, state.layout.chunks)

    def over_chunks(self, state: ParticleState, *stages: Stage, given: Operands = Operands()) -> None:
        calls_python = any(function.opaque for function in _functions(given))
        over_chunks(state.layout.count, on_chunks(state, stages, given, WIDTH), alone=calls_python)


def _functions(given: Operands) -> list[Expression]:
    return ([given.function] if given.function else []) + [each.function.traced for each in given.constraints]


def on_chunks(
    state: ParticleState, stages: tuple[Stage, ...], given: Operands, lanes: int
) -> Callable[[int, int], None]:
    """The stages as a function of a range of chunks."""
    layout = state.layout
    pool = ConstantPool()
    for function in _functions(given):
        pool.add(function)
    arrays = [state.vector[: layout.size], pool.constants()]
    arrays += [np.array(given.arguments[name], float, ndmin=1) for name in _argument_names(given)]
    arrays += [] if given.reading is None else [np.ascontiguousarray(given.reading)]
    arrays += [] if given.record is None else [given.record.vector]
    key = layout, stages, pool.key, tuple([each[1:] for each in given.constraints]), len(arrays)
    kernel = kept(key, lambda: jit.compile_program(_program(layout, stages, given, pool, lanes)))
    return lambda low, high: jit.checked(kernel(low, high, *arrays))


def _argument_names(given: Operands) -> Iterable[str]:
    return given.function.arguments if given.function else ()


def _program(layout: Layout, stages: tuple[Stage, ...], given: Operands, pool: ConstantPool, lanes: int) -> Program:
    p = Program(lanes)
    low = maximum(p.number(INT), 0)
    high = minimum(p.number(INT), layout.chunks)
    state = ParticleState(layout, p.array("state", (layout.size,), writable=True))
    constants = Constants(pool, p.array("constants", pool.constants().shape))
    arguments = {}
    for i, name in enumerate(_argument_names(given)):
        shape = np.shape(given.arguments[name])
        view = p.array(f"input{i}", shape or (1,))
        arguments[name] = view if shape else view[0]
    given = given._replace(arguments=arguments)
    if given.reading is not None:
        given = given._replace(reading=p.array("reading", given.reading.shape))
    if given.record is not None:
        given = given._replace(record=ParticleState(layout, p.array("record", (layout.record_size,))))
    for stage in stages:
        stage(Work(p, state, given, constants, low, high))
    return p
