"""Run the compiled programs over a timeline, in tiles: blocks of series across threads, and stretches of rows in turn.

Python regains control between tiles, so Ctrl-C works, and a run switches to faster code once nothing is unknown.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ...compiler import jit, memory
from ...compiler.threads import parallel_map, shares, thread_count
from ...errors import DataError, ModelError
from ...model.model import CLOCK, Model
from ...model.space import Space
from ...timeline.timeline import Feed, Timeline
from ..base import Estimate, Run, Task, breakdown
from .backward import backward
from .constrain import infeasible
from .forward import Feeding, forward
from .programs import CONSTRAINTS, FIRST_SENSOR, LARGEST_GROUP, MOTION, plan_for
from .recipe import Recipe
from .report import innovation_shapes, innovation_size, split_innovation
from .robust import CONFIRMS, after_jumps, doubtable
from .rows import Rows
from .steady import WINDOW, can_settle

TILE_WORK = 2e7  # multiplications, roughly, in one call: some milliseconds
WORTH_A_CALL = 100  # steps that repay laying out a large model, if they take no more than a hundred times that work
TILE_RECORDS = 1 << 18  # numbers that the smoother keeps for a block of short series, so that they stay in cache
RECORD_ROOM = 64 << 20  # bytes that the smoother may keep, however small its result
WORTH_KEEPING = 32  # states, past which to filter a row again takes longer than to touch fresh memory for its record
Stretch = tuple[int, int, bool]  # the first row, the end, and whether anything is unknown at the start
WORTH_SWITCHING = 3000  # steps, below which the code that allows unknowns runs throughout


class Batch:
    """One task on one timeline. `starts` and `constants` have S rows or one; it leaves `states` and `loglik`."""

    def __init__(
        self, recipe: Recipe, timeline: Timeline, task: str, starts: np.ndarray, constants: np.ndarray
    ) -> None:
        self.recipe, self.timeline, self.task, self.starts = recipe, timeline, task, starts
        count = max(timeline.series, len(starts))
        self.states, self.loglik = np.empty((count, starts.shape[1])), np.empty(count)
        self.layout, self.constants, self.cancelled = recipe.layout, constants, False
        self.arrays = [timeline.t, constants]
        feedings, n, m = self._line_up(), recipe.space.dims, sum([each.space.dims for each in recipe.sensors.values()])
        steps = TILE_WORK / (100 + n * n * (n + m)) / (1 + 3 * self.layout.modes)
        self.tile_steps = 1 + int(max(steps, min(100 * steps, WORTH_A_CALL)))
        is_plain = task in ("filter", "smooth", "loglik") and not (recipe.constraints or recipe.opaque)
        lanes = jit.lane_count() if is_plain and count > 2 else 1
        is_long = timeline.rows > max(8 * WINDOW, self.tile_steps // 50)
        may_settle = is_long and is_plain and (lanes == 1 or n > LARGEST_GROUP + 2) and can_settle(recipe, timeline)
        if may_settle:
            self.arrays.append(np.zeros((count, 1)))
        self.options = "smooth" if task == "sample" else task, feedings, may_settle
        self.plan = plan_for(recipe, self.options, lanes, self.layout.couplings(starts))

    def _line_up(self) -> tuple[Feeding, ...]:
        """Add the inputs and the readings to the arrays, in the order that `forward` takes."""
        recipe, timeline, feedings = self.recipe, self.timeline, []
        if recipe.motion:
            self.arrays += [timeline.inputs[name] for name in recipe.motion.arguments if name not in CLOCK]
        for name, sensor in recipe.sensors.items():
            feed, names = timeline.feeds[name], [key for key in sensor.arguments if key != "t"]
            feedings.append(Feeding(feed.bounds is not None, tuple(filter(feed.inputs.__contains__, names))))
            self.arrays += [feed.values] if feed.bounds is None else [feed.values, feed.bounds[:-1], feed.bounds[1:]]
            self.arrays += [feed.inputs[key] if key in feed.inputs else timeline.inputs[key] for key in names]
        return tuple(feedings)

    def run(self, *outputs: np.ndarray) -> None:
        """Fill the task's outputs, each (S, ...)."""
        if len(self.states) == 1 or self.recipe.opaque:
            self._block(slice(0, len(self.states)), outputs)
            return
        try:
            parallel_map(lambda block: self._block(block, outputs), self._blocks())
        finally:
            self.cancelled = True

    def _blocks(self) -> list[slice]:
        """Series that are worked on together, in whole sets of lanes."""
        self.plan.kernel(forward, self.layout.unknown(self.starts), *self.options)  # settles the lanes
        lanes, fewest, most = self.plan.lanes, self.tile_steps // 40, self.tile_steps
        if self.task == "smooth":  # of one size, so that the records' memory is used again
            fewest = most = min(most, TILE_RECORDS // self.plan.record_size)
        sets = lambda steps: max(1, steps // (self.timeline.rows * lanes))
        ranges = shares(-(-len(self.states) // lanes), sets(fewest), sets(most), thread_count())
        return [slice(low * lanes, high * lanes) for low, high in ranges]

    def begin(self, block: slice) -> np.ndarray:
        """A block's states, at the start. They are written only now, by the thread that will use them."""
        states, starts, times = self.states[block], self.starts, self.timeline.start
        states[:] = starts[block] if len(starts) > 1 else starts
        states[:, self.layout.time] = times[block] if len(times) > 1 else times
        return states

    def _stretches(self, states: np.ndarray) -> Iterator[Stretch]:
        rows, low, unknown = self.timeline.rows, 0, len(self.starts) > 1 or self.layout.unknown(self.starts)
        while low < rows and not self.cancelled:
            unknown, length = unknown and self.layout.unknown(states), max(1, self.tile_steps // len(states))
            if unknown and rows * len(self.states) > WORTH_SWITCHING:
                length = min(length, max(16, 2 * low))
            yield low, min(low + length, rows), unknown
            low += length

    def _forward(self, block: slice, states: np.ndarray, stretch: Stretch, outputs: Any, *leaping: bool) -> Any:
        """Filter one stretch. For the smoother, `outputs` are the marks on readings, and its records are returned."""
        (low, high, unknown), arrays, plan, records = stretch, self.arrays, self.plan, None
        if len(states) < len(self.states):
            arrays = [x[block] if x.ndim > 1 and len(x) > 1 else x for x in arrays]
        kernel = plan.kernel(forward, unknown, *self.options, *leaping)
        if self.options[0] == "smooth":
            records = memory.empty(-(-len(states) // plan.lanes), high - low, plan.record_size, plan.lanes)
            outputs = [records, *outputs]
        self._raise(kernel(states, low, high, *arrays, *outputs), block)
        return records

    def _record(self, block: slice, states: np.ndarray, room: int, *marking: Any) -> list[tuple[Any, ...]]:
        """Once the records would outgrow their `room`, a stretch keeps only its first state, and is filtered again."""
        passed = []
        for stretch in self._stretches(states):
            before = states.copy()
            records = self._forward(block, states, stretch, *marking)
            room -= records.nbytes
            passed.append((stretch, before, records if room > 0 else None))
        return passed

    def smooth(self, block: slice, means: np.ndarray, other: np.ndarray) -> None:
        """A jump shows only some readings after it. If there are any, further passes take each where it began."""
        states, layout = self.states[block], self.layout
        room = max(RECORD_ROOM, (means.nbytes + other.nbytes) * (2 if layout.space.dims > WORTH_KEEPING else 1))
        shapes = [(len(states), self.timeline.feeds[name].values.shape[1]) for name in doubtable(self.recipe)]
        # Most runs have no jump, so at first all the readings of a series share one place, for their highest mark.
        start, highest = states.copy(), np.zeros(len(states))
        marking: tuple[Any, ...] = ([np.ndarray(shape, buffer=highest, strides=(8, 0)) for shape in shapes],)
        passed = self._record(block, states, room, *marking)
        if shapes and CONFIRMS in highest:
            passed.clear()
            self._record(block, start.copy(), 0, marks := [np.zeros(shape) for shape in shapes])
            marking = [after_jumps(x) for x in marks], True
            passed = self._record(block, start, room, *marking)
            states[:, : layout.deviance] = start[:, : layout.deviance]  # the likelihood stays the filter's
            states[:, layout.doubts :] = start[:, layout.doubts :]
        smoothed = np.zeros((len(means), layout.size))
        smoothed[:, layout.weights : layout.columns] = states[:, layout.weights : layout.columns]
        constants = self.constants[block] if len(self.constants) > 1 else self.constants
        while passed and not self.cancelled:
            stretch, before, records = passed.pop()
            records = self._forward(block, before, stretch, *marking) if records is None else records
            kernel = self.plan.kernel(backward, stretch[2], self.task == "sample")
            self._raise(kernel(smoothed, *stretch[:2], means, other, constants, records), block)

    def _block(self, block: slice, outputs: Any) -> None:
        states = self.begin(block)
        if len(self.states) > 1:
            outputs = [x[block] for x in outputs]
        if self.task == "smooth":
            self.smooth(block, *outputs)
        else:
            for stretch in self._stretches(states):
                self._forward(block, states, stretch, outputs)
        self.loglik[block] = self.layout.loglik(states)

    def _raise(self, outcome: Any, block: slice) -> None:
        if outcome is None and not self.recipe.opaque:
            return
        recipe, timeline, error = self.recipe, self.timeline, self.recipe.tracer.pending_error()
        if jit.checked(outcome) is None:
            if error is not None and not isinstance(error, Exception):
                raise error
            return
        place, stage = divmod(outcome, FIRST_SENSOR + len(recipe.names))
        series, row = divmod(place, timeline.rows)
        series = block.start + series * (self.task != "sample")
        where = f"at {timeline.place(row, series)}"
        if stage == CONSTRAINTS:
            raise infeasible(where) if error is None else breakdown("constraint", where, {}, error)
        if stage == MOTION:
            assert recipe.motion
            arguments = timeline.arguments(recipe.motion.arguments, series, max(row - 1, 0))
            if not all(np.isfinite(x).all() for x in arguments.values()):
                where = f"at {timeline.place(max(row - 1, 0), series)}"
            raise breakdown(recipe.motion.name, where, arguments, error)
        name = recipe.names[stage - FIRST_SENSOR]
        sensor, feed = recipe.sensors[name], timeline.feeds[name]
        failures = []
        for reading in feed.span(row):
            own = (
                where if feed.bounds is None else f"at reading {reading} of its stream ({timeline.place(row, series)})"
            )
            failures.append(
                breakdown(sensor.name, own, timeline.arguments(sensor.arguments, series, row, feed, reading), error)
            )
        raise next((failure for failure in failures if isinstance(failure, DataError)), failures[0])


class GaussianRun(Run):
    def __init__(self, model: Model, method: Any, timeline: Timeline, gate: float | None) -> None:
        motion = None if model.motion is None else timeline.examples(model.motion_signature)
        asked = model.sensor_signatures
        sensors = {name: timeline.examples(asked[name], feed) for name, feed in timeline.feeds.items()}
        self.recipe = recipe = Recipe(model, method, gate, motion, sensors)
        for name, sensor in recipe.sensors.items():
            timeline.require_sizes(name, sensor.space)
        self.layout = recipe.layout
        self.prior = self.layout.pack(model.prior)

    def _batch(self, timeline: Timeline, task: str, start: np.ndarray | None = None) -> Batch:
        starts = self.prior[None] if start is None else np.atleast_2d(start)
        return Batch(self.recipe, timeline, task, starts, self.recipe.constants[None])

    def estimate(self, timeline: Timeline, task: Task, after: Estimate | None = None) -> Estimate:
        space, batch = self.recipe.space, self._batch(timeline, task, after.final if after else None)
        mean = memory.empty(timeline.series, timeline.rows, space.size + self.layout.modes)
        cov = memory.empty(timeline.series, timeline.rows, space.dims, space.dims)
        batch.run(mean, cov)
        extras = {"modes": mean[..., space.size :]} if self.layout.modes else {}
        mean = mean[..., : space.size].copy() if extras else mean
        return Rows(space, mean, cov, batch.loglik, batch.states, **extras)

    def innovations(
        self, timeline: Timeline, gain: bool = False
    ) -> dict[str | None, tuple[Space, dict[str, np.ndarray]]]:
        return self._innovations(self._batch(timeline, "gain" if gain else "innovations"))

    def _innovations(self, batch: Batch) -> dict[str | None, tuple[Space, dict[str, np.ndarray]]]:
        spaces = {name: sensor.space for name, sensor in self.recipe.sensors.items()}
        shapes = {
            name: innovation_shapes(self.recipe.space, space, batch.task == "gain") for name, space in spaces.items()
        }
        rows = {name: feed.values.shape[1] for name, feed in batch.timeline.feeds.items()}
        outputs = {name: np.zeros((len(batch.states), rows[name], innovation_size(shapes[name]))) for name in spaces}
        batch.run(*outputs.values())
        return {name: (spaces[name], split_innovation(outputs[name], shapes[name])) for name in spaces}

    def forecast(self, states: Estimate, t: np.ndarray, inputs: dict[str, np.ndarray]) -> dict[str | None, Estimate]:
        """Each state becomes a series of one row whose reading is missing."""
        recipe, shape = self.recipe, states.mean.shape[:2]
        each = lambda x: np.ascontiguousarray(np.broadcast_to(x, shape + x.shape[2:])).reshape(-1, 1, *x.shape[2:])
        asked = {name: x.shape for function in recipe.functions for name, x in function.arguments.items()}
        for sensor in recipe.sensors.values():
            if missing := [name for name in sensor.arguments if name not in inputs and name != "t"]:
                raise DataError(
                    f"the {sensor.name} asks for {missing[0]!r}: pass it as inputs, with one row for each time"
                )
        given = {
            name: each(inputs[name]) if name in inputs else np.zeros((1, 1, *rest)) for name, rest in asked.items()
        }
        feeds = {name: Feed(np.full((1, 1, sensor.space.size), np.nan)) for name, sensor in recipe.sensors.items()}
        timeline = Timeline(each(t), each(t)[:, 0], given, feeds, shape[0] * shape[1])
        starts = self.layout.pack_moments(each(states.mean)[:, 0], each(states.cov)[:, 0])
        found = {}
        for name, (space, parts) in self._innovations(self._batch(timeline, "innovations", starts)).items():
            mean, cov = (parts[key].reshape(shape + parts[key].shape[2:]) for key in ("expected", "cov"))
            if (bad := np.argwhere(np.isnan(mean).any(axis=-1) | np.isnan(cov).any(axis=(-1, -2)))).size:
                arguments = {key: x[bad[0, 0] % len(x), bad[0, 1]] for key, x in inputs.items()}
                raise breakdown(recipe.sensors[name].name, f"at time number {bad[0, 1]}", arguments)
            found[name] = Estimate(space, mean, cov)
        return found

    def sample(self, timeline: Timeline, count: int, rng: Any) -> np.ndarray:
        space, batch, rng = self.recipe.space, self._batch(timeline, "sample"), np.random.default_rng(rng)
        paths = np.empty((timeline.series, count, timeline.rows, space.size))
        for series in range(timeline.series):
            normals = rng.standard_normal((count, timeline.rows, space.dims))
            batch.begin(block := slice(series, series + 1))
            batch.smooth(block, paths[series], normals)
        if not np.isfinite(paths).all():
            raise ModelError("part of the state is still unknown after all the readings, so it cannot be sampled")
        return paths


def logliks(runs: Sequence[GaussianRun], timeline: Timeline) -> np.ndarray:
    """On one series, models of the same structure run side by side in SIMD lanes."""
    groups: dict[Any, list[int]] = {}
    for i, run in enumerate(runs):
        groups.setdefault(run.recipe.key if timeline.series == 1 and not run.recipe.opaque else i, []).append(i)
    found = np.empty(len(runs))
    for members in groups.values():
        first = runs[members[0]]
        if timeline.series > 1 or first.recipe.opaque:
            batch = first._batch(timeline, "loglik")
        else:
            chosen = (members * 3)[: max(3, len(members))]  # a lone model runs in lanes too, which saves a compilation
            starts = np.array([runs[i].prior for i in chosen])
            constants = np.array([runs[i].recipe.constants for i in chosen])
            batch = Batch(first.recipe, timeline, "loglik", starts, constants)
        batch.run()
        found[members] = batch.loglik.sum() if timeline.series > 1 else batch.loglik[: len(members)]
    return found
