"""A function with Gaussian moments, inside a program: its mean, its slopes, and its noise in factored form."""

from __future__ import annotations

import copy
import math
from typing import Any

import numpy as np

from ..compiler.graph import Node, Value, ancestors, both, is_zero, maximum, nonzero, select
from ..linalg.conditional import Conditional
from ..linalg.factors import Factors, apply, decompose, merge, product
from ..linalg.looped import Looped
from ..linalg.workspace import Matrix, Workspace
from .evaluator import Evaluator
from .expression import Expression, Table
from .flowing import FlowMoments
from .restriction import leading, restricted

_LEAST = 1e-305  # added to a variance that cannot be zero, in case it underflows. Nothing else can feel it
FEWEST_SKIPPED = 24  # states, among which it pays to look for those that a function does not touch

Noise = tuple[Factors, tuple[Factors, ...]]  # as a `Conditional` holds it


class GaussianFunction:
    """A motion, a sensor or a constraint at one row."""

    def __init__(self, ws: Workspace, bound: Evaluator, arguments: dict[str, Any]) -> None:
        self.ws, self.bound, self.arguments, self.traced = ws, bound, arguments, bound.traced
        table = bound.traced.matrix
        self.matrix = ws.given(bound.constants[table]) if table else None
        self._integrated: FlowMoments | None = None
        self._evaluated: tuple[np.ndarray, list[Any]] | None = None

    def restricted(self, dims: int) -> GaussianFunction:
        """A motion's leading components alone, if the others are static."""
        if dims == self.traced.space.dims:
            return self
        bound = copy.copy(self.bound)
        bound.traced = restricted(self.traced, dims)
        return GaussianFunction(self.ws, bound, self.arguments)

    def _arrays(self, x: np.ndarray) -> list[Any]:
        """The last are kept, so that a function that runs as Python is called once for all of its moments."""
        if self._evaluated is None or self._evaluated[0] is not x:
            self._evaluated = x, self.bound(x, self.arguments)
        return self._evaluated[1]

    def df(self, x: np.ndarray) -> Value | None:
        """The degrees of freedom, if the noise is Student's t."""
        return None if self.traced.flows or self.traced.arrays[-1] is None else self._arrays(x)[-1][0]

    def flow_moments(self, x: np.ndarray) -> FlowMoments:
        """One loop over a flow's substeps gives the value, the noise and the Jacobian at x."""
        if self._integrated is None or not self._integrated.serves(x):
            self._integrated = FlowMoments(self.ws, self.bound, x, self.arguments)
        return self._integrated

    def mean(self, x: np.ndarray, repeats: int = 1) -> np.ndarray:
        """The value alone, which is wanted so many times a step."""
        if self._integrated and self._integrated.serves(x):
            return self._integrated.mean
        if self.traced.flows:
            return FlowMoments(self.ws, self.bound, x, self.arguments, mean_only=True).mean
        return self._complete(self.ws.computed(self.bound(x, self.arguments)[0], repeats), x)

    def independent_moments(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean without the `matrix`'s part, and the variances, unchecked, if the noise is no more than those."""
        mean, variances, *_ = self._arrays(x)
        return mean, variances

    def _complete(self, mean: np.ndarray, x: np.ndarray) -> np.ndarray:
        return mean if self.matrix is None else mean + apply(self.ws, self.matrix, x)

    def jacobian(self, x: np.ndarray, belief: Factors) -> Matrix:
        if self.matrix is not None:
            return self.matrix
        if self.traced.flows:
            return self.flow_moments(x).jacobian()
        if self.traced.opaque:
            arrays, slopes = self.bound.differenced(x, self.arguments, self.ws.values(belief.weights))
            if self._evaluated is None or self._evaluated[0] is not x:
                self._evaluated = x, arrays
            return slopes
        if isinstance(self.ws, Looped) and (lookups := self.bound.lookups()):
            return self.bound.scattered_slopes(self.ws, x, self.arguments, lookups)
        if isinstance(self.ws, Looped) and self.bound.is_dense:
            return self.bound.looped_slopes(self.ws, x, self.arguments)
        return self.bound.slopes(x, self.arguments)

    def linearize(self, x: np.ndarray, belief: Factors) -> Conditional:
        """To first order in z, function(x ⊞ U z). The point x need not be the belief's mean."""
        slopes = self.slopes(self.ws.given(self.jacobian(x, belief)), belief)
        return self.at(x)._replace(slopes=slopes)

    def slopes(self, jacobian: Matrix, belief: Factors) -> Matrix:
        """On z, from those on x."""
        is_narrow = self.matrix is None and len(jacobian) >= max(FEWEST_SKIPPED, 4 * jacobian.shape[1])
        slopes = product(self.ws, jacobian, belief.columns, sparse=is_narrow)
        if self.ws.unknown:
            _drop_rounded_zeros(self.ws, slopes, belief.weights)
        return slopes

    def at(self, x: np.ndarray) -> Conditional:
        """The value at x, with no slopes."""
        if self.traced.flows:
            moments = self.flow_moments(x)
            return Conditional(moments.mean, None, moments.noise())
        mean, *rest = self._arrays(x)
        if not rest:
            return Conditional(mean, None, Factors(None, np.zeros(0)))
        weights, columns, matrix, *_ = rest
        noise, extra = self._sort(columns, self._guarded(weights, x)) if matrix is None else self._factor(matrix)
        return Conditional(self._complete(self.ws.computed(mean), x), None, noise, extra)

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
            return Factors(None, weights), ()
        pivots = np.full(n, 0.0, object)
        if isinstance(columns, Table):
            given = ws.given(self.bound.constants[columns])
            if columns.triangle:
                return Factors(given, weights), ()
            return Factors(None, pivots), (Factors(given, ws.given(weights)),)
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
        extra = (Factors(ws.given(columns[rest]), ws.given(weights[rest])),) if rest else ()
        return Factors(None if diagonal else ws.given(triangle), pivots), extra

    def _factor(self, cov: Any) -> Noise:
        """A covariance known only at run time, one independent block at a time."""
        cov = self.bound.constants[cov].read() if isinstance(cov, Table) else cov
        ws, n, groups = self.ws, len(cov), list(range(len(cov)))
        merge(groups, [place for place, x in np.ndenumerate(cov) if not is_zero(x)])
        if ws.looped and len(set(groups)) == 1:
            (columns, weights), valid = decompose(ws, ws.given(cov))
            checked = ws.given(ws.values(weights) + select(valid, 0.0, math.nan))
            return Factors(None, np.full(n, 0.0, object)), (Factors(columns, checked),)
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


def static_components(motion: Expression) -> list[bool]:
    """Whether a motion leaves each error component exactly as it is, whatever its numbers and arguments are."""
    if motion.opaque or motion.flows or motion.matrix or Table in map(type, motion.arrays):
        return [False] * motion.space.dims
    mean, weights, columns, cov, _ = motion.arrays
    if cov is not None:
        noisy = [not all(map(is_zero, [*row, *column])) for row, column in zip(cov, cov.T, strict=True)]
    elif columns is None:
        noisy = [not is_zero(weight) for weight in weights]
    else:
        noisy = [not all(map(is_zero, row)) for row in columns[[not is_zero(weight) for weight in weights]].T]
    same = [after is before for after, before in zip(mean, motion.state, strict=True)]
    return [not noise and all(same[i] for i in span) for noise, span in zip(noisy, motion.space.sources(), strict=True)]


def moving_dims(motion: Expression) -> int:
    """How many leading error components hold all that move."""
    last = max((i for i, is_static in enumerate(static_components(motion)) if not is_static), default=0)
    return leading(motion.space, last + 1).dims


def touched_dims(motion: Expression) -> int:
    """How many leading error components hold all that move, and all that those depend on."""
    if (moving := moving_dims(motion)) == motion.space.dims:
        return moving
    outputs = [x for array in restricted(motion, moving).arrays if array is not None for x in array.flat]
    read, sources = motion.coordinates_read(outputs), enumerate(motion.space.sources(), 1)
    return max([moving, *(dims for dims, span in sources if not read.isdisjoint(span))])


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
