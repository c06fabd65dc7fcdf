"""The kinds of parameter. Each maps free coordinates, which any real values suit, onto its own range."""

from typing import Any, NoReturn

import numpy as np

from ..errors import ModelError
from ..model.space import numbers as as_numbers

LOG, BOUNDED, UNBOUNDED = "log", "bounded", "unbounded"  # how a coordinate is searched


class Parameter:
    """`free` is the start in free coordinates, and `kinds` says what each of those is.

    Its *numbers* are as many, in its own units. Both lie along the last axis of any array.
    """

    free: np.ndarray
    kinds: list[str]

    def __init__(self, start: Any) -> None:
        self.start = as_numbers(start, "a parameter's start")
        if not self.start.size or not np.isfinite(self.start).all():
            raise ModelError(f"{type(self).__name__} needs a finite start, not {start!r}")
        self.places = np.arange(self.start.size).reshape(self.start.shape)  # of each entry's number

    def numbers(self, free: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def pull_back(self, free: np.ndarray, slopes: np.ndarray) -> np.ndarray:
        """From slopes on the numbers to slopes on the free coordinates."""
        raise NotImplementedError

    def shaped(self, numbers: np.ndarray) -> Any:
        """As `build` takes it. The numbers may be symbols."""
        return numbers[..., self.places] if self.start.ndim or numbers.ndim > 1 else numbers.item(0)

    def _refuse(self, *args: object, **options: object) -> NoReturn:
        raise ModelError(
            f"km.{self!r:.40} only declares a parameter for km.fit, and is not a number: call the function that builds "
            "the model with a number for each parameter, or use km.fit(build, ...).model"
        )

    __float__ = __array__ = __getitem__ = __neg__ = __abs__ = __pow__ = __rpow__ = __matmul__ = __rmatmul__ = _refuse
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __rtruediv__ = _refuse

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.start.tolist()})"


class Real(Parameter):
    """Any number, or an array of them.

    >>> transition = km.Real(np.eye(2))
    """

    def __init__(self, start: Any) -> None:
        super().__init__(start)
        self.free, self.kinds = self.start.ravel(), [UNBOUNDED] * self.start.size

    def numbers(self, free: np.ndarray) -> np.ndarray:
        return free

    def pull_back(self, free: np.ndarray, slopes: np.ndarray) -> np.ndarray:
        return slopes


class Positive(Parameter):
    """A number above zero, such as a variance, or an array of them.

    >>> variances = km.Positive([1.0, 100.0])
    """

    def __init__(self, start: Any) -> None:
        super().__init__(start)
        if not (self.start > 0).all():
            raise ModelError(f"Positive needs a start above zero, not {start!r}: any rough size will do")
        self.free, self.kinds = np.log(self.start.ravel()), [LOG] * self.start.size

    def numbers(self, free: np.ndarray) -> np.ndarray:
        return np.exp(free)

    def pull_back(self, free: np.ndarray, slopes: np.ndarray) -> np.ndarray:
        return slopes * np.exp(free)


class Between(Parameter):
    """A number strictly between `low` and `high`, or an array of them.

    >>> damping = km.Between(0.9, 0, 1)
    """

    def __init__(self, start: Any, low: Any, high: Any) -> None:
        super().__init__(start)
        bounds = [as_numbers(bound, "a bound") for bound in (low, high)]
        if any(bound.shape not in ((), self.start.shape) or not np.isfinite(bound).all() for bound in bounds):
            raise ModelError("Between needs finite bounds, each one number or of the start's shape")
        self.low, self.high = (np.broadcast_to(bound, self.start.shape).ravel() for bound in bounds)
        inside = self.start.ravel()
        if not ((self.low < inside) & (inside < self.high)).all():
            raise ModelError(f"Between needs low < start < high, not {low!r}, {start!r}, {high!r}")
        self.free, self.kinds = np.log((inside - self.low) / (self.high - inside)), [BOUNDED] * self.start.size

    def numbers(self, free: np.ndarray) -> np.ndarray:
        return self.low + (self.high - self.low) / (1 + np.exp(-np.clip(free, -35, 35)))

    def pull_back(self, free: np.ndarray, slopes: np.ndarray) -> np.ndarray:
        return slopes * (self.high - self.low) / (2 + 2 * np.cosh(free))


class Covariance(Parameter):
    """A whole covariance matrix. Its coordinates are log variances, and correlations in a form free of units.

    >>> noise = km.Covariance([[1.0, 0.5], [0.5, 2.0]])
    """

    def __init__(self, start: Any) -> None:
        super().__init__(start)
        try:
            root = np.linalg.cholesky(self.start)
            if root.ndim != 2 or not np.allclose(self.start, self.start.T, rtol=1e-6, atol=0):
                raise np.linalg.LinAlgError
        except np.linalg.LinAlgError:
            raise ModelError(
                "Covariance needs a symmetric, positive definite matrix to start from, such as np.eye(n)"
            ) from None
        self.below = np.tril_indices(len(root), -1)
        slants = np.arcsinh(root / root.diagonal()[:, None])[self.below]
        self.free = np.concatenate([np.log(self.start.diagonal()), slants])
        self.kinds = [LOG] * len(root) + [BOUNDED] * len(slants)
        self.lower = np.tril_indices(len(root))
        self.places[self.lower] = self.places.T[self.lower] = np.arange(len(self.free))

    def _root(self, free: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Rows of unit length, and a scale for each."""
        n = len(self.start)
        rows = np.tile(np.eye(n), (*free.shape[:-1], 1, 1))
        rows[(..., *self.below)] = np.sinh(free[..., n:])
        return rows / np.linalg.norm(rows, axis=-1, keepdims=True), np.exp(free[..., :n, None] / 2)

    def numbers(self, free: np.ndarray) -> np.ndarray:
        root = np.multiply(*self._root(free))
        return (root @ root.swapaxes(-1, -2))[(..., *self.lower)]

    def pull_back(self, free: np.ndarray, slopes: np.ndarray) -> np.ndarray:
        n, (rows, scales) = len(self.start), self._root(free)
        on_rows = scales * ((slopes[..., self.places] * (1 + np.eye(n))) @ (scales * rows))
        along = (on_rows * rows).sum(axis=-1, keepdims=True)
        across = (on_rows - along * rows) * rows.diagonal(axis1=-2, axis2=-1)[..., None]
        return np.concatenate([along[..., 0] / 2, across[(..., *self.below)] * np.cosh(free[..., n:])], axis=-1)
