"""What the labels of pandas objects say: which column is which, whether rows match, and whether they are times."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any

from ..errors import DataError
from .timeline import Stream

if TYPE_CHECKING:
    import pandas as pd

_DATE = re.compile(r"\s*(\d{1,4}[-/.]\d\d?[-/.]\d|\d\d?:\d\d)")


def named_inputs(inputs: Any, wanted: Collection[str]) -> dict[str, Any]:
    """Inputs by name. A table gives those of its columns that are wanted."""
    if inputs is None or isinstance(inputs, Mapping):
        return dict(inputs or {})
    if not (hasattr(inputs, "get_columns") or (hasattr(inputs, "iloc") and inputs.ndim == 2)):
        raise DataError('inputs must be a dict by name, such as {"u": array}, or a table with those columns')
    if not (found := {name: inputs[name] for name in inputs.columns if name in wanted}):
        raise DataError(f"inputs has no column that a function asks for (they ask for {sorted(wanted) or 'none'})")
    return found


def is_time(index: pd.Index) -> bool:
    return index.dtype.kind in "Mm" or index.inferred_type in ("period", "date", "datetime")


def refuse_text_times(index: pd.Index) -> None:
    """Dates that were never parsed would pass for rows one unit apart."""
    if len(index) and isinstance(index[0], str) and _DATE.match(index[0]):
        raise DataError(f"the index of y is text, such as {index[0]!r}: convert it with pd.to_datetime, or pass t")


def refuse_stacked_series(index: pd.Index) -> None:
    """The times in one level of an index would be ignored, and each series would run on into the next."""
    for level in range(index.nlevels) if index.nlevels > 1 else ():
        if is_time(times := index.get_level_values(level)) and not (times.is_monotonic_increasing and times.is_unique):
            raise DataError(
                f"the index of y has {index.nlevels} levels, and its times repeat or start again, as in a stack of "
                f"several series: make `wide = y.unstack({level})`, and pass `wide.to_numpy()` with `t=wide.columns`. "
                "If the rows are one series, pass their times as t"
            )


def on_own_clocks(readings: dict[str | None, Any]) -> dict[str | None, Any]:
    """Sensors' readings as streams, if each has a time index and those differ."""
    indexes = [x.index for x in readings.values() if hasattr(x, "iloc") and is_time(x.index)]
    if len(indexes) < len(readings) or all(indexes[0].equals(index) for index in indexes[1:]):
        return readings
    return {name: Stream(x.index, x) for name, x in readings.items()}


def require_same_rows(columns: dict[str, Any]) -> None:
    """Rows are paired by position, so labels of one kind must not pair them otherwise. Streams stand alone."""
    first: dict[bool, tuple[str, pd.Index]] = {}
    for label, column in columns.items():
        if isinstance(column, Stream):
            own = {f"{name} of {label}": x for name, x in column.inputs.items()}
            require_same_rows({label: column.values, f"the times of {label}": column.t, **own})
        elif hasattr(column, "iloc"):
            index = column.index
            other, rows = first.setdefault(is_time(index), (label, index))
            if index is not rows and len(index) == len(rows) and not index.equals(rows):
                differs = index.to_numpy(object) != rows.to_numpy(object)
                if differs[row := int(differs.argmax())]:
                    raise DataError(
                        f"{label} and {other} have different indexes: row {row} is {index[row]} in one and "
                        f"{rows[row]} in the other. Match them by label with .reindex, or by position with .to_numpy()"
                    )
