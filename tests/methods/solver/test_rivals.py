"""Several paths that fit the readings: the filter keeps them until one wins, and the smoother says if none does."""

import numpy as np
import pytest
from specimens import close

import kalmanac as km
from kalmanac import Gaussian

BEACON = np.array([30.0, 40.0])


def straight_then_turning(side, rows=1500, turn=1200):
    """Ranges to a beacon from a drive along the x axis, which cannot tell on which side it is."""
    k = np.arange(rows)
    places = np.c_[0.05 * np.minimum(k, turn), 0.05 * np.maximum(k - turn, 0)]
    ranges = np.hypot(*(places - BEACON * [1, side]).T)
    return ranges + np.random.default_rng(0).normal(0, 0.3, rows), {"at": places}


def finder(mean=(0.0, 0.0), std=np.inf):
    return km.Model(Gaussian(mean, std=std), None, km.Range(at="at", std=0.3))


@pytest.mark.parametrize("side", [1, -1])
def test_a_filter_takes_the_right_image_soon_after_a_late_turn(side):
    y, inputs = straight_then_turning(side)
    path, live = km.filter(finder(), y, inputs=inputs), km.Live(finder())
    assert (abs(path.mean - BEACON * [1, side]) / path.std)[200:].max() < 4
    assert path.std[1000, 1] > 30 and path.std[-1].max() < 0.1
    assert np.count_nonzero(np.diff(np.sign(path.mean[300:1200, 1]))) == 0  # it does not flit between them
    for k, (reading, place) in enumerate(zip(y, inputs["at"], strict=True)):
        live.update(reading, at=place)
        if k > 200:
            close([live.mean, live.belief.std], [path.mean[k], path.std[k]], 1e-6)


def test_the_smoother_covers_a_mirror_image_and_says_so():
    y, inputs = straight_then_turning(1, turn=1500)
    with pytest.warns(km.AmbiguityWarning, match="mirror"):
        path = km.smooth(finder(), y, inputs=inputs)
    close(abs(path.mean[-1]), BEACON, 0.01)
    close([path.std[0, 1], path.at([700.5]).std[0, 1]], 80 / 2**0.5, 0.01)


@pytest.mark.filterwarnings("ignore::kalmanac.AmbiguityWarning")
@pytest.mark.parametrize("verb", [km.filter, km.smooth])
def test_what_is_asked_of_a_result_covers_the_mirror_image_too(verb):
    y, inputs = straight_then_turning(1, turn=1500)
    path = verb(finder(), y, inputs=inputs)
    close([path.at([1600.0]).std[0, 1], path.predicted.std[-1, 1]], 80 / 2**0.5, 0.01)
    close(path.predicted.std[201:], km.filter(finder(), y, inputs=inputs).std[200:-1], 1e-6)
    assert path.forecast([1600.0], inputs={"at": np.array([[30.0, 10.0]])}).std[0] > 10
    ends = path.sample(200, rng=0)[:, -1]
    close(abs(ends), np.tile(BEACON, (200, 1)), 0.01)
    assert 0.35 < np.mean(ends[:, 1] > 0) < 0.65


@pytest.mark.filterwarnings("ignore::kalmanac.MisfitWarning")
def test_a_rival_outlasts_a_misfit_that_both_paths_share():
    y, inputs = straight_then_turning(1, turn=1500)
    y[5::25] += 3
    assert km.filter(finder(), y, inputs=inputs).std[600:, 1].min() > 30
    with pytest.warns(km.AmbiguityWarning):
        assert km.smooth(finder(), y, inputs=inputs).std[0, 1] > 30


@pytest.mark.parametrize("side", [1, -1])
def test_a_prior_or_a_turn_settles_it(side):
    y, inputs = straight_then_turning(side, turn=1500)
    place = BEACON * [1, side]
    turned, turning = straight_then_turning(side)
    for path in (
        km.smooth(finder(place + 5, std=10), y, inputs=inputs),
        km.smooth(finder(), turned, inputs=turning),
    ):
        assert (abs(path.mean[-1] - place) < 4 * path.std[-1]).all()


def test_live_equals_filter_when_a_contested_window_runs_out_of_moves(monkeypatch):
    monkeypatch.setattr("kalmanac.methods.solver.window.MOST_MOVES", 400)
    y, inputs = straight_then_turning(1, rows=450)
    model = km.Model(Gaussian([0.0, 0.0], std=np.inf), km.RandomWalk(diffusion=1e-6), km.Range(at="at", std=0.3))
    path, live, stds = km.filter(model, y, inputs=inputs), km.Live(model), []
    for k, reading in enumerate(y):
        live.update(reading, t=k, at=inputs["at"][k])
        stds.append(live.belief.std)
    assert path.std[390, 1] > 30 > path.std[-1, 1]
    close(stds[200:], path.std[200:], 1e-6)


def test_a_look_back_covers_a_rival_that_is_older_than_the_history():
    y, inputs = straight_then_turning(1, rows=450)
    live = km.Live(finder(), rewind=20)
    for k, reading in enumerate(y):
        live.update(reading, t=k, at=inputs["at"][k])
    close(live.at(440.5).std[1], live.belief.std[1], 0.01)
    assert live.belief.std[1] > 30


def test_a_car_is_no_rival_to_itself_in_reverse():
    motion, t = km.ConstantTurn(diffusion=[0.1, 0.001]), np.arange(100) * 0.2
    radar = km.RangeBearing(std=[0.5, 0.01])
    truth, y = km.simulate(km.Model(Gaussian(motion.State(50, 20, 8, 1, 0), std=0), motion, radar), t, rng=0)
    path = km.smooth(km.Model(Gaussian(motion.State(1, 1, 0, 0, 0), std=np.inf), motion, radar), y, t)
    assert (abs(path.mean - truth) / path.std)[:, :2].max() < 4


def test_an_epidemic_is_not_fitted_at_infinity():
    """A vast population with a tiny rate fits the early growth best, since it magnifies the rate's noise."""

    def spread(x):
        susceptible, infected, rate = x
        new = rate * susceptible * infected
        return Gaussian([susceptible - new, 0.9 * infected + new, rate], std=1e-4)

    sensor = lambda x: Gaussian(x[1], std=0.003)
    world = km.Model(Gaussian([0.98, 0.01, 0.3], std=[0.005, 0.002, 0.04]), spread, sensor)
    truth, y = km.simulate(world, np.tile(np.arange(120), (6, 1)), rng=1)
    path = km.smooth(km.Model(Gaussian([0, 0, 0], std=np.inf), spread, sensor), y)
    assert (abs(path.mean - truth) / path.std).max() < 4.5


def test_a_filter_says_when_it_drops_an_image_that_was_never_ruled_out():
    y, inputs = straight_then_turning(1, rows=4200, turn=4200)
    with pytest.warns(km.AmbiguityWarning, match="no longer covers"):
        path = km.filter(finder(), y, inputs=inputs)
    assert path.std[4000, 1] > 30 > path.std[-1, 1]
