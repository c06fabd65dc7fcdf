"""Student's t distribution, for sensors with wild readings."""

import math
from typing import Any

import numpy as np

from ..compiler.graph import Node, Value, both, call, count_true, divide, select, total
from ..compiler.symbols import wrap
from ..errors import ModelError
from ..linalg.stirling import stirling_error
from .distribution import Distribution, Randomness, against
from .gaussian import describe, residuals
from .space import flatten, numbers
from .spread import SpreadLike, per_component

_TRIES = 6  # of a rejection sampler that accepts at least 95%


class StudentT(Distribution):
    """A heavy-tailed distribution with `df` degrees of freedom. `scale` is one number or one for each component.

    The components share one weight, so a wild reading is doubted as a whole. With df=4, a reading ten scales off
    has a twentieth of the usual weight.

    >>> model = km.Model(km.Gaussian(0, std=1), None, lambda x: km.StudentT(x, scale=1, df=4))
    >>> km.filter(model, [0, 1000]).mean.round(1)
    array([0., 0.])
    """

    def __init__(self, mean: object, *, scale: SpreadLike, df: float) -> None:
        self.space, self.centre = flatten(mean)
        self.scales, degrees = per_component(scale, self.space.dims, "scale"), numbers(df, "df")
        if degrees.ndim or not (type(degrees.item()) is Node or 0 < degrees < math.inf):
            raise ModelError(f"df must be one positive, finite number, such as 4, not {df!r}")
        self.df = degrees.item()

    @property
    def mean(self) -> Any:
        return self.space.report(self.centre)

    @property
    def scale(self) -> Any:
        return self.scales[0] if self.space.scalar else wrap(self.scales.copy())

    def log_density(self, x: np.ndarray) -> Value:
        errors, seen = residuals(self.space, x, self.centre)
        count, df = count_true(seen), self.df
        scaled = [error * divide(1.0, scale) for error, scale in zip(errors, self.scales, strict=True)]
        volume = total(select(here, call("log", scale), 0.0) for here, scale in zip(seen, self.scales, strict=True))
        constant = log_gamma_ratio(df, count, len(seen)) - count / 2 * call("log", df * math.pi) - volume
        return constant - (df + count) / 2 * _log1p(total(z * z for z in scaled) * divide(1.0, df))

    def draw(self, random: Randomness) -> Value:
        stretch = call("sqrt", self.df / 2 / _gamma(self.df / 2, random))
        step = np.array([scale * stretch * random.normal() for scale in self.scales])
        return self.space.plus(against(self.centre, step), step)

    def __repr__(self) -> str:
        return f"StudentT({describe(self.space.present(self.centre))}, scale={describe(self.scale)}, df={self.df:g})"


def log_gamma_ratio(df: Value, count: Value, most: int) -> Value:
    """log Γ((df + count) / 2) - log Γ(df / 2), as a choice among values that a loop need not compute again."""
    result: Value = 0.0
    for k in range(1, most + 1):
        result = select(count == k, _log_gamma_step(df / 2, k / 2), result)
    return result


def _log_gamma_step(x: Value, step: Value) -> Value:
    """log Γ(x + step) - log Γ(x). At a large x the two would cancel, so Stirling's formula is differenced by hand."""
    leading = (x - 0.5) * _log1p(divide(step, x)) - step + step * call("log", x + step)
    return leading + (stirling_error(x + step) - stirling_error(x))


def _log1p(x: Value) -> Value:
    """log(1 + x) for x ≥ 0, with the sum's rounding put back. Unlike the C library's, it runs across SIMD lanes."""
    rounded = 1 + x
    return call("log", rounded) + select(x < 1, (x - (rounded - 1)) / rounded, 0.0)


def _gamma(shape: Value, random: Randomness) -> Value:
    """Marsaglia and Tsang's sampler at shape + 1, scaled down by a uniform's power."""
    d = shape + 2 / 3
    value: Value = d
    for _ in range(_TRIES):
        z = random.normal()
        v = (1 + z / call("sqrt", 9 * d)) ** 3
        accept = call("log", random.uniform()) < z * z / 2 + d - d * v + d * call("log", abs(v))
        value = select(both(v > 0, accept), d * v, value)
    return value * call("exp", call("log", random.uniform()) / shape)
