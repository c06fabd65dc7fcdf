"""The particle filter one call at a time."""

import math
import warnings
from collections.abc import Callable, Hashable

import numpy as np

from ...compiler import memory
from ...engine.failure import MOTION
from ...engine.limits import require_memory
from ...engine.method import Gate
from ...engine.step import MotionCall, SensorCall
from ...engine.stepper import Given, Reading, call_key
from ...errors import CollapseWarning
from ...tracing.function import TracedModel
from ...tracing.untraced import user_level
from ..sampling.cloud import Cloud
from ..sampling.filter import SamplingFilter
from .filter import ParticleFilter, ParticleSettings
from .moments import summarise
from .stages import InThreads
from .state import ParticleState, layout_of
from .step import ParticleStep

COLLAPSED = 2.0  # an effective sample size below which the estimate rests on one particle


class ParticleStepper(SamplingFilter):
    """A state is the scan's own vector. Each function has a filter, made when the shapes of its inputs are seen."""

    def __init__(self, traced: TracedModel, gate: Gate, settings: ParticleSettings) -> None:
        super().__init__(traced, gate)
        self.settings = settings
        self.layout = layout_of(self.space, settings.particles)
        require_memory(16.0 * self.layout.size, f"{settings.particles:,} particles of this state")
        self.base = ParticleFilter(traced, None, {}, settings)
        self.latest = self.base.parts.latest
        self.names = list(self.model.sensors)
        self.filters: dict[Hashable, ParticleFilter] = {}

    def _filter(self, number: int, arguments: Given) -> ParticleFilter:
        if (found := self.filters.get(key := call_key(number, arguments))) is None:
            examples = {name: np.asarray(x)[None, None] for name, x in arguments.items()}
            motion, sensors = (examples, {}) if number == MOTION else (None, {self.names[number]: examples})
            found = self.filters[key] = ParticleFilter(self.traced, motion, sensors, self.settings, latest=self.latest)
        return found

    def _copy(self, state: np.ndarray) -> np.ndarray:
        """With room for the sensors that have been met since."""
        twin = memory.empty(self.latest.size)
        twin[: len(state)] = state
        twin[len(state) :] = math.nan
        return twin

    def start(self, series: int = 0) -> np.ndarray:
        states = np.empty((1, self.base.state_size))
        self.base.init(states, series)
        return states[0]

    def predict(self, state: np.ndarray, arguments: Given) -> np.ndarray:
        filter = self._filter(MOTION, arguments)
        call, state = MotionCall(arguments, filter.raising(MOTION, arguments)), self._copy(state)
        ParticleStep(InThreads(), filter.parts, "filter").predict(ParticleState(self.layout, state), call)
        return state

    def update(self, state: np.ndarray, sensor: str | None, reading: Reading, arguments: Given) -> np.ndarray:
        filter = self._filter(number := self.names.index(sensor), arguments)
        values, state = np.array(reading, float, ndmin=1), self._copy(state)
        call = SensorCall(sensor, number, values, arguments, filter.raising(number, arguments))  # type: ignore[arg-type]
        ParticleStep(InThreads(), filter.parts, "filter").update(updated := ParticleState(self.layout, state), call)
        summarise(InThreads(), updated)  # now, because later it would take a copy
        return state

    def mean(self, state: np.ndarray) -> np.ndarray:
        if not (summarised := ParticleState(self.layout, state)).is_settled:
            summarise(InThreads(), summarised := ParticleState(self.layout, memory.copy(state)))
        return summarised["mean"].copy()

    def belief(self, state: np.ndarray) -> Cloud:
        return ParticleState(self.layout, state).cloud()

    def members(self, smoothed: np.ndarray) -> np.ndarray:
        return self.belief(smoothed).points

    def loglik(self, state: np.ndarray) -> float:
        return ParticleState(self.layout, state).loglik

    def size(self, state: np.ndarray) -> int:
        return state.nbytes

    def remarks(self, extras: dict[str, np.ndarray], place: Callable[[int, int], str]) -> None:
        if len(rows := np.argwhere(extras["ess"] < min(COLLAPSED, 1 + self.layout.count / 100))):
            series, row = rows[0]
            warnings.warn(
                f"the weights collapse onto one particle at {place(row, series)} (rows like it: {len(rows) - 1}), "
                "so the spread there is too small. Use more particles, or a sensor with more noise or heavy tails",
                CollapseWarning,
                stacklevel=user_level(),
            )
