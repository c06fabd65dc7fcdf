"""A belief made of points: particles, or the members of an ensemble."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np

from ...compiler.graph import Value
from ...errors import ModelError
from ...model.distribution import Distribution, Randomness, probability
from ...model.gaussian import describe
from ...model.manifold import Circle
from ...model.space import Space


def centre_of(space: Space, points: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The weighted mean of (N, size) points: circular for angles, and intrinsic for rotations."""
    centre = weights @ points
    for _, manifold, span, _ in space.fields if not space.euclidean else ():
        own = points[:, span]
        if isinstance(manifold, Circle):
            centre[span] = np.arctan2(weights @ np.sin(own), weights @ np.cos(own))
        elif not manifold.flat:
            centre[span] = own[weights.argmax()]
            for _ in range(3):
                centre[span] = manifold.plus(centre[span], manifold.minus(own.T, centre[span, None]) @ weights)
    return space.canonical(centre)


class Cloud(Distribution):
    """`points` is (N, size), and `weights`, which sum to one, are equal unless given. `ddof=1` unbiases the spread."""

    def __init__(self, space: Space, points: np.ndarray, weights: np.ndarray | None = None, ddof: int = 0) -> None:
        self.space, self.points, self.ddof = space, points.view(), ddof
        self.weights = np.full(len(points), 1 / len(points)) if weights is None else weights / weights.sum()
        self.points.flags.writeable = False  # the filter goes on from them

    @cached_property
    def centre(self) -> np.ndarray:
        return centre_of(self.space, self.points, self.weights)

    def _scaled_errors(self) -> np.ndarray:
        scale = np.sqrt(self.weights / (1 - self.ddof / len(self.points)))
        return self.space.minus(self.points.T, self.centre[:, None]) * scale

    @property
    def mean(self) -> Any:
        return self.space.report(self.centre)

    @property
    def var(self) -> Any:
        var = np.square(self._scaled_errors()).sum(axis=1)
        return var[0] if self.space.scalar else var

    @property
    def std(self) -> Any:
        return np.sqrt(self.var)

    @property
    def cov(self) -> np.ndarray:
        errors = self._scaled_errors()
        return errors @ errors.T

    def __getitem__(self, name: str) -> Cloud:
        """The marginal distribution of one field."""
        field, space = self.space.field(name)
        return Cloud(space, self.points[:, field.coordinates], self.weights, self.ddof)

    def interval(self, p: float = 0.95) -> tuple[Any, Any]:
        """For each component, the quantiles that enclose probability p. An angle's are unwrapped, so low ≤ high."""
        if self.space.size != self.space.dims:
            raise ModelError("a rotation has no interval: take the other fields by name, or read its std")
        values = self.centre[:, None] + self.space.minus(self.points.T, self.centre[:, None])
        levels = [0.5 - probability(p) / 2, 0.5 + p / 2]
        even = (self.weights == self.weights[0]).all()
        weighting: Any = {} if even else {"weights": self.weights, "method": "inverted_cdf"}
        low, high = np.quantile(values, levels, axis=1, **weighting)
        return (low[0], high[0]) if self.space.scalar else (low, high)

    def draw(self, random: Randomness) -> Value:
        chosen = np.searchsorted(np.cumsum(self.weights), random.uniform(), side="right")
        return self.points[np.minimum(chosen, len(self.points) - 1)].T

    def log_density(self, x: np.ndarray) -> Value:
        raise ModelError("a cloud of points has no density: read its points and weights, or use km.Grid(...)")

    def __repr__(self) -> str:
        mean = describe(self.space.present(self.centre))
        return f"Cloud({len(self.points)} points, mean={mean}, std={describe(self.std)})"
