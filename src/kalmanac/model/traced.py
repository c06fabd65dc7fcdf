"""What reading a model function leaves: expressions with the numbers taken out, and a key for their structure."""

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import numpy as np

from ..compiler.derive import affine
from ..compiler.graph import Node, Value
from .space import Space

Arrays = tuple[Any, ...]
Examples = dict[str, np.ndarray]  # values of each argument, with two leading axes
Take = Callable[[str], Value]
LITERALS = {0.0: -1, 1.0: -2, -1.0: -3}  # the numbers that are structure, and their keys


class Reader:
    """What a method wants of the distribution that a function returns."""

    tables = False  # whether large constant matrices may be `Table`s
    probes: ClassVar[dict[str, float]] = {}  # a value for each kind of extra, at which to try a function

    def __call__(self, result: Any, take: Take, general: bool) -> tuple[Space, Arrays]:
        """The result's space, and arrays (or Nones) that describe it.

        `take(kind)` gives one more value to be supplied at run time, such as a random number. With `general`, use one
        layout whatever form the result has.
        """
        raise NotImplementedError

    def probe(self, kind: str) -> float:
        return self.probes.get(kind, 0.3)

    def comparable(self, arrays: Arrays) -> np.ndarray:
        """The numbers in `arrays`, in a form that does not depend on the layout."""
        return np.concatenate([np.ravel(array) for array in arrays if array is not None])


class Table(NamedTuple):
    """A matrix among the run-time constants."""

    number: int
    shape: tuple[int, ...]
    triangle: bool = False


class Traced:
    """One function. `arrays` are expressions in the `state`, `arguments` and `extras`, unless it is `opaque`."""

    def __init__(self, name: str, domain: Space, state: np.ndarray, arguments: dict[str, Any]) -> None:
        self.name, self.domain, self.state, self.arguments = name, domain, state, arguments
        self.extras: list[tuple[str, Node]] = []
        self.space = domain
        self.arrays: Arrays = ()
        self.matrix: Table | None = None  # its product with the state is to be added to the first array
        self.opaque: tuple[Table, Table] | None = None  # handles of callbacks for the value and for the Jacobian

    @property
    def key(self) -> tuple[Any, ...]:
        shapes = [(name, x.shape) for name, x in self.arguments.items()]
        return (
            self.space.key,
            self.matrix,
            self.opaque,
            *shapes,
            *[kind for kind, _ in self.extras],
            *map(_key, self.arrays),
        )

    @property
    def leaves(self) -> list[Node]:
        return _flat(self.state, *self.arguments.values(), [node for _, node in self.extras])

    @property
    def outputs(self) -> list[Value]:
        return _flat(*(array for array in self.arrays if isinstance(array, np.ndarray)))

    def straight(self) -> list[bool]:
        """Whether each error component of the first array is affine in the state's errors."""
        sources = self.space.sources()
        if self.opaque:
            return [False] * len(sources)
        flat = [field.manifold.flat for field in self.domain.fields for _ in range(field.manifold.size)]
        linear, curved = ([x for x, f in zip(self.state, flat, strict=True) if f == kind] for kind in (True, False))
        each = affine(self.arrays[0].tolist(), linear, curved)
        return [len(span) == 1 and each[span[0]] for span in sources]

    def regroup(self, values: Any) -> list[Any]:
        """Values for `outputs`, in the layout of `arrays`."""
        items = iter(values)
        take = lambda array: np.fromiter(items, object, array.size).reshape(array.shape)
        return [take(array) if isinstance(array, np.ndarray) else array for array in self.arrays]


def _flat(*arrays: Any) -> list[Any]:
    return [x for array in arrays for x in np.asarray(array, object).ravel().tolist()]


def _key(array: Any) -> Any:
    if not isinstance(array, np.ndarray):
        return array
    return array.shape, *[x.index if type(x) is Node else LITERALS[x] for x in array.ravel().tolist()]
