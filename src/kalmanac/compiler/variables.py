"""Arrays of a program's variables."""

from typing import Any

import numpy as np

from .bundles import bundle, stretches
from .graph import lane
from .program import Program


class Variables:
    """A vector whose every entry is a variable, or in a long one a lane of a variable.

    `width` is that of each entry, if it is not the program's.
    """

    def __init__(self, program: Program, values: Any, width: int = 0) -> None:
        values = list(values)
        self.program, self.parts = program, stretches(program.graph, values) if width <= 1 else []
        widths = [part.stop - part.start for part in self.parts] or [width] * len(values)
        self.variables = list(map(program.variable, self._bundled(values), widths))

    def _bundled(self, values: Any) -> Any:
        return [bundle(self.program.graph, values[part]) for part in self.parts] or values

    @property
    def value(self) -> np.ndarray:
        if self.parts:
            return np.array([lane(each.value, i) for each in self.variables for i in range(each.width)], object)
        return np.array([variable.value for variable in self.variables], object)

    @value.setter
    def value(self, values: Any) -> None:
        for variable, x in zip(self.variables, self._bundled(list(values)), strict=True):
            if self.program.known.get(variable) is not x:
                variable.value = x


class Held:
    """An array whose `varying` entries are variables."""

    def __init__(self, program: Program, start: np.ndarray, varying: np.ndarray, width: int = 0) -> None:
        self.start, self.varying, self.vector = start, varying, Variables(program, start[varying], width)

    @property
    def value(self) -> np.ndarray:
        array = self.start.astype(object)
        array[self.varying] = self.vector.value
        return array

    @value.setter
    def value(self, array: np.ndarray) -> None:
        self.vector.value = array[self.varying]
