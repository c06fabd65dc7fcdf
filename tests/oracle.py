"""Right answers reached without kalmanac's algebra: dense conditioning of the whole path, and a textbook EKF."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag, expm
from scipy.stats import multivariate_normal


class Moments(NamedTuple):
    mean: np.ndarray  # (T, n)
    cov: np.ndarray  # (T, n, n)
    loglik: float


@dataclass(frozen=True)
class System:
    """x[0] ~ N(x0, P0); x[k+1] = F[k] x[k] + push[k] + N(0, Q[k]); y[k] = H[k] x[k] + N(0, R[k]).

    A matrix may be given once or once a step. An infinite entry on the diagonal of P0 is a flat prior.
    """

    x0: np.ndarray
    P0: np.ndarray
    F: np.ndarray
    Q: np.ndarray
    H: np.ndarray
    R: np.ndarray
    y: np.ndarray
    push: np.ndarray | float = 0.0

    def rows(self, name, count):
        """The first `count` steps of one matrix."""
        matrix = np.asarray(getattr(self, name), float)
        return matrix[:count] if matrix.ndim == 3 else np.broadcast_to(matrix, (count, *matrix.shape))


def random_covariance(rng, size, rank=None):
    root = rng.normal(size=(size, size + 2 if rank is None else rank))
    return root @ root.T / size


def random_system(seed, n, m, steps=12, missing=0.25):
    """A dense, stable system whose readings are missing component by component."""
    rng = np.random.default_rng(seed)
    F, y = rng.normal(size=(n, n)), rng.normal(size=(steps, m))
    F *= 0.95 / abs(np.linalg.eigvals(F)).max()
    y[rng.random(y.shape) < missing] = np.nan
    P0, Q, R = (random_covariance(rng, size) for size in (n, n, m))
    return System(rng.normal(size=n), P0, F, Q, rng.normal(size=(m, n)), R, y)


def kinematics(order, dims, diffusion, dt):
    """F and Q for each dt, of `order` stacked derivatives driven by white noise, by Van Loan's exponential."""
    drift, noise = np.kron(np.eye(order, k=1), np.eye(dims)), np.zeros((order * dims, order * dims))
    noise[-dims:, -dims:] = np.eye(dims) * diffusion
    blocks = expm(np.block([[-drift, noise], [0 * drift, drift.T]]) * np.reshape(dt, (-1, 1, 1)))
    F = blocks[:, len(drift) :, len(drift) :].mT
    return F, F @ blocks[:, : len(drift), len(drift) :]


def posterior(system):
    """Mean (T·n,), covariance (T·n, T·n) and log-likelihood of the whole path, given every reading."""
    steps, n = len(system.y), len(system.x0)
    F, unknown = system.rows("F", steps - 1), np.isinf(np.diag(system.P0))
    push = np.broadcast_to(system.push, (steps - 1, n))
    spread = np.eye(steps * n).reshape(steps, n, steps * n)  # each state in terms of the start and every shock
    for k in range(1, steps):
        spread[k] += F[k - 1] @ spread[k - 1]
    spread = spread.reshape(steps * n, steps * n)
    mean = spread @ np.r_[system.x0, push.ravel()]
    cov = spread @ block_diag(np.nan_to_num(system.P0, posinf=0), *system.rows("Q", steps - 1)) @ spread.T

    seen = ~np.isnan(system.y).ravel()
    if not seen.any():
        return mean, cov, 0.0
    H, R = block_diag(*system.rows("H", steps))[seen], block_diag(*system.rows("R", steps))[np.ix_(seen, seen)]
    S, residual = H @ cov @ H.T + R, system.y.ravel()[seen] - H @ mean
    gain = np.linalg.solve(S, H @ cov).T
    mean, cov, loglik = mean + gain @ residual, cov - gain @ S @ gain.T, multivariate_normal.logpdf(residual, cov=S)
    if not unknown.any():
        return mean, cov, loglik

    # A flat prior is generalised least squares for the unknown part of the start.
    flat = spread[:, :n][:, unknown]
    X = H @ flat
    information, score, effect = X.T @ np.linalg.solve(S, X), X.T @ np.linalg.solve(S, residual), flat - gain @ X
    start = np.linalg.solve(information, score)
    loglik += (score @ start - np.linalg.slogdet(information / (2 * np.pi))[1]) / 2
    # Condition on the readings that only pin the start down: each raises the rank of what has been seen.
    ranks = [0] + [np.linalg.matrix_rank(X[: k + 1]) for k in range(len(X))]
    loglik += np.linalg.slogdet(X[np.diff(ranks) > 0])[1]
    return mean + effect @ start, cov + effect @ np.linalg.solve(information, effect.T), loglik


def smoothed(system):
    mean, cov, loglik = posterior(system)
    steps, n = len(system.y), len(system.x0)
    return Moments(mean.reshape(steps, n), np.einsum("kikj->kij", cov.reshape(steps, n, steps, n)), loglik)


def filtered(system, lag=0, first=0):
    """Each row from `first` on, given the readings up to `lag` rows before it."""
    means, covs, rows = [], [], np.arange(len(system.y))
    for k in rows[first:]:
        mean, cov, loglik = smoothed(replace(system, y=np.where(rows[:, None] <= k - lag, system.y, np.nan)))
        means.append(mean[k])
        covs.append(cov[k])
    return Moments(np.array(means), np.array(covs), loglik)


def jacobian(f, x, step=1e-4):
    """Fourth-order central differences, (m, n)."""
    slope = lambda h: (np.atleast_1d(f(x + h)) - np.atleast_1d(f(x - h))) / 2
    return np.array([(8 * slope(h) - slope(2 * h)) / (6 * step) for h in step * np.eye(len(x))]).T


def textbook(x, P, move, Q, see, R, y):
    """The extended filter and the RTS smoother in covariance form; `move(x, k)` leaves row k. Returns both."""
    before, after, slopes, loglik = [], [], [], 0.0
    for k, row in enumerate(y):
        if k:
            slopes.append(F := jacobian(lambda x, k=k: move(x, k - 1), x))
            x, P = move(x, k - 1), F @ P @ F.T + Q
        before.append((x, P))
        if (seen := ~np.isnan(row)).any():
            H, residual = jacobian(see, x)[seen], (row - see(x))[seen]
            S = H @ P @ H.T + R[np.ix_(seen, seen)]
            gain = np.linalg.solve(S, H @ P).T
            loglik -= (residual @ np.linalg.solve(S, residual) + np.linalg.slogdet(2 * np.pi * S)[1]) / 2
            x, P = x + gain @ residual, P - gain @ S @ gain.T
            P = (P + P.T) / 2
        after.append((x, P))
    back = [after[-1]]
    for (x, P), F, (x_next, P_next) in zip(after[-2::-1], slopes[::-1], before[:0:-1], strict=True):
        gain = np.linalg.solve(P_next, F @ P).T
        back.append((x + gain @ (back[-1][0] - x_next), P + gain @ (back[-1][1] - P_next) @ gain.T))
    return tuple(Moments(*map(np.array, zip(*rows, strict=True)), loglik) for rows in (after, back[::-1]))
