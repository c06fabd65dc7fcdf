"""A motion that crosses a row in substeps, read as one of them."""

from __future__ import annotations

from typing import Any, ClassVar

import numpy as np

from ..model.flow import Flow, Flowing
from ..model.space import Space
from .expression import FLOW, Arrays, Reader, Take


class FlowOf:
    """A motion as the function that gives its flow."""

    def __init__(self, motion: Flowing) -> None:
        self.motion = motion

    def __call__(self, state: Any, /, **arguments: Any) -> Flow:
        return self.motion.flow(state, **arguments)

    def rebound(self, rebind: Any) -> FlowOf:
        return FlowOf(rebind(self.motion))


class Substep(Reader):
    """Reads a flow's change, its noise and its choice of length, as functions of the extras in `FLOW`."""

    probes: ClassVar = dict.fromkeys(FLOW, 0.01)

    def __call__(self, result: Any, take: Take, general: bool) -> tuple[Space, Arrays]:
        at = result.start, *map(take, FLOW)
        longest, linear = np.array([result.longest(*at)]), np.array([float(result.linear)])
        return result.space, (result.change(*at), *result.noise, longest, linear)

    def comparable(self, arrays: Arrays) -> np.ndarray:
        return super().comparable(arrays[:3])  # a length comes from an error, which is mostly rounding
