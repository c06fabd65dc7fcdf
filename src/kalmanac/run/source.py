"""What a trajectory came from, kept so that what few callers read can be computed on demand."""

from dataclasses import dataclass, field

import numpy as np

from ..engine.estimate import Estimate
from ..engine.method import Gate
from ..engine.run import Run, Task
from ..model.gaussian import Gaussian
from ..model.model import Model
from ..timeline.extend import last_row, on_steps, with_rows
from ..timeline.timeline import Timeline
from ..tracing.function import TracedFunction, TracedModel
from .innovations import Parts
from .nearby import rows_near
from .pickling import Reduced, with_functions


@dataclass(eq=False, repr=False)
class RunRecord:
    """A finished run. The timeline is its own, and `estimate` is what `task` gave on it."""

    traced: TracedModel
    run: Run
    timeline: Timeline
    task: Task
    gate: Gate
    estimate: Estimate
    _innovations: dict[bool, dict[str | None, Parts]] = field(default_factory=dict)  # with and without the gains

    @property
    def model(self) -> Model:
        return self.traced.model

    def __reduce__(self) -> Reduced:
        return with_functions(RunRecord, self.arguments())

    def arguments(self) -> tuple[TracedModel, Run, Timeline, Task, Gate, Estimate]:
        """What builds it again."""
        return self.traced, self.run, self.timeline, self.task, self.gate, self.estimate

    def innovations(self, sensor: str | None, gain: bool = False) -> Parts:
        """One sensor's. The first call runs the filter again, for all of them."""
        if gain not in self._innovations:
            self.traced.require_unchanged()
            self._innovations[gain] = self.run.innovations(self.timeline, gain)
        return self._innovations[gain][sensor]

    def sensor(self, name: str | None) -> TracedFunction:
        """A sensor as this run read it."""
        examples = self.timeline.examples(self.model.sensor_signatures[name], self.timeline.feeds[name])
        return self.traced.sensor(name, examples)

    def is_gaussian(self, sensor: str | None) -> bool:
        return all(issubclass(kind, Gaussian) for kind in self.sensor(sensor).kinds)

    def at(self, t: np.ndarray, inputs: dict[str, np.ndarray]) -> Estimate:
        """The estimates at other times, as if rows with no readings had been there."""
        timeline, task, wanted = self.timeline, self.task, t.shape[1]
        after: Estimate | None
        if self.model.stepwise:
            t = np.concatenate(_same_series(*on_steps(timeline, t)), axis=1)
        if self.estimate.final is not None and (t >= timeline.t[:, -1:]).all():
            timeline, task, after = last_row(timeline), "filter", self.estimate
        else:
            timeline, after = rows_near(self.run, timeline, task, self.estimate, t)
        extended, rows = with_rows(timeline, t, {name: x for name, x in inputs.items() if name in timeline.inputs})
        found = self.run.estimate(extended, task, after).at_rows(rows[:, :wanted])
        found.share_loglik(self.estimate)
        return found


def _same_series(*arrays: np.ndarray) -> list[np.ndarray]:
    return [np.broadcast_to(x, (max(map(len, arrays)), x.shape[1])) for x in arrays]
