"""The exported functions as programs, from the same steps that `Live` runs."""

import math
from typing import NamedTuple

import numpy as np

from ..compiler.graph import Value, both, call, either, negate, select, total
from ..compiler.program import Memory, Program
from ..engine.calls import move, read
from ..engine.failure import BROKEN
from ..engine.step import Arguments, SensorCall, Step
from ..linalg.combine import combine
from ..linalg.factors import Factors, decompose
from ..linalg.workspace import Workspace
from ..methods.kalman.carry import KalmanState, Tier
from ..methods.kalman.equations import Belief
from ..methods.kalman.filter import KalmanFilter
from ..methods.kalman.functions import BoundModel
from ..methods.kalman.kernels import steps_for
from ..methods.kalman.layout import StateLayout
from ..methods.kalman.report import write_cov
from ..model.model import CLOCK
from ..tracing.expression import Expression
from .workspace import ScalarLoops

OK, REJECTED, FAILED = 0, 1, -1
_TOLERANCES = "epsilon", "cancelled", "asymmetry"


class Form(NamedTuple):
    """What the functions of one export agree on."""

    layout: StateLayout
    single: bool
    diffuse: bool
    groups: list[int] | None = None  # of states that are independent unless `set` couples them. None if too large

    @property
    def is_split(self) -> bool:
        return len(set(self.groups or ())) > 1

    @property
    def members(self) -> dict[str, range]:
        """The struct's members, and their places in a state vector or after it."""
        size, spans = self.layout.size, self.layout.fields.spans
        places = range(size + 2)
        members = {"mean": places[spans["mean"]], "d": places[spans["weights"]], "u": places[spans["columns"]]}
        members["t"] = places[size : size + 1]
        if self.layout.may_doubt:
            members["doubts"] = places[spans["challenge"].start : size]
        if self.is_split:
            members["coupled"] = places[size + 1 :]
        return members


class CFunction:
    """One C function being written, as loops unless it is `unrolled`. `numbers` names its scalar arguments, by node."""

    def __init__(self, filter: KalmanFilter, form: Form, unrolled: bool, writes: bool = True) -> None:
        self.filter, self.form, self.program = filter, form, Program()
        self.program.is_portable = True
        self.known: dict[Memory, np.ndarray] = {}
        self.numbers: dict[int, str] = {}
        groups = form.groups if unrolled else None
        self.tier = Tier(self.program, filter.space.dims, groups, form.diffuse, chunk=1, is_compact=True)
        if groups is None:
            self.tier.ws = ScalarLoops(self.program, form.diffuse, self.known, 1 if form.single else 4)
        self.tier.ws.set_precision(form.single)
        self.tolerances = {} if form.single else self._leave_tolerances_open()
        self.stored = self.program.array("s", (filter.state_size + 2,), writable=writes)
        self.state = KalmanState(self.tier, filter.layout, self.stored, self.stored)
        self.time, self.is_coupled = self.stored.at(filter.state_size), self.stored.at(filter.state_size + 1)

    def _leave_tolerances_open(self) -> dict[int, tuple[float, float]]:
        """Only the C compiler knows how wide a double is. Returns each symbol's value for 64 bits and for 32."""
        ws, narrow, values = self.tier.ws, Workspace(), {}
        narrow.set_precision(single=True)
        for name in _TOLERANCES:
            symbol = self.program.graph.symbol()
            values[symbol.index] = getattr(ws, name), getattr(narrow, name)
            setattr(ws, name, symbol)
        return values

    def number(self, name: str) -> Value:
        self.numbers[(node := self.program.number()).index] = name
        return node

    def step(self, task: str) -> Step[KalmanState]:
        constants = self.program.array("constants", self.filter.constants.shape)
        self.known[constants.memory] = self.filter.constants
        return steps_for(BoundModel(self.tier, self.filter, constants), task)

    def inputs(self, function: Expression, names: dict[str, str]) -> Arguments:
        shapes = {name: x.shape for name, x in function.arguments.items() if name not in CLOCK}
        declare = lambda name, shape: self.program.array(name, shape) if shape else self.number(name)
        return {name: declare("in_" + names[name], shape) for name, shape in shapes.items()}

    def fail(self, condition: Value, cause: int = BROKEN) -> None:
        self.program.stop(condition, FAILED)

    def finish(self, code: Value = OK) -> None:
        self.state.store(self.stored)
        self.program.stop(True, code)


def predict(f: CFunction, names: dict[str, str]) -> None:
    dt, t = f.number("dt"), f.time.load()
    f.fail(negate(both(dt >= 0, dt < math.inf)))
    if f.filter.motions:
        step, inputs = f.step("predict"), f.inputs(f.filter.motions[0], names)
        f.program.stop(dt == 0, OK)
        move(step, f.state, {"dt": dt, "t": t, **inputs}, f.fail)
    f.time.store(t + dt)
    f.finish()


def update(f: CFunction, names: dict[str, str]) -> None:
    ((name, sensor),), step = f.filter.sensors.items(), f.step("update")
    reading, number = f.program.array("reading", (sensor.space.size,)), list(f.filter.model.sensors).index(name)
    arguments = {"t": f.time.load(), **f.inputs(sensor, names)}
    f.finish(select(read(step, f.state, SensorCall(name, number, reading, arguments, f.fail)), OK, REJECTED))


def restart(f: CFunction) -> None:
    ws, space, n = f.tier.ws, f.filter.space, f.tier.n
    mean = space.canonical(f.program.array("mean", (space.size,)).read())
    cov = f.program.array("cov", (n, n))
    factors, valid = decompose(ws, ws.given(cov if ws.looped else cov.read()))
    f.fail(negate(both(valid, call("fabs", total(mean)) < math.inf)))
    f.state.belief = Belief(mean, *combine(ws, Factors(None, ws.zeros(n)), factors))
    if f.state.challenger:
        f.state.challenger.drop(True)
        f.state.doubts.write(0.0)
    if f.form.is_split:
        f.is_coupled.store(select(_crosses_groups(f), 1.0, 0.0))
    f.finish()


def _crosses_groups(f: CFunction) -> Value:
    groups, found = f.program.table(np.array(f.form.groups)), f.program.variable(False)
    for j, i in f.tier.entries(triangle=True):
        found.value = either(found.value, both(groups[i] != groups[j], f.state.columns.value[j, i] != 0))
    return found.value


def mean(f: CFunction) -> None:
    f.program.array("out", (f.filter.space.size,), writable=True).write(f.state.mean.value)


def cov(f: CFunction) -> None:
    write_cov(f.tier.ws, f.program.array("out", (f.tier.n, f.tier.n), writable=True), f.state.belief.factors)
