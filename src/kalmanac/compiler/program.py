"""Programs around the graph: arguments, variables, memory, loops and branches.

Python code that runs against a `Program` does not compute; it records statements for a printer.

    p = Program()
    x, out = p.array("x", ("rows",)), p.array("out", (1,), writable=True)
    total = p.variable(0.0)
    for k in p.loop(p.size("rows")):
        total.value += x[k]
    out[0] = total.value
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .bundles import bundle, bundle_width, stretches
from .graph import BOOL, FLOAT, INT, Graph, Node, Value, any_lane, both, kind_of, lane, negate, pack, select

Statement = tuple[Any, ...]


@dataclass(eq=False)
class Memory:
    """An argument, a result, or scratch space. A named axis takes its length and stride from the caller."""

    name: str
    shape: tuple[int | str, ...]
    kind: str = FLOAT
    writable: bool = True
    strides: list[Value] = field(default_factory=list)
    may_last: bool = False  # whether scratch space may still hold what the last call left there


class Lanes(tuple[Value, ...]):
    """One index for each SIMD lane."""


class View:
    """A window on memory. Indexing with nodes or numbers narrows it, and the last index loads or stores."""

    def __init__(self, program: Program, memory: Memory, shape: Any, strides: Any, starts: Any = (0,), shift: int = 0):
        self.program, self.memory, self.shape, self.strides = program, memory, tuple(shape), tuple(strides)
        self.starts, self.shift = starts, shift  # the fixed part of an address stays apart, to fold into the access

    def at(self, *indices: Value) -> View:
        starts, shift = self.starts, self.shift
        for index, stride in zip(indices, self.strides[: len(indices)], strict=True):
            if isinstance(index, Lanes):
                starts = [starts[i % len(starts)] + each * stride for i, each in enumerate(index)]
                continue
            if type(index) is Node and index.op == "add" and index.args[1].op == "literal" and type(stride) is int:
                index, shift = index.args[0], shift + index.args[1].value * stride
            if type(step := index * stride) is Node:
                starts = [start + step for start in starts]
            else:
                shift += int(step)
        return View(self.program, self.memory, self.shape[len(indices) :], self.strides[len(indices) :], starts, shift)

    def part(self, start: Value, *shape: int) -> View:
        """A stretch of a one-dimensional view, seen with another shape."""
        first = self.at(start)
        return View(self.program, self.memory, shape, _packed(shape, self.strides[0]), first.starts, first.shift)

    def shifted(self, elements: int) -> View:
        return View(self.program, self.memory, self.shape, self.strides, self.starts, self.shift + elements)

    def of_lane(self, index: int) -> View:
        """The window that one SIMD lane sees."""
        start = self.starts[index % len(self.starts)]
        return View(self.program, self.memory, self.shape, self.strides, [start], self.shift)

    def flat(self) -> View:
        """A packed window as a vector."""
        return View(self.program, self.memory, (math.prod(self.shape),), (1,), self.starts, self.shift)

    def __getitem__(self, index: Any) -> Any:
        view = self.at(*index) if type(index) is tuple else self.at(index)
        return view if view.shape else view.load()

    def __setitem__(self, index: Any, value: Value) -> None:
        (self.at(*index) if type(index) is tuple else self.at(index)).write(value)

    def load(self, width: int = 1) -> Value:
        """The first element, or `width` neighbours as one SIMD value."""
        program, kind = self.program, self.memory.kind
        loaded = [program.pinned(kind, width) for _ in self.starts]
        for node, start in zip(loaded, self.starts, strict=True):
            place = self.memory, program.graph.operand(start, INT), self.shift
            program.emit("load", node, *place)
            if not self.memory.writable:
                program.reads[node.index] = place
        return pack(loaded)

    def store(self, value: Value, width: int = 1) -> None:
        assert self.memory.writable
        operand = self.program.graph.operand
        for i, start in enumerate(self.starts):
            node = operand(lane(value, i) if len(self.starts) > 1 else value, self.memory.kind)
            assert node.width in (1, width)
            self.program.emit("store", node, self.memory, operand(start, INT), self.shift, width)

    def load_first(self, count: Value, width: int) -> Value:
        """As `load`, but only the first `count` neighbours need exist. The rest are zeros."""
        program, (start,) = self.program, self.starts
        node, operand = program.pinned(FLOAT, width), program.graph.operand
        program.emit("load_first", node, self.memory, operand(start, INT), self.shift, operand(count, INT))
        return node

    def store_first(self, value: Value, count: Value, width: int) -> None:
        operand, (start,) = self.program.graph.operand, self.starts
        place = self.memory, operand(start, INT), self.shift
        self.program.emit("store_first", operand(value), *place, operand(count, INT), width)

    def prefetch(self) -> None:
        """Start to bring the first element's cache line near, and do not wait for it."""
        self.program.emit("prefetch", self.memory, self.program.graph.operand(self.starts[0], INT), self.shift)

    def read(self) -> Any:
        """Every element: an object array, or one value for shape ()."""
        if self._is_row and self.memory.writable and (width := bundle_width(self.program.graph, self.shape[0])) > 1:
            return self.read_packed(width)  # what cannot change is read by the entry, so that its `origin` is known
        values = np.empty(self.shape, object)
        for index in np.ndindex(self.shape):
            values[index] = self.at(*index).load()
        return values[()]

    def write(self, values: Any) -> None:
        values = np.broadcast_to(np.asarray(values, object), self.shape)
        if self._is_row and (parts := stretches(self.program.graph, values.tolist())):
            for part in parts:
                self.at(part.start).store(bundle(self.program.graph, values[part]), part.stop - part.start)
            return
        for index in np.ndindex(self.shape):
            self.at(*index).store(values[index])

    @property
    def _is_row(self) -> bool:
        """Whether it is one packed vector of floats."""
        is_packed = len(self.strides) == 1 and type(self.strides[0]) is int and self.strides[0] == 1
        return is_packed and len(self.starts) == 1 and self.memory.kind == FLOAT

    def read_packed(self, width: int) -> np.ndarray:
        """As `read` on a packed vector, but `width` neighbours at a time."""
        (size,), rows = self.shape, []
        for start in self.starts:
            groups = [(low, min(width, size - low)) for low in range(0, size, width)]
            loads = [(self._one_lane(start, low).load(count), count) for low, count in groups]
            rows.append([lane(x, i) for x, count in loads for i in range(count)])
        return np.fromiter([pack(list(column)) for column in zip(*rows, strict=True)], object)

    def _one_lane(self, start: Value, shift: int) -> View:
        return View(self.program, self.memory, (), (), [start], self.shift + shift)

    def write_packed(self, values: Any, width: int) -> None:
        """As `write` on a packed window, but `width` neighbours at a time: stores are scarcer than shuffles."""
        flat = np.ravel(np.asarray(values, object)).tolist()
        for i, start in enumerate(self.starts):
            own = [self.program.graph.operand(lane(x, i)) for x in flat]
            for low in range(0, len(own), width):
                group = own[low : low + width]
                self._one_lane(start, low).store(pack(group), len(group))


def _packed(shape: Any, step: int = 1) -> list[int]:
    return [step * math.prod(shape[i + 1 :]) for i in range(len(shape))]


class Variable:
    """A value that changes as the program runs. Under a condition that differs by lane, only those lanes change."""

    def __init__(self, program: Program, kind: str, width: int) -> None:
        self.program, self.kind, self.width, self.number = program, kind, width, len(program.variables)
        self.masks_outside = len(program.masks)
        program.variables.append(self)

    @property
    def value(self) -> Value:
        program = self.program
        if self not in program.known:
            program.known[self] = program.pinned(self.kind, self.width)
            program.emit("get", program.known[self], self)
        return program.known[self]

    @value.setter
    def value(self, value: Value) -> None:
        program = self.program
        if len(program.masks) > self.masks_outside:
            value = select(program.masks[-1], value, self.value)
        node = program.graph.operand(value, self.kind)
        assert node.width in (1, self.width)
        program.emit("set", node, self)
        program.known[self] = value
        program.changed[-1].add(self)


class Program:
    """One function. `lanes` is the width of its variables unless they say otherwise.

    If it `returns_tuple`, it takes any tuple before its arguments, and gives its results in one of the same type.
    """

    def __init__(self, lanes: int = 1, *, releases_gil: bool = True, returns_tuple: bool = False) -> None:
        self.graph, self.lanes, self.releases_gil = Graph(), lanes, releases_gil
        self.graph.program = self
        self.is_portable = False  # whether it is to be printed as plain C, which has no SIMD values
        self.row_lanes = 1  # how many neighbours in memory a matrix product may take at once
        self.emitted: dict[Hashable, Any] = {}  # the work on arrays that is done already
        self.arguments: list[Memory | Node] = []
        self.sizes: dict[str, Node] = {}
        self.variables: list[Variable] = []
        self.scratches: list[Memory] = []
        self.tables: dict[Memory, np.ndarray] = {}
        self.reads: dict[int, tuple[Memory, Node, int]] = {}  # where each node came from, if it could be read again
        self.results: list[Memory] = []
        self.returns_tuple = returns_tuple
        self.blocks: list[list[Statement]] = [[]]
        self.masks: list[Value] = []
        self.known: dict[Variable, Value] = {}
        self.changed: list[set[Variable]] = [set()]

    def discard(self) -> None:
        """Break its cycles. To find them, the collector would take a tenth of the time that compiling does."""
        vars(self.graph).clear()
        vars(self).clear()

    def emit(self, *statement: Any) -> None:
        self.blocks[-1].append(statement)

    def pinned(self, kind: str, width: int = 1) -> Node:
        """A node that a statement at this place defines."""
        return self.graph.symbol(kind, width, len(self.blocks) - 1)

    def array(self, name: str, shape: tuple[int | str, ...], *, writable: bool = False, kind: str = FLOAT) -> View:
        """The next argument: a float64 or int64 array, with named axes first.

        Axes of one name must agree, except that a read-only one of length 1 is shared if it is not the first to
        bear the name. Named axes may have any stride; the others must be packed.
        """
        named = [axis for axis in shape if isinstance(axis, str)]
        strides = [self.graph.symbol(INT) for _ in named] + _packed(shape[len(named) :])
        for axis in named:
            self.sizes.setdefault(axis, self.graph.symbol(INT))
        memory = Memory(name, shape, kind, writable, strides)
        self.arguments.append(memory)
        return View(self, memory, shape, strides)

    def vector(self, name: str, axis: str, *, writable: bool = False, kind: str = FLOAT) -> View:
        """The next argument: an array with one named axis, which must be packed. That saves a product a load."""
        memory = self.array(name, (axis,), writable=writable, kind=kind).memory
        memory.strides = [1]
        return View(self, memory, memory.shape, memory.strides)

    def number(self, kind: str = FLOAT) -> Node:
        """The next argument: a Python float or int."""
        node = self.graph.symbol(kind)
        self.arguments.append(node)
        return node

    def size(self, axis: str) -> Node:
        return self.sizes[axis]

    def result(self, *shape: int) -> View:
        """A new array, or with no shape a NumPy float, which a call returns unless it stops."""
        self.results.append(Memory(f"result{len(self.results)}", shape))
        return View(self, self.results[-1], shape, _packed(shape))

    def scratch(self, *shape: int, kind: str = FLOAT, may_last: bool = False) -> View:
        """Working memory, zero at the start of each call, or if it `may_last` only of the first."""
        self.scratches.append(Memory(f"work{len(self.scratches)}", (math.prod(shape),), kind, may_last=may_last))
        return View(self, self.scratches[-1], shape, _packed(shape))

    def table(self, numbers: np.ndarray) -> View:
        """Data that is part of the program."""
        kind, dtype = (FLOAT, np.float64) if numbers.dtype == float else (INT, np.int64)
        memory = Memory(f"table{len(self.tables)}", numbers.shape, kind, writable=False)
        self.tables[memory] = np.array(numbers, dtype, order="C")
        return View(self, memory, numbers.shape, _packed(numbers.shape))

    def origin(self, values: np.ndarray) -> View | None:
        """The read-only window that these values were loaded from, if there is one."""
        windows, shifts = set(), []
        for x in values.flat:
            lanes = x.args if type(x) is Node and x.op == "pack" else (x,)
            if not all(type(each) is Node and each.width == 1 and each.index in self.reads for each in lanes):
                return None
            reads = [self.reads[each.index] for each in lanes]
            shifts.append(reads[0][2])
            windows.add(tuple((memory, start.index, shift - shifts[-1]) for memory, start, shift in reads))
        memory, places = reads[0][0], np.reshape(shifts, values.shape) - shifts[0]
        if len(windows) > 1 or any(other is not memory for other, _, _ in reads):
            return None
        strides = [int(np.diff(places, axis=i).flat[0]) if n > 1 else 0 for i, n in enumerate(values.shape)]
        if not np.array_equal(places, np.tensordot(strides, np.indices(values.shape), 1)):
            return None
        starts = [start + (shift - shifts[-1]) for _, start, shift in reads]
        return View(self, memory, values.shape, strides, starts, shifts[0])

    def variable(self, value: Value, width: int = 0) -> Variable:
        variable = Variable(self, kind_of(value), width or self.lanes)
        variable.value = value
        return variable

    @contextmanager
    def _block(self, *head: Any) -> Iterator[None]:
        known = self.known
        self.known = dict(known) if head[0] == "if" else {}
        self.blocks.append([])
        self.changed.append(set())
        yield
        changed, body = self.changed.pop(), self.blocks.pop()
        self.changed[-1] |= changed
        self.known = {variable: value for variable, value in known.items() if variable not in changed}
        self.emit(*head, body)

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        """Run the body if the condition holds in any lane. Stores to memory in it are not masked."""
        if type(condition) is not Node and condition:
            yield
            return
        varies = type(condition) is Node and condition.width > 1
        if varies:
            condition = both(condition, self.masks[-1] if self.masks else True)
            self.masks.append(condition)
        with self._block("if", self.graph.operand(any_lane(condition), BOOL)):
            yield
        if varies:
            self.masks.pop()

    def loop(self, start: Value, stop: Value = None, step: int = 1) -> Iterator[Value]:
        """Like `range`, but the Python body runs once, on a symbolic counter."""
        start, stop = (0, start) if stop is None else (start, stop)
        counter = self.graph.symbol(INT, 1, len(self.blocks))
        with self._block("loop", counter, self.graph.operand(start, INT), self.graph.operand(stop, INT), step):
            yield counter

    def runs(self, length: Value, lanes: int) -> Iterator[tuple[Value, int]]:
        """The index and width of each SIMD value in a row, and then of each number left over."""
        whole = length - (length & (lanes - 1))
        yield from ((i, lanes) for i in self.loop(0, whole, lanes))
        yield from ((i, 1) for i in (range if type(length) is int else self.loop)(whole, length))

    def repeat(self, most: int, wanted: Callable[[], Value]) -> Iterator[Value]:
        """Count up to `most`, in each lane for as long as it is wanted."""
        for k in self.loop(most):
            if type(going := wanted()) is Node:
                self.leave(negate(any_lane(both(going, self.masks[-1]) if self.masks else going)))
            with self.when(going):
                yield k

    def trimmed(self, length: int, is_idle: Callable[[Value], Value]) -> tuple[Value, Value]:
        """The start and the stop of a range, without the idle indices at either end."""
        first, end = self.variable(0, 1), self.variable(length, 1)
        for k in self.loop(length):
            self.leave(~is_idle(k))
            first.value = k + 1
        for k in self.loop(length - 1, first.value - 1, -1):
            self.leave(~is_idle(k))
            end.value = k
        return first.value, end.value

    def leave(self, condition: Value) -> None:
        """Break out of the innermost loop if the condition holds."""
        with self.when(condition):
            self.emit("break")

    def stop(self, condition: Value, code: Value) -> None:
        """If the condition holds in any lane, return `code`, an integer of at least 0."""
        if type(condition) is not Node and not condition:
            return
        with self.when(condition):
            self.emit("stop", self.graph.operand(code, INT))

    @contextmanager
    def earlier(self, depth: int) -> Iterator[None]:
        """Put the body's statements in the enclosing block at `depth`, ahead of the blocks now open."""
        blocks, known = self.blocks, self.known
        self.blocks, self.known = blocks[: depth + 1], {}
        yield
        self.blocks, self.known = blocks, known

    def call_back(self, handle: Value, values: Any, count: int) -> np.ndarray:
        """`count` results of the `Callback` with this handle."""
        given, results = self.scratch(len(values)), self.scratch(count)
        given.write(values)
        results[0] = math.nan  # stays if the call is cut short
        self.emit("call", self.graph.operand(handle), given.memory, results.memory)
        return results.read()
