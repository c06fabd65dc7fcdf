"""`kalmanac orient`, as a user runs it."""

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
        (table(accel=1670), "", "convert it"),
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
