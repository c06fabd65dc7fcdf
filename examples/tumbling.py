"""Find the spin of a tumbling body from a camera that sees only its attitude. The data are simulated."""

from typing import NamedTuple

import matplotlib.pyplot as plt
import numpy as np

import kalmanac as km

INERTIA = np.array([1.0, 2, 2.8])


class Body(NamedTuple):
    attitude: km.Rotation
    spin: np.ndarray


def euler(body):
    return body.spin, np.cross(INERTIA * body.spin, body.spin) / INERTIA


def camera(body):
    return km.Gaussian(body.attitude, std=0.05)


# A spin about the middle axis is unstable, so the body flips over again and again.
start = km.Gaussian(Body(km.Rotation(), np.array([0, 1.0, 0])), std=np.repeat([0.1, 0.1], 3))
model = km.Model(start, km.Continuous(euler, diffusion=np.repeat([0, 1e-5], 3)), camera)

t = np.arange(300) * 0.2
truth, seen = km.simulate(model, t, rng=0)
seen[(t > 32) & (t < 38)] = np.nan

path = km.smooth(model, seen, t)

error = np.sqrt(np.mean((path["spin"].mean - truth[:, 4:]) ** 2))
print(f"spin error {error:.3f} rad/s, with no gyro")

figure, (spin, miss) = plt.subplots(1, 2, figsize=(9, 3.4), layout="constrained")
spin.plot(t, path["spin"].mean, lw=2.5, label=["x", "y", "z"])
spin.plot(t, truth[:, 4:], "k--", lw=1, label=["truth", None, None])
spin.set(xlabel="time (s)", ylabel="smoothed spin (rad/s)", ylim=(-1.3, 1.6))
degrees_off = lambda q: np.degrees(2 * np.arccos(np.minimum(abs(np.sum(q * truth[:, :4], axis=1)), 1)))
miss.plot(t, degrees_off(seen), ".", ms=3, color="C2", label="camera")
miss.plot(t, degrees_off(path["attitude"].mean), label="smoothed")
miss.axvspan(32, 38, color="0.9", label="in shadow")
miss.set(xlabel="time (s)", ylabel="attitude error (degrees)", ylim=(0, 14))
spin.legend(ncols=4, loc="upper center")
miss.legend(ncols=3, loc="upper center")
figure.savefig("tumbling.png", dpi=80)
