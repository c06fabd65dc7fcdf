"""The form of a dialect. Headers are compared by their `headers.words`, so `gps_lat` is also `GPS Lat`."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple


class Term(NamedTuple):
    """A column of the file, times a `scale` for its unit and sign. It has no reading at the `missing` codes."""

    header: str
    scale: float = 1.0
    missing: tuple[float, ...] = ()
    if_whole: bool = False  # the scale is that of the device's integers, which some tools have already converted
    is_variance: bool = False


class NoFix(NamedTuple):
    """A row has no position where this column has one of these values, or is `below` a number."""

    header: str
    values: tuple[float | str, ...] = ()
    below: float | None = None


class TimeColumn(NamedTuple):
    """The column to take times from, and their unit or the order of their dates."""

    header: str
    form: str | None = None


@dataclass(frozen=True)
class Dialect:
    """Each standard column is the sum of its terms, and is left out if the file lacks one of those."""

    name: str
    known_by: tuple[str, ...]  # headers that every such file has, and no other device's has all of
    columns: Mapping[str, tuple[Term, ...]] = field(default_factory=dict)
    epoch: str | None = None  # of `time` in ISO 8601, if its terms count seconds from a date
    no_fix: tuple[NoFix, ...] = ()
    tracks: tuple[str, ...] = ()  # headers that tell individuals apart
    clocks: tuple[TimeColumn, ...] = ()  # the first that runs is the time, where headers alone cannot tell
    is_loose: bool = False  # a header may have a path before it (`/fix/latitude`), or a unit in brackets after it
