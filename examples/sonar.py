"""A sonar reads only distance, which leaves a curved belief that no Gaussian can hold. The reading is made up."""

import matplotlib.pyplot as plt
import numpy as np

import kalmanac as km

model = km.Model(km.Gaussian([3, 3], std=2), None, lambda p: km.Gaussian(np.hypot(p[0], p[1]), std=0.3))
truth = np.array([4.0, 0.0])
axis = np.linspace(-7, 13, 401)

path = km.filter(model, [4.0], method=km.Grid(axis, axis))
prior, posterior, extended = path.predicted[0], path[0], km.filter(model, [4.0])[0]


def distance(points):
    """From the EKF's mean, squared and in its standard deviations."""
    offsets = points - extended.mean
    return np.sum(offsets @ np.linalg.inv(extended.cov) * offsets, axis=-1)


ELLIPSE = -2 * np.log(0.05)  # the distance that a Gaussian puts 95% within
cells = np.stack(np.meshgrid(axis, axis, indexing="ij"), axis=-1)
held = posterior.density[distance(cells) < ELLIPSE].sum() / posterior.density.sum()
error = abs(np.hypot(*posterior.mode) - np.hypot(*truth))
print(f"the mode's range is off by {error:.2f} m; the EKF's 95% ellipse holds {held:.0%} of the probability")

figure, panels = plt.subplots(1, 2, figsize=(8.4, 4.8), layout="constrained", sharey=True)
for panel, belief, title in zip(panels, (prior, posterior), ("Prior", "After a range of 4 m"), strict=True):
    panel.pcolormesh(*belief.axes, belief.density.T, cmap="Blues")
    panel.plot(0, 0, "k^", label="sonar")
    panel.plot(*truth, "k*", ms=10, label="truth")
    panel.set(title=title, xlabel="x (m)", xlim=(-3, 8), ylim=(-3, 8))
panels[0].set(ylabel="y (m)")
panels[1].contour(axis, axis, distance(cells).T, [ELLIPSE], colors="C1")
panels[1].plot([], [], "C1", label=f"the EKF's 95% ellipse, which holds {held:.0%}")
figure.legend(*panels[1].get_legend_handles_labels(), loc="outside lower center", ncols=3)
figure.savefig("sonar.png", dpi=80)
