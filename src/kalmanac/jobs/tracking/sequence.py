"""Track a whole recording: causally, or with hindsight."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ...errors import DataError
from ...timeline.arrays import floats
from .checks import BadDetection, scores_of
from .classes import classes_of
from .learnt.follower import SceneFollower
from .tracker import Tracker
from .tracks import TrackRows, Tracks

_Steps = Iterator[tuple[np.ndarray, Tracks]]  # each frame's rows of the detections, and the tracks after it


def _times(values: Any, name: str) -> np.ndarray:
    times = floats(values, name)
    if times.ndim != 1:
        raise DataError(f"{name} has shape {times.shape}: give a flat list of times")
    if not (finite := np.isfinite(times)).all():
        row, fault = int(finite.argmin()), "has a time that is NaN or infinite: fill it in, or leave it out"
        raise BadDetection(row, fault) if name == "t" else DataError(f"frame {row} {fault}")
    return times


def track_all(
    tracker: Tracker,
    t: Any,
    detections: Any,
    scores: Any = None,
    *,
    classes: Any = None,
    offline: bool = False,
    frames: Any = None,
) -> TrackRows:
    """Step the tracker through a recording that has one row for each detection, in any order of time.

    `t`, `scores` and `classes` are (D,) and `detections` is (D, m). `frames` adds the times of frames with no
    detection. No row depends on a later frame, unless `offline`: then each track is smoothed from its first detection
    to its last good one, through its gaps and the frames before it was confirmed.

    >>> t = np.arange(5) / 10
    >>> km.track_all(km.Tracker.for_points(2), t, np.column_stack([10 * t, 0 * t]), offline=True).id
    array([1, 1, 1, 1, 1])
    """
    t, follower = _times(t, "t"), tracker.follower
    readings = follower.readings(detections)
    if len(t) != len(readings):
        raise DataError(f"t has {len(t)} times for {len(readings)} detections: give one for each")
    scores, classes = scores_of(scores, len(t)), classes_of(classes, len(t))
    times = np.unique(t if frames is None else np.concatenate([t, _times(frames, "frames")]))
    is_box = isinstance(follower, SceneFollower) and follower.axes.is_box
    given = floats(detections, "detections").reshape(readings.shape) if is_box else readings
    order = t.argsort(kind="stable")
    ends = t[order].searchsorted(times, side="right").tolist()

    def steps() -> _Steps:
        for now, start, end in zip(times.tolist(), [0, *ends], ends, strict=False):
            rows = order[start:end]
            own_scores, own_classes = (None if x is None else x[rows] for x in (scores, classes))
            yield rows, follower.step(given[rows], now, own_scores, own_classes, None, {})

    if not offline:
        parts = list(_as_reported(steps()))
    elif not isinstance(follower, SceneFollower):
        scan = follower.scan(detections, 0.0, scores, None, {})
        parts = list(follower.smoothed_tracks(steps(), scan, t, times))
    else:
        from .learnt.hindsight import smoothed_tracks  # a live tracker need not load it

        parts = [smoothed_tracks(follower, steps(), readings, t, times)]
    return TrackRows.joined([_no_rows(tracker), *parts]).in_order()


def _no_rows(tracker: Tracker) -> TrackRows:
    follower = tracker.follower
    size = follower.axes.state_size if isinstance(follower, SceneFollower) else follower.model.prior.space.size
    geometry, mean, rows = follower.geometry, np.empty((0, size)), np.empty(0, int)
    return TrackRows(
        np.empty(0), rows, geometry.position(mean), geometry.velocity(mean), geometry.std(mean, mean), rows
    )


def _as_reported(steps: _Steps) -> Iterator[TrackRows]:
    for rows, tracks in steps:
        if len(tracks):
            source, t = np.append(rows, -1)[tracks.detection], np.full(len(tracks), tracks.t)
            yield TrackRows(t, tracks.id.copy(), tracks.position, tracks.velocity, tracks.std, source)
