"""A model function near a belief: a mean, slopes along the belief's columns, and noise in factored form."""

import math
from typing import Any, NamedTuple

import numpy as np

from ...compiler.graph import Node, Value, ancestors, both, is_zero, maximum, nonzero, select
from ...linalg.factors import Factors, apply, decompose, product
from ...linalg.workspace import Matrix, Workspace
from ...model.traced import Table
from ..bound import Bound
from .carry import merge
from .flowing import Crossing

_LEAST = 1e-305  # added to a variance that cannot be zero, in case it underflows. Nothing else can feel it


class Noise(NamedTuple):
    """A triangle (with no columns if it is diagonal), and further columns to fold into it."""

    weights: np.ndarray
    columns: Matrix | None
    extra: list[Factors]


class Local(NamedTuple):
    """function(mean + U z) ≈ N(mean + slopes z, noise). `jacobian` and `slopes` are by columns."""

    mean: np.ndarray
    slopes: Matrix
    noise: Noise
    df: Value | None
    jacobian: Matrix | None = None


class Function:
    """A motion, a sensor or a constraint at one row."""

    def __init__(self, ws: Workspace, bound: Bound, arguments: dict[str, Any]) -> None:
        self.ws, self.bound, self.arguments, self.traced = ws, bound, arguments, bound.traced
        table = bound.traced.matrix
        self.matrix = ws.given(bound.constants[table]) if table else None
        self.is_read_whole = False  # for a sensor: whether no part of this reading can be missing
        self._crossed: tuple[np.ndarray, Crossing] | None = None

    def _crossing(self, x: np.ndarray) -> Crossing:
        """One loop over a flow's substeps gives the value, the noise and the Jacobian at x."""
        if self._crossed is None or self._crossed[0] is not x:
            self._crossed = x, Crossing(self.ws, self.bound, x, self.arguments)
        return self._crossed[1]

    def mean(self, x: np.ndarray, repeats: int = 1) -> np.ndarray:
        """The value alone, which is wanted so many times a step."""
        if self.traced.flows:
            return Crossing(self.ws, self.bound, x, self.arguments, mean_only=True).x.value
        return self._complete(self.ws.computed(self.bound(x, self.arguments)[0], repeats), x)

    def _complete(self, mean: np.ndarray, x: np.ndarray) -> np.ndarray:
        return mean if self.matrix is None else mean + apply(self.ws, self.matrix, x)

    def jacobian(self, x: np.ndarray, belief: Factors) -> Matrix:
        if self.matrix is not None:
            return self.matrix
        if self.traced.flows:
            return self._crossing(x).jacobian()
        return self.bound.slopes(x, self.arguments, lambda: self.ws.values(belief.weights))

    def linearize(self, x: np.ndarray, belief: Factors) -> Local:
        """To first order at x."""
        jacobian = self.ws.given(self.jacobian(x, belief))
        slopes = product(self.ws, jacobian, belief.columns)
        if self.ws.unknown:
            _drop_rounded_zeros(self.ws, slopes, belief.weights)
        return self.at(x)._replace(slopes=slopes, jacobian=jacobian)

    def at(self, x: np.ndarray) -> Local:
        """The value at x, with no slopes."""
        if self.traced.flows:
            crossing = self._crossing(x)
            noise = Noise(self.ws.values(crossing.weights.value), crossing.columns.value, [])
            return Local(crossing.x.value, None, noise, None)
        mean, *rest = self.bound(x, self.arguments)
        if not rest:
            return Local(mean, None, Noise(np.zeros(0), None, []), None)
        weights, columns, matrix, df = rest
        noise = self._sort(columns, self._guarded(weights, x)) if matrix is None else self._factor(matrix)
        return Local(self._complete(self.ws.computed(mean), x), None, noise, None if df is None else df[0])

    def _guarded(self, weights: np.ndarray, x: np.ndarray) -> np.ndarray:
        """The weights checked, and marked where they cannot be zero, which spares their rotations the guards."""
        guarded, dt = _checked(weights), self.traced.arguments.get("dt")
        sure = [i for i, weight in enumerate(self.traced.arrays[1]) if _never_zero(weight, dt)]
        # Their signs are the same at any time step, so they are checked once.
        signs, _ = self.bound.evaluate(list(self.traced.arrays[1][sure]), x, self.arguments | {"dt": 1.0})
        for i, sign in zip(sure, signs, strict=True):
            guarded[i] = nonzero(weights[i] + select(sign < 0, math.nan, _LEAST))
        return guarded

    def _sort(self, columns: Any, weights: np.ndarray) -> Noise:
        """A column that ends in a one can take its place in the triangle as it is."""
        ws, n = self.ws, self.traced.space.dims
        if columns is None:
            return Noise(weights, None, [])
        pivots = np.full(n, 0.0, object)
        if isinstance(columns, Table):
            given = ws.given(self.bound.constants[columns])
            return (
                Noise(weights, given, [])
                if columns.triangle
                else Noise(pivots, None, [Factors(given, ws.given(weights))])
            )
        triangle, rest = np.eye(n).astype(object), []
        for k, column in enumerate(columns):
            last = max((i for i, x in enumerate(column) if not is_zero(x)), default=None)
            if last is None or is_zero(weights[k]):
                continue
            if is_zero(pivots[last]) and type(column[last]) is not Node and column[last] == 1:
                triangle[last], pivots[last] = column, weights[k]
            else:
                rest.append(k)
        diagonal = all(is_zero(x) for x in triangle[np.tril_indices(n, -1)])
        extra = [Factors(ws.given(columns[rest]), ws.given(weights[rest]))] if rest else []
        return Noise(pivots, None if diagonal else ws.given(triangle), extra)

    def _factor(self, cov: Any) -> Noise:
        """A covariance known only at run time, one independent block at a time."""
        cov = self.bound.constants[cov].read() if isinstance(cov, Table) else cov
        ws, n, groups = self.ws, len(cov), list(range(len(cov)))
        merge(groups, [place for place, x in np.ndenumerate(cov) if not is_zero(x)])
        if ws.looped and len(set(groups)) == 1:
            (columns, weights), valid = decompose(ws, ws.given(cov))
            checked = ws.given(ws.values(weights) + select(valid, 0.0, math.nan))
            return Noise(np.full(n, 0.0, object), None, [Factors(columns, checked)])
        columns, weights, valid = np.eye(n).astype(object), cov.diagonal().copy(), True
        for group in set(groups):
            members = np.flatnonzero(np.equal(groups, group))
            if len(members) > 1:
                block = np.ix_(members, members)
                factors, sound = decompose(ws, ws.given(cov[block]))
                columns[block], weights[members], valid = (
                    ws.values(factors.columns),
                    ws.values(factors.weights),
                    both(valid, sound),
                )
        return self._sort(columns, _checked(weights) + select(valid, 0.0, math.nan))


def _drop_rounded_zeros(ws: Workspace, slopes: Matrix, weights: Any) -> None:
    """A slope such as cos(π/2) is nothing beside the others, but an infinite weight would make it everything."""
    largest = ws.zeros(slopes.shape[1])
    for j in ws.span(len(slopes)):
        largest[:] = [maximum(a, abs(b)) for a, b in zip(largest[:], slopes[j, :], strict=True)]
    for j in ws.span(len(slopes)):
        noise = select(weights[j] == math.inf, 64 * ws.epsilon, 0.0) * largest[:]
        slopes[j, :] = [select(abs(x) < least, 0.0, x) for x, least in zip(slopes[j, :], noise, strict=True)]


def _never_zero(weight: Value, dt: Node | None) -> bool:
    """Whether a traced weight is a product of the time step and of the model's numbers, none of which is zero."""
    factors = ancestors([weight])
    return bool(factors) and all(
        x is dt or x.op in ("constant", "mul", "fabs", "sqrt") or (x.op == "literal" and x.value != 0) for x in factors
    )


def _checked(weights: np.ndarray) -> np.ndarray:
    """A negative variance becomes NaN, so that the row is reported."""
    return np.array([select(weight < 0, math.nan, weight) for weight in weights], object)


def stack(ws: Workspace, parts: list[Factors], size: int) -> Factors:
    """A copy of all the parts' columns, which are of this size."""
    count = sum(len(part.columns) for part in parts)
    columns, weights, start = ws.zeros(count, size), ws.zeros(count), 0
    for part in parts:
        columns[start : start + len(part.columns)] = part.columns
        for k in ws.span(len(part.columns)):
            weights[start + k] = part.weights[k]
        start += len(part.columns)
    return Factors(columns, weights)
