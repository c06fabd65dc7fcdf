"""Which rows are estimated, in what order and in which batches: tracks told apart, resampled and extended."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import polars as pl

from ...tables.columns.errors import TableError
from ...tables.columns.times import Times, usual_step
from .batch import ends, places, so_far, starts, total, within
from .calendars import Calendar

MIN_READINGS = 3
MOST_NEW_ROWS = 10_000_000
_LONG_ROWS, _MOST_ALONE = 50, 16  # tracks of this many readings are fitted alone, unless there are more than this
BATCH_ROWS = 250_000  # of tracks that share a fit


class RowOrder(NamedTuple):
    """Rows by track, then by time. `source` is each one's row in the input, or -1 for one that is added."""

    t: np.ndarray
    track: np.ndarray
    source: np.ndarray
    is_grouped: bool = False
    is_dated: bool = False
    calendar: Calendar | None = None

    def of(self, values: np.ndarray) -> np.ndarray:
        """An input column in this order, with NaN in the added rows."""
        return np.append(values, np.nan)[self.source]

    def batches(self, present: np.ndarray, from_first: bool, to_last: bool) -> Iterator[np.ndarray]:
        """The rows of the tracks with enough readings, less those before the first reading or after the last, if asked.

        A few long tracks are each fitted alone. Otherwise tracks share a fit.
        """
        count = total(present, self.track)
        seen = so_far(present, self.track)
        wanted = (count >= MIN_READINGS) & ((seen > 0) | (not from_first))
        if to_last:
            last = within(self.track, np.where(present, self.t, np.nan), pl.Expr.max)
            wanted &= self.t <= last + 4 * np.spacing(np.abs(last))
        long = np.unique(self.track[count >= _LONG_ROWS])
        if len(long) <= _MOST_ALONE:
            for alone in long:
                yield np.flatnonzero(wanted & (self.track == alone))
                wanted &= self.track != alone
        if len(rows := np.flatnonzero(wanted)):
            firsts = np.flatnonzero(starts(self.track[rows]))
            yield from np.split(rows, firsts[1:][np.diff(firsts // BATCH_ROWS) > 0])


def in_order(times: Times, keys: pl.DataFrame) -> RowOrder:
    """The rows that have a time. Tracks are the distinct rows of `keys`, numbered as they first appear."""
    rows = times.order()
    if not keys.width:
        return RowOrder(times.values[rows], np.zeros(len(rows), int), rows)
    keyed = pl.DataFrame({"key": keys.to_struct()}).with_row_index("row")
    first = keyed.select(pl.col("row").min().over("key")).to_series().to_numpy()
    rows = rows[np.argsort(first[rows], kind="stable")]
    return RowOrder(times.values[rows], np.cumsum(starts(first[rows].astype(int))) - 1, rows, True)


def extended(plan: RowOrder, every: float | None, forecast: float | None) -> RowOrder:
    """With rows added at a steady interval: all along each track for `every`, or else after its end for `forecast`."""
    t, track, source = plan.t, plan.track, plan.source
    first, last = t[starts(track)], t[ends(track)]
    step = every or min(usual_step(t, track), forecast or np.inf)
    origin = first if every else last + step
    # Unix times carry a rounding error, which must not cost the last row.
    slack = 4 * np.spacing(np.abs(last)) + (0 if every else 1e-3 * step)
    counts = np.floor((last + (forecast or 0) - origin + slack) / step + 1e-9) + 1
    if counts.sum() > MOST_NEW_ROWS:
        cause = f"{{option}} would add {counts.sum():,.0f} rows, and the limit is {MOST_NEW_ROWS:,}"
        raise TableError(cause, option="every" if every else "forecast")
    if plan.calendar and forecast and not every and forecast > usual_step(t, track) / 2:
        added, new = plan.calendar.ahead(last, forecast)
    else:
        added = np.repeat(np.arange(len(first)), counts.astype(int))
        new = origin[added] + step * places(added)
    t, track, source = np.append(t, new), np.append(track, added), np.append(source, np.full(len(new), -1))
    # An added row comes after a reading at the same time, so that a causal estimate there has seen it.
    order = np.lexsort((t + np.where(source < 0, 4 * np.spacing(np.abs(t)), 0), track))
    t, track = t[order], track[order]
    early = np.append(False, np.diff(t) < 0) & ~starts(track)
    return plan._replace(t=np.where(early, np.roll(t, 1), t), track=track, source=source[order])
