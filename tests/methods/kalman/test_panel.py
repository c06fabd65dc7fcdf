"""Many independent readings of a few states, against the same as two sensors that are each too small for a panel."""

import numpy as np
import pytest

import kalmanac as km

M, N = 53, 3
rng = np.random.default_rng(0)
H, R = rng.normal(size=(M, N)), rng.uniform(0.5, 2, M)
MOTION = km.Linear(0.9 * np.linalg.qr(rng.normal(size=(N, N)))[0], var=1)
HALVES = {"late": slice(30, M), "early": slice(0, 30)}


def readings(variances):
    rng = np.random.default_rng(1)
    y = rng.normal(size=(25, N)) @ H.T + np.sqrt(variances) * rng.normal(size=(25, M))
    y[rng.random(y.shape) < 0.2] = np.nan
    y[0, :-1] = y[7] = y[9, 2:] = np.nan
    return y


def pair(prior, variances, sensor=lambda H, r: km.Linear(H, var=r)):
    halves = {name: km.Linear(H[part], var=variances[part]) for name, part in HALVES.items()}
    return km.Model(prior, MOTION, sensor(H, variances)), km.Model(prior, MOTION, halves)


def halved(y):
    return {name: y[..., part] for name, part in HALVES.items()}


@pytest.mark.parametrize(
    ("std", "first"), [(3.0, 1.0), (np.inf, 1.0), (3.0, 0.0), (3.0, 1e-18)], ids=["plain", "unknown", "exact", "stiff"]
)
def test_a_panel_is_its_readings(std, first):
    variances = np.r_[R[:40], first, R[41:]]
    y, (whole, halves) = readings(variances), pair(km.Gaussian(np.zeros(N), std=std), variances)
    for verb in (km.smooth, km.filter):
        found, wanted = verb(whole, y), verb(halves, halved(y))
        np.testing.assert_allclose(found.mean[1:], wanted.mean[1:], atol=1e-10)
        np.testing.assert_allclose(found.cov[1:], wanted.cov[1:], atol=1e-10)
        assert found.loglik == pytest.approx(wanted.loglik, abs=1e-8)


def test_live_takes_a_panel_that_is_a_function():
    sensor = lambda H, r: lambda x: km.Gaussian(H @ x + 1, var=r)
    y, (whole, halves) = readings(R), pair(km.Gaussian(np.zeros(N), std=3), R, sensor)
    live, wanted = km.Live(whole), km.filter(halves, halved(y))
    for t, row in enumerate(y):
        live.update(row + 1, t=t)
    np.testing.assert_allclose(live.belief.mean, wanted.mean[-1], atol=1e-10)
    np.testing.assert_allclose(km.filter(whole, y + 1).mean, wanted.mean, atol=1e-10)


def test_the_slopes_of_a_panels_likelihood():
    def build(noise=km.Positive(1.0), scale=km.Positive(1.0)):
        return km.Model(km.Gaussian(np.zeros(N), std=3), MOTION, lambda x: km.Gaussian(scale * (H @ x), var=noise * R))

    y = readings(R)
    value, slopes = km.Likelihood(build, y).value_and_grad(noise=1.3, scale=0.8)
    at = lambda noise, scale: km.filter(build(noise, scale), y).loglik
    wanted = np.array([at(1.3 + 1e-5, 0.8) - at(1.3 - 1e-5, 0.8), at(1.3, 0.8 + 1e-5) - at(1.3, 0.8 - 1e-5)]) / 2e-5
    np.testing.assert_allclose([value, slopes["noise"], slopes["scale"]], [at(1.3, 0.8), *wanted], rtol=1e-6)
