"""Habits of real loggers, on invented rows."""

from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl
import pytest

import kalmanac as km
from kalmanac.tables.columns.errors import TableError
from kalmanac.tables.columns.times import find_times
from kalmanac.tables.formats import read_table
from kalmanac.tables.imu import read_imu

START = datetime(2021, 7, 24, 23, 58, 30)
HOUR = timedelta(hours=1)


def stamps(step, start=START, count=120):
    return [start + timedelta(seconds=k * step) for k in range(count)]


def times_of(forms, moments, name=None, order=None):
    columns = {key: [form(x) if callable(form) else format(x, form) for x in moments] for key, form in forms.items()}
    return find_times(pl.DataFrame(columns), name, order, None, ".")


def read(tmp_path, text, **options):
    (path := tmp_path / "log.txt").write_text(text)
    return km.read(path, **options)


def hours_behind(hours, form):
    return lambda moment: format(moment - hours * HOUR, form)


@pytest.mark.parametrize(
    ("forms", "step"),
    [
        ({"date": "%Y%m%d", "time": "%H%M%S"}, 1),
        ({"date": "%d/%m/%Y", "time": "%H%M%S.00"}, 1),
        ({"date (ddmmyy)": "%d%m%y", "time": lambda x: str(int(f"{x:%H%M%S}00"))}, 1),
        ({"time": "%Y%m%d%H%M%S000"}, 1),
        ({"Year": "%Y", "Month": "%m", "Day": "%d", "Time": "%H:%M:%S"}, 50_000),
        ({"time": "%a %b %d %H:%M:%S UTC %Y"}, 1),
        ({"time": hours_behind(-2, "%a %b %d %Y %H:%M:%S GMT+0200 (CEST)")}, 1),
        ({"Date": "%H:%M:%S %d-%b-%Y"}, 1),
        ({"time": "%Y-%m-%d_%H-%M-%S"}, 1),
        ({"time": lambda x: f"{x:%Y-%m-%d} {x.hour}:{x.minute}:{x.second}.{x.microsecond // 1000}"}, 0.05),
        ({"time": lambda x: f"{x:%Y-%m-%d %H:%M:%S}.{x.microsecond}"}, 0.05),
        ({"time": hours_behind(7, "%Y-%m-%d %H:%M:%S PDT")}, 1),
        ({"time": hours_behind(4, "%Y-%m-%d %H:%M:%S"), "tz_cd": "EDT"}, 1),
        ({"Date Time, GMT-05:00": hours_behind(5, "%m/%d/%y %I:%M:%S %p")}, 1),
        ({"Time [Local]": hours_behind(6, "%Y-%m-%d %H:%M:%S"), "Time [GMT]": "%Y-%m-%d %H:%M:%S"}, 1),
        ({"LMT_Date": "%Y-%m-01", "LMT_Time": "%H:00:00", "UTC_Date": "%Y-%m-%d", "UTC_Time": "%H:%M:%S"}, 50_000),
        ({"time(ms)": lambda x: f"{(x - START).total_seconds() * 1e3:.0f}", "datetime": "%Y-%m-%d %H:%M:%S"}, 0.1),
    ],
)
def test_each_spelling_gives_the_same_moments(forms, step):
    moments = stamps(step)
    assert times_of(forms, moments).moments().dt.replace_time_zone(None).to_list() == moments


@pytest.mark.parametrize(
    ("forms", "step"),
    [
        ({"MESS_DATUM": "%Y%m%d%H"}, 3600),
        ({"Year": "%Y", "DOY": "%j", "MST": lambda x: str(100 * x.hour + x.minute)}, 600),
        ({"YY": "%Y", "MM": "%m", "DD": "%d", "hh": "%H", "mm": "%M"}, 600),
        ({"YYYYMMDD": "%Y%m%d", "HH": lambda x: str(x.hour), "T": lambda x: str(x.hour % 5)}, 3600),
        ({"Date": hours_behind(1, "%m/%d/%Y"), "Time": lambda x: f"{x.hour or 24:02}:00"}, 3600),
        ({"Date": "%m/%d/%y", "Time": lambda x: f"{x:%I:%M} {'ap'[x.hour // 12]}"}, 600),
    ],
)
def test_weather_stations(forms, step):
    moments = stamps(step, datetime(2021, 7, 24, 20))
    assert times_of(forms, moments).moments().to_list() == moments


@pytest.mark.parametrize(
    ("form", "step"),
    [
        ("%H%M%S", 1),
        ("%H%M%S", 60),
        ("%Y-%m-%d %I:%M:%S", 900),
        (lambda x: str(x - START), 1000),
        (lambda x: f"{(x - START) // HOUR:02}:00:00", 3600),
    ],
)
def test_clocks_with_no_dates_keep_their_pace(form, step):
    times = times_of({"time": form}, stamps(step))
    assert times.in_seconds and np.diff(times.values) == pytest.approx(step)


@pytest.mark.parametrize("counts", [range(0, 2400, 100), range(0, 2400, 50), [0, 10, 20, 30, 40, 50, 100, 150, 200]])
def test_round_counts_are_no_clock(counts):
    assert find_times(pl.DataFrame({"time": list(counts)}), None, None, None, ".").values.tolist() == list(counts)


@pytest.mark.parametrize("forms", [{"time": "%y-%m-%d %H:%M:%S"}, {"DATE": "%y%m%d", "TIME": "%H%M%S"}])
def test_a_short_year_may_come_first(forms):
    with pytest.raises(TableError, match="dmy or ymd"):
        times_of(forms, stamps(1))
    assert times_of(forms, stamps(1), order="ymd").moments().to_list() == stamps(1)


def test_a_named_clock_keeps_the_days_between_its_rows():
    times = times_of({"date": "%Y-%m-%d", "time": "%H:%M:%S"}, stamps(200_000), name="time")
    assert np.diff(times.values) == pytest.approx(200_000)


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(("day", "gap"), [(28, 60), (27, 3660)], ids=["summer time", "a real gap"])
def test_only_the_hour_that_clocks_skip_is_closed(day, gap, order):
    moments = [x + HOUR * (x.hour >= 2) for x in stamps(60, datetime(2021, 3, day, 1))][::order]
    times = times_of({"time": "%Y-%m-%d %H:%M:%S"}, moments)
    assert abs(np.diff(times.values)).max() == gap
    assert times.moments().to_list() == moments


def test_further_rows_of_a_header(tmp_path):
    rows = "".join(f"2021-07-24T12:00:0{k}Z,-33.5,-70.{k}\n" for k in range(5))
    for head in ("UTC,degrees_north,degrees_east\n", "unix time,deg,deg\n,gps,gps\n", "20d,14n,14n\n"):
        assert read(tmp_path, "time,latitude,longitude\n" + head + rows)["lat"].tolist() == [-33.5] * 5


def test_a_hash_over_row_numbers_shifts_no_name(tmp_path):
    table = read(tmp_path, '"#","time","temp","event"\n' + "".join(f"{k},{10 * k},21.5,\n" for k in range(5)))
    assert table["time"].tolist() == [0, 10, 20, 30, 40] and table["temp"].tolist() == [21.5] * 5


def test_a_buoys_blanks(tmp_path):
    rows = "".join(f"2021 07 24 12 {k}0 {height}\n" for k, height in enumerate(["MM", "1.5", "99.00", "MM"]))
    table = read(tmp_path, "#YY  MM DD hh mm WVHT\n#yr  mo dy hr mn m\n" + rows)
    assert table.iloc[:, 1].dropna().tolist() == [1.5] and table["time"][3] == datetime(2021, 7, 24, 12, 30)


@pytest.mark.parametrize(
    ("header", "cells"),
    [
        ("lat_deg,lat_min,lon_deg,lon_min", "-33,30.0,-70,15.0"),
        ("OSD.latitude,OSD.longitude,HOME.latitude,HOME.longitude", "-33.5,-70.25,1,2"),
        ("GPS_coord[0],GPS_coord[1]", "-33.5,-70.25"),
        ("Lattitude,Longtitude", "-33.5,-70.25"),
        ("经度,纬度", "-70.25,-33.5"),
    ],
)
def test_coordinates_are_found(tmp_path, header, cells):
    stars = ",".join("*" * 10 for _ in cells.split(","))
    (path := tmp_path / "log.csv").write_text(f"time,{header}\n0,{stars}\n1,{cells}\n2,{cells}\n", "utf-8")
    assert km.read(path)[["lat", "lon"]].dropna().to_numpy().tolist() == [[-33.5, -70.25]] * 2


ARDUPILOT = """FMT, 128, 89, FMT, BBnNZ, Type,Length,Name,Format,Columns
FMT, 129, 20, CMD, QLL, TimeUS,Lat,Lng
FMT, 130, 50, GPS, QBIHLL, TimeUS,Status,GMS,GWk,Lat,Lng
FMT, 131, 50, IMU, Qff, TimeUS,GyrX,AccX
CMD, 1, 10.0, 20.0
GPS, 2, 3, 18000, 2167, -33.5, -70.25
IMU, 3, 0.1, 0.2
"""
FLYSIGHT = "$FLYS,1\n$COL,GNSS,time,lat,lon\n$UNIT,GNSS,,deg,deg\n$DATA\n$GNSS,2021-07-18T00:00:00Z,-33.5,-70.25\n"


@pytest.mark.parametrize("text", [ARDUPILOT, FLYSIGHT], ids=["ArduPilot", "FlySight"])
def test_the_receivers_kind_of_row_is_taken(tmp_path, text):
    assert read(tmp_path, text).iloc[0, :3].tolist() == [datetime(2021, 7, 18, tzinfo=UTC), -33.5, -70.25]


def test_the_imus_kind_of_row_is_taken(tmp_path):
    (path := tmp_path / "flight.log").write_text(ARDUPILOT)
    assert read_table(path, needs=("gx", "ax")).frame["GyrX"].to_list() == ["0.1"]


def test_nmea_takes_gll_and_gns_but_no_dead_reckoning(tmp_path):
    place = "3330.000,S,07015.000,W"
    sentences = [f"GLL,{place},120000,A,A", f"GNS,120001,{place},AN,08,0.9,5.0,1.0,,", f"GLL,{place},120002,A,E"]
    sentences += [
        f"RMC,120003,A,{place},0,0,",
        f"GGA,120003,{place},6,00,0.9,5.0,M,1.0,M,,",
        "DTM,999,,0.2,N,0.1,E,0,W84",
    ]
    table = read(tmp_path, "".join(f"$GP{sentence}\n" for sentence in sentences))
    assert table["time"].tolist() == [43_200, 43_201] and table["lat"].tolist() == [-33.5] * 2
    assert table["map_datum"][0] == "local datum 999"


def imu(header, row, time=None):
    columns = {name: [float(x)] * 200 for name, x in zip(header.split(","), row, strict=True)}
    return read_imu(pl.DataFrame({"time (ms)": time or range(0, 2000, 10)} | columns), ("gyro", "accel"), {}).sensors


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("GyX,GyY,GyZ,AcX,AcY,AcZ", [np.pi, 0, 0, 0, 0, 9.80665]),
        ("gyro[0],gyro[1],gyro[2],acc[0],acc[1],acc[2]", [np.pi, 0, 0, 0, 0, 9.80665]),
        ("AsX(°/s),AsY(°/s),AsZ(°/s),x-axis (g),y-axis (g),z-axis (g)", [180, 0, 0, 0, 0, 1]),
        ("GyroX [mdps],GyroY [mdps],GyroZ [mdps],AccX [mg],AccY [mg],AccZ [mg]", [180e3, 0, 0, 0, 0, 1e3]),
        ("wx,wy,wz,gFx,gFy,gFz,ax,ay,az", [np.pi, 0, 0, 0, 0, 1, 0, 0, 0]),
    ],
)
def test_sensors_are_found(header, row):
    sensors = imu(header, row)
    assert [*sensors["gyro"].readings[0], *sensors["accel"].readings[0]] == pytest.approx([np.pi, 0, 0, 0, 0, 9.80665])


def test_an_acceleration_named_as_having_no_gravity_is_no_brief_fall():
    with pytest.raises(TableError, match="must include gravity"):
        imu("gx,gy,gz,linear_acc_x,linear_acc_y,linear_acc_z", [0, 0, 0, 0.1, 0, 0])


def test_the_time_between_rows_is_no_clock():
    with pytest.raises(TableError, match="time between rows"):
        imu("gx,gy,gz,ax,ay,az", [0, 0, 0, 0, 0, 9.8], [9, 10, 11, 10] * 50)


def test_another_clock_gives_a_time_of_day_its_days():
    times = times_of({"PC_Timestamp": hours_behind(-1, "%c"), "GPS_Time": "%H:%M:%S"}, stamps(200_000))
    assert times.columns == ("GPS_Time",) and np.diff(times.values) == pytest.approx(200_000)


def test_ships_listed_in_turn_over_overlapping_periods_are_not_one():
    moments = stamps(600, count=5) + stamps(600, START + HOUR / 1.6, count=5)
    frame = pl.DataFrame({"ID": [1] * 5 + [2] * 5, "time": moments, "lat": 31.4, "lon": 32 + np.arange(10) / 100})
    with pytest.raises(TableError, match="'ID' tells apart 2"):
        km.smooth_table(frame)


def test_a_row_of_zeros_is_no_reading_of_the_gyro():
    rows = [[k / 50, 0.0, 0.0, 0.5, 0.0, 0.0, 9.8] if k != 3 else [k / 50, *[0.0] * 6] for k in range(9)]
    frame = pl.DataFrame(rows, ["t", "gx", "gy", "gz", "acce_x", "acce_y", "acce_z"], orient="row")
    gyro = read_imu(frame, ("gyro", "accel"), {}).sensors["gyro"].readings
    assert np.isnan(gyro[:, 2]).tolist() == [k == 3 for k in range(9)]


def test_a_gap_beside_the_change_to_summer_time_stays_a_gap():
    moments = [x for x in stamps(900, datetime(2021, 3, 28), 40) if not 1.1 < x.hour + x.minute / 60 < 2.4]
    times = times_of({"time": "%Y-%m-%d %H:%M"}, moments)
    assert times.values.tolist() == [(x - moments[0]).total_seconds() for x in moments]


def test_a_stopwatchs_header_puts_a_late_start_in_doubt(tmp_path):
    rows = "".join(f"09:{k:02},{k}\n" for k in range(30))
    assert read(tmp_path, "time,level\n" + rows).time.diff()[1] == 60
    with pytest.raises(km.DataError, match="%M:%S or %H:%M"):
        read(tmp_path, "elapsed time,level\n" + rows)


@pytest.mark.parametrize(("east", "evidence"), [(11, "mirror image of 'course'"), (-122, "beyond the poles")])
def test_swapped_coordinates_are_noticed(east, evidence, tmp_path):
    course = np.linspace(0, 4, 60)
    lat = 48 + 1e-4 * np.cumsum(np.cos(course))
    lon = east + 1e-4 * np.cumsum(np.sin(course)) / np.cos(np.radians(48))
    honest = pl.DataFrame({"time": range(60), "lat": lat, "lon": lon, "course": np.degrees(course)})
    assert read(tmp_path, honest.reverse().write_csv()).lat[0] == pytest.approx(lat[-1])
    swapped = honest.with_columns(lat="lon", lon="lat").write_csv()
    with pytest.raises(km.DataError, match=f"{evidence}.*lat=lon,lon=lat"):
        read(tmp_path, swapped)
    assert read(tmp_path, swapped, roles="lat=lon,lon=lat").lat[0] == pytest.approx(lat[0])


def test_a_tcx_may_begin_with_a_comment_about_tags(tmp_path):
    point = "<Trackpoint><Time>2021-07-24T10:00:00Z</Time><Cadence>80</Cadence></Trackpoint>"
    body = f"<TrainingCenterDatabase><Activity>{point}</Activity></TrainingCenterDatabase>"
    assert read(tmp_path, f'<?xml version="1.0"?><!-- no <Position> -->{body}').cadence[0] == 80


def test_a_remark_that_begins_as_the_header_does_is_no_kind_of_row(tmp_path):
    assert read(tmp_path, "# station,Kew\nstation,t,level\nKew,0,5\nKew,1,6\nKew,2,7\n").level.tolist() == [5, 6, 7]


def test_fractions_that_lost_their_zeros_and_then_their_ends_are_refused():
    with pytest.raises(TableError, match="leading zeros"):
        times_of({"time": lambda x: f"{x:%H:%M:%S}.{str(x.microsecond)[:4]}"}, stamps(0.0668)[1:])
