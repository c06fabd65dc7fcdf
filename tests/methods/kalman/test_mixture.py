"""Sensors that return a `Mixture`, under the Gaussian methods."""

import ctypes
import pickle
import shutil
import subprocess
from typing import NamedTuple

import numpy as np
import pytest
from scipy import stats

import kalmanac as km
from kalmanac import Gaussian, Mixture

pytestmark = pytest.mark.filterwarnings("error")


def spiky(x):
    return Mixture([Gaussian(x, std=0.1), Gaussian(x, std=5)], [0.9, 0.1])


def walk(step, rows, seed=0):
    rng = np.random.default_rng(seed)
    truth = rng.normal(0, step, rows).cumsum()
    y = truth + rng.normal(0, np.where(rng.random(rows) < 0.1, 5, 0.1))
    return km.Model(Gaussian(0, std=3), km.RandomWalk(diffusion=step**2), spiky), truth, y


@pytest.mark.parametrize("reading", [0.2, 1.5, 4.0, 9.0])
@pytest.mark.parametrize(
    "sensor",
    [
        spiky,
        lambda x: Mixture([Gaussian(x + 2, std=2), Gaussian(x, std=0.1)], [0.1, 0.9]),
        lambda x: Mixture([Gaussian(x, std=0.2), Gaussian(-2 * x, std=0.3)]),
        lambda x: Mixture([Gaussian(x, std=0.2), km.Uniform(-10, 10)], [0.8, 0.2]),
        lambda x: Mixture([Gaussian(0, std=0.1), spiky(x)], [0.3, 0.7]),
    ],
)
def test_one_update_has_the_moments_and_likelihood_of_quadrature(sensor, reading):
    grid = np.linspace(-7, 8, 601)
    mass = stats.norm.pdf(grid, 0.5, 1) * np.array([sensor(x).pdf(reading) for x in grid]) * (grid[1] - grid[0])
    mean = np.average(grid, weights=mass)
    path = km.filter(km.Model(Gaussian(0.5, std=1), None, sensor), [reading])
    wanted = mean, np.average((grid - mean) ** 2, weights=mass), np.log(mass.sum())
    assert np.allclose([path.mean[0], path.var[0], path.loglik], wanted, atol=1e-3)


@pytest.mark.parametrize("step", [0.3, 1.0])
@pytest.mark.parametrize("verb", [km.filter, km.smooth])
def test_good_readings_are_believed_when_the_prediction_is_vague(step, verb):
    model, truth, y = walk(step, 1000)
    path, cloud = verb(model, y), verb(model, y, method=km.Particles(1000, rng=0))
    assert np.std(path.mean - truth) < 1.15 * np.std(cloud.mean - truth)
    assert np.mean(((path.mean - truth) / path.std) ** 2) < 1.5
    assert np.mean(abs(path.mean - truth) < 1.96 * path.std) > 0.93


@pytest.mark.parametrize(("n", "static"), [(3, 0), (14, 0), (60, 57)])
def test_equal_components_are_one_gaussian(n, static):
    """In unrolled and looped code, with static states, gaps, correlated noise and an unknown start."""
    rng, moving = np.random.default_rng(1), n - static
    F, H = np.eye(n), rng.normal(size=(2, n))
    F[:moving, :moving] += 0.1 * rng.normal(size=(moving, moving))
    motion = lambda x: Gaussian(
        np.concatenate([F[:moving, :moving] @ x[:moving], x[moving:]]), std=np.arange(n) < moving
    )
    one = lambda x: Gaussian(H @ x, cov=[[1, 0.5], [0.5, 2]])
    prior, y = Gaussian(np.zeros(n), std=[np.inf] + [1] * (n - 1)), rng.normal(size=(12, 2))
    y[3, 0] = y[5] = np.nan
    plain, mixed = (km.Model(prior, motion, each) for each in (one, lambda x: Mixture([one(x), one(x)], [1, 3])))
    found, wanted = km.smooth(mixed, y), km.smooth(plain, y)
    assert np.allclose(found.mean, wanted.mean) and np.allclose(found.cov, wanted.cov)
    assert np.isclose(found.loglik, wanted.loglik)
    live = km.Live(mixed)
    for t, reading in enumerate(y):
        live.update(reading, t=t)
    assert np.allclose(live.mean, wanted.mean[-1]) and np.allclose(live.belief.cov, wanted.cov[-1])


def test_many_series_live_and_a_pickle_agree():
    model = walk(0.5, 1)[0]
    y = np.array([walk(0.5, 40, seed)[2] for seed in range(5)])
    together, live = km.filter(model, y), km.Live(model)
    for t, reading in enumerate(y[3]):
        live = pickle.loads(pickle.dumps(live)) if t == 20 else live
        live.update(reading, t=t)
    assert np.allclose([live.mean, live.loglik], [together.mean[3, -1], together.loglik[3]])


def test_sensors_of_one_form_keep_their_own_numbers():
    biased = lambda bias: lambda x: Mixture([Gaussian(x + bias, std=0.1), Gaussian(x + bias, std=5)], [0.9, 0.1])
    model = km.Model(Gaussian(0, std=3), None, {"a": biased(2.5), "b": biased(7.5)})
    path = km.filter(model, {"a": np.full(9, 3.5), "b": np.full(9, 8.5)})
    assert abs(path.mean[-1] - 1) < 0.01 and path.std[-1] < 0.03


def test_fit_finds_the_share_of_wild_readings():
    def build(step=km.Positive(1.0), wild=km.Between(0.3, 0, 1)):
        sensor = lambda x: Mixture([Gaussian(x, std=0.1), Gaussian(x, std=5)], [1 - wild, wild])
        return km.Model(Gaussian(0, std=3), km.RandomWalk(diffusion=step**2), sensor)

    fit = km.fit(build, walk(0.5, 1000)[2])
    assert fit.converged
    assert abs(fit.params["step"] - 0.5) < 3 * fit.stderr["step"] < 0.06
    assert abs(fit.params["wild"] - 0.1) < 3 * fit.stderr["wild"] < 0.04


def test_a_forecast_counts_a_rare_component():
    rare = lambda x: Mixture([Gaussian(x, std=0.1), Gaussian(x + 20, std=10)], [0.995, 0.005])
    ahead = km.filter(km.Model(Gaussian(1, std=0), None, rare), [1.0, 1.0]).forecast(steps=1)
    assert np.allclose([ahead.mean[0], ahead.var[0]], [1.1, 0.995 * 0.01 + 0.005 * 100 + 0.995 * 0.005 * 400])


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_exported_c_agrees(tmp_path):
    model, _, y = walk(0.5, 50)
    source, library = km.export_c(model, "walk", tmp_path)[1], tmp_path / "walk.so"
    subprocess.run(["cc", "-shared", "-fPIC", source, "-o", library, "-lm"], check=True)
    c, state, mean = ctypes.CDLL(str(library)), ctypes.create_string_buffer(4096), ctypes.c_double()
    c.walk_init(state)
    for reading in y:
        c.walk_update(state, ctypes.byref(ctypes.c_double(reading)))
        c.walk_predict(state, ctypes.c_double(1))
    c.walk_mean(state, ctypes.byref(mean))
    assert np.isclose(mean.value, km.filter(model, y).mean[-1])


def test_deviance_averages_about_one_under_its_own_distribution():
    noise = spiky(0.0)
    assert 0.85 < np.mean([noise.deviance(np.array([x])) for x in noise.sample(1500, rng=0)]) < 1.15


class Robot(NamedTuple):
    x: float
    y: float
    heading: km.Angle
    bias: float


def drive(r, dt):
    ahead = Robot(r.x + dt * np.cos(r.heading), r.y + dt * np.sin(r.heading), r.heading + 0.3 * dt, r.bias)
    return Gaussian(ahead, std=np.sqrt(dt) * np.array([0.01, 0.01, 0.01, 0]))


def ranging(r, anchor):
    distance = np.hypot(r.x - anchor[0], r.y - anchor[1]) + r.bias
    return Mixture([Gaussian(distance + 2, std=2), Gaussian(distance, std=0.1)], [0.1, 0.9])


@pytest.mark.parametrize("seed", range(6))
def test_a_robot_among_echoes_is_found_from_an_unknown_start(seed):
    t, anchors = 0.15 * np.arange(200), {"anchor": np.tile([[0, 0], [20, 0], [20, 15], [0, 15]], (50, 1))}
    start = Gaussian(Robot(9, 7, 0, 0.4), std=[2, 2, 2, 0])
    truth, y = km.simulate(km.Model(start, drive, ranging), t, inputs=anchors, rng=seed)
    model = km.Model(Gaussian(Robot(0, 0, 0, 0), std=[np.inf, np.inf, np.inf, 1]), drive, ranging)
    for verb, first in ((km.filter, 50), (km.smooth, 0)):
        path = verb(model, y, t, inputs=anchors)
        errors = (path.mean - truth)[first:, :2]
        assert abs(errors).max() < 0.3 and abs(errors / path.std[first:, :2]).max() < 4.5
