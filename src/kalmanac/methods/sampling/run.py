"""A `SamplingFilter` over a timeline. Only summaries are kept, and whole beliefs are replayed on demand."""

import copy
import math
from collections.abc import Callable, Iterator

import numpy as np

from ...engine.driver import Scan
from ...engine.estimate import Estimate
from ...engine.limits import require_memory
from ...engine.replay import Replay, Replayed
from ...engine.run import Reports, Run, Task, by_reading, by_row
from ...engine.stepper import Given, Reading
from ...errors import DataError
from ...model.distribution import Seed
from ...timeline.timeline import Timeline
from ..counted import require_counts
from .cloud import Cloud
from .filter import SamplingFilter, asked_of
from .innovation import Report, read_reports

_MOST_ENTRIES = 1 << 26  # of one kind of matrix, over all the innovations

Innovator = Callable[[np.ndarray, str | None, Reading, Given], Report]  # as `Stepper.innovation`, on a scan's state


class SamplingRun(Run):
    """A subclass writes `innovator`. Its filter keeps `mean`, then `cov` or `var`, and any single numbers."""

    filter: SamplingFilter
    smoothed_replay = Replay
    scan_type = Scan

    def __init__(self, filter: SamplingFilter, timeline: Timeline) -> None:
        super().__init__(filter)
        for name, space in filter.reading_spaces.items():
            timeline.require_sizes(name, space)
        require_counts(filter.traced, timeline)

    def innovator(self) -> Innovator:
        raise NotImplementedError

    def smoother(self) -> SamplingFilter:
        return self.filter

    def starts(self, final: np.ndarray) -> np.ndarray:
        """States for a scan, from those that an earlier one ended in, or from that of a `Live`."""
        return np.reshape(final, (-1, self.filter.state_size))

    def smoothed_states(self, timeline: Timeline, series: int) -> Iterator[tuple[int, np.ndarray]]:
        """Each row and the smoother's state there, whose point number i is on the same path in every row."""
        return self.smoothed_replay(self.smoother(), timeline, "smooth").states(series)

    def estimate(self, timeline: Timeline, task: Task, after: Estimate | None = None) -> Estimate:
        filter, replay = self.filter, Replay
        if task == "smooth":
            filter, replay = self.smoother(), self.smoothed_replay
            require_memory(4 * math.isqrt(timeline.rows) * filter.state_bytes(), "the smoother's stored beliefs")
        starts = None if after is None else self.starts(after.final)
        found = by_row(scan := self.scan_type(filter, timeline, task, starts))
        mean, cov = found.pop("mean"), found.pop("cov", None)
        var = found.pop("var") if cov is None else cov.diagonal(0, -2, -1).copy()
        extras = {name: x[..., 0] for name, x in found.items()}
        again = replay(filter, timeline, task, starts, self.scan_type)
        return Replayed(again, mean, var, cov, scan.loglik, scan.finals, **extras)

    def innovations(self, timeline: Timeline, gain: bool = False) -> Reports:
        readings = sum(math.prod(feed.values.shape[:2]) for feed in timeline.feeds.values())
        filter, task = copy.copy(self.filter), "gain" if gain else "innovations"
        filter.most_entries = max(_MOST_ENTRIES // max(readings, 1), 4096)
        return {
            name: (filter.reading_spaces[name], read_reports(filter.report(task, name), reports))
            for name, reports in by_reading(Scan(filter, timeline, task)).items()
        }

    def forecast(self, states: Estimate, t: np.ndarray, inputs: dict[str, np.ndarray]) -> dict[str | None, Estimate]:
        assert isinstance(states, Replayed)
        found, shape, innovation = {}, states.mean.shape[:2], self.innovator()
        for name, space in self.filter.reading_spaces.items():
            asked = self.filter.model.sensor_signatures[name]
            if missing := [key for key in asked.required if key not in inputs and key != "t"]:
                raise DataError(f"the sensor asks for {missing[0]!r}: pass it as inputs, with one row for each time")
            require_memory(8.0 * math.prod(shape) * space.dims**2, "the forecasts' covariances")
            mean, cov = np.empty((*shape, space.size)), np.empty((*shape, space.dims, space.dims))
            for s, k in np.ndindex(shape):
                arguments = asked_of({key: x[s % len(x), k] for key, x in (inputs | {"t": t}).items()}, asked.names)
                parts = innovation(states.state(s, k), name, np.full(space.size, np.nan), arguments)[1]
                mean[s, k], cov[s, k] = parts["expected"], parts["cov"]
            found[name] = Estimate(space, mean, cov)
        return found

    def sample(self, timeline: Timeline, count: int, rng: Seed) -> np.ndarray:
        paths = np.empty((timeline.series, count, timeline.rows, self.filter.space.size))
        generator = np.random.default_rng(rng)
        for s in range(timeline.series):
            chosen = None
            for k, state in self.smoothed_states(timeline, s):
                cloud = self.filter.belief(state, "smooth")
                assert isinstance(cloud, Cloud)
                if chosen is None:
                    chosen = generator.choice(len(cloud.points), count, replace=count > len(cloud.points))
                paths[s, :, k] = cloud.points[chosen]
        return paths
