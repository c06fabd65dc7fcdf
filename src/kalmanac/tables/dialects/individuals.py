"""Several vehicles, animals or sensors in one table, whatever the column that tells them apart is called."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from ..columns import headers
from ..columns.errors import TableError, quoted
from ..columns.numerals import cells, holds_numbers
from ..columns.times import Times
from .absent import is_status
from .positions import spelled

_LEAST_ROWS = 3  # of an individual, on average
_ROWS_SEEN = 200_000
_FURTHER = 5.0  # than its own last reading, another individual's must be
_OF_ONE_RECEIVER = {"provider", "sats", "satellites", "sv", "ns", "q", "pdop", "vdop", "accuracy"}
_OF_ONE_RECEIVER |= {"speed", "bearing", "course", "heading"}


def require_one(others: pl.DataFrame, t: np.ndarray, readings: Sequence[np.ndarray], are_places: bool) -> None:
    """Refuse rows, in order of time, that take turns among individuals, whose average would mean nothing.

    `others` has the columns that might tell them apart. Each of the `readings` is (axes, T).
    """
    repeats = bool(np.count_nonzero(np.diff(t) == 0) > 0.25 * (len(t) - 1))
    for column in sorted(others, key=lambda column: not headers.is_identity(column.name)):
        is_id = headers.is_identity(column.name)
        if column.dtype.is_nested() or (not is_id and not _may_label(column, repeats or are_places)):
            continue
        if not 1 < column.n_unique() <= len(t) / _LEAST_ROWS:
            continue
        labels = cells(column)
        count = labels.n_unique()
        turns = int((labels != labels.shift()).sum())
        if count < 2 or turns <= 2 * count:
            continue
        is_name = is_id or (repeats and column.dtype == pl.String and not holds_numbers(column))
        found = is_name and turns > len(t) / 4 and pl.DataFrame({"label": labels, "t": t}).n_unique() > 0.99 * len(t)
        if found or any(_run_side_by_side(labels, t, points) for points in readings):
            raise _several(column.name, count)


def require_unstacked(frame: pl.DataFrame, times: Times) -> None:
    """Refuse a table, in the order written, that gives one individual after another over dates that overlap."""
    t = times.values
    if times.origin is None or not (np.diff(t) < 0).any():
        return
    for name in filter(headers.is_identity, frame.columns):
        rows = pl.DataFrame({"label": cells(frame[name]), "t": t}, nan_to_null=True).drop_nulls()
        spans = rows.group_by(pl.col("label").rle_id()).agg(start=pl.min("t"), end=pl.max("t")).sort("start")
        is_stacked = 1 < spans.height == rows["label"].n_unique() <= rows.height / _LEAST_ROWS
        if is_stacked and (spans["start"] < spans["end"].cum_max().shift()).any():
            raise _several(name, spans.height)


def _several(name: str, count: int) -> TableError:
    cause = f"column {quoted(name)} tells apart {count} series that share the same period"
    return TableError(cause + "; name it with {option}, or drop it if they are one", option="by")


def _may_label(column: pl.Series, even_numbers: bool) -> bool:
    """Names and whole numbers may. One receiver's quality parts good fixes from wild ones, as the smoother does."""
    name = column.name
    if is_status(name) or spelled(name) or _OF_ONE_RECEIVER & set(headers.words(name)):
        return False
    if not holds_numbers(column):
        return True
    return even_numbers and not cells(column.head(_ROWS_SEEN // 100)).str.contains(r"[.,]\d*[1-9]").any()


def _run_side_by_side(labels: pl.Series, t: np.ndarray, points: np.ndarray) -> bool:
    """Whether, where the label changes, a reading goes on from its label's last one, and not from the row above."""
    rows = np.flatnonzero(~np.isnan(points[0]))[:_ROWS_SEEN]
    table = pl.DataFrame({"label": labels.gather(rows), "row": rows, "t": t[rows]})
    table = table.with_columns(
        above=pl.col("row").shift(), own=pl.col("row").shift().over("label"), wait=pl.col("t").diff().over("label")
    )
    table = table.with_columns(usual=pl.col("wait").median().over("label"))
    turns = table.filter(pl.col("own") != pl.col("above"))
    # A label of the place, such as a town, returns after a long wait. An individual keeps its own pace.
    if turns.height < 2 * _LEAST_ROWS or 2 * (turns["wait"] <= 3 * turns["usual"]).sum() < turns.height:
        return False
    here = points[:, turns["row"].to_numpy()]
    own, above = (np.linalg.norm(here - points[:, turns[name].to_numpy()], axis=0) for name in ("own", "above"))
    # A reading that is also a label repeats itself exactly.
    return bool(np.mean(above > _FURTHER * own) > 0.75 and own.any())
