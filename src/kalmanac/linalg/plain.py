"""Products on a plain covariance, for a small state. They are written out in full, so known zeros cost nothing.

A Jacobian is given by columns, as everywhere, and is an array of values or a block in memory.
"""

from typing import NamedTuple

import numpy as np

from ..compiler.graph import Value, call, divide, is_zero, select, total
from .blocks import Block
from .conditional import Conditional
from .factors import Factors, covariance
from .workspace import Matrix, Workspace


def noise_covariance(ws: Workspace, conditional: Conditional) -> Matrix:
    """Its lower half."""
    columns, weights = conditional.noise
    if columns is None:
        lower = ws.given(np.diag(weights))
    else:
        with ws.once_known(columns, weights := ws.given(weights)):
            lower = covariance(ws, Factors(columns, weights), triangular=True)
    for each in conditional.extra:
        lower = covariance(ws, each, plus=lower)
    return lower


def times(ws: Workspace, jacobian: Matrix, cov: Matrix) -> Matrix:
    """J P."""
    n, m = jacobian.shape
    rows, result = [cov[k, :] for k in range(n)], ws.empty(m, n)
    for i in range(m):
        result[i, :] = _sum(ws, [jacobian[k, i] * row for k, row in enumerate(rows)])
    return result


def times_transpose(ws: Workspace, half: Matrix, jacobian: Matrix, plus: Matrix, result: Matrix) -> None:
    """Write the lower half of (J P) Jᵀ + plus."""
    n, m = jacobian.shape
    ones = np.zeros(m)  # on the diagonal, which take one product between them
    if isinstance(jacobian, Block):
        rows = [jacobian[k, :] for k in range(n)]
    else:
        if n == m:
            ones = np.array([float(is_zero(x - 1)) for x in jacobian.diagonal()])
            jacobian = jacobian - np.diag(ones)
        rows = [ws.sliced(row) for row in jacobian]
    for i in range(m):
        front = plus[i, : i + 1]
        if ones.any():
            front = front + ws.sliced(ones)[: len(front)] * half[i, : i + 1]
        result[i, : i + 1] = _sum(ws, [front, *(half[i, k] * row[: len(front)] for k, row in enumerate(rows))])


def uncancelled(ws: Workspace, jacobian: Matrix, cov: Matrix) -> np.ndarray:
    """The diagonal of J P Jᵀ if the states were independent. Zero where a lone term leaves nothing to cancel."""
    n, m = jacobian.shape
    if isinstance(jacobian, Block):
        squares = [jacobian[k, :] * jacobian[k, :] for k in range(n)]
    else:
        is_sum = np.array([sum(not is_zero(x) for x in column) > 1 for column in jacobian.T])
        if not is_sum.any():
            return np.zeros(m)
        squares = [ws.sliced(np.where(is_sum, row * row, 0.0)) for row in jacobian]
    result = ws.empty(m)
    result[:] = total(cov[k, k] * row for k, row in enumerate(squares))
    return ws.values(result)


def _sum(ws: Workspace, terms: list[np.ndarray]) -> np.ndarray:
    """Unrolled, a step waits on its longest chain of sums, so each is taken in two halves."""
    if ws.looped:
        return total(terms)
    columns = [[x for x in column if not is_zero(x)] for column in zip(*terms, strict=True)]
    return np.array([total(x) if len(x) < 4 else total(x[::2]) + total(x[1::2]) for x in columns], object)


class Elimination(NamedTuple):
    """A reading's components, each given those after it. All is zero for those that are missing."""

    innovations: list[Value]
    variances: list[Value]
    inverses: list[Value]  # of the variances
    crosses: list[np.ndarray]  # the covariance of each with the state, as a slice


def eliminate(lower: np.ndarray, crosses: Matrix, errors: list[Value], present: list[Value]) -> Elimination:
    """From the lower half of the reading's covariance, and its covariance with the state."""
    m, lower, errors = len(errors), lower.copy(), list(errors)
    rows, inverses = [crosses[i, :] for i in range(m)], [0.0] * m
    for i in reversed(range(m)):
        inverses[i] = select(present[i], divide(1.0, lower[i, i]), 0.0)
        for k in range(i):
            share = lower[i, k] * inverses[i]
            lower[k, : k + 1] -= lower[i, k] * lower[i, : k + 1] * inverses[i]
            rows[k] = rows[k] - share * rows[i]
            errors[k] = errors[k] - share * errors[i]
    innovations, variances = (
        [select(here, x, 0.0) for here, x in zip(present, each, strict=True)] for each in (errors, lower.diagonal())
    )
    return Elimination(innovations, variances, inverses, rows)


def condition(ws: Workspace, cov: Matrix, reading: Elimination) -> np.ndarray:
    """Take a reading's information from the covariance, in place. Returns how far it moves the mean."""
    n, m, move = len(cov), len(reading.crosses), ws.empty(len(cov))
    move[:] = total(x * inverse * row for x, _, inverse, row in zip(*reading, strict=True))
    shares = ws.empty(m, n)
    rows = list(reading.crosses)
    for i, inverse in enumerate(reading.inverses):
        if ws.looped:  # whole rows are updated, and stay symmetric only if both factors are the same
            shares[i, :] = rows[i] = call("sqrt", inverse) * rows[i]
        else:
            shares[i, :] = inverse * rows[i]
    for j in range(n):
        row = cov[j, :]
        for i in reversed(range(m)):
            row = row - shares[i, j] * rows[i]
        cov[j, :] = row
    return ws.values(move)
