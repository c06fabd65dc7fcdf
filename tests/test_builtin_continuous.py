"""`Continuous`, against closed forms and SciPy's integrator."""

import math
from typing import NamedTuple

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import expm, solve_continuous_lyapunov
from scipy.special import j0
from test_builtin import METHODS, assert_same_cov, moments, predict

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


@pytest.mark.parametrize(("dt", "tolerance"), [(0.01, 1e-6), (1, 1e-4), (6, 1e-2)])
def test_a_pendulum_matches_scipy(dt, tolerance):
    mean, F, Q = pendulum([1, 0], dt)
    found, cov = predict(PENDULUM, [1, 0], dt, var=1e-3)
    assert_allclose(found, mean, atol=tolerance / 100)
    assert_same_cov(cov, 1e-3 * F @ F.T + Q, tolerance)
    assert_same_cov(predict(PENDULUM, [1, 0], dt)[1], Q, tolerance)


@pytest.mark.parametrize("start", [[1, 0], [0, 0]])
def test_a_gap_too_long_is_refused_and_empty_rows_cure_it(start):
    model = km.Model(G(start, var=0), PENDULUM, lambda s: G(s[0], var=1))
    with pytest.raises(km.ModelError, match=r"Continuous.*row 2"):
        km.filter(model, np.full(3, np.nan), [0, 1, 100])
    mean, _, Q = pendulum(start, 100)
    path = km.filter(model, np.full(101, np.nan), np.arange(101))
    assert_allclose(path.mean[-1], mean, atol=1e-5)
    assert_same_cov(path.cov[-1], Q, 1e-3)


def test_a_fast_cycle_of_three_states_is_noticed():
    motion = km.Continuous(lambda s: [s[1], s[2], -np.sin(s[0])], diffusion=1)
    with pytest.raises(km.ModelError, match="row 1"):
        predict(motion, [0, 0, 0], 100)


def test_a_stiff_linear_equation_settles():
    mean, cov = predict(km.Continuous(lambda s: [-1e6 * s[0], -s[1]], diffusion=2), [1, 1], 1e6)
    assert_allclose([*mean, *cov.diagonal()], [0, 0, 1e-6, 1], atol=1e-14)


def test_time_advances_within_a_step_and_ifs_compile():
    motion = km.Continuous(lambda x, t, gain: gain * np.cos(t) if x > -5 else 0.0, diffusion=0.5)
    mean, cov = predict(motion, 1.0, 2, gain=3)
    assert_allclose([mean[0], cov[0, 0]], [1 + 3 * np.sin(2), 1], rtol=1e-7)


def test_an_equation_that_cannot_compile_still_works():
    with pytest.warns(km.SlowModelWarning):
        mean, cov = predict(km.Continuous(lambda x: -x + 0 * j0(x), diffusion=2, steps=4), 1.0, 3, var=0.5)
    assert_allclose([mean[0], cov[0, 0]], [np.exp(-3), 1 - 0.5 * np.exp(-6)], rtol=1e-3)


class Body(NamedTuple):
    attitude: km.Rotation


def test_a_rotation_turns_at_its_body_rates():
    start, spin = km.Rotation.from_rotvec([0.3, -1, 0.5]), np.array([0, 0, np.pi / 2])
    mean, cov = predict(km.Continuous(lambda _: spin, diffusion=[1, 0, 0.5]), Body(start), 1)
    assert_allclose(mean, (start @ km.Rotation.from_rotvec(spin)).quaternion, atol=1e-8)
    assert_allclose(cov, [[0.5, -1 / np.pi, 0], [-1 / np.pi, 0.5, 0], [0, 0, 0.5]], atol=1e-6)


@pytest.mark.parametrize("method", METHODS)
def test_every_verb_takes_it(method):
    def build(drag=km.Positive(1.0)):
        motion = km.Continuous(lambda v, push: push - drag * v * abs(v), diffusion=0.01, steps=8)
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
    assert_allclose(live.mean, path.mean[0, -1])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: km.Continuous(lambda x, dt: x, diffusion=1), "cannot ask for dt"),
        (lambda: km.Continuous(lambda x: x, diffusion=1, steps=5), "even"),
        (lambda: predict(km.Continuous(lambda x: x[0], diffusion=1), [1, 2], 1), "1 rates"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(km.ModelError, match=message):
        call()
