"""Student's t keeps its digits from heavy tails all the way to the Gaussian."""

import math

import numpy as np
import pytest
from scipy import special, stats

import kalmanac as km
from kalmanac.model.student import log_gamma_ratio

close = np.testing.assert_allclose


@pytest.mark.parametrize("df", [0.01, 4, 199.999, 200.001, 1e4, 1e9, 1e15, 1e100])
def test_the_gamma_ratio_follows_the_recurrence_and_scipy(df):
    close(log_gamma_ratio(df, 4, 4), math.log(df / 2) + math.log(df / 2 + 1), rtol=1e-13)
    close(log_gamma_ratio(df, 1, 4), math.log(special.poch(df / 2, 0.5)), rtol=1e-11)


@pytest.mark.parametrize("df", [1e6, 1e9, 1e12, 1e15, 1e200])
def test_it_tends_to_the_gaussian_at_the_rate_of_its_series(df):
    x = np.linspace(-4, 4, 9)
    excess = km.StudentT(0.0, scale=1, df=df).logpdf(x) - stats.norm.logpdf(x)
    close(excess, (x**4 - 2 * x**2 - 1) / (4 * df), rtol=1e-3, atol=1e-13)


@pytest.mark.parametrize("method", [km.Particles(100, rng=0), km.Grid(*[np.linspace(-6, 6, 41)] * 2)])
def test_compiled_code_tends_to_the_gaussian_too(method):
    y = [[0.5, -1], [np.nan, 2]]
    sensors = lambda x: km.StudentT(x, scale=2, df=1e15), lambda x: km.Gaussian(x, std=2)
    close(*(km.filter(km.Model(km.Gaussian([0, 0], std=1), None, h), y, method=method).loglik for h in sensors), 1e-12)


def test_a_scale_that_turns_negative_is_reported():
    model = km.Model(km.Gaussian(0.0, std=1), None, lambda x, scale: km.StudentT(x, scale=scale, df=4))
    with pytest.raises(km.ModelError, match="row 1"):
        km.filter(model, [1.0, 2.0], inputs={"scale": [1, -1]})
