"""A search inside a program, by steps that are halved until they pay."""

import numpy as np

from ...compiler.graph import Value, select
from ...compiler.program import Program
from ...compiler.variables import Variables
from ...linalg.workspace import choose

MOST_TRIALS = 300


class Descent:
    """From zero. `place` is the best so far, `stride` the full step from there, and `length` the share to try next."""

    def __init__(self, program: Program, size: int) -> None:
        self.place, self.stride = (Variables(program, [0.0] * size) for _ in range(2))
        self.length = program.variable(1.0)

    def trial(self) -> np.ndarray:
        return self.place.value + self.length.value * self.stride.value

    def advance(self, pays: Value, trial: np.ndarray, onward: np.ndarray) -> None:
        """Go to the trial if it pays, with `onward` as the next stride. Otherwise halve the step."""
        self.place.value = choose(pays, trial, self.place.value)
        self.stride.value = choose(pays, onward, self.stride.value)
        self.length.value = select(pays, 1.0, self.length.value / 2)
