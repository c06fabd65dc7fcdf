"""Heavy tails: a Student's t reading is a Gaussian one whose noise is divided by a weight."""

import math

from ...compiler.graph import Value, both, call, divide, minimum, select
from ...linalg.conditional import Conditional, whiten
from ...linalg.factors import Factors, finite_part, variances
from ...linalg.robust import student_weight
from ...linalg.workspace import Vector, Workspace
from ...model.student import log_gamma_ratio
from .carry import KalmanState, Tier
from .likelihood import CERTAIN
from .observation import Observation, Update, Verdict, squared_length


def heavy_tailed(update: Update) -> Update:
    def reweighted_update(state: KalmanState, observation: Observation) -> Verdict:
        ws, weights, df = state.tier.ws, state.weights.value, observation.df
        assert df is not None
        weight, deviance = _weight(state.tier, observation, weights)
        update(state, observation.under(ws, weights, _divided(ws, observation.sensor.noise, weight)))
        constant = log_gamma_ratio(df, observation.count, len(observation.present))
        state.likelihood.add_deviance(deviance - 2 * constant)
        return Verdict(doubted=weight < minimum(0.2, df / 20))  # with df=4, one in a hundred

    return reweighted_update


def _weight(tier: Tier, observation: Observation, weights: Vector) -> tuple[Value, Value]:
    ws, (offset, slopes, noise, _), residual = tier.ws, observation.sensor, observation.residual
    if noise.columns is not None:
        slopes, residual = ws.copy(slopes), whiten(ws, noise.columns, residual)
        for j in ws.span(len(slopes)):
            slopes[j, :] = whiten(ws, noise.columns, slopes[j])[:]
        noise = Factors(None, noise.weights)

    def misfit(errors: Vector, spread: Factors) -> Value:
        own, total = variances(ws, Factors(spread.columns, finite_part(ws, spread.weights))), ws.cell(0.0)
        for i in ws.span(len(errors)):
            total.value += select(noise.weights[i] == 0, 0.0, divide(errors[i] ** 2 + own[i], noise.weights[i]))
        return total.value

    def trial(weight: Value) -> tuple[Value, Value]:
        reversal, posterior = (
            Conditional(offset, slopes, _divided(ws, noise, weight)).revert(ws, weights),
            ws.copy(slopes),
        )
        errors = ws.given(ws.values(residual) - reversal.shift(ws, posterior, residual))
        spread = reversal.marginal.weights
        deviance = squared_length(ws, reversal.innovations(ws, residual), spread) + _log_volume(ws, spread)
        return deviance, misfit(errors, Factors(posterior, reversal.weights))

    prior_misfit = misfit(residual, Factors(slopes, weights))
    return student_weight(tier.program, observation.df, observation.count, prior_misfit, trial)


def _divided(ws: Workspace, noise: Factors, weight: Value) -> Factors:
    weights = ws.zeros(len(noise.weights))
    weights[:] = noise.weights[:] * (1 / weight)
    return Factors(noise.columns, weights)


def _log_volume(ws: Workspace, variances: Vector) -> Value:
    volume = ws.cell(0.0)
    for i in ws.span(len(variances)):
        variance = variances[i]
        volume.value += call("log", select(both(variance >= CERTAIN, variance < math.inf), variance, 1.0))
    return volume.value
