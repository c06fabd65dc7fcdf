"""The most probable feasible state: the nearest one in the metric of the covariance."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ...compiler.graph import Value, both, call, either, select, total
from ...compiler.program import View
from ...engine.failure import INFEASIBLE, Fail
from ...engine.step import MotionCall, Row, SensorCall, Step
from ...linalg.conditional import Conditional, Reversal, exactly
from ...linalg.factors import Factors, apply, finite_part, variances
from . import equations
from .carry import KalmanState
from .equations import Belief
from .functions import BoundModel
from .nearest import Halfspaces, nearest, nearest_curved
from .step import KalmanStep


class Projection(NamedTuple):
    z: np.ndarray
    shown: Belief  # at z, and conditioned on every equality
    lasting: Reversal | None  # on the linear ones. A curved one's normal turns, and would soon leave no variance
    is_infeasible: Value


class ConstrainedStep(Step[KalmanState]):
    """Constraints bind a belief when it is shown, and as it moves on: not between the readings of one time."""

    def __init__(self, inner: KalmanStep) -> None:
        self.inner, self.is_complete = inner, inner.is_complete

    def load(self, stored: View, target: View) -> KalmanState:
        return self.inner.load(stored, target)

    def store(self, state: KalmanState, target: View) -> None:
        self.inner.store(state, target)

    def predict(self, state: KalmanState, call: MotionCall) -> None:
        self.inner.predict(state, call)

    def update(self, state: KalmanState, call: SensorCall) -> Value:
        return self.inner.update(state, call)

    def record(self, state: KalmanState, record: View) -> None:
        self.inner.record(state, record)

    def routes(self, state: KalmanState, row: Row) -> Iterator[Step[KalmanState]]:
        for route in self.inner.routes(state, row):
            assert isinstance(route, KalmanStep)
            yield ConstrainedStep(route)

    def projection(self, state: KalmanState, fail: Fail) -> Projection:
        projection = project(self.inner.bound, state.belief)
        fail(projection.is_infeasible, INFEASIBLE)
        return projection

    def write(self, state: KalmanState, out: dict[str, View], fail: Fail) -> None:
        self.inner.write_belief(state, self.projection(state, fail).shown, out)

    def finish(self, state: KalmanState, row: Row, is_shown: bool) -> None:
        projection = self.projection(state, row.fail)
        if is_shown:
            self.inner.write_belief(state, projection.shown, row.out)
        with self.inner.program.when(row.moves_on()):
            self._adopt(state, projection)

    def depart(self, state: KalmanState, fail: Fail) -> None:
        self._adopt(state, self.projection(state, fail))

    def _adopt(self, state: KalmanState, projection: Projection) -> None:
        """Make the projection the filter's own belief."""
        ws, space, lasting = self.inner.ws, self.inner.space, projection.lasting
        state.belief = equations.shift(ws, space, state.belief, projection.z)._replace(mean=projection.shown.mean)
        if lasting:
            no_news = ws.zeros(len(lasting.marginal.weights))
            state.belief, _ = equations.update(ws, space, state.belief, lasting, no_news)


def project(bound: BoundModel, belief: Belief) -> Projection:
    """A part of z whose variance is only rounding may move to undo rounding, but is no news to the smoother."""
    with exactly(bound.tier.ws):
        return _project(bound, belief.mean, belief.factors)


def _project(bound: BoundModel, mean: np.ndarray, factors: Factors) -> Projection:
    p, ws, n = bound.tier.program, bound.tier.ws, bound.tier.n
    space, constraints = bound.model.space, bound.model.constraints
    sides = [side for _, _, each in constraints for side in each]
    linear = [flag for traced, _, _ in constraints for flag in traced.straight()]
    weights, finite = ws.values(factors.weights), finite_part(ws, factors.weights)
    spreads = ws.values(variances(ws, Factors(factors.columns, finite)))
    sizes = [size + call("sqrt", spread) for size, spread in zip(space.magnitudes(mean), spreads, strict=True)]
    void = [weight <= 1e-26 * spread for weight, spread in zip(weights, spreads, strict=True)]
    largest = 1e8 * (1 + total(ws.values(finite)))  # so much larger that what is unknown moves first
    for j, weight in enumerate(weights):
        weights[j] = select(
            void[j], (1e-15 * sizes[j]) ** 2, select(ws.unknown and weight == math.inf, largest, weight)
        )
    rows = [(i, sign) for i, side in enumerate(sides) for sign, bounded in zip((-1, 1), side, strict=False) if bounded]
    roots, slopes = np.array([call("sqrt", weight) for weight in weights], object), p.scratch(n, len(sides))

    def halfspaces(u: np.ndarray) -> Halfspaces:
        excess, rounding, F = _linearize(bound, space.plus(mean, apply(ws, factors.columns, roots * u)), factors)
        slopes.write(F)
        normals = np.array([sign * roots * F[:, i] for i, sign in rows], object).reshape(len(rows), n)
        excesses = np.array([sign * excess[sign][i] for i, sign in rows], object)
        return Halfspaces(normals, excesses, [rounding[i] for i, _ in rows])

    u, infeasible = (nearest if all(linear[i] for i, _ in rows) else nearest_curved)(p, halfspaces, len(rows), n)
    z, F = roots * u, slopes.read()
    moved, shown = space.canonical(space.plus(mean, apply(ws, factors.columns, z))), factors
    for j in range(n):
        infeasible = either(infeasible, both(void[j], abs(z[j]) > 1e-9 * sizes[j]))
        z[j], F[j] = select(void[j], 0.0, z[j]), [select(void[j], 0.0, slope) for slope in F[j]]

    def given(chosen: list[int]) -> Reversal:
        zeros = ws.zeros(len(chosen))
        return Conditional(zeros, ws.given(F[:, chosen]), Factors(None, zeros)).revert(ws, factors.weights)

    equalities = [i for i, side in enumerate(sides) if side.is_equality]
    if equalities:
        learnt, columns = given(equalities), ws.copy(factors.columns)
        learnt.gains(columns, triangular=True)
        shown = Factors(columns, learnt.weights)
    lasting = given(chosen) if (chosen := [i for i in equalities if linear[i]]) else None
    return Projection(z, Belief(moved, *shown), lasting, infeasible)


def _linearize(
    bound: BoundModel, x: np.ndarray, factors: Factors
) -> tuple[dict[int, list[Value]], list[Value], np.ndarray]:
    """Each component less its lower (-1) and upper (1) bound, what rounding may leave of that, and the slopes in z."""
    excess: dict[int, list[Value]] = {-1: [], 1: []}
    ws, sizes = bound.tier.ws, bound.model.space.magnitudes(x)
    rounding, slopes = [], []
    for traced, table, sides in bound.model.constraints:
        function = bound.function(traced, {})
        local, limits = function.linearize(x, factors), bound.table(table).read().reshape(2, -1)
        for sign, limit in zip((-1, 1), limits, strict=True):
            excess[sign] += list(traced.space.minus(local.offset, limit))
        jacobian = ws.values(ws.given(function.jacobian(x, factors)))
        rounding += [1e-13 * (abs(local.offset[i]) + total(abs(jacobian[:, i]) * sizes)) for i in range(len(sides))]
        slopes.append(ws.values(local.slopes))
    return excess, rounding, np.concatenate(slopes, axis=1)
