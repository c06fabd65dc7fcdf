"""`smooth_table` on a Dask frame: each track's rows are brought to one partition, which is smoothed as a table."""

from dataclasses import replace
from typing import Any

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd

from ..errors import DataError
from ..jobs import headers
from ..jobs.errors import TableError, quoted
from ..jobs.options import Options
from ..jobs.plan import MIN_READINGS
from ..jobs.table import smooth_table

_ORDER = "__kalmanac_order__"
_SAMPLE_ROWS = 200


def smooth_partitions(frame: dd.DataFrame, options: Options) -> dd.DataFrame:
    """A lazy frame. Only a sample is smoothed now, to settle the result's columns."""
    by = [options.by] if isinstance(options.by, str | int) else options.by
    if not by:
        raise DataError("a Dask frame is shared out by track: name the tracks with by=, or pass frame.compute()")
    if options.progress is not None:
        raise DataError("progress is not for a Dask frame, whose result is lazy: use Dask's own progress bar")
    labels = {str(label): label for label in frame.columns}
    keys = [labels[headers.find(str(name), list(labels), "by")] for name in by]
    meta = _smoothed(_sample(frame), options).iloc[:0]
    meta.attrs.clear()
    if options.columns is None:  # or each partition would choose for itself
        track = headers.coordinates(list(labels)) if "position_std" in meta.columns.difference(labels) else None
        chosen = [name for name in labels if f"{name}_std" in meta.columns and f"{name}_std" not in labels]
        options = replace(options, columns=[*(track or ()), *chosen])
    numbered = frame.map_partitions(_numbered, meta=frame._meta.assign(**{_ORDER: np.int64(0)}))
    tracks = numbered.shuffle(on=keys).clear_divisions()
    return tracks.map_partitions(_Smoother(options, meta), meta=meta, enforce_metadata=False)


def _sample(frame: dd.DataFrame) -> pd.DataFrame:
    """Rows that show what each column holds: from the first partition, or from all if a column is empty there."""
    parts = [dask.delayed(_telling_rows)(part) for part in frame.to_delayed()]
    rows = parts[0].compute()
    if rows.count().min() < MIN_READINGS:
        rows = _telling_rows(pd.concat(dask.compute(*parts)))
    return rows


def _telling_rows(part: pd.DataFrame) -> pd.DataFrame:
    present = part.notna().to_numpy()
    firsts = [np.flatnonzero(column)[:_SAMPLE_ROWS] for column in present.T]
    return part.iloc[np.unique(np.concatenate(firsts))]


def _numbered(part: pd.DataFrame, partition_info: Any = None) -> pd.DataFrame:
    """A shuffle may reorder rows, and order matters to those that share a time or have none."""
    return part.assign(**{_ORDER: (partition_info["number"] << 40) + np.arange(len(part))})


def _smoothed(part: pd.DataFrame, options: Options) -> pd.DataFrame:
    try:
        return smooth_table(part, **vars(options))
    except TableError as error:
        if error.row is None:
            raise
        # A row's number in a shuffled partition would point at the wrong row.
        cells = ", ".join(f"{name}={cell}" for name, cell in part.iloc[error.row, :8].items())
        raise DataError(f"in the row with {cells}: {error.naming(error.option + '=')}") from None


class _Smoother:
    def __init__(self, options: Options, meta: pd.DataFrame) -> None:
        self.options, self.meta = options, meta

    def __call__(self, part: pd.DataFrame) -> pd.DataFrame:
        if part.empty:
            return self.meta
        result = _smoothed(part.sort_values(_ORDER).drop(columns=_ORDER), self.options)
        if odd := set(result.columns) ^ set(self.meta.columns):
            raise DataError(f"the partitions disagree on {quoted(*sorted(odd))}: name time= and columns=")
        result.attrs.clear()
        return result[self.meta.columns]
