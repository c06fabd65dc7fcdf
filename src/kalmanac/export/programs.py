"""The exported functions as programs, from the same steps that `Live` runs."""

import math
from typing import Any

import numpy as np

from ..compiler.graph import Value, both, call, negate, select, total
from ..compiler.program import Program, View
from ..linalg.combine import combine
from ..linalg.factors import Factors, decompose
from ..methods.kalman.carry import Belief, Frame
from ..methods.kalman.programs import advance, observe
from ..methods.kalman.recipe import Recipe
from ..methods.kalman.report import write_cov
from ..methods.kalman.step import Step, Verdict, factors_of
from ..model.model import CLOCK
from ..tracing.expression import Expression

OK, REJECTED, FAILED = 0, 1, -1
UNROLLED = 4  # states, past which loops take far less flash than straight-line code, and more stack


class _Nothing:
    """In place of the sums of the likelihood, which the C does not keep."""

    value = property(lambda self: 0.0, lambda self, value: None)


class _Step(Step):
    def __init__(self, frame: Frame, recipe: Recipe, constants: View) -> None:
        super().__init__(frame, recipe, constants)
        self.accepted = self.program.variable(True)

    def update(self, *arguments: Any) -> Verdict:
        verdict = super().update(*arguments)
        self.accepted.value = verdict.accepted
        return verdict

    def is_light(self, readings: int) -> bool:
        return False  # flash is scarcer than time

    def account(self, *arguments: Any) -> None:
        pass


class Function:
    """One C function being written. `numbers` names its scalar arguments, by node."""

    def __init__(self, recipe: Recipe, single: bool, unknown: bool, writes: bool = True) -> None:
        self.recipe, self.program, n = recipe, Program(), recipe.space.dims
        self.frame = Frame(self.program, n, None if recipe.large or n > UNROLLED else [0] * n, unknown, chunk=1)
        self.frame.ws.set_precision(single)
        self.state = self.program.array("s", (recipe.layout.size,), writable=writes)
        self.belief = Belief(self.frame, recipe.layout, self.state)
        self.belief.deviance = _Nothing()  # type: ignore[assignment]
        self.numbers: dict[int, str] = {}

    def number(self, name: str) -> Value:
        self.numbers[(node := self.program.number()).index] = name
        return node

    def step(self) -> _Step:
        return _Step(self.frame, self.recipe, self.program.array("constants", self.recipe.constants.shape))

    def inputs(self, traced: Expression, names: dict[str, str]) -> dict[str, Any]:
        shapes = {name: x.shape for name, x in traced.arguments.items() if name not in CLOCK}
        declare = lambda name, shape: self.program.array(name, shape).read() if shape else self.number(name)
        return {name: declare("in_" + names[name], shape) for name, shape in shapes.items()}

    def fail(self, condition: Value, stage: int = 0) -> None:
        self.program.stop(condition, FAILED)

    def finish(self, code: Value = OK) -> None:
        self.belief.save(self.state)
        self.program.stop(True, code)


def predict(f: Function, names: dict[str, str]) -> None:
    dt, t = f.number("dt"), f.belief.time.value
    f.fail(negate(both(dt >= 0, dt < math.inf)))
    if f.recipe.motion:
        step, inputs = f.step(), f.inputs(f.recipe.motion, names)
        f.program.stop(dt == 0, OK)
        advance(step, f.belief, {"dt": dt, "t": t, **inputs}, f.fail)
    f.belief.time.value = t + dt
    f.finish()


def update(f: Function, names: dict[str, str]) -> None:
    ((name, sensor),), step = f.recipe.sensors.items(), f.step()
    reading = f.program.array("reading", (sensor.space.size,)).read()
    f.fail(total(select(abs(x) == math.inf, 1.0, 0.0) for x in reading) > 0)
    observe(step, f.belief, name, reading, {"t": f.belief.time.value, **f.inputs(sensor, names)}, f.fail)
    f.finish(select(step.accepted.value, OK, REJECTED))


def restart(f: Function) -> None:
    ws, space, n, belief = f.frame.ws, f.recipe.space, f.frame.n, f.belief
    mean = space.canonical(f.program.array("mean", (space.size,)).read())
    cov = f.program.array("cov", (n, n))
    factors, valid = decompose(ws, ws.given(cov if ws.looped else cov.read()))
    f.fail(negate(both(valid, call("fabs", total(mean)) < math.inf)))
    triangle = combine(ws, Factors(None, ws.zeros(n)), factors)
    belief.mean.value, (belief.columns.value, belief.weights.value) = mean, triangle
    for variable in np.ravel(np.array(belief.doubts, object)):
        variable.value = 0.0
    f.finish()


def mean(f: Function) -> None:
    f.program.array("out", (f.recipe.space.size,), writable=True).write(f.belief.mean.value)


def cov(f: Function) -> None:
    write_cov(f.frame.ws, f.program.array("out", (f.frame.n, f.frame.n), writable=True), factors_of(f.belief))
