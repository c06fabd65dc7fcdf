"""`kalmanac navigate` on a PX4 log and a ROS bag, written here from simulated journeys."""

import runpy
import struct
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pymap3d
import pytest
from click.testing import CliRunner
from rosbags import rosbag1
from rosbags.typesys import Stores, get_typestore
from scipy.spatial.transform import Rotation

from kalmanac.cli import main

pytestmark = pytest.mark.optimised
journeys = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[1] / "jobs/navigation/journeys.py")))
START, BOOTED = 1_700_000_000, 20  # s since 1970, and since the autopilot was switched on
T = np.arange(90 * 25) / 25


def write_ulog(path, flight, late):
    """On PX4's axes of forward, right and down. Each fix is logged `late` seconds after it was true."""

    def message(kind, body):
        return struct.pack("<HB", len(body), ord(kind)) + body

    receiver = (
        b"vehicle_gps_position:uint64_t timestamp;uint64_t time_utc_usec;int32_t lat;int32_t lon;int32_t alt;"
        b"int32_t alt_ellipsoid;float eph;float epv;float s_variance_m_s;float vel_n_m_s;float vel_e_m_s;"
        b"float vel_d_m_s;uint8_t fix_type;bool vel_ned_valid;"
    )
    parts = [
        b"ULog\x01\x12\x35\x01" + bytes(8),
        message("F", receiver),
        message("F", b"sensor_combined:uint64_t timestamp;float[3] gyro_rad;float[3] accelerometer_m_s2;"),
        message("A", b"\0\0\0vehicle_gps_position") + message("A", b"\0\1\0sensor_combined"),
    ]
    for t, gyro, accel in zip(*flight.imu, strict=True):
        readings = np.r_[gyro, accel] * np.tile([1, -1, -1], 2)
        parts.append(message("D", struct.pack("<HQ6f", 1, round(1e6 * (BOOTED + t)), *readings)))
    for t, lat, lon, height in zip(*flight.fixes[:4], strict=True):
        stamps = round(1e6 * (BOOTED + t + late)), round(1e6 * (START + t))
        place = map(round, (1e7 * lat, 1e7 * lon, 1e3 * (height - 47), 1e3 * height))
        velocity = pymap3d.ecef2nedv(*flight.velocity[np.searchsorted(T, t)], lat, lon)
        parts.append(message("D", struct.pack("<HQQ4i6f2B", 0, *stamps, *place, 0.7, 0.8, 0.2, *velocity, 3, 1)))
    path.write_bytes(b"".join(parts))


def write_bag(path, drive):
    store = get_typestore(Stores.ROS1_NOETIC)

    def make(kind, *fields):
        return store.types[kind.replace("/", "/msg/")](*fields)

    def vector(*values):
        return make("geometry_msgs/Vector3", *values)

    level, unknown = make("geometry_msgs/Quaternion", 0, 0, 0, 1), np.zeros(9)
    pose = make("geometry_msgs/Pose", make("geometry_msgs/Point", 0, 0, 0), level)
    pose = make("geometry_msgs/PoseWithCovariance", pose, np.zeros(36))
    status, variances = make("sensor_msgs/NavSatStatus", 0, 1), drive.fix_error**2 * np.eye(3).ravel()

    def odometry(speed):
        twist = make("geometry_msgs/Twist", vector(speed, 0, 0), vector(0, 0, 0))
        return "base", pose, make("geometry_msgs/TwistWithCovariance", twist, np.zeros(36))

    topics = {
        "sensor_msgs/Imu": (drive.imu, lambda w, a: (level, unknown - 1, vector(*w), unknown, vector(*a), unknown)),
        "sensor_msgs/NavSatFix": (drive.fixes[:4], lambda *place: (status, *place, variances, 2)),
        "nav_msgs/Odometry": ([part[::3] for part in drive.wheel], odometry),
    }
    with rosbag1.Writer(path) as writer:
        for kind, (log, fields) in topics.items():
            connection = writer.add_connection(f"/{kind}", kind.replace("/", "/msg/"), typestore=store)
            for t, *values in zip(*log, strict=True):
                stamp = START * 10**9 + round(1e9 * t)
                header = make("std_msgs/Header", 0, make("builtin_interfaces/Time", *divmod(stamp, 10**9)), "base")
                data = store.serialize_ros1(make(kind, header, *fields(*values)), connection.msgtype)
                writer.write(connection, stamp, data)


def navigated(path, truth, *flags):
    """The summary, and the result against the truth."""
    done = CliRunner().invoke(main, ["navigate", str(path), "-o", str(path.with_suffix(".parquet")), *flags])
    assert done.exit_code == 0, done.output
    route = pd.read_parquet(path.with_suffix(".parquet"))
    t = (route.pop("time") - pd.Timestamp(START, unit="s", tz="UTC")).dt.total_seconds().to_numpy()
    columns = {name: column.to_numpy() for name, column in route.items()}
    return done.output, journeys.Scored(truth, SimpleNamespace(t=t, columns=columns, found=None))


@pytest.mark.parametrize(("flags", "metres"), [((), 2), (("--causal",), 6)], ids=["smoothed", "causal"])
def test_a_drone_from_a_px4_log(flags, metres, tmp_path):
    """It climbs straight up, and then flies with its nose anywhere."""
    flying = journeys.ramp(T, 14)
    motion = {"speed": flying * (6 + 3 * np.sin(T / 3)), "turn": flying * 0.3 * np.sin(T / 4)}
    pose = {"height": 100 + 15 * journeys.ramp(T, 4, 10), "crab": flying * 2 * np.sin(T / 9)}
    rig = {"mounting": Rotation.identity(), "lever_arm": (0, 0, 0.1), "fix_error": 0.5, "outages": [(70, 80)]}
    flight = journeys.Simulated(T, **motion, **pose, sway=(0.2 * flying * np.sin(T / 2), 0.0), **rig)
    write_ulog(tmp_path / "flight.ulg", flight, late=0.12)
    summary, result = navigated(tmp_path / "flight.ulg", flight, *flags)
    assert "does not roll" in summary and "'ve'" in summary
    assert result.is_honest() and result.error.max() < metres and abs(result.height_error).max() < metres
    assert np.median(result.yaw_error) < 2


def test_a_car_from_a_bag_with_odometry(tmp_path):
    drive = journeys.Simulated(T, *journeys.town(T), outages=[(55, 85)], fix_error=0.3)
    write_bag(tmp_path / "drive.bag", drive)
    summary, result = navigated(tmp_path / "drive.bag", drive, "--causal")
    assert "rolls without slipping" in summary and "Took the wheels' speed" in summary
    assert result.is_honest()
    assert result.error.max() < navigated(tmp_path / "drive.bag", drive, "--causal", "--no-wheel")[1].error.max()
