"""Bring any reading to the form that the kernel takes: scalars with independent Gaussian noise."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ...errors import ModelError
from ...model.spread import spread_of
from .reach import Reach
from .serial import Analysis, Update, analyse, worth_condensing

_MOST_REWEIGHTS = 50


class Readings(NamedTuple):
    """`expected` is (N, m), `noise` (N or 1, m) variances or (1, m, m), and `values` (m,), NaN where missing."""

    expected: np.ndarray
    noise: np.ndarray
    values: np.ndarray

    @property
    def seen(self) -> np.ndarray:
        return self.values == self.values

    @property
    def correlated(self) -> bool:
        return self.noise.ndim == 3


def condition(update: Update, states: np.ndarray, readings: Readings, reach: Reach | None, seed: int) -> Analysis:
    """The `states`, (N, n), given readings with Gaussian noise."""
    if readings.correlated:
        readings = decorrelated(readings)[0]
    if reach is None and worth_condensing(len(states), len(readings.values)):
        readings, constant = _condensed(readings)
        found = analyse(update, states, *readings, None, seed)
        return found._replace(loglik=found.loglik + constant)
    return analyse(update, states, *readings, reach, seed)


def decorrelated(readings: Readings) -> tuple[Readings, np.ndarray]:
    """Each reading less what the noise of the others predicts of it, and the matrix that does so on the right."""
    seen = readings.seen
    matrix, variances = _unmixing(readings.noise.tobytes(), seen.tobytes())
    values = np.where(seen, np.where(seen, readings.values, 0) @ matrix, np.nan)
    return Readings(np.where(seen, readings.expected, 0) @ matrix, variances, values), matrix


@lru_cache(4)
def _unmixing(cov: bytes, seen: bytes) -> tuple[np.ndarray, np.ndarray]:
    """The matrix for `decorrelated`, and the variances that it leaves, (1, m)."""
    present, size = np.frombuffer(seen, bool), len(seen)
    block = np.ix_(present, present)
    matrix, variances = np.eye(size), np.zeros((1, size))
    try:
        spread = spread_of(int(present.sum()), cov=np.frombuffer(cov).reshape(size, size)[block])
    except ModelError:
        return matrix, variances + np.nan  # which the caller reports, with the sensor's name
    columns, variances[0, present] = spread.triangle()
    matrix[block] = np.linalg.inv(columns)
    return matrix, variances


def _condensed(readings: Readings) -> tuple[Readings, float]:
    """N + 1 readings that say the same to N members as all the noisy ones do, and the change in log density."""
    table = np.vstack([readings.expected, readings.values])  # a row for each member, and then the reading
    variances = np.where((readings.noise < 0).any(axis=0), np.nan, readings.noise.mean(axis=0))
    noisy, exact = readings.seen & (variances != 0), readings.seen & (variances == 0)
    whitened = table[:, noisy]
    whitened -= whitened[:-1].mean(axis=0)
    whitened /= np.sqrt(variances[noisy])
    rows, given = whitened.shape
    kept = min(rows, given)
    few = np.zeros((rows, rows))
    few[:, :kept] = np.transpose(np.linalg.qr(whitened.T, mode="r"))
    few[-1, kept:] = np.nan
    constant = -0.5 * (np.log(variances[noisy]).sum() + (given - kept) * math.log(2 * math.pi))
    table = np.ascontiguousarray(np.hstack([few, table[:, exact]]))
    return Readings(table[:-1], np.append(np.ones(rows), variances[exact])[None], table[-1]), constant


def reweighted(readings: Readings, df: float, reach: Reach | None) -> tuple[Readings, float]:
    """A Student's t reading as the Gaussian one that fits it best (variational Bayes), and the change in log density.

    `reach` is from the readings to themselves.
    """
    expected, noise, values = readings
    seen = readings.seen
    count, squares = np.count_nonzero(seen), noise.mean(axis=0)[seen]
    if not (squares > 0).all():
        raise ModelError("a StudentT sensor needs a scale above zero: for a reading with no noise, use a Gaussian")
    weight = 1.0
    for _ in range(_MOST_REWEIGHTS):
        fitted = condition("sqrt", expected, Readings(expected, noise / weight, values), reach, 0)
        misfit = (((values - fitted.mean) ** 2 + fitted.var)[seen] / squares).sum()
        previous, weight = weight, (df + count) / (df + misfit)
        if not abs(weight - previous) > 1e-9 * weight:
            break
    half = df / 2
    shape = half + count / 2
    constant = math.lgamma(shape) - math.lgamma(half) + half * np.log(half * weight) - shape * math.log(shape)
    return readings._replace(noise=noise / weight), constant + shape - half * weight
