"""What the verbs share: their settings, and a run on data in memory."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from ..engine.method import Gate, Method
from ..engine.run import Task
from ..errors import DataError, ModelError
from ..methods.extended import Extended
from ..model.distribution import probability
from ..model.space import Space
from ..timeline.arrays import floats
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


def run_on(
    timeline: Timeline, task: Task, traced: TracedModel, method: Method, gate: Gate, start: np.ndarray | None = None
) -> Trajectory:
    """Filter or smooth a timeline, which the result then keeps."""
    run = method.run(traced, timeline, gate)
    if start is not None and not run.can_reach_minimum:
        raise ModelError(
            f"start= says where a search begins, and {method!r} makes none on this model: leave it out, or use "
            "km.Extended()"
        )
    run.start = start
    estimate = run.estimate(timeline, task)
    return Trajectory(estimate, timeline, RunRecord(run.traced, run, timeline, task, gate, estimate))


def guessed_states(start: Trajectory | ArrayLike, space: Space, timeline: Timeline) -> np.ndarray:
    """The `start=` of a smoother, checked, as (S or 1, T, size). One state stands for every row."""
    states = floats(start.mean if isinstance(start, Trajectory) else start, "start")
    rest = () if space.scalar else (space.size,)
    one, many = (timeline.rows, *rest), (timeline.series, timeline.rows, *rest)
    if states.shape not in (rest, one, many):
        raise DataError(
            f"start has shape {states.shape}: give it that of the result's mean, {many if timeline.many else one}"
        )
    if not np.isfinite(states).all():
        raise DataError("start has NaN or infinity in it: give a finite state for every row")
    return np.broadcast_to(states, many if states.shape == many else one).reshape(-1, timeline.rows, space.size).copy()
