"""The smoother's passes, with those that put a jump in its place."""

import numpy as np

from ...engine.driver import Outputs, Scan, Stretch
from .filter import KalmanFilter
from .recovery import CONFIRMS, OPENS

WORTH_KEEPING = 32  # states, past which to filter a row again takes longer than to touch fresh memory for its record


def after_jumps(marks: np.ndarray) -> np.ndarray:
    """From the marks on one sensor's readings, (S, R), 1 at each doubted reading that later ones bore out."""
    found, (series, readings) = np.zeros(marks.shape), np.nonzero(marks)
    kinds = marks[series, readings]
    streak = np.cumsum((kinds == OPENS) | (np.diff(series, prepend=0) != 0))
    found[series, readings] = np.isin(streak, streak[kinds == CONFIRMS])
    return found


class KalmanScan(Scan):
    filter: KalmanFilter

    def room(self, outputs: Outputs) -> int:
        return super().room(outputs) * (2 if self.filter.space.dims > WORTH_KEEPING else 1)

    def smooth(self, block: slice, states: np.ndarray, outputs: Outputs) -> None:
        """A jump shows only some readings after it. If there are any, further passes take each where it began."""
        lineup, layout, room = self.lineup, self.filter.layout, self.room(outputs)
        marked = [each for each in lineup.wiring.channels if self.filter.may_doubt(lineup.names[each.numbers[0]])]
        if not marked:
            return super().smooth(block, states, outputs)
        offsets = [lineup.offsets(each) for each in marked]
        shapes = [(len(states), ends[-1], 1) for ends in offsets]
        # Most runs have no jump, so at first all the readings of a series share one place, for their highest mark.
        start, highest, task = states.copy(), np.zeros(len(states)), "record"
        marks = [np.ndarray(shape, buffer=highest, strides=(8, 0, 8)) for shape in shapes]
        stretches = self.record(block, states, room, marks)
        if CONFIRMS in highest:
            stretches.clear()
            self.record(block, start.copy(), 0, marks := [np.zeros(shape) for shape in shapes])
            for each, ends in zip(marks, offsets, strict=True):
                for own in np.split(each[..., 0], ends[1:-1], axis=1):
                    own[:] = after_jumps(own)
            stretches = self.record(block, start, room, marks, task=(task := "leap"))
            sums = [layout.deviance, layout.mantissa]
            start[:, sums] = states[:, sums]  # the likelihood stays the filter's
            states[:] = start

        def again(states: np.ndarray, stretch: Stretch) -> None:
            self.call(task, block, states, stretch, marks)

        for _ in self.backward(block, states, stretches, outputs, again):
            pass
