"""What a tracker reports, for one frame and for a recording."""

from collections.abc import Iterable
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np

from .boxes import BoxGeometry
from .geometry import DetectionGeometry


class TrackBeliefs(Protocol):
    """The states of the reported tracks, in whatever form their follower keeps them."""

    def moments(self) -> tuple[np.ndarray, np.ndarray]: ...

    def modes(self) -> np.ndarray: ...

    def later(self, start: float, t: float, inputs: dict[str, Any]) -> "TrackBeliefs": ...


class Tracks:
    """The K confirmed tracks at time `t`, oldest first. It never changes, and its moments are computed when first read.

    `id` counts from 1, and `detection` is each track's row in the frame's detections, or -1 if it had none.
    `label` is each track's class by majority, or None if the detections have no classes.

    >>> tracker = km.Tracker.for_points(2)
    >>> for k in range(5):
    ...     tracks = tracker.step([[k, 0.0]], t=k / 10)
    >>> tracks.id, tracks.detection, tracks.position.round()
    (array([1]), array([0]), array([[4., 0.]]))
    """

    def __init__(
        self,
        t: float,
        id: np.ndarray,
        detection: np.ndarray,
        label: np.ndarray | None,
        beliefs: TrackBeliefs,
        geometry: DetectionGeometry | BoxGeometry,
    ) -> None:
        self.t, self.id, self.detection, self.label = t, id, detection, label
        self._beliefs, self._geometry = beliefs, geometry

    @cached_property
    def _moments(self) -> tuple[np.ndarray, np.ndarray]:
        return self._beliefs.moments()

    @property
    def mean(self) -> np.ndarray:
        """The model's state, (K, n)."""
        return self._moments[0]

    @property
    def cov(self) -> np.ndarray:
        """(K, n, n)."""
        return self._moments[1]

    @property
    def position(self) -> np.ndarray:
        """The points, or the boxes as left, top, right, bottom."""
        return self._geometry.position(self.mean)

    @property
    def velocity(self) -> np.ndarray:
        """The rate of each column of `position`."""
        return self._geometry.velocity(self.mean)

    @property
    def std(self) -> np.ndarray:
        """The standard deviation of each column of `position`."""
        return self._geometry.std(self.mean, self.cov.diagonal(axis1=1, axis2=2))

    @property
    def modes(self) -> np.ndarray:
        """The chance of each mode of a `Switching` motion, (K, modes)."""
        return self._beliefs.modes()

    def at(self, t: float, **inputs: Any) -> "Tracks":
        """Where the same tracks will be at a later time. The motion keeps its last inputs, except those given."""
        beliefs = self._beliefs.later(self.t, t, inputs)
        return Tracks(float(t), self.id.copy(), np.full(len(self), -1), self.label, beliefs, self._geometry)

    def __len__(self) -> int:
        return len(self.id)

    def __repr__(self) -> str:
        return f"Tracks(t={self.t:g}, id={np.array2string(self.id, threshold=12, separator=', ')})"


class TrackRows(NamedTuple):
    """One row for each track in each frame, by time and then id. `detection` is the input's row, or -1."""

    t: np.ndarray
    id: np.ndarray
    position: np.ndarray
    velocity: np.ndarray
    std: np.ndarray
    detection: np.ndarray

    @staticmethod
    def joined(parts: Iterable["TrackRows"]) -> "TrackRows":
        """The rows of all the parts, end to end."""
        return TrackRows(*map(np.concatenate, zip(*parts, strict=True)))

    def in_order(self) -> "TrackRows":
        """By time, and then by id."""
        order = np.lexsort((self.id, self.t))
        return TrackRows(*(column[order] for column in self))
