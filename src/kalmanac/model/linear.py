"""A linear motion or sensor, given by matrices."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..compiler.arrays import matmul
from ..errors import ModelError
from .gaussian import Gaussian
from .model import Signature
from .space import flatten, numbers
from .spread import SpreadLike, spread_of


def _matrix(value: object, name: str, rows: int | None = None) -> np.ndarray:
    matrix = numbers(value, name)
    matrix = matrix.reshape(1, 1) if matrix.ndim == 0 else matrix
    if matrix.ndim != 2 or not matrix.size or rows not in (None, len(matrix)):
        wanted = f"a matrix with {rows} rows" if rows else "a matrix; a single row is [[...]]"
        raise ModelError(f"{name} has shape {matrix.shape}: give {wanted}")
    if matrix.dtype == float and np.count_nonzero(np.isfinite(matrix)) < matrix.size:
        raise ModelError(f"{name} must be finite")
    matrix.flags.writeable = False
    return matrix


class Linear:
    """`matrix @ x + control @ u + offset` plus Gaussian noise, as a motion or a sensor. `u` is the input named "u".

    >>> motion = km.Linear([[1, 1], [0, 1]], var=[0.1, 0.01])
    """

    lifted = ("matrix", "spread", "control", "offset")

    def __init__(
        self,
        matrix: ArrayLike,
        *,
        std: SpreadLike | None = None,
        var: SpreadLike | None = None,
        cov: SpreadLike | None = None,
        factor: SpreadLike | None = None,
        control: ArrayLike | None = None,
        offset: ArrayLike | None = None,
    ) -> None:
        self.matrix = _matrix(matrix, "Linear's matrix")
        rows = len(self.matrix)
        self.spread = spread_of(rows, std, var, cov, factor)
        self.control = None if control is None else _matrix(control, "control", rows)
        self.offset = np.zeros(rows) if offset is None else flatten(offset)[1]
        if len(self.offset) not in (1, rows):
            raise ModelError(f"offset has {len(self.offset)} numbers: give one or {rows}")
        self.offset = self.offset if len(self.offset) == rows else self.offset.repeat(rows)
        self.signature = Signature(() if control is None else ("u",))

    def __call__(self, state: object, u: Any = None) -> Gaussian:
        space, x = flatten(state)
        rest = self.without_state(x, u)
        mean = _product(self.matrix, x, rest.centre)
        return Gaussian.of(*flatten(mean[0] if space.scalar and len(mean) == 1 else mean), self.spread)

    def without_state(self, state: object, u: ArrayLike | None = None) -> Gaussian:
        """All but `matrix @ state`. A large matrix is applied in a loop, and only this part is traced."""
        size = flatten(state)[0].size
        if size != self.matrix.shape[1]:
            raise ModelError(f"Linear's matrix has shape {self.matrix.shape}, but the state has {size} numbers")
        mean = self.offset
        if self.control is not None:
            u = flatten(u)[1]
            if len(u) != self.control.shape[1]:
                raise ModelError(f"control has shape {self.control.shape}, but the input u has {len(u)} numbers")
            mean = _product(self.control, u, mean)
        return Gaussian.of(*flatten(mean), self.spread)

    def __repr__(self) -> str:
        return f"Linear({len(self.matrix)} × {self.matrix.shape[1]})"


def _product(matrix: np.ndarray, x: np.ndarray, start: np.ndarray) -> np.ndarray:
    return (matrix @ x if x.dtype == matrix.dtype == float else matmul(matrix, x)) + start
