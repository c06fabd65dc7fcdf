"""Times that are split over columns, count from other epochs, wrap, start again or come in bursts."""

from datetime import UTC, datetime

import numpy as np
import polars as pl
import pytest

import kalmanac as km
from kalmanac.tables.columns.retime import as_sampled, retimed
from kalmanac.tables.columns.times import as_seconds, find_times, past_restarts, without_bursts

NOON = datetime(2024, 5, 14, 12, tzinfo=UTC)  # a Tuesday, in GPS week 2314
DAY = {"year": "2024|2024", "month": "5|5", "day": "14|14"}


def read(columns, name=None, form=None):
    cells = {key: text.split("|") if isinstance(text, str) else text for key, text in columns.items()}
    return as_seconds(find_times(pl.DataFrame(cells), name, form, None, "."))


def since(*start):
    return (NOON - datetime(*start, tzinfo=UTC)).total_seconds()


@pytest.mark.parametrize(
    ("columns", "step"),
    [
        ({"header.stamp.sec": "1715688000|1715688000", "header.stamp.nanosec": "0|50000000"}, 0.05),
        ({"secs": "1715688000|1715688001", "nsecs": "0|5000000"}, 1.005),
        ({"tv_sec": "1715688000|1715688001", "tv_usec": "000000|005000"}, 1.005),
        ({"time": "2024-05-14T12:00:00Z|2024-05-14T12:00:00Z", "ms": "0|200"}, 0.2),
        (DAY | {"hour": "12|12", "min": "0|1", "sec": "0|2", "nano": "0|-1000"}, 61.999999),
        ({f"UTC_{key}": text for key, text in (DAY | {"Hour": "12|13", "Minute": "0|1"}).items()}, 3660),
        ({"yr": "24|24", "doy": "135|136", "hr": "12|12"}, 86_400),
        ({"GPS Week": "2314|2315", "TOW": "216018|0.5"}, 388_782.5),
        ({"week": "2314|2314", "iTOW": "216018000|216018200"}, 0.2),
        ({"GPST": "2024/05/14 12:00:18.000|2024/05/14 12:00:19.000"}, 1),
        ({"Lcl Date": "2024-05-14|2024-05-14", "Lcl Time": "07:00:00|06:00:01", "UTCOfst": "-05:00|-06:00"}, 1),
        ({"time": "2024-05-14 17:30:00|2024-05-14 17:30:01", "utc_offset": "+05:30|+05:30"}, 1),
        ({"millisSinceGpsEpoch": (since(1980, 1, 6) + 18) * 1000 + np.array([0, 500])}, 0.5),
        ({"timeIntervalSinceReferenceDate": since(2001, 1, 1) + np.array([0, 2])}, 2),
        ({"timestamps": int(since(1, 1, 1)) * 10**7 + np.array([0, 10**7])}, 1),
        ({"Date": "45426|45427", "Time": "12:00:00|12:00:01"}, 86_401),
        ({"MJD": "60444.5|60444.75"}, 21_600),
        ({"Julian date": "2460445.0|2460445.25"}, 21_600),
    ],
    ids=str,
)
def test_every_part_and_epoch_reaches_the_date(columns, step):
    times = read(columns)
    assert np.diff(times.values) == pytest.approx([step], abs=1e-5 if "timestamps" in columns else 1e-7)
    assert abs(times.moments()[0].replace(tzinfo=UTC) - NOON).total_seconds() < 1e-4
    assert retimed(times, times.values).label.n_unique() == times.label.n_unique() == 2


@pytest.mark.parametrize(
    ("form", "count"), [("gps", since(1980, 1, 6) + 18), ("apple", since(2001, 1, 1)), ("fit", since(1989, 12, 31))]
)
def test_an_epoch_that_the_numbers_cannot_show_is_an_option(form, count):
    assert read({"time": [count, count + 1]}, form=form).moments()[0] == NOON
    assert read({"gps_time": [count, count + 1]}).moments() is None
    with pytest.raises(km.DataError, match="no likely dates"):
        read({"time": [1e25, 2e25]}, form=form)


def test_a_clock_of_any_name_goes_with_a_date_that_repeats():
    assert read({"date": ["2024-05-14"] * 3, "hora": "12:00:00|12:00:01|12:00:05"}).values.tolist() == [0, 1, 5]


def test_readings_with_the_names_of_parts_stay_readings():
    assert read(DAY | {"hour": "1|2", "min": "3|4", "max": "8|9"}).columns == (*DAY, "hour")
    assert read({"time": "1715688000|1715688001|1715688002", "ms": "31|12|45"}).columns == ("time",)
    assert read({"time": "1715688000|1715688001|1715688002", "nano": "31|12|45"}).columns == ("time",)


def test_a_part_that_cannot_be_placed_is_not_dropped():
    with pytest.raises(km.DataError, match="part of the time"):
        read(DAY | {"hour": "1|1", "second": "3|4"})


@pytest.mark.parametrize(
    ("name", "period", "unit"),
    [("millis", 2**16, 1e-3), ("time_us", 2**24, 1e-6), ("micros", 2**32, 1e-6), ("iTOW", 604_800_000, 1e-3)],
)
def test_a_counter_that_wraps(name, period, unit):
    counts = period - 3000 + 100 * np.arange(2000)
    np.testing.assert_allclose(read({name: counts % period}).values, (counts - counts[0]) * unit, atol=1e-9)


def test_a_clock_that_starts_again_goes_on_but_rows_out_of_order_are_sorted():
    counts = np.r_[50:150, 0:80] * 10
    np.testing.assert_allclose(np.diff(past_restarts(read({"millis": counts})).values), 0.01)
    np.testing.assert_allclose(np.diff(without_bursts(read({"time": counts / 1000})).values), 0.01)
    swapped = np.r_[100:200, 0:100] / 100
    np.testing.assert_array_equal(without_bursts(read({"time": swapped})).values, swapped)


@pytest.mark.parametrize("size", [2, 5, 40])
@pytest.mark.parametrize("apart", [0, 1e-5])
def test_bursts_are_spread_and_a_pause_is_kept(size, apart):
    k = np.arange(2000)
    pause = 30 * (k >= 1000)
    stamped = (k // size * size + size - 1) / 100 + apart * (k % size) + pause
    np.testing.assert_allclose(
        without_bursts(read({"time [s]": stamped})).values + stamped[0], k / 100 + pause, atol=1e-3
    )


def test_times_that_only_jitter_are_left_alone():
    times = read({"time": np.cumsum(np.random.default_rng(0).uniform(0.005, 0.015, 500))})
    assert without_bursts(times) is times


@pytest.mark.parametrize("start", [0, 1_715_688_000])
def test_a_week_of_each_of_two_individuals_is_no_wrap(start):
    week = np.tile(np.arange(168) * 3600, 2)
    np.testing.assert_array_equal(read({"time [s]": start + week}).values, week)


@pytest.mark.parametrize(("name", "per_second"), [("header.stamp.sec", 1e3), ("time_s", 1e9), ("time [ms]", 1e6)])
def test_unix_times_are_known_under_the_name_of_a_longer_unit(name, per_second):
    times = read({name: (since(1970, 1, 1) + np.arange(9) / 2) * per_second})
    assert times.moments()[0] == NOON and np.diff(times.values) == pytest.approx(0.5, abs=1e-6)


def test_unix_times_under_the_name_of_a_shorter_unit_need_the_option():
    columns = {"time_ms": since(1970, 1, 1) + np.arange(9)}
    with pytest.raises(km.DataError, match="time_format= s or ms"):
        read(columns)
    assert read(columns, form="s").moments()[0] == NOON
    assert read({"time_us": 1.5e9 + 1000 * np.arange(9)}).values[1] == pytest.approx(0.001)


def test_microseconds_since_boot_are_not_unix_seconds():
    with pytest.raises(km.DataError, match="ms or us"):
        read({"timestamp": 1.6e9 + 200_000 * np.arange(20)})
    assert read({"timestamp": since(1970, 1, 1) + 7200 * np.arange(20)}).moments()[0] == NOON


@pytest.mark.parametrize("start", [(2001, 1, 1), (1989, 12, 31), (1900, 1, 1), (1904, 1, 1)])
def test_seconds_that_may_be_from_another_epoch_get_no_dates(start):
    times = read({"timestamp": since(*start) + np.arange(9)})
    assert times.moments() is None and times.lacks_epoch and times.values[1] == 1


@pytest.mark.parametrize(("name", "form"), [("unix_time", None), ("utc", None), ("time", "unix")])
def test_an_old_unix_time_gets_its_dates_once_it_is_named(name, form):
    assert read({name: [1.2e9, 1.2e9 + 1]}, form=form).moments()[0].year == 2008


def test_only_an_imus_bursts_are_spread():
    times = read({"time": since(1970, 1, 1) + np.arange(200) // 5 / 20})
    assert as_sampled(times, ["time", "lat", "lon"]) is as_sampled(times, ["time", "gx", "device_id"]) is times
    np.testing.assert_allclose(np.diff(as_sampled(times, ["time", "Gyro X"]).label), 0.01, atol=1e-5)


def test_seconds_that_step_like_milliseconds_need_the_option():
    with pytest.raises(km.DataError, match="s or ms"):
        read({"stamp.sec": 200 * np.arange(9)})
    assert read({"stamp.sec": 200 * np.arange(9)}, form="s").values[1] == 200
    assert read({"stamp.sec": 600 * np.arange(9)}).values[1] == 600


def test_minutes_and_seconds_pass_the_hour():
    assert read({"time": "59:58.0|59:58.5|59:59.0|59:59.5|00:00.0"}).values.tolist() == [0, 0.5, 1, 1.5, 2]
    assert read({"minute": "59|59|59|59|0", "second": "56|57|58|59|0"}).values.tolist() == [0, 1, 2, 3, 4]
    assert read({"time": "2024-05-14 12:00:00:000|2024-05-14 12:00:00:250"}).values[1] == 0.25
