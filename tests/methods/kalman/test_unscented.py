"""Sigma points and iterations, against the textbook filters."""

import numpy as np
import oracle
import pytest
from scipy.optimize import least_squares
from specimens import both_tiers, both_verbs, close, may_be_slow, may_not_fit, opaque, same_moments, same_path, use_tier
from test_hard_cases import assert_within_a_thousandth_of_a_sigma, each_case, problem

import kalmanac as km
from kalmanac import Gaussian

X0, P0 = np.array([1.0, 0.3]), np.array([[0.2, 0.05], [0.05, 0.1]])
Q, R = np.array([[0.02, 0.01], [0.01, 0.03]]), np.array([[0.1, 0.03], [0.03, 0.05]])
METHODS = pytest.mark.parametrize("method", [km.Unscented(), km.Extended(iterations=4)], ids=["sigma", "iterated"])


def swing(x):
    return np.array([x[0] + 0.2 * x[1], x[1] - 0.4 * np.sin(x[0])])


def see(x):
    return np.array([np.sin(x[0]) + x[1], np.exp(0.3 * x[1]) + 0.2 * x[0] ** 2])


def pendulum(through=lambda x: x, prior=None, scale=1.0):
    motion, sensor = lambda x: Gaussian(swing(through(x)), cov=scale * Q), lambda x: Gaussian(see(through(x)), cov=R)
    return km.Model(prior or Gaussian(X0, cov=P0), motion, sensor)


def hidden(x):
    return np.array([opaque(part) for part in x])


def readings(rows=12, seed=0):
    y = km.simulate(pendulum(), np.arange(rows), rng=seed)[1]
    y[2], y[4, 0], y[7, 1] = np.nan, np.nan, np.nan
    return y


def transform(f, x, P, method):
    """Van der Merwe's scaled sigma points, along the upper triangular root."""
    n, root = len(x), np.linalg.cholesky(P[::-1, ::-1])[::-1, ::-1]
    reach = method.alpha**2 * (n + method.kappa)
    steps = np.sqrt(reach) * np.r_[np.zeros((1, n)), root.T, -root.T]
    weights, images = np.r_[1 - n / reach, np.full(2 * n, 0.5 / reach)], np.array([f(x + step) for step in steps])
    mean = weights @ images
    weights[0] += 1 - method.alpha**2 + method.beta
    return mean, (weights * (images - mean).T) @ (images - mean), (weights * steps.T) @ (images - mean)


def textbook_unscented(y, method):
    x, P, loglik, after, links, surprises = X0, P0, 0.0, [], [], []
    for k, row in enumerate(y):
        if k:
            x, P, cross = transform(swing, x, P, method)
            links.append((x, P := P + Q, cross))
        expected, S, cross = transform(see, x, P, method)
        surprises.append((expected, S + R))
        if (seen := ~np.isnan(row)).any():
            S, residual = (S + R)[np.ix_(seen, seen)], (row - expected)[seen]
            gain = cross[:, seen] @ np.linalg.inv(S)
            loglik -= (residual @ np.linalg.solve(S, residual) + np.linalg.slogdet(2 * np.pi * S)[1]) / 2
            x, P = x + gain @ residual, P - gain @ S @ gain.T
        after.append((x, P))
    back = [after[-1]]
    for (x, P), (ahead, spread, cross) in zip(after[-2::-1], links[::-1], strict=True):
        gain = cross @ np.linalg.inv(spread)
        back.append((x + gain @ (back[-1][0] - ahead), P + gain @ (back[-1][1] - spread) @ gain.T))
    return [oracle.Moments(*map(np.array, zip(*rows, strict=True)), loglik) for rows in (after, back[::-1], surprises)]


@both_tiers
@pytest.mark.parametrize("settings", [(1, 0, 0), (0.5, 2, 0), (1, 0, 1), (1, 2, -1), (1e-2, 2, 0)], ids=str)
def test_it_is_the_textbook_unscented_filter_and_smoother(settings, tier, monkeypatch):
    use_tier(monkeypatch, tier)
    method, y = km.Unscented(*settings, iterations=1), readings()
    filtered, smoothed, _ = textbook_unscented(y, method)
    same_path(km.filter(pendulum(), y, method=method), filtered, 1e-8)
    same_path(km.smooth(pendulum(), y, method=method), smoothed, 1e-8)


def test_innovations_forecasts_and_samples_use_the_sigma_points():
    method, y = km.Unscented(iterations=1), np.r_[readings(), np.full((2, 2), np.nan)]
    filtered, smoothed, expected = textbook_unscented(y, method)
    path = km.filter(pendulum(), y[:12], method=method)
    close(path.innovations.expected, expected.mean[:12])
    close(path.innovations.cov, expected.cov[:12])
    close(path.at([12, 13]).cov, filtered.cov[12:])
    close(path.forecast([12, 13]).mean, expected.mean[12:])
    close(path.forecast([12, 13]).cov, expected.cov[12:])
    paths = path.sample(20_000, rng=0)
    close(paths.mean(axis=0), smoothed.mean[:12], 0.01)
    close(paths.var(axis=0), smoothed.cov[:12, [0, 1], [0, 1]], 0.005)


@each_case
def test_hard_cases(case):
    (model, y, inputs), truth = problem(case), case["truth"]
    for verb, mean, cov in [(km.filter, "xf", "Pf"), (km.smooth, "xs", "Ps")]:
        path = verb(model, y, inputs=inputs, method=km.Unscented())
        assert_within_a_thousandth_of_a_sigma(path.mean, path.cov, truth[mean], truth[cov])
        assert path.loglik == pytest.approx(truth["loglik"], abs=0.01)


@both_tiers
@pytest.mark.parametrize("iterations", [2, 5])
def test_iterations_are_the_textbook_iterated_filter(iterations, tier, monkeypatch):
    use_tier(monkeypatch, tier)
    y, x, P = readings(), X0, P0
    path = km.filter(pendulum(), y, method=km.Extended(iterations=iterations))
    for k, row in enumerate(y):
        if k:
            F = oracle.jacobian(swing, x)
            x, P = swing(x), F @ P @ F.T + Q
        seen, guess = ~np.isnan(row), x
        for _ in range(iterations):
            H = oracle.jacobian(see, guess)[seen]
            gain = P @ H.T @ np.linalg.inv(H @ P @ H.T + R[np.ix_(seen, seen)])
            guess = x + gain @ ((row - see(guess))[seen] - H @ (x - guess))
        x, P = guess, P - gain @ H @ P
        close(np.c_[path.mean[k], path.cov[k]], np.c_[x, P], 1e-8)


def test_iterations_reach_the_most_probable_state():
    polar = lambda p: np.array([np.hypot(*p), np.arctan2(p[1], p[0])])
    start, reading = np.array([3.0, 1.0]), np.array([5.0, 1.2])
    model = km.Model(Gaussian(start, std=2), None, lambda p: Gaussian(polar(p), std=0.01))
    best = least_squares(lambda p: np.r_[(p - start) / 2, (polar(p) - reading) / 0.01], start, xtol=1e-14).x
    close(km.filter(model, [reading], method=km.Extended(iterations=20)).mean[0], best, 1e-7)


@METHODS
@both_verbs
def test_many_series_are_each_alone(verb, method):
    y = np.array([readings(seed=seed) for seed in range(5)])
    y[1, 5], y[3, 0, 1] = np.nan, np.nan
    paths = verb(pendulum(), y, method=method)
    for s, one in enumerate(y):
        same_moments(paths, verb(pendulum(), one, method=method), rows=s)


def test_series_that_stay_in_their_lanes_keep_their_own_slopes():
    """The default may stop for the solver, and then takes each series alone."""
    y, method = np.array([readings(seed=seed) + 0.1 * seed for seed in range(5)]), km.Unscented(iterations=1)
    paths = km.filter(pendulum(), y, method=method)
    for s, one in enumerate(y):
        same_moments(paths, km.filter(pendulum(), one, method=method), rows=s)


@METHODS
def test_live_is_the_filter(method):
    live, y = km.Live(pendulum(), method), readings()
    for k, row in enumerate(y):
        live.update(row, t=float(k))
    path = km.filter(pendulum(), y, method=method)
    same_moments(path, live.belief, rows=-1)
    close(live.loglik, path.loglik)


@may_be_slow
@METHODS
@both_tiers
def test_untraceable_functions_give_the_same(method, tier, monkeypatch):
    use_tier(monkeypatch, tier)
    same_path(
        km.smooth(pendulum(hidden), readings(), method=method), km.smooth(pendulum(), readings(), method=method), 1e-6
    )


@may_be_slow
@METHODS
@both_tiers
def test_an_unknown_start_of_a_linear_model_in_disguise_is_exact(method, tier, monkeypatch):
    use_tier(monkeypatch, tier)
    F, H, y = np.array([[1, 0.5], [0, 1]]), np.array([[1.0, 0]]), np.random.default_rng(0).normal(size=(8, 1))
    motion, sensor = lambda x: Gaussian(F @ hidden(x), cov=Q), lambda x: Gaussian(H @ hidden(x), var=1)
    path = km.smooth(km.Model(Gaussian(X0, std=np.inf), motion, sensor), y, method=method)
    same_path(path, oracle.smoothed(oracle.System(X0, np.diag([np.inf] * 2), F, Q, H, np.eye(1), y)), 1e-6)


@may_not_fit
@both_verbs
def test_a_singular_prior_and_no_noise_never_give_a_negative_variance(verb):
    model = pendulum(prior=Gaussian(X0, cov=np.ones((2, 2))), scale=0.0)
    path = verb(model, readings(500), method=km.Unscented(alpha=1e-3, beta=2))
    assert np.isfinite(path.mean).all() and np.linalg.eigvalsh(path.cov).min() > -1e-12


@METHODS
def test_fit_finds_the_peak_of_that_method(method):
    y = readings(300)
    fit = km.fit(lambda scale=km.Positive(5.0): pendulum(scale=scale), y, method=method)
    near = [km.filter(pendulum(scale=fit.params["scale"] * x), y, method=method).loglik for x in (0.99, 1, 1.01)]
    assert fit.converged and np.argmax(near) == 1 and fit.loglik == pytest.approx(near[1])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: km.Unscented(alpha=0), "positive alpha"),
        (lambda: km.Unscented(beta=np.nan), "finite"),
        (lambda: km.Unscented(alpha="1"), "alpha"),
        (lambda: km.Unscented(kappa=-2), "above -2"),
        (lambda: km.Unscented(kappa=-1), "raise beta to 0.5"),
        (lambda: km.Extended(iterations=0), "whole number"),
    ],
)
def test_bad_settings(make, message):
    with pytest.raises(km.ModelError, match=message):
        km.filter(pendulum(), readings(), method=make())
