"""What a run gives: a belief at each row of each series."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np

from ..model.gaussian import Gaussian, central_interval
from ..model.space import Space
from ..model.spread import Spread, spread_of


class Estimate:
    """A belief at each row of each series: `mean` is (S, T, size) and `cov` (S, T, dims, dims).

    The defaults treat each as Gaussian. `extras` are further (S, T, ...) arrays that a trajectory shows by name, and
    `final` is whatever the method needs to go on from the last row. A `loglik` that is dear may be a function.
    """

    def __init__(self, space: Space, mean: np.ndarray, cov: Any, loglik: Any = None, final: Any = None, **extras: Any):
        self.space, self.mean, self._loglik, self.final, self.extras = space, mean, loglik, final, extras
        if cov is not None:
            self.cov = cov

    @property
    def loglik(self) -> Any:
        if callable(self._loglik):
            self._loglik = self._loglik()
        return self._loglik

    def share_loglik(self, other: Estimate) -> None:
        """Take another's, without asking for it yet."""
        self._loglik = other._loglik

    @cached_property
    def cov(self) -> np.ndarray:
        """A subclass that passes no `cov` computes it here, on demand."""
        raise NotImplementedError

    @cached_property
    def var(self) -> np.ndarray:
        return np.diagonal(self.cov, axis1=-2, axis2=-1).copy()

    def block(self, errors: slice | np.ndarray) -> np.ndarray:
        """The covariance of k error components, (S, T, k, k), which a large estimate forms without the rest."""
        return self.cov[..., errors, :][..., errors]

    def belief(self, series: int, row: int) -> Any:
        return gaussian_of(self.space, self.mean[series, row], self.cov[series, row])

    def interval(self, p: float) -> tuple[np.ndarray, np.ndarray]:
        return central_interval(self.space, self.mean, np.sqrt(self.var), p)

    def at_rows(self, rows: np.ndarray) -> Estimate:
        """Only these rows, (S or 1, K)."""
        index = np.arange(len(self.mean))[:, None], rows
        extras = {name: x[index] for name, x in self.extras.items()}
        return Estimate(self.space, self.mean[index], self.cov[index], self._loglik, **extras)


def gaussian_of(space: Space, mean: np.ndarray, cov: np.ndarray) -> Gaussian:
    """A belief from its moments. What is still unknown is taken to be unknown on its own."""
    unknown = np.isinf(cov.diagonal())
    if unknown.any():
        cov = np.where(unknown | unknown[:, None], np.diag(cov.diagonal()), cov)
    spread = Spread(cov[0].copy()) if space.dims == 1 else spread_of(space.dims, cov=cov)
    return Gaussian.of(space, mean.copy(), spread)
