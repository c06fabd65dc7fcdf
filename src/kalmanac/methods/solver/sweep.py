"""The backward half of a pass: linearise about the path, and find for each shock a step and a feedback gain."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

import numpy as np

from ...compiler.graph import Value, both, divide, either, select, total
from ...compiler.program import View
from ...engine.fields import Fields
from ...engine.step import MotionCall, Row, SensorCall, Step
from ...linalg.conditional import whiten
from ...linalg.factors import Factors, product
from ...linalg.looped import Block
from ...linalg.workspace import Matrix, Workspace
from ...model.gaussian import presence
from ...tracing.density import DensityFunction
from ...tracing.linearization import GaussianFunction
from ..kalman.functions import BoundModel
from ..kalman.model import may_be_exact
from . import terms
from .information import CLOSING, WHOLE, Information, Rows
from .terms import Partition

TOUCHING = 0.01  # deviations of a constraint's penalty


class SweepState:
    def __init__(self, information: Information, fields: dict[str, View]) -> None:
        self.information = information
        self.softness, self.gated_df = fields["softness"].load(), fields["gated_df"].load()
        self.patience = fields["patience"].load()
        self.spread, self.softened = fields["spread"], fields["softened"]


class SweepStep(Step[SweepState]):
    """`ws` holds the information. The model's functions may be evaluated in another, which knows their zeros."""

    def __init__(self, bound: BoundModel, ws: Workspace, partition: Partition, layout: Fields) -> None:
        self.bound, self.ws, self.partition, self.layout = bound, ws, partition, layout
        self.program, self.space = bound.tier.program, bound.model.space

    def load(self, stored: View, target: View) -> SweepState:
        fields = self.layout.views(stored)
        return SweepState(Information(self.program, self.ws, self.partition, fields), fields)

    def store(self, state: SweepState, target: View) -> None:
        state.information.store(self.layout.views(target))

    def backward(self, state: SweepState, row: Row) -> None:
        x = row.out["here"].read()
        for call in row.readings(reverse=True):  # so that the rounding is the same however they lie in rows
            self._read(state, call, x)
        for k, limit in enumerate(terms.limits(self.bound, x)):
            self._limit(state, limit, row.out["limits"][k], x)
        for move in row.motion():
            self._move(state, move, row.out, x)

    def _jacobian(self, state: SweepState, function: GaussianFunction, x: np.ndarray) -> Matrix:
        """Only a function that runs as Python reads the spread, to size its differences."""
        variances = state.spread.read() ** 2 if function.traced.opaque else None
        return function.jacobian(x, Factors(None, variances))

    def _rows(self, jacobian: Matrix, outputs: Sequence[int], rights: np.ndarray, more: np.ndarray) -> list[Matrix]:
        """The narrow and the wide parts of a row for each output. `more` are further narrow columns."""
        ws, (moving, static, _), count = self.ws, self.partition, len(outputs)
        if not (isinstance(jacobian, Block) and ws.looped):
            narrow, wide = (terms.entries(jacobian, each, outputs).T for each in (moving, static))
            return [ws.copy(ws.given(np.hstack(parts))) for parts in ((narrow, more), (rights, wide))]
        narrow = ws.copy(ws.given(np.hstack([np.zeros((count, len(moving))), more])))
        wide = ws.copy(ws.given(np.hstack([rights, np.zeros((count, len(static)))])))
        terms.transposed(jacobian, moving, outputs, narrow, 0)
        if static:
            terms.transposed(jacobian, static, outputs, wide, 2)
        return [narrow, wide]

    def _reach(self, state: SweepState, jacobian: Matrix, output: int) -> Value:
        """The variance of an output across the state's usual spread, by which what has no noise is given a little."""
        slopes = terms.entries(jacobian, range(self.space.dims), [output])[:, 0]
        return total((slopes * state.spread.read()) ** 2)

    def _read(self, state: SweepState, call: SensorCall, x: np.ndarray) -> None:
        assert call.out is not None
        sensor, reading = self.bound.sensor(call), call.values.read()
        if isinstance(sensor, DensityFunction):
            self._read_density(state, sensor, call, x)
            return
        space, own = sensor.traced.space, sensor.ws
        kept, outputs = terms.reading_fields(space.dims).views(call.out), range(space.dims)
        with self.program.when(reduce(either, presence(space, reading))):
            found = terms.residual(sensor, reading, x, x, own.given(self._jacobian(state, sensor, x)))
            slopes, variances = found.slopes, own.values(found.noise.weights)
            for j in own.span(len(slopes)) if found.noise.columns is not None else ():
                slopes[j, :] = whiten(own, found.noise.columns, slopes[j])[:]
            for i in outputs if may_be_exact(sensor.traced) else ():
                floor = state.softness * (self._reach(state, slopes, i) + found.errors[i] ** 2)
                with self.program.when(both(variances[i] == 0, found.errors[i] != 0)):
                    state.softened.write(1.0)
                variances[i] = select(variances[i] > 0, variances[i], floor)
            precisions = np.array([select(v > 0, divide(1.0, v), 0.0) for v in variances], object)
            misfit, weight = total(precisions * found.errors**2), kept["weight"].load()
            if (df := terms.degrees_of(self.bound, sensor, call, x, state.gated_df)) is not None:
                weight = weight * divide(df + found.size, df + misfit)
            for name, value in (("precisions", precisions), ("misfit", misfit), ("final_weight", weight)):
                kept[name].write(value)
            with self.program.when(weight > 0):
                narrow, wide = self._rows(slopes, outputs, _rights(0.0, found.errors), np.zeros((space.dims, 0)))
                state.information.add(Rows(narrow, wide, self.ws.copy(self.ws.given(weight * precisions))))

    def _read_density(self, state: SweepState, sensor: DensityFunction, call: SensorCall, x: np.ndarray) -> None:
        assert call.out is not None
        space = sensor.traced.space
        with self.program.when(reduce(either, presence(space, call.values.read()))):
            pseudo = sensor.pseudo_reading(x, Factors(None, state.spread.read() ** 2), for_step=True)
            terms.reading_fields(space.dims).views(call.out)["misfit"].write(sensor.misfit(x))
            errors, precisions = (
                np.array([select(here, value, 0.0) for here, value in zip(pseudo.present, each, strict=True)], object)
                for each in (pseudo.errors, 1 / pseudo.variances)
            )
            size = len(errors)
            narrow, wide = self._rows(pseudo.jacobian, range(size), _rights(0.0, errors), np.zeros((size, 0)))
            state.information.add(Rows(narrow, wide, self.ws.copy(self.ws.given(precisions))))

    def _limit(self, state: SweepState, limit: terms.Limit, kept: View, x: np.ndarray) -> None:
        """A constraint is a reading of its bound, which counts only while the path is beyond it.

        One that the path all but touches holds it still for this step. If let go, it would block the whole step.
        """
        jacobian = self._jacobian(state, limit.function, x)
        reach = self._reach(state, jacobian, limit.component)
        variance = state.softness * (reach + select(either(limit.is_equality, limit.excess > 0), limit.excess**2, 0.0))
        margin = 0.0 if limit.is_equality else terms.INSIDE * np.sqrt(reach)
        kept.write([precision := select(variance > 0, divide(1.0, variance), 0.0), margin])
        is_touched = limit.excess + margin >= -TOUCHING * np.sqrt(variance)
        with self.program.when(both(precision > 0, either(limit.is_equality, is_touched))):
            right = _rights(0.0, [-limit.sign * terms.violation(limit, kept)])
            narrow, wide = self._rows(jacobian, [limit.component], right, np.zeros((1, 0)))
            state.information.add(Rows(narrow, wide, self.ws.copy(self.ws.given([precision]))))

    def _move(self, state: SweepState, call: MotionCall, out: dict[str, View], x: np.ndarray) -> None:
        """Put δ′ = F δ + L Δw + gap into the moving rows, add the shocks' own cost, and eliminate Δw."""
        ws, space, (moving, _, count) = self.ws, self.space, self.partition
        motion, before = terms.motion_of(self.bound, call, state.patience), out["before"].read()
        jacobian, shocks, size = self._jacobian(state, motion, before), out["shocks"].read(), len(moving)
        columns = terms.shock_columns(motion, out["about"].read(), moving) * np.sqrt(out["scale"][0])
        push = np.full(space.dims, 0.0, object)
        push[list(moving)] = shocks @ columns
        gap = space.minus(space.plus(motion.mean(before), push), x)[list(moving)]

        later = state.information.moving
        narrow, wide = (
            product(ws, part, later.narrow) for part in self._rows(jacobian, moving, _rights(-gap, -gap), columns.T)
        )
        for j in ws.span(size):
            wide[j, :] += later.wide[j, :]
        joint = Rows(ws.identity(size + count), ws.zeros(size + count, self.partition.width), ws.zeros(size + count))
        for j, shock in enumerate(shocks, size):
            joint.wide[j, WHOLE], joint.weights[j] = -shock, 1.0
        state.information.fold(joint, Rows(narrow, wide, later.weights))

        for j in ws.span(count):
            for i in ws.span(size + j):
                out["policy"][j, self.partition.width + i] = joint.narrow[size + j, i]
            for i in ws.span(self.partition.width):
                out["policy"][j, i] = joint.wide[size + j, i]
        earlier = Rows(ws.identity(size), joint.wide[:size], ws.zeros(size))
        for j in ws.span(size):
            earlier.weights[j] = joint.weights[j]
            for i in ws.span(j):
                earlier.narrow[j, i] = joint.narrow[j, i]
        state.information.moving = earlier


def _rights(closing: Value, whole: Value) -> np.ndarray:
    rights = np.empty((len(whole), 2), object)
    rights[:, CLOSING], rights[:, WHOLE] = closing, whole
    return rights
