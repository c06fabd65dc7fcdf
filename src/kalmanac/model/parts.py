"""The parts of a time series. Each has a few states, of which the first is its share of the sum."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from functools import lru_cache
from numbers import Integral, Real

import numpy as np

from ..compiler.graph import Node, Value, call, total
from ..errors import ModelError
from .space import numbers
from .spread import Spread, per_component


class Part(ABC):
    """Its variances and coefficients are numbers, or symbols while `fit` traces it."""

    var: Value
    size = 1
    rest = ""  # ends the name of the field that holds the states after the first

    def start(self) -> Spread:
        """The spread of its states about zero at the first row."""
        return Spread(np.full(self.size, math.inf))

    def moved(self, x: list[Value]) -> list[Value]:
        """The mean of its states a row later."""
        return x

    @abstractmethod
    def noise(self) -> Spread:
        """What a step adds to its states."""

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.size} state{'s' * (self.size > 1)})"


def variance(value: Value, name: str) -> Value:
    (checked,) = per_component(value, 1, name).tolist()
    if type(checked) is float and checked == math.inf:
        raise ModelError(f"{name} must be finite")
    return checked


def whole(value: object, name: str, least: int) -> int:
    if not isinstance(value, Real) or not least <= float(value) < math.inf or float(value) % 1:
        raise ModelError(f"{name} must be a whole number, at least {least}, not {value!r:.40}")
    return int(float(value))


PairMap = tuple[tuple[Value, Value], tuple[Value, Value]]  # the rows of a 2 × 2 matrix


def sloping(dt: Value) -> PairMap:
    """Of a level and its slope."""
    return (1.0, dt), (0.0, 1.0)


def turning(angle: Value) -> PairMap:
    """Of a wave's cosine and sine."""
    cos, sin = (_snapped(call(name, angle)) for name in ("cos", "sin"))
    return (cos, sin), (-sin, cos)


def moved_pairs(x: list[Value], maps: list[PairMap]) -> list[Value]:
    """Pairs of states, each moved by its map. The very first state holds the sum of every pair's first."""
    firsts = [x[0] - total(x[2::2]), *x[2::2]]
    moved = [a * first + b * second for rows, first, second in zip(maps, firsts, x[1::2], strict=True) for a, b in rows]
    return [total(moved[::2]), *moved[1:]]


def pair_columns(size: int) -> np.ndarray:
    """What a shock to each of those states does to them all."""
    columns = np.eye(size)
    columns[::2, 0] = 1.0
    return columns


class Level(Part):
    """A level that wanders, and gains the variance `var` in each row.

    >>> km.filter(km.additive(lambda signal: km.Gaussian(signal, var=1), level=km.Level(var=0)), [1, 3])["level"].mean
    array([1., 2.])
    """

    def __init__(self, var: Value) -> None:
        self.var = variance(var, "Level's var")

    def noise(self) -> Spread:
        return Spread(numbers([self.var], "var"))


class Trend(Part):
    """A level that wanders by `var` in each row, with a slope that wanders by `slope_var`.

    For a part named `trend`, the slope for each row is the field `trend_slope`.

    >>> model = km.additive(lambda signal: km.Gaussian(signal, var=1), trend=km.Trend(var=0.1, slope_var=0.01))
    >>> km.filter(model, [1, 3, 5]).forecast(steps=2).mean
    array([7., 9.])
    """

    size, rest = 2, "slope"

    def __init__(self, var: Value, slope_var: Value) -> None:
        self.var = variance(var, "Trend's var")
        self.slope_var = variance(slope_var, "Trend's slope_var")

    def moved(self, x: list[Value]) -> list[Value]:
        return moved_pairs(x, [sloping(1.0)])

    def noise(self) -> Spread:
        return Spread(numbers([self.var, self.slope_var], "var"))


class Regression(Part):
    """A coefficient on the input that has the part's name. It gains the variance `var` in each row.

    >>> model = km.additive(lambda signal: km.Gaussian(signal, var=1), price=km.Regression())
    >>> km.smooth(model, [3, 6], inputs={"price": [1, 2]})["price"].mean
    array([3., 3.])
    """

    def __init__(self, var: Value = 0.0) -> None:
        self.var = variance(var, "Regression's var")

    def noise(self) -> Spread:
        return Spread(numbers([self.var], "var"))


class Seasonal(Part):
    """A pattern that repeats every `period` rows and sums to zero, but for a noise of variance `var` in each row.

    With `harmonics` it is that many sine waves, each of whose two amplitudes gains `var` in a row. The period need not
    then be whole, and a long one costs only two states for each wave.

    >>> model = km.additive(lambda signal: km.Gaussian(signal, var=1), season=km.Seasonal(3))
    >>> km.filter(model, [3, -1, -2]).forecast(steps=2).mean
    array([ 3., -1.])
    """

    rest = "pattern"
    MOST_STATES = 400

    def __init__(self, period: float, var: Value = 0.0, harmonics: int | None = None) -> None:
        if not isinstance(period, Real) or not 2 <= period < math.inf:
            raise ModelError(f"Seasonal's period is a fixed number of rows, at least 2, not {period!r:.40}")
        self.var = variance(var, "Seasonal's var")
        self.period: float = float(period)
        self.turns: tuple[float, ...] = ()  # of each wave in a row, in radians
        if harmonics is None:
            if period % 1:
                raise ModelError(f"a period of {period:g} rows is not whole: give harmonics=, such as 3")
            self.size = int(period) - 1
        else:
            if not isinstance(harmonics, Integral) or not 1 <= harmonics <= period / 2:
                raise ModelError(f"harmonics is a whole number from 1 to half the period, not {harmonics!r:.40}")
            self.turns = tuple(2 * math.pi * k / float(period) for k in range(1, harmonics + 1))
            self.size = int(2 * harmonics - (2 * harmonics == period))  # a wave of two rows has no sine
        if self.size > self.MOST_STATES:
            raise ModelError(
                f"this Seasonal has {self.size:,} states, and the limit is {self.MOST_STATES}: give harmonics=, such "
                "as 10, which takes two states for each"
            )

    def overlaps(self, other: Seasonal) -> bool:
        """Whether the two have a wave in common, which no readings can share out."""
        mine, its = (x.turns or 2 * np.pi * np.arange(1, x.period // 2 + 1) / x.period for x in (self, other))
        return bool(np.isclose(np.subtract.outer(mine, its), 0).any())

    def moved(self, x: list[Value]) -> list[Value]:
        if not self.turns:
            return [-total(x), *x[:-1]]
        return moved_pairs(x + [0.0] * (self.size % 2), [turning(turn) for turn in self.turns])[: self.size]

    def noise(self) -> Spread:
        if not self.turns:
            return Spread(numbers([self.var] + [0.0] * (self.size - 1), "var"))
        return Spread(numbers([self.var] * self.size, "var"), pair_columns(self.size))


@lru_cache(64)
def are_alike_at_first(turns: tuple[float, ...]) -> bool:
    """Whether as many rows as these waves and a trend have states tell them apart by little more than rounding."""
    rows = np.arange(2.0 * len(turns) + 2)
    angles = np.outer(rows, turns)
    sines = np.sin(angles[:, ~np.isclose(turns, np.pi)])
    return bool(np.linalg.cond(np.c_[rows**0, rows, np.cos(angles), sines]) > 1e7)


def _snapped(x: Value) -> Value:
    """A quarter turn leaves exactly nothing, so that rounding cannot pass for news of an unknown state."""
    return x if type(x) is Node else 0.0 if abs(x) < 1e-15 else float(x)
