"""Keeps objects of different classes apart, while a label that flickers keeps its track."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from ...errors import DataError
from .records import RecordLayout

FIRST_FLICKER = 0.05  # the first guess at the chance that a detection has another label than its object
MOST_VOTES = 30  # that a label can bank


def classes_of(classes: Any, count: int) -> np.ndarray | None:
    """(D,) labels of any type. None and NaN say nothing."""
    if classes is None:
        return None
    labels = np.array(classes, object)
    if labels.shape != (count,):
        raise DataError(f"classes has shape {labels.shape}: give one label for each of the {count} detections")
    labels[labels != labels] = None
    return labels


def _is_known(labels: np.ndarray) -> np.ndarray:
    return np.asarray(labels != np.array(None))


class ClassVotes(NamedTuple):
    """Each track's label by majority, in order of the tracks' keys, and how often the detector's labels flicker."""

    key: np.ndarray
    label: np.ndarray
    votes: np.ndarray  # its lead over all other labels
    dissent: np.ndarray  # frames in a row with another label, or with no detection
    agreed: int = 0
    flickered: int = 0

    @classmethod
    def none(cls, count: int = 0) -> ClassVotes:
        return cls(np.zeros(count), np.full(count, None), np.zeros(count, int), np.zeros(count, int))

    def _of(self, keys: np.ndarray) -> ClassVotes:
        """A copy for the tracks with these keys."""
        new = self.none(len(keys))._replace(key=keys.copy(), agreed=self.agreed, flickered=self.flickered)
        if len(self.key):
            rows = self.key.searchsorted(keys).clip(max=len(self.key) - 1)
            is_old = self.key[rows] == keys
            for name in ("label", "votes", "dissent"):
                getattr(new, name)[is_old] = getattr(self, name)[rows[is_old]]
        return new

    def penalties(self, keys: np.ndarray, pairs: tuple[np.ndarray, np.ndarray], classes: np.ndarray) -> np.ndarray:
        """The log-odds against each pair of a track and a detection: those of so long a flicker."""
        own, (tracks, rows) = self._of(keys), pairs
        flicker = (self.flickered + 1) / (self.agreed + self.flickered + 1 / FIRST_FLICKER)
        length = np.minimum(own.dissent + 1, own.votes / 2)  # a label with few votes may itself be the flicker
        differs = (own.label[tracks] != classes[rows]) & _is_known(classes)[rows]
        return np.asarray(differs * length[tracks] * -math.log(max(flicker, FIRST_FLICKER)))

    def counted(
        self, layout: RecordLayout, tracks: np.ndarray, classes: np.ndarray | None, shown: np.ndarray
    ) -> tuple[ClassVotes, np.ndarray | None]:
        """The votes after a frame, and the labels of the tracks that are shown, if there have been classes."""
        if classes is None and not len(self.key):
            return self, None
        votes = self._after(layout.field(tracks, "key"), layout.field(tracks, "detection").astype(int), classes)
        return votes, votes.label[shown]

    def _after(self, keys: np.ndarray, detection: np.ndarray, classes: np.ndarray | None) -> ClassVotes:
        """With the votes of a frame, in which the tracks with these keys took these detections, or -1."""
        own = self._of(keys)
        if classes is None:
            return own
        labels = np.append(classes, np.array(None))[detection]
        is_cast = _is_known(labels)
        agrees = is_cast & (labels == own.label)
        differs = is_cast & ~agrees
        flickers = int((differs & (own.votes > 0)).sum())
        votes = np.minimum(own.votes + agrees - differs, MOST_VOTES)
        flips = differs & (votes <= 0)
        own.label[flips] = labels[flips]
        votes[flips] = 1
        dissent = np.where(agrees | flips, 0, own.dissent + (differs | (detection < 0)))
        return ClassVotes(
            own.key, own.label, votes, dissent, self.agreed + int(agrees.sum()), self.flickered + flickers
        )
