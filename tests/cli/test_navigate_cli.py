"""`kalmanac navigate` and `km.navigate`: reading, options and writing, on one short simulated drive."""

import json
import re
import runpy
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pymap3d
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose

import kalmanac as km
from kalmanac.cli import main
from kalmanac.jobs.navigation import logs
from kalmanac.jobs.navigation.options import NavigationOptions

pytestmark = pytest.mark.optimised
ORIGIN, NOON = (48.0, 11.0, 500.0), pd.Timestamp("2024-05-01 12:00", tz="UTC")


def drive():
    t, rng = np.arange(2000) / 50, np.random.default_rng(0)
    speed, heading = 12 + 4 * np.sin(t / 3), np.sin(t / 4)
    turn, ve, vn = np.gradient(heading, t), speed * np.cos(heading), speed * np.sin(heading)
    readings = np.column_stack([0 * t, 0 * t, turn, np.gradient(speed, t), speed * turn, 9.807 + 0 * t])
    imu = pd.DataFrame(rng.normal(readings, np.repeat([0.003, 0.05], 3)), columns=["gx", "gy", "gz", "ax", "ay", "az"])
    lat, lon, height = pymap3d.enu2geodetic(np.cumsum(ve) / 50, np.cumsum(vn) / 50, 0, *ORIGIN)
    truth = pd.DataFrame({"time": 1000 + t, "lat": lat, "lon": lon, "height": height, "ve": ve, "vn": vn})
    return imu.assign(time=truth.time), truth, pd.DataFrame({"time": truth.time, "speed": speed})


IMU, TRUTH, WHEEL = drive()
GNSS = TRUTH[25::50].assign(sdn=0.3, sde=0.3, sdu=0.5)
PLAIN = GNSS[["time", "lat", "lon"]]


def dated(table):
    return table.assign(time=NOON + pd.to_timedelta((table.time * 1e3).round(), "ms"))


def read(*frames, **options):
    options = NavigationOptions(**options)
    tables = [pl.read_csv(frame.to_csv(index=False).encode(), infer_schema=False) for frame in frames]
    given = [logs.GivenTable(table, {}, f"table {k}", nullcontext) for k, table in enumerate(tables)]
    return logs.read_logs(logs.assigned(given, options), options)


def miss(route):
    return np.hypot(*pymap3d.geodetic2enu(route.lat, route.lon, 0, TRUTH.lat, TRUTH.lon, 0)[:2])


@pytest.fixture
def navigate(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def navigate(*arguments, imu=IMU, gnss=GNSS, status=0):
        for name, table in {"imu": imu, "gnss": gnss, "wheel": WHEEL}.items():
            table.to_csv(f"{name}.csv", index=False)
        done = CliRunner().invoke(main, ["navigate", *map(str, arguments)], catch_exceptions=False)
        assert done.exit_code == status, done.output
        return done.output

    return navigate


def test_the_command_and_both_kinds_of_frame_agree_and_find_the_drive(navigate):
    summary = navigate("wheel.csv", "gnss.csv", "imu.csv", "-o", "out.csv")
    written, route = pd.read_csv("out.csv"), km.navigate(IMU, GNSS, WHEEL)
    polars = km.navigate(*(pl.DataFrame(each.to_dict("list")) for each in (GNSS, WHEEL, IMU)))
    assert "wheels' speed from 'speed'" in summary and "Lever arm" in route.attrs["summary"]
    assert list(written) == list(route) == polars.columns
    assert_allclose(written, route, atol=2e-4)
    assert_allclose(polars.to_numpy(), route, atol=2e-4)
    assert_allclose(route.time, IMU.time, atol=0.05)
    assert miss(route).max() < 1


def test_the_summarys_numbers_serve_as_options(navigate):
    summary = navigate("imu.csv", "gnss.csv", "--rolls", "-o", "found.csv")
    found = re.findall(r"^(Attitude|[A-Z][a-z ]+).*, as found: (\S+)", summary, re.MULTILINE)
    flags = [part for title, value in found for part in ("--" + title.lower().replace(" ", "-"), value)]
    again = navigate("imu.csv", "gnss.csv", "--rolls", *flags, "-o", "given.csv")
    assert len(found) == 7 and re.findall(r"as given: (\S+)", again) == [value for _, value in found]
    assert miss(pd.read_csv("given.csv")).max() < 1


def test_a_time_index_and_the_fixes_zone_are_kept():
    imu, gnss = dated(IMU).set_index("time"), dated(GNSS)
    route = km.navigate(imu, gnss.assign(time=gnss.time.dt.tz_convert("Asia/Tokyo")), clock_offset=0)
    assert route.index.equals(imu.index) and str(route.time.dt.tz) == "Asia/Tokyo"
    assert (route.time == imu.index).all()


def test_unsorted_repeated_and_untimed_rows_keep_their_places():
    rows = np.random.default_rng(0).permutation(np.r_[:2000, 5:50])
    imu = pd.concat([IMU.iloc[rows], IMU[:1].assign(time=np.nan)])
    route = km.navigate(imu, GNSS[::-1])
    assert_allclose(route[:-1], km.navigate(IMU, GNSS).iloc[rows], atol=2e-4)
    assert route.iloc[-1].isna().all()


@pytest.mark.parametrize(("column", "size"), [("height", 3), ("altitude", 2)])
def test_geojson_has_a_height_only_above_the_ellipsoid(navigate, column, size):
    navigate("imu.csv", "gnss.csv", "-o", "out.geojson", gnss=GNSS.rename(columns={"height": column}))
    point = json.loads(Path("out.geojson").read_text())["features"][-1]
    assert len(point["geometry"]["coordinates"]) == size and point["properties"][column] == pytest.approx(500, abs=2)


def test_gpx_and_parquet_hold_the_route(navigate):
    for name in ("out.gpx", "out.parquet"):
        navigate("imu.csv", "gnss.csv", "-o", name, imu=dated(IMU), gnss=dated(GNSS))
        route = km.read(name)
        assert miss(route).max() < 1 and abs(route.time - dated(IMU).time).max() < pd.Timedelta("50ms")


def test_the_example_crosses_its_outage(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    found = runpy.run_path(str(Path(__file__).resolve().parents[2] / "examples/navigate.py"))
    assert (
        found["error"] < min(3, 4 * found["route"].position_std.max()) and Path("navigate.png").stat().st_size > 10_000
    )


@pytest.mark.parametrize(
    ("imu", "gnss"),
    [
        (IMU.drop(columns="time").assign(time_ms=(IMU.time * 1e3).round()), GNSS),
        (dated(IMU), dated(GNSS)),
        (IMU.assign(time=IMU.time + NOON.timestamp()), dated(GNSS)),
        (dated(IMU).assign(time=lambda x: x.time.dt.time), dated(GNSS).assign(time=lambda x: x.time.dt.time)),
    ],
)
def test_two_logs_stay_on_one_clock(imu, gnss):
    found = read(imu, gnss)
    assert_allclose(found.fixes.t, found.imu.t[25::50], atol=1e-5)


def test_one_wide_table_is_the_same_as_three():
    wide = IMU.join(GNSS.drop(columns="time")).assign(**{"Wheel speed (km/h)": 3.6 * WHEEL.speed})
    one, three = read(wide), read(WHEEL, IMU, GNSS)
    for mine, theirs in zip((*one.imu, *one.fixes, *one.wheel), (*three.imu, *three.fixes, *three.wheel), strict=True):
        assert_allclose(mine, theirs)


@pytest.mark.parametrize(
    ("columns", "std"), [({"accuracy": 3}, 2), ({"hdop": 0.5}, 2.5), ({"hdop": 2}, 5), ({}, np.nan)]
)
def test_a_fixs_error_is_the_receivers(columns, std):
    assert_allclose(read(IMU, PLAIN.assign(**columns)).fixes.std[:, :2], std)


def test_speed_and_course_are_a_velocity_unless_the_positions_contradict_them():
    knots, course = np.hypot(GNSS.ve, GNSS.vn) * 3600 / 1852, np.degrees(np.arctan2(GNSS.ve, GNSS.vn)) % 360
    assert_allclose(read(IMU, PLAIN.assign(speed_knots=knots, course=course)).fixes.velocity[:, :2], GNSS[["ve", "vn"]])
    found = read(IMU, PLAIN.assign(speed=knots, course=course))
    assert np.isnan(found.fixes.velocity).all() and "contradict" in found.notes[-1]


@pytest.mark.parametrize("unknown", [{"speed": 0.0}, {"course": 0.0}, {"speed": 12.0, "course": 100.0}], ids=str)
def test_a_velocity_that_sticks_for_a_while_is_left_out(unknown):
    gnss = PLAIN.assign(speed=np.hypot(GNSS.ve, GNSS.vn), course=np.degrees(np.arctan2(GNSS.ve, GNSS.vn)) % 360)
    is_stuck = gnss.time.between(1015, 1025).to_numpy()
    gnss.loc[is_stuck, list(unknown)] = list(unknown.values())
    found = read(IMU, gnss)
    assert np.array_equal(np.isnan(found.fixes.velocity[:, 0]), is_stuck) and "10 rows" in found.notes[-1]


def test_a_velocity_is_kept_where_the_position_jumps():
    found = read(IMU, GNSS.assign(lat=GNSS.lat + 3e-4 * GNSS.time.between(1015, 1025)))
    assert_allclose(found.fixes.velocity[:, :2], GNSS[["ve", "vn"]])


def test_an_upward_velocity_that_is_always_zero_is_left_out():
    assert np.isnan(read(IMU, GNSS.assign(vu=0.0)).fixes.velocity[:, 2]).all()


def test_rows_with_no_fix_are_left_out():
    gnss = PLAIN.assign(fix_type=3)
    gnss.iloc[3, 1:3], gnss.iloc[5, 3] = 0.0, 0
    assert len(read(IMU, gnss).fixes.t) == len(GNSS) - 2


@pytest.mark.parametrize(
    ("arguments", "tables", "message"),
    [
        ("imu.csv", {}, "found no fixes in imu.csv"),
        ("imu.csv gnss.csv", {"gnss": dated(GNSS)}, "the GNSS log has dates and the IMU log has none"),
        ("imu.csv gnss.csv", {"gnss": GNSS.drop(columns="time")}, "gnss.csv: .* --gnss-time"),
        ("imu.csv gnss.csv", {"gnss": GNSS.rename(columns={"lat": "Y"})}, "gnss.csv: .* --roles"),
        ("imu.csv gnss.csv --lever-arm 1,2", {}, "--lever-arm is three numbers"),
        ("imu.csv gnss.csv --gyro-noise 0", {}, "--gyro-noise is a positive number"),
        ("imu.csv gnss.csv --clock-offset nan", {}, "--clock-offset is a number"),
        ("imu.csv gnss.csv wheel.csv --wheel-unit furlongs", {}, "--wheel-unit is one of"),
        ("imu.csv gnss.csv --imu-topic /imu", {}, "only one table"),
        ("imu.csv gnss.csv -o out.geojson", {"gnss": GNSS.assign(datum="OSGB36")}, "gnss.csv: .* another datum"),
        ("imu.csv gnss.csv -o gnss.csv", {}, "never overwritten"),
    ],
)
def test_bad_input_is_named(navigate, arguments, tables, message):
    assert re.search(message, navigate(*arguments.split(), **tables, status=1))


@pytest.mark.parametrize(("limit", "value"), [("MOST_ROWS", 1000), ("MOST_HOURS", 0.01)])
def test_a_log_past_the_limits_is_refused(monkeypatch, limit, value):
    monkeypatch.setattr(logs, limit, value)
    with pytest.raises(km.DataError, match="the limit is"):
        km.navigate(IMU, GNSS)
