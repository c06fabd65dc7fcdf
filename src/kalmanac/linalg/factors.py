"""Covariances as weighted columns, P = Σ weights[j] · columns[j] columns[j]ᵀ, and how to make them triangular.

`columns[j]` is a row of the array, so the array is the transpose of the textbook's U. A triangle is unit upper
triangular in that sense: column j has a one at j and zeros after it. Nothing here adds an epsilon to a variance, so a
change of units does not change the answer.
"""

import math
from typing import NamedTuple

import numpy as np

from ..compiler.graph import Node, Value, both, call, divide, either, is_nonzero, is_zero, minimum, nonzero, select
from .workspace import Matrix, Vector, Workspace, choose

TRUSTED = 1e-6  # a Cholesky pivot that keeps less of its variance has lost six of its sixteen digits


class Factors(NamedTuple):
    columns: Matrix
    weights: Vector


def rotate(pivot: Value, weight: Value, x: Value, floor: Value = 0.0, unknown: bool = False) -> tuple[Value, ...]:
    """One square-root-free Givens rotation (Gentleman's): fold `weight` at coefficient x into the weight `pivot`.

    Returns the share of the old column to keep, the share of the new one to take, the new pivot, and the weight left.
    """
    if is_zero(x) or is_zero(weight):
        return 1.0, 0.0, pivot, weight
    if unknown:
        endless, fixed = weight == math.inf, either(pivot == math.inf, x == 0)
        keep, take, total, left = rotate(select(fixed, 1.0, pivot), select(endless, 1.0, weight), x, floor)
        pinned = (0.0, divide(1.0, x), math.inf, divide(pivot, x * x))
        cases = zip((1.0, 0.0, pivot, weight), pinned, (keep, take, total, left), strict=True)
        return tuple(select(fixed, same, select(endless, new, usual)) for same, new, usual in cases)
    push = weight * x
    total = pivot + push * x
    if is_nonzero(pivot) and (
        type(pivot) is Node or is_zero(floor)
    ):  # the guards below are a seventh of a small filter
        keep = divide(pivot, total)
        return keep, divide(push, total), nonzero(total), weight * keep
    empty = total <= floor  # false for NaN, which so spreads and is noticed
    keep, take = select(empty, 1.0, divide(pivot, total)), select(empty, 0.0, divide(push, total))
    return keep, take, total if is_zero(floor) else select(empty, pivot, total), weight * keep


def triangularize(ws: Workspace, triangle: Factors, extra: Factors, guarded: int | None = None) -> None:
    """Fold the `extra` columns, which are used up, into the triangle. Pivots from `guarded` on may underflow."""
    needs_rotations: Value = True
    if ws.may_form_covariance and not ws.exact_zeros:
        rank, doubtful = ws.cell(len(extra.columns)), ws.cell(True)
        for j in ws.span(len(triangle.columns)):
            rank.value += select(triangle.weights[j] > 0, 1, 0)
        with ws.only_if(rank.value + ws.padded(1) > len(triangle.columns)):  # else it is sure to be singular
            trial, doubtful.value = _by_cholesky(ws, triangle, extra)
            with ws.only_if(~doubtful.value):
                triangle.columns[:], triangle.weights[:] = trial.columns[:], trial.weights[:]
        needs_rotations = doubtful.value
    with ws.only_if(needs_rotations):
        _rotate_in(ws, triangle, extra, guarded)


def _rotate_in(ws: Workspace, triangle: Factors, extra: Factors, guarded: int | None) -> None:
    (U, d), W = triangle, extra.columns
    for k in ws.span(len(W)):
        weight = ws.cell(extra.weights[k])
        for j, width in ws.triangle(len(U), reverse=True):
            x = W[k, j]
            if is_zero(x):
                continue
            with ws.only_if(both(x != 0, weight.value != 0)):
                floor = 0.0 if guarded is None else select(j >= guarded, ws.underflow, 0.0)
                keep, take, d[j], weight.value = rotate(d[j], weight.value, x, floor, ws.unknown)
                new, old = W[k, :width], U[j, :width]
                W[k, :width], U[j, :width] = ws.add(new, -x * old), ws.add(keep * old, take * new)
                U[j, j] = 1.0


def _by_cholesky(ws: Workspace, triangle: Factors, extra: Factors) -> tuple[Factors, Node]:
    """The same by forming the covariance and factoring it, which suits long rows, and whether that lost too much."""
    n, sums, doubtful = len(triangle.columns), _outer_sum(ws, *triangle, triangular=True), ws.cell(False)
    _outer_sum(ws, *extra, triangular=False, onto=sums)
    U, d, places = ws.empty(n, n), ws.empty(n), ws.given(np.arange(n))
    for j, width in ws.triangle(n, reverse=True):
        rest, whole = ws.registers(width), sums[j, j]
        rest[:] = sums[j, :width]
        for k in ws.span(j + 1, n):
            rest[:] -= d[k] * U[k, j] * U[k, :width]
        sums[j, :width] = rest[:]
        d[j] = pivot = sums[j, j]
        sound = both(pivot > TRUSTED * whole, pivot > ws.underflow)
        doubtful.value |= ~(sound | (whole == 0))
        shares = zip(places[:width], rest[:] * select(sound, 1 / pivot, 0.0), strict=True)
        U[j, :width] = [select(place < j, share, select(place == j, 1.0, 0.0)) for place, share in shares]
    return Factors(U, d), doubtful.value


def variances(ws: Workspace, factors: Factors) -> Vector:
    """The diagonal of the covariance, for finite weights."""
    (columns, weights), n = factors, factors.columns.shape[1]
    total, result = ws.registers(n), ws.zeros(n)
    for j in ws.span(len(columns)):
        column = columns[j, :]
        total[:] += weights[j] * column * column
    result[:] = total[:]
    return result


def covariance(ws: Workspace, factors: Factors, triangular: bool = False) -> Matrix:
    """The lower half of the covariance: entry [i, k] is right for k ≤ i."""
    columns, weights = factors
    if not ws.unknown:
        return _outer_sum(ws, columns, weights, triangular)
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


def _outer_sum(ws: Workspace, columns: Matrix, weights: Vector, triangular: bool, onto: Matrix = None) -> Matrix:
    scaled, n = ws.empty(*columns.shape), columns.shape[1]
    for j in ws.span(len(columns)):
        scaled[j, :] = weights[j] * columns[j, :]
    terms = lambda first, last: (first if triangular else 0, len(columns))
    return ws.multiply(lambda i, j: scaled[j, i], columns, n, terms, lower=True, onto=onto)


def product(ws: Workspace, matrix: Matrix, triangle: Matrix) -> Matrix:
    """The matrix times the triangle, both given by columns."""
    n = len(triangle)
    return ws.multiply(lambda j, k: triangle[j, k], matrix, n, lambda first, last: (0, minimum(last + 1, n)))


def apply(ws: Workspace, matrix: Matrix, vector: Vector) -> np.ndarray:
    """The values of a matrix, given by columns, times a vector."""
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
    valid = ws.cell(True)
    for i in ws.span(n):
        for k in ws.span(n):
            allowed = ws.asymmetry * call("sqrt", abs(cov[i, i])) * call("sqrt", abs(cov[k, k]))
            valid.value = both(valid.value, abs(rest[i, k]) <= allowed)
    return Factors(columns, weights), valid.value
