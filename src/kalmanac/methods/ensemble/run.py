"""A short cut for small compiled models, whose rows take less time than the general driver spends between them."""

import copy
import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from ...compiler.jit import checked
from ...timeline.timeline import Timeline
from ..base import Estimate, Task
from ..sampling.chunks import CHUNK, LANES, blocks, padded
from ..sampling.driver import KEPT, Finals, Replay, Replayed, SamplingRun
from .filter import EnsembleFilter, State
from .functions import Motion
from .serial import analyser, inflater, worth_condensing


class EnsembleRun(SamplingRun):
    """The short cut calls the kernels that the stepper does, with the same seeds, so the two agree bit for bit."""

    stepper: EnsembleFilter

    def estimate(self, timeline: Timeline, task: Task, after: Estimate | None = None) -> Estimate:
        if task == "filter" and after is None and self._is_plain(timeline):
            mean, var = np.empty((2, timeline.series, timeline.rows, self.stepper.space.size))
            ends, loglik = Finals(), np.empty(timeline.series)
            for s in range(timeline.series):
                end = self._filter(timeline, s, mean[s], var[s])
                loglik[s] = end.loglik
                ends += [end] * (timeline.series * self.stepper.size(end) <= KEPT)
            if np.isfinite(loglik).all() and np.isfinite(var).all():  # or else the driver will say what broke
                return Replayed(Replay(self, timeline, task, None), mean, var, None, loglik, ends or None)
        return super().estimate(timeline, task, after)

    def innovations(self, timeline: Timeline, gain: bool = False) -> Any:
        """With only those matrices that are asked for and that fit, over all the readings, in 512 MB."""
        run, readings = copy.copy(self), sum(math.prod(feed.values.shape[:2]) for feed in timeline.feeds.values())
        run.stepper = copy.copy(self.stepper)
        run.stepper.most_entries, run.stepper.gains = max((1 << 26) // max(readings, 1), 4096), gain
        return SamplingRun.innovations(run, timeline, gain)

    def _is_plain(self, timeline: Timeline) -> bool:
        """Whether every row is one move and one reading, of compiled functions on plain numbers."""
        stepper, ((name, feed), *others) = self.stepper, timeline.feeds.items()
        if others or feed.bounds is not None or feed.inputs or self.model.motion is None or timeline.rows < 2:
            return False
        if stepper.project or stepper.neighbours or not stepper.space.euclidean or stepper.count > LANES * CHUNK:
            return False
        if (timeline.start[:, None] < timeline.t[:, :1]).any() or not (np.diff(timeline.t) > 0).all():
            return False
        if np.isnan(feed.values).all() or not all(np.isfinite(x).all() for x in timeline.inputs.values()):
            return False
        motion, sensor = self._functions(timeline, name)
        if not (isinstance(motion, Motion) and motion.compiled and sensor.compiled and sensor.space.euclidean):
            return False
        _, noise, df = sensor.compiled.traced.arrays
        return noise.ndim == 1 and df is None and not worth_condensing(stepper.count, len(noise))

    def _functions(self, timeline: Timeline, name: str | None) -> tuple[Any, Any]:
        columns = _columns(timeline, 0, self.model.motion_signature.names)
        motion = self.stepper.motion(dict(zip(columns, next(_rows(columns, columns)), strict=True)))
        return motion, self.stepper.sensor(name, self._asked(timeline, 0, 0, name, 0))

    def _filter(self, timeline: Timeline, s: int, mean: np.ndarray, var: np.ndarray) -> State:
        stepper, ((name, feed),) = self.stepper, timeline.feeds.items()
        motion, sensor = (each.compiled for each in self._functions(timeline, name))
        start, readings = stepper.start(s), np.ascontiguousarray(feed.values[s])
        (count, n), m, seed, loglik, informed = start.members.shape, readings.shape[1], start.seed, 0.0, False
        # The members go round between two buffers. Rows past `count` only fill the last SIMD block.
        before, after = padded(start.members).copy(), padded(start.members).copy()
        outputs = np.empty((len(before), 2 * m))
        filtered, predicted, expected, noise = before[:count], after[:count], outputs[:count, :m], outputs[:count, m:]
        before, after, outputs = blocks(before), blocks(after), blocks(outputs)
        move, sense, inflate = motion.kernel(), sensor.kernel(), inflater(n)
        analyse, inflation = analyser(stepper.kind, count, n, m, False), stepper.inflation
        columns = _columns(timeline, s, (*motion.traced.arguments, *sensor.traced.arguments))
        moves, asks = _rows(columns, motion.traced.arguments), _rows(columns, sensor.traced.arguments)
        for k, present in enumerate((readings == readings).any(axis=1).tolist()):
            if k:
                if informed and inflation != 1:
                    checked(inflate(filtered, filtered, mean[k - 1], inflation))
                checked(move(after, motion.constants, seed, 0, 1, before, *next(moves)))
                seed += 1
            asked, informed = next(asks), present
            if present:
                checked(sense(outputs, sensor.constants, 0, 0, 1, after, *asked))
                loglik += checked(analyse(filtered, mean[k], var[k], predicted, expected, noise, readings[k], seed))[0]
                seed += 1
            else:
                filtered[:] = predicted
                mean[k], var[k] = stepper.summary(State(filtered, seed))[:2]
        return State(filtered, seed, loglik, None, informed, (mean[-1].copy(), var[-1].copy()) if informed else None)


def _columns(timeline: Timeline, s: int, names: tuple[str, ...]) -> dict[str, Any]:
    """Each argument's value at every row, as a kernel takes it."""
    t = timeline.t[s % len(timeline.t)]
    known = {name: x[s % len(x)] for name, x in timeline.inputs.items()} | {"t": t, "dt": np.diff(t)}
    packed = {name: np.ascontiguousarray(known[name], float) for name in names if name in known}
    return {name: x if x.ndim > 1 else x.tolist() for name, x in packed.items()}


def _rows(columns: dict[str, Any], names: Any) -> Iterator[tuple[Any, ...]]:
    return zip(*(columns[name] for name in names), strict=False) if names else itertools.repeat(())
