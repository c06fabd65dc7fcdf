"""What the map formats share: which rows lie on which track, and in what order."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from ..columns.numerals import numbers
from .source import Result


def positions(result: Result) -> pl.DataFrame:
    """Each row's `lat`, `lon` from -180 up to 180, and `ele`. Null stands for none."""
    lat, lon = (numbers(result.frame[name]) for name in ("lat", "lon"))
    lat[np.isnan(lon) | ((lat == 0) & (lon == 0))] = np.nan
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
