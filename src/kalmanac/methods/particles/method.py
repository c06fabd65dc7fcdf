"""The bootstrap particle filter, and a smoother whose cost is linear in the count."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ...engine.driver import Scan
from ...engine.estimate import Estimate
from ...engine.filter import Filter
from ...engine.limits import require_memory
from ...engine.method import Gate, Method, examples_of
from ...engine.replay import Replay, Replayed
from ...engine.run import Reports, Run, Task, by_row
from ...errors import ModelError
from ...model.model import Model
from ...timeline.timeline import Timeline
from ...tracing.function import TracedModel
from ..sampling.driver import SamplingRun, require_room
from ..sampling.filter import seed_from
from .filter import ParticleFilter, ParticleSettings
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
    rng: Any = field(default=None, kw_only=True)
    resample_below: float = field(default=0.5, kw_only=True)

    def __post_init__(self) -> None:
        if not isinstance(self.count, int | np.integer) or self.count < 2:
            raise ModelError(f"count must be a whole number of particles, at least 2, not {self.count!r}")
        if not 0 <= self.resample_below <= 1:
            raise ModelError(f"resample_below is a share of the count, from 0 to 1, not {self.resample_below!r}")
        require_memory(80.0 * self.count, f"{self.count:,} particles")

    def stepper(self, traced: TracedModel, gate: Gate) -> ParticleStepper:
        return ParticleStepper(
            traced, gate, ParticleSettings(int(self.count), self.resample_below, seed_from(self.rng))
        )

    def run(self, traced: TracedModel, timeline: Timeline, gate: Gate) -> Run:
        return ParticleRun(self.stepper(traced, gate), timeline)

    def logliks(self, models: Sequence[Model], timeline: Timeline, gate: Gate) -> np.ndarray:
        raise ModelError(
            "fit needs a smooth likelihood, and a particle filter's is jagged: use Grid or a Gaussian method"
        )


class ParticleRun(SamplingRun):
    stepper: ParticleStepper

    def _make_filter(self, timeline: Timeline) -> ParticleFilter:
        self.examples = motion, sensors = examples_of(self.model, timeline)
        self.smoother: ParticleFilter | None = None
        filter = ParticleFilter(self.stepper.traced, motion, sensors, self.stepper.settings)
        for name, density in filter.parts.sensors.items():
            timeline.require_sizes(name, density.space)
        return filter

    def _filter_for(self, task: Task) -> Filter:
        if task != "smooth":
            return self.filter
        self.smoother = self.smoother or ParticleFilter(
            self.traced, *self.examples, self.stepper.settings, smooths=True
        )
        return self.smoother

    def _own_state(self, state: np.ndarray) -> np.ndarray:
        return state

    def _starts(self, after: Estimate | None) -> np.ndarray | None:
        if after is None or np.ndim(after.final) != 1:
            return None if after is None else after.final
        starts = np.full((1, self.filter.state_size), math.nan)
        size = self.stepper.layout.size
        starts[0, :size] = after.final[:size]  # a `Live` has its own places for the latest readings
        return starts

    def estimate(self, timeline: Timeline, task: Task, after: Estimate | None = None) -> Estimate:
        filter = self._filter_for(task)
        starts = self._starts(after)
        require_room(filter, timeline, task)
        mean, cov, ess = by_row(scan := Scan(filter, timeline, task, starts)).values()
        var = np.diagonal(cov, axis1=-2, axis2=-1).copy()
        extras = {"ess": ess[..., 0]}
        self.stepper.remarks(extras, timeline.place)
        return Replayed(Replay(filter, timeline, task, starts), mean, var, cov, scan.loglik, scan.finals, **extras)

    def innovations(self, timeline: Timeline, gain: bool = False) -> Reports:
        """Each is drawn from a whole belief, in Python."""
        return SamplingRun(self.stepper, timeline).innovations(timeline, gain)
