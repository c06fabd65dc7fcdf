"""All that a picture needs to know of a state and of a belief, so that plotting lies below the models."""

from collections.abc import Sequence
from typing import Protocol, TypeGuard, runtime_checkable

import numpy as np


class FieldKind(Protocol):
    """A field's manifold. Arrays have the components along their first axis."""

    @property
    def size(self) -> int: ...
    @property
    def flat(self) -> bool: ...
    def minus(self, a: np.ndarray, b: np.ndarray) -> np.ndarray: ...
    def labels(self, name: str) -> list[str]: ...


class StateField(Protocol):
    @property
    def name(self) -> str: ...
    @property
    def manifold(self) -> FieldKind: ...
    @property
    def coordinates(self) -> slice: ...
    @property
    def errors(self) -> slice: ...


class StateSpace(Protocol):
    size: int
    scalar: bool

    @property
    def fields(self) -> Sequence[StateField]: ...
    def plus(self, x: np.ndarray, step: np.ndarray, /) -> np.ndarray: ...
    def minus(self, a: np.ndarray, b: np.ndarray, /) -> np.ndarray: ...


class Plottable(Protocol):
    """Any distribution. Either method may raise a `ModelError`, and the picture is then made from the other."""

    @property
    def space(self) -> StateSpace: ...
    def pdf(self, x: np.ndarray) -> np.ndarray: ...
    def sample(self, count: int, *, rng: int) -> np.ndarray: ...


class BellShaped(Protocol):
    centre: np.ndarray
    var: np.ndarray
    cov: np.ndarray


def is_bell_shaped(belief: object) -> TypeGuard[BellShaped]:
    """Other distributions have moments too, but only a Gaussian can `fuse`."""
    return hasattr(belief, "fuse")


@runtime_checkable
class WeightedPoints(Protocol):
    """Particles, or an ensemble's members: `points` is (N, size)."""

    ddof: int
    points: np.ndarray
    weights: np.ndarray
    centre: np.ndarray


class CellAxis(Protocol):
    centres: np.ndarray
    edges: np.ndarray
    widths: np.ndarray


class CellGrid(Protocol):
    axes: Sequence[CellAxis]


@runtime_checkable
class Gridded(Protocol):
    """A probability in each cell of a grid."""

    lattice: CellGrid
    log_mass: np.ndarray


class TrackTable(Protocol):
    """A row for each track in each frame. `detection` is the input's row, or -1."""

    @property
    def t(self) -> np.ndarray: ...
    @property
    def id(self) -> np.ndarray: ...
    @property
    def position(self) -> np.ndarray: ...
    @property
    def detection(self) -> np.ndarray: ...
