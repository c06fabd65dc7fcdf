import numpy as np
import pytest
from scipy import stats

import kalmanac as km

PAIRS = [(km.Poisson(rate), stats.poisson(rate)) for rate in (0.05, 9.9, 10.0, 300.0, 3e6)] + [
    (km.Binomial(n, p), stats.binom(n, p)) for n, p in ((1, 0.3), (19, 0.5), (21, 0.5), (400, 0.9), (10**6, 1e-6))
]
SENSORS = [lambda x: km.Poisson(np.exp(x)), lambda x: km.Binomial(60, 1 / (1 + np.exp(3 - x)))]
METHODS = [
    km.Extended(),
    km.Extended(iterations=1),
    km.Unscented(),
    km.Particles(2000, rng=0),
    km.Ensemble(500, rng=0),
    km.Grid(np.linspace(0, 6, 300)),
]


def walk(sensor):
    return km.Model(km.Gaussian(3.0, std=0.2), km.RandomWalk(diffusion=0.003), sensor)


@pytest.mark.parametrize(("ours", "theirs"), PAIRS)
def test_masses_and_draws_are_scipys(ours, theirs):
    counts = np.r_[0, theirs.ppf(np.linspace(0.001, 0.999, 30)), -1, 0.5]
    np.testing.assert_allclose(ours.logpdf(counts), theirs.logpmf(counts), rtol=1e-8, atol=1e-7)
    draws = ours.sample(20_000, rng=0)
    assert abs((draws[:, None] <= counts).mean(axis=0) - theirs.cdf(counts)).max() < 0.012


def test_certain_counts():
    assert km.Poisson(0.0).pdf([0, 1]).tolist() == [1, 0] and km.Binomial(3, 1.0).pdf([2, 3, 4]).tolist() == [0, 1, 0]
    assert km.Binomial([0, 3], 1.0).sample(rng=0).tolist() == [0, 3]


def test_a_missing_component_is_left_out():
    assert km.Poisson([1.0, 2.0]).logpdf([np.nan, 3]) == pytest.approx(stats.poisson.logpmf(3, 2))


@pytest.mark.parametrize("make", [lambda: km.Poisson(-1), lambda: km.Binomial(2.5, 0.5), lambda: km.Binomial(2, 1.5)])
def test_bad_parameters_are_refused(make):
    with pytest.raises(km.ModelError, match="it is"):
        make()


@pytest.mark.parametrize("sensor", SENSORS)
@pytest.mark.parametrize("method", METHODS)
def test_every_method_takes_counts(sensor, method):
    model = walk(sensor)
    y = np.array(km.simulate(model, np.arange(30.0), rng=0)[1])
    y[5] = np.nan
    path, exact = km.filter(model, y, method=method), km.filter(model, y, method=METHODS[-1])
    assert abs((path.mean - exact.mean) / exact.std).max() < 0.5 and abs(path.std / exact.std - 1).max() < 0.2


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("count", [-1, 2.5])
def test_what_is_no_count_is_refused(method, count):
    with pytest.raises(km.DataError, match=r"at row 1.*reads counts"):
        km.filter(walk(SENSORS[0]), [20, count], method=method)


def test_an_impossible_count_is_named():
    with pytest.raises(km.ModelError, match="more than its trials"):
        km.filter(walk(SENSORS[1]), [20, 61])
    with pytest.raises(km.ModelError, match="not whole"):
        km.Live(walk(SENSORS[0])).update(2.5, t=0)
