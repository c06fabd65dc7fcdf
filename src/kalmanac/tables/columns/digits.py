"""Dates and clocks written as bare digits, such as 2021072413 and 135840, which would pass for counts."""

import re
from collections.abc import Collection

import numpy as np
import polars as pl

from .numerals import cells, sample

_DAY = r"^((?:19|20)\d\d)(0[1-9]|1[012])(0[1-9]|[12]\d|3[01])"
_HOUR, _SIXTY = r"([01]\d|2[0-4])", r"([0-5]\d)"
_STAMPS = {
    _DAY + "$": "$1-$2-$3",
    _DAY + _HOUR + "$": "$1-$2-$3 $4:00",
    _DAY + _HOUR + _SIXTY + "$": "$1-$2-$3 $4:$5",
    _DAY + _HOUR + _SIXTY + _SIXTY + r"(\.\d+)?$": "$1-$2-$3 $4:$5:$6$7",
    _DAY + _HOUR + _SIXTY + _SIXTY + r"(\d{3})$": "$1-$2-$3 $4:$5:$6.$7",
}
_CLOCK = r"^\d{1,9}(\.\d+)?$"
_FEWEST = 12  # distinct readings that can show a carry


def stamps_in_digits(text: pl.Series) -> pl.Series | None:
    """The cells in ISO 8601, if each is a year, a month, a day and perhaps a clock, run together."""
    first = text.drop_nulls()[0] if text.count() else ""
    for pattern, spelling in _STAMPS.items() if re.match(_DAY, first) else ():
        if text.str.contains(pattern).all():
            return text.str.replace(pattern, spelling)
    return None


def days_in_digits(column: pl.Series) -> pl.Series | None:
    """Three pairs of digits as `25-07-24`, in whichever order. A receiver writes 0 until it knows the date."""
    text = cells(column).replace("0", None)
    if not text.count() or not text.str.contains(r"^\d{5,6}$").all():
        return None
    return text.str.zfill(6).str.replace(r"(..)(..)(..)", "$1-$2-$3")


def clocks_in_digits(frame: pl.DataFrame, names: Collection[str], days: pl.Series | None) -> list[pl.Series]:
    """Those of the named columns that are clocks, written with colons. Beside `days` that repeat, one is expected."""
    likely = [name for name in names if _fraction_places(cells(sample(frame[name])))]
    found = (_clock(cells(frame[name]), days) for name in likely)
    return [clock for clock in found if clock is not None]


def _fraction_places(text: pl.Series) -> list[int]:
    """The numbers of last digits that could be fractions of a second, and leave hours, minutes and seconds."""
    if not text.count() or not text.str.contains(_CLOCK).all():
        return []
    written = text.cast(pl.Float64).drop_nulls().to_numpy()
    clocks = {places: written / 10**places for places in ((0,) if (written % 1).any() else (0, 2, 3))}
    return [places for places, x in clocks.items() if ((x <= 240_000) & (x % 100 < 60) & (x % 10_000 < 6000)).all()]


def _clock(text: pl.Series, days: pl.Series | None) -> pl.Series | None:
    is_expected = days is not None and 1.5 * days.n_unique() <= text.count()
    for places in _fraction_places(text):
        digits = text.cast(pl.Float64).drop_nulls().to_numpy() / 10**places
        if not text.str.contains(r"^\d{5}|\.").any():  # two fields
            is_clock = _carries(digits) or (is_expected and (np.diff(digits) < 0).any())
            is_clock = is_clock and not places and 100 <= digits.max() <= 2400
            return text.str.zfill(4).str.replace(r"(..)(..)", "$1:$2") if is_clock else None
        if _carries(digits) or _carries(digits // 100) or (is_expected and digits.max() > 10_000):
            pairs = rf"^\d*(\d\d)(\d\d)(\d\d)(\d{{{places}}})" + (r"\.?\d*$" if places else r"(?:\.(\d+))?$")
            return ("0" * 9 + text).str.replace(pairs, "$1:$2:$3.$4$5").str.strip_suffix(".").alias(text.name)
    return None


def _carries(values: np.ndarray) -> bool:
    """Whether the numbers go from 59 to the next hundred in one usual step."""
    values = np.unique(values)
    is_carry = np.diff(values // 100) == 1
    steps = np.diff(values)
    within = steps[np.diff(values // 100) == 0]
    if len(values) < _FEWEST or not is_carry.any() or not len(within):
        return False
    usual, carried = np.median(within), np.median(steps[is_carry])
    return bool(1.5 * usual < carried <= 41 + 2 * usual)
