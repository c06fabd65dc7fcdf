"""A `Continuous` motion for members that NumPy carries: the integrator takes them as one batch."""

from typing import Any

import numpy as np

from ...model.continuous import Continuous, coordinate_rates, flat_rates
from ...model.flow import sample_paths
from ...model.runge_kutta import Flow
from ...model.space import Space, flatten
from ...tracing.expression import Arrays, Reader, Take
from .functions import Function


class _Rates(Reader):
    def __init__(self, state: Space) -> None:
        self.state = state

    def __call__(self, result: Any, take: Take, general: bool) -> tuple[Space, Arrays]:
        rates = flat_rates(self.state, result)
        return flatten(rates)[0], (rates,)


class _Drift(Function):
    def readers(self) -> tuple[Reader, Reader]:
        return _Rates(self.domain), _Rates(self.domain)


class ContinuousMotion(Flow):
    dtype, linear = float, False

    def __init__(self, motion: Continuous, domain: Space, point: np.ndarray, arguments: dict[str, Any]) -> None:
        self.drift = _Drift(motion.f, "motion", domain, point, {key: x for key, x in arguments.items() if key != "dt"})
        self.space, self.failure = domain, self.drift.failure
        self.noise = motion.diffusion_on(domain.present(point))
        self.longest_share = 1 / (motion.steps or 1)

    def __call__(self, points: np.ndarray, arguments: dict[str, Any], seed: int = 0) -> np.ndarray:
        self.start, self.inputs = points.T, dict(arguments)
        self.dt = self.inputs.pop("dt")
        return np.ascontiguousarray(sample_paths(self, np.random.default_rng(seed)).T)

    def rates(self, z: np.ndarray, elapsed: float) -> np.ndarray:
        (x,), inputs = z, self.inputs
        rates = self.drift(
            np.ascontiguousarray(x.T), inputs | {"t": inputs["t"] + elapsed} if "t" in inputs else inputs
        )
        return coordinate_rates(self.space, x, rates.T)[None]
