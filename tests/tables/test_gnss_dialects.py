"""One invented drive, written as each device writes it, must come back as the same drive."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from click.testing import CliRunner

import kalmanac as km
from kalmanac.cli import main
from kalmanac.tables.dialects.standard import standardize

METRES = 111_195
N = 60
T = np.arange(N)
NOISE = np.random.default_rng(0).normal(0, 1 / METRES, (2, N))
LAT, LON = -33.2 + 10 * T / METRES + NOISE[0], -64.4 + NOISE[1]
LOST = (T >= 20) & (T < 45)
STUCK = np.where(LOST, LAT[20] + 0.01 + NOISE[0], LAT)  # too long a stretch to pass for spikes


def smoothed(columns, /, **options):
    return km.smooth_table(pd.DataFrame({"time": T} | columns), **options)


def assert_is_the_drive(result):
    assert np.hypot(result.lat - LAT, result.lon - LON).max() * METRES < 8


def minutes(degrees):
    return abs(degrees) // 1 * 100 + abs(degrees) % 1 * 60


def sexagesimal(degrees, letter):
    return [f"{x // 1:.0f}°{x * 60 % 60 // 1:.0f}'{x * 3600 % 60:.3f}\"{letter}" for x in abs(degrees)]


def whole(values):
    return np.round(values).astype(int)


@pytest.mark.parametrize(
    "columns",
    [
        {"lat": -LAT, "N/S": "S", "lon": -LON, "E/W": "W"},
        {"lat": -LAT, "lon": -LON, "lat_dir": "South", "lon_dir": "West"},
        {"lat": LAT, "lon": LON, "bound": "E"},
        {"Latitude": -LAT, "Longitude": -LON, "Latitude N/S": "S", "Longitude E/W": "W"},
        {"LATITUDE N/S": [f"{x:.6f}S" for x in -LAT], "LONGITUDE E/W": [f"0{x:.6f}W" for x in -LON]},
        {"lat": minutes(LAT), "ns": "S", "lon": minutes(LON), "ew": "W"},
        {"lat": [f"{x:.7f}S" for x in -LAT], "lon": [f"W {x:.7f}" for x in -LON]},
        {"lat": [f"{x:.5f}S" for x in minutes(LAT)], "lon": [f"0{x:.5f}W" for x in minutes(LON)]},
        {"lat": sexagesimal(LAT, "S"), "lon": sexagesimal(LON, "W")},
        {"position": [f"{a:.7f}, {b:.7f}" for a, b in zip(LAT, LON, strict=True)]},
        {"geometry": [f"POINT ({b:.7f} {a:.7f})" for a, b in zip(LAT, LON, strict=True)]},
        {"latitudeE7": whole(LAT * 1e7), "longitudeE7": whole(LON * 1e7)},
        {"lat [rad]": np.radians(LAT), "lon [rad]": np.radians(LON)},
        {"position_lat": whole(LAT / 180 * 2**31), "position_long": whole(LON / 180 * 2**31)},
        {"lat": whole(LAT * 1e7), "lon": whole(LON * 1e7), "hMSL": 500_000, "hAcc": 1500},
        {"lat": whole(LAT * 1e7), "lon": whole(LON * 1e7), "eph": 1.5, "s_variance_m_s": 0.3},
    ],
    ids=lambda columns: ",".join(columns),
)
def test_coordinates_as_they_are_written(columns):
    result = smoothed(columns)
    assert_is_the_drive(result)
    assert result.position_std.median() < 5


@pytest.mark.parametrize(
    "marks",
    [
        {"fix_type": np.where(LOST, 1, 3)},
        {"GPSfix [enum]": np.where(LOST, 1, 3)},
        {"fix quality": np.where(LOST, 6, 1)},
        {"status": np.where(LOST, "V", "A")},
        {"fix": np.where(LOST, "none", "3d")},
        {"valid": ~LOST},
        {"accuracy": np.where(LOST, -1, 4)},
        {"/fix/status/status": np.where(LOST, -1, 0)},
        {"latitude": np.where(LOST, 91, LAT), "longitude": np.where(LOST, 181, LON)},
        {"latitude": np.where(LOST, -9999, LAT)},
    ],
    ids=lambda marks: ",".join(marks),
)
def test_no_fix_is_no_fix(marks):
    result = smoothed({"latitude": STUCK, "longitude": LON} | marks)
    assert_is_the_drive(result)
    assert not result.outlier.any()


@pytest.mark.parametrize("marks", [{"fix": 0}, {"accuracy": -1}, {"status": T % 2}, {"fix": T}, {"fix_type": 1}])
def test_marks_that_say_nothing_drop_nothing(marks):
    assert smoothed({"lat": LAT, "lon": LON} | marks).lat.equals(smoothed({"lat": LAT, "lon": LON}).lat)


def test_options_name_columns_and_give_units_and_signs():
    columns = {"Y": whole(LAT * 1e6), "X": -LON, "err": 150}
    result = smoothed(columns, roles="lat=Y,lon=X,accuracy=err", units={"Y": 1e-6, "X": "-deg", "err": "cm"})
    assert_is_the_drive(result)
    assert result.position_std.median() < 3
    assert smoothed({"raw": 2000 + T}, units="raw=0.01").raw.to_numpy() == pytest.approx(20 + T / 100, abs=0.01)


@pytest.mark.parametrize(
    ("columns", "remedy"),
    [
        ({"lat": whole(LAT * 1e7), "lon": whole(LON * 1e7)}, {"units": "lat=1e-7,lon=1e-7"}),
        ({"lat": -LAT, "N/S": "S", "lon": -LON}, {"units": "lon=-deg"}),
        ({"lat": LAT, "lon": LON, "hAcc": 1500 + T}, {"units": "hAcc=mm"}),
        ({"time": T / 1000 * 1.5, "lat": LAT, "lon": LON}, {"time_format": "h"}),
        ({"time": T // 30 * 30, "lat": LAT, "lon": LON}, {"interval": 1}),
    ],
)
def test_a_refusal_names_the_option_that_mends_it(columns, remedy):
    with pytest.raises(km.DataError, match=f"{next(iter(remedy))}="):
        smoothed(columns)
    assert_is_the_drive(smoothed(columns, **remedy))


def two_individuals(apart=0.05, lag=0.5, **labels):
    first, second = {"time": T, "lat": LAT, "lon": LON}, {"time": T + lag, "lat": LAT, "lon": LON + apart}
    parts = [pd.DataFrame(x | {name: both[k] for name, both in labels.items()}) for k, x in enumerate((first, second))]
    return pd.concat(parts, ignore_index=True)


@pytest.mark.parametrize("labels", [(7, 8), ("Anna", "Berta")])
@pytest.mark.parametrize("lag", [0, 0.5])
def test_individuals_are_found_under_any_name(labels, lag):
    table = two_individuals(0.002, lag, Gans=labels)
    with pytest.raises(km.DataError, match=r"'Gans' tells apart 2 .* by="):
        km.smooth_table(table)
    assert_is_the_drive(km.smooth_table(table, by="Gans")[:N])


@pytest.mark.parametrize("lag", [0, 0.5])
def test_individuals_with_no_label_are_not_averaged(lag):
    with pytest.raises(km.DataError, match="by="):
        km.smooth_table(two_individuals(lag=lag))


def test_a_dialect_tells_its_individuals_apart():
    result = km.smooth_table(two_individuals(MMSI=(219000001, 219000002), SOG=(19, 19)))
    assert_is_the_drive(result[:N])
    assert "Read as AIS." in result.attrs["summary"]


@pytest.mark.parametrize(("speed", "step"), [(0, 1), (8, 600), (280, 1), (600, 10), (7000, 10)])
def test_real_motion_passes_the_check(speed, step):
    lat = -20 + speed * step * T / METRES + 3 * NOISE[0] + np.where(T % 9 == 4, 0.01, 0)
    result = smoothed({"time": T * step, "lat": lat, "lon": LON, "leg": T // 10}, time_format="s")
    assert result.speed.median() == pytest.approx(speed, rel=0.02, abs=0.5)


@pytest.mark.parametrize("code", [-9999, -999.9, 9999, -32768, 9.96921e36])
def test_a_run_of_codes_in_a_series(code):
    result = smoothed({"temp": np.where(LOST, code, 15 + T / 50 + NOISE[0] * METRES / 20)})
    assert abs(result.temp - 15 - T / 50).max() < 0.5


def test_a_reading_that_looks_like_a_code_is_kept():
    assert "no reading" not in smoothed({"pressure": 990 + T // 3}).attrs["summary"]


def test_a_height_keeps_its_unit_in_a_table_and_is_metres_on_a_map(tmp_path):
    pd.DataFrame({"time": 1.7e9 + T, "lat": LAT, "lon": LON, "alt_ft": 5000}).to_csv(tmp_path / "in.csv", index=False)
    for name in ("out.csv", "out.gpx"):
        assert not CliRunner().invoke(main, ["smooth", str(tmp_path / "in.csv"), "-o", str(tmp_path / name)]).exit_code
    assert pd.read_csv(tmp_path / "out.csv").alt_ft.to_numpy() == pytest.approx(5000)
    assert "<ele>1524" in (tmp_path / "out.gpx").read_text()


def test_mistyped_cells_matter_only_where_they_are_used():
    odd = ["1", "2", "x", "3"] * (N // 4)
    assert_is_the_drive(smoothed({"lat": LAT, "lon": LON, "status": odd, "alt": odd}, columns=["lat", "lon"]))
    with pytest.raises(km.DataError, match="'x' in column 'alt'"):
        smoothed({"lat": LAT, "lon": LON, "alt": odd})


def test_pixels_are_no_coordinates():
    assert "lat" not in smoothed({"position": [f"({9.5 * k}, {20.5 * k})" for k in T], "size": T})


def test_a_direction_of_travel_is_no_hemisphere():
    assert (smoothed({"lat": -LAT, "lon": -LON, "bound": "W"}).lon > 0).all()


def test_a_height_beyond_the_air_needs_its_unit_for_a_map(tmp_path):
    pd.DataFrame({"time": T, "lat": LAT, "lon": LON, "alt": 544_000}).to_csv(tmp_path / "in.csv", index=False)
    arguments = ["smooth", str(tmp_path / "in.csv"), "-o", str(tmp_path / "out.gpx")]
    assert "--units" in CliRunner().invoke(main, arguments).output and not (tmp_path / "out.gpx").exists()
    CliRunner().invoke(main, [*arguments, "--units", "alt=mm"])
    assert "<ele>544" in (tmp_path / "out.gpx").read_text()


def test_sensors_that_take_turns_are_found():
    with pytest.raises(km.DataError, match="'room' tells apart 2"):
        smoothed({"room": np.where(T % 2, "cellar", "attic"), "temp": 10 * (T % 2) + NOISE[0] * METRES / 10})


def test_a_ros_covariance_weighs_the_fixes():
    columns = {"latitude": LAT, "longitude": LON, "status/status": 0}
    columns |= {f"position_covariance[{k}]": 400.0 for k in (0, 4, 8)}
    assert smoothed({f"/fix/{name}": values for name, values in columns.items()}).position_std.median() > 5


def test_standard_columns_are_in_si_units():
    table = {"Callsign": "A", "Position": "44.5,11.25", "Altitude": 1000, "Speed": 100, "Direction": 40}
    row = standardize(pl.DataFrame([table])).frame.drop("Callsign").row(0, named=True)
    assert row == pytest.approx({"lat": 44.5, "lon": 11.25, "altitude": 304.8, "speed": 51.444, "course": 40}, 1e-4)


@pytest.mark.parametrize(
    ("name", "good", "lost"),
    [("num_sats", 12, 0), ("hdop", 0.9, 99.99), ("mode", "A", "E"), ("gps_status", "OK", "LOST"), ("gps_lock", 1, 0)],
)
def test_stale_fixes_are_known_by_what_stands_beside_them(name, good, lost):
    assert_is_the_drive(smoothed({"lat": STUCK, "lon": LON, name: np.where(LOST, lost, good)}))


def test_geojson_coordinates_have_longitude_first():
    assert_is_the_drive(smoothed({"coordinates": [f"[{x:.7f}, {y:.7f}]" for x, y in zip(LON, LAT, strict=True)]}))
