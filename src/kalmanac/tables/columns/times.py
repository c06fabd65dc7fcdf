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
from .digits import clocks_in_digits, days_in_digits
from .epochs import DAY, EPOCHS, HOUR
from .errors import TableError, quoted
from .headers import find, named_unit, words
from .numerals import cells, holds_numbers, numbers
from .time_names import COUNTS, TIME_WORDS, UNITS, is_calendar_part, is_count_name, is_time_name
from .time_parts import (
    fractions_of,
    from_days_and_clocks,
    from_parts,
    is_time_of_week,
    time_of_week_unit,
    with_fraction,
)
from .zones import is_offset_name, utc_offsets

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
    "require_one_reading",
    "usual_step",
    "without_bursts",
]

_LONGEST_TICK = 600.0  # s, as hours and minutes. A stopwatch is read at least every 10 s
_DATE_WORDS = {"date", "datum", "yyyymmdd", "yymmdd", "ddmmyy"}
_LATEST_START = 6 * HOUR  # of a stopwatch, read the same way
_STOPWATCH_WORDS = {"elapsed", "duration", "timer", "stopwatch", "lap", "split", "since", "runtime", "uptime"}


def find_times(frame: pl.DataFrame, name: str | None, form: str | None, interval: float | None, decimal: str) -> Times:
    """The table's times: from the named column, at a fixed interval in seconds, or from what looks like time."""
    if form and form not in (*UNITS, *EPOCHS, *dates.ORDERS) and "%" not in form and not _tick(form):
        cause = f"{{option}} is dmy, mdy, ymd, a unit (ns, us, ms, s, min, h, d), an epoch ({', '.join(EPOCHS)})"
        raise TableError(
            f"{cause}, the seconds in one count or a strptime format, not {quoted(form)}", option="time_format"
        )
    if interval is not None:
        if name is not None or not 0 < interval < np.inf:
            raise TableError("{option} is a positive number of seconds, for a table with no time", option="interval")
        values = np.arange(frame.height) * float(interval)
        return Times(values, pl.Series(values.round(9)), (), f"one row every {interval:g} s")
    name = None if name is None else find(name, frame.columns, "time")
    if form not in (None, *dates.ORDERS):
        return _found(frame, name, form, decimal)
    timed = [each for each in frame.columns if each == name or (is_time_name(each) and not is_count_name(each))]
    spelled = _spelled_out(frame.select(timed), form, decimal)
    times = _found(frame.with_columns(spelled), name, form, decimal)
    if times.columns in [(each.name,) for each in spelled] and not times.may_be_minutes:
        return replace(times, label=frame[times.columns[0]])
    if name is None and times.origin is not None and _repeats(times) and not np.nansum(times.values % DAY):
        clocks = clocks_in_digits(frame, [each for each in frame.columns if each not in times.columns], None)
        return _found(frame.with_columns(*spelled, *clocks), name, form, decimal) if clocks else times
    return times


def _spelled_out(timed: pl.DataFrame, order: str | None, decimal: str) -> list[pl.Series]:
    """The columns that are a clock in bare digits, or the short date that goes with one, written with their marks."""
    days = [x for x in timed if _DATE_WORDS & set(words(x.name)) and not cells(x[:100]).str.contains(r":|\d{9}").any()]
    rest = timed.drop(x.name for x in days)
    if any(holds_numbers(x) and is_dated(x, decimal) for x in rest):  # a Unix time says it all
        return []
    clocks = clocks_in_digits(rest, [x for x in rest.columns if not named_unit(x, UNITS)], days[0] if days else None)
    if not clocks:
        days = [x for x in days if rest.width and holds_numbers(x) and not is_spreadsheet_day(numbers(x, decimal))]
    # One short date seldom shows its order, and the times can do without it.
    short = [x for x in map(days_in_digits, days) if x is not None]
    return clocks + [x for x in short if order or dates.stated_order(x.name) or x.drop_nulls().n_unique() > 1]


def _found(frame: pl.DataFrame, name: str | None, form: str | None, decimal: str) -> Times:
    if name is not None:
        return _with_dates(_read(frame[name], frame, form, decimal), frame, form, decimal)
    dated = [column for column in frame if is_dated(column, decimal) and not is_offset_name(column.name)]
    if joined := from_days_and_clocks(frame, dated, form, decimal):
        return with_fraction(_agreed(joined), frame, decimal)
    if found := from_parts(frame, dated, form, decimal):
        return with_fraction(found, frame, decimal)
    if rivals := next(filter(None, _candidates(frame, dated, decimal)), None):
        readings = [_read(column, frame, form, decimal) for column in rivals]
        fractions = {name for times in readings for name in times.columns[1:]}
        times = _whole(_agreed([times for times in readings if times.columns[0] not in fractions]), frame, decimal)
        return _with_dates(times, frame, form, decimal)
    cause = f"none of the columns {quoted(*frame.columns)} holds times"
    raise TableError(cause + "; name the time column, or give the seconds between rows with {option}", None, "interval")


def _with_dates(times: Times, frame: pl.DataFrame, form: str | None, decimal: str) -> Times:
    """A time of day, on the days that other columns give, if they can be read. Alone, it would close a gap of days."""
    if len(times.columns) > 1 or not times.meaning.startswith("times of day"):
        return times
    dated = [x for x in frame if is_dated(x, decimal) and not dates.is_time_of_day(cells(x))]
    try:
        joined = from_days_and_clocks(frame, [*dated, frame[times.columns[0]]], form, decimal)
        others = joined or [read_times(column, None, decimal) for column in dated[:1]]
    except TableError:
        return times
    if len(others) != 1 or np.isnan(others[0].values[known := ~np.isnan(times.values)]).any():
        return times
    if joined:
        return replace(joined[0], label=times.label, columns=times.columns)
    # Another clock, such as the logger's own, need only keep pace to within hours.
    days = (others[0].values - times.values) / DAY
    days -= days[known][0]
    is_in_step = (abs(days - days.round())[known] < 0.1).all()
    return replace(times, values=times.values + DAY * days.round()) if is_in_step else times


def require_one_reading(times: Times, is_series: bool = False) -> Times:
    """Refuse `04:59` unless something shows it to be hours and minutes.

    In a series, a start late in the day does, unless its header says that it counts from some start.
    """
    if not times.may_be_minutes or usual_step(times.values[times.order()]) > _LONGEST_TICK:
        return times
    is_stopwatch = _STOPWATCH_WORDS & set(words(" ".join(times.columns)))
    if is_series and not is_stopwatch and times.zero + np.nanmin(times.values) >= _LATEST_START:
        return replace(times, meaning="hours and minutes; if minutes and seconds, give the time format %M:%S")
    cause = f"{quoted(*times.columns)} may be minutes and seconds, or hours and minutes"
    raise TableError(cause + "; give {option} %M:%S or %H:%M", option="time_format")


def as_seconds(times: Times) -> Times:
    """Times for a job that needs real seconds. Bare numbers are taken as seconds unless they look like another unit."""
    require_one_reading(times)
    if times.in_seconds:
        return times
    require_clock(times)
    t = times.values[times.order()]
    step = usual_step(t)
    if t[0] // 100 != t[-1] // 100 and (t % 100 < 60).all() and (t % 10_000 < 6000).all() and step < 60:
        guess = "%H%M%S" if t[-1] <= 240_000 else "%y%m%d%H%M%S"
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
    return with_fraction(read_times(column, form, decimal, utc_offsets(frame, column.name)), frame, decimal)


def _agreed(rivals: list[Times]) -> Times:
    """The finest of several time columns, provided that they tell one story."""
    distinct = [len(np.unique(times.values)) if len(rivals) > 1 else 0 for times in rivals]
    zoned = [x.origin is not None and bool(getattr(x.origin.dtype, "time_zone", None)) for x in rivals]
    best = rivals[max(range(len(rivals)), key=lambda k: (distinct[k], not rivals[k].lacks_epoch, zoned[k]))]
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


def _repeats(times: Times) -> bool:
    return pl.Series(times.values).n_unique() < 0.9 * len(times.values)


def _whole(times: Times, frame: pl.DataFrame, decimal: str) -> Times:
    """The times, unless they repeat only because the rest of each is in another column, such as a finer clock."""
    for name in filter(is_time_name, frame.columns if _repeats(times) else ()):
        both = pl.DataFrame({"found": times.values, "other": frame[name]})
        if both.n_unique() <= 1.1 * both["found"].n_unique():
            continue
        if holds_numbers(frame[name]) and (finer := _on_finer(times, _read(frame[name], frame, None, decimal))):
            return finer
        cause = f"{quoted(*times.columns, name)} each seem to hold part of the time; join them in one column"
        raise TableError(cause + ", or choose one with {option}", option="time")
    return times


def _on_finer(coarse: Times, fine: Times) -> Times | None:
    """A running count, dated by a coarse clock that keeps pace with it. None if they do not tell one story."""
    ticks = np.unique(coarse.values[~np.isnan(coarse.values)])
    if len(ticks) == 1:  # the start of the log, written in every row
        return fine if is_sorted(fine.values) else None
    apart = (coarse.values - fine.values)[~np.isnan(coarse.values + fine.values)]
    tick = usual_step(ticks)
    if not fine.in_seconds or not len(apart) or tick > 60 or np.ptp(np.quantile(apart, [0.01, 0.99])) > 2 * tick:
        return None
    both = replace(
        coarse, values=fine.values + np.quantile(apart, 0.99).round(3), columns=coarse.columns + fine.columns
    )
    return fine if (moments := both.moments()) is None else replace(both, label=dates.iso(moments, " "))


def usual_step(t: np.ndarray, track: np.ndarray | None = None) -> float:
    """The median step of sorted times, among rows that differ in time and, if `track` numbers them, share a track."""
    steps = np.diff(t) if track is None else np.diff(t)[np.diff(track) == 0]
    return float(np.median(steps[steps > 0])) if steps.any() else 1.0


def is_sorted(values: np.ndarray) -> bool:
    """Whether the values only rise or only fall."""
    steps = np.diff(values)
    return bool((steps > 0).any() != (steps < 0).any())
