"""The interacting multiple model filter: one belief for each mode, mixed before every move.

Each mode runs the ordinary step. The state's own belief is their collapse, so all else sees one Gaussian.
"""

import math
from functools import reduce
from typing import Any

import numpy as np

from ...compiler.graph import Value, call, divide, either, maximum, select, total
from ...linalg.combine import combine
from ...linalg.factors import Factors, stack
from ...linalg.workspace import choose
from ...tracing.linearization import GaussianFunction
from .carry import Belief
from .step import Step, factors_of

Moments = tuple[np.ndarray, Factors]


def blend(step: Step, parts: list[Moments], shares: Any) -> Moments:
    """The Gaussian with the mean and covariance of a mixture."""
    ws, space, anchor = step.ws, step.space, parts[0][0]
    offsets = np.array([space.minus(mean, anchor) for mean, _ in parts])
    shift = np.array(shares, object) @ offsets
    scaled = [
        Factors(columns, ws.given([select(share == 0, 0.0, share * w) for w in ws.values(weights)]))
        for share, (_, (columns, weights)) in zip(shares, parts, strict=True)
    ]
    others = stack(ws, [*scaled[1:], Factors(ws.given(offsets - shift), ws.given(shares))], step.n)
    return space.canonical(space.plus(anchor, shift)), combine(ws, scaled[0], others)


def _moments(beliefs: list[Belief]) -> list[Moments]:
    return [(each.mean.value, factors_of(each)) for each in beliefs]


def _become(belief: Belief, moments: Moments) -> None:
    belief.mean.value, (belief.columns.value, belief.weights.value) = moments


def collapse(step: Step, belief: Belief) -> None:
    _become(belief, blend(step, _moments(belief.modes), belief.chances.value))


def _shares(joint: np.ndarray, own: int) -> list[Value]:
    """Chances made to sum to one. A mode that nothing can reach keeps its `own` belief."""
    whole = total(joint)
    return [select(whole > 0, divide(x, whole), float(i == own)) for i, x in enumerate(joint)]


def predict(step: Step, belief: Belief, arguments: dict[str, Any]) -> None:
    joint = belief.chances.value[:, None] * step.constants[step.recipe.transition].read()
    mixed = [blend(step, _moments(belief.modes), _shares(column, j)) for j, column in enumerate(joint.T)]
    for mode, start, motion in zip(belief.modes, mixed, step.recipe.motions, strict=True):
        _become(mode, start)
        step.predict(mode, step.function(motion, arguments))
    belief.chances.value = joint.sum(axis=0)
    collapse(step, belief)


def update(
    step: Step, belief: Belief, sensor: GaussianFunction, reading: np.ndarray, number: int, before: Any
) -> Value:
    """Returns whether any mode accepted the reading. `before` is the belief's two sums of likelihood."""
    logs, accepted = [], False
    for mode, chance in zip(belief.modes, belief.chances.value, strict=True):
        mode.deviance.value, mode.mantissa.value = 0.0, 1.0
        accepted = either(accepted, step.update(mode, sensor, reading, number).accepted)
        logs.append(call("log", chance) - 0.5 * (mode.deviance.value + call("log", mode.mantissa.value)))
    peak = reduce(maximum, logs)
    weights, impossible = np.array([call("exp", x - peak) for x in logs]), peak == -math.inf
    likelihood = select(impossible, peak, peak + call("log", total(weights)))
    belief.deviance.value, belief.mantissa.value = before[0] - 2 * likelihood, before[1]
    belief.chances.value = choose(impossible, belief.chances.value, weights / total(weights))
    collapse(step, belief)
    return accepted
