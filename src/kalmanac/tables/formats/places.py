"""What the map formats share: which rows lie on which track, and in what order."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from ..columns.errors import counted
from ..columns.numerals import numbers
from ..dialects.absent import only_fixes
from .source import Result


def positions(result: Result) -> pl.DataFrame:
    """Each row's `lat`, `lon` from -180 up to 180, and `ele`. Null stands for none."""
    lat, lon = only_fixes(numbers(result.frame["lat"]), numbers(result.frame["lon"]))
    ele = numbers(result.frame[result.elevation]) if result.elevation else np.full(len(lat), np.nan)
    lon = np.where(lon >= 180, (lon - 360).round(9), lon)
    return pl.DataFrame({"lat": lat, "lon": lon, "ele": ele.round(3)}, nan_to_null=True)


def tracks(result: Result, places: pl.DataFrame) -> Iterator[np.ndarray]:
    """The rows of each track that have a position, earliest first. A row with no time follows the row above it."""
    keys = {f"key{k}": result.frame[name] for k, name in enumerate(result.tracks)}
    seconds = np.zeros(places.height) if result.seconds is None else result.seconds
    rows = places.with_row_index().with_columns(seconds=pl.Series(seconds, nan_to_null=True), **keys)
    rows = rows.drop_nulls("lat")
    for track in rows.partition_by(list(keys)) if keys else [rows]:
        in_order = pl.col("seconds").forward_fill().backward_fill()
        yield track.sort(in_order, maintain_order=True)["index"].to_numpy()


def gpx_notes(result: Result) -> list[str]:
    """What a new GPX of this result lacks, for the summary."""
    notes = []
    if nowhere := positions(result)["lat"].null_count():
        notes.append(f"Left {counted(nowhere, 'row')} with no position out of the GPX.")
    if result.moments is None:
        notes.append("The times are not calendar times, so the GPX holds them as an extension.")
    return notes
