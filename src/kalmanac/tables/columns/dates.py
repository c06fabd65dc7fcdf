"""Dates and times of day written as text."""

import re
import time

import numpy as np
import polars as pl

from .epochs import DAY
from .errors import TableError, quoted
from .zones import ZONES

_ISO = ["%Y-%m-%dT%H:%M:%S%.f%#z", "%Y-%m-%dT%H:%M:%S%.f", "%Y-%m-%d %H:%M:%S%.f"]
_YEAR_FIRST = ["%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%Y:%m:%d", "%Y%m%d"]
_DAY_FIRST = [f"%d{mark}%m{mark}%{year}" for year in "yY" for mark in "./-"]
_MONTH_FIRST = [f"%m{mark}%d{mark}%{year}" for year in "yY" for mark in "/-"]
_SHORT_YEAR_FIRST = [f"%y{mark}%m{mark}%d" for mark in "-/."]
_MONTH_NAMED = ["%d %B %Y", "%d-%B-%y", "%d-%B-%Y", "%B %d %Y", "%a %d %B %Y", "%a %B %d %Y"]
_MONTH_ONLY = ["%Y-%m", "%Y/%m", "%m/%Y", "%B %Y", "%B-%Y"]
_CLOCKS = ["%H:%M:%S%.f", "%H:%M", "%I:%M:%S%.f %p", "%I:%M %p", "%H%M%S%.f"]
ORDERS = {"dmy": _DAY_FIRST, "mdy": _MONTH_FIRST, "ymd": _SHORT_YEAR_FIRST}
# Each rewrites a spelling into one that the formats above can read.
_REWRITES = [
    (r",?\s+", " "),
    (r"(\d)[T_](\d)", "${1} ${2}"),
    (r"(\d \d\d?)[-._](\d\d)[-._](\d\d)\b", "${1}:${2}:${3}"),
    (r"(:\d\d),(\d)", "${1}.${2}"),
    (r"(\d:\d\d?:\d\d?):(\d{1,3})\b", "${1}:00${2}"),  # milliseconds, with or without their leading zeros
    (r"(\d:\d\d?:\d\d?):0*(\d{3})\b", "${1}.${2}"),
    (r"(\d) ?([AaPp])[Mm]?\b", "${1} ${2}M"),
    (r" \([\w ]+\)$", ""),  # JavaScript's name for the offset before it
    (r"^([A-Za-z]{3} [A-Za-z]{3} \d\d?) (\d+:.*) (\d{4})$", "${1} ${3} ${2}"),  # C's and Java's year comes last
    (r"^(\d+:[\d:.]+(?: [APap]M)?) (\d+[-/.]\w+[-/.]\d+)$", "${2} ${1}"),
    (r" ?(UTC|GMT|Z)$", "+00:00"),
    (r" ?(?:UTC|GMT)?([-+]\d\d:?\d\d)$", "${1}"),
]
_ZONE_NAME = r" ([A-Z]{2,4}T)$"
_MANY_FRACTIONS = 50  # of which some would begin with a zero
_END_OF_DAY = r" 24(:00(?::00)?)$"


def looks_like_times(text: pl.Series) -> bool:
    """Whether most cells have the shape of a date or a time of day."""
    sample = text.drop_nulls().head(100)
    numbered = r"\d{1,4}[-/.]\d\d?[-/.]\d|\d+:\d(\d|:\d)|\d{4}[-/]\d\d$|\d{8}[T_]\d"
    shape = rf"^({numbered}|(\w+,? )?(\d\d?[- ])?[A-Za-z]{{3,9}}[- ].*\d{{4}})"
    return 2 * sample.str.contains(shape).sum() > len(sample)


def is_time_of_day(text: pl.Series) -> bool:
    """Whether the cells are clock readings with no date."""
    return bool(text.drop_nulls().head(1).str.contains(r"^\d+:(\d\d|\d\d?:\d\d?)([.,:]\d+)? ?([AaPp][Mm]?|Z)?$").any())


def parse(text: pl.Series, form: str | None = None) -> pl.Series:
    """Text as datetimes. `form` is a strptime format or one of `ORDERS`; by default, the usual format that fits."""
    if form and form not in ORDERS:
        try:
            return _complete(text.str.to_datetime(form, time_unit="us", strict=False), text)
        except pl.exceptions.PolarsError:
            raise TableError(f"{{option}} {quoted(form)} is not a complete format", option="time_format") from None
    text = _with_leading_zeros(text)
    for iso in _ISO:  # most logs, and several times quicker than the search below
        if _strptime(text.drop_nulls()[:1], iso).count() and (found := _strptime(text, iso)).count() == text.count():
            return found
    tidy = "1970-01-01 " + text if is_time_of_day(text) else text
    for pattern, replacement in _REWRITES:
        tidy = tidy.str.replace_all(pattern, replacement)
    names = tidy.str.extract(_ZONE_NAME)
    tidy = tidy.str.replace(_ZONE_NAME, "")
    if names.count() and names.is_in(list(ZONES)).all():  # or else the times stay local
        tidy += names.replace({name: f"{hours:+03}:00" for name, hours in ZONES.items()}).fill_null("")
    days_over = tidy.str.contains(_END_OF_DAY).to_numpy().astype(float)
    return _best_fit(tidy.str.replace(_END_OF_DAY, " 00${1}"), text, form or stated_order(text.name)) + durations(
        days_over * DAY
    )


def stated_order(name: str) -> str | None:
    """The one of `ORDERS` that a header such as `Date (MM/DD/YYYY)` gives."""
    found = re.search(r"(?i)\b(dd?|mm?|y{2,4})[-/.]?(dd?|mm?)[-/.]?(dd?|y{2,4})\b", name)
    order = "".join(part[0] for part in found.groups()).lower() if found else None
    return order if order in ORDERS else None


def _with_leading_zeros(text: pl.Series) -> pl.Series:
    """Sketches print 50 ms as `.50`. It shows where no fraction has a leading zero, and some seem to fall."""
    head = text.drop_nulls().head(1000)
    parts = r"^(.*:\d\d?)\.(0|[1-9]\d{0,8})$"
    if not head.str.contains(parts).all():
        return text
    second, fraction = head.str.extract_groups(parts).struct.unnest()
    is_same = second == second.shift()
    decimals, counts = ((x.cast(pl.Float64).diff() < 0) & is_same for x in ("0." + fraction, fraction))
    if not decimals.any():
        return text
    digits = int(fraction.str.len_bytes().to_numpy().max())
    if not counts.any():
        second, fraction = text.str.extract_groups(parts).struct.unnest()
        return (second + "." + fraction.str.zfill((digits + 2) // 3 * 3)).fill_null(text).alias(text.name)
    if len(head) >= _MANY_FRACTIONS and digits > 1 and second.is_sorted():
        cause = f"the fractions of a second in {quoted(text.name)} have lost their leading zeros, and are out of order"
        raise TableError(cause + "; give the seconds between rows with --interval", decimals.arg_true()[0] - 1)
    return text


def _best_fit(tidy: pl.Series, text: pl.Series, order: str | None) -> pl.Series:
    """The datetimes, under the one layout of dates that fits every cell."""
    known = tidy.drop_nulls()
    sample = known.gather_every(len(known) // 50 + 1)
    zone = "%#z" if 2 * sample.str.contains(r" .*\d[-+]\d\d(:?\d\d)?$").sum() >= len(sample) else ""
    # Only the date's layout must be the same throughout: exports drop zero seconds, and the whole clock at midnight.
    readings = {}
    numbered = ORDERS.get(order or "", _DAY_FIRST + _MONTH_FIRST + _SHORT_YEAR_FIRST)
    for date in _YEAR_FIRST + numbered + _MONTH_NAMED + _MONTH_ONLY:
        forms = [f"{date} {clock}{zone}" for clock in _CLOCKS if date not in _MONTH_ONLY] + ([] if zone else [date])
        if forms and _first_fit(sample, forms).count():
            readings[date] = _first_fit(tidy, forms)
            if date in _YEAR_FIRST and readings[date].count() == len(known):
                break
    if not readings:
        raise _unreadable(text, text.is_not_null().arg_true()[0])
    best, *others = sorted(readings, key=lambda date: readings[date].null_count())
    _complete(readings[best], text)
    rivals = [x for x in others if readings[x].count() == len(known) and (readings[x] != readings[best]).any()]
    rivals = [x for x in rivals if x not in _SHORT_YEAR_FIRST or _may_lead_with_year(x, readings[x], readings[best])]
    if rivals:
        row = (readings[rivals[0]] != readings[best]).arg_true()[0]
        orders = [name for name, forms in ORDERS.items() if {best, *rivals} & set(forms)]
        parts = " or ".join({"d": "the day", "m": "the month", "y": "the year"}[name[0]] for name in orders)
        cause = f"{quoted(text[row])} may have {parts} first; say which with {{option}} {' or '.join(orders)}"
        raise TableError(cause, row, "time_format")
    return readings[best]


def _may_lead_with_year(layout: str, moments: pl.Series, otherwise: pl.Series) -> bool:
    """A short year comes first by custom only with dashes. With other marks, only if that joins up the days."""
    own, other = (np.ptp(each.dt.epoch("s").drop_nulls().to_numpy()) for each in (moments, otherwise))
    is_past = moments.dt.epoch("s").drop_nulls().to_numpy().max() < time.time() + DAY
    return bool(is_past and (own * 20 < other or ("-" in layout and own < 20 * other + 1)))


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
