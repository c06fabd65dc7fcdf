"""Workloads of sensor fusion: sigma points, and inertial navigation with a rotation in the state."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

import kalmanac as km

from .gaussian import STEP, circle, echo, jax_means, means
from .harness import Race, workload


@workload("unscented", "Cubature filter, turning target and radar, 25,000 rows", "kalman-py", "jax")
def unscented(rng: Generator) -> Race:
    import jax.numpy as jnp
    from kalman_py import UnscentedKalmanFilter

    start, spread = np.array([2000.0, 0, 12, 1, 0.25]), np.diag([1, 1, 0.25, 1e-3, 1e-4])
    wander, error = np.array([0.05, 0.05, 0.01, 0.002, 2e-4]), np.array([1, 0.001, 0.3])
    motion, radar = lambda s: km.Gaussian(circle(np, s), std=wander), lambda s: km.Gaussian(echo(np, s), std=error)
    model = km.Model(km.Gaussian(start, cov=spread), motion, radar)
    y = km.simulate(model, np.arange(25_001), rng=rng)[1]
    y[0] = np.nan  # the peer predicts before its first reading

    functions, noises = (lambda s, dt: circle(jnp, s, dt), lambda s: echo(jnp, s)), map(np.diag, (wander**2, error**2))
    peer = UnscentedKalmanFilter(*functions, *noises, start, spread, alpha=1.0, beta=0.0, kappa=0.0)
    on_device = jnp.array(y[1:])
    return Race(
        lambda: means(km.filter(model, y, method=km.Unscented()))[1:],
        lambda: jax_means(peer.filter(on_device, STEP, backend="jax")),
        tolerance=1e-2,  # the sigma points come from different square roots of the covariance
    )


GRAVITY, ZERO, EYE, FIX = np.array([0, 0, -9.81]), np.zeros(3), np.eye(3), 1.5
PRIOR, DRIFT = np.repeat([2, 0.5, 0.02, 0.05, 1e-3], 3), np.repeat([0, 5e-3, 3e-4, 1e-4, 1e-6], 3)


class Vehicle(NamedTuple):
    position: Any
    velocity: Any
    attitude: km.Rotation
    accel_bias: Any
    gyro_bias: Any


def strapdown(v: Vehicle, dt: float, accel: np.ndarray, gyro: np.ndarray) -> km.Gaussian:
    push, turn = v.attitude @ (accel - v.accel_bias) + GRAVITY, km.Rotation.from_rotvec((gyro - v.gyro_bias) * dt)
    moved = v.position + (v.velocity + push * dt / 2) * dt, v.velocity + push * dt, v.attitude @ turn
    return km.Gaussian(Vehicle(*moved, v.accel_bias, v.gyro_bias), std=np.sqrt(dt) * DRIFT)


def skew(v: np.ndarray) -> np.ndarray:
    x, y, z = v.tolist()
    return np.array([[0, -z, y], [z, 0, -x], [-y, x, 0]])


def rodrigues(v: np.ndarray) -> np.ndarray:
    angle, K = math.hypot(*v) or 1e-300, skew(v)
    return EYE + math.sin(angle) / angle * K + 2 * (math.sin(angle / 2) / angle) ** 2 * K @ K


def navigate_on_filterpy(fixes: np.ndarray, dt: float, accel: np.ndarray, gyro: np.ndarray) -> np.ndarray:
    """The same error-state filter, with its Jacobian written out. Returns the positions."""
    from filterpy.kalman import KalmanFilter

    errors = KalmanFilter(dim_x=15, dim_z=3)
    errors.P, errors.Q, errors.H, errors.R = np.diag(PRIOR**2), np.diag(dt * DRIFT**2), np.eye(3, 15), FIX**2 * EYE
    F, attitude, (position, velocity, accel_bias, gyro_bias) = errors.F, EYE, np.zeros((4, 3))
    F[:3, 3:6] = dt * EYE
    positions, covariances = np.empty((len(fixes), 3)), np.empty((len(fixes), 15, 15))
    for k, fix in enumerate(fixes):
        if k:
            force, angle = accel[k - 1] - accel_bias, (gyro[k - 1] - gyro_bias) * dt
            push, turn = attitude @ force + GRAVITY, rodrigues(angle)
            F[3:6, 6:9], F[3:6, 9:12] = -dt * attitude @ skew(force), -dt * attitude
            F[:3, 6:12], F[6:9, 6:9], F[6:9, 12:] = dt / 2 * F[3:6, 6:12], turn.T, -dt / 2 * (EYE + turn.T)
            position, velocity = position + (velocity + push * dt / 2) * dt, velocity + push * dt
            attitude = attitude @ turn
            errors.predict()
        if not math.isnan(fix[0]):
            errors.update(fix - position)
            step = errors.x.reshape(5, 3)
            position, velocity, attitude = position + step[0], velocity + step[1], attitude @ rodrigues(step[2])
            accel_bias, gyro_bias, errors.x = accel_bias + step[3], gyro_bias + step[4], np.zeros((15, 1))
        positions[k], covariances[k] = position, errors.P
    return positions


@workload("inertial", "GPS at 10 Hz and an IMU at 100 Hz, 15 error states, 20,000 rows", "filterpy")
def inertial(rng: Generator) -> Race:
    prior = km.Gaussian(Vehicle(ZERO, ZERO, km.Rotation(), ZERO, ZERO), std=PRIOR)
    model, t = km.Model(prior, strapdown, km.Position(std=FIX)), 0.01 * np.arange(20_000)
    sway = np.sin(np.outer(t, [0.3, 0.5, 0.2]))
    imu = {"accel": sway - GRAVITY, "gyro": sway * [0.02, 0.02, 0.25]}
    fixes = km.simulate(model, t, inputs=imu, rng=rng)[1]
    fixes[np.arange(len(t)) % 10 != 0] = np.nan
    ours = lambda: means(km.filter(model, fixes, t, inputs=imu))[:, :3]
    return Race(ours, lambda: navigate_on_filterpy(fixes, 0.01, **imu), tolerance=1e-3)
