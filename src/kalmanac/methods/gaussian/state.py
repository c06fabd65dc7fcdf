"""A filter's whole state as one flat vector, which is how it passes between calls."""

import numpy as np

from ...model.gaussian import Gaussian
from ...model.space import Space
from ...model.spread import Spread


class Layout:
    """The mean, the weights d, the triangle U by columns, the log-likelihood in two parts, the time, and for each
    sensor how many readings in a row it has had rejected.
    """

    def __init__(self, space: Space, sensors: int) -> None:
        self.space, n = space, space.dims
        self.weights, self.columns = space.size, space.size + n
        self.deviance = self.columns + n * n
        self.mantissa, self.time, self.rejections = self.deviance + 1, self.deviance + 2, self.deviance + 3
        self.size = self.rejections + sensors

    def pack(self, belief: Gaussian) -> np.ndarray:
        state, spread = np.zeros(self.size), belief.spread
        state[: self.weights], state[self.mantissa] = self.space.canonical(belief.centre), 1.0
        if spread.independent:
            state[self.weights : self.columns] = spread.weights
        else:
            columns, state[self.weights : self.columns] = spread.triangle()
            state[self.columns : self.deviance] = np.tril(columns, -1).ravel()
        return state

    def belief(self, state: np.ndarray) -> Gaussian:
        n = self.space.dims
        columns = np.tril(state[self.columns : self.deviance].reshape(n, n), -1) + np.eye(
            n
        )  # the rest is never written
        return Gaussian.of(
            self.space, state[: self.weights].copy(), Spread(state[self.weights : self.columns].copy(), columns)
        )

    def loglik(self, state: np.ndarray) -> np.ndarray:
        return 0.0 - 0.5 * (state[..., self.deviance] + np.log(state[..., self.mantissa]))

    def unknown(self, state: np.ndarray) -> bool:
        return bool(np.count_nonzero(state[..., self.weights : self.columns] == np.inf))

    def couplings(self, states: np.ndarray) -> tuple[int, ...]:
        """The places in U that are not zero in some state."""
        columns = states[:, self.columns : self.deviance]
        return tuple(np.flatnonzero(columns.any(axis=0)).tolist()) if np.count_nonzero(columns) else ()
