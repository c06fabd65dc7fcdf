"""`km.orientation` against simulated truth, VQF and public recordings."""

import imu
import numpy as np
import pandas as pd
import pytest
from scipy.io import loadmat
from scipy.spatial.transform import Rotation

import kalmanac as km
from kalmanac.jobs.orientation import learning

both = pytest.mark.parametrize("causal", [True, False])
pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture(scope="module")
def log():
    return imu.simulate(seconds=50)


def peer(log, causal):
    vqf = pytest.importorskip("vqf")
    readings, dt = [np.ascontiguousarray(x) for x in log[1:4]], log.t[1]
    return (vqf.VQF(dt).updateBatch(*readings) if causal else vqf.offlineVQF(*readings, dt))["quat9D"]


@both
def test_it_beats_vqf_over_the_hard_cases_and_is_never_far_behind(causal):
    logs = [imu.simulate(case, seed=100 + seed) for seed, case in enumerate(imu.CASES)]
    ours = np.array([log.rms(km.orientation(*log[:4], causal=causal).quaternion) for log in logs])
    theirs = np.array([log.rms(peer(log, causal)) for log in logs])
    assert ours.mean() < 0.7 * theirs.mean() and np.median(ours / theirs) < 1
    assert (ours < theirs + 0.7).all()


@pytest.mark.parametrize(("causal", "limit"), [(True, 1.2), (False, 1.0)])
def test_broad(recordings, causal, limit):
    errors = []
    for trial in (recordings / "imu").glob("*.mat"):
        m = loadmat(trial, squeeze_me=True)
        t = np.arange(len(m["imu_gyr"])) / m["sampling_rate"]
        found = km.orientation(t, m["imu_gyr"], m["imu_acc"], m["imu_mag"], causal=causal).quaternion
        cosines = abs(np.sum(found * m["opt_quat"], axis=1))[m["movement"].astype(bool)]
        errors.append(np.sqrt(np.nanmean(np.degrees(2 * np.arccos(cosines.clip(0, 1))) ** 2)))
    assert np.mean(errors) < limit


@both
def test_the_uncertainty_is_about_the_size_of_the_error(causal):
    scores, biases = [], []
    for seed, case in enumerate(["plain", "breaks", "no rest", "vibration", "office", "magnet attached"]):
        log = imu.simulate(case, seed=seed + 20)
        found = km.orientation(*log[:4], causal=causal)
        scores.append(log.errors(found.quaternion) / np.degrees(found.std))
        biases.append((found.bias - imu.BIAS) / found.bias_std)
    spread = np.sqrt(np.mean(np.vstack(scores) ** 2, axis=0))
    assert (spread > 0.4).all() and (spread < 1.5).all()
    assert np.mean(abs(np.vstack(biases)) < 3) > 0.95


@pytest.mark.parametrize("case", ["breaks", "magnet attached"])
def test_causal_rows_ignore_everything_later(case):
    log = imu.simulate(case, seconds=60, uneven=True)
    log.gyro[2000:2020] = log.accel[:3] = log.mag[:25] = np.nan
    whole = km.orientation(*log[:4], causal=True)
    for rows in (1, 2, 14, 30, 160, 2010, 2021, 4567):
        part = km.orientation(*log.rows(slice(rows))[:4], causal=True)
        for name, values in vars(part).items():
            np.testing.assert_allclose(values, getattr(whole, name)[:rows], atol=1e-12, err_msg=f"{name}, {rows}")


@both
def test_a_magnet_hardly_tilts_the_estimate(causal):
    log = imu.simulate("magnet attached", seconds=40)
    with_mag, without = km.orientation(*log[:4], causal=causal), km.orientation(*log[:3], causal=causal)
    np.testing.assert_allclose(with_mag.matrix[:, 2], without.matrix[:, 2], atol=np.radians(0.2))
    assert abs(without.euler[0, 2]) < 1e-12
    assert without.std[0, 2] < 1e-3 < without.std[-1, 2]


@both
@pytest.mark.parametrize(("rate", "uneven"), [(10, False), (25, True), (100, True), (1000, False)])
def test_any_sample_rate(causal, rate, uneven):
    log = imu.simulate(rate=rate, seconds=40, uneven=uneven)
    assert log.rms(km.orientation(*log[:4], causal=causal).quaternion) < 1.5


@both
def test_missing_readings(log, causal):
    rng, (t, gyro, accel, mag) = np.random.default_rng(0), (x.copy() for x in log[:4])
    gyro[rng.random(len(t)) < 0.05, 1] = accel[rng.random(len(t)) < 0.2] = np.nan
    mag[np.arange(len(t)) % 20 != 7] = accel[2000:2300] = np.nan
    assert log.rms(km.orientation(t, gyro, accel, mag, causal=causal).quaternion) < 1.8


@both
@pytest.mark.parametrize("dropped", [True, False])
@pytest.mark.parametrize("seconds", [0.1, 0.3, 0.6, 2, 8])
def test_it_owns_up_to_a_gap_and_recovers(causal, dropped, seconds):
    log = imu.simulate()
    gap = (log.t > 30) & (log.t < 30 + seconds)
    log.gyro[gap] = log.accel[gap] = log.mag[gap] = np.nan
    log = log.rows(~gap) if dropped else log
    found = km.orientation(*log[:4], causal=causal)
    errors = log.errors(found.quaternion)
    assert np.sqrt(np.mean(errors[(log.t > 45 + seconds) | ((log.t > 10) & (log.t < 30))] ** 2)) < 1.5
    assert np.mean(abs(errors) < 4 * np.degrees(found.std)) > 0.98


@both
def test_free_fall_follows_the_gyro(causal):
    t = np.arange(101) / 100
    found = km.orientation(t, np.tile([0.7, 0, 0], (101, 1)), np.zeros((101, 3)), causal=causal)
    np.testing.assert_allclose(found.euler, np.outer(t, [0.7, 0, 0]), atol=1e-9)
    assert (found.std[:, :2] > 1).all()


@both
@pytest.mark.parametrize("angles", [(0, 0, 0), (180, 0, 180), (-120, 90, 0), (30, -90, 0), (77, -40, 150)])
def test_a_still_sensor_in_any_pose_gives_that_pose_and_its_bias(causal, angles):
    pose, t = Rotation.from_euler("ZYX", angles, degrees=True), np.arange(3000) / 100
    gyro, accel, mag = (np.tile(x, (3000, 1)) for x in (imu.BIAS, *pose.inv().apply([[0, 0, 9.81], imu.EARTH])))
    accel[0] = mag[0] = 0
    found = km.orientation(t, gyro, accel, mag, causal=causal)
    for estimate in (Rotation.from_matrix(found.matrix[-1]), Rotation.from_euler("ZYX", found.euler[-1, ::-1])):
        assert np.degrees((estimate * pose.inv()).magnitude()) < 0.2
    np.testing.assert_allclose(found.bias[-1], imu.BIAS, atol=2e-5)
    assert found.rest[500:].all()


def test_rows_in_any_order_datetimes_and_any_magnetic_unit(log):
    expected, order = km.orientation(*log[:4]).quaternion, np.random.default_rng(0).permutation(len(log.t))
    t, gyro, accel, mag, _ = log.rows(order)
    found = km.orientation(
        pd.Timestamp("2025-01-01") + pd.to_timedelta(t, "s"), pd.DataFrame(gyro), accel.tolist(), mag * 1e-6
    )
    np.testing.assert_allclose(found.quaternion, expected[order], atol=1e-4)


@both
def test_stretches_join_without_a_seam(log, causal, monkeypatch):
    whole = km.orientation(*log[:4], causal=causal)
    monkeypatch.setattr(learning, "STRETCH", 30)
    joined = km.orientation(*log[:4], causal=causal)
    np.testing.assert_allclose(joined.quaternion, whole.quaternion, atol=1e-7)
    np.testing.assert_allclose(joined.std, whole.std, rtol=1e-5)


@both
@pytest.mark.parametrize("fault", ["missed turn", "clipping", "spikes", "start beside iron", "uncalibrated"])
def test_it_recovers_from_a_fault(causal, fault):
    log = imu.simulate("fast" if fault == "clipping" else "plain", seconds=150)
    if fault == "missed turn":
        log.gyro[4000] += log.truth[4000].inv().apply([0, 0, 70])
    elif fault == "clipping":
        log.gyro[:5000] = log.gyro[:5000].clip(-8.7, 8.7)
    elif fault == "spikes":
        log.accel[4000], log.mag[5000] = 160, 4900
    elif fault == "start beside iron":
        log.mag[:1200] += log.truth[:1200].inv().apply([12, 5, 15])
    else:
        log.mag[:] += [8, -6, 7]
    assert log.rms(km.orientation(*log[:4], causal=causal).quaternion, after=110) < 2


@both
def test_a_hard_push_is_not_taken_for_a_tilt(causal):
    log = imu.simulate(seconds=60)
    log.accel[3000:3300] += log.truth[3000:3300].inv().apply([15, 0, 0])
    assert abs(log.errors(km.orientation(*log[:4], causal=causal).quaternion)[1000:]).max() < 5  # it feels like 57°


def test_a_still_gyro_in_degrees_is_refused(log):
    t, gyro, accel, mag, _ = log.rows(slice(900))
    with pytest.raises(km.DataError, match="stand still"):
        km.orientation(t, np.degrees(gyro), accel, mag)


@both
def test_ragged_logs_give_unit_quaternions(causal):
    rng, whole = np.random.default_rng(1), imu.simulate("taps", seconds=30)
    for _ in range(40):
        rows = np.sort(rng.integers(0, 3000, rng.choice([1, 2, 50, 400, 3000])))  # gaps and repeated times
        t, gyro, accel, mag, _ = whole.rows(rows)
        for values in (gyro[1:], accel, mag):
            values[rng.random(len(values)) < rng.choice([0, 0.5, 1])] = np.nan
        found = km.orientation(t, gyro, accel, mag, causal=causal)
        np.testing.assert_allclose(np.linalg.norm(found.quaternion, axis=1), 1)
        assert all(np.isfinite(values).all() for values in vars(found).values())


def test_an_hour_stays_accurate():
    log = imu.simulate(rate=25, seconds=3600)
    assert log.rms(km.orientation(*log[:4], causal=True).quaternion, after=3000) < 1.5


@pytest.mark.parametrize("case", ["slow", "plain", "fast", "vibration", "car", "magnet attached"])
@pytest.mark.parametrize(
    ("gyro", "accel", "remedy"),
    [(57.3, 1, "0.01745"), (1 / 57.3, 1, "57.29"), (1, 1 / 9.81, "9.80"), (1, 9.81, "0.10")],
)
def test_wrong_units_are_refused(case, gyro, accel, remedy):
    log = imu.simulate(case, seconds=40)
    with pytest.raises(km.DataError, match=f"multiply it by {remedy}"):
        km.orientation(log.t, log.gyro * gyro, log.accel * accel, log.mag)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda log: {"t": log.t * 1000}, "steps of 10 s"),
        (lambda log: {"t": log.t * 0}, "same time"),
        (lambda log: {"t": []}, "at least one"),
        (lambda log: {"t": np.where(log.t == 1, np.nan, log.t)}, "row 100"),
        (lambda log: {"gyro": log.gyro.T}, r"gyro .* \(5000, 3\)"),
        (lambda log: {"gyro": log.gyro * np.nan}, "needs a gyro"),
        (lambda log: {"gyro": log.gyro / 57.3, "mag": None}, "57 times less"),
        (lambda log: {"accel": log.accel * 0.01}, "include gravity"),
        (lambda log: {"mag": np.where(log.t[:, None] == 2, np.inf, log.mag)}, "mag is inf at row 200"),
    ],
)
def test_bad_input(log, change, message):
    with pytest.raises(km.DataError, match=message):
        km.orientation(**dict(zip(log._fields, log[:4], strict=False)) | change(log))
