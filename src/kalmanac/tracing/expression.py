"""What reading a model function leaves: expressions with the numbers taken out, and a key for their structure."""

from __future__ import annotations

import marshal
from collections.abc import Callable, Hashable, Iterable
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np

from ..compiler.callback import Callback
from ..compiler.derive import affine
from ..compiler.disk import digest
from ..compiler.graph import Graph, Node, Value, ancestors
from ..compiler.trace import symbols
from ..linalg.numeric import is_triangle
from ..model.space import Space

Arrays = tuple[Any, ...]
Examples = dict[str, np.ndarray]  # values of each argument, with two leading axes


def as_examples(arguments: dict[str, Any]) -> Examples:
    """Those of a single call."""
    return {name: np.asarray(x)[None, None] for name, x in arguments.items()}


Take = Callable[[str], Value]
DENSE = 80  # a constant matrix with more nonzero entries is a table in memory, and not part of the graph
ELAPSED = "elapsed"  # the one extra of a function that is read as a substep
LITERALS = {0.0: -1, 1.0: -2, -1.0: -3}  # the numbers that are structure, and their keys


class Reader:
    """What a method wants of the distribution that a function returns."""

    tables = False  # whether large constant matrices may be `Table`s
    flows = False  # whether a `Flowing` motion may be read as one substep, for the method to loop over
    probes: ClassVar[dict[str, float]] = {}  # a value for each kind of extra, at which to try a function

    def __call__(self, result: Any, take: Take, general: bool) -> tuple[Space, Arrays]:
        """The result's space, and arrays (or Nones) that describe it.

        `take(kind)` gives one more value to be supplied at run time, such as a random number. With `general`, use one
        layout whatever form the result has.
        """
        raise NotImplementedError

    @cached_property
    def key(self) -> tuple[object, ...]:
        """Equal for readers that take the same from any result."""
        return type(self), *vars(self).values()

    def probe(self, kind: str) -> float:
        return self.probes.get(kind, 0.3)

    def comparable(self, arrays: Arrays) -> np.ndarray:
        """The numbers in `arrays`, in a form that does not depend on the layout."""
        return np.concatenate([np.ravel(array) for array in arrays if array is not None])


class Name(str):
    """How messages refer to a function, with the function's own `remedy` for a result that is not finite."""

    remedy = ""

    @staticmethod
    def of(text: str, function: object) -> Name:
        name = Name(text)
        if remedy := getattr(function, "remedy", ""):
            name.remedy = remedy
        return name


class Table(NamedTuple):
    """A matrix among the run-time constants."""

    number: int
    shape: tuple[int, ...]
    triangle: bool = False


class Tables(list[Any]):
    """Arrays and callbacks that a program finds among its run-time constants."""

    def add(self, values: np.ndarray | Callback) -> Table:
        if isinstance(values, Callback):
            self.append(values)
            return Table(len(self) - 1, (1,))
        self.append(values.copy())
        return Table(len(self) - 1, values.shape, is_triangle(values))

    def numbers(self) -> list[Any]:
        return [[table.handle] if isinstance(table, Callback) else table.ravel() for table in self]


class Leaves:
    """A new graph, with symbols for a function's state and arguments."""

    def __init__(self, domain: Space, shapes: dict[str, tuple[int, ...]]) -> None:
        self.domain, self.graph = domain, Graph(abstract=True)
        self.state = np.asarray(symbols(self.graph, (domain.size,)))
        self.arguments = {name: symbols(self.graph, shape) for name, shape in shapes.items()}

    @property
    def nodes(self) -> list[Node]:
        return _flat(self.state, *self.arguments.values())


class Expression:
    """One function. `arrays` are expressions in the `state`, `arguments` and `extras`, unless it is `opaque`.

    Its run-time numbers are its `constants`, then each of its `tables`. Functions with one `identity` differ in
    nothing else, so they share compiled code.
    """

    identity: str
    flows = False  # whether `arrays` are those of a `Substep`

    def __init__(self, name: str, leaves: Leaves) -> None:
        self.name, self.graph = name, leaves.graph
        self.domain = self.space = leaves.domain
        self.state, self.arguments = leaves.state, leaves.arguments
        self.extras: list[tuple[str, Node]] = []
        self.arrays: Arrays = ()
        self.constants: list[float] = []
        self.tables = Tables()
        self._is_curved: list[bool] = []  # once it is known. Its renumbered twins share the list
        self.matrix: Table | None = None  # its product with the state is to be added to the first array
        self.opaque: tuple[Table, Table] | None = None  # handles of callbacks for the value and for the Jacobian

    def identify(self) -> None:
        """Set `identity`, once the rest is in place."""
        self.flows = [kind for kind, _ in self.extras] == [ELAPSED]
        shapes = [(name, x.shape) for name, x in self.arguments.items()]
        parts = *shapes, *[(kind, node.index) for kind, node in self.extras], *map(_key, self.arrays)
        outline = self.domain.key, self.space.key, self.matrix, self.opaque, len(self.constants), *parts
        self.identity = digest(repr(outline), marshal.dumps(self.graph.structure, 2))  # that version shares no objects

    def is_same(self, other: Expression) -> bool:
        """Whether two readings of a function found the same operations on the same numbers."""
        nodes = [
            [(x.op, [arg.index for arg in x.args] or x.value) for x in ancestors(each.outputs)]
            for each in (self, other)
        ]
        return nodes[0] == nodes[1] and np.array_equal(self.constants, other.constants, equal_nan=True)

    def renumbered(self, name: str, numbers: list[float]) -> Expression:
        """The same with other numbers in its first slots."""
        twin = Expression.__new__(Expression)
        twin.__dict__ = self.__dict__.copy()
        twin.name = name
        if numbers:
            twin.constants = numbers + self.constants[len(numbers) :]
        return twin

    @property
    def leaves(self) -> list[Node]:
        return _flat(self.state, *self.arguments.values(), [node for _, node in self.extras])

    @property
    def outputs(self) -> list[Value]:
        return _flat(*(array for array in self.arrays if isinstance(array, np.ndarray)))

    def coordinates_read(self, outputs: Iterable[Value]) -> set[int]:
        """Those of the state that some of its expressions depend on."""
        used = {node.index for node in ancestors(outputs)}
        return {i for i, node in enumerate(self.state) if node.index in used}

    def straight(self) -> list[bool]:
        """Whether each error component of the first array is affine in the state's errors."""
        sources = self.space.sources()
        if self.opaque:
            return [False] * len(sources)
        flat = [field.manifold.flat for field in self.domain.fields for _ in range(field.manifold.size)]
        linear, curved = ([x for x, f in zip(self.state, flat, strict=True) if f == kind] for kind in (True, False))
        each = affine(self.arrays[0].tolist(), linear, curved)
        if self.flows:  # over many substeps, a bend in one component may reach any other
            each = [all(each)] * len(each)
        return [len(span) == 1 and each[span[0]] for span in sources]

    def is_curved(self) -> bool:
        if not self._is_curved:
            self._is_curved.append(not all(self.straight()))
        return self._is_curved[0]

    def regroup(self, values: Any) -> list[Value]:
        """Values for `outputs`, in the layout of `arrays`."""
        items = iter(values)
        take = lambda array: np.fromiter(items, object, array.size).reshape(array.shape)
        return [take(array) if isinstance(array, np.ndarray) else array for array in self.arrays]


def _flat(*arrays: object) -> list[Value]:
    return [x for array in arrays for x in np.asarray(array, object).ravel().tolist()]


def _key(array: object) -> Hashable:
    if not isinstance(array, np.ndarray):
        return array
    return array.shape, *[x.index if type(x) is Node else LITERALS[x] for x in array.ravel().tolist()]
