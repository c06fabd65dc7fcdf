"""The gate: a reading whose normalised innovation is past a chi-square quantile is left out."""

import math
from functools import cache

import numpy as np

from ...compiler.graph import Value, maximum, minimum, negate, select
from ...compiler.program import View
from ...engine.method import Gate
from ...errors import DataError
from ...model.gaussian import chi_square_quantile
from ...model.model import Model
from .carry import KalmanState
from .observation import Observation, Update, Verdict

LEARNING_RATE = 0.2  # the most by which one reading raises the inflation, relatively
PLAUSIBLE = 2.5  # an inflation that readings with the stated noise seldom reach
NEAR_MISS = 100.0  # times the limit. A reading further out is wild, and says nothing about the noise


@cache
def gate_limits(gate: float, most: int) -> np.ndarray:
    """The chi-square quantile for readings of 1 to `most` components."""
    return chi_square_quantile(np.arange(1, most + 1), gate)


def gates_by_sensor(model: Model, gate: Gate) -> dict[str | None, float]:
    """The probability of each sensor that has a gate."""
    if not isinstance(gate, dict):
        return {} if gate is None else dict.fromkeys(model.sensors, gate)
    for name in gate:
        if None in model.sensors:
            raise DataError(f"gate names {name!r}, but the model's one sensor has no name: pass gate={gate[name]}")
        if name not in model.sensors:
            raise DataError(f"gate names {name!r}, but the sensors are {', '.join(map(repr, model.sensors))}")
    return dict(gate.items())


def gate_limit(limits: View, observation: Observation) -> Value:
    """The one of a sensor's `gate_limits` for the components that are present."""
    limit: Value = math.inf
    for k in range(len(observation.present)):
        limit = select(observation.count == k + 1, limits[k], limit)
    return limit


def loosened(limit: Value, inflation: Value) -> Value:
    """The limit for a sensor whose recent NIS has run `inflation` times too large. It is continuous, for `fit`."""
    return limit * maximum(minimum(inflation, 1 + PLAUSIBLE * (inflation - PLAUSIBLE)), 1.0)


def learn_inflation(inflation: Value, nis: Value, count: Value, limit: Value) -> Value:
    """It follows a low quantile of the NIS, falling twice as fast as it rises, so only a majority can raise it."""
    inflation = maximum(inflation, 1.0)
    typical = inflation * maximum(count - 1.1, 0.24)  # where chi-square leaves it steady
    change = LEARNING_RATE * (nis - typical) / (nis + typical / 2)
    return inflation * (1 + select(nis < NEAR_MISS * limit, change, 0.0))


def gated(update: Update, limit: Value) -> Update:
    def gated_update(state: KalmanState, observation: Observation) -> Verdict:
        p, nis = state.tier.program, observation.nis(state.tier.ws)
        with p.when(is_outside := nis > limit):
            # The reading counts as one at the edge of the gate, or `fit` would gain by rejecting everything.
            state.likelihood.add(observation.innovations, observation.variances, observation.reading, limit / nis)
        with p.when(negate(is_outside)):
            update(state, observation)
        return Verdict(negate(is_outside))

    return gated_update
