"""The smoother's spread is right where offers of other parents are hardly ever taken."""

from typing import NamedTuple

import numpy as np
import pytest

import kalmanac as km
from kalmanac import Gaussian, Particles

ROWS = 60


def coasting(axes, noise, singular=False, start=0.0):
    """Constant velocity: its prior, matrix, factor of noise, and sensor."""
    eye, root = np.eye(axes), [[0.5], [1]] if singular else np.linalg.cholesky([[1 / 3, 1 / 2], [1 / 2, 1]])
    prior = Gaussian(start * np.eye(2 * axes)[0], std=np.repeat([2, 0.5], axes))
    motion = km.Linear(np.kron([[1, 1], [0, 1]], eye), factor=np.kron(root, eye) * np.sqrt(noise))
    return km.Model(prior, motion, km.Linear(np.eye(axes, 2 * axes), std=2))


def assert_like(exact, mean, std, error=0.35):
    assert np.sqrt(np.mean(((mean - exact.mean) / exact.std) ** 2)) < error
    assert 0.92 < np.mean(std / exact.std) < 1.05


class Unstated(km.Distribution):
    """It can only be drawn from."""

    def __init__(self, gaussian):
        super().__init__(gaussian.centre)
        self.gaussian = gaussian

    def draw(self, random):
        return self.gaussian.draw(random)


class Turning(NamedTuple):
    heading: km.Angle
    rate: float


def turning():
    motion = lambda s: Gaussian(Turning(s.heading + s.rate, s.rate), std=[0, 0.01])
    return km.Model(Gaussian(Turning(3.0, 0.3), std=[0.3, 0.05]), motion, lambda s: Gaussian(km.Angle(s[0]), std=0.4))


def with_parameter():
    motion = km.Linear([[0.8, 1], [0, 1]], std=[0.3, 0])
    return km.Model(Gaussian([0, 0], std=1), motion, km.Linear([[1.0, 0]], std=1))


@pytest.mark.parametrize(
    ("model", "count"),
    [
        (coasting(2, 0.1), 1000),
        (coasting(2, 0.1, singular=True), 1000),
        (coasting(1, 1e-4), 1000),
        (coasting(3, 0.1), 8000),
        (with_parameter(), 1000),
        (turning(), 1000),
    ],
    ids=["four states", "singular", "small", "six states", "parameter", "angle"],
)
def test_it_matches_the_exact_smoother(model, count):
    _, y = km.simulate(model, ROWS, rng=1)
    exact, found = km.smooth(model, y), km.smooth(model, y, method=Particles(count, rng=0))
    assert_like(exact, exact.mean + model.prior.space.minus(found.mean.T, exact.mean.T).T, found.std)


def test_a_motion_needs_no_density():
    model = coasting(2, 0.1)
    _, y = km.simulate(model, ROWS, rng=1)
    bare = km.Model(model.prior, lambda x: Unstated(model.motion(x)), model.sensor)
    found = km.smooth(bare, y, method=Particles(1000, rng=0))
    assert_like(km.smooth(model, y), found.mean, found.std)


@pytest.mark.parametrize("share", [0.5, 0.2])
def test_each_of_two_far_peaks_has_its_own_spread(share):
    """The sensor cannot tell a state from its negative, so either peak, folded over, is the exact answer."""
    model = coasting(2, 0.1, start=500.0)
    _, y = km.simulate(model, ROWS, rng=1)
    prior = km.Mixture([model.prior, -model.prior], [share, 1 - share])
    mirrored = km.Model(prior, model.motion, lambda x: Gaussian(x[:2] * np.sign(x[0]), std=2))
    paths = km.smooth(mirrored, y, method=Particles(2000, rng=0)).sample(2000, rng=0)
    assert (np.sign(paths[:, :, 0]) == np.sign(paths[:, :1, 0])).all()
    folded = paths * np.sign(paths[:, :, :1])
    assert_like(km.smooth(model, y), folded.mean(axis=0), folded.std(axis=0))


def test_whole_paths_have_the_exact_steps():
    model = coasting(2, 0.1)
    _, y = km.simulate(model, ROWS, rng=1)
    exact, found = (km.smooth(model, y, method=m).sample(2000, rng=0) for m in (None, Particles(2000, rng=0)))
    for lag in (1, 10):
        spreads = [(paths[:, lag:] - paths[:, :-lag]).std(axis=0).mean(axis=0) for paths in (found, exact)]
        np.testing.assert_allclose(*spreads, rtol=0.06)


def test_a_mode_stays_a_whole_number_and_a_constraint_holds():
    def motion(x):
        stay, swap = (
            Gaussian([x[0] + x[1], 0.9 * x[1] + 0.02 * x[2], mode], std=[0, 0.02, 0]) for mode in (x[2], -x[2])
        )
        return km.Mixture([stay, swap], [0.9, 0.1])

    prior = km.Mixture([Gaussian([1, 0, mode], std=[0.5, 0.1, 0]) for mode in (-1, 1)])
    model = km.Model(
        prior, motion, lambda x: Gaussian(x[0], std=1), constraints=[km.Constraint(lambda x: x[0], lower=0)]
    )
    paths = km.smooth(model, np.zeros(30), method=Particles(1000, rng=0)).sample(1000, rng=0)
    assert set(np.unique(paths[:, :, 2])) == {-1, 1}
    assert paths[:, :, 0].min() >= 0 and len(np.unique(paths[:, 0, 0])) > 500


@pytest.mark.filterwarnings("ignore::kalmanac.CollapseWarning")
@pytest.mark.parametrize("count", [2, 9, 30])
def test_a_handful_of_paths_stay_near_their_filter(count):
    model = coasting(2, 0.1)
    _, y = km.simulate(model, 200, rng=1)
    filtered, smoothed = (verb(model, y, method=Particles(count, rng=0)) for verb in (km.filter, km.smooth))
    assert abs(smoothed.mean - filtered.mean).max() < 30


@pytest.mark.parametrize("verb", [km.filter, km.smooth])
@pytest.mark.parametrize("model", [coasting(2, 0.1), with_parameter()], ids=["regressed", "jittered"])
def test_the_compiled_loop_agrees_with_threads_and_with_checkpoints(verb, model, monkeypatch):
    _, y = km.simulate(model, 30, rng=1)
    y[3], run = np.nan, lambda: verb(model, [y, y], method=Particles(4100, rng=0))
    compiled = run()
    monkeypatch.setattr("kalmanac.methods.sampling.chunks._THREADED", 2)
    monkeypatch.setattr("kalmanac.engine.driver.RECORD_ROOM", 0)
    monkeypatch.setenv("KALMANAC_THREADS", "3")
    threaded = run()
    for name in ("mean", "cov", "ess", "loglik"):
        np.testing.assert_allclose(getattr(threaded, name), getattr(compiled, name), rtol=1e-7, atol=1e-9)
