"""The particle filter one call at a time."""

import math
from functools import partial

import numpy as np

from ...compiler import memory
from ...engine.stepper import Given, Reading
from ...tracing.function import TracedModel
from ..sampling.innovation import Report
from ..sampling.stepper import CloudStepper
from .filter import ParticleFilter, ParticleSettings
from .jitter import LatestReadings
from .moments import summarise
from .stages import InThreads
from .state import ParticleState, layout_of


class ParticleStepper(CloudStepper):
    """No call is compiled whole, since the state grows as sensors are met."""

    base: ParticleFilter

    def __init__(self, traced: TracedModel, settings: ParticleSettings) -> None:
        self.layout = layout_of(traced.space, settings.particles)
        self.latest = LatestReadings(self.layout.size)
        super().__init__(traced, partial(ParticleFilter, traced, settings=settings, latest=self.latest))

    def room_for(self, state: np.ndarray) -> np.ndarray:
        room = memory.empty(self.latest.size)
        room[len(state) :] = math.nan
        return room

    def update(self, state: np.ndarray, sensor: str | None, reading: Reading, arguments: Given) -> np.ndarray:
        state = super().update(state, sensor, reading, arguments)
        summarise(InThreads(), ParticleState(self.layout, state))  # now, because later it would take a copy
        return state

    def innovation(self, state: np.ndarray, sensor: str | None, reading: Reading, arguments: Given) -> Report:
        return self.base.innovation(state, sensor, reading, arguments)

    def mean(self, state: np.ndarray) -> np.ndarray:
        if not (summarised := ParticleState(self.layout, state)).is_settled:
            summarise(InThreads(), summarised := ParticleState(self.layout, memory.copy(state)))
        return summarised["mean"].copy()

    def shortcut(self, state: np.ndarray, task: str, sensor: str | None = None, arguments: object = None) -> None:
        return None
