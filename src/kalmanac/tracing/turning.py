"""A reading that turns with an angle of the state is an angle, though the sensor returns it as a bare number."""

import copy
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..model.manifold import Circle, Manifold
from ..model.space import Space, layout


@dataclass(frozen=True)
class PartCircle(Circle):
    """An array of which only some components are angles."""

    turning: tuple[bool, ...] = ()

    def canonical(self, x: np.ndarray) -> np.ndarray:
        return self._where_turning(super().canonical(x), x)

    def unwind(self, step: np.ndarray, hint: np.ndarray) -> np.ndarray:
        return self._where_turning(super().unwind(step, hint), step)

    def _where_turning(self, wrapped: np.ndarray, plain: np.ndarray) -> np.ndarray:
        return np.array(
            [a if turns else b for turns, a, b in zip(self.turning, wrapped, plain, strict=True)], plain.dtype
        )


def reading_space(sensor: Any, state: Space, point: np.ndarray, arguments: dict[str, Any]) -> Space | None:
    """The space of a sensor's readings, if a whole turn of the state's angles shows undeclared angles in it."""
    angles = [i for f in state.fields if isinstance(f.manifold, Circle) for i in range(state.size)[f.coordinates]]
    if not angles:
        return None
    point = state.beside(point)
    try:
        with np.errstate(all="ignore"):
            base = sensor(state.present(point), **arguments)
            turned = [point + 2 * math.pi * (np.arange(state.size) == i) for i in angles]
            changes = np.array([sensor(state.present(x), **arguments).centre - base.centre for x in turned])
    except Exception:  # tracing will say what is wrong
        return None
    turning, manifolds = np.count_nonzero(abs(abs(changes) - 2 * math.pi) < 1e-9, axis=0) > 0, []
    for _, manifold, coordinates, _ in base.space.fields:
        if type(manifold) is Manifold and (own := turning[coordinates]).any():
            shape = manifold.size, manifold.scalar
            manifold = Circle(*shape) if own.all() else PartCircle(*shape, tuple(own.tolist()))
        manifolds.append(manifold)
    return None if tuple(manifolds) == base.space.manifolds else layout(base.space.form, tuple(manifolds))


class InSpace:
    """A sensor whose distributions are taken to be over another space."""

    def __init__(self, sensor: Any, space: Space) -> None:
        self.func, self.space = sensor, space

    def __call__(self, state: Any, **arguments: Any) -> Any:
        result = copy.copy(self.func(state, **arguments))
        result.space = self.space
        return result
