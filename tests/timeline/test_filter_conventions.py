"""Axes, times, inputs and missing readings."""

import contextlib
import datetime

import numpy as np
import pandas as pd
import pytest
from specimens import both_verbs, close, pushed_walk, robot, same_moments, same_path, track, vehicle, walk

import kalmanac as km
from kalmanac import Gaussian

EMPTY = np.full(4, np.nan)
SECONDS = np.array([0, 1.5, 2, 90])
STAMPS = pd.Timestamp("2024-03-31 00:59") + pd.to_timedelta(SECONDS, "s")  # Berlin's clocks jump within these


def counter():
    """A motion that takes no time: it adds 1 at each step."""
    return km.Model(Gaussian(0.0, var=1), lambda x: Gaussian(x + 1, var=1), lambda x: Gaussian(x, var=1))


@both_verbs
@pytest.mark.parametrize(
    ("given", "rows"), [((5,), (5,)), ((5, 1), (5,)), ((3, 5), (3, 5)), ((1, 5), (1, 5)), ((3, 5, 1), (3, 5))]
)
def test_axes_of_a_one_number_model(verb, given, rows):
    path = verb(walk(), np.ones(given))
    assert path.mean.shape == path.std.shape == path.var.shape == rows
    assert path.cov.shape == (*rows, 1, 1)
    assert np.shape(path.loglik) == rows[:-1]


@both_verbs
@pytest.mark.parametrize("rows", [(1,), (2,), (5,), (2, 2), (3, 1)])
def test_axes_of_a_vector_model(verb, rows):
    path = verb(vehicle(), np.ones((*rows, 2)))
    assert path.mean.shape == path.std.shape == path.var.shape == (*rows, 4)
    assert path.cov.shape == (*rows, 4, 4)
    assert np.shape(path.loglik) == rows[:-1]


HOLED = [[1, 2], [np.nan, 3], [np.nan, np.nan], [5, 4]]


@pytest.mark.parametrize(
    "y",
    [
        pytest.param([[1, 2], [None, 3], [None, None], [5, 4]], id="None"),
        pytest.param(tuple(map(tuple, HOLED)), id="tuples"),
        pytest.param(np.ma.masked_equal([[1, 2], [-9, 3], [-9, -9], [5, 4]], -9), id="masked integers"),
        pytest.param(np.ma.masked_invalid(np.nan_to_num(HOLED, nan=np.inf)), id="masked infinity"),
        pytest.param(list(np.ma.masked_equal(np.nan_to_num(HOLED), 0)), id="list of masked rows"),
        pytest.param(pd.DataFrame(HOLED), id="frame"),
        pytest.param(pd.DataFrame(HOLED).astype("Int64"), id="nullable frame"),
    ],
)
def test_every_way_to_say_missing(y):
    same_path(km.smooth(vehicle(), y), km.smooth(vehicle(), np.array(HOLED)), 0)


def test_row_zero_is_an_update_with_no_prediction():
    path = km.filter(walk(prior=2, noise=3), [10], [1e6])
    close([path.t[0], path.mean[0], path.var[0]], [1e6, 4, 1.2])


@both_verbs
def test_the_prior_may_hold_at_an_earlier_time(verb):
    y, t = track(6)
    padded = verb(vehicle(), np.insert(y, 0, np.nan, axis=0), np.r_[-2, t])
    same_path(padded, verb(vehicle(), y, t, t0=-2), rows=slice(1, None))


def test_time_counts_rows_when_it_is_omitted():
    path = km.filter(walk(), pd.Series(EMPTY, index=[7, 3, 20, 21]))
    close(path.t, [0, 1, 2, 3])
    close(path.var, 2 + 0.5 * np.arange(4))


@pytest.mark.parametrize(
    "t",
    [
        pytest.param(STAMPS, id="index"),
        pytest.param(pd.Series(STAMPS), id="series"),
        pytest.param(STAMPS.to_numpy().astype("datetime64[ms]"), id="ms"),
        pytest.param(STAMPS.to_numpy().astype("datetime64[ns]"), id="ns"),
        pytest.param(list(STAMPS.to_pydatetime()), id="datetime"),
        pytest.param(STAMPS.tz_localize("UTC").tz_convert("Europe/Berlin"), id="summer time"),
        pytest.param(STAMPS - STAMPS[0], id="timedelta"),
    ],
)
def test_datetimes_are_worked_in_seconds(t):
    close(km.filter(walk(), EMPTY, t).var, 2 + 0.5 * SECONDS)
    close(km.filter(walk(), pd.Series(EMPTY, index=t)).var, 2 + 0.5 * SECONDS)


def test_datetimes_for_many_series_and_for_the_prior():
    close(km.filter(walk(), [EMPTY, EMPTY], np.array([STAMPS.to_numpy()] * 2)).var, [2 + 0.5 * SECONDS] * 2)
    close(km.filter(walk(), EMPTY, STAMPS, t0=STAMPS[0] - datetime.timedelta(seconds=4)).var, 4 + 0.5 * SECONDS)


def test_nanosecond_steps_survive_a_modern_date():
    t = np.datetime64("2024-01-01", "ns") + np.array([0, 1, 3, 10])
    close(km.filter(walk(diffusion=1e9), EMPTY, t).var, [2, 3, 5, 12])


def test_given_times_win_over_the_index():
    close(km.filter(walk(), pd.Series(EMPTY, index=STAMPS), [0, 2, 4, 6]).var, [2, 3, 4, 5])


@pytest.mark.parametrize("step", ["MS", "B"])
def test_a_timeless_motion_steps_once_per_row_of_a_calendar(step):
    index = pd.date_range("2024-02-01", periods=4, freq=step)
    close(km.filter(counter(), pd.Series(EMPTY, index=index)).mean, [0, 1, 2, 3])


@pytest.mark.parametrize("t", [0.1 * np.arange(4), 1.7e9 + 0.01 * np.arange(4), [10, 20, 30, 40]])
def test_a_timeless_motion_accepts_times_that_are_even_up_to_rounding(t):
    close(km.filter(counter(), EMPTY, t).mean, [0, 1, 2, 3])


def test_motion_is_skipped_when_time_does_not_advance():
    model = km.Model(Gaussian(0.0, var=1), lambda x, dt: Gaussian(x + 1 / dt, var=1), lambda x: Gaussian(x, var=1))
    for y in (EMPTY, [EMPTY] * 5):
        path = km.smooth(model, y, [0, 0, 0.5, 0.5])
        close(path.mean - [0, 0, 2, 2], 0)
        close(path.var - [1, 1, 2, 2], 0)
    close(km.filter(counter(), EMPTY, [0, 1, 1, 2]).mean, [0, 1, 1, 2])


def test_the_motion_sees_the_row_it_leaves_and_the_sensor_its_own():
    motion = lambda x, u, t, dt: Gaussian(100 * u + 10 * t + dt, var=0)
    model = km.Model(Gaussian(0.0, var=0), motion, lambda x, t, u: Gaussian(10 * u + t, var=1))
    path = km.filter(model, [0, 0, 0], [1, 3, 7], inputs={"u": [4, 5, 6]})
    close(path.mean, [0, 412, 534])
    close(np.ravel(path.innovations.residual), [-41, -53, -67])


def test_a_parameter_with_a_default_is_an_optional_input():
    model = km.Model(Gaussian(0.0, var=1), lambda x, *, push=2.0: Gaussian(x + push, var=1), counter().sensor)
    close(km.filter(model, EMPTY).mean, [0, 2, 4, 6])
    close(km.filter(model, EMPTY, inputs={"push": [1, 1, 1, 1]}).mean, [0, 1, 2, 3])


@both_verbs
def test_an_input_may_be_nan_where_it_is_not_used(verb):
    """The last row starts no step, nor does a repeated time, and a row with no reading asks nothing of the sensor."""
    y, t = [1, np.nan, 2, 3], [0, 1, 1, 2]
    holed = verb(pushed_walk(), y, t, inputs={"push": [1, np.nan, 1, np.nan], "accuracy": [2, np.nan, 2, 2]})
    same_path(holed, verb(pushed_walk(), y, t, inputs={"push": [1] * 4, "accuracy": [2] * 4}))


def test_a_sensor_need_not_be_defined_where_there_is_no_reading():
    model = km.Model(Gaussian(-1.0, var=1), counter().motion, lambda x: Gaussian(np.log(x), var=1))
    close(km.smooth(model, [np.nan, np.nan, 0]).mean, [-1, 0, 1])


def test_columns_named_after_the_fields_are_never_swapped():
    y, inputs = pd.DataFrame({"y": [2.0], "compass": [0.1], "x": [1.0]}), {"turn": [0]}
    with contextlib.suppress(km.DataError):
        same_path(km.filter(robot(), y, inputs=inputs), km.filter(robot(), [[1, 2, 0.1]], inputs=inputs))


def test_integer_nanoseconds_are_never_rounded_silently():
    t = 1_700_000_000 * 10**9 + np.array([0, 1, 3, 10])
    with contextlib.suppress(km.DataError):
        close(km.filter(walk(diffusion=1), EMPTY, t).var, [2, 3, 5, 12])


def test_series_that_are_stacked_in_one_column_are_not_run_as_one():
    days, values = pd.date_range("2024-01-01", periods=3), np.arange(6.0)
    stacked = pd.Series(values, pd.MultiIndex.from_product([["north", "south"], days]))
    for y in (stacked, stacked.swaplevel().sort_index()):
        with pytest.raises(km.DataError, match=r"stack of several series.*unstack"):
            km.filter(walk(), y)
    wide = stacked.unstack(1)
    assert km.filter(walk(), wide.to_numpy(), wide.columns).mean.shape == (2, 3)
    by_month = pd.Series(values, pd.MultiIndex.from_product([[2023, 2024], [1, 2, 3]]))
    same_path(km.filter(walk(), by_month), km.filter(walk(), values))


@pytest.mark.parametrize("freq", ["MS", None])
def test_many_series_may_share_a_calendar(freq):
    model = km.Model(Gaussian(0.0, var=1), lambda x: Gaussian(x + 1, var=1), walk().sensor)
    months = pd.DatetimeIndex(pd.date_range("2024-01-01", periods=5, freq="MS").to_numpy(), freq=freq)
    y = np.arange(10.0).reshape(2, 5)
    path, counted = km.smooth(model, y, months), km.smooth(model, y)
    same_path(path, counted)
    same_moments(path.at(months[2:3]), counted.at([2]))
    assert list(path.to_pandas().index.get_level_values(1)) == [*months, *months]
    ahead = path.forecast(steps=2)
    same_moments(ahead, counted.forecast(steps=2))
    assert list(ahead.to_pandas().index.get_level_values(1)[:2].month) == [6, 7]
