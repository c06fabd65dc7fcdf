"""The results of an ensemble over a timeline. Only summaries are kept, and the members are replayed on demand."""

import copy
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from ...engine.driver import Scan
from ...engine.estimate import Estimate
from ...engine.limits import require_memory
from ...engine.method import examples_of
from ...engine.replay import Replay, Replayed
from ...engine.run import Reports, Run, Task, by_reading, by_row
from ...errors import DataError
from ...timeline.timeline import Timeline
from ..sampling.driver import require_room
from .filter import EnsembleFilter
from .innovation import read_reports
from .model import EnsembleModel
from .stepper import EnsembleStepper

_MOST_ENTRIES = 1 << 26  # of one kind of matrix, over all the innovations


class _SmoothedReplay(Replay):
    """The smoother leaves a row with the members of the row before, and those of the last row are the filter's."""

    def states(self, series: int) -> Iterator[tuple[int, np.ndarray]]:
        return ((row - 1, state) for row, state in super().states(series) if row)

    def state(self, series: int, row: int) -> np.ndarray:
        if row < self.timeline.rows - 1:
            return super().state(series, row)
        scan = Scan(self.filter, self.timeline, "advance", self.starts)
        states = scan.begin(block := slice(series, series + 1))
        for stretch in scan.stretches(states):
            scan.call("advance", block, states, stretch)
        return states[0]


class EnsembleRun(Run):
    filter: EnsembleFilter

    def __init__(self, ensemble: EnsembleModel, timeline: Timeline) -> None:
        super().__init__(EnsembleFilter(ensemble, *examples_of(ensemble.traced.model, timeline)))
        for name, sensor in self.filter.sensors.items():
            timeline.require_sizes(name, sensor.space)

    def estimate(self, timeline: Timeline, task: Task, after: Estimate | None = None) -> Estimate:
        filter = self.filter
        starts = None if after is None else np.reshape(after.final, (-1, filter.state_size))
        require_room(filter, timeline, task)
        found = by_row(scan := Scan(filter, timeline, task, starts))
        replay = (_SmoothedReplay if task == "smooth" else Replay)(filter, timeline, task, starts)
        return Replayed(replay, found["mean"], found["var"], None, scan.loglik, scan.finals)

    def innovations(self, timeline: Timeline, gain: bool = False) -> Reports:
        readings = sum(math.prod(feed.values.shape[:2]) for feed in timeline.feeds.values())
        filter, task = copy.copy(self.filter), "gain" if gain else "innovations"
        filter.most_entries = max(_MOST_ENTRIES // max(readings, 1), 4096)
        return {
            name: (filter.sensors[name].space, read_reports(filter.report(task, name), reports))
            for name, reports in by_reading(Scan(filter, timeline, task)).items()
        }

    def forecast(self, states: Estimate, t: np.ndarray, inputs: dict[str, np.ndarray]) -> dict[str | None, Estimate]:
        assert isinstance(states, Replayed)
        found, shape, stepper = {}, states.mean.shape[:2], EnsembleStepper(self.filter.ensemble)
        for name, sensor in self.filter.sensors.items():
            asked, space = self.filter.model.sensor_signatures[name], sensor.space
            if missing := [key for key in asked.required if key not in inputs and key != "t"]:
                raise DataError(f"the sensor asks for {missing[0]!r}: pass it as inputs, with one row for each time")
            given = {key: x for key, x in (inputs | {"t": t}).items() if key in asked.names}
            require_memory(8.0 * math.prod(shape) * space.dims**2, "the forecasts' covariances")
            mean, cov = np.empty((*shape, space.size)), np.empty((*shape, space.dims, space.dims))
            for s, k in np.ndindex(shape):
                arguments = {key: x[s % len(x), k] for key, x in given.items()}
                parts = stepper.innovation(states.state(s, k), name, np.full(space.size, np.nan), arguments)[1]
                mean[s, k], cov[s, k] = parts["expected"], parts["cov"]
            found[name] = Estimate(space, mean, cov)
        return found

    def sample(self, timeline: Timeline, count: int, rng: Any) -> np.ndarray:
        """Each member is a path."""
        ensemble, rng = self.filter.ensemble, np.random.default_rng(rng)
        paths = np.empty((timeline.series, count, timeline.rows, ensemble.space.size))
        replay = _SmoothedReplay(self.filter, timeline, "smooth")
        for s in range(timeline.series):
            chosen = rng.choice(ensemble.count, count, replace=count > ensemble.count)
            for k in replay.order():
                paths[s, :, k] = ensemble.state(replay.state(s, k)).members[chosen]
        return paths
