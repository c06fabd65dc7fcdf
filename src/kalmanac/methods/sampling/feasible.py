"""A model's constraints, for the methods that give zero probability to whatever breaks them."""

from typing import NamedTuple

import numpy as np

from ...errors import ModelError
from ...tracing.function import TracedModel
from ...tracing.readers import Values
from .mapped import Mapped


class Inequality(NamedTuple):
    function: Mapped
    lower: tuple[float, ...]
    upper: tuple[float, ...]


def inequalities(traced: TracedModel) -> tuple[Inequality, ...]:
    found = []
    for constraint, function in zip(traced.model.constraints, traced.constraints(), strict=True):
        mapped = Mapped(function, Values())
        lower, upper = constraint.bounds(mapped.width)
        if (lower == upper).any():
            raise ModelError("no particle or cell lies exactly on an equality constraint: give it lower= and upper=")
        found.append(Inequality(mapped, tuple(lower.tolist()), tuple(upper.tolist())))
    return tuple(found)


def satisfy(points: np.ndarray, constraints: tuple[Inequality, ...]) -> np.ndarray:
    """Whether each of the points, (N, size), does."""
    inside = np.ones(len(points), bool)
    for function, lower, upper in constraints:
        values = function(points, {})
        inside &= ((lower <= values) & (values <= upper)).all(axis=1)
    return inside
