"""The kernels' answers for matrices of plain numbers, by LAPACK where that is safe."""

import numpy as np

from .combine import TRUSTED, combine
from .factors import Factors, decompose
from .workspace import Workspace


def triangle_of(factors: Factors) -> Factors:
    """The same covariance as a triangle."""
    symbolic = object in (factors.columns.dtype, factors.weights.dtype)
    ws = Workspace() if symbolic else Workspace(float, unknown=bool(np.isinf(factors.weights).any()))
    with np.errstate(all="ignore"):  # both sides of each select are computed
        return combine(ws, Factors(None, ws.zeros(factors.columns.shape[1])), Factors(*map(ws.copy, factors)))


def factorize(cov: np.ndarray) -> Factors | None:
    """A finite covariance as a triangle, or None if it is not symmetric and positive semidefinite."""
    diagonal = cov.diagonal()
    if diagonal.min() > 0 and (abs(cov - cov.T) <= 1e-12 * np.sqrt(diagonal) * np.sqrt(diagonal)[:, None]).all():
        try:
            root = np.linalg.cholesky(cov[::-1, ::-1])[::-1, ::-1]
        except np.linalg.LinAlgError:
            pass
        else:
            pivots = root.diagonal()
            weights = diagonal if np.count_nonzero(root) == len(root) else pivots * pivots
            if (weights > TRUSTED * diagonal).all():
                return Factors(np.ascontiguousarray((root / pivots).T), weights.copy())
    factors, valid = decompose(Workspace(float), cov)
    return triangle_of(factors) if valid else None


def dense(factors: Factors) -> np.ndarray:
    """The covariance. An infinite weight makes infinite exactly the entries that its column touches."""
    columns, weights = factors
    if weights.dtype == object or columns.dtype == object:
        return (columns.T * weights) @ columns
    endless = np.isinf(weights)
    if not np.count_nonzero(endless):
        cov = (columns.T * (0.5 * weights)) @ columns
        return cov + cov.T
    cov = dense(Factors(columns, np.where(endless, 0, weights)))
    directions = columns[endless].T @ columns[endless]
    return np.where(directions == 0, cov, np.copysign(np.inf, directions))
