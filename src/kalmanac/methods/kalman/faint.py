"""Unknown parts that the first readings barely tell apart, such as the harmonics of a year in its first days.

Solving for them exactly would send the mean out to where its rounding outweighs the noise, and that error would stay.
So they become finite first, and so wide that any wider value could not be told from rounding in a reading.
"""

import math

import numpy as np

from ...compiler.graph import both, call, either, is_zero, select
from ...linalg.factors import product
from ...linalg.workspace import Matrix, Vector, Workspace
from ...tracing.linearization import GaussianFunction
from .carry import KalmanState


def bound_faint_unknowns(state: KalmanState, sensor: GaussianFunction, jacobian: Matrix, noises: Vector) -> None:
    """Before readings with these slopes and variances, which are zero if they are missing.

    The likelihood gains the density that the new variances take from it.
    """
    ws, belief, n, m = state.tier.ws, state.belief, state.tier.n, len(noises)
    weights = belief.weights
    with ws.rounding():
        terms = product(ws, _magnitudes(ws, jacobian), _magnitudes(ws, belief.columns))
    slopes, clear = _magnitudes(ws, sensor.slopes(jacobian, belief.factors)), ws.zeros(n)
    for j in ws.span(n):
        for i in ws.span(m):
            clear[j] += select(slopes[j, i] > math.sqrt(ws.cancelled) * terms[j, i], 1.0, 0.0)
    for i in ws.span(m):
        seen, clearly_seen, variance = ws.cell(0.0), ws.cell(0.0), ws.cell(noises[i])
        for j in ws.span(n):
            is_seen = both(weights[j] == math.inf, slopes[j, i] > 0)
            seen.value += select(is_seen, 1.0, 0.0)
            clearly_seen.value += select(is_seen, clear[j], 0.0)
            variance.value += select(weights[j] == math.inf, 0.0, weights[j] * slopes[j, i] ** 2)
        is_faint = both(both(seen.value > 0, clearly_seen.value == 0), noises[i] > 0)
        with ws.only_if(is_faint):
            for j in ws.span(n):
                if not is_zero(slope := slopes[j, i]):
                    widest = noises[i] / (ws.cancelled * terms[j, i]) ** 2
                    is_too_wide = either(seen.value > 1, variance.value > widest * slope**2)
                    is_bounded = both(both(is_faint, is_too_wide), both(weights[j] == math.inf, slope > 0))
                    unit = select(seen.value > 1, terms[j, i], slope)  # a lone one keeps its exact likelihood
                    deviance = call("log", 2 * math.pi * widest * unit**2)
                    state.likelihood.add_deviance(select(is_bounded, -deviance, 0.0))
                    weights[j] = select(is_bounded, widest, weights[j])
    state.belief = belief


def _magnitudes(ws: Workspace, matrix: Matrix) -> Matrix:
    result = ws.copy(matrix)
    for j in ws.span(len(result)):
        result[j, :] = np.array([abs(x) for x in result[j, :]], object)
    return result
