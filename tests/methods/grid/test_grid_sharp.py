"""Beliefs that are narrower than the grid's cells."""

import pickle
from typing import NamedTuple

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import kalmanac as km

G = km.Gaussian
LINE, UNEVEN = np.linspace(-10, 10, 101), 4 * np.sinh(np.linspace(-1.7, 1.7, 101))
GRID = km.Grid(LINE)


class Pose(NamedTuple):
    x: float
    heading: km.Angle


def line(sensor_std, noise=0.6, prior_std=1.0):
    motion = None if noise is None else lambda x: G(0.98 * x, std=noise)
    return km.Model(G(0.33, std=prior_std), motion, lambda x: G(x, std=sensor_std))


def plane(sensor):
    return km.Model(G([0.33, 0], std=1), lambda x: G([0.8 * x[0] + 0.2 * x[1], 0.7 * x[1]], std=0.5), sensor)


TURNING = km.Model(G(Pose(0, 3), std=[1, 0.3]), lambda s: G(s, std=[0.6, 0.3]), lambda s: G(s.heading, std=0.002))
LINEAR = {
    "half a cell": (line(0.09), [LINE]),
    "sharp": (line(0.01), [LINE]),
    "very sharp": (line(1e-7), [LINE]),
    "uneven": (line(0.01), [UNEVEN]),
    "static": (line(0.01, None), [LINE]),
    "static and blunt": (line(0.25, None), [LINE]),
    "one component": (plane(lambda x: G(x[0], std=0.01)), [LINE, LINE]),
    "oblique": (plane(lambda x: G(x[0] + 0.7 * x[1], std=0.02)), [LINE, LINE]),
    "both components": (plane(lambda x: G(x, std=0.003)), [LINE, LINE]),
    "angle": (TURNING, [LINE, np.linspace(-np.pi, np.pi, 73)]),
}


@pytest.mark.parametrize("verb", [km.filter, km.smooth])
@pytest.mark.parametrize("name", LINEAR)
def test_a_sharp_sensor_matches_kalman(name, verb):
    model, axes = LINEAR[name]
    y = km.simulate(model, np.arange(8.0), rng=1)[1]
    y[3] = np.nan
    exact, found = verb(model, y), verb(model, y, method=km.Grid(*axes))
    assert_allclose((found.mean - exact.mean) / exact.std, 0, atol=0.01)
    assert_allclose(found.std, exact.std, rtol=0.02)
    assert_allclose((np.array(found.interval(0.9)) - exact.interval(0.9)) / exact.std, 0, atol=0.3)  # level pieces
    assert found.loglik == pytest.approx(exact.loglik, abs=0.01)


def test_live_takes_sharp_readings_in_turn():
    model = plane({"a": lambda x: G(x[0] + x[1], std=0.02), "b": lambda x: G(x[0] - 2 * x[1], std=0.002)})
    exact, found = km.Live(model), km.Live(model, km.Grid(LINE, LINE))
    for time, sensor, reading in [(0, "a", 0.53), (0, "b", 0.07), (1, "b", -0.4), (1, "a", 1.01)]:
        found = pickle.loads(pickle.dumps(found))
        for live in exact, found:
            live.update(reading, sensor, t=time)
        assert_allclose(found.mean, exact.mean, atol=1e-4)
        assert_allclose(found.belief.cov, exact.belief.cov, rtol=0.01)
    assert found.loglik == pytest.approx(exact.loglik, abs=0.01)
    assert_allclose(found.belief.sample(20_000, rng=0).std(axis=0), exact.belief.std, rtol=0.05)
    assert found.belief.density.sum() * 0.04 == pytest.approx(1)


SENSORS = {
    "box": (lambda x: km.Uniform(x - 0.01, x + 0.01), lambda z, x: stats.uniform.pdf(z, x - 0.01, 0.02)),
    "student": (lambda x: km.StudentT(x, scale=0.005, df=3), lambda z, x: stats.t.pdf(z, 3, x, 0.005)),
    "echo in clutter": (
        lambda x: km.Mixture([G(x, std=0.004), km.Uniform(-20, 20)]),
        lambda z, x: (stats.norm.pdf(z, x, 0.004) + 1 / 40) / 2,
    ),
    "three peaks": (lambda x: G(x**3 - 2 * x, std=0.01), lambda z, x: stats.norm.pdf(z, x**3 - 2 * x, 0.01)),
    "sharp on one side": (
        lambda x: G(x, std=0.003) if x > 0 else km.Mixture([G(-x, std=1), G(-x, std=1)]),
        lambda z, x: stats.norm.pdf(z, abs(x), np.where(x > 0, 0.003, 1)),
    ),
}


@pytest.mark.parametrize("y", [[0.29], [0.7], [0.647, 0.65]])
@pytest.mark.parametrize("name", SENSORS)
def test_any_sharp_sensor_matches_a_fine_sum(name, y):
    (sensor, density), x = SENSORS[name], np.linspace(-5, 5, 100_000)
    mass = stats.norm.pdf(x, 0.33, 1) * 1e-4 * np.prod([density(z, x) for z in y], axis=0)
    mean = np.average(x, weights=mass)
    std = np.sqrt(np.average((x - mean) ** 2, weights=mass))
    path = km.filter(km.Model(G(0.33, std=1), None, sensor), y, method=GRID)
    assert_allclose([path.mean[-1], path.std[-1]], [mean, std], atol=0.02 * std)
    assert path.loglik == pytest.approx(np.log(mass.sum()), abs=0.02)


@pytest.mark.parametrize("verb", [km.filter, km.smooth])
@pytest.mark.parametrize(("sensor_std", "noise"), [(0.01, 0.05), (0.01, 0), (0.08, 0.002), (0.3, 0)])
def test_with_noise_narrower_than_a_cell_too_the_spread_covers_the_error(verb, sensor_std, noise):
    model = km.Model(G(0.33, std=1), lambda x: G(x, std=noise), lambda x: G(x, std=sensor_std))
    truth, y = km.simulate(model, np.arange(100), rng=1)
    y[5::7] = np.nan
    path = verb(model, y, method=GRID)
    errors = (path.mean - truth) / path.std
    assert np.sqrt(np.mean(errors**2)) < 1.4 and abs(errors).max() < 3.5
    assert path.std[20:].max() < 0.15


@pytest.mark.parametrize("verb", [km.filter, km.smooth])
@pytest.mark.parametrize("axis", [np.linspace(-12, 12, 81), 6 * np.sinh(np.linspace(-4 / 3, 4 / 3, 81))])
@pytest.mark.parametrize(
    ("noise", "sensor", "seed"),
    [
        ({"std": 0.037}, km.Linear([[1, 0]], std=0.1), 18),
        ({"std": 0.005}, km.Linear([[1, 0.6]], std=0.073), 24),
        ({"factor": [[0.007], [0.014]]}, km.Linear([[1, 0.6]], std=0.0063), 9),
    ],
)
def test_a_belief_that_stays_within_a_cell_of_a_plane_covers_its_error(verb, axis, noise, sensor, seed):
    model = km.Model(G([0.3, 0.1], std=1), km.Linear([[0.9, 0.4], [0, 0.8]], **noise), sensor)
    truth, y = km.simulate(model, np.arange(30), rng=seed)
    y[7::9] = np.nan
    path = verb(model, y, method=km.Grid(axis, axis))
    assert abs((path.mean - truth) / path.std).max() < 3.5
    assert path.std[5:].max() < 0.3


def test_the_smoother_follows_a_sharp_reading_back_through_a_stretch():
    model = km.Model(G(0.0, std=0.4), lambda x: G(6 * x, std=0.01), lambda x: G(x, std=0.01))
    first = km.smooth(model, [np.nan, 1.8], method=GRID)[0]
    assert first.mean == pytest.approx(0.3, abs=0.005) and first.std < 0.12


def test_a_sharp_reading_beside_a_wall_stays_on_its_side():
    sharp = line(0.003, None)
    model = km.Model(sharp.prior, None, sharp.sensor, constraints=[km.Constraint(lambda x: x, lower=0.03)])
    clear, touching = (km.filter(model, [z], method=GRID)[0] for z in (0.06, 0.03))
    assert_allclose([clear.mean, clear.std], [0.06, 0.003], rtol=0.01)
    assert_allclose([touching.mean, touching.std], [stats.halfnorm.mean(0.03, 0.003), 0.0018], atol=2e-4)


@pytest.mark.parametrize("reading", [-10.07, -9.93, 10.04])
def test_a_sharp_reading_in_the_last_cell(reading):
    model = km.Model(km.Uniform(-10.1, 10.1), lambda x: G(x, std=1), lambda x: G(x, std=0.003))
    belief = km.filter(model, [reading], method=GRID)[0]
    assert_allclose([belief.mean, belief.std], [reading, 0.003], atol=1e-5)


def test_a_discrete_state_is_not_divided():
    cells, step = np.arange(5), lambda x: km.Mixture([G((x + 1) % 5, std=0), G(x, std=0)])
    path = km.filter(km.Model(G(2.0, std=0), step, lambda x: G(x, std=0.3)), [2.1, 2.6], method=km.Grid(cells))
    fits = stats.norm.pdf(2.6, [2, 3], 0.3)
    assert_allclose(path[1].density[2:4], fits / fits.sum())
    assert path.std[0] == 0

    doors = km.Model(km.Uniform(-0.5, 4.5), step, lambda x: G(1.0 if x == 1 or x == 2 else 0.0, std=0.3))
    fits = stats.norm.pdf(1, [0, 1, 1, 0, 0], 0.3)
    assert_allclose(km.filter(doors, [1], method=km.Grid(cells))[0].density, fits / fits.sum())


def test_a_field_and_a_sensor_that_cannot_be_compiled_keep_the_pieces():
    model = km.Model(TURNING.prior, None, lambda s: G(stats.norm.ppf(0.5, s.x), std=0.02))
    with pytest.warns(km.SlowModelWarning):
        belief = km.filter(model, [0.33], method=km.Grid(LINE[30:-30], np.linspace(2, 4, 7)))[0]
    assert_allclose([belief["x"].mean, belief["x"].std], [0.33, 0.02], atol=2e-4)


def test_a_ring_too_thin_to_find_is_an_error():
    model = km.Model(G([3, 3], var=1), None, lambda p: G(np.hypot(p[0], p[1]), std=1e-9))
    with pytest.raises(km.ModelError, match=r"row 0.*more noise"):
        km.filter(model, [4], method=km.Grid(LINE, LINE))
