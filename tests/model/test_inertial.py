"""`Inertial`, the Earth and Euler angles, against SciPy and closed forms."""

import shutil

import numpy as np
import pymap3d
import pytest
from export.test_export import replay
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp
from scipy.linalg import expm
from scipy.spatial.transform import Rotation as SciPy

import kalmanac as km
from kalmanac.model.earth import Earth

SPIN, UP = 7.292115e-5, np.array([0.0, 0.0, 1.0])


def somigliana(lat):
    square = np.sin(np.radians(lat)) ** 2
    return 9.7803253359 * (1 + 0.00193185265241 * square) / np.sqrt(1 - 0.00669437999013 * square)


def carried(motion, start, seconds, steps, gyro, accel):
    """The belief after dead reckoning from an exact start."""
    model = km.Model(km.Gaussian(start, std=0), motion, km.Position(std=1))
    inputs = {"gyro": np.tile(gyro, (steps + 1, 1)), "accel": np.tile(accel, (steps + 1, 1))}
    t, silence = np.linspace(0, seconds, steps + 1), np.full((steps + 1, 3), np.nan)
    return km.filter(model, silence, t, inputs=inputs, method=km.Extended(iterations=1))


def test_euler_angles_are_scipys():
    for angles in np.random.default_rng(0).uniform(-1, 1, (30, 3)) * [np.pi, np.pi / 2, np.pi]:
        rotation = km.Rotation.from_euler(*angles)
        assert_allclose(rotation.as_matrix(), SciPy.from_euler("xyz", angles).as_matrix(), atol=1e-14)
        assert_allclose(rotation.as_euler(), angles, atol=1e-12)
        assert_allclose(km.Rotation(-rotation.quaternion).as_euler(), angles, atol=1e-12)


@pytest.mark.parametrize("pitch", [np.pi / 2, -np.pi / 2, np.pi / 2 - 1e-9])
def test_euler_angles_give_the_same_rotation_at_gimbal_lock(pitch):
    rotation = km.Rotation.from_euler(0.3, pitch, -2.0)
    assert_allclose(km.Rotation.from_euler(*rotation.as_euler()).as_matrix(), rotation.as_matrix(), atol=1e-12)


@pytest.mark.parametrize("lat", [-90, -33, 0, 45, 70, 90])
def test_gravity_is_somiglianas_here_and_far_away(lat):
    earth = Earth.at(lat, 0.0)
    assert_allclose(earth.gravity(np.zeros(3)), -somigliana(lat) * UP, atol=1e-6)
    there, above = (np.array(pymap3d.geodetic2enu(20, 100, height, lat, 0, 0)) for height in (0, 1000))
    assert_allclose(earth.gravity(there), -somigliana(20) * (above - there) / 1000, atol=1e-6)
    assert np.linalg.norm(earth.gravity(above)) - somigliana(20) == pytest.approx(-3.087e-3, rel=2e-3)


def test_a_body_at_rest_on_the_turning_earth_stays_put():
    motion, attitude = km.Inertial(gyro_noise=0, accel_noise=0, origin=(50, 8, 0)), km.Rotation.from_euler(0.4, -1, 2)
    spin = SPIN * np.array([0, np.cos(np.radians(50)), np.sin(np.radians(50))])
    gyro, accel = attitude.inv() @ spin, attitude.inv() @ (somigliana(50) * UP)
    path = carried(motion, motion.State(attitude=attitude), 300, 3000, gyro, accel)
    assert abs(path["position"].mean).max() < 0.05
    assert_allclose(path["attitude"].mean[-1], attitude.quaternion, atol=1e-10)


def test_a_tumbling_flight_is_that_of_the_differential_equation():
    motion, earth = km.Inertial(gyro_noise=0, accel_noise=0, origin=(50, 8, 0)), Earth.at(50, 0)
    gyro, accel, velocity = np.array([0.1, -0.2, 0.3]), np.array([1.0, 2, 9]), np.array([200.0, 100, 0])

    def rates(t, x):
        attitude = SciPy.from_rotvec(-earth.spin * t) * SciPy.from_rotvec(gyro * t)
        return np.r_[x[3:], attitude.apply(accel) + earth.gravity(x[:3]) - 2 * np.cross(earth.spin, x[3:])]

    exact = solve_ivp(rates, (0, 20), np.r_[0, 0, 0, velocity], "DOP853", rtol=1e-11, atol=1e-11).y[:, -1]
    path = carried(motion, motion.State(velocity=velocity), 20, 4000, gyro, accel)
    assert_allclose(path.mean[-1, :6], exact, atol=2e-3)


def exact_noise(dt, force, densities):
    """By Van Loan's method, for a body that does not turn."""
    drift, eye = np.zeros((15, 15)), np.eye(3)
    drift[0:3, 3:6], drift[3:6, 6:9], drift[3:6, 9:12], drift[6:9, 12:15] = eye, np.cross(force, eye), -eye, -eye
    noise = np.diag(np.repeat([0, *densities], 3) ** 2.0)
    both = expm(np.block([[-drift, noise], [0 * drift, drift.T]]) * dt)
    return both[15:, 15:].T @ both[:15, 15:]


def test_the_accelerometers_noise_is_exact_for_any_step():
    motion = km.Inertial(gyro_noise=0, accel_noise=0.1)
    moved = motion(motion.State(), dt=3.0, gyro=np.zeros(3), accel=9.80665 * UP)
    assert_allclose(moved.cov, exact_noise(3.0, 9.80665 * UP, [0.1, 0, 0, 0]), atol=1e-12)


def test_all_the_noise_is_that_of_exact_discretisation_at_an_imus_rate():
    motion = km.Inertial(gyro_noise=0.01, accel_noise=0.1, accel_walk=0.02, gyro_walk=0.003)
    cov = carried(motion, motion.State(), 10, 1000, np.zeros(3), 9.80665 * UP).cov[-1]
    exact = exact_noise(10, 9.80665 * UP, [0.1, 0.01, 0.02, 0.003])
    scale = np.sqrt(np.outer(exact.diagonal(), exact.diagonal()))
    assert_allclose(cov / scale, exact / scale, atol=0.005)


@pytest.mark.parametrize(
    "bad", [{"gyro_noise": -1}, {"accel_walk": np.nan}, {"origin": (100, 0, 0)}, {"origin": (1, 2)}]
)
def test_bad_settings_are_named(bad):
    with pytest.raises(km.ModelError, match=next(iter(bad))):
        km.Inertial(**{"gyro_noise": 1, "accel_noise": 1} | bad)


@pytest.mark.skipif(not shutil.which("cc"), reason="there is no C compiler")
def test_exported_c_equals_live(tmp_path):
    motion = km.Inertial(gyro_noise=3e-4, accel_noise=5e-3, gyro_walk=1e-6, accel_walk=1e-4, origin=(48, 11, 500))
    prior = km.Gaussian(motion.State(velocity=[10.0, 0, 0]), std=np.repeat([2, 0.5, 0.02, 0.05, 1e-3], 3))
    fixes = np.random.default_rng(0).normal(np.outer(np.arange(1, 21), [1, 0, 0]))
    inputs = {"gyro": [0.01, -0.02, 0.2], "accel": [0.1, 2.0, 9.8]}
    model = km.Model(prior, motion, km.Position(std=1.5))
    found, expected = replay(model, tmp_path, [(0.1, None, fix) for fix in fixes], inputs)
    assert_allclose(found, expected, rtol=1e-8, atol=1e-11)
