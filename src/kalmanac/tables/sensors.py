"""An IMU's sensors in a table: their columns, signs and units, from the options, the dialect or the headers."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from ..model.earth import STANDARD_GRAVITY as GRAVITY
from .columns import headers
from .columns.errors import TableError, quoted
from .columns.numerals import numbers
from .dialects.absent import missing_codes
from .dialects.imu import IMU
from .dialects.known import DialectTable
from .dialects.standard import standardize
from .dialects.units import DEGREE

# Each unit's size, and how a header's words spell it. The first is the default.
UNITS = {
    "gyro": {
        "rad/s": (1.0, r"rads?|radians?"),
        "deg/s": (DEGREE, r"degs?|degrees?|dps"),
        "mdeg/s": (DEGREE / 1000, r"mdps|mdeg"),
    },
    "accel": {"m/s2": (1.0, r"m (s|sec)|ms|mps|mss"), "g": (GRAVITY, "g"), "mg": (GRAVITY / 1000, "mg")},
}
COUNTED = {"gyro": "deg/s", "accel": "g"}  # the units for which data sheets give the counts
# A sensor's letter, as in `gx`, and its longer names.
_NAMES = {
    "gyro": ("[gw]", r"gy|gyr(o|os|oscope)?|omega|angular ?(velocity|rate)|ang ?vel|rotation ?rate"),
    "accel": ("a", r"ac|acc(e|el|eleration|elerometer)?"),
    "mag": ("m", r"mag(n|neto|netic|netometer)?|compass"),
    "gravity": ("grav", r"grav(ity)?"),
}
# The units that only this sensor has, by which it is known under any name.
_OWN_UNITS = {"gyro": r"(deg|rad) (s|sec)|m?dps", "accel": r"m?g|m s 2", "mag": r"[uμ] ?t|m?gauss"}
_DERIVED = {"bias", "drift", "std", "cov", "covariance"}
_WITHOUT_GRAVITY = {"user", "free", "linear"}


@dataclass(frozen=True)
class Sensor:
    """A sensor's readings (T, 3) in SI units, and where they came from."""

    readings: np.ndarray
    columns: list[str]
    signs: np.ndarray
    unit: str = ""
    size: float = 1.0  # of that unit
    gravity: tuple[str, ...] = ()  # the columns that were added to it

    def spelled(self, axes: np.ndarray, plus: str = "") -> str:
        """The value of the sensor's option that would reorder and reverse its axes as this matrix does."""
        picks = [(abs(row).argmax(), row @ self.signs) for row in axes]
        return ",".join(("-" if sign < 0 else plus) + self.columns[k] for k, sign in picks)

    def __str__(self) -> str:
        names = [("-" if sign < 0 else "") + name for name, sign in zip(self.columns, self.signs, strict=True)]
        unit = f" in {self.unit}" if self.unit else ""
        return quoted(*names) + unit + (f", with gravity from {quoted(*self.gravity)}" if self.gravity else "")


class ImuTable:
    """A table, and what its dialect says of it."""

    def __init__(self, frame: pl.DataFrame, decimal: str) -> None:
        self.frame = frame
        self.decimal = decimal
        known = DialectTable(frame, IMU, decimal)
        self.terms = {name: terms for name, _, terms in known.terms()}
        self.signs = {
            name: float(np.sign(term.scale))
            for dialect in known.dialects
            for terms in dialect.columns.values()
            for term in terms
            if (name := known.own(dialect, term.header))
        }
        # Only the IMU's columns are standardized: the fixes in the same table keep a slower time of their own.
        marks = {known.own(dialect, header) for dialect in known.dialects for header in dialect.known_by}
        self.standard = standardize(frame.select(x for x in frame if x.name in self.signs or x.name in marks), decimal)

    def sensor(self, kind: str, given: str | None, unit: str | None, counts: float | None) -> Sensor | None:
        """Options that contradict the dialect replace it for that sensor. Only a magnetometer may be missing."""
        known = self._known(kind)
        if known and given is None and counts is None and unit in (None, known.unit):
            return known
        if given is not None:
            columns, signs = _given(kind, given, self.frame.columns, self.signs)
        elif columns := known.columns if known else _found(kind, self.frame.columns):
            signs = np.ones(3)
        else:
            return None
        if known and set(columns) == set(known.columns) and counts is None:
            unit = unit or known.unit
        values = self._values(columns) * signs
        if kind not in UNITS:
            return Sensor(values, columns, signs)
        stated = _unit(kind, unit, counts, columns)
        name, size = stated or (next(iter(UNITS[kind])), 1.0)
        found = Sensor(values * size, columns, signs, name, size)
        return _with_weight(self._with_gravity(found, stated is not None)) if kind == "accel" else found

    def _known(self, kind: str) -> Sensor | None:
        names = [kind[0] + axis for axis in "xyz"]
        if not set(names) <= set(self.terms):
            return None
        terms = [self.terms[name] for name in names]
        size = abs(terms[0][0].scale)
        return Sensor(
            self.standard.frame.select(names).to_numpy(),
            [first.header for first, *_ in terms],
            np.sign([first.scale for first, *_ in terms]),
            next((name for name, (each, _) in UNITS.get(kind, {}).items() if each == size), ""),
            size,
            tuple(term.header for _, *others in terms for term in others if kind == "accel"),
        )

    def _values(self, columns: list[str]) -> np.ndarray:
        values = np.column_stack([numbers(self.frame[name], self.decimal) for name in columns])
        # On one axis alone, such a number is the end of the sensor's range.
        coded = np.flatnonzero(missing_codes(values[:, 0]))
        values[coded[np.ptp(values[coded], axis=1) == 0]] = np.nan
        return values

    def _with_gravity(self, accel: Sensor, has_unit: bool) -> Sensor:
        """Adds the table's gravity, if it has some and the acceleration has none along it."""
        matches = _matches("gravity", self.frame.columns)
        own = [next((k for k, x in enumerate("xyz") if _is_axis("accel", x, name)), None) for name in accel.columns]
        if any(len(each) != 1 for each in matches):
            return accel
        columns = [matches[place if axis is None else axis][0] for place, axis in enumerate(own)]
        gravity = self._values(columns) * accel.signs
        sizes = np.linalg.norm(gravity, axis=1)
        both = (sizes > 0) & ~np.isnan(accel.readings).any(axis=1)
        if not both.any():
            return accel
        one_g = float(np.median(sizes[both]))
        if abs(np.sum(accel.readings * gravity, axis=1)[both].mean()) > 0.05 * GRAVITY * one_g:
            return accel
        if not has_unit and abs(one_g - 1) < 0.1:
            accel = replace(accel, readings=accel.readings * GRAVITY, unit="g", size=GRAVITY)
        return replace(accel, readings=accel.readings + gravity * GRAVITY / one_g, gravity=tuple(columns))


def _with_weight(accel: Sensor) -> Sensor:
    """Refuse an acceleration that is named as having no gravity, and has none. However brief, it is no free fall."""
    sizes = np.linalg.norm(accel.readings, axis=1)
    is_named = all(_WITHOUT_GRAVITY & set(headers.words(name)) for name in accel.columns)
    if is_named and (sizes > 0).any() and np.median(sizes[sizes > 0]) < 0.5:  # under 1 g in any unit
        cause = f"accel must include gravity, but {quoted(*accel.columns)} have none"
        raise TableError(cause + "; name the raw readings with {option} X,Y,Z", option="accel")
    return accel


def has_gyro(frame: pl.DataFrame, given: str | None, decimal: str) -> bool:
    """Whether the table has a gyro's columns: the `given` ones, or any that its dialect or its headers show."""
    if given is None:
        is_known = any(name == "gx" for name, *_ in DialectTable(frame, IMU, decimal).terms())
        return is_known or all(_matches("gyro", frame.columns))
    try:
        return bool(_given("gyro", given, frame.columns, {}))
    except TableError:
        return False


def _given(kind: str, given: str, names: Collection[str], usual: Mapping[str, float]) -> tuple[list[str], np.ndarray]:
    """The named columns, and their signs. One with neither a plus nor a minus has its `usual` sign."""
    if len(parts := [part.strip() for part in given.split(",")]) != 3:
        raise TableError(f"{{option}} is three column names, as X,Y,Z, not {quoted(given)}", option=kind)
    columns, signs = [], []
    for part in parts:
        sign = None if part in names else {"+": 1.0, "-": -1.0}.get(part[:1])
        columns.append(headers.find(part[1:] if sign else part, names, kind))
        signs.append(sign or usual.get(columns[-1], 1.0))
    return columns, np.array(signs)


def _is_axis(kind: str, axis: str, name: str) -> bool:
    letter, word = _NAMES[kind]
    text = headers.phrase(name)
    pattern = rf"\b({word})( .*)? ?{axis}\b|\b{axis} ?({word})\b|^(imu )?{letter} ?{axis}\b(?! [xyz]\b)"
    may_be = axis in text and re.search(f"{word}|^(imu )?{letter}", text)  # most patterns then need no compiling
    return bool(may_be and not _DERIVED & set(text.split()) and re.search(pattern, text))


def _matches(kind: str, names: Collection[str]) -> list[list[str]]:
    """The columns for each axis, by their words, or else by an index or a unit."""
    found = [[name for name in names if _is_axis(kind, axis, name)] for axis in "xyz"]
    if not any(found):
        indexed = {name: re.sub(r"\[([012])\]", lambda index: " " + "xyz"[int(index[1])], name) for name in names}
        found = [[x for x in names if indexed[x] != x and _is_axis(kind, axis, indexed[x])] for axis in "xyz"]
    if not any(found) and kind in _OWN_UNITS:
        texts = {
            name: headers.phrase(name.replace("°", " deg ").replace("²", " 2"))
            for name in names
            if "(" in name or "[" in name
        }
        found = [
            [x for x in texts if re.search(rf"^\w{{0,2}} ?{axis}( axis)? ({_OWN_UNITS[kind]})$", texts[x])]
            for axis in "xyz"
        ]
    return found


def _found(kind: str, names: Collection[str]) -> list[str]:
    """The x, y and z columns whose names say that they are this sensor's. A raw reading goes before a derived one."""
    axes = _matches(kind, names)
    if kind == "accel":
        axes = [[x for x in each if not _WITHOUT_GRAVITY & set(headers.words(x))] or each for each in axes]
    found = [name for matches in axes for name in matches]
    if all(len(matches) == 1 for matches in axes) or (kind == "mag" and not found):
        return found
    cause = f"{quoted(*found)} are not one x, one y and one z" if found else f"none of {quoted(*names)} looks like one"
    raise TableError(f"cannot tell the {kind} columns: {cause}; name them with {{option}} X,Y,Z", option=kind)


def _unit(kind: str, given: str | None, counts: float | None, names: list[str]) -> tuple[str, float] | None:
    """The name and size of the unit that was given, else of the one in the headers."""
    units: Mapping[str, tuple[float, str]] = UNITS[kind]
    if counts is not None:
        if given or not 0 < counts < np.inf:
            cause = f"{{option}} is the positive number of counts in 1 {COUNTED[kind]}, in place of a unit"
            raise TableError(cause, option=f"{kind}_counts")
        return f"counts of 1/{counts:g} {COUNTED[kind]}", units[COUNTED[kind]][0] / counts
    texts = [headers.phrase(name.replace("°", " deg ")) for name in names]
    written = [unit for unit, (_, pattern) in units.items() if any(re.search(rf"\b({pattern})\b", x) for x in texts)]
    if len(written) > 1 and not given:
        raise TableError(f"{quoted(*names)} name different units; give one with {{option}}", option=f"{kind}_unit")
    if given and given not in units:
        raise TableError(f"{{option}} is one of {', '.join(units)}, not {quoted(given)}", option=f"{kind}_unit")
    unit = given or next(iter(written), None)
    return None if unit is None else (unit, units[unit][0])
