"""The exported functions as programs, from the same steps that `Live` runs."""

import math

from ..compiler.graph import Value, both, call, negate, select, total
from ..compiler.program import Program
from ..engine.calls import move, read
from ..engine.failure import BROKEN
from ..engine.step import Arguments, SensorCall, Step
from ..linalg.combine import combine
from ..linalg.factors import Factors, decompose
from ..methods.kalman.carry import KalmanState, Tier
from ..methods.kalman.equations import Belief
from ..methods.kalman.filter import KalmanFilter
from ..methods.kalman.functions import BoundModel
from ..methods.kalman.kernels import steps_for
from ..methods.kalman.report import write_cov
from ..model.model import CLOCK
from ..tracing.expression import Expression

OK, REJECTED, FAILED = 0, 1, -1
UNROLLED = 4  # states, past which loops take far less flash than straight-line code, and more stack


class CFunction:
    """One C function being written. `numbers` names its scalar arguments, by node. The time follows the state."""

    def __init__(self, filter: KalmanFilter, single: bool, diffuse: bool, writes: bool = True) -> None:
        self.filter, self.program, n = filter, Program(), filter.space.dims
        groups = None if filter.is_large or n > UNROLLED else [0] * n
        self.program.is_portable = True
        self.tier = Tier(self.program, n, groups, diffuse, chunk=1, is_compact=True)
        self.tier.ws.set_precision(single)
        self.stored = self.program.array("s", (filter.state_size + 1,), writable=writes)
        self.state = KalmanState(self.tier, filter.layout, self.stored, self.stored)
        self.time = self.stored.at(filter.state_size)
        self.numbers: dict[int, str] = {}

    def number(self, name: str) -> Value:
        self.numbers[(node := self.program.number()).index] = name
        return node

    def step(self, task: str) -> Step[KalmanState]:
        constants = self.program.array("constants", self.filter.constants.shape)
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
    f.finish()


def mean(f: CFunction) -> None:
    f.program.array("out", (f.filter.space.size,), writable=True).write(f.state.mean.value)


def cov(f: CFunction) -> None:
    write_cov(f.tier.ws, f.program.array("out", (f.tier.n, f.tier.n), writable=True), f.state.belief.factors)
