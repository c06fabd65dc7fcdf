"""What a column's name says about it."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import lru_cache

from .errors import TableError, quoted

LATITUDE = {
    "lat",
    "latitude",
    "latitud",
    "latitudine",
    "breite",
    "breitengrad",
    "lattitude",
    "широта",
    "纬度",
    "緯度",
    "위도",
}
LONGITUDE = {"lon", "lng", "long", "longitude", "longitud", "longitudine", "länge", "längengrad", "longtitude"}
LONGITUDE |= {"долгота", "经度", "経度", "經度", "경도"}
# Words that may stand beside those and still leave a coordinate: `gps_lat` is one, `lat_accel` and `lat_std` are not.
_FILLER = {"deg", "degree", "degrees", "decimal", "dd", "gps", "gnss", "pos", "position", "location", "wgs", "84"}
_FILLER |= {"n", "e", "s", "w", "north", "east", "south", "west", "coords", "geo", "raw"}
_FILLER |= {"rad", "radians", "semicircles", "ddmm", "dddmm", "mmmm", "microdegrees", "val", "value"}
_RUN_TOGETHER = re.compile(r"^(gps|gnss)|(deg|dd)$")
# A drone logs where it took off and where it is bound, beside where it is.
_OTHER_PLACES = {"home", "target", "origin", "dest", "destination", "ref", "base", "setpoint", "waypoint", "wp"}
_POWER = re.compile(r"(?:1e-?|10\^-?|(?<=[a-z])E|(?<![a-zA-Z])[eE]|(?<=deg)e)([5-9])(?!\d)")
HEMISPHERES = re.compile(r"(?i)\b(n/s|e/w)\b")
# Datums that lie tens or hundreds of metres from WGS 84. The near ones are within a fix's own error.
DISTANT_DATUM = re.compile(
    r"\b(gcj( 0?2)?|bd 0?9|osgb( (19)?36)?|ord srvy grt britn|nad (19)?27|ed (19)?(50|79)|european 19(50|79)|tokyo"
    r"|local datum|pulkovo|sk (42|95)|agd (66|84)|sad 69|dhdn|potsdam|ch 1903|nzgd (19)?49"
    r"|beijing (19)?54|xian (19)?80|twd 67)\b"
)
_NEAR_DATUM = re.compile(r"\b(nad (19)?83|etrs (19)?89|gda (94|2020)|cgcs 2000|jgd 20(00|11)|sirgas( 2000)?)\b")
_COUNTERS = {"id", "index", "idx", "row", "unnamed"}
_IDENTITIES = {"id", "uuid", "serial", "mmsi", "imei"}
_SUBJECTS = {"device", "vehicle", "station", "user", "animal", "individual", "vessel", "callsign", "icao"}


def words(name: str) -> list[str]:
    """The lower-case words of a name: `GPS Time[ms]` and `gpsTimeMs` both give gps, time, ms."""
    return phrase(name).split()


@lru_cache(maxsize=4096)
def phrase(name: str) -> str:
    """The words of a name, with a space between them."""
    return " ".join(re.findall(r"[^\W\d_]+|\d+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold()))


def joined(name: str) -> str:
    """The words of a name, run together."""
    return phrase(name).replace(" ", "")


def named_unit(name: str, units: Mapping[str, float]) -> float | None:
    """The size of the unit that a name gives, of those spelled so."""
    return next((units[word] for word in reversed(words(name)) if word in units), None)


def core(name: str, filler: Collection[str]) -> list[str]:
    """The words of a name, less those that add nothing to it."""
    return [word for word in words(name) if word not in filler]


def bare(name: str) -> str:
    """The name without the unit in brackets that ends it."""
    return re.sub(r"(?<=\S)\s*(\([^()]*\)|\[(?!\d+\])[^][]*\])\s*$", "", name)


def power_of_ten(name: str) -> int | None:
    """The 7 of `latitudeE7` or `lat (1e-7 deg)`."""
    found = _POWER.search(name)
    return int(found[1]) if found else None


def is_identity(name: str) -> bool:
    """Whether the column says which vehicle or sensor a row is about."""
    return bool(_IDENTITIES & set(words(name)[-1:])) or joined(name) in _SUBJECTS


def is_label(name: str) -> bool:
    """Whether the column numbers or identifies rows, so that its numbers are not readings."""
    return bool(_COUNTERS & set(words(name)[:1])) or bool(_IDENTITIES & set(words(name)[-1:]))


def find(name: str, names: Collection[str], option: str) -> str:
    """The column that the user means by `name`, in any letter case, with or without its unit."""
    matches = [name] if name in names else [known for known in names if words(known) == words(name)]
    matches = matches or [known for known in names if words(bare(known)) == words(name)]
    if len(matches) != 1:
        raise TableError(f"{{option}} names {quoted(name)}, but the columns are {quoted(*names)}", option=option)
    return matches[0]


def find_all(wanted: str | Sequence[str], names: Collection[str], option: str) -> list[str]:
    """The distinct columns that the user means by one name or several."""
    wanted = [wanted] if isinstance(wanted, str | int) else wanted
    return list(dict.fromkeys(find(str(name), names, option) for name in wanted))


def coordinates(names: Collection[str]) -> tuple[str, str] | None:
    """The latitude and longitude columns, or None if the table lacks either."""
    lats, lons = _named(names, LATITUDE), _named(names, LONGITUDE)
    if not lats or not lons:
        return None
    if len(lats) > 1 or len(lons) > 1:
        cause = f"{quoted(*lats, *lons)} all look like coordinates; name one latitude and one longitude with {{option}}"
        raise TableError(cause, option="columns")
    return lats[0], lons[0]


def _named(names: Iterable[str], spellings: set[str]) -> list[str]:
    """The names that are one of the spellings or, failing that, that end in one (`pickup_latitude`)."""
    cores = {name: core(_without_datum(_POWER.sub(" ", HEMISPHERES.sub(" ", name))), _FILLER) for name in names}
    ending = [name for name, own in cores.items() if own and _RUN_TOGETHER.sub("", own[-1]) in spellings]
    ending = [name for name in ending if not _OTHER_PLACES & set(cores[name])] or ending
    ending = [name for name in ending if _without_datum(name) == phrase(name)] or ending  # WGS 84, if it has both
    return [name for name in ending if len(cores[name]) == 1] or ending


def _without_datum(name: str) -> str:
    return _NEAR_DATUM.sub(" ", DISTANT_DATUM.sub(" ", phrase(name)))


def unused(name: str, taken: Collection[str], suffix: str) -> str:
    """The name, with the suffix added until it is not taken."""
    while name in taken:
        name += suffix
    return name
