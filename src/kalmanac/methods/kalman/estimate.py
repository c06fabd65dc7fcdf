"""A run's beliefs. Most callers read only some moments, so the rest is worked out when it is needed."""

from __future__ import annotations

import math
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from ...compiler import memory
from ...engine.estimate import Estimate, gaussian_of
from ...errors import DataError
from ...model.gaussian import Gaussian
from ...model.space import Space
from ...model.spread import Spread

BATCH_ROOM = 32 << 20  # bytes of the covariances of chosen rows, which one run forms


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


def _belief(space: Space, mean: np.ndarray, cov: np.ndarray) -> Gaussian:
    return (RowGaussian if math.isfinite(cov.trace()) else gaussian_of)(space, mean, cov)


class GaussianEstimate(Estimate):
    def belief(self, series: int, row: int) -> Gaussian:
        return _belief(self.space, self.mean[series, row], self.cov[series, row])


class Rerun(Protocol):
    """Runs again, for covariances that were not kept."""

    def of_components(self, errors: np.ndarray) -> np.ndarray:
        """Those of k error components at every row, (S, T, k, k)."""

    def of_rows(self, rows: np.ndarray, batch: int) -> np.ndarray:
        """The whole of each at up to `batch` rows of each series, (S, K), as (S, K, n, n)."""


class LargeEstimate(Estimate):
    """It keeps means and variances. `rows`, (S, T), are those of the run that it shows, if not all."""

    def __init__(
        self, space: Space, rerun: Rerun, var: np.ndarray, rows: np.ndarray | None = None, **parts: Any
    ) -> None:
        super().__init__(space, cov=None, **parts)
        self.rerun, self.var, self.rows = rerun, var, rows
        self.batch = max(1, BATCH_ROOM // (8 * len(var) * space.dims**2))
        self._nearby: tuple[int, np.ndarray] | None = None  # the batch of rows last asked for, and its covariances
        self._last_block: tuple[np.ndarray, np.ndarray] | None = None  # the same for components

    def __getstate__(self) -> dict[str, Any]:
        return {name: x for name, x in vars(self).items() if name != "cov"} | {"_nearby": None, "_last_block": None}

    @cached_property
    def cov(self) -> np.ndarray:
        return self.block(np.arange(self.space.dims))

    def block(self, errors: slice | np.ndarray) -> np.ndarray:
        if "cov" in vars(self):
            return super().block(errors)
        chosen, (count, rows, _) = np.arange(self.space.dims)[errors], self.var.shape
        if (size := 8 * count * rows * len(chosen) ** 2) > memory.MACHINE // 2:
            raise DataError(
                f"the covariances of {len(chosen)} components at {count * rows:,} rows would take {size / 1e9:.3g} GB, "
                f"and this machine has {memory.MACHINE / 1e9:.3g}: use std, one row's path[k].cov, "
                'a small field\'s path["name"].cov, or path.at(times).cov'
            )
        if self.rows is None:
            if (last := self._last_block) is None or not np.array_equal(last[0], chosen):
                last = self._last_block = chosen, self.rerun.of_components(chosen)
            return last[1]
        found = np.empty((count, rows, len(chosen), len(chosen)))
        for low in range(0, rows, self.batch):
            found[:, low : low + self.batch] = self._batch_from(low)[..., chosen[:, None], chosen]
        return found

    def _batch_from(self, low: int) -> np.ndarray:
        count, rows, _ = self.var.shape
        wanted = np.arange(low, min(low + self.batch, rows))
        wanted = np.broadcast_to(wanted, (count, len(wanted))) if self.rows is None else self.rows[:, wanted]
        return self.rerun.of_rows(wanted, self.batch)

    def belief(self, series: int, row: int) -> Gaussian:
        if "cov" in vars(self):
            return _belief(self.space, self.mean[series, row], self.cov[series, row])
        low = row - row % self.batch
        if (nearby := self._nearby) is None or nearby[0] != low:
            nearby = self._nearby = low, self._batch_from(low)
        return _belief(self.space, self.mean[series, row], nearby[1][series, row - low])

    def at_rows(self, rows: np.ndarray) -> Estimate:
        index = np.arange(len(self.mean))[:, None], rows
        parts = {name: x[index] for name, x in self.extras.items()} | {"mean": self.mean[index], "loglik": self.loglik}
        own = np.broadcast_to(rows, (len(self.mean), rows.shape[1])) if self.rows is None else self.rows[index]
        return LargeEstimate(self.space, self.rerun, self.var[index], own, **parts)
