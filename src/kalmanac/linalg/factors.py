"""Covariances as weighted columns, P = Σ weights[j] · columns[j] columns[j]ᵀ.

`columns[j]` is a row of the array, so the array is the transpose of the textbook's U. A triangle is unit upper
triangular in that sense: column j has a one at j and zeros after it.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from ..compiler.graph import Value, both, call, divide, minimum, select
from .looped import LONG_ROWS, Looped
from .workspace import Matrix, Product, Vector, Workspace, choose


class Factors(NamedTuple):
    columns: Matrix
    weights: Vector


def variances(ws: Workspace, factors: Factors) -> Vector:
    """The diagonal of the covariance, for finite weights."""
    (columns, weights), n = factors, factors.columns.shape[1]
    total, result = ws.registers(n), ws.zeros(n)
    for j in ws.span(len(columns)):
        column = columns[j, :]
        total[:] += weights[j] * column * column
    result[:] = total[:]
    return result


def covariance(ws: Workspace, factors: Factors, triangular: bool = False, plus: Matrix = None) -> Matrix:
    """The lower half of the covariance: entry [i, k] is right for k ≤ i. `plus` is another, if weights are finite."""
    columns, weights = factors
    if not ws.unknown:
        return _outer_sum(ws, columns, weights, triangular, plus)
    finite, endless = ws.zeros(len(columns)), ws.zeros(len(columns))
    for j in ws.span(len(columns)):
        finite[j], endless[j] = (
            select(weights[j] == math.inf, 0.0, weights[j]),
            select(weights[j] == math.inf, 1.0, 0.0),
        )
    P, directions = (_outer_sum(ws, columns, part, triangular) for part in (finite, endless))
    for i in ws.span(len(P)):
        for k in ws.span(i + 1):
            sign = directions[i, k]
            P[i, k] = select(sign == 0, P[i, k], call("copysign", math.inf, sign))
    return P


def _outer_sum(ws: Workspace, columns: Matrix, weights: Vector, triangular: bool, plus: Matrix = None) -> Matrix:
    terms = lambda first, last: (first if triangular else 0, len(columns))
    outer = Product(lambda i, j: columns[j, i], columns, columns.shape[1], terms, weights, lower=True)
    return ws.multiply(outer, plus)


def product(ws: Workspace, matrix: Matrix, triangle: Matrix, triangular: bool = False, sparse: bool = False) -> Matrix:
    """The matrix, which may be `triangular` too or have few columns that are not zero, times the triangle.

    Both are given by columns.
    """
    n = len(triangle)
    terms = lambda first, last: (0, minimum(last + 1, n))
    return ws.multiply(Product(lambda j, k: triangle[j, k], matrix, n, terms, lower=triangular, sparse=sparse))


def apply(ws: Workspace, matrix: Matrix, vector: Vector) -> np.ndarray:
    """The values of a matrix, given by columns, times a vector."""
    if isinstance(ws, Looped) and ws.chunk > 1 and len(matrix) >= LONG_ROWS and getattr(matrix, "is_triangle", False):
        return ws.values(ws.apply_triangle(matrix, ws.given(vector)))
    shares, total, result = ws.given(vector), ws.registers(matrix.shape[1]), ws.empty(matrix.shape[1])
    for k in ws.span(len(matrix)):
        total[:] = ws.add(total[:], shares[k] * matrix[k, :])
    result[:] = total[:]
    return ws.values(result)


def decompose(ws: Workspace, cov: Matrix) -> tuple[Factors, Value]:
    """Factors of a covariance, singular or not, and whether it is symmetric and positive semidefinite.

    It pivots on what is left of each variance relative to where it began, so units do not matter.
    """
    n, rest = len(cov), ws.copy(cov)
    columns, weights, scale = ws.zeros(n, n), ws.zeros(n), ws.zeros(n)
    for i in ws.span(n):
        scale[i] = select(cov[i, i] > 0, divide(1.0, cov[i, i]), 0.0)
    for k in ws.span(n):
        best, place, pivot = ws.cell(0.0), ws.cell(0), ws.cell(0.0)
        for i in ws.span(n):
            share = rest[i, i] * scale[i]
            better = both(share > best.value, share > 4 * n * ws.epsilon)
            for cell, value in ((best, share), (place, i), (pivot, rest[i, i])):
                cell.value = select(better, value, cell.value)
        row, found = ws.row(rest, place.value), best.value > 0
        weights[k] = pivot.value
        columns[k, :] = column = choose(found, row[:] / select(found, pivot.value, 1.0), 0.0 * row[:])
        for i in ws.span(n):
            rest[i, :] -= row[i] * column
    valid, stds = ws.cell(True), ws.zeros(n)
    for i in ws.span(n):
        stds[i] = call("sqrt", abs(cov[i, i]))
    for i in ws.span(n):
        for left, allowed in zip(rest[i, :], ws.asymmetry * stds[i] * stds[:], strict=True):
            valid.value = both(valid.value, ws.everywhere(abs(left) <= allowed))
    return Factors(columns, weights), valid.value


def merge(groups: list[int], pairs: Iterable[tuple[int, int]]) -> None:
    """Join, in place, the groups of each pair of states that are coupled."""
    for a, b in pairs:
        if (old := groups[a]) != (new := groups[b]):
            groups[:] = [new if group == old else group for group in groups]


def stack(ws: Workspace, parts: list[Factors], size: int) -> Factors:
    """A copy of all the parts' columns, which are of this size."""
    count = sum(len(part.columns) for part in parts)
    columns, weights, start = ws.zeros(count, size), ws.zeros(count), 0
    for part in parts:
        columns[start : start + len(part.columns)] = part.columns
        for k in ws.span(len(part.columns)):
            weights[start + k] = part.weights[k]
        start += len(part.columns)
    return Factors(columns, weights)


def finite_part(ws: Workspace, weights: Vector) -> Vector:
    """A copy of the weights, with zero for each that is infinite."""
    finite = ws.zeros(len(weights))
    finite[:] = np.array([select(ws.unknown and weight == math.inf, 0.0, weight) for weight in weights[:]], object)
    return finite
