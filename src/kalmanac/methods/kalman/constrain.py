"""The most probable feasible state: the nearest one in the metric of the covariance."""

import math
from typing import NamedTuple

import numpy as np

from ...compiler.graph import Value, both, call, either, select, total
from ...errors import ModelError
from ...linalg.condition import Conditioning, condition, revise
from ...linalg.factors import Factors, apply, variances
from .carry import Belief
from .nearest import Walls, nearest, nearest_curved
from .robust import finite_part
from .step import Step


def infeasible(where: str) -> ModelError:
    return ModelError(
        f"the constraints are infeasible {where}: no state that the belief allows satisfies them all. Check that they "
        "agree with each other, and that the prior and the motion leave some variance in the constrained directions"
    )


class Projection(NamedTuple):
    z: np.ndarray
    mean: np.ndarray
    shown: Factors  # conditioned on every equality
    lasting: Conditioning | None  # on the linear ones. A curved one's normal turns, and would soon leave no variance
    infeasible: Value


def project(step: Step, mean: np.ndarray, factors: Factors) -> Projection:
    """A part of z whose variance is only rounding may move to undo rounding, but is no news to the smoother."""
    ws, n, constraints = step.ws, step.n, step.recipe.constraints
    sides = [side for _, _, each in constraints for side in each]
    linear = [flag for traced, _, _ in constraints for flag in traced.straight()]
    weights, finite = ws.values(factors.weights), finite_part(ws, factors.weights)
    spreads = ws.values(variances(ws, Factors(factors.columns, finite)))
    sizes = [size + call("sqrt", spread) for size, spread in zip(_sizes(step, mean), spreads, strict=True)]
    void = [weight <= 1e-26 * spread for weight, spread in zip(weights, spreads, strict=True)]
    largest = 1e8 * (1 + total(ws.values(finite)))  # so much larger that what is unknown moves first
    for j, weight in enumerate(weights):
        weights[j] = select(
            void[j], (1e-15 * sizes[j]) ** 2, select(ws.unknown and weight == math.inf, largest, weight)
        )
    exact_zeros, ws.exact_zeros = ws.exact_zeros, True
    rows = [(i, sign) for i, side in enumerate(sides) for sign, bounded in zip((-1, 1), side, strict=False) if bounded]
    roots, slopes = np.array([call("sqrt", weight) for weight in weights], object), step.program.scratch(n, len(sides))

    def walls(u: np.ndarray) -> Walls:
        excess, rounding, F = _linearize(step, step.space.plus(mean, apply(ws, factors.columns, roots * u)), factors)
        slopes.write(F)
        normals = np.array([sign * roots * F[:, i] for i, sign in rows], object).reshape(len(rows), n)
        excesses = np.array([sign * excess[sign][i] for i, sign in rows], object)
        return Walls(normals, excesses, [rounding[i] for i, _ in rows])

    u, infeasible = (nearest if all(linear[i] for i, _ in rows) else nearest_curved)(step.program, walls, len(rows), n)
    z, F = roots * u, slopes.read()
    moved, shown = step.space.canonical(step.space.plus(mean, apply(ws, factors.columns, z))), factors
    for j in range(n):
        infeasible = either(infeasible, both(void[j], abs(z[j]) > 1e-9 * sizes[j]))
        z[j], F[j] = select(void[j], 0.0, z[j]), [select(void[j], 0.0, slope) for slope in F[j]]

    def given(chosen: list[int]) -> Conditioning:
        zeros = ws.zeros(len(chosen))
        return condition(ws, Factors(ws.given(F[:, chosen]), factors.weights), Factors(None, zeros), zeros)

    equalities = [i for i, side in enumerate(sides) if side[2]]
    if equalities:
        learnt, columns = given(equalities), ws.copy(factors.columns)
        revise(ws, columns, learnt, triangular=True)
        shown = Factors(columns, learnt.weights)
    lasting = given(chosen) if (chosen := [i for i in equalities if linear[i]]) else None
    ws.exact_zeros = exact_zeros
    return Projection(z, moved, shown, lasting, infeasible)


def _sizes(step: Step, x: np.ndarray) -> np.ndarray:
    """For each error component, the size of the numbers that hold it."""
    return np.array([abs(x[span[0]]) if len(span) == 1 else 1.0 for span in step.space.sources()], object)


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
    ws, rounding, slopes, sizes = step.ws, [], [], _sizes(step, x)
    for traced, table, sides in step.recipe.constraints:
        local, bounds = step.function(traced, {}).linearize(x, factors), step.constants[table].read().reshape(2, -1)
        for sign, bound in zip((-1, 1), bounds, strict=True):
            excess[sign] += list(traced.space.minus(local.offset, bound))
        jacobian = ws.values(ws.given(step.function(traced, {}).jacobian(x, factors)))
        rounding += [1e-13 * (abs(local.offset[i]) + total(abs(jacobian[:, i]) * sizes)) for i in range(len(sides))]
        slopes.append(ws.values(local.slopes))
    return excess, rounding, np.concatenate(slopes, axis=1)
