"""A part of one series of a timeline, which may begin and end between the readings of a row."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from .timeline import Feed, Timeline


class Place(NamedTuple):
    """In a row, after so many of its readings, in the order of the feeds. With None, before the move into it."""

    row: int
    taken: int | None = None


@dataclass
class Excerpt(Timeline):
    """The readings of its rows that are not in it are missing. Messages name places in the whole."""

    whole: Timeline | None = None
    first_row: int = 0
    first_series: int = 0
    spans: dict[str | None, tuple[int, range]] = field(default_factory=dict)  # see `excerpt`

    def place(self, row: int, series: int) -> str:
        assert self.whole is not None
        return self.whole.place(self.first_row + row, self.first_series)


def place_of(timeline: Timeline, sensor: str | None, row: int, reading: int) -> Place:
    """Just before one of a sensor's readings."""
    taken = reading - timeline.feeds[sensor].span(row).start
    for name, feed in timeline.feeds.items():
        if name == sensor:
            break
        taken += len(feed.span(row))
    return Place(row, taken)


def _next_readings(timeline: Timeline, place: Place) -> list[int]:
    """The number of the reading that each sensor takes next."""
    left = place.taken or 0
    found = []
    for feed in timeline.feeds.values():
        span = feed.span(place.row)
        found.append(span.start + min(left, len(span)))
        left = max(left - len(span), 0)
    return found


def excerpt(timeline: Timeline, series: int, start: Place, stop: Place) -> Excerpt:
    """A move needs the inputs of the row that it leaves, so an excerpt that begins with one has that row too.

    Its `spans` have, for each sensor, the whole's number for its first reading, and which of them are in it.
    """

    def own(array: np.ndarray) -> np.ndarray:
        return array[series % len(array)][None]

    low = max(start.row - (start.taken is None), 0)
    high = stop.row + 1
    feeds, spans = {}, {}
    ends = _next_readings(timeline, start), _next_readings(timeline, stop)
    for (name, feed), begin, end in zip(timeline.feeds.items(), *ends, strict=True):
        first, last = feed.span(low).start, feed.span(high - 1).stop
        values = own(feed.values)[:, first:last].copy()
        values[:, : begin - first] = values[:, end - first :] = np.nan
        bounds = None if feed.bounds is None else feed.bounds[low : high + 1] - first
        feeds[name] = Feed(values, bounds, {key: own(x)[:, first:last] for key, x in feed.inputs.items()})
        spans[name] = first, range(begin - first, end - first)
    t = own(timeline.t)[:, low:high]
    inputs = {key: own(x)[:, low:high] for key, x in timeline.inputs.items()}
    begins = own(timeline.start) if start == Place(0) else t[:, 0]
    return Excerpt(t, begins, inputs, feeds, whole=timeline, first_row=low, first_series=series, spans=spans)


def end_of(row: int) -> Place:
    """After all of a row's readings."""
    return Place(row, 1 << 62)


def one_series(timeline: Timeline, series: int) -> Excerpt:
    """All the rows of one."""
    return excerpt(timeline, series, Place(0), end_of(timeline.rows - 1))


def of_series(timeline: Timeline, series: np.ndarray) -> Timeline:
    """Some of its series, in any order and any number of times. One that has only one stays as it is."""
    if timeline.series == 1:
        return timeline
    own = lambda array: array if len(array) == 1 else array.take(series, axis=0)
    each = lambda arrays: {name: own(x) for name, x in arrays.items()}
    feeds = {name: Feed(own(x.values), x.bounds, each(x.inputs)) for name, x in timeline.feeds.items()}
    return Timeline(own(timeline.t), own(timeline.start), each(timeline.inputs), feeds, len(series), many=True)


def first_rows(timeline: Timeline, rows: int) -> Timeline:
    cut = lambda arrays, end: {name: x[:, :end] for name, x in arrays.items()}
    feeds = {}
    for name, feed in timeline.feeds.items():
        end = feed.span(rows - 1).stop
        bounds = None if feed.bounds is None else feed.bounds[: rows + 1]
        feeds[name] = Feed(feed.values[:, :end], bounds, cut(feed.inputs, end))
    return Timeline(timeline.t[:, :rows], timeline.start, cut(timeline.inputs, rows), feeds, timeline.series)
