"""Dates and times of day written as text."""

import numpy as np
import polars as pl

from .errors import TableError, quoted

_ISO = ["%Y-%m-%dT%H:%M:%S%.f%#z", "%Y-%m-%dT%H:%M:%S%.f", "%Y-%m-%d %H:%M:%S%.f"]
_YEAR_FIRST = ["%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%Y:%m:%d", "%Y%m%d"]
_DAY_FIRST = [f"%d{mark}%m{mark}%{year}" for year in "yY" for mark in "./-"]
_MONTH_FIRST = [f"%m{mark}%d{mark}%{year}" for year in "yY" for mark in "/-"]
_MONTH_NAMED = ["%d %B %Y", "%d-%B-%y", "%d-%B-%Y", "%B %d %Y", "%a %d %B %Y", "%a %B %d %Y"]
_MONTH_ONLY = ["%Y-%m", "%Y/%m", "%m/%Y", "%B %Y", "%B-%Y"]
_CLOCKS = ["%H:%M:%S%.f", "%H:%M", "%I:%M:%S%.f %p", "%I:%M %p", "%H%M%S%.f"]
ORDERS = {"dmy": _DAY_FIRST, "mdy": _MONTH_FIRST}
# Each rewrites a spelling into one that the formats above can read.
_REWRITES = [
    (r"(:\d\d),(\d)", "${1}.${2}"),
    (r"(\d:\d\d:\d\d):(\d{3})\b", "${1}.${2}"),
    (r",?\s+", " "),
    (r"(\d)[T_](\d)", "${1} ${2}"),
    (r"(\d)([AaPp][Mm])", "${1} ${2}"),
    (r" ?(UTC|GMT|Z)$", "+00:00"),
    (r" ?(?:UTC|GMT)?([-+]\d\d:?\d\d)$", "${1}"),
]


def looks_like_times(text: pl.Series) -> bool:
    """Whether most cells have the shape of a date or a time of day."""
    sample = text.drop_nulls().head(100)
    shape = (
        r"^(\d{1,4}[-/.]\d\d?[-/.]\d|\d+:\d\d|\d{4}[-/]\d\d$|\d{8}T\d|(\w+,? )?(\d\d?[- ])?[A-Za-z]{3,9}[- ].*\d{4})"
    )
    return 2 * sample.str.contains(shape).sum() > len(sample)


def is_time_of_day(text: pl.Series) -> bool:
    """Whether the cells are clock readings with no date."""
    return bool(text.drop_nulls().head(1).str.contains(r"^\d+:\d\d(:\d\d)?([.,]\d+)? ?([AaPp][Mm]|Z)?$").any())


def parse(text: pl.Series, form: str | None = None) -> pl.Series:
    """Text as datetimes. `form` is a strptime format, "dmy" or "mdy"; by default, the usual format that fits."""
    if form and form not in ORDERS:
        try:
            return _complete(text.str.to_datetime(form, time_unit="us", strict=False), text)
        except pl.exceptions.PolarsError:
            raise TableError(f"{{option}} {quoted(form)} is not a complete format", option="time_format") from None
    for iso in _ISO:  # most logs, and several times quicker than the search below
        if _strptime(text.drop_nulls()[:1], iso).count() and (found := _strptime(text, iso)).count() == text.count():
            return found
    tidy = "1970-01-01 " + text if is_time_of_day(text) else text
    for pattern, replacement in _REWRITES:
        tidy = tidy.str.replace_all(pattern, replacement)
    known = tidy.drop_nulls()
    sample = known.gather_every(len(known) // 50 + 1)
    zone = "%#z" if 2 * sample.str.contains(r" .*\d[-+]\d\d(:?\d\d)?$").sum() >= len(sample) else ""
    # Only the date's layout must be the same throughout: exports drop zero seconds, and the whole clock at midnight.
    readings = {}
    for date in _YEAR_FIRST + ORDERS.get(form or "", _DAY_FIRST + _MONTH_FIRST) + _MONTH_NAMED + _MONTH_ONLY:
        forms = [f"{date} {clock}{zone}" for clock in _CLOCKS if date not in _MONTH_ONLY] + ([] if zone else [date])
        if forms and _first_fit(sample, forms).count():
            readings[date] = _first_fit(tidy, forms)
            if date in _YEAR_FIRST and readings[date].count() == len(known):
                break
    if not readings:
        raise _unreadable(text, text.is_not_null().arg_true()[0])
    best, *others = sorted(readings, key=lambda date: readings[date].null_count())
    _complete(readings[best], text)
    for other in others:
        if readings[other].count() == len(known) and (differs := readings[other] != readings[best]).any():
            row = differs.arg_true()[0]
            cause = f"{quoted(text[row])} may have the day or the month first"
            raise TableError(cause + "; say which with {option} dmy or mdy", row, "time_format")
    return readings[best]


def iso(moments: pl.Series, separator: str = "T") -> pl.Series:
    """Datetimes as ISO 8601 text, in UTC if their zone is known."""
    form = f"%Y-%m-%d{separator}%H:%M:%S%.f"
    if isinstance(moments.dtype, pl.Datetime) and moments.dtype.time_zone:
        return moments.dt.convert_time_zone("UTC").dt.to_string(form + "Z")
    return moments.dt.to_string(form)


def durations(seconds: np.ndarray) -> pl.Series:
    """To the microsecond, with null for NaN."""
    return pl.Series(seconds * 1e6, nan_to_null=True).round().cast(pl.Int64).cast(pl.Duration("us"))


def _first_fit(text: pl.Series, forms: list[str]) -> pl.Series:
    found = _strptime(text, forms[0])
    for form in forms[1:]:
        if found.null_count() > text.null_count():
            found = found.fill_null(_strptime(text, form))
    return found


def _strptime(text: pl.Series, form: str) -> pl.Series:
    found = text.str.to_datetime(form, time_unit="us", strict=False, cache=False)
    return pl.select(pl.when(found.dt.year() >= 1000).then(found)).to_series()  # %Y also takes the 24 of 1/2/24


def _complete(found: pl.Series, text: pl.Series) -> pl.Series:
    if (failed := found.is_null() & text.is_not_null()).any():
        raise _unreadable(text, failed.arg_true()[0])
    return found


def _unreadable(text: pl.Series, row: int) -> TableError:
    cause = f"cannot read {quoted(text[row])} in column {quoted(text.name)} as a time"
    return TableError(cause + "; correct or remove it, or give the column's format with {option}", row, "time_format")
