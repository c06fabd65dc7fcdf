"""One step of a motion from a set of points, by the cheapest route that is right for each part of its noise."""

from collections.abc import Callable, Iterator
from functools import cached_property, lru_cache
from typing import Protocol

import numpy as np

from ...compiler.graph import Node, ancestors
from ...engine.stepper import Given
from ...model.space import Space
from ...tracing.expression import Expression, Reader
from ...tracing.readers import Density
from ..sampling.mapped import Mapped
from .bayes import NEGLIGIBLE
from .divide import BRIDGED, stretch_at
from .lattice import Lattice
from .logs import exp
from .pairwise import Pairwise
from .parts import BOX, GAUSSIAN, OTHER, STUDENT, Component, Parts, Scale, SomeParts, parts_of, student_scales
from .scatter import Scattered
from .shift import Convolved

Read = Callable[[Reader], Mapped]  # the motion, as a reader sees it

_MOST_DEGREES = 8  # distinct degrees of freedom of a Student's t, each of which is a sum of Gaussians of its own
_QUANTILES = (np.arange(512) + 0.5) / 512  # of a belief, at which a motion's stretch is measured
_SURVEY = np.arange(2048) * 0.6180339887 % 1  # shares of the way through the cells, which fall in step with no axis


class Route(Protocol):
    """Without `sharpen`, the variance added by sharing among cells stays, and each way is the other's transpose."""

    reach: float  # how far it follows the tails, in standard deviations

    def forward(self, mass: np.ndarray, sharpen: bool = True) -> tuple[np.ndarray, np.ndarray]:
        """Where the points' mass goes: to the cells, and beyond each end of each axis, (dims, 2)."""

    def backward(self, values: np.ndarray, mass: np.ndarray, sharpen: bool) -> np.ndarray:
        """For each point that has any mass, the expectation of the cells' `values` where it goes."""


def routes(lattice: Lattice, part: Component, deep: bool, convolve: bool = True) -> Iterator[tuple[np.ndarray, Route]]:
    """Each route that a part takes, with the share of every point's mass that goes by it."""
    for share, kind, scales in _shapes(lattice, part):
        if convolve and lattice.even and len(part.cov) == 1 and kind != BOX:
            yield share, Convolved(lattice, part.mean, part.cov[0], scales, deep)
        else:
            for chance, factor, _ in scales:
                yield share * chance, Scattered(lattice, part.mean, factor * part.cov, kind == BOX, deep)


def _shapes(lattice: Lattice, part: Component) -> Iterator[tuple[np.ndarray, int, list[Scale]]]:
    """The weight and kind of each shape that a part has, and the multiples of the covariance that it sums."""
    for kind in GAUSSIAN, BOX, STUDENT:
        weight = part.weight * (part.kind == kind)
        if not np.count_nonzero(weight):
            continue
        if kind != STUDENT:
            yield weight, kind, [Scale()]
            continue
        extents = np.array([np.ptp(axis.edges) for axis in lattice.axes])
        var = part.cov.diagonal(0, 1, 2)
        widest = 25 * (extents**2 / np.where(var > 0, var, np.inf)).max()
        for df in np.unique(part.df[part.df > 0]):
            yield weight * (part.df == df), kind, student_scales(df, max(widest, 1))


class Transition:
    """A route from `points` for the whole of a motion. With `deep`, tails are followed as far as floats go."""

    def __init__(
        self, lattice: Lattice, space: Space, points: np.ndarray, read: Read, arguments: Given, deep: bool
    ) -> None:
        self.lattice, self.points = lattice, points
        self.failure = lambda: read(Parts(space)).failure(arguments)
        columns = _columns(space, points, read, arguments)
        parts = parts_of(columns, len(points), lattice.dims)
        valid = np.logical_and.reduce([part.valid() for part in parts])
        self.broken = np.flatnonzero(~valid)  # no fault if the state cannot be there
        if len(self.broken) == len(points):
            raise self.failure()
        if len(self.broken):
            columns = [np.where(valid, x, x[valid.argmax()]) if len(x) > 1 else x for x in columns]
            parts = parts_of(columns, len(points), lattice.dims)
        self.parts = [part for part in parts if part.weight.any()]
        self.routes: list[tuple[np.ndarray, Route]]
        if any(OTHER in part.kind or len(np.unique(part.df)) > _MOST_DEGREES for part in self.parts):
            self.parts = []
            self.routes = [(np.ones(1), Pairwise(lattice, points, read(Density(space)), arguments))]
        else:
            self.routes = [route for part in self.parts for route in routes(lattice, part, deep)]
        self.reach = min(route.reach for _, route in self.routes)

    def forward(self, mass: np.ndarray, sharpen: bool = True) -> tuple[np.ndarray, np.ndarray]:
        if len(self.broken):
            if mass[self.broken].sum() > NEGLIGIBLE * mass.sum():
                raise self.failure()
            mass = mass.copy()
            mass[self.broken] = 0
        each = (route.forward(_share_of(mass, share), sharpen) for share, route in self.routes)
        cells, outside = next(each)
        for more, further in each:
            cells, outside = cells + more, outside + further
        return cells, outside

    def backward(self, values: np.ndarray, mass: np.ndarray, sharpen: bool) -> np.ndarray:
        found = np.zeros(len(mass))
        for share, route in self.routes:
            found += _share_of(route.backward(values, _share_of(mass, share), sharpen), share)
        found[self.broken] = 0
        return found

    def lands_on_centres(self, mass: np.ndarray) -> bool:
        """Whether each point that has any mass goes exactly to centres."""
        return bool(self.parts) and all(part.is_on_centres(self.lattice, mass > 0) for part in self.parts)

    def stretch(self, log: np.ndarray) -> np.ndarray | None:
        """`stretch_at` the cells of a belief, or None if none needs dividing. The points must be the centres."""
        if self._is_gentle:
            return None
        passed = np.cumsum(exp(log))
        cells = np.searchsorted(passed, _QUANTILES * passed[-1])
        found = stretch_at(self.lattice, self.parts, cells, rank=len(cells) // 50)
        return found if found.max() > BRIDGED else None

    @cached_property
    def _is_gentle(self) -> bool:
        count = len(self.points)
        cells = np.arange(count) if count <= len(_SURVEY) else (_SURVEY * count).astype(int)
        return bool(stretch_at(self.lattice, self.parts, cells, rank=1).max() < BRIDGED)


def _share_of(mass: np.ndarray, share: np.ndarray) -> np.ndarray:
    return mass if len(share) == 1 and share[0] == 1 else mass * share


def _columns(space: Space, points: np.ndarray, read: Read, arguments: Given) -> list[np.ndarray]:
    """Each number that `Parts` reads: at every point, or only once if it does not depend on the state."""
    motion = read(Parts(space))
    if motion.traced.opaque:
        return list(motion(points, arguments).T)
    columns = list(motion(points[:1], arguments).T)
    if varying := varying_outputs(motion.traced):
        for i, column in zip(varying, read(SomeParts(space, varying))(points, arguments).T, strict=True):
            columns[i] = column
    return columns


@lru_cache(8)
def varying_outputs(traced: Expression) -> tuple[int, ...]:
    """The outputs that depend on the state."""
    state = {node.index for node in traced.state}
    depends = lambda x: type(x) is Node and any(node.index in state for node in ancestors([x]))
    return tuple(i for i, x in enumerate(traced.outputs) if depends(x))
