"""Recognising times, coordinates and numbers."""

import numpy as np
import polars as pl
import pytest

import kalmanac as km
from kalmanac.tables.columns import headers, numerals
from kalmanac.tables.columns.times import as_seconds, find_times

HOUR, DAY = 3600, 86_400


def seconds(columns, name=None, form=None):
    frame = pl.DataFrame({key: text.split("|") for key, text in columns.items()})
    values = as_seconds(find_times(frame, name, form, None, ".")).values
    return values - values[0]


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"time": "2024-05-04T09:00:00Z|2024-05-04T09:00:01.5Z"}, [0, 1.5]),
        ({"when": "2024-05-04 09:00:00 UTC|2024-05-04 09:00:01,25 UTC"}, [0, 1.25]),
        ({"time": "2024-03-31T01:59:00+01:00|2024-03-31T03:00:00+0200"}, [0, 60]),
        ({"time": "2024-05-04|2024-05-04 00:01|2024-05-04 00:01:30"}, [0, 60, 90]),
        ({"time": "20240504T090000Z|20240504T090100Z"}, [0, 60]),
        ({"date": "12/01/2024|13/01/2024"}, [0, DAY]),
        ({"date": "1/12/24 11:00 AM|1/13/24 1:00 PM"}, [0, DAY + 2 * HOUR]),
        ({"Datum": "01.02.2024|02.02.2024"}, [0, DAY]),
        ({"date": "31 Jan 2024|1 February 2024"}, [0, DAY]),
        ({"date": "Jan 31, 2024|Feb 1, 2024"}, [0, DAY]),
        ({"date": "20240131|20240201"}, [0, DAY]),
        ({"month": "2024-01|2024-02"}, [0, 31 * DAY]),
        ({"time": "23:59:59|00:00:01"}, [0, 2]),
        ({"time": "00:00:01|23:59:59"}, [0, -2]),
        ({"Date": "2024-05-04|2024-05-06", "Time": "23:00:00|01:00:00"}, [0, 26 * HOUR]),
        ({"date": "2024-05-04|2024-05-05", "hour": "23|0"}, [0, HOUR]),
        ({"year": "2023|2024", "month": "12|1", "day": "31|1", "hour": "0|1", "minute": "0|1"}, [0, DAY + HOUR + 60]),
        ({"year": "2023|2024", "quarter": "4|1"}, [0, 92 * DAY]),
        ({"timestamp": "1714813200|1714813201"}, [0, 1]),
        ({"timestamp": "1714813200000|1714813200100"}, [0, 0.1]),
        ({"ts": "1714813200000000|1714813200100000"}, [0, 0.1]),
        ({"t": "1714813200000000000|1714813201000000000"}, [0, 1]),
        ({"timestamp": "1714813200|0|1714813202"}, [0, np.nan, 2]),
        ({"Date": "45306|45307.5"}, [0, 1.5 * DAY]),
        ({"Time [ms]": "0|250"}, [0, 0.25]),
        ({"elapsed_min": "0|2"}, [0, 120]),
        ({"t": "5|NA|7", "response_time": "1|2|3"}, [0, np.nan, 2]),
        ({"date": "260314|260314", "time": "123825300|123825400", "millis": "1395837505119|1395837505140"}, [0, 0.021]),
        ({"time": "2024-05-04 09:00:00|2024-05-04 09:00:02", "unix": "1714813200|1714813202"}, [0, 2]),
        ({"time": "|".join(f"2024-10-27 02:{m:02}" for m in (30, 40, 50, 0, 10))}, [0, 600, 1200, 1800, 2400]),
        ({"time": "|".join(f"2024-10-27 02:{m:02}" for m in (10, 0, 50, 40, 30))}, [0, -600, -1200, -1800, -2400]),
        ({"time": "1500-01-01|2000-01-01"}, [0, 182_621 * DAY]),
    ],
    ids=str,
)
def test_times_are_recognised(columns, expected):
    np.testing.assert_allclose(seconds(columns), expected, rtol=0, atol=1e-6)


@pytest.mark.parametrize(
    ("columns", "message", "answer", "expected"),
    [
        ({"date": "01/02/2024|02/02/2024"}, "day or the month first.*time_format=", {"form": "dmy"}, DAY),
        ({"date": "01/02/2024|02/02/2024"}, "day or the month first", {"form": "mdy"}, 31 * DAY),
        ({"sent": "2024-01-01|2024-01-02", "read": "2024-01-01|2024-01-09"}, "time=", {"name": "READ"}, 8 * DAY),
        ({"time": "0|1000|2000"}, "such as s or ms", {"form": "ms"}, 2),
        ({"time": "95957|95958|95959|100000"}, "%H%M%S", {"form": "%H%M%S"}, 3),
        ({"time": "45000.001|45000.002"}, "such as s or d", {"form": "d"}, 86.4),
        ({"time": "2024.124|2024.125x"}, "row 1: '2024.125x'", None, None),
        ({"time": "2024-01-01|2024-01-02|Total"}, "row 2: cannot read 'Total'", None, None),
        ({"time": "2024-01-01 10:00Z|2024-01-01 11:00Z|2024-01-01 12:00"}, "row 2: cannot read", None, None),
        ({"year": "2023|2023|2024|2024", "day": "1|2|1|2"}, "part of the time", {"name": "day"}, DAY),
        ({"x": "1|2"}, "holds times.*interval=", {"name": "x"}, 1),
    ],
)
def test_unclear_times_name_the_cause_and_the_remedy(columns, message, answer, expected):
    with pytest.raises(km.DataError, match=message):
        seconds(columns)
    if answer:
        assert seconds(columns, **answer)[-1] == pytest.approx(expected)


@pytest.mark.parametrize(
    "names",
    [
        ["Latitude", " LONGITUDE"],
        ["lat", "lng", "lat_accel", "long_accel"],
        ["Lat[deg]", "Lon[deg]", "Lat std"],
        ["LatitudeDegrees", "LongitudeDegrees"],
        ["GPSLatitude", "GPSLongitude"],
        ["location-lat", "location-long"],
        ["lat", "lon", "true_lat", "true_lon"],
        ["pickup_latitude", "pickup_longitude"],
    ],
)
def test_coordinates_are_recognised(names):
    assert headers.coordinates(names[::-1]) == tuple(names[:2])


def test_two_pairs_of_coordinates_need_a_choice():
    with pytest.raises(km.DataError, match="columns="):
        headers.coordinates(["from_lat", "from_lon", "to_lat", "to_lon"])


@pytest.mark.parametrize(
    "text",
    ["1234.5|-0.25|", "1,234.5|−.25|n/a", "1.234,5|-0,25|#DIV/0!", "1\u00a0234,5| -0,25 |NaN", "1.2345E+3|-25e-2|-"],
)
def test_numbers_are_read_in_any_convention(text):
    frame = pl.DataFrame({"v": text.split("|")})
    np.testing.assert_array_equal(numerals.numbers(frame["v"], numerals.decimal_mark(frame)), [1234.5, -0.25, np.nan])


def test_a_comma_that_could_be_either_needs_another_column_or_a_choice():
    assert numerals.decimal_mark(pl.DataFrame({"a": ["1,234"], "b": ["0,5"]})) == ","
    assert numerals.decimal_mark(pl.DataFrame({"a": ["1,234"], "b": ["0.5"]})) == "."
    with pytest.raises(km.DataError, match=r"decimals or thousands.*decimal="):
        numerals.decimal_mark(pl.DataFrame({"a": ["1,234", "7"]}))


@pytest.mark.parametrize("cell", ["about 3", "inf", "1e999", "(3.5)", "3.5-", "1,5", "３"])
def test_a_mistyped_number_is_an_error(cell):
    with pytest.raises(km.DataError, match=r"row 1: .* in column 'v' is not a finite number"):
        numerals.numbers(pl.Series("v", ["1.5", cell]))


def test_a_few_numbers_among_many_spellings_of_no_value_are_still_a_reading():
    depth = ["NA"] * 5000
    depth[1], depth[2002], depth[4003] = "1.0", "2.0", "3.0"
    assert "depth_std" in km.smooth_table(pl.DataFrame({"time": range(5000), "depth": depth})).columns
