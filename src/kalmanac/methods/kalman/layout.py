"""A Kalman filter's whole state as one flat vector, which is how it passes between calls."""

import math
from contextlib import suppress
from functools import lru_cache
from typing import Any

import numpy as np

from ...compiler import memory
from ...engine.estimate import gaussian_of
from ...engine.fields import Fields, Shape
from ...errors import ModelError
from ...linalg.numeric import by_cholesky, triangle_pattern
from ...model.gaussian import Gaussian
from ...model.model import Model
from ...model.space import Space
from ...model.spread import Spread
from ...model.switching import Switching


class StateLayout:
    """The `fields` of a belief and of what runs beside it.

    A model with a gate or heavy tails `may_doubt` a reading, and only then has the fields of `recovery`.
    With a `Switching` motion those are the modes' collapse. The same follows for each mode, and then their chances.
    """

    def __init__(self, space: Space, sensors: int, modes: int = 0, may_doubt: bool = False) -> None:
        self.space, self.modes, n = space, modes, space.dims
        self.sensors, self.may_doubt = sensors, may_doubt
        doubts: dict[str, Shape] = {
            "challenge": (4,),  # see `carry.Challenger`
            "doubts": (sensors, 2),  # each sensor's inflation, and its readings in a row that nothing explained
            "challenger_mean": (space.size,),  # these three mean nothing, and are not copied, unless it is alive
            "challenger_weights": (n,),
            "challenger_columns": (n, n),
        }
        self.fields = Fields(
            mean=(space.size,),
            weights=(n,),
            columns=(n, n),  # below the diagonal only
            deviance=(),  # -2 loglik is this plus the log of the next
            mantissa=(),
            steady_step=(),  # the time step at which the covariance has stopped changing, or zero
            watch=(14,),  # for a curved model: see `solver.looks`
            **(doubts if may_doubt else {}),
        )
        self.key = repr((space.key, sensors, modes, may_doubt))
        spans = self.fields.spans
        self.mean, self.weights, self.columns = spans["mean"], spans["weights"], spans["columns"]
        self.deviance, self.mantissa = spans["deviance"].start, spans["mantissa"].start
        self.watch = spans["watch"]
        self.own = self.fields.size
        self.size = (1 + modes) * self.own + modes
        self.chances = slice(self.size - modes, self.size)

    @staticmethod
    def of(model: Model, may_doubt: bool) -> "StateLayout":
        modes = len(model.motion.motions) if isinstance(model.motion, Switching) else 0
        return _layout(model.prior.space, len(model.sensors), modes, may_doubt)

    def pack(self, belief: Gaussian) -> np.ndarray:
        state, spread = memory.zeros(self.size), belief.spread
        state[self.mean], state[self.mantissa] = self.space.canonical(belief.centre), 1.0
        if spread.independent:
            state[self.weights] = spread.weights
        else:
            columns, state[self.weights] = spread.triangle()
            state[self.columns] = (columns - triangle_pattern(len(columns))[1]).ravel()
        return self._into_modes(state) if self.modes else state

    def _into_modes(self, states: np.ndarray) -> np.ndarray:
        states[..., self.own : self.chances.start] = np.tile(states[..., : self.own], self.modes)
        states[..., self.chances] = 1 / self.modes
        return states

    def pack_moments(self, means: np.ndarray, covs: np.ndarray) -> np.ndarray:
        """A state for each of many means and covariances, (K, size). Those that are well conditioned go in one call."""
        with np.errstate(all="ignore"):
            (columns, weights), easy = by_cholesky(covs)
        states = np.zeros((len(means), self.size))
        states[:, self.mean], states[:, self.weights], states[:, self.mantissa] = means, weights, 1.0
        states[:, self.columns] = np.tril(columns, -1).reshape(len(means), self.space.dims**2)
        for i in np.flatnonzero(~easy):
            states[i] = self.pack(gaussian_of(self.space, means[i], covs[i]))
        return self._into_modes(states) if self.modes else states

    def pack_priors(self, means: np.ndarray, covs: np.ndarray, is_unknown: np.ndarray) -> np.ndarray:
        """The same where components may be unknown or exact. A state whose moments are not valid is NaN."""
        n, variances = self.space.dims, covs.diagonal(axis1=1, axis2=2)
        is_apart = is_unknown | ((variances == 0) & ~covs.any(axis=2))
        covs, states = covs + is_apart[..., None] * np.eye(n), np.full((len(means), self.size), np.nan)
        is_valid = np.isfinite(covs.sum(axis=(1, 2)) + means.sum(axis=1)) & (variances >= 0).all(axis=1)
        with suppress(ModelError):
            states[is_valid] = self.pack_moments(means[is_valid], covs[is_valid])
        states[:, self.weights] = np.where(is_apart, np.where(is_unknown, np.inf, 0.0), states[:, self.weights])
        return states

    def covariances(self, states: np.ndarray, unknown: float) -> np.ndarray:
        """Of K states, with the given number between components that are unknown."""
        n, weights = self.space.dims, states[:, self.weights]
        columns = np.tril(states[:, self.columns].reshape(-1, n, n), -1) + np.eye(n)
        finite, endless = (
            (columns.swapaxes(1, 2) * part[:, None]) @ columns
            for part in (np.where(np.isinf(weights), 0.0, weights), np.isinf(weights))
        )
        return np.where(endless == 0, finite, unknown)

    def belief(self, state: np.ndarray) -> Gaussian:
        n = self.space.dims
        written, identity = triangle_pattern(n)
        columns = np.where(written, state[self.columns].reshape(n, n), identity)
        return Gaussian.of(self.space, state[self.mean].copy(), Spread(state[self.weights].copy(), columns))

    def variances(self, state: np.ndarray) -> np.ndarray:
        """Of each component, leaving out what is unknown."""
        weights, columns = state[self.weights], state[self.columns].reshape(self.space.dims, -1)
        return np.where(np.isinf(weights), 0.0, weights) @ (np.tril(columns, -1) + np.eye(len(weights))) ** 2

    def loglik(self, state: np.ndarray) -> Any:
        if state.size == self.size:  # in a fifth of the time
            return 0.0 - 0.5 * (state.item(self.deviance) + math.log(state.item(self.mantissa)))
        return 0.0 - 0.5 * (state[..., self.deviance] + np.log(state[..., self.mantissa]))

    def at_point(self, point: np.ndarray) -> np.ndarray:
        """A state that is sure of it."""
        state = np.zeros(self.size)
        state[self.mean], state[self.mantissa] = point, 1.0
        return state

    def is_diffuse(self, state: np.ndarray) -> bool:
        """Whether part of some state is still unknown."""
        if state.size == self.size:  # in a third of the time
            return math.inf in state.ravel()[self.weights].tolist()
        return bool(np.count_nonzero(state[..., self.weights] == np.inf))

    def is_doubting(self, state: np.ndarray) -> bool:
        """Whether recent readings may yet prove to be a jump."""
        return self.may_doubt and bool(state[self.fields.spans["challenge"].start])

    def couplings(self, states: np.ndarray) -> tuple[int, ...]:
        """The places in U that are not zero in some state."""
        columns = states[:, self.columns]
        used: Any = columns[0] if len(states) == 1 else columns.any(axis=0)
        return tuple(used.nonzero()[0].tolist())


_layout = lru_cache(256)(StateLayout)
