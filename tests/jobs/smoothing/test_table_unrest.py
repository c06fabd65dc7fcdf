"""`smooth_table` on columns whose noise or motion changes along them, and on sensors that hold their readings."""

import numpy as np
import pandas as pd
import pytest
from scipy.signal import butter, lfilter
from test_table_series import smoothed

import kalmanac as km

both_ways = pytest.mark.parametrize("causal", [False, True])
ROWS = np.arange(800)
NOISE, SHOCKS = np.random.default_rng(0).normal(size=(2, 800))
WAVE = 10 * np.sin(ROWS / 60)
SPELL = (ROWS >= 400) & (ROWS < 500)


def rms(x):
    return np.sqrt(np.nanmean(np.square(x)))


def assert_calibrated(error, std):
    ratio = np.abs(error / std).dropna()
    assert np.mean(ratio < 1.96) > 0.8 and ratio.max() < 5 and rms(ratio) > 0.3


@both_ways
def test_a_burst_of_noise_is_averaged_and_not_followed(causal):
    found, summary = smoothed(WAVE + NOISE * np.where(SPELL, 5, 0.5), causal=causal)
    assert_calibrated((found.v - WAVE)[SPELL], found.v_std[SPELL])
    assert rms((found.v - WAVE)[SPELL]) < (2.5 if causal else 0.8) and found.v_std[~SPELL].median() < 0.3
    assert "step" not in summary


@both_ways
def test_a_lively_spell_is_followed_and_the_rest_stays_smooth(causal):
    truth = np.cumsum(SHOCKS * np.where(SPELL, 2, 0.02))
    found, _ = smoothed(truth + NOISE, causal=causal)
    assert_calibrated((found.v - truth)[SPELL], found.v_std[SPELL])
    assert rms((found.v - truth)[SPELL]) < 1.3 and rms((found.v - truth)[520:]) < 0.25


@both_ways
def test_a_vane_in_a_calm_tells_nothing(causal):
    truth = 350 + 1.5 * SHOCKS.cumsum()
    readings = np.where(SPELL, np.random.default_rng(1).uniform(0, 360, 800), truth + 6 * NOISE) % 360
    found, _ = smoothed(readings, name="wind_dir", causal=causal)
    error = (found.v - truth + 180) % 360 - 180
    assert_calibrated(error, found.v_std)
    assert causal or error.abs().max() < 20
    assert found.v_std[SPELL].median() > 2 * found.v_std[~SPELL].median()


@pytest.mark.parametrize(("name", "turn"), [("reading", 360), ("reading", 2 * np.pi), ("yaw", 2 * np.pi)])
def test_a_causal_run_knows_a_direction_by_its_readings_so_far(name, turn):
    truth = (WAVE + 15) * (ROWS - 200) / 200 / 360 * turn
    readings = (truth + turn / 60 * NOISE) % turn
    whole, part = (smoothed(readings[:rows], name=name, causal=True)[0] for rows in (800, 100))
    assert np.abs((whole.v - truth + turn / 2) % turn - turn / 2).max() < turn / 20
    pd.testing.assert_frame_equal(whole[:100], part, rtol=0, atol=1e-8)


@both_ways
def test_a_small_step_is_covered(causal):
    ratios = []
    for seed in range(12):
        truth = 3.0 * (ROWS[:300] >= 150)
        found, _ = smoothed(truth + np.random.default_rng(seed).normal(size=300), causal=causal)
        ratios.append(np.abs((found.v - truth) / found.v_std)[148:158])
    assert np.mean(np.less(ratios, 3)) > 0.9


@both_ways
def test_a_load_that_is_often_on_for_a_moment_is_no_spike(causal):
    truth = 1500.0 * (np.cumsum(np.random.default_rng(2).random(800) < 0.06) % 2)
    found, _ = smoothed(truth * (1 + 0.02 * NOISE), causal=causal)
    assert (np.abs(found.v - truth) < 4 * found.v_std + 1e-9)[60:].all()
    assert found.v.sum() == pytest.approx(truth.sum(), rel=0.02) and found.v_std[truth == 0].median() < 2


def test_a_noiseless_switch_comes_back_sharp():
    truth = 1500.0 * (np.cumsum(NOISE > 1.8) % 2)[ROWS // 5 * 5]
    np.testing.assert_allclose(smoothed(truth)[0].v, truth, atol=1)


@both_ways
@pytest.mark.parametrize(
    "readings",
    [
        pytest.param(np.minimum(WAVE + 0.5 * NOISE, 8), id="clipped"),
        pytest.param((WAVE + 0.5 * NOISE)[np.where(SPELL, 400, ROWS)], id="stuck"),
        pytest.param((WAVE + 0.5 * NOISE)[ROWS // 5 * 5], id="slow"),
    ],
)
def test_held_readings_are_kept_but_not_trusted(causal, readings):
    found, summary = smoothed(readings, causal=causal)
    is_held = (np.diff(readings, prepend=0) == 0) & (ROWS > 40)
    assert "held readings" in summary and np.mean(found.v[is_held] == readings[is_held]) > 0.9
    assert np.mean((np.abs(found.v - WAVE) < 2.5 * found.v_std)[is_held]) > 0.8


def test_a_causal_run_doubts_the_first_held_readings():
    found, _ = smoothed((WAVE + NOISE)[ROWS // 5 * 5], causal=True)
    assert np.abs((found.v - WAVE) / found.v_std)[5:40].max() < 8


def test_a_causal_run_doubts_spikes_among_clipped_readings():
    spikes = [100, 106]
    found, _ = smoothed(np.where(np.isin(ROWS, spikes), 1, np.minimum(WAVE + 0.2 * NOISE, 7)), causal=True)
    assert np.abs((found.v - WAVE) / found.v_std)[spikes].max() < 5


def test_a_burst_of_noise_may_begin_like_a_step():
    readings = WAVE + NOISE * np.where(SPELL, 3, 0.15)
    readings[400:403] = WAVE[400:403] + 4
    found, _ = smoothed(readings, causal=True)
    assert np.abs((found.v - WAVE) / found.v_std)[400:403].max() < 6


def test_a_causal_run_follows_what_is_mostly_off_when_it_starts():
    truth = 20 * np.maximum(np.sin(ROWS / 15) - 0.5, 0)
    found, _ = smoothed(truth + 0.2 * NOISE * (truth > 0), causal=True)
    assert np.quantile(np.abs(found.v - truth)[truth > 0], 0.9) < 0.7
    assert np.abs((found.v - truth) / found.v_std)[100:].max() < 6


def test_a_causal_run_expects_more_scatter_of_larger_counts():
    rate = 1 + 40 * np.exp(-(((ROWS - 500) / 15) ** 2))
    runs = [smoothed(np.random.default_rng(seed).poisson(rate), causal=True)[0] for seed in range(4)]
    assert np.mean([(np.abs(found.v - rate) < 1.96 * found.v_std)[rate > 3] for found in runs]) > 0.8


def test_a_causal_run_sees_small_changes_in_a_large_number():
    plain, offset = (smoothed(base + WAVE + NOISE, causal=True)[0] for base in (0, 1e11))
    np.testing.assert_allclose(offset.v - 1e11, plain.v, atol=0.01)


def test_settings_are_not_held_readings():
    truth = (20 + 3 * SHOCKS).round(1)[np.cumsum(NOISE > 1.8)]
    found, summary = smoothed(truth)
    assert "held" not in summary and found.v_std.median() < 0.05 and np.mean(np.abs(found.v - truth) < 0.1) > 0.97


def test_whole_degrees_about_north_are_not_clipped():
    assert "held" not in smoothed((9 * NOISE).round() % 360, name="heading")[1]


@pytest.mark.parametrize(("kept", "rows"), [(0.6, 800), (0.87, 3000)])
def test_noise_that_lasts_a_few_rows_is_allowed_for(kept, rows):
    truth = 5 * np.sin(np.arange(rows) / 60)
    found, _ = smoothed(truth + lfilter([(1 - kept**2) ** 0.5], [1, -kept], np.random.default_rng(0).normal(size=rows)))
    assert_calibrated(found.v - truth, found.v_std)


@both_ways
@pytest.mark.parametrize(("kept", "rows"), [(0.8, 400), (0.93, 1500)])
def test_noise_that_lasts_many_rows_is_not_taken_for_a_sure_signal(kept, rows, causal):
    truth = 0.15 * np.random.default_rng(1).normal(size=rows).cumsum()
    noise = lfilter([(1 - kept**2) ** 0.5], [1, -kept], np.random.default_rng(2).normal(size=rows))
    found, _ = smoothed(truth + noise, causal=causal)
    assert 0.5 < rms(((found.v - truth) / found.v_std)[200:]) < 1.6


@both_ways
@pytest.mark.parametrize(("poles", "cutoff"), [(2, 0.2), (4, 0.3)])
def test_noise_that_a_sensor_has_filtered_is_not_taken_for_a_sure_signal(poles, cutoff, causal):
    truth = 3 * np.sin(np.arange(2000) / 150)
    noise = lfilter(*butter(poles, cutoff), np.random.default_rng(1).normal(size=2000))
    found, _ = smoothed(truth + noise, causal=causal)
    assert 0.5 < rms(((found.v - truth) / found.v_std)[100:]) < 1.5


@both_ways
def test_a_column_that_was_interpolated_in_straight_lines_gives_finite_estimates(causal):
    for seed in range(6):
        knots = np.random.default_rng(seed).normal(size=700)
        values = np.interp(np.arange(2000) / 3, np.arange(700), knots) + 3 * np.sin(np.arange(2000) / 100)
        found, _ = smoothed(values, causal=causal)
        assert np.isfinite(found.v).all() and np.isfinite(found.v_std[2:]).all()


def test_a_curve_that_has_steepened_is_not_forecast_from_the_flat_days_before():
    rows = np.arange(240)
    truth = 4 - 0.001 * rows - 0.6 * np.exp((rows - 240) / 30)
    values = np.where(rows < 234, truth + 0.001 * NOISE[:240], np.nan)
    found = km.smooth_table(pd.DataFrame({"time": pd.date_range("2024", periods=240, freq="h"), "v": values}))
    assert np.abs(found.v - truth).max() < 0.03  # it falls by 0.11 in those rows


def test_a_forecast_of_proportions_that_sinks_to_nothing_is_not_sure_of_it():
    logarithms = 9 + np.cumsum(0.002 * SHOCKS[:300].cumsum() - 0.001 * (ROWS[:300] - 250).clip(0)) + 0.05 * NOISE[:300]
    found, _ = smoothed(np.r_[np.exp(logarithms), [np.nan] * 2000])
    assert found.v.iloc[-1] < 1e-6 and found.v_std.iloc[-1] > 1


def test_the_last_readings_may_be_a_first_step():
    truth = np.where(ROWS[:210] < 198, 500.0, 200.0)
    found, _ = smoothed(np.where(ROWS[:210] < 200, truth + NOISE[:210], np.nan))
    assert (np.abs(found.v - truth) < 3 * found.v_std)[198:].all() and found.v_std[:198].max() < 1


def test_narrow_peaks_that_come_unevenly_are_kept():
    beats = np.cumsum(np.random.default_rng(0).uniform(50, 90, 11))
    truth = np.exp(-(((ROWS[:800, None] - beats) / 1.2) ** 2)).sum(axis=1)
    found, _ = smoothed(truth + 0.02 * NOISE[:800])
    assert found.v.sum() == pytest.approx(truth.sum(), rel=0.05) and not found.v_outlier.any()


@pytest.mark.optimised
def test_an_amount_that_is_off_all_night_is_not_blurred_as_counts():
    clouds = 0.7 + 0.2 * np.sin(ROWS[:800] / 3.1) * np.sin(ROWS[:800] / 17)
    truth = 800 * clouds * np.maximum(np.sin((ROWS[:800] % 24 - 6) / 11 * np.pi), 0)
    found, _ = smoothed(np.where(truth > 1, truth + 5 * NOISE[:800], 0))
    assert rms(found.v - truth) < 10


@pytest.mark.parametrize("growth", [-1 / 200, 1 / 200])
def test_waves_that_follow_a_swing_as_it_dies_or_grows_do_not_hide_its_noise(growth):
    rows = np.arange(1000)
    truth = 10 * np.exp(growth * (rows - 500)) * np.sin(rows / 3)
    found, _ = smoothed(truth + np.random.default_rng(0).normal(0, 0.1, 1000))
    assert_calibrated(found.v - truth, found.v_std)


@both_ways
def test_a_season_too_sharp_and_long_for_waves_is_forecast(causal):
    rows = np.arange(1440 * (10 if causal else 37))
    truth = 20 + 10.0 * (rows % 1440 > 900)
    readings = truth + np.random.default_rng(3).normal(0, 0.5, len(rows))
    times = pd.date_range("2024", periods=len(rows), freq="min")
    found, _ = smoothed(readings[:-1440], times[:-1440], forecast=86_400, causal=causal)
    error = np.abs(found.v - truth)[-1440:]
    assert error.max() < 1.2 and np.mean(error < 2.5 * found.v_std[-1440:]) > 0.85


def test_a_year_that_falls_on_other_weekdays_does_not_override_the_week():
    days = pd.date_range("2020", periods=1000)
    truth = 3 + 9.0 * (ROWS[:7] == 5)[np.arange(1000) % 7]
    readings = truth + np.random.default_rng(4).normal(size=1000)
    assert np.abs(smoothed(readings[:-28], days[:-28], forecast=28 * 86_400)[0].v - truth).max() < 0.6


def test_a_causal_run_takes_the_stated_figures():
    truth = np.cumsum(0.3 * SHOCKS)
    found, _ = smoothed(truth + NOISE, 4 * ROWS, causal=True, noise=1, diffusion=0.09 / 4)
    assert found.v_std.iloc[-1] ** 2 == pytest.approx((0.09**2 + 4 * 0.09) ** 0.5 / 2 - 0.045)
    assert_calibrated(found.v - truth, found.v_std)
