"""Whole beliefs that are too large to keep for every row, such as clouds of particles, computed again on demand."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from ..model.distribution import Distribution
from ..timeline.timeline import Timeline
from .driver import Scan
from .estimate import Estimate
from .filter import Filter
from .limits import require_memory

KEPT = 1 << 28  # bytes of states that are worth keeping, to save computing them again


class Replay:
    """The states of a finished run. One series' are kept if they are small, or else the place reached in it.

    A step must be a pure function of its state, random numbers included.
    """

    def __init__(
        self,
        filter: Filter,
        timeline: Timeline,
        task: str,
        starts: np.ndarray | None = None,
        scan_type: type[Scan] = Scan,
    ) -> None:
        self.scan_type = scan_type
        self.filter, self.timeline, self.task, self.starts = filter, timeline, task, starts
        self.series, self.kept = -1, dict[int, np.ndarray]()
        self.rest: Iterator[tuple[int, np.ndarray]] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"series": -1, "kept": {}, "rest": None}

    def order(self) -> range:
        """The order of rows in which they cost least."""
        return range(self.timeline.rows)[:: -1 if self.task == "smooth" else 1]

    def states(self, series: int) -> Iterator[tuple[int, np.ndarray]]:
        """Each row and its state, in that order. The smoother's are those that `backward` leaves after the row."""
        filter, block = self.filter, slice(series, series + 1)
        scan = self.scan_type(filter, self.timeline, "retrace" if self.task == "smooth" else "advance", self.starts)
        states = scan.begin(block)
        if self.task == "smooth":
            for row, smoothed in scan.backward(block, states, scan.record(block, states, KEPT, most=1), ()):
                yield row, smoothed[0].copy()
            return
        moving = (
            self.scan_type(filter, replace(self.timeline, feeds={}), "advance") if self.task == "predicted" else None
        )
        for stretch in scan.stretches(states, most=1):
            if moving:
                moving.call("advance", block, predicted := states.copy(), stretch)
            scan.call("advance", block, states, stretch)
            yield stretch.low, predicted[0] if moving else states[0].copy()

    def state(self, series: int, row: int) -> np.ndarray:
        while series != self.series or row not in self.kept:
            step = next(self.rest, None) if self.rest and series == self.series else None
            if step is None:
                self.series, self.kept, self.rest = series, {}, self.states(series)
            elif self.timeline.rows * self.filter.nbytes(step[1][:1] if step[1].dtype == object else step[1]) > KEPT:
                self.kept = dict([step])
            else:
                self.kept[step[0]] = step[1]
        return self.kept[row]


class Replayed(Estimate):
    """`rows`, (S or 1, K), are the rows of the run that this estimate has, if not all. `cov` may be None."""

    def __init__(
        self, replay: Replay, mean: np.ndarray, var: np.ndarray, cov: Any, loglik: Any, final: Any, **extras: Any
    ) -> None:
        super().__init__(replay.filter.space, mean, cov, loglik, final, **extras)
        self.replay, self.var = replay, var
        self.rows: np.ndarray | None = None

    def _source(self, series: int, row: int) -> tuple[np.ndarray, str]:
        """A state, and the task whose kind of state it is."""
        row = row if self.rows is None else int(self.rows[series % len(self.rows), row])
        if self.final is not None and self.replay.task != "predicted" and row == self.replay.timeline.rows - 1:
            return self.final[series], "filter"
        return self.replay.state(series, row), self.replay.task

    def state(self, series: int, row: int) -> np.ndarray:
        return self._source(series, row)[0]

    def belief(self, series: int, row: int) -> Distribution:
        return self.replay.filter.belief(*self._source(series, row))

    def _of_each(self, read: Callable[[Any], Any], *shape: int) -> np.ndarray:
        found = np.empty((*self.mean.shape[:2], *shape))
        for s in range(len(found)):
            for k in self.replay.order() if self.rows is None else range(found.shape[1]):
                found[s, k] = np.reshape(read(self.belief(s, k)), shape)
        return found

    @cached_property
    def cov(self) -> np.ndarray:
        require_memory(8.0 * self.var.size * self.space.dims, "the covariances (read var or std, which are there)")
        return self._of_each(lambda belief: belief.cov, self.space.dims, self.space.dims)

    def interval(self, p: float) -> tuple[np.ndarray, np.ndarray]:
        bounds = self._of_each(lambda belief: belief.interval(p), 2, self.space.size)
        return bounds[:, :, 0], bounds[:, :, 1]

    def at_rows(self, rows: np.ndarray) -> Estimate:
        index = np.arange(len(self.mean))[:, None], rows
        cov, extras = vars(self).get("cov"), {name: x[index] for name, x in self.extras.items()}
        moments = self.mean[index], self.var[index], None if cov is None else cov[index]
        some = Replayed(self.replay, *moments, self.loglik, self.final, **extras)
        some.rows = rows
        return some
