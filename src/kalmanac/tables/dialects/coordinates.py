"""Latitudes and longitudes, however they are written, as signed degrees."""

import re
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import polars as pl

from ..columns import headers
from ..columns.errors import TableError, quoted
from ..columns.numerals import MISSING, cells, holds_numbers, numbers, sample
from . import units
from .absent import missing_codes
from .dialect import Term
from .known import scale_of


class Coordinate(NamedTuple):
    """Latitude or longitude: its range, its hemispheres with the positive first, and AIS's code for none."""

    low: float
    high: float
    hemispheres: tuple[str, str]
    unavailable: float

    @property
    def signs(self) -> dict[str, float]:
        positive, negative = self.hemispheres
        return {positive: 1.0, positive[0]: 1.0, negative: -1.0, negative[0]: -1.0}


LAT, LON = Coordinate(-90, 90, ("north", "south"), 91), Coordinate(-180, 360, ("east", "west"), 181)

_PART = r"\d+(?:[.,]\d+)?"
_SEXAGESIMAL = (
    rf"^(?<before>[nsew])?\s*(?<sign>[-+−])?(?<degrees>{_PART})(?:(?:\s*(?:°|º|deg|d|:)\s*|\s+)"
    rf"(?:(?<minutes>{_PART})(?:(?:\s*['′’:]\s*|\s+)(?:(?<seconds>{_PART})\s*(?:\"|″|”|'')?)?)?)?)?\s*(?<after>[nsew])?$"
)
_ONE = r"[-+]?\d+\.\d+\s*°?\s*[NSEW]?"
_PAIR = (
    rf"^(?<point>(?i:point)\s*[zZ]?\s*)?[(\[]?\s*(?<first>{_ONE})[,;/\s]\s*(?<second>{_ONE})([,;\s]+[-\d.]+)?\s*[)\]]?$"
)
_PLACES = {"position", "pos", "location", "loc", "coordinates", "coordinate", "coords", "gps", "geometry", "geom"}
_PLACES |= {"point", "wkt", "latlon", "latlng", "latlong", "lonlat", "lnglat"}
_SIXTIETHS = {60: {"min", "mins", "minute", "minutes"}, 3600: {"sec", "secs", "second", "seconds"}}
_COMPASS = {"ns", "ew", "hemisphere", "hem", "hemi", "northsouth", "eastwest", "nors", "eorw"}


def in_one_column(columns: Iterable[pl.Series]) -> str | None:
    """The first column that is named as a place, and mostly holds pairs that could be degrees."""
    for column in columns:
        words = set(headers.words(column.name))
        if column.dtype == pl.String and (_PLACES & words or (headers.LATITUDE & words and headers.LONGITUDE & words)):
            text = cells(sample(column)).drop_nulls()
            lat, lon = (half.str.extract(r"([\d.]+)").cast(pl.Float64) for half in _halves(text))
            fits = (lat <= LAT.unavailable) & (lon <= LON.high)
            if 2 * fits.count() > len(text) and fits.sum() > 0.9 * fits.count():
                return column.name
    return None


def split(column: pl.Series) -> tuple[pl.Series, pl.Series]:
    """A column of pairs as its latitudes and its longitudes."""
    text = cells(column)
    lat, lon = _halves(text)
    if len(odd := (lat.is_null() & text.str.contains("[1-9]")).arg_true()):
        cause = f"{quoted(text[odd[0]])} in column {quoted(column.name)} is not two coordinates such as '48.1, 11.5'"
        raise TableError(cause, odd[0])
    return lat, lon


def _halves(text: pl.Series) -> tuple[pl.Series, pl.Series]:
    """Latitude is first, unless something says otherwise."""
    parts = text.str.extract_groups(_PAIR).struct.unnest()
    first, second = parts["first"].alias(text.name), parts["second"].alias(text.name)
    is_reversed = (
        parts["point"].count()
        or ({"coordinates", "geometry"} & set(headers.words(text.name)) and text.str.starts_with("[").any())  # GeoJSON
        or first.str.contains("[EW]").any()
        or re.search("(lon|lng).*lat", text.name.casefold())
        or (first.cast(pl.Float64, strict=False).abs() > LAT.unavailable).mean() == 1
    )
    return (second, first) if is_reversed else (first, second)


def hemisphere_columns(frame: pl.DataFrame, lat: str, lon: str) -> list[str | None]:
    """The columns of N and S, and of E and W. Unless its name says so, one alone may be a direction of travel."""
    pairs = ((lat, LAT), (lon, LON))
    for offset in (1, -1):
        places = [(frame.columns.index(name) + offset, axis) for name, axis in pairs]
        if all(0 <= place < frame.width and holds_letters(frame[:, place], axis) for place, axis in places):
            return [frame.columns[place] for place, _ in places]
    return [
        next((each.name for each in frame if _names_hemispheres(each.name, axis) and holds_letters(each, axis)), None)
        for _, axis in pairs
    ]


def _names_hemispheres(name: str, axis: Coordinate) -> bool:
    telling = _COMPASS | (headers.LATITUDE if axis is LAT else headers.LONGITUDE)
    return bool(
        telling & {*headers.words(name)} or headers.joined(name) in _COMPASS or headers.HEMISPHERES.search(name)
    )


def holds_letters(column: pl.Series, axis: Coordinate) -> bool:
    """Whether most of a column's cells are this coordinate's hemispheres."""
    if column.dtype not in (pl.String, pl.Categorical, pl.Enum):
        return False
    counts = Counter(cell.strip().lower() for cell in sample(column).to_list())
    return 2 * sum(counts[letter] for letter in axis.signs) > counts.total() - sum(counts[each] for each in MISSING)


class WrittenCoordinate(NamedTuple):
    """A coordinate's numbers as they stand, and the sign of each one's hemisphere, or NaN if it has no letter."""

    column: pl.Series
    axis: Coordinate
    values: np.ndarray
    side: np.ndarray

    @property
    def has_letters(self) -> bool:
        return not np.isnan(self.side).all()

    def suggests_minutes(self) -> bool:
        """Whether these are NMEA's: with letters, too large for degrees, and never with 60 minutes or more."""
        if not self.has_letters or not len(sizes := abs(self.values[abs(self.values) > 0])):
            return False
        return bool(np.median(sizes) > self.axis.high and (sizes % 100 < 60).all() and (sizes % 1).any())

    def degrees(self, term: Term, unit: str | None, in_minutes: bool) -> np.ndarray:
        """Signed degrees, with NaN for none. The user's `unit` overrides the header's, and that the term's."""
        column, axis, values, side = self
        if unit is not None:
            in_minutes = unit.removeprefix("-") in units.MINUTES
            scale = units.size(unit, units.ANGLES | dict.fromkeys(units.MINUTES, 1.0), column.name)
        else:
            in_minutes |= bool(set(units.MINUTES) & set(headers.words(column.name)))
            power = headers.power_of_ten(column.name)
            stated = headers.named_unit(column.name, units.ANGLES)
            scale = 10.0**-power if power else stated if stated and stated != 1 else scale_of(term, values)
        if in_minutes:
            values = np.sign(values) * (abs(values) // 100 + abs(values) % 100 / 60)
        values = np.where(side < 0, -abs(values), values) * scale
        is_code = abs(values - axis.unavailable) < 1e-9
        if axis is LAT or not (values[~is_code] > 180).any():  # or longitudes run to 360
            values[is_code] = np.nan
        _require_in_range(values, column, axis)
        return values


def written(column: pl.Series, axis: Coordinate, letters: pl.Series | None, decimal: str) -> WrittenCoordinate:
    """A coordinate, with its column of hemispheres if it has one."""
    values, side = _parsed(column, axis, decimal)
    if letters is not None:
        side = _signs(letters, axis)
        if (side < 0).any():  # then a row without a letter could be on either side
            values[np.isnan(side)] = np.nan
    elif np.isnan(side).all() and not (values < 0).any() and _is_named_negative(column.name, axis):
        values = 0.0 - values
    values[missing_codes(values) & ((values < axis.low) | (values > axis.high))] = np.nan
    return WrittenCoordinate(column, axis, values, side)


def with_minutes(
    frame: pl.DataFrame, north: WrittenCoordinate, east: WrittenCoordinate, decimal: str
) -> tuple[WrittenCoordinate, WrittenCoordinate, list[str]]:
    """Whole degrees, with the minutes and seconds in the columns that follow them, and the names of those."""
    whole, used = [], []
    for each in (north, east):
        sizes = abs(each.values)
        following = frame.columns[frame.columns.index(each.column.name) + 1 :] if not np.nansum(sizes % 1) else []
        for name, (count, spellings) in zip(following, _SIXTIETHS.items(), strict=False):
            if not spellings & set(headers.words(name)) or not holds_numbers(frame[name]):
                break
            sizes = sizes + abs(numbers(frame[name], decimal)) / count
            used.append(name)
        whole.append(each._replace(values=np.copysign(sizes, each.values)))
    return whole[0], whole[1], used


def _is_named_negative(name: str, axis: Coordinate) -> bool:
    """Whether a header such as `Lat (S)` or `lon_west` ends in the negative hemisphere, and does not offer both."""
    words = headers.core(name, {"deg", "degree", "degrees"})
    signs = [axis.signs[word] for word in words if word in axis.signs]
    return signs == [-1.0] and words[-1] in axis.signs


def _parsed(column: pl.Series, axis: Coordinate, decimal: str) -> tuple[np.ndarray, np.ndarray]:
    """The numbers, and the sign of any hemisphere that is written with them."""
    if column.dtype != pl.String or holds_numbers(column):
        return numbers(column, decimal), np.full(len(column), np.nan)
    text = cells(column)
    parts = text.str.to_lowercase().str.extract_groups(_SEXAGESIMAL).struct.unnest()
    whole, minutes, seconds = (
        parts[name].str.replace(",", ".").cast(pl.Float64) for name in ("degrees", "minutes", "seconds")
    )
    letter = parts["before"].fill_null(parts["after"])
    is_odd = (whole.is_null() & text.is_not_null()) | ~letter.is_in(list(axis.signs)) | (minutes > 60) | (seconds > 60)
    if len(odd := is_odd.arg_true()):
        cause = f"{quoted(column[odd[0]])} in column {quoted(column.name)} is not a coordinate such as -12.5"
        raise TableError(
            f"{cause} or 12°30'{axis.hemispheres[1][0].upper()}; correct it or leave the cell empty", odd[0]
        )
    values = (whole + minutes.fill_null(0) / 60 + seconds.fill_null(0) / 3600).to_numpy()
    return np.where(parts["sign"].is_in(["-", "−"]).fill_null(False), -values, values), _signs(letter, axis)


def _signs(letters: pl.Series, axis: Coordinate) -> np.ndarray:
    lower = cells(letters).str.to_lowercase()
    return lower.replace_strict(axis.signs, default=None, return_dtype=pl.Float64).to_numpy()


def _require_in_range(values: np.ndarray, column: pl.Series, axis: Coordinate) -> None:
    if not len(outside := np.flatnonzero((values < axis.low) | (values > axis.high))):
        return
    row = int(outside[0])
    cause = f"{quoted(column[row])} in column {quoted(column.name)} is not between {axis.low} and {axis.high}"
    if 2 * len(outside) < np.count_nonzero(abs(values) > 0):
        raise TableError(cause + "; coordinates must be decimal degrees", row)
    cause += "; unless coordinates are decimal degrees, give the unit of each with {option}, such as "
    raise TableError(cause + f"{column.name}=ddmm, =semicircles or =1e-7", row, "units")
