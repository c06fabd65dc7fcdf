"""The dates that clocks count from, in Unix seconds."""

import re
import time
from typing import NamedTuple

import numpy as np

HOUR, DAY, WEEK = 3600.0, 86_400.0, 604_800.0
GPS_EPOCH = 315_964_800
_RECENT = (3e8, 4.2e9)  # 1979 to 2103
_DECIMAL_UNITS = (1.0, 1e-3, 1e-6, 1e-9)
# The months at whose start UTC had fallen another second behind GPS time.
_JULIES = (1981, 1982, 1983, 1985, 1992, 1993, 1994, 1997, 2012, 2015)
_JANUARIES = (1988, 1990, 1991, 1996, 1999, 2006, 2009, 2017)
_LEAP_MONTHS = [f"{year}-07" for year in _JULIES] + [f"{year}-01" for year in _JANUARIES]
_LEAPS = np.array(sorted(_LEAP_MONTHS), "datetime64[s]").astype(float)


class Epoch(NamedTuple):
    """A count of one of the `units` from `start`. A column is `named` so by a pattern for its joined words."""

    title: str
    start: float
    units: tuple[float, ...]
    named: str
    span: tuple[float, float] = _RECENT  # where its dates must fall for it to be recognised

    def unit_of(self, middle: float) -> float | None:
        """The unit in which a typical count is a likely date."""
        return next((unit for unit in self.units if self.span[0] < self.start + middle * unit < self.span[1]), None)

    def utc(self, seconds: float) -> float:
        """Seconds from the start, as Unix time."""
        return gps_to_utc(self.start + seconds) if self.start == GPS_EPOCH else self.start + seconds


_SINCE_2000 = (9.5e8, _RECENT[1])
_CENTURIES = (-4e9, _RECENT[1])
EPOCHS = {
    "unix": Epoch("Unix time", 0, _DECIMAL_UNITS, "unix|since1970|posix"),
    "gps": Epoch("GPS time", GPS_EPOCH, _DECIMAL_UNITS, "gpsepoch|^gpst(s|ms|ns)?$|since1980", (6e8, _RECENT[1])),
    "apple": Epoch("since 2001", 978_307_200, (1.0, 1e-3, 1e-9), "since2001|sincereferencedate|cfabsolute|cocoa"),
    "fit": Epoch("FIT time", 631_065_600, (1.0,), "^fittime|timestampfit$|since1989", _SINCE_2000),
    "ntp": Epoch("NTP time", -2_208_988_800, (1.0, 1e-3), "^ntp|since1900", _SINCE_2000),
    "labview": Epoch("since 1904", -2_082_844_800, (1.0,), "labview|since1904", _SINCE_2000),
    "ticks": Epoch(".NET ticks", -62_135_596_800, (1e-7,), "ticks$", _SINCE_2000),
    "filetime": Epoch("Windows file time", -11_644_473_600, (1e-7,), "filetime", _SINCE_2000),
    "mjd": Epoch("modified Julian days", -40_587 * DAY, (DAY,), "^(time)?mjd(utc|days?)?$|^modifiedjulian", _CENTURIES),
    "jd": Epoch("Julian days", -2_440_587.5 * DAY, (DAY,), "^(time)?jd(utc|days?)?$|^julian", _CENTURIES),
}
UNIX = EPOCHS["unix"]
_UNIX_BY_CUSTOM = "utc|epoch|headerstamp|^tvsec"


def named_epoch(name: str) -> Epoch | None:
    """The epoch that a column's joined words speak of."""
    return next((epoch for epoch in EPOCHS.values() if re.search(epoch.named, name)), None)


def evident_epoch(middle: float) -> Epoch | None:
    """The epoch that a typical count shows by its size. Those that count seconds cannot be told from Unix time."""
    return next((EPOCHS[key] for key in ("ticks", "filetime", "unix") if EPOCHS[key].unit_of(middle)), None)


def is_surely_unix(name: str, middle: float, unit: float) -> bool:
    """Whether a count can only be from 1970: by its joined name, or as from any other epoch it is no past date."""
    if re.search("gps|gnss", name) and "utc" not in name:
        return False
    # GPS seconds of today are Unix seconds of ten years ago. Those are far the commoner, unless the name says GPS.
    rivals = [epoch for key, epoch in EPOCHS.items() if key not in ("unix", "gps") and unit in epoch.units]
    is_open = any(epoch.span[0] < epoch.start + middle * unit < time.time() + DAY for epoch in rivals)
    return not is_open or bool(re.search(_UNIX_BY_CUSTOM, name))


def is_past_date(seconds: float) -> bool:
    """Whether a Unix time lies between 2000 and today."""
    return _SINCE_2000[0] < seconds < time.time() + DAY


def gps_to_utc(seconds: float) -> float:
    """A reading of the GPS clock, in seconds from 1970 on its own calendar, as Unix time."""
    return seconds - int(np.searchsorted(_LEAPS + np.arange(1, len(_LEAPS) + 1), seconds, side="right"))
