"""A weighted choice among distributions."""

import math
from collections.abc import Iterator, Sequence
from functools import reduce

import numpy as np
from numpy.typing import ArrayLike

from ..compiler.graph import Value, call, count_true, maximum, select, total
from ..errors import ModelError
from .distribution import Distribution, Randomness
from .gaussian import Gaussian, presence
from .spread import per_component
from .student import StudentT
from .uniform import Uniform


class Mixture(Distribution):
    """One of the `components`, chosen with chances in proportion to `weights`; by default, equal ones.

    >>> echo_or_clutter = km.Mixture([km.Gaussian(4, std=0.1), km.Uniform(0, 10)], [0.9, 0.1])
    """

    def __init__(self, components: Sequence[Distribution], weights: ArrayLike | None = None) -> None:
        self.components = tuple(components)
        if not self.components or not all(isinstance(each, Distribution) for each in self.components):
            raise ModelError("Mixture needs a list of distributions")
        spaces = [each.space for each in self.components]
        if len({(space.size, space.dims) for space in spaces}) > 1:
            raise ModelError("a Mixture's components must all be of one size")
        self.space = next((space for space in spaces if not space.euclidean), spaces[0])
        weights = per_component(1.0 if weights is None else weights, len(spaces), "weights")
        if weights.dtype == float and not 0 < weights.sum() < math.inf:
            raise ModelError("a Mixture's weights must be finite, and not all zero")
        self.weights = weights / total(weights)

    def log_density(self, x: np.ndarray) -> Value:
        terms = [call("log", w) + each.log_density(x) for w, each in zip(self.weights, self.components, strict=True)]
        peak = maximum(reduce(maximum, terms), -1e300)
        return peak + call("log", total(call("exp", term - peak) for term in terms))

    def deviance(self, x: np.ndarray) -> Value:
        """Twice the fall of the log density from its tallest component's, scaled to average about one for each number.

        A fit that takes too many readings for wild ones shows in it. It is zero if a component has no known peak.
        """
        heights = []
        for weight, each in zip(self.weights, self.components, strict=True):
            if not isinstance(each, Gaussian | StudentT | Uniform):
                return 0.0
            middle = np.array([select(y == y, own, y) for y, own in zip(x, each.centre, strict=True)])
            heights.append(call("log", weight) + each.log_density(middle))
        peak, count = reduce(maximum, heights), count_true(presence(self.space, x))
        usual = total(select(w > 0, w * 2 * (peak - h), 0.0) for w, h in zip(self.weights, heights, strict=True))
        return maximum(2 * (peak - self.log_density(x)), 0.0) * count / (maximum(count, 1.0) + usual)

    def draw(self, random: Randomness) -> Value:
        choice, chosen, passed = random.uniform(), list(self.components[0].draw(random)), self.weights[0]
        for weight, each in zip(self.weights[1:], self.components[1:], strict=True):
            chosen = [select(choice > passed, new, old) for new, old in zip(each.draw(random), chosen, strict=True)]
            passed = passed + weight
        return np.array(chosen)

    def __repr__(self) -> str:
        return f"Mixture({list(self.components)}, {self.weights.round(4).tolist()})"


def leaves(distribution: Distribution, weight: Value = 1.0) -> Iterator[tuple[Value, Distribution]]:
    """The components of a mixture of mixtures, with their weights."""
    if isinstance(distribution, Mixture):
        for share, component in zip(distribution.weights, distribution.components, strict=True):
            yield from leaves(component, weight * share)
    else:
        yield weight, distribution
