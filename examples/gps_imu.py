"""Navigate with a 100 Hz IMU and a 1 Hz GPS: 15 error states, with both sensor biases. The data are simulated."""

from typing import NamedTuple

import matplotlib.pyplot as plt
import numpy as np

import kalmanac as km

GRAVITY, ZERO = np.array([0, 0, -9.81]), np.zeros(3)


class Vehicle(NamedTuple):
    position: np.ndarray
    velocity: np.ndarray
    attitude: km.Rotation
    accel_bias: np.ndarray
    gyro_bias: np.ndarray


def strapdown(v, dt, accel, gyro):
    push = v.attitude @ (accel - v.accel_bias) + GRAVITY
    ahead = v._replace(
        position=v.position + (v.velocity + push * dt / 2) * dt,
        velocity=v.velocity + push * dt,
        attitude=v.attitude @ km.Rotation.from_rotvec((gyro - v.gyro_bias) * dt),
    )
    return km.Gaussian(ahead, std=np.sqrt(dt) * np.repeat([0, 5e-3, 3e-4, 1e-4, 1e-6], 3))


start = Vehicle(ZERO, np.array([10.0, 0, 0]), km.Rotation(), ZERO, ZERO)
model = km.Model(km.Gaussian(start, std=np.repeat([2, 0.5, 0.02, 0.05, 1e-3], 3)), strapdown, km.Position(std=1.5))

# A slalom as the IMU reads it. The true path follows from these readings, less the biases and the noise.
t = np.arange(12_000) * 0.01
turn = 0.25 * np.sin(t / 5)
imu = {"accel": np.outer(10 * turn, [0, 1, 0]) - GRAVITY, "gyro": np.outer(turn, [0, 0, 1])}
truth, fixes = km.simulate(model, t, inputs=imu, rng=0)
fixes[(np.arange(12_000) % 100 != 0) | ((t > 70) & (t < 90))] = np.nan

filtered, path = km.filter(model, fixes, t, inputs=imu), km.smooth(model, fixes, t, inputs=imu)

error = np.sqrt(np.mean((path["position"].mean - truth[:, :3]) ** 2))
print(f"position error {error:.2f} m, from fixes good to 1.5 m")

figure, (miss, bias) = plt.subplots(1, 2, figsize=(9, 3.4), layout="constrained")
for name, each, color in [("filtered", filtered, "C1"), ("smoothed", path, "C0")]:
    miss.plot(t, np.linalg.norm(each["position"].mean - truth[:, :3], axis=1), color=color, label=name)
miss.axvspan(70, 90, color="0.9", label="no GPS")
miss.set(xlabel="time (s)", ylabel="position error (m)", ylim=0)
miss.legend()
bias.plot(t, 1e3 * filtered["gyro_bias"].mean, label=["x", "y", "z"])
bias.plot(t, 1e3 * truth[:, -3:], "k--", lw=1, label=["truth", None, None])
bias.set(xlabel="time (s)", ylabel="filtered gyro bias (mrad/s)")
bias.margins(y=0.2)
bias.legend(ncols=4, loc="upper center")
figure.savefig("gps_imu.png", dpi=80)
