"""Results that count the errors of fitted parameters."""

import pickle

import dask.array as da
import numpy as np
import pytest
from scipy.optimize import minimize_scalar
from specimens import close, walk

import kalmanac as km
from kalmanac import Gaussian

RNG = np.random.default_rng(0)
TRUTH = RNG.normal(size=(60, 50)).cumsum(axis=1)
LEVELS = TRUTH + 0.3 * RNG.normal(size=TRUTH.shape)


def level(drift=km.Positive(1.0), noise=km.Positive(1.0)):
    return walk(np.inf, drift, noise)


def test_a_fitted_line_has_the_errors_of_least_squares():
    def line(start=km.Real(0.0), slope=km.Real(0.0)):
        return km.Model(
            Gaussian(start, var=0), lambda x, dt: Gaussian(x + slope * dt, var=0), lambda x: Gaussian(x, var=1)
        )

    y, X = 0.5 * np.arange(20) + LEVELS[0, :20], np.vander(np.arange(25.0), 2)
    var = np.einsum("ki,ij,kj->k", X, np.linalg.inv(X[:20].T @ X[:20]), X)
    fit = km.fit(line, y)
    path = km.smooth(fit, y)
    close(path.mean, km.smooth(fit.model, y).mean)
    for found, expected in (
        (path.var, var[:20]),
        (path.cov[:, 0, 0], var[:20]),
        (path.at([3, 24]).var, var[[3, 24]]),
        (km.filter(fit, y).forecast(steps=5).var, var[20:] + 1),
    ):
        np.testing.assert_allclose(found, expected, rtol=1e-3)
    np.testing.assert_allclose(path.sample(4000, rng=0).var(axis=0), var[:20], rtol=0.1)


def test_bands_hold_the_truth_where_a_noise_is_often_fitted_as_zero():
    fit = km.fit(level, LEVELS, each=True)
    exact, counted = (km.smooth(model, LEVELS) for model in (fit.model, fit))
    assert np.mean(abs(exact.mean - TRUTH) < 1.96 * exact.std) < 0.75
    assert 0.9 < np.mean(abs(counted.mean - TRUTH) < 1.96 * counted.std) < 0.99


def test_the_error_at_a_bound_lets_the_other_parameters_move():
    y = np.convolve(np.diff(TRUTH[0]), [1, 0.2]).cumsum()  # smoother than a walk, so the best noise is none
    fit = km.fit(level, y)
    assert fit.params["noise"] < 1e-4
    likelihood, noise = km.Likelihood(level, y), fit.params["noise"] + fit.stderr["noise"]
    best = minimize_scalar(lambda drift: -likelihood(drift=drift, noise=noise), bounds=(0.1, 5))
    assert fit.loglik + best.fun == pytest.approx(0.5, abs=0.01)


def test_every_route_gives_the_same_errors():
    y = LEVELS[:4]
    fit, lazy = km.fit(level, y, each=True), da.from_array(y[..., None], chunks=(3, -1, -1))
    std = pickle.loads(pickle.dumps(km.smooth(fit, y))).std
    close(km.smooth(pickle.loads(pickle.dumps(fit)), lazy).std.compute(), std)
    np.testing.assert_allclose(km.smooth(km.fit(level, y[2]), y[2]).std, std[2], rtol=0.01)


def test_the_jumps_that_a_gate_makes_are_not_taken_for_curvature():
    rng = np.random.default_rng(1)
    clean = 0.6 * rng.normal(size=(12, 300)).cumsum(axis=1) + rng.normal(size=(12, 300))
    y = clean + 30 * (np.arange(300) % 17 == 10)
    gated, plain = km.fit(level, y, gate=0.995, each=True), km.fit(level, clean, each=True)
    assert gated.converged.all()
    close(km.filter(gated.model, y, gate=0.995).loglik, gated.loglik)
    np.testing.assert_allclose(gated.stderr["noise"], plain.stderr["noise"], rtol=0.3)
    lazy, local = (km.fit(level, x, gate=0.995) for x in (da.from_array(y[:2, :, None], chunks=(1, -1, -1)), y[:2]))
    assert lazy.stderr["noise"] == pytest.approx(local.stderr["noise"], rel=0.05)
