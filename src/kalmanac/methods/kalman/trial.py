"""Take a long run's rows by the `plain` filter where it will go, and by the factored one elsewhere."""

from __future__ import annotations

import copy
from typing import cast

import numpy as np

from ...compiler import jit
from ...compiler.graph import is_zero
from ...engine.driver import Outputs, Scan, Stretch
from ...timeline.timeline import Timeline
from .filter import KalmanFilter
from .kernels import KalmanKernels

FEWEST_ROWS = 1000
MOST_STATES, MOST_READINGS = 16, 8  # past which the written-out products take too long to compile
FIRST_PAUSE = 64  # rows that the factored filter takes, in which a start or a long gap is forgotten


class _Trial(Scan):
    """A stop is no error here: the factored filter will find it again, if it is one."""

    was_refused = False

    def call(self, task: str, block: slice, states: np.ndarray, stretch: Stretch, outputs: Outputs = ()) -> None:
        self.was_refused = False
        super().call(task, block, states, stretch, outputs)

    def _raise(self, outcome: int | None, block: slice, count: int) -> None:
        self.was_refused = jit.checked(outcome) is not None


def may_be_plain(filter: KalmanFilter, timeline: Timeline, task: str) -> bool:
    layout = filter.layout
    if not (task == "filter" and timeline.series == 1 and timeline.rows >= FEWEST_ROWS and filter.summary is None):
        return False
    if any(map(filter.may_doubt, filter.sensors)) or layout.modes or filter.constraints or filter.pool.opaque:
        return False
    if filter.has_densities or filter.spreads or not filter.method.is_first_order or filter.space.dims > MOST_STATES:
        return False
    noises = [(sensor.space.dims, sensor.arrays[1]) for sensor in filter.sensors.values()]
    return all(x is not None and len(x) == dims <= MOST_READINGS and not any(map(is_zero, x)) for dims, x in noises)


class TrialScan(Scan):
    """Each refusal leaves the factored filter a longer pause, so that few rows are taken twice."""

    filter: KalmanFilter

    def __init__(self, filter: KalmanFilter, timeline: Timeline, task: str, starts: np.ndarray | None = None) -> None:
        super().__init__(filter, timeline, task, starts)
        self.trial: _Trial | None = None
        self.resume = 0  # the row of the next trial
        self.pause, self.stride = FIRST_PAUSE, self.tile_rows
        if (
            self.count == 1
            and may_be_plain(filter, timeline, task)
            and not cast(KalmanKernels, self.kernels).may_settle
        ):
            twin = copy.copy(filter)
            twin.own_steps = filter.plain_steps
            self.trial = _Trial(twin, timeline, task, starts)

    def call(self, task: str, block: slice, states: np.ndarray, stretch: Stretch, outputs: Outputs = ()) -> None:
        if self.trial is None:
            return super().call(task, block, states, stretch, outputs)
        low = stretch.low
        while low < stretch.high:
            if low < self.resume:
                part = Stretch(low, min(self.resume, stretch.high), stretch.variant)
                super().call(task, block, states, part, outputs)
                low = part.high
            elif self._takes(states, part := Stretch(low, min(low + self.stride, stretch.high), False), outputs):
                low, self.stride = part.high, 2 * self.stride
            else:
                self.resume, self.stride = low + self.pause, self.pause
                self.pause *= 2

    def _takes(self, states: np.ndarray, stretch: Stretch, outputs: Outputs) -> bool:
        assert self.trial is not None
        if not self.filter.is_ordinary(states):
            return False
        self.trial.call(self.task, slice(0, 1), states, stretch, outputs)
        return not self.trial.was_refused
