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


def by_cholesky(covs: np.ndarray) -> tuple[Factors, np.ndarray]:
    """Triangles of symmetric matrices along the leading axes, and whether each can be trusted."""
    variances = covs.diagonal(0, -2, -1)
    try:
        roots = np.linalg.cholesky(covs[..., ::-1, ::-1])[..., ::-1, ::-1]
    except np.linalg.LinAlgError:
        return Factors(covs, variances), np.zeros(covs.shape[:-2], bool)
    pivots = roots.diagonal(0, -2, -1)
    independent = np.count_nonzero(roots) == pivots.size  # then the variances stay as given, to the last bit
    weights = variances.copy() if independent else pivots * pivots
    columns = np.ascontiguousarray(roots.swapaxes(-1, -2) / pivots[..., None])
    return Factors(columns, weights), (weights > TRUSTED * variances).all(axis=-1)


def factorize(cov: np.ndarray) -> Factors | None:
    """A finite covariance as a triangle, or None if it is not symmetric and positive semidefinite."""
    diagonal = cov.diagonal()
    if diagonal.min() > 0 and (abs(cov - cov.T) <= 1e-12 * np.sqrt(diagonal) * np.sqrt(diagonal)[:, None]).all():
        triangle, trusted = by_cholesky(cov)
        if trusted:
            return triangle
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
