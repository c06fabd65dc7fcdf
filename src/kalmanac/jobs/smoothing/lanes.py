"""For kernels that weigh several hypotheses about one series, side by side in one SIMD value."""

import numpy as np
from numpy.lib.stride_tricks import as_strided

from ...compiler.graph import Value, lane, shuffle


def summed(x: Value) -> Value:
    """Over the lanes, whose number is a power of two."""
    while (half := x.width // 2) > 1:
        x = shuffle(x, x, range(half)) + shuffle(x, x, range(half, 2 * half))
    return lane(x, 0) + lane(x, 1)


def unstored(rows: int, width: int) -> np.ndarray:
    """A result that nobody will read, and so takes the memory of one row."""
    return as_strided(np.empty(width), (rows, width), (0, 8))
