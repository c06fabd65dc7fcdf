"""Which tracks are real: each keeps the log-odds that it follows an object that is in view."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

SUREST = 0.9999  # no score counts for more than this, or for less than its complement
STRONG = 3.0  # the most that one lucky match adds, and the most that evidence or a score weighs in the assignment
STEADY = 0.3  # what a good fit adds beside a score: little, because a detector's mistakes also persist
FLOOR = -3.0  # here a new track is dropped
IN_VIEW = -2.0  # a confirmed track is reported above this
SCORE_WEIGHT = 2.5  # in the assignment, so that an object's best detection beats its weak duplicates
FAINT, SNUG = -2.3, 2.5  # a weak score (about 0.1) and a fit that together still carry a confirmed track ...
FADE = -0.1  # ... at this cost a frame
LOST_FRAMES = 20  # how long a lost track is kept when the unit of time is not known
PAUSE = 4  # a wait of this many times both the patience and the usual frame interval ends every track
MEMORY = 30  # frames over which the clutter is averaged


class Policy(NamedTuple):
    min_score: float = 0.5  # a score below this counts against a track, and starts none
    confirm: float = 7.0  # the evidence at which a track gets its id
    ceiling: float = 9.0  # the most that it can bank, which bounds how long it outlives its object
    coast: float = 0.0  # the evidence that it needs to be reported in a frame where it has no detection
    patience: float | None = None  # how long a lost track may still be found again
    relative: float = 0.0  # the share of its shortfall from the detector's best scores that a score is marked down by


class Scoring(NamedTuple):
    """What a detector's best scores have been, as log-odds. From one that is usually certain, 0.8 is a doubt."""

    frames: int = 0
    best: float = 0.0

    def support(self, scores: np.ndarray, policy: Policy) -> tuple[np.ndarray, Scoring]:
        """What each score says for an object, as log-odds, and the record with this frame in it."""
        scores = np.minimum(np.maximum(scores, 1 - SUREST), SUREST)
        support = np.log(scores * (1 - policy.min_score) / ((1 - scores) * policy.min_score))
        if not policy.relative or not len(scores):
            return support, self
        best = self.best + (support.max() - self.best) / min(self.frames + 1, 10 * MEMORY)
        return support - policy.relative * np.maximum(best - support, 0.0), Scoring(self.frames + 1, best)


def _carries(fit: np.ndarray, support: np.ndarray) -> np.ndarray:
    return (fit > SNUG) & (support > FAINT)


class Ledger(NamedTuple):
    """Every track, confirmed or not, oldest first. The arrays are never changed once a step has returned."""

    states: np.ndarray
    key: np.ndarray  # given at birth
    id: np.ndarray  # given on confirmation, and 0 until then
    evidence: np.ndarray
    trusted: np.ndarray  # the time, or with no `patience` the frame, at which its evidence was last positive
    detection: np.ndarray  # its row in the last frame, or -1

    @classmethod
    def of(cls, states: np.ndarray, first_key: int, evidence: np.ndarray, clock: float, rows: np.ndarray) -> Ledger:
        count = len(states)
        keys = np.arange(first_key, first_key + count)
        return cls(states, keys, np.zeros(count, np.int64), evidence, np.full(count, clock), rows)

    def joined(self, other: Ledger) -> Ledger:
        return Ledger(*map(np.concatenate, zip(self, other, strict=True)))

    def surviving(self, policy: Policy, clock: float, paused: bool) -> Ledger:
        """A copy without the new tracks that came to nothing, and the confirmed ones that were lost too long ago."""
        recent = (self.trusted >= clock - (policy.patience or LOST_FRAMES)) | (self.evidence > 0)
        rows = np.where(self.id > 0, recent, self.evidence > FLOOR).nonzero()[0][: 0 if paused else None]
        return Ledger(*[column.take(rows, 0) for column in self])

    def gains(self, tracks: np.ndarray, fit: np.ndarray, support: np.ndarray) -> np.ndarray:
        """What each possible match is worth over leaving both unmatched. `fit` is its log-odds against clutter."""
        new = self.id == 0
        standing = 0.5 * np.minimum(self.evidence, STRONG) - STRONG * new
        gains = np.minimum(fit, 1e3) + standing[tracks] + SCORE_WEIGHT * np.minimum(support, STRONG)
        if len(poor := ((gains < STRONG) & ((fit > SNUG) | new[tracks])).nonzero()[0]):
            # Some take the best that is left over: a new track, which knows no velocity and so fits nothing well in a
            # crowd, and one in view whose object has grown faint.
            own, says = tracks[poor], support[poor]
            poor = poor[np.where(new[own], says >= 0, (self.evidence[own] > 0) & _carries(fit[poor], says))]
            gains[poor] = np.logaddexp(0.0, gains[poor])
        return gains

    def earned(self, tracks: np.ndarray, fit: np.ndarray, support: np.ndarray | None) -> np.ndarray:
        """The evidence of each match."""
        if support is None:
            return np.minimum(fit, STRONG)
        gained = np.minimum(fit, STEADY) + support
        if len(weak := (gained < FADE).nonzero()[0]):
            gained[weak[(self.id[tracks[weak]] > 0) & _carries(fit[weak], support[weak])]] = FADE
        return gained

    def weigh(self, tracks: np.ndarray, gained: np.ndarray, miss: float, policy: Policy, clock: float) -> None:
        """Add one frame's evidence, in place. A poor match costs no more than a `miss`."""
        change = np.full(len(self.id), miss)
        change[tracks] = np.maximum(gained, miss)
        np.minimum(np.maximum(self.evidence + change, FLOOR), policy.ceiling, out=self.evidence)
        self.trusted[self.evidence > 0] = clock

    def shown(self, policy: Policy) -> np.ndarray:
        needed = np.where(self.detection >= 0, IN_VIEW, policy.coast)
        return ((self.id > 0) & (self.evidence > needed)).nonzero()[0]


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

    def log_density(self, std: np.ndarray) -> float:
        """`std` is that of a sharp track's expected reading: however few the detections, the region is far wider."""
        return math.log(self.rate + 0.1) - float(np.log(np.maximum(self.extent, 20 * std) + 1e-150).sum())


def extent_of(points: np.ndarray) -> np.ndarray:
    """Evenly spread points span four times their mean deviation, which one stray barely moves."""
    columns = np.ascontiguousarray(points.T)
    centred = columns - np.add.reduce(columns, 1, keepdims=True) / len(points)
    return 4 * np.add.reduce(abs(centred), 1) / max(len(points) - 1, 1)
