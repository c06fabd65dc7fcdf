"""`smooth_table` on each kind of fault that a receiver has, and on each kind of traveller, in simulation."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from test_table_gps import assert_honest, distance, gps_error, log, rms, route

import kalmanac as km

both_ways = pytest.mark.parametrize("causal", [False, True])
T = np.arange(600.0)


def bend(speed):
    return 500 * speed * np.array([np.sin(T / 500), 1 - np.cos(T / 500)])


def slalom(speed):
    heading = np.cumsum(0.25 * np.sin(T / 5))
    return np.cumsum(speed * np.array([np.cos(heading), np.sin(heading)]), axis=1)


def noisy(truth, noise=1.5, drift=1.5, seed=0):
    return truth + gps_error(truth.shape[1], np.random.default_rng(seed), noise, drift)


@both_ways
@pytest.mark.parametrize(("speed", "noise"), [(1.4, 0.1), (25, 0.1), (25, 2)])
def test_a_frozen_fix_is_no_reading(causal, speed, noise):
    fixes = noisy(bend(speed), noise)
    fixes[:, 300:350] = fixes[:, [299]]
    found = km.smooth_table(log(fixes), causal=causal)
    error = distance(found, log(bend(speed)))
    assert (error < 4 * found.position_std).all() and error[350:].max() < 10
    assert error.max() < 1.2 * 50 * speed and not found.outlier[350:].any()


@both_ways
def test_a_position_that_is_pinned_at_a_stop_is_a_stop(causal):
    truth = np.array([np.cumsum(np.clip(abs(T - 300) - 200, 0, 12)), 0 * T])
    fixes = noisy(truth, 0.05, 0.3)
    fixes[:, 100:500] = fixes[:, [100]]
    found = km.smooth_table(log(fixes), causal=causal)[110:490]
    assert distance(found, log(truth)[110:490]).max() < 2 and found.speed.max() < 0.1
    assert causal or found.position_std.max() < 4


@both_ways
@pytest.mark.parametrize("rows", [slice(0, 60), slice(300, 301), slice(300, 345)], ids=str)
def test_a_stale_fix_from_elsewhere_does_not_override_good_ones(causal, rows):
    fixes = noisy(bend(15))
    fixes[:, rows] = [[-3000], [2000]]
    found = km.smooth_table(log(fixes), causal=causal)
    assert np.delete(distance(found, log(bend(15))), rows).max() < 12


@both_ways
@pytest.mark.parametrize("is_coarse", [T % 7 == 3, T % 100 > 30, T % 3 > 0], ids=["some", "spells", "most"])
@pytest.mark.parametrize("jitter", [0, 30])
def test_fixes_from_masts_do_not_drag_good_ones(causal, is_coarse, jitter):
    truth = bend(30)
    masts = np.round(truth / 2000) * 2000 + np.random.default_rng(1).normal(0, jitter, truth.shape)
    fixes = log(np.where(is_coarse, masts, noisy(truth))).assign(accuracy=np.where(is_coarse, 1500, 5))
    found = km.smooth_table(fixes, causal=causal)
    error = distance(found, log(truth))
    assert error[~is_coarse].max() < 15 and np.mean(error < 2.45 * found.position_std) > 0.9
    assert found.position_std[~is_coarse].median() < 10


@both_ways
def test_a_small_hdop_does_not_shrink_the_slow_error(causal):
    fixes = log(noisy(bend(15), 0.1))
    plain, told = (km.smooth_table(frame, causal=causal) for frame in (fixes, fixes.assign(hdop=0.4)))
    np.testing.assert_allclose(told.position_std, plain.position_std, rtol=0.01)
    assert_honest(told, log(bend(15)))


@both_ways
def test_stated_deviations_give_centimetres_while_rtk_is_fixed(causal):
    rng = np.random.default_rng(2)
    truth, is_float = route(600, rng), (T > 300) & (T < 400)
    stated = np.where(is_float, 0.4, 0.015)
    fixes = log(truth + stated * gps_error(600, rng, 0.5, 0.7)).assign(sdn=stated, sde=stated)
    found = km.smooth_table(fixes, causal=causal)
    error = distance(found, log(truth))
    assert found.position_std[~is_float].median() < 0.04 and rms(error[~is_float]) < 0.03
    assert all(np.mean((error < 2.45 * found.position_std)[part]) > 0.9 for part in (is_float, ~is_float))


@both_ways
@pytest.mark.parametrize(
    ("truth", "noise", "every"),
    [
        pytest.param(route(900, np.random.default_rng(3), 1.4), 3, 1, id="walker"),
        pytest.param(route(900, np.random.default_rng(3), 1.4), 0.2, 1, id="watch"),
        pytest.param(route(900, np.random.default_rng(3)), 3, 1, id="car"),
        pytest.param(route(900, np.random.default_rng(3)), 0.2, 1, id="phone"),
        pytest.param(route(6000, np.random.default_rng(3)), 3, 60, id="lorry"),
        pytest.param(bend(80), 2, 1, id="train"),
        pytest.param(bend(6), 3, 10, id="ship"),
        pytest.param(slalom(45), 0.5, 1, id="racer"),
        pytest.param(slalom(200), 2, 1, id="jet"),
    ],
)
def test_no_traveller_comes_out_worse_than_its_fixes(causal, truth, noise, every):
    fixes, truth = log(noisy(truth, noise, 2))[::every], log(truth)[::every]
    found = km.smooth_table(fixes, causal=causal)
    assert rms(distance(found, truth)) < 1.005 * rms(distance(fixes, truth))
    assert np.mean(distance(found, truth) < 2.45 * found.position_std) > 0.8


@both_ways
def test_an_animal_with_a_fix_an_hour_is_where_it_was_seen(causal):
    rng = np.random.default_rng(4)
    truth = np.cumsum(rng.normal(0, 1, (2, 600)) * rng.choice([5, 200, 3000], 600), axis=1)
    fixes = log(noisy(truth, 4, 0)).assign(time=pd.to_timedelta(T, unit="h"))
    found = km.smooth_table(fixes, causal=causal)
    assert distance(found, fixes).max() < 2 and not found.outlier.any()
    assert_honest(found, log(truth))


@pytest.mark.parametrize(("metres", "late"), [(60, 0), (5e3, 1), (1e6, 1)])
def test_a_causal_run_follows_a_jump_and_owns_up_while_it_waits(metres, late):
    truth = bend(15) + metres * (T >= 300)
    found = km.smooth_table(log(noisy(truth, 0.2)), causal=True)
    error = distance(found, log(truth))
    assert (error < 4 * found.position_std).all() and error[300 + late :].max() < 10


@pytest.mark.parametrize("speed", [60, 80, 120])
def test_a_filter_that_cannot_keep_up_with_a_weave_leaves_the_fixes_alone(speed):
    heading = np.cumsum(np.sin(T / 5) / 4)
    truth = np.cumsum(speed * np.array([np.cos(heading), np.sin(heading)]), axis=1)
    fixes = log(noisy(truth, 3, 2))
    found = km.smooth_table(fixes, causal=True)
    assert rms(distance(found, log(truth))) < 1.02 * rms(distance(fixes, log(truth)))
    assert found.outlier.mean() < 0.01


@pytest.mark.parametrize(("noise", "every"), [(0.3, 1), (1.5, 1), (2, 2)])
def test_a_causal_run_keeps_up_with_sudden_hard_corners(noise, every):
    turn = np.repeat(np.random.default_rng(7).choice([0, 0, 0, 0.45, -0.45], 120), 5)
    truth = np.cumsum(30 * np.array([np.cos(np.cumsum(turn)), np.sin(np.cumsum(turn))]), axis=1)
    fixes, truth = log(noisy(truth, noise))[::every], log(truth)[::every]
    found = km.smooth_table(fixes, causal=True)
    assert rms(distance(found, truth)) < 1.002 * rms(distance(fixes, truth))


@pytest.mark.parametrize("row", [1, 2, 3, 4])
def test_a_causal_run_leaves_out_an_early_spike_once_two_fixes_agree(row):
    found = km.smooth_table(log(noisy(bend(15)) + 400 * (row == T)), causal=True)
    error = distance(found, log(bend(15)))
    assert (error < 4 * found.position_std).all() and found.position_std[10:].median() < 6
    assert row == 1 or (error.max() < 25 and np.flatnonzero(found.outlier).tolist() == [row])


@both_ways
def test_a_receiver_that_understates_its_error_is_not_believed(causal):
    found = km.smooth_table(log(noisy(bend(15), 2, 2)).assign(accuracy=0.5), causal=causal)
    assert_honest(found, log(bend(15)))


@both_ways
@pytest.mark.parametrize("every", [1, 10])
def test_a_wandering_error_widens_the_deviation_however_sparse_the_fixes(causal, every):
    truth = bend(8)
    calm, wandering = (km.smooth_table(log(noisy(truth, 3, drift))[::every], causal=causal) for drift in (1, 20))
    assert wandering.position_std.median() > 1.5 * calm.position_std.median()
    assert rms(distance(wandering, log(truth)[::every]) / wandering.position_std) < 4


@both_ways
def test_reflections_that_come_and_go_widen_the_deviation_where_they_do(causal):
    rng = np.random.default_rng(6)
    in_town = T >= 300
    reflections = np.repeat(rng.normal(0, 8, (2, 60)), 10, axis=1) * in_town
    found = km.smooth_table(log(noisy(bend(8), 0.3) + reflections), causal=causal)
    assert np.mean((distance(found, log(bend(8))) < 2.45 * found.position_std)[in_town]) > (0.7 if causal else 0.85)
    assert found.position_std[:250].median() < 3


@both_ways
@pytest.mark.parametrize(("providers", "apart"), [(2, 0.007), (3, 0.001), (4, 0.02)])
def test_providers_that_report_all_but_at_once_make_no_jumps(causal, providers, apart):
    t = T // providers + T % providers * apart
    truth = np.array([11 * t, 0 * t])
    fixes = log(noisy(truth, 2)).assign(time=t)
    found = km.smooth_table(fixes, causal=causal)
    assert "jump" not in str(found.attrs["summary"]) and not found.outlier.any()
    assert rms(distance(found, log(truth))) < 0.85 * rms(distance(fixes, log(truth)))
    assert found.speed.median() == pytest.approx(11, abs=0.3)
    assert found.speed.max() < 25 and found.speed[3 * providers :].notna().all()


def test_a_causal_track_is_untouched_by_the_later_rows_of_others():
    rng = np.random.default_rng(5)
    fixes = log(noisy(route(1200, rng), 3)).assign(time=np.arange(1200) % 40, car=np.arange(1200) // 40)
    early = fixes.time < 17
    whole, part = (km.smooth_table(frame, by="car", causal=True) for frame in (fixes, fixes[early]))
    pd.testing.assert_frame_equal(whole[early], part, rtol=0, atol=1e-8)


@both_ways
@pytest.mark.parametrize("name", ["berlin_5hz", "nagoya_2023", "nagoya_static", "phone_chip_0605", "phone_wls_0428"])
def test_recordings_come_out_no_worse_than_they_went_in(recordings, name, causal):
    fixes, truth = (pd.read_csv(recordings / "field/gps" / name / file) for file in ("fixes.csv", "truth.csv"))
    found = km.smooth_table(fixes, causal=causal)
    assert rms(distance(found, truth)) < 1.005 * rms(distance(fixes, truth))
    assert np.mean(distance(found, truth) < 2.45 * found.position_std) > 0.8


@pytest.mark.parametrize(
    ("names", "signs"),
    [(("Lat (S)", "Lon (W)"), (-1, -1)), (("lat_south", "lon_east"), (-1, 1)), (("Lat (N/S)", "Lon (E/W)"), (1, 1))],
)
def test_a_hemisphere_in_a_header_gives_the_sign(names, signs):
    found = km.smooth_table(pd.DataFrame({"t": range(9), names[0]: 33.5, names[1]: 70.5}))
    np.testing.assert_allclose(found[["lat", "lon"]], [np.multiply(signs, (33.5, 70.5))] * 9)


def test_times_with_decimal_commas_come_out_with_points():
    frame = pl.DataFrame({"t": [f"{k},5" for k in range(9)], "v": [f"{k},25" for k in range(9)]})
    assert km.smooth_table(frame)["time"].to_list() == [f"{k}.5" for k in range(9)]


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("decimals", [2, 12])
def test_the_std_covers_what_a_gap_that_was_interpolated_hides(decimals, causal):
    t = np.arange(900)
    truth, is_gap = 20 + 5 * np.sin(t / 15), t % 300 > 220
    written = np.interp(t, t[~is_gap], np.random.default_rng(0).normal(truth, 0.5)[~is_gap]).round(decimals)
    found = km.smooth_table(pd.DataFrame({"time": t, "v": written})[:800], causal=causal)
    assert np.mean((abs(found.v - truth[:800]) < 3 * found.v_std)[is_gap[:800]]) > 0.9


def test_a_column_that_was_resampled_keeps_the_noise_of_its_readings():
    t = np.arange(1500)
    truth = 20 + 5 * np.sin(t / 60)
    written = np.interp(t, t[::10], np.random.default_rng(0).normal(truth, 0.5)[::10])
    found = km.smooth_table(pd.DataFrame({"time": t, "v": written}))
    assert np.mean(abs(found.v - truth) < 2 * found.v_std) > 0.9 and found.v_std.median() < 2.5


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize(("code", "share"), [(0, 0.25), (85, 0.1)])
def test_frequent_failed_reads_are_left_out(code, share, causal):
    rng, t = np.random.default_rng(0), np.arange(1000)
    truth, has_failed = 20 + 3 * np.sin(t / 40), rng.random(1000) < share
    written = np.where(has_failed, code, rng.normal(truth, 0.5).round(2))
    found = km.smooth_table(pd.DataFrame({"time": t, "v": written}), causal=causal)[300:]
    assert np.std(found.v - truth[300:]) < 0.5 and found.v_outlier[has_failed[300:]].all()
    assert (abs(found.v - code) < 3 * found.v_std)[has_failed[300:]].all() and found.v_std.median() < 0.5


@pytest.mark.parametrize("closed", [[6], [2, 6], [5, 6]])
def test_days_on_which_a_shop_is_always_closed_are_no_failed_reads(closed):
    days = pd.date_range("2020-01-06", periods=400)
    is_closed = days.day_of_week.isin(closed)
    sales = np.random.default_rng(0).normal(500, 5, 400).round(2) * ~is_closed
    found = km.smooth_table(pd.DataFrame({"time": days, "v": sales}))
    assert found.v[is_closed].max() < 20 and not found.v_outlier[is_closed].any()
