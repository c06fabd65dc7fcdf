"""A filter over whole timelines."""

from __future__ import annotations

from typing import Any, Literal

import numpy as np

from ..compiler import memory
from ..model.space import Space
from ..timeline.timeline import Timeline
from .driver import Scan
from .estimate import Estimate
from .filter import Filter

Task = Literal["filter", "smooth", "predicted"]
Reports = dict[str | None, tuple[Space, dict[str, np.ndarray]]]


class Run:
    """A model as a method has read it for one timeline. It can run again on that timeline with rows added."""

    start: np.ndarray | None = None  # a guess at the smoothed path, (S or 1, T, size), for a method that searches

    def __init__(self, filter: Filter) -> None:
        self.filter, self.traced = filter, filter.traced

    def estimate(self, timeline: Timeline, task: Task, after: Estimate | None = None) -> Estimate:
        """With `after`, start from its `final` states and not from the prior."""
        raise NotImplementedError

    @property
    def is_linear(self) -> bool:
        """Whether the model is known to be."""
        return False

    @property
    def can_reach_minimum(self) -> bool:
        """Whether its smoother searches for the most probable path, or is sure to find it."""
        return False

    def converged(self, task: Task) -> np.ndarray | bool:
        """Whether the estimate on the run's own timeline is at a minimum of the path's cost, by series or for all."""
        return task == "smooth" and self.can_reach_minimum

    def innovations(self, timeline: Timeline, gain: bool = False) -> Reports:
        """For each sensor, its space and (S, R, ...) arrays: expected, residual, cov, nis, accepted, and maybe gain."""
        raise NotImplementedError

    def forecast(self, states: Estimate, t: np.ndarray, inputs: dict[str, np.ndarray]) -> dict[str | None, Estimate]:
        """The readings to expect from each of the states."""
        raise NotImplementedError

    def sample(self, timeline: Timeline, count: int, rng: Any) -> np.ndarray:
        """Whole paths given all the readings, (S, count, T, size)."""
        raise NotImplementedError


def by_row(scan: Scan, **given: np.ndarray) -> dict[str, np.ndarray]:
    """Run a scan, and return what its task keeps for each row, (S, T, ...), in new arrays or those `given`."""
    count, rows = scan.count, scan.timeline.rows
    outputs = {}
    for name, shape in scan.filter.row_outputs(scan.task).items():
        outputs[name] = given[name] if name in given else memory.empty(count, rows, *shape)
    scan.run([*outputs.values()])
    return outputs


def by_reading(scan: Scan) -> dict[str | None, np.ndarray]:
    """Run a scan, and return what its task keeps for each reading of each sensor, (S, R, size)."""
    scan.run(outputs := scan.by_channel())
    return scan.lineup.by_sensor(outputs)
