"""Random numbers inside a program: an independent xoshiro256+ stream in each SIMD lane."""

import math
from collections.abc import Callable
from functools import cache, reduce

import numpy as np

from .elementary import split
from .graph import INT, Node, Value, call, pack, reinterpret
from .program import Program

_MASK, _SIGN = (1 << 64) - 1, -1 << 63
_WIDEST_RATIO = 3 - math.sqrt(8)  # of (m - 1) / (m + 1), for a mantissa that `split` gives


def _signed(x: int) -> int:
    return ((x + (1 << 63)) & _MASK) - (1 << 63)


_GOLDEN = _signed(0x9E3779B97F4A7C15)
_MIXERS = ((30, _signed(0xBF58476D1CE4E5B9)), (27, _signed(0x94D049BB133111EB)))


def mix(seed: Value, counter: Value) -> Value:
    """Output number `counter` of SplitMix64: a new seed, unrelated to its neighbours. For nodes or Python integers."""
    x = seed + (counter + 1) * _GOLDEN
    mask = -1 if type(x) is Node else _MASK  # Python's integers do not wrap
    for shift, factor in _MIXERS:
        x &= mask
        x = (x ^ x >> shift) * factor
    x &= mask
    return x ^ x >> 31 if type(x) is Node else _signed(x ^ x >> 31)


def _rotate(x: Node, by: int) -> Node:
    return x << by | x >> 64 - by


class Generator:
    """Streams that depend only on `seed` and `number`, so work can be split among threads in any way."""

    def __init__(self, program: Program, seed: Value, number: Value) -> None:
        lanes = pack([program.graph.operand(lane, INT) for lane in range(program.lanes)])
        counters = 4 * (lanes + number * program.lanes)
        self.words = [program.variable(mix(seed, counters + i)) for i in range(4)]
        self.spare: Node | None = None

    def bits(self) -> Node:
        """The lowest three are weak, so take from the top."""
        a, b, c, d = (word.value for word in self.words)
        result, c, d = a + d, c ^ a, d ^ b
        for word, value in zip(self.words, (a ^ d, b ^ c, c ^ b << 17, _rotate(d, 45)), strict=True):
            word.value = value
        return result

    def uniform(self) -> Node:
        """Strictly between 0 and 1."""
        return reinterpret(self.bits() >> 12 | 1023 << 52) - (1 - 2.0**-53)

    def below(self, limit: int) -> Node:
        """A whole number from 0, under a limit of at most 2³²."""
        return (self.bits() >> 32) * limit >> 32

    def normal(self) -> Node:
        """By the Box-Muller transform, which has no branch and gives two at a time. Its polynomials are good to 1e-9,
        which only a sample of 1e18 could show.
        """
        if self.spare is not None:
            value, self.spare = self.spare, None
            return value
        mantissa, exponent = split(self.uniform())
        z, bits = (mantissa - 1) / (mantissa + 1), self.bits()
        radius = call("sqrt", z * _fitted(_log_ratio, _WIDEST_RATIO, 3)(z * z) - 2 * math.log(2) * exponent)
        # An angle within one half of the circle, in half turns, and a spare bit that picks the half.
        angle, radius = reinterpret(bits << 1 >> 12 | 1023 << 52) - 1.5, reinterpret(reinterpret(radius) ^ bits & _SIGN)
        self.spare = radius * _fitted(_cosine, 0.5, 5)(angle * angle)
        return radius * angle * _fitted(_sine_ratio, 0.5, 5)(angle * angle)


_log_ratio = lambda z: -4 * np.arctanh(z) / z
_cosine, _sine_ratio = lambda x: np.cos(np.pi * x), lambda x: np.sin(np.pi * x) / x


@cache
def _fitted(even: Callable[[np.ndarray], np.ndarray], reach: float, degree: int) -> Callable[[Node], Node]:
    """An even function within ±reach as a polynomial in x², through Chebyshev's points. Taylor's needs more terms."""
    x = reach * np.cos(np.pi * np.arange(0.5, degree + 1) / (2 * degree + 2))
    coefficients = np.linalg.solve(np.vander(x * x), even(x)).tolist()
    return lambda square: reduce(lambda rest, coefficient: rest * square + coefficient, coefficients)
