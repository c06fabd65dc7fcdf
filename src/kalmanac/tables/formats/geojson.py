"""GeoJSON (RFC 7946): a line for each track, then a point for each row with its columns as properties."""

import json
from typing import Any, BinaryIO

import numpy as np
import polars as pl

from ..columns.dates import iso
from ..columns.numerals import holds_numbers, numbers
from ..rows import in_rows
from .columns import flat, with_numbers
from .places import positions, tracks
from .source import Result


def write_geojson(result: Result, file: BinaryIO) -> None:
    """One feature on each line of the file. A row with no position has no geometry."""
    places = positions(result).with_columns(ele=_heights(result))
    properties = pl.DataFrame([flat(column) for column in with_numbers(result).drop("lat", "lon")])
    if result.moments is not None:
        properties = properties.with_columns(time=iso(result.moments))
    file.write(b'{"type":"FeatureCollection","features":[\n')
    for rows in tracks(result, places):
        if len(rows) > 1:
            labels = properties[int(rows[0])].select(result.tracks).to_dicts() or [{}]
            feature = {"type": "Feature", "geometry": _line(places[rows]), "properties": labels[0]}
            file.write(_inert(json.dumps(feature, separators=(",", ":"), default=str)) + b",\n")
    coordinates = pl.concat_list("lon", "lat", "ele").list.drop_nulls()
    point = pl.when(pl.col("lat").is_not_null()).then(pl.struct(type=pl.lit("Point"), coordinates=coordinates))
    features = places.select(type=pl.lit("Feature"), geometry=point, properties=properties.to_struct())
    for k, part in enumerate(features.iter_slices(100_000)):
        file.write(b",\n" * (k > 0) + _inert(part.write_ndjson().rstrip().replace("\n", ",\n")))
    file.write(b"\n]}\n")


def _heights(result: Result) -> pl.Series:
    """Heights above the ellipsoid, which are all that a position may hold. Any other stays among the properties."""
    heights = np.full(result.frame.height, np.nan)
    if "height" in result.frame.columns and holds_numbers(result.frame["height"]):
        heights = numbers(result.frame["height"])
    elif result.elevation and result.source is not None and result.source.geoid is not None:
        geoid = result.source.geoid
        if result.source_rows is not None:
            geoid = in_rows(geoid, result.source_rows)
        heights = numbers(result.frame[result.elevation]) + geoid.fill_null(strategy="forward").to_numpy()
    return pl.Series(heights.round(3), nan_to_null=True)


def _line(places: pl.DataFrame) -> dict[str, Any]:
    """The track, cut where it crosses the antimeridian so that no map draws it around the world."""
    points = places.select("lon", "lat").to_numpy()
    cuts = np.flatnonzero(abs(np.diff(points[:, 0])) > 180) + 1
    parts = [part.tolist() for part in np.split(points, cuts)]
    for k, cut in enumerate(cuts):
        (lon, lat), (next_lon, next_lat) = points[cut - 1], points[cut]
        edge = np.copysign(180.0, lon)
        span = next_lon + 2 * edge - lon
        crossing = round(lat + (next_lat - lat) * (edge - lon) / span, 9)
        parts[k].append([edge, crossing])
        parts[k + 1].insert(0, [-edge, crossing])
    if len(parts) == 1:
        return {"type": "LineString", "coordinates": parts[0]}
    return {"type": "MultiLineString", "coordinates": parts}


def _inert(text: str) -> bytes:
    """The same JSON, safe to paste into a web page."""
    return text.replace("<", r"\u003c").encode()
