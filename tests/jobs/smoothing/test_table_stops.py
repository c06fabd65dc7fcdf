"""`smooth_table` on tracks that stop, and on tracks with little to go by."""

import inspect

import numpy as np
import pandas as pd
import pytest
from test_table_gps import assert_honest, distance, gps_error, log, rms, route

import kalmanac as km


def speeds(metres):
    return np.hypot(*np.gradient(metres, axis=1))


@pytest.mark.parametrize(("noise", "drift"), [(3, 0), (3, 2), (0.3, 2)])
def test_a_car_stands_still_at_its_stops_and_only_there(noise, drift):
    rng = np.random.default_rng(0)
    truth = route(1800, rng)
    found = km.smooth_table(log(truth + gps_error(1800, rng, noise, drift)))
    assert np.mean(found.speed[speeds(truth) == 0] == 0) > 0.9
    assert found.speed[speeds(truth) > 3].min() > 0
    assert_honest(found, log(truth))


def test_the_recorded_highway_drive_comes_to_rest(recordings):
    fixes, truth = (pd.read_csv(recordings / "gps/drives/highway" / file) for file in ("fixes.csv", "truth.csv"))
    at_rest = distance(truth, truth.shift()) < 0.05
    assert np.mean(km.smooth_table(fixes).speed[at_rest] == 0) > 0.8


@pytest.mark.parametrize("speed", [0.3, 0.6, 1.2])
def test_a_slow_walk_is_no_stop(speed):
    t = np.arange(900)
    truth = 200 * speed * np.array([np.cos(t / 200), np.sin(t / 200)])
    found = km.smooth_table(log(truth + gps_error(900, np.random.default_rng(1))))
    assert np.mean(found.speed == 0) < 0.02
    assert found.speed.median() == pytest.approx(speed, rel=0.15)


def test_a_parked_receiver_has_the_error_of_a_mean_only_if_it_is_said_not_to_drift():
    truth = np.zeros((2, 900))
    fixes = log(truth + gps_error(900, np.random.default_rng(2), 3, 0) + [[2], [1]])
    found, told = km.smooth_table(fixes), km.smooth_table(fixes, drift=0)
    assert_honest(found, log(truth))
    assert told.position_std.median() == pytest.approx(3 / np.sqrt(900), rel=0.25)
    assert rms(distance(found, found.assign(lat=fixes.lat.mean(), lon=fixes.lon.mean()))) < 0.15


def test_a_receiver_that_drifts_pins_its_fix_or_reports_an_accuracy_keeps_its_bias():
    rng = np.random.default_rng(3)
    white = log(gps_error(900, rng, 3, 0))
    for fixes in (log(gps_error(900, rng)), log(np.zeros((2, 900))), white.assign(accuracy=4.0)):
        assert km.smooth_table(fixes).position_std.min() >= 1.7


def test_stopping_and_starting_between_sparse_fixes_is_neither_rest_nor_noise():
    truth = np.array(
        [np.cumsum(np.r_[0, 0, 0, 0, 30, 0, 0, np.random.default_rng(6).uniform(20, 150, 40)]), np.zeros(47)]
    )
    found = km.smooth_table(log(truth + gps_error(47, np.random.default_rng(6), 1, 1)).assign(time=15 * np.arange(47)))
    assert distance(found, log(truth)).max() < 6


def test_a_stop_does_not_reach_across_a_gap_or_into_a_forecast():
    fixes = log(gps_error(900, np.random.default_rng(4)))
    fixes.loc[300:599, ["lat", "lon"]] = np.nan
    std = km.smooth_table(fixes, forecast=300).position_std
    assert min(std[450], std.iloc[-1]) > 10 * std[150]


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("is_spike", [False, True])
def test_a_fix_between_a_gap_and_a_leap_is_believed_if_the_motion_leads_to_it(order, is_spike):
    t = 2.0 * np.r_[0:12, 33:80]
    truth = np.array([7 * t, 180.0 * (np.arange(len(t)) == 12 if is_spike else np.arange(len(t)) > 12)])
    fixes = log(truth + gps_error(len(t), np.random.default_rng(5), 0.5, 1)).assign(time=order * t)
    found = km.smooth_table(fixes)
    assert np.flatnonzero(found.outlier).tolist() == [12] * is_spike
    assert distance(found, fixes)[~found.outlier].max() < 5


@pytest.mark.parametrize("east", [[0, 9000, 9000], [0, 500, 0], [0, 3000, 3100, 9000]])
def test_too_few_fixes_to_doubt_are_believed(east):
    fixes = log(np.array([east, np.zeros(len(east))])).drop(columns="time")
    assert distance(km.smooth_table(fixes, interval=5), fixes).max() < 10


def test_durations_are_times():
    frame = pd.DataFrame({"time": pd.to_timedelta(range(9), unit="min"), "v": 60.0 * np.arange(9)})
    np.testing.assert_allclose(km.smooth_table(frame).v_rate, 1, atol=1e-3)


def test_the_keywords_show_in_help_and_a_misspelt_one_is_refused():
    assert list(inspect.signature(km.smooth_table).parameters)[:3] == ["frame", "time", "columns"]
    with pytest.raises(TypeError, match="evry"):
        km.smooth_table(pd.DataFrame(), evry=1)
