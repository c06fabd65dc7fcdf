"""Read a model's functions into a graph, once, or arrange for them to run as Python if they cannot be read."""

from functools import partial
from types import FunctionType
from typing import Any

import numpy as np

from ..compiler.callback import Callback
from ..compiler.derive import evaluate
from ..compiler.graph import Graph, Node, Untraceable, Value
from ..compiler.rebind import Rebinder
from ..compiler.trace import explore, merge_arrays, symbols
from ..errors import ModelError
from .linear import Linear
from .model import ModelFunction, named
from .space import Space
from .traced import LITERALS, Arrays, Examples, Reader, Table, Traced
from .untraced import AsPython, Impure, warn_slow

DENSE = 80  # a constant matrix with more nonzero entries is a table in memory, and not part of the graph
_checked: dict[Any, None] = {}


class Tracer:
    """Reads functions of one state into one graph. `point` is a plausible state at which to try them."""

    def __init__(self, space: Space, point: np.ndarray) -> None:
        self.graph, self.space, self.point = Graph(abstract=True), space, point
        self.state = np.asarray(symbols(self.graph, (space.size,)))
        self.tables: list[np.ndarray | Callback] = []

    def table(self, values: Any) -> Table:
        self.tables.append(values)
        shape: Any = (1,) if isinstance(values, Callback) else values.shape
        square = len(shape) == 2 and shape[0] == shape[1]
        return Table(len(self.tables) - 1, shape, square and bool((np.triu(values) == np.eye(shape[0])).all()))

    def constants(self) -> np.ndarray:
        """Every number that is left out of the structure: the graph's, then each table."""
        tables = ([table.handle] if isinstance(table, Callback) else table.ravel() for table in self.tables)
        return np.concatenate([self.graph.constants, *tables]) if self.tables else np.array(self.graph.constants)

    def pending_error(self) -> BaseException | None:
        """What a function that runs as Python has raised since this was last asked."""
        for table in self.tables:
            if isinstance(table, Callback) and (error := table.error):
                table.error = None
                return error
        return None

    def trace(self, function: ModelFunction, name: str, examples: Examples, reader: Reader) -> Traced:
        arguments = {name: symbols(self.graph, example.shape[2:]) for name, example in examples.items()}
        traced = Traced(name := named(name, function), self.space, self.state, arguments)
        ours = type(function).__module__.startswith("kalmanac.") and not hasattr(function, "rebound")
        large = isinstance(function, Linear) and np.count_nonzero(function.matrix) > DENSE
        if isinstance(function, Linear) and large and reader.tables and self.space.size == self.space.dims:
            traced.matrix, function = self.table(function.matrix.T), function.without_state
        failure: BaseException = Untraceable("its traced form gives other values than the function itself")
        for rebind in (False, True):
            try:
                self._read(traced, Rebinder()(function) if rebind else function, reader)
            except Exception as error:
                failure = error
                continue
            if ours or self._agrees(traced, function, examples, reader):
                traced.arrays = tuple(self._abstract(array, reader) for array in traced.arrays)
                return traced
        self._leave_to_python(traced, function, examples, reader)
        warn_slow(name, failure)
        return traced

    def _read(self, traced: Traced, function: ModelFunction, reader: Reader) -> None:
        def run(general: bool) -> tuple[Space, Arrays]:
            unused = list(traced.extras)  # by an earlier path

            def take(kind: str) -> Value:
                for i, (other, _) in enumerate(unused):
                    if other == kind:
                        return unused.pop(i)[1]
                traced.extras.append((kind, self.graph.symbol()))
                return traced.extras[-1][1]

            arguments = {name: x.copy() for name, x in traced.arguments.items()}
            return reader(function(self.space.present(self.state), **arguments), take, general)

        traced.extras = []
        try:
            traced.space, traced.arrays = explore(self.graph, partial(run, False), _merge)
        except _Unlike:
            traced.space, traced.arrays = explore(self.graph, partial(run, True), _merge)

    def _abstract(self, array: Any, reader: Reader) -> Any:
        """An array with its numbers moved out of the structure."""
        if array is None:
            return None
        array, operand = np.asarray(array), self.graph.operand
        if reader.tables and array.dtype == float and array.ndim == 2 and np.count_nonzero(array) > DENSE:
            return self.table(array)
        items = [float(x) if type(x) is not Node and x in LITERALS else operand(x) for x in array.ravel().tolist()]
        return np.fromiter(items, object, len(items)).reshape(array.shape)

    def _agrees(self, traced: Traced, function: ModelFunction, examples: Examples, reader: Reader) -> bool:
        """Whether the graph gives what the function does. Each function and structure is tried once."""
        mark = _lineage(function), type(reader), self.graph.structure
        if mark in _checked:
            return True
        python = AsPython(traced, function, reader, general=False)
        try:
            given, arrays = python.probe(self.space, self.point, examples)
        except Impure:
            raise
        except ModelError:
            return True  # it cannot run at the probe, which the readings may never reach
        extras = [reader.probe(kind) for kind, _ in traced.extras]
        leaves = {node.index: x for node, x in zip(traced.leaves, [*given, *extras], strict=True)}
        with np.errstate(all="ignore"):
            values = traced.regroup(evaluate(traced.outputs, leaves, self.graph.constants)[0])
            found = reader.comparable(tuple(None if x is None else x.astype(float) for x in values))
            wanted = reader.comparable(arrays).astype(float)
        slack = 1e-9 * abs(wanted[np.isfinite(wanted)]).max(initial=0)
        if found.shape != wanted.shape or not np.allclose(found, wanted, rtol=1e-7, atol=slack, equal_nan=True):
            return False
        if len(_checked) > 1000:
            _checked.clear()
        _checked[mark] = None
        return True

    def _leave_to_python(self, traced: Traced, function: ModelFunction, examples: Examples, reader: Reader) -> None:
        python = AsPython(traced, function, reader, general=self.space.dims <= 8)
        _, arrays = python.probe(self.space, self.point, examples)
        traced.space, python.shapes = python.space, [None if x is None else np.shape(x) for x in arrays]
        traced.arrays = tuple(None if shape is None else np.zeros(shape) for shape in python.shapes)
        traced.extras = [(kind, self.graph.symbol()) for kind in python.kinds]
        traced.opaque = self.table(Callback(python.values)), self.table(Callback(python.slopes))


def _lineage(function: Any, depth: int = 3) -> Any:
    """The code of a function and of the helpers that it refers to."""
    if type(function) is not FunctionType:
        return _lineage(function.func, depth) if isinstance(function, partial) else type(function)
    code = function.__code__
    try:
        named = [
            *(cell.cell_contents for cell in function.__closure__ or ()),
            *map(function.__globals__.get, code.co_names),
        ]
    except ValueError:  # a variable not yet assigned
        return code
    return code, *[_lineage(x, depth - 1) for x in named if depth and callable(x)]


class _Unlike(Untraceable):
    """Two branches return their noise in different forms."""


def _merge(condition: Node, a: tuple[Space, Arrays], b: tuple[Space, Arrays]) -> tuple[Space, Arrays]:
    pairs = list(zip(a[1], b[1], strict=True))
    if any((x is None) != (y is None) or np.shape(x) != np.shape(y) for x, y in pairs):
        raise _Unlike("its branches return different kinds of distribution")
    space = b[0] if a[0].euclidean else a[0]
    return space, tuple(None if x is None else merge_arrays(condition, x, y) for x, y in pairs)
