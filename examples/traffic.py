"""Track traffic that a lidar and a radar see in clutter, each on its own clock. The data are simulated."""

import matplotlib.pyplot as plt
import numpy as np

import kalmanac as km

rng = np.random.default_rng(0)
start = np.array([[5, 2], [30, 2], [12, 5.5], [135, 12], [110, 15.5], [140, 19]])
speed = np.array([14, 13, 18, -16, -13, -20])
changes_lane = np.array([0, 0, 1, 0, 0, 0])
RADAR, RADAR_STD, LIDAR_STD = np.array([70, -30]), [0.4, 0.01, 0.3], 0.25


def cars(t):
    """Positions and velocities, each (6, 2)."""
    swerve = np.tanh(t - 3)
    position = start + np.c_[speed * t, changes_lane * 1.75 * (1 + swerve)]
    return position, np.c_[speed, changes_lane * 1.75 * (1 - swerve**2)]


def scan(sensor, t):
    """Nine in ten of the cars, among five false returns on average."""
    seen, false = rng.random(len(start)) < 0.9, rng.poisson(5)
    position = np.vstack([cars(t)[0][seen], rng.uniform([0, -10], [140, 30], (false, 2))])
    velocity = np.vstack([cars(t)[1][seen], rng.normal(0, 10, (false, 2))])
    if sensor == "lidar":
        return rng.normal(position, LIDAR_STD)
    offset = position - RADAR
    distance = np.hypot(*offset.T)
    rate = np.sum(offset * velocity, axis=1) / distance
    return rng.normal(np.c_[distance, np.arctan2(offset[:, 1], offset[:, 0]), rate], RADAR_STD)


motion = km.ConstantVelocity(2, diffusion=1.0)
anywhere = km.Gaussian(motion.State(np.array([70.0, 10.0]), np.zeros(2)), std=[50, 15, 15, 2])
sensors = {"lidar": km.Position(std=LIDAR_STD), "radar": km.Radar(at=RADAR, std=RADAR_STD)}
clutter = {"lidar": 5 / (140 * 40), "radar": 5 / (60 * 2 * 30)}  # per m², and per m rad m/s
tracker = km.Tracker(km.Model(anywhere, motion, sensors), detect=0.9, clutter=clutter)

trails, returns = {}, {"lidar": [], "radar": []}
for k, t in enumerate(np.arange(120) * 0.05):
    sensor = ("lidar", "radar")[k % 2]
    detections = scan(sensor, t)
    tracks = tracker.step(detections, t, sensor=sensor)
    returns[sensor].append(detections)
    for identity, state in zip(tracks.id, tracks.mean, strict=True):
        trails.setdefault(identity, []).append((t, *state[:2]))
ahead = tracks.at(t + 1)

# Each identity is held to one car throughout, so that a swap or a false track counts as a large error.
apart = [np.array([cars(t)[0] - place for t, *place in trail]) for trail in trails.values()]
error = max(np.sqrt(np.mean(each**2, axis=(0, 2))).min() for each in apart)
print(f"{len(trails)} tracks for {len(start)} cars; the worst is off by {error:.2f} m")

figure, road = plt.subplots(figsize=(9, 3.4), layout="constrained")
distance, bearing, _ = np.vstack(returns["radar"]).T
road.plot(*np.vstack(returns["lidar"]).T, ".", ms=2, color="0.5", label="lidar")
road.plot(
    *(RADAR + np.c_[distance * np.cos(bearing), distance * np.sin(bearing)]).T, "+", ms=3, color="0.7", label="radar"
)
for trail in trails.values():
    road.plot(*np.transpose(trail)[1:])
for now, then in zip(tracks.mean, ahead.mean, strict=True):
    (forecast,) = road.plot(*np.c_[now[:2], then[:2]], "k:o", ms=4, markevery=[1], mfc="none")
forecast.set_label("one second ahead")
road.set(xlabel="x (m)", ylabel="y (m)", ylim=(-10, 30))
road.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=3, frameon=False)
figure.savefig("traffic.png", dpi=80)
