"""The Gaussian methods over whole timelines."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...engine.driver import Scan
from ...engine.estimate import Estimate
from ...engine.failure import breakdown
from ...engine.run import Reports, Run, Task, by_reading, by_row
from ...errors import DataError, ModelError
from ...timeline.timeline import Feed, Timeline
from ..counted import require_counts
from . import report
from .estimate import GaussianEstimate, LargeEstimate
from .filter import KalmanFilter, is_curved
from .hindsight import KalmanScan
from .report import Summary
from .trial import FEWEST_ROWS, TrialScan

# The fewer the states, the less is saved by leaving out covariances, and the likelier it is that they will be read.
FEW_STATES, MANY_STATES = 8, 48
MOST_OF_SOME, MOST_OF_MANY = 512 << 20, 64 << 20  # bytes of covariances that a result keeps


class KalmanRun(Run):
    filter: KalmanFilter

    def __init__(self, filter: KalmanFilter, timeline: Timeline) -> None:
        super().__init__(filter)
        for name, sensor in filter.sensors.items():
            timeline.require_sizes(name, sensor.space)
        if filter.has_densities:
            require_counts(filter.traced, timeline)

    def scan(self, filter: KalmanFilter, timeline: Timeline, task: str, starts: np.ndarray | None = None) -> Scan:
        """Every pass over the readings begins here."""
        kind = TrialScan if timeline.rows >= FEWEST_ROWS and task == "filter" else KalmanScan
        return kind(filter, timeline, task, starts)

    def estimate(self, timeline: Timeline, task: Task, after: Estimate | None = None) -> Estimate:
        space, starts = self.filter.space, None if after is None else np.atleast_2d(after.final)
        if space.dims <= FEW_STATES or not _is_large(space.dims, timeline, starts):
            scan = self.scan(self.filter, timeline, task, starts)
            return GaussianEstimate(space, **by_row(scan), loglik=self.loglik(scan), final=self.final(scan))
        scan = self.scan(self.filter.keeping(Summary()), timeline, task, starts)
        rerun = _Rerun(self, timeline, task, starts)
        return LargeEstimate(space, rerun, **by_row(scan), loglik=self.loglik(scan), final=self.final(scan))

    def loglik(self, scan: Scan) -> Any:
        """Of a finished scan, as an `Estimate` takes it."""
        return scan.loglik

    def final(self, scan: Scan) -> np.ndarray | None:
        """The states to go on from after a finished scan, if they hold all that it knows."""
        return scan.finals

    @property
    def is_linear(self) -> bool:
        return not is_curved(self.filter)

    @property
    def can_reach_minimum(self) -> bool:
        return self.is_linear and not self.filter.constraints

    def innovations(self, timeline: Timeline, gain: bool = False) -> Reports:
        return self._reports(self.scan(self.filter, timeline, "gain" if gain else "innovations"))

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
        space, scan, rng = self.filter.space, self.scan(self.filter, timeline, "sample"), np.random.default_rng(rng)
        paths = np.empty((timeline.series, count, timeline.rows, space.size))
        for series in range(timeline.series):
            draw(scan, series, paths[series], rng)
        if not np.isfinite(paths).all():
            raise ModelError("part of the state is still unknown after all the readings, so it cannot be sampled")
        return paths


def draw(scan: Scan, series: int, paths: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Fill one series' paths, (count, T, size), and return them."""
    block, normals = slice(series, series + 1), rng.standard_normal((*paths.shape[:2], scan.filter.space.dims))
    scan.smooth(block, scan.begin(block), [paths, normals])
    return paths


def _is_large(n: int, timeline: Timeline, starts: np.ndarray | None) -> bool:
    count = timeline.series if starts is None else max(timeline.series, len(starts))
    return 8 * count * timeline.rows * n * n > (MOST_OF_SOME if n < MANY_STATES else MOST_OF_MANY)


@dataclass(frozen=True)
class _Rerun:
    """See `estimate.Rerun`."""

    run: KalmanRun
    timeline: Timeline
    task: Task
    starts: np.ndarray | None

    def of_components(self, errors: np.ndarray) -> np.ndarray:
        if np.array_equal(errors, np.arange(self.run.filter.space.dims)):
            return by_row(self.run.scan(self.run.filter, self.timeline, self.task, self.starts))["cov"]
        scan = self._scan(Summary(components=len(errors)))
        given = _on_every_row(np.tile(errors.astype(float), (scan.count, 1)), self.timeline)
        return by_row(scan, errors=given)["block"]

    def of_rows(self, rows: np.ndarray, batch: int) -> np.ndarray:
        scan, n = self._scan(Summary(slots=batch)), self.run.filter.space.dims
        series, slot = np.arange(scan.count)[:, None], np.full((scan.count, self.timeline.rows), -1.0)
        slot[series, rows] = np.arange(rows.shape[1])
        slots = np.empty((scan.count, batch, n, n))
        by_row(scan, slot=slot[..., None], slots=_on_every_row(slots, self.timeline))
        return slots[series, slot[series, rows].astype(int)]

    def _scan(self, summary: Summary) -> Scan:
        return self.run.scan(self.run.filter.keeping(summary), self.timeline, self.task, self.starts)


def _on_every_row(array: np.ndarray, timeline: Timeline) -> np.ndarray:
    """A view of (S, ...) as (S, T, ...)."""
    shape, strides = array.shape, array.strides
    return np.ndarray((shape[0], timeline.rows, *shape[1:]), buffer=array, strides=(strides[0], 0, *strides[1:]))


def logliks(filters: Sequence[KalmanFilter], timeline: Timeline, kind: Callable[..., Scan] = Scan) -> np.ndarray:
    """On one series, models of the same structure run side by side in SIMD lanes."""
    groups: dict[Any, list[int]] = {}
    for i, filter in enumerate(filters):
        groups.setdefault(filter.key if timeline.series == 1 and not filter.pool.opaque else i, []).append(i)
    found = np.empty(len(filters))
    for members in groups.values():
        first = filters[members[0]]
        if timeline.series > 1 or first.pool.opaque:
            scan = kind(first, timeline, "loglik")
        else:
            chosen = (members * 3)[: max(3, len(members))]  # a lone model runs in lanes too, which saves a compilation
            starts = np.array([filters[i].prior for i in chosen])
            scan = kind(first, timeline, "loglik", starts, np.array([filters[i].constants for i in chosen]))
        scan.run()
        found[members] = scan.loglik.sum() if timeline.series > 1 else scan.loglik[: len(members)]
    return found
