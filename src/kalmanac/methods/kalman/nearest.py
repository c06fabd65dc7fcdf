"""The point u nearest to the origin within a set of constraints, as generated code. It knows nothing of filtering."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ...compiler.graph import Value, call, either, maximum, negate, select, total
from ...compiler.program import Program, View
from ...compiler.variables import Variables

MOST_ROUNDS = 1000  # of linearising curved constraints


class Halfspaces(NamedTuple):
    """Seen from some point: a change of u is allowed if excess + normals @ change ≤ 0, give or take `rounding`."""

    normals: np.ndarray
    excess: np.ndarray
    rounding: list[Value]


def nearest(
    p: Program, constraints_at: Callable[[np.ndarray], Halfspaces], count: int, n: int
) -> tuple[np.ndarray, Value]:
    """For `count` linear constraints in n dimensions. Returns u, and whether there is none."""
    normals, excess, rounding = constraints_at(np.full(n, 0.0, object))
    multipliers, stuck = _active_set(p, normals, normals, -excess, rounding)
    return -(multipliers @ normals) if count else np.zeros(n), stuck


def nearest_curved(
    p: Program, constraints_at: Callable[[np.ndarray], Halfspaces], count: int, n: int
) -> tuple[np.ndarray, Value]:
    """Sequential quadratic programming, with the curvature learnt by BFGS and steps halved until they pay."""
    base, move, constraint_gradient, u = (Variables(p, [0.0] * n) for _ in range(4))
    inverse, length, restarts = p.scratch(n, n), p.variable(0.0), p.variable(0.0)  # a length of 0 starts afresh
    done, infeasible = p.variable(False), p.variable(True)
    multipliers, penalties, old_violations = (p.scratch(count) for _ in range(3))
    for view in (multipliers, penalties, old_violations):
        view.write(0.0)
    for _ in p.loop(MOST_ROUNDS):
        here, stride = base.value + length.value * move.value, length.value * move.value
        normals, excess, rounding = constraints_at(here)
        margins = [1e-9 * call("sqrt", total(row * row)) + r for row, r in zip(normals, rounding, strict=True)]
        violations = np.array([select(x < 0, 0.0, x) for x in excess], object)
        cost = total(stride * (base.value + stride / 2)) + total(
            penalties.read() * (violations - old_violations.read() - margins)
        )
        pays = either(length.value == 0, cost <= 0)
        with p.when(negate(pays)):
            length.value = select(length.value > 1e-9, length.value / 2, 0.0)
        with p.when(pays):
            with p.when(length.value == 0):
                inverse.write(np.eye(n))
                penalties.write(0.0)
            with p.when(length.value > 0):
                gradient_change = stride + multipliers.read() @ normals - constraint_gradient.value
                _learn(p, inverse, stride, gradient_change, -length.value * (base.value + constraint_gradient.value))
            directions, descent = np.array([_times(p, inverse, row) for row in normals]), -_times(p, inverse, here)
            found, stuck = _active_set(p, normals, directions, -excess - normals @ descent, rounding)
            step, outside = descent - found @ directions, stuck
            for x, margin in zip(violations, margins, strict=True):
                outside = either(outside, negate(x <= 1e3 * margin))
            with p.when(negate(outside)):
                done.value = total(step * step) <= 1e-20 * (1 + total(here * here))
                u.value, infeasible.value = here + select(done.value, 1.0, 0.0) * step, False
            base.value, move.value, constraint_gradient.value, length.value = here, step, found @ normals, 1.0
            penalties.write(
                [maximum(1.5 * new, (old + new) / 2) for old, new in zip(penalties.read(), found, strict=True)]
            )
            multipliers.write(found)
            old_violations.write(violations)
            with p.when(stuck):  # tangents can mislead, as at the centre of a circle, so try from somewhere else
                restarts.value, length.value, move.value = restarts.value + 1, 0.0, [0.0] * n
                base.value = [call("sin", restarts.value * (j + 1)) for j in range(n)]
        p.leave(done.value)
    return u.value, infeasible.value


def _times(p: Program, matrix: View, vector: np.ndarray) -> np.ndarray:
    result = p.scratch(len(vector))
    for i in p.loop(len(vector)):
        result[i] = total(matrix[i].read() * vector)
    return result.read()


def _learn(p: Program, inverse: View, stride: np.ndarray, gradient_change: np.ndarray, expected: np.ndarray) -> None:
    """BFGS on the inverse Hessian. Powell's damping keeps it positive."""
    found, believed = total(stride * gradient_change), total(stride * expected)
    with p.when(believed > 0):
        share = select(found < 0.2 * believed, 0.8 * believed / (believed - found), 1.0)
        gradient_change = expected + share * (gradient_change - expected)
        image, curvature = _times(p, inverse, gradient_change), total(stride * gradient_change)
        along = stride / curvature
        other = along * (curvature + total(image * gradient_change)) / 2 - image
        stored = p.scratch(2, len(stride))
        stored.write(np.array([along, other]))
        for i in p.loop(len(stride)):
            inverse[i].write(inverse[i].read() + stored[0, i] * other + stored[1, i] * along)


def _active_set(
    p: Program, normals: np.ndarray, directions: np.ndarray, slack: Any, rounding: list[Value]
) -> tuple[np.ndarray, Value]:
    """The multiple of each direction that brings normals @ change ≤ slack, and whether there is none.

    It is the dual active-set method on a tableau: each pivot swaps a row's slack with its multiplier. The last column
    holds the values.
    """
    c = len(normals)
    table, norms, margins, active = p.scratch(c, c + 1), p.scratch(c), p.scratch(c), p.scratch(c)
    stored, scaled, multipliers = p.scratch(*normals.shape), p.scratch(*normals.shape), p.scratch(c)
    own = [total(row * direction) for row, direction in zip(normals, directions, strict=True)]
    margin = [1e-10 * call("sqrt", norm) + r for norm, r in zip(own, rounding, strict=True)]
    violated, stuck = False, p.variable(False)
    multipliers.write(0.0)
    for room, allowed in zip(slack, margin, strict=True):
        violated = either(violated, negate(room >= -allowed))
    with p.when(violated):
        for view, values in (
            (stored, normals),
            (scaled, directions),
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
            multipliers[i] = active[i] * maximum(table[i, c], 0.0)
    return multipliers.read(), stuck.value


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
