"""What smoothing makes of one column."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Series:
    """Arrays are (T,), in the column's unit, and `rate` is per unit of time. `kind` says in words what model it is."""

    mean: np.ndarray
    std: np.ndarray
    rate: np.ndarray
    outlier: np.ndarray
    noise: np.ndarray
    kind: str
    periods: tuple[float, ...] = ()  # that it may have besides the calendar's, in usual steps
    steps: int = 0
    peaks: int = 0
    held: int = 0
