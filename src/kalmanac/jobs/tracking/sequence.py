"""Track a whole recording: causally, or with hindsight."""

from typing import Any, NamedTuple

import numpy as np

from ...errors import DataError
from ...model.model import Model
from ...run.verbs import smooth
from ...timeline.arrays import floats
from .checks import BadDetection, detections_of
from .tracker import Scan, Tracker


class TrackRows(NamedTuple):
    """One row for each track in each frame, by time and then id. `detection` is the input's row, or -1."""

    t: np.ndarray
    id: np.ndarray
    position: np.ndarray
    velocity: np.ndarray
    std: np.ndarray
    detection: np.ndarray


def _times(values: Any, name: str) -> np.ndarray:
    times = floats(values, name)
    if times.ndim != 1:
        raise DataError(f"{name} has shape {times.shape}: give a flat list of times")
    if not (finite := np.isfinite(times)).all():
        row, fault = int(finite.argmin()), "has a time that is NaN or infinite: fill it in, or leave it out"
        raise BadDetection(row, fault) if name == "t" else DataError(f"frame {row} {fault}")
    return times


def track_all(
    tracker: Tracker, t: Any, detections: Any, scores: Any = None, *, offline: bool = False, frames: Any = None
) -> TrackRows:
    """Step the tracker through a recording that has one row for each detection, in any order of time.

    `t` and `scores` are (D,) and `detections` is (D, m). `frames` adds the times of frames with no detection. No row
    depends on a later frame, unless `offline`: then each track is smoothed from its first detection to its last good
    one, through its gaps and the frames before it was confirmed.

    >>> t = np.arange(5) / 10
    >>> km.track_all(km.Tracker.for_points(2), t, np.column_stack([10 * t, 0 * t]), offline=True).id
    array([1, 1, 1, 1, 1])
    """
    t, scan = _times(t, "t"), tracker.scan(detections, 0.0, scores, None, tracker.geometry.inputs)
    if len(t) != len(scan.readings):
        raise DataError(f"t has {len(t)} times for {len(scan.readings)} detections: give one for each")
    detections = detections_of(detections, scan.space)
    times = np.unique(t if frames is None else np.concatenate([t, _times(frames, "frames")]))
    order = t.argsort(kind="stable")
    ends = t[order].searchsorted(times, side="right").tolist()
    space = tracker.model.prior.space
    parts = [
        (np.empty(0), np.empty(0, int), np.empty((0, space.size)), np.empty((0, space.dims, space.dims)), order[:0])
    ]
    owner, trusted = np.full(len(t), -1), np.zeros(len(t), bool)
    ids: dict[int, int] = {}  # by key
    for now, start, end in zip(times.tolist(), [0, *ends], ends, strict=False):
        rows = order[start:end]
        tracks = tracker.step(detections[rows], now, None if scan.scores is None else scan.scores[rows])
        if offline:
            ledger = tracker.ledger
            hit = ledger.detection >= 0
            owner[rows[ledger.detection[hit]]] = ledger.key[hit]
            trusted[rows[tracks.detection[tracks.detection >= 0]]] = True
            ids.update(zip(ledger.key[ledger.id > 0].tolist(), ledger.id[ledger.id > 0].tolist(), strict=True))
        elif len(tracks):
            source = np.append(rows, -1)[tracks.detection]
            parts.append((np.full(len(tracks), now), tracks.id, tracks.mean, tracks.cov, source))
    by_track = order[owner[order].argsort(kind="stable")]
    for rows in np.split(by_track, np.flatnonzero(np.diff(owner[by_track])) + 1) if ids else ():
        if trusted[rows].any():
            rows = rows[: np.flatnonzero(trusted[rows])[-1] + 1]
            span, mean, cov, source = _smoothed(tracker, scan, rows, t[rows], times)
            parts.append((span, np.full(len(span), ids[owner[rows[0]]]), mean, cov, source))
    when, who, mean, cov, source = map(np.concatenate, zip(*parts, strict=True))
    geometry, order = tracker.geometry, np.lexsort((who, when))
    columns = when, who, geometry.position(mean), geometry.velocity(mean), geometry.std(mean, cov), source
    return TrackRows(*(column[order] for column in columns))


def _smoothed(tracker: Tracker, scan: Scan, rows: np.ndarray, t: np.ndarray, times: np.ndarray) -> tuple[Any, ...]:
    """One track's times, means, covariances and detections, in every frame from the first of `rows` to the last."""
    places, model, fleet = times.searchsorted(t), tracker.model, tracker.fleet
    span = times[places[0] : places[-1] + 1]
    source = np.full(len(span), -1)
    source[places - places[0]] = rows
    latest = tracker.geometry.inputs | {"t": t[:1]}
    arguments = {name: latest.get(name, x) for name, x in scan.arguments.items()}
    prior = fleet.layout.belief(tracker.start(scan._replace(arguments=arguments), rows[:1])[0])
    readings = scan.readings[source]
    readings[0] = readings[source < 0] = np.nan  # the first is in the prior already
    inputs = {name: x.repeat(len(span)) for name, x in tracker.geometry.inputs.items()}
    if "score" in arguments:
        inputs["score"] = np.ones(len(span)) if scan.scores is None else scan.scores[source]
    own = Model(prior, model.motion, model.sensors[scan.sensor], constraints=model.constraints)
    timeless = model.stepwise and "t" not in arguments  # such a motion steps once a frame
    path = smooth(own, readings, None if timeless else span, inputs=inputs, method=fleet.method)
    dims = prior.space.dims
    return span, path.mean.reshape(len(span), -1), path.cov.reshape(len(span), dims, dims), source
