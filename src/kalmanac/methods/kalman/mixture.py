"""A reading from a mixture: update by each component, and keep the mean and covariance of the weighted results.

The posterior has a peak for each, so the nearest mode will not do. From afar that is always the widest component's,
under which good readings pass for wild ones.
"""

import math
from functools import reduce

import numpy as np

from ...compiler.graph import Value, both, call, maximum, select, total
from ...linalg.combine import combine
from ...linalg.factors import Factors, product, stack
from ...linalg.workspace import Workspace
from ...model.gaussian import log_normal
from ...model.space import Space
from . import equations
from .carry import KalmanState
from .observation import Observation


def take_mixture(state: KalmanState, space: Space, observations: list[Observation], chances: np.ndarray) -> None:
    """`chances` has the log weight of each observation, and then that of any clutter, with its density."""
    tier, belief = state.tier, state.belief
    ws, logs = tier.ws, list(chances)
    moves, spreads = [], []  # of z
    for k, seen in enumerate(observations):
        logs[k] += _loglik(ws, seen)
        columns = ws.identity(tier.n)
        seen.reversal.gains(columns, triangular=True)
        moves.append(seen.move(ws))
        spreads.append(Factors(columns, seen.reversal.weights))
    if len(chances) > len(observations):
        moves.append(np.full(tier.n, 0.0, object))
        spreads.append(Factors(ws.identity(tier.n), belief.weights))
    peak = reduce(maximum, logs)
    weights = np.array([call("exp", x - peak) for x in logs], object)
    state.likelihood.add_deviance(-2 * (peak + call("log", total(weights))))
    z, spread = mixed(ws, weights / total(weights), np.array(moves, object), spreads)
    if previous := belief.previous:
        slopes = product(ws, previous.slopes, spread.columns)
        previous = previous._replace(offset=equations.earlier_mean(ws, previous, z), slopes=slopes)
    state.belief = equations.smoothed(ws, space, belief, z, spread)._replace(previous=previous)


def _loglik(ws: Workspace, seen: Observation) -> Value:
    """A number that only pins down something unknown adds nothing."""
    parts = zip(seen.present, ws.values(seen.innovations), ws.values(seen.variances), strict=True)
    return total(select(both(here, var < math.inf), log_normal(error, var), 0.0) for here, error, var in parts)


def mixed(ws: Workspace, shares: np.ndarray, means: np.ndarray, spreads: list[Factors]) -> tuple[np.ndarray, Factors]:
    """The mean and covariance of a mixture of Gaussians, whose spreads are triangles."""
    mean = shares @ means
    scaled = [
        Factors(columns, ws.given([select(share == 0, 0.0, share * w) for w in ws.values(weights)]))
        for share, (columns, weights) in zip(shares, spreads, strict=True)
    ]
    others = stack(ws, [*scaled[1:], Factors(ws.given(means - mean), ws.given(shares))], len(mean))
    return mean, combine(ws, scaled[0], others)
