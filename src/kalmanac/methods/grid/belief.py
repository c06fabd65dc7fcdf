"""A belief held as a probability in each cell."""

from __future__ import annotations

import itertools
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ...compiler.graph import Value, both, call
from ...compiler.program import Program, View
from ...errors import ModelError
from ...model.distribution import Distribution, Randomness, probability
from ...model.gaussian import describe
from ...model.manifold import whole_turns, wrap
from ...model.space import Space
from ..sampling.fragment import Array
from .lattice import Axis, Lattice, marginal
from .logs import exp, log_sum_over
from .loops import cellwise, columns_of, sums
from .pieces import Pieces


class Boxes(NamedTuple):
    """Cells and pieces of cells, each with its probability."""

    mass: np.ndarray  # (N,)
    centres: np.ndarray  # (N, dims), where the probability is taken to be for the moments
    lows: np.ndarray
    widths: np.ndarray

    @staticmethod
    def of(lattice: Lattice, log_mass: np.ndarray, pieces: Pieces | None) -> Boxes:
        cells = pieces.whole_cells(log_mass) if pieces else np.flatnonzero(exp(log_mass))
        whole = Boxes(
            exp(log_mass.flat[cells]), lattice.points[cells], lattice.lows_of(cells), lattice.widths_of(cells)
        )
        if not pieces:
            return whole
        divided = exp(pieces.log_masses), pieces.centres, pieces.centres - pieces.widths / 2, pieces.widths
        return Boxes(*map(np.concatenate, zip(whole, divided, strict=True)))


class Histogram(Distribution):
    """A belief on a grid. `density` has one axis for each of `axes`, and `mode` is the centre where it is highest.

    Moments take each cell's probability to be at its centre, and `interval` and `sample` spread it over the cell. Where
    a sharp reading has divided cells into pieces, they do so with those.
    """

    def __init__(
        self, space: Space, lattice: Lattice, log_mass: np.ndarray, boxes: Boxes | None = None, discrete: bool = False
    ) -> None:
        self.space, self.lattice, self.log_mass = space, lattice, log_mass
        self.boxes, self.discrete = boxes, discrete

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
        return self.space.report(self.lattice.points[np.argmax(self.log_mass - self.lattice.log_volumes)])

    @property
    def _mass(self) -> np.ndarray:
        return exp(self.log_mass)

    @cached_property
    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        """The flat mean and the covariance. An angle's mean is the circular one."""
        lattice, boxes = self.lattice, self.boxes
        if boxes:
            mean, cov, least = moments_of(lattice, boxes.mass, columns_of(boxes.centres), columns_of(boxes.widths))
        else:
            mean, cov, least = moments_of(lattice, self._mass, lattice.columns, lattice.widths)
        return mean, cov if self.discrete else _no_narrower(cov, least)

    def _line(self, mass: np.ndarray, i: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The probabilities, centres and widths along one axis."""
        if self.boxes:
            return mass, self.boxes.centres[:, i], self.boxes.widths[:, i]
        return marginal(mass, i), self.lattice.axes[i].centres, self.lattice.axes[i].widths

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
        kept = field.coordinates
        others = tuple(i for i in range(self.space.size) if not kept.start <= i < kept.stop)
        boxes = self.boxes and Boxes(self.boxes.mass, *(x[:, kept] for x in self.boxes[1:]))
        lattice = Lattice(self.lattice.axes[kept])
        return Histogram(space, lattice, log_sum_over(self.log_mass, others), boxes, self.discrete)

    def interval(self, p: float = 0.95) -> tuple[Any, Any]:
        """For each component, the quantiles that hold probability p between them. An angle's are not wrapped."""
        mass, tail = self.boxes.mass if self.boxes else self._mass, (1 - probability(p)) / 2
        bounds = np.empty((2, self.lattice.dims))
        for i, axis in enumerate(self.lattice.axes):
            shares, x, widths = self._line(mass, i)
            lows = self.boxes.lows[:, i] if self.boxes else axis.edges[:-1]
            if axis.angle:
                lows = lows - whole_turns(x - self.centre[i])
            bounds[:, i] = _quantiles(shares, lows, widths, [tail, 1 - tail])
        low, high = bounds[:, 0] if self.space.scalar else bounds
        return low, high

    def log_density(self, x: np.ndarray) -> Value:
        if x.dtype == object:
            raise ModelError("a grid's belief can be a prior, but a model function cannot return one")
        points = np.reshape(x, (len(x), -1))
        found, missing = np.empty(points.shape[1]), np.isnan(points)
        for pattern in np.unique(missing, axis=1).T:
            chosen = (pattern == missing.T).all(axis=1)
            log = log_sum_over(self.log_mass, tuple(np.flatnonzero(pattern))) if pattern.any() else self.log_mass
            axes = [self.lattice.axes[i] for i in np.flatnonzero(~pattern)]
            found[chosen] = _looked_up(axes, log, points[~pattern][:, chosen])
        return found.reshape(x.shape[1:])

    def draw(self, random: Randomness) -> Value:
        boxes = self.boxes or Boxes.of(self.lattice, self.log_mass, None)
        passed = np.cumsum(boxes.mass)
        chosen = np.searchsorted(passed[:-1], random.uniform() * passed[-1], "right")
        lows, widths = boxes.lows[chosen].T, boxes.widths[chosen].T
        return np.array([low + width * random.uniform() for low, width in zip(lows, widths, strict=True)])

    def __repr__(self) -> str:
        cells = " × ".join(map(str, self.lattice.shape))
        return f"Histogram({describe(self.space.present(self.centre))}, std={describe(self.std)}, on {cells} cells)"


def moments_of(
    lattice: Lattice, mass: Array, centres: tuple[Array, ...], widths: tuple[Array, ...]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The mean and covariance of masses at the centres of boxes, and the mean variance within a box."""
    found = np.array(_moments(mass, centres, widths, angles=lattice.angles)).reshape(-1, lattice.dims)
    return found[0], found[1:-1], found[-1]


@cellwise()
def _moments(
    p: Program, mass: View, centres: tuple[View, ...], widths: tuple[View, ...], *, angles: tuple[int, ...]
) -> list[Value]:
    dims, mean = len(centres), []
    for i, column in enumerate(centres):
        if i in angles:
            sine, cosine = sums(2, lambda share, x: [share * call("sin", x), share * call("cos", x)], mass, column)
            mean.append(wrap(call("atan2", sine, cosine)))
        else:
            mean += sums(1, lambda share, x: [share * x], mass, column)
    pairs = list(itertools.combinations_with_replacement(range(dims), 2))

    def terms(share: Value, *box: Value) -> list[Value]:
        errors = [wrap(box[i] - mean[i]) if i in angles else box[i] - mean[i] for i in range(dims)]
        return [share * errors[i] * errors[j] for i, j in pairs] + [share * width * width for width in box[dims:]]

    found = sums(len(pairs) + dims, terms, mass, *centres, *widths)
    cov = [found[pairs.index((min(index), max(index)))] for index in np.ndindex(dims, dims)]
    return [*mean, *cov, *(square / 12 for square in found[len(pairs) :])]


def is_wider(cov: np.ndarray, least: np.ndarray) -> Value:
    """Whether a covariance exceeds these variances in every direction."""
    rest, holds = cov - np.diag(least), True
    while len(rest) > 1:
        holds = both(holds, rest[0, 0] > 0)
        rest = rest[1:, 1:] * rest[:1, :1] - rest[1:, :1] * rest[:1, 1:]
    return both(holds, rest[0, 0] > 0)


def _no_narrower(cov: np.ndarray, least: np.ndarray) -> np.ndarray:
    """With these variances at the least. A belief that has fallen onto one centre may be anywhere in its cell."""
    if len(cov) == 1:
        return np.maximum(cov, least)
    scale = np.sqrt(np.outer(least, least))
    values, vectors = np.linalg.eigh(cov / scale)
    return cov if values[0] >= 1 else cov + (vectors * np.maximum(1 - values, 0)) @ vectors.T * scale


def _quantiles(shares: np.ndarray, lows: np.ndarray, widths: np.ndarray, levels: list[float]) -> np.ndarray:
    """Of probabilities spread evenly over intervals, which may overlap."""
    edges = np.concatenate([lows, lows + widths])
    order = np.argsort(edges)
    density = np.cumsum(np.concatenate([shares / widths, -shares / widths])[order])
    passed = np.cumsum(np.r_[0, np.maximum(density[:-1], 0) * np.diff(edges[order])])
    return np.interp(np.multiply(levels, passed[-1]), passed, edges[order])


def _looked_up(axes: list[Axis], log_mass: np.ndarray, points: np.ndarray) -> np.ndarray:
    """The log density of the cells at the points, (axes, N)."""
    cells = tuple(axis.cell_of(x) for axis, x in zip(axes, points, strict=True))
    found = log_mass[cells]
    for axis, x, cell in zip(axes, points, cells, strict=True):
        found = np.where(axis.holds(x), found - np.log(axis.widths[cell]), -np.inf)
    return found
