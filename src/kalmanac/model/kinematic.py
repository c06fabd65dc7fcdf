"""Motions in which white noise drives a position, a velocity or an acceleration. Each is exact for any time step."""

from typing import Any, NamedTuple

import numpy as np

from ..compiler.graph import Value
from ..errors import ModelError
from .gaussian import Gaussian
from .model import Signature
from .space import flatten, numbers
from .spread import Spread, SpreadLike, per_component, spread_of


class RandomWalk:
    """A state that drifts. `diffusion` is variance per unit time: a number, one per component, or a matrix.

    >>> km.RandomWalk(diffusion=2)(5.0, dt=8)
    Gaussian(5, std=4)
    """

    signature, lifted = Signature(("dt",)), ("diffusion", "correlated")

    def __init__(self, *, diffusion: SpreadLike) -> None:
        self.diffusion = flatten(diffusion)[1] if hasattr(diffusion, "_fields") else numbers(diffusion, "diffusion")
        self.correlated = spread_of(len(self.diffusion), cov=diffusion) if self.diffusion.ndim == 2 else None
        self._spread(len(self.diffusion) if self.diffusion.ndim else 1)

    def _spread(self, dims: int) -> Spread:
        if self.correlated is None:
            return Spread(per_component(self.diffusion, dims, "diffusion"))
        return self.correlated if len(self.diffusion) == dims else spread_of(dims, cov=self.diffusion)

    def __call__(self, state: object, dt: float) -> Gaussian:
        space, centre = flatten(state)
        weights, columns, matrix = self._spread(space.dims)
        return Gaussian.of(
            space, centre, Spread(weights * dt, columns) if matrix is None else Spread(None, None, matrix * dt)
        )

    def __repr__(self) -> str:
        return f"RandomWalk(diffusion={self.diffusion.tolist()})"


class _Kinematic:
    """Along each axis, the noise's covariance is U diag(d) Uᵀ in closed form, so it needs no factoring."""

    State: Any
    signature = Signature(("dt",))

    def __init__(self, dims: int = 1, *, diffusion: SpreadLike) -> None:
        if not isinstance(dims, int | np.integer) or dims < 1:
            raise ModelError(f"dims is the number of axes, such as 2, not {dims!r}")
        self.dims, self.diffusion = int(dims), per_component(diffusion, dims, "diffusion")

    def _axis(self, dt: Value, *state: Value) -> tuple[list[Value], list[Value], list[Value]]:
        """The next state, d for unit diffusion, and the entries of U above its diagonal, column by column."""
        raise NotImplementedError

    def __call__(self, state: object, dt: float) -> Gaussian:
        (space, x), dims, order = flatten(state), self.dims, len(self.State._fields)
        if space.size != order * dims or space.dims != space.size:
            raise ModelError(
                f"{self!r} moves a state of {order * dims} numbers: give the prior's mean as motion.State(...)"
            )
        dtype = float if isinstance(dt, int | float) and x.dtype == self.diffusion.dtype == float else object
        mean, weights, columns = (
            np.empty(space.size, dtype),
            np.empty(space.size, dtype),
            np.eye(space.size, dtype=dtype),
        )
        for axis, diffusion in enumerate(self.diffusion.tolist()):
            moved, unit, above = self._axis(dt, *x[axis::dims])
            for j in range(order):
                mean[j * dims + axis], weights[j * dims + axis] = moved[j], unit[j] * diffusion
                for i in range(j):
                    columns[j * dims + axis, i * dims + axis] = above.pop(0)
        return Gaussian.of(space, mean, Spread(weights, columns))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.dims}, diffusion={self.diffusion.tolist()})"


class ConstantVelocity(_Kinematic):
    """Position and velocity along `dims` axes. `diffusion` is the velocity's variance per unit time, such as m²/s³.

    >>> motion = km.ConstantVelocity(2, diffusion=0.5)
    >>> motion(motion.State(position=[0, 0], velocity=[1, 2]), dt=3)["position"].mean
    array([3., 6.])
    """

    lifted = ("diffusion",)

    class State(NamedTuple):
        position: Any
        velocity: Any

    def _axis(self, dt: Value, *state: Value) -> tuple[list[Value], list[Value], list[Value]]:
        position, velocity = state
        return [position + velocity * dt, velocity], [dt * dt * dt * (1 / 12), dt], [dt * 0.5]


class ConstantAcceleration(_Kinematic):
    """Position, velocity and acceleration along `dims` axes. `diffusion` is the last's variance per unit time.

    >>> motion = km.ConstantAcceleration(1, diffusion=0.5)
    >>> motion(motion.State(position=[0], velocity=[0], acceleration=[2]), dt=3)["position"].mean
    array([9.])
    """

    lifted = ("diffusion",)

    class State(NamedTuple):
        position: Any
        velocity: Any
        acceleration: Any

    def _axis(self, dt: Value, *state: Value) -> tuple[list[Value], list[Value], list[Value]]:
        (position, velocity, acceleration), half = state, dt * 0.5
        moved = [position + (velocity + acceleration * half) * dt, velocity + acceleration * dt, acceleration]
        return moved, [dt**5 * (1 / 720), dt**3 * (1 / 12), dt], [half, dt * dt * (1 / 6), half]
