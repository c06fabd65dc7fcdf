"""The ensemble's Rauch-Tung-Striebel smoother. Its regressions are the work of BLAS, so it is never compiled."""

import math

import numpy as np

from .members import between, centred, moved, variances
from .model import EnsembleModel
from .serial import gain_times
from .state import EnsembleState

_WELL_POSED = 1e-5  # the ratio of eigenvalues down to which the normal equations keep eleven digits
_RIDGE = 1e-2  # the share of a state's variance that a local regression leaves unexplained


def step_back(model: EnsembleModel, filtered: EnsembleState, predicted: EnsembleState, smoothed: np.ndarray) -> None:
    """Take the `smoothed` members back over a move, in place.

    Each moves from where it was `filtered` by the regression of that row on the next, times what the next has learnt.
    """
    space, inflation = model.space, model.options.inflation
    if np.array_equal(smoothed, predicted.members):
        smoothed[:] = filtered.members
        return
    errors = centred(space, filtered.members)[1]
    ahead = centred(space, predicted.members)[1]
    news = between(space, smoothed, predicted.members)
    if filtered.is_informed[0] and inflation != 1:
        # Inflation stands for noise, which hides a share of this row from the next. Shuffled members make it up.
        hidden = 1 - inflation**-2
        news += ahead
        news /= inflation
        news -= ahead
        news += math.sqrt(hidden) * np.random.default_rng(int(predicted.seed[0])).permutation(ahead)
    var = variances(ahead) * (1 - 1 / model.count)
    rounding = 1e-13 * abs(predicted.members[0]) if space.size == space.dims else 0.0
    varies = var > rounding**2
    if model.neighbours:
        news[:, ~varies] = np.nan
        reach = model.neighbours.of_states(predicted.is_ring[0] == 1)
        steps = gain_times(news, errors, ahead, _RIDGE * var[None], reach)
    else:
        scale = varies / np.sqrt(np.where(varies, var, 1))  # so that units do not matter
        steps = _regressed(errors, ahead * scale, news * scale)
    moved(space, filtered.members, steps, out=smoothed)
    model.make_feasible(smoothed)


def _regressed(outcomes: np.ndarray, causes: np.ndarray, changes: np.ndarray) -> np.ndarray:
    """What the least-squares line from `causes` to `outcomes` makes of `changes`. Each has a row for each member."""
    if len(causes) > causes.shape[1]:
        values, vectors = np.linalg.eigh(causes.T @ causes)
        if values[0] > _WELL_POSED * values[-1]:
            return changes @ ((vectors / values) @ (vectors.T @ (causes.T @ outcomes)))
    return np.linalg.multi_dot([changes, np.linalg.pinv(causes, rcond=1e-7), outcomes])
