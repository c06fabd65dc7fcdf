"""Condition a factored Gaussian on readings, one scalar at a time.

The state is mean + U z with z ~ N(0, diag d), and the readings are F z plus independent noise. `condition` works on F
alone, so its result can be judged (by a gate, say) before `revise` applies it to U.
"""

from typing import NamedTuple

import numpy as np

from ..compiler.graph import Value, is_zero
from .factors import Factors, rotate
from .workspace import Matrix, Vector, Workspace


class Conditioning(NamedTuple):
    """For each reading in turn: its rotations, and its innovation and variance given those before it."""

    slopes: Matrix
    keeps: Matrix
    takes: Matrix
    innovations: Vector
    variances: Vector
    weights: Vector  # the new d
    posterior: Matrix  # with `whole`, F for the new z ...
    misfit: Vector  # ... and the residuals at the new mean


def whiten(ws: Workspace, noise: Matrix, columns: Matrix) -> None:
    """Multiply the columns by the inverse of the noise's triangle, in place, which makes the noise independent."""
    for i, width in ws.triangle(len(noise), reverse=True):
        above = ws.copy(noise[i])
        above[i] = 0.0
        coupling = above[:width]
        for j in ws.span(len(columns)):
            columns[j, :width] = ws.add(columns[j, :width], -columns[j, i] * coupling)


def _turn(ws: Workspace, columns: Matrix, j: Value, width: int, gain: Vector, *rotation: Value) -> None:
    slope, keep, take = rotation
    if not is_zero(slope):
        column, so_far = columns[j, :width], gain[:width]
        columns[j, :width], gain[:width] = ws.add(column, -slope * so_far), ws.add(keep * so_far, take * column)


def condition(ws: Workspace, seen: Factors, noise: Vector, residual: Vector, whole: bool = False) -> Conditioning:
    """Take in readings with these residuals and noise variances. `seen` holds F, by columns, and d."""
    F, d, misfit = ws.copy(seen.columns), ws.copy(seen.weights), ws.copy(residual)
    n, m = F.shape
    result = Conditioning(ws.empty(m, n), ws.empty(m, n), ws.empty(m, n), ws.empty(m), ws.empty(m), d, F, misfit)
    for i, width in ((i, m) for i in ws.span(m)) if whole else ws.triangle(m, reverse=True):
        variance, gain, turn = ws.cell(noise[i]), ws.registers(width), i if whole else m - 1 - i
        for j in ws.span(n):
            slope = F[j, i]
            keep, take, variance.value, d[j] = rotate(variance.value, d[j], slope, unknown=ws.unknown)
            result.slopes[turn, j], result.keeps[turn, j], result.takes[turn, j] = slope, keep, take
            _turn(ws, F, j, width, gain, slope, keep, take)
        innovation = misfit[i]
        result.innovations[turn], result.variances[turn] = innovation, variance.value
        misfit[:width] -= innovation * gain[:]
    return result


def revise(ws: Workspace, columns: Matrix, by: Conditioning, triangular: bool = False) -> np.ndarray:
    """Turn the columns, in place, to multiply the new z. Returns how far the mean moves."""
    n, size = columns.shape
    shift = ws.zeros(size)
    for i in ws.span(len(by.slopes)):
        gain = ws.registers(size)
        for j, width in ws.triangle(n) if triangular else ((j, size) for j in ws.span(n)):
            _turn(ws, columns, j, width, gain, by.slopes[i, j], by.keeps[i, j], by.takes[i, j])
        shift[:] += by.innovations[i] * gain[:]
    return ws.values(shift)
