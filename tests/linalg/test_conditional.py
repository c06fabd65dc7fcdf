"""The affine Gaussian conditional against dense algebra: on numbers, unrolled and looped."""

import numpy as np
import pytest

from kalmanac.compiler.jit import compile_program
from kalmanac.compiler.program import Program
from kalmanac.linalg.conditional import Conditional
from kalmanac.linalg.factors import Factors
from kalmanac.linalg.looped import Looped
from kalmanac.linalg.workspace import Workspace

SIZES = [
    ("numbers", 5, 3),
    ("unrolled", 3, 2),
    ("unrolled", 2, 3),
    (1, 5, 3),
    (4, 7, 5),
    (4, 14, 13),
]  # or a row's lanes
cases = pytest.mark.parametrize(("route", "n", "m"), SIZES)
noises = pytest.mark.parametrize("noise", ["diagonal", "triangle", "singular", "extra"])


def run(route, kernel, *arrays):
    """The arrays that `kernel(ws, *arrays)` returns."""
    if route == "numbers":
        return kernel(Workspace(float), *arrays)
    p = Program()
    ws = Workspace() if route == "unrolled" else Looped(p, route)
    given = [p.array(f"in{i}", array.shape).read() for i, array in enumerate(arrays)]
    results = [ws.values(x) for x in kernel(ws, *given)]
    for i, x in enumerate(results):
        p.array(f"out{i}", x.shape, writable=True).write(x)
    found = [np.empty(x.shape) for x in results]
    assert compile_program(p)(*arrays, *found) is None
    return found


def problem(n, m, noise):
    """Slopes and weights, then the noise's triangle and weights, and its extra columns and their weights."""
    rng = np.random.default_rng(n + m)
    weights, triangle = rng.uniform(0.5, 2, n), np.eye(m) + np.tril(rng.normal(size=(m, m)), -1) * (noise != "diagonal")
    pivots, extra = rng.uniform(0.5, 2, m), rng.uniform(0.5, 2, 2) * (noise == "extra")
    if noise in ("singular", "extra"):
        pivots[::3], weights[-1] = 0, 0
    return rng.normal(size=(n, m)), weights, triangle, pivots, rng.normal(size=(2, m)), extra


def conditional(ws, noise, slopes, triangle, pivots, columns, extra):
    own = Factors(None if noise == "diagonal" else ws.given(triangle), pivots)
    rest = (Factors(ws.given(columns), ws.given(extra)),) * (noise == "extra")
    return Conditional(np.zeros(len(pivots)), ws.copy(slopes), own, rest)


def dense(*factors):
    return sum(
        columns.T @ np.diag(weights) @ columns for columns, weights in zip(factors[::2], factors[1::2], strict=True)
    )


def close(found, wanted):
    np.testing.assert_allclose(found, wanted, atol=1e-10 * abs(wanted).max(), rtol=0)


@cases
@noises
def test_marginalise_gives_a_unit_triangle_of_the_covariance(route, n, m, noise):
    def kernel(ws, slopes, weights, *rest):
        return conditional(ws, noise, slopes, *rest).marginalise(ws, ws.given(weights))

    columns, weights = run(route, kernel, *problem(n, m, noise))
    close(dense(columns, weights), dense(*problem(n, m, noise)))
    assert (np.triu(columns) == np.eye(m)).all() and (weights >= 0).all()


@cases
@noises
def test_revert_is_dense_conditioning(route, n, m, noise):
    def kernel(ws, residual, slopes, weights, *rest):
        reversal, columns = conditional(ws, noise, slopes, *rest).revert(ws, ws.given(weights)), ws.identity(n)
        shift = reversal.shift(ws, columns, ws.given(residual), triangular=True)
        return shift, columns, reversal.weights, *reversal.marginal

    slopes, weights, *_ = arrays = problem(n, m, noise)
    cov, cross, residual = dense(*arrays), weights[:, None] * slopes, np.arange(m) - 0.5
    shift, *factors = run(route, kernel, residual, *arrays)
    close(shift, cross @ np.linalg.solve(cov, residual))
    np.testing.assert_allclose(
        dense(*factors[:2]), np.diag(weights) - cross @ np.linalg.solve(cov, cross.T), atol=1e-10
    )
    close(dense(*factors[2:]), cov)
