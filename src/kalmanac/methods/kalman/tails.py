"""Heavy tails: the update with a Student's t reading is given the mean and covariance of the exact posterior."""

import math

import numpy as np

from ...compiler import jit
from ...compiler.graph import Value, both, call, divide, minimum, select
from ...linalg.conditional import Conditional, whiten
from ...linalg.factors import Factors, apply
from ...linalg.robust import ScaleMixture, WeightTrial, student_mixture
from ...linalg.rotations import triangularize
from ...linalg.workspace import Vector, Workspace
from .carry import KalmanState, Tier
from .equations import Gain
from .likelihood import CERTAIN
from .observation import Observation, Update, Verdict, squared_length


def tail_limit(df: Value, count: Value) -> Value:
    """The NIS past which a reading is all but ignored. With df=4, one in a hundred is."""
    return (df + count) / minimum(0.2, df / 20) - df


def heavy_tailed(update: Update) -> Update:
    """One Gaussian update has the mixture's mean, and its components' mean covariance. Their scatter is then added.

    The update with weight w moves the mean as that with the typical weight would, if the residual were larger by
    error · (w / typical - 1), where `error` is what the update with w leaves of the residual.
    """

    def matched_update(state: KalmanState, observation: Observation) -> Verdict:
        ws, weights, noise = state.tier.ws, state.weights.value, observation.sensor.noise
        mixture, m = _mixture(state.tier, observation, weights), len(observation.present)

        def as_residual(moments: list[Value]) -> np.ndarray:
            change = np.array(moments[m:], object) / mixture.weight - np.array(moments[:m], object)
            return change if noise.columns is None else apply(ws, noise.columns, change)

        residual = ws.given(ws.values(observation.residual) + as_residual(mixture.means))
        typical = observation._replace(residual=residual).under(ws, weights, _divided(ws, noise, mixture.weight))
        state.likelihood.add_deviance(mixture.deviance - typical.nis(ws) - log_volume(ws, typical.variances))
        verdict = update(state, typical)
        assert verdict.gain is not None
        _add_scatter(state, verdict.gain, typical.reversal.innovations(ws, ws.given(as_residual(mixture.scatters))))
        return Verdict()

    return matched_update


def _mixture(tier: Tier, observation: Observation, weights: Vector) -> ScaleMixture:
    """Its terms are the errors that an update leaves, whitened, and then the same times the weight."""
    ws, (offset, slopes, noise, _), residual = tier.ws, observation.sensor, observation.residual
    df, count, m = observation.df, observation.count, len(observation.present)
    if noise.columns is not None:
        slopes, residual = ws.copy(slopes), whiten(ws, noise.columns, residual)
        for j in ws.span(len(slopes)):
            slopes[j, :] = whiten(ws, noise.columns, slopes[j])[:]
        noise = Factors(None, noise.weights)
    if m < tier.n:  # the trials need only the prediction's covariance, and that has fewer columns
        slopes, weights = Conditional(offset, slopes, Factors(None, ws.zeros(m))).revert(ws, weights).marginal
    scales, spread = ws.values(noise.weights), ws.cell(0.0)
    for j in ws.span(len(slopes)):
        for i in ws.span(m):
            is_idle = (slopes[j, i] == 0) | (noise.weights[i] == 0)
            spread.value += select(is_idle, 0.0, weights[j] * divide(slopes[j, i] ** 2, noise.weights[i]))

    def trial(weight: Value) -> WeightTrial:
        reversal = Conditional(offset, slopes, _divided(ws, noise, weight)).revert(ws, weights)
        innovations, variances = reversal.innovations(ws, residual), reversal.marginal.weights
        pulls = scales * ws.values(_solved(ws, reversal.marginal, innovations))
        nis = squared_length(ws, innovations, variances)
        return WeightTrial(log_volume(ws, variances), nis, [*(pulls * (1 / weight)), *pulls])

    width = 1 if ws.looped or tier.is_compact or tier.program.lanes > 1 else jit.lane_count()
    return student_mixture(tier.program, df, count, spread.value / count, trial, 2 * m, width)


def _solved(ws: Workspace, covariance: Factors, innovations: Vector) -> Vector:
    """The inverse of the covariance times the residual that has these innovations."""
    result = ws.zeros(len(innovations))
    for i in ws.span(len(innovations)):
        variance = covariance.weights[i]
        rest = ws.cell(select(variance == 0, 0.0, divide(innovations[i], variance)))
        for k in ws.span(i):
            rest.value -= covariance.columns[i, k] * result[k]
        result[i] = rest.value
    return result


def _add_scatter(state: KalmanState, gain: Gain, deviations: Vector) -> None:
    """Widen the belief by the gain times innovations with these deviations.

    They are taken as independent, so that independent groups of states stay so.
    """
    ws, belief = state.tier.ws, state.belief
    variances = ws.zeros(len(deviations))
    variances[:] = deviations[:] * deviations[:]
    rotations = triangularize(ws, belief.factors, Factors(gain.state, variances))
    if previous := belief.previous:  # the last row's z turns with this one's, and what is left over is noise
        for left, width in ws.panels(len(previous.offset)):
            rotations.repeat(ws.window(gain.previous, left, width), ws.window(previous.slopes, left, width))
        triangularize(ws, previous.noise, Factors(gain.previous, variances))
    state.belief = belief


def _divided(ws: Workspace, noise: Factors, weight: Value) -> Factors:
    weights = ws.zeros(len(noise.weights))
    weights[:] = noise.weights[:] * (1 / weight)
    return Factors(noise.columns, weights)


def log_volume(ws: Workspace, variances: Vector) -> Value:
    """The sum of their logarithms, without those of what is missing, certain or unknown."""
    volume = ws.cell(0.0)
    for i in ws.span(len(variances)):
        variance = variances[i]
        volume.value += call("log", select(both(variance >= CERTAIN, variance < math.inf), variance, 1.0))
    return volume.value
