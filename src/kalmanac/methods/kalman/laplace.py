"""Laplace's method for one reading: move the mean to the posterior's mode, and take the curvature there."""

import math

import numpy as np

from ...compiler.bundles import bundled_total
from ...compiler.graph import Value, both, either, maximum, select
from ...linalg.conditional import Conditional
from ...linalg.factors import Factors, apply
from ...linalg.workspace import Workspace, choose
from ...tracing.density import DensityFunction, PseudoReading
from . import equations
from .carry import KalmanState
from .descent import MOST_TRIALS, Descent
from .equations import Belief
from .observation import Observation, observe, squared_length
from .shoulders import matched_width

SETTLED = 1e-6  # a squared step, in deviations. Newton's last step squares it again
RESCUES = 3  # steps from a mean at which the density fails


def observe_pseudo(
    ws: Workspace, sensor: DensityFunction, pseudo: PseudoReading, belief: Belief, z: np.ndarray | None = None
) -> Observation:
    """A pseudo-reading that was made at this z. With none, it is at the mean, and is to leave the mean there."""
    if z is None:
        pseudo = matched_width(ws, sensor, pseudo, belief)
    slopes, zeros = sensor.slopes(pseudo.jacobian, belief.factors), np.full(len(pseudo.errors), 0.0, object)
    linear = Conditional(zeros, slopes, Factors(None, pseudo.variances))
    deviance = -2 * pseudo.log_density - pseudo.log_volume()
    if z is None:
        errors, moved = np.array([select(here, 0.0, math.nan) for here in pseudo.present], object), None
    else:
        errors, moved = pseudo.errors, apply(ws, slopes, z)
        deviance -= pseudo.squared_length(errors)
    return observe(ws, pseudo.space, linear, belief.weights, errors, moved=moved)._replace(deviance=deviance)


def observe_at_mode(state: KalmanState, sensor: DensityFunction) -> Observation:
    ws, domain = state.tier.ws, sensor.traced.domain
    z = _mode(state, sensor)
    surprise = squared_length(ws, ws.given(z), state.belief.weights)
    state.belief = equations.shift(ws, domain, state.belief, z)
    belief = state.belief
    seen = observe_pseudo(ws, sensor, sensor.pseudo_reading(belief.mean, belief.factors), belief)
    return seen._replace(deviance=seen.deviance + surprise)


def observe_spread(state: KalmanState, spread: DensityFunction, usual: Observation) -> Observation:
    """What the size of a Gaussian reading's innovations says of the states that set its noise.

    The reading's own likelihood is left to its usual update, which follows.
    """
    ws = state.tier.ws
    errors, variances, noises = map(ws.values, (usual.innovations, usual.variances, usual.sensor.noise.weights))
    counts = [both(here, variance < math.inf) for here, variance in zip(usual.present, variances, strict=True)]
    spread.bound.extras = [
        *[select(counted, error, math.nan) for counted, error in zip(counts, errors, strict=True)],
        *[select(counted, maximum(x, 0.0), 1.0) for counted, x in zip(counts, variances - noises, strict=True)],
    ]
    seen = observe_at_mode(state, spread)
    return seen._replace(deviance=seen.deviance + 2 * spread.log_density(state.mean.value))


def _mode(state: KalmanState, sensor: DensityFunction) -> np.ndarray:
    """As a z, by Newton's steps, which are halved until they pay."""
    p, ws, belief, domain = state.tier.program, state.tier.ws, state.belief, sensor.traced.domain
    search = Descent(p, domain.dims)
    least, promised, going = p.variable(math.inf), p.variable(0.0), p.variable(True)
    rescues = p.variable(float(RESCUES))
    for _ in p.repeat(MOST_TRIALS, lambda: going.value):
        trial = search.trial()
        point = domain.plus(belief.mean, apply(ws, belief.columns, trial))
        pseudo = sensor.pseudo_reading(point, belief.factors, for_step=True)
        seen = observe_pseudo(ws, sensor, pseudo, belief, trial)
        cost = squared_length(ws, ws.given(trial), belief.weights) - 2 * pseudo.log_density
        onward = seen.move(ws) - trial
        gain: Value = squared_length(ws, ws.given(onward), belief.weights)
        gain += pseudo.squared_length(apply(ws, seen.sensor.slopes, onward))
        is_lost = both(least.value == math.inf, cost != cost)
        pays = either(is_lost, cost < least.value - 0.25 * search.length.value * promised.value)
        pays = both(pays, abs(bundled_total(onward)) < math.inf)
        search.advance(pays, trial, onward)
        least.value = select(both(pays, cost == cost), cost, least.value)
        promised.value = select(pays, gain, promised.value)
        rescues.value -= select(is_lost, 1.0, 0.0)
        going.value = select(is_lost, rescues.value > 0, search.length.value * promised.value > SETTLED)
    return choose(promised.value <= SETTLED, search.place.value + search.stride.value, search.place.value)
