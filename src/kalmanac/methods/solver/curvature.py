"""The spread that a motion's curvature adds to a prediction, which one linearisation leaves out.

It is small beside each variance, but need not be beside the belief's thinnest direction. Where little noise renews
that direction, as in a chaotic motion, the filter then stops listening to its readings, and is lost.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from ...compiler.graph import Value, call, is_zero, select, total
from ...compiler.program import Variable
from ...compiler.variables import Variables
from ...linalg.conditional import whiten
from ...linalg.factors import Factors, apply
from ...linalg.rotations import triangularize
from ...tracing.linearization import GaussianFunction
from ..kalman.carry import KalmanState
from ..kalman.observation import squared_length
from .looks import PERIOD

BEND = 0.25  # deviations, by which a function must miss its linear prediction to count as bent
PERSISTENCE = 9.0  # steps for which a miss keeps its direction, so that it adds up where noise would average out


@contextmanager
def with_curvature(state: KalmanState, motion: GaussianFunction, left: Variable, looks: Variable) -> Iterator[None]:
    """Round a prediction. While `left` is positive each step adds its bend. Otherwise it counts to the next look."""
    tier, space = state.tier, motion.traced.space
    p, ws = tier.program, tier.ws
    is_due, bend = (left.value > 0) | (left.value <= -PERIOD), Variables(p, [0.0] * tier.n)
    with p.when(is_due):
        looks.value += 1
        bend.value = _bend(state, motion, looks.value)
    yield
    with p.when(is_due):
        belief, miss = state.belief, np.where(motion.traced.straight(), 0.0, bend.value)
        size = PERSISTENCE * squared_length(ws, whiten(ws, belief.columns, ws.given(miss)), belief.weights)
        left.value = select(size > BEND**2, 4.0 * PERIOD, select(left.value > 0, left.value, 0.0))
        with p.when(left.value > 0):
            for column in _by_group(miss, tier.groups):
                triangularize(
                    ws, belief.factors, Factors(ws.copy(ws.given([column])), ws.copy(ws.given([PERSISTENCE])))
                )
            state.belief = belief._replace(mean=space.canonical(space.plus(belief.mean, miss)))
    left.value -= 1


def _bend(state: KalmanState, motion: GaussianFunction, look: Value) -> np.ndarray:
    """Half the second difference across one deviation along every column, with signs that change from look to look.

    Over many looks its mean is the shift that curvature gives the prediction. It is zero if the motion fails there.
    """
    tier, belief, space = state.tier, state.belief, motion.traced.space
    p, ws, z = tier.program, tier.ws, tier.ws.empty(tier.n)
    paces = ws.given(np.sqrt(np.arange(tier.n) + math.pi) % 1)  # irrational, so that no two columns keep in step
    for j in ws.span(tier.n):
        phase = look * paces[j]
        z[j] = select(phase > call("rint", phase), 1.0, -1.0) * call("sqrt", belief.weights[j])
    step, centre, bend = apply(ws, belief.columns, z), motion.mean(belief.mean), Variables(p, [0.0] * tier.n)
    for side in p.loop(2):
        moved = motion.mean(space.plus(belief.mean, select(side == 0, 1.0, -1.0) * step))
        bend.value = bend.value + 0.5 * space.minus(moved, centre)
    is_finite = abs(total(bend.value)) < math.inf
    return np.array([select(is_finite, x, 0.0) for x in bend.value], object)


def _by_group(column: np.ndarray, groups: list[int] | None) -> list[np.ndarray]:
    """States that are independent stay so."""
    parts = [column] if groups is None else [np.where(np.equal(groups, each), column, 0.0) for each in set(groups)]
    return [part for part in parts if not all(map(is_zero, part))]
