"""Honest logs that look odd must pass the check of an IMU's sensors."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from kalmanac.jobs.orientation.estimate import excerpt_of
from kalmanac.tables.checks.imu import AxesError, UnitError, check_accel, check_agreement, check_gyro, check_support

T = np.arange(0, 60, 0.02)
UP, FIELD = np.array([0, 0, 9.81]), np.array([0, 20, -42])
STILL = np.zeros((len(T), 3))


def moving(yaw=0, pitch=0, roll=0, force=UP):
    """Readings, with noise and a gyro's bias, of a body with these angles and this specific force in the world."""
    rng = np.random.default_rng(0)
    pose = Rotation.from_euler("ZYX", np.column_stack([0 * T + angle for angle in (yaw, pitch, roll)]))
    gyro = np.vstack([np.zeros(3), (pose[:-1].inv() * pose[1:]).as_rotvec() / 0.02]) + np.array([0.02, -0.03, 0.01])
    vectors = (gyro, pose.inv().apply(STILL + force), pose.inv().apply(FIELD))
    return [x + rng.normal(0, noise, x.shape) for x, noise in zip(vectors, (0.003, 0.05, 0.4), strict=True)]


def thrust(yaw, roll):
    """A craft that holds its height, and whose force is always along its own z."""
    along = Rotation.from_euler("ZX", np.column_stack([0 * T + yaw, roll])).apply([0, 0, 1])
    return moving(yaw, 0, roll, 9.81 * along / along[:, 2:])


BANK = np.clip(np.minimum(T - 10, 50 - T) / 3, 0, 1)
LOGS = {
    "resting": moving(),
    "upside down": moving(0.3 * np.sin(T), 0.2 * np.sin(0.7 * T), np.pi),
    "ship": moving(0.01 * T, 0.1 * np.sin(0.9 * T), 0.3 * np.sin(0.6 * T), UP + np.outer(np.sin(0.8 * T), [0, 1, 2])),
    "plane": thrust(-np.cumsum(9.81 * np.tan(BANK) / 40) * 0.02, BANK),
    "drone": thrust(0.2 * T, 0.7 * np.sin(3 * T)),
    "turntable": moving(8 * T),
    "free fall": moving(T, 0, 0.5 * T, np.outer(abs(T - 30) > 11, UP)),
}


def check(gyro, accel, mag):
    excerpt = excerpt_of(T, gyro, accel, mag)
    check_accel(excerpt)
    check_gyro(excerpt, gyro)
    check_agreement(excerpt)


@pytest.mark.parametrize("name", LOGS)
@pytest.mark.parametrize("offset", [None, 0, 150])
def test_an_honest_log_passes(name, offset):
    gyro, accel, mag = LOGS[name]
    assert check(gyro, accel, None if offset is None else mag + offset) is None


def test_a_magnetometers_axes_are_found_in_spite_of_its_offset():
    gyro, accel, mag = moving(np.sin(T), 0.6 * np.sin(1.3 * T), np.sin(0.7 * T))
    axes = np.array([[0, 1, 0], [0, 0, -1], [1, 0, 0]])
    with pytest.raises(AxesError) as caught:
        check(gyro, accel, mag @ axes + 150)
    assert caught.value.sensor == "mag" and (caught.value.mending == axes).all()


def banking(degrees, speed, seconds=3):
    bank = np.radians(degrees) * np.clip(np.minimum(T - 10, 50 - T) / seconds, 0, 1)
    return thrust(-np.cumsum(9.81 * np.tan(bank) / speed) * 0.02, bank)


@pytest.mark.parametrize("flight", [(20, 120, 6), (30, 50, 3), (45, 40, 2), (60, 60, 4), (15, 30, 5)])
def test_a_banked_planes_gyro_in_degrees_is_noticed_without_a_magnetometer(flight):
    gyro, accel, _ = banking(*flight)
    gyro -= [0.02, -0.03, 0.01]
    check(gyro, accel, None)
    with pytest.raises(UnitError) as caught:
        check(np.degrees(gyro), accel, None)
    assert caught.value.factor == pytest.approx(np.pi / 180)


def test_one_roll_of_a_plane_passes():
    roll = 2 * np.pi * np.clip((T - 30) / 2, 0, 1)
    gyro, _, _ = moving(roll=roll)
    assert check(gyro, STILL + UP, None) is None


@pytest.mark.parametrize("name", ["resting", "ship", "plane", "drone", "upside down"])
@pytest.mark.parametrize("bias", [(0, 0.15, 0), (0.1, 0, -0.1)])
def test_a_large_bias_is_not_taken_for_other_axes(name, bias):
    gyro, accel, _ = LOGS[name]
    assert check(gyro + bias, accel, None) is None


SHAKEN = UP + 12 * np.sin(np.outer(T, [6.1, 6.9, 5.7]))
CORNERS = np.pi / 2 * sum(np.clip((T - start) / 4, 0, 1) for start in (12, 33, 52))


@pytest.mark.parametrize(
    ("log", "axes"),
    [
        (moving(np.sin(T), 0.6 * np.sin(1.3 * T), np.sin(0.7 * T), SHAKEN), [[0, 1, 0], [1, 0, 0], [0, 0, 1]]),
        (moving(0.3 * np.sin(T), 0.08 * np.sin(1.3 * T), 0.8 * np.sin(0.7 * T)), np.diag([1, -1, 1])),
        (moving(CORNERS, 0.5, 0.7), np.diag([1, 1, -1])),
        (
            moving(np.sin(0.15 * T), 0.04 * np.sin(0.3 * T), 0.04 * np.sin(0.4 * T), 0.95 * UP + SHAKEN / 20),
            np.diag([-1, 1, 1]),
        ),
    ],
    ids=["shaken", "a lesser axis", "a tilted mount in a car", "slow tilts of two degrees"],
)
def test_a_gyro_on_other_axes_is_noticed(log, axes):
    gyro, accel, _ = log
    check(gyro, accel, None)
    with pytest.raises(AxesError) as caught:
        check(gyro @ axes, accel, None)
    assert caught.value.mending is None or (caught.value.mending == axes).all()


def test_a_confident_result_must_hold_the_body_up():
    tilted = np.tile([0.0, 0.7, 0.7], (len(T), 1))
    check_support(T, STILL + UP, STILL + UP / 9.81, np.full(len(T), 0.02))
    check_support(T, STILL + UP, tilted, np.full(len(T), 0.8))
    with pytest.raises(AxesError):
        check_support(T, STILL + UP, tilted, np.full(len(T), 0.02))


@pytest.mark.parametrize("scale", [0.85, 1.0])
def test_a_wrong_tilt_shows_whatever_the_accelerometers_scale(scale):
    pushed = scale * (UP + np.outer(np.sin(T), [3, 0, 0]))
    level, std = STILL + UP / 9.81, np.full(len(T), 0.02)
    check_support(T, pushed, level, std)
    with pytest.raises(AxesError):
        check_support(T, pushed, Rotation.from_rotvec([0.3, 0, 0]).apply(level), std)


def test_a_clipped_force_may_fall_short():
    bounces = (UP + np.outer(np.sin(15 * T), [0, 0, 40])).clip(-20, 20)
    check_support(T, bounces, STILL + UP / 9.81, np.full(len(T), 0.02))
