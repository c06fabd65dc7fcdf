"""The checked form of a run's data."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from ..errors import DataError
from ..model.model import Signature, title
from ..model.space import Space
from ..tracing.expression import Examples
from .arrays import label_of, place
from .clock import Clock

if TYPE_CHECKING:
    import pandas as pd
    from numpy.typing import ArrayLike

    from .types import TimesLike, Values


class Stream:
    """Values on a clock of their own: a sensor's readings, or an input that holds each value until the next.

    `values` has one row for each time, and so has each keyword, which is an input that comes with the reading.

    >>> fixes = km.Stream([0.0, 1.0], [[0, 0], [1, 2]], accuracy=[3.0, 5.0])
    """

    def __init__(self, t: TimesLike, values: Values, /, **inputs: Values) -> None:
        self.t, self.values, self.inputs = t, values, inputs

    def __repr__(self) -> str:
        return f"Stream({np.asarray(self.t).size} rows{''.join(f', {name}=...' for name in self.inputs)})"


Observations: TypeAlias = "Values | Stream | Mapping[str, Values | Stream]"
Inputs: TypeAlias = "Mapping[str, Values | Stream] | ArrayLike"  # by name, or a table with those columns


@dataclass
class Feed:
    """One sensor's readings, (S, R, size). Row k has those from `bounds[k]` to `bounds[k + 1]`, or else reading k."""

    values: np.ndarray
    bounds: np.ndarray | None = None
    inputs: dict[str, np.ndarray] = field(default_factory=dict)  # (S or 1, R, ...)

    def span(self, row: int) -> range:
        return range(row, row + 1) if self.bounds is None else range(self.bounds[row], self.bounds[row + 1])

    def by_reading(self, by_row: np.ndarray) -> np.ndarray:
        """For each reading, its row's entry along the last axis."""
        return by_row if self.bounds is None else by_row.repeat(np.diff(self.bounds), axis=-1)

    def rows_of(self, readings: Any) -> Any:
        """The row of a reading, or of each."""
        return readings if self.bounds is None else np.searchsorted(self.bounds, readings, "right") - 1


@dataclass
class Timeline:
    """It shares no memory with the user. Each array has a leading axis of series, of length 1 where they agree."""

    t: np.ndarray  # (S or 1, T), in seconds if `clock` has an origin
    start: np.ndarray  # (S or 1,): when the prior holds
    inputs: dict[str, np.ndarray]  # (S or 1, T, ...)
    feeds: dict[str | None, Feed]
    series: int = 1
    many: bool = False  # whether results keep the axis of series
    clock: Clock = field(default_factory=Clock)
    index: pd.Index | None = None  # the pandas index that the rows came with
    step: float | None = None  # for a motion that knows nothing of time, the time that one step takes
    calendar: pd.Index | None = None  # the index that says which rows come next, which many series may share
    first: int | None = None  # in a chunk of a larger run, the number that its first series has there

    def __post_init__(self) -> None:
        self.rows: int = self.t.shape[1]
        if self.index is not None:  # it can be renamed, and may be a view of the user's array
            self.index = self.index.copy(deep=True)

    def examples(self, asked: Signature, feed: Feed | None = None) -> Examples:
        """Values of the arguments that a function asks for, to trace it with."""
        if not (names := asked.required + asked.optional):
            return {}
        if names == ("dt",) and feed is None and self.rows > 1 and (step := self.t.item(1) - self.t.item(0)) > 0:
            return {"dt": np.array(step, ndmin=2)}  # the usual motion, in half the time
        known = {**self.inputs, **(feed.inputs if feed else {}), "t": self.t}
        if "dt" in names and feed is None:
            known["dt"] = self.t[:1, 1:9] - self.t[:1, : min(8, self.rows - 1)]
        return {name: known[name] for name in names if name in known}

    def arguments(
        self, names: Iterable[str], series: int, row: int, feed: Feed | None = None, reading: int = 0
    ) -> dict[str, Any]:
        """The inputs of these names that a sensor sees at a row, or that the motion sees on leaving it."""
        own = feed.inputs if feed else {}
        found = {name: (own[name], reading) if name in own else (self.inputs.get(name), row) for name in names}
        return {name: x[series % len(x), k] for name, (x, k) in found.items() if x is not None}

    def place(self, row: int, series: int) -> str:
        return place(row, (self.first or 0) + series, self.many)

    def require_sizes(self, sensor: str | None, space: Space) -> None:
        """Check a feed against the space of its sensor's readings."""
        values = self.feeds[sensor].values
        name = label_of(sensor)
        if values.shape[2] != space.size:
            shapes = "(T,), (T, 1) or (S, T)" if space.size == 1 else f"(T, {space.size}) or (S, T, {space.size})"
            raise DataError(
                f"{name} has {values.shape[2]} numbers in a reading, but the {title(sensor)} returns {space.size}: "
                f"give it the shape {shapes}"
            )
        for part in space.fields if not space.euclidean else ():
            if (bad := part.manifold.invalid(np.moveaxis(values[..., part.coordinates], -1, 0))) is not None:
                (series, row), cause = bad
                raise DataError(f"{name} at {self.place(row, series)}: {cause}")
