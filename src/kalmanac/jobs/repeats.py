"""Positions that repeat the one before: a logger holding its last fix, a receiver that has frozen, or one at rest."""

from typing import NamedTuple

import numpy as np

WALKING = 0.5  # m/s, the slowest travel
HELD = 1.5  # intervals between fixes, for which a logger may repeat the last one


class Repeats(NamedTuple):
    """For each row: the row that first gave its position, the seconds since, and the speed of the step to there."""

    first: np.ndarray
    age: np.ndarray
    arrival: np.ndarray

    @property
    def is_new(self) -> np.ndarray:
        return self.first == np.arange(len(self.first))


def find_repeats(t: np.ndarray, points: np.ndarray, begins: np.ndarray | bool = False) -> Repeats:
    """`points` is (axes, T), in metres. A row that `begins` a track is new, and arrives from rest."""
    steps = np.linalg.norm(np.diff(points, prepend=points[:, :1]), axis=0)
    is_first = (np.arange(len(t)) == 0) | begins
    is_new = is_first | (steps > 0)
    rows = np.flatnonzero(is_new)
    latest = np.cumsum(is_new) - 1
    waits = np.diff(t[rows], prepend=t[0])
    speed = steps[rows] / np.where((waits > 0) & ~is_first[rows], waits, np.inf)
    return Repeats(rows[latest], t - t[rows][latest], speed[latest])
