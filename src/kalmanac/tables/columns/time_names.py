"""What a column's name says about time."""

import re

import polars as pl

from .epochs import DAY, HOUR
from .headers import joined, words
from .numerals import holds_numbers

UNITS = {
    spelling: seconds
    for seconds, spellings in {
        1e-9: "ns nsec nsecs nano nanos nanosec nanosecs nanosecond nanoseconds",
        1e-6: "us μs usec usecs micros microsec microsecond microseconds",
        1e-3: "ms msec msecs millis millisec millisecond milliseconds",
        1.0: "s sec secs second seconds",
        60.0: "min minute minutes",
        HOUR: "h hour hours",
        DAY: "d day days",
    }.items()
    for spelling in spellings.split()
}
TIME_WORDS = {"time", "timestamp", "datetime", "date", "stamp", "epoch"}
TIME_WORDS |= {"times", "timestamps", "datetimes", "dates", "stamps"}
TIME_WORDS |= {"utc", "gmt", "gpst", "elapsed", "yyyymmdd", "yymmdd", "ddmmyy", "hhmmss", "hhmm"}
TIME_WORDS |= {"zeit", "datum", "uhrzeit", "temps", "heure", "fecha", "hora", "tiempo", "время", "时间", "時間", "시간"}
FORMAT_WORDS = {"yyyy", "yyy", "mm", "dd", "hh", "ss"}
QUALIFIERS = {"gps", "unix", "local", "lcl", "iso", "in", "since", "t", "ts", "unixtime", "gpstime"}
COUNTS = {"year", "month", "week", "period", "step", "frame", "sample"}
_CALENDAR = {"year", "quarter", "month", "day", "hour", "minute", "second"}


def is_time_name(name: str) -> bool:
    """Whether the name says "time" and nothing else, as `GPS Time[s]` does and `response_time` does not."""
    parts = set(words(re.sub(r"(?i)(?<=utc|gmt) ?[-+][\d:]+", "", name)))
    if len("".join(parts)) <= 1:  # a lone `s` or `h` is more likely a reading than a unit of time
        return parts == {"t"}
    if parts & TIME_WORDS:
        parts -= FORMAT_WORDS
    return (len(parts) == 1 and parts <= COUNTS) or parts <= TIME_WORDS | QUALIFIERS | set(UNITS)


def is_count_name(name: str) -> bool:
    """Whether the column numbers rows or frames, and so says nothing of the time between them."""
    parts = set(words(name)) - {"no", "nr", "num", "number", "id"}
    return bool(parts) and parts <= COUNTS | {"index", "idx", "row", "seq", "sequence", "count", "counter"}


def is_calendar_part(column: pl.Series) -> bool:
    """Whether the column is a numbered year, quarter, month, day, hour, minute or second."""
    return joined(column.name) in _CALENDAR and holds_numbers(column)


def unit_symbol(seconds: float) -> str | None:
    """The shortest spelling of a unit of this length, if there is such a unit."""
    return next((spelling for spelling, length in UNITS.items() if length == seconds), None)
