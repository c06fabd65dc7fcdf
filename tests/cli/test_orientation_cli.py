"""`kalmanac orient`, as a user runs it."""

import re
import shlex
from pathlib import Path

import imu
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import kalmanac as km
from kalmanac.cli import main

LOG = imu.simulate(rate=50, seconds=25)
QUATERNION = ["qw", "qx", "qy", "qz"]


def table(names=("g{}", "a{}", "m{}"), gyro=1, accel=1):
    columns = [name.format(axis) for name in names for axis in "xyz"]
    values = np.column_stack([LOG.t, LOG.gyro * gyro, LOG.accel * accel, LOG.mag])
    return pd.DataFrame(values[:, : 1 + len(columns)], columns=["time", *columns])


@pytest.fixture
def orient(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def orient(frame, *arguments):
        frame.to_csv("in.csv", index=False)
        return CliRunner().invoke(main, ["orient", "in.csv", "-o", "out.csv", *arguments], catch_exceptions=False)

    return orient


@pytest.mark.parametrize(
    ("frame", "arguments"),
    [
        (table(), ""),
        (table(("gyro_{}", "accel{}", "MAG.{}")), ""),
        (table(("{}gyro", "{}acc", "{}mag")), ""),
        (table(("angular_velocity.{}", "linear_acceleration.{}", "magnetic_field.{}")), ""),
        (table(("Gyroscope {} (°/s)", "Accelerometer {} (g)", "Magnetometer {} (uT)"), 180 / np.pi, 1 / 9.80665), ""),
        (table(("w{} [rad/s]", "a{} [m/s²]", "m{} [G]")), ""),
        (table(gyro=180 / np.pi, accel=1000 / 9.80665), "--gyro-unit deg/s --accel-unit mg"),
        (table(("p{}", "q{}", "r{}")), "--gyro px,py,pz --accel qx,qy,qz --mag rx,ry,rz"),
        (table().drop(columns="time"), "--interval 0.02"),
        (table().assign(time=LOG.t * 1000), "--time-format ms"),
    ],
)
def test_the_command_writes_what_the_function_returns(orient, frame, arguments):
    assert orient(frame, *arguments.split()).exit_code == 0
    written, expected = pd.read_csv("out.csv"), km.orientation(*LOG[:4])
    np.testing.assert_allclose(written[QUATERNION], expected.quaternion, atol=1e-4)
    np.testing.assert_allclose(written["yaw_std"], np.degrees(expected.std[:, 2]), atol=1e-2)


def test_decimal_commas_give_the_same_file(orient):
    orient(table())
    table().to_csv("commas.csv", index=False, sep=";", decimal=",")
    assert CliRunner().invoke(main, ["orient", "commas.csv"]).stdout == Path("out.csv").read_text()


def test_rows_keep_their_order_and_one_with_no_time_stays_empty(orient):
    frame = table()[::-1].copy()
    frame.loc[600, "time"] = np.nan
    done = orient(frame, "--causal", "--no-mag")
    written, timed = pd.read_csv("out.csv")[::-1], np.arange(len(frame)) != 600
    expected = km.orientation(*LOG.rows(timed)[:3], causal=True)
    np.testing.assert_allclose(written[timed][["roll", "pitch", "yaw"]], np.degrees(expected.euler), atol=1e-3)
    assert written[~timed].isna().all(axis=None)
    assert "1 row with no time" in done.stdout and "yaw starts at zero" in done.stdout


@pytest.mark.parametrize(
    ("frame", "arguments", "message"),
    [
        (table(gyro=57.3), "", "give --gyro-unit deg/s"),
        (table(), "--gyro-unit deg/s", "give --gyro-unit rad/s"),
        (table(accel=0.102), "", "give --accel-unit g"),
        (table(accel=102), "", "give --accel-unit mg"),
        (table(), "--accel-unit g", "give --accel-unit m/s2"),
        (table(accel=1670), "", "raw counts, give --accel-counts 16384"),
        (table().assign(time=LOG.t * 1000), "", "--time-format, such as ms"),
        (table().drop(columns="mz"), "", "--mag X,Y,Z"),
        (table(("p{}", "a{}")), "", "--gyro X,Y,Z"),
        (table().assign(gyro_x=0), "", "'gx', 'gyro_x'"),
        (table(), "--gyro gx,gy", "three column names"),
        (table(), "--gyro gx,gx,gz", "two axes"),
        (table().assign(ay=["oops", *LOG.accel[1:, 1]]), "", "line 2"),
    ],
)
def test_a_refusal_names_the_remedy_and_writes_nothing(orient, frame, arguments, message):
    done = orient(frame, *arguments.split())
    assert done.exit_code == 1 and message in done.stderr
    assert not Path("out.csv").exists()


def test_a_dash_is_standard_output_as_for_the_other_commands(orient):
    orient(table())
    assert orient(table(), "-o", "-").stdout == Path("out.csv").read_text()


G, DEG = 9.80665, 180 / np.pi
UP = LOG.truth.inv().apply([0, 0, G])
STAMPS = 1_936_000_000 * 10**9 + np.round(LOG.t * 1e9).astype(np.int64)


def device(sensors, axes="xyz", **others):
    columns = {name.format(x): values[:, k] for name, values in sensors.items() for k, x in enumerate(axes)}
    return pd.DataFrame(others | columns)


def core_motion(rate, user, gravity, **others):
    return device({rate: LOG.gyro, user: (UP - LOG.accel) / G, gravity: -UP / G}, "XYZ", **others)


def xsens(rate, **others):
    return device({"Acc_{}": LOG.accel, "Gyr_{}": LOG.gyro * rate}, "XYZ", PacketCounter=range(len(UP)), **others)


def ros(prefix="", **others):
    return device({prefix + "angular_velocity.{}": LOG.gyro, prefix + "linear_acceleration.{}": LOG.accel}, **others)


IPHONE = device({"gyroRotation{}(rad/s)": LOG.gyro, "accelerometerAcceleration{}(G)": -LOG.accel / G}, "XYZ", t=LOG.t)
FRD = {"gyro_rad[{}]": LOG.gyro * [1, -1, -1], "accelerometer_m_s2[{}]": LOG.accel * [1, -1, -1]}
PX4 = device(FRD, "012", timestamp=(LOG.t * 1e6).round())
WATCH = core_motion("rotationRate{}", "acceleration{}", "gravity{}", time=STAMPS, seconds_elapsed=LOG.t)


@pytest.mark.parametrize(
    ("frame", "arguments", "said"),
    [
        (ros("field.", **{"%time": STAMPS, "field.header.stamp": STAMPS}), "", "rostopic"),
        (ros("field.", **{"%time": STAMPS, "field.header.stamp": 0}), "", "rostopic"),
        (ros(**{"header.stamp.sec": STAMPS // 10**9, "header.stamp.nanosec": STAMPS % 10**9}), "", "ROS"),
        (IPHONE, "", "SensorLog"),
        (IPHONE, "--accel-unit g", "SensorLog"),
        (core_motion("rotationRate.{}", "userAcceleration.{}", "gravity.{}", time=LOG.t), "", "Core Motion"),
        (IPHONE, "--accel " + ",".join(IPHONE.columns[4:]), "'-accelerometer"),
        (core_motion("rotationRate{}", "acceleration{}", "gravity{}", time=LOG.t), "", "Core Motion"),
        (IPHONE.rename(columns=lambda name: name.replace("(G)", " [G]")), "", "'-accelerometer"),
        (core_motion("rotationRate{} (rad/s)", "userAccel{} (g)", "gravity{} (g)", time=LOG.t), "", "Core Motion"),
        (WATCH, "", "Sensor Logger"),
        (xsens(DEG, SampleTimeFine=(LOG.t * 1e6).round(), Euler_X=0), "", "Xsens DOT"),
        (xsens(1, SampleTimeFine=(LOG.t * 1e4).round(), Roll=0), "", "Xsens MT"),
        (PX4, "", "PX4"),
        (device({"g{}": LOG.gyro, "linear_acc_{}": LOG.accel - UP, "gravity_{}": UP}, t=LOG.t), "", "with gravity"),
        (device({"g{}": LOG.gyro, "a{}": (LOG.accel - UP) / G, "grav_{}": UP / G}, t=LOG.t), "", "in g, with gravity"),
        (device({"g{}": LOG.gyro, "a{}": LOG.accel, "gravity_{}": UP}, t=LOG.t), "", "in m/s2."),
        (table(accel=-1), "--no-mag --accel -ax,-ay,-az", "'-ax'"),
        (table(gyro=131 * DEG, accel=2048 / G), "--no-mag --gyro-counts 131 --accel-counts 2048", "counts"),
    ],
)
def test_each_device_gives_the_same_orientation(orient, frame, arguments, said):
    done = orient(frame, *arguments.split())
    assert done.exit_code == 0 and said in done.stdout, done.output
    np.testing.assert_allclose(pd.read_csv("out.csv")[QUATERNION], km.orientation(*LOG[:3]).quaternion, atol=1e-3)


@pytest.mark.parametrize(
    "frame",
    [
        table().assign(mx=LOG.mag[:, 1], my=LOG.mag[:, 0], mz=-LOG.mag[:, 2]),
        table().assign(mx=-LOG.mag[:, 0]),
        table().assign(gx=LOG.gyro[:, 1], gy=LOG.gyro[:, 0]),
        table(gyro=-1),
        table(gyro=65.5 * DEG, accel=8192 / G),
        table(gyro=8),
    ],
)
def test_the_advice_leads_to_the_right_answer(orient, frame):
    done = orient(frame)
    assert done.exit_code == 1 and not Path("out.csv").exists()
    advice = []
    while done.exit_code and len(advice) < 4:
        advice += shlex.split(re.search(r"give (--[a-z-]+(=\S+| [^ ,\n]+))", done.stderr)[1])
        done = orient(frame, *advice)
    assert done.exit_code == 0 and LOG.rms(pd.read_csv("out.csv")[QUATERNION].to_numpy()) < 3


def test_linear_acceleration_is_not_taken_for_another_unit(orient):
    done = orient(device({"g{}": LOG.gyro, "a{}": LOG.accel - UP}, t=LOG.t))
    assert done.exit_code == 1 and "include gravity" in done.stderr


def test_a_car_is_not_rolled_over_by_a_gyro_in_degrees(orient):
    car = imu.simulate("car", rate=50, seconds=60)
    assert "--gyro-unit deg/s" in orient(device({"g{}": car.gyro * DEG, "a{}": car.accel}, t=car.t)).stderr


def test_north_east_down_and_the_declination(orient):
    assert orient(table(), "--frame", "ned", "--declination", "-12.5").exit_code == 0
    expected = km.orientation(*LOG[:4], frame="ned", declination=-12.5)
    np.testing.assert_allclose(pd.read_csv("out.csv")[QUATERNION], expected.quaternion, atol=1e-6)


def test_a_declination_without_a_magnetometer_is_refused(orient):
    result = orient(table(), "--no-mag", "--declination", "3")
    assert result.exit_code != 0 and "needs a magnetometer" in result.output
