"""Laplace's method, against the same worked densely and against a grid."""

import numpy as np
import pytest
from scipy import optimize, special, stats

import kalmanac as km

G = km.Gaussian
sigmoid = lambda x: 1 / (1 + np.exp(-x))


class NegativeBinomial(km.Distribution):
    def __init__(self, mean):
        super().__init__(mean)
        self.mean = mean

    def log_density(self, x):
        return np.log(x[0] + 1) + x[0] * np.log(self.mean / (self.mean + 2)) + 2 * np.log(2 / (self.mean + 2))


# A sensor, a sampler, and the log density with its slope and curvature.
CASES = {
    "poisson": (
        lambda x: km.Poisson(np.exp(x)),
        lambda rng, x: rng.poisson(np.exp(x)),
        lambda y, x: (stats.poisson.logpmf(y, np.exp(x)), y - np.exp(x), np.exp(x)),
    ),
    "binomial": (
        lambda x: km.Binomial(5, sigmoid(x)),
        lambda rng, x: rng.binomial(5, sigmoid(x)),
        lambda y, x: (stats.binom.logpmf(y, 5, p := special.expit(x)), y - 5 * p, 5 * p * (1 - p)),
    ),
    "spread": (
        lambda x: G(0.0, std=np.exp(x)),
        lambda rng, x: rng.normal(0, np.exp(x)),
        lambda y, x: (stats.norm.logpdf(y, 0, np.exp(x)), (z := y**2 * np.exp(-2 * x)) - 1, 2 * z),
    ),
    "own": (
        lambda x: NegativeBinomial(np.exp(x)),
        lambda rng, x: rng.negative_binomial(2, 2 / (2 + np.exp(x))),
        lambda y, x: (
            stats.nbinom.logpmf(y, 2, p := 2 / (2 + np.exp(x))),
            y - (y + 2) * (1 - p),
            (y + 2) * p * (1 - p),
        ),
    ),
}


def walk(sensor, drift=0.02, std=1.0):
    return km.Model(G(0.0, std=std), km.RandomWalk(diffusion=drift), sensor)


def readings(case, rows=80, level=0.5):
    rng = np.random.default_rng(1)
    return CASES[case][1](rng, level + rng.normal(0, 0.02**0.5, rows).cumsum()).astype(float)


def dense(case, y, x, drift=0.02, std=1.0):
    """The mode, its standard deviations and the log-likelihood, by Newton's method from x."""
    steps = np.diff(np.eye(len(y)), axis=0)
    prior = steps.T @ steps / drift
    prior[0, 0] += std**-2
    for _ in range(12):
        logs, scores, curvatures = (np.where(np.isnan(y), 0, part) for part in CASES[case][2](y, x))
        x = x + np.linalg.solve(hessian := prior + np.diag(curvatures), scores - prior @ x)
    volume = np.linalg.slogdet(hessian)[1] + (len(y) - 1) * np.log(drift) + 2 * np.log(std)
    return x, np.sqrt(np.linalg.inv(hessian).diagonal()), logs.sum() - (x @ prior @ x + volume) / 2


@pytest.mark.parametrize("case", CASES)
def test_the_smoother_is_laplaces_method(case):
    y = readings(case)
    y[20:25] = np.nan
    path = km.smooth(walk(CASES[case][0]), y)
    mode, stds, loglik = dense(case, y, path.mean)
    np.testing.assert_allclose([path.mean, path.std], [mode, stds], atol=1e-3)
    assert path.converged and abs(path.loglik - loglik) < 0.5


@pytest.mark.parametrize("case", ["poisson", "spread"])
def test_the_filter_is_close_to_a_grid_and_live_agrees(case):
    model, y = walk(CASES[case][0]), readings(case)
    path, exact = km.filter(model, y), km.filter(model, y, method=km.Grid(np.linspace(-6, 6, 600)))
    assert np.mean(abs(path.mean - exact.mean) / exact.std) < 0.35 and abs(np.mean(path.std / exact.std) - 1) < 0.1
    live = km.Live(model)
    for t, count in enumerate(y):
        live.update(count, t=t)
    np.testing.assert_allclose(live.belief.mean, path.mean[-1], atol=1e-6)


class Cauchy(km.Distribution):
    def __init__(self, middle):
        super().__init__(middle)
        self.middle = np.atleast_1d(middle)

    def log_density(self, x):
        return -np.sum(np.log(np.pi * (1 + (x - self.middle) ** 2)))


class Cusp(Cauchy):
    def log_density(self, x):
        return -np.sum(np.sqrt((x - self.middle) ** 2 + 1e-4) + np.log(2))


@pytest.mark.parametrize(
    ("density", "law", "size"), [(Cauchy, "cauchy", 1), (Cusp, "laplace", 1), (Cusp, "laplace", 2)]
)
def test_a_sharp_density_claims_no_more_than_it_knows(density, law, size):
    rng = np.random.default_rng(0)
    truth = rng.normal(size=2000).cumsum()
    y = truth[:, None] + getattr(stats, law).rvs(size=(2000, size), random_state=rng)
    for verb in (km.filter, km.smooth):
        path = verb(walk(lambda x: density(x * np.ones(size)), drift=1.0, std=np.inf), y)
        assert 0.9 < np.mean(abs(path.mean - truth) < 1.96 * path.std) < 0.99


def test_fit_maximises_laplaces_likelihood():
    y = readings("poisson")
    fit = km.fit(lambda drift=km.Positive(1.0): walk(CASES["poisson"][0], drift), y)
    best = optimize.minimize_scalar(lambda q: -dense("poisson", y, np.log(y + 1), q)[2], bounds=(1e-3, 0.3))
    assert fit.converged and fit.params["drift"] == pytest.approx(best.x, rel=0.01)


@pytest.mark.parametrize(
    "y", [readings("poisson", level=15), readings("poisson", level=22), np.r_[np.zeros(150), 1, 0, 0, 2, np.zeros(99)]]
)
def test_an_unknown_start_with_vast_counts_or_none(y):
    model = walk(CASES["poisson"][0], std=np.inf)
    path, filtered = km.smooth(model, y), km.filter(model, y)
    mode, stds, _ = dense("poisson", y, path.mean, std=1e6)
    assert path.converged and np.all(abs(path.mean - mode) < 0.01 * stds)
    np.testing.assert_allclose(path.std, stds, rtol=0.01)
    assert abs(filtered.mean[-1] - mode[-1]) < stds[-1] and 0.7 < filtered.std[-1] / stds[-1] < 1.4


def test_nothing_but_zeros_leaves_the_rate_small_and_vague():
    for verb in (km.filter, km.smooth):
        last = verb(walk(CASES["poisson"][0], std=np.inf), np.zeros(40))[-1]
        assert last.mean < -5 and last.mean + 2 * last.std > np.log(1 / 40)


def test_a_vector_of_counts_with_gaps_is_a_regression():
    rng = np.random.default_rng(0)
    loadings = rng.normal(size=(4, 2))
    y = rng.poisson(np.exp(loadings @ [0.5, -1]), (30, 4)).astype(float)
    y[rng.random(y.shape) < 0.3] = np.nan
    model = km.Model(G([0, 0], std=np.inf), None, lambda x: km.Poisson(np.exp(loadings @ x)))
    last = km.smooth(model, y)[-1]
    rates = np.exp(loadings @ last.mean) * ~np.isnan(y)
    np.testing.assert_allclose(np.nansum(y - rates, axis=0) @ loadings, 0, atol=1e-3)
    np.testing.assert_allclose(np.linalg.inv(last.cov), loadings.T * rates.sum(axis=0) @ loadings, rtol=1e-4)


def test_a_middle_and_a_spread_are_both_learnt():
    y = np.random.default_rng(0).normal(3, 0.2, 200)
    last = km.smooth(km.Model(G([0, 0], std=5), None, lambda x: G(x[0], std=np.exp(x[1]))), y)[-1]
    np.testing.assert_allclose(last.mean, [y.mean(), np.log(y.std())], atol=2e-3)
    np.testing.assert_allclose(last.std, [y.std() / 200**0.5, 400**-0.5], rtol=0.01)


def test_a_wandering_middle_does_not_swallow_its_spread():
    def motion(x):
        return G([x[0], 0.98 * x[1]], std=[0.2, 0.15])

    model = km.Model(G([0, 0], std=[5, 0.75]), motion, lambda x: G(x[0], std=np.exp(x[1])))
    states, y = km.simulate(model, np.arange(3000.0), rng=0)
    for verb in (km.filter, km.smooth):
        path = verb(model, y)
        assert np.all(np.mean(abs(path.mean - states) < 1.96 * path.std, axis=0) > 0.9) and path.std[:, 1].mean() < 0.4


def test_a_uniform_sensor_is_refused():
    with pytest.raises(km.ModelError, match=r"smooth.*Particles"):
        km.filter(walk(lambda x: km.Uniform(x - 1, x + 1)), [1, 2])


def test_noise_that_grows_with_speed_leaves_a_sensor_gaussian():
    motion = lambda x, dt: G([x[0] + dt * x[1], x[1]], std=0.1)
    model = km.Model(G([0, 1], std=1), motion, lambda x: G(x[0], std=1 + 0.05 * abs(x[1])))
    y = np.arange(20.0) + np.random.default_rng(0).normal(size=20)
    np.testing.assert_allclose(km.filter(model, y).mean, km.filter(model, y, method=km.Extended(iterations=1)).mean)


def test_the_textbook_filter_ignores_a_spread():
    path = km.filter(walk(CASES["spread"][0]), readings("spread"), method=km.Extended(iterations=1))
    assert not path.mean.any()


def test_many_series_agree_with_each_alone():
    model, y = walk(CASES["poisson"][0]), np.random.default_rng(0).poisson(30, (5, 40))
    for verb in (km.filter, km.smooth):
        np.testing.assert_allclose(verb(model, y).mean[3], verb(model, y[3]).mean, atol=1e-4)


def test_named_sensors_keep_their_own_numbers_beside_a_gated_one():
    def counter(exposure):
        return lambda x: km.Poisson(exposure * np.exp(x))

    y = {"a": [4.0, 7, 5], "b": [11.0, 9, 15], "direct": [0.9, 40, 1.1]}
    sensors = {"a": counter(2.0), "b": counter(5.0), "direct": lambda x: G(x, std=0.5)}
    model = km.Model(G(0.0, std=10), None, sensors)
    mode = optimize.brentq(lambda x: 51 - 21 * np.exp(x) + (2 - 2 * x) / 0.25 - x / 100, -5, 5)
    last = km.smooth(model, y, gate={"direct": 0.999})[-1]
    np.testing.assert_allclose([last.mean, last.std], [mode, (21 * np.exp(mode) + 8.01) ** -0.5], rtol=1e-3)


def test_counts_that_run_as_python():
    y = readings("poisson", 20)
    with pytest.warns(km.SlowModelWarning):
        slow = km.smooth(walk(lambda x: km.Poisson(np.exp(float(str(float(x)))))), y)
    fast = km.smooth(walk(CASES["poisson"][0]), y)
    np.testing.assert_allclose([slow.mean, slow.std], [fast.mean, fast.std], atol=1e-3)


def test_a_gate_is_refused():
    with pytest.raises(km.ModelError, match="gate cannot judge"):
        km.filter(walk(CASES["poisson"][0]), [1, 2], gate=0.99)
