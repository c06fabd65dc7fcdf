"""What the verbs share: their settings, and a run on data in memory."""

from collections.abc import Mapping

from ..engine.method import Gate, Method
from ..engine.run import Task
from ..errors import ModelError
from ..methods.extended import Extended
from ..model.distribution import probability
from ..timeline.timeline import Timeline
from ..tracing.function import TracedModel
from .source import RunRecord
from .trajectory import Trajectory

_DEFAULT = Extended()


def settings(method: Method | None, gate: Gate) -> tuple[Method, Gate]:
    """The `method=` and `gate=` of any verb, checked."""
    if method is not None and not isinstance(method, Method):
        raise ModelError(f"method must be a value such as km.Extended() or km.Unscented(), not {method!r:.60}")
    return method or _DEFAULT, None if gate is None else _checked_gate(gate)


def _checked_gate(gate: float | Mapping[str, float]) -> Gate:
    """Its names are checked where the model is known."""
    if not isinstance(gate, Mapping):
        return float(probability(gate, "gate"))
    return {name: float(probability(x, f"the gate of {name!r}")) for name, x in gate.items() if x is not None} or None


def run_on(timeline: Timeline, task: Task, traced: TracedModel, method: Method, gate: Gate) -> Trajectory:
    """Filter or smooth a timeline, which the result then keeps."""
    run = method.run(traced, timeline, gate)
    estimate = run.estimate(timeline, task)
    return Trajectory(estimate, timeline, RunRecord(run.traced, run, timeline, task, gate, estimate))
