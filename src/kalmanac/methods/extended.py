"""The Kalman filter, extended to nonlinear models by exact Jacobians."""

from dataclasses import dataclass

import numpy as np

from ..errors import ModelError
from ..linalg.conditional import Conditional
from ..linalg.factors import Factors
from ..tracing.linearization import GaussianFunction
from .kalman.method import GaussianMethod


@dataclass(frozen=True)
class Extended(GaussianMethod):
    """The exact Kalman filter on a linear model, and otherwise the extended one.

    With more `iterations`, each update linearises the sensor again at its last estimate, which suits a sharp
    sensor and a vague prediction.

    >>> model = km.Model(km.Gaussian(1, std=1), None, lambda x: km.Gaussian(x**2, std=0.01))
    >>> [km.filter(model, [4], method=km.Extended(iterations=k)).mean.round(2) for k in (1, 5)]
    [array([2.5]), array([2.])]
    """

    iterations: int = 1

    def __post_init__(self) -> None:
        if not isinstance(self.iterations, int | np.integer) or not 1 <= self.iterations <= 1000:
            raise ModelError(f"iterations must be a whole number from 1 to 1000, not {self.iterations!r}")

    def approximate(self, function: GaussianFunction, mean: np.ndarray, belief: Factors) -> Conditional:
        return function.linearize(mean, belief)
