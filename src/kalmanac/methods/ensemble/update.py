"""Bring any reading to the form that the kernel takes: scalars with independent Gaussian noise."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ...errors import ModelError
from ...model.spread import spread_of
from .serial import Analysis, Reach, Update, analyse, worth_condensing

_MOST_REWEIGHTS = 50


class Readings(NamedTuple):
    """`expected` is (N, m), `noise` (N or 1, m) variances or (1, m, m), and `values` (m,), NaN where missing."""

    expected: np.ndarray
    noise: np.ndarray
    values: np.ndarray


def condition(update: Update, states: np.ndarray, readings: Readings, reach: Reach | None, seed: int) -> Analysis:
    """The `states`, (N, n), given readings with Gaussian noise."""
    if readings.noise.ndim == 3:
        readings = decorrelated(readings)[0]
    if reach is None and worth_condensing(len(states), len(readings.values)):
        readings, constant = _condensed(readings)
        found = analyse(update, states, *readings, None, seed)
        return found._replace(loglik=found.loglik + constant)
    return analyse(update, states, *readings, reach, seed)


def decorrelated(readings: Readings) -> tuple[Readings, np.ndarray]:
    """Each reading less what the noise of the others predicts of it, and the matrix that does so on the right."""
    expected, (cov,), values = readings
    seen, matrix, variances = values == values, np.eye(len(values)), np.zeros((1, len(values)))
    block = np.ix_(seen, seen)
    try:
        matrix[block], variances[0, seen] = _unmixing(cov[block].tobytes(), np.count_nonzero(seen))
    except ModelError:
        variances[:] = np.nan  # which the caller reports, with the sensor's name
    mixed = np.where(seen, np.where(seen, values, 0) @ matrix, np.nan)
    return Readings(np.where(seen, expected, 0) @ matrix, variances, mixed), matrix


@lru_cache(4)
def _unmixing(cov: bytes, size: int) -> tuple[np.ndarray, np.ndarray]:
    columns, weights = spread_of(size, cov=np.frombuffer(cov).reshape(size, size)).triangle()
    return np.linalg.inv(columns), weights


def _condensed(readings: Readings) -> tuple[Readings, float]:
    """N + 1 readings that say the same to N members as all the noisy ones do, and the change in log density."""
    expected, noise, values = readings
    count, variances = len(expected), np.where((noise < 0).any(axis=0), np.nan, noise.mean(axis=0))
    noisy, exact = (values == values) & (variances != 0), (values == values) & (variances == 0)
    mean = expected[:, noisy].mean(axis=0)
    whitened = (np.vstack([expected[:, noisy], values[noisy]]) - mean) / np.sqrt(variances[noisy])
    triangle, size = np.zeros((count + 1, count + 1)), min(count + 1, len(mean))
    triangle[:size] = np.linalg.qr(whitened.T, mode="r")
    triangle[size:, -1] = np.nan
    constant = -0.5 * (np.log(variances[noisy]).sum() + (len(mean) - size) * math.log(2 * math.pi))
    joined = np.ascontiguousarray(np.hstack([triangle.T, np.vstack([expected[:, exact], values[exact]])]))
    return Readings(joined[:-1], np.r_[np.ones(count + 1), variances[exact]][None], joined[-1]), constant


def reweighted(readings: Readings, df: float, reach: Reach | None) -> tuple[Readings, float]:
    """A Student's t reading as the Gaussian one that fits it best (variational Bayes), and the change in log density.

    `reach` is from the readings to themselves.
    """
    expected, noise, values = readings
    seen, weight, squares = values == values, 1.0, noise.mean(axis=0)
    count, half = np.count_nonzero(seen), df / 2
    if not (squares[seen] > 0).all():
        raise ModelError("a StudentT sensor needs a scale above zero: for a reading with no noise, use a Gaussian")
    for _ in range(_MOST_REWEIGHTS):
        fitted = condition("sqrt", expected, readings._replace(noise=noise / weight), reach, 0)
        misfit = np.sum(((values - fitted.mean) ** 2 + fitted.var)[seen] / squares[seen])
        weight, previous = (df + count) / (df + misfit), weight
        if not abs(weight - previous) > 1e-9 * weight:
            break
    shape = half + count / 2
    constant = math.lgamma(shape) - math.lgamma(half) + half * np.log(half * weight) - shape * math.log(shape)
    return readings._replace(noise=noise / weight), constant + shape - half * weight
