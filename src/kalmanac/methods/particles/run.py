"""The particle filter over a timeline."""

import math
import warnings

import numpy as np

from ...engine.estimate import Estimate
from ...engine.method import examples_of
from ...engine.run import Task
from ...errors import CollapseWarning
from ...timeline.timeline import Timeline
from ...tracing.function import TracedModel
from ...tracing.untraced import user_level
from ..sampling.run import Innovator, SamplingRun
from .filter import ParticleFilter, ParticleSettings

COLLAPSED = 2.0  # an effective sample size below which the estimate rests on one particle


class ParticleRun(SamplingRun):
    filter: ParticleFilter

    def __init__(self, traced: TracedModel, timeline: Timeline, settings: ParticleSettings) -> None:
        self.examples = examples_of(traced.model, timeline)
        self._smoother: ParticleFilter | None = None
        super().__init__(ParticleFilter(traced, *self.examples, settings), timeline)

    def innovator(self) -> Innovator:
        return self.filter.innovation

    def smoother(self) -> ParticleFilter:
        if self._smoother is None:
            self._smoother = ParticleFilter(self.traced, *self.examples, self.filter.settings, smooths=True)
        return self._smoother

    def starts(self, final: np.ndarray) -> np.ndarray:
        if final.ndim > 1:
            return final
        starts = np.full((1, self.filter.state_size), math.nan)
        size = self.filter.layout.size
        starts[0, :size] = final[:size]  # a `Live` has its own places for the latest readings
        return starts

    def estimate(self, timeline: Timeline, task: Task, after: Estimate | None = None) -> Estimate:
        found = super().estimate(timeline, task, after)
        is_collapsed = found.extras["ess"] < min(COLLAPSED, 1 + self.filter.layout.count / 100)
        if np.count_nonzero(is_collapsed):
            rows = np.argwhere(is_collapsed)
            series, row = rows[0]
            warnings.warn(
                f"the weights collapse onto one particle at {timeline.place(row, series)} (rows like it: "
                f"{len(rows) - 1}), so the spread there is too small. Use more particles, or a sensor with more noise "
                "or heavy tails",
                CollapseWarning,
                stacklevel=user_level(),
            )
        return found
