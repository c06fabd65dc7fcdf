"""The gate: a reading whose normalised innovation is past a chi-square quantile is left out."""

import math
from functools import cache

import numpy as np

from ...compiler.graph import negate, select
from ...compiler.program import View
from .carry import KalmanState
from .observation import Observation, Update, Verdict


@cache
def gate_limits(gate: float, most: int) -> np.ndarray:
    """The chi-square quantile for readings of 1 to `most` components."""
    from scipy.special import gammaincinv

    return 2 * gammaincinv(np.arange(1, most + 1) / 2, gate)


def gated(update: Update, limits: View) -> Update:
    def gated_update(state: KalmanState, observation: Observation) -> Verdict:
        p, nis, limit = state.tier.program, observation.nis(state.tier.ws), math.inf
        for k in range(len(observation.present)):
            limit = select(observation.count == k + 1, limits[k], limit)
        is_outside = nis > limit
        doubted = p.variable(is_outside)
        with p.when(is_outside):
            # The reading counts as one at the edge of the gate, or `fit` would gain by rejecting everything.
            state.likelihood.add(observation.innovations, observation.variances, observation.reading, limit / nis)
        with p.when(negate(is_outside)):
            doubted.value = update(state, observation).doubted
        return Verdict(negate(is_outside), doubted.value)

    return gated_update
