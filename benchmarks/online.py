"""A nonlinear model, one reading at a time."""

import math
from typing import Any

import numpy as np
from numpy.random import Generator

import kalmanac as km

from .harness import Race, workload

START, SPREAD = np.array([20.0, 0, math.pi / 2]), np.diag([1, 1, 0.01])
WANDER, ERROR, STEP, TURN = np.array([0.02, 0.02, 0.002]), np.array([0.5, 0.5]), 0.1, 0.1
BEACONS = (60.0, 0.0), (0.0, 60.0)


def drive(state: Any, dt: float, speed: float) -> np.ndarray:
    x, y, heading = state
    return np.array([x + speed * dt * math.cos(heading), y + speed * dt * math.sin(heading), heading + TURN * dt])


def ranges(state: Any) -> np.ndarray:
    return np.array([math.hypot(state[0] - x, state[1] - y) for x, y in BEACONS])


def range_slopes(state: np.ndarray) -> np.ndarray:
    offsets = [(state[0] - x, state[1] - y) for x, y in BEACONS]
    return np.array([[x / (distance := math.hypot(x, y)), y / distance, 0] for x, y in offsets])


@workload("live-extended", "`predict` and `update` from Python, a robot and two ranges, 25,000 readings", "filterpy")
def live_extended(rng: Generator) -> Race:
    from filterpy.kalman import ExtendedKalmanFilter

    motion = lambda state, dt, speed: km.Gaussian(drive(state, dt, speed), std=WANDER)
    model = km.Model(km.Gaussian(START, cov=SPREAD), motion, lambda state: km.Gaussian(ranges(state), std=ERROR))
    speeds = rng.uniform(1.5, 2.5, 25_001)
    y = km.simulate(model, STEP * np.arange(len(speeds)), inputs={"speed": speeds}, rng=rng)[1]
    log = list(zip(speeds.tolist(), y[1:], strict=False))

    class Robot(ExtendedKalmanFilter):
        def predict_x(self, u: float) -> None:
            self.F[:2, 2] = -u * STEP * math.sin(self.x[2]), u * STEP * math.cos(self.x[2])
            self.x: np.ndarray = drive(self.x, STEP, u)

    def ours() -> Any:
        running = km.Live(model)
        for speed, reading in log:
            running.predict(dt=STEP, speed=speed)
            running.update(reading)
            estimate = running.mean
        return estimate

    def peer() -> Any:
        running = Robot(3, 2)
        running.x, running.P, running.Q, running.R = START, SPREAD, np.diag(WANDER**2), np.diag(ERROR**2)
        for speed, reading in log:
            running.predict(speed)
            running.update(reading, range_slopes, ranges)
            estimate = running.x
        return estimate

    return Race(ours, peer)
