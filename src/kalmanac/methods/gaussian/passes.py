"""The loops around the step: forward over the rows, and backward for the smoother."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from ...compiler.entry import REFUSED
from ...compiler.graph import INT, Value, both, call, lane, maximum, minimum, select
from ...compiler.program import Lanes, Program, View
from ...linalg.combine import combine
from ...linalg.factors import Factors, apply, product
from ...model.model import CLOCK
from .carry import Belief, Frame, Link
from .constrain import project, settle
from .programs import CONSTRAINTS, FIRST_SENSOR, Plan, advance, observe
from .record import Record
from .report import innovation_shapes, innovation_size, write_moments
from .robust import doubtable
from .step import Step, factors_of


class Feeding(NamedTuple):
    """How a sensor's readings arrive: several to a row or exactly one, and which inputs come with them."""

    streamed: bool
    own: tuple[str, ...]


def _series(p: Program) -> Any:
    """Each block of series and its lanes. Spare lanes repeat the last series."""
    last = p.size("series") - 1
    for first in p.loop(0, p.size("series"), p.lanes):
        yield first >> int(math.log2(p.lanes)), Lanes([first, *(minimum(first + i, last) for i in range(1, p.lanes))])


def _rows(p: Program, low: Value, high: Value, axis: str = "rows") -> tuple[Value, Value]:
    return maximum(low, 0), minimum(high, p.size(axis))


def _stop_code(plan: Plan, p: Program, series: Value, row: Value, stage: int) -> Value:
    """Where a pass stopped and what was running, as the one number that `driver.Batch` takes apart."""
    return (series * p.size("rows") + row) * (FIRST_SENSOR + len(plan.recipe.names)) + stage


def forward(plan: Plan, frame: Frame, task: str, feedings: tuple[Feeding, ...], leaping: bool = False) -> None:
    """The filter over rows `low` to `high`. `driver.Batch` passes the arguments in this order.

    For the smoother it marks the readings of doubted runs or, when `leaping`, is told which of them follow a jump.
    """
    p, ws, recipe, layout, n = frame.program, frame.ws, plan.recipe, plan.layout, frame.n
    table = "series", "rows"
    state = p.array("state", ("series", layout.size), writable=True)
    low, high, t = p.number(INT), p.number(INT), p.array("t", table)
    constants = p.array("constants", ("series", len(recipe.constants)))

    def declare(traced: Any, prefix: str, own: tuple[str, ...] = (), axis: str = "") -> dict[str, View]:
        shapes = {name: x.shape for name, x in traced.arguments.items() if name not in CLOCK}
        axes = lambda name: ("series", axis if name in own else "rows")
        return {name: p.array(f"{prefix}_{i}", (*axes(name), *shape)) for i, (name, shape) in enumerate(shapes.items())}

    drives, feeds = declare(recipe.motion, "drive") if recipe.motion else {}, []
    for i, ((name, sensor), feeding) in enumerate(zip(recipe.sensors.items(), feedings, strict=True)):
        axis = f"readings{i}" if feeding.streamed else "rows"
        values = p.array(f"y{i}", ("series", axis, sensor.space.size))
        bounds = [p.array(f"bound{i}_{end}", ("rows",), kind=INT) for end in range(2 * feeding.streamed)]
        feeds.append((name, axis, values, bounds, feeding.own, declare(sensor, f"input{i}", feeding.own, axis)))
    reports, marks = {}, {}
    if task in ("filter", "predicted"):
        means = p.array("means", (*table, recipe.space.size + layout.modes), writable=True)
        covs = p.array("covs", (*table, n, n), writable=True)
    elif task == "smooth":
        records = _records(plan, frame, low, high, writable=True)
        for i, (name, axis, *_) in enumerate(feeds):
            if name in doubtable(recipe):
                marks[name] = p.array(f"marks{i}", ("series", axis), writable=True)
    elif task in ("innovations", "gain"):
        for i, (name, axis, *_) in enumerate(feeds):
            size = innovation_size(innovation_shapes(recipe.space, recipe.sensors[name].space, task == "gain"))
            reports[name] = p.array(f"report{i}", ("series", axis, size), writable=True)

    for block, s in _series(p):
        step, belief = Step(frame, recipe, constants.at(s)), Belief(frame, layout, state.at(s))
        for k in p.loop(*_rows(p, low, high)):

            def fail(condition: Value, stage: int, s: Lanes = s, k: Value = k) -> None:
                if task != "loglik":  # there a NaN is an answer, and the other lanes go on
                    which = s[0]
                    for i in range(1, p.lanes):
                        which = select(lane(both(condition, p.masks[-1] if p.masks else True), i), s[i], which)
                    p.stop(condition, _stop_code(plan, p, which, k, stage))

            def show(final: bool, s: Lanes = s, k: Value = k, step: Step = step, belief: Belief = belief) -> None:
                mean, factors, wanted = (
                    belief.mean.value,
                    factors_of(belief),
                    task == ("filter" if final else "predicted"),
                )
                if recipe.constraints and (wanted or final):
                    projection = project(step, mean, factors)
                    fail(projection.infeasible, CONSTRAINTS)
                    mean, factors = projection.mean, projection.shown
                if wanted:
                    write_moments(ws, means[s, k], covs[s, k], [*mean, *belief.chances.value], factors)
                if recipe.constraints and final and recipe.motion:
                    following = minimum(k + 1, p.size("rows") - 1)
                    with p.when((following == k) | (t[s, following] > t[s, k])):
                        settle(step, belief, projection)

            step.link = Link(frame) if task == "smooth" else None
            now, before = t[s, k], belief.time.value
            if recipe.motion:
                with p.when(now > before):
                    inputs = {name: view.at(s, maximum(k - 1, 0)).read() for name, view in drives.items()}
                    advance(step, belief, {"t": before, "dt": now - before, **inputs}, fail)
            belief.time.value = now
            show(final=False)
            for name, axis, values, bounds, own, views in feeds:
                for r in p.loop(*_rows(p, bounds[0][k], bounds[1][k], axis)) if bounds else [k]:
                    inputs = {key: view.at(s, r if key in own else k).read() for key, view in views.items()}
                    report = (reports[name][s, r], task == "gain") if reports else ()
                    reading, arguments = values[s, r].read(), {"t": now, **inputs}
                    if leaping and name in marks:
                        with p.when(marks[name][s, r] != 0):
                            step.leap(belief, step.function(recipe.sensors[name], arguments), reading)
                    step.mark = p.variable(0.0) if name in marks and not leaping else None
                    observe(step, belief, name, reading, arguments, fail, *report)
                    if step.mark:
                        with p.when(step.mark.value != 0):
                            marks[name][s, r] = maximum(marks[name][s, r], step.mark.value)
            show(final=True)
            if step.link:
                Record(frame, records[block, k - low]).put(belief, step.link)
        belief.save(state.at(s))


def _records(plan: Plan, frame: Frame, low: Value, high: Value, writable: bool, shared: bool = False) -> View:
    """What the forward pass leaves for the backward pass, for rows `low` to `high`."""
    p = frame.program
    records = p.array("records", ("blocks", "kept", Record.size(frame, plan.layout), p.lanes), writable=writable)
    p.stop(p.size("blocks") * p.lanes < (1 if shared else p.size("series")), REFUSED)
    p.stop((low < 0) | (p.size("kept") < high - low), REFUSED)
    return records


def backward(plan: Plan, frame: Frame, sampling: bool) -> None:
    """The smoother, from row `high` back to `low`. It never calls the model, so it cannot disagree with the filter.

    The state holds the smoothed z in place of a mean. When sampling, each series is one path of the same record, and z
    is drawn from the given normals.
    """
    p, ws, recipe, space, n = frame.program, frame.ws, plan.recipe, plan.recipe.space, frame.n
    state = p.array("state", ("series", plan.layout.size), writable=True)
    low, high = p.number(INT), p.number(INT)
    means = p.array("means", ("series", "rows", space.size), writable=True)
    other = p.array("other", ("series", "rows", *[n] * (1 if sampling else 2)), writable=not sampling)
    constants, records = (
        p.array("constants", ("series", len(recipe.constants))),
        _records(plan, frame, low, high, False, sampling),
    )
    for block, s in _series(p):
        step, belief = Step(frame, recipe, constants.at(s)), Belief(frame, plan.layout, state.at(s))
        first, end = _rows(p, low, high)
        for k in p.loop(end - 1, first - 1, -1):
            record = Record(frame, records[0 if sampling else block, k - low])
            mean, offset, weights, columns, noise, slopes = record.get(space.size)
            z, spread = belief.mean.value[:n], factors_of(belief)
            if sampling:
                shocks = [
                    call("sqrt", w) * x for w, x in zip(ws.values(spread.weights), other[s, k].read(), strict=True)
                ]
                z = z + apply(ws, spread.columns, shocks)
            mean = space.canonical(space.plus(mean, apply(ws, columns, z)))
            factors = Factors(product(ws, columns, spread.columns, triangular=True), spread.weights)
            if recipe.constraints:
                projection = project(step, mean, factors)
                p.stop(projection.infeasible, _stop_code(plan, p, s[0], k, CONSTRAINTS))
                mean, factors, z = projection.mean, projection.shown, z + apply(ws, spread.columns, projection.z)
            earlier = Factors(noise, ws.given(weights))
            if sampling:
                means[s, k] = mean
            else:
                write_moments(ws, means[s, k], other[s, k], mean, factors)
                earlier = combine(ws, earlier, Factors(product(ws, slopes, spread.columns), spread.weights))
            belief.mean.value = [*(offset + apply(ws, slopes, z)), *[0.0] * (space.size - n)]
            belief.columns.value, belief.weights.value = earlier
        belief.save(state.at(s))
