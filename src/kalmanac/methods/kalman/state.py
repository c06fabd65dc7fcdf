"""A filter's whole state as one flat vector, which is how it passes between calls."""

import math
from functools import lru_cache
from typing import Any

import numpy as np

from ...linalg.numeric import by_cholesky, triangle_pattern
from ...model.gaussian import Gaussian
from ...model.model import Model
from ...model.space import Space
from ...model.spread import Spread
from ...model.switching import Switching
from ..base import gaussian_of

REMEMBERED = 6  # components of a residual, at most: a reading's size may not be known when the state is laid out


class Layout:
    """The mean, the weights d, the triangle U by columns, the log-likelihood in two parts, the time, and for each
    sensor its run of doubted readings: their count, how many in a row were alike, the share of recent readings
    that were doubted, and the last one's residual.

    With a `Switching` motion that much is the modes' collapse. The same follows for each mode, and then their chances.
    """

    def __init__(self, space: Space, sensors: int, modes: int = 0) -> None:
        self.space, n = space, space.dims
        self.weights, self.columns = space.size, space.size + n
        self.deviance = self.columns + n * n
        self.mantissa, self.time, self.doubts = self.deviance + 1, self.deviance + 2, self.deviance + 3
        self.doubt_size = 3 + min(n, REMEMBERED)
        self.own, self.modes = self.doubts + sensors * self.doubt_size, modes
        self.chances = (1 + modes) * self.own
        self.size = self.chances + modes

    @staticmethod
    def of(model: Model) -> "Layout":
        modes = len(model.motion.motions) if isinstance(model.motion, Switching) else 0
        return _layout(model.prior.space, len(model.sensors), modes)

    def pack(self, belief: Gaussian) -> np.ndarray:
        state, spread = np.zeros(self.size), belief.spread
        state[: self.weights], state[self.mantissa] = self.space.canonical(belief.centre), 1.0
        if spread.independent:
            state[self.weights : self.columns] = spread.weights
        else:
            columns, state[self.weights : self.columns] = spread.triangle()
            state[self.columns : self.deviance] = (columns - triangle_pattern(len(columns))[1]).ravel()
        return self._into_modes(state)

    def _into_modes(self, states: np.ndarray) -> np.ndarray:
        if self.modes:
            states[..., self.own : self.chances] = np.tile(states[..., : self.own], self.modes)
            states[..., self.chances :] = 1 / self.modes
        return states

    def pack_moments(self, means: np.ndarray, covs: np.ndarray) -> np.ndarray:
        """A state for each of many means and covariances, (K, size). Those that are well conditioned go in one call."""
        with np.errstate(all="ignore"):
            (columns, weights), easy = by_cholesky(covs)
        states = np.zeros((len(means), self.size))
        states[:, : self.weights], states[:, self.mantissa] = means, 1.0
        states[:, self.weights : self.columns] = weights
        states[:, self.columns : self.deviance] = np.tril(columns, -1).reshape(len(means), -1)
        for i in np.flatnonzero(~easy):
            states[i] = self.pack(gaussian_of(self.space, means[i], covs[i]))
        return self._into_modes(states)

    def belief(self, state: np.ndarray) -> Gaussian:
        n = self.space.dims
        written, identity = triangle_pattern(n)
        columns = np.where(written, state[self.columns : self.deviance].reshape(n, n), identity)
        spread = Spread(state[self.weights : self.columns].copy(), columns)
        return Gaussian.of(self.space, state[: self.weights].copy(), spread)

    def loglik(self, state: np.ndarray) -> Any:
        if state.size == self.size:  # in a fifth of the time
            return 0.0 - 0.5 * (state.item(self.deviance) + math.log(state.item(self.mantissa)))
        return 0.0 - 0.5 * (state[..., self.deviance] + np.log(state[..., self.mantissa]))

    def unknown(self, state: np.ndarray) -> bool:
        if state.size == self.size:  # in a third of the time
            return math.inf in state.ravel()[self.weights : self.columns].tolist()
        return bool(np.count_nonzero(state[..., self.weights : self.columns] == np.inf))

    def doubting(self, state: np.ndarray) -> bool:
        """Whether some sensor's last reading was doubted."""
        return bool(np.count_nonzero(state[self.doubts : self.own : self.doubt_size]))

    def couplings(self, states: np.ndarray) -> tuple[int, ...]:
        """The places in U that are not zero in some state."""
        columns = states[:, self.columns : self.deviance]
        used: Any = columns[0] if len(states) == 1 else columns.any(axis=0)
        return tuple(used.nonzero()[0].tolist())


_layout = lru_cache(256)(Layout)
