"""What a table says of positions, in any dialect or none: where, how high, how surely, and when not at all."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np

from ..columns import headers
from ..columns.errors import TableError, counted, quoted
from ..columns.numerals import holds_numbers, numbers
from . import absent, coordinates, units
from .coordinates import LAT, LON
from .dialect import Term
from .known import DialectTable, measured, scale_of
from .pace import are_radians, require_unswapped

_FILLER = {"gps", "gnss", "location", "enhanced", "field", "coords", "osd", "msl", "amsl", "wgs", "84", *units.LENGTHS}
_SPELLINGS = {
    "altitude": {"ele", "elev", "elevation", "alt", "altitude", "altitudeabovesealevel", "altitud", "höhe"},
    "height": {"height", "ellipsoidheight", "ellipsoidalheight", "heightaboveellipsoid"},
    "accuracy": {"accuracy", "horizontalaccuracy", "accuracyhorizontal", "haccuracy", "hacc", "eph", "epe", "ehpe"},
    "hdop": {"hdop"},
    "sdn": {"sdn"},
    "sde": {"sde"},
    "sdu": {"sdu"},
}
ROLES = ("lat", "lon", *_SPELLINGS)


@dataclass(frozen=True)
class Measure:
    """A column in its standard unit, of which the table's unit is `scale`. NaN is no reading."""

    role: str
    values: np.ndarray
    scale: float
    has_unit: bool  # from the user, the header or the dialect, and not by default


@dataclass(frozen=True)
class Positions:
    """Signed degrees, with NaN for no fix, and the heights and accuracies by their names in the table."""

    names: tuple[str, str]
    lat: np.ndarray
    lon: np.ndarray
    sources: tuple[str, ...]  # with any columns of hemispheres
    measures: dict[str, Measure]
    notes: list[str]

    def named(self, *roles: str) -> list[str]:
        """The columns with these roles, the most trusted first."""
        return [name for role in roles for name, measure in self.measures.items() if measure.role == role]

    def accuracy(self) -> tuple[list[str], np.ndarray]:
        """The radius of each fix's error, as reported or from its deviations, and the columns that give it."""
        if names := self.named("accuracy")[:1]:
            return names, self.measures[names[0]].values
        if len(names := self.named("sdn")[:1] + self.named("sde")[:1]) == 2:
            return names, np.hypot(self.measures[names[0]].values, self.measures[names[1]].values)
        return [], np.full(len(self.lat), np.nan)


def spelled(name: str) -> str | None:
    """The role that a header has in any table, such as `altitude` for `GPS Alt (ft)`."""
    core = "".join(headers.core(name, _FILLER))
    return next((role for role, spellings in _SPELLINGS.items() if core in spellings), None)


def named_roles(given: units.Pairs | None, candidates: Collection[str]) -> dict[str, str]:
    """The user's roles, with the table's own spelling of each column."""
    roles = units.pairs(given, "roles")
    if odd := [role for role in roles if role not in ROLES]:
        raise TableError(f"{{option}} takes {', '.join(ROLES)}, not {quoted(*odd)}", option="roles")
    if ("lat" in roles) != ("lon" in roles):
        raise TableError("{option} needs both lat and lon, or neither", option="roles")
    return {role: headers.find(name, candidates, "roles") for role, name in roles.items()}


def named_units(given: units.Pairs | None, candidates: Collection[str]) -> dict[str, str]:
    """The user's units, by the table's own spelling of each column."""
    return {headers.find(name, candidates, "units"): unit for name, unit in units.pairs(given, "units").items()}


def find_positions(
    known: DialectTable, candidates: Collection[str], roles: Mapping[str, str], given_units: Mapping[str, str]
) -> Positions | None:
    """The positions in the `candidates`, if any. `roles` and `given_units` are the user's, and override the rest."""
    frame, decimal = known.frame, known.decimal
    terms = {role: own[0] for role, _, own in known.terms() if role in ROLES and len(own) == 1}
    terms = {role: term for role, term in terms.items() if term.header not in roles.values()}
    terms = {role: term for role, term in terms.items() if role not in ("lat", "lon") or term.header in candidates}
    terms = {role: Term(name) for role, name in roles.items()} | {k: v for k, v in terms.items() if k not in roles}
    if not {"lat", "lon"} <= set(terms):
        taken = [terms[role].header for role in terms if role not in ("lat", "lon")]
        taken += [x for x in candidates if any(coordinates.holds_letters(frame[x], axis) for axis in (LAT, LON))]
        names = headers.coordinates([name for name in candidates if name not in taken])
        if names is None and (both := coordinates.in_one_column(frame[name] for name in candidates)):
            names = both, both
        if names is None:
            return None
        terms = {"lat": Term(names[0]), "lon": Term(names[1])} | terms
    names = terms["lat"].header, terms["lon"].header
    columns = coordinates.split(frame[names[0]]) if names[0] == names[1] else (frame[names[0]], frame[names[1]])
    letters = coordinates.hemisphere_columns(frame, *names)
    north, east = (
        coordinates.written(column, axis, frame[side] if side else None, decimal)
        for column, axis, side in zip(columns, (LAT, LON), letters, strict=True)
    )
    north, east, parts = coordinates.with_minutes(frame, north, east, decimal)
    for one, other in ((north, east), (east, north)):
        name = other.column.name
        is_signed = other.has_letters or name in given_units or (other.values < 0).any()
        if one.has_letters and not is_signed and (other.values > 0).any():
            cause = f"{quoted(one.column.name)} has hemispheres and {quoted(name)} has none; give its sign with"
            raise TableError(f"{cause} {{option}}, as {name}=deg or {name}=-deg", option="units")
    in_minutes = north.suggests_minutes() or east.suggests_minutes()
    is_past_the_poles = np.count_nonzero(abs(north.values) > LAT.unavailable) > len(north.values) / 2
    if "lat" not in roles and is_past_the_poles and _fit_swapped(north, east):
        cause = f"{quoted(names[0])} is beyond the poles, as if it were the longitude"
        raise TableError(f"{cause}; if so, give {{option}} lat={names[1]},lon={names[0]}", option="roles")
    lat = north.degrees(terms["lat"], given_units.get(names[0]), in_minutes)
    lon = east.degrees(terms["lon"], given_units.get(names[1]), in_minutes)
    is_bare = not (north.has_letters or east.has_letters or any(_has_unit(known, x, given_units) for x in names))
    if in_radians := is_bare and are_radians(frame, decimal, names, lat, lon):
        lat, lon = np.degrees(lat), np.degrees(lon)
    if "lat" not in roles and not north.has_letters and names[0] != names[1]:
        require_unswapped(frame, decimal, names, lat, lon)

    measures = _measures(known, terms, given_units)
    has_numbers = absent.has_fix(lat, lon)
    void = _no_fix(known, measures, has_numbers)
    lat[void] = lon[void] = np.nan
    no_height = void | known.no_height()
    for measure in measures.values():
        measure.values[no_height if measure.role in ("altitude", "height", "sdu") else void] = np.nan
    sides = [side for side in letters if side]
    notes = [f"Took the hemispheres from {quoted(*sides)}."] if sides else []
    notes += ["Read the coordinates as degrees and minutes."] if in_minutes else []
    notes += ["Read the coordinates as radians, as the table's speed bears out."] if in_radians else []
    if count := np.count_nonzero(void & has_numbers):
        notes.append(f"Ignored {counted(count, 'position')} that the log marks as no fix.")
    return Positions(names, lat, lon, (*dict.fromkeys(names), *parts, *sides), measures, notes)


def _fit_swapped(north: coordinates.WrittenCoordinate, east: coordinates.WrittenCoordinate) -> bool:
    return not (abs(north.values) > 180).any() and not (abs(east.values) > LAT.high).any()


def _has_unit(known: DialectTable, name: str, given_units: Mapping[str, str]) -> bool:
    """Whether the user, the header or the dialect gives a coordinate's unit."""
    is_named = "°" in name or {*units.ANGLES, *units.MINUTES, "degree", "degrees", "dd"} & set(headers.words(name))
    is_known = any(term.header == name for _, _, terms in known.terms() for term in terms)
    return bool(name in given_units or is_named or headers.power_of_ten(name) or is_known)


def _measures(known: DialectTable, terms: Mapping[str, Term], given_units: Mapping[str, str]) -> dict[str, Measure]:
    """The heights and accuracies that the user or the dialect names, then those that their headers do."""
    found = {term.header: (role, term, True) for role, term in terms.items() if role not in ("lat", "lon")}
    for name in known.frame.columns:
        if name not in found and (role := spelled(name)):
            found[name] = (role, Term(name), False)
    measures = {}
    for name, (role, term, is_known) in found.items():
        if name in (terms["lat"].header, terms["lon"].header) or not holds_numbers(known.frame[name]):
            continue
        try:
            values = numbers(known.frame[name], known.decimal)
        except TableError:
            if role in ("accuracy", "hdop"):
                raise
            continue  # a height is reported by whoever needs it, and is otherwise only carried along
        unit = headers.named_unit(re.sub(r"[(\[]['′][)\]]", " ft", name), units.LENGTHS)
        values[absent.missing_codes(values)] = np.nan
        if name in given_units:
            unit = units.size(given_units[name], units.LENGTHS, name)
        term = term if unit is None else term._replace(scale=unit, if_whole=False)
        measures[name] = Measure(role, measured(term, values), scale_of(term, values), is_known or unit is not None)
    return measures


def _no_fix(known: DialectTable, measures: Mapping[str, Measure], has_numbers: np.ndarray) -> np.ndarray:
    """The dialect's marks, and those of any log. A general mark on every fix means only that it is not filled in."""
    ruled = {known.own(dialect, rule.header) for dialect in known.dialects for rule in dialect.no_fix}
    statuses = [name for name in known.frame.columns if absent.is_status(name) and name not in ruled]
    marks = [absent.flagged(known.frame[name]) for name in statuses]
    marks += [measure.values < 0 for measure in measures.values() if measure.role == "accuracy"]
    dilutions = [name for name, measure in measures.items() if measure.role == "hdop"]
    marks += [np.isin(numbers(known.frame[name], known.decimal), absent.NO_DILUTION) for name in dilutions]
    return np.logical_or.reduce([known.no_fix(), *(mark for mark in marks if (has_numbers & ~mark).any())])
