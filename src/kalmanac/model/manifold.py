"""The kinds of field that a state or a reading can have. Filters touch them only through `plus` and `minus`.

Every method takes arrays whose first axis is the components. They may hold numbers or symbols, and for numbers further
axes are a batch.
"""

import math
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from ..compiler.graph import Node, Value, call, select


@dataclass(frozen=True)
class Manifold:
    """Plain numbers: one, or an array of `size`. An error has `dims` components."""

    size: int = 1
    scalar: bool = True
    flat: ClassVar[bool] = True  # whether a small step is the same in coordinates and in errors

    @property
    def dims(self) -> int:
        return self.size

    def plus(self, x: np.ndarray, step: np.ndarray) -> np.ndarray:
        return x + step

    def minus(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """The step from b to a."""
        return a - b

    def canonical(self, x: np.ndarray) -> np.ndarray:
        """The coordinates in which a point is reported."""
        return x

    def unwind(self, step: np.ndarray, hint: np.ndarray) -> np.ndarray:
        """Of the steps that end where `step` does, the one nearest to `hint`."""
        return step

    def push(self, x: np.ndarray) -> Any:
        """Unless `flat`: the derivative of `plus` at a zero step, (size, dims)."""
        raise NotImplementedError

    def pull(self, x: np.ndarray) -> Any:
        """Unless `flat`: the derivative of `minus(·, x)` at x, (dims, size)."""
        raise NotImplementedError

    def invalid(self, x: np.ndarray) -> tuple[tuple[int, ...], str] | None:
        """The index in a batch of the first coordinates that are no point at all, and why."""
        return None

    def present(self, x: np.ndarray) -> Any:
        """What a model function sees."""
        return x[0] if self.scalar else x

    def labels(self, name: str, errors: bool = False) -> list[str]:
        return [name] if self.scalar else [f"{name}_{i}" for i in range(self.size)]


def whole_turns(angle: Value) -> Value:
    """The nearest multiple of 2π."""
    return 2 * math.pi * call("rint", angle * (0.5 / math.pi))


def wrap(angle: Value) -> Value:
    """The same direction in [-π, π)."""
    inside = angle - whole_turns(angle)
    return select(abs(inside) >= math.pi, -math.pi, inside)


@dataclass(frozen=True)
class Circle(Manifold):
    def minus(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return self.canonical(a - b)

    def canonical(self, x: np.ndarray) -> np.ndarray:
        return np.array([wrap(angle) for angle in x], x.dtype)

    def unwind(self, step: np.ndarray, hint: np.ndarray) -> np.ndarray:
        return step + np.array([whole_turns(angle) for angle in hint - step], step.dtype)


class Angle(float):
    """Radians. Annotate a field with it, or wrap a lone mean in it, and every method honours the turn at ±π.

    >>> compass = km.Model(km.Gaussian(km.Angle(3.0), std=0.1), None, lambda heading: km.Gaussian(heading, std=0.1))
    >>> km.filter(compass, [-3.1]).mean.round(2)  # halfway, the short way round
    array([3.09])
    """

    manifold: ClassVar[Manifold] = Circle()

    def __new__(cls, radians: Any = 0.0) -> Any:
        return _SymbolicAngle([radians]) if type(radians) is Node else super().__new__(cls, radians)


class _SymbolicAngle:
    manifold = Circle()

    def __init__(self, coordinates: list[Node]) -> None:
        self.coordinates = coordinates
