"""Motions along arcs in the plane. The mean is exact for any time step, and so is the noise to first order."""

import math
from typing import Any, NamedTuple

import numpy as np

from ..compiler.graph import Value, call, select
from ..errors import ModelError
from .gaussian import Gaussian
from .manifold import Angle
from .model import Signature
from .space import Space, flatten, numbers
from .spread import SpreadLike, per_component, spread_of


def _stumpff(angle: Value) -> list[Value]:
    """Stumpff's c₀ to c₇: cos a, sin a / a, (1 − cos a) / a², and so on. Near zero, series avoid the division."""
    square, small = angle * angle, abs(angle) < 2
    safe = select(small, 2.0, angle)
    far, inverse = [call("cos", safe), call("sin", safe) / safe], 1 / (safe * safe)
    for k in range(6):
        far.append((1 / math.factorial(k) - far[k]) * inverse)
    near: list[Value] = [0.0] * 26
    for k in reversed(range(24)):
        near[k] = 1 / math.factorial(k) - square * near[k + 2]
    return [select(small, a, b) for a, b in zip(near, far, strict=False)]


class _Arc:
    """A step at a steady turn rate. With Cₖ(u) = uᵏ cₖ(turn · u), `c[k]` is Cₖ(dt) and `cjk` is ∫ Cⱼ Cₖ du.

    A shock u before the step's end moves the end by a sum of Cₖ(u), so these integrals make up the covariance.
    """

    def __init__(self, heading: Value, turn: Value, dt: Value) -> None:
        unit, twice = _stumpff(turn * dt), _stumpff(2 * turn * dt)
        self.c = c = [dt**k * each for k, each in enumerate(unit)]
        self.c01, self.c12, self.c23 = (0.5 * c[k] * c[k] for k in (1, 2, 3))
        self.c11 = 2 * dt**3 * twice[3]
        self.c22 = dt**5 * (8 * twice[5] - 2 * unit[5])
        self.c33 = dt**7 * (32 * twice[7] - 2 * (unit[6] - unit[7]))
        self.turn, self.heading = turn, heading + turn * dt
        self.cos, self.sin = call("cos", self.heading), call("sin", self.heading)

    def _to_world(self, ahead: Value, left: Value) -> tuple[Value, Value]:
        return self.cos * ahead - self.sin * left, self.sin * ahead + self.cos * left

    def end(self, x: Value, y: Value, speed: Value) -> list[Value]:
        east, north = self._to_world(speed * self.c[1], -speed * self.turn * self.c[2])
        return [x + east, y + north]

    def gaussian(self, space: Space, mean: list[Value], lower: list[list[Value]]) -> Gaussian:
        """`lower` is the covariance's lower triangle, with the position's error ahead and to the left at the end."""
        n = len(mean)
        cov = np.array([[lower[max(i, j)][min(i, j)] for j in range(n)] for i in range(n)], object)
        cov[0], cov[1] = self._to_world(cov[0], cov[1])
        cov[:, 0], cov[:, 1] = self._to_world(cov[:, 0], cov[:, 1])
        cov[0, 1] = cov[1, 0]
        return Gaussian.of(space, numbers(mean, "the state"), spread_of(n, cov=cov))


class _Planar:
    State: Any
    diffusion: np.ndarray

    def _read(self, state: object) -> tuple[Space, np.ndarray]:
        (space, x), ours = flatten(state), self.State._fields
        theirs = space.form._fields if space.form else ()
        misplaced = any(name in ours and name != mine for name, mine in zip(theirs, ours, strict=False))
        if space.size != len(ours) or space.dims != len(ours) or (misplaced and len(theirs) == len(ours)):
            raise ModelError(
                f"{self!r} moves {', '.join(ours)}, in that order: give the prior's mean as motion.State(...)"
            )
        return space, x

    def __repr__(self) -> str:
        return f"{type(self).__name__}(diffusion={self.diffusion.tolist()})"


class ConstantTurn(_Planar):
    """A vehicle that holds its speed and its turn rate, which may be zero.

    `diffusion` is the variance per unit time of (speed, turn), such as m²/s³ and rad²/s³.

    >>> motion = km.ConstantTurn(diffusion=[0.5, 0.05])
    >>> quarter_turn = motion(motion.State(x=0, y=0, speed=10, heading=0, turn=1), dt=np.pi / 2)
    >>> round(float(quarter_turn["y"].mean), 6)
    10.0
    """

    class State(NamedTuple):
        x: float
        y: float
        speed: float
        heading: Angle
        turn: float

    signature, lifted = Signature(("dt",)), ("diffusion",)

    def __init__(self, *, diffusion: SpreadLike) -> None:
        self.diffusion = per_component(diffusion, 2, "the diffusion of (speed, turn)")

    def __call__(self, state: object, dt: float) -> Gaussian:
        space, (x, y, speed, heading, turn) = self._read(state)
        arc, (surge, twist) = _Arc(heading, turn, dt), self.diffusion.tolist()
        c, swing = arc.c, twist * speed
        # A shock to the speed moves the end by (C₁, −turn C₂), and one to the turn by speed (turn C₃, C₂).
        lower = [
            [surge * arc.c11 + swing * speed * turn * turn * arc.c33],
            [
                turn * (swing * speed * arc.c23 - surge * arc.c12),
                surge * turn * turn * arc.c22 + swing * speed * arc.c22,
            ],
            [surge * c[2], -surge * turn * c[3], surge * dt],
            [swing * turn * (dt * c[4] - c[5]), swing * (dt * c[3] - c[4]), 0.0, twist * dt**3 / 3],
            [swing * turn * c[4], swing * c[3], 0.0, twist * dt * dt / 2, twist * dt],
        ]
        return arc.gaussian(space, [*arc.end(x, y, speed), speed, arc.heading, turn], lower)


class Odometry(_Planar):
    """A vehicle driven by the inputs `speed` and `turn` (radians per unit time, anticlockwise).

    `diffusion` is the variance per unit time of (distance ahead, slip sideways, heading), such as m²/s and rad²/s.

    >>> motion = km.Odometry(diffusion=[0.01, 0.001, 0.001])
    >>> motion(motion.State(x=0, y=0, heading=0), dt=4, speed=2, turn=0)["x"]
    Gaussian(8, std=0.2)
    """

    class State(NamedTuple):
        x: float
        y: float
        heading: Angle

    signature, lifted = Signature(("dt", "speed", "turn")), ("diffusion",)

    def __init__(self, *, diffusion: SpreadLike) -> None:
        self.diffusion = per_component(diffusion, 3, "the diffusion of (ahead, sideways, heading)")

    def __call__(self, state: object, dt: float, speed: float, turn: float) -> Gaussian:
        if np.ndim(speed) or np.ndim(turn):
            raise ModelError("Odometry takes one speed and one turn for each row: give each input the shape (T,)")
        space, (x, y, heading) = self._read(state)
        arc, (ahead, sideways, veer) = _Arc(heading, turn, dt), self.diffusion.tolist()
        across, swing = turn * turn * arc.c11, veer * speed
        # Shocks move the end by (C₀, −turn C₁) if ahead, (turn C₁, C₀) if sideways, speed (turn C₂, C₁) if in heading.
        lower = [
            [ahead * (dt - across) + sideways * across + swing * speed * turn * turn * arc.c22],
            [
                turn * ((sideways - ahead) * arc.c01 + swing * speed * arc.c12),
                ahead * across + sideways * (dt - across) + swing * speed * arc.c11,
            ],
            [swing * turn * arc.c[3], swing * arc.c[2], veer * dt],
        ]
        return arc.gaussian(space, [*arc.end(x, y, speed), arc.heading], lower)
