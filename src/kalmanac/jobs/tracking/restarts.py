"""A clock or frame count that falls back: it started again, or the table is sorted by something else first."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import polars as pl

from ...tables.checks.detections import are_interleaved
from ...tables.checks.restarts import goes_on
from ...tables.columns.counters import counted_on, falls
from ...tables.columns.errors import TableError, counted, quoted
from ...tables.columns.headers import words
from ...tables.columns.numerals import cells
from ...tables.columns.retime import retimed
from .frames import FrameTimes

# These say something of a detection, so a table that is sorted by one still holds one scene.
_KINDS = {"class", "cls", "category", "label", "type", "score", "conf", "confidence"}


def past_restarts(
    clock: FrameTimes, places: np.ndarray, others: pl.DataFrame, keys: list[str], choice: str | None
) -> tuple[FrameTimes, list[str]]:
    """The clock, counted on where it starts again, and a note if it does. `choice` is "follow", "sort" or None."""
    t = clock.times.values
    rows = falls(t)
    if choice == "sort" or not len(rows) or not (choice == "follow" or _starts_again(t, rows, places, others, keys)):
        return clock, []
    values = counted_on(t, rows)
    times = replace(clock.times, values=values) if clock.counts_frames else retimed(clock.times, values)
    note = f"{quoted(*times.columns)} starts again {counted(len(rows), 'time')}, and is counted on from there."
    return replace(clock, times=times), [note]


def _starts_again(t: np.ndarray, rows: np.ndarray, places: np.ndarray, others: pl.DataFrame, keys: list[str]) -> bool:
    runs = np.split(np.arange(len(t)), rows)
    run = np.searchsorted(rows, np.arange(len(t)), side="right")
    if keys and others.select(keys).n_unique() == others.select(pl.struct(keys), pl.Series("", run)).n_unique():
        return False  # no group spans a fall
    labels = [x.name for x in others if x.name not in keys and _labels_runs(cells(x), rows)]
    if any(_KINDS & set(words(name)) for name in labels):
        return False
    seen = np.flatnonzero(np.isfinite(places[:, 0]))
    longest = np.intersect1d(max(runs, key=len), seen)
    is_crowd = are_interleaved(places[longest], np.ones(len(longest), bool))
    if not labels and all(goes_on(places[seen], int(k), is_crowd) for k in np.searchsorted(seen, rows)):
        return True
    spans = sorted((t[each].min(), t[each].max()) for each in runs)
    if not is_crowd or all(earlier[1] <= later[0] for earlier, later in pairwise(spans)):
        return False  # one object after another, or parts of one log that were joined out of order
    remedy = f"name {quoted(*labels)} with --by to track each part apart, or " if labels else ""
    remedy += "give {option} follow if what comes next was later, or {option} sort if it was at the same time"
    raise TableError(f"the time or frame count starts again here; {remedy}", int(rows[0]), "restarts")


def _labels_runs(column: pl.Series, rows: np.ndarray) -> bool:
    """Whether the column changes, and only where the time falls."""
    changes = column.ne_missing(column.shift())[1:].arg_true().to_numpy() + 1
    return bool(len(changes) and np.isin(changes, rows).all())
