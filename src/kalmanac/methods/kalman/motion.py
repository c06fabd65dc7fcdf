"""Take a belief through a motion."""

from collections.abc import Callable

from ...linalg.conditional import Conditional
from ...tracing.linearization import GaussianFunction
from . import equations
from .carry import Tier
from .equations import Belief

Linearizer = Callable[[GaussianFunction, Belief], Conditional]


def moved(tier: Tier, belief: Belief, motion: GaussianFunction, linearize: Linearizer) -> Belief:
    return equations.predict(tier.ws, motion.traced.domain, belief, linearize(motion, belief))
