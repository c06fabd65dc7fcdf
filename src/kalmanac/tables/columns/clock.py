"""The times in one column."""

import re
from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from . import dates
from .counters import continued, unwrapped
from .digits import stamps_in_digits
from .epochs import DAY, EPOCHS, HOUR, UNIX, Epoch, evident_epoch, is_past_date, is_surely_unix, named_epoch
from .errors import TableError, quoted
from .headers import joined, named_unit, phrase, words
from .numerals import cells, holds_numbers, numbers
from .time_names import UNITS, is_time_name, unit_symbol
from .zones import HALF_DAY, clock_shifts, gps_offset

_SPREADSHEET_DAYS = (29_000, 74_000)  # 1979 to 2103
_SPREADSHEET_1970 = 25_569
_DATE_WORDS = {"date", "dates", "datetime", "datum"}
_MINUTES = r"^(\d+):([0-5]\d(?:[.,]\d+)?)$"
_DURATION = r"^(?:(\d+) days?,? )?(\d+):([0-5]\d):([0-5]\d(?:\.\d+)?)$"
_PAST_A_DAY = r"^(\d+ day|(2[4-9]|[3-9]\d|\d{3,}):\d\d:)"
_UNSURE = UNIX._replace(title="an unknown epoch")


@dataclass(frozen=True)
class Times:
    """Each row's time. `values` has NaN for a row with none, and is in seconds if `in_seconds`, else as written."""

    values: np.ndarray
    label: pl.Series  # as the table gave it
    columns: tuple[str, ...]
    meaning: str
    in_seconds: bool = True
    origin: pl.Series | None = field(default=None, compare=False)  # the one datetime at 0 s, if the table has dates
    lacks_epoch: bool = False  # it counts from a date, but nothing says which
    zero: float = 0.0  # the seconds that the log's own clock showed at 0 s, if it has no `origin`
    may_be_minutes: bool = False  # written as 04:59 and taken for hours and minutes, with nothing to say so
    summer: float = np.inf  # the value from which the local clock is an hour ahead

    @property
    def description(self) -> str:
        """Where the times came from, for a summary."""
        return f"time from {quoted(*self.columns)} ({self.meaning})" if self.columns else self.meaning

    def elapsed(self) -> pl.Series:
        """Each row's time as a duration."""
        return dates.durations(self.values)

    def moments(self) -> pl.Series | None:
        """Each row's time as a datetime, or None if the table has no dates."""
        if self.origin is None:
            return None
        ahead = HOUR * (self.values >= self.summer) - HOUR * (self.summer <= 0)
        return self.origin.dt.cast_time_unit("us") + dates.durations(self.values + ahead)

    def start(self) -> float:
        """What the clock showed at 0 s: Unix time if it has dates. It sets one log against another."""
        return self.zero if self.origin is None else self.origin.dt.epoch("us")[0] / 1e6

    def order(self) -> np.ndarray:
        """The rows that have a time, earliest first. Ties keep the order in which they were logged."""
        rows = np.flatnonzero(~np.isnan(self.values))
        if self.values[rows[0]] > self.values[rows[-1]]:
            rows = rows[::-1]
        return rows[np.argsort(self.values[rows], kind="stable")]


def read_times(column: pl.Series, form: str | None, decimal: str, offsets: np.ndarray | None = None) -> Times:
    """The column's times. `offsets` are the seconds by which a local clock is ahead of UTC in each row."""
    text = None if column.dtype.is_temporal() else cells(column)
    if not (column if text is None else text).count():
        raise _empty(column)
    if text is None:
        moments = column.cast(pl.Datetime) if column.dtype == pl.Date else column
        moments = moments.cast(pl.Duration) if column.dtype == pl.Time else moments
        is_ahead = offsets is not None and offsets.any()  # or else a frame's times keep their type
        return _from_moments(moments, column, column.dtype != pl.Time, offsets if is_ahead else None)
    if form in ("%M:%S", "%M:%S%.f") and text.str.contains(_MINUTES).all():
        return _from_minutes(text, column)
    if form and "%" in form:
        if form.startswith("%H%M%S"):  # kept as a number, such a clock loses its leading zeros
            text = ("000000" + text).str.replace(r"^0*(\d{6})(\.|$)", "${1}${2}")
        return _from_moments(dates.parse(text, form), column, not form.startswith(("%H", "%I")), offsets)
    if not holds_numbers(column):
        has_two_fields = bool(re.match(_MINUTES, text.drop_nulls()[0]) and text.str.contains(_MINUTES).all())
        in_hours = bool(re.search(r"\b(hh?|hrs?|hours?)( ?mm?)?\b", phrase(column.name)))
        if has_two_fields and _are_minutes(text, in_hours):
            return _from_minutes(text, column)
        if text.str.contains(_PAST_A_DAY).any() and text.str.contains(_DURATION).all():
            return _from_durations(text, column)
        moments = dates.parse(text, form if form in dates.ORDERS else None)
        times = _from_moments(moments, column, not dates.is_time_of_day(text), offsets)
        return replace(times, may_be_minutes=has_two_fields and not in_hours and not _reaches_midnight(times))
    unit = UNITS.get(form or "") or named_unit(column.name, UNITS)
    if not unit and form not in EPOCHS and (stamps := stamps_in_digits(text)) is not None:
        return _from_moments(dates.parse(stamps), column, True, offsets)
    values = numbers(column, decimal)
    if unit and form not in UNITS and form not in EPOCHS:
        unit = _borne_out(unit, values, column.name)
    return _from_counts(column, values, unit, EPOCHS.get(form or ""))


def is_dated(column: pl.Series, decimal: str) -> bool:
    """Whether the column holds calendar or clock times, rather than a count of some unit."""
    if column.dtype.is_temporal():
        return column.count() > 0
    if not holds_numbers(column):
        return column.dtype == pl.String and dates.looks_like_times(cells(column))
    if not is_time_name(column.name):
        return False
    return stamps_in_digits(cells(column)) is not None or bool(evident_epoch(_middle(numbers(column, decimal))))


def names_its_epoch(column: pl.Series, decimal: str) -> bool:
    """Whether a column of numbers is named for an epoch, and counts to a likely date from it."""
    epoch = named_epoch(joined(column.name))
    return bool(epoch and epoch.unit_of(_middle(numbers(column, decimal))))


def is_spreadsheet_day(values: np.ndarray) -> bool:
    """Whether the numbers could be dates as a spreadsheet keeps them."""
    return bool(_SPREADSHEET_DAYS[0] < np.nanmin(values) and np.nanmax(values) < _SPREADSHEET_DAYS[1])


def utc_moment(seconds: float) -> pl.Series:
    """One Unix time as a datetime."""
    return pl.Series([round(seconds * 1e6)]).cast(pl.Datetime("us", "UTC"))


def past_restarts(times: Times) -> Times:
    """The times of one device, in the order logged even if its clock started again."""
    if times.origin is not None or (values := continued(times.values)) is None:
        return times
    return replace(times, values=values, meaning=times.meaning + ", on a clock that starts again")


def _borne_out(unit: float, values: np.ndarray, name: str) -> float | None:
    """The unit in a column's name, unless its numbers are Unix times in another. None if they put it in doubt."""
    middle = _middle(values)
    named = named_epoch(joined(name))
    own = UNIX.unit_of(middle)
    if own is None and unit == 1 and _steps_roundly(values, 100):
        return None
    if own is None or own == unit or (named and named.unit_of(middle) == unit):
        return unit
    if middle * unit > UNIX.span[1]:  # no clock has run for so long
        return own
    step = _middle(np.diff(np.unique(values)))
    if is_past_date(middle * own) and 0 < step * unit < 0.002 and step * own <= 10:
        claimed, likely = unit_symbol(unit), unit_symbol(own)
        cause = f"{quoted(name)} is named for {claimed}, but its numbers look like Unix time in {likely}"
        raise TableError(f"{cause}; give {{option}} {likely} or {claimed}", option="time_format")
    return unit


def _steps_roundly(values: np.ndarray, least: float) -> bool:
    """Whether the numbers step by round hundreds or thousands, as ms and µs do. Seconds would step by minutes."""
    steps = np.diff(np.unique(values[~np.isnan(values)]))
    step = float(f"{_middle(steps):.1g}")
    return bool(step >= least and step % 60 and len(steps) >= 5 and np.mean(abs(steps / step - 1) < 0.005) > 0.5)


def _from_counts(column: pl.Series, values: np.ndarray, unit: float | None, epoch: Epoch | None) -> Times:
    name = joined(column.name)
    middle = _middle(values)
    counts = unwrapped(values)
    remark = "" if counts is values else ", on a clock that wraps"
    if epoch is None and not remark:
        may_be_uptime = not unit and not named_epoch(name) and UNIX.unit_of(middle) == 1
        epoch = None if may_be_uptime and _steps_roundly(values, 1000) else _epoch(name, middle, unit)
    elif epoch is not None and not epoch.unit_of(middle):
        cause = f"the numbers in {quoted(column.name)} are no likely dates as {epoch.title}"
        raise TableError(cause + "; give their unit with {option}, such as s or ms", option="time_format")
    origin = None
    if epoch is not None:
        unit = epoch.unit_of(middle) or 1.0
        counts[values == 0] = np.nan  # what a logger writes before its clock is set
        if epoch is not _UNSURE:  # better no dates than wrong ones
            origin = utc_moment(epoch.utc(float(np.nanmin(counts)) * unit))
    elif is_spreadsheet_day(values) and (unit == DAY or (not unit and _DATE_WORDS & set(words(column.name)))):
        unit = DAY
        origin = utc_moment((float(np.nanmin(values)) - _SPREADSHEET_1970) * DAY).dt.replace_time_zone(None)
    if unit is None:
        return Times(counts, column, (column.name,), "plain numbers" + remark, in_seconds=False)
    meaning = epoch.title if epoch and epoch.start else f"in {unit_symbol(unit)}"
    meaning += f" since {_UNSURE.title}" if epoch is _UNSURE else remark
    least = float(np.nanmin(counts))
    elapsed = (counts - least) * unit
    return Times(
        elapsed, column, (column.name,), meaning, origin=origin, lacks_epoch=epoch is _UNSURE, zero=least * unit
    )


def _epoch(name: str, middle: float, unit: float | None) -> Epoch | None:
    """The epoch that the name gives or else the size of the numbers shows, if it agrees with their unit."""
    for epoch in (named := named_epoch(name), evident_epoch(middle)):
        if epoch and (own := epoch.unit_of(middle)) and unit in (None, own):
            return _UNSURE if epoch is UNIX and epoch is not named and not is_surely_unix(name, middle, own) else epoch
    return None


def _middle(values: np.ndarray) -> float:
    known = values[~np.isnan(values)]
    return float(np.median(known)) if len(known) else 0.0


def _are_minutes(text: pl.Series, in_hours: bool) -> bool:
    """Whether times in two fields show that they are not hours and minutes: by a fraction, a header, or passing 24."""
    if text.str.contains("[.,]").any():
        return True
    is_named = re.search(r"\b(mm? ?ss|min sec)\b", phrase(text.name))
    return not in_hours and bool(
        is_named
        or (text.str.extract(_MINUTES).cast(pl.Float64) > 24).any()
        or text.str.contains("^24:(0[1-9]|[1-5])").any()
    )


def _reaches_midnight(times: Times) -> bool:
    """Whether a clock runs to the end of its day. A stopwatch has no reason to stop at 24 minutes."""
    shown = times.zero + np.unique(times.values[~np.isnan(times.values)])
    return bool(shown[0] < 0 or shown[-1] + _middle(np.diff(shown)) >= DAY)


def as_minutes(times: Times) -> Times:
    """Times that `may_be_minutes`, read as minutes and seconds."""
    return _from_minutes(cells(times.label), times.label)


def counted_in(column: pl.Series, seconds: float, decimal: str) -> Times:
    """From a count of ticks, each of so many seconds."""
    values = seconds * unwrapped(numbers(column, decimal))
    if np.isnan(values).all():
        raise _empty(column)
    least = float(np.nanmin(values))
    return Times(
        values - least,
        pl.Series(values.round(9), nan_to_null=True),
        (column.name,),
        f"in steps of {seconds:g} s",
        zero=least,
    )


def _empty(column: pl.Series) -> TableError:
    return TableError(f"the time column {quoted(column.name)} is empty; name another with {{option}}", None, "time")


def _from_minutes(text: pl.Series, label: pl.Series) -> Times:
    """From `59:30.5`, which is also how a spreadsheet shows any time with a fraction of a second."""
    minutes, seconds = text.str.replace(",", ".").str.extract_groups(_MINUTES).struct.unnest().cast(pl.Float64)
    values = unwrapped((60 * minutes + seconds).to_numpy(), (HOUR,))
    first = values[~np.isnan(values)][0]
    return Times(values - first, label, (label.name,), "minutes and seconds", zero=first)


def _from_durations(text: pl.Series, label: pl.Series) -> Times:
    """From `27:30:00` or `1 days 03:30:00`."""
    days, *clock = text.str.extract_groups(_DURATION).struct.unnest().cast(pl.Float64)
    values = np.column_stack([days.fill_null(0), *clock]) @ [DAY, HOUR, 60, 1]
    first = values[~np.isnan(values)][0]
    values[1:] += DAY * np.cumsum(np.diff(values) < -DAY / 2) * (np.nanmax(values) <= DAY)  # 24:00:00 on a clock
    return Times(values - first, label, (label.name,), "hours, minutes and seconds", zero=first)


def _from_moments(
    moments: pl.Series, label: pl.Series, has_date: bool = True, offsets: np.ndarray | None = None
) -> Times:
    is_local = isinstance(moments.dtype, pl.Datetime) and not moments.dtype.time_zone
    if (
        has_date
        and is_local
        and (ahead := gps_offset(moments) if joined(label.name) == "gpst" else offsets) is not None
    ):
        moments = (moments.dt.cast_time_unit("us") - dates.durations(ahead)).dt.replace_time_zone("UTC")
        is_local = False
    first = moments.drop_nulls()[:1]
    values = (moments - first).to_numpy() / np.timedelta64(1, "s")
    if not has_date:
        known = ~np.isnan(values)
        values[known] = np.unwrap(values[known], period=DAY)
    zero = (first.dt.epoch("us") if first.dtype == pl.Datetime else first.dt.total_microseconds())[0] / 1e6
    meaning = "dates and times" if has_date else "times of day"
    origin = first if has_date and moments.dtype == pl.Datetime else None
    times = Times(values, label, (label.name,), meaning, origin=origin, zero=zero if has_date else zero % DAY)
    return _on_one_clock(times, moments.drop_nulls()) if is_local else times


def _on_one_clock(times: Times, moments: pl.Series) -> Times:
    """A local clock's times, less its own jumps. Where it shows one hour twice, its dates cannot be kept."""
    values = times.values.copy()
    known = ~np.isnan(values)
    t = values[known]
    if not (shifts := clock_shifts(moments, t)).any():
        return times
    values[known] += shifts
    if (np.diff(t) * (t[-1] + shifts[-1]) < 0).any():
        clock = "12-hour clock" if abs(shifts).max() >= HALF_DAY else "clock that goes back an hour"
        return replace(times, values=values, origin=None, meaning=f"{times.meaning}, on a {clock}")
    summer = values[known][shifts == shifts.min()].min()
    return replace(
        times, values=values, summer=summer, meaning=times.meaning + ", on a clock that goes forward an hour"
    )
