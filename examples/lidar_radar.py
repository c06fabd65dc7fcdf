"""Track a turning car with a lidar and a radar, each on its own clock. The data are simulated."""

import matplotlib.pyplot as plt
import numpy as np

import kalmanac as km

motion = km.ConstantTurn(diffusion=[0.3, 0.03])
sensors = {"lidar": km.Position(std=0.5), "radar": km.Radar(at=[-20, 20], std=[0.3, 0.03, 0.3])}
start = motion.State(x=0, y=0, speed=6, heading=0, turn=0)
model = km.Model(km.Gaussian(start, std=[1, 1, 1, 0.3, 0.1]), motion, sensors)

t = np.arange(400) * 0.05
truth, seen = km.simulate(model, t, rng=4)
readings = {"lidar": km.Stream(t[::2], seen["lidar"][::2]), "radar": km.Stream(t[1::2], seen["radar"][1::2])}

path = km.smooth(model, readings)

error = np.sqrt(np.mean((path.mean[:, :2] - truth[:, :2]) ** 2))
print(f"position error {error:.2f} m, from a lidar good to 0.50 m")

figure, (plan, turn) = plt.subplots(1, 2, figsize=(9, 3.4), layout="constrained")
distance, bearing, _ = seen["radar"][1::2].T
plan.plot(-20 + distance * np.cos(bearing), 20 + distance * np.sin(bearing), ".", ms=3, color="C1", label="radar")
plan.plot(*seen["lidar"][::2].T, ".", ms=3, color="C2", label="lidar")
plan.plot(path["x"].mean, path["y"].mean, label="smoothed")
plan.set(xlabel="x (m)", ylabel="y (m)")
plan.axis("equal")
plan.legend()
turn.fill_between(t, *path["turn"].interval(0.95), alpha=0.3, label="smoothed, 95%")
turn.plot(t, truth[:, 4], "k", lw=1, label="truth")
turn.set(xlabel="time (s)", ylabel="turn rate (rad/s)")
turn.legend()
figure.savefig("lidar_radar.png", dpi=80)
