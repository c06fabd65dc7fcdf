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
    assert 1 < np.median(gated.stderr["noise"] / plain.stderr["noise"]) < 1.6
    lazy, local = (km.fit(level, x, gate=0.995) for x in (da.from_array(y[:2, :, None], chunks=(1, -1, -1)), y[:2]))
    assert lazy.stderr["noise"] == pytest.approx(local.stderr["noise"], rel=0.05)


@pytest.mark.parametrize("gate", [0.95, 0.99])
def test_errors_under_a_gate_count_its_jumps_and_the_tails_that_it_cuts_off(gate):
    rng = np.random.default_rng(2)
    y = 0.5 * rng.normal(size=(60, 600)).cumsum(axis=1) + rng.normal(size=(60, 600))
    fit = km.fit(level, y + (rng.random(y.shape) < 0.05) * rng.normal(0, 30, y.shape), gate=gate, each=True)
    for name, truth in (("drift", 0.25), ("noise", 1.0)):
        errors = abs(fit.params[name] - truth) / fit.stderr[name]
        assert np.mean(errors < 1.96) >= 0.9 and np.median(errors) > 0.4


@pytest.mark.parametrize("drift", [0.0, 0.01, 0.25])
def test_intervals_hold_a_variance_that_few_rows_show(drift):
    rng = np.random.default_rng(3)
    fit = km.fit(level, drift**0.5 * rng.normal(size=(200, 50)).cumsum(axis=1) + rng.normal(size=(200, 50)), each=True)
    for name, truth in (("drift", drift), ("noise", 1.0)):
        low, high = fit.intervals[name]
        assert np.mean((low < truth + 1e-9) & (truth < high)) > 0.9


def test_an_interval_ends_where_the_likelihood_has_dropped_by_two():
    fit, likelihood = km.fit(level, LEVELS[1]), km.Likelihood(level, LEVELS[1])
    low, high = (
        fit.loglik + minimize_scalar(lambda noise, end=end: -likelihood(drift=end, noise=noise), bounds=(0, 5)).fun
        for end in fit.intervals["drift"]
    )
    assert 1 < low < 2.5 and high == pytest.approx(2, abs=0.4)
