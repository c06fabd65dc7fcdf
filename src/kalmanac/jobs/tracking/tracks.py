"""What a tracker reports for one frame."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from ...methods.fleet import Fleet
from .geometry import DetectionGeometry

Mover = Callable[[np.ndarray, float, Any, dict[str, Any]], None]


class Tracks:
    """The K confirmed tracks at time `t`, oldest first. It never changes, and its moments are computed when first read.

    `id` counts from 1, and `detection` is each track's row in the frame's detections, or -1 if it had none.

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
        states: np.ndarray,
        rows: np.ndarray,
        source: tuple[Fleet, DetectionGeometry, Mover],
    ) -> None:
        self.t, self.id, self.detection, self._states, self._rows = t, id, detection, states, rows
        self._fleet, self._geometry, self._move = self._source = source

    @cached_property
    def _moments(self) -> tuple[np.ndarray, np.ndarray]:
        return self._fleet.moments(self._states.take(self._rows, 0))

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
        return self._geometry.std(self.mean, self.cov)

    @property
    def modes(self) -> np.ndarray:
        """The chance of each mode of a `Switching` motion, (K, modes)."""
        return self._states[self._rows, self._fleet.layout.chances]

    def at(self, t: float, **inputs: Any) -> "Tracks":
        """Where the same tracks will be at a later time. The motion keeps its last inputs, except those given."""
        states, count = self._states.take(self._rows, 0), len(self)
        self._move(states, self.t, t, inputs)
        return Tracks(float(t), self.id.copy(), np.full(count, -1), states, np.arange(count), self._source)

    def __len__(self) -> int:
        return len(self.id)

    def __repr__(self) -> str:
        return f"Tracks(t={self.t:g}, id={np.array2string(self.id, threshold=12, separator=', ')})"
