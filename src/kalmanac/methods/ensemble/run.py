"""An ensemble over whole timelines."""

import copy
import math

from ...engine.run import Reports
from ...timeline.timeline import Timeline
from ..sampling.driver import SamplingRun
from .filter import EnsembleFilter

_MOST_ENTRIES = 1 << 26  # of one kind of matrix, over all the innovations


class EnsembleRun(SamplingRun):
    stepper: EnsembleFilter

    def innovations(self, timeline: Timeline, gain: bool = False) -> Reports:
        """With only those matrices that are asked for and that fit."""
        readings = sum(math.prod(feed.values.shape[:2]) for feed in timeline.feeds.values())
        stepper = copy.copy(self.stepper)
        stepper.most_entries, stepper.gains = max(_MOST_ENTRIES // max(readings, 1), 4096), gain
        return SamplingRun(stepper, timeline).innovations(timeline, gain)
