"""Map landmarks of which nothing is known, and locate the robot that sees them. The data are simulated."""

from typing import NamedTuple

import matplotlib.pyplot as plt
import numpy as np

import kalmanac as km


class World(NamedTuple):
    x: float
    y: float
    heading: km.Angle
    east: np.ndarray  # of each landmark. What does not move comes last
    north: np.ndarray


class Sighting(NamedTuple):
    range: float
    bearing: km.Angle


def drive(s, dt, speed, turn):
    x, y = s.x + speed * dt * np.cos(s.heading), s.y + speed * dt * np.sin(s.heading)
    moved = s._replace(x=x, y=y, heading=s.heading + turn * dt)
    return km.Gaussian(moved, var=dt * np.r_[0.01, 0.01, 1e-3, np.zeros(2 * len(s.east))])


def look(s, which):
    dx, dy = s.east[which] - s.x, s.north[which] - s.y
    return km.Gaussian(Sighting(np.hypot(dx, dy), np.arctan2(dy, dx) - s.heading), std=[0.2, 0.02])


count = 14
t = np.arange(300) * 0.5
wheels = {"speed": np.ones(300), "turn": 0.05 - 0.04 * np.cos(0.1 * t)}
unknown = World(0, 0, 0, np.zeros(count), np.zeros(count))
model = km.Model(km.Gaussian(unknown, std=np.r_[0.01, 0.01, 0.001, np.full(2 * count, np.inf)]), drive, look)

# The robot strays from what its wheels say, and at each row it sees one of the two nearest landmarks.
rng = np.random.default_rng(0)
real = km.Model(km.Gaussian(unknown, std=0), drive, look)
truth, _ = km.simulate(real, t, inputs=wheels | {"which": np.zeros(300)}, rng=rng)
places = truth[np.linspace(0, 235, count).astype(int), :2] + rng.normal(0, 4, (count, 2))
which = np.linalg.norm(places - truth[:, None, :2], axis=2).argsort()[np.arange(300), np.arange(300) % 2]
seen = [look(World(*pose[:3], *places.T), j).sample(1, rng=rng)[0] for pose, j in zip(truth, which, strict=True)]

inputs = wheels | {"which": which}
filtered, path = km.filter(model, seen, t, inputs=inputs), km.smooth(model, seen, t, inputs=inputs)
wheels_alone = km.filter(model, np.full((300, 2), np.nan), t, inputs=inputs)

found = np.c_[path["east"].mean[-1], path["north"].mean[-1]]
error = np.sqrt(np.mean((found - places) ** 2))
print(f"{count} landmarks mapped to {error:.2f} m; converged: {path.converged}")

figure, (plan, spread) = plt.subplots(1, 2, figsize=(9, 3.8), layout="constrained")
plan.plot(*wheels_alone.mean[:, :2].T, ":", color="0.5", label="wheels alone")
plan.plot(*truth[:, :2].T, "k", lw=1, label="truth")
plan.plot(*path.mean[:, :2].T, color="C0", label="smoothed")
plan.plot(*places.T, "k+", label="landmarks")
plan.plot(*found.T, "o", color="C0", mfc="none", label="as mapped")
plan.set(xlabel="x (m)", ylabel="y (m)")
plan.axis("equal")
figure.legend(loc="outside lower center", ncols=5)
for name, each, color in [("filtered", filtered, "C1"), ("smoothed", path, "C0")]:
    spread.plot(t, np.hypot(each["x"].std, each["y"].std), color=color, label=name)
spread.set(xlabel="time (s)", ylabel="position uncertainty (m)", ylim=0)
spread.legend()
figure.savefig("slam.png", dpi=80)
