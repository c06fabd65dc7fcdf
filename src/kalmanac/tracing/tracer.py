"""Read a model's functions into graphs, or arrange for them to run as Python if they cannot be read."""

from functools import partial
from typing import Any

import numpy as np

from ..compiler.callback import Callback
from ..compiler.derive import evaluate
from ..compiler.graph import Node, Untraceable, Value
from ..compiler.rebind import Rebinder
from ..compiler.trace import explore, merge_arrays
from ..errors import ModelError
from ..model.flow import Flowing, as_if_traced
from ..model.linear import Linear
from ..model.model import ModelFunction, named
from ..model.space import Space
from .constants import ConstantPool
from .expression import DENSE, LITERALS, Arrays, Examples, Expression, Name, Reader
from .fingerprint import fingerprint, lineage, remember
from .lifting import lift, with_symbols
from .substep import FlowOf, Substep
from .turning import InSpace, reading_space
from .untraced import AsPython, Impure, first_usable, warn_slow

_known: dict[Any, Expression] = {}  # by fingerprint
_checked: dict[Any, None] = {}


class Tracer(ConstantPool):
    """Reads functions of one state. `point` is a plausible state at which to try them."""

    def __init__(self, space: Space, point: np.ndarray) -> None:
        super().__init__()
        self.space, self.point = space, point

    def trace(self, function: ModelFunction, name: str, examples: Examples, reader: Reader) -> Expression:
        name, shapes = Name(named(name, function)), {name: example.shape[2:] for name, example in examples.items()}
        name.remedy = getattr(function, "remedy", "")
        mark, numbers = lift(function) or (fingerprint(function), [])
        key = mark, self.space, type(reader), *vars(reader).values(), *shapes.items()
        if mark is None or (traced := _known.get(key)) is None:
            traced = self._fresh(function, partial(Expression, name, self.space, shapes), examples, reader, numbers)
            traced.identify()
            self.opaque |= bool(traced.opaque)
            if mark is not None and not traced.opaque:
                remember(_known, key, traced, len(traced.graph.table) + sum(x.size for x in traced.tables) // 32)
        self.functions.append(traced.renumbered(name, numbers))
        return self.functions[-1]

    def _fresh(self, function: Any, blank: Any, examples: Examples, reader: Reader, numbers: list[float]) -> Expression:
        ours = type(function).__module__.startswith("kalmanac.") and not hasattr(function, "rebound")
        large = isinstance(function, Linear) and np.count_nonzero(function.matrix) > DENSE
        failure: BaseException = Untraceable("its traced form gives other values than the function itself")
        declared = lambda function: function
        if vars(reader).get("state", True) is None:  # a sensor
            arguments = {name: first_usable(name, example)[()] for name, example in examples.items()}
            if space := reading_space(function, self.space, self.point, arguments):
                declared = lambda function: InSpace(function, space)
        whole = declared(function), examples, reader
        if reader.flows and isinstance(function, Flowing):
            function, reader = FlowOf(function), Substep()
        for rebind in (False, True):
            traced, stand_in = blank(), function
            if numbers:
                stand_in = with_symbols(function, map(traced.graph.constant, numbers))
            elif large and reader.tables and self.space.size == self.space.dims:
                traced.matrix, stand_in = traced.tables.add(function.matrix.T), function.without_state
            try:
                _read(traced, declared(Rebinder()(stand_in) if rebind else stand_in), reader)
            except Exception as error:
                failure = error
                continue
            if ours or self._agrees(traced, declared(function), examples, reader):
                traced.arrays = tuple(_abstract(traced, array, reader) for array in traced.arrays)
                return traced
        traced = self._left_to_python(blank(), *whole)
        warn_slow(traced.name, failure)
        return traced

    def _agrees(self, traced: Expression, function: ModelFunction, examples: Examples, reader: Reader) -> bool:
        """Whether the graph gives what the function does. Each function and structure is tried once."""
        mark = lineage(function), type(reader), traced.graph.structure
        if mark in _checked:
            return True
        python = AsPython(traced, function, reader, general=False)
        try:
            with as_if_traced():
                given, arrays = python.probe(self.space, self.point, examples)
        except Impure:
            raise
        except ModelError:
            return True  # it cannot run at the probe, which the readings may never reach
        extras = [reader.probe(kind) for kind, _ in traced.extras]
        leaves = {node.index: x for node, x in zip(traced.leaves, [*given, *extras], strict=True)}
        with np.errstate(all="ignore"):
            values = traced.regroup(evaluate(traced.outputs, leaves, traced.constants)[0])
            found = reader.comparable(tuple(None if x is None else x.astype(float) for x in values))
            wanted = reader.comparable(arrays).astype(float)
        slack = 1e-9 * abs(wanted[np.isfinite(wanted)]).max(initial=0)
        if found.shape != wanted.shape or not np.allclose(found, wanted, rtol=1e-7, atol=slack, equal_nan=True):
            return False
        remember(_checked, mark, None)
        return True

    def _left_to_python(
        self, traced: Expression, function: ModelFunction, examples: Examples, reader: Reader
    ) -> Expression:
        python = AsPython(traced, function, reader, general=self.space.dims <= 8)
        _, arrays = python.probe(self.space, self.point, examples)
        traced.space, python.shapes = python.space, [None if x is None else np.shape(x) for x in arrays]
        traced.arrays = tuple(None if shape is None else np.zeros(shape) for shape in python.shapes)
        traced.extras = [(kind, traced.graph.symbol()) for kind in python.kinds]
        traced.opaque = traced.tables.add(Callback(python.values)), traced.tables.add(Callback(python.slopes))
        return traced


def _read(traced: Expression, function: ModelFunction, reader: Reader) -> None:
    def run(general: bool) -> tuple[Space, Arrays]:
        unused = list(traced.extras)  # by an earlier path

        def take(kind: str) -> Value:
            for i, (other, _) in enumerate(unused):
                if other == kind:
                    return unused.pop(i)[1]
            traced.extras.append((kind, traced.graph.symbol()))
            return traced.extras[-1][1]

        arguments = {name: x.copy() for name, x in traced.arguments.items()}
        return reader(function(traced.domain.present(traced.state), **arguments), take, general)

    try:
        traced.space, traced.arrays = explore(traced.graph, partial(run, False), _merge)
    except _Unlike:
        traced.space, traced.arrays = explore(traced.graph, partial(run, True), _merge)


def _abstract(traced: Expression, array: Any, reader: Reader) -> Any:
    """An array with its numbers moved out of the structure."""
    if array is None:
        return None
    array, operand = np.asarray(array), traced.graph.operand
    if reader.tables and array.dtype == float and array.ndim == 2 and np.count_nonzero(array) > DENSE:
        return traced.tables.add(array)
    items = [float(x) if type(x) is not Node and x in LITERALS else operand(x) for x in array.ravel().tolist()]
    return np.fromiter(items, object, len(items)).reshape(array.shape)


class _Unlike(Untraceable):
    """Two branches return their noise in different forms."""


def _merge(condition: Node, a: tuple[Space, Arrays], b: tuple[Space, Arrays]) -> tuple[Space, Arrays]:
    pairs = list(zip(a[1], b[1], strict=True))
    if any((x is None) != (y is None) or np.shape(x) != np.shape(y) for x, y in pairs):
        raise _Unlike("its branches return different kinds of distribution")
    space = b[0] if a[0].euclidean else a[0]
    return space, tuple(None if x is None else merge_arrays(condition, x, y) for x, y in pairs)
