"""What a smoother says of its search, and what its result computes later."""

import pickle
import warnings

import numpy as np
import pytest
from specimens import close, same_moments, same_path
from test_most_probable_path import ROWS, optimum, pendulum, readings, see, swing

import kalmanac as km
from kalmanac import Gaussian


def square():
    """Either sign fits."""
    return km.Model(Gaussian(0.1, std=10), km.RandomWalk(diffusion=1e-4), lambda x: Gaussian(x**2, std=0.1))


@pytest.mark.filterwarnings("ignore::kalmanac.MisfitWarning")
def test_a_search_that_is_cut_short_has_not_converged():
    assert km.smooth(pendulum(), readings()).converged
    assert not km.smooth(pendulum(), readings(), method=km.Extended(iterations=2)).converged
    assert not km.smooth(pendulum(), readings(), method=km.Extended(iterations=1)).converged


@pytest.mark.filterwarnings("ignore::kalmanac.AmbiguityWarning")
def test_start_chooses_among_minima():
    y = np.full(5, 4.0)
    other = km.smooth(square(), y, start=np.full(5, -1.0))
    close(km.smooth(square(), y).mean, 2, 1e-3)
    close(other.mean, -2, 1e-3)
    close(km.smooth(square(), y, start=other).mean, -2, 1e-3)
    close(km.smooth(square(), y, start=-1).mean, -2, 1e-3)
    close(km.smooth(square(), [y, y], start=[-y, y]).mean, [-y / 2, y / 2], 1e-3)
    close(km.smooth(square(), [y, y], start=-y).mean, -2, 1e-3)


def test_a_start_that_does_not_fit_is_left():
    path = km.smooth(pendulum(), readings(), start=[-6.0, 5.0])
    assert abs((path.mean - optimum()[0]) / path.std).max() < 0.02


@pytest.mark.parametrize(
    ("start", "message"),
    [(np.zeros((5, 2)), r"start has shape \(5, 2\).*\(12, 2\)"), ([np.nan, 0], "start has NaN"), ("north", "start")],
)
def test_a_bad_start_is_refused(start, message):
    with pytest.raises(km.DataError, match=message):
        km.smooth(pendulum(), readings(), start=start)


def test_one_warning_names_the_series_that_do_not_fit_and_the_callers_line():
    y = np.full((4, 20), 4.0)
    y[1, ::2], y[3, ::2] = 2.0, 0.0
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        path = km.smooth(square(), y)
        path.at([0.5]), path.sample(2, rng=0), path.forecast([30]), path.innovations
    kinds = km.MisfitWarning, km.AmbiguityWarning  # as either sign fits as badly
    assert [(each.category, each.filename) for each in caught] == [(kind, __file__) for kind in kinds]
    assert "2 of 4 series (worst in series 3)" in str(caught[0].message)


def padded(y):
    return np.r_[y, np.full((2, 2), np.nan)]


def test_at_is_a_row_with_no_reading():
    motion = lambda x, dt: Gaussian(x + dt * (swing(x) - x), var=0.02 * dt)
    model, y = km.Model(pendulum().prior, motion, pendulum().sensor), readings()
    path, whole = (
        km.smooth(model, y),
        km.smooth(model, np.insert(padded(y), 4, np.nan, 0), np.insert(np.arange(14.0), 4, 3.5)),
    )
    between = path.at([3.5, 12, 13])
    assert abs((between.mean - whole.mean[[4, 13, 14]]) / between.std).max() < 0.02
    np.testing.assert_allclose(between.std, whole.std[[4, 13, 14]], rtol=0.01)
    assert abs((path.at(np.arange(ROWS)).mean - path.mean) / path.std).max() < 0.02


def test_a_forecast_is_the_reading_of_a_later_state():
    path = km.smooth(pendulum(), readings())
    later, forecast = path.at([12, 13]), path.forecast([12, 13])
    assert abs((later.mean[0] - swing(path.mean[-1])) / later.std[0]).max() < 0.02
    assert abs((forecast.mean - see(later.mean.T).T) / forecast.std).max() < 0.02


def test_samples_have_the_paths_moments():
    path = km.smooth(pendulum(), readings())
    draws = (path.sample(4000, rng=0) - path.mean) / path.std
    close(draws.mean(axis=0), 0, 0.06)
    close(draws.std(axis=0), 1, 0.03)


def test_predictions_and_innovations_are_the_filters():
    y = readings()
    path, filtered = km.smooth(pendulum(), y), km.filter(pendulum(), y)
    same_moments(path.predicted, filtered.predicted)
    close(path.loglik, filtered.loglik)
    close(path.predicted.mean[1:], swing(filtered.mean[:-1].T).T)
    close(path.innovations.expected, see(path.predicted.mean.T).T)
    np.testing.assert_allclose(path.innovations.residual, y - path.innovations.expected, atol=1e-12)


@pytest.mark.parametrize("verb", [km.filter, km.smooth])
def test_a_pickled_result_goes_on_working(verb):
    path = verb(pendulum(), readings())
    copy = pickle.loads(pickle.dumps(path))
    same_path(copy, path, 0)
    same_moments(copy.at([12, 15]), path.at([12, 15]))
    close(copy.sample(3, rng=0), path.sample(3, rng=0))
    assert copy.converged == path.converged


@pytest.mark.filterwarnings("ignore::kalmanac.AmbiguityWarning")
def test_a_pickled_result_stays_at_the_minimum_that_start_chose():
    path = pickle.loads(pickle.dumps(km.smooth(square(), np.full(5, 4.0), start=-1)))
    close(path.at([1.5, 9]).mean, -2, 1e-3)
    close(path.forecast([9]).mean, 4, 1e-3)
    close(np.mean(path.sample(200, rng=0) < 0), 0.5, 0.1)  # a start is no evidence against the other


def test_fit_finds_the_noise_from_an_unknown_start():
    motion, places = km.ConstantVelocity(2, diffusion=0.02), np.resize([[0, 0], [20, 0], [20, 15], [0, 15.0]], (200, 2))
    start, t = motion.State(np.array([-5.0, 20]), np.zeros(2)), np.arange(200) * 0.1

    def build(noise=km.Positive(0.5)):
        return km.Model(Gaussian(start, std=np.inf), motion, km.Range(at="place", std=noise))

    world = km.Model(Gaussian(start._replace(position=np.array([14.0, 3])), std=0.3), motion, build(0.1).sensor)
    y = km.simulate(world, t, inputs={"place": places}, rng=0)[1]
    fit = km.fit(build, y, t, inputs={"place": places})
    assert fit.converged and abs(fit.params["noise"] - 0.1) < 3 * fit.stderr["noise"] < 0.02
    close(fit.loglik, km.filter(fit.model, y, t, inputs={"place": places}).loglik, 1e-3)
