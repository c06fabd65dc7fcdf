"""`diagnose` finds planted faults, and stays quiet on a right model."""

import re

import numpy as np
import pytest

import kalmanac as km


def model(radar=1.0, lidar=0.5, diffusion=0.1, offset=0.0, df=None):
    motion = km.ConstantVelocity(2, diffusion=diffusion)
    noisy = lambda mean: km.StudentT(mean, scale=radar, df=df) if df else km.Gaussian(mean, std=radar)
    sensors = {
        "radar": lambda s: noisy(s.position + np.array([0, offset])),
        "lidar": lambda s: km.Gaussian(s.position, std=lidar),
    }
    return km.Model(km.Gaussian(motion.State(np.zeros(2), np.zeros(2)), std=5), motion, sensors)


def diagnosed(world, believed=None, rows=1000, seed=0, verb=km.filter, **options):
    t = 0.2 * np.arange(rows)
    truth, y = km.simulate(world, t, rng=seed)
    y["lidar"][::3, 0] = y["radar"][::7] = np.nan
    return verb(believed or model(), y, t, **options).diagnose(truth)


@pytest.mark.parametrize("rows", [10, 60, 500, 20_000])
@pytest.mark.parametrize("options", [{}, {"gate": 0.99}, {"verb": km.smooth}])
def test_a_right_model_gets_no_advice(rows, options):
    assert [found for seed in range(12) if not (found := diagnosed(model(), None, rows, seed, **options)).ok] == []


def test_heavy_tails_that_are_declared_get_no_advice():
    assert all(diagnosed(model(df=4), model(df=4), seed=seed).ok for seed in range(8))


@pytest.mark.parametrize(
    ("world", "options", "first"),
    [
        (model(radar=3), {}, r"radar errors are (2\.[89]|3|3\.[12])x the stated std: raise"),
        (model(radar=3), {"gate": 0.999}, r"radar errors are (2\.[789]|3|3\.[12])x"),
        (model(radar=0.2), {}, r"radar errors are 0\.[23]\d?x the stated std: lower"),
        (model(diffusion=3), {}, "lags. Raise the motion's noise"),
        (model(offset=1), {}, r"radar's x_1 reads 0\.\d+ std high"),
        (model(df=2), {}, "radar readings are wild|radar errors are 1.[23]x"),
    ],
)
def test_a_planted_fault_is_named_first(world, options, first):
    assert re.search(first, diagnosed(world, **options).advice[0])


def test_too_much_motion_noise_is_named():
    found = diagnosed(model(), model(diffusion=100))
    assert "Lower the motion's noise" in repr(found) and "cautious" in found.advice[-1]


def test_spikes_are_named_unless_a_gate_takes_them():
    walk = km.Model(km.Gaussian(0, var=1), km.RandomWalk(diffusion=1e-4), lambda x: km.Gaussian(x, var=1))
    _, y = km.simulate(walk, 2000, rng=0)
    y[::40] += 15 * (-1) ** np.arange(50)
    assert "wild" in km.filter(walk, y).diagnose().advice[-1]
    gated = km.filter(walk, y, gate=0.999).diagnose()
    assert gated.ok and gated.sensors["sensor"].rejected >= 50


def test_the_figures_match_their_definitions_over_many_series_and_an_unknown_start():
    walk = lambda std: km.Model(km.Gaussian(0, std=std), km.RandomWalk(diffusion=1), lambda x: km.Gaussian(x, var=1))
    truth, y = km.simulate(walk(1), np.tile(np.arange(30), (40, 1)), rng=0)
    path = km.filter(walk(np.inf), y)
    found = path.diagnose(truth)
    assert found.ok and found.sensors["sensor"].count == 40 * 29
    assert found.sensors["sensor"].nis.value == pytest.approx(path.innovations.nis[:, 1:].mean())
    assert found.nees.value == pytest.approx(np.mean((path.mean - truth) ** 2 / path.var))
    with pytest.raises(km.DataError, match="shape"):
        path.diagnose(truth.T)


def test_spikes_under_heavy_tails_do_not_show_as_a_wrong_size():
    rng = np.random.default_rng(0)
    y = rng.normal(size=600) + 100 * (rng.random(600) < 0.04)
    found = km.filter(km.Model(km.Gaussian(0, std=1), None, lambda x: km.StudentT(x, scale=1, df=4)), y).diagnose()
    assert found.ok and found.sensors["sensor"].nis.ok


@pytest.mark.parametrize(
    "sensor",
    [
        lambda x: km.Poisson(0.05 * np.exp(x)),
        lambda x: km.Mixture([km.Gaussian(x, std=0.1), km.Gaussian(x, std=5)], [0.9, 0.1]),
    ],
)
def test_a_right_density_whose_typical_error_is_small_is_not_told_to_shrink(sensor):
    world = km.Model(km.Gaussian(0, std=0.1), None, sensor)
    found = km.filter(world, km.simulate(world, np.arange(3000), rng=0)[1]).diagnose()
    assert found.ok and found.sensors["sensor"].nis.ok
