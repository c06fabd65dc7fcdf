"""Files of several tables: choosing one, and making it of a device's numbers."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from .source import FileError, InputFile, require_size


class TopicRequest(NamedTuple):
    """Which table of a file to read: the `topic`, or else the one with the standard columns that a job `needs`."""

    topic: str | None = None
    needs: tuple[str, ...] = ()
    option: str = "--topic"  # by which a command's user names it


class SeveralTopicsError(FileError):
    """More than one table has what the job needs."""


def choose(path: Path, offered: Mapping[str, Collection[str]], wanted: TopicRequest) -> str:
    """The wanted one of the topics, each of which is offered with its standard columns."""
    if wanted.topic is not None:
        for name in (wanted.topic, f"/{wanted.topic}"):
            if name in offered:
                return name
        raise FileError(path, f"has no topic {wanted.topic!r} to read; give one of {listed(offered)}")
    fitting = [name for name, columns in offered.items() if set(wanted.needs) <= set(columns)]
    choices = fitting or list(offered)
    if len(choices) > 1:
        option = wanted.option if wanted.needs else "topic="
        error = SeveralTopicsError if fitting else FileError
        raise error(path, f"holds several tables; choose one with {option}: {listed(choices)}")
    return choices[0]


def listed(names: Collection[str]) -> str:
    """Names in full, so that they can be copied."""
    return ", ".join(map(repr, names))


def recorded(path: Path, columns: Mapping[str, np.ndarray | pl.Series], notes: list[str]) -> InputFile:
    """The table of a binary format. What is not finite is no reading, and a column with no reading is left out."""
    series = [pl.Series(name, values) for name, values in columns.items()]
    series = [each.set(~each.is_finite(), None) if each.dtype.is_float() else each for each in series]
    frame = pl.DataFrame([each for each in series if each.count() or each.name in ("time", "lat", "lon")])
    require_size(path, *frame.shape)
    return InputFile(path, frame, None, notes, {"time": "time"} | _seconds(frame["time"]))


def _seconds(time: pl.Series) -> dict[str, str]:
    return {} if time.dtype.is_temporal() else {"time_format": "s"}


def stamped(nanoseconds: np.ndarray) -> pl.Series:
    """Datetimes, or seconds on a clock that was never set, as a simulator's is. Zero is then a time like any other."""
    stamps = pl.Series(nanoseconds, dtype=pl.Int64)
    if np.median(nanoseconds) < 3e17:  # 1979
        return stamps / 1e9
    return stamps.replace(0, None).cast(pl.Datetime("ns", "UTC"))


def on_rows(times: np.ndarray, own_times: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Another sensor's readings, each on the row nearest in time. Rows between them have NaN."""
    order = np.argsort(times, kind="stable")
    ordered = times[order]
    inside = (ordered[0] <= own_times) & (own_times <= ordered[-1])
    nearest = np.searchsorted(ordered[:-1] + np.diff(ordered) // 2, own_times[inside])
    placed = np.full(len(times), np.nan)
    placed[order[nearest]] = values[inside]
    return placed
