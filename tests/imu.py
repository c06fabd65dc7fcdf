"""A simulated IMU with the faults of a real one, and the situations that orientation filters find hard."""

from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

EARTH = np.array([0, 18.0, -44.0])  # µT
BIAS = np.array([0.008, -0.005, 0.006])


class Log(NamedTuple):
    t: np.ndarray
    gyro: np.ndarray
    accel: np.ndarray
    mag: np.ndarray
    truth: Rotation

    def rows(self, rows):
        return Log(*(x[rows] for x in self))

    def errors(self, quaternion):
        """Degrees about east, north and up."""
        return np.degrees((Rotation.from_quat(quaternion, scalar_first=True) * self.truth.inv()).as_rotvec())

    def rms(self, quaternion, after=10):
        return np.sqrt(np.mean(np.sum(self.errors(quaternion)[self.t >= after] ** 2, axis=1)))


def simulate(case="plain", rate=100, seconds=90, seed=0, uneven=False):
    """Ten seconds of rest, then movement by hand, changed as the case says."""
    rng = np.random.default_rng(seed)
    t = (np.arange(seconds * rate) + uneven * rng.uniform(0, 0.9, seconds * rate)) / rate
    dt, start = np.gradient(t)[:, None], -10 if case in ("no rest", "large bias") else 10

    def ramp(on, off=np.inf, rise=2):
        x = np.clip((t - on) / rise, 0, 1) * np.clip((off - t) / rise, 0, 1)
        return (x**3 * (10 - 15 * x + 6 * x**2))[:, None]

    def waves(size, low, high):
        frequency, phase = rng.uniform(low, high, (2, 6, 3))[0], rng.uniform(0, 7, (6, 3))
        return size * np.sin(2 * np.pi * frequency * t[:, None, None] + phase).sum(axis=1) / np.sqrt(3)

    def slope(x):
        return np.gradient(x, t, axis=0)

    pace = {"fast": 4, "slow": 0.2}.get(case, 1)
    moving = ramp(start, 35) + ramp(50) if case == "breaks" else ramp(start)
    angles = moving * waves(0.8, 0.03 * pace, 0.4 * pace) + rng.uniform(-1, 1, 3) * [3, 0.5, 0.5]
    place = moving * (waves(0.12, 0.1 * pace, 0.5 * pace) + waves(0.15, 0.01, 0.1))
    velocity = slope(place)
    if case in ("walk", "car"):
        course = (
            np.pi / 2 * sum(ramp(on, rise=2 if case == "walk" else 6) * (-1) ** (on // 30) for on in (25, 40, 55, 75))
        )
        speed = 1.4 * ramp(start) if case == "walk" else 10 * (ramp(start, 70, 8) + ramp(74, rise=8))
        velocity = speed * np.hstack([np.cos(course), np.sin(course), 0 * course]) + moving * waves(0.1, 1.5, 2.2)
        angles = course * [1, 0, 0] + moving * waves(0.05 if case == "walk" else 0.01, 0.3, 2)
    truth = Rotation.from_euler("ZYX", angles)
    turns = (truth[:-1].inv() * truth[1:]).as_rotvec() / np.diff(t)[:, None]
    gyro, force = np.vstack([turns[:1], turns]), slope(velocity) + np.array([0, 0, 9.81])
    field = EARTH + np.sin(place @ rng.normal(0, 2, (3, 3)) + rng.uniform(0, 7, 3)) * 0.5

    if case == "throws":  # up, half a second of free fall, and a catch
        phase = t % 10
        force[:, 2] += (
            (t > 20)
            * 9.81
            * (2.5 * (phase < 0.1) - ((phase >= 0.1) & (phase < 0.6)) + 2.5 * ((phase >= 0.6) & (phase < 0.7)))
        )
    if case == "magnet nearby":
        away = place - place[len(t) // 2] - [0.1, 0.1, 0.1]
        distance, moment = np.maximum(np.linalg.norm(away, axis=1, keepdims=True), 0.08), np.array([0.1, -0.1, 0.05])
        field += ramp(15) * (3 * away * (away @ moment)[:, None] / distance**2 - moment) / distance**3
    if case == "office":
        field += ramp(20, 70) * waves(4, 0.05, 0.4)
    accel, mag = truth.inv().apply(force), truth.inv().apply(field)
    if case == "magnet attached":
        mag += ramp(20, 70) * [25, -15, 10]
    if case == "taps":  # a ringing that is sampled too slowly to sum to zero
        for row in rng.integers(12 * rate, len(t) - 4, 60):
            ring = np.array([[1], [-0.8], [0.3], [-0.3]]) + rng.normal(0, 0.1, (4, 1))
            accel[row : row + 4] += ring * rng.normal(0, 30, 3)
            gyro[row : row + 4] += (ring - ring.mean()) * rng.normal(0, 1, 3)
    if case == "vibration":
        accel, gyro = accel + waves(4, 0.2 * rate, 0.45 * rate), gyro + waves(0.05, 0.2 * rate, 0.45 * rate)

    def noise(density):
        return rng.normal(0, density, gyro.shape) / np.sqrt(dt)

    bias = BIAS * (4 if case == "large bias" else 1) + np.cumsum(noise(3e-5) * dt, axis=0)
    gyro = gyro + gyro @ rng.normal(0, 0.002, (3, 3)) + bias + noise(1.5e-4)
    return Log(t, gyro, accel + rng.normal(0, 0.02, 3) + noise(0.003), mag + noise(0.06), truth)


CASES = ["plain", "slow", "fast", "breaks", "no rest", "large bias", "taps", "vibration", "throws", "walk", "car"]
CASES += ["magnet nearby", "magnet attached", "office"]
