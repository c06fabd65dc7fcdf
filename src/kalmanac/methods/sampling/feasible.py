"""A model's constraints, for the methods that give zero probability to whatever breaks them."""

import math
from collections.abc import Hashable, Iterator

import numpy as np

from ...compiler.graph import Value, both, select
from ...compiler.random import Generator
from ...engine.step import Arguments
from ...errors import ModelError
from ...model.constraint import Constraint
from ...tracing.evaluator import Evaluator
from ...tracing.function import TracedFunction, TracedModel
from ...tracing.readers import Values
from .mapped import Mapped


class Inequality(Mapped):
    """Zero at a point within a constraint, and -inf outside. It is NaN if one that runs as Python has raised."""

    def __init__(self, constraint: Constraint, function: TracedFunction) -> None:
        super().__init__(function, Values())
        lower, upper = constraint.bounds(self.width)
        if (lower == upper).any():
            raise ModelError("no particle or cell lies exactly on an equality constraint: give it lower= and upper=")
        self.bounds = tuple(zip(lower.tolist(), upper.tolist(), strict=True))
        self.width = 1

    @property
    def key(self) -> Hashable:
        return super().key, self.bounds

    def at_block(
        self, function: Evaluator, x: np.ndarray, arguments: Arguments, given: Iterator[Value], random: Generator | None
    ) -> list[Value]:
        found: Value = 0.0
        for (low, high), value in zip(
            self.bounds, super().at_block(function, x, arguments, given, random), strict=True
        ):
            found += select(both(low <= value, value <= high), 0.0, -math.inf)
            if self.traced.opaque:
                found = select(value == value, found, math.nan)
        return [found]


def inequalities(traced: TracedModel) -> tuple[Inequality, ...]:
    return tuple(map(Inequality, traced.model.constraints, traced.constraints()))


def satisfy(points: np.ndarray, constraints: tuple[Inequality, ...]) -> np.ndarray:
    """Whether each of the points, (N, size), does."""
    return sum((each(points, {})[:, 0] for each in constraints), np.zeros(len(points))) == 0
