"""A model as the Gaussian methods read it: means, noises and constraints, with the numbers apart from the structure."""

from __future__ import annotations

from functools import cache
from typing import Any

import numpy as np

from ...compiler.graph import ancestors, is_zero
from ...model.gaussian import Gaussian
from ...model.model import Model, title
from ...model.switching import Switching
from ...tracing.expression import Examples, Expression, Table
from ...tracing.readers import Moments, Values, require_gaussian
from ...tracing.tracer import Tracer
from .state import Layout


def may_be_exact(sensor: Expression) -> bool:
    """Whether a sensor's noise could vanish, so that a slope left by rounding would pass for perfect information."""
    _, weights, columns, *_ = sensor.arrays
    if weights is None or len(weights) < sensor.space.dims or any(map(is_zero, weights)):
        return True
    return any(
        node.op == "symbol" for node in ancestors([*weights, *(columns.flat if type(columns) is np.ndarray else ())])
    )


@cache
def gate_limits(gate: float, most: int) -> np.ndarray:
    """The chi-square quantile for readings of 1 to `most` components."""
    from scipy.special import gammaincinv

    return 2 * gammaincinv(np.arange(1, most + 1) / 2, gate)


class Recipe:
    """The functions that one program needs. `motion` is the arguments' examples, or None to leave the motion out."""

    def __init__(
        self,
        model: Model,
        method: Any,
        gate: float | None,
        motion: Examples | None,
        sensors: dict[str | None, Examples],
    ) -> None:
        require_gaussian(model.prior, "prior")
        method.require_size(model.prior.space.dims)
        self.method, self.space, self.names = method, model.prior.space, list(model.sensors)
        self.layout = Layout.of(model)
        self.tracer = tracer = Tracer(self.space, model.prior.centre)
        self.motion: Expression | None = None
        self.motions: list[Expression] = []  # the modes of a Switching, for which `motion` only declares the arguments
        if isinstance(model.motion, Switching) and motion is not None:
            self.motion = tracer.trace(lambda state, **_: Gaussian(state, var=0), "motion", motion, Moments(self.space))
            for i, (mode, asked) in enumerate(zip(model.motion.motions, model.motion.signatures, strict=True)):
                own = {name: x for name, x in motion.items() if name in asked.names}
                self.motions.append(tracer.trace(mode, f"motion {i}", own, Moments(self.space)))
            self.transition = tracer.table(model.motion.transition)
        elif model.motion is not None and motion is not None:
            self.motion = tracer.trace(model.motion, "motion", motion, Moments(self.space))
        self.sensors = {
            name: tracer.trace(model.sensors[name], title(name), x, Moments()) for name, x in sensors.items()
        }
        self.gate: Table | None = None
        if gate is not None and sensors:
            self.gate = tracer.table(gate_limits(gate, max(each.space.dims for each in self.sensors.values())))
        self.constraints: list[tuple[Expression, Table, tuple[tuple[bool, bool, bool], ...]]] = []
        for i, constraint in enumerate(model.constraints):
            traced = tracer.trace(constraint.function, f"constraint {i}", {}, Values())
            lower, upper = constraint.bounds(traced.space.size)
            sides = tuple(zip(*(x.tolist() for x in (lower > -np.inf, upper < np.inf, lower == upper)), strict=True))
            self.constraints.append((traced, tracer.table(np.concatenate([lower, upper])), sides))
        self.functions, self.constants = tracer.functions, tracer.constants()
        self.opaque = tracer.opaque

    @property
    def key(self) -> tuple[Any, ...]:
        """Equal for recipes that compile to the same code."""
        places, sides = map(self.names.index, self.sensors), [each[2] for each in self.constraints]
        return (
            self.method,
            self.space.key,
            self.tracer.key,
            self.layout.size,
            self.layout.modes,
            self.motion is None,
            self.gate,
            *places,
            *sides,
        )

    @property
    def large(self) -> bool:
        """Whether a function has a matrix that is too big to unroll."""
        if self.space.dims > 8 and any(each.flows for each in self.functions):
            return True
        return any(each.matrix or Table in map(type, each.arrays) for each in self.functions)
