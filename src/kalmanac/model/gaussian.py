"""The Gaussian distribution and its algebra."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..compiler.graph import Value, call, divide, is_zero, select, total
from ..compiler.symbols import wrap
from ..errors import ModelError
from ..linalg.conditional import Conditional
from ..linalg.factors import Factors
from ..linalg.rotations import rotate
from ..linalg.workspace import Workspace
from .distribution import Distribution, Randomness, against, probability
from .linearize import linearize
from .space import Space, flatten, numbers
from .spread import Spread, SpreadLike, spread_of


class Gaussian(Distribution):
    """A normal distribution, given by its mean and exactly one spread.

    The mean is a number, a 1-D array or a NamedTuple. `std` and `var` are one number or one for each component; `cov`
    is a matrix, singular or not; `factor=G` means `cov=G @ G.T`. In a prior, `std=np.inf` means unknown.

    >>> km.Gaussian(10, var=4).fuse(km.Gaussian(12, var=4))
    Gaussian(11, std=1.414)
    """

    __array_ufunc__ = None  # so that NumPy leaves `A @ g` and `a + g` to this class

    def __init__(
        self,
        mean: object,
        *,
        std: SpreadLike | None = None,
        var: SpreadLike | None = None,
        cov: SpreadLike | None = None,
        factor: SpreadLike | None = None,
    ) -> None:
        self.space, self.centre = flatten(mean)
        if self.space.form and isinstance(var if std is None else std, tuple):
            std, var = _by_field(std, self.space), _by_field(var, self.space)
        self.spread = spread_of(self.space.dims, std, var, cov, factor)
        if self.centre.dtype == float and not _is_finite(self.centre):
            raise ModelError(f"the mean is non-finite: {mean!r:.60}. For an unknown start give any mean and std=np.inf")

    @staticmethod
    def of(space: Space, centre: np.ndarray, spread: Spread) -> Gaussian:
        """From parts that are already checked."""
        made = Gaussian.__new__(Gaussian)
        made.space, made.centre, made.spread = space, centre, spread
        return made

    @property
    def symbolic(self) -> bool:
        return self.centre.dtype == object or self.spread.symbolic

    @property
    def mean(self) -> Any:
        """In the form in which it was given."""
        return self.space.report(self.centre)

    @property
    def var(self) -> Any:
        var = self.spread.var()
        return var[0] if self.space.scalar else wrap(var)

    @property
    def std(self) -> Any:
        return np.sqrt(self.var)

    @property
    def cov(self) -> np.ndarray:
        return wrap(self.spread.cov())

    def __getitem__(self, name: str) -> Gaussian:
        """The marginal distribution of one field."""
        field, space = self.space.field(name)
        columns, weights = self.spread.factors()
        return Gaussian.of(space, self.centre[field.coordinates], Spread(weights, columns[:, field.errors]))

    def interval(self, p: float = 0.95) -> tuple[Any, Any]:
        """For each component, the bounds of the central interval that holds probability p."""
        low, high = central_interval(self.space, self.centre, np.sqrt(self.spread.var()), p)
        return (low[0], high[0]) if self.space.scalar else (low, high)

    def cdf(self, x: object) -> Any:
        """The probability of a value up to x, in one dimension."""
        if self.space.size != 1:
            raise ModelError('cdf needs one dimension: take a field first, as in g["x"].cdf(...)')
        distance, std = np.asarray(x, float) - self.centre[0], math.sqrt(self.spread.var()[0])
        return (0.5 * call("erfc", -distance / (std * math.sqrt(2))) if std else 1.0 * (distance >= 0))[()]

    def log_density(self, x: np.ndarray) -> Value:
        errors, seen = residuals(self.space, x, self.centre)
        if self.spread.independent:
            variances = list(self.spread.weights)
        else:
            errors, variances = _decorrelate(self.spread.factors(), errors, seen)
        terms = (log_normal(error, var) for error, var in zip(errors, variances, strict=True))
        return total(select(here, term, 0.0) for here, term in zip(seen, terms, strict=True))

    def draw(self, random: Randomness) -> Value:
        if not self.spread.symbolic and np.isinf(self.spread.weights).any():
            raise ModelError("an unknown start (std=inf) cannot be sampled: give the prior a finite spread")
        columns, weights = (None, self.spread.weights) if self.spread.independent else self.spread.factors()
        shocks = np.array([call("sqrt", weight) * random.normal() for weight in weights])
        step = shocks if columns is None else columns.T @ shocks
        return self.space.plus(against(self.centre, step), step)

    def map(self, function: Callable[[Any], object]) -> Gaussian:
        """The distribution of `function(x)`, to first order. This is how noise on an input enters a motion."""
        columns, weights = self.spread.factors()
        space, centre, slopes = linearize(function, self.space, self.centre, self.spread)
        return Gaussian.of(space, centre, Spread(weights, columns @ slopes))

    def fuse(self, other: Gaussian) -> Gaussian:
        """The normalised product of two densities: what both together say of one quantity."""
        self._match(other)
        mine, noise = self.spread.factors(), other.spread.triangle()
        ws = Workspace() if self.symbolic or other.symbolic else Workspace(float, unknown=True)
        with np.errstate(all="ignore"):
            reversal, columns = (
                Conditional(self.centre, mine.columns, noise).revert(ws, mine.weights),
                ws.copy(mine.columns),
            )
            shift = reversal.shift(ws, columns, self.space.minus(other.centre, self.centre))
        centre = self.space.canonical(self.space.plus(self.centre, shift))
        return Gaussian.of(self.space, centre, Spread(reversal.weights, columns))

    def _match(self, other: Gaussian) -> None:
        if not isinstance(other, Gaussian) or (other.space.size, other.space.dims) != (
            self.space.size,
            self.space.dims,
        ):
            raise ModelError(f"{other!r:.60} is not a Gaussian of size {self.space.size}")

    def _operand(self, value: object) -> np.ndarray:
        flat = flatten(value)[1]
        if len(flat) not in (1, self.space.dims):
            raise ModelError(f"cannot combine a Gaussian of {self.space.dims} components with {len(flat)} numbers")
        return np.broadcast_to(flat, self.space.dims)

    def __add__(self, other: object) -> Gaussian:
        """The sum with an independent Gaussian, or a shift. What is added to a rotation is a rotation vector."""
        if not isinstance(other, Gaussian):
            return Gaussian.of(self.space, self.space.plus(self.centre, self._operand(other)), self.spread)
        if self.space.euclidean and not other.space.euclidean:
            return other + self
        if other.space.size != self.space.dims:
            raise ModelError(f"cannot add Gaussians of {self.space.dims} and {other.space.size} components")
        columns, weights = map(np.concatenate, zip(self.spread.factors(), other.spread.factors(), strict=True))
        return Gaussian.of(self.space, self.space.plus(self.centre, other.centre), Spread(weights, columns))

    def __mul__(self, other: object) -> Gaussian:
        if isinstance(other, Gaussian):
            raise ModelError(
                "the product of two Gaussian variables is not Gaussian: for that of their densities, use fuse"
            )
        scale, (columns, weights) = self._operand(other), self._linear()
        return Gaussian.of(self.space, self.centre * scale, Spread(weights, columns * scale))

    def __rmatmul__(self, matrix: ArrayLike) -> Gaussian:
        matrix, (columns, weights) = numbers(matrix, "the matrix"), self._linear()
        if matrix.ndim not in (1, 2) or matrix.shape[-1] != self.space.size:
            raise ModelError(f"a matrix of shape {matrix.shape} cannot multiply a Gaussian of size {self.space.size}")
        return Gaussian.of(*flatten(matrix @ self.centre), Spread(weights, columns @ np.atleast_2d(matrix).T))

    def _linear(self) -> Factors:
        if self.space.size != self.space.dims:
            raise ModelError("a rotation cannot be scaled or multiplied by a matrix: use map")
        return self.spread.factors()

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Gaussian:
        return self * -1.0

    def __sub__(self, other: object) -> Gaussian:
        return self + (-other if isinstance(other, Gaussian) else -self._operand(other))

    def __rsub__(self, other: object) -> Gaussian:
        return -self + other

    def __truediv__(self, other: object) -> Gaussian:
        return self * (1 / self._operand(other))

    def __repr__(self) -> str:
        if self.symbolic:
            return "Gaussian(<symbolic>)"
        mean = describe(self.space.present(self.centre))
        if self.spread.columns is None or self.space.dims == 1:
            return f"Gaussian({mean}, std={describe(self.std)})"
        return f"Gaussian({mean}, cov={describe(self.cov)})"


def _is_finite(x: np.ndarray) -> bool:
    return all(map(math.isfinite, x.tolist())) if len(x) < 16 else bool(np.isfinite(x).all())


def _by_field(spread: Any, space: Space) -> Any:
    """In a spread with the same fields as the mean, one number serves a whole field."""
    if not hasattr(spread, "_fields") or spread._fields != tuple(field.name for field in space.fields):
        return spread
    parts = [np.ravel(part).tolist() for part in spread]
    sizes = [field.errors.stop - field.errors.start for field in space.fields]
    if list(map(len, parts)) == sizes:
        return spread
    return [x for part, size in zip(parts, sizes, strict=True) for x in (part * size if len(part) == 1 else part)]


def describe(value: Any) -> str:
    """A mean or a spread, to four digits."""
    if hasattr(value, "_fields"):
        return f"{type(value).__name__}({', '.join(f'{k}={describe(v)}' for k, v in value._asdict().items())})"
    text = np.array2string(np.asarray(value), separator=", ", threshold=64, formatter={"float_kind": "{:.4g}".format})
    return " ".join(text.split())


def central_interval(space: Space, mean: np.ndarray, std: np.ndarray, p: float) -> tuple[np.ndarray, np.ndarray]:
    """Bounds for each component along the last axis. An angle's are not wrapped, so that low ≤ high."""
    from statistics import NormalDist

    if space.size != space.dims:
        raise ModelError("a rotation has no interval: take the other fields by name, or read its std")
    reach = NormalDist().inv_cdf(0.5 + probability(p) / 2) * std
    return mean - reach, mean + reach


def chi_square_quantile(dof: ArrayLike, p: float) -> np.ndarray:
    from scipy.special import gammaincinv

    return 2 * gammaincinv(np.divide(dof, 2), p)


def presence(space: Space, x: np.ndarray) -> list[Value]:
    """Whether each error component has the coordinates that it needs."""
    sums = (total(x[i] for i in span) for span in space.sources())
    return [value == value for value in sums]


def residuals(
    space: Space, x: np.ndarray, centre: np.ndarray, is_whole: bool = False
) -> tuple[list[Value], list[Value]]:
    """The components of x less the centre, zero where x is missing, and whether each is present."""
    seen, errors = [True] * space.dims if is_whole else presence(space, x), space.minus(x, against(centre, x))
    return [select(here, error, 0.0) for here, error in zip(seen, errors, strict=True)], seen


def log_normal(error: Value, var: Value) -> Value:
    """A component with no variance is a point mass."""
    usual = -0.5 * (error * error * divide(1.0, var) + call("log", 2 * math.pi * var))
    return select(var == 0, select(error == 0, 0.0, -math.inf), usual)


def _decorrelate(factors: Factors, errors: list[Value], seen: list[Value]) -> tuple[list[Value], list[Value]]:
    """Each error less what those before it predict, and its variance. Unlike the kernels, this takes a batch."""
    columns, weights, variances = [list(column) for column in factors.columns], list(factors.weights), []
    for i, here in enumerate(seen):
        variance, gain = 0.0, [0.0] * len(errors)
        for j, column in enumerate(columns):
            if not is_zero(column[i]):
                slope = select(here, column[i], 0.0)
                keep, take, variance, weights[j] = rotate(variance, weights[j], slope)
                for k in range(i + 1, len(errors)):
                    column[k], gain[k] = column[k] - slope * gain[k], keep * gain[k] + take * column[k]
        errors = [error - share * errors[i] for error, share in zip(errors, gain, strict=True)]
        variances.append(variance)
    return errors, variances
