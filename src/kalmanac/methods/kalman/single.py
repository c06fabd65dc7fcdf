"""The step as single calls, for `Live` and the tracker."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ...compiler import jit
from ...compiler.graph import select, total
from ...model.model import Model
from ...tracing.expression import Examples
from ..base import breakdown
from .carry import Belief, Frame
from .constrain import infeasible, project, settle
from .programs import CONSTRAINTS, FIRST_SENSOR, Plan, advance, observe, plan_for
from .recipe import Recipe
from .report import innovation_shapes, innovation_size
from .step import Step, factors_of

MOTION, SHOW = 0, 1  # keys of calls, beside the sensors' names


def recipe_of_call(model: Model, method: Any, gate: float | None, key: Any, examples: Examples) -> Recipe:
    """Only what one call needs: the motion, one sensor, or neither."""
    sensors = {} if key in (MOTION, SHOW) else {key: examples}
    return Recipe(model, method, gate, examples if key == MOTION else None, sensors)


def failure_of_call(recipe: Recipe, code: int, arguments: dict[str, Any], where: str) -> BaseException:
    """The error for a kernel that stopped with this code."""
    jit.checked(code)
    error = recipe.tracer.pending_error()
    if code == CONSTRAINTS and error is None:
        return infeasible(where)
    return breakdown(recipe.functions[0].name, where, arguments, error)


def single(plan: Plan, frame: Frame, task: str) -> None:
    """One call on one state, which returns a new one: "predict", "update" or "show". "innovation" returns that."""
    p, recipe, layout = frame.program, plan.recipe, plan.layout
    step = Step(frame, recipe, p.array("constants", (len(recipe.constants),)))
    belief = Belief(frame, layout, p.array("state", (layout.size,)))

    def arguments(traced: Any) -> dict[str, Any]:
        shapes = enumerate(traced.arguments.items())
        return {name: p.array(f"input{i}", x.shape).read() if x.shape else p.number() for i, (name, x) in shapes}

    if task in ("predict", "show") and recipe.constraints:
        projection = project(step, belief.mean.value, factors_of(belief))
        p.stop(projection.infeasible, CONSTRAINTS)
        if task == "show":
            belief.mean.value, (belief.columns.value, belief.weights.value) = projection.mean, projection.shown
        else:
            settle(step, belief, projection)
    if task == "predict":
        advance(step, belief, arguments(recipe.motion), p.stop)
    elif task != "show":
        ((name, sensor),) = recipe.sensors.items()
        reading = np.array([p.number()]) if sensor.space.scalar else p.array("reading", (sensor.space.size,)).read()
        p.stop(total(select(abs(x) == math.inf, 1.0, 0.0) for x in reading) > 0, FIRST_SENSOR)
        if task == "innovation":
            out = p.result(innovation_size(innovation_shapes(recipe.space, sensor.space, gain=True)))
            out.write(0.0)
            observe(step, belief, name, reading, arguments(sensor), p.stop, out, True)
            return
        observe(step, belief, name, reading, arguments(sensor), p.stop)
    out = p.result(layout.size)
    if frame.groups and len(set(frame.groups)) > 1:
        out.part(layout.columns, frame.n**2).write(0.0)  # the places between groups
    belief.save(out)


def shared_couplings(calls: list[tuple[Recipe, str]], couplings: tuple[int, ...]) -> tuple[int, ...] | None:
    """The couplings that `single` calls, in any order, can lead to from these. None if a call is too large to tell."""
    while True:
        before = couplings
        for recipe, task in calls:
            plan = plan_for(recipe, task, 1, couplings)
            if not plan.record_size:
                with jit.lock:
                    plan.program(single, False, task)
            if (groups := plan.groups) is None:
                return None
            couplings = tuple(j * len(groups) + groups.index(x) for j, x in enumerate(groups) if groups.index(x) < j)
        if couplings == before:
            return couplings
