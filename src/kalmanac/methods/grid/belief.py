"""A belief held as a probability in each cell."""

from __future__ import annotations

import itertools
from functools import cached_property
from typing import Any

import numpy as np

from ...compiler.graph import Value
from ...errors import ModelError
from ...model.distribution import Distribution, Randomness, probability
from ...model.gaussian import describe
from ...model.manifold import wrap
from ...model.space import Space
from .lattice import TURN, Axis, Lattice, along, marginal
from .logs import exp, log_sum


class Histogram(Distribution):
    """A belief on a grid. `density` has one axis for each of `axes`, and `mode` is the centre where it is highest.

    Moments take each cell's probability to be at its centre. `pdf`, `interval` and `sample` spread it over the cell.
    """

    def __init__(self, space: Space, lattice: Lattice, log_mass: np.ndarray) -> None:
        self.space, self.lattice, self.log_mass = space, lattice, log_mass

    @property
    def axes(self) -> tuple[np.ndarray, ...]:
        """The cell centres, as they were given."""
        return tuple(axis.given for axis in self.lattice.axes)

    @property
    def density(self) -> np.ndarray:
        """Probability per unit of volume. In two dimensions, `density[i, j]` is at `axes[0][i]`, `axes[1][j]`."""
        return np.pad(self._mass / self.lattice.volumes, [(0, int(axis.closed)) for axis in self.lattice.axes], "wrap")

    @property
    def mode(self) -> Any:
        return self.space.report(self.lattice.points[np.argmax(self.log_mass - np.log(self.lattice.volumes))])

    @property
    def _mass(self) -> np.ndarray:
        return exp(self.log_mass)

    @cached_property
    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        """The flat mean and the covariance. An angle's mean is the circular one."""
        mass, dims = self._mass, self.lattice.dims
        mean, cov, errors = np.empty(dims), np.empty((dims, dims)), []
        for i, axis in enumerate(self.lattice.axes):
            shares, x = marginal(mass, i), axis.centres
            mean[i] = wrap(np.arctan2(shares @ np.sin(x), shares @ np.cos(x))) if axis.angle else shares @ x
            errors.append(wrap(x - mean[i]) if axis.angle else x - mean[i])
            cov[i, i] = shares @ errors[i] ** 2
        for i, j in itertools.combinations(range(dims), 2):
            cov[i, j] = cov[j, i] = errors[i] @ np.einsum("ij,j", marginal(mass, i, j) if dims > 2 else mass, errors[j])
        return mean, cov

    @property
    def centre(self) -> np.ndarray:
        return self.moments[0].copy()

    @property
    def mean(self) -> Any:
        """In the form of the prior's mean."""
        return self.space.report(self.centre)

    @property
    def cov(self) -> np.ndarray:
        return self.moments[1].copy()

    @property
    def var(self) -> Any:
        return self.cov[0, 0] if self.space.scalar else self.cov.diagonal().copy()

    @property
    def std(self) -> Any:
        return np.sqrt(self.var)

    def __getitem__(self, name: str) -> Histogram:
        """The marginal distribution of one field."""
        field, space = self.space.field(name)
        others = tuple(i for i in range(self.space.size) if i not in range(self.space.size)[field.coordinates])
        return Histogram(space, Lattice(self.lattice.axes[field.coordinates]), log_sum(self.log_mass, others))

    def interval(self, p: float = 0.95) -> tuple[Any, Any]:
        """For each component, the quantiles that hold probability p between them. An angle's are not wrapped."""
        mass, tail = self._mass, (1 - probability(p)) / 2
        each = [_quantiles(axis, marginal(mass, i), self.centre[i], tail) for i, axis in enumerate(self.lattice.axes)]
        low, high = np.array(each).T
        return (low[0], high[0]) if self.space.scalar else (low, high)

    def log_density(self, x: np.ndarray) -> Value:
        if x.dtype == object:
            raise ModelError("a grid's belief can be a prior, but a model function cannot return one")
        points = np.reshape(x, (len(x), -1))
        found, missing = np.empty(points.shape[1]), np.isnan(points)
        for pattern in np.unique(missing, axis=1).T:
            chosen, kept = (pattern == missing.T).all(axis=1), np.flatnonzero(~pattern)
            log = log_sum(self.log_mass, tuple(np.flatnonzero(pattern))) if pattern.any() else self.log_mass
            cells, inside = [], True
            for k, i in enumerate(kept):
                axis = self.lattice.axes[i]
                at = points[i, chosen]
                at = axis.edges[0] + (at - axis.edges[0]) % TURN if axis.angle else at
                log = log - along(np.log(axis.widths), k, len(kept))
                cells.append(np.searchsorted(axis.edges[1:-1], at, "right"))
                inside = inside & (axis.wraps | ((axis.edges[0] <= at) & (at <= axis.edges[-1])))
            found[chosen] = np.where(inside, log[tuple(cells)], -np.inf)
        return found.reshape(x.shape[1:])

    def draw(self, random: Randomness) -> Any:
        passed = np.cumsum(self._mass)
        cells = np.unravel_index(
            np.searchsorted(passed[:-1], random.uniform() * passed[-1], "right"), self.lattice.shape
        )
        return np.array(
            [a.edges[i] + a.widths[i] * random.uniform() for a, i in zip(self.lattice.axes, cells, strict=True)]
        )

    def __repr__(self) -> str:
        cells = " × ".join(map(str, self.lattice.shape))
        return f"Histogram({describe(self.space.present(self.centre))}, std={describe(self.std)}, on {cells} cells)"


def _quantiles(axis: Axis, shares: np.ndarray, mean: float, tail: float) -> np.ndarray:
    lows = axis.edges[:-1] + (mean + wrap(axis.centres - mean) - axis.centres if axis.angle else 0)
    order = np.argsort(lows)
    passed, levels = np.cumsum(shares[order]), np.array([tail, 1 - tail]) * shares.sum()
    place = np.searchsorted(passed[:-1], levels)
    cell = order[place]
    return lows[cell] + axis.widths[cell] * (1 - (passed[place] - levels) / shares[cell])
