"""Arrays inside the kernels that run at the IMU's full rate."""

from collections.abc import Iterable

import numpy as np

from ...compiler.graph import Value, select
from ...compiler.program import Program


class Register:
    """A vector that a kernel carries from row to row. It starts at zero."""

    def __init__(self, p: Program, size: int) -> None:
        self._variables = [p.variable(0.0) for _ in range(size)]

    @property
    def value(self) -> np.ndarray:
        return np.array([variable.value for variable in self._variables], object)

    @value.setter
    def value(self, values: Iterable[Value]) -> None:
        for variable, value in zip(self._variables, values, strict=True):
            variable.value = value


def choose(condition: Value, these: Iterable[Value], those: Iterable[Value]) -> np.ndarray:
    return np.array([select(condition, a, b) for a, b in zip(these, those, strict=True)], object)
