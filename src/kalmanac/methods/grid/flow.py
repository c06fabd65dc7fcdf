"""A nonlinear differential equation on a grid.

From one cell, its Gaussian is right only for a short time, so a row is crossed in equal moves. Their number is doubled
until that no longer changes the prediction.
"""

from __future__ import annotations

from itertools import accumulate

import numpy as np

from ...engine.stepper import Given, Reading
from ...errors import ModelError
from .filter import GridFilter, GridState

_TOLERANCE = 0.005  # of the probability that changes cell. The error of the finer prediction is about as large
_MOST_MOVES = 1024


class FlowGridFilter(GridFilter):
    def wraps_flow(self, arguments: Given) -> bool:
        return False

    def takes_one_move(self, arguments: Given) -> bool:
        motion = self.motion(arguments).moments()
        return motion.flows and motion.arrays[-1][0] == 1

    def _through(self, state: GridState, moves: list[Given]) -> list[GridState]:
        """The state before each move, and after the last."""
        return list(accumulate(moves, lambda each, own: GridFilter.predict(self, each, own, deep=True), initial=state))

    def predict(self, state: GridState, arguments: Given, deep: bool = False) -> GridState:
        if self.takes_one_move(arguments):
            return super().predict(state, arguments, deep)
        count, coarse = max(1, state.moves // 4), None
        while True:
            try:
                fine = self._through(state, _divided(arguments, count))[-1]._replace(moves=count)
            except ModelError:  # such as probability that leaves the grid, which a long move may only seem to do
                if count >= _MOST_MOVES:
                    raise
                fine = None
            is_settled = fine and coarse and abs(np.exp(fine.log) - np.exp(coarse.log)).sum() < 2 * _TOLERANCE
            if fine and (is_settled or count >= _MOST_MOVES):
                return fine
            count, coarse = 2 * count, fine

    def update(self, state: GridState, sensor: str | None, reading: Reading, arguments: Given) -> GridState:
        return super().update(state, sensor, reading, arguments)._replace(moves=state.moves)

    def smoothed(self, filtered: GridState, arguments: Given, predicted: GridState, later: GridState) -> GridState:
        if self.takes_one_move(arguments):
            return super().smoothed(filtered, arguments, predicted, later)
        moves = _divided(arguments, predicted.moves)
        states = self._through(filtered, moves)
        for k in reversed(range(len(moves))):
            later = super().smoothed(states[k], moves[k], states[k + 1], later)
        return later


def _divided(arguments: Given, count: int) -> list[Given]:
    dt = arguments["dt"] / count
    clocks = [{"t": arguments["t"] + k * dt} if "t" in arguments else {} for k in range(count)]
    return [arguments | clock | {"dt": dt} for clock in clocks]
