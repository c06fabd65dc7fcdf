"""`smooth_table` on plain columns, and what it does with the rest of a frame."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest

import kalmanac as km

T = np.arange(400.0)
NOISE = np.random.default_rng(0).standard_normal(400)
WAVE = 10 * np.sin(T / 20)
SIGNALS = {
    "wave": WAVE,
    "ramp": 5 * T,
    "random walk": np.cumsum(np.random.default_rng(1).normal(0, 0.3, 400)),
    "step": 6.0 * (T >= 200),
    "huge step": 1e5 * (T >= 200),
    "step on a wave": WAVE + 12 * (T >= 130),
    "square wave": 8.0 * (T // 40 % 2),
    "short pulse": 20.0 * (abs(T - 100) < 3),
}


def smoothed(values, t=T):
    return km.smooth_table(pd.DataFrame({"t": t, "v": values}))


@pytest.mark.parametrize("signal", SIGNALS.values(), ids=SIGNALS)
def test_the_signal_survives_and_noise_and_spikes_do_not(signal):
    spikes = np.isin(T, [0, 1, 50, 51, 52, 310, 399]) * 40
    found = smoothed(signal + NOISE + spikes)
    error = found.v - signal
    assert error.std() < 0.5 and error.abs().max() < 2
    assert np.mean(error.abs() < 2.5 * found.v_std) > 0.85 and found.v_std.median() < 0.6


def test_the_model_is_chosen_by_likelihood():
    summary = km.smooth_table(pd.DataFrame({"t": T, "a": WAVE + NOISE, "b": SIGNALS["random walk"] + NOISE})).attrs
    assert "'a' as a trend" in summary["summary"] and "'b' as a level" in summary["summary"]


def test_units_do_not_matter():
    plain, scaled = smoothed(WAVE + NOISE), smoothed(1e-9 * (WAVE + NOISE + 1000), T / 64)
    np.testing.assert_allclose(scaled.v * 1e9 - 1000, plain.v, atol=1e-2)
    np.testing.assert_allclose(scaled.v_std * 1e9, plain.v_std, rtol=1e-2)
    np.testing.assert_allclose(scaled.v_rate * 1e9 / 64, plain.v_rate, atol=1e-2)


def test_rounding_counts_as_noise():
    found = smoothed(np.round(WAVE / 10 + 0.2 * NOISE))
    assert (found.v - WAVE / 10).std() < 0.15


def test_a_slow_change_in_a_long_series_is_followed():
    t = np.arange(50_000.0)
    signal = np.sin(t / 2000)
    assert (smoothed(signal + np.random.default_rng(2).standard_normal(len(t)), t).v - signal).std() < 0.08


def test_uneven_and_repeated_times_and_empty_cells():
    t = np.sort(np.random.default_rng(3).integers(0, 400, 400))
    found = smoothed(np.where(T % 7 == 0, np.nan, 2 * t + NOISE), t)
    np.testing.assert_allclose(found.v, 2 * t, atol=1)
    np.testing.assert_allclose(found.v_rate, 2, atol=0.05)


@pytest.mark.parametrize("values", [[5, 5, 5], [1, 2, 3], [1, 2, 3, 4, 5, 6, 7, 8], [0, 0, 0, 0, 9, 9, 9, 9]], ids=str)
def test_a_few_exact_readings_come_back(values):
    np.testing.assert_allclose(smoothed(values, range(len(values))).v, values, atol=0.05)


@pytest.mark.parametrize(
    "index",
    [
        pd.date_range("2024-03-30", periods=400, freq="h", tz="Europe/Berlin"),
        pd.period_range("2024-03-30", periods=400, freq="h"),
        pd.to_timedelta(T, unit="h"),
        pd.Index(3600 * T, name="time"),
    ],
    ids=lambda index: type(index).__name__,
)
def test_a_time_index_is_the_time_and_rates_are_per_second(index):
    found = km.smooth_table(pd.DataFrame({"v": 36 * T + NOISE}, index=index))
    assert found.index.equals(index) and list(found.time) == list(index)
    np.testing.assert_allclose(found.v_rate, 0.01, rtol=0.01)


def test_other_columns_are_carried_and_nothing_is_lost_to_a_name_clash():
    frame = pd.DataFrame({"t": T, "v": WAVE + NOISE, "v_std": 1, "time": "noon", "kind": pd.Categorical(["a"] * 400)})
    before = frame.copy()
    found = km.smooth_table(frame, time="t", columns="v")
    assert list(found) == ["time", "v", "v_std", "v_rate", "v_outlier", "v_std_input", "time_input", "kind"]
    pd.testing.assert_frame_equal(found.iloc[:, 5:].set_axis(frame.columns[2:], axis=1), frame.iloc[:, 2:])
    pd.testing.assert_frame_equal(frame, before)


def test_labels_and_codes_are_not_smoothed():
    frame = pd.DataFrame({"t": T, "Unnamed: 0": T, "sensor_id": 4, "code": "007", "ok": True, "v": NOISE})
    assert list(km.smooth_table(frame)) == [
        "time",
        "v",
        "v_std",
        "v_rate",
        "v_outlier",
        "Unnamed: 0",
        "sensor_id",
        "code",
        "ok",
    ]


def test_polars_in_gives_polars_out():
    found = km.smooth_table(pl.DataFrame({"v": WAVE + NOISE}), interval=1)
    np.testing.assert_array_equal(found.to_numpy(), smoothed(WAVE + NOISE).to_numpy(float))


@pytest.mark.parametrize(
    ("frame", "options", "message"),
    [
        ([1, 2, 3], {}, "must be a pandas or Polars DataFrame"),
        (pd.DataFrame({"t": [], "v": []}), {}, "no rows"),
        (pd.DataFrame([[1, 2]], columns=["v", "v"]), {}, "repeat a name"),
        (pd.DataFrame({"t": [1, 2, 3], "v": list("abc")}), {}, "no column .* numbers to smooth"),
        (pd.DataFrame({"t": [1, 2, 3], "v": [1, np.inf, 3]}), {}, "row 1: 'inf'"),
        (pd.DataFrame({"t": [1, 1, 1], "v": [1, 2, 3]}), {}, "same time"),
        (pd.DataFrame({"t": [1, 2, 3], "v": [1, 2, 3]}), {"columns": ["w"]}, "columns= names 'w'"),
        (pd.DataFrame({"v": [1, 2, 3]}), {"interval": 0}, "interval= is a positive"),
        (pd.DataFrame({"t": [1, 2], "lat": [1, 1], "lon": [2, 2]}), {}, "at least 3"),
        (pd.DataFrame({"t": [1, 2, 3], "lat": [1, 95, 1], "lon": 2}), {}, "row 1: .* between -90 and 90"),
    ],
)
def test_bad_input_names_the_cause(frame, options, message):
    with pytest.raises(km.DataError, match=message) as caught:
        km.smooth_table(frame, **options)
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)
