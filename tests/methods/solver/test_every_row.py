"""A filter's std covers its error on the way to the answer too: while the belief is a ring, a valley or many peaks."""

import pickle
from functools import partial

import numpy as np
import pytest
from specimens import close

import kalmanac as km
from kalmanac import Gaussian

RUNS = 10


def reentry():
    """A falling body, whose drag wakes as the air thickens. The motion is straight at the first look."""

    def fall(x):
        height, speed, drag = x
        slowing = np.exp(drag - height / 8000) * speed**2
        return Gaussian([height - 0.2 * speed, speed + 0.2 * (9.8 - slowing), drag], std=[0, 0.1, 0])

    radar = lambda x: Gaussian(np.hypot(2e4, x[0]), std=30)
    model = km.Model(Gaussian([4e4, 1500, -7.5], std=[1e3, 200, 1]), fall, radar)
    return model, model.prior, 100


def reentry_from_nothing():
    """Its first readings are fitted best with no drag at all, at a logarithm of minus infinity."""
    return reentry()[0], Gaussian([3e4, 0, -7], std=np.inf), 60


def terrain():
    """The ground is straight near any height that is read, but that height comes back in many places."""
    ground = lambda x: Gaussian(5 * np.sin(x / 7) + 3 * np.sin(x / 3.1 + 1) + 2 * np.sin(x / 17), std=0.5)
    model = km.Model(Gaussian(0, std=30), lambda x: Gaussian(x + 1, std=0.1), ground)
    return model, model.prior, 50


def beacons(count=5):
    """Each has a mirror image until the robot turns, so there are 32 maps that fit."""

    def ranges(places, t):
        robot = 0.5 * np.array([t, np.maximum(t - 30, 0)])
        return Gaussian(np.sqrt(((places.reshape(-1, 2) - robot) ** 2).sum(axis=1)), std=0.2)

    model = km.Model(Gaussian(np.zeros(2 * count), std=25), None, ranges)
    return model, model.prior, 60


def satellites_in_turn():
    """They are so far away that a range is straight for kilometres, but the receiver starts at the Earth's centre."""
    sky = 2.65e7 * np.array([[1, 0, 0], [0.8, 0.6, 0], [0.8, -0.3, 0.5], [0.8, -0.3, -0.5], [0.7, 0, 0.7]])
    sensor = lambda x, t: Gaussian(np.linalg.norm(x[:3] - sky[int(t % 5)]) + x[3], std=3)
    model = km.Model(Gaussian([6.3e6, 0, 0, 0], std=[1e4, 1e6, 1e6, 1e5]), km.RandomWalk(diffusion=1), sensor)
    return model, Gaussian(np.zeros(4), std=np.inf), 30


def corners_in_turn():
    """Four ranges pin down a place and a velocity, but in several ways."""
    corners = np.array([[0, 0], [40, 0], [0, 40], [40, 40.0]])
    motion = lambda x: Gaussian(np.concatenate([x[:2] + x[2:], x[2:]]), std=[0, 0, 0.02, 0.02])
    sensor = lambda x, t: Gaussian(np.linalg.norm(x[:2] - corners[int(t % 4)]), std=0.3)
    model = km.Model(Gaussian([20, 20, 0, 0], std=[20, 20, 0.3, 0.3]), motion, sensor)
    return model, Gaussian(np.zeros(4), std=np.inf), 8


def satellite_from_rest():
    """Gravity bends its first step by little beside the unknown velocity, and by much beside the next reading."""

    def fall(x):
        pull = lambda position: -100 * 3.986e14 * position / np.linalg.norm(position) ** 3
        velocity = x[2:] + pull(x[:2])
        position = x[:2] + 200 * velocity
        return Gaussian(np.concatenate([position, velocity + pull(position)]), std=[0, 0, 0.01, 0.01])

    model = km.Model(Gaussian([7e6, 0, 0, 7.6e3], std=[1e5, 1e5, 100, 100]), fall, lambda x: Gaussian(x[:2], std=100))
    return model, Gaussian([1e7, 0, 0, 0], std=np.inf), 10


def errors_of(verb, world, prior, rows):
    truth, y = km.simulate(world, np.tile(np.arange(rows), (RUNS, 1)), rng=0)
    path = verb(km.Model(prior, world.motion, world.sensor), y)
    return (abs(path.mean - truth) / path.std).reshape(RUNS, rows, -1)


@pytest.mark.parametrize(
    ("problem", "method"),
    [(each, km.Extended) for each in (reentry, reentry_from_nothing, terrain, beacons)]
    + [(each, km.Unscented) for each in (reentry, reentry_from_nothing)],
)
def test_few_rows_are_far_off_with_a_small_deviation(problem, method):
    errors = errors_of(partial(km.filter, method=method()), *problem())
    assert errors[:, -1].max() < 5 and np.mean(errors.max(axis=2) > 5) < 0.07
    assert np.mean(errors < 1.96) > 0.87 and np.median(errors) > 0.4


@pytest.mark.parametrize("problem", [satellites_in_turn, corners_in_turn, satellite_from_rest])
def test_the_readings_that_pin_down_an_unknown_start_leave_no_row_far_off(problem):
    errors = errors_of(km.filter, *problem())
    assert errors.max() < 5 and np.median(errors[:, -1]) > 0.3


@pytest.mark.parametrize("seed", [4, 11])
def test_a_smoother_keeps_a_path_that_costs_more_but_is_wider(seed):
    """A magnet over four sensors has a low place and a high one that read alike. The low one absorbs more noise."""
    sensors = np.array([[0, 0, 0], [1, 0, 0], [0, 1, 0], [1, 1, 0.0]])

    def field(x):
        square = ((x - sensors) ** 2).sum(axis=1)
        return Gaussian((3 * x[2] ** 2 / square - 1) / square**1.5, std=0.02)

    model = km.Model(Gaussian([0.5, 0.5, 0.8], std=[0.3, 0.3, 0.15]), lambda x: Gaussian(x, std=0.005), field)
    truth, y = km.simulate(model, np.arange(80), rng=seed)
    path = km.smooth(model, y)
    assert abs(path.mean - truth).max() < 0.05 and (abs(path.mean - truth) / path.std).max() < 5


def test_a_first_range_leaves_the_whole_ring():
    model = km.Model(Gaussian([1.0, 0.0], std=20), None, km.Range(at="at", std=0.1))
    belief = km.filter(model, [10.0], inputs={"at": np.zeros((1, 2))})[0]
    assert belief.std.min() > 5


def test_a_saturating_sensor_is_not_read_on_its_steep_side():
    model = km.Model(Gaussian(0, std=1), lambda x: Gaussian(x, std=0.3), lambda x: Gaussian(np.tanh(x), std=0.05))
    errors = errors_of(km.smooth, model, model.prior, 150)
    assert 0.9 < np.mean(errors < 1.96) < 0.98


def test_a_smoother_has_the_filters_loglik_though_it_began_from_a_sketch():
    model, _, rows = terrain()
    y = km.simulate(model, np.arange(rows), rng=0)[1]
    path, loglik = km.smooth(model, y), km.filter(model, y).loglik
    close([pickle.loads(pickle.dumps(path)).loglik, path.at([3.0]).loglik, path.loglik], loglik)


def test_live_gives_each_reading_its_own_time_though_nothing_moves():
    model, _, rows = beacons()
    y, live = km.simulate(model, np.arange(rows), rng=0)[1], km.Live(model)
    path = km.filter(model, y)
    for t, reading in enumerate(y):
        live.update(reading, t=t)
        close([live.mean, live.belief.std], [path.mean[t], path.std[t]], 1e-6)
