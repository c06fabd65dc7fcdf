"""From a table of detections to a table of tracks."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import polars as pl

from ...tables.checks.detections import are_placeholders, require_followed, require_one_frame_a_time, require_sizes
from ...tables.columns import headers
from ...tables.columns.errors import TableError, counted, quoted
from ...tables.columns.numerals import cells, decimal_mark, with_decimal_point
from ...tables.columns.times import as_seconds, usual_step
from . import Tracker, TrackRows, track_all
from .detections import (
    BOX_FORMS,
    DetectionColumns,
    chances,
    find_classes,
    find_detection_columns,
    find_score,
    read_scores,
    unpack_boxes,
)
from .frames import VIDEO_FPS, FrameTimes, find_frame_times, frame_numbers_in
from .restarts import past_restarts

_DECIMALS = 6
_SLOWEST_VIDEO = 10.0  # s between frames


class _Found(NamedTuple):
    detections: np.ndarray
    scores: np.ndarray | None
    classes: np.ndarray | None


@dataclass(frozen=True)
class Tracked:
    """A table's detections and their tracks. `rows.t` is on the clock's own scale, and `rows.detection` is a row."""

    frame: pl.DataFrame
    clock: FrameTimes
    geometry: DetectionColumns
    detections: np.ndarray  # (N, d), NaN in a row that holds none
    scores: np.ndarray  # (N,), from 0 to 1
    rows: TrackRows
    keys: list[str]
    summary: list[str]
    shift: int = 0  # of frame numbers, in MOTChallenge text

    def table(self) -> pl.DataFrame:
        """Time, id, the place in the input's form, its rate and its error, and the rest of the matched input row."""
        rows, names = self.rows, self.geometry.columns
        # A box's errors are those of its edges, whatever its form: a size's would need their correlation.
        edges = names if self.geometry.form in ("points", "corners") else ("left", "top", "right", "bottom")
        columns = [self.clock.labels(rows.t), pl.Series("id", rows.id)]
        columns += _series(names, self.geometry.written(rows.position))
        columns += _series([f"{name}_rate" for name in names], self.geometry.written(rows.velocity))
        columns += _series([f"{name}_std" for name in edges], rows.std)
        columns.append(pl.Series("detection", rows.detection))
        matched = pl.Series(rows.detection).replace(-1, None)
        any_match = pl.DataFrame({"row": matched, "id": rows.id}).select(pl.max("row").over("id")).to_series()
        for column in self.frame.drop(*names, *self.clock.times.columns):
            carried = with_decimal_point(column, self.clock.decimal)
            columns.append(carried.gather(any_match if column.name in self.keys else matched))
        named: dict[str, pl.Series] = {}
        for column in columns:
            named[headers.unused(column.name, named, "_in")] = column
        return pl.DataFrame(named)

    def mot_table(self) -> pl.DataFrame:
        """The columns of MOTChallenge text. The score of a row with no detection is 0."""
        rows = self.rows
        box = _series(("left", "top", "width", "height"), rows.position @ BOX_FORMS["corner and size"].T)
        score = pl.Series("score", _rounded(np.append(self.scores, 0.0)[rows.detection]))
        return pl.DataFrame([self.clock.labels(rows.t + self.shift), pl.Series("id", rows.id), *box, score])


def track_frame(
    frame: pl.DataFrame,
    *,
    fps: float | None = None,
    offline: bool = False,
    time: str | None = None,
    time_format: str | None = None,
    columns: Sequence[str] | None = None,
    box: str | None = None,
    score: str | None = None,
    score_scale: str | None = None,
    in_percent: bool = True,
    min_score: float | None = None,
    classes: str | None = None,
    by: Sequence[str] = (),
    decimal: str | None = None,
    as_mot: bool = False,
    first_frame: int | None = None,
    restarts: str | None = None,
) -> Tracked:
    """Track the detections of a table, in any order of rows.

    `in_percent` says that the scores may be percentages, and `as_mot` that the result must fit MOTChallenge text.
    `box` is one of `BOX_FORMS`, and `first_frame` the number that the table's format gives the first frame.
    `restarts` says whether to "follow" a clock that falls back or to "sort" by it, where the objects do not show.
    """
    if fps is not None and not 1e-6 <= fps <= 1e6:
        raise TableError("{option} is a positive number of frames a second, from 1e-6 to 1e6", option="fps")
    if min_score is not None and not 0 <= min_score <= 1:
        raise TableError("{option} is a chance from 0 to 1, whatever the scale of the scores", option="min_score")
    decimal = decimal or decimal_mark(frame)
    keys = headers.find_all([name.strip() for name in by], frame.columns, "by")
    if columns is None:
        frame, columns = unpack_boxes(frame, box)
    geometry = find_detection_columns([name for name in frame.columns if name not in keys], columns)
    if box is not None:
        if not geometry.is_boxes:
            raise TableError("{option} is for the four columns of a box, and this table has points", option="box")
        geometry = replace(geometry, form=box)
    rest = frame.drop(*geometry.columns, *keys)
    score = None if score_scale == "none" else find_score(rest.columns, score)
    classes = find_classes(rest.columns, classes)
    clock = find_frame_times(rest.drop(score or ()), time, time_format, fps, decimal)
    clock = clock if time else _finest(clock, rest)
    if as_mot and not (geometry.is_boxes and clock.counts_frames):
        raise TableError("MOTChallenge text holds boxes by frame number, which this table has not; write .csv")
    detections = geometry.read(frame, decimal)
    if box is None and geometry.form == "corner and size":
        require_sizes(detections, geometry.columns)
    clock, notes = past_restarts(clock, detections, frame.drop(*geometry.columns, *clock.times.columns), keys, restarts)
    clock, timing = _with_rate(clock.grouped(detections), geometry)

    ticks = clock.times.values
    is_flat = (detections[:, 2:] == detections[:, :2]).any(axis=1) if geometry.is_boxes else np.zeros(len(ticks), bool)
    detections[is_flat] = np.nan
    order = np.argsort(ticks, kind="stable")
    if not geometry.is_boxes and (is_blank := are_placeholders(detections, ticks)).any():
        notes.append(f"Took {counted(is_blank.sum(), 'row')} at {detections[is_blank][0].tolist()} for no detection.")
        detections[is_blank] = np.nan
    if geometry.is_boxes and not (clock.counts_frames or keys or time):
        require_one_frame_a_time(ticks[order], detections[order], clock.times.columns[-1])
    scores, scoring = np.ones(len(ticks)), "no scores"
    if score is not None:
        values, written = read_scores(frame[score], decimal)
        scores[order], scale = chances(values[order], ticks[order], score_scale or written, in_percent)
        scoring = f"{quoted(score)} as a {scale} score"
    elif min_score is not None:
        raise TableError(
            "{option} needs scores, and none were read; name their column with --score", option="min_score"
        )
    labels = None if classes is None else cells(frame[classes]).replace("", None).rank("dense").to_numpy()
    given = pl.DataFrame(np.c_[ticks, detections, scores, scores if labels is None else labels])
    is_copy = ~given.select(pl.struct(pl.all(), *frame.select(keys)).is_first_distinct()).to_series().to_numpy()
    if (is_copy := is_copy & np.isfinite(detections[:, 0])).any():
        notes.append(f"Left out {counted(is_copy.sum(), 'row')} that repeated another.")
        detections[is_copy] = np.nan
    found = _Found(detections, None if score is None else scores, labels)
    parts = [_track(clock, geometry, found, rows, min_score, offline) for rows in _groups(frame, keys, order)]
    rows = _merged(parts)

    count = int(np.isfinite(detections[:, 0]).sum())
    tracks, followed = len(np.unique(rows.id)), int((rows.detection >= 0).sum())
    if not (clock.counts_frames or keys or fps):
        require_followed(ticks[order], detections[order], followed, tracks, _stride(rows, ticks[order]))
    summary = [
        f"Found {counted(tracks, 'track')} among {counted(count, 'detection')}; {followed:,} are on a track.",
        f"Read {quoted(*geometry.columns)} as {geometry.form}, {scoring}, and {timing}.",
        *notes,
    ]
    if labels is not None and np.nanmax(labels, initial=0) > 1:
        summary.append(f"Kept the classes in {quoted(str(classes))} apart.")
    if is_flat.any():
        summary.append(f"Left out {counted(int(is_flat.sum()), 'detection')} of zero size.")
    if count and score is not None and not len(rows.id):
        summary.append("If the scores are not chances from 0 to 1, say so with --score-scale; or set --min-score.")
    shift = 1 - int(ticks.min(initial=1 if first_frame is None else first_frame)) if as_mot else 0
    if shift:
        summary.append(f"Added {shift} to each frame number, as MOTChallenge text counts from 1.")
    return Tracked(frame, clock, geometry, detections, scores, rows, keys, summary, shift)


def _finest(clock: FrameTimes, table: pl.DataFrame) -> FrameTimes:
    """The frame numbers, at the rate that the clock shows, if it is so coarse that they count on while it stands."""
    name = frame_numbers_in(table)
    if name is None or clock.counts_frames:
        return clock
    counts = cells(table[name]).cast(pl.Float64, strict=False).to_numpy()
    ticks, firsts = np.unique(clock.times.values, return_index=True)
    steps = np.diff(counts)
    if np.sum((steps > 0) & (np.diff(clock.times.values) == 0)) <= max(len(ticks) / 10, 3 * np.sum(steps < 0)):
        return clock
    numbered = find_frame_times(table, name, None, clock.fps, clock.decimal)
    frames, seconds = np.diff(counts[firsts])[1:], np.diff(ticks)[1:]  # the first tick is seen only in part
    is_usual = (frames > 0) & (seconds < 1.5 * usual_step(ticks))
    if clock.fps or not clock.times.in_seconds or not is_usual.any():
        return numbered
    return replace(numbered, fps=float(frames[is_usual].sum() / seconds[is_usual].sum()))


def _with_rate(clock: FrameTimes, geometry: DetectionColumns) -> tuple[FrameTimes, str]:
    """The clock with the rate that frame numbers need, and its description."""
    name = quoted(*clock.times.columns)
    if not clock.counts_frames:
        step = usual_step(np.unique(clock.times.values))
        if geometry.is_boxes and not clock.times.in_seconds and step >= _SLOWEST_VIDEO:
            cause = f"{name} steps by {step:.3g} from frame to frame, so it may not be in seconds"
            raise TableError(cause + "; give its unit with {option}, such as ms or s", option="time_format")
        clock = replace(clock, times=as_seconds(clock.times))
        return clock, f"{name} as the time ({clock.times.meaning})"
    if clock.fps is not None:
        return clock, f"{name} at {clock.fps:g} frames a second"
    if not geometry.is_boxes:
        raise TableError(f"{name} counts frames; give the frames a second with {{option}}", option="fps")
    return replace(clock, fps=VIDEO_FPS), f"{name} at an assumed {VIDEO_FPS:g} frames a second (see --fps)"


def _stride(rows: TrackRows, ticks: np.ndarray) -> float:
    """How many of the table's rows, at these sorted times, usually lie from one detection of a track to its next."""
    (hit,) = (rows.detection >= 0).nonzero()
    hit = hit[rows.id[hit].argsort(kind="stable")]
    steps = np.diff(ticks.searchsorted(rows.t[hit]))[np.diff(rows.id[hit]) == 0]
    return float(np.median(steps)) if len(steps) else 0.0


def _groups(frame: pl.DataFrame, keys: list[str], order: np.ndarray) -> list[np.ndarray]:
    """The rows of each group in order of time, the groups in order of their first rows."""
    if not keys:
        return [order]
    labels = pl.DataFrame({f"key{k}": cells(frame[name]).gather(order) for k, name in enumerate(keys)})
    return [group["row"].to_numpy() for group in labels.with_columns(row=order).partition_by(labels.columns)]


def _track(
    clock: FrameTimes,
    geometry: DetectionColumns,
    given: _Found,
    rows: np.ndarray,
    min_score: float | None,
    offline: bool,
) -> TrackRows:
    detections, scores, classes = given
    ticks, size = clock.times.values, detections.shape[1]
    frames = clock.frames(np.unique(ticks[rows]))
    rows = rows[np.isfinite(detections[rows, 0])]
    if not len(rows):
        nowhere = np.empty((0, size))
        return TrackRows(np.empty(0), rows, nowhere, nowhere, nowhere, rows)
    tracker = (
        Tracker.for_boxes(min_score=min_score) if geometry.is_boxes else Tracker.for_points(size, min_score=min_score)
    )
    seconds = clock.seconds(frames)
    found = track_all(
        tracker,
        clock.seconds(ticks[rows]),
        detections[rows],
        None if scores is None else scores[rows],
        classes=None if classes is None else classes[rows],
        offline=offline,
        frames=seconds,
    )
    return found._replace(t=frames[np.searchsorted(seconds, found.t)], detection=np.append(rows, -1)[found.detection])


def _merged(parts: list[TrackRows]) -> TrackRows:
    """All rows by time and then id, with the tracks numbered from 1 in order of their first appearance."""
    rows = TrackRows.joined(part._replace(id=part.id * len(parts) + k) for k, part in enumerate(parts))
    by_time = np.argsort(rows.t, kind="stable")
    _, first, track = np.unique(rows.id[by_time], return_index=True, return_inverse=True)
    rows.id[by_time] = first.argsort().argsort()[track] + 1
    return rows.in_order()


def _series(names: Sequence[str], values: np.ndarray) -> list[pl.Series]:
    return [pl.Series(name, column) for name, column in zip(names, _rounded(values).T, strict=True)]


def _rounded(values: np.ndarray) -> np.ndarray:
    return values.round(_DECIMALS) + 0.0
