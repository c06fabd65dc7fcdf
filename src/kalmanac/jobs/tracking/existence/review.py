"""Which tracks were real, given the whole recording."""

import math

import numpy as np

from ..records import RecordLayout
from .life import LASTING, support
from .scores import SCORE_SPAN

ESTABLISHED = 50  # reported detections, after which hindsight no longer takes a track back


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
    if not len(rows):
        return rows, is_first
    number = is_first.cumsum()
    is_quiet = clutter < 0.5
    run = (is_first | (np.diff(frame[rows], prepend=0) > 1)).cumsum()
    own = support(history["lead"][rows], np.bincount(run)[run], np.bincount(number)[number], is_quiet)
    worth = own - clutter  # the more newcomers vanish, the more is asked of each detection, and of each track
    is_shown = history["is_shown"][rows]
    is_body = _past_beginning(worth, is_shown, is_first)

    def total(group: np.ndarray, values: np.ndarray) -> np.ndarray:
        return np.bincount(group, values * is_body)[group]

    evidence = total(number, worth)
    is_proven = evidence >= math.log(LASTING) * clutter
    # Scores only rank tracks, so one is taken back only if it is far weaker than most of those that were reported.
    merit = evidence / total(number, np.ones(len(rows)))
    is_usual = merit >= np.median(merit[is_shown > 0]) - SCORE_SPAN
    was_right = (total(run, is_shown) > 0) & (~is_proven | (total(run, own) > 0))
    is_real = is_proven | is_usual | (total(number, is_shown) >= ESTABLISHED)
    keep = is_real & (is_quiet | (total(run, worth) > 0) | was_right) & is_body
    return rows[keep], np.diff(number[keep], prepend=0) != 0


def _past_beginning(worth: np.ndarray, is_shown: np.ndarray, is_first: np.ndarray) -> np.ndarray:
    """A track starts where the evidence before it is worst, and no later than it was first reported."""
    (firsts,), track = is_first.nonzero(), is_first.cumsum() - 1
    before, shown_before = worth.cumsum() - worth, is_shown.cumsum() - is_shown
    before[shown_before > shown_before[firsts][track]] = np.inf
    return np.asarray(np.arange(len(worth)) >= np.lexsort((before, track))[firsts][track])
