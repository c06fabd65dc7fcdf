"""A short cut for small compiled models, whose rows take less time than the general driver spends between them."""

import copy
import itertools
import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from ...compiler.jit import checked
from ...timeline.timeline import Timeline
from ..base import Estimate, Task
from ..sampling.chunks import CHUNK, LANES, blocks, padded
from ..sampling.driver import KEPT, Finals, Replay, Replayed, SamplingRun
from ..sampling.mapped import Mapped
from .filter import EnsembleFilter, State
from .functions import Motion
from .members import inflater
from .serial import analyser, worth_condensing

_MOST_ENTRIES = 1 << 26  # of one kind of matrix, over all the innovations
Columns = dict[str, np.ndarray]  # each argument's value at every call


class EnsembleRun(SamplingRun):
    """The short cut calls the kernels that the stepper does, with the same seeds, so the two agree bit for bit."""

    stepper: EnsembleFilter

    def estimate(self, timeline: Timeline, task: Task, after: Estimate | None = None) -> Estimate:
        if task == "filter" and after is None and (compiled := self._compiled(timeline)):
            mean, var = np.empty((2, timeline.series, timeline.rows, self.stepper.space.size))
            ends, loglik = Finals(), np.empty(timeline.series)
            for s in range(timeline.series):
                end = self._filter(timeline, s, *compiled, mean[s], var[s])
                loglik[s] = end.loglik
                if timeline.series * self.stepper.size(end) <= KEPT:
                    ends.append(end)
            if np.isfinite(loglik).all() and np.isfinite(var).all():  # or else the driver will say what broke
                return Replayed(Replay(self, timeline, task, None), mean, var, None, loglik, ends or None)
        return super().estimate(timeline, task, after)

    def innovations(self, timeline: Timeline, gain: bool = False) -> Any:
        """With only those matrices that are asked for and that fit."""
        readings = sum(math.prod(feed.values.shape[:2]) for feed in timeline.feeds.values())
        run = copy.copy(self)
        run.stepper = copy.copy(self.stepper)
        run.stepper.most_entries = max(_MOST_ENTRIES // max(readings, 1), 4096)
        run.stepper.gains = gain
        return SamplingRun.innovations(run, timeline, gain)

    def _compiled(self, timeline: Timeline) -> tuple[Mapped, dict[str | None, Mapped]] | None:
        """The motion and the sensors that have readings, if each step is a single kernel on plain numbers."""
        stepper, feeds = self.stepper, timeline.feeds
        if stepper.project or stepper.neighbours or not stepper.space.euclidean or stepper.count > LANES * CHUNK:
            return None
        inputs = [*timeline.inputs.values(), *(x for feed in feeds.values() for x in feed.inputs.values())]
        moving, columns = _moves(timeline, 0)
        if self.model.motion is None or not moving.any() or not all(np.isfinite(x).all() for x in inputs):
            return None
        motion = stepper.motion(_first(columns, self.model.motion_signature.names))
        if not (isinstance(motion, Motion) and motion.compiled):
            return None
        sensors = {}
        for name in (name for name, feed in feeds.items() if not np.isnan(feed.values).all()):
            sensor = stepper.sensor(name, _first(_asks(timeline, 0, name)[1], self.model.sensor_signatures[name].names))
            if not (sensor.compiled and sensor.is_plain) or worth_condensing(stepper.count, sensor.space.size):
                return None
            sensors[name] = sensor.compiled
        return motion.compiled, sensors

    def _filter(
        self,
        timeline: Timeline,
        s: int,
        motion: Mapped,
        sensors: dict[str | None, Mapped],
        mean: np.ndarray,
        var: np.ndarray,
    ) -> State:
        """Fills `mean` and `var` for one series, and returns its last state."""
        stepper, start = self.stepper, self.start(s, None)
        seed, loglik, informed = start.seed, 0.0, False
        # The members go back and forth between two buffers, whose rows past the last only fill a SIMD block.
        whole, spare_whole = (blocks(padded(start.members).copy()) for _ in range(2))
        members, spare = (x.reshape(-1, stepper.space.size)[: stepper.count] for x in (whole, spare_whole))
        move, inflate = motion.kernel(), inflater(stepper.space.size)
        moving, columns = _moves(timeline, s)
        moves = _rows(columns, motion.traced.arguments)
        readers = [_Reader(stepper, sensor, timeline, s, name) for name, sensor in sensors.items()]
        for k, advances in enumerate(moving.tolist()):
            if advances:
                if informed and stepper.inflation != 1:
                    checked(inflate(members, members, mean[k - 1], stepper.inflation))
                checked(move(spare_whole, motion.constants, seed, 0, 1, whole, *next(moves)))
                whole, spare_whole = spare_whole, whole
                members, spare = spare, members
                seed += 1
                informed = False
            elif informed:
                mean[k], var[k] = mean[k - 1], var[k - 1]
            for reader in readers:
                for _ in range(reader.counts[k]):
                    loglik += reader.read(whole, members, mean[k], var[k], seed)
                    seed += 1
                    informed = True
            if not informed:
                mean[k], var[k] = stepper.summary(State(members, seed))[:2]
        return State(members, seed, loglik, None, informed, (mean[-1].copy(), var[-1].copy()) if informed else None)


class _Reader:
    """Takes in one sensor's readings for one series, in order. `counts` says how many each row has."""

    def __init__(self, stepper: EnsembleFilter, sensor: Mapped, timeline: Timeline, s: int, name: str | None) -> None:
        count, size, values = stepper.count, sensor.space.size, timeline.feeds[name].values[s]
        rows, columns = _asks(timeline, s, name)
        present = (values == values).any(axis=1)
        self.counts = np.bincount(rows[present], minlength=timeline.rows).tolist()
        self.readings = iter(np.ascontiguousarray(values[present]))
        self.asks = _rows({key: x[present] for key, x in columns.items()}, sensor.traced.arguments)
        self.sense, self.constants = sensor.kernel(), sensor.constants
        self.analyse = analyser(stepper.kind, count, stepper.space.size, size, False)
        outputs = padded(np.zeros((count, 2 * size)))
        self.outputs, self.expected, self.noise = blocks(outputs), outputs[:count, :size], outputs[:count, size:]

    def read(self, whole: np.ndarray, members: np.ndarray, mean: np.ndarray, var: np.ndarray, seed: int) -> float:
        """Updates the members, which `whole` has in blocks, and their moments. Returns the log-likelihood."""
        checked(self.sense(self.outputs, self.constants, 0, 0, 1, whole, *next(self.asks)))
        return checked(self.analyse(members, mean, var, members, self.expected, self.noise, next(self.readings), seed))[
            0
        ]


def _of_series(arrays: Columns, s: int) -> Columns:
    return {name: x[s % len(x)] for name, x in arrays.items()}


def _moves(timeline: Timeline, s: int) -> tuple[np.ndarray, Columns]:
    """Whether a move leads to each row, and the arguments of those that do."""
    t = timeline.t[s % len(timeline.t)]
    before = np.append(timeline.start[s % len(timeline.start)], t[:-1])
    moving = t > before
    left = np.maximum(np.flatnonzero(moving) - 1, 0)
    inputs = {name: x[left] for name, x in _of_series(timeline.inputs, s).items()}
    return moving, inputs | {"t": before[moving], "dt": (t - before)[moving]}


def _asks(timeline: Timeline, s: int, sensor: str | None) -> tuple[np.ndarray, Columns]:
    """The row of each of a sensor's readings, and its arguments."""
    feed, rows = timeline.feeds[sensor], np.arange(timeline.rows)
    if feed.bounds is not None:
        rows = rows.repeat(np.diff(feed.bounds))
    shared = _of_series(timeline.inputs | {"t": timeline.t}, s)
    return rows, {name: x[rows] for name, x in shared.items()} | _of_series(feed.inputs, s)


def _rows(columns: Columns, names: Iterable[str]) -> Iterator[tuple[Any, ...]]:
    """The named arguments of each call, as a kernel takes them."""
    packed = [np.ascontiguousarray(columns[name], float) for name in names]
    return zip(*(x if x.ndim > 1 else x.tolist() for x in packed), strict=True) if packed else itertools.repeat(())


def _first(columns: Columns, names: Iterable[str]) -> dict[str, Any]:
    given = [name for name in names if name in columns]
    return dict(zip(given, next(_rows(columns, given)), strict=True))
