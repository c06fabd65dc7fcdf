"""What `smooth_table` makes of seasons, counts and directions."""

import numpy as np
import pandas as pd
import pytest

import kalmanac as km

DAY = 86_400


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def smoothed(values, time=None, name="v", **options):
    found = km.smooth_table(
        pd.DataFrame({"time": range(len(values)) if time is None else time, name: values}), **options
    )
    return found.rename(columns=lambda column: column.replace(name, "v")), found.attrs["summary"]


def assert_honest(found, truth, within):
    error = np.abs(found.v - truth)
    assert np.sqrt(np.mean(error**2)) < within and np.mean(error < 2.5 * found.v_std) > 0.85


def test_sales_that_grow_in_proportion_are_smoothed_as_a_logarithm(rng):
    month = np.arange(84)
    truth = 200 * 1.015**month * (1 + 0.6 * (month % 12 == 11))
    sales = truth * rng.normal(1, 0.03, 84)
    found, summary = smoothed(sales[:72], pd.date_range("2020", periods=72, freq="MS"), forecast=366 * DAY)
    assert "a logarithm" in str(summary)
    assert_honest(found, truth, 12)


def test_short_series_own_up_to_what_their_fit_cannot_know(rng):
    truths = np.cumsum(rng.normal(0, 0.5, (30, 15)), axis=1)
    found = [smoothed(truth + rng.normal(size=15))[0] for truth in truths]
    errors = np.abs([(each.v - truth) / each.v_std for each, truth in zip(found, truths, strict=True)])
    assert 0.9 < np.mean(errors < 1.96) < 0.995


def test_a_noisier_stretch_has_a_wider_std(rng):
    rows = np.arange(1000)
    truth, is_noisy = 10 * np.sin(rows / 60), (rows > 500) & (rows < 600)
    found = smoothed(truth + rng.normal(0, np.where(is_noisy, 2.0, 0.5)))[0]
    assert_honest(found[is_noisy], truth[is_noisy], 0.8)
    assert found.v_std[is_noisy].median() > 2 * found.v_std[~is_noisy].median()


def test_rounding_with_no_noise_does_not_average_out():
    truth = 20 + 1.3 * np.sin(np.arange(600) / 40)
    assert_honest(smoothed(truth.round())[0], truth, 0.3)


@pytest.mark.optimised
def test_a_forecast_allows_for_steps_like_those_so_far(rng):
    truth = np.arange(400) % 37.3 / 3.73
    assert_honest(smoothed(truth[:360] + rng.normal(0, 0.3, 360), forecast=40)[0], truth, 3)


@pytest.mark.parametrize("size", [5, 30])
def test_a_causal_column_owns_up_while_it_lags_a_step(rng, size):
    truth = size * (np.arange(300) >= 200)
    found = smoothed(truth + rng.normal(size=300), causal=True)[0]
    assert (np.abs(found.v - truth) < 3 * found.v_std)[200:215].all() and found.v_std[50:200].median() < 0.4


@pytest.mark.parametrize(("is_dated", "said"), [(True, "a weekly season"), (False, "a season of 7 rows")])
def test_a_season_is_found_and_forecast_and_a_spike_is_marked(rng, is_dated, said):
    days = pd.date_range("2024-03-01", periods=214, tz="Europe/Paris")
    truth = 50 + 30.0 * (days.day_of_week == 5)
    readings = truth[:200] + rng.normal(size=200) + 40 * (np.arange(200) == 60)
    found, summary = smoothed(readings, days[:200] if is_dated else None, forecast=14 * (DAY if is_dated else 1))
    assert said in summary and np.flatnonzero(found.v_outlier).tolist() == [60]
    assert not is_dated or list(found.time) == list(days)
    assert_honest(found, truth, 0.4)


def test_a_causal_run_learns_a_season_from_earlier_rows_alone(rng):
    days = pd.date_range("2024-03-01", periods=300)
    truth = 50 + 30.0 * (days.day_of_week == 5)
    readings = truth + rng.normal(size=300)
    whole, part = (smoothed(readings[:rows], days[:rows], causal=True)[0] for rows in (300, 40))
    pd.testing.assert_frame_equal(whole[:40], part, rtol=0, atol=1e-8)
    assert_honest(whole[50:], truth[50:], 0.8)


def test_a_feast_of_one_day_is_kept_and_expected_again(rng):
    days = pd.date_range("2021-01-01", "2023-12-31")
    truth = 100 + 80.0 * ((days.month == 12) & (days.day == 24))
    found, summary = smoothed((truth + rng.normal(size=len(days)))[:-30], days[:-30], forecast=30 * DAY)
    assert "2 recurring peaks" in summary and not found.v_outlier.any() and np.abs(found.v - truth).max() < 4


def test_a_fault_that_repeats_is_no_season(rng):
    is_fault = np.arange(500) % 37 == 5
    found, summary = smoothed(rng.normal(0, 0.3, 500).cumsum() + rng.normal(size=500) + 30 * is_fault)
    assert "season" not in summary and found.v_outlier.tolist() == is_fault.tolist()


@pytest.mark.parametrize("frequency", ["MS", "ME", "QS", "YE", "B", "W"])
def test_a_forecast_keeps_to_the_calendar(rng, frequency):
    dates = pd.date_range("1990-01-01", periods=44, freq=frequency, tz="America/New_York")
    ahead = (dates[-1] - dates[39]).total_seconds()
    found, _ = smoothed(np.arange(40) + rng.normal(0, 0.1, 40), dates[:40], forecast=ahead)
    assert list(found.time) == list(dates)
    np.testing.assert_allclose(found.v, np.arange(44), atol=0.3)


@pytest.mark.parametrize(
    ("draw", "mean"),
    [
        (lambda rng: rng.poisson(0.02, 1000), 0.02),
        (lambda rng: (rng.random(1000) < 0.05) * rng.geometric(0.1, 1000), 0.5),
        (lambda rng: (rng.random(1000) < 0.2) * rng.exponential(5, 1000), 1.0),
    ],
    ids=["rare", "lumpy", "rain"],
)
def test_sparse_amounts_keep_their_total(rng, draw, mean):
    found, summary = smoothed(amounts := draw(rng))
    assert "as counts" in summary and found.v.sum() == pytest.approx(amounts.sum(), rel=0.01)
    assert_honest(found, mean, mean / 2)
    assert smoothed(amounts, causal=True)[0].v[200:].sum() == pytest.approx(amounts[200:].sum(), rel=0.3)


def test_a_rate_that_changes_is_followed_past_a_spike(rng):
    rate = np.exp(1.5 * np.sin(np.arange(600) / 60))
    found, _ = smoothed(rng.poisson(rate) + 500 * (np.arange(600) == 100))
    assert np.flatnonzero(found.v_outlier).tolist() == [100] and found.v.min() > 0
    assert_honest(found, rate, 0.4)


@pytest.mark.parametrize(
    ("name", "turn", "low", "causal"),
    [("wind_dir", 360, 0, False), ("heading", 360, -180, True), ("theta", 2 * np.pi, -np.pi, False)],
)
def test_a_direction_goes_the_short_way_round(rng, name, turn, low, causal):
    truth = low + turn * np.sin(np.arange(400) / 40) / 10
    found, summary = smoothed((truth + rng.normal(0, turn / 50, 400) - low) % turn + low, name=name, causal=causal)
    assert "as a direction" in summary and found.v[10:].between(low, low + turn).all()
    assert np.abs((found.v - truth + turn / 2) % turn - turn / 2).max() < turn / 15


def test_numbers_that_merely_lie_below_360_are_no_direction(rng):
    assert "direction" not in smoothed(rng.uniform(0, 360, 300))[1]
