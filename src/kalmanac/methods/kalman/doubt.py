"""What is kept of a reading that may be doubted, and how the smoother's steps judge it against all the others."""

from functools import reduce

from ...compiler.graph import either, select
from ...engine.fields import Fields
from ...engine.step import Row
from ...model.gaussian import presence
from .equations import Belief
from .functions import BoundModel
from .observation import observe

DOCKET = Fields(
    verdict=(),  # given to a forward pass
    nis=(),  # from that pass
    limit=(),  # these two are from the filter, which is the pass with no verdicts
    part=(),  # in a challenge: see `recovery`
    hindsight=(),  # the NIS against all the other readings, from the backward pass
)
UNDECIDED, WILD, SOUND, FOLLOWED = 0.0, 1.0, 2.0, 3.0  # verdicts. The belief is widened, if need be, to take the last
ROUNDING = 1e-6  # of a reading's noise. Where no other reading has a say, this much is left to divide by


def judge_readings(bound: BoundModel, row: Row, smoothed: Belief) -> None:
    """Leave one out. The residual from the smoothed belief has covariance R + H P Hᵀ if that is without the reading.

    If it is with the reading, the covariance is R - H P Hᵀ, and the NIS comes out the same.
    """
    p, ws = bound.tier.program, bound.tier.ws
    for call in row.readings():
        if call.out is None:
            continue
        sensor, reading, docket = bound.sensor(call), call.values.read(), DOCKET.views(call.out)
        space, is_out = sensor.traced.space, docket["verdict"].load() == WILD
        is_judged = reduce(either, presence(space, reading))
        if sensor.df(smoothed.mean) is not None:  # heavy tails weigh a reading that is in for themselves
            is_judged &= is_out
        nis = p.variable(0.0)
        with p.when(is_judged):
            weights = ws.given(ws.values(smoothed.weights) * select(is_out, 1.0, ROUNDING - 1))
            linear = sensor.linearize(smoothed.mean, smoothed.factors)
            nis.value = observe(ws, space, linear, weights, reading).nis(ws)
        docket["hindsight"].write(nis.value)
