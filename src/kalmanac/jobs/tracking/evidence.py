"""Which tracks are real: each keeps the log-odds that it follows an object that is in view."""

import math
from typing import NamedTuple

import numpy as np

SUREST = 0.9999  # no score counts for more than this, or for less than its complement
UNSCORED = 3.0  # the most that a detection with no score adds, so that one lucky match confirms nothing
FLOOR = -3.0  # here a new track is dropped, and a confirmed one is lost from view
LOST_FRAMES = 20  # how long a lost track is kept when the unit of time is not known
MEMORY = 30  # frames over which the clutter is averaged
SCORE_WEIGHT = 1.0
PRIORITY = 0.5
BIAS = 0.0
TENTATIVE = 1.0
SHOW = 0.0


class Policy(NamedTuple):
    neutral: float = 0.5  # a score below this counts against a track, and starts none
    confirm: float = 7.0  # the evidence at which a track gets its id
    ceiling: float = 9.0  # the most that it can bank, which bounds how long it outlives its object
    coast: float = math.inf  # how long a track is reported without a detection, at most
    patience: float | None = None  # how long a lost track may still be found again


class Ledger(NamedTuple):
    """Every track, confirmed or not, oldest first. The arrays are never changed once a step has returned."""

    states: np.ndarray
    key: np.ndarray  # given at birth
    id: np.ndarray  # given on confirmation, and 0 until then
    evidence: np.ndarray
    seen: np.ndarray  # the time of its last detection
    trusted: np.ndarray  # the time, or with no `patience` the frame, at which its evidence was last positive
    detection: np.ndarray  # its row in the last frame, or -1

    @classmethod
    def of(
        cls, states: np.ndarray, key: int, evidence: np.ndarray, t: float, clock: float, rows: np.ndarray
    ) -> "Ledger":
        count = len(states)
        keys, ids = np.arange(key, key + count), np.zeros(count, np.int64)
        return cls(states, keys, ids, evidence, np.full(count, t), np.full(count, clock), rows)

    def only(self, rows: np.ndarray) -> "Ledger":
        return Ledger(*[column.take(rows, 0) for column in self])

    def joined(self, other: "Ledger") -> "Ledger":
        return Ledger(*map(np.concatenate, zip(self, other, strict=True)))


def support_of(scores: np.ndarray, neutral: float) -> np.ndarray:
    """What each score says for an object, as log-odds."""
    scores = np.minimum(np.maximum(scores, 1 - SUREST), SUREST)
    return np.log(scores / (1 - scores) * ((1 - neutral) / neutral))


class Clutter(NamedTuple):
    """A sensor's density of detections that no track explains, learnt as their rate over the region that they fill."""

    frames: int = 0
    rate: float = 0.0
    extent: np.ndarray | float = 0.0

    def after(self, readings: np.ndarray, unexplained: int) -> "Clutter":
        weight = 1 / min(self.frames + 1, MEMORY)
        extent = self.extent
        if len(readings) > 1:  # evenly spread points span four times their mean deviation, which a stray barely moves
            centred = readings - np.add.reduce(readings) / len(readings)
            extent = extent + weight * (4 * np.add.reduce(abs(centred)) / (len(readings) - 1) - extent)
        return Clutter(self.frames + 1, self.rate + weight * (unexplained - self.rate), extent)

    def log_density(self, std: np.ndarray) -> float:
        """`std` is that of a sharp track's expected reading: however few the detections, the region is far wider."""
        return math.log(self.rate + 0.1) - float(np.log(np.maximum(self.extent, 20 * std) + 1e-150).sum())
