"""What a tracker of a user's model makes of its detector: its scores, and how much clutter it reports."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

SUREST = 0.9999  # no score counts for more than this, or for less than its complement
MEMORY = 30  # frames over which the clutter is averaged


def support_of(scores: np.ndarray, even: float) -> np.ndarray:
    """What each score says for an object, as log-odds, where the score `even` says nothing either way."""
    scores, even = scores.clip(1 - SUREST, SUREST), min(max(even, 1 - SUREST), SUREST)
    return np.asarray(np.log(scores * (1 - even) / ((1 - scores) * even)))


class Clutter(NamedTuple):
    """A sensor's density of detections that no track explains, learnt as their rate over the region that they fill."""

    frames: int = 0
    rate: float = 0.0
    extent: np.ndarray | float = 0.0

    def after(self, readings: np.ndarray, unexplained: int) -> Clutter:
        weight, extent = 1 / min(self.frames + 1, MEMORY), self.extent
        if len(readings) > 1:
            extent = extent + weight * (_extent(readings) - extent)
        return Clutter(self.frames + 1, self.rate + weight * (unexplained - self.rate), extent)

    def log_density(self, covs: np.ndarray) -> float:
        """However few the detections, their region is far wider than the sharpest of these expected readings."""
        std = np.sqrt(covs.diagonal(axis1=1, axis2=2).min(axis=0))
        return math.log(self.rate + 0.1) - float(np.log(np.maximum(self.extent, 20 * std) + 1e-150).sum())


def _extent(points: np.ndarray) -> np.ndarray:
    """Evenly spread points span four times their mean deviation, which one stray barely moves."""
    columns = np.ascontiguousarray(points.T)
    centred = columns - np.add.reduce(columns, 1, keepdims=True) / len(points)
    return 4 * np.add.reduce(abs(centred), 1) / max(len(points) - 1, 1)
