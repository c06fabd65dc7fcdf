"""The forward half of a pass: run the real motion under the sweep's feedback, and add up the cost."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from functools import reduce

import numpy as np

from ...compiler.graph import Value, count_true, either, total
from ...compiler.program import Program, View
from ...compiler.variables import Variables
from ...engine.fields import Fields
from ...engine.step import MotionCall, Row, SensorCall, Step
from ...linalg.workspace import Workspace
from ...model.gaussian import presence
from ...tracing.density import DensityFunction
from ..kalman.functions import BoundModel
from . import terms
from .information import CLOSING, WHOLE
from .terms import Partition

# Twice the cost, its part from constraints, the part of densities that is no misfit, and what the rest should come to.
SUMS = ("cost", "penalty", "baseline", "count")


class RolloutState:
    def __init__(self, program: Program, fields: dict[str, View]) -> None:
        self.x = Variables(program, fields["x"].read())
        self.length, self.gated_df = fields["length"].load(), fields["gated_df"].load()
        self.patience = fields["patience"].load()
        self.cost, self.penalty, self.baseline, self.count = (program.variable(fields[name].load()) for name in SUMS)


class RolloutStep(Step[RolloutState]):
    out: dict[str, View]  # of the row that is being taken

    def __init__(self, bound: BoundModel, ws: Workspace, partition: Partition, layout: Fields) -> None:
        self.bound, self.ws, self.partition, self.layout = bound, ws, partition, layout
        self.program, self.space = bound.tier.program, bound.model.space

    def load(self, stored: View, target: View) -> RolloutState:
        return RolloutState(self.program, self.layout.views(stored))

    def store(self, state: RolloutState, target: View) -> None:
        fields = self.layout.views(target)
        fields["x"].write(state.x.value)
        for name in SUMS:
            fields[name].write(getattr(state, name).value)

    def routes(self, state: RolloutState, row: Row) -> Iterator[Step[RolloutState]]:
        step = copy.copy(self)
        step.out = row.out
        row.out["new_shocks"].write(0.0)
        yield step

    def predict(self, state: RolloutState, call: MotionCall) -> None:
        space, moving, out = self.space, list(self.partition.moving), self.out
        motion, before = terms.motion_of(self.bound, call, state.patience), out["before"].read()
        shocks = out["shocks"].read() + self._changes(space.minus(state.x.value, before), state.length)
        push = np.full(space.dims, 0.0, object)
        push[moving] = shocks @ terms.shock_columns(motion, out["about"].read(), moving) * np.sqrt(out["scale"][0])
        state.x.value = space.canonical(space.plus(motion.mean(state.x.value), push))
        state.cost.value += total(shocks * shocks)
        out["new_shocks"].write(shocks)

    def _changes(self, departure: np.ndarray, length: Value) -> np.ndarray:
        """Each shock's change, from its row of the policy: so much of the whole step, less the feedback."""
        ws, policy, (moving, static, count) = self.ws, self.out["policy"], self.partition
        known = ws.copy(ws.given(np.concatenate([departure[list(static)], departure[list(moving)], np.zeros(count)])))
        first = len(static) + len(moving)
        for j in ws.span(count):
            change = ws.cell(policy[j, CLOSING] + length * (policy[j, WHOLE] - policy[j, CLOSING]))
            for i in ws.span(first + j):
                change.value -= policy[j, 2 + i] * known[i]
            known[first + j] = change.value
        return np.array([known[first + j] for j in range(count)], object)

    def update(self, state: RolloutState, call: SensorCall) -> Value:
        assert call.out is not None
        sensor, reading, about = self.bound.sensor(call), call.values.read(), self.out["here"].read()
        space = sensor.traced.space
        if isinstance(sensor, DensityFunction):
            with self.program.when(reduce(either, present := presence(space, reading))):
                x = state.x.value
                state.cost.value += (cost := -2 * sensor.log_density(x))
                state.baseline.value += cost - sensor.misfit(x)
                state.count.value += count_true(present)
            return True
        kept = terms.reading_fields(space.dims).views(call.out)
        with self.program.when(reduce(either, presence(space, reading)) & ((weight := kept["weight"].load()) > 0)):
            found = terms.residual(sensor, reading, state.x.value, about)
            df = terms.degrees_of(self.bound, sensor, call, about, state.gated_df)
            misfit = total(kept["precisions"].read() * found.errors**2)
            state.cost.value += weight * terms.reading_cost(misfit, found.size, df)
            state.count.value += found.size * (1.0 if df is None else 1 + 2 / df)
        return True

    def finish(self, state: RolloutState, row: Row, is_shown: bool) -> None:
        x = state.x.value
        for k, limit in enumerate(terms.limits(self.bound, x)):
            kept = row.out["limits"][k]
            penalty = kept[0] * terms.violation(limit, kept) ** 2
            state.cost.value += penalty
            state.penalty.value += penalty
        row.out["after"].write(x)
