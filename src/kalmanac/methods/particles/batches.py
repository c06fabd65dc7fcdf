"""Batches of random numbers from the compiled generator, which gives normal ones several times as fast as NumPy."""

import numpy as np

from ...compiler import jit
from ...compiler.cache import kernel
from ...compiler.graph import INT
from ...compiler.program import Program
from ...compiler.random import Generator
from .state import WIDTH


@kernel
def _filling(kind: str) -> Program:
    p = Program(WIDTH)
    out = p.array("out", ("pairs", 2, WIDTH), writable=True)  # normal numbers come two at a time
    draw = getattr(Generator(p, p.number(INT), p.number(INT)), kind)
    for pair in p.loop(p.size("pairs")):
        for i in range(2):
            out.at(pair, i).store(draw(), WIDTH)
    return p


class Batches:
    """The `Randomness` for `count` draws of a distribution at once. It makes `together` batches in each call."""

    def __init__(self, seed: int, count: int, together: int = 1) -> None:
        self.seed, self.count, self.together = seed, count, together
        self.calls = 0
        self.ready: dict[str, list[np.ndarray]] = {"normal": [], "uniform": []}

    def _next(self, kind: str) -> np.ndarray:
        if not self.ready[kind]:
            out = np.empty((self.together * -(-self.count // (2 * WIDTH)), 2, WIDTH))
            jit.checked(_filling(kind)(out, self.seed, self.calls))
            self.calls += 1
            batches = out.reshape(self.together, -1)
            self.ready[kind] = [batches[i, : self.count] for i in range(self.together)]
        return self.ready[kind].pop()

    def normal(self) -> np.ndarray:
        return self._next("normal")

    def uniform(self) -> np.ndarray:
        return self._next("uniform")
