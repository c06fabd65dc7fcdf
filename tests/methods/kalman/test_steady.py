"""Long regular runs, in which the covariance may stop being recomputed, against the full step at every row."""

from dataclasses import replace

import numpy as np
import oracle
import pytest
from oracle import random_system
from specimens import both_tiers, both_verbs, linear_model, same_path, use_tier

import kalmanac as km
from kalmanac import Gaussian
from kalmanac.engine import driver

ROWS = 1500


@pytest.fixture(autouse=True)
def short_calls(monkeypatch):
    """So that these runs count as long, and span several calls."""
    monkeypatch.setattr(driver, "TILE_WORK", 5e4)
    monkeypatch.setattr("kalmanac.methods.kalman.filter.WORTH_WATCHING", 0)


def watched_and_not(run, monkeypatch):
    path = run()
    with monkeypatch.context() as patch:
        patch.setattr("kalmanac.methods.kalman.filter.WORTH_WATCHING", np.inf)
        return path, run()


def readings(m, seed=0):
    y = np.random.default_rng(seed).normal(size=(ROWS, m))
    y[[300, 301, 700]], y[900, 0] = np.nan, np.nan
    return y


@both_verbs
@pytest.mark.parametrize(("n", "m"), [(1, 1), (3, 2), (5, 5), (11, 3), (21, 9)])
def test_it_equals_the_full_step_across_gaps(verb, n, m, monkeypatch):
    model, y = linear_model(random_system(n, n, m)), readings(m)
    path, expected = watched_and_not(lambda: verb(model, y), monkeypatch)
    same_path(path, expected, 1e-11)


def test_a_settled_covariance_is_repeated_and_the_answer_is_the_textbook_one():
    system = replace(random_system(0, 11, 3), y=np.random.default_rng(0).normal(size=(ROWS, 3)))
    path = km.filter(linear_model(system), system.y)
    assert (np.diff(path.cov, axis=0) == 0).all(axis=(1, 2)).mean() > 0.8
    move, see = lambda x, k: system.F @ x, lambda x: system.H @ x
    filtered, smoothed = oracle.textbook(system.x0, system.P0, move, system.Q, see, system.R, system.y)
    same_path(path, filtered, 1e-8)
    same_path(km.smooth(linear_model(system), system.y), smoothed, 1e-8)


@both_verbs
@both_tiers
def test_inputs_angles_two_sensors_and_a_changed_step(verb, tier, monkeypatch):
    use_tier(monkeypatch, tier)
    motion = lambda angle, dt, rate: Gaussian(angle + dt * rate, var=0.01 * dt)
    sensors = {"compass": lambda angle: Gaussian(angle, std=0.3), "sun": lambda angle, t: Gaussian(angle - t, std=1)}
    model = km.Model(Gaussian(km.Angle(0.0), std=1), motion, sensors)
    t, inputs = np.cumsum(np.where(np.arange(ROWS) // 100 == 5, 2.0, 0.5)), {"rate": np.sin(np.arange(ROWS))}
    y = km.simulate(model, t, inputs=inputs, rng=0)[1]
    y["sun"][400] = np.nan
    same_path(*watched_and_not(lambda: verb(model, y, t, inputs=inputs), monkeypatch), 1e-11)
    inputs["rate"][1200] = np.nan
    with pytest.raises(km.DataError, match=r"'rate' is NaN.*row 1200"):
        verb(model, y, t, inputs=inputs)


QUARTER_TURN = [[0.5, 0, 0], [0, 0, -1], [0, 1, 0]]
NEVER_STILL = {
    "an unseen part goes round": (km.Linear(QUARTER_TURN, var=[1, 0, 0]), km.Linear(np.eye(1, 3), var=1)),
    "an unseen part creeps": (km.Linear(np.eye(3), var=[1, 1e-13, 0]), km.Linear(np.eye(1, 3), var=1)),
    "a constant is learnt for ever": (km.Linear(np.eye(3), var=0), km.Linear(np.ones((1, 3)), var=1)),
    "the noise changes late": (km.Linear(np.eye(3) / 2, var=1), lambda x, t: Gaussian(x[:1], var=1 + (t > 900))),
    "the slope changes late": (km.Linear(np.eye(3) / 2, var=1), lambda x, t: Gaussian(x[:1] * (1 + (t > 900)), var=1)),
}


@pytest.mark.parametrize("name", NEVER_STILL)
def test_what_only_looks_still_is_not_frozen(name, monkeypatch):
    model, y = km.Model(Gaussian(np.zeros(3), var=[1, 2, 3]), *NEVER_STILL[name]), np.ones((ROWS, 1))
    same_path(*watched_and_not(lambda: km.filter(model, y), monkeypatch), 1e-12)


def test_many_large_series_and_an_unknown_start(monkeypatch):
    system = random_system(2, 12, 4)
    model = km.Model(Gaussian(system.x0, std=np.inf), linear_model(system).motion, linear_model(system).sensor)
    y = np.stack([readings(4, seed) for seed in range(3)])
    path, expected = watched_and_not(lambda: km.smooth(model, y), monkeypatch)
    same_path(path, expected, 1e-10)
