"""An unknown start that the first readings barely show, against least squares on all of them."""

import numpy as np
import pytest
from scipy.linalg import block_diag
from specimens import close

import kalmanac as km

DAYS = np.arange(800.0)


def harmonics(count):
    angles = np.outer(DAYS, 2 * np.pi * np.arange(1, count + 1) / 365.25)
    return np.column_stack([DAYS**0, *(wave(angle) for angle in angles.T for wave in (np.cos, np.sin))])


def least_squares(design, y):
    """The coefficients, their deviations under unit noise, and the variance of the noise."""
    inverse = np.linalg.pinv(design)
    residuals = y - design @ inverse @ y
    return inverse @ y, np.linalg.norm(inverse, axis=1), residuals @ residuals / np.subtract(*design.shape)


def readings(design, *shape):
    rng = np.random.default_rng(0)
    return design @ rng.normal(size=design.shape[1]) + rng.normal(size=(*shape, len(design)))


def regression(size, noise=1.0):
    return km.Model(km.Gaussian(np.zeros(size), std=np.inf), None, lambda b, x: km.Gaussian(x @ b, var=noise))


@pytest.mark.parametrize("design", [harmonics(6), np.vander(DAYS / 400 - 1, 7)], ids=["waves", "powers"])
def test_a_regression_and_the_fit_of_its_noise(design):
    y, size = readings(design), design.shape[1]
    mean, std, noise = least_squares(design, y)
    path = km.smooth(regression(size), y, inputs={"x": design})
    assert abs((path.mean - mean) / std).max() < 0.01
    close(path.std / std, 1)
    fit = km.fit(lambda noise=km.Positive(3.0): regression(size, noise), y, inputs={"x": design})
    assert fit.converged and fit.params["noise"] == pytest.approx(noise, rel=2e-3)


def test_turning_waves_under_two_readings_a_row():
    turn = lambda angle: [[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]]
    motion = km.Linear(block_diag(1, *map(turn, 2 * np.pi * np.arange(1, 7) / 365.25)), var=0)
    sensor = km.Linear(np.tile(harmonics(6)[0], (2, 1)), var=2)
    y = readings(harmonics(6), 2).T
    mean, std, _ = least_squares(harmonics(6), y.mean(axis=1))
    path = km.smooth(km.Model(km.Gaussian(np.zeros(13), std=np.inf), motion, sensor), y)
    assert abs((path.mean[0] - mean) / std).max() < 0.01
    close(path.std[0] / std, 1, 1e-6)


def test_live_and_many_series_agree_with_one_run():
    design = harmonics(4)
    y, model = readings(design, 5), regression(9)
    alone, live = km.filter(model, y[0], inputs={"x": design}), km.Live(model)
    for reading, x in zip(y[0], design, strict=True):
        live.update(reading, x=x)
    together = km.filter(model, y[..., None], inputs={"x": design[None]})
    for mean, loglik in ((live.mean, live.loglik), (together.mean[0, -1], together.loglik[0])):
        assert abs((mean - alone.mean[-1]) / alone.std[-1]).max() < 1e-3
        assert loglik == pytest.approx(alone.loglik, abs=1e-3)


@pytest.mark.parametrize("count", [20, 100])
def test_many_nearly_alike_readings_in_one_row(count):
    design = harmonics(6)
    y, inputs = readings(design), {"x": design.reshape(1, -1, count, 13)}
    mean, std, _ = least_squares(design, y)
    path = km.filter(regression(13), y.reshape(1, -1, count), inputs=inputs)
    assert abs((path.mean[0, -1] - mean) / std).max() < 0.01
    close(path.std[0, -1] / std, 1, 1e-6)
