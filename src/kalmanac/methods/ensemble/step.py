"""The steps of the ensemble Kalman filter. One source is written into the scan, or run on NumPy arrays.

What needs NumPy (constraints, localisation, large factorisations) comes up only in the second case: see `filter.py`.
"""

from __future__ import annotations

import copy
from collections.abc import Iterator
from functools import reduce
from typing import NamedTuple

import numpy as np

from ...compiler.graph import Value, both, either, total
from ...compiler.interpreter import Executor
from ...compiler.program import View
from ...engine.failure import FIRST_OWN_CAUSE, Fail
from ...engine.fields import Fields
from ...engine.step import Arguments, MotionCall, Row, SensorCall, Step, loaded
from ...model.gaussian import presence
from ...tracing.constants import Constants
from ..sampling.fragment import Array, assign, flat, is_broken, part, read, when
from .equation import BatchFlow
from .functions import MemberMotion, MemberSensor
from .innovation import write_report
from .members import between, centred, checksum, moved, variances
from .model import EnsembleModel
from .reach import Reach
from .smoother import step_back
from .state import UNKNOWN, EnsembleState
from .update import Evidence, condition, count_noiseless, count_present, reweighted

NO_SCALE = FIRST_OWN_CAUSE


class MemberFunctions(NamedTuple):
    """Those that a filter will call, each with the names of its arguments."""

    motion: MemberMotion | BatchFlow | None
    motion_arguments: tuple[str, ...]
    sensors: dict[str | None, MemberSensor]
    sensor_arguments: dict[str | None, tuple[str, ...]]
    reports: dict[str | None, Fields]  # the layout of each sensor's innovations, if the task keeps them


class Prepared(NamedTuple):
    """A reading as plain numbers with Gaussian noise."""

    evidence: Evidence
    reach: Reach | None
    constant: Value  # what bringing it to that form adds to the log-likelihood
    origin: Value  # from which it is measured, if it has angles or rotations


class EnsembleStep(Step[EnsembleState]):
    """`constants` are those of the program, if there is one."""

    def __init__(
        self,
        executor: Executor,
        model: EnsembleModel,
        functions: MemberFunctions,
        constants: Constants | None,
        inflation: Value,
    ) -> None:
        self.executor, self.model, self.functions, self.constants = executor, model, functions, constants
        self.space, self.inflation = model.space, inflation
        self.kept: Array | None = None  # the record of the row at hand, if the smoother wants one

    def load(self, stored: Array, target: Array) -> EnsembleState:
        if stored is not target:
            assign(target, stored, self.model.state_size)
        return self.model.state(target)

    def routes(self, state: EnsembleState, row: Row) -> Iterator[EnsembleStep]:
        route = self
        if row.record is not None:
            route = copy.copy(self)
            route.kept = flat(row.record)
        yield route

    def predict(self, state: EnsembleState, call: MotionCall) -> None:
        """Inflate the anomalies, once for each analysis however finely time is cut, and move each member."""
        model, motion, members = self.model, self.functions.motion, state.members
        assert motion is not None
        arguments = {name: call.arguments[name] for name in self.functions.motion_arguments}
        call.fail(is_broken(total(map(np.sum, loaded(arguments).values()))))  # an `if` in the motion could hide it
        self._keep(state, 0)
        for _ in when(model.options.inflation != 1 and state.is_informed[0] != 0):
            moved(self.space, *centred(self.space, members), self.inflation, out=members)
            model.make_feasible(members)
        moved(self.space, motion(members, arguments, self.constants, state.next_seed()), None, out=members)
        call.fail(is_broken(*checksum(members)))
        if model.neighbours and state.is_ring[0] == UNKNOWN:
            state.is_ring[0] = model.neighbours.is_ring(motion, arguments)
        model.make_feasible(members)
        state.is_informed[0] = 0.0
        self._keep(state, 1)

    def _keep(self, state: EnsembleState, place: int) -> None:
        """A row's record is the state before its move, and then the state after."""
        if self.kept is not None:
            size = self.model.state_size
            assign(part(self.kept, place * size, size), state.vector, size)

    def record(self, state: EnsembleState, record: View) -> None:
        """`predict` has written it."""

    def update(self, state: EnsembleState, call: SensorCall) -> Value:
        """Move the members' errors by the gain that their own covariances give."""
        call = call._replace(values=self._in_memory(call.values))
        if call.out is not None:
            self.report(state, call, np.asarray(call.out))
        for _ in when(count_present(call.values)[0] > 0):
            evidence, reach, constant, _ = self.prepared(state, call)
            space, members = self.space, state.members
            centre, errors = (None, members) if space.euclidean else centred(space, members)
            found = condition(self.model.options.update, errors, evidence, reach, state.next_seed(), out=errors)
            call.fail(is_broken(found.loglik + constant))
            if centre is not None:
                moved(space, centre, errors, out=members)
            self.model.make_feasible(members)
            state.loglik[0] += found.loglik + constant
            state.is_informed[0] = 1.0
        return True

    def report(self, state: EnsembleState, call: SensorCall, out: np.ndarray) -> None:
        """Write the innovation of a reading that is about to be taken in."""
        evidence, reach, _, origin = self.prepared(state, call)
        parts, space = self.functions.reports[call.sensor].split(out), self.functions.sensors[call.sensor].space
        write_report(parts, centred(self.space, state.members)[1], evidence, reach, space, origin)

    def _in_memory(self, values: Value) -> Value:
        if isinstance(values, np.ndarray):
            return np.ascontiguousarray(values)
        if isinstance(values, View):
            return values
        stored = self.executor.scratch(*values.shape)  # type: ignore[union-attr]
        stored.write(values.read())
        return stored

    def prepared(self, state: EnsembleState, call: SensorCall) -> Prepared:
        sensor, neighbours = self.functions.sensors[call.sensor], self.model.neighbours
        arguments: Arguments = {name: call.arguments[name] for name in self.functions.sensor_arguments[call.sensor]}
        expected, noise, df = sensor(state.members, arguments, self.constants)
        values, origin, reach, constant = call.values, None, None, 0.0
        if not sensor.space.euclidean:
            origin, expected = centred(sensor.space, expected)
            values = between(sensor.space, call.values, origin)[0]
            pairs = zip(presence(sensor.space, read(call.values)), read(values), strict=True)
            call.fail(reduce(either, (both(is_present, error != error) for is_present, error in pairs)))
        evidence = Evidence(expected, noise, values)
        if neighbours:
            reach = neighbours.of_sensor(call.sensor, sensor, arguments, state.is_ring[0] == 1, state.members, evidence)
        if df is not None and (isinstance(values, View) or evidence.seen.any()):
            call.fail(count_noiseless(values, noise)[0] > 0, NO_SCALE)
            evidence, constant = reweighted(self.executor, evidence, df, reach and reach.among_readings())
        return Prepared(evidence, reach, constant, origin)

    def write(self, state: EnsembleState, out: dict[str, View], fail: Fail) -> None:
        if out:
            variances(centred(self.space, state.members, out["mean"])[1], out["var"])

    def backward(self, state: EnsembleState, row: Row) -> None:
        self.write(state, row.out, row.fail)
        if row.moves:
            before, predicted = map(self.model.state, np.asarray(row.record).reshape(2, -1))
            step_back(self.model, before, predicted, state.members)
