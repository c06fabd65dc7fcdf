"""Track a whole recording: causally, or with hindsight."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from ...api import smooth
from ...errors import DataError
from ...model.model import Model
from ...timeline.arrays import floats
from .checks import BadDetection, detections_of
from .geometry import DetectionGeometry
from .tracker import DetectionBatch, Tracker
from .tracks import Tracks

_ROWS_AT_ONCE = 50_000
_Steps = Iterator[tuple[np.ndarray, Tracks]]  # each frame's rows of the detections, and the tracks after it


class TrackRows(NamedTuple):
    """One row for each track in each frame, by time and then id. `detection` is the input's row, or -1."""

    t: np.ndarray
    id: np.ndarray
    position: np.ndarray
    velocity: np.ndarray
    std: np.ndarray
    detection: np.ndarray

    @staticmethod
    def joined(parts: Iterable["TrackRows"]) -> "TrackRows":
        """The rows of all the parts, end to end."""
        return TrackRows(*map(np.concatenate, zip(*parts, strict=True)))

    def in_order(self) -> "TrackRows":
        """By time, and then by id."""
        order = np.lexsort((self.id, self.t))
        return TrackRows(*(column[order] for column in self))


class _Part(NamedTuple):
    """Rows of one frame or of one track, with the model's whole state."""

    t: np.ndarray
    id: np.ndarray
    mean: np.ndarray
    cov: np.ndarray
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
    t = _times(t, "t")
    scan = tracker.scan(detections, 0.0, scores, None, tracker.geometry.inputs)
    if len(t) != len(scan.readings):
        raise DataError(f"t has {len(t)} times for {len(scan.readings)} detections: give one for each")
    times = np.unique(t if frames is None else np.concatenate([t, _times(frames, "frames")]))
    steps = _stepped(tracker, t, detections_of(detections, scan.space), scan.scores, times)
    parts = _with_hindsight(tracker, steps, scan, t, times) if offline else _as_reported(steps)

    # A whole covariance takes several times the room of a row, so few are kept at once.
    space, no_rows = tracker.model.prior.space, np.empty(0, int)
    nothing = _Part(np.empty(0), no_rows, np.empty((0, space.size)), np.empty((0, space.dims, space.dims)), no_rows)
    done, waiting, count = [], [nothing], 0
    for part in parts:
        waiting.append(part)
        if (count := count + len(part.t)) > _ROWS_AT_ONCE:
            done.append(_rows(tracker.geometry, waiting))
            waiting, count = [nothing], 0
    return TrackRows.joined([*done, _rows(tracker.geometry, waiting)]).in_order()


def _rows(geometry: DetectionGeometry, parts: list[_Part]) -> TrackRows:
    t, id, mean, cov, detection = map(np.concatenate, zip(*parts, strict=True))
    return TrackRows(t, id, geometry.position(mean), geometry.velocity(mean), geometry.std(mean, cov), detection)


def _stepped(tracker: Tracker, t: np.ndarray, detections: np.ndarray, scores: Any, times: np.ndarray) -> _Steps:
    order = t.argsort(kind="stable")
    ends = t[order].searchsorted(times, side="right").tolist()
    for now, start, end in zip(times.tolist(), [0, *ends], ends, strict=False):
        rows = order[start:end]
        yield rows, tracker.step(detections[rows], now, None if scores is None else scores[rows])


def _as_reported(steps: _Steps) -> Iterator[_Part]:
    for rows, tracks in steps:
        if len(tracks):
            source = np.append(rows, -1)[tracks.detection]
            yield _Part(np.full(len(tracks), tracks.t), tracks.id, tracks.mean, tracks.cov, source)


def _with_hindsight(
    tracker: Tracker, steps: _Steps, scan: DetectionBatch, t: np.ndarray, times: np.ndarray
) -> Iterator[_Part]:
    """Each track from its first detection to the last with which it was reported."""
    owner = np.full(len(t), -1)  # the key of the track that took each detection
    reported_as = np.zeros(len(t), int)  # the id of that track, if it was reported in that frame
    for rows, tracks in steps:
        ledger = tracker.ledger
        hit, shown = ledger.detection >= 0, tracks.detection >= 0
        owner[rows[ledger.detection[hit]]] = ledger.key[hit]
        reported_as[rows[tracks.detection[shown]]] = tracks.id[shown]
    by_track = np.lexsort((t, owner))
    for rows in np.split(by_track, np.flatnonzero(np.diff(owner[by_track])) + 1):
        if len(reported := np.flatnonzero(reported_as[rows])):
            rows = rows[: reported[-1] + 1]
            yield _smoothed(tracker, scan, rows, t[rows], times, reported_as[rows[-1]])


def _smoothed(
    tracker: Tracker, scan: DetectionBatch, rows: np.ndarray, t: np.ndarray, times: np.ndarray, id: int
) -> _Part:
    """One track in every frame from the first of its detections, `rows`, to the last."""
    model, fleet = tracker.model, tracker.fleet
    places = times.searchsorted(t)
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
    path = smooth(own, readings, None if timeless else span, inputs=inputs, method=fleet.method.textbook())
    count, dims = len(span), prior.space.dims
    return _Part(span, np.full(count, id), path.mean.reshape(count, -1), path.cov.reshape(count, dims, dims), source)
