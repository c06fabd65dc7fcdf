"""Times that are spread over several columns."""

import re
from dataclasses import replace

import numpy as np
import polars as pl

from . import dates
from .clock import Times, is_spreadsheet_day, read_times, utc_moment
from .counters import unwrapped
from .digits import stamps_in_digits
from .epochs import GPS_EPOCH, HOUR, WEEK, gps_to_utc
from .errors import TableError, quoted
from .headers import core, joined, named_unit, words
from .numerals import cells, holds_numbers, numbers
from .time_names import FORMAT_WORDS, QUALIFIERS, TIME_WORDS, UNITS, is_time_name
from .zones import is_utc_name, utc_offsets

_PARTS = {
    spelling: spellings.split()[0]
    for spellings in (
        "year yr yyyy yy",
        "quarter",
        "month mon mo",
        "day dy dd",
        "doy dayofyear yday",
        "hour hr hh hours",
        "minute min mn minutes",
        "second sec ss secs seconds",
    )
    for spelling in spellings.split()
}
_CLOCK = {"hour": HOUR, "minute": 60.0, "second": 1.0}
_WEEK = re.compile("(gps|gnss)?(time)?(week|wn|wnc)(number|num|no)?|gwk")
_OF_WEEK = re.compile("(gps|gnss)?(time)?(i?tow|sow|(time|seconds|secs?)ofweek|week(seconds|secs?|ms))(m?s|secs?)?|gms")
_GPS_SECONDS = re.compile("(gps|gnss)(time|seconds|secs?)(m?s)?")
_WEEKS_TO_ROLLOVER = 1024


def from_days_and_clocks(frame: pl.DataFrame, dated: list[pl.Series], form: str | None, decimal: str) -> list[Times]:
    """The times from each date and its time of day. If some are named for time and nothing else, only those."""
    clocks = [text for x in dated if x.dtype != pl.Duration and dates.is_time_of_day(text := cells(x))]
    days = (_days(dated) or _spreadsheet_dates(frame, decimal)) if clocks else []
    sources: dict[str, tuple[str, ...]] = {day.name: (day.name,) for day in days}
    if clocks and not days and (calendar := _from_calendar(_numbered_parts(frame, decimal), decimal)):
        days, sources = [calendar.label], {calendar.label.name: calendar.columns}
    # `Local Date` goes with `Local Time`, and not with `UTC Time`.
    pairs = [(day, clock) for day in days for clock in clocks if _zone_words(day.name) == _zone_words(clock.name)]
    if len(clocks) == len(days) == 1 and (is_time_name(clocks[0].name) or _runs_within(clocks[0], days[0])):
        pairs = [(days[0], clocks[0])]
    pairs = [pair for pair in pairs if is_time_name(pair[1].name)] or pairs
    pairs = [pair for pair in pairs if is_utc_name(pair[1].name)] or pairs
    found = (read_times(day + " " + clock, form, decimal, utc_offsets(frame, clock.name)) for day, clock in pairs)
    return [replace(x, columns=(*sources[day.name], clock.name)) for x, (day, clock) in zip(found, pairs, strict=True)]


def _days(dated: list[pl.Series]) -> list[pl.Series]:
    """The columns that have dates and no clock, as text."""
    texts = [cells(column) for column in dated if column.dtype != pl.Duration]
    texts = [text for text in texts if not text.str.contains(r":|\d{9}").any()]
    return [text if (spelled := stamps_in_digits(text)) is None else spelled for text in texts]


def from_parts(frame: pl.DataFrame, dated: list[pl.Series], form: str | None, decimal: str) -> Times | None:
    """Times from a date and an hour, from year, month and so on, or from a GPS week and its seconds."""
    days = _days(dated)
    parts = _numbered_parts(frame, decimal)
    if len(days) == len(dated) == 1 and "hour" in parts:
        return _with_clock(replace(read_times(days[0], form, decimal), label=days[0]), parts, decimal)
    if dated:
        return None
    if day_times := _from_calendar(parts, decimal):
        return _with_clock(day_times, parts, decimal)
    if week_times := _from_week(frame, form, decimal):
        return week_times
    if set(_CLOCK) <= set(parts):
        text = cells(parts["hour"]) + ":" + _padded(parts["minute"], decimal) + ":" + _padded(parts["second"], decimal)
        return replace(read_times(text, None, decimal), columns=tuple(parts[key].name for key in _CLOCK))
    if set(parts) == {"minute", "second"}:
        minutes, seconds = (numbers(parts[key], decimal) for key in ("minute", "second"))
        if not np.nansum(minutes % 1) and np.nanmax(seconds) <= 60 and (np.diff(seconds) < 0).any():
            values = unwrapped(60 * minutes + seconds, (HOUR,))
            label = pl.Series(values, nan_to_null=True)
            names = parts["minute"].name, parts["second"].name
            return Times(values - np.nanmin(values), label, names, "minutes and seconds", zero=np.nanmin(values))
    return None


def is_time_of_week(name: str) -> bool:
    """Whether the column counts from the start of the GPS week."""
    return bool(_OF_WEEK.fullmatch(joined(name)))


def time_of_week_unit(name: str, values: np.ndarray) -> str:
    """Seconds or milliseconds, by the name or else by the size of the numbers."""
    in_ms = joined(name).endswith(("ms", "itow")) or np.nanmax(values, initial=0) > WEEK
    return "ms" if in_ms else "s"


def fractions_of(name: str, frame: pl.DataFrame) -> list[str]:
    """The columns named as a fraction of this one's seconds, as `stamp.nanosec` is of `stamp.sec`."""
    *stem, last = words(name) or [""]
    if UNITS.get(last) != 1 or last == "s":
        return []
    return [other for other in frame.columns if _fraction_unit(frame[other]) and words(other)[:-1] == stem]


def with_fraction(times: Times, frame: pl.DataFrame, decimal: str) -> Times:
    """Times in whole seconds, with the fraction that another column holds."""
    siblings = fractions_of(times.columns[-1], frame)
    for column in frame:
        if column.name in times.columns or not (unit := _fraction_unit(column)):
            continue
        if column.name not in siblings and not is_time_name(column.name):
            continue
        whole = times.values - np.nanmin(times.values)
        if np.nanmax(abs(whole - whole.round())) > 1e-6:
            break
        fraction = np.nan_to_num(numbers(column, decimal)) * unit
        if abs(fraction).max() >= 1:
            continue
        # Under another name, such as `ms`, it may be a reading, unless it puts the rows of each second in order.
        within = np.diff(fraction)[np.diff(times.values) == 0]
        if column.name in siblings or (within > 0).sum() > 9 * (within < 0).sum():
            return _refined(times, fraction, column.name, decimal)
    return times


def _refined(times: Times, fraction: np.ndarray, name: str, decimal: str) -> Times:
    finer = replace(times, values=times.values + fraction, columns=(*times.columns, name), in_seconds=True)
    if holds_numbers(times.label):
        label = pl.Series(times.label.name, (numbers(times.label, decimal) + fraction).round(9), nan_to_null=True)
        return replace(finer, label=label, meaning=times.meaning if times.in_seconds else "in s")
    if times.label.dtype.is_temporal():
        return replace(finer, label=times.label + dates.durations(fraction))
    if (moments := finer.moments()) is not None:
        return replace(finer, label=dates.iso(moments, " "))
    digits = pl.Series((fraction.clip(0) * 1e6).astype(int)).cast(pl.String).str.zfill(6)
    return replace(finer, label=cells(times.label) + "." + digits)


def _fraction_unit(column: pl.Series) -> float | None:
    unit = UNITS.get("".join(words(column.name)[-1:]), 1.0)
    return unit if unit < 1 and (holds_numbers(column) or _is_padded(column)) else None


def _is_padded(column: pl.Series) -> bool:
    """Whether the cells are numbers with leading zeros, which elsewhere pass for codes."""
    return column.dtype == pl.String and column.count() > 0 and column.str.contains(r"^\d+$").all()


def _spreadsheet_dates(frame: pl.DataFrame, decimal: str) -> list[pl.Series]:
    """Columns of dates that are kept as whole numbers of days, as text."""
    named = [column for column in frame if is_time_name(column.name) and holds_numbers(column)]
    whole = [x for x in named if is_spreadsheet_day(days := numbers(x, decimal)) and not np.nansum(days % 1)]
    found = {x.name: read_times(x, None, decimal).moments() for x in whole}
    return [moments.dt.to_string("%Y-%m-%d").alias(name) for name, moments in found.items() if moments is not None]


def _runs_within(clock: pl.Series, days: pl.Series) -> bool:
    """Whether a clock of any name tells apart the many rows of each day, and in order."""
    stamps = (days + " " + clock).drop_nulls()
    return 2 * days.n_unique() < stamps.n_unique() and stamps.is_sorted()


def _zone_words(name: str) -> list[str]:
    return core(name, (TIME_WORDS | FORMAT_WORDS) - {"utc", "gmt"})


def _numbered_parts(frame: pl.DataFrame, decimal: str) -> dict[str, pl.Series]:
    """The columns that number a year, a month and so on down to a second, by those names."""
    parts: dict[str, pl.Series] = {}
    has_max = "max" in map(joined, frame.columns)
    for column in sorted(frame, key=lambda column: joined(column.name) not in _PARTS.values()):
        key = _PARTS.get("".join(core(column.name, QUALIFIERS | {"utc", "time", "date"})))
        if words(column.name)[:1] == ["mm"] and (place := frame.columns.index(column.name)):  # by what it follows
            key = {"year": "month", "hour": "minute"}.get(_PARTS.get(joined(frame.columns[place - 1]), ""))
        if key is None or not (holds_numbers(column) or _is_padded(column)):
            continue
        if key == "minute" and joined(column.name) == "min":  # which may also be the least of some reading
            values = np.nan_to_num(numbers(column, decimal))
            if has_max or not np.isin(values, np.arange(60)).all():
                continue
        parts.setdefault(key, column)
    return parts


def _from_calendar(parts: dict[str, pl.Series], decimal: str) -> Times | None:
    """Each row's day."""
    within = next((key for key in ("month", "doy", "quarter") if key in parts), None)
    if "year" not in parts or within is None:
        return None
    keys = ["year", within, *(["day"] if "day" in parts and within != "doy" else [])]
    year, second, *day = (pl.Series(numbers(parts[key], decimal)).cast(pl.Int64, strict=False) for key in keys)
    if year.is_between(0, 99).all():
        year = (year + 31) % 100 + 1969  # as strptime takes two digits
    second = 3 * second - 2 if within == "quarter" else second
    fields = [field.cast(pl.String).str.zfill(2) for field in (year, second, *day)]
    label = (fields[0] + "-" + fields[1]).alias(parts["year"].name)
    if within == "doy":
        label = dates.parse(label, "%Y-%j").dt.to_string("%Y-%m-%d")
    else:
        label = label + "-" + (fields[2] if day else "01")
    return replace(read_times(label, None, decimal), columns=tuple(parts[key].name for key in keys))


def _with_clock(days: Times, parts: dict[str, pl.Series], decimal: str) -> Times:
    """The days, with as much of hour, minute and second as the table has."""
    values, label = days.values, days.label
    used = list(days.columns)
    for key, seconds in _CLOCK.items():
        if key not in parts:
            break
        values = values + seconds * numbers(parts[key], decimal)
        label = label + (" " if key == "hour" else ":") + _padded(parts[key], decimal)
        used.append(parts[key].name)
    left = [parts[key].name for key in _CLOCK if key in parts and parts[key].name not in used]
    if left and len(np.unique(values)) < 0.9 * len(values):
        cause = f"{quoted(*used, *left)} each seem to hold part of the time; join them in one column"
        raise TableError(cause + ", or choose one with {option}", option="time")
    label = label + ":00" if "hour" in parts and "minute" not in parts else label
    return Times(values, label, tuple(used), "dates and times", origin=days.origin)


def _padded(part: pl.Series, decimal: str) -> pl.Series:
    return cells(part).str.replace(decimal, ".", literal=True).str.replace(r"^(\d(\.|$))", "0${1}")


def _from_week(frame: pl.DataFrame, form: str | None, decimal: str) -> Times | None:
    """Times from a GPS week and the time within it. A week counted modulo 1024 gives no dates."""
    weeks = [column for column in frame if _WEEK.fullmatch(joined(column.name)) and holds_numbers(column)]
    rest = [name for name in frame.columns if is_time_of_week(name) or _GPS_SECONDS.fullmatch(joined(name))]
    if not weeks or not rest or not holds_numbers(frame[rest[0]]):
        return None
    week, within = numbers(weeks[0], decimal), numbers(frame[rest[0]], decimal)
    if np.nanmax(week) >= _WEEKS_TO_ROLLOVER + 1:
        week[week == 0] = np.nan  # what a receiver writes before it knows
    week = unwrapped(week, (_WEEKS_TO_ROLLOVER,))
    unit = UNITS.get(form or "") or named_unit(rest[0], UNITS) or UNITS[time_of_week_unit(rest[0], within)]
    first = np.nanmin(week)
    values = (week - first) * WEEK + within * unit
    start = float(np.nanmin(values))
    label = pl.Series(values.round(9), nan_to_null=True)
    times = Times(values - start, label, (weeks[0].name, rest[0]), "GPS weeks and seconds", zero=start)
    if first < _WEEKS_TO_ROLLOVER:
        return times
    origin = utc_moment(gps_to_utc(GPS_EPOCH + first * WEEK + start))
    return replace(times, label=dates.iso(origin + times.elapsed()), origin=origin)
