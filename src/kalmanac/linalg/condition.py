"""Condition a factored Gaussian on readings, one scalar at a time.

The state is mean + U z with z ~ N(0, diag d), and the readings are F z plus noise. `condition` works on F alone, so its
result can be judged (by a gate, say) before `revise` applies it to U.
"""

from typing import NamedTuple

import numpy as np

from .conditional import whiten
from .factors import Factors, apply
from .rotations import Rotations, own_triangle, triangularize
from .workspace import Matrix, Vector, Workspace


class Conditioning(NamedTuple):
    """What readings say of z. Each one's innovation and variance are given those after it."""

    rotations: Rotations
    spread: Factors  # of the residual, as a triangle
    innovations: Vector
    weights: Vector  # the new d

    @property
    def variances(self) -> Vector:
        return self.spread.weights


def condition(ws: Workspace, seen: Factors, noise: Factors, residual: Vector) -> Conditioning:
    """Take in readings with this residual and this triangle of noise. `seen` holds F, by columns, and d."""
    spread, seen = own_triangle(ws, noise), Factors(*map(ws.copy, seen))
    rotations = triangularize(ws, spread, seen)
    return Conditioning(rotations, spread, whiten(ws, spread.columns, residual), seen.weights)


def revise(ws: Workspace, columns: Matrix, by: Conditioning, triangular: bool = False) -> np.ndarray:
    """Turn the columns, in place, to multiply the new z. Returns how far the mean moves."""
    return apply(ws, by.rotations.extend(columns, triangular), by.innovations)
