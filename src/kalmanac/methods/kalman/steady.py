"""The steady state: once a linear filter's covariance has stopped changing, a regular row need only move the mean.

It counts as stopped only when it changes by no more than its own rounding, so the answer is that of the full step.
"""

from collections.abc import Iterator
from functools import reduce
from itertools import pairwise
from typing import Any

import numpy as np

from ...compiler.derive import affine
from ...compiler.graph import Node, Value, both, either, negate, select
from ...compiler.program import View
from ...compiler.variables import Held
from ...engine.step import MotionCall, Row, SensorCall, Step
from ...linalg.conditional import whiten
from ...linalg.workspace import Matrix
from ...model.gaussian import presence
from ...timeline.timeline import Timeline
from ...tracing.expression import Expression
from . import equations
from .carry import Carried, KalmanState
from .functions import has_nonfinite_input
from .model import GaussianModel
from .observation import Observation, Update, Verdict
from .panel import is_panel
from .report import repeat_moments
from .step import KalmanStep, is_lost

WINDOW = 32  # rows, over which a slow drift shows. One more is then tried alone, in case the covariance goes round
STILL = 1e-13  # a change over the window, relative to the spread of each state given those after it


def is_time_invariant(model: GaussianModel) -> bool:
    """Whether regular rows all do the same to the covariance."""
    is_plain = model.motions and not (model.gate or model.layout.modes or model.constraints or model.pool.opaque)
    if any(is_panel(each) and each.space.dims > 2 * each.domain.dims**2 for each in model.sensors.values()):
        return False  # to collapse it is quicker than to apply a steady gain
    return bool(is_plain) and all(map(_is_invariant, model.pool.functions))


def _is_invariant(function: Expression) -> bool:
    """Whether it is linear, with slopes and noise that depend on nothing but the time step."""
    if function.extras or function.arrays[-1] is not None:
        return False
    inputs = [x for name, part in function.arguments.items() if name != "dt" for x in np.asarray(part, object).flat]
    varying, size = [*function.state, *inputs], function.space.size
    mean, noise = function.outputs[:size], function.outputs[size:]
    return all(function.straight()) and all(affine(mean, varying, [])) and all(affine(noise, [], varying))


def is_mostly_regular(model: GaussianModel, timeline: Timeline) -> bool:
    """As judged by the last rows."""
    if "dt" in model.motions[0].arguments and len({b - a for a, b in pairwise(timeline.t[0, -WINDOW:].tolist())}) > 1:
        return False
    feeds = timeline.feeds.values()
    gaps = sum(np.isnan(feed.values[0, -8 * WINDOW :]).any(axis=1).sum() for feed in feeds)
    return gaps < 8 and all(feed.bounds is None for feed in feeds)


class SteadyState(KalmanState):
    """With what watches the covariance, and what the last full update of each sensor left."""

    def __init__(self, step: KalmanStep, stored: View, target: View) -> None:
        tier, p = step.tier, step.program
        super().__init__(tier, step.model.layout, stored, target)
        self.old_columns = Carried(tier, tier.ws.copy(self.columns.value), triangle=True)
        self.old_weights = Carried(tier, tier.ws.copy(self.weights.value))
        self.dt, self.is_steady = p.variable(self.steady_step.value), p.variable(False)
        self.rows, self.due = p.variable(0), p.variable(select(self.dt.value > 0, 1, WINDOW))
        self.updates: dict[str | None, list[Any]] = {}

    def keep(self, sensor: str | None, matrices: list[Matrix | None]) -> None:
        """The first code for a sensor's update is that which a whole reading takes."""
        if sensor not in self.updates:
            self.updates[sensor] = [self._held(matrix) for matrix in matrices]

    def _held(self, matrix: Matrix | None) -> Any:
        if matrix is None or self.tier.ws.looped:
            return matrix
        return Held(self.tier.program, matrix, np.vectorize(lambda x: type(x) is Node, [bool])(matrix))

    def kept(self, sensor: str | None) -> list[Matrix | None]:
        return [x.value if isinstance(x, Held) else x for x in self.updates[sensor]]

    def note_full_step(self, is_regular: Value) -> None:
        """After a full step."""
        self.is_steady.value = False
        self.rows.value = select(is_regular, self.rows.value + 1, -1)
        self.due.value = select(is_regular, self.due.value, WINDOW)
        with self.tier.program.when(either(self.rows.value == 0, self.rows.value == self.due.value)):
            is_still = both(self.rows.value > 0, self._is_unchanged())
            self.old_columns.value, self.old_weights.value = self.columns.value, self.weights.value
            self.is_steady.value = both(is_still, self.due.value == 1)
            self.rows.value, self.due.value = 0, select(is_still, 1, WINDOW)

    def _is_unchanged(self) -> Value:
        ws, columns, weights = self.tier.ws, self.columns.value, self.weights.value
        old_columns, old_weights, still = self.old_columns.value, self.old_weights.value, ws.cell(True)
        for j in ws.span(len(columns)):
            still.value &= abs(weights[j] - old_weights[j]) <= STILL * weights[j]
            for change, weight in zip(columns[j, :] - old_columns[j, :], weights[:], strict=True):
                still.value &= ws.everywhere(change * change * weights[j] <= STILL**2 * weight)
        return still.value

    def store(self, target: View) -> None:
        self.steady_step.value = select(self.is_steady.value, self.dt.value, 0.0)
        super().store(target)


class SettlingStep(KalmanStep):
    """The full step, which hands regular rows to `SteadyStep` once the covariance has stopped changing."""

    takes_panels = False

    def load(self, stored: View, target: View) -> SteadyState:
        return SteadyState(self, stored, target)

    def plain_update(self, call: SensorCall) -> Update:
        update = super().plain_update(call)

        def kept_update(state: KalmanState, observation: Observation) -> Verdict:
            verdict = update(state, observation)
            assert isinstance(state, SteadyState) and verdict.gain
            state.keep(call.sensor, [*observation.reversal.marginal, *verdict.gain])
            return verdict

        return kept_update

    def routes(self, state: KalmanState, row: Row) -> Iterator[Step[KalmanState]]:
        assert isinstance(state, SteadyState)
        p, model, readings = self.program, self.model, row.whole_readings()
        if readings is None:
            yield from self._full_routes(state, row)
            return
        dt = row.dt if "dt" in model.motions[0].arguments else select(row.moves, 1.0, 0.0)
        present = [here for name, view in readings.items() for here in presence(model.sensors[name].space, view.read())]
        is_regular, state.dt.value = reduce(both, present, both(dt > 0, dt == state.dt.value)), dt
        repeats = both(is_regular, state.is_steady.value)
        with p.when(negate(repeats)):
            yield from self._full_routes(state, row)
            state.note_full_step(is_regular)
        with p.when(repeats):
            yield SteadyStep(self.bound, self.task)
            if self.task == "filter":
                kept = "var" if "var" in row.out else "cov"
                repeat_moments(row.out["mean"], row.out[kept], state.mean.value, row.earlier(kept))

    def _full_routes(self, state: KalmanState, row: Row) -> Iterator[Step[KalmanState]]:
        yield from super().routes(state, row)
        super().finish(state, row, self.task == "filter")

    def finish(self, state: KalmanState, row: Row, is_shown: bool) -> None:
        """Each route has written the row."""


class SteadyStep(KalmanStep):
    is_complete = True

    def predict(self, state: KalmanState, call: MotionCall) -> None:
        motion = self.bound.function(self.model.motions[0], call.arguments)
        state.mean.value = self.space.canonical(motion.mean(state.mean.value))
        call.fail(either(is_lost(state), has_nonfinite_input(motion)))
        if state.previous:  # the rest of it stays as the last full step left it
            state.previous.offset.value = [0.0] * self.tier.moving

    def update(self, state: KalmanState, call: SensorCall) -> Value:
        assert isinstance(state, SteadyState)
        ws, sensor, reading = self.ws, self.bound.sensor(call), call.values.read()
        triangle, variances, *gain = state.kept(call.sensor)
        innovations = whiten(ws, triangle, ws.given(sensor.traced.space.minus(reading, sensor.mean(state.mean.value))))
        state.belief = equations.correct(ws, self.space, state.belief, equations.Gain(*gain), innovations)
        state.likelihood.add(innovations, variances, reading)
        call.fail(either(is_lost(state), has_nonfinite_input(sensor)))
        return True
