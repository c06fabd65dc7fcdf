"""The bootstrap particle filter, and a smoother whose cost is linear in the count."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace

import numpy as np

from ...engine.limits import require_memory
from ...engine.method import Gate, Method
from ...errors import ModelError
from ...model.distribution import Seed
from ...model.model import Model
from ...timeline.timeline import Timeline
from ...tracing.function import TracedModel
from ..sampling.filter import require_samplable, seed_from
from .filter import ParticleSettings
from .run import ParticleRun
from .state import layout_of
from .stepper import ParticleStepper


@dataclass(frozen=True)
class Particles(Method):
    """A particle filter and smoother, for any distributions. `path.ess` is the effective sample size at each row.

    It resamples when that falls below `resample_below` × `count`. The same `rng` seed gives the same result.

    >>> model = km.Model(km.Gaussian(0, var=1), None, lambda x: km.Gaussian(x, var=1))
    >>> km.filter(model, [2, 1], method=km.Particles(50_000, rng=0)).mean.round(1)
    array([1., 1.])
    """

    count: int
    rng: Seed = field(default=None, kw_only=True)
    resample_below: float = field(default=0.5, kw_only=True)

    def __post_init__(self) -> None:
        if not isinstance(self.count, int | np.integer) or self.count < 2:
            raise ModelError(f"count must be a whole number of particles, at least 2, not {self.count!r}")
        if not 0 <= self.resample_below <= 1:
            raise ModelError(f"resample_below is a share of the count, from 0 to 1, not {self.resample_below!r}")
        require_memory(80.0 * self.count, f"{self.count:,} particles")

    def _settings(self, traced: TracedModel, gate: Gate) -> ParticleSettings:
        seed, count = seed_from(self.rng), int(self.count)
        require_samplable(traced.model, gate)
        require_memory(16.0 * layout_of(traced.space, count).size, f"{count:,} particles of this state")
        return ParticleSettings(count, self.resample_below, seed)

    def seeded(self) -> Method:
        fixed = replace(self, rng=np.random.default_rng() if self.rng is None else deepcopy(self.rng))
        seed_from(self.rng)  # a Generator moves on, as in a local run
        return fixed

    def extras(self) -> dict[str, tuple[int, ...]]:
        return {"ess": ()}

    def stepper(self, traced: TracedModel, gate: Gate) -> ParticleStepper:
        return ParticleStepper(traced, self._settings(traced, gate))

    def run(self, traced: TracedModel, timeline: Timeline, gate: Gate) -> ParticleRun:
        return ParticleRun(traced, timeline, self._settings(traced, gate))

    def logliks(
        self, models: Sequence[Model], timeline: Timeline, gate: Gate, reference: np.ndarray | None = None
    ) -> np.ndarray:
        raise ModelError(
            "fit needs a smooth likelihood, and a particle filter's is jagged: use Grid or a Gaussian method"
        )
