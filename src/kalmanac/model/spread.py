"""Check a spread, given as `std`, `var`, `cov` or `factor`, and keep it in the form that costs least."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ..compiler.graph import NUMBERS, Node, is_zero, select
from ..errors import ModelError
from ..linalg.factors import Factors, decompose
from ..linalg.numeric import dense, factorize, is_triangle, triangle_of
from ..linalg.workspace import Workspace
from .space import flatten, numbers

SpreadLike = ArrayLike | tuple[ArrayLike, ...]  # a tuple has a part for each field of the state


class Spread(NamedTuple):
    """Weighted columns (none for independent components), or else a symbolic `matrix` yet to be factored."""

    weights: Any
    columns: Any = None
    matrix: Any = None

    @property
    def symbolic(self) -> bool:
        return any(part is not None and part.dtype == object for part in self)

    @property
    def independent(self) -> bool:
        return self.columns is None and self.matrix is None

    def factors(self) -> Factors:
        if self.matrix is not None:
            (columns, weights), valid = decompose(Workspace(), self.matrix)
            return Factors(columns, weights * select(valid, 1.0, math.nan))
        return Factors(np.eye(len(self.weights)) if self.columns is None else self.columns, self.weights)

    def triangle(self) -> Factors:
        factors = self.factors()
        return factors if is_triangle(factors.columns) else triangle_of(factors)

    def cov(self) -> np.ndarray:
        if self.matrix is not None:
            return self.matrix
        return np.diag(self.weights) if self.columns is None else dense(self.factors())

    def var(self) -> np.ndarray:
        return self.weights.copy() if self.independent else self.cov().diagonal().copy()


def per_component(value: object, dims: int, name: str) -> np.ndarray:
    """One non-negative number for each component."""
    if type(value) is Node or isinstance(value, NUMBERS):
        array, least = np.empty(dims, object if type(value) is Node else float), value
        array.fill(value)
    else:
        array = flatten(value)[1] if hasattr(value, "_fields") else numbers(value, name)
        if array.shape not in ((), (dims,)):
            hint = ", or pass a matrix as cov=" if array.ndim == 2 else ""
            raise ModelError(f"{name} has shape {array.shape}: give one number or {dims}{hint}")
        array = array if array.ndim else np.full(dims, array)
        least = array[array.argmin()] if array.dtype == float else min(x for x in [0, *array] if type(x) is not Node)
    if type(least) is not Node and not least >= 0:
        raise ModelError(f"{name} must be zero or more, not {least}")
    return array


def _scaled_constant(cov: np.ndarray) -> Spread | None:
    """A traced `Q * dt`, with Q factored now and not at every row."""
    entries, scale = np.zeros(cov.size), None
    for place, x in enumerate(cov.ravel().tolist()):
        if is_zero(x):
            continue
        if type(x) is not Node:
            return None
        entries[place], its_scale = _coefficient(x)
        if scale is not None and its_scale is not scale:
            return None
        scale = its_scale
    factors = factorize(entries.reshape(cov.shape)) if np.isfinite(entries).all() else None
    return factors and Spread(
        np.array([weight * scale for weight in factors.weights.tolist()], object), factors.columns
    )


def _coefficient(x: Node) -> tuple[float, Node]:
    """x as one of the model's numbers times a node."""
    for factor, rest in (x.args, x.args[::-1]) if x.op == "mul" else ():
        if factor.op == "constant" and x.graph.slots.get(number := x.graph.constants[factor.value]) is factor:
            return number, rest  # not a lifted one, which stands for any number
    return (-1.0, x.args[0]) if x.op == "neg" else (1.0, x)


def _matrix(value: object, dims: int) -> Spread:
    cov = numbers(value, "cov")
    if cov.shape != (dims, dims) and not (dims == 1 and cov.ndim == 0):
        raise ModelError(f"cov has shape {cov.shape}: give a {dims} × {dims} matrix, or variances as var=")
    cov = cov.reshape(dims, dims)
    if cov.dtype == object:
        return _scaled_constant(cov) or Spread(None, None, cov)
    if np.count_nonzero(cov) == np.count_nonzero(cov.diagonal() > 0):
        return Spread(cov.diagonal().copy())
    unknown = cov.diagonal() == math.inf
    cov[unknown, unknown] = 0
    if not np.isfinite(cov).all() or cov[unknown].any():
        raise ModelError(
            "cov must be finite, except that an unknown component has inf on the diagonal and zeros beside it"
        )
    factors = factorize(cov)
    if factors is None:
        if not np.allclose(cov, cov.T, rtol=1e-6, atol=0):
            raise ModelError("cov is not symmetric: check for a missing transpose, or pass a square root as factor=")
        raise ModelError("cov is not positive semidefinite: a variance is negative or a correlation is beyond ±1")
    factors.weights[unknown] = math.inf
    return Spread(factors.weights, factors.columns)


def spread_of(
    dims: int,
    std: SpreadLike | None = None,
    var: SpreadLike | None = None,
    cov: SpreadLike | None = None,
    factor: SpreadLike | None = None,
) -> Spread:
    if (std is None) + (var is None) + (cov is None) + (factor is None) != 3:
        raise ModelError("give exactly one spread: std=, var=, cov= or factor=")
    if var is not None:
        return Spread(per_component(var, dims, "var"))
    if std is not None:
        std = per_component(std, dims, "std")
        return Spread(std * abs(std))  # one that is negative at run time stays so, and is reported
    if cov is not None:
        return _matrix(cov, dims)
    root = numbers(factor, "factor")
    if root.ndim != 2 or len(root) != dims or not root.size:
        raise ModelError(
            f"factor has shape {root.shape}: give a matrix with {dims} rows, a column for each source of noise"
        )
    if root.dtype == float and not np.isfinite(root).all():
        raise ModelError("factor must be finite")
    return Spread(np.ones(root.shape[1]), root.T)
