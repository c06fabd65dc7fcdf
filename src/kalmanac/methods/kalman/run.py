"""The Gaussian methods over whole timelines."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...engine.driver import Outputs, Scan, Stretch
from ...engine.estimate import Estimate
from ...engine.failure import breakdown
from ...engine.method import examples_of
from ...engine.run import Reports, Run, Task, by_reading, by_row
from ...errors import DataError, ModelError
from ...timeline.timeline import Feed, Timeline
from ...tracing.function import TracedModel
from . import report
from .estimate import GaussianEstimate
from .filter import KalmanFilter
from .model import Approximation
from .recovery import CONFIRMS, after_jumps

WORTH_KEEPING = 32  # states, past which to filter a row again takes longer than to touch fresh memory for its record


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


class KalmanRun(Run):
    filter: KalmanFilter

    def __init__(self, traced: TracedModel, method: Approximation, timeline: Timeline, gate: float | None) -> None:
        super().__init__(KalmanFilter(traced, method, gate, *examples_of(traced.model, timeline)))
        for name, sensor in self.filter.sensors.items():
            timeline.require_sizes(name, sensor.space)

    def estimate(self, timeline: Timeline, task: Task, after: Estimate | None = None) -> Estimate:
        scan = KalmanScan(self.filter, timeline, task, None if after is None else np.atleast_2d(after.final))
        return GaussianEstimate(self.filter.space, **by_row(scan), loglik=scan.loglik, final=scan.finals)

    def innovations(self, timeline: Timeline, gain: bool = False) -> Reports:
        return self._reports(Scan(self.filter, timeline, "gain" if gain else "innovations"))

    def _reports(self, scan: Scan) -> Reports:
        spaces = {name: sensor.space for name, sensor in self.filter.sensors.items()}
        return {
            name: (spaces[name], report.split(reports, self.filter.space, spaces[name], scan.task))
            for name, reports in by_reading(scan).items()
        }

    def forecast(self, states: Estimate, t: np.ndarray, inputs: dict[str, np.ndarray]) -> dict[str | None, Estimate]:
        """Each state becomes a series of one row whose reading is missing."""
        filter, shape = self.filter, states.mean.shape[:2]
        each = lambda x: np.ascontiguousarray(np.broadcast_to(x, shape + x.shape[2:])).reshape(-1, 1, *x.shape[2:])
        asked = {name: x.shape for function in filter.pool.functions for name, x in function.arguments.items()}
        for sensor in filter.sensors.values():
            if missing := [name for name in sensor.arguments if name not in inputs and name != "t"]:
                raise DataError(
                    f"the {sensor.name} asks for {missing[0]!r}: pass it as inputs, with one row for each time"
                )
        given = {
            name: each(inputs[name]) if name in inputs else np.zeros((1, 1, *rest)) for name, rest in asked.items()
        }
        feeds = {name: Feed(np.full((1, 1, sensor.space.size), np.nan)) for name, sensor in filter.sensors.items()}
        timeline = Timeline(each(t), each(t)[:, 0], given, feeds, shape[0] * shape[1])
        starts = filter.layout.pack_moments(each(states.mean)[:, 0], each(states.cov)[:, 0])
        found = {}
        for name, (space, parts) in self._reports(Scan(filter, timeline, "innovations", starts)).items():
            mean, cov = (parts[key].reshape(shape + parts[key].shape[2:]) for key in ("expected", "cov"))
            if (bad := np.argwhere(np.isnan(mean).any(axis=-1) | np.isnan(cov).any(axis=(-1, -2)))).size:
                arguments = {key: x[bad[0, 0] % len(x), bad[0, 1]] for key, x in inputs.items()}
                raise breakdown(filter.sensors[name].name, f"at time number {bad[0, 1]}", arguments)
            found[name] = Estimate(space, mean, cov)
        return found

    def sample(self, timeline: Timeline, count: int, rng: Any) -> np.ndarray:
        space, scan, rng = self.filter.space, KalmanScan(self.filter, timeline, "sample"), np.random.default_rng(rng)
        paths = np.empty((timeline.series, count, timeline.rows, space.size))
        for series in range(timeline.series):
            block, normals = slice(series, series + 1), rng.standard_normal((count, timeline.rows, space.dims))
            scan.smooth(block, scan.begin(block), [paths[series], normals])
        if not np.isfinite(paths).all():
            raise ModelError("part of the state is still unknown after all the readings, so it cannot be sampled")
        return paths


def logliks(filters: Sequence[KalmanFilter], timeline: Timeline) -> np.ndarray:
    """On one series, models of the same structure run side by side in SIMD lanes."""
    groups: dict[Any, list[int]] = {}
    for i, filter in enumerate(filters):
        groups.setdefault(filter.key if timeline.series == 1 and not filter.pool.opaque else i, []).append(i)
    found = np.empty(len(filters))
    for members in groups.values():
        first = filters[members[0]]
        if timeline.series > 1 or first.pool.opaque:
            scan = Scan(first, timeline, "loglik")
        else:
            chosen = (members * 3)[: max(3, len(members))]  # a lone model runs in lanes too, which saves a compilation
            starts = np.array([filters[i].prior for i in chosen])
            scan = Scan(first, timeline, "loglik", starts, np.array([filters[i].constants for i in chosen]))
        scan.run()
        found[members] = scan.loglik.sum() if timeline.series > 1 else scan.loglik[: len(members)]
    return found
