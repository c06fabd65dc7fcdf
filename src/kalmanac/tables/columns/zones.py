"""Local clocks: how far they are from UTC, and where they are set forward or back."""

import re

import numpy as np
import polars as pl

from .epochs import HOUR, gps_to_utc
from .headers import joined, words
from .numerals import cells

# Hours ahead of UTC. Names that several zones share, such as CST, IST and BST, are left out.
ZONES = {"WET": 0, "WEST": 1, "CET": 1, "CEST": 2, "MEZ": 1, "MESZ": 2, "EET": 2, "EEST": 3, "MSK": 3, "JST": 9}
ZONES |= {"KST": 9, "AWST": 8, "AEST": 10, "AEDT": 11, "NZST": 12, "NZDT": 13, "HST": -10, "AKST": -9, "AKDT": -8}
ZONES |= {"PST": -8, "PDT": -7, "MST": -7, "MDT": -6, "EST": -5, "EDT": -4, "UTC": 0, "GMT": 0}
_OFFSET = re.compile("(utc|gmt|tz|timezone|zone)(offset|ofst)(hhmm|h|hours)?|timezone|tz(cd|code)?")
_OFFSET_IN_NAME = re.compile(r"(?i)(?:utc|gmt|\() ?([-+])(0?\d|1[0-4]):?(00|30|45)?(?!\d)")
# Between them, these skip nearly every hour that a local clock does.
_SUMMER_RULES = ["America/New_York", "America/Santiago", "Australia/Sydney", "Pacific/Auckland"]
_SUMMER_RULES += ["Europe/London", "Europe/Berlin", "Europe/Helsinki"]
HALF_DAY = 12 * HOUR
_SLOWEST = HOUR / 4  # between rows, for a change of the clock to stand out


def is_offset_name(name: str) -> bool:
    """Whether the column says how far local time is from UTC."""
    return bool(_OFFSET.fullmatch(joined(name)))


def is_utc_name(name: str) -> bool:
    return bool({"utc", "gmt"} & set(words(name)))


def utc_offsets(frame: pl.DataFrame, name: str) -> np.ndarray | None:
    """The seconds by which a column's clock is ahead of UTC, if its name says, or a column of zones or offsets does."""
    if stated := _OFFSET_IN_NAME.search(name):
        return np.array([float(stated[1] + "1") * (int(stated[2]) * HOUR + int(stated[3] or 0) * 60)])
    if is_utc_name(name) or joined(name) == "jst":
        return np.array([0.0 if is_utc_name(name) else ZONES["JST"] * HOUR])
    for other in filter(is_offset_name, frame.columns):
        text = cells(frame[other]).fill_null(strategy="forward").fill_null(strategy="backward")
        if text.count() and text.is_in(list(ZONES)).all():
            return text.replace_strict(ZONES, return_dtype=pl.Float64).to_numpy() * HOUR
        found = text.str.extract_groups(r"^(?:UTC|GMT)?([-+]?)(0?\d|1[0-4])(?::(00|30|45))?$").struct.unnest()
        sign, hours, minutes = found
        if not hours.null_count() and (minutes.count() or "of" in joined(other)):  # a bare zone may be a code
            seconds = (hours.cast(pl.Float64) * HOUR + minutes.cast(pl.Float64).fill_null(0) * 60).to_numpy()
            return np.where((sign == "-").to_numpy(), -seconds, seconds)
    return None


def gps_offset(moments: pl.Series) -> np.ndarray:
    """The seconds by which a GPS clock that shows these times is ahead of UTC."""
    first = moments.drop_nulls().dt.epoch("s")[0]
    return np.array([first - gps_to_utc(first)], float)


def clock_shifts(moments: pl.Series, t: np.ndarray) -> np.ndarray:
    """What to add to a local clock's seconds `t` to undo its own jumps.

    With no AM or PM it goes from 12:59 to 01:00. For summer time it skips an hour, and later repeats one.
    """
    steps = np.diff(t, prepend=t[0])
    usual = np.median(steps)
    direction = np.sign(usual)

    def jumps(size: float) -> np.ndarray:
        """How many times this size each step goes beyond a usual one."""
        counts = ((steps - usual) / size).round()
        return np.asarray(direction * counts * (abs(steps - usual - size * counts) <= min(2 * abs(usual), HOUR)))

    halves, hours = jumps(HALF_DAY), jumps(HOUR)
    if abs(usual) <= HOUR and (halves == -1).any() and moments.dt.hour().is_between(1, 12).all():
        return np.asarray(-direction * HALF_DAY * np.cumsum(halves))
    is_back = hours == -1
    if abs(usual) > _SLOWEST or ((steps * usual < 0) != is_back).any():
        return np.zeros(len(t))
    is_forward = hours == 1
    if len(rows := np.flatnonzero(is_forward)):
        is_forward[rows] = _skip_an_hour(moments.gather(rows - 1), moments.gather(rows))
    behind = np.cumsum(is_back.astype(int) - is_forward)
    # A log that lost its repeated hours would otherwise slip by one each year.
    return np.asarray(direction * HOUR * (behind if np.ptp(behind) <= 1 else np.cumsum(is_back)))


def _skip_an_hour(starts: pl.Series, ends: pl.Series) -> np.ndarray:
    """Whether some zone's clock shows both ends of each gap, and loses an hour between them."""
    lengths = abs((ends - starts).dt.total_seconds().to_numpy())
    found = np.zeros(len(starts), bool)
    for zone in _SUMMER_RULES:
        start, end = (x.dt.replace_time_zone(zone, ambiguous="earliest", non_existent="null") for x in (starts, ends))
        found |= abs((end - start).dt.total_seconds().to_numpy()) < lengths - HOUR / 2
    return found
