"""`smooth_table` on a Dask frame: whole tracks are gathered into batches, and each is smoothed as a table."""

from dataclasses import replace
from functools import partial
from typing import Any

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd

from ...errors import DataError
from ...tables.columns import headers
from ...tables.columns.errors import TableError, quoted
from .options import Options
from .pandas_frame import smooth_pandas
from .plan import BATCH_ROWS, MIN_READINGS

_ORDER, _BATCH, _ROWS = "__kalmanac_order__", "__kalmanac_batch__", "__kalmanac_rows__"
_SAMPLE_ROWS = 200


def smooth_partitions(frame: dd.DataFrame, options: Options) -> dd.DataFrame:
    """A lazy frame. Now, a sample is smoothed to settle the result's columns, and each track's rows are counted."""
    labels = {str(label): label for label in frame.columns}
    keys = [] if options.by is None else [labels[name] for name in headers.find_all(options.by, labels, "by")]
    if not keys:
        raise DataError("a Dask frame is shared out by track: name the tracks with by=, or pass frame.compute()")
    if options.progress is not None:
        raise DataError("progress is not for a Dask frame, whose result is lazy: use Dask's own progress bar")
    meta = _smoothed(_sample(frame), options).iloc[:0]
    meta.attrs.clear()
    if options.columns is None:  # or each partition would choose for itself
        track = headers.coordinates(list(labels)) if "position_std" in meta.columns.difference(labels) else None
        chosen = [name for name in labels if f"{name}_std" in meta.columns and f"{name}_std" not in labels]
        options = replace(options, columns=[*(track or ()), *chosen])
    batches = _batches(frame, keys)
    marked = frame.map_partitions(_Marker(keys, batches), meta=frame._meta.assign(**{_ORDER: 0, _BATCH: 0}))
    tracks = marked.shuffle(on=_BATCH, npartitions=batches[_BATCH].nunique()).clear_divisions()
    return tracks.map_partitions(_Smoother(options, meta), meta=meta, enforce_metadata=False)


def _batches(frame: dd.DataFrame, keys: list[Any]) -> pd.DataFrame:
    """Each track's batch. Tracks may share a fit, so they are batched as in memory, whatever the partitions are."""
    parts = frame[keys].assign(**{_ROWS: 1}).to_delayed()
    count = partial(_counted, keys)
    tracks = count(pd.concat(dask.compute(*map(dask.delayed(count), parts))))
    return tracks[keys].assign(**{_BATCH: (tracks[_ROWS].cumsum() - tracks[_ROWS]) // BATCH_ROWS})


def _counted(keys: list[Any], part: pd.DataFrame) -> pd.DataFrame:
    """The tracks in order of first appearance."""
    return part.reset_index(drop=True).groupby(keys, sort=False, dropna=False, observed=True)[_ROWS].sum().reset_index()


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


class _Marker:
    """Gives each row its batch, and its place: a shuffle may reorder rows that share a time or have none."""

    def __init__(self, keys: list[Any], batches: pd.DataFrame) -> None:
        self.keys, self.batches = keys, batches

    def __call__(self, part: pd.DataFrame, partition_info: Any = None) -> pd.DataFrame:
        batch = part[self.keys].reset_index(drop=True).merge(self.batches, "left", self.keys)[_BATCH]
        if batch.hasnans:
            raise DataError("the frame has tracks that it did not have when smooth_table was called: call it again")
        order = (partition_info["number"] << 40) + np.arange(len(part))
        return part.assign(**{_ORDER: order, _BATCH: batch.to_numpy(np.int64)})


def _smoothed(part: pd.DataFrame, options: Options) -> pd.DataFrame:
    try:
        return smooth_pandas(part, options)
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
        return pd.concat([self._batch(rows) for _, rows in part.groupby(_BATCH)])

    def _batch(self, rows: pd.DataFrame) -> pd.DataFrame:
        result = _smoothed(rows.sort_values(_ORDER).drop(columns=[_ORDER, _BATCH]), self.options)
        if odd := set(result.columns) ^ set(self.meta.columns):
            raise DataError(f"the partitions disagree on {quoted(*sorted(odd))}: name time= and columns=")
        result.attrs.clear()
        return result[self.meta.columns]
