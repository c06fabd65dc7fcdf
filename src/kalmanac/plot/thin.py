"""Fewer points that make the same picture, so that millions of rows draw quickly and no spike is lost."""

from collections.abc import Sequence

import numpy as np

EXACT = 20_000  # up to this many points are all drawn
_CELLS = 2_000  # across a picture: more than it has pixels


def _cells(values: np.ndarray, ends: Sequence[float], count: int = _CELLS) -> np.ndarray:
    """The cell of each value. Those beyond the ends share one on each side, and NaN has its own."""
    scaled = (values - ends[0]) * (count / (ends[1] - ends[0]) if ends[1] > ends[0] else 0.0)
    return np.nan_to_num(np.clip(scaled, -1, count + 1), nan=-2).astype(np.int64)


def envelope(t: np.ndarray, low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The least `low` and the greatest `high` in each slice of sorted time, at its first and its last row."""
    if len(t) <= EXACT:
        return t, low, high
    starts = np.unique(np.searchsorted(t, np.linspace(t[0], t[-1], _CELLS, endpoint=False)))
    rows = np.column_stack([starts, np.append(starts[1:], len(t)) - 1]).ravel()
    return t[rows], np.fmin.reduceat(low, starts).repeat(2), np.fmax.reduceat(high, starts).repeat(2)


def curve(t: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A line over sorted time that keeps the first, least, greatest and last value of each slice."""
    if len(t) <= EXACT:
        return t, y
    times, low, high = envelope(t, y, y)
    first, last = y[np.searchsorted(t, times[::2])], y[np.searchsorted(t, times[1::2], "right") - 1]
    rising = ~(last < first)
    middle = np.where(rising, [low[::2], high[::2]], [high[::2], low[::2]])
    return times.repeat(2), np.column_stack([first, *middle, last]).ravel()


def dots(x: np.ndarray, y: np.ndarray, across: Sequence[float], up: Sequence[float]) -> np.ndarray:
    """The rows of points to draw: those that are finite and, if there are many, one for each dot's worth of view."""
    rows = np.flatnonzero(np.isfinite(x) & np.isfinite(y))
    if len(rows) <= EXACT:
        return rows
    grid = np.full((603, 303), -1)
    grid[_cells(x[rows], across, 600), _cells(y[rows], up, 300)] = rows
    return np.sort(grid[grid >= 0])


def route(x: np.ndarray, y: np.ndarray, across: Sequence[float], up: Sequence[float]) -> np.ndarray:
    """The rows of a line in the plane to draw: if there are many, those that enter a new cell, and the last."""
    if len(x) <= EXACT:
        return np.arange(len(x))
    moved = (np.diff(_cells(x, across)) != 0) | (np.diff(_cells(y, up)) != 0)
    return np.flatnonzero(np.r_[True, moved[:-1], True])
