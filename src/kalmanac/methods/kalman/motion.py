"""Take a belief through a motion."""

from collections.abc import Callable

from ...compiler.graph import Value
from ...linalg.conditional import Conditional
from ...linalg.factors import Factors
from ...linalg.workspace import Workspace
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


def scaled(ws: Workspace, conditional: Conditional, factor: Value) -> Conditional:
    """With its noise's covariance multiplied."""
    noise = Factors(conditional.noise.columns, ws.values(conditional.noise.weights) * factor)
    extra = tuple(Factors(columns, ws.given(ws.values(weights) * factor)) for columns, weights in conditional.extra)
    return conditional._replace(noise=noise, extra=extra)
