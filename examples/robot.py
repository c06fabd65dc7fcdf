"""Locate a robot from wheel odometry and a GPS that drops out for half a minute. The data are simulated."""

import matplotlib.pyplot as plt
import numpy as np

import kalmanac as km

motion = km.Odometry(diffusion=[2e-3, 1e-4, 3e-4])
model = km.Model(km.Gaussian(motion.State(0, 0, 0), std=[1, 1, 0.1]), motion, km.Position(std="accuracy"))

t = np.arange(1200) * 0.1
wheels = {"speed": np.ones(1200), "turn": 0.126 * np.sin(2 * np.pi * t / 120)}
accuracy = np.where(t < 80, 0.8, 2.0)
truth, fixes = km.simulate(model, t, inputs=wheels | {"accuracy": accuracy}, rng=1)
heard = (np.arange(1200) % 10 == 0) & ((t < 40) | (t > 70))
gps = km.Stream(t[heard], fixes[heard], accuracy=accuracy[heard])
inputs = {name: km.Stream(t, values) for name, values in wheels.items()}

filtered, path = km.filter(model, gps, inputs=inputs), km.smooth(model, gps, inputs=inputs)

error = np.sqrt(np.mean((path.mean[:, :2] - truth[:, :2]) ** 2))
print(f"position error {error:.2f} m, from fixes good to 0.8 or 2 m")

figure, (plan, spread) = plt.subplots(1, 2, figsize=(9, 3.4), layout="constrained")
plan.plot(*fixes[heard].T, ".", ms=4, color="C2", label="GPS")
plan.plot(*truth[:, :2].T, "k", lw=1, label="truth")
for name, each, color in [("filtered", filtered, "C1"), ("smoothed", path, "C0")]:
    plan.plot(each["x"].mean, each["y"].mean, color=color)
    spread.plot(t, np.hypot(each["x"].std, each["y"].std), color=color, label=name)
plan.set(xlabel="x (m)", ylabel="y (m)")
plan.axis("equal")
plan.legend()
spread.axvspan(40, 70, color="0.9", label="no GPS")
spread.set(xlabel="time (s)", ylabel="position uncertainty (m)", ylim=0)
spread.legend()
figure.savefig("robot.png", dpi=80)
