"""Why the force leans off a run's gravity: the body is pushed, or the gyro's bias has stepped, as a phone's does.

A loose run, whose bias may wander fast, is the rival that blames the gyro. The force's strength decides between them,
as a level push adds its square to that of gravity. While it cannot, the rival is part of the doubt.
"""

import numpy as np

from ...model.earth import STANDARD_GRAVITY as GRAVITY
from .disturbance import PLACE_TIME, east_of, power, shape
from .model import SURGE_TIME, Sensed
from .steps import LASTING, MEMORY, Steps, recent_mean

LOOSE_WALK = 1.5e-3  # rad/s/√s of the bias in the loose run
TILT = 0.01  # rad, from which gravity or the dip has clearly moved
STEADY_SQUARE = 2 * GRAVITY * 0.01  # (m/s²)² by which the square of an unpushed force may drift
RIVAL_ODDS = 0.3  # of an account of the readings that fits them as well as the one which is reported


def has_strayed(steps: Steps, x: Sensed, causal: bool) -> np.ndarray:
    """Whether a run's gravity has ever lain steadily off the force."""
    lasting = recent_mean(steps, _push(steps, x.gravity), LASTING, causal=True)
    has_been = np.maximum.accumulate(power(lasting) > (GRAVITY * TILT) ** 2)
    return has_been | (has_been[-1] and not causal)


class Rival:
    """The `loose` run beside the `first`. Its `cov` is of gravity, the field and the bias."""

    def __init__(self, steps: Steps, first: Sensed, loose: Sensed, cov: np.ndarray, causal: bool) -> None:
        self._steps, self._loose, self._cov, self._causal = steps, loose, cov, causal
        up = first.gravity / np.linalg.norm(first.gravity, axis=1, keepdims=True)
        gravity = up * np.linalg.norm(loose.gravity, axis=1, keepdims=True)
        push = recent_mean(steps, _push(steps, gravity), LASTING, causal=True)
        # If the first run has tilted, the body seems to be falling by the square of its lean.
        lean = np.sum(push * push, axis=1)
        fall = np.clip(-2 * np.sum(push * gravity, axis=1), 0, lean)
        log_odds = (fall - lean / 2) * lean / ((3 * STEADY_SQUARE) ** 2 + (lean / 4) ** 2)
        self.verdict = np.tanh(recent_mean(steps, log_odds, PLACE_TIME, causal) / 2)  # from -1, a push, to 1

    def bias_walk(self) -> np.ndarray:
        """The variance that the bias gains a second, where the loose run moved it by over two of its own deviations."""
        steps, x, causal = self._steps, self._loose, self._causal
        var = np.einsum("tii->t", self._cov[:, 6:, 6:])
        before = recent_mean(steps, np.column_stack([x.bias, var]), SURGE_TIME, causal=True)
        # The field speaks sooner than the force's strength does: a push changes the dip.
        own = shape(x.earth, x.gravity)
        dipped = recent_mean(steps, power(own - recent_mean(steps, own, PLACE_TIME, causal=True)), MEMORY, causal)
        has_field = np.maximum.accumulate(~np.isnan(steps.field[:, 0]))
        belief = np.maximum(has_field * np.exp(-dipped / TILT**2), self.verdict)
        excess = belief * np.maximum(3 * power(x.bias - before[:, :3]) - 4 * before[:, 3], 0)
        return (excess if causal else recent_mean(steps, excess, SURGE_TIME, causal)) / SURGE_TIME

    def doubt(self, x: Sensed) -> tuple[np.ndarray, np.ndarray]:
        """The variances that it adds to a run's gravity, on each level axis, and to its field, eastwards."""
        east = east_of(x)
        leant = np.sum((self._loose.gravity - x.gravity) ** 2, axis=1) - np.einsum("tii->t", self._cov[:, :3, :3])
        turned = np.sum((self._loose.earth - x.earth) * east, axis=1) ** 2
        turned -= np.einsum("ti,tij,tj->t", east, self._cov[:, 3:6, 3:6], east)
        odds = RIVAL_ODDS * np.minimum(1 + self.verdict, 1)
        return odds * np.maximum(leant, 0) / 2, odds * np.maximum(turned, 0)


def hidden_push(steps: Steps, x: Sensed, causal: bool) -> np.ndarray:
    """The variance of a level push that the body leans into, as a helicopter does. It shows only as a lasting climb."""
    climb = recent_mean(steps, np.sum(_push(steps, x.gravity) * x.gravity, axis=1), SURGE_TIME, causal)
    square = np.maximum(2 * climb - STEADY_SQUARE, 0)
    # The tilt that it taught a run outlasts it.
    return RIVAL_ODDS * np.maximum(square, recent_mean(steps, square, PLACE_TIME, causal))


def _push(steps: Steps, gravity: np.ndarray) -> np.ndarray:
    force = steps.force
    return np.asarray((force - gravity) * force.any(axis=1, keepdims=True))
