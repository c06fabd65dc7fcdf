"""The CPU time of a prediction and of an update on a 500 × 500 grid: python -m benchmarks.grid."""

import time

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

if __name__ == "__main__":
    for name, motion in MOTIONS.items():
        live = km.Live(km.Model(G([3, 3], std=2), motion, lambda x: G(x, std=2)), method=km.Grid(AXIS, AXIS))
        times = []
        for _ in range(9):
            start = time.process_time()
            live.predict()
            between = time.process_time()
            live.update([3, 3])
            times.append([between - start, time.process_time() - between])
        predict, update = 1e3 * np.median(times, axis=0)
        print(f"{name:32} predict {predict:4.0f} ms, update {update:.0f} ms")
