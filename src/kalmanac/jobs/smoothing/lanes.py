"""For kernels that weigh several hypotheses about one series, side by side in one SIMD value."""

import numpy as np
from numpy.lib.stride_tricks import as_strided

from ...compiler.graph import Value, across_lanes


def summed(x: Value) -> Value:
    return across_lanes(x, x.width)


def unstored(rows: int, width: int) -> np.ndarray:
    """A result that nobody will read, and so takes the memory of one row."""
    return as_strided(np.empty(width), (rows, width), (0, 8))
