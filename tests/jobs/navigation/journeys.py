"""Simulated journeys on the turning Earth. The IMU comes from differences of the path, and not from the package."""

from dataclasses import dataclass, field

import numpy as np
import pymap3d
from scipy.spatial.transform import Rotation

from kalmanac.jobs.navigation.fixes import Fixes
from kalmanac.jobs.navigation.imu import Imu
from kalmanac.jobs.navigation.journey import Wheel
from kalmanac.jobs.navigation.rig import Calibration
from kalmanac.jobs.navigation.trajectory import trajectory

RADIUS, SQUARED_ECCENTRICITY, SPIN = 6378137.0, 6.69437999014e-3, np.array([0, 0, 7.292115e-5])


def ramp(t, start, length=5.0):
    """Smoothly from 0 to 1."""
    x = np.clip((t - start) / length, 0, 1)
    return x**3 * (10 - 15 * x + 6 * x * x)


def town(t):
    """Speed and turn rate."""
    return 11 + 4 * np.sin(t / 7) + 2 * np.sin(t / 3.1), 0.12 * np.sin(t / 5) * np.sin(t / 13 + 1)


def _on_earth(origin, east, north, height):
    """The plane is wrapped round the Earth from its origin. Also the vertical there."""
    axes = np.array([pymap3d.enu2uvw(*each, *origin) for each in np.eye(3)])
    angle = np.hypot(east, north) / RADIUS
    up = np.column_stack([*np.array([east, north]) * np.sinc(angle / np.pi) / RADIUS, np.cos(angle)]) @ axes
    normal = RADIUS / np.sqrt(1 - SQUARED_ECCENTRICITY * up[:, 2:] ** 2)
    return up * normal * [1, 1, 1 - SQUARED_ECCENTRICITY] + up * np.reshape(height, (-1, 1)), up


def _gravity(up, height):
    """Somigliana's formula, less the free-air change."""
    square = up[:, 2] ** 2
    surface = 9.7803253359 * (1 + 0.00193185265241 * square) / np.sqrt(1 - SQUARED_ECCENTRICITY * square)
    return (
        -up * (surface * (1 - 2 * (1.0068 - 0.0067 * square) * height / RADIUS + 3 * (height / RADIUS) ** 2))[:, None]
    )


@dataclass
class Simulated:
    """`crab` is the angle from the course to where the vehicle points, and `sway` its roll and pitch."""

    t: np.ndarray
    speed: np.ndarray
    turn: np.ndarray
    height: np.ndarray | float = 100.0
    crab: np.ndarray | float = 0.0
    sway: tuple = (0.0, 0.0)
    origin: tuple = (48.0, 11.0)
    heading: float = 2.0  # from east, anticlockwise
    mounting: Rotation = field(default_factory=lambda: Rotation.from_euler("xyz", [2.0, -0.7, 1.0]))
    lever_arm: tuple = (0.4, -0.3, 0.5)
    seat: tuple = (0.0, 0.0, 0.0)  # of the IMU, forward, left and up from the point that follows the path
    gyro_bias: float = 0.005
    fix_error: float = 0.05
    clock_offset: float = 0.0
    outages: tuple = ()
    has_wheel: bool = False
    seed: int = 0

    def __post_init__(self):
        t, dt, rng = self.t, self.t[1] - self.t[0], np.random.default_rng(self.seed)
        height, course = self.height + 0 * t, self.heading + np.cumsum(self.turn) * dt
        ahead = np.array([np.cos(course), np.sin(course)])
        plane = np.cumsum(self.speed * ahead, axis=1) * dt - self.speed * ahead * dt / 2
        place, up = _on_earth(self.origin, *plane, height)
        left = np.cross(up, _on_earth(self.origin, *plane + ahead, height)[0] - place)
        left /= np.linalg.norm(left, axis=1, keepdims=True)
        level = Rotation.from_matrix(np.stack([np.cross(left, up), left, up], axis=2))
        angles = np.column_stack(np.broadcast_arrays(*self.sway, self.crab + 0 * t))
        self.attitude = attitude = level * Rotation.from_euler("xyz", angles) * self.mounting
        place = place + (attitude * self.mounting.inv()).apply(self.seat)
        self.velocity = velocity = np.gradient(place, dt, axis=0, edge_order=2)
        force = np.gradient(velocity, dt, axis=0, edge_order=2) + 2 * np.cross(SPIN, velocity) - _gravity(up, height)
        rate = (attitude[:-2].inv() * attitude[2:]).as_rotvec() / (2 * dt)
        gyro = np.vstack([rate[:1], rate, rate[-1:]]) + attitude.inv().apply(SPIN)

        def error(bias, walk, density):
            steps, noise = rng.normal(size=(2, len(t), 3))
            return bias * rng.normal(size=3) + walk * dt**0.5 * steps.cumsum(axis=0) + density / dt**0.5 * noise

        gyro, accel = gyro + error(self.gyro_bias, 1e-5, 2e-4), attitude.inv().apply(force) + error(0.08, 3e-4, 4e-3)
        self.imu = Imu(t - self.clock_offset, gyro, accel)
        self.antenna, self.up = place + attitude.apply(self.lever_arm), up
        rows = np.arange(3, len(t), round(1 / dt))
        for start, end in self.outages:
            rows = rows[(t[rows] < start) | (t[rows] > end)]
        noise = 0.5 * self.fix_error * rng.normal(size=(len(rows), 3)) + self.fix_error * rng.normal(size=3)
        unknown = np.full((len(rows), 3), np.nan)
        places = pymap3d.ecef2geodetic(*(self.antenna[rows] + noise).T)
        self.fixes = Fixes(t[rows], *places, np.full(noise.shape, self.fix_error), unknown, unknown[:, 0])
        self.wheel = Wheel(t, 1.02 * self.speed + 0.03 * rng.normal(size=len(t)))

    def navigate(self, causal=False, wheel=None, **known):
        wheel = wheel or (self.wheel if self.has_wheel else None)
        return Scored(self, trajectory(self.imu, self.fixes, wheel, Calibration(**known), causal))


class Scored:
    """Errors at about five rows a second of those that are filled: in metres and degrees, and in deviations."""

    def __init__(self, truth, navigation):
        self.navigation, self.found = navigation, navigation.found
        rows = np.flatnonzero(~np.isnan(navigation.columns["lat"]) & (navigation.t > truth.t[0]))
        rows = rows[navigation.t[rows] < truth.t[-1]][:: max(round(0.2 / (truth.t[1] - truth.t[0])), 1)]
        self.t, columns = navigation.t[rows], {name: x[rows] for name, x in navigation.columns.items()}
        lat, lon = columns["lat"], columns["lon"]
        true = [np.interp(self.t, truth.t, each) for each in truth.antenna.T]
        east, north, self.height_error = pymap3d.ecef2enu(*true, lat, lon, columns["height"])
        self.error, self.std = np.hypot(east, north), columns["position_std"]
        self.deviations = self.error / self.std / np.sqrt(2)
        self.height_deviations = abs(self.height_error) / columns["height_std"]
        level = np.stack([np.column_stack(pymap3d.enu2uvw(*each, lat, lon)) for each in np.eye(3)], axis=2)
        found = Rotation.from_quat(np.column_stack([columns[name] for name in ("qx", "qy", "qz", "qw")]))
        true = truth.attitude[np.searchsorted(truth.t, self.t - (truth.t[1] - truth.t[0]) / 2)]
        self.yaw_error = abs((found * true.inv() * Rotation.from_matrix(level)).as_rotvec(degrees=True)[:, 2])
        self.yaw_deviations, self.columns = self.yaw_error / columns["yaw_std"], columns

    def is_honest(self):
        return np.quantile(self.deviations, 0.99) < 4 and np.quantile(self.yaw_deviations, 0.99) < 4.5
