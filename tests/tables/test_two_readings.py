"""Tables that read two ways are settled by their own evidence, or the command asks, and its advice works."""

import numpy as np
import polars as pl
import pytest

import kalmanac as km
from kalmanac.jobs.orientation.table import orient_frame
from kalmanac.tables.checks.datum import require_wgs84
from kalmanac.tables.columns.errors import TableError

K = np.arange(120)
JITTER = np.random.default_rng(0).normal(0, 1e-5, (2, len(K)))


def northwards(step, lat=48.0, lon=11.0):
    return {"lat": lat + K * step / 111_195 + JITTER[0], "lon": lon + JITTER[1]}


def clock(start):
    return [f"{k // 60:02}:{k % 60:02}" for k in K + 60 * start]


def speed(columns, **options):
    return km.smooth_table(pl.DataFrame(columns), **options)["speed"].median()


RADIANS = {name: np.radians(values) for name, values in northwards(10).items()}


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"time": K, **RADIANS, "Speed (km/h)": 36.0}, 10),
        ({"time": K, **northwards(3, 1.0, 2.0), "sog": 5.8}, 3),
        ({"time": K, **northwards(8, 1.0, 2.0)}, 8),
        ({"time": K, **dict(zip(["Lat (NAD83)", "Lon (NAD83)"], northwards(8).values(), strict=True))}, 8),
        ({"time": clock(24), **northwards(10)}, 10),
        ({"time (mm:ss)": clock(3), **northwards(10)}, 10),
        ({"time": clock(3), **northwards(10), "speed": 10.0}, 10),
        ({"time": clock(9), **northwards(300)}, 5),
        ({"time (hh:mm)": clock(0), **northwards(30)}, 0.5),
    ],
)
def test_the_table_settles_it(columns, expected):
    assert speed(columns) == pytest.approx(expected, rel=0.05)


@pytest.mark.parametrize(
    ("columns", "message", "options", "expected"),
    [
        ({"time": K, **RADIANS}, "lat=rad,lon=rad", {"units": "lat=rad,lon=rad"}, 10),
        ({"time": clock(0), **northwards(10)}, "%M:%S", {"time_format": "%M:%S"}, 10),
        ({"time": clock(0), **northwards(30)}, "%H:%M", {"time_format": "%H:%M"}, 0.5),
        ({"time": clock(3), **RADIANS}, "radians", {"time_format": "%M:%S", "units": "lat=rad,lon=rad"}, 10),
        ({"sample": 2 * K, **northwards(10)}, "is a count", {"time_format": "0.25"}, 20),
    ],
)
def test_the_advice_settles_it(columns, message, options, expected):
    with pytest.raises(TableError, match=message):
        speed(columns)
    assert speed(columns, **options) == pytest.approx(expected, rel=0.05)


@pytest.mark.parametrize("columns", [{"lat_gcj02": [1]}, {"Map Datum": ["OSGB36"]}, {"srid": [4267]}])
def test_a_distant_datum_stays_off_maps(columns):
    with pytest.raises(TableError, match="another datum"):
        require_wgs84(pl.DataFrame(columns), columns)


def test_other_columns_name_no_datum():
    frame = pl.DataFrame({"Datum": ["1.5.2024"], "crs": ["EPSG:4326"], "city": ["Tokyo"], "lat_gcj02": [1]})
    assert require_wgs84(frame, ["lat", "lon"]) is None


def test_an_accelerometer_of_the_opposite_sign():
    names = [sensor + axis for sensor in "gam" for axis in "xyz"]
    readings = np.random.default_rng(0).normal([0, 0, 0, 0, 0, -9.8, 0, 20, -40], 0.003, (300, 9))
    frame = pl.DataFrame(readings, schema=names)
    with pytest.raises(TableError, match="=-ax,-ay,-az"):
        orient_frame(frame, interval=0.01)
    for accel, roll in (("-ax,-ay,-az", 0), ("+ax,+ay,+az", 180)):
        assert orient_frame(frame, interval=0.01, accel=accel)[0]["roll"].abs().median() == pytest.approx(roll, abs=1)
    assert "opposite sign" in " ".join(orient_frame(frame, interval=0.01, no_mag=True)[1])


@pytest.mark.parametrize(("name", "good", "bad"), [("gps_ok", 1, 0), ("nav_mode", "GNSS", "DR")])
def test_a_flag_hides_a_false_stretch(name, good, bad):
    is_false = abs(K - 60) < 15
    columns = {"time": K, **northwards(10, lon=11 + 0.003 * is_false), name: np.where(is_false, bad, good)}
    assert km.smooth_table(pl.DataFrame(columns))["lon"].max() < 11.0001


@pytest.mark.parametrize(
    ("start", "form", "seconds"), [(0, "%M:%S", 1), (3, "%H:%M", 60), (9, None, 60), (22, None, 60)]
)
def test_a_series_is_asked_about_only_if_a_stopwatch_could_have_timed_it(start, form, seconds):
    frame = pl.DataFrame({"time": clock(start), "depth": K + 100 * JITTER[0]})
    if form:
        with pytest.raises(TableError, match="%M:%S or %H:%M"):
            km.smooth_table(frame)
    assert km.smooth_table(frame, time_format=form)["depth_rate"].median() == pytest.approx(1 / seconds, rel=0.01)


def test_an_inverted_accelerometer_in_g_is_asked_about():
    readings = np.random.default_rng(0).normal([0, 0, 0, 0, 0, -1], 0.003, (300, 6))
    frame = pl.DataFrame(readings, schema=["gx", "gy", "gz", "ax", "ay", "az"])
    with pytest.raises(TableError, match="=-ax,-ay,-az"):
        orient_frame(frame, interval=0.01, accel_unit="g")
    assert orient_frame(frame, interval=0.01, accel_unit="g", accel="-ax,-ay,-az")[0]["roll"].abs().max() < 1
