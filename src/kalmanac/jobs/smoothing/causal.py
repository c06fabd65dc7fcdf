"""Statistics that use no later row."""

import numpy as np

from .batch import within

_RECENT_ROWS = 200
MEDIAN_SIZE = {1: 0.6745, 2: 1.1774}  # of a standard normal vector, by its number of axes


def recent_median(values: np.ndarray, track: np.ndarray, rows: int = _RECENT_ROWS) -> np.ndarray:
    """The median of each track's last values. NaN is no value."""
    return within(track, values, lambda value: value.rolling_median(rows, min_samples=1))
