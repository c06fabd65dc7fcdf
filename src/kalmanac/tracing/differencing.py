"""The slopes of a function that runs as Python, in as few calls as central differences' accuracy allows.

Most functions are straight along most of the state, or do not read it. Those slopes are measured once, and at each
point one call confirms them all. Where it does not, they are differenced like the rest.
"""

import math
from collections.abc import Callable

import numpy as np

from ..model.linearize import central_difference
from ..model.space import Space

AtState = Callable[[np.ndarray], np.ndarray]

_ROUNDING = 4 * math.ulp(1.0)  # of the terms that make a value
_WIDE = 1e-2  # of a component's size: a step over which a straight slope is found to many more digits than is needed


class Differencing:
    """For a function from `domain` to `space`. It is given at some `probes`: each a state, and the function there."""

    def __init__(self, domain: Space, space: Space, probes: list[tuple[AtState, np.ndarray]]) -> None:
        self.domain, self.space = domain, space
        self.known = np.zeros((domain.dims, space.dims))  # by columns
        self.curved = []
        # Each straight component's step in the check, over its usual one. No two errors cancel in these proportions.
        self.strides = 2 + 2 * np.sqrt((np.arange(1, domain.dims + 1) * 0.6180339887) % 1)
        for i in range(domain.dims):
            if (slope := self._straight_slope(i, probes)) is None:
                self.curved.append(i)
            else:
                self.known[i] = slope
        self.strides[self.curved] = 0
        self.sizes = abs(self.known)

    def _straight_slope(self, i: int, probes: list[tuple[AtState, np.ndarray]]) -> np.ndarray | None:
        """Along one component, if it is the same on both sides of every probe."""
        slopes, rounding = [], 0.0
        try:
            for at, x in probes:
                value, move = at(x), np.zeros(self.domain.dims)
                size = max(self.domain.magnitudes(x)[i], 1.0)
                for move[i] in _WIDE * size, -_WIDE * size:
                    slopes.append(self.space.minus(at(self.domain.plus(x, move)), value) / move[i])
                    terms = self.space.magnitudes(value) + abs(slopes[-1]) * size
                    rounding = np.maximum(rounding, 100 * _ROUNDING * terms / abs(move[i]))
        except Exception:  # the step has left the function's domain
            return None
        return np.mean(slopes, axis=0) if (np.ptp(slopes, axis=0) <= rounding).all() else None

    def jacobian(self, at: AtState, x: np.ndarray, value: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """By columns, at x, where the function has this value. Each component has its `difference_step`."""
        domain, found = self.domain, self.known.copy()
        is_confirmed = len(self.curved) < domain.dims and self._holds(at, x, value, self.strides * steps)
        for i in self.curved if is_confirmed else range(domain.dims):
            found[i] = central_difference(at, domain, self.space, x, i, steps.item(i))
        return found

    def _holds(self, at: AtState, x: np.ndarray, value: np.ndarray, move: np.ndarray) -> bool:
        """Whether the known slopes foretell a move along them all, to within the rounding of a difference."""
        try:
            rise = self.space.minus(at(self.domain.plus(x, move)), value)
        except Exception:
            return False
        misses, sizes = (rise - move.dot(self.known)).tolist(), self.space.magnitudes(value)
        is_within = lambda terms: all(abs(a) <= _ROUNDING * b for a, b in zip(misses, terms.tolist(), strict=True))
        return is_within(sizes) or is_within(sizes + (self.domain.magnitudes(x) + move).dot(self.sizes))
