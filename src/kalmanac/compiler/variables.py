"""Arrays of a program's variables."""

from typing import Any

import numpy as np

from .program import Program


class Variables:
    """A vector whose every entry is a variable."""

    def __init__(self, program: Program, values: Any) -> None:
        self.variables = [program.variable(x) for x in values]

    @property
    def value(self) -> np.ndarray:
        return np.array([variable.value for variable in self.variables], object)

    @value.setter
    def value(self, values: Any) -> None:
        for variable, x in zip(self.variables, values, strict=True):
            variable.value = x


class Held:
    """An array whose `varying` entries are variables."""

    def __init__(self, program: Program, start: np.ndarray, varying: np.ndarray) -> None:
        self.start, self.varying, self.vector = start, varying, Variables(program, start[varying])

    @property
    def value(self) -> np.ndarray:
        array = self.start.astype(object)
        array[self.varying] = self.vector.value
        return array

    @value.setter
    def value(self, array: np.ndarray) -> None:
        self.vector.value = array[self.varying]
