"""Maximum likelihood, against closed forms and SciPy's optimiser."""

import functools

import numpy as np
import oracle
import pandas as pd
import pytest
from scipy import fft, optimize, stats
from specimens import close, linear_model, may_be_slow, opaque, track, vehicle, walk

import kalmanac as km
from kalmanac import Gaussian

RNG = np.random.default_rng(0)
DRAWS = RNG.normal(3.0, 2.0, 400)
LEVELS = RNG.normal(0, 0.7, 120).cumsum() + RNG.normal(0, 1.5, 120)
KNOWN = Gaussian(0.0, var=0)


def relative(actual, expected, tol):
    np.testing.assert_allclose(actual, expected, rtol=tol)


def local_level(level_start=1.0, noise_start=1.0):
    def build(level=km.Positive(level_start), noise=km.Positive(noise_start)):
        return walk(np.inf, level, noise)

    return build


@functools.cache
def best_local_level():
    """The steps of the readings are a moving average, whose tridiagonal covariance has sines for eigenvectors."""
    waves = fft.dst(np.diff(LEVELS), type=1, norm="ortho")
    shares = 2 - 2 * np.cos(np.pi * np.arange(1, len(LEVELS)) / len(LEVELS))
    cost = lambda logs: -stats.norm.logpdf(waves, scale=np.sqrt(np.exp(logs[0]) + np.exp(logs[1]) * shares)).sum()
    best = optimize.minimize(cost, [0.0, 0.0], method="Nelder-Mead", options={"xatol": 1e-5, "fatol": 1e-9})
    return np.exp(best.x), -best.fun


@pytest.mark.parametrize("starts", [(1, 1), (1e-9, 1e-9), (1e9, 1e9), (1e-8, 1e8), (1e8, 1e-8), (1e-20, 1)], ids=str)
def test_the_optimum_is_reached_from_far_starts(starts):
    fit, (params, loglik) = km.fit(local_level(*starts), LEVELS), best_local_level()
    assert fit.converged
    relative([fit.params["level"], fit.params["noise"]], params, 2e-3)
    close(fit.loglik, loglik, 1e-7)
    close(km.filter(fit.model, LEVELS).loglik, fit.loglik)


@pytest.mark.parametrize("unit", [1e-12, 1e12])
def test_units_change_nothing(unit):
    fit, plain = km.fit(local_level(), LEVELS * unit), km.fit(local_level(), LEVELS)
    assert fit.converged
    for name in ("level", "noise"):
        relative(
            [fit.params[name], fit.stderr[name]], np.array([plain.params[name], plain.stderr[name]]) * unit**2, 0.01
        )


@pytest.mark.parametrize(("start", "unit"), [(0.0, 1), (1.0, 1), (-1e6, 1), (0.0, 1e7), (0.0, 1e-7)])
def test_a_mean_and_a_variance_have_the_textbook_estimates_and_errors(start, unit):
    def build(mean=km.Real(start), var=km.Positive(1.0)):
        return km.Model(KNOWN, None, lambda x: Gaussian(x + mean, var=var))

    y = DRAWS * unit
    fit = km.fit(build, y)
    assert fit.converged
    relative([fit.params["mean"], fit.params["var"]], [y.mean(), y.var()], 1e-3)
    relative([fit.stderr["mean"], fit.stderr["var"]], [y.std() / 20, y.var() * np.sqrt(2) / 20], 0.01)


@may_be_slow
@pytest.mark.parametrize("route", [lambda value: value, opaque], ids=["traced", "python"])
def test_an_autoregression_is_least_squares(route):
    def build(phi=km.Between(0.0, -1, 1), std=km.Positive(1.0)):
        motion = lambda x: Gaussian(route(phi) * x, std=std)
        return km.Model(Gaussian(0.0, std=np.inf), motion, lambda x: Gaussian(x, var=0))

    y = np.convolve(DRAWS - 3, 0.7 ** np.arange(50))[:100]
    fit, phi = km.fit(build, y), y[1:] @ y[:-1] / (y[:-1] @ y[:-1])
    std = np.sqrt(np.mean((y[1:] - phi * y[:-1]) ** 2))
    assert fit.converged
    relative([fit.params["phi"], fit.params["std"]], [phi, std], 1e-3)
    relative(fit.stderr["phi"], std / np.linalg.norm(y[:-1]), 0.02)


def test_an_array_of_coefficients_on_inputs_is_a_regression():
    X = np.random.default_rng(1).normal(size=(400, 3)) * [1, 1e3, 1e-3]
    y = X @ [2, -0.003, 500] + DRAWS - 3

    def build(slopes=km.Real(np.zeros(3)), var=km.Positive(1.0)):
        return km.Model(KNOWN, None, lambda x, row: Gaussian(x + row @ slopes, var=var))

    fit, (slopes, squares, *_) = km.fit(build, y, inputs={"row": X}), np.linalg.lstsq(X, y)
    assert fit.converged
    relative(fit.params["slopes"], slopes, 1e-3)
    relative(fit.stderr["slopes"], np.sqrt(np.diag(np.linalg.inv(X.T @ X)) * squares / 400), 0.01)


def test_a_covariance_is_the_sample_covariance():
    y = np.random.default_rng(2).normal(size=(500, 3)) @ [[2, 0.5, 0], [0, 1, -30], [0, 0, 40]]

    def build(R=km.Covariance(np.eye(3))):
        return km.Model(Gaussian(np.zeros(3), var=0), None, lambda x: Gaussian(x, cov=R))

    fit, S = km.fit(build, y), y.T @ y / 500
    stderr = np.sqrt((S**2 + np.outer(np.diag(S), np.diag(S))) / 500)
    assert fit.converged
    close((fit.params["R"] - S) / stderr, 0, 0.02)
    relative(fit.stderr["R"], stderr, 0.02)


def test_the_prior_may_hold_the_parameters():
    def build(mean=km.Real(0.0), spread=km.Positive(1.0)):
        return km.Model(Gaussian(mean, var=spread), None, lambda x: Gaussian(x, var=1))

    fit = km.fit(build, DRAWS.reshape(-1, 1, 1))
    relative([fit.params["mean"], fit.params["spread"]], [DRAWS.mean(), DRAWS.var() - 1], 1e-3)


@pytest.mark.parametrize("rows", [(3000,), (30, 100)], ids=["one", "many"])
def test_a_built_in_motion_on_uneven_times_with_gaps(rows):
    holes, t = track(*rows)
    y = km.simulate(vehicle(diffusion=0.3, noise=4), t, rng=0)[1] + 0 * holes

    def build(diffusion=km.Positive(100.0), noise=km.Positive(0.01), prior=10.0):
        return vehicle(prior, diffusion, noise)

    fit = km.fit(build, y, t)
    assert fit.converged and list(fit.params) == ["diffusion", "noise"]
    close(fit.loglik, np.sum(km.filter(fit.model, y, t).loglik))
    for name, truth in {"diffusion": 0.3, "noise": 4}.items():
        assert abs(fit.params[name] - truth) < 4 * fit.stderr[name] < truth / 2


@may_be_slow
def test_build_may_do_anything_with_its_parameters():
    def build(level=km.Positive(1.0), noise=km.Positive(1.0)):
        return walk(np.inf, opaque(level), noise)

    relative(list(km.fit(build, LEVELS).params.values()), best_local_level()[0], 2e-3)


def test_a_pandas_time_index_sets_the_unit_of_diffusion():
    y = pd.Series(LEVELS, index=pd.date_range("2024-01-01", periods=len(LEVELS), freq="D"))
    relative(km.fit(local_level(), y).params["level"] * 86400, best_local_level()[0][0], 2e-3)


def test_thirty_parameters_of_whole_matrices():
    rng = np.random.default_rng(3)
    F = np.diag([0.85, 0.75, -0.7, 0.6]) + 0.05 * rng.normal(size=(4, 4))
    Q, R = oracle.random_covariance(rng, 4) + 0.5 * np.eye(4), np.diag([0.5, 0.6, 0.7, 0.8])
    truth = linear_model(oracle.System(np.zeros(4), np.eye(4), F, Q, np.eye(4), R, None))
    _, y = km.simulate(truth, np.arange(5000), rng=0)

    def build(F=km.Real(0.5 * np.eye(4)), Q=km.Covariance(np.eye(4)), R=km.Positive(np.ones(4))):
        return km.Model(truth.prior, km.Linear(F, cov=Q), km.Linear(np.eye(4), var=R))

    fit = km.fit(build, y)
    assert fit.converged
    assert 5 < fit.loglik - km.filter(truth, y).loglik < 35  # half a chi-square with 30 degrees of freedom
    for name, value in {"F": F, "Q": Q, "R": np.diag(R)}.items():
        assert (abs(fit.params[name] - value) < 4.5 * fit.stderr[name]).all()


def test_a_variance_whose_best_value_is_zero():
    y = np.tile([1.0, -1.0], 100)
    fit = km.fit(local_level(), y)
    assert fit.converged and fit.params["level"] < 1e-6
    relative(fit.params["noise"], y.var(ddof=1), 1e-3)


def test_a_bound_is_respected():
    def build(mean=km.Between(0.5, 0, 1)):
        return km.Model(KNOWN, None, lambda x: Gaussian(x + mean, var=4))

    assert 0.999 < km.fit(build, DRAWS).params["mean"] <= 1


def test_an_unbounded_likelihood_is_not_called_converged():
    assert not km.fit(local_level(), np.full(50, 7.0)).converged


def test_parameters_that_the_data_cannot_tell_apart_get_no_confident_error():
    def build(a=km.Real(1.0), b=km.Real(1.0), var=km.Positive(1.0)):
        return km.Model(KNOWN, None, lambda x: Gaussian(x + a + b, var=var))

    fit = km.fit(build, DRAWS)
    relative(fit.params["a"] + fit.params["b"], DRAWS.mean(), 1e-3)
    assert fit.stderr["a"] > 100 and fit.stderr["b"] > 100


def test_the_search_steps_back_from_values_that_break_the_model():
    def build(var=km.Real(50.0)):
        return km.Model(KNOWN, None, lambda x: Gaussian(x + 3, var=var))

    relative(km.fit(build, DRAWS).params["var"], np.mean((DRAWS - 3) ** 2), 1e-3)


@pytest.mark.parametrize(
    "declare",
    [
        lambda: km.Positive(0.0),
        lambda: km.Positive([1.0, -1.0]),
        lambda: km.Real(np.nan),
        lambda: km.Between(2.0, 0, 1),
        lambda: km.Between(0.5, 1, 0),
        lambda: km.Covariance([[1, 2], [2, 1]]),
        lambda: km.Covariance(np.ones((2, 3))),
    ],
)
def test_a_start_outside_its_range_is_refused(declare):
    with pytest.raises(km.ModelError):
        declare()


@pytest.mark.parametrize(
    "build",
    [walk(), lambda: walk(), lambda noise: walk(noise=noise), lambda noise=km.Positive(1.0): noise],
    ids=["a model", "no parameters", "no default", "returns no model"],
)
def test_a_bad_build_is_refused(build):
    with pytest.raises(km.ModelError, match="build"):
        km.fit(build, LEVELS)


@pytest.mark.parametrize("y", [[np.nan] * 5, [1.0, np.inf, 2.0], []], ids=["all missing", "infinity", "empty"])
def test_data_that_cannot_be_fitted_is_refused(y):
    with pytest.raises(km.DataError):
        km.fit(local_level(), y)


@pytest.mark.parametrize("sensor", [lambda x, k: Gaussian(k * x, std=1), lambda x, k: Gaussian(x, std=k)])
def test_a_declaration_used_as_a_number_says_so(sensor):
    def build(k=km.Positive(1.0)):
        return km.Model(Gaussian(0.0, std=1), None, lambda x: sensor(x, k))

    with pytest.raises(km.ModelError, match=r"Positive\(1.0\) only declares a parameter"):
        km.filter(build(), [1.0, 2.0])


def test_an_estimate_is_shown_to_the_digits_of_its_error():
    def build(level=km.Real(1234.0)):
        return km.Model(Gaussian(level, std=0), None, lambda x: Gaussian(x, std=0.03))

    assert "level=1234.568 ± 0.015" in repr(km.fit(build, [1234.568] * 4))
