"""Whether coordinates may go on a map, where they are taken for WGS 84."""

import re
from collections.abc import Collection

import polars as pl

from ..columns import headers
from ..columns.errors import TableError, quoted

_DISTANT_CODES = re.compile(r"\b(4277|4267|4230|4301|4284|4202|4203|4618|4314|4149|4272|4214|4610|3821)\b")  # EPSG's
_SYSTEM = re.compile(r"\b(datum|crs|srs|srid|epsg|coord(inate)?s? ?(sys|system|type)|reference (system|frame))\b")


def require_wgs84(frame: pl.DataFrame, used: Collection[str]) -> None:
    """Refuse a table that names another datum, in the header of a `used` column or in a column for that purpose."""
    named = [f"the header {quoted(name)}" for name in used if headers.DISTANT_DATUM.search(headers.phrase(name))]
    for column in frame:
        if _SYSTEM.search(headers.phrase(column.name)) and (column.dtype == pl.String or column.dtype.is_integer()):
            cells = column.drop_nulls().unique(maintain_order=True).head(20).cast(pl.String)
            distant = [x for x in cells if headers.DISTANT_DATUM.search(headers.phrase(x)) or _DISTANT_CODES.search(x)]
            named += [f"{quoted(cell)} in column {quoted(column.name)}" for cell in distant]
    if named:
        cause = f"{named[0]} names another datum than a map's WGS 84, which would put the track in the wrong place"
        raise TableError(f"{cause}; convert the coordinates first, or write .csv or .parquet, which keep their datum")
