"""Which tracks were real, given the whole recording."""

import math

import numpy as np

from ..records import RecordLayout
from .life import LASTING, PROOF, support


class Review:
    """For each of `count` detections, some fields of the track that took it, as they stood in that frame."""

    def __init__(self, layout: RecordLayout, count: int, *more: str) -> None:
        self._layout, self._names = layout, ["key", "lead", "is_shown", *more]
        self._columns = [layout.starts[name] for name in self._names]
        self._record = np.zeros((count, len(self._names)))

    def __getitem__(self, name: str) -> np.ndarray:
        return self._record[:, self._names.index(name)]

    def note(self, tracks: np.ndarray, rows: np.ndarray) -> None:
        """The tracks after a frame whose detections were these rows."""
        taken = self._layout.field(tracks, "detection").astype(int)
        (hit,) = (taken >= 0).nonzero()
        self._record[rows[taken[hit]]] = tracks[hit[:, None], self._columns]

    def believed(self, frame: np.ndarray, lasted: np.ndarray, vanished: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The detections of real tracks, in order of track and time, and which is the first of its track."""
        clutter = vanished.sum() / (vanished.sum() + lasted.sum() + 1)
        return _believed(self, frame, *_reported(self, frame), clutter)


def _reported(history: Review, frame: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The detections in order of track and time, up to each track's last reported one, and which are first."""
    track, rows = history["key"], np.lexsort((frame, history["key"]))
    number = (np.diff(track[rows], prepend=-1) != 0).cumsum()
    (shown,) = history["is_shown"][rows].nonzero()
    last = np.full(len(rows) + 1, -1)
    np.maximum.at(last, number[shown], shown)
    rows = rows[np.arange(len(rows)) <= last[number]]
    return rows, np.diff(track[rows], prepend=-1) != 0


def _believed(
    history: Review, frame: np.ndarray, rows: np.ndarray, is_first: np.ndarray, clutter: float
) -> tuple[np.ndarray, np.ndarray]:
    """Without the tracks, their beginnings and their runs that have too little support. `clutter` is 0 to 1."""
    number = is_first.cumsum()
    is_quiet = clutter < 0.5
    run = (is_first | (np.diff(frame[rows], prepend=0) > 1)).cumsum()
    worth = support(history["lead"][rows], np.bincount(run)[run], np.bincount(number)[number], is_quiet)
    worth -= clutter  # the more newcomers vanish, the more is asked of each detection, and of each track
    # A track starts where the evidence before it is worst, and no later than it was first reported.
    before = worth.cumsum() - worth
    is_shown = history["is_shown"][rows]
    shown_before = is_shown.cumsum() - is_shown
    (firsts,) = is_first.nonzero()
    before[shown_before > shown_before[firsts][number - 1]] = np.inf
    is_head = np.arange(len(rows)) < np.lexsort((before, number))[firsts][number - 1]
    evidence = np.bincount(number, worth * ~is_head)
    # Hindsight takes back no track that was long reported, and no reported run of a track that it keeps.
    is_real = (evidence >= math.log(LASTING) * clutter) | (np.bincount(number, is_shown) >= PROOF)
    is_good_run = is_quiet | (np.bincount(run, worth) > 0) | (np.bincount(run, is_shown) > 0)
    keep = is_real[number] & is_good_run[run] & ~is_head
    return rows[keep], np.diff(number[keep], prepend=0) != 0
