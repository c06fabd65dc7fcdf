"""Stiff equations, against SciPy's Radau on the equations of the mean, the Jacobian and the covariance."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp
from scipy.linalg import expm, solve_continuous_lyapunov
from test_builtin import DEFAULT_AND_SIGMA, TEXTBOOK, assert_same_cov, predict

import kalmanac as km

G = km.Gaussian


def robertson(x, t=0):
    slow, fast = 0.04 * x[0] - 1e4 * x[1] * x[2], 3e7 * x[1] ** 2
    return np.array([-slow, slow - fast, fast])


def van_der_pol(x, t=0):
    return np.array([x[1], 1000 * (1 - x[0] ** 2) * x[1] - x[0]])


def driven_circuit(x, t):
    """A fast RC that follows a source, and a slow one behind a cubic leak."""
    return np.array([1e6 * (np.sin(t) - x[0]) + x[1], x[0] - x[1] - x[1] ** 3])


def chain(x, t=0):
    return np.array([x[4] - x[0] ** 3, *(10.0 ** (2 * i) * (np.tanh(x[i - 1]) - x[i]) for i in range(1, 4)), -x[3]])


def radau(rate, start, cov, diffusion, dt, atol=1e-12):
    n = len(start)

    def rates(t, z):
        x, P = z[:n], z[n:].reshape(n, n)
        J = np.array([rate(x + 1e-30j * step, t).imag * 1e30 for step in np.eye(n)]).T
        return np.r_[rate(x, t), (J @ P + P @ J.T + diffusion).ravel()]

    end = solve_ivp(rates, (0, dt), np.r_[start, cov.ravel()], "Radau", rtol=1e-7, atol=atol).y[:, -1]
    return end[:n], end[n:].reshape(n, n)


@pytest.mark.parametrize(
    ("rate", "start", "var", "diffusion", "dt"),
    [
        (robertson, [1, 0, 0], [1e-2, 1e-12, 1e-4], [0, 0, 0], 1e5),
        (robertson, [1, 0, 0], [1e-2, 1e-12, 1e-4], [1e-6, 1e-8, 0], 40),
        (van_der_pol, [2, 0], [1e-2, 1e-2], [1e-4, 1], 700),
        (driven_circuit, [1, 1], [1, 1], [1e3, 0.1], 5),
        (chain, [1, 0, 0, 0, 0.5], [1] * 5, [0.1, 0, 1, 0, 0], 2),
    ],
)
def test_the_moments_match_radau(rate, start, var, diffusion, dt):
    mean, cov = radau(rate, start, np.diag(var), np.diag(diffusion), dt, 1e-8 * min(var))
    found, found_cov = predict(km.Continuous(rate, diffusion=diffusion), start, dt, var=var)
    assert_allclose(found, mean, rtol=1e-6)
    assert_same_cov(found_cov, cov, 1e-4)


@pytest.mark.parametrize("dt", [1e5, 1e11])
def test_one_row_may_span_many_orders_of_magnitude(dt):
    wanted = solve_ivp(lambda t, x: robertson(x), (0, dt), [1, 0, 0], "LSODA", rtol=1e-11, atol=1e-24).y[:, -1]
    motion = km.Continuous(robertson, diffusion=0)
    assert_allclose(predict(motion, [1, 0, 0], dt)[0], wanted, rtol=1e-5)
    model = km.Model(G([1, 0, 0], var=0), motion, lambda x: G(x[0], var=1))
    assert_allclose(km.simulate(model, [0, dt], rng=0)[0][-1], wanted, rtol=1e-5)


def test_van_der_pol_keeps_its_period_through_the_jumps():
    wanted = solve_ivp(lambda t, x: van_der_pol(x), (0, 2000), [2, 0], "LSODA", rtol=1e-11, atol=1e-13).y[:, -1]
    motion = km.Continuous(van_der_pol, diffusion=0)
    assert_allclose(predict(motion, [2, 0], 2000)[0], wanted, rtol=1e-6)
    model = km.Model(G([2, 0], var=0), motion, lambda x: G(x[0], var=1))
    assert_allclose(km.simulate(model, [0, 2000], rng=0)[0][-1], wanted, rtol=1e-5)


@pytest.mark.parametrize("switch", [0.013, 0.5, 0.93, 0.999])
def test_a_source_that_switches_on_is_not_stepped_over(switch):
    motion = km.Continuous(lambda x, t: [1e8 * ((t > switch) - x[0]), x[0]], diffusion=0)
    assert_allclose(predict(motion, [0, 0], 1)[0], [1, 1 - switch - 1e-8], atol=1e-7)


def test_a_call_on_numbers_agrees_with_the_filter():
    motion = km.Continuous(van_der_pol, diffusion=[1e-4, 1])
    found, (mean, cov) = motion(np.array([2.0, 0]), dt=20, t=0), predict(motion, [2, 0], 20)
    assert_allclose(found.mean, mean, rtol=1e-8)
    assert_same_cov(found.cov, cov, 1e-6)


def test_paths_have_the_spread_of_both_the_fast_and_the_slow_state():
    A, D = np.array([[-1e8, 1e8], [-0.5, -0.5]]), np.diag([2e8, 1.0])
    motion = km.Continuous(lambda x, t: A @ x + 1e-9 * np.sin(t), diffusion=D)
    model, settled = km.Model(G([0, 0], var=0), motion, lambda x: G(x[0], var=1)), solve_continuous_lyapunov(A, -D)
    wanted = settled - expm(A) @ settled @ expm(A).T
    assert_same_cov(np.cov(km.simulate(model, np.tile([0, 1], (2000, 1)), rng=0)[0][:, 1].T), wanted, 0.1)
    for method in (km.Particles(2000, rng=0), km.Ensemble(2000, rng=0)):
        assert_same_cov(km.filter(model, [np.nan] * 2, [0, 1], method=method).cov[1], wanted, 0.1)


def test_paths_keep_the_drift_that_fast_noise_gives_through_a_bend():
    motion = km.Continuous(lambda x: [-1e3 * x[0], x[0] ** 2], diffusion=[2e3, 0.01])
    model = km.Model(G([0, 0], var=0), motion, lambda x: G(x[0], var=1))
    assert_allclose(km.simulate(model, np.tile([0, 1], (100, 1)), rng=0)[0][:, 1, 1].mean(), 1, atol=0.04)


def test_series_side_by_side_turn_stiff_on_their_own():
    model = km.Model(G([1, 0, 0, 0, 0.5], std=0.1), km.Continuous(chain, diffusion=0.01), lambda x: G(x[0], std=0.1))
    rng = np.random.default_rng(0)
    t, y = rng.choice([0, 1e-6, 0.5], (4, 4)).cumsum(axis=1), rng.normal(1, 0.1, (4, 4))
    together = km.filter(model, y, t, method=TEXTBOOK)
    for s in range(len(t)):
        alone = km.filter(model, y[s], t[s], method=TEXTBOOK)
        assert_allclose(together.mean[s], alone.mean, atol=1e-7)
        assert_allclose(together.cov[s], alone.cov, atol=1e-7)


def test_every_verb_takes_it():
    def build(leak=km.Positive(1.0)):
        motion = km.Continuous(lambda x: [1e7 * (x[1] - x[0]), 1 - leak * x[0] ** 3], diffusion=[0, 1e-3])
        return km.Model(G([0.0, 0], std=0.01), motion, lambda x: G(x[0], std=0.01))

    model, t = build(2.0), np.arange(40) * 0.2
    truth, y = km.simulate(model, t, rng=0)
    for method in DEFAULT_AND_SIGMA:
        path = km.smooth(model, y, t, method=method)
        assert 0.5 < np.mean((path.mean - truth) ** 2 / path.var) < 2
    assert_allclose(km.fit(build, y, t, method=TEXTBOOK).params["leak"], 2, rtol=0.05)
    live = km.Live(model, TEXTBOOK)
    live.update(y[0])
    for reading in y[1:]:
        live.predict(dt=0.2)
        live.update(reading)
    assert_allclose(live.mean, km.filter(model, y, t, method=TEXTBOOK).mean[-1], rtol=1e-7)
