"""The prediction for a distribution of the user's own, of which only the density is known."""

from collections.abc import Iterator

import numpy as np

from ...engine.failure import HERE
from ...engine.stepper import Given
from ...errors import ModelError
from ..sampling.mapped import Mapped
from .lattice import REACH, Lattice
from .logs import exp

_MOST_PAIRS = 4e8  # of a point and a cell, in one step
_BATCH = 1 << 20  # pairs
_TOLERANCE = 0.01  # of the sum of the density over the cells


class Pairwise:
    """Evaluates the motion's `density` from every point to every cell."""

    reach = REACH

    def __init__(self, lattice: Lattice, points: np.ndarray, density: Mapped, arguments: Given) -> None:
        self.lattice, self.points, self.density, self.arguments = lattice, points, density, arguments
        if len(points) * len(lattice.points) > _MOST_PAIRS:
            raise ModelError(
                f"a motion that returns a distribution of your own takes a Grid of up to {_MOST_PAIRS**0.5:,.0f} "
                f"cells, not {len(points):,}: build it from Gaussian, Uniform, StudentT and Mixture, or use "
                "km.Particles(...)"
            )

    def _chances(self, mass: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Batches of the points that have any mass, each with the chance of going from them to each cell."""
        cells, live = self.lattice.points, np.flatnonzero(mass)
        for some in np.array_split(live, len(live) * len(cells) // _BATCH + 1):
            log = self.density(
                self.points[some].repeat(len(cells), axis=0), self.arguments, np.tile(cells, (len(some), 1))
            )
            if not (log < np.inf).all():
                raise self.density.failure(self.arguments)
            yield some, exp(log).reshape(len(some), -1) * self.lattice.volumes.ravel()

    def forward(self, mass: np.ndarray, sharpen: bool = True) -> tuple[np.ndarray, np.ndarray]:
        """What does not reach a cell is taken to leave by the ends, in proportion to what reaches them."""
        found, surplus = np.zeros(len(self.lattice.points)), 0.0
        for some, chances in self._chances(mass):
            found += mass[some] @ chances
            surplus += mass[some] @ np.maximum(chances.sum(axis=1) - 1, 0)
        cells = found.reshape(self.lattice.shape)
        missing = max(mass.sum() - cells.sum(), 0)
        rims = np.zeros((self.lattice.dims, 2))
        for i, axis in enumerate(self.lattice.axes):
            if not axis.wraps:
                rims[i] = cells.take(0, i).sum(), cells.take(-1, i).sum()
        if max(surplus, 0 if rims.any() else missing) > _TOLERANCE * mass.sum():
            raise ModelError(
                f"the motion's density does not sum to 1 over the cells {HERE}: make them narrower than its noise, "
                "and widen the axes to hold it"
            )
        return cells, rims / (rims.sum() or 1) * missing

    def backward(self, values: np.ndarray, mass: np.ndarray, sharpen: bool) -> np.ndarray:
        found = np.zeros(len(mass))
        for some, chances in self._chances(mass):
            found[some] = chances @ values.ravel()
        return found
