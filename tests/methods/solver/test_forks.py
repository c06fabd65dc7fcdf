"""Where the motion's own noise can lead a path two ways, `std` covers both. The truth is simulated from the model."""

import numpy as np
import pytest
from specimens import close

import kalmanac as km
from kalmanac import Gaussian
from kalmanac.methods.solver import forks

GROWTH = km.Model(  # of Gordon, Salmond and Smith (1993), whose sensor does not tell the sign
    Gaussian(0.1, var=5),
    lambda x, t: Gaussian(x / 2 + 25 * x / (1 + x * x) + 8 * np.cos(1.2 * t), var=10),
    lambda x: Gaussian(x * x / 20, var=1),
)
MIRROR = km.Model(Gaussian(1.0, std=0.3), lambda x: Gaussian(0.97 * x, std=0.3), lambda x: Gaussian(abs(x), std=0.05))
PLUME = km.Model(
    Gaussian(1.0, std=0.3),
    lambda x: Gaussian(0.9 * x + 0.05, std=0.4),
    lambda x: Gaussian(np.exp(-x * x / 2), std=0.05),
)


def deviations(model, estimate, rows, runs):
    t, found = np.arange(float(rows)), []
    for seed in range(runs):
        truth, y = km.simulate(model, t, rng=seed)
        path = estimate(model, y, t)
        found.append(abs(path.mean - truth) / path.std)
    return np.array(found)


@pytest.mark.filterwarnings("ignore::kalmanac.AmbiguityWarning")
@pytest.mark.parametrize("estimate", [km.filter, km.smooth])
@pytest.mark.parametrize(
    ("model", "covered", "lost"),
    [(GROWTH, 0.88, 0.03), (PLUME, 0.85, 0.03), (MIRROR, 0.75, 0.06)],
    ids=["growth", "plume", "mirror"],
)
def test_the_spread_covers_a_fold_of_the_sensor(model, covered, lost, estimate):
    z = deviations(model, estimate, rows=100, runs=4)
    assert covered < np.mean(z < 1.96) < 0.99
    assert np.mean(z > 5) < lost


@pytest.mark.filterwarnings("ignore::kalmanac.AmbiguityWarning")
def test_a_long_series_is_covered_to_its_end():
    z = deviations(GROWTH, km.smooth, rows=1500, runs=1)
    assert np.all(np.mean(z.reshape(10, -1) < 1.96, axis=1) > 0.85)


@pytest.mark.filterwarnings("ignore::kalmanac.AmbiguityWarning")
def test_the_smoother_is_nearly_as_near_as_particles():
    t = np.arange(300.0)
    truth, y = km.simulate(GROWTH, t, rng=0)
    own, particles = (km.smooth(GROWTH, y, t, method=each).mean for each in (None, km.Particles(1000, rng=0)))
    assert np.std(own - truth) < 1.5 * np.std(particles - truth)


def test_live_sees_the_same_forks():
    t = np.arange(60.0)
    y = km.simulate(GROWTH, t, rng=1)[1]
    path, live = km.filter(GROWTH, y, t), km.Live(GROWTH)
    for row, time in enumerate(t):
        live.update(y[row], t=time)
        close([live.belief.mean, live.belief.std], [path.mean[row], path.std[row]], 1e-6)


def test_a_vague_start_alone_sends_no_swarm(monkeypatch):
    beacons = np.array([[0, 0], [20, 0], [0, 15.0]])
    model = km.Model(
        Gaussian([8.0, 6.0], std=10),
        km.RandomWalk(diffusion=1e-4),
        lambda p: Gaussian(np.linalg.norm(p - beacons, axis=1), std=0.1),
    )
    monkeypatch.setattr(forks, "_fly", lambda *_: pytest.fail("the motion's noise bends nothing here"))
    assert deviations(model, km.smooth, rows=50, runs=2).max() < 5
