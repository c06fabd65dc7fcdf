"""The kinds of parameter. Each maps free coordinates, which any real values suit, onto its own range."""

from typing import Any

import numpy as np

from ..errors import ModelError
from ..model.space import numbers

LOG, BOUNDED, UNBOUNDED = "log", "bounded", "unbounded"  # how a coordinate is searched


class Parameter:
    """`free` is the start in free coordinates, and `kinds` says what each of those is."""

    free: np.ndarray
    kinds: list[str]

    def __init__(self, start: Any) -> None:
        self.start = numbers(start, "a parameter's start")
        if not self.start.size or not np.isfinite(self.start).all():
            raise ModelError(f"{type(self).__name__} needs a finite start, not {start!r}")

    def value(self, free: np.ndarray) -> Any:
        raise NotImplementedError

    def shaped(self, values: np.ndarray) -> Any:
        return values.reshape(self.start.shape) if self.start.ndim else float(values[0])

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.start.tolist()})"


class Real(Parameter):
    """Any number, or an array of them.

    >>> transition = km.Real(np.eye(2))
    """

    def __init__(self, start: Any) -> None:
        super().__init__(start)
        self.free, self.kinds = self.start.ravel(), [UNBOUNDED] * self.start.size

    def value(self, free: np.ndarray) -> Any:
        return self.shaped(free.copy())


class Positive(Parameter):
    """A number above zero, such as a variance, or an array of them.

    >>> variances = km.Positive([1.0, 100.0])
    """

    def __init__(self, start: Any) -> None:
        super().__init__(start)
        if not (self.start > 0).all():
            raise ModelError(f"Positive needs a start above zero, not {start!r}: any rough size will do")
        self.free, self.kinds = np.log(self.start.ravel()), [LOG] * self.start.size

    def value(self, free: np.ndarray) -> Any:
        return self.shaped(np.exp(free))


class Between(Parameter):
    """A number strictly between `low` and `high`, or an array of them.

    >>> damping = km.Between(0.9, 0, 1)
    """

    def __init__(self, start: Any, low: Any, high: Any) -> None:
        super().__init__(start)
        bounds = [numbers(bound, "a bound") for bound in (low, high)]
        if any(bound.shape not in ((), self.start.shape) or not np.isfinite(bound).all() for bound in bounds):
            raise ModelError("Between needs finite bounds, each one number or of the start's shape")
        self.low, self.high = (np.broadcast_to(bound, self.start.shape).ravel() for bound in bounds)
        inside = self.start.ravel()
        if not ((self.low < inside) & (inside < self.high)).all():
            raise ModelError(f"Between needs low < start < high, not {low!r}, {start!r}, {high!r}")
        self.free, self.kinds = np.log((inside - self.low) / (self.high - inside)), [BOUNDED] * self.start.size

    def value(self, free: np.ndarray) -> Any:
        return self.shaped(self.low + (self.high - self.low) / (1 + np.exp(-np.clip(free, -35, 35))))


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

    def value(self, free: np.ndarray) -> Any:
        n = len(self.start)
        root = np.eye(n)
        root[self.below] = np.sinh(free[n:])
        root *= (np.exp(free[:n] / 2) / np.sqrt(np.sum(root * root, axis=1)))[:, None]
        return root @ root.T
