"""A fit for each series, and what a fit says beyond its estimates."""

import pickle

import dask.array as da
import numpy as np
import pytest
from specimens import close, may_be_slow, opaque, walk

import kalmanac as km
from kalmanac import Gaussian

RNG = np.random.default_rng(0)
LEVELS = (RNG.uniform(0.3, 2, (12, 1)) * RNG.normal(size=(12, 80))).cumsum(axis=1) + RNG.normal(size=(12, 80))


def level(drift=km.Positive(1.0), noise=km.Positive(1.0)):
    return walk(np.inf, drift, noise)


def stationary(phi=km.Between(0.5, -1, 1), var=km.Positive(1.0)):
    prior = Gaussian(0.0, var=var / (1 - phi**2))
    return km.Model(prior, lambda x: Gaussian(phi * x, var=var), lambda x: Gaussian(x, var=0.5))


def untraceable(drift=km.Positive(1.0), noise=km.Positive(1.0)):
    return walk(np.inf, opaque(drift), noise)


@may_be_slow
@pytest.mark.parametrize("build", [level, stationary, untraceable])
def test_each_is_the_fit_of_each_series_alone(build):
    each = km.fit(build, LEVELS, each=True)
    assert each.converged.all() and each.cov.shape == (12, 2, 2)
    close(km.filter(each.model, LEVELS).loglik, each.loglik)
    for s in (0, 7):
        alone = km.fit(build, LEVELS[s])
        close([each.loglik[s], each.aic[s]], [alone.loglik, alone.aic], 1e-5)
        for name in alone.params:
            assert abs(each.params[name][s] - alone.params[name]) < 0.01 * alone.stderr[name]
            assert each.stderr[name][s] == pytest.approx(alone.stderr[name], rel=0.02)


def test_every_result_of_the_fitted_models_is_that_of_one():
    fit = pickle.loads(pickle.dumps(km.fit(level, LEVELS, each=True)))
    whole, one = km.smooth(fit.model, LEVELS), km.smooth(fit.model[5], LEVELS[5])
    for read in (
        lambda path: path.std,
        lambda path: path.at([3.5, 90]).mean,
        lambda path: path.forecast([85]).std,
        lambda path: path.innovations.residual[..., 1:],
        lambda path: path.interval()[1],
    ):
        close(read(whole)[5], read(one))
    assert whole.converged.all() and whole.sample(3, rng=0).shape == (12, 3, 80)
    with pytest.raises(km.DataError, match="fitted to 12 series"):
        km.filter(fit.model, LEVELS[:3])
    with pytest.raises(km.ModelError, match="one series"):
        km.Live(fit.model)


def test_each_on_dask():
    lazy = da.from_array(LEVELS[..., None], chunks=(5, -1, -1))
    fit = km.fit(level, lazy, each=True)
    close(fit.loglik, km.fit(level, LEVELS, each=True).loglik, 1e-5)
    close(km.filter(fit.model, lazy).loglik.compute(), fit.loglik)


def test_a_series_with_no_readings_is_named():
    with pytest.raises(km.DataError, match="series 1 has no readings"):
        km.fit(level, [[1.0, 2, 4], [np.nan] * 3], each=True)


def test_the_covariance_of_a_regression_and_its_criterion():
    X = RNG.normal(size=(300, 2)) @ [[1, 0.8], [0, 0.6]]
    y = X @ [2, -1] + RNG.normal(size=300)

    def build(slopes=km.Real(np.zeros(2))):
        return km.Model(Gaussian(0.0, var=0), None, lambda x, row: Gaussian(x + row @ slopes, var=1))

    fit = km.fit(build, y, inputs={"row": X})
    np.testing.assert_allclose(fit.cov, np.linalg.inv(X.T @ X), rtol=1e-4)
    assert fit.aic == 4 - 2 * fit.loglik


def test_the_error_at_a_bound_is_the_distance_that_costs_a_half():
    y = np.tile([1.0, -1.0], 100)
    fit = km.fit(level, y)
    inside = level(fit.params["drift"] + fit.stderr["drift"], fit.params["noise"])
    assert fit.loglik - km.filter(inside, y).loglik == pytest.approx(0.5, abs=0.01)


def test_a_likelihood_with_many_peaks_is_climbed_from_several_starts():
    t = np.arange(40.0)
    y = np.sin(0.9 * t) + 0.1 * RNG.normal(size=40)

    def build(rate=km.Positive(0.7), std=km.Positive(0.3)):
        return km.Model(
            Gaussian(0.0, std=0), lambda x: Gaussian(x + rate, std=0), lambda x: Gaussian(np.sin(x), std=std)
        )

    assert km.fit(build, y).params["rate"] == pytest.approx(0.9, abs=0.005)


def test_heavy_tails_and_a_gate_give_the_noise_of_the_good_readings():
    y = RNG.normal(0, 0.3, 1500).cumsum() + RNG.normal(size=1500)
    y[::50] += 30

    def tailed(drift=km.Positive(1.0), scale=km.Positive(3.0), df=km.Positive(8.0)):
        prior, motion = Gaussian(0.0, std=np.inf), km.RandomWalk(diffusion=drift)
        return km.Model(prior, motion, lambda x: km.StudentT(x, scale=scale, df=df))

    heavy, gated = km.fit(tailed, y[1:]), km.fit(level, y[1:], gate=0.999)
    assert heavy.converged and 1.5 < heavy.params["df"] < 4 and 0.6 < heavy.params["scale"] < 1
    assert 0.8 < gated.params["noise"] < 1.3
    assert 0.05 < heavy.params["drift"] < 0.14 and 0.05 < gated.params["drift"] < 0.14


def test_hundreds_of_parameters():
    n, m = 3, 30
    H = RNG.normal(size=(m, n))
    truth = km.Model(Gaussian(np.zeros(n), std=2), km.Linear(np.diag([0.9, 0.5, -0.4]), var=1), km.Linear(H, var=0.5))
    y = km.simulate(truth, np.arange(300), rng=0)[1]

    def build(phi=km.Real([0.6, 0.3, -0.1]), loads=km.Real(0.5 * H + 0.2), noise=km.Positive(np.full(m, 1e3))):
        return km.Model(truth.prior, km.Linear(np.diag(phi), var=1), km.Linear(loads, var=noise))

    fit = km.fit(build, y)
    assert fit.converged and 35 < fit.loglik - km.filter(truth, y).loglik < 90  # half a chi-square with 123 degrees
    assert (abs(fit.params["noise"] - 0.5) < 4.5 * fit.stderr["noise"]).all()
