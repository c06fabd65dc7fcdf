"""Public recordings: Udacity's simulated lidar and radar, and a UTIAS MRCLAM robot with Vicon truth (Keith Leung)."""

from typing import NamedTuple

import numpy as np
import pytest
from specimens import Pose, Sighting, same_moments

import kalmanac as km
from kalmanac import Gaussian, Stream

each_method = pytest.mark.parametrize(
    "method", [km.Extended(), km.Extended(iterations=3), km.Unscented()], ids=["extended", "iterated", "sigma"]
)


class Car(NamedTuple):
    x: float
    y: float
    speed: float
    heading: km.Angle
    turn: float


class Echo(NamedTuple):
    range: float
    bearing: km.Angle
    rate: float


def steer(car, dt):
    middle = car.heading + car.turn * dt / 2
    along = np.array([np.cos(middle), np.sin(middle)])
    x, y = np.array([car.x, car.y]) + car.speed * dt * along
    pushes = np.array([[*along * dt / 2, 1, 0, 0], [0, 0, 0, dt / 2, 1]]).T * dt * np.array([0.8, 0.55])
    return Gaussian(Car(x, y, car.speed, car.heading + car.turn * dt, car.turn), factor=pushes)


def radar(car):
    bearing = np.arctan2(car.y, car.x)
    return Gaussian(
        Echo(np.hypot(car.x, car.y), bearing, car.speed * np.cos(car.heading - bearing)), std=[0.3, 0.03, 0.3]
    )


CAR = km.Model(
    Gaussian(Car(0.31, 0.58, 0.0, 0.0, 0.0), std=[0.15, 0.15, 5, 0.3, 0.3]),
    steer,
    {"lidar": lambda car: Gaussian(np.array([car.x, car.y]), std=0.15), "radar": radar},
)


@pytest.fixture(scope="module")
def drive(recordings):
    """Rows of sensor, time, reading, and true x, y, vx, vy."""
    rows = []
    for kind, *numbers in map(str.split, (recordings / "lidar_radar/obj_pose.txt").read_text().splitlines()):
        (name, size), numbers = {"L": ("lidar", 2), "R": ("radar", 3)}[kind], np.array(numbers, float)
        rows.append((name, numbers[size] / 1e6, numbers[:size], numbers[size + 1 : size + 5]))
    return rows


def streams(rows):
    return {name: Stream(*zip(*(row[1:3] for row in rows if row[0] == name), strict=True)) for name in CAR.sensors}


@each_method
def test_lidar_and_radar(drive, method):
    errors = []
    for verb in (km.filter, km.smooth):
        x, y, speed, heading, _ = verb(CAR, streams(drive), method=method).mean.T
        found = np.c_[x, y, speed * np.cos(heading), speed * np.sin(heading)]
        errors.append(np.sqrt(np.mean((found - [row[3] for row in drive]) ** 2, axis=0)))
    assert (errors[0] < [0.09, 0.10, 0.45, 0.30]).all() and (errors[1] < 0.75 * errors[0]).all()


def test_a_radar_that_reports_late(drive):
    live = km.Live(CAR, km.Unscented(), t0=drive[0][1], rewind=0.3)
    for name, t, reading, _ in sorted(drive, key=lambda row: row[1] + 0.28 * (row[0] == "radar")):
        live.update(reading, name, t=t)
    same_moments(live.belief, km.filter(CAR, streams(drive), method=km.Unscented())[-1])


@pytest.fixture(scope="module")
def room(recordings):
    names = "Robot3_Odometry", "Robot3_Measurement", "Robot3_Groundtruth", "Landmark_Groundtruth", "Barcodes"
    odometry, seen, truth, landmarks, barcodes = (np.loadtxt(recordings / "robot" / f"{name}.dat") for name in names)
    places = {code: row[1:3] for subject, code in barcodes for row in landmarks if row[0] == subject}
    seen = seen[np.isin(seen[:, 1], list(places)) & (seen[:, 0] >= odometry[0, 0])]
    inputs = {"speed": Stream(odometry[:, 0], odometry[:, 1]), "turn": Stream(odometry[:, 0], odometry[:, 2])}
    sightings = Stream(seen[:, 0], seen[:, 2:], landmark=[places[code] for code in seen[:, 1]])
    return sightings, inputs, truth[truth[:, 0] >= odometry[0, 0]]


def roll(pose, dt, speed, turn):
    x, y = pose.x + speed * dt * np.cos(pose.heading), pose.y + speed * dt * np.sin(pose.heading)
    return Gaussian(Pose(x, y, pose.heading + turn * dt), std=np.sqrt(dt) * np.array([0.015, 0.015, 0.05]))


@pytest.mark.parametrize("defence", ["gate", "tails"])
@pytest.mark.parametrize(
    ("method", "misplaced"), [(km.Unscented(), 0), (km.Extended(), 0), (km.Extended(), 2)], ids=str
)
@pytest.mark.optimised
def test_a_robot_is_localised_even_from_a_wrong_start(room, method, misplaced, defence):
    sightings, inputs, truth = room

    def camera(pose, landmark):
        dx, dy = landmark[0] - pose.x, landmark[1] - pose.y
        sighting, spread = Sighting(np.hypot(dx, dy), np.arctan2(dy, dx) - pose.heading), [0.3, 0.02]
        return Gaussian(sighting, std=spread) if defence == "gate" else km.StudentT(sighting, scale=spread, df=4)

    model = km.Model(Gaussian(Pose(*truth[0, 1:] + misplaced), std=0.1), roll, camera)
    for verb, limit in ((km.filter, 0.2), (km.smooth, 0.15)):
        with pytest.warns(km.GapWarning):  # the odometry stalls for up to a second
            path = verb(model, sightings, inputs=inputs, method=method, gate=0.999 if defence == "gate" else None)
        errors = np.hypot(*(path.mean[:, i] - np.interp(path.t, truth[:, 0], truth[:, i + 1]) for i in (0, 1)))
        assert np.sqrt(np.mean(errors[path.t >= path.t[0] + 60 * misplaced] ** 2)) < limit
