"""A run's beliefs one row at a time. Most callers read only the moments, so factoring waits until it is needed."""

import math
from functools import cached_property
from typing import Any

import numpy as np

from ...engine.estimate import Estimate, gaussian_of
from ...model.gaussian import Gaussian
from ...model.space import Space
from ...model.spread import Spread


class RowGaussian(Gaussian):
    def __init__(self, space: Space, mean: np.ndarray, cov: np.ndarray) -> None:
        self.space, self.centre, self._cov = space, mean.copy(), cov.copy()

    @cached_property
    def spread(self) -> Spread:  # type: ignore[override]
        return gaussian_of(self.space, self.centre, self._cov).spread

    @property
    def cov(self) -> np.ndarray:
        return self._cov.copy()

    @property
    def var(self) -> Any:
        return self._cov[0, 0] if self.space.scalar else self._cov.diagonal().copy()


class GaussianEstimate(Estimate):
    def belief(self, series: int, row: int) -> Gaussian:
        cov = self.cov[series, row]
        return (RowGaussian if math.isfinite(cov.trace()) else gaussian_of)(self.space, self.mean[series, row], cov)
