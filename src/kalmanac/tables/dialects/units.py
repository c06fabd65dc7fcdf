"""Units of length and of angle, as a header or the user gives them."""

from collections.abc import Mapping, Sequence

import numpy as np

from ..columns.errors import TableError, quoted

DEGREE = np.pi / 180
FOOT = 0.3048
KNOT = 1852 / 3600
SEMICIRCLE = 180 / 2**31
LENGTHS = dict.fromkeys(("m", "mt", "meter", "meters", "metre", "metres"), 1.0)
LENGTHS |= {"mm": 1e-3, "cm": 1e-2, "dm": 0.1, "km": 1e3, "ft": FOOT, "feet": FOOT, "foot": FOOT}
ANGLES = {"deg": 1.0, "rad": 180 / np.pi, "radians": 180 / np.pi, "semicircles": SEMICIRCLE, "microdegrees": 1e-6}
MINUTES = ("ddmm", "dddmm")  # degrees and minutes run together, as NMEA has them

Pairs = str | Sequence[str] | Mapping[str, str | float]


def pairs(given: Pairs | None, option: str) -> dict[str, str]:
    """A mapping, which may be written `a=b,c=d`."""
    if given is None or isinstance(given, Mapping):
        return {str(key): str(value) for key, value in (given or {}).items()}
    parts = [part.partition("=") for part in (given.split(",") if isinstance(given, str) else given)]
    if not all(key and value for key, _, value in parts):
        raise TableError(f"{{option}} takes pairs such as a=b,c=d, not {quoted(given)}", option=option)
    return {key.strip(): value.strip() for key, _, value in parts}


def size(unit: str, units: Mapping[str, float], column: str) -> float:
    """The size of the user's unit: a name, perhaps after a minus sign, or the size of one count."""
    if (name := unit.casefold().removeprefix("-")) in units:
        return -units[name] if unit.startswith("-") else units[name]
    try:
        scale = float(unit)
    except ValueError:
        scale = np.nan
    if not 1e-30 < abs(scale) < 1e30:
        cause = f"{{option}} gives {quoted(column)} the unit {quoted(unit)}; give the size of one count, such as 0.01"
        raise TableError(cause + (f", or one of {', '.join(units)}" if units else ""), option="units")
    return scale
