"""One call of a function on symbols: its result on each path, from which every view of it is taken."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from threading import RLock
from typing import Any, NamedTuple

import numpy as np

from ..compiler.graph import Node, Untraceable, Value
from ..compiler.trace import explore, merge_arrays
from ..model.distribution import Distribution
from ..model.mixture import Mixture
from ..model.model import ModelFunction
from ..model.space import Space
from .classes import original_class
from .expression import DENSE, LITERALS, Arrays, Expression, Leaves, Reader, Table, Tables
from .probes import Probe
from .readers import in_space
from .turning import reading_space

views_lock = RLock()  # the views of a trace add to its one graph


class Fork(NamedTuple):
    condition: Node
    if_true: Any
    if_false: Any


class _Unlike(Untraceable):
    """Two branches return their noise in different forms."""


class Trace:
    """`paths` is a result, or a `Fork` of paths. `views` holds what readers have made of it, by their keys."""

    def __init__(self, leaves: Leaves, probes: list[Probe]) -> None:
        self.leaves, self.probes, self.graph = leaves, probes, leaves.graph
        self.paths: Any = None
        self.views: dict[Hashable, Expression] = {}
        self.matrix: np.ndarray | None = None  # its product with the state is left out of the mean
        self.flows = False  # whether the results are a motion's `Flow`s
        self.indexes = False  # whether a symbol is used as an index
        self.kinds: set[type] = set()
        self.portable = True  # whether the paths hold nothing of the user's

    def __getstate__(self) -> dict[str, object]:
        return vars(self) if self.portable else vars(self) | {"paths": None}

    def run(self, function: ModelFunction) -> None:
        leaves = self.leaves

        def call() -> Any:
            arguments = {name: x.copy() if x.shape else x for name, x in leaves.arguments.items()}
            return function(leaves.domain.present(leaves.state), **arguments)

        self.paths = explore(self.graph, call, Fork)
        self.indexes = any(key[0] == "checked" for key in self.graph.table)
        self.kinds = set(map(original_class, self.results))
        self.portable = all(map(is_ours, self.results))

    @property
    def results(self) -> list[Any]:
        return [each for each in _walk(self.paths) if type(each) is not Fork]

    @property
    def conditions(self) -> list[Node]:
        return [each.condition for each in _walk(self.paths) if type(each) is Fork]

    @property
    def space(self) -> Space:
        return next(iter(self.views.values())).space

    def mark_angles(self, name: str) -> None:
        """Give a sensor's results the space in which their undeclared angles are angles."""
        space = self.results[0].space
        if all(each.space.size == space.size for each in self.results):
            means = _fold(self.paths, _centre, merge_arrays)
            space = next((each.space for each in self.results if not each.space.euclidean), space)
            if (marked := reading_space(name, space, means, self.leaves)) is not space:
                self.paths = _fold(self.paths, lambda result: in_space(result, marked), Fork)

    def view(self, reader: Reader) -> Expression:
        """What a reader takes from the results, merged over the paths."""
        with views_lock:
            if (found := self.views.get(reader.key)) is None:
                found = self.views[reader.key] = self._read(reader)
            return found

    def _read(self, reader: Reader) -> Expression:
        if self.paths is None:
            raise Untraceable("its distribution cannot be read again after pickling")
        view = Expression("", self.leaves)
        if self.matrix is not None:
            view.matrix = view.tables.add(self.matrix.T)

        def read(result: object, general: bool) -> tuple[Space, Arrays]:
            unused = list(view.extras)  # by an earlier path

            def take(kind: str) -> Value:
                for i, (other, _) in enumerate(unused):
                    if other == kind:
                        return unused.pop(i)[1]
                view.extras.append((kind, self.graph.symbol()))
                return view.extras[-1][1]

            return reader(result, take, general)

        def merged(general: bool) -> tuple[Space, Arrays]:
            each = lambda result: explore(self.graph, lambda: read(result, general), _merge)
            return _fold(self.paths, each, _merge)

        try:
            view.space, arrays = merged(general=False)
        except _Unlike:
            view.space, arrays = merged(general=True)
        view.arrays = tuple(self._abstract(x, view.tables if reader.tables else None) for x in arrays)
        view.constants = list(self.graph.constants)
        view.identify()
        return view

    def _abstract(self, array: object, tables: Tables | None) -> np.ndarray | Table | None:
        """An array with its numbers moved out of the structure."""
        if array is None:
            return None
        array, operand = np.asarray(array), self.graph.operand
        if tables is not None and array.dtype == float and array.ndim == 2 and np.count_nonzero(array) > DENSE:
            return tables.add(array)
        items = [float(x) if type(x) is not Node and x in LITERALS else operand(x) for x in array.ravel().tolist()]
        return np.fromiter(items, object, len(items)).reshape(array.shape)


def is_ours(result: object) -> bool:
    """Whether a result is a distribution whose methods run none of the user's code."""
    if type(result) is Mixture:
        return all(map(is_ours, result.components))
    return isinstance(result, Distribution) and type(result).__module__.startswith("kalmanac.")


def _walk(paths: object) -> Iterator[object]:
    yield paths
    if type(paths) is Fork:
        yield from _walk(paths.if_true)
        yield from _walk(paths.if_false)


def _fold(paths: Any, leaf: Callable[[Any], Any], join: Callable[[Node, Any, Any], Any]) -> Any:
    if type(paths) is not Fork:
        return leaf(paths)
    return join(paths.condition, _fold(paths.if_true, leaf, join), _fold(paths.if_false, leaf, join))


def _centre(result: Distribution) -> np.ndarray:
    if isinstance(result, Mixture):
        return max(map(_centre, result.components), key=lambda centre: centre.dtype == object)
    centre = np.asarray(getattr(result, "centre", ()))
    return centre if centre.shape == (result.space.size,) else np.zeros(result.space.size)


def _merge(condition: Node, a: tuple[Space, Arrays], b: tuple[Space, Arrays]) -> tuple[Space, Arrays]:
    pairs = list(zip(a[1], b[1], strict=True))
    if any((x is None) != (y is None) or np.shape(x) != np.shape(y) for x, y in pairs):
        raise _Unlike("its branches return different kinds of distribution")
    space = b[0] if a[0].euclidean else a[0]
    return space, tuple(None if x is None else merge_arrays(condition, x, y) for x, y in pairs)
