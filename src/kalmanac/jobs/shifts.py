"""Inputs moved by a row. A motion sees the row that it leaves, but a reading tells of the time before it."""

import numpy as np


def ahead(values: np.ndarray) -> np.ndarray:
    """Each row's successor. The last keeps its own."""
    return np.concatenate([values[1:], values[-1:]])


def behind(values: np.ndarray) -> np.ndarray:
    """Each row's predecessor. The first keeps its own."""
    return np.concatenate([values[:1], values[:-1]])
