"""Which columns of a table give each row's time, and what those times are."""

from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from . import dates
from .counters import spread
from .errors import TableError, quoted
from .headers import find, words
from .numerals import cells, holds_numbers, numbers

HOUR, DAY = 3600.0, 86_400.0
UNITS = {
    spelling: seconds
    for seconds, spellings in {
        1e-9: "ns nanos nanoseconds",
        1e-6: "us μs usec micros microseconds",
        1e-3: "ms msec millis milliseconds",
        1.0: "s sec secs second seconds",
        60.0: "min minute minutes",
        HOUR: "h hour hours",
        DAY: "d day days",
    }.items()
    for spelling in spellings.split()
}
_TIME_WORDS = {"time", "timestamp", "datetime", "date", "stamp", "utc", "epoch", "elapsed", "zeit", "datum", "uhrzeit"}
_QUALIFIERS = {"gps", "unix", "local", "iso", "in", "since", "t", "ts", "unixtime", "gpstime", "gpst", "lcl"}
_QUALIFIERS |= {"yyyy", "yyy", "mm", "dd", "hh", "ss"}
_TIME_WORDS |= {"times", "timestamps", "datetimes", "dates", "stamps"}
_COUNTS = {"year", "month", "week", "period", "step", "frame", "sample"}
_UNIX_SECONDS = (3e8, 4.2e9)  # 1979 to 2103
_SPREADSHEET_DAYS = (29_000, 74_000)  # the same years
_SPREADSHEET_1970 = 25_569
_CLOCK_PARTS = {"hour": HOUR, "minute": 60.0, "second": 1.0}


@dataclass(frozen=True)
class Times:
    """Each row's time. `values` has NaN for a row with none, and is in seconds if `in_seconds`, else as written."""

    values: np.ndarray
    label: pl.Series  # as the table gave it
    columns: tuple[str, ...]
    meaning: str
    in_seconds: bool = True
    origin: pl.Series | None = field(default=None, compare=False)  # the one datetime at 0 s, if the table has dates

    @property
    def description(self) -> str:
        """Where the times came from, for a summary."""
        return f"time from {quoted(*self.columns)} ({self.meaning})" if self.columns else self.meaning

    def elapsed(self) -> pl.Series:
        """Each row's time as a duration."""
        return pl.Series(self.values * 1e6, nan_to_null=True).round().cast(pl.Int64).cast(pl.Duration("us"))

    def moments(self) -> pl.Series | None:
        """Each row's time as a datetime, or None if the table has no dates."""
        return None if self.origin is None else self.origin.dt.cast_time_unit("us") + self.elapsed()

    def order(self) -> np.ndarray:
        """The rows that have a time, earliest first. Ties keep the order in which they were logged."""
        rows = np.flatnonzero(~np.isnan(self.values))
        if self.values[rows[0]] > self.values[rows[-1]]:
            rows = rows[::-1]
        return rows[np.argsort(self.values[rows], kind="stable")]


def is_time_name(name: str) -> bool:
    """Whether the name says "time" and nothing else, as `GPS Time[s]` does and `response_time` does not."""
    parts = set(words(name))
    if len("".join(parts)) <= 1:  # a lone `s` or `h` is more likely a reading than a unit of time
        return parts == {"t"}
    return (len(parts) == 1 and parts <= _COUNTS) or parts <= _TIME_WORDS | _QUALIFIERS | set(UNITS)


def find_times(frame: pl.DataFrame, name: str | None, form: str | None, interval: float | None, decimal: str) -> Times:
    """The table's times: from the named column, at a fixed interval in seconds, or from what looks like time."""
    if form and form not in UNITS and form not in dates.ORDERS and "%" not in form:
        cause = f"{{option}} is dmy, mdy, a unit (ns, us, ms, s, min, h, d) or a strptime format, not {quoted(form)}"
        raise TableError(cause, option="time_format")
    if interval is not None:
        if name is not None or not 0 < interval < np.inf:
            raise TableError("{option} is a positive number of seconds, for a table with no time", option="interval")
        values = np.arange(frame.height) * float(interval)
        return Times(values, pl.Series(values.round(9)), (), f"one row every {interval:g} s")
    if name is not None:
        return _read(frame[find(name, frame.columns, "time")], form, decimal)
    dated = [column for column in frame if _is_dated(column, decimal)]
    if found := _from_parts(frame, dated, form, decimal):
        return found
    counts = [column for column in frame if holds_numbers(column)]
    for rivals in (
        [column for column in dated if is_time_name(column.name)],
        dated,
        [column for column in counts if is_time_name(column.name) and not _COUNTS & set(words(column.name))],
        [column for column in frame if is_time_name(column.name) and cells(column).count()],
        [column for column in counts if _TIME_WORDS & set(words(column.name)) and is_sorted(numbers(column, decimal))],
    ):
        if rivals:
            return _whole(_agreed([_read(column, form, decimal) for column in rivals]), frame)
    cause = f"none of the columns {quoted(*frame.columns)} holds times"
    raise TableError(cause + "; name the time column, or give the seconds between rows with {option}", None, "interval")


def as_seconds(times: Times) -> Times:
    """Times for a job that needs real seconds. Bare numbers are taken as seconds unless they look like another unit."""
    if times.in_seconds:
        return times
    t = times.values[times.order()]
    step = usual_step(t)
    if t[0] // 100 != t[-1] // 100 and (t % 100 < 60).all() and (t % 10_000 < 6000).all() and step < 60:
        guess = "%H%M%S"
    elif _is_spreadsheet_day(t) and step < 0.005:
        guess = "d"
    elif step >= 100 or step < 0.001:
        guess = "ms" if step >= 100 else "h"
    else:
        return replace(times, meaning="taken as seconds", in_seconds=True)
    cause = f"the numbers in {quoted(*times.columns)} may not be seconds; give their unit with {{option}}"
    raise TableError(f"{cause}, such as s or {guess}", option="time_format")


def unbunched(times: Times) -> Times:
    """The times of one steady sensor, spread evenly where its rows were stamped in bursts. Others are unchanged."""
    rows = times.order()
    if (even := spread(times.values[rows])) is None:
        return times
    values = times.values.copy()
    values[rows] = even
    return replace(times, values=values, meaning=times.meaning + ", stamped in bursts and spread evenly")


def _read(column: pl.Series, form: str | None, decimal: str) -> Times:
    text = None if column.dtype.is_temporal() else cells(column)
    if not (column if text is None else text).count():
        raise TableError(f"the time column {quoted(column.name)} is empty; name another with {{option}}", None, "time")
    if text is None:
        moments = column.cast(pl.Datetime) if column.dtype == pl.Date else column
        moments = moments.cast(pl.Duration) if column.dtype == pl.Time else moments
        return _from_moments(moments, column, has_date=column.dtype != pl.Time)
    if form and "%" in form:
        if form.startswith("%H%M%S"):  # kept as a number, such a clock loses its leading zeros
            text = ("000000" + text).str.replace(r"^0*(\d{6})(\.|$)", "${1}${2}")
        return _from_moments(dates.parse(text, form), column, has_date=not form.startswith(("%H", "%I")))
    if not holds_numbers(column):
        moments = dates.parse(text, None if form in UNITS else form)
        return _from_moments(moments, column, has_date=not dates.is_time_of_day(text))
    values = numbers(column, decimal)
    unit = UNITS.get(form or "") or next((UNITS[word] for word in words(column.name)[::-1] if word in UNITS), None)
    if not unit and (compact := _compact_form(text)):
        return _from_moments(dates.parse(text, compact), column)
    if _unix_unit(values):
        values[values == 0] = np.nan  # what a logger writes before its clock is set
    if not unit and {"date", "datetime", "datum"} & set(words(column.name)) and _is_spreadsheet_day(values):
        unit = DAY
    if unit := unit or _unix_unit(values):
        symbol = next(spelling for spelling, seconds in UNITS.items() if seconds == unit)
        seconds = (values - np.nanmin(values)) * unit
        # GPS seconds count from 1980, and only look like Unix seconds: better no dates than wrong ones.
        may_be_gps = "gps" in "".join(words(column.name))
        origin = None if may_be_gps else _origin(values, unit)
        return Times(seconds, column, (column.name,), f"in {symbol}", origin=origin)
    return Times(values, column, (column.name,), "plain numbers", in_seconds=False)


def _origin(values: np.ndarray, unit: float) -> pl.Series | None:
    """The earliest of the numbers as a datetime, if they are Unix times or a spreadsheet's days."""
    first = float(np.nanmin(values)) * unit
    if unit == DAY and _is_spreadsheet_day(values):
        return pl.Series([round((first - _SPREADSHEET_1970 * DAY) * 1e6)]).cast(pl.Datetime("us"))
    return pl.Series([round(first * 1e6)]).cast(pl.Datetime("us", "UTC")) if unit == _unix_unit(values) else None


def _from_moments(moments: pl.Series, label: pl.Series, has_date: bool = True) -> Times:
    values = (moments - moments.drop_nulls()[:1]).to_numpy() / np.timedelta64(1, "s")
    known = ~np.isnan(values)
    meaning = "dates and times" if has_date else "times of day"
    origin = moments.drop_nulls()[:1] if has_date and moments.dtype == pl.Datetime else None
    if not has_date:
        values[known] = np.unwrap(values[known], period=DAY)
    is_local = isinstance(moments.dtype, pl.Datetime) and not moments.dtype.time_zone
    if is_local and (change := _clock_change(values[known])).any():
        values[known] += change
        meaning, origin = meaning + ", on a clock that goes back an hour", None
    return Times(values, label, (label.name,), meaning, origin=origin)


def _clock_change(t: np.ndarray) -> np.ndarray:
    """What to add so that the hour which local clocks repeat in autumn is not shuffled into the hour before it."""
    steps = np.diff(t, prepend=t[0])
    usual = np.median(steps)
    back = steps * usual < 0
    if (abs(steps[back] + np.sign(usual) * HOUR - usual) > 2 * abs(usual)).any() or abs(usual) > HOUR / 4:
        return np.zeros(len(t))
    return np.sign(usual) * HOUR * np.cumsum(back)


def _from_parts(frame: pl.DataFrame, dated: list[pl.Series], form: str | None, decimal: str) -> Times | None:
    """Times spread over columns: a date and a time of day, or year, month and so on."""
    texts = [cells(column) for column in dated if column.dtype != pl.Duration]
    clocks = [text for text in texts if dates.is_time_of_day(text)]
    days = [text for text in texts if not text.str.contains(r":|\d{9}").any()]
    if len(clocks) == len(days) == 1 and is_time_name(clocks[0].name):
        return replace(_read(days[0] + " " + clocks[0], form, decimal), columns=(days[0].name, clocks[0].name))
    parts = {"".join(words(column.name)): column for column in frame if is_calendar_part(column)}
    if len(days) == len(dated) == 1 and "hour" in parts:
        used, day_times = [days[0].name], _read(days[0], form, decimal)
        label = days[0]
    elif not dated and "year" in parts and ("month" in parts or "quarter" in parts):
        keys = [key for key in ("year", "month" if "month" in parts else "quarter", "day") if key in parts]
        year, month, *day = (pl.Series(numbers(parts[key], decimal)).cast(pl.Int64, strict=False) for key in keys)
        month = month if "month" in parts else 3 * month - 2
        fields = [field.cast(pl.String).str.zfill(2) for field in (year, month, *day)]
        label = (fields[0] + "-" + fields[1] + "-" + (fields[2] if day else "01")).alias(parts["year"].name)
        used, day_times = [parts[key].name for key in keys], _read(label, None, decimal)
    else:
        return None
    start = day_times.values
    for key, seconds in _CLOCK_PARTS.items():
        if key not in parts:
            break
        start = start + seconds * numbers(parts[key], decimal)
        label = label + (" " if key == "hour" else ":") + cells(parts[key]).str.zfill(2)
        used.append(parts[key].name)
    label = label + ":00" if "hour" in parts and "minute" not in parts else label
    return Times(start, label, tuple(used), "dates and times", origin=day_times.origin)


def is_calendar_part(column: pl.Series) -> bool:
    """Whether the column is a numbered year, quarter, month, day, hour, minute or second."""
    return "".join(words(column.name)) in {"year", "quarter", "month", "day", *_CLOCK_PARTS} and holds_numbers(column)


def _agreed(rivals: list[Times]) -> Times:
    """The finest of several time columns, provided that they tell one story."""
    distinct = [len(np.unique(times.values)) if len(rivals) > 1 else 0 for times in rivals]
    best = rivals[int(np.argmax(distinct))]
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


def _is_dated(column: pl.Series, decimal: str) -> bool:
    """Whether the column holds calendar or clock times, rather than a count of some unit."""
    if column.dtype.is_temporal():
        return column.count() > 0
    if not holds_numbers(column):
        return column.dtype == pl.String and dates.looks_like_times(cells(column))
    return is_time_name(column.name) and bool(_compact_form(cells(column)) or _unix_unit(numbers(column, decimal)))


def _compact_form(text: pl.Series) -> str | None:
    day = r"^(19|20)\d\d(0[1-9]|1[012])(0[1-9]|[12]\d|3[01])"
    forms = {"%Y%m%d": "$", "%Y%m%d%H%M": r"[012]\d[0-5]\d$", "%Y%m%d%H%M%S": r"[012]\d[0-5]\d[0-5]\d$"}
    return next((form for form, clock in forms.items() if text.count() and text.str.contains(day + clock).all()), None)


def _unix_unit(values: np.ndarray) -> float | None:
    known = values[~np.isnan(values)]
    middle = np.median(known) if len(known) else 0.0
    return next((unit for unit in (1.0, 1e-3, 1e-6, 1e-9) if _UNIX_SECONDS[0] < middle * unit < _UNIX_SECONDS[1]), None)


def _is_spreadsheet_day(values: np.ndarray) -> bool:
    return bool(_SPREADSHEET_DAYS[0] < np.nanmin(values) and np.nanmax(values) < _SPREADSHEET_DAYS[1])


def usual_step(t: np.ndarray, track: np.ndarray | None = None) -> float:
    """The median step of sorted times, among rows that differ in time and, if `track` numbers them, share a track."""
    steps = np.diff(t) if track is None else np.diff(t)[np.diff(track) == 0]
    return float(np.median(steps[steps > 0])) if steps.any() else 1.0


def is_sorted(values: np.ndarray) -> bool:
    """Whether the values only rise or only fall."""
    steps = np.diff(values)
    return bool((steps > 0).any() != (steps < 0).any())
