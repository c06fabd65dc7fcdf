"""Whole models with dense matrices, long tables and indexed states, and the refusal of those that are too large."""

from typing import NamedTuple

import numpy as np
import oracle
import pytest
from specimens import close, same_path

import kalmanac as km
from kalmanac import Gaussian
from kalmanac.compiler import arrays

pytestmark = pytest.mark.filterwarnings("error::kalmanac.SlowModelWarning")
RNG = np.random.default_rng(0)


def network(n, hidden):
    W1, W2, b = (
        RNG.normal(size=(hidden, n)) / n**0.5,
        RNG.normal(size=(n, hidden)) / hidden**0.5,
        RNG.normal(size=hidden),
    )
    return lambda x: W2 @ np.tanh(W1 @ x + b)


def by_sums(n):
    A, B = RNG.normal(size=(2, n, n)) / n**0.5
    return lambda x: (B * np.tanh((A * x).sum(axis=1))).sum(axis=1)


def model_of(move, n):
    return km.Model(Gaussian(np.ones(n), var=1), lambda x: Gaussian(move(x), var=0.1), lambda x: Gaussian(x[:2], var=1))


@pytest.mark.parametrize(
    ("move", "n"), [(network(3, 120), 3), (network(21, 30), 21), (network(70, 9), 70), (by_sums(25), 25)]
)
def test_a_dense_function_gives_the_textbook_filter_and_smoother(move, n):
    y, noise = RNG.normal(size=(5, 2)), 0.1 * np.eye(n)
    wanted = oracle.textbook(np.ones(n), np.eye(n), lambda x, k: move(x), noise, lambda x: x[:2], np.eye(2), y)
    same_path(km.filter(model_of(move, n), y, method=km.Extended(iterations=1)), wanted[0], 1e-6)
    same_path(km.smooth(model_of(move, n), y, method=km.Extended(iterations=1)), wanted[1], 1e-6)


def test_many_series_through_a_wide_layer_are_each_as_alone():
    model, y = model_of(network(3, 120), 3), RNG.normal(size=(9, 4, 2))
    close(km.filter(model, y).mean, [km.filter(model, each).mean for each in y])


@pytest.mark.parametrize("method", [km.Unscented(), km.Particles(50, rng=0), km.Ensemble(30, rng=0)])
def test_every_method_finds_the_same_in_a_loop_as_unrolled(method, monkeypatch):
    y, found = RNG.normal(size=(3, 2)), []
    A = RNG.normal(size=(10, 10)) / 3
    for most in (0, 1000):
        monkeypatch.setattr(arrays, "MOST_UNROLLED", most)
        found.append(km.filter(model_of(lambda x, most=most: np.tanh(A @ x) + 0 * most, 10), y, method=method).mean)
    close(*found)


def test_a_dense_differential_equation_is_its_matrix_exponential():
    from scipy.linalg import expm

    A, n = RNG.normal(size=(18, 18)) / 5, 18
    motion = km.Continuous(lambda x: A @ x, diffusion=0)
    path = km.filter(
        km.Model(Gaussian(np.ones(n), var=1), motion, lambda x: Gaussian(x[0], var=1)), [np.nan] * 2, [0, 0.5]
    )
    close(path.mean[1], expm(A / 2).sum(axis=1), 1e-6)
    close(path.cov[1], expm(A / 2) @ expm(A / 2).T, 1e-6)


class Body(NamedTuple):
    attitude: km.Rotation
    modes: np.ndarray


def test_a_dense_function_of_a_rotation_is_the_same_in_a_loop_as_unrolled(monkeypatch):
    A, y, found = RNG.normal(size=(9, 9)) / 3, RNG.normal(size=(4, 3)), []
    for most in (0, 1000):

        def move(body, most=most):
            modes = np.tanh(A @ (body.modes + (body.attitude @ [1, 2, 3])[0])) + 0 * most
            return Gaussian(Body(body.attitude @ km.Rotation.from_rotvec(modes[:3]), modes), var=0.01)

        monkeypatch.setattr(arrays, "MOST_UNROLLED", most)
        sensor = lambda body: Gaussian(body.attitude @ [0, 0, 1], var=1)
        found.append(km.filter(km.Model(Gaussian(Body(km.Rotation(), np.ones(9)), var=0.1), move, sensor), y).cov)
    close(*found)


@pytest.mark.parametrize("n", [4, 12, 90])
def test_an_indexed_state_is_a_row_of_a_matrix(n):
    which, y, prior = RNG.integers(n, size=9), RNG.normal(size=9), Gaussian(np.zeros(n), cov=np.eye(n) + 0.5)
    indexed = km.Model(prior, None, lambda x, which: Gaussian(x[which], var=1))
    precision = np.linalg.inv(prior.cov) + np.diag(np.bincount(which, minlength=n))
    close(km.filter(indexed, y, inputs={"which": which}).mean[-1], np.linalg.solve(precision, np.bincount(which, y, n)))
    with pytest.raises((km.DataError, km.ModelError), match="row 1"):
        km.filter(indexed, y[:2], inputs={"which": [0, n]})


def test_new_numbers_in_a_long_table_are_used():
    knots, y = np.linspace(-9, 9, 10_000), RNG.normal(size=(6, 1))
    for levels in (np.sin(knots), knots**3):
        see = lambda x, levels=levels: np.interp(x, knots, levels)
        model = km.Model(Gaussian([0.3], var=1), None, lambda x, see=see: Gaussian(see(x), var=1))
        found = km.filter(model, y[:1], method=km.Extended(iterations=1))
        k = np.searchsorted(knots, 0.3)
        slope = (levels[k] - levels[k - 1]) / (knots[k] - knots[k - 1])
        close(found.mean[0], 0.3 + slope / (slope**2 + 1) * (y[0] - see(0.3)))


@pytest.mark.parametrize(
    ("limit", "width"),  # each its own function, which no other test has traced
    [
        ("compiler.graph.MOST_NODES", 24),
        ("compiler.graph.MOST_CONSTANTS", 25),
        ("compiler.llvm.MOST_INSTRUCTIONS", 26),
        ("compiler.graph.MOST_TRACED", 27),
    ],
)
def test_past_a_limit_a_model_is_refused_and_not_left_to_python(limit, width, monkeypatch):
    monkeypatch.setattr("kalmanac." + limit, 100)
    with pytest.raises(km.ModelError, match=r"\b100\b.*compile.*: (write|use)"):
        km.filter(model_of(network(19, width), 19), np.zeros((2, 2)))
