"""When a detector's frames were, including those that found nothing and so left no row in its table."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from ...tables.checks.detections import are_interleaved
from ...tables.columns import headers
from ...tables.columns.errors import TableError, quoted
from ...tables.columns.numerals import cells, holds_numbers, numbers, with_decimal_point
from ...tables.columns.retime import retimed
from ...tables.columns.times import Times, find_times, is_time_name, usual_step

VIDEO_FPS = 30.0
MOST_EMPTY = 300  # frames restored in one gap; no track outlives so many misses
_RECENT = 32  # steps that tell the frame rate
_COUNTING = {"count", "counter", "id", "idx", "index", "no", "nr", "num", "number"}


@dataclass(frozen=True)
class FrameTimes:
    """Each row's time in seconds or, if `counts_frames`, as a frame number."""

    times: Times
    fps: float | None
    counts_frames: bool
    decimal: str

    def seconds(self, ticks: np.ndarray) -> np.ndarray:
        return ticks / self.fps if self.counts_frames and self.fps else ticks

    def frames(self, ticks: np.ndarray) -> np.ndarray:
        """These distinct, sorted times with the empty frames between them. No gap's frames depend on a later time."""
        steps = np.diff(ticks)
        if self.counts_frames:  # a detector that is run on every fifth frame has not missed the other four
            spans = steps / np.gcd.accumulate(steps.astype(np.int64))
        else:
            spans = np.maximum(np.round(steps * self.fps), 1) if self.fps else _spans(steps)
        empty = np.minimum(spans - 1, MOST_EMPTY).astype(int)
        gap = np.repeat(np.arange(len(steps)), empty)
        nth = np.arange(len(gap)) - np.searchsorted(gap, gap) + 1
        return np.union1d(ticks, ticks[gap] + nth * (steps / spans)[gap])

    def grouped(self, places: np.ndarray) -> "FrameTimes":
        """With one time for the rows of a frame, if a logger stamped each as it wrote it. `places` are the rows'."""
        order = np.argsort(self.times.values, kind="stable")
        ticks = self.times.values[order]
        steps = np.diff(ticks)
        if self.counts_frames or not steps.any():
            return self
        if (pause := _pause(steps)) is not None:
            is_new = steps > pause
        elif self.fps:
            is_new = np.diff(np.floor((ticks - ticks[0]) * self.fps + 1e-3)) > 0
        else:
            return self
        if not are_interleaved(places[order], (steps > 0) & ~is_new):
            return self
        values = np.empty(len(ticks))
        values[order] = np.maximum.accumulate(np.where(np.append(True, is_new), ticks, -np.inf))
        meaning = f"{self.times.meaning}, with the rows of a frame stamped apart"
        return replace(self, times=replace(self.times, values=values, meaning=meaning))

    def labels(self, ticks: np.ndarray) -> pl.Series:
        """These times as the table writes its own."""
        if self.counts_frames:
            return pl.Series("frame", ticks).cast(pl.Int64)
        made = retimed(self.times, ticks).label.alias("time")
        if not made.dtype.is_numeric() or not holds_numbers(self.times.label):
            return made
        # A frame of the table keeps its time to the letter, so that the two can be joined on it.
        known, rows = np.unique(self.times.values, return_index=True)
        nearest = np.searchsorted(known, ticks).clip(max=len(known) - 1)
        is_given = pl.Series(known[nearest] == ticks)
        if self.times.label.dtype != pl.String:
            return self.times.label.gather(rows[nearest]).zip_with(is_given, made).alias("time")
        written = with_decimal_point(cells(self.times.label), self.decimal).gather(rows[nearest])
        return written.zip_with(is_given, made.cast(pl.String).str.strip_suffix(".0")).alias("time")


def find_frame_times(
    frame: pl.DataFrame, name: str | None, form: str | None, fps: float | None, decimal: str
) -> FrameTimes:
    """The table's times or, if it has none, its frame numbers. Every row must have one."""
    counters = [column for column in frame.columns if _is_frame_name(column)]
    if name is not None:
        name = headers.find(name, frame.columns, "time")
        if fps and not form and not is_time_name(name) and _are_counts(frame[name], decimal):
            counters.append(name)
    elif counters and not any(is_time_name(other) for other in frame.columns if other not in counters):
        name = frame_numbers_in(frame)
    if name in counters:
        times = Times(numbers(frame[name], decimal), frame[name], (name,), "frame numbers")
        faulty, cause = times.values % 1 != 0, "is not a whole frame number"
    else:
        times = _find_times(frame.drop(counters), name, form, decimal)
        faulty, cause = np.isnan(times.values), "is not a time"
    faulty |= abs(times.values) > 2**53
    if faulty.any():
        row = int(faulty.argmax())
        cell = quoted(times.label[row] or "")
        raise TableError(f"{cell} in column {quoted(*times.columns)} {cause}; correct it or remove the row", row)
    return FrameTimes(times, fps, name in counters, decimal)


def frame_numbers_in(frame: pl.DataFrame) -> str | None:
    """The column that numbers the frames. Of several it is the finest, as a `frame_count` may be the video's length."""
    return max(filter(_is_frame_name, frame.columns), key=lambda name: frame[name].n_unique(), default=None)


def _is_frame_name(name: str) -> bool:
    return headers.core(name, _COUNTING) == ["frame"]


def _are_counts(column: pl.Series, decimal: str) -> bool:
    """Whether it holds whole numbers in steps that frames would have, and milliseconds would not."""
    if not holds_numbers(column):
        return False
    values = np.unique(numbers(column, decimal))
    return bool((values % 1 == 0).all() and values[-1] < 1e8 and usual_step(values) <= 10)


def _pause(steps: np.ndarray) -> float | None:
    """A length of step that tells those between frames from those within one, if they fall into two such kinds."""
    lengths = np.sort(steps[steps > 0])
    short, long = np.cumsum(lengths)[:-1], np.arange(len(lengths) - 1, 0, -1)
    # The steps within a frame are together much shorter than any between two, of which there must be some.
    margin = np.where(long >= max(3, len(lengths) / 1000), lengths[1:] / np.maximum(short / long, lengths[:-1]), 0)
    best = int(margin.argmax()) if len(margin) else None
    return float(lengths[best]) if best is not None and margin[best] > 1.5 else None


def _find_times(frame: pl.DataFrame, name: str | None, form: str | None, decimal: str) -> Times:
    try:
        return find_times(frame, name, form, None, decimal)
    except TableError as error:
        if error.option != "interval":  # rows are not frames here, so a step between rows is no remedy
            raise
        cause = f"none of the columns {quoted(*frame.columns)} holds times or frame numbers; name one with {{option}}"
        raise TableError(cause, option="time") from None


def _spans(steps: np.ndarray) -> np.ndarray:
    """How many frames each step spans, at the rate of the steps before it. With no steady rate, each spans one."""
    spans = np.ones(len(steps))
    shortest = pl.Series(steps).rolling_min(_RECENT, min_samples=1).to_numpy()
    for k in np.flatnonzero(steps[1:] > 1.5 * shortest[:-1]) + 1:
        recent = steps[max(k - _RECENT, 0) : k]
        usual = np.sort(recent)[len(recent) // 4]
        period = recent[abs(recent / usual - 1) < 0.4].mean()
        multiples = recent / period
        is_steady = np.mean((abs(multiples - multiples.round()) < 0.25) & (multiples > 0.5)) >= 0.85
        span = round(steps[k] / period)
        if is_steady and span > 1 and abs(steps[k] / period - span) < 0.25 + 0.02 * span:
            spans[k] = span
    return spans
