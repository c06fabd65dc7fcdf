"""The ensemble's state: one flat vector, which compiled code and NumPy read by the same names."""

from typing import NamedTuple

from ...compiler.graph import INT, Value, convert
from ..sampling.fragment import Array, part

HEADER = 4  # single numbers, ahead of the members
LOGLIK = 0  # its place among them
SEEDS = 1 << 52  # a float holds twice as many whole numbers, so a seed below this has room to count up
UNKNOWN = -1.0


class EnsembleState(NamedTuple):
    """Each single number is a vector of one."""

    vector: Value
    loglik: Value
    seed: Value  # of the next step
    is_informed: Value  # whether a reading has come since the last move
    is_ring: Value  # whether localisation joins the ends of the state. It is `UNKNOWN` until the motion has run
    members: Value  # (N, size)

    def next_seed(self) -> Value:
        self.seed[0] = (seed := self.seed[0]) + 1
        return convert(seed, INT)


def state_in(vector: Array, count: int, size: int) -> EnsembleState:
    return EnsembleState(vector, *[part(vector, i, 1) for i in range(HEADER)], part(vector, HEADER, count, size))  # type: ignore[call-arg]
