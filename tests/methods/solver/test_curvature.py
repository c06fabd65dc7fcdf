"""Motions whose bend outweighs their noise, and paths whose peak lies beside their mass."""

import numpy as np
import pytest

import kalmanac as km
from kalmanac import Gaussian


def runge_kutta(rate, noise):
    def motion(x, step=0.05):
        a = rate(x)
        b = rate(x + step / 2 * a)
        c = rate(x + step / 2 * b)
        return Gaussian(x + step / 6 * (a + 2 * b + 2 * c + rate(x + step * c)), std=noise)

    return lambda x: motion(x)


def lorenz63():
    rate = lambda x: np.array([10 * (x[1] - x[0]), x[0] * (28 - x[2]) - x[1], x[0] * x[1] - 8 / 3 * x[2]])
    return km.Model(Gaussian([1.0, 1, 25], std=3), runge_kutta(rate, 0.05), lambda x: Gaussian(x[0], std=2))


def lorenz96():
    """Enough states for the looped tier."""
    rate = lambda x: (np.roll(x, -1) - np.roll(x, 2)) * np.roll(x, 1) - x + 8
    return km.Model(Gaussian(np.arange(10.0) % 3, std=1), runge_kutta(rate, 0.03), lambda x: Gaussian(x[::2], std=1.5))


def coverage(path, truth):
    return (abs(path.mean - truth) < 1.96 * path.std).mean(axis=(0, 1))


@pytest.mark.parametrize("make", [lorenz63, lorenz96])
def test_a_chaotic_motion_with_little_noise_is_not_lost(make):
    model = make()
    truth, y = km.simulate(model, np.tile(np.arange(800.0), (8, 1)), rng=0)
    assert 0.9 < coverage(km.filter(model, y), truth).mean() < 0.99


def test_live_adds_the_same_curvature():
    model = lorenz63()
    _, y = km.simulate(model, np.arange(200.0), rng=1)
    live = km.Live(model)
    for t, reading in enumerate(y):
        live.update(reading, t=t)
    path = km.filter(model, y)
    np.testing.assert_allclose(live.belief.std, path.std[-1], rtol=1e-6)
    np.testing.assert_allclose(live.mean, path.mean[-1], rtol=1e-6)


def test_a_peak_that_is_biased_by_a_deviation_or_two_gives_way():
    motion = lambda x: Gaussian([x[1] * x[0], x[1]], std=[1, 0])
    model = km.Model(Gaussian([0.0, 0.6], std=[1, 0.2]), motion, lambda x: Gaussian(x[0], std=1))
    truth, y = km.simulate(model, np.tile(np.arange(200.0), (60, 1)), rng=1)
    assert coverage(km.smooth(model, y), truth).min() > 0.87


@pytest.mark.parametrize("method", [km.Extended(iterations=1), km.Particles(50, rng=0)])
def test_a_start_is_refused_where_nothing_would_use_it(method):
    model = km.Model(Gaussian(0.5, std=3), None, lambda x: Gaussian(x**2, std=1))
    with pytest.raises(km.ModelError, match="start= says where a search begins"):
        km.smooth(model, [4.0, 4.1], method=method, start=-1.0)
