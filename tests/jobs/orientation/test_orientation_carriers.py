"""`km.orientation` on many kinds of body, and where steady readings are not rest."""

import carriers
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import kalmanac as km

both = pytest.mark.parametrize("causal", [True, False])


def scores(log, found, axes=slice(3)):
    """Each row's error in degrees about these axes, and that over its deviation."""
    error = np.linalg.norm(log.errors(found.quaternion)[:, axes], axis=1)
    return error, error / np.degrees(np.linalg.norm(found.std[:, axes], axis=1))


def from_zero_yaw(log):
    return log._replace(truth=Rotation.from_euler("z", -log.truth[0].as_euler("ZYX")[0]) * log.truth)


@pytest.mark.parametrize("kind", carriers.BODIES + carriers.FAULTS)
def test_std_covers_the_error(kind):
    log = carriers.simulate(kind, seed=1, seconds=70)
    is_unseen = kind is carriers.creeping_field  # nothing tells it from a bias until it snaps back
    for causal in [False] if is_unseen else [True, False]:
        _, ratio = scores(log, km.orientation(*log[:4], causal=causal))
        assert np.mean(ratio < 3) > 0.85


@both
def test_a_push_from_the_start_is_doubted_and_then_found_out(causal):
    log = carriers.simulate(carriers.pushed, seconds=45)
    error, ratio = scores(log, km.orientation(*log[:4], causal=causal), slice(2))
    assert error[log.t > 30 * causal].max() < 1 and ratio.max() < 5  # it feels like 9°


@both
@pytest.mark.parametrize("kind", [carriers.take_off, carriers.racing_car, carriers.rocket_sled, carriers.helicopter])
def test_the_tilts_std_is_about_its_error_under_long_hard_pushes(kind, causal):
    ratios = []
    for log in (carriers.simulate(kind, seed, seconds=150) for seed in range(4)):
        found = km.orientation(*log[:3], causal=causal)
        up = Rotation.from_quat(found.quaternion, scalar_first=True).inv().apply([0, 0, 1])
        error = np.linalg.norm(up - log.truth.inv().apply([0, 0, 1]), axis=1)
        ratios.append(error / np.linalg.norm(found.std[:, :2], axis=1))
    assert np.sqrt(np.mean(np.square(ratios))) < 1.6


@both
def test_a_slow_turn_from_the_start_is_shown_by_the_field_or_else_doubted(causal):
    log = carriers.simulate(carriers.turntable)
    assert log.rms(km.orientation(*log[:4], causal=causal).quaternion, after=30) < 4
    error, ratio = scores(from_zero_yaw(log), km.orientation(*log[:3], causal=causal), slice(2, 3))
    assert error[-1] > 80 and ratio[100:].max() < 3


@both
@pytest.mark.parametrize("noise", [1.5e-4, 1e-3])
def test_a_true_rest_holds_its_yaw_without_a_field(causal, noise):
    log = from_zero_yaw(carriers.simulate(lambda x: setattr(x, "gyro_noise", noise)))
    found = km.orientation(*log[:3], causal=causal)
    assert log.rms(found.quaternion) < 1.5 and np.degrees(found.std[-1, 2]) < 10


@pytest.mark.parametrize(("kind", "seconds"), [(carriers.highway, 400), (carriers.train, 90)])
@pytest.mark.parametrize("seed", [1, 3])
def test_a_smooth_ride_teaches_no_false_bias_or_iron(kind, seconds, seed):
    log = carriers.simulate(kind, seed, seconds)
    assert all(log.rms(km.orientation(*log[:4], causal=causal).quaternion) < 6 for causal in (True, False))


@both
def test_an_airliners_gentle_turn_is_not_taken_for_level_flight(causal):
    logs = [carriers.simulate(carriers.airliner, seed) for seed in range(1000, 1006)]
    errors, ratios = np.hstack([scores(log, km.orientation(*log[:4], causal=causal)) for log in logs])
    assert errors.mean() < 9 and np.mean(ratios < 3) > 0.9


@both
def test_a_moment_of_steadiness_between_bends_frees_no_bias(causal):
    def slalom(x):
        x.speed, x.every = 10 + x.beat(3, 0.04), 10
        x.yaw = np.cumsum(x.beat(0.2, 0.03) * (1 - x.ramp(2, 8, 1))) / carriers.RATE

    log = from_zero_yaw(carriers.simulate(slalom))
    found = km.orientation(*log[:3], causal=causal)
    assert found.rest.any() and log.rms(found.quaternion) < 20


@pytest.mark.parametrize("kind", [carriers.five_hertz, carriers.warming, carriers.leaning])
def test_the_tilts_std_is_about_its_error_with_a_poor_sensor(kind):
    logs = [carriers.simulate(kind, seed, seconds=60) for seed in range(3)]
    ratios = [scores(log, km.orientation(*log[:4], causal=True), slice(2))[1] for log in logs]
    assert 0.3 < np.sqrt(np.mean(np.square(ratios))) < 1.3


def test_smoothing_wins_on_all_but_a_constant_offset_of_north():
    for log in (carriers.simulate(carriers.hand, seed, seconds=60) for seed in range(6)):
        causal, offline = (log.errors(km.orientation(*log[:4], causal=c).quaternion) for c in (True, False))
        assert offline.var(axis=0).sum() < causal.var(axis=0).sum()


@pytest.mark.parametrize("kind", [carriers.pushed, carriers.turntable, carriers.highway])
def test_what_belies_a_rest_changes_no_earlier_causal_row(kind):
    log = carriers.simulate(kind, seconds=40)
    for sensors in (3, 4):
        whole = km.orientation(*log[:sensors], causal=True)
        for rows in (100, 170, 420, 1210, 1290, 1690, 1770, 2500):
            part = km.orientation(*log.rows(slice(rows))[:sensors], causal=True)
            np.testing.assert_allclose(part.quaternion, whole.quaternion[:rows], atol=1e-9)
            np.testing.assert_allclose(part.std, whole.std[:rows], atol=1e-9)


@both
@pytest.mark.parametrize("sensors", [2, 3])
@pytest.mark.parametrize("kind", [carriers.roundabout, carriers.train, carriers.desk, carriers.drone])
def test_std_covers_a_step_of_the_gyros_bias(kind, sensors, causal):
    log = carriers.simulate(kind, seed=2, seconds=200)
    log.gyro[log.t > 90] += [0.01, -0.008, 0.006 * (sensors == 3)]
    found = km.orientation(*log[: 1 + sensors], causal=causal)
    up = Rotation.from_quat(found.quaternion, scalar_first=True).inv().apply([0, 0, 1])
    tilt = np.linalg.norm(up - log.truth.inv().apply([0, 0, 1]), axis=1)
    is_covered = tilt < 3 * np.linalg.norm(found.std[:, :2], axis=1) + np.radians(1)
    is_fresh = (log.t > 90) & (log.t < 115) & causal  # at first it is just like a gentle push
    assert is_covered[~is_fresh].mean() > 0.95


@both
def test_a_gyro_that_falls_silent_in_mid_turn_is_no_reading(causal):
    log = carriers.simulate(carriers.hand)
    log.gyro[(log.t > 40) & (log.t < 60)] = 0
    error, ratio = scores(log, km.orientation(*log[:4], causal=causal))
    assert np.mean(ratio < 3) > 0.97 and error[log.t > 75].max() < 5


@both
def test_a_gyro_with_a_dead_band_that_is_put_down_is_at_rest(causal):
    log = carriers.simulate(carriers.hand, seconds=40)
    down = log.t > 20
    log.gyro[down] = 0
    log.accel[down] = log.accel[down][0] + np.random.default_rng(0).normal(0, 0.03, (down.sum(), 3))
    assert km.orientation(*log[:3], causal=causal).rest[log.t > 25].all()
