"""A pool of constants that reads the functions whose numbers it gathers."""

import numpy as np

from ..model.model import ModelFunction
from ..model.space import Space
from .constants import ConstantPool
from .expression import Examples, Expression, Reader
from .function import TracedFunction


class Tracer(ConstantPool):
    """Reads functions of one state. `point` is a plausible state at which to try them."""

    def __init__(self, space: Space, point: np.ndarray) -> None:
        super().__init__()
        self.space, self.point = space, point

    def trace(
        self, function: ModelFunction | TracedFunction, name: str, examples: Examples, reader: Reader
    ) -> Expression:
        if not isinstance(function, TracedFunction):
            moves = getattr(reader, "state", None) is not None
            function = TracedFunction(function, name, self.space, self.point, examples, moves)
        return self.add(function.read(reader))
