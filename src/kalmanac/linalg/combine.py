"""The sum of two factored covariances as a triangle, where the rotations themselves are not wanted.

A large one is formed and factored by Cholesky's method in half the time, unless that proves to lose digits.
"""

from ..compiler.graph import Value, is_zero, select
from .factors import Factors, covariance
from .rotations import own_triangle, triangularize
from .workspace import Matrix, Workspace

TRUSTED = 1e-6  # a Cholesky pivot that keeps less of its variance has lost six of its sixteen digits
WORTH_FORMING = 12  # rows


def combine(ws: Workspace, triangle: Factors, extra: Factors, floor: float = 0.0) -> Factors:
    """A new triangle. The given one may have no columns, if it is diagonal. The extra columns are used up."""
    n = len(triangle.weights)
    shocks = n - sum(map(is_zero, ws.values(triangle.weights))) + max(len(extra.columns) - n, 0)
    sparse = not ws.looped or 2 * shocks < n  # rotations skip most of it
    if sparse or not ws.scales_gains or ws.exact_zeros or n < WORTH_FORMING or 2 * len(extra.columns) < n:
        result = own_triangle(ws, triangle)
        triangularize(ws, result, Factors(extra.columns, ws.copy(extra.weights)), floor)
        return result
    result = Factors(ws.empty(n, n), ws.empty(n))
    with ws.only_if(factor(ws, _sum(ws, triangle, extra), result)):
        result.columns[:], result.weights[:] = (part[:] for part in own_triangle(ws, triangle))
        triangularize(ws, result, Factors(extra.columns, ws.copy(extra.weights)), floor)
    return result


def _sum(ws: Workspace, triangle: Factors, extra: Factors) -> Matrix:
    columns, weights = triangle.columns, ws.given(triangle.weights)
    if columns is not None:
        with ws.once_known(columns, weights):
            own = covariance(ws, Factors(columns, weights), triangular=True)
        return covariance(ws, extra, plus=own)
    sums = covariance(ws, extra)
    for i in ws.span(len(sums)):
        sums[i, i] += weights[i]
    return sums


def factor(ws: Workspace, sums: Matrix, result: Factors) -> Value:
    """Factor the lower half of a covariance, which is used up. Returns whether the result is in doubt."""
    n, (U, d) = len(sums), result
    for i in ws.span(n):
        d[i] = sums[i, i]
    for left, width in ws.panels(n):
        rest, columns = ws.window(sums, left, width), ws.window(U, left, width)
        for tile in ws.tiles(left, n):
            rows = [ws.registers(width) for _ in tile]
            for i, row in zip(tile, rows, strict=True):
                row[:] = rest[i, :]
            for k in ws.span(tile[0] + 1, n):
                column = columns[k, :]
                for i, row in zip(tile, rows, strict=True):
                    row[:] -= sums[k, i] * column
            for place, i in enumerate(tile):
                rest[i, :] = rows[place][:]
                columns[i, :] = column = rows[place][:] * select(sums[i, i] > 0, 1 / sums[i, i], 0.0)
                for above, row in zip(tile[place + 1 :], rows[place + 1 :], strict=True):
                    row[:] -= sums[i, above] * column
        for j in ws.span(width):
            for k in ws.span(j, width):
                columns[left + j, k] = select(k == j, 1.0, 0.0)
    doubtful = ws.cell(False)
    for i in ws.span(n):
        pivot, whole = sums[i, i], d[i]
        doubtful.value |= ~((pivot > TRUSTED * whole) & (pivot > ws.underflow) | (whole == 0))
        d[i] = pivot
    return doubtful.value
