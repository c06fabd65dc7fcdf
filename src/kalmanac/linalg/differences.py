"""Slopes by differences, for what cannot be differentiated."""

from collections.abc import Callable

import numpy as np


def differences(
    function: Callable[[np.ndarray, np.ndarray], np.ndarray], points: np.ndarray, steps: np.ndarray, which: np.ndarray
) -> np.ndarray:
    """At K points, along the coordinates `which`. The function takes points, and which of the K each came from.

    They are central, or where the function is not finite on one side, of second order on the other.
    """
    origins, axes = (each.ravel() for each in np.meshgrid(np.arange(len(points)), which, indexing="ij"))
    lengths = steps[origins, axes]

    def at(chosen: np.ndarray, multiples: np.ndarray) -> np.ndarray:
        moved = np.tile(points[origins[chosen]], (len(multiples), 1, 1))
        moved[:, np.arange(len(chosen)), axes[chosen]] += multiples * lengths[chosen]
        values = function(moved.reshape(-1, points.shape[1]), np.tile(origins[chosen], len(multiples)))
        return values.reshape(len(multiples), -1)

    up, down = at(np.arange(len(axes)), np.array([[1.0], [-1.0]]))
    slopes = (up - down) / (2 * lengths)
    if len(edges := np.flatnonzero(np.isfinite(up) != np.isfinite(down))):
        sides = np.where(np.isfinite(up[edges]), 1.0, -1.0)
        here, far = at(edges, np.outer([0, 2], sides))
        near = np.where(sides > 0, up[edges], down[edges])
        slopes[edges] = sides * (4 * near - 3 * here - far) / (2 * lengths[edges])
    return slopes.reshape(len(points), len(which))
