"""Monte Carlo localisation: a robot that starts anywhere finds itself by two beacons. The data are simulated."""

import matplotlib.pyplot as plt
import numpy as np

import kalmanac as km

beacons = np.array([[2.0, 5.0], [8.0, 5.0]])
motion = km.Odometry(diffusion=[2e-3, 2e-3, 2e-3])


def ranges(robot):
    return km.StudentT(np.hypot(robot.x - beacons[:, 0], robot.y - beacons[:, 1]), scale=0.3, df=4)


t = np.arange(60) * 0.5
wheels = {"speed": np.full(60, 0.5), "turn": np.full(60, 0.2)}
truth, y = km.simulate(km.Model(km.Gaussian(motion.State(4, 1.5, 0), std=0), motion, ranges), t, inputs=wheels, rng=0)

anywhere = km.Uniform(motion.State(0, 0, -np.pi), motion.State(10, 10, np.pi))
path = km.filter(km.Model(anywhere, motion, ranges), y, t, inputs=wheels, method=km.Particles(50_000, rng=0))
error = np.hypot(*(path.mean[-1, :2] - truth[-1, :2]))
print(f"final position error {error:.2f} m")

figure, panels = plt.subplots(1, 3, figsize=(9, 3.5), sharey=True, layout="constrained")
for ax, row in zip(panels, [0, 5, 59], strict=True):
    ax.plot(*path[row].sample(1500, rng=0)[:, :2].T, ".", ms=1, label="particles")
    ax.plot(*truth[: row + 1, :2].T, "k-o", ms=4, lw=1, markevery=[-1], label="truth")
    ax.plot(*beacons.T, "^", color="C3", label="beacons")
    ax.set(title=f"after {t[row]:g} s", xlim=(0, 10), ylim=(0, 10), xlabel="x (m)", aspect="equal")
panels[0].set_ylabel("y (m)")
panels[-1].legend()
figure.savefig("lost_robot.png", dpi=80)
