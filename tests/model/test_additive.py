"""Models made of parts, against dense conditioning of what each part is defined to be."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, signal, stats

import kalmanac as km

Y = np.random.default_rng(0).normal(size=40).cumsum()
X = np.random.default_rng(1).normal(size=40)


def noisy(total):
    return km.Gaussian(total, var=0.5)


def walk(power=1):
    """The effect of each row's shock on the later rows."""
    return np.linalg.matrix_power(np.tri(40, k=-1), power)


def waves(period, count):
    angles = 2 * np.pi * np.outer(np.arange(40), np.arange(1, count + 1)) / period
    both = np.c_[np.cos(angles), np.sin(angles)]
    return both[:, abs(both).max(axis=0) > 1e-9]


def autocovariance(ar, ma, count):
    response = signal.lfilter(ma, ar, np.eye(1, 3000)[0])
    return linalg.toeplitz([response[k:] @ response[: 3000 - k] for k in range(count)])


def dummy_noise(period):
    return signal.lfilter([1], np.ones(period), np.eye(40), axis=0)[:, 1:]


@pytest.mark.parametrize(
    ("part", "unknown", "cov"),
    [
        (km.Level(0.3), np.ones((40, 1)), 0.3 * walk() @ walk().T),
        (km.Trend(0.3, 0.1), np.vander(np.arange(40.0), 2), 0.3 * walk() @ walk().T + 0.1 * walk(2) @ walk(2).T),
        (km.Seasonal(2), waves(2, 1), np.zeros((40, 40))),
        (km.Seasonal(5, 0.2), waves(5, 2), 0.2 * dummy_noise(5) @ dummy_noise(5).T),
        (km.Seasonal(4, 0.2, 2), waves(4, 2), 0.2 * (walk() @ walk().T) * (waves(4, 2) @ waves(4, 2).T)),
        (km.Seasonal(7.3, 0.2, 2), waves(7.3, 2), 0.2 * (walk() @ walk().T) * (waves(7.3, 2) @ waves(7.3, 2).T)),
        (km.ARIMA([0.5, -0.3], [0.4], var=2), np.ones((40, 0)), 2 * autocovariance([1, -0.5, 0.3], [1, 0.4], 40)),
    ],
    ids=["level", "trend", "two", "dummy", "nyquist", "fraction", "arma"],
)
def test_a_share_and_a_coefficient_are_those_of_dense_conditioning(part, unknown, cov):
    path = km.smooth(km.additive(noisy, part=part, x=km.Regression()), Y, inputs={"x": X})
    design, inverse = np.c_[unknown, X], np.linalg.inv(cov + 0.5 * np.eye(40))
    doubt = np.linalg.inv(design.T @ inverse @ design)
    fixed, left = doubt @ design.T @ inverse @ Y, np.c_[unknown, 0 * X] - cov @ inverse @ design
    assert_allclose(path["part"].mean, cov @ inverse @ Y + left @ fixed, atol=1e-7)
    assert_allclose(path["part"].var, np.diag(cov - cov @ inverse @ cov + left @ doubt @ left.T), atol=1e-7)
    assert_allclose([path["x"].mean[0], path["x"].var[0]], [fixed[-1], doubt[-1, -1]], atol=1e-7)


@pytest.mark.parametrize(
    ("options", "ar", "ma", "steps"),
    [
        ({}, [1], [1], [1]),
        ({"ma": [0.3, 0.2]}, [1], [1, 0.3, 0.2], [1]),
        ({"ma": [0.3], "differences": 2}, [1], [1, 0.3], [1, -2, 1]),
        ({"ar": [0.5, 0.2], "ma": [0.3], "differences": 1}, [1, -0.5, -0.2], [1, 0.3], [1, -1]),
        ({"ar": [0.5], "seasonal_ar": [0.4], "period": 3}, [1, -0.5, 0, -0.4, 0.2], [1], [1]),
        (
            {"ar": [0.5], "ma": [0.3], "seasonal_ma": [-0.6], "seasonal_differences": 1, "period": 3},
            [1, -0.5],
            [1, 0.3, 0, -0.6, -0.18],
            [1, 0, 0, -1],
        ),
    ],
)
def test_an_arima_has_the_likelihood_of_its_differences(options, ar, ma, steps):
    model = km.additive(lambda total: km.Gaussian(total, var=0), x=km.ARIMA(**options, var=2))
    differences = np.convolve(Y, steps, "valid")
    expected = stats.multivariate_normal(cov=2 * autocovariance(ar, ma, len(differences))).logpdf(differences)
    assert km.filter(model, Y).loglik == pytest.approx(expected)


PARTS = {
    "level": lambda a, b: km.Level(a * b),
    "trend": lambda a, b: km.Trend(a, b),
    "dummy": lambda a, b: km.Seasonal(3, a * b),
    "waves": lambda a, b: km.Seasonal(4.5, a * b, 2),
    "regression": lambda a, b: km.Regression(a * b),
    "arma": lambda a, b: km.ARIMA([a, -0.2], [b], var=a),
    "arima": lambda a, b: km.ARIMA([a], [b], 1, var=b),
}


@pytest.mark.parametrize("name", PARTS)
def test_every_part_has_exact_slopes(name):
    part, inputs = PARTS[name], {"x": X} if name == "regression" else None

    def build(a=km.Real(0.3), b=km.Real(0.2)):
        return km.additive(noisy, x=part(a, b))

    likelihood, at = (
        km.Likelihood(build, Y, inputs=inputs),
        lambda a, b: km.filter(build(a, b), Y, inputs=inputs).loglik,
    )
    assert likelihood._surface.objective.is_exact
    value, slopes = likelihood.value_and_grad(a=0.5, b=0.4)
    expected = [(at(0.5 + a, 0.4 + b) - at(0.5 - a, 0.4 - b)) / 2e-5 for a, b in 1e-5 * np.eye(2)]
    assert_allclose([value, slopes["a"], slopes["b"]], [at(0.5, 0.4), *expected], rtol=1e-5)
    if name.startswith("ar"):
        assert likelihood(a=1.3, b=0.4) == -np.inf


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: km.additive(noisy, x=km.ARIMA([0.7, 0.4], var=1)), "not stationary"),
        (lambda: km.ARIMA(seasonal_ma=[0.1], var=1), "period="),
        (lambda: km.ARIMA(differences=0.5, var=1), "whole number"),
        (lambda: km.Seasonal(365.25), "harmonics="),
        (lambda: km.Seasonal(8760), "harmonics="),
        (lambda: km.Seasonal(12, harmonics=7), "half the period"),
        (lambda: km.Level(-1), "zero or more"),
        (lambda: km.additive(noisy), "at least one part"),
        (lambda: km.additive(noisy, level=km.Level), "must be a km.Level"),
        (lambda: km.additive(noisy, a=km.Trend(1, 1), a_slope=km.Level(1)), "another name"),
    ],
)
def test_a_bad_part_names_the_remedy(make, message):
    with pytest.raises(km.ModelError, match=message):
        make()


def test_other_verbs_and_methods_take_it():
    model = pickle.loads(pickle.dumps(km.additive(noisy, cycle=km.ARIMA([0.5, 0.2], var=1))))
    y = km.simulate(model, np.arange(30), rng=0)[1]
    exact, live = km.filter(model, y)["cycle"].mean, km.Live(model)
    for method, tolerance in ((km.Unscented(), 1e-8), (km.Particles(5000, rng=0), 0.15)):
        assert_allclose(km.filter(model, y, method=method)["cycle"].mean, exact, atol=tolerance)
    live.update(y[0])
    assert live.belief["cycle"].mean == pytest.approx(exact[0])


CALENDARS = [
    pd.date_range("2020-01-01", periods=43, freq="MS"),
    pd.date_range("2020-01-01", periods=43, freq="QE"),
    pd.date_range("2020-01-15", periods=43, freq=pd.DateOffset(months=1)),
    pd.date_range("2020-01-01", periods=43, freq="B"),
    pd.date_range("2020-01-01", periods=43, freq="W"),
    pd.date_range("2020-02-18", periods=43, freq="D", tz="Europe/Paris"),
    pd.period_range("2020-01", periods=43, freq="M"),
    pd.timedelta_range(0, periods=43, freq="h"),
]


@pytest.mark.parametrize("index", CALENDARS, ids=lambda index: index.freqstr)
def test_steps_follow_the_calendar_and_absent_rows_are_refused(index):
    model = km.additive(noisy, level=km.Level(0.3), x=km.Regression())
    y, future = pd.Series(Y, index[list(range(40))].copy()), [1.0, -2.0, 3.0]
    y.index = type(index)(list(y.index))  # as if read from a file, with no frequency
    found = km.filter(model, y, inputs={"x": X}).forecast(steps=3, inputs={"x": future})
    padded = km.filter(model, np.r_[Y, [np.nan] * 3], inputs={"x": np.r_[X, future]})
    assert list(found.to_pandas().index) == list(index[40:])
    assert_allclose(found.mean, padded["level"].mean[40:] + future * padded["x"].mean[40:])
    with pytest.raises(km.DataError, match="asfreq"):
        km.filter(model, y.drop(y.index[8]), inputs={"x": X[1:]})


def test_steps_need_even_rows():
    model = km.Model(km.Gaussian(0.0, std=1), km.RandomWalk(diffusion=1), noisy)
    assert_allclose(km.filter(model, Y[:3], [1, 1.5, 2]).forecast(steps=2).t, [2.5, 3])
    months = km.filter(model, Y, CALENDARS[0][:40].to_numpy()).forecast(steps=3)
    assert list(months.to_pandas().index) == list(CALENDARS[0][40:])
    for options, message in (({"steps": 2}, "evenly spaced"), ({"steps": 0}, "whole number"), ({}, "either")):
        with pytest.raises(km.DataError, match=message):
            km.filter(model, Y[:3], [0, 1, 3]).forecast(**options)


def test_a_fit_keeps_an_autoregression_stationary():
    y = signal.lfilter([1], [1, -1.5, 0.55], np.random.default_rng(0).normal(size=500))

    def build(ar=km.Real(np.zeros(2)), var=km.Positive(1.0)):
        return km.additive(lambda total: km.Gaussian(total, var=0), x=km.ARIMA(ar, var=var))

    fit = km.fit(build, y)
    assert fit.converged and (abs(fit.params["ar"] - [1.5, -0.55]) < 3 * fit.stderr["ar"]).all()


def test_the_parts_are_drawn_below_the_readings():
    from matplotlib.figure import Figure

    path = km.smooth(km.additive(noisy, level=km.Level(0.3), season=km.Seasonal(4)), Y)
    axes = path.plot_parts(ax=Figure().subplots(3))
    assert [ax.get_ylabel() for ax in axes] == ["readings", "level", "season"]
    assert any(np.allclose(line.get_ydata(), path["level"].mean + path["season"].mean) for line in axes[0].lines)


@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_slow_waves_are_fitted_as_by_least_squares(unit):
    angles = 2 * np.pi * np.outer(np.arange(800), np.arange(1, 7)) / 365.25
    design = np.c_[np.ones(800), np.cos(angles), np.sin(angles)]
    y = unit * (100 * design[:, 1] + np.random.default_rng(0).normal(size=800))
    fitted = design @ np.linalg.lstsq(design, y, rcond=None)[0]

    def build(noise=km.Positive(1.0)):
        return km.additive(lambda x: km.Gaussian(x, var=noise), level=km.Level(0), year=km.Seasonal(365.25, 0, 6))

    fit = km.fit(build, y)
    path = km.smooth(fit.model, y)
    assert km.Likelihood(build, y)._surface.objective.is_exact and fit.converged
    assert fit.params["noise"] == pytest.approx(np.var(y - fitted), rel=0.02, abs=0)
    assert_allclose(path["level"].mean + path["year"].mean, fitted, atol=1e-3 * unit)


def test_seasons_with_a_wave_in_common_still_forecast():
    both = km.additive(noisy, short=km.Seasonal(3), long=km.Seasonal(6))
    found, expected = (km.filter(x, Y).forecast(steps=3) for x in (both, km.additive(noisy, long=km.Seasonal(6))))
    assert_allclose([found.mean, found.std], [expected.mean, expected.std], atol=1e-3)


def test_a_start_that_is_nearly_singular_beside_unknown_states():
    def build(a=km.Real(0.1), b=km.Real(0.1)):
        return km.additive(lambda total: km.Gaussian(total, var=0), x=km.ARIMA([a], [], 1, 12, [b], [], 1, var=1))

    likelihood = km.Likelihood(build, Y)
    for a, b in ((0.1, 0.1), (0.02, 0.004), (-0.2275, 0.1144), (0.0, 0.0)):
        assert likelihood(a=a, b=b) == pytest.approx(km.filter(build(a, b), Y).loglik)


def test_a_forecast_takes_a_dated_input_by_its_dates():
    days = pd.date_range("2024-01-01", periods=30)
    price = pd.Series(np.random.default_rng(0).normal(size=30), days)
    model = km.additive(noisy, level=km.Level(var=0.1), price=km.Regression())
    path = km.filter(model, 3 * price[:20], inputs={"price": price[:20]})
    expected = path.forecast(steps=4, inputs={"price": price[20:24].to_numpy()})
    assert_allclose(path.forecast(steps=4, inputs={"price": price[::-1]}).mean, expected.mean)
    with pytest.raises(km.DataError, match="has no row at 2024-01-21"):
        path.forecast(steps=4, inputs={"price": price[:4]})
    with pytest.raises(km.DataError, match="has no rows"):
        path.forecast(steps=4, inputs={"price": price[:0]})
