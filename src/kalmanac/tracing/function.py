"""A user's function, read once. All that a method needs of it comes from that reading."""

from __future__ import annotations

import numpy as np

from ..model.model import Model, ModelFunction, title
from ..model.space import Space
from ..model.switching import Switching
from .expression import Examples, Expression, Reader
from .readers import Density, Draws, Moments, Moves, Values
from .tracer import Tracer


class TracedFunction:
    """`point` is a plausible state at which to try it. A motion must return the space that it takes."""

    def __init__(
        self, function: ModelFunction, role: str, domain: Space, point: np.ndarray, examples: Examples, moves: bool
    ) -> None:
        self.function, self.role, self.domain, self.point, self.examples = function, role, domain, point, examples
        self.returns = domain if moves else None
        self._read: dict[object, Expression] = {}

    def read(self, reader: Reader) -> Expression:
        """What a method wants of the result, as expressions in the state and the arguments."""
        key = type(reader), *vars(reader).values()
        if key not in self._read:
            self._read[key] = Tracer(self.domain, self.point).trace(self.function, self.role, self.examples, reader)
        return self._read[key]

    def moments(self) -> Expression:
        """The mean and the noise."""
        return self.read(Moments(self.returns))

    def draw(self) -> Expression:
        """One sample."""
        return self.read(Moves(self.returns) if self.returns else Draws())

    def density(self) -> Expression:
        """The log density at a given point."""
        return self.read(Density(self.returns))

    def value(self) -> Expression:
        """The plain numbers that a constraint's function returns."""
        return self.read(Values())


class TracedModel:
    """A model's functions, each read when the shapes of its arguments are first known. A result keeps its own."""

    def __init__(self, model: Model) -> None:
        self.model, self.space, self.point = model, model.prior.space, model.prior.typical()
        self._functions: dict[tuple[object, ...], TracedFunction] = {}

    def _function(self, function: ModelFunction, role: str, examples: Examples, moves: bool = False) -> TracedFunction:
        key = role, *[(name, x.shape[2:]) for name, x in examples.items()]
        if (found := self._functions.get(key)) is None:
            found = self._functions[key] = TracedFunction(function, role, self.space, self.point, examples, moves)
        return found

    def motions(self, examples: Examples) -> list[TracedFunction]:
        """The motion, or each mode of a `Switching` one."""
        motion = self.model.motion
        if not isinstance(motion, Switching):
            return [] if motion is None else [self._function(motion, "motion", examples, moves=True)]
        own = [{name: x for name, x in examples.items() if name in asked.names} for asked in motion.signatures]
        return [self._function(mode, f"motion {i}", own[i], moves=True) for i, mode in enumerate(motion.motions)]

    def sensor(self, name: str | None, examples: Examples) -> TracedFunction:
        return self._function(self.model.sensors[name], title(name), examples)

    def constraints(self) -> list[TracedFunction]:
        return [self._function(each.function, f"constraint {i}", {}) for i, each in enumerate(self.model.constraints)]
