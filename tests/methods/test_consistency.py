"""On data simulated from the model, errors are as large as each method says: NEES and NIS are chi-square."""

from functools import cache

import numpy as np
import pytest
from scipy.stats import chi2
from specimens import Sighting, robot, tumbler

import kalmanac as km

RUNS, TIMES = 200, np.arange(30) * 0.3


def beacon(pose):
    dx, dy = 2 - pose.x, 9 - pose.y
    return km.Gaussian(Sighting(np.hypot(dx, dy), np.arctan2(dy, dx) - pose.heading), std=[0.3, 0.05])


MODELS = {
    "pose": (robot(3.0), {"turn": np.full(30, 0.1)}),
    "beacon": (
        km.Model(km.Gaussian(robot(3.0).prior.mean, std=0.05), robot().motion, beacon),
        {"turn": np.full(30, 0.1)},
    ),
    "tumbler": (tumbler(), {}),
}


@cache
def simulated(name):
    model, inputs = MODELS[name]
    shared = {key: rows[None] for key, rows in inputs.items()}
    return *km.simulate(model, np.tile(TIMES, (RUNS, 1)), inputs=shared, rng=0), shared


def assert_chi_square(squares, dims):
    """Runs are independent, so each row's sum over them is chi-square. All rows together fail once in a thousand."""
    low, high = chi2.interval(1 - 0.001 / len(TIMES), RUNS * dims)
    assert low < squares.sum(axis=0).min() and squares.sum(axis=0).max() < high


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize(
    "method", [km.Extended(), km.Extended(iterations=3), km.Unscented()], ids=["extended", "iterated", "sigma"]
)
def test_nees_and_nis(method, name):
    truth, y, inputs = simulated(name)
    for verb in (km.filter, km.smooth):
        path = verb(MODELS[name][0], y, TIMES, inputs=inputs, method=method)
        errors = path.space.minus(truth.T, path.mean.T).T
        assert_chi_square(np.einsum("ski,skij,skj->sk", errors, np.linalg.inv(path.cov), errors), path.space.dims)
    assert_chi_square(path.innovations.nis, path.innovations.space.dims)


def test_a_gate_rejects_its_share_of_good_readings():
    _, y, inputs = simulated("pose")
    rejected = km.filter(MODELS["pose"][0], y, TIMES, inputs=inputs, gate=0.99).innovations.rejected
    assert 0.006 < rejected.mean() < 0.016
