"""Bags, flight logs, activities and workbooks, written here from known numbers."""

import gzip
import json
import struct

import numpy as np
import pandas as pd
import polars as pl
import pytest
from click.testing import CliRunner
from fitdecode.utils import compute_crc
from numpy.testing import assert_allclose
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_typestore

import kalmanac as km
from kalmanac.cli import main
from kalmanac.tables.formats import FileError, read_table, reading
from kalmanac.tables.formats.bag_salvage import salvage_mcap, salvage_ros1, zstd

START, ROWS = 1_700_000_000, 400
LAT = 48 + 1e-5 * np.arange(ROWS)
STORAGES = ["ros1", "bz2", "lz4", "mcap", "sqlite3"]


def write_bag(folder, storage, receivers=("/fix",), compass_frame="imu", tick=1, antennas=("gps",)):
    """The path of a bag, and of the file in it. Messages arrive 5 s after their stamps, and the fourth has no fix."""
    is_ros1 = storage in STORAGES[:3]
    store = get_typestore(Stores.ROS1_NOETIC if is_ros1 else Stores.LATEST)
    path = folder / ("drive.bag" if is_ros1 else "drive")

    def make(kind, *fields):
        return store.types[kind.replace("/", "/msg/")](*fields)

    def header(k, frame):
        stamp = make("builtin_interfaces/Time", START + tick * k // 10, tick * k % 10 * 10**8)
        return make("std_msgs/Header", *[k] * is_ros1, stamp, frame)

    def messages(k):
        status, unknown = make("sensor_msgs/NavSatStatus", -(k == 3), 1), np.zeros(9)
        for frame in antennas:
            fix = make(
                "sensor_msgs/NavSatFix", header(k, frame), status, LAT[k], 11, 500, np.diag([4.0, 9, 16]).ravel(), 2
            )
            yield from ((name, fix) for name in receivers)
        gyro, accel, field = (make("geometry_msgs/Vector3", *x) for x in [(0, 0, 0), (0, 0, 9.8), (0, 2e-5, -4e-5)])
        level = make("geometry_msgs/Quaternion", 0, 0, 0, 1)
        yield "/imu", make("sensor_msgs/Imu", header(k, "imu"), level, unknown - 1, gyro, unknown, accel, unknown)
        pose = make("geometry_msgs/Pose", make("geometry_msgs/Point", k, 2, 0), level)
        twist = make("geometry_msgs/Twist", *(make("geometry_msgs/Vector3", *x) for x in [(1.5, 0, 0), (0, 0, 0.25)]))
        variances = np.diag(np.arange(1.0, 7) ** 2).ravel()
        pose = make("geometry_msgs/PoseWithCovariance", pose, variances)
        twist = make("geometry_msgs/TwistWithCovariance", twist, 100 * variances)
        yield "/odom", make("nav_msgs/Odometry", header(k, "odom"), "base", pose, twist)
        if k % 2 == 0:
            yield "/mag", make("sensor_msgs/MagneticField", header(k, compass_frame), field, unknown)

    if is_ros1:
        writer = rosbag1.Writer(path)
        writer.chunk_threshold = 20_000
        if storage != "ros1":
            writer.set_compression(writer.CompressionFormat[storage.upper()])
    else:
        writer = rosbag2.Writer(path, version=9, storage_plugin=rosbag2.StoragePlugin[storage.upper()])
    serialize, connections = store.serialize_ros1 if is_ros1 else store.serialize_cdr, {}
    with writer:
        for k in range(ROWS):
            for topic, message in messages(k):
                if topic not in connections:
                    connections[topic] = writer.add_connection(topic, message.__msgtype__, typestore=store)
                writer.write(
                    connections[topic], (START + 5) * 10**9 + k * 10**8, serialize(message, message.__msgtype__)
                )
    return path, path if is_ros1 else next(path.glob("drive*"))


def cut(path, share):
    data = path.read_bytes()
    path.write_bytes(data[: int(share * len(data))])


@pytest.mark.parametrize("storage", STORAGES)
def test_a_bag_gives_fixes_on_their_stamps_and_what_is_whole_once_cut(storage, tmp_path):
    path, file = write_bag(tmp_path, storage)
    whole = km.read(path, "/fix")
    assert whole.time[1] == pd.Timestamp(START * 1000 + 100, unit="ms", tz="UTC")
    assert_allclose(whole.lat, np.where(np.arange(ROWS) == 3, np.nan, LAT))
    assert whole.loc[0, ["height", "sde", "sdn", "sdu"]].tolist() == [500, 2, 3, 4]
    assert "cut short" not in whole.attrs["summary"]
    (tmp_path / "packed.gz").write_bytes(gzip.compress(file.read_bytes()))
    pd.testing.assert_frame_equal(km.read(tmp_path / "packed.gz", "fix"), whole)
    cut(file, 0.6)
    part = km.read(path, "/fix")
    assert 100 < len(part) < ROWS and "cut short" in part.attrs["summary"]
    pd.testing.assert_frame_equal(part, whole[: len(part)])


def test_a_job_takes_the_one_topic_that_fits(tmp_path):
    path, _ = write_bag(tmp_path, "mcap", receivers=("/front", "/rear"))
    imu = read_table(path, needs=("gx", "ax")).frame
    assert imu["my"][:3].to_list() == [pytest.approx(20), None, pytest.approx(20)] and "qw" not in imu.columns
    with pytest.raises(FileError, match=r"--topic: '/front', '/rear'$"):
        read_table(path, needs=("lat", "lon"))
    with pytest.raises(FileError, match=r"no topic '/gps'.*'/imu'"):
        km.read(path, "/gps")
    for command in (["smooth", "--topic", "/rear"], ["orient"]):
        done = CliRunner().invoke(main, [*command, str(path), "-o", str(tmp_path / "out.csv")])
        assert done.exit_code == 0 and len(pd.read_csv(tmp_path / "out.csv")) == ROWS, done.output


def test_stamps_that_do_not_run_give_way_to_the_recorders(tmp_path):
    times = km.read(write_bag(tmp_path, "ros1", tick=0)[0], "/fix").time
    assert times[10] == pd.Timestamp(START + 6, unit="s", tz="UTC")


def test_two_receivers_on_one_topic_are_told_apart(tmp_path):
    path, _ = write_bag(tmp_path, "ros1", antennas=("bow", "stern"))
    assert km.read(path, "/fix").frame_id[:3].tolist() == ["bow", "stern", "bow"]
    assert "'frame_id' tells apart 2" in CliRunner().invoke(main, ["smooth", str(path)]).output


@pytest.mark.parametrize(("storage", "profile", "packed"), [("ros1", "ros1", False), ("mcap", "", True)])
def test_an_mcap_file_that_ros2_did_not_write_is_whole(storage, profile, packed, tmp_path):
    def record(code, *fields):
        body = b"".join(struct.pack("<I", len(x)) + x.encode() if isinstance(x, str) else x for x in fields)
        return struct.pack("<BQ", code, len(body)) + body

    path, file = write_bag(tmp_path, storage)
    messages = [x.data for x in (salvage_ros1 if profile else salvage_mcap)(file) if x.topic == "/fix"]
    records = [record(1, profile, ""), record(3, b"\1\0", "sensor_msgs/NavSatFix", "", "")]
    records.append(record(4, b"\1\0\1\0", "/fix", "", ""))
    records += [record(5, b"\1\0", bytes(20), zstd.compress(data) if packed else data) for data in messages]
    magic = b"\x89MCAP0\r\n"
    (other := tmp_path / "other.mcap").write_bytes(b"".join([magic, *records, record(2, bytes(20)), magic]))
    table = km.read(other)
    pd.testing.assert_frame_equal(table, km.read(path, "/fix"))
    assert table.attrs["summary"] == "Read the topic '/fix'."


def test_odometry(tmp_path):
    row = km.read(write_bag(tmp_path, "mcap")[0], "/odom").loc[7]
    assert row[["x", "y", "speed", "yaw_rate", "sd_y", "sd_speed", "sd_yaw_rate"]].tolist() == [
        7,
        2,
        1.5,
        0.25,
        2,
        10,
        60,
    ]


def test_a_magnetometer_in_another_frame_is_left_out(tmp_path):
    imu = km.read(write_bag(tmp_path, "ros1", compass_frame="mast")[0], "/imu")
    assert "mx" not in imu and "/mag" in imu.attrs["summary"]


def write_ulog(path, position, values):
    def message(kind, body):
        return struct.pack("<HB", len(body), ord(kind)) + body

    parts = [
        b"ULog\x01\x12\x35\x01" + bytes(8),
        message("F", f"sensor_gps:uint64_t timestamp;uint64_t time_utc_usec;{position}uint8_t fix_type;".encode()),
        message("F", b"sensor_combined:uint64_t timestamp;float[3] gyro_rad;float[3] accelerometer_m_s2;"),
        message("A", b"\0\0\0sensor_gps") + message("A", b"\1\1\0sensor_gps") + message("A", b"\0\2\0sensor_combined"),
    ]
    for k in range(1, 11):
        for receiver in (0, 1):
            stamps = struct.pack("<HQQ", receiver, k * 10**6, (START + k) * 10**6)
            parts.append(message("D", stamps + values + bytes([3 * (k > 1)])))
        parts.append(message("D", struct.pack("<HQ6f", 2, k * 10**6, 1, 2, 3, 0, 0, -9.75)))
    path.write_bytes(b"".join(parts))
    return path


@pytest.mark.parametrize(
    ("position", "values"),
    [
        ("int32_t lat;int32_t lon;int32_t alt;", struct.pack("<3i", -335_000_000, 115_000_000, 12_500)),
        ("double latitude_deg;double longitude_deg;double altitude_msl_m;", struct.pack("<3d", -33.5, 11.5, 12.5)),
    ],
    ids=["integers", "degrees"],
)
def test_a_flight_log(position, values, tmp_path):
    path = write_ulog(tmp_path / "flight.ulg", position, values)
    fixes = read_table(path, needs=("lat", "lon"))
    assert fixes.frame["lat", "lon", "altitude"].rows()[:2] == [(None, None, None), (-33.5, 11.5, 12.5)]
    assert "sensor_gps:1" in fixes.notes[1] and len(fixes.notes) == 2
    cut(path, 0.99)
    imu = km.read(path, "sensor_combined")
    assert imu.iloc[0].tolist() == [pd.Timestamp(START + 1, unit="s", tz="UTC"), 1, -2, -3, 0, 0, 9.75]
    assert len(imu) == 9 and "cut short" in imu.attrs["summary"]


def test_a_fit_file(tmp_path):
    body = struct.pack("<BBBHB", 0x40, 0, 0, 20, 4) + bytes([253, 4, 0x86, 0, 4, 0x85, 1, 4, 0x85, 2, 2, 0x84])
    for k in range(10):
        body += struct.pack("<BIiiH", 0, 10**9 + k, -(2**29) if k else 2**31 - 1, 2**30, 3000)
    data = struct.pack("<BBHI4s", 12, 16, 2100, len(body), b".FIT") + body
    (path := tmp_path / "ride.fit").write_bytes(data + struct.pack("<H", compute_crc(data)))
    ride = km.read(path)
    assert ride.loc[1, ["lat", "lon", "altitude"]].tolist() == [-45, 90, 100] and np.isnan(ride.lat[0])
    assert ride.time[0] == pd.Timestamp("1989-12-31", tz="UTC") + pd.Timedelta(10**9, "s") and not ride.attrs["summary"]
    cut(path, 0.95)
    assert "after 9 records" in km.read(path).attrs["summary"]


def test_each_activity_of_a_tcx_is_a_track(tmp_path):
    place = "<Position><LatitudeDegrees>48.5</LatitudeDegrees><LongitudeDegrees>-11</LongitudeDegrees></Position>"
    point = "<Trackpoint><Time>2024-05-14T10:00:00Z</Time>{}<HeartRateBpm><Value>99</Value></HeartRateBpm></Trackpoint>"
    activities = "".join(f"<Activity><Lap>{point.format(each)}</Lap></Activity>" for each in (place, ""))
    (path := tmp_path / "runs").write_text(f"<TrainingCenterDatabase>{activities}</TrainingCenterDatabase>")
    assert_allclose(km.read(path)[["lat", "lon", "heart_rate", "track"]], [[48.5, -11, 99, 1], [np.nan, np.nan, 99, 2]])
    assert read_table(path).tracks == ("track",)


def test_sheets_are_topics(tmp_path):
    times = pd.date_range("2024-05-14 23:59:58", periods=9, freq="500ms")
    with pd.ExcelWriter(path := tmp_path / "trip.xlsx") as book:
        pd.DataFrame({"time": times, "depth": range(9)}).to_excel(book, sheet_name="Sonar", index=False)
        fixes = pd.DataFrame({"Time": times, "Latitude": LAT[:9], "Longitude": 11.5})
        fixes.to_excel(book, sheet_name="GPS", index=False, startrow=2, startcol=1)
    assert read_table(path, needs=("lat", "lon")).lines[0] == 4
    assert (km.read(path, "GPS").time == times).all()
    assert_allclose(km.read(path, "GPS").lat, LAT[:9], rtol=1e-14)
    with pytest.raises(FileError, match="topic=: 'Sonar', 'GPS'"):
        km.read(path)


def test_parquet_with_an_offset_or_a_period(tmp_path):
    times, months = pd.date_range("2024-05-14 10:00+05:30", periods=3), pd.period_range("2020-01", periods=3, freq="M")
    pd.DataFrame({"time": times, "month": months}).to_parquet(path := tmp_path / "log.parquet")
    table = km.read(path, time="time")
    assert (table.time == times).all() and (table.month == months.to_timestamp()).all()


def test_text_is_read_as_numbers_on_the_devices_own_clock(tmp_path):
    (path := tmp_path / "log.csv").write_text("time_ms;depth;serial;note\n5000;1,5;9007199254740993;a\n5020;n/a;1;b\n")
    table = km.read(path)
    assert_allclose(table[["time", "depth"]], [[5, 1.5], [5.02, np.nan]])
    assert table.serial[0] == 9007199254740993 and table.note.tolist() == ["a", "b"]


NOISE = np.random.default_rng(0).bytes(5000)
STARTS = [b"#ROSBAG V2.0\n", b"\x89MCAP0\r\n", b"SQLite format 3\0", b"ULog\x01\x12\x35\x01", b"PK\3\4", b"\x1f\x8b"]


@pytest.mark.parametrize("start", [*STARTS, b"\x0c" + bytes(7) + b".FIT", b"\xd0\xcf\x11\xe0"])
@pytest.mark.parametrize("rest", [b"", NOISE], ids=["nothing", "noise"])
def test_a_ruined_file_gets_one_line(start, rest, tmp_path):
    (path := tmp_path / "log").write_bytes(start + rest)
    with pytest.raises(FileError, match=r"\A[^\n]*\Z"):
        km.read(path)


def test_an_unknown_binary_file_is_called_that(tmp_path):
    (path := tmp_path / "log.bin").write_bytes(NOISE)
    with pytest.raises(FileError, match="binary file of no known format"):
        km.read(path)


def test_the_limit_holds_after_decompression(tmp_path, monkeypatch):
    monkeypatch.setattr(reading, "MAX_BYTES", 10_000)
    (path := tmp_path / "log.csv.gz").write_bytes(gzip.compress(b"t,x\n" + b"1,2\n" * 10_000))
    with pytest.raises(FileError, match="larger than the limit"):
        km.read(path)


@pytest.mark.parametrize(("geoid", "height"), [("<geoidheight>47</geoidheight>", [547]), ("", [])])
def test_a_geojson_height_is_above_the_ellipsoid_or_absent(geoid, height, tmp_path):
    point = '<trkpt lat="{}" lon="11"><ele>500</ele><time>2024-05-14T10:00:0{}Z</time>{}</trkpt>'
    points = "".join(point.format(LAT[k], k, geoid) for k in range(9))
    (path := tmp_path / "walk.gpx").write_text(f"<gpx><trk><trkseg>{points}</trkseg></trk></gpx>")
    CliRunner().invoke(main, ["smooth", str(path), "-o", str(out := tmp_path / "walk.geojson")])
    assert json.loads(out.read_text())["features"][-1]["geometry"]["coordinates"][2:] == height


def test_arrow_and_polars_times_keep_their_zone():
    times = pd.Series(pd.date_range("2024-01-01", periods=9, freq="s", tz="Asia/Tokyo"))
    arrow = times.astype("timestamp[us, tz=Asia/Tokyo][pyarrow]")
    forecast = km.smooth_table(pd.DataFrame({"time": arrow, "x": LAT[:9]}), forecast=2)
    assert str(forecast.time.dt.tz) == "Asia/Tokyo" and forecast.time[0] == times[0]
    model = km.Model(km.Gaussian(0.0, std=1), lambda x, dt: km.Gaussian(x, std=dt), lambda x: km.Gaussian(x, std=1))
    for t in (arrow, pd.Index(arrow), pl.from_pandas(times)):
        index = km.filter(model, np.zeros(9), t=t).to_pandas().index
        assert index[0] == times[0] and index[0].hour == 0


def test_a_polars_table_serves_as_inputs():
    model = km.Model(km.Gaussian(0.0, std=1), lambda x, u: km.Gaussian(x + u, std=1), lambda x: km.Gaussian(x, std=1))
    y, u = np.zeros(9), np.arange(9.0)
    table = pl.DataFrame({"u": u, "note": ["a"] * 9})
    assert_allclose(km.filter(model, y, inputs=table).mean, km.filter(model, y, inputs={"u": u}).mean)


def test_a_dask_forecast_with_a_boolean_column_can_be_saved(tmp_path):
    dd = pytest.importorskip("dask.dataframe")
    log = pd.DataFrame({"time": range(20), "id": [1] * 10 + [2] * 10, "x": LAT[:20], "ok": True})
    km.smooth_table(dd.from_pandas(log, 2), by="id", forecast=2).to_parquet(tmp_path)
    assert pd.read_parquet(tmp_path).ok.agg(["sum", "size"]).tolist() == [20, 24]
