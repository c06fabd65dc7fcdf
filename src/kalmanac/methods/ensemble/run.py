"""An ensemble over a timeline."""

from collections.abc import Iterator

import numpy as np

from ...engine.driver import Scan
from ...engine.replay import Replay
from ...timeline.timeline import Timeline
from ..sampling.run import Innovator, SamplingRun
from .filter import EnsembleFilter
from .stepper import EnsembleStepper


class _SmoothedReplay(Replay):
    """The smoother leaves a row with the members of the row before, and those of the last row are the filter's."""

    def states(self, series: int) -> Iterator[tuple[int, np.ndarray]]:
        return ((row - 1, state) for row, state in super().states(series) if row)


class EnsembleRun(SamplingRun):
    filter: EnsembleFilter
    smoothed_replay = _SmoothedReplay

    def innovator(self) -> Innovator:
        return EnsembleStepper(self.filter.ensemble).innovation

    def smoothed_states(self, timeline: Timeline, series: int) -> Iterator[tuple[int, np.ndarray]]:
        scan = Scan(self.filter, timeline, "advance")
        states = scan.begin(block := slice(series, series + 1))
        for stretch in scan.stretches(states):
            scan.call("advance", block, states, stretch)
        yield timeline.rows - 1, states[0]
        yield from super().smoothed_states(timeline, series)
