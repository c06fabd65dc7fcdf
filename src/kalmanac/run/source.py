"""What a trajectory came from, kept so that what few callers read can be computed on demand."""

from functools import cache

import numpy as np

from ..compiler import jit, memory
from ..compiler.graph import INT, reinterpret
from ..compiler.program import Program
from ..compiler.threads import parallel_map
from ..errors import DataError
from ..methods.base import Estimate, Run, Task
from ..model.gaussian import Gaussian
from ..model.model import Model
from ..timeline.extend import last_row, on_steps, with_rows
from ..timeline.timeline import Timeline
from ..tracing.untraced import first_usable

_STRANDS = 32
_PART = _STRANDS << 13  # words that one thread hashes at a time
COPIED = 1 << 20  # bytes. A larger array of the user's is not copied, but must then not change


class Source:
    def __init__(self, model: Model, run: Run, timeline: Timeline, task: Task, gate: float | None) -> None:
        self.model, self.run, self.task, self.gate = model, run, task, gate
        self._borrowed: list[tuple[np.ndarray, int]] = []
        timeline.t, timeline.start = timeline.t if timeline.counted else self._keep(timeline.t), timeline.start.copy()
        for feed in timeline.feeds.values():
            feed.values = self._keep(feed.values)
            feed.inputs = feed.inputs and {name: self._keep(x) for name, x in feed.inputs.items()}
        timeline.inputs = timeline.inputs and {name: self._keep(x) for name, x in timeline.inputs.items()}
        self._timeline = timeline
        self.estimate = run.estimate(timeline, task)  # last, because its results push the data out of cache

    def _keep(self, array: np.ndarray) -> np.ndarray:
        if array.nbytes <= COPIED:
            return memory.copy(array)
        self._borrowed.append((array, _checksum(array)))
        return array

    @property
    def timeline(self) -> Timeline:
        if any(_checksum(array) != checksum for array, checksum in self._borrowed):
            raise DataError("y, t or an input was changed in place after this run: run it again, or pass it a copy")
        return self._timeline

    def is_gaussian(self, sensor: str | None) -> bool:
        """Whether a sensor returns a Gaussian, at the last estimate."""
        function, space = self.model.sensors[sensor], self.estimate.space
        examples = self._timeline.examples(self.model.sensor_signatures[sensor], self._timeline.feeds[sensor])
        arguments = {name: first_usable(name, example)[()] for name, example in examples.items()}
        try:
            with np.errstate(all="ignore"):
                return isinstance(function(space.present(self.estimate.mean[0, -1]), **arguments), Gaussian)
        except (ValueError, ArithmeticError):
            return True

    def at(self, t: np.ndarray, inputs: dict[str, np.ndarray]) -> Estimate:
        """The estimates at other times, as if rows with no readings had been there."""
        timeline, wanted, after = self.timeline, t.shape[1], None
        if self.model.stepwise:
            t = np.concatenate(_same_series(*on_steps(timeline, t)), axis=1)
        if self.estimate.final is not None and (t >= timeline.t[:, -1:]).all():
            timeline, after = last_row(timeline), self.estimate
        extended, rows = with_rows(timeline, t, {name: x for name, x in inputs.items() if name in timeline.inputs})
        found = self.run.estimate(extended, "filter" if after else self.task, after).at_rows(rows[:, :wanted])
        found.loglik = self.estimate.loglik
        return found


def _same_series(*arrays: np.ndarray) -> list[np.ndarray]:
    return [np.broadcast_to(x, (max(map(len, arrays)), x.shape[1])) for x in arrays]


def _checksum(array: np.ndarray) -> int:
    words = array.reshape(-1).view(np.int64)
    whole, hasher = len(words) // _STRANDS * _STRANDS, _hasher()
    parts = [words[low : min(low + _PART, whole)].reshape(-1, _STRANDS) for low in range(0, whole, _PART)]
    return hash((*parallel_map(lambda part: jit.checked(hasher(part)).tobytes(), parts), words[whole:].tobytes()))


@cache
def _hasher() -> jit.Kernel:
    """A hash that keeps up with memory, where a library's CRC would take as long as the filter."""
    p = Program(lanes := jit.lane_count())
    words, result = p.array("words", ("rows", _STRANDS), kind=INT), p.result(_STRANDS)
    strands = {first: p.variable(0) for first in range(0, _STRANDS, lanes)}
    for k in p.loop(p.size("rows")):
        for first, strand in strands.items():
            mixed = strand.value + words.at(k, first).load(lanes)
            mixed += mixed << 21
            strand.value = mixed ^ mixed >> 29
    for first, strand in strands.items():
        result.at(first).store(reinterpret(strand.value), lanes)
    return jit.compile_program(p)
