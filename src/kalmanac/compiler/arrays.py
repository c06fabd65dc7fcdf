"""Operations on whole arrays of values: indexing by a symbol, the matrix product, and interpolation in a table."""

import math

import numpy as np

from .graph import Value, divide, select


def take(values: np.ndarray, index: Value) -> Value:
    """The entry of a vector at a whole index from 0, or NaN if there is none."""
    found: Value = math.nan
    for place, value in enumerate(values.tolist()):
        found = select(index == place, value, found)
    return found


def matmul(matrix: np.ndarray, vector: np.ndarray) -> np.ndarray:
    """A matrix, (m, n), times a vector, (n,). Either may hold symbols."""
    return np.asarray(matrix, object) @ np.asarray(vector, object)


def interpolate(x: Value, knots: np.ndarray, values: np.ndarray) -> Value:
    """`np.interp` at one point."""
    xp, fp = knots.tolist(), values.tolist()
    y = fp[0]
    for x0, x1, y0, y1 in zip(xp, xp[1:], fp, fp[1:], strict=False):
        y = select(x >= x0, y0 + divide(y1 - y0, x1 - x0) * (x - x0), y)
    return select(x > xp[-1], fp[-1], y)
