"""Rows that follow a calendar: months, local days or weekdays, whose steps differ in seconds but count the same."""

from datetime import timedelta
from typing import NamedTuple

import numpy as np
import polars as pl

from ...tables.columns.times import Times, usual_step

DAY = 86_400.0
YEAR = 365.2425 * DAY
CYCLES = {"daily": DAY, "weekly": 7 * DAY, "yearly": YEAR}
_LONGEST = 2000 * YEAR


class Calendar(NamedTuple):
    """The seconds of every date that a row could have, their mean `spacing`, and how many make the usual `step`."""

    dates: np.ndarray
    spacing: float
    step: int

    def even(self, t: np.ndarray) -> np.ndarray:
        """Times on a clock that gives each date the same length."""
        return np.interp(t, self.dates, self.spacing * np.arange(len(self.dates)))

    def ahead(self, last: np.ndarray, seconds: float) -> tuple[np.ndarray, np.ndarray]:
        """The usual steps for so long after each of these dates: which each one follows, and its time."""
        first = np.searchsorted(self.dates, last)
        until = np.searchsorted(self.dates, last + seconds + self.spacing / 10, side="right") - 1  # a month is 30 days
        counts = np.maximum((until - first) // self.step, 1)
        owner = np.repeat(np.arange(len(last)), counts)
        number = np.arange(len(owner)) - (np.cumsum(counts) - counts)[owner] + 1
        return owner, self.dates[first[owner] + self.step * number]


def find_calendar(times: Times, t: np.ndarray, track: np.ndarray, ahead: float) -> Calendar | None:
    """The calendar on which all the times `t` lie, if there is one. It reaches so many seconds `ahead` of them."""
    if times.origin is None or (step := usual_step(t, track)) < 0.9 * DAY:
        return None
    reach = float(np.ptp(t)) + ahead + 2 * step + 4 * DAY
    if reach > _LONGEST:
        return None
    origin = times.origin.dt.cast_time_unit("us")
    first = origin + timedelta(seconds=float(t.min()))

    def dates(unit: str, spacing: float) -> pl.Series:
        offsets = pl.int_range(int(reach / spacing) + 2, eager=True).cast(pl.String) + unit
        return first.new_from_index(0, len(offsets)).dt.offset_by(offsets)

    options = []
    try:
        if step > 27 * DAY:
            months = dates("mo", YEAR / 12)
            options += [(months.dt.month_end(), YEAR / 12), (months, YEAR / 12)]
        days = dates("d", DAY)
    except pl.exceptions.ComputeError:  # a time of day that a change of the clocks skips
        return None
    if step < 1.1 * DAY and np.ptp(t) > 14 * DAY:
        options.append((days.filter(days.dt.weekday() <= 5), 7 * DAY / 5))
    for moments, spacing in [*options, (days, DAY)]:
        seconds = (moments - origin).dt.total_microseconds().to_numpy() / 1e6
        places = np.minimum(np.searchsorted(seconds, t - 1e-3), len(seconds) - 1)
        if np.abs(seconds[places] - t).max() < 1e-3:
            return Calendar(seconds, spacing, int(usual_step(places, track)))
    return None
