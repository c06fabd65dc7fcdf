"""The steady state: once a linear filter's covariance has stopped changing, a regular row need only move the mean.

It counts as stopped only when it changes by no more than its own rounding, so the answer is that of the full step.
"""

from collections.abc import Callable
from functools import reduce
from itertools import pairwise
from typing import Any

import numpy as np

from ...compiler.derive import affine
from ...compiler.graph import Node, Value, both, either, select
from ...compiler.program import View
from ...compiler.variables import Held
from ...linalg.condition import Conditioning, whiten
from ...linalg.factors import Factors
from ...linalg.workspace import Matrix
from ...model.gaussian import presence
from ...timeline.timeline import Timeline
from ...tracing.expression import Expression
from ...tracing.fingerprint import remember
from .carry import Belief, Carried
from .programs import FIRST_SENSOR, MOTION, holes
from .recipe import Recipe
from .step import Step, factors_of

WINDOW = 32  # rows, over which a slow drift shows. One more is then tried alone, in case the covariance goes round
STILL = 1e-13  # a change over the window, relative to the spread of each state given those after it
_invariant: dict[int, bool] = {}  # by a function's identity


def can_settle(recipe: Recipe, timeline: Timeline) -> bool:
    """Whether regular rows all do the same to the covariance, and the last rows suggest that most are regular."""
    if recipe.motion is None or recipe.gate or recipe.layout.modes:
        return False
    for function in recipe.functions:
        if (is_invariant := _invariant.get(function.identity)) is None:
            remember(_invariant, function.identity, is_invariant := _is_invariant(function))
        if not is_invariant:
            return False
    if "dt" in recipe.motion.arguments and len({b - a for a, b in pairwise(timeline.t[0, -WINDOW:].tolist())}) > 1:
        return False
    feeds = timeline.feeds.values()
    gaps = sum(np.isnan(feed.values[0, -8 * WINDOW :]).any(axis=1).sum() for feed in feeds)
    return gaps < 8 and all(feed.bounds is None for feed in feeds)


def _is_invariant(function: Expression) -> bool:
    """Whether it is linear, with slopes and noise that depend on nothing but the time step."""
    if function.flows or function.arrays[-1] is not None:
        return False
    inputs = [x for name, part in function.arguments.items() if name != "dt" for x in np.asarray(part, object).flat]
    varying, size = [*function.state, *inputs], function.space.size
    mean, noise = function.outputs[:size], function.outputs[size:]
    return all(function.straight()) and all(affine(mean, varying, [])) and all(affine(noise, [], varying))


class Steady:
    """Watches one series. `settled_step` carries over between calls: the time step if it is steady, and else zero."""

    def __init__(self, step: Step, belief: Belief, settled_step: View) -> None:
        self.step, self.belief, self.settled_step, p, ws = step, belief, settled_step, step.program, step.ws
        self.columns = Carried(step.frame, ws.copy(belief.columns.value), triangle=True)
        self.weights = Carried(step.frame, ws.copy(belief.weights.value))
        self.dt, self.is_steady = p.variable(settled_step.load()), p.variable(False)
        self.rows, self.due = p.variable(0), p.variable(select(self.dt.value > 0, 1, WINDOW))
        self.updates: dict[int, list[Any]] = {}
        step.on_update = self._keep

    def _keep(self, number: int, learnt: Conditioning, gains: list[Matrix]) -> None:
        """The first code for a sensor's update is that which a whole reading takes."""
        if number not in self.updates:
            self.updates[number] = [self._held(matrix) for matrix in (*learnt.spread, *gains)]

    def _held(self, matrix: Matrix) -> Any:
        if self.step.ws.looped:
            return matrix
        return Held(self.step.program, matrix, np.vectorize(lambda x: type(x) is Node, [bool])(matrix))

    def is_regular(self, dt: Value, readings: list[np.ndarray]) -> Value:
        """Whether a row has every reading, and comes one more step of the same length after the last."""
        recipe = self.step.recipe
        assert recipe.motion
        dt = dt if "dt" in recipe.motion.arguments else select(dt > 0, 1.0, 0.0)
        pairs = zip(recipe.sensors.values(), readings, strict=True)
        whole = [here for sensor, reading in pairs for here in presence(sensor.space, reading)]
        regular, self.dt.value = reduce(both, whole, both(dt > 0, dt == self.dt.value)), dt
        return regular

    def watch(self, regular: Value) -> None:
        """After a full step."""
        self.is_steady.value = False
        self.rows.value, self.due.value = (
            select(regular, self.rows.value + 1, -1),
            select(regular, self.due.value, WINDOW),
        )
        with self.step.program.when(either(self.rows.value == 0, self.rows.value == self.due.value)):
            still = both(self.rows.value > 0, self._is_unchanged())
            self.columns.value, self.weights.value = factors_of(self.belief)
            self.is_steady.value = both(still, self.due.value == 1)
            self.rows.value, self.due.value = 0, select(still, 1, WINDOW)

    def _is_unchanged(self) -> Value:
        ws, (columns, weights) = self.step.ws, factors_of(self.belief)
        old, still = Factors(self.columns.value, self.weights.value), ws.cell(True)
        for j in ws.span(len(columns)):
            still.value &= abs(weights[j] - old.weights[j]) <= STILL * weights[j]
            for change, weight in zip(columns[j, :] - old.columns[j, :], weights[:], strict=True):
                still.value &= ws.everywhere(change * change * weights[j] <= STILL**2 * weight)
        return still.value

    def take_row(self, moving: dict[str, Any], feeds: list[tuple[Any, ...]], fail: Callable[..., None]) -> None:
        """A regular row in the steady state. Each feed is a sensor's name, its reading and its arguments."""
        step, belief, ws, space = self.step, self.belief, self.step.ws, self.step.space
        assert step.recipe.motion
        motion = step.function(step.recipe.motion, moving)
        belief.mean.value = space.canonical(motion.mean(belief.mean.value))
        fail(either(step.lost(belief), holes(motion)), MOTION)
        if step.link:  # the rest of it stays as the last full step left it
            step.link.offset.value = [0.0] * step.n
        for name, reading, arguments in feeds:
            sensor, number = step.function(step.recipe.sensors[name], arguments), step.recipe.names.index(name)
            triangle, variances, *gains = (x if ws.looped else x.value for x in self.updates[number])
            residual = ws.given(sensor.traced.space.minus(reading, sensor.mean(belief.mean.value)))
            innovations = whiten(ws, triangle, residual)
            step.correct(belief, gains, innovations)
            step.account(belief, innovations, variances, reading)
            fail(either(step.lost(belief), holes(sensor)), FIRST_SENSOR + number)

    def save(self) -> None:
        self.settled_step.store(select(self.is_steady.value, self.dt.value, 0.0))
