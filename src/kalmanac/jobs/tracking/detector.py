"""What a tracker learns of its detector: how high its scores run, and how much clutter it reports."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from ...compiler.graph import Value, maximum, minimum
from . import rules
from .ledger import Policy

SUREST = 0.9999  # no score counts for more than this, or for less than its complement
MEMORY = 30  # frames over which the clutter is averaged


@rules.each
def _odds(score: Value, even: Value) -> Value:
    """For an object, where the score `even` says nothing either way."""
    score = minimum(maximum(score, 1 - SUREST), SUREST)
    return score * (1 - even) / ((1 - score) * even)


class Scoring(NamedTuple):
    """What a detector's best scores have been, as log-odds. From one that is usually certain, 0.8 is a doubt."""

    frames: int = 0
    best: float = 0.0

    def support(self, scores: np.ndarray, policy: Policy) -> tuple[np.ndarray, Scoring]:
        """What each score says for an object, as log-odds, and the record with this frame in it."""
        support = np.log(_odds(scores, policy.min_score))
        if not policy.relative or not len(scores):
            return support, self
        best = self.best + (support.max() - self.best) / min(self.frames + 1, 10 * MEMORY)
        return support - policy.relative * np.maximum(best - support, 0.0), Scoring(self.frames + 1, best)


class Clutter(NamedTuple):
    """A sensor's density of detections that no track explains, learnt as their rate over the region that they fill."""

    frames: int = 0
    rate: float = 0.0
    extent: np.ndarray | float = 0.0

    def after(self, readings: np.ndarray, unexplained: int) -> Clutter:
        weight, extent = 1 / min(self.frames + 1, MEMORY), self.extent
        if len(readings) > 1:
            extent = extent + weight * (extent_of(readings) - extent)
        return Clutter(self.frames + 1, self.rate + weight * (unexplained - self.rate), extent)

    def log_density(self, covs: np.ndarray) -> float:
        """However few the detections, their region is far wider than the sharpest of these expected readings."""
        std = np.sqrt(covs.diagonal(axis1=1, axis2=2).min(axis=0))
        return math.log(self.rate + 0.1) - float(np.log(np.maximum(self.extent, 20 * std) + 1e-150).sum())


def extent_of(points: np.ndarray) -> np.ndarray:
    """Evenly spread points span four times their mean deviation, which one stray barely moves."""
    columns = np.ascontiguousarray(points.T)
    centred = columns - np.add.reduce(columns, 1, keepdims=True) / len(points)
    return 4 * np.add.reduce(abs(centred), 1) / max(len(points) - 1, 1)
