"""sin, cos, exp, log and atan2 as branch-free arithmetic, so that they run across SIMD lanes.

Each is an exact range reduction and a truncated series, good to a few units in the last place.
"""

import math
from collections.abc import Callable
from typing import Any

from .graph import FLOAT, INT, Node, Value, build, call, lane, minimum, pack, reinterpret, select

_HALF_PI = (1.5707963267948966, 6.123233995736766e-17, -1.4973849048591698e-33)
_LOG_2 = (0.6931471805599453, 2.3190468138462996e-17)
_ROUND = 1.5 * 2.0**52  # adding it rounds to an integer, which lands in the low bits
_MANTISSA, _ONE = (1 << 52) - 1, 1023 << 52
LARGEST_ANGLE = 1e15  # past this, neighbouring floats are a good part of a turn apart


def _fma(a: Value, b: Value, c: Value) -> Node:
    return build("fma", a, b, c, kind=FLOAT)


def _series(x: Value, coefficients: list[Any]) -> Value:
    """Estrin's scheme, whose chain of dependent steps is short."""
    while len(coefficients) > 1:
        pairs = [_fma(x, high, low) for low, high in zip(coefficients[::2], coefficients[1::2], strict=False)]
        coefficients, x = pairs + coefficients[2 * len(pairs) :], x * x
    return coefficients[0]


def _reduce(x: Node, period: tuple[float, ...]) -> tuple[Node, Node]:
    """x = count × period + rest. Returns the rest, and bits whose low part is the count."""
    shifted = _fma(x, 1 / period[0], _ROUND)
    for part in period:
        x = _fma(shifted - _ROUND, -part, x)
    return x, reinterpret(shifted)


def _sine_and_cosine(r: Node, paired: bool) -> tuple[Node, Node]:
    """Of an angle within ±π/4. If `paired`, both lanes of r hold it, and each takes one of the two series."""
    square = r * r
    odd, even = ([(-1) ** k / math.factorial(2 * k + extra) for k in range(1, 9)] for extra in (1, 0))
    finish = lambda first, coefficients: _fma(first * square, _series(square, coefficients), first)
    if not paired:
        return finish(r, odd), finish(1.0, even)
    both = finish(pack([lane(r, 0), 1.0]), [pack([*map(r.graph.operand, x)]) for x in zip(odd, even, strict=True)])
    return lane(both, 0), lane(both, 1)


def _sine(x: Node, quarter_turns: Value, paired: bool = False) -> Node:
    if x.width == 1:  # a sine seldom comes without its cosine, and side by side they cost as much as one
        turns = pack([x.graph.operand(k, INT) for k in (0, 1)])
        return lane(_sine(build("pack", x, x, width=2), turns, paired=True), quarter_turns)
    r, count = _reduce(x, _HALF_PI)
    (sine, cosine), count = _sine_and_cosine(r, paired), count + quarter_turns
    chosen = select(count << 63 < 0, cosine, sine)
    return select(abs(x) > LARGEST_ANGLE, math.nan, reinterpret(reinterpret(chosen) ^ (count >> 1 << 63)))


def _exp_parts(x: Node) -> tuple[Node, Node]:
    """A factor near one, and bits whose low part is the power of two."""
    r, count = _reduce(x, _LOG_2)
    return _fma(r, _series(r, [1 / math.factorial(k) for k in range(1, 14)]), 1.0), count


def plain_exp(x: Node) -> Node:
    """Of a number within ±700."""
    near_one, count = _exp_parts(x)
    return near_one * reinterpret((count << 52) + _ONE)


def exp(x: Node) -> Node:
    near_one, count = _exp_parts(select(x < -750, -750.0, minimum(x, 710.0)))
    half = count >> 1  # two factors, so that neither overflows at the ends of the range
    return near_one * reinterpret((half << 52) + _ONE) * reinterpret((count - half << 52) + _ONE)


def split(x: Node) -> tuple[Node, Node]:
    """A positive normal number as a mantissa in [√½, √2) and a power of two."""
    bits = reinterpret(x) + (_ONE - 0x3FE6A09E667F3BCD)
    exponent = reinterpret(bits >> 52 | 1075 << 52) - (2.0**52 + 1023)
    return reinterpret((bits & _MANTISSA) + 0x3FE6A09E667F3BCD), exponent


def log(x: Node) -> Node:
    tiny = x < 2.0**-1000
    mantissa, exponent = split(select(tiny, x * 2.0**100, x))
    z = (mantissa - 1) / (mantissa + 1)
    near_zero = _fma(z * z * z, _series(z * z, [2 / (2 * k + 1) for k in range(1, 11)]), z + z)
    result = _fma(exponent - select(tiny, 100.0, 0.0), _LOG_2[0], near_zero)
    return select((x > 0) & (x < math.inf), result, select(x == 0, -math.inf, select(x < 0, math.nan, x)))


def atan2(y: Node, x: Node) -> Node:
    steep = abs(y) > abs(x)
    low, high = select(steep, abs(x), abs(y)), select(steep, abs(y), abs(x))
    # The tangent of the angle less the nearest of 0, π/8 and π/4.
    middle, far = low > math.tan(math.pi / 16) * high, low > math.tan(3 * math.pi / 16) * high
    anchor = select(far, 1.0, select(middle, math.tan(math.pi / 8), 0.0))
    z = select(middle, _fma(-anchor, high, low), low) / _fma(anchor, low, select(high == 0, 1.0, high))
    # The octant is worked out beside the series, so that only one step waits for that.
    is_endless, is_left = (low == math.inf) & (high == low), call("copysign", 1.0, x) < 0
    base = select(far | is_endless, math.pi / 4, select(middle, math.pi / 8, 0.0))
    base, sign = select(steep, math.pi / 2 - base, base), select(steep, -1.0, 1.0)
    base, sign = select(is_left, math.pi - base, base), select(is_left, -sign, sign)
    series = _series(z * z, [(-1) ** k / (2 * k + 1) for k in range(1, 11)])
    angle = _fma(z * z * (sign * z), series, _fma(sign, z, base))
    return call("copysign", select(is_endless, base, angle), y)


EXPANSIONS: dict[str, Callable[..., Node]] = {
    "sin": lambda x: _sine(x, 0),
    "cos": lambda x: _sine(x, 1),
    "exp": exp,
    "log": log,
    "atan2": atan2,
}
