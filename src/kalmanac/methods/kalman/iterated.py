"""Where to linearise a curved sensor, found by Gauss-Newton steps that are halved until they pay.

The mean of an unknown part means nothing, so it is free to move. It goes to where the reading fits best, by the
shortest way. With `iterations`, the rest of the state takes so many steps too.
"""

import math

import numpy as np

from ...compiler.bundles import bundled_total
from ...compiler.graph import Value, both, select
from ...compiler.variables import Variables
from ...linalg.factors import apply, finite_part
from ...linalg.workspace import Vector, Workspace, choose
from ...model.gaussian import presence
from ...tracing.linearization import GaussianFunction
from . import equations
from .carry import KalmanState, Tier
from .descent import MOST_TRIALS, Descent
from .equations import Belief
from .faint import bound_faint_unknowns
from .model import Approximation
from .observation import Observation, observe, squared_length

SHORTEST = 1e-12  # of a full step


def diffuse_gauss_newton(tier: Tier, sensor: GaussianFunction, belief: Belief, reading: np.ndarray) -> np.ndarray:
    """The move, as a z that is zero wherever the weight is finite.

    It is no move if there is no best place, as for a reading beyond a sensor's range: the search would end where the
    sensor is flat, and no later reading could bring the state back.
    """
    p, ws, n, space = tier.program, tier.ws, tier.n, sensor.traced.domain
    weights, known = ws.values(belief.weights), finite_part(ws, belief.weights)
    unknown = [weight == math.inf for weight in weights]
    vast = (1 + bundled_total(ws.values(known))) / ws.epsilon**2  # equal for all, so that the way is the shortest
    known = _all_but_fixed(ws, belief)
    vague = ws.given([select(flat, vast, weight) for flat, weight in zip(unknown, ws.values(known), strict=True)])
    search = Descent(p, n)
    least, promised = p.variable(math.inf), p.variable(0.0)
    going = p.variable(bundled_total(select(flat, 1.0, 0.0) for flat in unknown) > 0)
    for _ in p.repeat(MOST_TRIALS, lambda: going.value):
        trial = search.trial()
        linear = sensor.linearize(space.plus(belief.mean, apply(ws, belief.columns, trial)), belief.factors)
        fixed = observe(ws, sensor.traced.space, linear, known, reading)
        misfit, freed = fixed.nis(ws), fixed.under(ws, vague)
        onward = np.array([select(flat, x, 0.0) for flat, x in zip(unknown, freed.move(ws), strict=True)], object)
        pays = misfit < least.value - 0.25 * search.length.value * promised.value
        pays = both(pays, abs(bundled_total(onward)) < math.inf)
        search.advance(pays, trial, onward)
        least.value = select(pays, misfit, least.value)
        promised.value = select(pays, misfit - freed.nis(ws), promised.value)
        going.value = both(promised.value > ws.cancelled * (1 + least.value), search.length.value > SHORTEST)
    return choose(promised.value < 1, search.place.value, np.full(n, 0.0, object))


def _all_but_fixed(ws: Workspace, belief: Belief) -> Vector:
    """Weights under which a misfit is measured by the sensor's noise, if it has any, and so alike at every place."""
    return ws.given(ws.values(finite_part(ws, belief.weights)) * 1e-9)


def observe_iterated(
    state: KalmanState, method: Approximation, sensor: GaussianFunction, reading: np.ndarray, is_whole: bool
) -> Observation:
    tier, space, domain = state.tier, sensor.traced.space, sensor.traced.domain
    ws = tier.ws
    if ws.unknown and sensor.traced.is_curved():
        z = diffuse_gauss_newton(tier, sensor, state.belief, reading)
        state.belief = equations.shift(ws, domain, state.belief, z)
    elif ws.unknown and tier.n > 2:
        mean, factors = state.belief.mean, state.belief.factors
        jacobian = ws.given(sensor.jacobian(mean, factors))
        pairs = zip(presence(space, reading), ws.values(sensor.at(mean).noise.weights), strict=True)
        bound_faint_unknowns(state, sensor, jacobian, ws.given([select(here, noise, 0.0) for here, noise in pairs]))
    belief = state.belief
    if method.iterations in (None, 1):
        df, linear = sensor.df(belief.mean), method.approximate(sensor, belief.mean, belief.factors)
        return observe(ws, space, linear, belief.weights, reading, df, is_whole)

    def about(z: np.ndarray) -> tuple[Observation, Value]:
        """And twice the cost there."""
        point = domain.plus(belief.mean, apply(ws, belief.columns, z))
        linear, own = sensor.linearize(point, belief.factors), ws.given(z)
        misfit = observe(ws, space, linear, _all_but_fixed(ws, belief), reading, None, is_whole).nis(ws)
        seen = observe(
            ws, space, linear, belief.weights, reading, sensor.df(point), is_whole, apply(ws, linear.slopes, z)
        )
        return seen, misfit + squared_length(ws, own, belief.weights)

    # The update takes a full step, so it is linearised at the last place from which one paid.
    p = tier.program
    search, anchor = Descent(p, domain.dims), Variables(p, [0.0] * domain.dims)
    least, left = p.variable(math.inf), p.variable(method.iterations + 1.0)
    for _ in p.repeat(MOST_TRIALS + method.iterations, lambda: both(left.value > 0, search.length.value > SHORTEST)):
        trial = search.trial()
        seen, cost = about(trial)
        pays = cost <= least.value * (1 + ws.cancelled)
        anchor.value = choose(both(pays, search.length.value == 1), search.place.value, anchor.value)
        search.advance(pays, trial, seen.move(ws) - trial)
        least.value, left.value = select(pays, cost, least.value), left.value - select(pays, 1.0, 0.0)
    return about(anchor.value)[0]
