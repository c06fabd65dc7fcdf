"""A restriction on the state."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..errors import ModelError
from .space import flatten


class Constraint:
    """Keeps `function(state)`, a number or an array, between `lower` and `upper`, or at `equals`.

    A bound is one number or one for each component; ±np.inf leaves a component free on that side.

    >>> on_the_circle = km.Constraint(lambda p: p[0] ** 2 + p[1] ** 2, equals=1)
    """

    def __init__(
        self,
        function: Callable[[Any], object],
        *,
        lower: ArrayLike | None = None,
        upper: ArrayLike | None = None,
        equals: ArrayLike | None = None,
    ):
        if not callable(function):
            raise ModelError(f"a constraint needs a function of the state, not {function!r:.60}")
        if (equals is None) == (lower is None and upper is None):
            raise ModelError("a constraint takes either equals=, or lower= and upper= (one or both)")
        bounds = (lower, upper) if equals is None else (equals, equals)
        self.function = function
        self.lower, self.upper = (
            flatten(x if x is not None else s * np.inf)[1] for x, s in zip(bounds, (-1, 1), strict=True)
        )
        if len({len(self.lower), len(self.upper)} - {1}) > 1:
            raise ModelError(f"a constraint has {len(self.lower)} lower bounds but {len(self.upper)} upper ones")
        if not ((self.lower <= self.upper) & (self.lower < np.inf) & (self.upper > -np.inf)).all():
            raise ModelError(f"a constraint is infeasible: nothing lies between {self.lower} and {self.upper}")

    def bounds(self, size: int) -> tuple[np.ndarray, np.ndarray]:
        """The lower and upper bound of each of the function's `size` components."""
        if {len(self.lower), len(self.upper)} - {1, size}:
            raise ModelError(f"a constraint's function returns {size} numbers: give one bound, or {size}")
        return np.broadcast_to(self.lower, size), np.broadcast_to(self.upper, size)
