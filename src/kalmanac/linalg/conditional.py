"""The affine Gaussian conditional, of which every step of a filter or a smoother is made.

    z ~ N(0, diag d),    y | z ~ N(offset + slopes z, noise)

Predicting is `marginalise`. Updating is `revert`, followed by putting in the y that was read.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from .combine import combine
from .factors import Factors, apply, stack
from .rotations import Rotations, own_triangle, triangularize
from .workspace import Matrix, Vector, Workspace


class Conditional(NamedTuple):
    """`slopes` is by columns. The noise is a triangle, with no columns if it is diagonal, plus any `extra` columns."""

    offset: np.ndarray
    slopes: Matrix
    noise: Factors
    extra: tuple[Factors, ...] = ()

    def marginalise(self, ws: Workspace, weights: Vector, floor: float = 0.0) -> Factors:
        """The covariance of y, slopes diag(d) slopesᵀ + noise, as a triangle. The slopes are used up."""
        columns = Factors(self.slopes, ws.copy(weights))
        if self.extra:
            columns = stack(ws, [*self.extra, columns], len(self.noise.weights))
        return combine(ws, self.noise, columns, floor)

    def revert(self, ws: Workspace, weights: Vector, floor: float = 0.0) -> Reversal:
        """The same covariance, and z given y. A variance of y that would stay under `floor` is left at nothing."""
        noise = self.noise
        if self.extra:
            noise = combine(ws, noise, stack(ws, list(self.extra), len(noise.weights)), floor)
        marginal, left = own_triangle(ws, noise), Factors(ws.copy(self.slopes), ws.copy(weights))
        return Reversal(marginal, left.weights, triangularize(ws, marginal, left, floor))


class Reversal(NamedTuple):
    """A joint Gaussian the other way round, with e and z′ independent:

    y = offset + V e,    e ~ N(0, diag s),    z = G e + W z′,    z′ ~ N(0, diag d′)

    The innovations e are each given those after them. G and W are never formed: the rotations stand for both.
    """

    marginal: Factors  # V and s
    weights: Vector  # d′
    rotations: Rotations

    def innovations(self, ws: Workspace, residual: Vector) -> Vector:
        """The e of y = offset + residual."""
        return whiten(ws, self.marginal.columns, residual)

    def gains(self, columns: Matrix, triangular: bool = False) -> Matrix:
        """For any U z: turn U into U W, in place, and return U G."""
        return self.rotations.extend(columns, triangular)

    def shift(self, ws: Workspace, columns: Matrix, residual: Vector, triangular: bool = False) -> np.ndarray:
        """As `gains`, but return U G e, which is how far the residual moves the mean of U z."""
        return apply(ws, self.gains(columns, triangular), self.innovations(ws, residual))


def whiten(ws: Workspace, triangle: Matrix | None, errors: Vector) -> Vector:
    """Errors times the inverse of their covariance's triangle, which makes them independent."""
    if triangle is None:
        return errors
    rest, result = ws.copy(errors), ws.empty(len(errors))
    for i, width in ws.triangle(len(errors), reverse=True):
        result[i] = error = rest[i]
        rest[:width] -= error * triangle[i, :width]
    return result


@contextmanager
def exactly(ws: Workspace, wanted: bool = True) -> Iterator[None]:
    """Within it, sums that cancel give true zeros: without noise, a slope left by rounding would pass for knowledge."""
    before, ws.exact_zeros = ws.exact_zeros, ws.exact_zeros or wanted
    yield
    ws.exact_zeros = before
