"""Where a kernel's matrices live and how its loops run. This one computes on numbers, and unrolls on symbols.

A kernel indexes scalars as `M[j, i]` and the front of a row as `M[j, :width]`, and takes its loops from `span` and
`triangle`. `looped.Looped` gives the same source another meaning.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from ..compiler.graph import Value, is_zero, select

Matrix = Any
Vector = Any


class Product(NamedTuple):
    """The matrix whose row i, for i below `height`, is Σ share(i, k) · weights[k] · rows[k]."""

    share: Callable[[Value, Value], Value]
    rows: Matrix
    height: int
    terms: Callable[[Value, Value], tuple[Value, Value]]  # the k outside which rows first to last have no share
    weights: Vector | None = None
    lower: bool = False  # whether only entries up to the diagonal are wanted
    sparse: bool = False  # whether most of the rows may turn out to be zero


class Workspace:
    """With `unknown`, weights may be infinite."""

    looped = False
    scales_gains = False  # see `rotations.ScaledRotations`

    def __init__(self, dtype: type = object, unknown: bool = False) -> None:
        self.dtype, self.unknown = dtype, unknown
        self.exact_zeros = unknown  # whether `add` turns rounded zeros into true ones
        self.set_precision(single=False)

    def set_precision(self, single: bool) -> None:
        self.epsilon = 2.0**-23 if single else 2.0**-52
        self.underflow = 1e-30 if single else 1e-150  # a predicted variance below this has decayed to nothing
        self.cancelled = 4e-6 if single else 1e-11  # a sum this much smaller than its terms is a rounded zero
        self.asymmetry = 1e-4 if single else 1e-6  # of a correlation. Doubles may have been floats once

    def zeros(self, *shape: int) -> Matrix:
        return np.full(shape, 0.0, self.dtype)

    def empty(self, *shape: int) -> Matrix:
        """Zeros at first, and later whatever the last run of this code left there."""
        return self.zeros(*shape)

    def identity(self, n: int, count: int = 0) -> Matrix:
        """With a `count`, columns of zeros follow up to that many."""
        matrix = self.zeros(count or n, n)
        for j in self.span(n):
            matrix[j, j] = 1.0
        return matrix

    def place(self, source: Matrix, target: Matrix) -> None:
        """Copy a window into one that may end anywhere in its rows."""
        target[:] = source

    def given(self, values: Any) -> Matrix:
        """An array of values as a matrix or vector that no kernel may change."""
        return np.asarray(values, self.dtype)

    def computed(self, values: np.ndarray, repeats: int = 1) -> np.ndarray:
        """The same values, which are needed so many times a step, in the form that is best to compile."""
        return values

    def copy(self, matrix: Matrix) -> Matrix:
        return np.array(matrix, self.dtype)

    def values(self, matrix: Matrix) -> np.ndarray:
        return np.array(matrix, self.dtype)

    def sliced(self, values: np.ndarray) -> np.ndarray:
        """Values as the slice of a row, whose known zeros stay known."""
        return values

    def mirrored(self, lower: Matrix) -> Matrix:
        """A symmetric matrix from its lower half, which may be used up."""
        return np.where(np.tri(len(lower), dtype=bool), lower, lower.T)

    def registers(self, n: int) -> Vector:
        """A vector of zeros that is only ever sliced, so it need not be in memory."""
        return self.zeros(n)

    def cell(self, value: Value) -> Any:
        """A holder for a `value` that a loop changes."""
        return SimpleNamespace(value=value)

    def padded(self, n: int) -> int:
        """The next place at which a block may start within a row."""
        return n

    def span(self, start: Value, stop: Value = None) -> Iterable[Value]:
        return range(start) if stop is None else range(start, stop)

    def triangle(self, n: int, reverse: bool = False) -> Iterable[tuple[Value, int]]:
        """Each j below n, with a width of more than j."""
        return ((j, j + 1) for j in (reversed(range(n)) if reverse else range(n)))

    def panels(self, n: int) -> Iterable[tuple[Value, int]]:
        """The start and the width of each stretch of a row that is worked on at once, last first."""
        return [(0, n)]

    def window(self, matrix: Matrix, left: Value, width: int) -> Matrix:
        """One panel of every row, as a view."""
        return matrix[:, left : left + width]

    def tiles(self, start: Value, stop: int) -> Iterable[list[Value]]:
        """The same range as `span`, last first, in groups that are worked on at once. `start` begins a panel."""
        return ([i] for i in reversed(range(start, stop)))

    def trimmed(self, n: int, idle: Callable[[Value], Value]) -> tuple[Value, Value]:
        """The range below n, maybe without the indices at either end for which work would change nothing."""
        return 0, n

    def only_if(self, condition: Value) -> AbstractContextManager[None]:
        """Marks work that may be skipped when the condition fails, because it would change nothing."""
        return nullcontext()

    def once_known(self, *given: Matrix) -> AbstractContextManager[None]:
        """Marks work that depends on these alone, and so may be done before the loops in which they stay the same."""
        return nullcontext()

    def will_write(self, out: Any) -> None:
        """Says that the work from here to the end of the innermost loop ends by filling this memory."""

    def everywhere(self, condition: Value) -> Value:
        """Whether a condition on one element of a slice holds for all the entries in it."""
        return condition

    def row(self, matrix: Matrix, index: Value) -> Vector:
        """A copy of the row at an index that depends on the data."""
        if isinstance(index, int):
            return matrix[index].copy()
        row = matrix[0]
        for j in range(1, len(matrix)):
            row = choose(index == j, matrix[j], row)
        return row

    def multiply(self, product: Product, plus: Matrix = None) -> Matrix:
        """The product, added to a matrix if one is given."""
        rows, count, weights = product.rows, product.height, product.weights
        result = self.zeros(count, rows.shape[1]) if plus is None else self.copy(plus)
        for i, width in self.triangle(count) if product.lower else ((i, rows.shape[1]) for i in self.span(count)):
            for k in self.span(*product.terms(i, i)):
                if not is_zero(share := product.share(i, k)):
                    factor = share if weights is None else weights[k] * share
                    result[i, :width] = self.add(result[i, :width], factor * rows[k, :width])
        return result

    @contextmanager
    def rounding(self) -> Iterator[None]:
        """Within it `add` is a plain sum, which is several times quicker, where it is known that no zero decides."""
        before, self.exact_zeros = self.exact_zeros, False
        yield
        self.exact_zeros = before

    def add(self, a: Vector, b: Vector) -> Vector:
        """`a + b` for slices whose zeros decide which variances are infinite or nil."""
        if not self.exact_zeros:
            return a + b
        sums = a + b
        for i, (x, y) in enumerate(zip(a, b, strict=True)):
            if not (is_zero(x) or is_zero(y)):
                sums[i] = select(abs(sums[i]) < self.cancelled * abs(x), 0.0, sums[i])
        return sums


def choose(condition: Value, a: Vector, b: Vector) -> Vector:
    """One of two slices."""
    return np.array([select(condition, x, y) for x, y in zip(a, b, strict=True)], a.dtype)
