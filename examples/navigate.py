"""`kalmanac navigate` on a drive through a 30 s GNSS outage, with nothing set. The data are simulated."""

import numpy as np
import pandas as pd
import pymap3d

import kalmanac as km
from kalmanac.cli import main

ORIGIN, RATE = (48.0, 11.0, 500.0), 100
rng = np.random.default_rng(0)

# A car on level ground, now faster and now slower.
t = np.arange(180 * RATE) / RATE
speed, heading = 12 + 4 * np.sin(t / 7), t / 40 + np.sin(t / 9)
turn = np.gradient(heading, t)
east, north = (np.cumsum(speed * along(heading)) / RATE for along in (np.cos, np.sin))

# Its IMU is mounted askew, has biases, and stamps its rows 0.1 s late.
to_imu = km.Rotation.from_euler(*np.radians([5, -10, 120])).as_matrix()
gyro = np.outer(turn, [0, 0, 1]) @ to_imu + rng.normal([0.004, -0.002, 0.003], 0.003, (len(t), 3))
force = np.column_stack([np.gradient(speed, t), speed * turn, np.full(len(t), 9.807)])
accel = force @ to_imu + rng.normal([0.05, -0.08, 0.03], 0.05, (len(t), 3))
imu = pd.DataFrame(np.column_stack([t + 0.1, gyro, accel]), columns=["time", "gx", "gy", "gz", "ax", "ay", "az"])
imu.to_csv("imu.csv", index=False)

# A fix each second, good to half a metre, but none in a tunnel.
noisy = np.array([east, north, 0 * t]) + rng.normal(0, 0.5, (3, len(t)))
lat, lon, height = pymap3d.enu2geodetic(*noisy, *ORIGIN)
gnss = pd.DataFrame({"time": t, "lat": lat, "lon": lon, "height": height, "sdn": 0.5, "sde": 0.5, "sdu": 0.5})
gnss[::RATE].query("not 100 < time < 130").to_csv("gnss.csv", index=False)

# The same as typing this after `kalmanac`.
main(["navigate", "imu.csv", "gnss.csv", "-o", "route.csv", "--plot", "navigate.png"], standalone_mode=False)

route = pd.read_csv("route.csv").query("100 < time < 130")
found_east, found_north, _ = pymap3d.geodetic2enu(route.lat, route.lon, route.height, *ORIGIN)
error = np.hypot(found_east - np.interp(route.time, t, east), found_north - np.interp(route.time, t, north)).max()
print(f"In the simulated outage: at worst {error:.1f} m off, with a position_std of {route.position_std.max():.1f} m.")
