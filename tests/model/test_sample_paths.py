"""Sample paths of `Continuous`, against exact densities and fine Euler steps, by every route that draws them."""

import pickle
from typing import NamedTuple
from unittest import mock

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import j0

import kalmanac as km
from kalmanac.methods.ensemble.equation import BatchFlow

G = km.Gaussian
WELL = km.Continuous(lambda x: x - x**3, diffusion=0.5)


def model_of(motion, start):
    return km.Model(G(start, var=0), motion, lambda _: G(0.0, std=1))


def simulated(motion, start, dt, count=10_000):
    return km.simulate(model_of(motion, start), np.tile([0, dt], (count, 1)), rng=0)[0][:, -1]


def carried_by(method):
    def ends(motion, start, dt, count=10_000):
        points = km.filter(model_of(motion, start), [np.nan] * 2, [0, dt], method=method(count, rng=0))[-1].points
        return points.reshape(count, *np.shape(start)) if np.isscalar(start) else points

    return ends


def batched(motion, start, dt, count=10_000):
    """As an ensemble that is too large to compile has it."""
    with mock.patch.object(BatchFlow, "is_worth_compiling", return_value=False):
        return carried_by(km.Ensemble)(motion, start, dt, count)


def called(motion, start, dt, count=10_000):
    return motion(start, dt).sample(count, rng=0)


ROUTES = pytest.mark.parametrize(
    "ends",
    [simulated, carried_by(km.Particles), carried_by(km.Ensemble), batched, called],
    ids=["simulate", "particles", "ensemble", "batch", "call"],
)


def stationary_moments(potential, diffusion):
    x = np.linspace(-20, 20, 40_001)
    density = np.exp(-2 * potential(x) / diffusion)
    return [np.average(abs(x) ** k, weights=density) for k in (1, 2)]


@ROUTES
def test_paths_from_an_unstable_rest_point_settle_in_both_wells(ends):
    x = ends(WELL, 0.0, 8)
    assert_allclose(
        [abs(x).mean(), (x * x).mean()], stationary_moments(lambda x: x**4 / 4 - x * x / 2, 0.5), rtol=0.025
    )
    assert abs(x.mean()) < 0.03


@pytest.mark.parametrize(
    ("rate", "potential", "diffusion"),
    [
        (lambda x: -(x**3), lambda x: x**4 / 4, 1),  # no slope at the start
        (lambda x: x - x**3, lambda x: x**4 / 4 - x * x / 2, 20),  # noise that throws paths onto steep ground
        (lambda x: -2 * np.sign(x), lambda x: 2 * abs(x), 1),
    ],
)
def test_paths_reach_the_stationary_density(rate, potential, diffusion):
    x = simulated(km.Continuous(rate, diffusion=diffusion), 0.0, 5)
    assert_allclose([abs(x).mean(), (x * x).mean()], stationary_moments(potential, diffusion), rtol=0.05)


@ROUTES
def test_ornstein_uhlenbeck_has_its_exact_moments(ends):
    x = ends(km.Continuous(lambda x: 3 * (1 - x), diffusion=2), 5.0, 0.7)
    assert_allclose([x.mean(), x.var()], [1 + 4 * np.exp(-2.1), (1 - np.exp(-4.2)) / 3], rtol=0.04)


@pytest.fixture(scope="module")
def spread_after_fine_euler_steps():
    rng, angle, rate = np.random.default_rng(0), np.full(10_000, np.pi), np.zeros(10_000)
    for _ in range(500):
        rate += 0.01 * (-np.sin(angle) - 0.3 * rate) + np.sqrt(0.01 * 0.2) * rng.standard_normal(len(rate))
        angle += 0.01 * rate
    return angle.std(), rate.std()


@ROUTES
def test_a_noisy_pendulum_falls_as_it_does_in_fine_euler_steps(ends, spread_after_fine_euler_steps):
    motion = km.Continuous(lambda s: (s[1], -np.sin(s[0]) - 0.3 * s[1]), diffusion=[0, 0.2])
    assert_allclose(ends(motion, np.array([np.pi, 0]), 5).std(axis=0), spread_after_fine_euler_steps, rtol=0.04)


def test_a_rate_that_is_all_bend_integrates_the_square_of_a_random_walk():
    x = simulated(km.Continuous(lambda s: (s[1] ** 2, 0), diffusion=[0, 1]), [0.0, 0], 1)[:, 0]
    assert_allclose([x.mean(), x.var()], [1 / 2, 1 / 3], rtol=0.08)


def test_a_heading_that_diffuses_is_followed_though_nothing_feeds_back():
    x = simulated(km.Continuous(lambda s: (np.cos(s[1]), 0), diffusion=[0, 2]), [0.0, 0], 20, 4000)[:, 0]
    assert_allclose((x * x).mean(), 20 - 0.75, rtol=0.07)


class Body(NamedTuple):
    attitude: km.Rotation


@ROUTES
def test_a_rotation_diffuses_on_its_own_group(ends):
    """The mean of a rotation's matrix decays as exp(-diffusion t), and turns with the body."""
    motion = km.Continuous(lambda _: np.array([0, 0, 1.0]), diffusion=1)
    quaternions = ends(motion, Body(km.Rotation.from_rotvec([0, 0, 0])), 1.5, 4000)
    real = np.argmax(km.Rotation.from_rotvec([0, 0, 0]).quaternion)
    assert_allclose(np.mean(4 * quaternions[:, real] ** 2 - 1), np.exp(-1.5) * (1 + 2 * np.cos(1.5)), atol=0.06)


def test_inside_another_function_it_draws_paths_or_refuses():
    fine = km.Continuous(WELL.f, diffusion=0.5, steps=24)
    assert_allclose(simulated(lambda x, dt: fine(x, dt), 0.0, 4, 4000).std(), 0.91, rtol=0.03)
    with pytest.raises(km.ModelError, match="row 1"):
        simulated(lambda x, dt: WELL(x, dt), 0.0, 8, 100)


def test_sums_and_multiples_of_the_result_are_drawn_along_paths():
    for result in (3 - 2 * WELL(0.0, 5) + G(0.0, std=1), G(0.0, std=1) + (np.array([2.0]) @ WELL(0.0, 5) + 3)):
        x = result.sample(4000, rng=0)
        assert_allclose([x.mean(), x.var()], [3, 4 * 0.91**2 + 1], rtol=0.06)
    fine = km.Continuous(WELL.f, diffusion=0.5, steps=12)
    x = simulated(lambda x, dt: fine(x, dt) + G(1.0, std=0.3), 0.0, 1, 4000)
    assert_allclose([x.mean(), x.std()], [1, np.hypot(0.757, 0.3)], rtol=0.04)


def test_paths_see_time_and_inputs():
    """The rate is curved enough to take paths, and straight enough for the moments to be exact."""
    motion = km.Continuous(lambda x, t, push: push * np.cos(t) - np.sin(x / 100) * 100, diffusion=0.5)
    model, t, inputs = model_of(motion, 1.0), [0, 2, 2.5], {"push": [3.0, -2, 0]}
    exact = km.filter(model, [np.nan] * 3, t, inputs=inputs)
    for method in (km.Particles, km.Ensemble):
        found = km.filter(model, [np.nan] * 3, t, inputs=inputs, method=method(10_000, rng=0))
        assert_allclose([found.mean, found.std], [exact.mean, exact.std], atol=0.02)


def test_too_few_steps_do_not_spoil_a_path():
    coarse = km.Continuous(WELL.f, diffusion=0.5, steps=1)
    assert_allclose(carried_by(km.Ensemble)(coarse, 0.0, 8, 2000).std(), 0.91, rtol=0.04)


@pytest.mark.filterwarnings("ignore::kalmanac.SlowModelWarning")
@pytest.mark.parametrize("ends", [simulated, carried_by(km.Ensemble)])
def test_an_equation_that_cannot_compile_draws_paths_too(ends):
    """Its Gaussian, which sees no slope at the start, has a standard deviation of 2.4."""
    x = ends(km.Continuous(lambda x: -(x**3) * j0(1e-9 * x) / 10, diffusion=1), 0.0, 6, 20)
    assert 0.7 < x.std() < 1.7


def test_the_result_of_a_call_pickles_as_its_moments():
    result = WELL(0.5, dt=0.1)
    assert pickle.loads(pickle.dumps(result)).std == result.std
