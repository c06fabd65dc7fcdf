"""`km.orientation` on vehicles and on faulty sensors, simulated and recorded, and its choice of world frames."""

import imu
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import kalmanac as km

both = pytest.mark.parametrize("causal", [True, False])
pytestmark = pytest.mark.filterwarnings("error")


def vehicle(speed, turn, banks, seed=0):
    """Two minutes at 25 Hz of a body that follows its nose, given its speed and rate of turn as functions of time."""
    rng, t = np.random.default_rng(seed), np.arange(3000) / 25
    course, bank = np.cumsum(turn(t)) / 25, -np.arctan(speed(t) * turn(t) / 9.81) * banks
    truth = Rotation.from_euler("ZYX", np.column_stack([course, 0 * t, bank]))
    velocity = speed(t)[:, None] * truth.apply([1, 0, 0])
    gyro = np.vstack([np.zeros(3), (truth[:-1].inv() * truth[1:]).as_rotvec() * 25]) + rng.normal(0, 0.002, 3)
    accel, mag = (truth.inv().apply(x) for x in (np.gradient(velocity, t, axis=0) + np.array([0, 0, 9.81]), imu.EARTH))
    noisy = (x + rng.normal(0, std, x.shape) for x, std in ((gyro, 0.002), (accel, 0.05), (mag, 0.3)))
    return imu.Log(t, *noisy, truth)


def rise(t, start, seconds=4):
    return (1 - np.cos(np.pi * np.clip((t - start) / seconds, 0, 1))) / 2


def is_honest(log, found):
    return np.mean(abs(log.errors(found.quaternion)) < 3 * np.degrees(found.std)) > 0.9


@both
@pytest.mark.parametrize("has_mag", [True, False])
def test_a_banked_turn_is_not_taken_for_level_flight(causal, has_mag):
    log = vehicle(lambda t: 40 + 0 * t, lambda t: 0.14 * (rise(t, 20) - rise(t, 100)), banks=True)  # 30° of bank
    found = km.orientation(*log[: 3 + has_mag], causal=causal)
    assert abs(log.errors(found.quaternion)[log.t > 5, :2]).max() < 3
    assert is_honest(log, found)


@both
@pytest.mark.parametrize("seed", range(3))
def test_a_car_that_is_never_at_rest_keeps_its_yaw_without_a_magnetometer(causal, seed):
    log = vehicle(lambda t: 12 + 4 * np.sin(t / 5), lambda t: 0.15 * np.sin(t / 4), banks=False, seed=seed)
    found = km.orientation(*log[:3], causal=causal)
    yaw = abs(log.errors(found.quaternion)[:, 2])
    assert yaw.max() < 30
    assert np.mean(yaw <= 3 * np.degrees(found.std[:, 2]) + 0.1) > 0.95


@both
def test_a_gyro_that_was_never_calibrated(causal):
    log = imu.simulate("no rest")
    log.gyro[:] = log.gyro * [1.02, 0.985, 1.025] + [0.1, -0.03, 0.06]
    found = km.orientation(*log[:4], causal=causal)
    assert log.rms(found.quaternion, after=30) < 2 and is_honest(log, found)


@both
def test_a_clipped_gyro_whose_readings_are_never_quite_equal(causal):
    log = imu.simulate("fast")
    log.gyro[:] = log.gyro.clip(-7, 7) + np.random.default_rng(0).normal(0, 0.002, log.gyro.shape)
    found = km.orientation(*log[:4], causal=causal)
    peer = pytest.importorskip("vqf").offlineVQF(*map(np.ascontiguousarray, log[1:4]), log.t[1])["quat9D"]
    assert log.rms(found.quaternion) < log.rms(peer) / 2 and is_honest(log, found)


@both
def test_a_magnetometer_with_a_large_offset_and_a_lag(causal):
    log = imu.simulate()
    log.mag[:] = np.vstack([log.mag[:3], log.mag[:-3]]) + np.array([30, -20, 25])
    assert log.rms(km.orientation(*log[:4], causal=causal).quaternion, after=60) < 3


@both
@pytest.mark.parametrize("fault", ["beside iron", "uncalibrated", "pushed while still", "pushed while moving"])
def test_it_owns_up_to_a_bad_start(causal, fault):
    log = imu.simulate("no rest" if fault == "pushed while moving" else "plain", seconds=40, seed=7)
    if fault == "beside iron":
        log.mag[:1200] += log.truth[:1200].inv().apply([9, 5, 15])
    elif fault == "uncalibrated":
        log.mag[:] += [8, -6, 7]
    else:
        log.accel[:400] += log.truth[:400].inv().apply([0, 5, 0])
    assert is_honest(log, km.orientation(*log[:4], causal=causal))


@both
def test_a_field_that_turns_against_the_gyro_leaves_north_in_doubt(causal):
    log = imu.simulate()
    clean = km.orientation(*log[:4], causal=causal)
    turned = Rotation.from_euler("z", 30, degrees=True).apply(imu.EARTH) - imu.EARTH
    log.mag[:6000] += log.truth[:6000].inv().apply(turned)
    found = km.orientation(*log[:4], causal=causal)
    known = log.t > 65 * causal
    assert (abs(log.errors(found.quaternion)) < 3 * np.degrees(found.std))[known, 2].mean() > 0.95
    assert np.degrees(np.median(clean.std[:, 2])) < 1.2


def test_smoothing_beats_the_causal_run():
    logs = [imu.simulate(case, seed=40 + seed) for seed, case in enumerate(imu.CASES)]
    causal, offline = np.array([[x.rms(km.orientation(*x[:4], causal=c).quaternion) for x in logs] for c in (1, 0)])
    assert offline.mean() < 0.9 * causal.mean() and (offline < causal + 0.4).all()


@both
def test_north_east_down_gives_a_compass_heading_from_true_north(causal):
    pose = Rotation.from_euler("ZYX", [70, 10, -20], degrees=True)  # of a forward-right-down sensor
    field = Rotation.from_euler("z", 12, degrees=True).apply([18, 0, 44])
    t, readings = np.arange(300) / 100, [np.zeros(3), *pose.inv().apply([[0, 0, -9.81], field])]
    gyro, accel, mag = (np.tile(x, (300, 1)) for x in readings)
    ned, enu = (km.orientation(t, gyro, accel, mag, causal=causal, frame=f, declination=12) for f in ("ned", "enu"))
    np.testing.assert_allclose(np.degrees(ned.euler[-1]), [-20, 10, 70], atol=1e-6)
    np.testing.assert_allclose(enu.matrix, ned.matrix[:, [1, 0, 2]] * [[1], [1], [-1]], atol=1e-9)
    blind = km.orientation(t, gyro, accel, causal=causal, frame="ned")
    np.testing.assert_allclose(np.degrees(blind.euler[-1]), [-20, 10, 0], atol=1e-6)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"frame": "nwu"}, "enu"), ({"declination": np.nan}, "degrees"), ({"declination": 3}, "needs a magnetometer")],
)
def test_a_bad_frame_or_declination(options, message):
    with pytest.raises(km.DataError, match=message):
        km.orientation([0], [[0, 0, 0]], [[0, 0, 9.81]], **options)


@pytest.mark.parametrize(("kind", "limits"), [("clipped", (8, 4)), ("nexus5", (4.2, 2.8)), ("iphone5", (22, 17))])
def test_recordings_of_other_devices(recordings, kind, limits):
    errors = []
    for path in (recordings / "field/imu" / kind).glob("*.npz"):
        t, *readings, truth, scored = map(np.load(path).get, ["t", "gyro", "accel", "mag", "quat", "scored"])
        found = [km.orientation(t, *readings, causal=causal).quaternion for causal in (True, False)]
        angles = 2 * np.arccos(abs(np.sum(found * truth[None], axis=2)[:, scored]).clip(0, 1))
        errors.append(np.degrees(np.sqrt(np.mean(angles**2, axis=1))))
    causal, offline = np.mean(errors, axis=0)
    assert offline < causal < limits[0] and offline < limits[1]


@both
def test_a_garbled_reading_of_the_gyro_is_owned_up_to(causal):
    log = imu.simulate()
    log.gyro[len(log.t) // 2, 0] = 34.9
    assert is_honest(log, km.orientation(*log[:4], causal=causal))


@both
def test_a_bias_that_steps_is_learnt_again(causal):
    log = imu.simulate("no rest", seconds=240, seed=3)
    log.gyro[log.t > 100] += [0.0, 0.025, -0.015]
    found = km.orientation(*log[:4], causal=causal)
    assert log.rms(found.quaternion, after=180 if causal else 0) < (6 if causal else 2)
