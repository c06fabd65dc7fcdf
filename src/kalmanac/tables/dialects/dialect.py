"""The form of a dialect. Headers are compared by their `headers.words`, so `gps_lat` is also `GPS Lat`."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple


class Term(NamedTuple):
    """A column of the file, times a `scale` for its unit and sign. It has no reading at the `missing` codes."""

    header: str
    scale: float = 1.0
    missing: tuple[float | str, ...] = ()
    if_whole: bool = False  # the scale is that of the device's integers, which some tools have already converted
    is_variance: bool = False
    period: float = 0.0  # what a negative value lacks


class NoFix(NamedTuple):
    """A row has no reading where this column has one of these values, or is `below` a number."""

    header: str
    values: tuple[float | str, ...] = ()
    below: float | None = None


class TimeColumn(NamedTuple):
    """The column to take times from, and their unit or the order of their dates."""

    header: str
    form: str | None = None

    def unless_given(self, header: str | None, form: str | None) -> tuple[str, str | None]:
        """The column and the form to read, of which the user's go first. This form is only for this column."""
        if header is None or header == self.header:
            return self.header, form or self.form
        return header, form


class MedianRange(NamedTuple):
    """The median of a column, or of the length of a vector, where only that tells a device's settings apart."""

    headers: tuple[str, ...]
    low: float
    high: float
    of_steps: bool = False  # from row to row


@dataclass(frozen=True)
class Dialect:
    """Each standard column is the sum of its terms, and is left out if the file lacks one of those."""

    name: str
    known_by: tuple[str, ...]  # headers that every such file has, and no other device's has all of
    columns: Mapping[str, tuple[Term, ...]] = field(default_factory=dict)
    no_fix: tuple[NoFix, ...] = ()
    no_height: tuple[NoFix, ...] = ()
    tracks: tuple[str, ...] = ()  # headers that tell individuals apart
    clocks: tuple[TimeColumn, ...] = ()  # the first that runs is the time, where headers alone cannot tell
    unless: tuple[str, ...] = ()  # headers that make it another dialect's file
    usually: MedianRange | None = None
    is_loose: bool = False  # a header may have a path before it (`/fix/latitude`), or a unit in brackets after it
