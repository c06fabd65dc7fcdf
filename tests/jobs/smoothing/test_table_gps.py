"""`smooth_table` on GPS tracks, against simulated and recorded truth."""

import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pymap3d
import pytest

import kalmanac as km

EXAMPLES = Path(__file__).parents[3] / "examples"
route, gps_error, log, example = map(
    runpy.run_path(EXAMPLES / "drive.py").get, ("route", "gps_error", "log", "example")
)


def distance(a, b):
    return np.hypot(*pymap3d.geodetic2enu(*a[["lat", "lon"]].to_numpy().T, 0, *b[["lat", "lon"]].to_numpy().T, 0)[:2])


def rms(values):
    return np.sqrt(np.nanmean(np.square(values)))


def assert_honest(found, truth):
    error = distance(found, truth)
    assert np.mean(error < np.sqrt(5.99) * found.position_std) > 0.8
    assert found.position_std.median() < 1.5 * rms(error)


@pytest.fixture(scope="module")
def drive():
    rng = np.random.default_rng(1)
    return route(600, rng), gps_error(600, rng)


def test_the_shipped_drive_is_what_its_script_makes():
    pd.testing.assert_frame_equal(pd.read_csv(EXAMPLES / "drive.csv"), example()[0], rtol=0, atol=2e-7)


def test_the_shipped_drive_comes_out_accurate_and_honest():
    fixes, truth = example()
    found = km.smooth_table(fixes)
    assert list(found) == ["time", "lat", "lon", "position_std", "speed", "course", "outlier", "source"]
    assert np.flatnonzero(found.outlier).tolist() == [0, 95, 96, 260, 410, 555]
    assert rms(distance(found, truth)) < 0.85 * rms(distance(fixes, truth)[~found.outlier])
    assert found.position_std[335] > 1.5 * found.position_std[320]
    assert_honest(found, truth)


@pytest.mark.parametrize(("name", "limit"), [("highway", 2.7), ("downtown", 39)])
def test_recorded_drives(recordings, name, limit):
    fixes, truth = (pd.read_csv(recordings / "gps/drives" / name / file) for file in ("fixes.csv", "truth.csv"))
    found = km.smooth_table(fixes)
    assert rms(distance(found, truth)) < limit
    assert_honest(found, truth)


@pytest.mark.parametrize(
    ("rows", "metres"),
    [([0], 150), ([0, 1, 2], 2e6), ([1], 150), ([598, 599], 150), (range(300, 312), 150), (range(8), 150)],
    ids=str,
)
def test_spikes_count_for_no_more_than_empty_rows(drive, rows, metres):
    truth, error = drive
    spiked, emptied, rows = truth + error, log(truth + error), list(rows)
    spiked[0, rows] += metres
    emptied.loc[rows, ["lat", "lon"]] = np.nan
    found, expected = km.smooth_table(log(spiked)), km.smooth_table(emptied)
    assert (distance(found, log(truth)) < 4 * found.position_std).all()
    assert np.flatnonzero(found.outlier).tolist() == rows
    assert np.nanmax(distance(found, expected) / expected.position_std) < 0.5


@pytest.mark.parametrize("origin", [(0, 0), (-17, 180), (90, 0), (-89.999, 45)])
def test_a_drive_is_the_same_anywhere_on_earth(drive, origin):
    truth, error = (metres - metres[:, [300]] for metres in drive)
    here, there = (km.smooth_table(log(truth + error + 5, place)) for place in ((48, 11), origin))
    misses = distance(here, log(truth + 5, (48, 11))), distance(there, log(truth + 5, origin))
    np.testing.assert_allclose(*misses, atol=0.1)
    np.testing.assert_allclose(here.speed, there.speed, atol=0.05)
    np.testing.assert_allclose(here.position_std, there.position_std, atol=0.2)  # the logs are rounded differently


def test_speed_and_course_hold_along_a_flight_round_the_world():
    t = np.arange(0.0, 90_000, 10)
    lon = np.degrees(250 * t / (pymap3d.rcurve.parallel(55.0)))
    found = km.smooth_table(pd.DataFrame({"t": t, "lat": 55.0, "lon": lon % 360}))
    np.testing.assert_allclose(found.speed, 250, atol=0.1)
    np.testing.assert_allclose(found.course, 90, atol=0.1)
    np.testing.assert_allclose(found.lon[1:], lon[1:] % 360, atol=1e-4)


@pytest.mark.parametrize(("metres", "pause"), [(5e3, 0), (1e6, 0), (2e6, 86_400)])
def test_a_track_that_resumes_elsewhere_is_followed(drive, metres, pause):
    later = np.arange(600) >= 300
    truth = drive[0] + metres * later
    found = km.smooth_table(log(truth + drive[1]).assign(time=np.arange(600) + pause * later))
    assert distance(found, log(truth)).max() < 12 and found.speed.max() < 20
    assert_honest(found, log(truth))


def test_a_short_trip_in_a_long_parked_log_survives():
    rng = np.random.default_rng(2)
    truth = route(12_000, rng, parked=11_850)
    found = km.smooth_table(log(truth + gps_error(12_000, rng)))
    assert distance(found, log(truth)).max() < 12 and not found.outlier.any()
    assert found.speed[:11_000].median() < 0.2


@pytest.mark.parametrize("every", [5, 10, 15, 60])
def test_corners_between_sparse_fixes_are_not_taken_for_noise(every):
    rng = np.random.default_rng(3)
    truth = route(6000, rng)
    fixes, truth = log(truth + gps_error(6000, rng))[::every], log(truth)[::every]
    assert rms(distance(km.smooth_table(fixes), truth)) < 1.002 * rms(distance(fixes, truth))


@pytest.mark.parametrize("options", [{}, {"drift": 0}], ids=str)
def test_the_noise_that_sparse_fixes_keep_is_in_their_deviation(options):
    rng = np.random.default_rng(3)
    truth = route(6000, rng)
    fixes = log(truth + gps_error(6000, rng, 3, 0)).assign(accuracy=4.5)[::60]
    assert_honest(km.smooth_table(fixes, **options), log(truth)[::60])


def sparse_voyage(every, noise):
    """Fixes and truth, on a wide and steady curve."""
    t = every * np.arange(300)
    truth = 1e5 * np.array([np.sin(t / 7e4), 1 - np.cos(t / 7e4)])
    return (log(x).assign(time=t) for x in (truth + np.random.default_rng(4).normal(0, noise, (2, 300)), truth))


@pytest.mark.parametrize("every", [10, 30, 60])
def test_sparse_fixes_that_show_white_noise_are_averaged(every):
    fixes, truth = sparse_voyage(every, 4)
    assert rms(distance(km.smooth_table(fixes), truth)) < 0.75 * rms(distance(fixes, truth))


@pytest.mark.parametrize("causal", [False, True])
def test_a_noisy_receiver_shows_however_sparse_its_fixes(causal):
    fixes, truth = sparse_voyage(60, 20)
    assert_honest(km.smooth_table(fixes, causal=causal)[100:], truth[100:])


def test_an_hdop_does_not_vouch_for_sparse_fixes():
    fixes = log(route(6000, np.random.default_rng(3)))[::60]
    plain, diluted = (km.smooth_table(x).position_std for x in (fixes, fixes.assign(hdop=0.8)))
    assert diluted.median() == pytest.approx(plain.median(), rel=0.05)


def test_a_fix_repeated_until_the_next_counts_once(drive):
    fixes = log(sum(drive)).assign(time=np.arange(600.0))
    held = fixes.loc[fixes.index.repeat(5)].assign(time=np.arange(3000) / 5)
    once, found = km.smooth_table(fixes), km.smooth_table(held)[::5]
    assert distance(found, once).max() < 2
    assert found.position_std.median() == pytest.approx(once.position_std.median(), rel=0.1)


def test_zero_zero_is_no_fix_and_is_filled_only_between_fixes(drive):
    zeros, empty = log(sum(drive)), log(sum(drive))
    rows = [*range(400), 450, 599]
    zeros.loc[rows, ["lat", "lon"]], empty.loc[rows, ["lat", "lon"]] = 0.0, np.nan
    found = km.smooth_table(zeros)
    pd.testing.assert_frame_equal(found, km.smooth_table(empty))
    assert found.lat.dropna().index.tolist() == list(range(400, 599))


def test_rows_keep_their_order_and_rows_with_no_time_their_fix(drive):
    fixes = log(sum(drive))
    fixes.loc[7, "time"] = None
    found = km.smooth_table(fixes.sample(frac=1, random_state=0))
    pd.testing.assert_frame_equal(found.sort_index(), km.smooth_table(fixes))
    assert found.lat[7] == fixes.lat[7] and np.isnan(found.position_std[7])


@pytest.mark.parametrize("count", [3, 9, 10, 100])
def test_a_receiver_that_never_moves_stays_put(count):
    found = km.smooth_table(pd.DataFrame({"t": range(count), "lat": 10.0, "lon": 20.0}))
    np.testing.assert_allclose(found[["lat", "lon", "speed"]], [[10, 20, 0]] * count, atol=1e-8)


def test_interleaved_vehicles_are_not_averaged(drive):
    both = pd.concat([log(sum(drive)).assign(car="a"), log(sum(drive), (48.2, 11.5)).assign(car="b")])
    with pytest.raises(km.DataError, match="'car' tells apart 2 series"):
        km.smooth_table(both)


@pytest.mark.parametrize("name", ["highway", "downtown"])
@pytest.mark.parametrize("every", [4, 10])
def test_thinned_recorded_drives_are_honest(recordings, name, every):
    fixes, truth = (
        pd.read_csv(recordings / "gps/drives" / name / file)[::every] for file in ("fixes.csv", "truth.csv")
    )
    assert_honest(km.smooth_table(fixes), truth)
    live = km.smooth_table(fixes, causal=True)
    assert every < 10 or np.mean(distance(live, truth) < 2.45 * live.position_std) > 0.75


@pytest.mark.parametrize("top_speed", [1.4, 14.0])
@pytest.mark.parametrize(("noise", "drift"), [(3, 2), (1.5, 3), (0.3, 2)])
def test_drift_larger_than_the_noise_is_owned_up_to(top_speed, noise, drift):
    rng = np.random.default_rng(4)
    truth = route(12_000, rng, top_speed)
    assert_honest(km.smooth_table(log(truth + gps_error(12_000, rng, noise, drift))), log(truth))


def test_a_drive_from_open_road_into_town_is_honest_in_both():
    rng = np.random.default_rng(5)
    truth, in_town = route(2400, rng), np.arange(2400) >= 1800
    found = km.smooth_table(log(truth + gps_error(2400, rng) * np.where(in_town, 5, 1)))
    for part in (in_town, ~in_town):
        assert_honest(found[part], log(truth)[part])


@pytest.mark.parametrize("row", [0, -1])
def test_a_spike_at_an_end_of_a_sparse_log_is_no_motion(drive, row):
    metres = sum(drive)[:, ::10].copy()
    metres[0, row] += 600
    found = km.smooth_table(log(metres).assign(time=10 * np.arange(60)))
    assert np.flatnonzero(found.outlier).tolist() == [row % 60]


@pytest.mark.parametrize("top_speed", [1.4, 14.0])
@pytest.mark.parametrize("gap", [30, 120, 600])
def test_there_is_no_false_confidence_across_gaps(top_speed, gap):
    rng = np.random.default_rng(6)
    truth, unseen = route(12_000, rng, top_speed), np.arange(12_000) % 1000 // gap == 300 // gap + (gap < 600) * 2
    unseen[:1000] = False
    fixes = log(truth + gps_error(12_000, rng))
    fixes.loc[unseen, ["lat", "lon"]] = np.nan
    found = km.smooth_table(fixes)[unseen]
    assert np.mean(distance(found, log(truth)[unseen]) < np.sqrt(5.99) * found.position_std) > 0.8


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("gap", [15, 100])
def test_a_gap_allows_for_the_long_turns_that_an_aircraft_has_made(gap, causal):
    rng = np.random.default_rng(0)
    turns = np.convolve(np.repeat(rng.choice([0, 0, 0.05, -0.05], 200), 40), np.ones(6) / 6, "same")
    truth = 150 * np.cumsum([np.cos(turns.cumsum()), np.sin(turns.cumsum())], axis=1)
    fixes, unseen = log(truth + gps_error(8000, rng)), np.arange(8000) % 370 >= 370 - gap
    fixes.loc[unseen, ["lat", "lon"]] = np.nan
    found = km.smooth_table(fixes, causal=causal)
    ratios = (distance(found, log(truth)) / found.position_std)[unseen]
    assert np.mean(ratios < np.sqrt(5.99)) > 0.85 and rms(ratios) > 0.5
    if causal:
        early = km.smooth_table(fixes[:2955], causal=True)
        np.testing.assert_allclose(early.position_std, found.position_std[:2955])


def test_rows_between_sparse_fixes_allow_for_the_corners_that_they_hide():
    rng = np.random.default_rng(0)
    truth = route(6001, rng)
    found = km.smooth_table(log(truth + gps_error(6001, rng))[::60], every=1)
    ratios = distance(found, log(truth)) / found.position_std
    assert np.mean(ratios < np.sqrt(5.99)) > 0.85 and rms(ratios) > 0.7


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize(("decimals", "top_speed"), [(3, 1.4), (3, 14.0), (4, 14.0)])
def test_coordinates_with_few_decimals_are_not_taken_for_frozen_fixes(decimals, top_speed, causal):
    rng = np.random.default_rng(0)
    truth = route(1500, rng, top_speed)
    fixes = log(truth + gps_error(1500, rng, 1.5, 1.5)).round({"lat": decimals, "lon": decimals})
    found = km.smooth_table(fixes, causal=causal)
    error = distance(found, log(truth))
    assert rms(error) < 1.1 * rms(distance(fixes, log(truth)))
    assert np.mean(error < np.sqrt(5.99) * found.position_std) > 0.85


@pytest.mark.parametrize("causal", [False, True])
def test_a_sparse_tracker_that_pins_its_stops_does_not_overrun_them(causal):
    rng = np.random.default_rng(0)
    truth = route(3000, rng)
    moved = np.maximum.accumulate(np.arange(3000) * (np.hypot(*np.diff(truth, prepend=0)) > 0.05))
    fixes = log((truth + gps_error(3000, rng, 1.5, 1.5))[:, moved])[::10].reset_index(drop=True)
    truth = log(truth)[::10]
    assert rms(distance(km.smooth_table(fixes, causal=causal), truth)) < 1.05 * rms(distance(fixes, truth))


def test_heights_in_steps_of_a_hundred_feet_are_not_taken_for_frozen_ones(drive):
    heights = 900 + 300 * np.sin(np.arange(600) / 50)
    written = np.round(heights / 30.48) * 30.48
    found = km.smooth_table(log(sum(drive)).assign(ele=written))
    assert rms(found.ele - heights) < rms(written - heights) and (abs(found.ele - heights) < 3 * found.ele_std).all()


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("stuck", [slice(200, 320), slice(400, None), slice(None)])
def test_the_std_of_a_stuck_elevation_covers_the_hills_that_it_hides(stuck, causal):
    rng, t = np.random.default_rng(0), np.arange(600)
    heights = 100 + 40 * np.sin(t / 80)
    written = rng.normal(heights).round(1)
    written[stuck] = written[stuck][0]
    found = km.smooth_table(log(rng.normal([10 * t, 0 * t])).assign(ele=written), causal=causal)
    assert (abs(found.ele - heights) < 3 * found.ele_std).all() and found.ele_std[0] < 15


def test_an_elevation_that_is_held_at_a_stop_hides_nothing():
    rng, travel = np.random.default_rng(0), 10 * np.minimum(np.arange(600), 300)
    written = rng.normal(100, 1, 600).round(1)
    written[300:] = written[300]
    assert km.smooth_table(log(rng.normal([travel, 0 * travel])).assign(ele=written)).ele_std.max() < 8


def test_a_receiver_that_writes_few_decimals_can_still_freeze():
    truth = np.array([12.0 * np.arange(300), np.zeros(300)])
    metres = truth + gps_error(300, np.random.default_rng(0), 1.5, 1.5)
    metres[:, 100:130] = metres[:, 100:101]
    found = km.smooth_table(log(metres).round({"lat": 4, "lon": 4}))
    assert distance(found, log(truth)).max() < 20


def test_a_walker_who_rides_off_in_the_last_rows_is_followed():
    t = 3.0 * np.arange(150)
    truth = np.array([t, 4 * np.maximum(t - t[-8], 0)])
    found = km.smooth_table(log(truth + gps_error(150, np.random.default_rng(7), 0.3, 1)).assign(time=t))
    assert not found.outlier.any() and distance(found, log(truth)).max() < 5


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("decimals", [6, 8])
def test_a_gap_that_was_filled_with_a_straight_line_holds_no_readings(drive, decimals, causal):
    truth, error = drive
    metres, filled = truth + error, np.zeros(600, bool)
    for first in (100, 250, 400):
        metres[:, first : first + 41] = np.linspace(metres[:, first], metres[:, first + 40], 41).T
        filled[first + 7 : first + 40] = True
    found = km.smooth_table(log(metres).round({"lat": decimals, "lon": decimals}), causal=causal)
    assert np.mean((distance(found, log(truth)) < 3 * found.position_std)[filled]) > 0.8


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("away", [60.0, 20_000.0])
def test_fixes_that_jump_away_and_back_are_not_believed(drive, away, causal):
    truth, error = drive
    spell = (np.arange(600) >= 300) & (np.arange(600) < 350)
    found = km.smooth_table(log(truth + error + away * spell), causal=causal)
    missed = distance(found, log(truth))
    assert (missed < 3 * found.position_std)[spell].all() and found.position_std[360:].max() < 30
    assert causal or missed.max() < 300


@pytest.mark.parametrize("causal", [False, True])
def test_a_last_known_place_that_keeps_coming_back_is_left_out(drive, causal):
    truth, error = drive
    is_cached = np.random.default_rng(0).random(600) < 0.2
    found = km.smooth_table(log(np.where(is_cached, [[-900], [-900]], truth + error)), causal=causal)
    assert distance(found, log(truth))[30:].max() < 60 and found.outlier[is_cached].mean() > 0.75


@pytest.mark.parametrize("spell", [slice(60), slice(540, None)])
def test_a_far_jump_near_an_end_leaves_that_end_in_doubt(drive, spell):
    truth, error = drive
    metres = truth + error
    metres[:, spell] += 20_000
    found = km.smooth_table(log(metres))
    assert (distance(found, log(truth)) < 3 * found.position_std)[spell].all() and found.position_std[300] < 15


@pytest.mark.parametrize("causal", [False, True])
def test_a_parked_receivers_own_place_is_not_taken_for_a_last_known_one(causal):
    rng = np.random.default_rng(0)
    metres = 0.1 * rng.integers(2, size=(2, 300))
    is_wild = np.arange(300) % 40 == 0
    metres[:, is_wild] = rng.normal(0, 3000, (2, is_wild.sum()))
    found = km.smooth_table(log(metres), causal=causal)
    assert not found.outlier[~is_wild][5:].any() and distance(found, log(0 * metres))[5:].max() < 5
