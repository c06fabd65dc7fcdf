"""Take a belief through a motion."""

from collections.abc import Callable

from ...linalg.conditional import Conditional
from ...tracing.linearization import GaussianFunction, moving_dims
from . import equations
from .carry import Tier
from .equations import Belief

Linearizer = Callable[[GaussianFunction, Belief], Conditional]


def moved(tier: Tier, belief: Belief, motion: GaussianFunction, linearize: Linearizer) -> Belief:
    """Static states that follow the moving ones cost nothing: `linearize` is given the motion without them."""
    dims = moving_dims(motion.traced) if belief.previous is None else len(belief.previous.offset)
    part = motion.restricted(dims)
    predict = equations.predict if part is motion else equations.predict_leading
    return predict(tier.ws, part.traced.space, belief, linearize(part, belief))
