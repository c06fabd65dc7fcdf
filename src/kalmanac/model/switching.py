"""A motion that is one of several, and may change at any step."""

from __future__ import annotations

import copy
from bisect import bisect
from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike

from ..compiler.rebind import Rebinder
from ..errors import ModelError
from .gaussian import Gaussian
from .model import ModelFunction, Signature, signature
from .space import flatten, numbers
from .spread import Spread


class Switching:
    """Gives the interacting multiple model (IMM) filter and smoother, with the chance of each mode in `path.modes`.

    `transition[i][j]` is the chance per step of going from motion i to motion j. The modes start equally likely.

    >>> calm, agile = km.ConstantVelocity(2, diffusion=0.01), km.ConstantVelocity(2, diffusion=4)
    >>> motion = km.Switching([calm, agile], [[0.98, 0.02], [0.1, 0.9]])
    """

    def __init__(self, motions: Sequence[ModelFunction], transition: ArrayLike) -> None:
        self.motions, self.transition = tuple(motions), numbers(transition, "transition")
        count = len(self.motions)
        if not count or any(isinstance(motion, Switching) for motion in self.motions):
            raise ModelError("Switching needs a list of motions, none of them a Switching itself")
        if self.transition.shape != (count, count):
            raise ModelError(f"transition has shape {self.transition.shape}: give {count} rows of {count} chances")
        if not (self.transition >= 0).all() or not np.allclose(self.transition.sum(axis=1), 1, rtol=0, atol=1e-6):
            raise ModelError(
                "each row of transition is the chances of leaving one mode: none negative, and summing to 1"
            )
        self.transition /= self.transition.sum(axis=1, keepdims=True)
        self.signatures = [signature(motion, f"motion {i}") for i, motion in enumerate(self.motions)]
        required = dict.fromkeys(name for asked in self.signatures for name in asked.required)
        optional = dict.fromkeys(name for asked in self.signatures for name in asked.optional if name not in required)
        self.signature = Signature(tuple(required), tuple(optional))
        if len({"dt" in asked.names or "t" in asked.names for asked in self.signatures}) > 1:
            raise ModelError("either every motion of a Switching takes dt or t, or none does: add dt to the others")

    @property
    def State(self) -> Any:
        """The state type of the first motion."""
        return self.motions[0].State  # type: ignore[attr-defined]

    def draw_modes(self, t: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """For (S, T) times, a random mode for the move that leaves each row, as chances of one and zero."""
        count, bounds = len(self.motions), self.transition.cumsum(axis=1)[:, :-1].tolist()
        modes, levels, moves = np.zeros(t.shape, int), rng.random(t.shape).tolist(), (np.diff(t) > 0).tolist()
        for s, mode in enumerate(rng.integers(count, size=len(t)).tolist()):
            for k, (moving, level) in enumerate(zip(moves[s], levels[s], strict=False)):
                modes[s, k] = mode = bisect(bounds[mode], level) if moving else mode
        return np.eye(count)[modes]

    def __call__(self, state: object, **arguments: object) -> NoReturn:
        raise ModelError(
            "a Switching remembers its mode, so it runs under km.Extended() and km.Unscented() only: elsewhere, make "
            "the mode a field of the state"
        )

    def __repr__(self) -> str:
        return f"Switching({list(self.motions)}, {self.transition.tolist()})"


CHANCES = "mode_chances"  # the name of the input that a Blend takes


class Blend:
    """One motion with the mean and covariance of a Switching's modes, whose chances are an input."""

    def __init__(self, switching: Switching) -> None:
        self.motions, self.signatures = switching.motions, switching.signatures
        self.signature = Signature((*switching.signature.required, CHANCES), switching.signature.optional)

    def rebound(self, rebind: Rebinder) -> Blend:
        twin = copy.copy(self)
        twin.motions = tuple(map(rebind, self.motions))
        return twin

    def __call__(self, state: object, **arguments: object) -> Gaussian:
        space, chances = flatten(state)[0], np.asarray(arguments[CHANCES])
        moves = [
            motion(copy.deepcopy(state), **{name: arguments[name] for name in asked.names if name in arguments})
            for motion, asked in zip(self.motions, self.signatures, strict=True)
        ]
        offsets = np.array([space.minus(move.centre, moves[0].centre) for move in moves])
        shift, noises = chances @ offsets, [move.spread.factors() for move in moves]
        columns = np.concatenate([*(noise.columns for noise in noises), offsets - shift])
        weights = np.concatenate([*(noise.weights * x for noise, x in zip(noises, chances, strict=True)), chances])
        return Gaussian.of(space, space.plus(moves[0].centre, shift), Spread(weights, columns))
