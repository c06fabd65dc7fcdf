"""An ARIMA process as a part of a time series.

With d differences in all, the states are the process now and its next d - 1 forecasts, which start unknown, and then
the further forecasts of its differences, which start stationary. That takes max(p + d, q + 1) states, the least that
can do. A polynomial is the list of its coefficients, from that of lag 0.
"""

from __future__ import annotations

import math
from functools import reduce

import numpy as np
from numpy.typing import ArrayLike

from ..compiler.graph import Node, Value, is_zero, select, total
from ..errors import ModelError
from .parts import Part, variance, whole
from .space import numbers
from .spread import Spread

Polynomial = list[Value]


class ARIMA(Part):
    """x = ar[0] x₋₁ + … + e + ma[0] e₋₁ + …, after `differences`, where e has the variance `var`.

    The seasonal terms multiply those, at lags that are multiples of `period`. The differences start unknown, and the
    rest at its stationary distribution, so `ar` and `seasonal_ar` must be stationary.

    >>> model = km.additive(lambda signal: km.Gaussian(signal, var=0), x=km.ARIMA(ar=[0.5], var=3))
    >>> km.filter(model, [1, 4]).forecast(steps=2).mean
    array([2., 1.])
    """

    rest = "ahead"

    def __init__(
        self,
        ar: ArrayLike = (),
        ma: ArrayLike = (),
        differences: int = 0,
        period: int | None = None,
        seasonal_ar: ArrayLike = (),
        seasonal_ma: ArrayLike = (),
        seasonal_differences: int = 0,
        *,
        var: Value,
    ) -> None:
        self.var = variance(var, "ARIMA's var")
        lag = 1 if period is None else whole(period, "period", 2)
        seasonal = _polynomial(seasonal_ar, "seasonal_ar", -1, lag), _polynomial(seasonal_ma, "seasonal_ma", 1, lag)
        steps = [[1.0, *[0.0] * (lag - 1), -1.0]] * whole(seasonal_differences, "seasonal_differences", 0)
        if period is None and (steps or max(map(len, seasonal)) > 1):
            raise ModelError("ARIMA's seasonal terms need a period: give period=, the number of rows in a season")
        self.ar = _product(_polynomial(ar, "ar", -1), seasonal[0])
        self.ma = _product(_polynomial(ma, "ma", 1), seasonal[1])
        self.differences: Polynomial = reduce(
            _product, steps + [[1.0, -1.0]] * whole(differences, "differences", 0), [1.0]
        )
        self.unknown = len(self.differences) - 1
        self.size = max(len(self.ar) - 1 + self.unknown, len(self.ma))

    def moved(self, x: list[Value]) -> list[Value]:
        own, differenced = x[: self.unknown], x[self.unknown :]
        ahead = [*differenced, _predicted(self.ar, differenced)]
        return [*own, *[ahead[0] + _predicted(self.differences, own)] * bool(own)][1:] + ahead[1:]

    def noise(self) -> Spread:
        differenced = _response(self.ma, self.ar, self.size)
        column = _response(differenced, self.differences, self.unknown) + differenced[self.unknown :]
        return Spread(numbers([self.var], "var"), numbers([column], "the coefficients"))

    def start(self) -> Spread:
        """A sum over the independent shocks behind the recent past, which stays smooth where it is singular."""
        d, p, q = self.unknown, len(self.ar) - 1, len(self.ma) - 1
        if d == self.size:
            return super().start()
        predictors, shares = _step_down(self.ar)
        past = max(p, q + 1 - d)  # values of the pure autoregression, up to now, that the states depend on
        weights, columns = [math.inf] * d, np.eye(d, self.size).tolist()
        for shock in range(past):
            values: list[Value] = [0.0] * shock + [1.0]
            while len(values) < past - 1 + self.size:
                values.append(_predicted(predictors[min(len(values), p)], values))
            ahead = [_applied(self.ma, values[: past + k]) for k in range(d, self.size)]
            weights.append(self.var * shares[min(shock, p)])
            columns.append([0.0] * d + ahead)
        return Spread(numbers(weights, "var"), numbers(columns, "the coefficients"))


def _polynomial(coefficients: ArrayLike, name: str, sign: int, lag: int = 1) -> Polynomial:
    given = numbers(coefficients, f"ARIMA's {name}")
    if given.ndim > 1 or (given.dtype == float and not np.isfinite(given).all()):
        raise ModelError(f"ARIMA's {name} must be a list of finite numbers, not {coefficients!r:.60}")
    polynomial: Polynomial = [1.0] + [0.0] * (lag * given.size)
    polynomial[lag::lag] = [x if sign > 0 else -x for x in given.ravel().tolist()]
    return polynomial


def _product(a: Polynomial, b: Polynomial) -> Polynomial:
    padded = b + [0.0] * (len(a) - 1)
    return [_applied(a, padded[: k + 1]) for k in range(len(padded))]


def _applied(polynomial: Polynomial, values: list[Value]) -> Value:
    """At the last of the values, with zeros before the first."""
    pairs = zip(polynomial, reversed(values), strict=False)
    return total(c * x for c, x in pairs if not (is_zero(c) or is_zero(x)))


def _predicted(ar: Polynomial, values: list[Value]) -> Value:
    return _applied([-c for c in ar[1:]], values)


def _response(ma: Polynomial, ar: Polynomial, count: int) -> list[Value]:
    """The first values after one unit shock."""
    values: list[Value] = []
    for pushed in (ma + [0.0] * count)[:count]:
        values.append(pushed + _predicted(ar, values))
    return values


def _step_down(ar: Polynomial) -> tuple[list[Polynomial], list[Value]]:
    """The best predictor from each number of past values, and its error's variance over that of the shocks.

    This is Levinson's recursion, backwards. A process is stationary if each partial correlation is within ±1.
    """
    predictors: list[Polynomial] = [ar]
    shares: list[Value] = [1.0]
    while len(longer := predictors[0]) > 1:
        partial = longer[-1]
        kept = 1.0 - partial * partial
        if type(kept) is not Node and kept <= 0:
            raise ModelError(
                "ARIMA's ar or seasonal_ar is not stationary, so it has no distribution to start from: take a unit "
                "root out with differences=, or use smaller coefficients"
            )
        gain = select(kept > 0, 1.0 / kept, math.nan)
        predictors.insert(
            0, [1.0, *((a - partial * b) * gain for a, b in zip(longer[1:-1], longer[-2:0:-1], strict=True))]
        )
        shares.insert(0, shares[0] * gain)
    return predictors, shares
