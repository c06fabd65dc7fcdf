"""A motion that crosses a row in substeps, read as the equation that they follow."""

from __future__ import annotations

from typing import Any, ClassVar

import numpy as np

from ..compiler.graph import select
from ..compiler.rebind import Rebinder
from ..model.flow import Flowing
from ..model.runge_kutta import Flow
from ..model.space import Space
from .expression import ELAPSED, Arrays, Expression, Reader, Take


class FlowOf:
    """A motion as the function that gives its flow."""

    def __init__(self, motion: Flowing) -> None:
        self.motion = motion

    def __call__(self, state: Any, /, **arguments: Any) -> Flow:
        return self.motion.flow(state, **arguments)

    def rebound(self, rebind: Rebinder) -> FlowOf:
        return FlowOf(rebind(self.motion))


class Substep(Reader):
    """Reads a flow's rates, its noise, its switches, whether it is linear and its `longest_share`."""

    probes: ClassVar = {ELAPSED: 0.01}

    def __call__(self, result: Flow, take: Take, general: bool) -> tuple[Space, Arrays]:
        x, elapsed = result.start, take(ELAPSED)
        rates = result.rates(np.array([x], result.dtype), elapsed)[0]
        switches = np.array([select(test, 1.0, 0.0) for test in result.switches(x, elapsed)])
        return result.space, (rates, *result.noise, switches, np.array([float(result.linear), result.longest_share]))

    def comparable(self, arrays: Arrays) -> np.ndarray:
        return super().comparable(arrays[:3])  # the rest is known only from a graph


def is_linear_flow(motion: Expression) -> bool:
    return motion.flows and motion.arrays[-1][0] == 1
