"""Many independent beliefs of one model, as rows of one array. Each operation is one compiled loop over the rows."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ...compiler import jit
from ...compiler.graph import INT, Value, call, negate, total
from ...compiler.program import Program, View
from ...errors import ModelError
from ...model.model import CLOCK, Model, title
from ...model.space import Space
from ..extended import Extended
from .carry import Belief, Frame
from .constrain import project, settle
from .programs import CONSTRAINTS, FIRST_SENSOR, Plan, advance, observe, plan_for
from .recipe import Recipe
from .report import innovation_shapes, innovation_size, write_cov
from .single import MOTION, SHOW, failure_of_call, recipe_of_call, shared_couplings
from .step import Step, factors_of

Arguments = dict[str, np.ndarray]  # each has a leading axis: one row for all, or one for each reading
_FROM_AFAR = Extended(iterations=20)  # a wide prior's mean is no place to linearise at; a bearing behind it takes eight


def _open(plan: Plan, frame: Frame, writable: bool) -> tuple[Step, View]:
    p = frame.program
    step = Step(frame, plan.recipe, p.array("constants", (len(plan.recipe.constants),)))
    return step, p.array("states", ("tracks", plan.layout.size), writable=writable)


def _arguments(p: Program, traced: Any) -> Callable[[Value], dict[str, Any]]:
    views = {name: p.array(f"input{i}", ("readings", *x.shape)) for i, (name, x) in enumerate(traced.arguments.items())}
    return lambda row: {name: view.at(row).read() for name, view in views.items()}


def _each(plan: Plan, frame: Frame, states: View) -> Iterator[tuple[Value, Belief]]:
    for k in frame.program.loop(frame.program.size("tracks")):
        yield k, Belief(frame, plan.layout, states[k])


def _feasible(step: Step, belief: Belief) -> Any:
    projection = project(step, belief.mean.value, factors_of(belief))
    step.program.stop(projection.infeasible, CONSTRAINTS)
    return projection


def _predict(plan: Plan, frame: Frame) -> None:
    (step, states), arguments = _open(plan, frame, True), _arguments(frame.program, plan.recipe.motion)
    for k, belief in _each(plan, frame, states):
        if plan.recipe.constraints:
            settle(step, belief, _feasible(step, belief))
        advance(step, belief, arguments(0), frame.program.stop)
        belief.save(states[k])


def _expect(plan: Plan, frame: Frame) -> None:
    p, (step, states), ((name, sensor),) = frame.program, _open(plan, frame, False), plan.recipe.sensors.items()
    shapes = innovation_shapes(plan.recipe.space, sensor.space, gain=False)
    means, covs = (p.array(part, ("tracks", *shapes[part]), writable=True) for part in ("expected", "cov"))
    arguments, report, size = _arguments(p, sensor), p.scratch(innovation_size(shapes)), sensor.space.size
    blank = np.fromiter([p.graph.operand(np.nan)] * size, object)  # a missing reading still reports what was expected
    for k, belief in _each(plan, frame, states):
        observe(step, belief, name, blank, arguments(0), p.stop, report, False)
        mean, cov = report.part(0, size).read(), report.part(size + sensor.space.dims, *shapes["cov"]).read()
        p.stop(negate(abs(total([*mean, *cov.diagonal()])) < np.inf), FIRST_SENSOR)
        means[k], covs[k] = mean, cov


def _observe(plan: Plan, frame: Frame, keep: bool) -> None:
    """Each pair's track takes its reading. Either the new state is kept, or the reading's log-likelihood."""
    p, (step, states), ((name, sensor),) = frame.program, _open(plan, frame, keep), plan.recipe.sensors.items()
    tracks, rows = (p.array(label, ("pairs",), kind=INT) for label in ("tracks", "rows"))
    readings = p.array("readings", ("readings", sensor.space.size))
    out = None if keep else p.array("out", ("pairs",), writable=True)
    arguments = _arguments(p, sensor)
    for k in p.loop(p.size("pairs")):
        state, row = states[tracks[k]], rows[k]
        belief = Belief(frame, plan.layout, state)
        belief.deviance.value, belief.mantissa.value = 0.0, 1.0
        observe(step, belief, name, readings[row].read(), arguments(row), p.stop)
        if out is None:
            belief.save(state)
        else:
            out[k] = -0.5 * (belief.deviance.value + call("log", belief.mantissa.value))


def _show(plan: Plan, frame: Frame) -> None:
    p, (step, states) = frame.program, _open(plan, frame, False)
    means = p.array("means", ("tracks", plan.recipe.space.size), writable=True)
    covs = p.array("covs", ("tracks", frame.n, frame.n), writable=True)
    for k, belief in _each(plan, frame, states):
        mean, factors = belief.mean.value, factors_of(belief)
        if plan.recipe.constraints:
            projection = _feasible(step, belief)
            mean, factors = projection.mean, projection.shown
        means[k] = mean
        write_cov(frame.ws, covs[k], factors)


class Fleet:
    """Steps arrays of states, (tracks, layout.size). Indices are trusted: the compiled loops do not check them."""

    def __init__(self, model: Model, method: Any) -> None:
        self.model, self.method = model, method
        self.recipes: dict[Any, Recipe] = {}
        self.kernels: dict[Any, jit.Kernel] = {}
        self._latest: tuple[Any, ...] = (None,)
        self.layout = self._recipe(SHOW, {}, method).layout
        self.prior = self.layout.pack(model.prior)
        self.couplings: tuple[int, ...] | None = None if model.constraints else self.layout.couplings(self.prior[None])
        if model.motion is not None and set(names := model.motion_signature.names) <= set(CLOCK):
            self._recipe(MOTION, dict.fromkeys(names, np.ones(1)), method)  # now, so that the sensors compile once

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"recipes": {}, "kernels": {}, "_latest": (None,)}

    def _recipe(self, key: Any, arguments: Arguments, method: Any) -> Recipe:
        """A function, read when its arguments' shapes are first seen. It may couple states that were independent."""
        if arguments is self._latest[0] and key == self._latest[1] and method is self._latest[2]:
            return self._latest[3]  # a frame asks several times running
        signature = key, method is _FROM_AFAR, *[(name, x.shape[1:]) for name, x in arguments.items()]
        if (recipe := self.recipes.get(signature)) is None:
            examples = {name: x[None, :1] for name, x in arguments.items()}
            recipe = recipe_of_call(self.model, method, None, key, examples)
            if key != SHOW and self.couplings is not None:
                known = [each for each in (*self.recipes.values(), recipe) if each.motion or each.sensors]
                calls = [(each, "predict" if each.motion else "update") for each in known]
                if (couplings := shared_couplings(calls, self.couplings)) != self.couplings:
                    self.couplings, self.kernels = couplings, {}
            self.recipes[signature] = recipe
        self._latest = arguments, key, method, recipe
        return recipe

    def _run(self, recipe: Recipe, program: tuple[Any, ...], arguments: Arguments, *arrays: np.ndarray) -> None:
        """`program` is its writer, whether variances may be infinite, and the writer's options."""
        if (kernel := self.kernels.get((recipe, program))) is None:
            kernel = self.kernels[recipe, program] = plan_for(recipe, program, 1, self.couplings).kernel(*program)
        if (code := kernel(recipe.constants, *arrays, *arguments.values())) is not None:
            raise failure_of_call(recipe, code, arguments, "for a track")

    def reading_space(self, sensor: str | None, arguments: Arguments) -> Space:
        return self._recipe(sensor, arguments, self.method).sensors[sensor].space

    def predict(self, states: np.ndarray, arguments: Arguments) -> None:
        """Move the states, in place."""
        self._run(self._recipe(MOTION, arguments, self.method), (_predict, False), arguments, states)

    def expect(self, states: np.ndarray, sensor: str | None, arguments: Arguments) -> tuple[np.ndarray, np.ndarray]:
        """The reading that each state expects, (K, m), and its covariance with the sensor's noise, (K, m, m)."""
        recipe = self._recipe(sensor, arguments, self.method)
        space = recipe.sensors[sensor].space
        means, covs = np.empty((len(states), space.size)), np.empty((len(states), space.dims, space.dims))
        self._run(recipe, (_expect, False), arguments, states, means, covs)
        return means, covs

    def logliks(self, states: np.ndarray, pairs: Any, readings: Any, sensor: Any, arguments: Arguments) -> np.ndarray:
        """For `pairs`, indices of states and of readings: the log density of each reading under its state."""
        out, recipe = np.empty(len(pairs[0])), self._recipe(sensor, arguments, self.method)
        self._run(recipe, (_observe, False, False), arguments, states, *pairs, readings, out)
        return out

    def update(self, states: np.ndarray, pairs: Any, readings: Any, sensor: Any, arguments: Arguments) -> None:
        """Give each pair's reading to its state, in place."""
        recipe = self._recipe(sensor, arguments, self.method)
        self._run(recipe, (_observe, False, True), arguments, states, *pairs, readings)

    def start(self, rows: np.ndarray, readings: np.ndarray, sensor: str | None, arguments: Arguments) -> np.ndarray:
        """For each of these rows of the readings, the prior updated by it."""
        states, unknown = self.prior[None].repeat(len(rows), 0), self.layout.unknown(self.prior)
        recipe = self._recipe(sensor, arguments, _FROM_AFAR)
        self._run(recipe, (_observe, unknown, True), arguments, states, np.arange(len(rows)), rows, readings)
        if unknown and self.layout.unknown(states):
            raise ModelError(
                f"one detection by the {title(sensor)} leaves part of the state unknown, so the track could be "
                "anywhere in the next frame: give that part of the prior, such as the velocity, a finite std"
            )
        return states

    def moments(self, states: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The means, (K, size), and the covariances, (K, n, n)."""
        space = self.layout.space
        means, covs = np.empty((len(states), space.size)), np.zeros((len(states), space.dims, space.dims))
        self._run(self._recipe(SHOW, {}, self.method), (_show, False), {}, states, means, covs)
        return means, covs
