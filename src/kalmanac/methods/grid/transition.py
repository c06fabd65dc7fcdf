"""One step of a motion from a set of points, by the cheapest route that is right for each part of its noise."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import numpy as np

from ...compiler.graph import Node, ancestors
from ...errors import ModelError
from ...model.manifold import wrap
from ...model.space import Space
from ...model.traced import Reader
from ..readers import Density
from ..sampling.mapped import HERE, Mapped
from .blur import REACH
from .lattice import Lattice
from .parts import BOX, GAUSSIAN, OTHER, STUDENT, Part, Parts, SomeParts, student_scales
from .scatter import Scattered
from .shift import Convolved

_PAIRS = 4e8  # of cells, the most at which a density is evaluated in one step
_BATCH = 1 << 20
_SAMPLES = (np.arange(512) + 0.5) / 512  # quantiles of the cells at which a motion's stretch is measured
BRIDGED = 1.25  # the stretch from which cells must be divided, or their images would leave ripples between them


class Pairwise:
    """A distribution of the user's own, of which only the density is known: from every point to every cell."""

    reach = REACH

    def __init__(self, lattice: Lattice, points: np.ndarray, density: Mapped, arguments: dict[str, Any]) -> None:
        self.lattice, self.points, self.density, self.arguments = lattice, points, density, arguments
        if len(points) * len(lattice.points) > _PAIRS:
            raise ModelError(
                f"a motion that returns a distribution of your own takes a Grid of up to {_PAIRS**0.5:,.0f} cells, not "
                f"{len(points):,}: build it from Gaussian, Uniform, StudentT and Mixture, or use km.Particles(...)"
            )

    def _chances(self, mass: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        cells, live = self.lattice.points, np.flatnonzero(mass)
        for some in np.array_split(live, len(live) * len(cells) // _BATCH + 1):
            log = self.density(self.points, self.arguments, np.tile(cells, (len(some), 1)), some.repeat(len(cells)))
            if not (log < np.inf).all():
                raise self.density.failure(self.arguments)
            yield some, np.exp(log).reshape(len(some), -1) * self.lattice.volumes.ravel()

    def forward(self, mass: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        found, error = np.zeros(len(self.lattice.points)), 0.0
        for some, chances in self._chances(mass):
            found += mass[some] @ chances
            error += mass[some] @ np.maximum(chances.sum(axis=1) - 1, 0)
        found, missing = found.reshape(self.lattice.shape), max(mass.sum() - found.sum(), 0)
        rims = np.array(
            [[found.take(e, i).sum() * (not a.wraps) for e in (0, -1)] for i, a in enumerate(self.lattice.axes)]
        )
        if max(error, 0 if rims.any() else missing) > 0.01 * mass.sum():
            raise ModelError(
                f"the motion's density does not sum to 1 over the cells {HERE}: make them narrower than its noise, "
                "and widen the axes to hold it"
            )
        return found, rims / (rims.sum() or 1) * missing

    def backward(self, values: np.ndarray, mass: np.ndarray) -> np.ndarray:
        found = np.zeros(len(mass))
        for some, chances in self._chances(mass):
            found[some] = chances @ values.ravel()
        return found


def routes(lattice: Lattice, part: Part, deep: bool, convolve: bool = True) -> Iterator[tuple[np.ndarray, Any]]:
    """Each route that a part takes, with the share of every point's mass that goes by it."""
    for kind in (GAUSSIAN, BOX, STUDENT):
        weight = part.weight * (part.kind == kind)
        for df in np.unique(part.df[part.df > 0]) if kind == STUDENT else [0]:
            if not (share := weight * (part.df == df)).any():
                continue
            scales = [(1.0, 1.0)]
            if kind == STUDENT:
                extents = np.array([np.ptp(axis.edges) for axis in lattice.axes])
                narrowest = np.where((var := part.cov.diagonal(0, 1, 2)) > 0, var, np.inf).min(axis=0)
                scales = student_scales(df, max(25 * (extents**2 / narrowest).max(), 1))
            if convolve and lattice.even and len(part.cov) == 1 and kind != BOX:
                yield share, Convolved(lattice, part.mean, [(chance, x * part.cov[0]) for chance, x in scales], deep)
            else:
                yield from (
                    (share * c, Scattered(lattice, part.mean, x * part.cov, kind == BOX, deep)) for c, x in scales
                )


class Transition:
    """A step from `points`. `read(reader)` gives the motion as that reader sees it.

    Its tails are followed for `reach` standard deviations: with `deep`, as far as floats go, whatever that costs.
    """

    def __init__(
        self,
        lattice: Lattice,
        space: Space,
        points: np.ndarray,
        read: Callable[[Reader], Mapped],
        arguments: dict[str, Any],
        deep: bool,
    ) -> None:
        motion, dims, count = read(Parts(space)), lattice.dims, len(points)
        self.lattice, self.failure = lattice, motion.failure(arguments)
        if motion.traced.opaque:
            columns = list(motion(points, arguments).T)
        else:
            columns = list(motion(points[:1], arguments).T)
            if varying := _varying(motion):
                for i, column in zip(varying, read(SomeParts(space, varying))(points, arguments).T, strict=True):
                    columns[i] = column
        width = 3 + dims + dims * dims
        parts = lambda: [Part.of(columns[low : low + width], count, dims) for low in range(0, len(columns), width)]
        self.parts, self.broken = parts(), np.zeros(0, int)
        valid = np.logical_and.reduce([_valid(part) for part in self.parts])
        if not valid.all():  # no fault where the state cannot be
            if not valid.any():
                raise self.failure
            columns = [np.where(valid, x, x[valid.argmax()]) if len(x) > 1 else x for x in columns]
            self.parts, self.broken = parts(), np.flatnonzero(~valid)
        self.parts = [part for part in self.parts if part.weight.any()]
        if any((part.kind == OTHER).any() or len(np.unique(part.df)) > 8 for part in self.parts):
            self.parts, self.routes = [], [(np.ones(1), Pairwise(lattice, points, read(Density(space)), arguments))]
        else:
            self.routes = [route for part in self.parts for route in routes(lattice, part, deep)]
        self.reach = min(route.reach for _, route in self.routes)

    def forward(self, mass: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Where the points' mass goes: to the cells, and beyond each end of each axis, (dims, 2)."""
        if len(self.broken):
            if mass[self.broken].sum() > 1e-9 * mass.sum():
                raise ModelError(*self.failure.args)
            mass = mass.copy()
            mass[self.broken] = 0
        each = (route.forward(mass if (share == 1).all() else mass * share) for share, route in self.routes)
        cells, outside = next(each)
        for more, further in each:
            cells, outside = cells + more, outside + further
        return cells, outside

    def backward(self, values: np.ndarray, mass: np.ndarray) -> np.ndarray:
        """For each point that has any mass, the expectation of the cells' `values` after the step."""
        found: Any = sum(share * route.backward(values, mass * share) for share, route in self.routes)
        found[self.broken] = 0
        return found

    def stretch(self, mass: np.ndarray) -> np.ndarray:
        """For each axis, how far apart neighbouring cells land, in units of what a cell and the noise can bridge."""
        if self.gentle:
            return np.zeros(self.lattice.dims)
        return self._stretch(np.searchsorted(passed := np.cumsum(mass), _SAMPLES * passed[-1]), len(_SAMPLES) // 50)

    @cached_property
    def gentle(self) -> bool:
        """Whether a survey of the whole grid finds no stretch to speak of."""
        cells = np.unique((np.arange(2048) * 0.6180339887 % 1 * len(self.lattice.points)).astype(int))
        return bool(self._stretch(cells, 1).max() < BRIDGED)

    def _stretch(self, cells: np.ndarray, rank: int) -> np.ndarray:
        found, shape = np.zeros(self.lattice.dims), self.lattice.shape
        for part in self.parts:
            var, here = part.cov[cells % len(part.cov)].diagonal(0, 1, 2), part.mean[cells]
            spacing = np.stack(
                [np.broadcast_to(a.spacing(x), len(x)) for a, x in zip(self.lattice.axes, here.T, strict=True)]
            )
            bridged = np.sqrt(spacing.T**2 + 1.5 * var)
            for i, (index, stride) in enumerate(zip(np.unravel_index(cells, shape), self._strides, strict=True)):
                gaps = np.array(
                    [
                        part.mean[cells + stride * inside] - here
                        for inside in (1 * (index < shape[i] - 1), -1 * (index > 0))
                    ]
                )
                for k, axis in enumerate(self.lattice.axes):
                    gaps[..., k] = wrap(gaps[..., k]) if axis.angle else gaps[..., k]
                apart = (abs(gaps).min(axis=0) / bridged).max(axis=1)  # the nearer neighbour, as a jump is no stretch
                found[i] = max(found[i], np.partition(apart, -rank)[-rank])
        return found

    @cached_property
    def _strides(self) -> np.ndarray:
        return np.cumprod([1, *self.lattice.shape[:0:-1]])[::-1]


def _valid(part: Part) -> np.ndarray:
    """Whether a part's numbers make a distribution at each point."""
    valid, cov = (part.weight >= 0) & ((part.df > 0) | (part.kind != STUDENT)) & np.isfinite(part.df), part.cov
    for i in range(cov.shape[1]):
        valid = valid & (cov[:, i, i] >= 0) & (cov[:, i, i] < np.inf)
        for j in range(i):
            valid = valid & (cov[:, i, j] ** 2 <= (1 + 1e-6) * cov[:, i, i] * cov[:, j, j])
    return np.isfinite(part.mean.T).all(axis=0) & valid


def _varying(motion: Mapped) -> tuple[int, ...]:
    """The outputs that depend on the state."""
    traced = motion.traced
    state = {node.index for node in traced.state}
    depends = lambda x: type(x) is Node and any(node.index in state for node in ancestors([x]))
    return tuple(i for i, x in enumerate(traced.outputs) if depends(x))
