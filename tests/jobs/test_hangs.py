"""An IMU whose last readings are written again and again is silent, and one that is only steady or slow is not."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import kalmanac as km
from kalmanac.jobs.hangs import without_hangs

T = np.arange(6000) / 100
HUNG = slice(3000, 3300)


def waved():
    """The true attitude, and a gyro, an accelerometer and a magnetometer."""
    rng = np.random.default_rng(0)
    angles = np.clip(T / 3 - 1, 0, 1)[:, None] * [1.5, 0.3, 0.4] * np.sin(T[:, None] * [0.3, 0.8, 0.5])
    attitude = Rotation.from_euler("ZYX", angles)
    gyro = np.vstack([np.zeros(3), (attitude[:-1].inv() * attitude[1:]).as_rotvec() * 100])
    sensors = gyro, attitude.inv().apply([0, 0, 9.81]), attitude.inv().apply([0, 20, -44])
    return attitude, [rng.normal(x, noise) for x, noise in zip(sensors, (0.003, 0.04, 0.5), strict=True)]


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("hung", [1, 3], ids=["the gyro", "all three"])
def test_the_orientations_std_covers_a_hang(hung, causal):
    attitude, sensors = waved()
    for readings in sensors[:hung]:
        readings[HUNG] = readings[HUNG.start]
    found = km.orientation(T, *sensors, causal=causal)
    error = (Rotation.from_quat(np.roll(found.quaternion, -1, axis=1)) * attitude.inv()).as_rotvec()
    assert np.max(abs(error) / found.std) < 4


@pytest.mark.parametrize("causal", [False, True])
def test_the_orientations_std_covers_a_gap_that_was_interpolated(causal):
    attitude, sensors = waved()
    for readings in sensors:
        readings[HUNG] = np.linspace(readings[HUNG.start], readings[HUNG.stop], 300, endpoint=False).round(5)
    found = km.orientation(T, *sensors, causal=causal)
    error = (Rotation.from_quat(np.roll(found.quaternion, -1, axis=1)) * attitude.inv()).as_rotvec()
    assert np.max(abs(error) / found.std) < 4


def test_only_what_hangs_is_left_out_and_the_input_is_kept():
    gyro, accel, mag = waved()[1]
    gyro[HUNG], mag[HUNG] = gyro[HUNG.start], mag[HUNG.start]
    missing = [np.flatnonzero(np.isnan(x[:, 0])).tolist() for x in without_hangs(gyro, accel, mag)]
    assert missing == [list(range(3005, 3300)), [], list(range(3005, 3300))]
    assert not np.isnan(gyro).any()


def slower_than_its_logger(gyro):
    return gyro[::10].repeat(10, axis=0)


def in_a_dead_band(gyro):
    return gyro * (abs(gyro) > 0.02) * (T < 30)[:, None]


def simulated_on_a_turntable(_):
    return np.round(np.sin(np.minimum(T, np.pi / 2))[:, None] * [0, 0, 1], 4)


@pytest.mark.parametrize("steady", [slower_than_its_logger, in_a_dead_band, simulated_on_a_turntable])
def test_a_gyro_that_repeats_for_a_reason_is_kept(steady):
    gyro, accel, _ = waved()[1]
    if steady is in_a_dead_band:  # the body is put down when the gyro goes quiet
        accel[3000:] = np.random.default_rng(0).normal(accel[3000], 0.04, (3000, 3))
    assert not np.isnan(without_hangs(steady(gyro), accel)[0]).any()


def test_the_calm_after_a_motor_stops_is_no_hang():
    gyro, accel, _ = waved()[1]
    gyro[:3000] += np.random.default_rng(1).normal(0, 1, (3000, 3))
    assert not np.isnan(without_hangs(gyro, accel)[0]).any()
