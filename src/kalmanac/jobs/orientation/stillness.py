"""How far steady readings can be taken for rest, and what must be taken on trust until the body has moved.

A slow turn about the vertical reads as a bias, and a level push as a tilt, until something later tells them apart.
"""

import numpy as np

from ...model.earth import STANDARD_GRAVITY as GRAVITY
from ..shifts import ahead, behind
from .disturbance import surge
from .gyro import REST_ACCEL, REST_RATE, REST_SPIN
from .model import CRUISE, HELD_BIAS, RAW_BIAS, REST_NOISE, SURGE_TIME, Sensed
from .steps import LASTING, MEMORY, Steps, mean_so_far, recent_mean, trailing_mean

PULLING_AWAY = 3.0  # m/s/√s by which a body that has not yet been seen at rest may be changing its speed
TILTED = 0.4  # rad, past which gravity shows the bias about the axis that was vertical
PLAIN = 3.0  # times what chance would explain
FALSE_REST = 0.1  # the odds that the first steady readings are of a turn, and likewise of a push
PROVING_TIME = 10.0  # s in which the rate of a vehicle's gentlest turn changes
WANDER = 25.0  # times the scatter of its rate over that time, by which a body that seems to rest may be turning


def _ever(flags: np.ndarray) -> np.ndarray:
    return np.maximum.accumulate(flags)


def _last_of(flags: np.ndarray) -> np.ndarray:
    return np.asarray(flags & ~ahead(flags))


def _unseen(bias: np.ndarray) -> np.ndarray:
    """The variance of a bias that nothing has shown. It may be as large as those about the other axes."""
    return np.asarray(HELD_BIAS**2 + np.sum(bias**2, axis=1) / 2)


def _wander(steps: Steps, spin: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """How far the rates (N, axes) have lately scattered beyond the gyro's noise, and that noise.

    A ship or an airliner is steady for a second or two, but its rate wanders, and too smoothly for noise.
    """
    t, briefness = steps.mean.time[:, None], 1 / steps.weights[:, None]
    # The noise is how far each step lies off the line through its neighbours.
    share = (t - behind(t)) / np.maximum(t - behind(behind(t)), 1e-9)
    kinks = behind(spin) - share * behind(behind(spin)) - (1 - share) * spin
    expected = behind(briefness) + share**2 * behind(behind(briefness)) + (1 - share) ** 2 * briefness
    moments = np.hstack([spin, spin**2, kinks**2 / expected, briefness + 0 * spin])
    mean, square, density, briefness = np.hsplit(trailing_mean(t[:, 0], steps.weights, PROVING_TIME)(moments), 4)
    noise = np.maximum(REST_NOISE**2, PLAIN * density) * briefness
    return np.sqrt(np.maximum(square - mean**2 - noise, 0)), np.sqrt(noise)


class Stillness:
    """Each flag is of a step, and uses no later one. `gravity` is the first guess at it, in the body's frame."""

    def __init__(self, steps: Steps, is_still: np.ndarray, gravity: np.ndarray) -> None:
        self._steps, self._is_still = steps, is_still
        self._t = t = steps.mean.time
        self._up = gravity / np.linalg.norm(gravity)
        self._force = steps.force
        self._strength = np.linalg.norm(self._force, axis=1)
        self._ups = np.einsum("tji,tj->ti", steps.frame, self._force) / GRAVITY
        self._ups[self._strength == 0] = self._up

        scatter, noise = _wander(steps, np.c_[np.sum(steps.rate * self._ups, axis=1), steps.rate])
        self._scatter, self._rocking = scatter[:, 0], scatter[:, 1:]
        is_rest = is_still & (self._scatter <= noise[:, 0])

        self._first = first = is_rest.argmax()
        self._has_rested = has_rested = _ever(is_rest)
        has_turned = _ever(has_rested & (np.linalg.norm(steps.rate - steps.rate[first], axis=1) > REST_RATE))
        self._has_field = _ever(~np.isnan(steps.field[:, 0]))
        self.has_tilted = _ever(self._is_tilted())
        self._is_held = ~(self._has_field | has_rested | self.has_tilted)  # nothing can have shown the bias
        self._is_first_rest = is_still & has_rested & ~has_turned
        self._is_lone = has_rested & ~self.has_tilted & ~_ever(is_rest & has_turned)  # only that rest has
        self._is_belied = _ever(self._is_first_rest & ~is_rest & (t < t[first] + LASTING))  # it wandered at once

    def inputs(self, causal: bool) -> dict[str, np.ndarray]:
        """Of the model."""
        # A hard push feels like rest, but for its strength, which also tells how hard it is.
        has_stood = _ever(self._is_still & (self._strength < GRAVITY + REST_ACCEL))
        may_glide = ((self._is_belied if causal else self._is_belied[-1]) | ~self._has_rested) & ~self.has_tilted
        may_pull = np.where(has_stood, FALSE_REST * may_glide, 1)
        pulling = PULLING_AWAY**2 + np.maximum(self._strength**2 - GRAVITY**2, 0)

        # The field shows the bias better than a rest that was none. With hindsight, that rest is never believed.
        is_false = self._has_field & (self._is_belied | self._field_drifts())
        is_ignored = self._is_first_rest & (is_false if causal else is_false[-1])
        chance, rate = self._turn()
        release = RAW_BIAS * _last_of(self._is_held) + chance * rate * _last_of(self._is_lone) * ~self._has_field
        release += REST_SPIN * _last_of(~is_false)
        return {
            "surge": ahead(may_pull * pulling * np.exp(-self._t / SURGE_TIME)),
            "release": np.outer(release, self._up),
            "mistaken": np.zeros_like(self._force),
            "rocking": WANDER * self._rocking,
            "wander": self._ups * (WANDER * self._scatter + RAW_BIAS * is_ignored)[:, None],
        }

    def revised(self, inputs: dict[str, np.ndarray], first: Sensed, causal: bool) -> dict[str, np.ndarray]:
        """Those of the `inputs` that a first run improves on."""
        # Once the other axes have shown their biases, a far larger one is only the body's pushes misread.
        likely = np.hypot(RAW_BIAS * np.exp(-self._t / SURGE_TIME), PLAIN * np.sqrt(_unseen(first.bias)))
        is_tilting = self._is_held & ahead(self.has_tilted)
        found = {"release": inputs["release"] * np.where(is_tilting, np.minimum(likely / RAW_BIAS, 1), 1)[:, None]}

        is_shown = self._shows_a_false_tilt(first)
        is_before = ~_ever(is_shown)
        is_unpushed = ~is_before & self._is_lone
        found["surge"] = inputs["surge"] + surge(self._steps, first, is_unpushed, causal)
        if causal:
            found["mistaken"] = ahead(self._force - first.gravity) * _last_of(is_before)[:, None]
        elif is_shown.any():
            found["surge"] += PULLING_AWAY**2 * is_before
        return found

    def bias_doubt(self, bias: np.ndarray, causal: bool) -> np.ndarray:
        """The covariance (N, 3, 3) that a run's own lacks, while it takes the bias about the vertical on trust."""
        vertical = bias @ self._up
        doubt = np.zeros(len(bias))
        chance, rate = self._turn()
        is_unaided = self._is_lone & ~self._has_field
        for is_trusted, var in ((self._is_held, _unseen(bias)), (is_unaided, chance * rate**2)):
            if not causal and (is_last := _last_of(is_trusted)).any():  # then a later step shows the error
                var = (vertical - vertical[is_last.argmax() + 1]) ** 2
            doubt += is_trusted * var
        return np.asarray(doubt[:, None, None] * np.outer(self._up, self._up))

    def push_doubt(self, causal: bool) -> np.ndarray:
        """The variance on each axis of a push that the first rest's strength allows, for as long as it could last."""
        square = max(self._strength[self._first] ** 2 - GRAVITY**2, 0)
        is_trusted = self._is_lone & (causal or self._is_lone[-1])
        could_last = np.exp(-square * (PLAIN * self._t / CRUISE) ** 2 / 2)
        return np.asarray(FALSE_REST * square / 2 * could_last * is_trusted)

    def has_swung(self) -> np.ndarray:
        """Whether the body has turned far enough to show what rides on it, at a rate that cannot be bias."""
        rate = self._steps.rate
        swing = np.cumsum(rate * (abs(rate) > REST_SPIN) * self._steps.spans[:, None], axis=0)
        return _ever(abs(swing).max(axis=1) > TILTED)

    def _shows_a_false_tilt(self, first: Sensed) -> np.ndarray:
        """A level push adds its square to that of gravity. So of two rests that lean apart, the stronger was pushed."""
        square = np.sum((self._force - first.gravity) ** 2, axis=1)
        usual = mean_so_far(self._strength**2, self._is_still * self._steps.weights)
        is_weaker = abs(usual - self._strength**2 - square) < square / 2
        return np.asarray(is_weaker & (square > (PLAIN * REST_ACCEL) ** 2) & self._is_still & self._is_lone)

    def _is_tilted(self) -> np.ndarray:
        """Whether the force has of late been far from its usual axis. A level push leans it too, but adds to it."""
        force = recent_mean(self._steps, self._ups, MEMORY, causal=True)
        usual = mean_so_far(force, self._steps.weights)
        strength = np.minimum(np.linalg.norm(force, axis=1), 1)
        return np.asarray(np.sum(force * usual, axis=1) < np.cos(TILTED) * strength * np.linalg.norm(usual, axis=1))

    def _turn(self) -> tuple[np.ndarray, float]:
        """The chance that the first rest was a turn, and its rate. A bias is Student's t, scaled by the other axes'."""
        rate = self._steps.rate[self._first]
        spin = rate @ self._up
        others = rate @ rate - spin**2 + 1e-12
        lasted = np.cumsum(self._steps.spans * self._is_first_rest) / (PLAIN * PROVING_TIME)
        odds = FALSE_REST / (1 + lasted) / REST_SPIN * (others + spin**2) ** 1.5 / others
        return np.where(self._is_belied, 1, odds / (1 + odds)), abs(spin)

    def _field_drifts(self) -> np.ndarray:
        """Whether north has been turning steadily, with the bias that only the first rest vouches for."""
        steps = self._steps
        (read,) = np.nonzero(self._is_lone & ~np.isnan(steps.field[:, 0]))
        is_shown = np.zeros(len(self._t), bool)
        if len(read):
            level = np.cross(np.einsum("tji,tj->ti", steps.field_axes[read, :, :3], steps.field[read]), self._up)
            spun = (steps.rate - steps.rate[self._first]) @ self._up * steps.spans
            seen = np.arctan2(np.cross(level, level[0]) @ self._up, level @ level[0])
            north = np.unwrap(seen - (spun.cumsum() - spun / 2)[read])
            t = self._t[read] - self._t[read[0]]
            moments = np.cumsum([t, north, t * t, north * north, t * north], axis=1) / np.arange(1, len(read) + 1)
            t_var, north_var, shared = moments[2:] - moments[[0, 1, 0]] * moments[[0, 1, 1]]
            is_steady = shared**2 * (1 + 1 / PLAIN**2) > t_var * north_var
            is_shown[read] = is_steady & (abs(shared) > HELD_BIAS * t_var) & (t > PROVING_TIME)
        return _ever(is_shown)
