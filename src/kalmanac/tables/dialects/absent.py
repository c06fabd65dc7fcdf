"""The ways in which any log may say "no reading"."""

import numpy as np
import polars as pl

from ..columns import headers
from ..columns.numerals import cells, holds_numbers

_NINES = [99.9, 99.99, 999, 999.9, 999.99, 999.999, 9999, 9999.9, 9999.99, 99_999, 99_999.9, 999_999, 9_999_999]
_CODES = [
    *_NINES,
    *(-nines for nines in _NINES),
    -99,
    -127,
    -999.25,
    -9900,
    -8888,
    -7999,
    -6999,
    -32_768,
    -32_767,
    32_767,
    65_535,
]
_CODES += [2**31 - 1, -(2**31), 2**32 - 1]
_FILL_VALUES = (9.969e36, 3.403e38)  # from netCDF's to the largest 32-bit float
_SURELY_CODES = -999  # and below; the rest might be readings, and have to stand further from the others
NO_DILUTION = (99.9, 99.99)  # the HDOP of a receiver with no fix

_STATUS_FILLER = {"gps", "gnss", "position", "pos", "location", "nav", "is", "has"}
_FIX_TYPES = {"fix", "fixtype", "fixmode", "gpsfix", "fixstatus"}
_QUALITIES = {"fixquality", "gpsqual", "gpsquality", "qual"}
_VALIDITIES = {"valid", "validity", "fixvalid", "validfix", "fixok", "lock", "locked"}
_SATELLITES = {"sats", "satellites", "numsats", "nsats", "numsv", "satellitesused", "satsused", "satellitecount"}
_NMEA_MODES = ["a", "d", "e", "f", "n", "r", ""]  # of which E is estimated, and N is none
_MODES = {"status", "mode", "source", "fixsource", "solution"}
_STATUSES = _FIX_TYPES | _QUALITIES | _VALIDITIES | _SATELLITES | _MODES | {"quality", "ok", "good"}
_NO_FIX = ["nofix", "void", "invalid", "notvalid", "nosoln", "nosolution", "timeonly", "deadreckoning", "deadreckoned"]
_NO_FIX_OF_A_FIX = ["none", "no", "false", "n", "dr", "lost", "estimated", "estimateddeadreckoning"]


def missing_codes(values: np.ndarray) -> np.ndarray:
    """Where a series has -9999 or its kin, so far from its other values that it cannot be one of them."""
    is_code = np.isin(values, _CODES) | ((abs(values) > _FILL_VALUES[0]) & (abs(values) < _FILL_VALUES[1]))
    rest = values[~is_code & ~np.isnan(values)] if is_code.any() else values[:0]
    if not len(rest):
        return np.zeros(len(values), bool)
    low = rest.min()
    high = rest.max()
    apart = np.maximum(low - values, values - high)
    is_far = (apart > 3 * (high - low)) & (apart > abs(values) / 2) & (high > low)
    return is_code & (is_far | ((values <= _SURELY_CODES) & (apart > abs(values) / 2)))


def only_fixes(lat: np.ndarray, lon: np.ndarray) -> np.ndarray:
    """Latitudes and longitudes (2, T), with both NaN where either is, or where a receiver wrote 0, 0 for "no fix"."""
    return np.where(has_fix(lat, lon), [lat, lon], np.nan)


def has_fix(lat: np.ndarray, lon: np.ndarray) -> np.ndarray:
    return np.asarray(~np.isnan(lat + lon) & ((lat != 0) | (lon != 0)))


def is_status(name: str) -> bool:
    """Whether the column says how good a fix is."""
    return _kind(name) in _STATUSES


def _kind(name: str) -> str:
    return "".join(headers.core(headers.bare(name), _STATUS_FILLER))


def flagged(column: pl.Series) -> np.ndarray:
    """The rows that a status column marks as no fix, or as reckoned from earlier ones."""
    kind = _kind(column.name)
    is_of_fix = kind in _FIX_TYPES | _QUALITIES | _VALIDITIES or bool({"gps", "gnss"} & set(headers.words(column.name)))
    if column.dtype.is_nested() or column.dtype == pl.Binary:
        return np.zeros(len(column), bool)
    if not holds_numbers(column):
        text = column.cast(pl.String).str.to_lowercase().str.replace_all("[^a-z0-9]", "")
        spellings = _NO_FIX + _NO_FIX_OF_A_FIX * is_of_fix + ["v"] * bool(text.is_in(["a", "v", ""]).all())
        if {"nav", "position", "pos", "location", "fix", "solution"} & set(headers.words(column.name)):
            spellings += ["dr"]
        if kind == "mode" and text.is_in(_NMEA_MODES).all():
            spellings += ["e", "n"]
        return text.is_in(spellings).fill_null(False).to_numpy()
    values = cells(column).cast(pl.Float64, strict=False).to_numpy()
    if kind in _SATELLITES:
        return values == 0
    if not is_of_fix or kind in _MODES or (values > 9).any() or (values % 1 > 0).any():
        return np.zeros(len(column), bool)  # on such scales, 0 is a fix for some makers and none for others
    if (values < 0).any():
        return values < 0
    if kind in _FIX_TYPES and (values == 3).any():  # a count of dimensions
        return values < 2
    return (values == 0) | ((values == 6) & (kind in _QUALITIES))  # NMEA's scale
