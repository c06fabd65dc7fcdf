"""The Kalman filter, extended to nonlinear models by exact Jacobians."""

from dataclasses import dataclass

import numpy as np

from ..errors import ModelError
from ..linalg.conditional import Conditional
from ..linalg.factors import Factors
from ..tracing.linearization import GaussianFunction
from .gaussian import GaussianMethod


@dataclass(frozen=True)
class Extended(GaussianMethod):
    """The exact Kalman filter on a linear model, and otherwise the extended one.

    By default the filter solves its recent readings again wherever one linearisation fails, and the smoother finds the
    most probable path. `iterations=1` is the textbook filter and smoother. A larger number caps the steps that each
    update takes, and the smoother's passes.

    >>> model = km.Model(km.Gaussian(1, std=1), None, lambda x: km.Gaussian(x**2, std=0.01))
    >>> [km.filter(model, [4], method=km.Extended(iterations=k)).mean.round(2) for k in (1, None)]
    [array([2.5]), array([2.])]
    """

    iterations: int | None = None

    def __post_init__(self) -> None:
        count = self.iterations
        if count is not None and not (isinstance(count, int | np.integer) and 1 <= count <= 1000):
            raise ModelError(f"iterations must be a whole number from 1 to 1000, not {count!r}")

    @property
    def is_first_order(self) -> bool:
        return self.iterations in (None, 1)

    def approximate(self, function: GaussianFunction, mean: np.ndarray, belief: Factors) -> Conditional:
        return function.linearize(mean, belief)
