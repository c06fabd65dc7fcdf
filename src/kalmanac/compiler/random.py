"""Random numbers inside a program: an independent xoshiro256+ stream in each SIMD lane."""

import math

from .elementary import plain_log, sine_and_cosine
from .graph import Node, Value, call, pack, reinterpret, select
from .program import Program

_MASK = (1 << 64) - 1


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
        first, lanes = number * 4 * program.lanes, range(program.lanes)
        self.words = [program.variable(pack([mix(seed, first + 4 * lane + i) for lane in lanes])) for i in range(4)]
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

    def normal(self) -> Node:
        """By the Box-Muller transform, which has no branch and gives two at a time. Its series stop at 1e-9, which
        only a sample of 1e18 could show.
        """
        if self.spare is not None:
            value, self.spare = self.spare, None
            return value
        # An angle within one quarter of the circle, and two spare bits that pick the quarter.
        radius, bits = call("sqrt", -2 * plain_log(self.uniform(), terms=6)), self.bits()
        sine, cosine = sine_and_cosine((reinterpret(bits << 2 >> 12 | 1023 << 52) - 1.5) * (math.pi / 2), terms=5)
        radius, swapped = reinterpret(reinterpret(radius) ^ bits >> 62 << 63), bits < 0
        self.spare = radius * select(swapped, cosine, sine)
        return radius * select(swapped, sine, cosine)
