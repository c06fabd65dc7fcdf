"""A filter that solves its recent readings again is still causal, and the same in `filter` and `Live`."""

import copy
import pickle

import numpy as np
import pytest
from specimens import Pose, close, same_moments

import kalmanac as km
from kalmanac import Gaussian

CORNERS = np.array([[0, 0], [20, 0], [20, 15], [0, 15.0]])


def drive(pose, dt, t, turn):
    x, y = pose.x + dt * np.cos(pose.heading), pose.y + dt * np.sin(pose.heading)
    return Gaussian(Pose(x, y, pose.heading + dt * (turn + 0.05 * np.sin(t))), std=np.sqrt(dt) * 0.05)


SENSORS = {
    "range": lambda pose, place: Gaussian(np.hypot(pose.x - place[0], pose.y - place[1]), std=0.1),
    "buoy": lambda pose, t: Gaussian(np.hypot(pose.x - 10 * np.cos(t), pose.y + 5), std=0.3),
}
LOST = km.Model(Gaussian(Pose(5.0, 5.0, 0.0), std=[8, 8, 3]), drive, SENSORS)


def journey(rows, seed=0):
    """Times, inputs, readings and the truth."""
    rng = np.random.default_rng(seed)
    t = rng.uniform(0.1, 0.4, rows).cumsum()
    inputs = {"turn": rng.uniform(0.1, 0.4, rows), "place": np.resize(CORNERS, (rows, 2))}
    world = km.Model(Gaussian(Pose(12.0, 9.0, 2.5), std=0), drive, SENSORS)
    truth, y = km.simulate(world, t, inputs=inputs, rng=rng)
    y["range"][5::7], y["buoy"][1::3] = np.nan, np.nan
    return t, inputs, y, truth


def take(live, k, t, inputs, y):
    if k:
        live.predict(to=t[k], turn=inputs["turn"][k - 1])
    live.update(y["range"][k], "range", place=inputs["place"][k])
    return live.update(y["buoy"][k], "buoy")


def first(rows, arrays):
    return {name: x[:rows] for name, x in arrays.items()}


def test_the_textbook_filter_is_lost_where_the_default_is_not():
    t, inputs, y, truth = journey(40)
    paths = [km.filter(LOST, y, t, inputs=inputs, method=km.Extended(iterations=k)) for k in (None, 1)]
    default, textbook = (abs((path.mean - truth) / path.std)[10:, :2].max() for path in paths)
    assert default < 4 and textbook > 10


def test_a_prefix_of_the_readings_gives_a_prefix_of_the_result():
    t, inputs, y, _ = journey(40)
    path = km.filter(LOST, y, t, inputs=inputs)
    for rows in (2, 3, 4, 5, 8, 9, 17, 33):
        same_moments(path, km.filter(LOST, first(rows, y), t[:rows], inputs=first(rows, inputs)), rows=slice(rows))


@pytest.mark.parametrize(
    ("method", "rows"), [(km.Extended(), 700), (km.Unscented(), 40)], ids=["past the window's end", "sigma"]
)
def test_live_equals_filter_at_every_row(method, rows):
    t, inputs, y, _ = journey(rows)
    path, live = km.filter(LOST, y, t, inputs=inputs, method=method), km.Live(LOST, method, t0=t[0])
    means, covs, expected = [], [], []
    for k in range(rows):
        expected.append(take(live, k, t, inputs, y).expected)
        means.append(live.mean)
        covs.append(live.belief.cov)
    close(means, path.mean, 1e-6)
    close(covs, path.cov, 1e-6)
    close(expected, path.innovations["buoy"].expected, 1e-6)
    close(live.loglik, path.loglik, 1e-6)


@pytest.mark.parametrize("clone", [copy.copy, copy.deepcopy, lambda live: pickle.loads(pickle.dumps(live))])
def test_a_copy_made_in_an_open_window_goes_its_own_way(clone):
    t, inputs, y, _ = journey(20)
    other = {name: np.r_[x[:3], x[3:] + 0.05] for name, x in y.items()}
    live = km.Live(LOST, t0=t[0])
    for k in range(3):
        take(live, k, t, inputs, y)
    twin = clone(live)
    for k in range(3, 20):
        take(twin, k, t, inputs, other)
        take(live, k, t, inputs, y)
    same_moments(live.belief, km.filter(LOST, y, t, inputs=inputs)[-1], 1e-6)
    same_moments(twin.belief, km.filter(LOST, other, t, inputs=inputs)[-1], 1e-6)


def ranging():
    motion = km.ConstantVelocity(2, diffusion=0.02)
    prior = Gaussian(motion.State(np.array([10, 7.5]), np.zeros(2)), std=[6, 6, 0.3, 0.3])
    model, t, places = (
        km.Model(prior, motion, km.Range(at="place", std=0.1)),
        np.arange(40) * 0.25,
        CORNERS[np.arange(40) % 4],
    )
    return model, t, places, km.simulate(model, t, inputs={"place": places}, rng=3)[1]


def test_late_readings_give_the_result_in_order():
    model, t, places, y = ranging()
    live = km.Live(model, rewind=1.0)
    for k in np.arange(40).reshape(-1, 2)[:, ::-1].ravel():
        live.update(y[k], t=t[k], place=places[k])
    same_moments(live.belief, km.filter(model, y, t, inputs={"place": places})[-1], 1e-6)


def test_a_fixed_lag_is_close_to_the_smoother():
    model, t, places, y = ranging()
    live = km.Live(model, rewind=1.0)
    for k in range(40):
        live.update(y[k], t=t[k], place=places[k])
        if k in (15, 16, 39):
            lagged, best = (
                live.at(t[k - 3]),
                km.smooth(model, y[: k + 1], t[: k + 1], inputs={"place": places[: k + 1]})[k - 3],
            )
            assert abs((np.hstack(lagged.mean) - np.hstack(best.mean)) / np.hstack(best.std)).max() < 0.1
            np.testing.assert_allclose(np.hstack(lagged.std), np.hstack(best.std), rtol=0.03)


def test_a_call_that_raises_leaves_an_open_window_as_it_was():
    model, t, places, y = ranging()
    live = km.Live(model)
    for k in range(10):
        with pytest.raises(km.DataError):
            live.update(np.inf, t=t[k], place=places[k])
        live.update(y[k], t=t[k], place=places[k])
    same_moments(live.belief, km.filter(model, y, t, inputs={"place": places})[9], 1e-6)


def test_a_window_of_moves_alone_is_the_same_in_both_and_bounded():
    """The heading is vague, so the motion bends, and readings are rare."""
    model = km.Model(LOST.prior, drive, SENSORS["range"])
    t, y, places = np.arange(20_000) * 1e-3, np.full(20_000, np.nan), np.resize(CORNERS, (20_000, 2))
    y[::2001] = np.hypot(*(np.c_[12 - t, 9 + 0 * t] - places).T)[::2001]
    live, sizes = km.Live(model), []
    for k in range(20_000):
        live.predict(to=t[k], turn=0.0)
        if k % 2001 == 0:
            live.update(y[k], place=places[k])
        if k in (8000, 19_999):
            sizes.append(len(pickle.dumps(live)))
    readings = km.Stream(t[::2001], y[::2001], place=places[::2001])
    same_moments(live.belief, km.filter(model, readings, inputs={"turn": km.Stream(t, 0 * t)})[-1], 1e-6)
    assert sizes[1] < 1.1 * sizes[0]


@pytest.mark.optimised
def test_lives_memory_is_bounded_where_every_reading_bends():
    """One range says nothing of the bearing, for ever."""
    model = km.Model(
        Gaussian([3.0, 1.0], std=5), km.RandomWalk(diffusion=0.01), lambda p: Gaussian(np.hypot(*p), std=0.1)
    )
    live, sizes = km.Live(model), []
    for k, reading in enumerate(3 + 0.1 * np.random.default_rng(0).normal(size=9000)):
        live.update(reading, t=k)
        if k % 256 == 255:
            sizes.append(len(pickle.dumps(live)))
    assert max(sizes[17:]) < 1.2 * max(sizes[:17])
    close(np.hypot(*live.mean), 3, 0.1)


@pytest.mark.parametrize(
    "sensor", [np.arctan, lambda x: x**3, lambda x: x + 0.9 * np.sin(x)], ids=["flat", "steep", "wavy"]
)
def test_more_iterations_never_end_worse_than_one(sensor):
    model, y = (
        km.Model(Gaussian(2.0, std=3), None, lambda x: Gaussian(sensor(x), std=0.05)),
        sensor(np.linspace(-5, 5, 21)),
    )
    cost = lambda x: ((x - 2) / 3) ** 2 + ((y - sensor(x)) / 0.05) ** 2
    ends = [km.filter(model, y[:, None, None], method=km.Extended(iterations=k)).mean[:, 0] for k in (1, 2, 5, 50)]
    for end in ends[1:]:
        assert (cost(end) <= cost(ends[0]) + 1e-9).all()
    close(cost(ends[-1]), cost(np.linspace(-6, 6, 200_000)[:, None]).min(axis=0), 0.01)
