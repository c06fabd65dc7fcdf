"""Which columns of a table give each row's time, and what those times are."""

import re
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import polars as pl

from . import dates
from .clock import (
    Times,
    as_minutes,
    counted_in,
    is_dated,
    is_spreadsheet_day,
    names_its_epoch,
    past_restarts,
    read_times,
)
from .counters import spread, unwrapped
from .epochs import EPOCHS
from .errors import TableError, quoted
from .headers import find, named_unit, words
from .numerals import cells, holds_numbers, numbers
from .time_names import COUNTS, TIME_WORDS, UNITS, is_calendar_part, is_count_name, is_time_name
from .time_parts import (
    fractions_of,
    from_parts,
    is_offset_name,
    is_time_of_week,
    time_of_week_unit,
    utc_offsets,
    with_fraction,
)

__all__ = [
    "Times",
    "as_minutes",
    "as_seconds",
    "find_times",
    "is_calendar_part",
    "is_sorted",
    "is_time_name",
    "past_restarts",
    "require_clock",
    "usual_step",
    "without_bursts",
]

_LONGEST_TICK = 600.0  # s, as hours and minutes. A stopwatch is read at least every 10 s


def find_times(frame: pl.DataFrame, name: str | None, form: str | None, interval: float | None, decimal: str) -> Times:
    """The table's times: from the named column, at a fixed interval in seconds, or from what looks like time."""
    if form and form not in (*UNITS, *EPOCHS, *dates.ORDERS) and "%" not in form and not _tick(form):
        cause = f"{{option}} is dmy, mdy, a unit (ns, us, ms, s, min, h, d), an epoch ({', '.join(EPOCHS)})"
        raise TableError(
            f"{cause}, the seconds in one count or a strptime format, not {quoted(form)}", option="time_format"
        )
    if interval is not None:
        if name is not None or not 0 < interval < np.inf:
            raise TableError("{option} is a positive number of seconds, for a table with no time", option="interval")
        values = np.arange(frame.height) * float(interval)
        return Times(values, pl.Series(values.round(9)), (), f"one row every {interval:g} s")
    if name is not None:
        return _read(frame[find(name, frame.columns, "time")], frame, form, decimal)
    dated = [column for column in frame if is_dated(column, decimal) and not is_offset_name(column.name)]
    if found := from_parts(frame, dated, form, decimal):
        return with_fraction(found, frame, decimal)
    if rivals := next(filter(None, _candidates(frame, dated, decimal)), None):
        readings = [_read(column, frame, form, decimal) for column in rivals]
        fractions = {name for times in readings for name in times.columns[1:]}
        return _whole(_agreed([times for times in readings if times.columns[0] not in fractions]), frame)
    cause = f"none of the columns {quoted(*frame.columns)} holds times"
    raise TableError(cause + "; name the time column, or give the seconds between rows with {option}", None, "interval")


def as_seconds(times: Times) -> Times:
    """Times for a job that needs real seconds. Bare numbers are taken as seconds unless they look like another unit."""
    if times.may_be_minutes and usual_step(times.values[times.order()]) <= _LONGEST_TICK:
        cause = f"{quoted(*times.columns)} may be minutes and seconds, or hours and minutes"
        raise TableError(cause + "; give {option} %M:%S or %H:%M", option="time_format")
    if times.in_seconds:
        return times
    require_clock(times)
    t = times.values[times.order()]
    step = usual_step(t)
    if t[0] // 100 != t[-1] // 100 and (t % 100 < 60).all() and (t % 10_000 < 6000).all() and step < 60:
        guess = "%H%M%S"
    elif is_spreadsheet_day(t) and step < 0.005:
        guess = "d"
    elif EPOCHS["jd"].unit_of(t[0]) and step < 0.005:
        guess = "jd"
    elif step >= 100 or step < 0.001:
        guess = "ms or us" if step >= 10_000 else "ms" if step >= 100 else "h"
    else:
        return replace(times, meaning="taken as seconds", in_seconds=True)
    cause = f"the numbers in {quoted(*times.columns)} may not be seconds; give their unit with {{option}}"
    raise TableError(f"{cause}, such as s or {guess}", option="time_format")


def require_clock(times: Times) -> None:
    """Refuse a bare count of rows or frames."""
    if not times.in_seconds and is_count_name(times.columns[0]) and not np.nansum(times.values % 1):
        cause = f"{quoted(*times.columns)} is a count, and not a time; give the seconds in one count with {{option}}"
        raise TableError(f"{cause}, such as 0.1, or the seconds between rows with --interval", option="time_format")


def without_bursts(times: Times) -> Times:
    """The times of one steady sensor, spread evenly where its rows were stamped in bursts.

    Being one sensor's, they also go on where its clock starts again.
    """
    times = past_restarts(times)
    rows = times.order()
    if (even := spread(times.values[rows])) is None:
        return times
    values = times.values.copy()
    values[rows] = even
    return replace(times, values=values, meaning=times.meaning + ", stamped in bursts and spread evenly")


def _candidates(frame: pl.DataFrame, dated: list[pl.Series], decimal: str) -> Iterator[list[pl.Series]]:
    """Groups of columns that may be the time, the likeliest first."""
    yield [column for column in dated if is_time_name(column.name)]
    yield dated
    counts = [column for column in frame if holds_numbers(column)]
    yield [column for column in counts if is_time_name(column.name) and not COUNTS & set(words(column.name))]
    yield [column for column in counts if names_its_epoch(column, decimal)]
    split = [column for column in counts if fractions_of(column.name, frame)]
    split = [column for column in split if len(_read(column, frame, None, decimal).columns) > 1]
    yield [column for column in split if "stamp" in words(column.name)] or split
    yield [column for column in counts if is_time_of_week(column.name)]
    yield [column for column in frame if is_time_name(column.name) and cells(column).count()]
    timed = [column for column in counts if {*TIME_WORDS, "uptime"} & set(words(column.name))]
    yield [column for column in timed if is_sorted(unwrapped(numbers(column, decimal)))]


def _tick(form: str | None) -> float:
    """The seconds in one count, if the format is such a number, and otherwise zero."""
    return float(form) if form and re.fullmatch(r"\d{0,9}\.?\d{1,15}(e-\d\d?)?", form) else 0.0


def _read(column: pl.Series, frame: pl.DataFrame, form: str | None, decimal: str) -> Times:
    """The column's times, with what other columns add to them."""
    if tick := _tick(form):
        return counted_in(column, tick, decimal)
    if not form and is_time_of_week(column.name) and holds_numbers(column) and not named_unit(column.name, UNITS):
        form = time_of_week_unit(column.name, numbers(column, decimal))
    return with_fraction(read_times(column, form, decimal, utc_offsets(frame)), frame, decimal)


def _agreed(rivals: list[Times]) -> Times:
    """The finest of several time columns, provided that they tell one story."""
    distinct = [len(np.unique(times.values)) if len(rivals) > 1 else 0 for times in rivals]
    best = max(zip(rivals, distinct, strict=True), key=lambda pair: (pair[1], not pair[0].lacks_epoch))[0]
    for other, count in zip(rivals, distinct, strict=True):
        if count > 1 and other is not best:
            apart = other.values - best.values
            apart = apart[~np.isnan(apart)]
            # A coarser column, such as a bare date, may lag by one of its ticks. An equally fine one may not.
            tick = np.nanmin(np.diff(np.unique((other if count < max(distinct) else best).values)))
            if not len(apart) or np.ptp(apart) > 1.01 * tick:
                names = quoted(*(times.columns[0] for times in rivals))
                raise TableError(f"{names} could each be the time; choose one with {{option}}", option="time")
    return best


def _whole(times: Times, frame: pl.DataFrame) -> Times:
    """The times, unless they repeat only because the rest of each is in another column."""
    distinct = pl.Series(times.values).n_unique()
    for name in filter(is_time_name, frame.columns if distinct < 0.9 * frame.height else ()):
        if pl.DataFrame({"found": times.values, "other": frame[name]}).n_unique() > 1.1 * distinct:
            cause = f"{quoted(*times.columns, name)} each seem to hold part of the time; join them in one column"
            raise TableError(cause + ", or choose one with {option}", option="time")
    return times


def usual_step(t: np.ndarray, track: np.ndarray | None = None) -> float:
    """The median step of sorted times, among rows that differ in time and, if `track` numbers them, share a track."""
    steps = np.diff(t) if track is None else np.diff(t)[np.diff(track) == 0]
    return float(np.median(steps[steps > 0])) if steps.any() else 1.0


def is_sorted(values: np.ndarray) -> bool:
    """Whether the values only rise or only fall."""
    steps = np.diff(values)
    return bool((steps > 0).any() != (steps < 0).any())
