"""A sensor's density inside a program, as the Gaussian reading that has its slope and curvature at some state."""

from __future__ import annotations

import copy
import math
from functools import reduce
from typing import NamedTuple

import numpy as np

from ..compiler.graph import Value, both, call, divide, either, is_zero, maximum, negate, select, total
from ..linalg.factors import Factors, merge
from ..linalg.workspace import Matrix
from ..model.space import Space, flatten
from .linearization import GaussianFunction
from .signals import Expansion

MOST_GAIN = 1e6  # in log density, that a step along a slope with no curvature may promise
LEAST = 1e-200  # a curvature or a variance with which a component says nothing


class PseudoReading(NamedTuple):
    """Independent components, each `errors` from what is expected. One that says nothing has an error of NaN."""

    errors: np.ndarray
    variances: np.ndarray
    jacobian: Matrix  # by columns
    log_density: Value  # NaN unless it and its slopes are finite

    @property
    def space(self) -> Space:
        return flatten(np.zeros(len(self.errors)))[0]

    @property
    def present(self) -> list[Value]:
        return [error == error for error in self.errors]

    def log_volume(self) -> Value:
        """Its own -2 log density where it has no error."""
        pairs = zip(self.present, self.variances, strict=True)
        return total(select(here, call("log", 2 * math.pi * variance), 0.0) for here, variance in pairs)

    def squared_length(self, errors: np.ndarray) -> Value:
        parts = zip(self.present, errors, self.variances, strict=True)
        return total(select(here, error * divide(error, variance), 0.0) for here, error, variance in parts)


class DensityFunction(GaussianFunction):
    """One that `laplace.Laplace` has read, at one reading: its evaluator's `extras`."""

    def _expansion(self, x: np.ndarray) -> Expansion:
        return Expansion(*self._arrays(x)[5:-1])

    def log_density(self, x: np.ndarray) -> Value:
        return self._expansion(x).log_density[0]

    def misfit(self, x: np.ndarray) -> Value:
        """The counterpart of a sum of squared errors in deviations, or zero if the distribution has none."""
        return self._arrays(x)[4][0]

    def is_of_counts(self, x: np.ndarray) -> bool:
        """Or of a mixture, which has its own update. Only those have a misfit."""
        return not is_zero(self.misfit(x))

    def pseudo_reading(self, x: np.ndarray, belief: Factors, for_step: bool = False) -> PseudoReading:
        """Negative curvature counts as none. `for_step` its size is used, which keeps a step from a far tail short.

        Where the density fails, the reading is that each signal is one, at which the usual links all work.
        """
        ws, found = self.ws, self._expansion(x)
        if found.signals is None:
            return self._by_moments(x, belief)
        value, size = found.log_density[0], len(found.signals)
        works = abs(value + total(found.scores) + total(found.curvatures)) < math.inf
        scores, curvatures, columns = _decoupled(found, works, ws.cancelled)
        errors, variances = np.empty(size, object), np.empty(size, object)
        for i, (score, curvature) in enumerate(zip(scores, curvatures, strict=True)):
            floor = score * divide(score, MOST_GAIN + 10 * abs(value))
            precision = maximum(abs(curvature) if for_step else curvature, floor)
            variances[i] = select(works, select(precision > LEAST, divide(1.0, precision), 1.0), ws.epsilon)
            errors[i] = select(works, select(precision > LEAST, score * variances[i], math.nan), 1 - found.signals[i])
        jacobian = ws.given(self._signals(size).jacobian(x, belief))
        if columns:
            jacobian = ws.copy(jacobian)
            for j in ws.span(len(jacobian)):
                for (later, i), share in columns.items():
                    jacobian[j, i] += share * jacobian[j, later]
        return PseudoReading(errors, variances, jacobian, select(works, value, math.nan))

    def _signals(self, size: int) -> GaussianFunction:
        bound = copy.copy(self.bound)
        bound.traced = part = self.traced.renumbered(self.traced.name, [])
        part.arrays, part.space = (Expansion(*part.arrays[5:-1]).signals,), flatten(np.zeros(size))[0]
        return GaussianFunction(self.ws, bound, self.arguments)

    def _by_moments(self, x: np.ndarray, belief: Factors) -> PseudoReading:
        """For counts, the mean and the variance give the exact score, and Fisher's information."""
        (means, variances, *_), value = self._arrays(x), self.log_density(x)
        parts = zip(self.bound.extras, means, variances, strict=True)
        errors = np.array([select(variance > LEAST, count - mean, math.nan) for count, mean, variance in parts], object)
        jacobian = self.ws.given(self.jacobian(x, belief))
        return PseudoReading(errors, variances, jacobian, select(abs(value) < math.inf, value, math.nan))


def _decoupled(
    found: Expansion, works: Value, rounding: float
) -> tuple[list[Value], list[Value], dict[tuple[int, int], Value]]:
    """The scores and curvatures of independent mixtures of the signals, and each later signal's share in each mixture.

    Coupled signals whose Hessian is indefinite, as a middle's and a spread's always is, are taken one at a time.
    """
    scores, pivots = list(found.scores), list(found.curvatures)
    if found.couplings is None:
        return scores, pivots, {}
    rest, size, columns = found.couplings.copy(), len(scores), {}
    groups, is_definite = list(range(size)), []
    merge(groups, [place for place, x in np.ndenumerate(rest) if not is_zero(x)])
    for i in range(size):
        is_void = abs(pivots[i]) <= 100 * rounding * abs(found.curvatures[i])
        is_definite.append(either(is_void, pivots[i] > 0))
        later = [j for j in range(i + 1, size) if not is_zero(rest[j, i])]
        for j in later:
            columns[j, i] = share = select(is_void, 0.0, divide(rest[j, i], pivots[i]))
            scores[j] = scores[j] - share * scores[i]
            pivots[j] = pivots[j] - share * rest[j, i]
            for k in filter(j.__gt__, later):
                rest[j, k] = rest[j, k] - share * rest[k, i]
        pivots[i] = select(is_void, 0.0, pivots[i])
        is_spent = both(is_void, negate(abs(scores[i]) > 100 * rounding * abs(found.scores[i])))
        scores[i] = select(is_spent, 0.0, scores[i])
    holds = {
        g: reduce(both, [x for x, own in zip(is_definite, groups, strict=True) if own == g], works) for g in groups
    }
    return (
        [select(holds[g], *pair) for g, *pair in zip(groups, scores, found.scores, strict=True)],
        [select(holds[g], *pair) for g, *pair in zip(groups, pivots, found.curvatures, strict=True)],
        {(j, i): select(holds[groups[i]], share, 0.0) for (j, i), share in columns.items()},
    )
