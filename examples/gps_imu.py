"""Navigate with a 100 Hz IMU and a 1 Hz GPS: 15 error states, with both sensor biases. The data are simulated."""

import matplotlib.pyplot as plt
import numpy as np

import kalmanac as km

motion = km.Inertial(gyro_noise=3e-4, accel_noise=5e-3, gyro_walk=1e-6, accel_walk=1e-4)
start = km.Gaussian(motion.State(velocity=[10.0, 0, 0]), std=np.repeat([2, 0.5, 0.02, 0.05, 1e-3], 3))
model = km.Model(start, motion, km.Position(std=1.5))

# A slalom as the IMU reads it. The true path follows from these readings, less the biases and the noise.
t = np.arange(12_000) * 0.01
turn = 0.25 * np.sin(t / 5)
imu = {"accel": np.outer(10 * turn, [0, 1, 0]) + np.array([0, 0, 9.80665]), "gyro": np.outer(turn, [0, 0, 1])}
truth, fixes = km.simulate(model, t, inputs=imu, rng=0)
fixes[(np.arange(12_000) % 100 != 0) | ((t > 70) & (t < 90))] = np.nan

# In real time: a prediction for each row of the IMU, and an update for each fix.
live = km.Live(model)
for gyro, accel, fix in zip(imu["gyro"], imu["accel"], fixes, strict=True):
    if not np.isnan(fix[0]):
        live.update(fix)
    live.predict(0.01, gyro=gyro, accel=accel)
print("at the end, the live filter is at", live.belief["position"].mean.round(1))

# The same filter in C, for the vehicle's own computer.
km.export_c(model, "navigator", "firmware", inputs={"gyro": np.zeros(3), "accel": np.zeros(3)})

# Afterwards, on the whole log.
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
