"""The CPU time of a prediction and of an update on a 500 × 500 grid: python -m benchmarks.grid."""

import time
from typing import Any

import numpy as np

import kalmanac as km

G, AXIS = km.Gaussian, np.linspace(-25, 25, 500)
MOTIONS = {
    "random walk, noise of 3 cells": lambda x: G(x, std=0.3),
    "random walk, noise of 20 cells": lambda x: G(x, std=2),
    "correlated noise": lambda x: G(x, cov=[[0.1, 0.06], [0.06, 0.08]]),
    "drift, noise of 0.1 cell": lambda x: G(x + 0.03, std=0.01),
    "nonlinear, new at each step": lambda x, t: G(x + 0.1 * np.sin(x[::-1] + t), std=0.3),
    "shear, singular noise": lambda x: G([x[0] + 0.1 * x[1], x[1]], factor=[[0.013], [0.2]]),
    "state-dependent noise": lambda x: G(x, std=0.1 + 0.002 * abs(x)),
    "Uniform, 6 cells wide": lambda x: km.Uniform(x - 0.3, x + 0.3),
    "StudentT": lambda x: km.StudentT(x, scale=0.1, df=4),
}
SENSORS = {
    "position, noise of 20 cells": lambda x: G(x, std=2),
    "position, noise of 0.01 cell": lambda x: G(x, std=0.001),
    "range, noise of 0.01 cell": lambda x: G(np.hypot(x[0], x[1]), std=0.001),
}


def milliseconds(motion: Any, sensor: Any) -> np.ndarray:
    """Of a prediction and of an update."""
    live, times = km.Live(km.Model(G([3, 3], std=2), motion, sensor), method=km.Grid(AXIS, AXIS)), []
    reading = sensor(np.array([3.0, 3.0])).mean
    for _ in range(9):
        start = time.process_time()
        live.predict()
        between = time.process_time()
        live.update(reading)
        times.append([between - start, time.process_time() - between])
    return 1e3 * np.median(times, axis=0)


if __name__ == "__main__":
    usual_motion, usual_sensor = next(iter(MOTIONS.values())), next(iter(SENSORS.values()))
    cases = {name: (motion, usual_sensor) for name, motion in MOTIONS.items()}
    cases |= {name: (usual_motion, sensor) for name, sensor in SENSORS.items()}
    for name, functions in cases.items():
        predict, update = milliseconds(*functions)
        print(f"{name:32} predict {predict:4.0f} ms, update {update:.0f} ms")
