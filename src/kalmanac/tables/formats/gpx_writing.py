"""GPX out: the input's own document with its points moved, or a new one from any table."""

import re
from collections import defaultdict
from typing import Any, BinaryIO

import numpy as np
import polars as pl
from lxml import etree

from ..columns.dates import iso
from ..columns.headers import unused
from ..columns.numerals import numbers
from .columns import flat
from .places import positions, tracks
from .source import InputFile, Result

_OPENING = b"""<?xml version="1.0" encoding="UTF-8"?>
<gpx version="1.1" creator="kalmanac" xmlns="http://www.topografix.com/GPX/1/1" xmlns:km="urn:kalmanac:columns">
"""
_NOT_XML = r"[\x00-\x08\x0b\x0c\x0e-\x1f\x{fffe}\x{ffff}]"


def write_gpx(result: Result, file: BinaryIO) -> None:
    """Write the result's positions as GPX."""
    if result.source is None or result.source.document is None:
        _write_new(result, file)
    else:
        _move_points(result, result.source)
        etree.ElementTree(result.source.document.root).write(file, encoding="UTF-8", xml_declaration=True)
        file.write(b"\n")


def _move_points(result: Result, source: InputFile) -> None:
    """Put the estimates into the document. A value that did not change keeps its spelling."""
    points = source.document.points
    places = positions(result)
    origin = np.arange(places.height) if result.source_rows is None else result.source_rows
    for name in ("lat", "lon", "ele") if result.elevation == "ele" else ("lat", "lon"):
        before = numbers(source.frame[name])[origin]
        after = numbers(result.frame[name])
        known = places["ele" if name == "ele" else "lat"].is_not_null().to_numpy()
        rows = np.flatnonzero((origin >= 0) & known & ~np.isnan(before) & (after != before))
        for row, text in zip(origin[rows].tolist(), _decimals(places[name].gather(rows)).to_list(), strict=True):
            if name == "ele":
                next(points[row].iterchildren("{*}ele")).text = text  # `find` takes three times as long
            else:
                points[row].set(name, text)
    if (origin < 0).any():
        _add_points(result, source, places, origin)


def _add_points(result: Result, source: InputFile, places: pl.DataFrame, origin: np.ndarray) -> None:
    """Add forecast or resampled points to their segments, and take out those that resampling replaced."""
    points = source.document.points
    rows_of = defaultdict(list)
    for row, key in enumerate(_keys(source.frame, result.tracks)):
        rows_of[key].append(row)
    keys = _keys(result.frame, result.tracks)
    kept = set(origin.tolist())
    texts = pl.DataFrame([_decimals(column) for column in places])
    texts = texts.with_columns(time=None if result.moments is None else iso(result.moments))
    for rows in tracks(result, places):
        old, new = rows_of[keys[rows[0]]], rows[origin[rows] < 0]
        last = points[old[-1]]
        namespace = last.tag[: last.tag.rfind("}") + 1]
        for lat, lon, ele, time in texts[new[::-1]].iter_rows():
            point = last.makeelement(last.tag, lat=lat, lon=lon)
            point.tail = last.tail
            for name, text in (("ele", ele), ("time", time)):
                if text is not None:
                    etree.SubElement(point, namespace + name).text = text
            last.addnext(point)
        if len(new):
            for point in (points[row] for row in old if row not in kept):
                point.getparent().remove(point)


def _keys(frame: pl.DataFrame, names: tuple[str, ...]) -> list[tuple[Any, ...]]:
    return frame.select(names).rows() if names else [()] * frame.height


def _write_new(result: Result, file: BinaryIO) -> None:
    """A GPX 1.1 track for each of the table's tracks, with the other columns as extensions."""
    places = positions(result)
    others = result.frame.drop("lat", "lon", *filter(None, [result.elevation]))
    if result.moments is not None:
        others = others.drop("time")
    tags: list[str] = []
    for name in others.columns:
        tag = re.sub(r"[^\w.-]+", "_", name, flags=re.ASCII).strip("_")
        tags.append(unused(tag if tag[:1].isalpha() else f"column_{tag}", tags, "_2"))
    file.write(_OPENING)
    for rows in tracks(result, places):
        labels = [_text(result.frame[name].gather(rows[:1])).item() or "" for name in result.tracks]
        title = f"<name>{' '.join(labels)}</name>" if labels else ""
        file.write(f"<trk>{title}<trkseg>\n".encode())
        for part in np.array_split(rows, len(rows) // 50_000 + 1):
            lat, lon, ele = (_decimals(column) for column in places[part])
            pieces = ['<trkpt lat="' + lat + '" lon="' + lon + '">', _element("ele", ele)]
            if result.moments is not None:
                pieces.append(_element("time", iso(result.moments.gather(part))))
            extras = [_element(f"km:{tag}", _text(column)) for tag, column in zip(tags, others[part], strict=True)]
            whole = pl.concat_str(*pieces, pl.lit("<extensions>"), *extras, pl.lit("</extensions></trkpt>\n"))
            file.write(pl.select(whole.str.join()).item().encode())
        file.write(b"</trkseg></trk>\n")
    file.write(b"</gpx>\n")


def _element(tag: str, text: pl.Series) -> pl.Series:
    return (f"<{tag}>" + text + f"</{tag}>").fill_null("")


def _text(column: pl.Series) -> pl.Series:
    """The cells as the text of XML elements."""
    if (column := flat(column)).dtype != pl.String:
        return column.cast(pl.String)
    text = column.str.replace_all(_NOT_XML, "\ufffd")
    return text.str.replace_many(["&", "<", ">", "\r"], ["&amp;", "&lt;", "&gt;", "&#13;"])


def _decimals(values: pl.Series) -> pl.Series:
    """Numbers without an exponent, which GPX forbids."""
    text = values.cast(pl.String)
    rows = text.str.contains("e", literal=True).arg_true()
    if len(rows):
        text.scatter(rows, [np.format_float_positional(value) for value in values.gather(rows)])
    return text
