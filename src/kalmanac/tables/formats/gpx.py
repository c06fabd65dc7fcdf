"""GPX 1.0 and 1.1 as a table of track points, with the document kept so that it can be written back whole."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import polars as pl
from lxml import etree

from ..columns.errors import counted, quoted
from ..columns.headers import unused
from .source import FileError, InputFile, require_size

MAX_GPX_BYTES = 500 * 10**6  # a parsed document takes about ten times its size


@dataclass(frozen=True)
class Document:
    root: Any
    points: list[Any]  # the element of each row


def read_gpx(file: BinaryIO, path: Path) -> InputFile:
    """One row for each track point or, in a file with no track, each route point."""
    root, skipped_lines = parse_xml(file, path, "gpx")
    kind = "track" if root.find("{*}trk/{*}trkseg/{*}trkpt") is not None else "route"
    points: list[Any] = []
    labels = []
    for number, track in enumerate(root.iterfind("{*}trk" if kind == "track" else "{*}rte"), 1):
        for part, segment in enumerate(track.iterfind("{*}trkseg") if kind == "track" else [track], 1):
            if found := list(segment.iterchildren("{*}trkpt", "{*}rtept")):
                labels.append((number, part, (track.findtext("{*}name") or "").strip() or None, len(found)))
                points += found
    waypoints = len(root.findall("{*}wpt"))
    if not points:
        notes = [f"Not smoothed: {counted(waypoints, 'waypoint')}."] if waypoints else []
        return InputFile(path, _table([], path), np.zeros(0, int), notes, document=Document(root, []))
    frame = _table(points, path)
    lines = np.array([point.sourceline for point in points]) + skipped_lines
    if (nowhere := frame["lat"].is_null() | frame["lon"].is_null()).any():
        raise FileError(path, "this point lacks its lat or lon; correct or remove it", lines[nowhere.arg_true()[0]])
    if "fix" in frame.columns:  # such a point repeats the last position, or holds none
        has_fix = pl.col("fix").str.to_lowercase().ne_missing("none")
        frame = frame.with_columns(pl.when(has_fix).then(name) for name in ("lat", "lon", "ele") if name in frame)

    numbers, parts, names, sizes = zip(*labels, strict=True)
    segment_of = np.repeat(np.arange(len(sizes)), sizes)
    tracks: list[str] = []
    for name, values in (("track", numbers), ("segment", parts), ("track_name", names)):
        if name == "track" or set(values) - {1, None}:
            column = pl.Series(unused(name, frame.columns, "_2"), values).gather(segment_of)
            frame = frame.with_columns(column)
            tracks += [] if name == "track_name" else [column.name]
    notes = ["The file has no track, so these are the points of its routes."] if kind == "route" else []
    routes = len(root.findall("{*}rte")) if kind == "track" else 0
    if others := [counted(count, noun) for noun, count in (("waypoint", waypoints), ("route", routes)) if count]:
        notes.append(f"Not smoothed: {' and '.join(others)}.")
    settled = {"time": "time", "decimal": "."} if "time" in frame.columns else {"decimal": "."}
    geoid = None
    if "geoidheight" in frame.columns:  # a receiver with no model of it writes zero
        geoid = frame["geoidheight"].cast(pl.Float64, strict=False).replace(0.0, None)
    return InputFile(path, frame, lines, notes, settled, tuple(tracks), Document(root, points), geoid)


def parse_xml(file: BinaryIO, path: Path, kind: str) -> tuple[Any, int]:
    """The root element, and the number of blank lines before the document, which XML forbids and servers add."""
    if file.seek(0, 2) > MAX_GPX_BYTES:
        raise FileError(path, f"is larger than the limit of {MAX_GPX_BYTES / 1e6:g} MB for XML; split it")
    file.seek(0)
    text = file.read()
    body = text.lstrip()
    skipped_lines = text.count(b"\n", 0, len(text) - len(body))
    parser = etree.XMLParser(resolve_entities=False, no_network=True, load_dtd=False, strip_cdata=False)
    try:
        root = etree.fromstring(body, parser)
    except etree.XMLSyntaxError as error:
        cause = " ".join(error.msg.rpartition(", line ")[0].split()) or error.msg
        cause = f"is not well-formed XML ({cause}); repair it there, or export it again"
        root = FileError(path, cause, error.lineno + skipped_lines)
    if isinstance(root, FileError):
        raise root  # out here, because lxml's error would ride along, and cannot be pickled back from a cluster
    doctype = root.getroottree().docinfo.internalDTD
    if doctype is not None and doctype.entities():
        raise FileError(path, "declares XML entities, which are not expanded; remove its DOCTYPE")
    if local_name(root.tag) != kind:
        raise FileError(path, f"is XML of the kind {quoted(local_name(root.tag))}, not GPX; export the track as GPX")
    return root, skipped_lines


@cache
def local_name(tag: str) -> str:
    """A tag without its namespace, which files leave out or get wrong."""
    return tag.rpartition("}")[2]


def _table(points: list[Any], path: Path) -> pl.DataFrame:
    """The position of each point and every value inside it, extensions included, as text."""
    require_size(path, len(points))
    found: dict[tuple[str, bool], dict[int, str]] = defaultdict(dict)
    for row, point in enumerate(points):
        for element in point.iterdescendants(etree.Element):
            if (text := element.text) and (text := text.strip()):
                found[local_name(element.tag), element.getparent() is not point].setdefault(row, text)
    require_size(path, columns=len(found))
    columns = {name: pl.Series([point.get(name) for point in points], dtype=pl.String) for name in ("lat", "lon")}
    for name, is_nested in sorted(found, key=lambda key: key[1]):  # GPX's own fields have the first claim to a name
        values = found[name, is_nested]
        column = pl.Series(list(map(values.get, range(len(points)))), dtype=pl.String)
        columns[unused(name, {*columns, *(("time", "ele") if is_nested else ())}, "_2")] = column
    for name in {"lat", "lon", "ele"} & set(columns):  # some programs write numbers in the user's locale
        columns[name] = columns[name].str.replace(",", ".", literal=True)
    if "time" in columns:
        times = columns.pop("time").str.replace(r"(:\d\d:\d\d(\.\d+)?)$", "${1}Z")  # GPX times are UTC, marked or not
        if (times >= "1980").any():  # beside real dates, the zero of a calendar is a program's way to write "no time"
            times = times.str.replace(r"^(0001-01-01|1970-01-01)T00:00:00(\.0+)?Z$", "")
        columns = {"time": times.replace("", None), **columns}
    return pl.DataFrame(columns)
