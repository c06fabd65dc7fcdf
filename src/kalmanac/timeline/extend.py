"""Add rows with no readings to a timeline, which is how estimates between and after the rows are made."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from ..errors import DataError
from .arrays import floats, held_or_per_row, input_label
from .calendar import as_index, following
from .clock import even_step, slack
from .labels import is_time, named_inputs
from .timeline import Feed, Inputs, Timeline

if TYPE_CHECKING:
    import pandas as pd

    from .types import TimesLike

MOST_STEPS = 100_000_000


def asked_times(timeline: Timeline, times: TimesLike | None) -> np.ndarray:
    """The times, (S or 1, K), that `at` or `forecast` was given."""
    t = timeline.clock.seconds(times, "times")
    if t.ndim > 1 + timeline.many or not t.size or (t.ndim == 2 and len(t) not in (1, timeline.series)):
        raise DataError(f"times has shape {t.shape}: give a list of at least one time")
    t = np.atleast_2d(t)
    if (t < timeline.start[:, None]).any():
        raise DataError("times has one before the prior holds: pass an earlier t0 to the filter")
    return t


def next_rows(timeline: Timeline, steps: int) -> tuple[np.ndarray, pd.Index | None]:
    """The times, (S or 1, steps), of the rows that would come next, and their index if they follow a calendar."""
    if not isinstance(steps, int | np.integer) or not 1 <= steps <= MOST_STEPS:
        raise DataError(f"steps must be a whole number of rows from 1 to {MOST_STEPS:,}, not {steps!r:.40}")
    clock, step, index = timeline.clock, timeline.step, timeline.calendar
    if step is None and clock.origin is not None and len(timeline.t) == 1:
        known = index if index is not None and is_time(index) else as_index(clock.times(timeline.t[0]), clock.zone)
        if (ahead := following(known, periods=int(steps))) is not None:
            return clock.seconds(ahead, "times")[None], None if timeline.many else ahead
    try:
        step = step or even_step(timeline.t, timeline.t[:, 0])
    except DataError:
        step = None
    if step is None:
        raise DataError("the rows are not evenly spaced, so steps= means nothing: give the times to forecast")
    return timeline.t[:, -1:] + step * np.arange(1, steps + 1), None


def asked_inputs(timeline: Timeline, t: np.ndarray, inputs: Inputs | None) -> dict[str, np.ndarray]:
    """The inputs at those times, (S or 1, K, ...)."""
    known = {name: x for feed in timeline.feeds.values() for name, x in feed.inputs.items()} | timeline.inputs
    given = {}
    for name, value in named_inputs(inputs, known).items():
        label = input_label(name)
        if name not in known:
            raise DataError(
                f"inputs has {name!r}, which this run had not (it had {', '.join(map(repr, known)) or 'none'})"
            )
        value = _at_times(timeline, value, label, t)
        given[name] = held_or_per_row(floats(value, label), label, t.shape[1], timeline.series, timeline.many)
        if given[name].shape[2:] != known[name].shape[2:]:
            raise DataError(
                f"{label} has rows of shape {given[name].shape[2:]}, but had {known[name].shape[2:]} before"
            )
    return given


def _at_times(timeline: Timeline, value: Any, label: str, t: np.ndarray) -> Any:
    """A pandas input with dates of its own gives the rows that have these times."""
    if not (hasattr(value, "iloc") and is_time(value.index)) or timeline.clock.origin is None or len(t) > 1:
        return value
    if not len(value):
        raise DataError(f"{label} has no rows: give it one for each time that is asked for")
    own = timeline.clock.seconds(value.index, label)
    if np.array_equal(own, t[0]):
        return value
    order = np.argsort(own)
    rows = order[np.searchsorted(own[order], t[0] - slack(0.0, t[0])).clip(max=len(own) - 1)]
    if len(absent := t[0][abs(own[rows] - t[0]) > slack(0.0, t[0])]):
        raise DataError(
            f"{label} has no row at {timeline.clock.times(absent[0])}: give it the times that are asked for, "
            "or pass its values alone, one for each time"
        )
    return value.iloc[rows]


def on_steps(timeline: Timeline, t: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For a motion that knows nothing of time: the times moved onto its steps, and the further steps that they need."""
    last = timeline.t[:, -1:]
    if timeline.step is None and timeline.calendar is not None:
        ahead = _calendar_steps(timeline, timeline.calendar, t.max())[None]
    else:
        step = timeline.step or 1.0
        count = max(0, round(float((t - last).max()) / step))
        if count > MOST_STEPS:
            raise DataError(f"times reaches {count:,} steps of {step:g} ahead, and the limit is {MOST_STEPS:,}")
        ahead = last + step * np.arange(1, count + 1)
    grid = np.concatenate([np.broadcast_to(timeline.start[:, None], last.shape), timeline.t, ahead], axis=1)
    snapped = np.empty((max(len(t), len(grid)), t.shape[1]))
    for s in range(len(snapped)):
        steps, wanted = grid[s % len(grid)], t[s % len(t)]
        room = slack(timeline.step or 0.0, wanted)
        snapped[s] = steps[np.minimum(np.searchsorted(steps, wanted - room), len(steps) - 1)]
        if (abs(snapped[s] - wanted) > room).any():
            raise DataError(
                "times has one between two steps of a motion that takes neither dt nor t: give it a dt argument"
            )
    return snapped, ahead


def _calendar_steps(timeline: Timeline, index: pd.Index, until: float) -> np.ndarray:
    if until <= timeline.t[0, -1]:
        return np.empty(0)
    if (ahead := following(index, end=timeline.clock.times(until))) is None:
        raise DataError(
            "the index has no regular frequency, so its next steps are unknown: give the motion a dt argument, "
            'or give the data a frequency, as `.asfreq("B")` does for business days with holidays'
        )
    return timeline.clock.seconds(ahead, "times")


def last_row(timeline: Timeline) -> Timeline:
    """The last row alone, without its readings."""
    inputs = {name: x[:, -1:] for name, x in timeline.inputs.items()}
    feeds = {name: replace(feed, bounds=np.zeros(2, np.int64)) for name, feed in timeline.feeds.items()}
    for feed, old in zip(feeds.values(), timeline.feeds.values(), strict=True):
        if old.bounds is None:
            feed.values = np.full_like(old.values[:, -1:], np.nan)
            feed.bounds = None
    return replace(timeline, t=timeline.t[:, -1:], start=timeline.t[:, -1], inputs=inputs, feeds=feeds)


def with_rows(timeline: Timeline, t: np.ndarray, inputs: dict[str, np.ndarray]) -> tuple[Timeline, np.ndarray]:
    """The timeline with empty rows at `t`, and where those are. Inputs that are not given hold from the row before."""
    rows = timeline.rows
    joined = _join(timeline.t, t)
    order = np.argsort(joined, axis=1, kind="stable")
    if len(order) > 1 and any(feed.bounds is not None for feed in timeline.feeds.values()):
        raise DataError("with streams all series share one clock, so give one list of times")
    is_old = order < rows
    held = np.maximum.accumulate(np.where(is_old, order, 0), axis=1)
    given = next((x.shape[1] for x in inputs.values()), 0)  # rows past these only fill in steps
    latest = np.maximum.accumulate(np.where(order < rows + given, np.arange(order.shape[1]), 0), axis=1)
    supplied = np.take_along_axis(order, latest, axis=1)
    merged = {
        name: _take(_join(x, inputs[name]), supplied) if name in inputs else _take(x, held)
        for name, x in timeline.inputs.items()
    }
    feeds = {}
    for name, feed in timeline.feeds.items():
        if feed.bounds is None:
            values = _take(feed.values, held)
            values[np.broadcast_to(~is_old, values.shape[:2])] = np.nan
            feeds[name] = Feed(values)
        else:
            feeds[name] = replace(feed, bounds=feed.bounds[np.append(0, np.cumsum(is_old[0]))])
    times = np.take_along_axis(joined, order, axis=1)
    extended = replace(timeline, t=times, inputs=merged, feeds=feeds, index=None, calendar=None)
    return extended, np.argsort(order, axis=1)[:, rows:]


def _join(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    series = max(len(a), len(b))
    return np.concatenate([np.broadcast_to(x, (series, *x.shape[1:])) for x in (a, b)], axis=1)


def _take(array: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(array[np.arange(len(array))[:, None], rows])
