"""Batches of random numbers from the compiled generator, which gives normal ones several times as fast as NumPy."""

import numpy as np

from ...compiler import jit
from ...compiler.cache import kernel
from ...compiler.graph import INT
from ...compiler.program import Program
from ...compiler.random import Generator
from ..sampling.chunks import LANES


@kernel
def _filling(kind: str) -> Program:
    p = Program(LANES)
    out = p.array("out", ("pairs", 2, LANES), writable=True)  # normal numbers come two at a time
    draw = getattr(Generator(p, p.number(INT), p.number(INT)), kind)
    for pair in p.loop(p.size("pairs")):
        for i in range(2):
            out.at(pair, i).store(draw(), LANES)
    return p


class Batches:
    """The `Randomness` for `count` draws of a distribution at once."""

    def __init__(self, seed: int, count: int) -> None:
        self.seed, self.count, self.drawn = seed, count, 0

    def _next(self, kind: str) -> np.ndarray:
        out = np.empty((-(-self.count // (2 * LANES)), 2, LANES))
        jit.checked(_filling(kind)(out, self.seed, self.drawn))
        self.drawn += 1
        return out.ravel()[: self.count]

    def normal(self) -> np.ndarray:
        return self._next("normal")

    def uniform(self) -> np.ndarray:
        return self._next("uniform")
