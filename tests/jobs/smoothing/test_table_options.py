"""`smooth_table` on many tracks, at new times, causally, and with what the user or the receiver knows of the noise."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from test_table_gps import assert_honest, distance, gps_error, log, rms, route

import kalmanac as km


@pytest.fixture(scope="module")
def drive():
    rng = np.random.default_rng(1)
    truth = route(600, rng)
    return log(truth + gps_error(600, rng)), log(truth)


def wave(count=300, seed=0):
    t = np.arange(float(count))
    return pd.DataFrame({"t": t, "v": 10 * np.sin(t / 20) + np.random.default_rng(seed).standard_normal(count)})


def test_a_few_long_tracks_come_out_as_they_do_alone(drive):
    parts = [drive[0].assign(car="a"), drive[0][::2].assign(car="b", lat=lambda frame: frame.lat - 70)]
    both = pd.concat(parts, ignore_index=True).sample(frac=1, random_state=0)
    alone = pd.concat(map(km.smooth_table, parts), ignore_index=True)
    pd.testing.assert_frame_equal(km.smooth_table(both, by="car").sort_index(), alone)


def test_many_short_tracks_are_honest_and_the_shortest_pass_through():
    rng = np.random.default_rng(2)
    track = np.repeat(np.arange(400), rng.integers(1, 40, 400))
    truth = route(len(track), rng) + rng.normal(0, 1e4, (2, 400))[:, track]
    fixes = log(truth + gps_error(len(track), rng)).assign(day=track % 7, trip=track // 7)
    found, short = km.smooth_table(fixes, by=["day", "trip"]), np.bincount(track)[track] < 3
    assert short.any() and found.position_std.isna().tolist() == short.tolist()
    pd.testing.assert_frame_equal(found.loc[short, list(fixes)], fixes[short])
    assert rms(distance(found, log(truth))) < 0.85 * rms(distance(fixes, log(truth)))
    assert_honest(found[~short], log(truth)[~short])


def test_many_short_series_keep_their_own_level_and_scale():
    rng = np.random.default_rng(3)
    unit = np.repeat(np.arange(200), rng.integers(20, 40, 200))
    level, noise = rng.normal(0, 1e4, 200)[unit], np.where(unit % 2, 1.0, 100.0)
    frame = pd.DataFrame({"unit": unit, "v": level + noise * rng.standard_normal(len(unit))})
    found = km.smooth_table(frame, by="unit", interval=2)
    assert rms((found.v - level) / noise) < 0.3 and 0.7 < rms((found.v - level) / found.v_std) < 1.4
    assert (found.groupby("unit").time.min() == 0).all()


@pytest.mark.parametrize("options", [{}, {"causal": True}, {"every": 0.5, "forecast": 2}], ids=str)
def test_segments_of_one_or_two_points_alone_do_not_fail(drive, options):
    found = km.smooth_table(drive[0][:3].assign(ele=5.0, part=[0, 1, 1]), by="part", **options)
    assert found.position_std.isna().all() and (options.get("every") or found.lat.equals(drive[0].lat[:3]))


def test_a_lone_segment_of_one_point_passes_through(drive):
    assert km.smooth_table(drive[0][:1].assign(part=0), by="part").lat.equals(drive[0].lat[:1])


def test_resampling_agrees_at_the_times_that_were_logged(drive):
    found, plain = km.smooth_table(drive[0].assign(note="x"), every=0.25), km.smooth_table(drive[0])
    assert len(found) == 2397 and "note" not in found and found.time[1] == "2024-05-04T09:00:00.250Z"
    assert distance(found[::4], plain).max() < 0.01 and found.time[::4].tolist() == plain.time.tolist()


@pytest.mark.parametrize(
    ("time", "expected"),
    [
        (np.arange(300), 300),
        (1714813200000 + 1000 * np.arange(300), 1714813500000),
        (pd.date_range("2024-05-04", periods=300, freq="s"), pd.Timestamp("2024-05-04 00:05")),
        (pd.date_range("2024-05-04", periods=300, freq="s", tz="CET"), pd.Timestamp("2024-05-04 00:05", tz="CET")),
        (pd.to_timedelta(np.arange(300), unit="s"), pd.Timedelta(minutes=5)),
        (pd.date_range("2024-05-04", periods=300, freq="s").strftime("%H:%M:%S"), "00:05:00"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_forecast_continues_the_times_and_the_trend(time, expected):
    frame = pd.DataFrame({"time": time, "v": 2 * np.arange(300) + wave().v - wave(seed=1).v, "note": "x"})
    found = km.smooth_table(frame, time="time", forecast=10)
    assert len(found) == 310 and found.time[300] == expected and found.note[300:].isna().all()
    np.testing.assert_allclose(found.v[300:], 2 * np.arange(300, 310), atol=1)


def test_each_track_gets_its_own_forecast_with_growing_doubt(drive):
    fixes = pl.DataFrame(drive[0][:590].assign(car=np.arange(590) // 295).to_dict("list"))
    found = km.smooth_table(fixes, by="car", forecast=10)[590:]
    assert found["car"].to_list() == [0] * 10 + [1] * 10
    assert (np.diff(found["position_std"].to_numpy().reshape(2, 10)) > 0).all()


@pytest.mark.parametrize("rows", [3, 20, 133])
def test_a_causal_estimate_is_untouched_by_later_rows(drive, rows):
    fixes = drive[0][:300].assign(ele=wave().v, hdop=1 + wave(seed=2).v.abs() / 5)
    fixes.loc[[15, 130], "lat"] += 0.01
    fixes.loc[125:128, ["lat", "ele"]] = np.nan
    whole, part = (km.smooth_table(frame, causal=True) for frame in (fixes, fixes[:rows]))
    pd.testing.assert_frame_equal(whole[:rows], part, rtol=0, atol=1e-8)


def test_causal_estimates_are_accurate_and_honest(drive):
    spiked = drive[0].copy()
    spiked.loc[[100, 300], "lat"] += 0.002
    found = km.smooth_table(spiked, causal=True)
    assert rms(distance(found, drive[1])) < 1.05 * rms(distance(*drive)) and found.outlier[[100, 300]].all()
    assert_honest(found, drive[1])
    frame = wave(1000)
    step = 30 * (frame.t >= 600)
    found = km.smooth_table(frame.assign(v=frame.v + step + 40 * (frame.t == 300)), causal=True)
    error = (found.v - 10 * np.sin(frame.t / 20) - step).drop(range(600, 610))
    assert rms(error) < 0.8 and np.mean(error.abs() < 2 * found.v_std[error.index]) > 0.85


def test_fixed_figures_give_the_textbook_smoother():
    frame = wave().assign(t=lambda frame: 3 * frame.t, v=lambda frame: frame.v / 4)
    model = km.Model(km.Gaussian(0.0, std=np.inf), km.RandomWalk(diffusion=0.2), lambda x: km.Gaussian(x, std=2.0))
    found, expected = km.smooth_table(frame, noise=2, diffusion=0.2), km.smooth(model, frame.v, frame.t)
    np.testing.assert_allclose(found[["v", "v_std"]].T, [expected.mean, expected.std], atol=1e-3)


def test_fixed_figures_are_used_for_a_track(drive):
    found = km.smooth_table(drive[0], noise=0.01, drift=0, diffusion=400)
    assert distance(found, drive[0]).max() < 0.01 and found.position_std.max() <= 0.01


def test_reported_accuracy_weighs_the_fixes(drive):
    rng = np.random.default_rng(4)
    truth, size = route(600, rng), rng.choice([1.0, 1.0, 5.0], 600)
    fixes = log(truth + gps_error(600, rng, 0, 1) + 2 * size * rng.standard_normal((2, 600)))
    blind = rms(distance(km.smooth_table(fixes), log(truth)))
    for report in ({"Accuracy (m)": 3 * size}, {"HDOP": size}):
        found = km.smooth_table(fixes.assign(**report))
        assert rms(distance(found, log(truth))) < 0.95 * blind and list(found)[-1:] == list(report)


def test_elevation_is_smoothed_with_a_track(drive):
    found = km.smooth_table(drive[0].assign(ele=wave(600).v))
    assert rms(found.ele - 10 * np.sin(np.arange(600) / 20)) < 0.5 and "ele_std" in found


def test_progress_rises_to_one(drive):
    told = []
    km.smooth_table(drive[0].assign(ele=wave(600).v, car=np.arange(600) // 300), by="car", progress=told.append)
    assert len(told) > 10 and told == sorted(told) and told[0] >= 0 and told[-1] == 1


@pytest.mark.parametrize(
    "options",
    [{"every": 0}, {"every": 1e-9}, {"forecast": -1}, {"noise": np.nan}, {"diffusion": "2"}, {"drift": 1}, {"by": "w"}],
    ids=str,
)
def test_a_bad_option_is_named(options):
    with pytest.raises(km.DataError, match=f"{next(iter(options))}="):
        km.smooth_table(wave(), **options)
