"""Which tracks are real: each keeps the log-odds that it follows an object that is in view."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ...compiler.graph import Value, call, maximum, minimum
from . import rules

STRONG = 3.0  # the most that one lucky match adds, and the most that evidence or a score weighs in the assignment
STEADY = 0.3  # what a good fit adds beside a score: little, because a detector's mistakes also persist
FLOOR = -3.0  # here a new track is dropped
IN_VIEW = -2.0  # a confirmed track is reported above this
SCORE_WEIGHT = 2.5  # in the assignment, so that an object's best detection beats its weak duplicates
FAINT, SNUG = -2.3, 2.5  # a weak score (about 0.1) and a fit that together still carry a confirmed track ...
FADE = -0.1  # ... at this cost a frame
CONFIRM = 7.0  # the evidence at which a track gets its id
CEILING = 9.0  # the most that it can bank, which bounds how long it outlives its object
LOST_FRAMES = 20  # how long a lost track is kept when the unit of time is not known


class Policy(NamedTuple):
    min_score: float = 0.5  # a score below this counts against a track, and starts none
    patience: float | None = None  # how long a lost track may still be found again


class Matches(NamedTuple):
    """Pairs of a track and a detection's row. `fit` is the log-odds against clutter, and `support` the score's."""

    tracks: np.ndarray
    rows: np.ndarray
    fit: np.ndarray
    support: np.ndarray

    def take(self, places: np.ndarray) -> Matches:
        return Matches(self.tracks[places], self.rows[places], self.fit[places], self.support[places])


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
        alive = _alive(self.id, self.evidence, self.trusted, clock - (policy.patience or LOST_FRAMES))
        rows = alive[:0] if paused else alive
        return Ledger(*[column.take(rows, 0) for column in self])

    def gains(self, possible: Matches) -> np.ndarray:
        """What each match is worth over leaving both its track and its detection unmatched."""
        return _gain(self.id[possible.tracks], self.evidence[possible.tracks], possible.fit, possible.support)

    def weigh(self, matches: Matches, is_scored: bool, miss: float, clock: float) -> None:
        """Add one frame's evidence, in place. A poor match costs no more than a `miss`."""
        tracks, _, fit, support = matches
        earned = np.zeros(len(self.id))
        earned[tracks] = _earned(self.id[tracks], fit, support) if is_scored else np.minimum(fit, STRONG)
        self.evidence[:] = _evidence(self.evidence, self.detection, earned, miss)
        self.trusted[self.evidence > 0] = clock

    def confirm(self, last_id: int) -> int:
        """Give the next ids to the tracks that have earned one, in place. Returns the last id given."""
        ready = _ready(self.id, self.evidence)
        if len(ready):
            self.id[ready] = last_id + 1 + np.arange(len(ready))
        return last_id + len(ready)

    def shown(self) -> np.ndarray:
        return _shown(self.id, self.evidence, self.detection)


def _carries(fit: Value, support: Value) -> Value:
    return (fit > SNUG) & (support > FAINT)


@rules.where
def _alive(id: Value, evidence: Value, trusted: Value, oldest: Value) -> Value:
    return evidence > FLOOR if id == 0 else evidence > 0 or trusted >= oldest


@rules.each
def _gain(id: Value, evidence: Value, fit: Value, support: Value) -> Value:
    is_new = id == 0
    standing = 0.5 * minimum(evidence, STRONG) - STRONG * is_new
    gain = minimum(fit, 1e3) + standing + SCORE_WEIGHT * minimum(support, STRONG)
    # Some take the best that is left over: a new track, which knows no velocity and so fits nothing well in a crowd,
    # and one in view whose object has grown faint.
    takes_leftovers = support >= 0 if is_new else evidence > 0 and _carries(fit, support)
    return call("log1p", call("exp", gain)) if takes_leftovers and gain < STRONG else gain


@rules.each
def _earned(id: Value, fit: Value, support: Value) -> Value:
    earned = minimum(fit, STEADY) + support
    return maximum(earned, FADE) if id > 0 and _carries(fit, support) else earned


@rules.each
def _evidence(before: Value, detection: Value, earned: Value, miss: Value) -> Value:
    change = maximum(earned, miss) if detection >= 0 else miss
    return minimum(maximum(before + change, FLOOR), CEILING)


@rules.where
def _ready(id: Value, evidence: Value) -> Value:
    return id == 0 and evidence >= CONFIRM


@rules.where
def _shown(id: Value, evidence: Value, detection: Value) -> Value:
    return id > 0 and evidence > (IN_VIEW if detection >= 0 else 0.0)
