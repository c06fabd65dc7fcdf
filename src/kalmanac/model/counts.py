"""Distributions of counts. The components of a vector of them are independent."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ..compiler.graph import Node, Value, both, call, divide, minimum, select, total
from ..errors import ModelError
from ..linalg.stirling import stirling_error
from .distribution import Distribution, Randomness
from .gaussian import describe
from .space import flatten, numbers
from .spread import Spread

COUNTS_REMEDY = (
    "Or else the count is impossible: negative, not whole, more than its trials, or of a rate that is not positive"
)
_FEW = 10.0  # a mean below which a count is drawn by inversion, and from which by rejection
_TERMS = 40  # of the inversion. What lies beyond has a chance below 1e-12
_TRIES = 12  # of the rejection sampler, which accepts over 70%


class Counts(Distribution):
    """A subclass describes one component, given its `parameters`."""

    centre: np.ndarray
    spread: Spread
    parameters: tuple[np.ndarray, ...]

    def _shortfall(self, count: Value, *parameters: Value) -> Value:
        """How far the log probability is below its `_peak`. Kept apart, large counts keep their digits."""
        raise NotImplementedError

    def _peak(self, count: Value, *parameters: Value) -> Value:
        """The log probability of a count under the parameters that suit it best."""
        raise NotImplementedError

    def _draw(self, random: Randomness, *parameters: Value) -> Value:
        raise NotImplementedError

    def _log_mass(self, count: Value, *parameters: Value) -> Value:
        mass = self._peak(count, *parameters) - self._shortfall(count, *parameters)
        return select(both(count >= 0, count == call("floor", count)), mass, -math.inf)

    def _components(self) -> Iterator[tuple[Value, ...]]:
        return zip(*self.parameters, strict=True)

    def _summed(self, term: Callable[..., Value], x: np.ndarray) -> Value:
        pairs = zip(x, self._components(), strict=True)
        with np.errstate(all="ignore"):
            return total(select(count == count, term(count, *own), 0.0) for count, own in pairs)

    def log_density(self, x: np.ndarray) -> Value:
        return self._summed(self._log_mass, x)

    def deviance(self, x: np.ndarray) -> Value:
        """The counterpart of a sum of squared errors in standard deviations."""
        return 2 * self._summed(self._shortfall, x)

    def draw(self, random: Randomness) -> Value:
        with np.errstate(all="ignore"):
            return np.array([self._draw(random, *own) for own in self._components()])

    @property
    def mean(self) -> Any:
        return self.space.report(self.centre)

    @property
    def std(self) -> Any:
        stds = np.sqrt(self.spread.weights)
        return stds[0] if self.space.scalar else stds


class Poisson(Counts):
    """A count of events, of which `rate` are expected. With a vector of rates, a reading is a count for each.

    >>> model = km.Model(km.Gaussian(0, std=np.inf), None, lambda x: km.Poisson(np.exp(x)))
    >>> np.exp(km.smooth(model, [3, 0, 5, 4]).mean[-1]).round(2)
    np.float64(3.0)
    """

    def __init__(self, rate: object) -> None:
        self.space, self.centre = flatten(rate)
        _require(self.centre, lambda x: x >= 0, "a Poisson rate cannot be negative: model its logarithm, with np.exp")
        self.parameters, self.spread = (self.centre,), Spread(self.centre)

    def _shortfall(self, count: Value, *parameters: Value) -> Value:
        (rate,) = parameters
        return select(rate < 0, math.inf, _divergence(count, rate))

    def _peak(self, count: Value, *parameters: Value) -> Value:
        return -_factorial_excess(count)

    def _draw(self, random: Randomness, *parameters: Value) -> Value:
        (rate,) = parameters
        few = _by_inversion(random, call("exp", -rate), lambda k: rate * (1 / (k + 1)))
        b = 0.931 + 2.53 * call("sqrt", rate)
        height = call("log", 1.1239 + divide(1.1328, b - 3.4))
        many = _by_rejection(random, 0.02483 * b - 0.059, b, rate + 0.43, lambda k: self._log_mass(k, rate) - height)
        return select(rate >= 0, select(rate < _FEW, few, many), math.nan)

    def __repr__(self) -> str:
        return f"Poisson({describe(self.space.present(self.centre))})"


class Binomial(Counts):
    """The successes in so many `trials`, each with probability `p`. Either may be a vector.

    >>> km.Binomial(4, 0.5).pdf([0, 2]).round(4)
    array([0.0625, 0.375 ])
    """

    def __init__(self, trials: object, p: object) -> None:
        counts, (space, chances) = numbers(trials, "trials"), flatten(p)
        if counts.ndim > 1 or len({counts.size, chances.size} - {1}) > 1:
            raise ModelError(f"trials has shape {counts.shape} and p has {chances.size} entries: give one, or as many")
        self.space = flatten(np.zeros(counts.size))[0] if counts.ndim and counts.size >= chances.size else space
        counts, chances = (np.array(x) for x in np.broadcast_arrays(counts.reshape(-1), chances))
        _require(counts, lambda x: x >= 0 and x % 1 == 0, "trials must be a whole number from 0")
        _require(chances, lambda x: 0 <= x <= 1, "p must be from 0 to 1: model its logit x, with 1 / (1 + np.exp(-x))")
        self.parameters, self.centre = (counts, chances), counts * chances
        self.spread = Spread(self.centre * (1 - chances))

    def _shortfall(self, count: Value, *parameters: Value) -> Value:
        trials, p = parameters
        gap = _divergence(count, trials * p) + _divergence(trials - count, trials * (1 - p))
        return select(both(_is_valid(trials, p), count <= trials), gap, math.inf)

    def _peak(self, count: Value, *parameters: Value) -> Value:
        trials = parameters[0]
        return _factorial_excess(trials) - _factorial_excess(count) - _factorial_excess(abs(trials - count))

    def _draw(self, random: Randomness, *parameters: Value) -> Value:
        trials, p = parameters
        rare = minimum(p, 1 - p)
        mean, odds = trials * rare, divide(rare, 1 - rare)
        none = call("exp", trials * call("log1p", -rare))
        few = minimum(_by_inversion(random, none, lambda k: (trials - k) * odds * (1 / (k + 1))), trials)
        std = call("sqrt", mean * (1 - rare))
        b, top = 1.15 + 2.53 * std, self._log_mass(call("floor", mean + rare), trials, rare)
        a, height = 0.0248 * b + 0.01 * rare - 0.0873, top + call("log", (2.83 + 5.1 / b) * std)
        many = _by_rejection(random, a, b, mean + 0.5, lambda k: self._log_mass(k, trials, rare) - height)
        count = select(mean < _FEW, few, many)
        return select(_is_valid(trials, p), select(p > 0.5, trials - count, count), math.nan)

    def __repr__(self) -> str:
        trials, p = (describe(self.space.present(x)) for x in self.parameters)
        return f"Binomial({trials}, {p})"


def _require(values: np.ndarray, holds: Callable[[float], bool], message: str) -> None:
    for x in values.tolist():
        if type(x) is not Node and x == x and not holds(x):
            raise ModelError(f"{message} (it is {x:g})")


def _is_valid(trials: Value, p: Value) -> Value:
    return both(both(p >= 0, p <= 1), both(trials >= 0, trials == call("floor", trials)))


def _divergence(count: Value, mean: Value) -> Value:
    """count · log(count / mean) + mean - count."""
    return (mean - count) - select(count > 0, count * call("log", divide(mean, count)), 0.0)


def _factorial_excess(k: Value) -> Value:
    """log k! - (k log k - k)."""
    return select(k > 0, 0.5 * (call("log", k) + math.log(2 * math.pi)) + stirling_error(k), 0.0)


def _by_inversion(random: Randomness, first: Value, ratio: Callable[[int], Value]) -> Value:
    """From the probability of zero, and the ratio of that of k + 1 to that of k."""
    left, mass, steps = random.uniform(), first, []
    for k in range(_TERMS):
        left, mass = left - mass, mass * ratio(k)
        steps.append(select(left > 0, 1.0, 0.0))
    return total(steps)


def _by_rejection(random: Randomness, a: Value, b: Value, centre: Value, log_mass: Callable[[Value], Value]) -> Value:
    """Hörmann's transformed rejection. `log_mass` is relative to the height of his hat."""
    count = call("floor", centre)
    for _ in range(_TRIES):
        u = random.uniform() - 0.5
        inverse = divide(1.0, 0.5 - abs(u))
        k = call("floor", (2 * a * inverse + b) * u + centre)
        count = select(call("log", divide(random.uniform(), a * inverse * inverse + b)) <= log_mass(k), k, count)
    return count
