"""A `Continuous` motion that is too large to compile, or cannot be traced: the integrator takes all members at once."""

from __future__ import annotations

import copy
from collections.abc import Callable

import numpy as np

from ...compiler.graph import ancestors
from ...compiler.rebind import Rebinder
from ...engine.step import Arguments
from ...model.continuous import Continuous, coordinate_rates, flat_rates
from ...model.flow import sample_paths
from ...model.model import named
from ...model.runge_kutta import Flow
from ...model.space import Space
from ...tracing.expression import Examples, Name
from ...tracing.function import MOST_NODES, TracedModel
from .functions import MemberFunction

_MOST_LINEAR = 8  # states of a linear flow, whose exact moments each SIMD block of members works out for itself


class _FlatRates:
    def __init__(self, f: Callable[..., object], space: Space) -> None:
        self.f, self.space, self.__name__ = f, space, getattr(f, "__name__", "f")

    def __call__(self, state: object, /, **inputs: object) -> np.ndarray:
        return flat_rates(self.space, self.f(state, **inputs))

    def rebound(self, rebind: Rebinder) -> _FlatRates:
        return _FlatRates(rebind(self.f), self.space)


class BatchFlow(Flow):
    """Called as a `MemberMotion` is."""

    dtype, linear, expression = float, False, None

    def __init__(self, motion: Continuous, traced: TracedModel, examples: Examples) -> None:
        self.space = space = traced.space
        examples = {name: x for name, x in examples.items() if name != "dt"}
        self.drift = MemberFunction(traced.function(_FlatRates(motion.f, space), "motion's rate", examples))
        self.name = Name.of(named("motion", motion), motion)
        self.noise = motion.diffusion_on(space.present(traced.point))
        self.longest_share = 1 / (motion.steps or 1)
        self.inputs: Arguments = {}

    def is_worth_compiling(self) -> bool:
        """Whether a whole substep is small enough. It has 7 stages, or 28 with noise."""
        if (drift := self.drift.expression) is None:
            return False
        if all(drift.straight()) and self.space.dims > _MOST_LINEAR:
            return False
        stages = 28 if self.noise.weights.any() else 7
        return stages * (len(ancestors(drift.outputs)) + 8 * self.space.size) <= MOST_NODES

    def __call__(self, points: np.ndarray, arguments: Arguments, constants: object = None, seed: int = 0) -> np.ndarray:
        row = copy.copy(self)  # threads may be at other rows
        row.start, row.inputs = points.T, dict(arguments)
        row.dt = row.inputs.pop("dt")
        return np.ascontiguousarray(sample_paths(row, np.random.default_rng(seed)).T)

    def rates(self, z: np.ndarray, elapsed: float) -> np.ndarray:
        (x,), inputs = z, self.inputs
        clock = {"t": inputs["t"] + elapsed} if "t" in inputs else {}
        return coordinate_rates(self.space, x, self.drift(np.ascontiguousarray(x.T), inputs | clock).T)[None]
