"""The filter's loop over the rows."""

from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from ...compiler.graph import INT, Value, both, lane, maximum, minimum, negate, select
from ...compiler.program import Lanes, View
from ...model.gaussian import presence
from ...model.model import CLOCK
from ...tracing.expression import Expression
from .carry import Belief, Frame, Link
from .constrain import project, settle
from .passes import declare_records, each_series, rows_between, stop_code
from .programs import CONSTRAINTS, Heavy, Plan, advance, observe
from .record import Record
from .report import innovation_shapes, innovation_size, repeat_moments, write_moments
from .robust import doubtable
from .steady import Steady
from .step import Step, factors_of


class Feeding(NamedTuple):
    """How a sensor's readings arrive: several to a row or exactly one, and which inputs come with them."""

    streamed: bool
    own: tuple[str, ...]


class _Feed(NamedTuple):
    name: str | None
    axis: str  # of its readings
    values: View
    bounds: list[View]  # of each row's readings, if they are streamed
    own: tuple[str, ...]
    inputs: dict[str, View]


def forward(
    plan: Plan, frame: Frame, task: str, feedings: tuple[Feeding, ...], may_settle: bool, leaping: bool = False
) -> None:
    """The filter over rows `low` to `high`.

    For the smoother it marks the readings of doubted runs or, when `leaping`, is told which of them follow a jump.
    """
    arrays, p = _Arrays(plan, frame, task, feedings, may_settle), frame.program
    for block, series in each_series(p):
        run = _Series(plan, frame, arrays, series, task, leaping)
        watches = may_settle and p.lanes == 1 and not frame.ws.unknown
        steady = Steady(run.step, run.belief, arrays.settled_steps.at(series)) if watches else None
        for k in p.loop(*rows_between(p, arrays.low, arrays.high)):
            if steady:
                run.take_row_or_repeat(k, steady)
            else:
                run.take_row(k)
            if run.step.link:
                Record(frame, arrays.records[block, k - arrays.low]).put(run.belief, run.step.link)
        run.belief.save(arrays.state.at(series))
        if steady:
            steady.save()


class _Arrays:
    """The program's arguments. `driver.Batch` passes them in this order."""

    def __init__(self, plan: Plan, frame: Frame, task: str, feedings: tuple[Feeding, ...], may_settle: bool) -> None:
        p, recipe, layout, n = frame.program, plan.recipe, plan.layout, frame.n
        self.program = p
        self.state = p.array("state", ("series", layout.size), writable=True)
        self.low, self.high, self.t = p.number(INT), p.number(INT), p.array("t", ("series", "rows"))
        self.constants = p.array("constants", ("series", len(recipe.constants)))
        self.drives = self._inputs(recipe.motion, "drive") if recipe.motion else {}
        self.feeds = []
        for i, ((name, sensor), (streamed, own)) in enumerate(zip(recipe.sensors.items(), feedings, strict=True)):
            axis = f"readings{i}" if streamed else "rows"
            values = p.array(f"y{i}", ("series", axis, sensor.space.size))
            bounds = [p.array(f"bound{i}_{end}", ("rows",), kind=INT) for end in range(2 * streamed)]
            self.feeds.append(_Feed(name, axis, values, bounds, own, self._inputs(sensor, f"input{i}", own, axis)))
        if may_settle:
            self.settled_steps = p.array("settled", ("series", 1), writable=True)
        self.reports, self.marks = {}, {}
        if task in ("filter", "predicted"):
            self.means = p.array("means", ("series", "rows", recipe.space.size + layout.modes), writable=True)
            self.covs = p.array("covs", ("series", "rows", n, n), writable=True)
        elif task == "smooth":
            self.records = declare_records(plan, frame, self.low, self.high, writable=True)
            for i, feed in enumerate(self.feeds):
                if feed.name in doubtable(recipe):
                    self.marks[feed.name] = p.array(f"marks{i}", ("series", feed.axis), writable=True)
        elif task in ("innovations", "gain"):
            for i, feed in enumerate(self.feeds):
                size = innovation_size(innovation_shapes(recipe.space, recipe.sensors[feed.name].space, task == "gain"))
                self.reports[feed.name] = p.array(f"report{i}", ("series", feed.axis, size), writable=True)

    def _inputs(self, function: Expression, prefix: str, own: tuple[str, ...] = (), axis: str = "") -> dict[str, View]:
        shapes = {name: x.shape for name, x in function.arguments.items() if name not in CLOCK}
        return {
            name: self.program.array(f"{prefix}_{i}", ("series", axis if name in own else "rows", *shape))
            for i, (name, shape) in enumerate(shapes.items())
        }


class _Series:
    """Writes the rows of one series, or of one in each lane."""

    def __init__(self, plan: Plan, frame: Frame, arrays: _Arrays, series: Lanes, task: str, leaping: bool) -> None:
        self.plan, self.frame, self.arrays, self.series = plan, frame, arrays, series
        self.program, self.recipe, self.task, self.leaping = frame.program, plan.recipe, task, leaping
        self.step = Step(frame, plan.recipe, arrays.constants.at(series))
        self.belief = Belief(frame, plan.layout, arrays.state.at(series))

    def take_row(self, k: Value) -> None:
        p, step, belief = self.program, self.step, self.belief
        step.link = Link(self.frame) if self.task == "smooth" else None
        now, before = self.arrays.t[self.series, k], belief.time.value
        if self.task in ("filter", "predicted"):
            step.ws.will_write(self.arrays.covs[self.series, k])
        usual = self._take_if_usual(k, before, now)
        with p.when(negate(usual)):
            if self.recipe.motion:
                with p.when(now > before):
                    advance(step, belief, self._moving(k, before, now), self._failing(k))
            self._show(k, is_final=False)
            for feed in self.arrays.feeds:
                ends = feed.bounds and rows_between(p, feed.bounds[0][k], feed.bounds[1][k], feed.axis)
                for r in p.loop(*ends) if ends else [k]:
                    self._read(feed, k, r, now, is_whole=None if usual is False else False)
        belief.time.value = now
        self._show(k, is_final=True)

    def _take_if_usual(self, k: Value, before: Value, now: Value) -> Value:
        """A small model's usual row is a step and a whole reading. With no branch between them, the two overlap."""
        p, feeds = self.program, self.arrays.feeds
        if not (self.plan.is_light and p.lanes == 1 and self.recipe.motion and self.task in ("filter", "smooth")):
            return False
        space = self.recipe.sensors[feeds[0].name].space if len(feeds) == 1 and not feeds[0].bounds else None
        if not space or not self.step.is_light(space.dims):
            return False
        usual = reduce(both, presence(space, feeds[0].values[self.series, k].read()), now > before)
        with p.when(usual):
            advance(self.step, self.belief, self._moving(k, before, now), self._failing(k))
            if not self.step.is_light(space.dims):
                raise Heavy
            self._read(feeds[0], k, k, now, is_whole=True)
        return usual

    def take_row_or_repeat(self, k: Value, steady: Steady) -> None:
        p, arrays, belief, s = self.program, self.arrays, self.belief, self.series
        now, before, readings = arrays.t[s, k], belief.time.value, [feed.values[s, k].read() for feed in arrays.feeds]
        regular = steady.is_regular(now - before, readings)
        repeats = both(regular, steady.is_steady.value)
        with p.when(negate(repeats)):
            self.take_row(k)
            steady.watch(regular)
        with p.when(repeats):
            feeds = [(feed.name, *self._reading(feed, k, k, now)) for feed in arrays.feeds]
            steady.take_row(self._moving(k, before, now), feeds, self._failing(k))
            belief.time.value = now
            if self.task == "filter":
                repeat_moments(arrays.means[s, k], arrays.covs[s, k], belief.mean.value, arrays.covs[s, k - 1])

    def _moving(self, k: Value, before: Value, now: Value) -> dict[str, Any]:
        inputs = {name: view.at(self.series, maximum(k - 1, 0)).read() for name, view in self.arrays.drives.items()}
        return {"t": before, "dt": now - before, **inputs}

    def _reading(self, feed: _Feed, k: Value, r: Value, now: Value) -> tuple[np.ndarray, dict[str, Any]]:
        """Reading r, of row k, and the sensor's arguments for it."""
        inputs = {name: view.at(self.series, r if name in feed.own else k).read() for name, view in feed.inputs.items()}
        return feed.values[self.series, r].read(), {"t": now, **inputs}

    def _read(self, feed: _Feed, k: Value, r: Value, now: Value, is_whole: bool | None) -> None:
        p, step, s, name = self.program, self.step, self.series, feed.name
        (reading, arguments), marks = self._reading(feed, k, r, now), self.arrays.marks.get(name)
        report = (self.arrays.reports[name][s, r], self.task == "gain") if self.arrays.reports else ()
        if marks and self.leaping:
            with p.when(marks[s, r] != 0):
                step.leap(self.belief, step.function(self.recipe.sensors[name], arguments), reading)
        step.mark = p.variable(0.0) if marks and not self.leaping else None
        observe(step, self.belief, name, reading, arguments, self._failing(k), *report, is_whole=is_whole)
        if marks and step.mark:
            with p.when(step.mark.value != 0):
                marks[s, r] = maximum(marks[s, r], step.mark.value)

    def _show(self, k: Value, is_final: bool) -> None:
        """Write the row's belief if this is the one wanted. Constraints bind it then, and as it moves on."""
        p, arrays, belief, s = self.program, self.arrays, self.belief, self.series
        wanted = self.task == ("filter" if is_final else "predicted")
        mean, factors = belief.mean.value, factors_of(belief)
        if self.recipe.constraints and (wanted or is_final):
            projection = project(self.step, mean, factors)
            self._failing(k)(projection.infeasible, CONSTRAINTS)
            mean, factors = projection.mean, projection.shown
        if wanted:
            write_moments(self.frame.ws, arrays.means[s, k], arrays.covs[s, k], [*mean, *belief.chances.value], factors)
        if self.recipe.constraints and is_final and self.recipe.motion:
            following = minimum(k + 1, p.size("rows") - 1)
            with p.when((following == k) | (arrays.t[s, following] > arrays.t[s, k])):
                settle(self.step, belief, projection)

    def _failing(self, k: Value) -> Any:
        """How to stop at row k, if a condition holds at some stage."""

        def fail(condition: Value, stage: int) -> None:
            if self.task == "loglik":  # there a NaN is an answer, and the other lanes go on
                return
            p, which = self.program, self.series[0]
            for i in range(1, p.lanes):
                which = select(lane(both(condition, p.masks[-1] if p.masks else True), i), self.series[i], which)
            p.stop(condition, stop_code(self.plan, p, which, k, stage))

        return fail
