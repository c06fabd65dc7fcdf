"""`simulate` draws from the model that the filter assumes."""

from dataclasses import replace

import numpy as np
import oracle
import pandas as pd
import pytest
from scipy import stats
from specimens import close, linear_model, may_be_slow, opaque, pushed_walk, robot, track, vehicle, walk

import kalmanac as km
from kalmanac import Gaussian


@pytest.mark.parametrize("rows", [(1,), (7,), (3, 7)])
def test_shapes_are_those_of_the_filter(rows):
    t = track(*rows)[1]
    assert [part.shape for part in km.simulate(vehicle(), t, rng=0)] == [(*rows, 4), (*rows, 2)]
    assert [part.shape for part in km.simulate(walk(), t, rng=0)] == [rows, rows]


def test_the_seed_decides_everything():
    draw = lambda rng: np.hstack(km.simulate(vehicle(), np.arange(20), rng=rng))
    np.testing.assert_array_equal(draw(1), draw(np.random.default_rng(1)))
    assert (draw(1) != draw(2)).all() and (draw(None) != draw(None)).all()


@pytest.mark.parametrize(("n", "m"), [(2, 2), (13, 3)])
def test_draws_have_the_joint_distribution_of_the_model(n, m):
    system = replace(oracle.random_system(0, n, m), y=np.full((3, m), np.nan))
    states, readings = km.simulate(linear_model(system), np.tile(np.arange(3), (20_000, 1)), rng=0)
    mean, cov, _ = oracle.posterior(system)
    shocks = np.linalg.solve(np.linalg.cholesky(cov), (states.reshape(-1, 3 * n) - mean).T)
    errors = np.linalg.solve(np.linalg.cholesky(system.R), (readings - states @ system.H.T)[:, -1].T)
    white = np.vstack([shocks, errors])
    close(white.mean(axis=1), 0, 0.04)
    close(np.cov(white), np.eye(len(white)), 0.04)


def test_the_filter_is_calibrated_on_a_long_simulation():
    t = track(50_000)[1]
    states, readings = km.simulate(vehicle(), t, rng=0)
    path = km.smooth(vehicle(), readings, t)
    close(path.innovations.nis.mean(), 2, 0.02)
    close(((path.mean - states) / path.std).std(axis=0), 1, 0.02)


def test_inputs_and_repeated_times_follow_the_conventions():
    inputs = {"push": [1e6, 5e6, 2e6, 7e6], "accuracy": [0, 0, 0, 0]}
    states, readings = km.simulate(pushed_walk(), [0, 1, 1, 3], inputs=inputs, rng=0)
    close(states / 1e6, [0, 1, 1, 5], 1e-4)
    assert states[1] == states[2]
    close(readings, states)


def test_datetimes_are_seconds():
    stamps = pd.date_range("2024-01-01", periods=5, freq="min")
    close(km.simulate(walk(), stamps, rng=0), km.simulate(walk(), 60 * np.arange(5), rng=0))


def test_angles_are_wrapped():
    for poses in km.simulate(robot(), np.arange(100), inputs={"turn": np.ones(100)}, rng=0):
        assert 3 < abs(poses[:, 2]).max() <= np.pi


@may_be_slow
def test_a_function_that_cannot_be_traced_gives_the_same_draws():
    def draw(see):
        model = km.Model(Gaussian(1.0, var=2), lambda x: Gaussian(np.sin(see(x)), var=0.3), walk().sensor)
        return km.simulate(model, np.arange(20), rng=0)

    close(draw(opaque), draw(lambda x: x))


def test_an_unknown_start_cannot_be_simulated():
    with pytest.raises(km.ModelError, match="prior"):
        km.simulate(walk(prior=np.inf), [0, 1])


def test_a_model_that_blows_up_is_reported():
    def explode(x):
        return Gaussian(1e200 * x, var=1)

    with pytest.raises(km.ModelError, match=r"row \d"):
        km.simulate(km.Model(Gaussian(1.0, var=0), explode, walk().sensor), np.arange(5), rng=0)


def test_gaussian_shocks_are_numpys_in_the_order_of_the_rows():
    model = km.Model(Gaussian(0.0, std=2), lambda x: Gaussian(x, std=3), lambda x: Gaussian(x, std=5))
    states, readings = km.simulate(model, np.tile(np.arange(4), (2, 1)), rng=7)
    rng = np.random.default_rng(7)
    starts, shocks = 2 * rng.standard_normal((2, 1)), rng.standard_normal((2, 4, 2))
    close(states, np.hstack([starts, 3 * shocks[:, 1:, 0]]).cumsum(axis=1))
    close(readings, states + 5 * shocks[..., 1])


def test_other_distributions_are_drawn_right_and_independently():
    sensors = {"box": lambda x: km.Uniform([0, 0], [1, 1]), "wild": lambda x: km.StudentT(0.0, scale=1, df=3)}
    _, readings = km.simulate(km.Model(Gaussian(0.0, var=1), None, sensors), 20_000, rng=0)
    levels = np.column_stack([readings["box"], stats.t.cdf(readings["wild"], 3)])
    assert min(stats.kstest(column, "uniform").pvalue for column in levels.T) > 1e-3
    close(np.corrcoef(np.hstack([levels[1:], levels[:-1]]).T), np.eye(6), 0.03)


def _ring(states, sensor=lambda x, gain: km.Gaussian(gain * x[::2], std=0.5)):
    def move(x, dt, push):
        return km.Gaussian(0.9 * np.roll(x, 1) + dt * np.sin(x) + push, std=0.1)

    return km.Model(km.Gaussian(np.zeros(states), std=1), move, sensor)


def test_a_state_too_large_to_compile_takes_its_times_and_inputs():
    t, push = np.array([[0, 0.1, 0.5], [0, 1, 1.2]]), np.array([[1, 2, 3], [4, 5, 6]])
    states, readings = km.simulate(_ring(2000), t, inputs={"push": push, "gain": 2.0}, rng=0)
    before = states[:, :-1]
    expected = 0.9 * np.roll(before, 1, axis=2) + np.diff(t)[..., None] * np.sin(before) + push[:, :-1, None]
    np.testing.assert_allclose(np.sqrt(np.mean((states[:, 1:] - expected) ** 2, axis=2)), 0.1, rtol=0.1)
    np.testing.assert_allclose(np.sqrt(np.mean((readings - 2 * states[..., ::2]) ** 2, axis=2)), 0.5, rtol=0.1)


def test_many_thousand_states_are_drawn_with_the_stated_noise():
    states, readings = km.simulate(_ring(8000, lambda x: km.Uniform(x - 3, x + 3)), 3, inputs={"push": 0.0}, rng=0)
    assert np.std(states[2] - 0.9 * np.roll(states[1], 1) - np.sin(states[1])) == pytest.approx(0.1, rel=0.05)
    assert np.var(readings - states) == pytest.approx(3, rel=0.05)
