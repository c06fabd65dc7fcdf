"""Localization, and states too many for a covariance."""

import tracemalloc
from typing import NamedTuple

import numpy as np
import pytest
from numpy.testing import assert_allclose

import kalmanac as km
from kalmanac.methods.ensemble.reach import taper

G = km.Gaussian


@pytest.fixture(autouse=True)
def large_from_a_hundred_states(monkeypatch):
    monkeypatch.setattr("kalmanac.tracing.function.MOST_STATES", 100)


def lorenz96(x):
    slope = lambda x: (np.roll(x, -1) - np.roll(x, 2)) * np.roll(x, 1) - x + 8
    k = [slope(x)]
    for share in (0.025, 0.025, 0.05):
        k.append(slope(x + share * k[-1]))
    return x + 0.05 / 6 * (k[0] + 2 * k[1] + 2 * k[2] + k[3])


def twin(n, rows):
    rng = np.random.default_rng(0)
    states = [8 + rng.normal(size=n)]
    for _ in range(100 + rows):
        states.append(lorenz96(states[-1]))
    truth = np.array(states[-rows:])
    prior = G(truth[0] + 0.3 * rng.normal(size=n), std=0.3)
    return (
        km.Model(prior, lambda x: G(lorenz96(x), var=0), lambda x: G(x, var=1)),
        truth,
        truth + rng.normal(size=truth.shape),
    )


def rms(x):
    return np.sqrt(np.mean(x**2))


def influence(sensor, localize, reading=1.0, n=150, motion=lambda x: G(x, var=0), **inputs):
    """How a reading moves states that are perfectly correlated, as a share of the most that it moves any."""
    live = km.Live(
        km.Model(G(np.zeros(n), factor=np.ones((n, 1))), motion, sensor), km.Ensemble(6, rng=0, localize=localize)
    )
    live.predict()
    live.update(reading, **inputs)
    return live.mean / live.mean[abs(live.mean).argmax()]


INDEX = np.arange(150)


def test_the_taper_has_the_published_values_and_is_a_correlation():
    assert_allclose(taper(np.array([0, 0.25, 0.5, 0.75, 1, 3])), [1, 263 / 384, 5 / 24, 19 / 1152, 0, 0])
    assert np.linalg.eigvalsh(taper(abs(INDEX[:, None] - INDEX) / 20)).min() > 0


@pytest.mark.parametrize("sensor", [lambda x: G(x[2], var=1), lambda x: G(np.exp(x[2]), var=1)])
def test_a_radius_alone_finds_the_place_and_whether_the_ends_meet(sensor):
    line = lambda x: G(
        np.convolve(x, [0.25, 0.5, 0.25], "same") / np.convolve(np.ones(150), [0.25, 0.5, 0.25], "same"), var=0
    )
    assert_allclose(influence(sensor, 10, motion=line), taper(abs(INDEX - 2) / 10), atol=1e-5)
    ring = influence(sensor, 10, motion=lambda x: G(np.roll(x, 1), var=0))
    assert_allclose(ring, taper(np.minimum(abs(INDEX - 2), 152 - INDEX) / 10), atol=1e-5)


def test_a_reading_of_several_states_reaches_from_all_of_them():
    assert_allclose(influence(lambda x: G(x[60:80].mean(), var=1), 5)[[40, 66, 73, 100]], [0, 1, 1, 0], atol=0.05)
    assert_allclose(influence(lambda x: G(x[71] - 0.5 * x[70], var=1), 5)[[60, 71, 80]], [0, 1, 0], atol=0.05)
    assert_allclose(influence(lambda x: G(x.mean(), var=1), km.Localization(5, period=150)), 1)


def test_a_sensor_that_moves():
    model = km.Model(G(np.zeros(150), var=1), None, lambda x, where: G(x[int(where)], var=1))
    path = km.filter(model, [1.0, 1.0], inputs={"where": [20, 100]}, method=km.Ensemble(8, rng=0, localize=3))
    assert np.flatnonzero(abs(path.mean[1]) > 1e-9).tolist() == [18, 19, 20, 21, 22, 98, 99, 100, 101, 102]


def test_places_on_a_cylinder_with_one_state_that_is_everywhere():
    places = np.indices((10, 15)).reshape(2, -1).T.astype(float)
    places[80] = np.nan
    wanted = np.nan_to_num(taper(np.hypot(places[:, 0], np.minimum(places[:, 1], 15 - places[:, 1])) / 4), nan=1)
    options = {"places": places, "period": [np.inf, 15]}
    assert_allclose(influence(lambda x: G(x[0], var=1), km.Localization(4, **options)), wanted, atol=1e-6)
    assert_allclose(
        influence(lambda x: G(x[9], var=1), km.Localization(4, readings=[[0, 0]], **options)), wanted, atol=1e-9
    )
    assert_allclose(influence(lambda x: G(x[80], var=1), km.Localization(4, **options)), 1)


class Flow(NamedTuple):
    height: np.ndarray
    speed: np.ndarray
    drag: float


def test_arrays_of_one_length_share_their_places():
    model = km.Model(
        G(Flow(np.zeros(9), np.zeros(9), 0), factor=np.ones((19, 1))), None, lambda s: G(s.speed[4], var=1)
    )
    mean = km.filter(model, [2.0], method=km.Ensemble(6, rng=0, localize=3)).mean[0]
    assert_allclose(mean, np.r_[np.tile(taper(abs(np.arange(9) - 4) / 3), 2), 1], atol=1e-6)


@pytest.mark.parametrize("noise", [{"var": 1}, {"cov": 0.5 + np.eye(4)}])
@pytest.mark.parametrize("readings", [None, [np.nan, 1, np.nan, np.nan]])
def test_a_vast_radius_is_no_localization(noise, readings):
    model = km.Model(G(np.zeros(5), cov=1 + np.eye(5)), None, lambda x: G([x[3], x.sum(), x[0] - x[4], x[1]], **noise))
    y, method = (
        [[1, 2, np.nan, 0], [0, 1, 2, 3]],
        km.Ensemble(8, rng=0, localize=km.Localization(1e7, readings=readings)),
    )
    exact, found = km.filter(model, y), km.filter(model, y, method=method)
    assert_allclose(np.c_[found.mean, found.var], np.c_[exact.mean, exact.var], atol=1e-8)
    assert_allclose(found.loglik, exact.loglik)


def test_a_student_sensor_is_localized_too():
    model = km.Model(G(np.zeros(5), cov=1 + np.eye(5)), None, lambda x: km.StudentT(x[::2], scale=1, df=3))
    wide, whole = (km.filter(model, [[1, 9, 0]], method=km.Ensemble(8, rng=0, localize=r)) for r in (1e7, None))
    assert_allclose(wide.mean, whole.mean, atol=1e-7)


@pytest.mark.parametrize(("n", "localize", "limit"), [(40, None, 0.21), (200, 30, 0.23)])
def test_lorenz96_is_tracked_with_an_honest_spread(n, localize, limit):
    model, truth, y = twin(n, 120)
    method = km.Ensemble(40, rng=0, inflation=1.02, localize=localize)
    paths = [verb(model, y, method=method) for verb in (km.filter, km.smooth)]
    errors = [rms((path.mean - truth)[20:]) for path in paths]
    assert errors[0] < limit and errors[1] < 0.7 * errors[0]
    assert all(0.6 < error / rms(path.std[20:]) < 1.4 for error, path in zip(errors, paths, strict=True))


@pytest.mark.parametrize("localize", [None, 10])
def test_no_matrix_of_states_by_states_is_formed(localize):
    model, _, y = twin(5000, 3)
    tracemalloc.start()
    try:
        path = km.smooth(model, y, method=km.Ensemble(12, rng=0, localize=localize))
        assert path[1].points.shape == (12, 5000)
        assert_allclose(path.innovations.nis / 5000, 1, atol=0.2)
        assert tracemalloc.get_traced_memory()[1] < 75e6  # such a matrix takes 200 MB
    finally:
        tracemalloc.stop()
    with pytest.raises(km.ModelError, match="too large"):
        _ = km.Live(model, km.Ensemble(12, rng=0)).update(y[0]).gain


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"places": np.arange(7)}, "places has shape"),
        ({"places": np.full(150, np.inf)}, "finite"),
        ({"places": np.full(150, np.nan)}, "all NaN"),
        ({"period": [1, 2]}, "period"),
        ({"period": -1}, "period"),
        ({"readings": [1, 2]}, "readings.*has shape"),
        ({"readings": {"radar": [1]}}, "no sensor"),
        ({}, "place cannot be found"),
    ],
)
def test_bad_localizations(options, message):
    with pytest.raises(km.ModelError, match=message):
        influence(lambda x: G(np.round(x[3]), var=1), km.Localization(5, **options))
