"""Follow a train from its throttle and sparse position reports, and find the gradient. The data are simulated."""

from typing import NamedTuple

import matplotlib.pyplot as plt
import numpy as np

import kalmanac as km


class Train(NamedTuple):
    position: float
    speed: float
    gradient: float


def rates(train, throttle):
    drag = 4e-4 * train.speed * abs(train.speed)
    return Train(train.speed, 0.6 * throttle - drag - 9.81 * train.gradient, -train.gradient / 200)


motion = km.Continuous(rates, diffusion=[0, 1e-3, 4e-7])
model = km.Model(km.Gaussian(Train(0, 5, 0), std=[10, 1, 0.005]), motion, km.Position(std=10))

t = np.arange(400.0)
inputs = {"throttle": np.select([t < 90, t < 200, t < 260, t < 360], [1, 0.3, 0, 0.7], -0.6)}
truth, reports = km.simulate(model, t, inputs=inputs, rng=2)
reports[t % 10 != 0] = np.nan

path = km.smooth(model, reports, t, inputs=inputs)

error = np.sqrt(np.mean((path["speed"].mean - truth[:, 1]) ** 2))
print(f"speed error {error:.2f} m/s, with no speedometer")

figure, (speed, gradient) = plt.subplots(1, 2, figsize=(9, 3.4), layout="constrained")
speed.plot(t[5:-5:10], np.diff(reports[::10]) / 10, ".", color="C2", label="from successive reports")
speed.plot(t, path["speed"].mean, label="smoothed")
speed.set(xlabel="time (s)", ylabel="speed (m/s)")
speed.legend()
gradient.fill_between(t, *np.multiply(100, path["gradient"].interval(0.95)), alpha=0.3, label="smoothed, 95%")
gradient.plot(t, 100 * truth[:, 2], "k", lw=1, label="truth")
gradient.set(xlabel="time (s)", ylabel="gradient (%)")
gradient.legend()
figure.savefig("train.png", dpi=80)
