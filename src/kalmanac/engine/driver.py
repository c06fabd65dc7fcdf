"""Run a scan over a timeline in tiles: blocks of series across threads, and stretches of rows in turn.

Python regains control between tiles, so Ctrl-C works, and the smoother can keep checkpoints in place of records.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from time import perf_counter

import numpy as np

from ..compiler import jit, memory
from ..compiler.threads import parallel_map, shares, thread_count
from ..timeline.timeline import Timeline
from .channels import Lineup
from .failure import MOTION, Failure
from .filter import BACKWARD, Filter
from .interpreted import Located
from .scan import scan

TILE_WORK = 2e7  # multiplications, roughly, in one call: some milliseconds
WORTH_A_CALL = 100  # rows that repay laying out a large model, if they take no more than a hundred times that work
TILE_SECONDS = 0.01  # where the work of a row cannot be told beforehand
WORTH_SWITCHING = 3000  # rows, below which the code of a passing variant runs throughout
TILE_RECORDS = 1 << 18  # numbers that the smoother keeps for a block of short series, so that they stay in cache
RECORD_ROOM = 64 << 20  # bytes that the smoother may keep, however small its result
MOST_TILE = 32 << 20  # bytes that the states of every row of a tile would take, for the smoother
MOST_FINAL = 256 << 20  # bytes of the last states of many series that are worth keeping, to go on from

Outputs = Sequence[np.ndarray]  # those of each row, and then those of each channel's readings


@dataclass(slots=True)
class Stretch:
    """Rows that take one call. The smoother keeps their `records`, or the `checkpoint` at their start, or neither."""

    low: int
    high: int
    variant: Hashable
    checkpoint: np.ndarray | None = None
    records: np.ndarray | None = None


class Scan:
    """One task of a filter on one timeline. `starts` (by default the prior) and `constants` have S rows or one.

    `run` leaves `loglik`, and `finals`, the filter's last states, unless those are too many to keep.
    """

    def __init__(
        self,
        filter: Filter,
        timeline: Timeline,
        task: str,
        starts: np.ndarray | None = None,
        constants: np.ndarray | None = None,
    ) -> None:
        self.filter, self.timeline, self.task, self.starts = filter, timeline, task, starts
        if filter.pool.opaque:
            filter.traced.require_unchanged()
        self.count = timeline.series if starts is None else max(timeline.series, len(starts))
        self.lineup = Lineup(filter, timeline, filter.constants[None] if constants is None else constants)
        self.kernels = filter.kernels(task, timeline, starts)
        rows = TILE_WORK / filter.row_cost
        self.tile_rows = 1 + int(max(rows, min(100 * rows, WORTH_A_CALL)))
        self.loglik, self.is_cancelled = np.empty(self.count), False
        is_small = self.count == 1 or self.count * filter.state_bytes() <= MOST_FINAL
        self.finals: np.ndarray | None = np.empty((self.count, filter.state_size), filter.dtype) if is_small else None

    def run(self, outputs: Outputs = ()) -> None:
        """Fill the task's outputs, each (S, ...)."""
        if self.count == 1:
            self._run_block(slice(0, 1), outputs)
            return
        work = lambda block: self._run_block(block, [x[block] for x in outputs])
        try:
            if self.filter.pool.opaque:  # threads would only queue for the interpreter
                for block in self._blocks():
                    work(block)
            else:
                parallel_map(work, self._blocks())
        finally:
            self.is_cancelled = True

    def _run_block(self, block: slice, outputs: Outputs) -> None:
        states = self.begin(block)
        if self.task in BACKWARD:
            self.smooth(block, states, outputs)
        else:
            self.forward(block, states, outputs)
        self.loglik[block] = self.filter.loglik(states)

    def forward(self, block: slice, states: np.ndarray, outputs: Outputs) -> None:
        filter, rows = self.filter, self.timeline.rows
        if rows * self.count < min(self.tile_rows, WORTH_SWITCHING) and filter.has_fixed_cost:
            self.call(self.task, block, states, Stretch(0, rows, filter.variant(states)), outputs)
            return
        for stretch in self.stretches(states):
            self.call(self.task, block, states, stretch, outputs)

    def by_channel(
        self, count: int | None = None, allocate: Callable[..., np.ndarray] | None = None
    ) -> list[np.ndarray]:
        """Zeros, by default, for what the task keeps for each reading, of every series or of `count` of them."""
        filter, lineup = self.filter, self.lineup
        allocate = allocate or (lambda *shape: np.zeros(shape, filter.dtype))
        sizes = [filter.reading_output(self.task, lineup.names[each.numbers[0]]) for each in lineup.wiring.channels]
        pairs = zip(lineup.wiring.channels, sizes, strict=True)
        return [allocate(count or self.count, lineup.offsets(each)[-1], size) for each, size in pairs]

    def _blocks(self) -> list[slice]:
        """Series that are worked on together, in whole sets of lanes."""
        task = "record" if self.task in BACKWARD else self.task
        self._kernel(task, self.filter.variant(self.begin(slice(0, 1))))  # which settles the lanes
        lanes, fewest, most = self.kernels.lanes, self.tile_rows // 40, self.tile_rows
        if task == "record":  # of one size, so that the records' memory is used again
            fewest = most = min(most, TILE_RECORDS // self.kernels.record_size)
        if not self.filter.has_fixed_cost:
            fewest = most = min(most, WORTH_A_CALL, MOST_TILE // self.filter.state_bytes())
        sets = lambda rows: max(1, rows // (self.timeline.rows * lanes))
        ranges = shares(-(-self.count // lanes), sets(fewest), sets(most), thread_count())
        return [slice(low * lanes, min(high * lanes, self.count)) for low, high in ranges]

    def begin(self, block: slice) -> np.ndarray:
        """A block's states, at the start. They are written only now, by the thread that will use them."""
        filter, starts = self.filter, self.starts
        if self.finals is None:
            states = np.empty((block.stop - block.start, filter.state_size), filter.dtype)
        else:
            states = self.finals[block]
        if starts is None:
            filter.init(states, (self.timeline.first or 0) + block.start)
        else:
            states[:] = starts[block] if len(starts) > 1 else starts
        return states

    def stretches(self, states: np.ndarray, most: int | None = None, first: int = 0) -> Iterator[Stretch]:
        """Each is to be run before the next is asked for."""
        filter, rows, low = self.filter, self.timeline.rows, first
        most = most or max(1, self.tile_rows // len(states))
        affordable, variant = most if filter.has_fixed_cost else 1, filter.variant(states)
        while low < rows and not self.is_cancelled:
            length = affordable
            if low and variant:
                variant = filter.variant(states)
            if variant and rows * self.count > WORTH_SWITCHING:
                length = min(length, max(16, 2 * low))
            began = perf_counter()
            yield Stretch(low, min(low + length, rows), variant)
            low += length
            if not filter.has_fixed_cost:
                pace = TILE_SECONDS / (perf_counter() - began + 1e-9)
                affordable = max(1, min(int(length * min(pace, 16)), most))

    def _kernel(self, task: str, variant: Hashable) -> jit.Kernel:
        return self.kernels.get(self.filter, scan, task, variant, self.lineup.wiring)

    def call(self, task: str, block: slice, states: np.ndarray, stretch: Stretch, outputs: Outputs = ()) -> None:
        """Take a block's states through one stretch. A task that needs records has the stretch's."""
        kernel, arrays = self._kernel(task, stretch.variant), self.lineup.by_series
        if block.stop - block.start < self.count:
            arrays = [x[block] if len(x) > 1 else x for x in arrays]
        if task == "record":
            shape = -(-len(states) // self.kernels.lanes), stretch.high - stretch.low, self.kernels.record_size
            allocate = memory.empty if self.filter.dtype is float else lambda *shape: np.empty(shape, object)
            stretch.records = allocate(*shape, self.kernels.lanes)
        if stretch.records is not None:
            outputs = [*outputs, stretch.records]
        try:
            outcome = kernel(states, stretch.low, stretch.high, *arrays, *self.lineup.shared, *outputs)
        except Located as located:
            error = located.at(self.timeline, block.start)
            raise error from error.__cause__
        if outcome is not None or self.filter.pool.opaque:
            self._raise(outcome, block, len(states))

    def smooth(self, block: slice, states: np.ndarray, outputs: Outputs) -> None:
        """Filter a block, and go back over it."""
        stretches = self.record(block, states, self.room(outputs))
        for _ in self.backward(block, states, stretches, outputs):
            pass

    def room(self, outputs: Outputs) -> int:
        """How many bytes of records the smoother may keep."""
        return max(RECORD_ROOM, sum([x.nbytes for x in outputs if x.strides[1]]))

    def record(
        self,
        block: slice,
        states: np.ndarray,
        room: int,
        outputs: Outputs = (),
        most: int | None = None,
    ) -> list[Stretch]:
        """Filter for the smoother. Once the records outgrow their room, only checkpoints are kept, so far apart that
        memory grows as the root of the rows.
        """
        stretches, spacing, due = [], math.isqrt(self.timeline.rows), 0
        fitting = max(1, min(self.tile_rows // len(states), MOST_TILE // self.filter.nbytes(states)))
        for stretch in self.stretches(states, most or fitting):
            checkpoint = states.copy() if stretch.low >= due else None
            self.call("record", block, states, stretch, outputs)
            assert stretch.records is not None
            if (room := room - self.filter.nbytes(stretch.records)) < 0:
                stretch.records, stretch.checkpoint = None, checkpoint
                due = due if checkpoint is None else stretch.low + spacing
            stretches.append(stretch)
        return stretches

    def backward(
        self,
        block: slice,
        states: np.ndarray,
        stretches: list[Stretch],
        outputs: Outputs,
        again: Callable[[np.ndarray, Stretch], None] | None = None,
    ) -> Iterator[tuple[int, np.ndarray]]:
        """From the filter's last states. Yields the first row of each stretch, and the smoother's states there.

        `again` makes the records of a stretch that has none.
        """
        smoothed = self.filter.init_backward(states)
        if self.task == "sample":  # each of the outputs' series is a path of the block's one
            smoothed = smoothed.repeat(len(outputs[0]), axis=0)
        again = again or (lambda states, stretch: self.call("record", block, states, stretch))
        while stretches and not self.is_cancelled:
            if stretches[-1].records is None:
                first = next(i for i in reversed(range(len(stretches))) if stretches[i].checkpoint is not None)
                checkpoint = stretches[first].checkpoint
                assert checkpoint is not None
                for stretch in stretches[first:]:
                    again(checkpoint, stretch)
            stretch = stretches.pop()
            self.call(self.task, block, smoothed, stretch, outputs)
            yield stretch.low, smoothed

    def _raise(self, outcome: int | None, block: slice, count: int) -> None:
        filter, timeline = self.filter, self.timeline
        if jit.checked(outcome) is None:
            if (error := filter.pool.pending_error()) is not None and not isinstance(error, Exception):
                raise error
            return
        assert outcome is not None
        failure = Failure.of(outcome, len(self.lineup.names), count)
        series = min(block.start + failure.series, block.stop - 1)
        if failure.sensor == MOTION:
            row, origin = failure.index, max(failure.index - 1, 0)
            arguments = timeline.arguments(filter.motion_arguments or (), series, origin)
            is_finite = all(np.isfinite(x).all() for x in arguments.values())
            raise filter.error(failure, f"at {timeline.place(row if is_finite else origin, series)}", arguments)
        name = self.lineup.names[failure.sensor]
        feed, (row, reading) = timeline.feeds[name], self.lineup.locate(failure.sensor, failure.index)
        where = timeline.place(row, series)
        where = f"at {where}" if feed.bounds is None else f"at reading {reading} of its stream ({where})"
        raise filter.error(
            failure, where, timeline.arguments(filter.sensor_arguments[name], series, row, feed, reading)
        )
