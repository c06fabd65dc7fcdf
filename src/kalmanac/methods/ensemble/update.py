"""Bring any reading to the form that the kernel takes: scalars with independent Gaussian noise."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ...compiler.graph import Value, both, select
from ...compiler.interpreter import Executor
from ...compiler.program import Program, View
from ...errors import ModelError
from ...linalg.robust import WeightTrial, student_mixture
from ...model.manifold import Manifold
from ...model.space import Space, layout
from ...model.spread import Spread, spread_of
from ..sampling.fragment import Array, fragment, length, row
from .members import centred, checksum, variances
from .reach import Reach
from .serial import Analysis, Update, analyse, worth_condensing

MOST_CORRELATED = 6  # readings whose covariance is factored inside a program


class Evidence(NamedTuple):
    """A reading beside what the members expect of it.

    `expected` is (N, m), `noise` variances (N or 1, m) or covariances (N or 1, m, m), and `values` (m,), NaN where
    missing. The noise is to be divided by `weight`.
    """

    expected: Value
    noise: Value
    values: Value
    weight: Value = 1.0

    @property
    def seen(self) -> np.ndarray:
        return self.values == self.values

    @property
    def correlated(self) -> bool:
        return len(self.noise.shape) == 3


def condition(
    update: Update, states: Array, readings: Evidence, reach: Reach | None, seed: Value, out: Array | None = None
) -> Analysis:
    """The `states`, (N, n), given readings with Gaussian noise."""
    constant = 0.0
    if readings.correlated:
        readings = _decorrelated_in_program(readings) if isinstance(states, View) else decorrelated(readings)[0]
    if reach is None and worth_condensing(states.shape[0], readings.values.shape[0]):
        readings, constant = _condensed(readings)
    found = analyse(update, states, *readings[:3], reach, seed, readings.weight, out)
    return found._replace(loglik=found.loglik + constant)


def decorrelated(readings: Evidence) -> tuple[Evidence, np.ndarray]:
    """Each reading less what the noise of the others predicts of it, and the matrix that does so on the right."""
    seen = readings.seen
    matrix, variances = _unmixing((readings.noise.mean(axis=0) / readings.weight).tobytes(), seen.tobytes())
    values = np.where(seen, np.where(seen, readings.values, 0) @ matrix, np.nan)
    return Evidence(np.where(seen, readings.expected, 0) @ matrix, variances, values), matrix


def _decorrelated_in_program(readings: Evidence) -> Evidence:
    """The same for a few readings, by substitution in place of a product with the inverse."""
    covs, values, size = readings.noise, readings.values.read(), readings.values.shape[0]
    seen = [x == x for x in values]
    flat = covs.flat().part(0, covs.shape[0], size * size)
    cov = centred(_plain(size * size), flat)[0].read().reshape(size, size)
    for i, j in np.ndindex(size, size):
        cov[i, j] = select(both(seen[i], seen[j]), cov[i, j], 0.0)
    columns, weights = Spread(None, None, cov).triangle()

    def unmixed(x: np.ndarray) -> list[Value]:
        found = [select(is_seen, value, 0.0) for is_seen, value in zip(seen, x, strict=True)]
        for j in reversed(range(size)):
            found[:j] = found[:j] - columns[j, :j] * found[j]
        return found

    p = covs.program
    found = Evidence(p.scratch(*readings.expected.shape), p.scratch(1, size), p.scratch(size), readings.weight)
    for k in p.loop(covs.shape[0]):
        found.expected[k] = unmixed(readings.expected[k].read())
    found.noise[0] = weights
    found.values.write([select(*pair, math.nan) for pair in zip(seen, unmixed(values), strict=True)])
    return found


def _plain(size: int) -> Space:
    return layout(None, (Manifold(size, False),))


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


def _condensed(readings: Evidence) -> tuple[Evidence, float]:
    """N + 1 readings that say the same to N members as all the noisy ones do, and the change in log density."""
    table = np.vstack([readings.expected, readings.values])  # a row for each member, and then the reading
    variances = np.where((readings.noise < 0).any(axis=0), np.nan, readings.noise.mean(axis=0) / readings.weight)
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
    return Evidence(table[:-1], np.append(np.ones(rows), variances[exact])[None], table[-1]), constant


def reweighted(executor: Executor, readings: Evidence, df: Array, reach: Reach | None) -> tuple[Evidence, Value]:
    """A Student's t reading as the Gaussian one with its mean gain, and the change in log density.

    `df` has a row for each member, and `reach` is from the readings to themselves.
    """
    expected, noise, values, _ = readings
    size, degrees = values.shape[0], checksum(df)[0] / df.shape[0]

    def trial(weight: Value) -> WeightTrial:
        fitted = condition("sqrt", expected, readings._replace(weight=weight), reach, 0)
        return WeightTrial(-2 * fitted.loglik - fitted.nis, fitted.nis)

    spread, count = _spread(values, variances(centred(_plain(size), expected)[1]), noise)
    mixture = student_mixture(executor, degrees, count, spread, trial)
    volume, nis, _ = trial(mixture.weight)
    return readings._replace(weight=mixture.weight), (volume + nis - mixture.deviance) / 2


@fragment()
def _spread(p: Program, values: View, var: View, squares: View) -> tuple[Value, Value]:
    """The mean of variance / scale² over the components that were read, and their number."""
    found, count = p.variable(0.0, 1), p.variable(0.0, 1)
    for j in p.loop(length(values)):
        with p.when(values[j] == values[j]):
            square = p.variable(0.0, 1)
            for k in p.loop(length(squares)):
                square.value += row(squares, k)[j]
            found.value += var[j] * length(squares) / square.value
            count.value += 1
    return found.value / count.value, count.value


@fragment()
def count_present(p: Program, values: View) -> tuple[Value]:
    count = p.variable(0.0, 1)
    for j in p.loop(length(values)):
        count.value += select(values[j] == values[j], 1.0, 0.0)
    return (count.value,)


@fragment()
def count_noiseless(p: Program, values: View, noise: View) -> tuple[Value]:
    """How often a member sees no noise in a component that was read."""
    count = p.variable(0.0, 1)
    for k in p.loop(length(noise)):
        for j in p.loop(length(values)):
            count.value += select((values[j] == values[j]) & (row(noise, k)[j] <= 0), 1.0, 0.0)
    return (count.value,)
