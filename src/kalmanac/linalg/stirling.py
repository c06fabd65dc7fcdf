"""log Γ at large arguments, where its differences would cancel."""

import math

from ..compiler.graph import Value, call, divide, select

SERIES_FROM = 100.0  # where three terms are exact to rounding


def stirling_error(x: Value) -> Value:
    """log Γ(x) less Stirling's approximation, which is (x - ½) log x - x + ½ log 2π."""
    inverse = divide(1.0, x)
    series = inverse * (1 / 12 - inverse * inverse * (1 / 360 - inverse * inverse * (1 / 1260)))
    direct = call("lgamma", x) - (x - 0.5) * call("log", x) + x - 0.5 * math.log(2 * math.pi)
    return select(x < SERIES_FROM, direct, series)
