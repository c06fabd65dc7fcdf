"""Results put back among the rows of the table that they came from."""

from typing import TypeVar

import numpy as np
import polars as pl

Rows = TypeVar("Rows", pl.DataFrame, pl.Series)


def in_rows(values: Rows, places: np.ndarray) -> Rows:
    """The rows at these places, with an empty one for each -1."""
    if np.array_equal(places, np.arange(len(values))):
        return values.clone()
    index = pl.Series(places).replace(-1, None)
    return values.gather(index) if isinstance(values, pl.Series) else values.select(pl.all().gather(index))
