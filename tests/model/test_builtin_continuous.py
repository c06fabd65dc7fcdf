"""`Continuous`, against closed forms and SciPy's integrator."""

import math
from typing import NamedTuple

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import expm, solve_continuous_lyapunov
from scipy.special import j0
from specimens import same_path, use_tier
from test_builtin import DEFAULT_AND_SIGMA, METHODS, TEXTBOOK, assert_same_cov, moments, predict

import kalmanac as km

G = km.Gaussian
PENDULUM = km.Continuous(lambda s: [s[1], -math.sin(s[0])], diffusion=[0, 0.01])


def pendulum(start, dt):
    rate, slopes = lambda s, t: [s[1], -np.sin(s[0])], lambda s, t: [[0, 1], [-np.cos(s[0]), 0]]
    return moments(rate, slopes, lambda s: np.diag([0, 0.01]), start, dt)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("dt", [0.01, 1, 40, 1e5])
def test_a_linear_equation_is_exact(dt, method):
    A, D, push = np.array([[0, 1], [-9, -0.2]]), np.diag([0, 0.5]), np.array([0, 2.0])
    F, settled, rest = expm(A * dt), solve_continuous_lyapunov(A, -D), -np.linalg.solve(A, push)
    motion = km.Continuous(lambda x, force: A @ x + np.array([0, force]), diffusion=D)
    mean, cov = predict(motion, [1, 2], dt, var=0.3, method=method, force=2)
    assert_allclose(mean, rest + F @ ([1, 2] - rest), atol=1e-11)
    assert_same_cov(cov, 0.3 * F @ F.T + settled - F @ settled @ F.T, 1e-11)


@pytest.mark.parametrize("dt", [1e-6, 1, 1e9])
def test_a_chain_of_integrators_is_constant_acceleration(dt):
    mean, cov = predict(km.Continuous(lambda x: [x[1], x[2], 0], diffusion=[0, 0, 2]), [1, 2, 3], dt)
    wanted = km.ConstantAcceleration(diffusion=2)(np.array([1.0, 2, 3]), dt)
    assert_allclose(mean, wanted.mean, rtol=1e-13)
    assert_allclose(cov, wanted.cov, rtol=1e-12)


@pytest.mark.parametrize("start", [[1, 0], [0, 0]])
@pytest.mark.parametrize(("dt", "tolerance"), [(1e-4, 1e-9), (1, 1e-9), (6, 1e-8), (100, 1e-7)])
def test_a_pendulum_matches_scipy(start, dt, tolerance):
    mean, F, Q = pendulum(start, dt)
    found, cov = predict(PENDULUM, start, dt, var=1e-3, method=km.Extended())
    assert_allclose(found, mean, atol=tolerance / 10)
    assert_same_cov(cov, 1e-3 * F @ F.T + Q, tolerance)
    assert_same_cov(predict(PENDULUM, start, dt)[1], Q, tolerance)


def test_a_call_on_numbers_is_as_accurate():
    (mean, _, Q), found = pendulum([1, 0], 20), PENDULUM(np.array([1.0, 0]), dt=20)
    assert_allclose(found.mean, mean, atol=1e-8)
    assert_same_cov(found.cov, Q, 1e-8)
    assert_allclose(PENDULUM(np.array([1.0, 0]), dt=0).mean, [1, 0])


def test_traced_whole_it_takes_fixed_steps_and_checks_them():
    wrapped = lambda s, dt: PENDULUM(s, dt)
    (mean, _, Q), (found, cov) = pendulum([1, 0], 3), predict(wrapped, [1, 0], 3)
    assert_allclose(found, mean, atol=1e-6)
    assert_same_cov(cov, Q, 1e-5)
    assert_allclose(predict(wrapped, [1, 0], 5)[0], pendulum([1, 0], 5)[0], atol=1e-3)
    with pytest.raises(km.ModelError, match="row 1"):
        predict(wrapped, [1, 0], 100)
    decay = km.Continuous(lambda x: 1 - x, diffusion=2)
    assert_allclose(predict(lambda x, dt: decay(x, dt), 3.0, 1e4)[1], 1, rtol=1e-12)


@pytest.mark.parametrize(("rate", "dt"), [(lambda x: 2 + np.sin(x), 1e12), (lambda x: x * x, 2)])
def test_too_many_substeps_or_a_blow_up_is_refused_with_the_remedy(rate, dt):
    model = km.Model(G(1.0, var=0), km.Continuous(rate, diffusion=1), lambda x: G(x, var=1))
    for verb in (lambda t: km.filter(model, [np.nan] * 2, t), lambda t: km.simulate(model, t, rng=0)):
        with pytest.raises(km.ModelError, match=r"Continuous.*row 1.*1,000,000 substeps"):
            verb([0, dt])


def test_a_function_of_ones_own_may_offer_a_remedy():
    def root(x):
        return G(np.sqrt(x), var=1)

    root.remedy = "Keep the level positive"
    with pytest.raises(km.ModelError, match=r"non-finite.*\. Keep the level positive$"):
        km.filter(km.Model(G(-1.0, var=1), None, root), [1.0])


def test_substeps_grow_as_a_decay_slows():
    assert_allclose(predict(km.Continuous(lambda x: -x * x, diffusion=0), 1.0, 1e12)[0], 1 / (1 + 1e12), rtol=1e-8)


def test_slopes_that_vary_in_time_are_followed_while_the_mean_rests():
    _, cov = predict(km.Continuous(lambda x, t: np.sin(t) * x, diffusion=0), 0.0, 50, var=1)
    assert_allclose(cov, np.exp(2 - 2 * np.cos(50)), rtol=1e-8)


def test_dry_friction_stops_a_slide():
    mean, _ = predict(km.Continuous(lambda s: [s[1], -np.sign(s[1])], diffusion=[0, 0.01]), [0, 1], 3)
    assert_allclose(mean, [0.5, 0], atol=2e-3)


@pytest.mark.parametrize("n", [4, 9])
def test_a_ring_of_states_matches_scipy_under_each_method(n):
    rate = lambda x, t=0: (np.roll(x, -1) - np.roll(x, 2)) * np.roll(x, 1) - x + 2
    slopes = lambda x, t: np.array([rate(x + 1e-30j * step).imag * 1e30 for step in np.eye(n)]).T
    start, D = np.cos(np.arange(n)), 1e-9 * (np.eye(n) + 0.5)
    mean, F, Q = moments(rate, slopes, lambda _: D * 1e9, start, 3)
    for method, tolerance in zip(METHODS, (1e-8, 1e-5), strict=True):
        found, cov = predict(km.Continuous(lambda x: rate(x), diffusion=D), start, 3, var=1e-9, method=method)
        assert_allclose(found, mean, atol=tolerance)
        assert_same_cov(cov, 1e-9 * (F @ F.T + Q), tolerance)


def test_a_large_linear_equation_is_exact_and_simulates():
    rng = np.random.default_rng(0)
    A, start = rng.normal(size=(10, 10)) - 4 * np.eye(10), rng.normal(size=10)
    motion, F, settled = km.Continuous(lambda x: A @ x, diffusion=1), expm(A), solve_continuous_lyapunov(A, -np.eye(10))
    mean, cov = predict(motion, start, 1)
    assert_allclose(mean, F @ start, atol=1e-13)
    assert_same_cov(cov, settled - F @ settled @ F.T, 1e-12)
    model = km.Model(G(start, var=0), motion, lambda x: G(x[0], var=1))
    assert_same_cov(np.cov(km.simulate(model, np.arange(4000) * 50, rng=0)[0].T), settled, 0.1)


@pytest.mark.parametrize("method", DEFAULT_AND_SIGMA)
def test_series_side_by_side_take_their_own_substeps(method):
    model = km.Model(G([1, 0], std=0.1), PENDULUM, lambda s: G(s[0], std=0.1))
    t = np.cumsum(np.random.default_rng(0).choice([0, 0.01, 1, 9], (9, 12)), axis=1)
    y = km.simulate(model, t, rng=0)[1]
    together = km.smooth(model, y, t, method=method)
    for s in range(len(t)):
        alone = km.smooth(model, y[s], t[s], method=method)
        assert_allclose(together.mean[s], alone.mean, atol=1e-7)
        assert_allclose(together.cov[s], alone.cov, atol=1e-7)


def test_a_stiff_linear_equation_settles():
    mean, cov = predict(km.Continuous(lambda s: [-1e6 * s[0], -s[1]], diffusion=2), [1, 1], 1e6)
    assert_allclose([*mean, *cov.diagonal()], [0, 0, 1e-6, 1], atol=1e-14)


def test_time_advances_within_a_step_and_ifs_compile():
    motion = km.Continuous(lambda x, t, gain: gain * np.cos(t) if x > -5 else 0.0, diffusion=0.5)
    mean, cov = predict(motion, 1.0, 2, gain=3)
    assert_allclose([mean[0], cov[0, 0]], [1 + 3 * np.sin(2), 1], rtol=1e-7)


def test_an_equation_that_cannot_compile_still_works():
    with pytest.warns(km.SlowModelWarning):
        mean, cov = predict(km.Continuous(lambda x: -x + 0 * j0(x), diffusion=2), 1.0, 3, var=0.5)
    assert_allclose([mean[0], cov[0, 0]], [np.exp(-3), 1 - 0.5 * np.exp(-6)], rtol=1e-7)


class Body(NamedTuple):
    attitude: km.Rotation


def test_a_rotation_turns_at_its_body_rates():
    start, spin = km.Rotation.from_rotvec([0.3, -1, 0.5]), np.array([0, 0, np.pi / 2])
    mean, cov = predict(km.Continuous(lambda _: spin, diffusion=[1, 0, 0.5]), Body(start), 1)
    assert_allclose(mean, (start @ km.Rotation.from_rotvec(spin)).quaternion, atol=1e-8)
    assert_allclose(cov, [[0.5, -1 / np.pi, 0], [-1 / np.pi, 0.5, 0], [0, 0, 0.5]], atol=1e-6)


@pytest.mark.parametrize("method", DEFAULT_AND_SIGMA)
def test_every_verb_takes_it(method):
    def build(drag=km.Positive(1.0)):
        motion = km.Continuous(lambda v, push: push - drag * v * abs(v), diffusion=0.01)
        return km.Model(G(1.0, std=0.1), motion, lambda v: G(v, std=0.1))

    model, t, inputs = build(0.5), np.arange(200) * 0.2, {"push": np.ones((1, 200))}
    truth, y = km.simulate(model, np.tile(t, (5, 1)), inputs=inputs, rng=0)
    path = km.smooth(model, y, t, inputs=inputs, method=method)
    assert 0.8 < np.mean((path.mean - truth) ** 2 / path.var) < 1.25
    assert_allclose(km.fit(build, y, t, inputs=inputs, method=method).params["drag"], 0.5, rtol=0.05)
    live = km.Live(model, method=method)
    live.update(y[0, 0])
    for reading in y[0, 1:]:
        live.predict(dt=0.2, push=1.0)
        live.update(reading)
    assert_allclose(live.mean, km.filter(model, y, t, inputs=inputs, method=method).mean[0, -1])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: km.Continuous(lambda x, dt: x, diffusion=1), "cannot ask for dt"),
        (lambda: km.Continuous(lambda x: x, diffusion=1, steps=0), "whole number"),
        (lambda: predict(km.Continuous(lambda x: x[0], diffusion=1), [1, 2], 1), "1 rates"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(km.ModelError, match=message):
        call()


def test_loops_and_unrolled_code_agree_on_a_state_with_a_rotation(monkeypatch):
    class Body(NamedTuple):
        attitude: km.Rotation
        spin: float
        phase: km.Angle

    def rates(body):
        return body.attitude.inv() @ np.array([body.spin, 0.3, 0]), -np.sin(body.phase), body.spin

    prior = G(Body(km.Rotation.from_rotvec([0.3, -1, 2]), 0.5, 3.0), std=0.1)
    sensor = lambda body: G(body.attitude @ np.array([0, 0, 1.0]), std=0.1)
    model, t = km.Model(prior, km.Continuous(rates, diffusion=0.01), sensor), np.arange(8) * 0.7
    y = km.simulate(model, t, rng=0)[1]
    unrolled = km.smooth(model, y, t, method=TEXTBOOK)
    use_tier(monkeypatch, "looped")
    same_path(km.smooth(model, y, t, method=TEXTBOOK), unrolled, 1e-8)


@pytest.mark.parametrize("dt", [1e-3, 0.02, 0.3])
def test_an_orbit_matches_scipy_over_rows_of_one_substep_or_a_few(dt):
    rate = lambda x, t=0: np.concatenate([x[3:], -x[:3] / (x[:3] @ x[:3]) ** 1.5])
    slopes = lambda x, t: np.array([rate(x + 1e-30j * step).imag * 1e30 for step in np.eye(6)]).T
    start, D = np.array([1, 0, 0, 0, 0.8, 0.6]), np.diag([0, 0, 0, 1.0, 2, 3])
    mean, _, Q = moments(rate, slopes, lambda _: D, start, dt)
    found, cov = predict(km.Continuous(lambda x: rate(x), diffusion=D), start, dt)
    assert_allclose(found, mean, rtol=0, atol=3e-11 * dt)
    assert_same_cov(cov, Q, 1e-8)


def test_a_long_run_with_a_plain_covariance_agrees_with_a_short_one():
    model, t = km.Model(G([1, 0], std=0.01), PENDULUM, lambda s: G(s[0], std=0.02)), np.arange(1200) * 0.02
    y = km.simulate(model, t, rng=0)[1]
    long, short = km.filter(model, y, t), km.filter(model, y[:500], t[:500])
    assert_allclose(long.mean[:500], short.mean, atol=1e-10)
    assert_allclose(long.cov[:500], short.cov, rtol=1e-8, atol=1e-16)


def test_noise_passes_down_a_long_chain():
    motion = km.Continuous(lambda x: [*x[1:], x[0] ** 2], diffusion=[0, 0, 0, 0, 1])
    assert_allclose(predict(motion, np.zeros(5), 0.01)[1][0, 0], 0.01**9 / (9 * 24**2), rtol=2e-7)


def test_a_conserved_sum_gains_no_more_noise_than_rounding():
    motion = km.Continuous(lambda x: np.sin(x[0]) * np.array([-1, 1]), diffusion=np.array([[1.0, -1], [-1, 1]]))
    cov = predict(motion, [1, 2], 3)[1]
    assert 0 <= cov.sum() < 1e-13 * cov.trace()


def test_the_rounding_of_a_large_time_or_state_does_not_stall_the_substeps():
    driven = km.Continuous(lambda x, t: np.cos(t) - x**3, diffusion=1)
    epoch = 2 * np.pi * 270_000_000
    assert_allclose(driven(0.0, dt=10, t=epoch).mean, driven(0.0, dt=10, t=0.0).mean, atol=1e-5)
    far = km.Continuous(lambda s: [s[1], -np.sin(s[0] - 1e9)], diffusion=[0, 0.01])
    assert_allclose(predict(far, [1e9 + 1, 0], 100)[0] - [1e9, 0], pendulum([1, 0], 100)[0], atol=1e-3)


def test_a_linear_equation_with_a_curved_sensor_agrees_alone_and_side_by_side():
    model = km.Model(G(2.0, std=0.01), km.Continuous(lambda x: 2 - x, diffusion=1e-4), lambda x: G(x * x, std=0.1))
    t = np.arange(40) * 0.1
    y = km.simulate(model, np.tile(t, (9, 1)), rng=0)[1]
    assert_allclose(km.filter(model, y, t).mean[3], km.filter(model, y[3], t).mean, atol=1e-10)
