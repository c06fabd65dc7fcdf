"""Many tracks laid end to end on one clock, so that thousands of short ones cost what one long one does.

`track` is (T,) and never decreases: it numbers the track that each row belongs to.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import polars as pl

from ...tables.columns.times import usual_step
from ..progress import Progress, share_of, unwatched

_PIECE_ROWS, _MARGIN_ROWS = 12_000, 500


class Settings(NamedTuple):
    """What the user fixed, and whom to tell the fraction done."""

    causal: bool = False
    noise: float | None = None
    diffusion: float | None = None
    drift: float | None = None
    progress: Progress = unwatched

    def for_part(self, begin: float, size: float) -> "Settings":
        """For a part of the work, whose progress counts towards the whole."""
        return self._replace(progress=share_of(self.progress, begin, size))


def starts(track: np.ndarray) -> np.ndarray:
    """Whether each row is the first of its track."""
    return np.append(True, track[1:] != track[:-1])[: len(track)]


def ends(track: np.ndarray) -> np.ndarray:
    """Whether each row is the last of its track."""
    return np.append(track[1:] != track[:-1], True)[: len(track)]


def bounds(track: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each row, the first and the last row of its track."""
    first = np.flatnonzero(starts(track))
    sizes = np.diff(first, append=len(track))
    return np.repeat(first, sizes), np.repeat(first + sizes - 1, sizes)


def total(values: np.ndarray, track: np.ndarray) -> np.ndarray:
    """For each row, the sum over its track."""
    if len(track) and track[0] == track[-1]:  # a plain sum is several times faster
        return np.full(len(track), np.sum(values, dtype=float))
    return np.bincount(track, values)[track]


def so_far(values: np.ndarray, track: np.ndarray) -> np.ndarray:
    """For each row, the sum of whole numbers over its track, up to and including that row."""
    sums = np.cumsum(values)
    if len(track) and track[0] == track[-1]:
        return sums
    return sums - (sums - values)[bounds(track)[0]]


def known_sum(values: np.ndarray, track: np.ndarray, causal: bool) -> np.ndarray:
    """For each row, the sum over as much of its track as it may use."""
    return so_far(values, track) if causal else total(values, track)


def places(track: np.ndarray) -> np.ndarray:
    """For each row, how many of its track came before."""
    return np.arange(len(track)) - bounds(track)[0]


def within(track: np.ndarray, values: np.ndarray, statistic: Callable[[pl.Expr], pl.Expr]) -> np.ndarray:
    """For each row, a Polars statistic of the values in its track. NaN is no value."""
    frame = pl.DataFrame({"track": track, "value": values}, nan_to_null=True)
    found = statistic(pl.col("value"))
    return frame.with_columns(found=found if track[0] == track[-1] else found.over("track"))["found"].to_numpy()


def running_median(values: np.ndarray, width: int, track: np.ndarray) -> np.ndarray:
    """The median of `width` values around each. The window stays whole at the ends, so that they get no extra say."""
    medians = pl.Series(values).rolling_median(width).to_numpy()
    if len(track) >= width and track[0] == track[-1]:
        return np.pad(medians[width - 1 :], (width // 2, (width - 1) // 2), "edge")
    first, last = bounds(track)
    medians = medians[np.minimum(np.maximum(np.arange(len(values)) + (width - 1) // 2, first + width - 1), last)]
    if (short := last - first + 1 < width).any():
        medians[short] = within(track[short], values[short], pl.Expr.median)
    return medians


def one_clock(t: np.ndarray, track: np.ndarray) -> np.ndarray:
    """Times from zero, with each track shifted to begin just after the one before."""
    elapsed = t - t[bounds(track)[0]]
    pause = np.where(ends(track), elapsed + usual_step(t, track), 0.0)
    return elapsed + np.append(0.0, np.cumsum(pause)[:-1])


def pieces(count: int) -> Iterator[tuple[slice, slice]]:
    """Stretches that overlap, for work that needs only the rows nearby, and within each the rows that are its own."""
    for first in range(0, count, _PIECE_ROWS):
        low = max(first - _MARGIN_ROWS, 0)
        yield slice(low, first + _PIECE_ROWS + _MARGIN_ROWS), slice(first - low, first - low + _PIECE_ROWS)
