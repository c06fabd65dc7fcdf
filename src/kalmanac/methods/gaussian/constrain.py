"""The most probable feasible state: the nearest one in the metric of the covariance."""

import math
from typing import Any, NamedTuple

import numpy as np

from ...compiler.graph import Value, both, call, either, maximum, negate, select, total
from ...compiler.program import Program, View
from ...linalg.condition import Conditioning, condition, revise
from ...linalg.factors import Factors, apply
from .carry import Belief, Vector
from .step import Step

MOST_ROUNDS = 300  # of linearising, for a curved constraint


class Projection(NamedTuple):
    z: np.ndarray
    mean: np.ndarray
    shown: Factors  # conditioned on every equality
    lasting: Conditioning | None  # on the linear ones. A curved one's normal turns, and would soon leave no variance
    infeasible: Value


def project(step: Step, mean: np.ndarray, factors: Factors) -> Projection:
    """Sequential quadratic programming in z, with steps that shorten when they begin to swing."""
    p, ws, n = step.program, step.ws, step.n
    constraints = step.recipe.constraints
    sides = [side for _, _, each in constraints for side in each]
    linear = [flag for traced, _, _ in constraints for flag in traced.straight()]
    rows = [(i, sign) for i, side in enumerate(sides) for sign, bounded in zip((-1, 1), side, strict=False) if bounded]
    weights = ws.values(factors.weights)
    if ws.unknown:  # so much larger that what is unknown moves first
        largest = 1e8 * (1 + total(select(w == math.inf, 0.0, w) for w in weights))
        weights = np.array([select(w == math.inf, largest, w) for w in weights], object)
    z, last_move = Vector(p, [0.0] * n), Vector(p, [0.0] * n)
    pull, infeasible = p.variable(1.0), p.variable(False)
    slopes, exact_zeros, ws.exact_zeros = p.scratch(n, len(sides)), ws.exact_zeros, True
    for _ in p.loop(1 if all(linear) else MOST_ROUNDS):
        here = z.value
        excess, rounding, F = _linearize(step, step.space.plus(mean, apply(ws, factors.columns, here)), factors)
        slopes.write(F)
        target = (1 - pull.value) * here
        normals = np.array([sign * F[:, i] for i, sign in rows], object).reshape(len(rows), n)
        slack = [-sign * excess[sign][i] for i, sign in rows] + normals @ (here - target)
        change, stuck = _nearest(p, normals, weights, slack, [rounding[i] for i, _ in rows])
        z.value, move = target + change, target + change - here
        inner = lambda a, b: total(select(w > 0, x * y / w, 0.0) for x, y, w in zip(a, b, weights, strict=True))
        settled = inner(move, move) <= 1e-20 * pull.value**2 * (1 + inner(here, here))
        feasible = negate(stuck)
        for i, sign in rows:
            reach = 1e-7 * call("sqrt", total(weights * F[:, i] * F[:, i]))
            feasible = both(feasible, sign * excess[sign][i] <= reach + 1e3 * rounding[i])
        infeasible.value = stuck if all(linear) else negate(feasible)
        p.leave(either(settled, stuck))
        swings = inner(move, last_move.value) < -0.5 * inner(last_move.value, last_move.value)
        pull.value, last_move.value = select(swings, pull.value / 2, pull.value), move
    F, shown = slopes.read(), factors

    def given(chosen: list[int]) -> Conditioning:
        return condition(
            ws, Factors(ws.given(F[:, chosen]), factors.weights), ws.zeros(len(chosen)), ws.zeros(len(chosen))
        )

    equalities = [i for i, side in enumerate(sides) if side[2]]
    if equalities:
        learnt, columns = given(equalities), ws.copy(factors.columns)
        revise(ws, columns, learnt, triangular=True)
        shown = Factors(columns, learnt.weights)
    lasting = given(chosen) if (chosen := [i for i in equalities if linear[i]]) else None
    ws.exact_zeros = exact_zeros
    moved = step.space.canonical(step.space.plus(mean, apply(ws, factors.columns, z.value)))
    return Projection(z.value, moved, shown, lasting, infeasible.value)


def settle(step: Step, belief: Belief, projection: Projection) -> None:
    """Make the projection the filter's own belief, as it is about to move on."""
    belief.mean.value = projection.mean
    if step.link:
        step.link.offset.value += apply(step.ws, step.link.slopes.value, projection.z)
    if projection.lasting:
        step.absorb(belief, projection.lasting)


def _linearize(step: Step, x: np.ndarray, factors: Factors) -> tuple[dict[int, list[Value]], list[Value], np.ndarray]:
    """Each component less its lower (-1) and upper (1) bound, what rounding may leave of that, and the slopes in z."""
    excess: dict[int, list[Value]] = {-1: [], 1: []}
    ws, rounding, slopes = step.ws, [], []
    sizes = np.array([abs(x[span[0]]) if len(span) == 1 else 1.0 for span in step.space.sources()], object)
    for traced, table, sides in step.recipe.constraints:
        local, bounds = step.function(traced, {}).linearize(x, factors), step.constants[table].read().reshape(2, -1)
        for sign, bound in zip((-1, 1), bounds, strict=True):
            excess[sign] += list(traced.space.minus(local.mean, bound))
        jacobian = ws.values(local.jacobian)
        rounding += [1e-13 * (abs(local.mean[i]) + total(abs(jacobian[:, i]) * sizes)) for i in range(len(sides))]
        slopes.append(ws.values(local.slopes))
    return excess, rounding, np.concatenate(slopes, axis=1)


def _nearest(
    p: Program, normals: np.ndarray, weights: np.ndarray, slack: Any, rounding: list[Value]
) -> tuple[Any, Value]:
    """The least change of z with normals @ change ≤ slack, and whether there is none.

    It is the dual active-set method on a tableau: each pivot swaps a row's slack with its multiplier. The last column
    holds the values.
    """
    c = len(normals)
    table, norms, margins, active = p.scratch(c, c + 1), p.scratch(c), p.scratch(c), p.scratch(c)
    stored, scaled = p.scratch(*normals.shape), p.scratch(*normals.shape)
    own = [total(weights * row * row) for row in normals]
    margin = [1e-10 * call("sqrt", norm) + r for norm, r in zip(own, rounding, strict=True)]
    violated, change, stuck = False, Vector(p, [0.0] * len(weights)), p.variable(False)
    for room, allowed in zip(slack, margin, strict=True):
        violated = either(violated, negate(room >= -allowed))
    with p.when(violated):
        for view, values in (
            (stored, normals),
            (scaled, normals * weights),
            (norms, own),
            (margins, margin),
            (active, 0.0),
        ):
            view.write(values)
        for i in range(c):
            table[i, c] = slack[i]
        for i in p.loop(c):
            for k in p.loop(c):
                table[i, k] = total(stored[i].read() * scaled[k].read())
        entering, stuck.value = p.variable(-1), True
        for _ in p.loop(20 * c + 20):
            with p.when(entering.value < 0):
                worst = p.variable(0.0)
                for i in p.loop(c):
                    depth = -table[i, c] / call("sqrt", norms[i])
                    with p.when((active[i] == 0) & ~(table[i, c] >= -margins[i]) & ~(depth <= worst.value)):
                        worst.value, entering.value = depth, i
                stuck.value = entering.value >= 0
            p.leave(entering.value < 0)
            row = entering.value
            free = table[row, row] > 1e-11 * norms[row]
            length, place = p.variable(select(free, -table[row, c] / table[row, row], math.inf)), p.variable(row)
            for i in p.loop(c):
                falls = table[i, row] * call("sqrt", norms[i]) < -1e-9 * call("sqrt", norms[row])
                with p.when((active[i] != 0) & falls & (table[i, c] / -table[i, row] < length.value)):
                    length.value, place.value = table[i, c] / -table[i, row], i
            p.leave(~(length.value < math.inf))
            _pivot(p, table, place.value, c)
            active[place.value] = 1 - active[place.value]
            entering.value = select(place.value == row, -1, row)
        for i in p.loop(c):
            change.value -= active[i] * maximum(table[i, c], 0.0) * scaled[i].read()
    return change.value, stuck.value


def _pivot(p: Program, table: View, k: Value, c: int) -> None:
    pivot = table[k, k]
    table[k, k] = -1.0
    for j in p.loop(c + 1):
        table[k, j] = -table[k, j] / pivot
    for i in p.loop(c):
        with p.when(i != k):
            share, table[i, k] = table[i, k], 0.0
            for j in p.loop(c + 1):
                table[i, j] += share * table[k, j]
