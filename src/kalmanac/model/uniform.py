"""The uniform distribution on a box."""

import math
from typing import Any

import numpy as np

from ..compiler.graph import Value, both, call, select, total
from ..errors import ModelError
from .distribution import Distribution, Randomness
from .gaussian import describe, residuals
from .space import flatten


class Uniform(Distribution):
    """Equally likely anywhere between `low` and `high`, which take the same forms as a mean.

    An angle's interval runs anticlockwise from low to high, so -π to π is any direction.

    >>> float(km.Uniform(0, 4).pdf(1))
    0.25
    """

    def __init__(self, low: object, high: object) -> None:
        (self.space, self.lows), (other, self.highs) = flatten(low), flatten(high)
        if other.size != self.space.size or self.space.size != self.space.dims:
            raise ModelError("Uniform needs a low and a high of the same form, with no Rotation in it")
        self.widths, self.centre = self.highs - self.lows, (self.lows + self.highs) * 0.5
        if self.widths.dtype == float and not ((self.widths > 0) & (self.widths < math.inf)).all():
            raise ModelError(f"Uniform needs finite bounds with low < high, not {low!r:.40} and {high!r:.40}")

    @property
    def mean(self) -> Any:
        return self.space.report(self.centre)

    @property
    def var(self) -> Any:
        return (self.widths[0] if self.space.scalar else self.widths) ** 2 / 12

    @property
    def std(self) -> Any:
        return np.sqrt(self.var)

    def log_density(self, x: np.ndarray) -> Value:
        errors, seen = residuals(self.space, x, self.centre)
        inside: Value = True
        for error, width in zip(errors, self.widths, strict=True):
            inside = both(inside, abs(error) <= (0.5 + 1e-15) * width)
        volume = total(select(here, call("log", width), 0.0) for here, width in zip(seen, self.widths, strict=True))
        return select(inside, -volume, -math.inf)

    def draw(self, random: Randomness) -> Value:
        return np.array([low + width * random.uniform() for low, width in zip(self.lows, self.widths, strict=True)])

    def __repr__(self) -> str:
        return f"Uniform({describe(self.space.present(self.lows))}, {describe(self.space.present(self.highs))})"
