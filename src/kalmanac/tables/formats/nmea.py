"""NMEA 0183 logs, as one row for each moment with a valid fix."""

import re
from collections.abc import Iterable, Iterator
from io import TextIOWrapper
from itertools import islice
from pathlib import Path
from typing import BinaryIO

import numpy as np
import polars as pl
import pynmea2

from ..columns.dates import iso
from ..columns.errors import counted
from ..dialects.units import KNOT
from .source import FileError, InputFile, require_size

# Loggers put their own stamps around a sentence, and a lost line end joins two.
_SENTENCE = re.compile(r"\$((?!P)[A-Z]{2}(GGA|RMC|GLL|GNS|ZDA|GST|DTM),([^$*\r\n]*))(?:\*([0-9A-Fa-f]{2}))?")
# By pynmea2's names. A sentence that stops before the last of them was cut short.
_FIELDS = {
    "GGA": "timestamp lat lat_dir lon lon_dir gps_qual num_sats horizontal_dil altitude altitude_units",
    "RMC": "timestamp status lat lat_dir lon lon_dir spd_over_grnd true_course datestamp",
    "GLL": "lat lat_dir lon lon_dir timestamp status",
    "GNS": "timestamp lat lat_dir lon lon_dir mode_indicator num_sats hdop altitude",
    "DTM": "datum",
    "ZDA": "timestamp day month year",
    "GST": "timestamp std_dev_latitude std_dev_longitude",
}
_OPTIONAL = {"GGA": "geo_sep", "RMC": "mode_indicator", "GLL": "faa_mode"}
_NEAR_DATUMS = ("", "W84", "W72", "P90", "S85", "C00")
# The radius in metres that RTK reaches, by a GGA's quality: with its ambiguities fixed, and with them floating.
_RTK_ACCURACY = {4: 0.03, 5: 0.75}
_DAY = 86_400 * 10**6  # times are whole microseconds, so that equal ones stay equal


def read_nmea(file: BinaryIO, path: Path, encoding: str) -> InputFile:
    """The fixes of a log, with altitude, HDOP, speed in m/s and so on where it has them."""
    with TextIOWrapper(file, encoding, errors="replace") as text:  # serial lines add noise, and binary messages
        found = _sentences(text)
        batches = []
        while batch := list(islice(found, 100_000)):
            batches.append(_decoded(batch))
    if not batches:
        raise FileError(path, "has no GGA or RMC sentence; turn these on in the receiver, or give the log's --encoding")
    sentences = pl.concat(batches)
    # Where the receiver sends checksums, a sentence without one has lost its end.
    is_garbled = sentences["garbled"] | (~sentences["checked"] & (2 * sentences["checked"].sum() > sentences.height))
    sound = sentences.filter(~is_garbled)
    no_fix = sound.filter(~pl.col("kind").is_in(["ZDA", "GST", "DTM"]) & ~pl.col("fix")).height
    skipped = [f"{counted(no_fix, 'sentence')} with no fix"] if no_fix else []
    if is_garbled.any():
        first = sentences["line"].filter(is_garbled)[0]
        skipped.append(f"{counted(int(is_garbled.sum()), 'garbled sentence')}, the first on line {first}")
    if not sound["fix"].any():
        raise FileError(path, "has no valid GGA or RMC fix" + (f", only {' and '.join(skipped)}" if skipped else ""))

    datums = sound.filter(~pl.col("datum").is_in(_NEAR_DATUMS))["datum"]
    # One sentence may call a position valid that another calls dead reckoning. A GLL only fills in for the others.
    clock, kind = pl.col("clock"), pl.col("kind")
    moment = clock.forward_fill().rle_id()
    is_spare = (kind == "GLL") & (kind.is_in(["GGA", "RMC", "GNS"]) & pl.col("fix")).any().over(moment)
    sound = sound.filter(~is_spare & ~pl.col("reckoned").any().over(moment)).drop("datum", "reckoned")
    if not sound["fix"].any():
        raise FileError(path, "has no fix but by dead reckoning")
    # Until it has a fix, a receiver's clock and calendar may show anything.
    sound = sound.filter(pl.col("fix") | (pl.col("kind").is_in(["ZDA", "GST"]) & pl.col("clock").is_not_null()))
    sound = sound.filter(pl.col("fix").cum_max())
    if sound.filter("fix")["date"].count():
        sound = sound.with_columns(date=pl.when("fix").then("date"))
    fixes = (
        sound.with_columns(time=_moments(sound["clock"].to_numpy(), sound["date"].cast(pl.Float64).to_numpy()))
        .group_by("time", maintain_order=True)
        .agg(pl.col("fix").any(), pl.exclude("fix", "kind", "checked", "garbled", "clock", "date").drop_nulls().first())
        .filter("fix")
    )
    require_size(path, fixes.height)
    notes = [f"Skipped {' and '.join(skipped)}."] if skipped else []
    typical = pl.col("quality").replace_strict(_RTK_ACCURACY, default=None) * pl.max_horizontal("hdop", 1.0)
    if unstated := fixes.filter(pl.col("accuracy").is_null() & typical.is_not_null()).height:
        fixes = fixes.with_columns(pl.col("accuracy").fill_null(typical.round(3)))
        notes.append(f"Gave the usual accuracy of RTK to {counted(unstated, 'row')} of quality 4 or 5 with no GST.")
    moments = fixes["time"].cast(pl.Datetime("us", "UTC"))
    fixes = fixes.with_columns(iso(moments) if sound["date"].count() else moments.dt.to_string("%H:%M:%S%.f"))
    frame = pl.DataFrame([column for column in fixes.drop("fix", "line", "geoid") if column.count()])
    if len(datums):
        frame = frame.with_columns(map_datum=pl.lit(f"local datum {datums[0]}"))
    return InputFile(
        path, frame, fixes["line"].to_numpy(), notes, {"time": "time", "decimal": "."}, geoid=fixes["geoid"]
    )


def _sentences(text: Iterable[str]) -> Iterator[tuple[int, str, bool, str | None]]:
    """The line, kind and fields of each sentence of use, and whether it has a checksum. A wrong one voids it."""
    for number, line in enumerate(text, 1):
        for body, kind, fields, checksum in _SENTENCE.findall(line):
            is_void = checksum and int(checksum, 16) != pynmea2.NMEASentence.checksum(body)
            yield number, kind, bool(checksum), None if is_void else fields


def _decoded(batch: list[tuple[int, str, bool, str | None]]) -> pl.DataFrame:
    """The sentences as numbers, a column at a time: field by field it takes several times as long."""
    schema = {"line": pl.Int64, "kind": pl.String, "checked": pl.Boolean, "fields": pl.String}
    frame = pl.DataFrame(batch, schema, orient="row").with_columns(pl.col("fields").str.split(","))
    mode = pl.coalesce(_field("mode_indicator"), _field("faa_mode"))
    is_reckoned = ((_number("gps_qual") == 6) | mode.str.contains("^[EN]*E[EN]*$")).fill_null(False)
    is_valid = (
        (_number("gps_qual") > 0) | (_field("status") == "A") | ((pl.col("kind") == "GNS") & mode.str.contains("[^N]"))
    )
    is_fix = is_valid.fill_null(False) & ~is_reckoned
    lat, lon = _degrees("lat", "N", "S", 90), _degrees("lon", "E", "W", 180)
    parts = _field("timestamp").str.extract_groups(r"^([01][0-9]|2[0-3])([0-5][0-9])([0-5][0-9](?:\.[0-9]*)?)$")
    hour, minute, second = (parts.struct[k].cast(pl.Float64) for k in range(3))
    clock = ((3600 * hour + 60 * minute + second) * 1e6).round().cast(pl.Int64)
    spelled = pl.concat_str(_field("year"), _field("month"), _field("day"), separator="-")
    is_whole = pl.any_horizontal(
        (pl.col("kind") == kind) & _field(names.split()[-1]).is_not_null() for kind, names in _FIELDS.items()
    )
    has_place = is_fix & ((lat != 0) | (lon != 0)).fill_null(False)
    return frame.select(
        "line",
        "kind",
        "checked",
        garbled=pl.col("fields").is_null() | (is_fix & (lat + lon + clock).is_null()) | ~(is_whole | pl.col("checked")),
        fix=has_place,
        reckoned=is_reckoned,
        datum=_field("datum"),
        clock=clock,
        date=pl.coalesce(
            _field("datestamp").str.to_date("%d%m%y", strict=False), spelled.str.to_date("%Y-%m-%d", strict=False)
        ).cast(pl.Int64),
        lat=lat,
        lon=lon,
        altitude=_number("altitude"),
        geoid=_number("geo_sep").replace(0.0, None),  # a receiver with no model of it writes zero
        hdop=pl.coalesce(_number("horizontal_dil"), _number("hdop")),
        accuracy=(_number("std_dev_latitude") ** 2 + _number("std_dev_longitude") ** 2).sqrt().round(3),
        satellites=_field("num_sats").cast(pl.Int64, strict=False),
        quality=_field("gps_qual").cast(pl.Int64, strict=False),
        speed=(_number("spd_over_grnd") * KNOT).round(3),
        course=_number("true_course"),
    )


def _field(name: str) -> pl.Expr:
    """A field's text, in the kinds of sentence that have it."""
    kinds = [kind for kind, names in (*_FIELDS.items(), *_OPTIONAL.items()) if name in names.split()]
    places = {kind: getattr(pynmea2, kind).name_to_idx[name] for kind in kinds}
    place = pl.col("kind").replace_strict(places, default=99, return_dtype=pl.Int64)
    return pl.col("fields").list.get(place, null_on_oob=True).str.strip_chars()


def _number(name: str) -> pl.Expr:
    value = _field(name).cast(pl.Float64, strict=False)
    return pl.when(value.is_finite()).then(value)


def _degrees(name: str, positive: str, negative: str, most: float) -> pl.Expr:
    """Signed degrees from dddmm.mmmm and a hemisphere, or null if they are no such thing."""
    value = _number(name)
    degrees = value // 100 + value % 100 / 60
    sign = _field(f"{name}_dir").replace_strict({positive: 1, negative: -1}, default=None, return_dtype=pl.Int64)
    return pl.when((value % 100 <= 60) & degrees.is_between(0, most)).then((sign * degrees).round(10))


def _moments(clock: np.ndarray, date: np.ndarray) -> np.ndarray:
    """Microseconds from 1970, from times of day and the days (NaN for none) that some sentences carry."""
    running = np.unwrap(clock, period=_DAY)
    dated = np.flatnonzero(~np.isnan(date))
    if not len(dated):
        return running
    # A log may resume days later, and then its first GGA belongs with the RMC after it, not the one before.
    rows = np.arange(len(clock))
    before = dated[np.maximum(np.searchsorted(dated, rows, side="right") - 1, 0)]
    after = dated[np.minimum(np.searchsorted(dated, rows), len(dated) - 1)]
    nearest = np.where(abs(running[after] - running) < abs(running - running[before]), after, before)
    return date[nearest].astype(np.int64) * _DAY + clock[nearest] + running - running[nearest]
