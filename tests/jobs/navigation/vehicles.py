"""Kinds of vehicle, each with sensors that are worse than the navigator's model of them."""

import numpy as np
from journeys import Simulated, ramp, town
from scipy.ndimage import gaussian_filter1d
from scipy.signal import lfilter
from scipy.spatial.transform import Rotation

from kalmanac.jobs.navigation.imu import Imu
from kalmanac.jobs.navigation.journey import Wheel

RATE = 50
T = np.arange(400 * RATE) / RATE
OUTAGES = [(150, 180), (250, 260), (330, 360)]


def wander(rng, t, memory, size=3):
    """Gauss-Markov errors of unit deviation."""
    keep = np.exp(-np.median(np.diff(t)) / memory)
    shocks = rng.normal(size=(len(t), size))
    shocks[1:] *= np.sqrt(1 - keep**2)
    return lfilter([1], [1, -keep], shocks, axis=0)


def drift(rng, t, memory):
    """The same, as a receiver's own filter smooths them."""
    return gaussian_filter1d(wander(rng, t, memory), 3, axis=0)


def swell(rng, low, high):
    """A smooth signal of unit deviation, between two angular frequencies."""
    return np.sin(np.outer(T, rng.uniform(low, high, 8)) + rng.uniform(0, 7, 8)).sum(axis=1) / 2


def displace(fixes, metres):
    fixes.lat[:] += metres[:, 1] / 111_200
    fixes.lon[:] += metres[:, 0] / 74_600
    fixes.height[:] += metres[:, 2]


def carried(speed, heading, east, north):
    """The motion over the ground of what moves through air or water that itself moves."""
    velocity = speed * np.exp(1j * heading) + east + 1j * north
    course = np.unwrap(np.angle(velocity))
    turn = np.diff(course, prepend=course[0]) * RATE
    return {"speed": abs(velocity), "turn": turn, "heading": course[0], "crab": heading - course}


def rigged(rng, scale_error=0.003, **motion):
    """At any mounting, with errors of scale and alignment, and fixes whose error drifts."""
    settings = {"outages": OUTAGES, "mounting": Rotation.from_quat(rng.normal(size=4)), "seed": rng.integers(1000)}
    journey = Simulated(T, **settings | motion)
    gyro, accel = (x + x @ rng.normal(0, scale_error, (3, 3)) for x in journey.imu[1:])
    journey.imu = Imu(journey.imu.t, gyro, accel)
    displace(journey.fixes, 0.5 * journey.fix_error * wander(rng, journey.fixes.t, 60))
    return journey


def train(rng):
    speed = 30 * (ramp(T, 10, 70) - ramp(T, 200, 70) + ramp(T, 300, 80))
    bend = (ramp(T, 90, 10) - ramp(T, 120, 10) - ramp(T, 155, 10) + ramp(T, 190, 10) + ramp(T, 340, 10)) / 900
    sway = (-60 * bend + 1e-4 * speed * swell(rng, 3, 6), 0.0)
    return rigged(rng, speed=speed, turn=speed * bend, sway=sway, seat=(8, 0, 2), fix_error=1)


def motorbike(rng):
    speed, turn = 18 + 6 * np.sin(T / 6), 0.3 * np.sin(T / 2.5) * np.sin(T / 11)
    sway = (-np.arctan(speed * turn / 9.8), -0.02 * np.cos(T / 6))
    return rigged(rng, speed=speed, turn=turn, sway=sway, seat=(0.5, 0, 0.9), fix_error=1)


def tractor(rng):
    turn = sum((-1) ** k * np.pi * np.gradient(ramp(T, 40 + 60 * k, 14), T) for k in range(6))
    rough = {"sway": (0.03 * swell(rng, 1, 6), 0.02 * swell(rng, 1, 6)), "crab": 0.02 * swell(rng, 0.05, 0.5)}
    journey = rigged(rng, speed=1.5 * ramp(T, 5), turn=turn, seat=(0.5, 0, 1.8), fix_error=0.02, **rough)
    for readings, size in ((journey.imu.gyro, 0.05), (journey.imu.accel, 2.0)):
        readings += size * (np.sin(2 * np.pi * 17.3 * T[:, None] + [0, 1, 2]) + 0.3 * rng.normal(size=(len(T), 3)))
    return journey


def boat(rng):
    heading = 1.5 * (ramp(T, 60, 25) + ramp(T, 155, 25) - ramp(T, 280, 25)) + 0.03 * swell(rng, 0.4, 1)
    motion = carried(3.5 + 0.15 * swell(rng, 0.6, 1.2), heading, 0.8, 0.4 + 0.15 * swell(rng, 0.6, 1.2))
    waves = {"height": 0.4 * swell(rng, 0.6, 1.2), "sway": (0.1 * swell(rng, 1, 2), 0.04 * swell(rng, 0.7, 1.5))}
    return rigged(rng, **motion, **waves, seat=(-2, 0, 1), fix_error=1)


def aeroplane(rng):
    """It flies into the wind at first, and so first meets a crosswind in an outage."""
    heading = np.pi / 2 * sum(ramp(T, start, 12) for start in (155, 220, 280, 335))
    motion = carried(22 + 0.5 * swell(rng, 0.1, 0.5), heading, -6 + 0.4 * swell(rng, 0.1, 1), 0.3 * swell(rng, 0.1, 1))
    sway = (-np.arctan(22 * np.gradient(heading, T) / 9.8) + 0.03 * swell(rng, 1, 3), -0.06)
    return rigged(rng, **motion, sway=sway, height=300 + 20 * np.sin(T / 30), fix_error=1)


def parking(rng):
    speed, turn = town(T)
    going = 1 - ramp(T, 145, 8) + ramp(T, 178, 8) - ramp(T, 322, 8)
    back = sum(ramp(T, start, 2) - ramp(T, start + 7, 2) for start in (156, 334, 352))
    ahead = ramp(T, 345, 2) - ramp(T, 349, 2)
    motion = {"speed": speed * going - 1.2 * back + 0.8 * ahead, "turn": turn * going + 0.2 * back + 0.1 * ahead}
    return rigged(rng, **motion, seat=(1.5, 0.3, 0.6), fix_error=0.5)


def bus(rng):
    speed = 7 + 4 * np.sin(T / 6)
    turn = sum((-1) ** (k // 2) * np.pi / 2 * np.gradient(ramp(T, 20 + 35 * k, 10), T) for k in range(11))
    mounting = Rotation.from_quat(rng.normal(size=4))
    rig = {"seat": (7, 0.8, 0.5), "mounting": mounting, "lever_arm": mounting.inv().apply([-9, -0.8, 2.2])}
    return rigged(rng, speed=speed, turn=turn, sway=(0.015 * speed * turn, 0.0), fix_error=0.05, **rig)


def phone(rng):
    """In a car, with stamps that jitter, and multipath that the receiver does not own up to."""
    speed, turn = town(T)
    journey = rigged(rng, 0.01, speed=speed, turn=turn, seat=(1.8, 0, 0.8), lever_arm=(0, 0, 0), fix_error=2)
    journey.imu.t[:] += rng.uniform(-0.008, 0.008, len(T)) + 0.3
    displace(journey.fixes, 4 * wander(rng, journey.fixes.t, 20))
    return journey


def rover(rng):
    """It steers by skidding, at a walking pace, and its receiver's heights are far worse than it says."""
    speed = ramp(T, 5, 1.5) - ramp(T, 120, 1) + ramp(T, 132, 1.5) - ramp(T, 290, 1) + ramp(T, 296, 1)
    turn = sum(rng.uniform(-1.6, 1.6) * np.gradient(ramp(T, start, 6), T) for start in range(25, 390, 33))
    rough = {"sway": (0.01 * swell(rng, 0.2, 3), 0.01 * swell(rng, 0.2, 3)), "crab": 0.1 * turn}
    journey = rigged(rng, speed=speed, turn=turn, seat=(0.2, 0, 0.3), fix_error=0.8, has_wheel=True, **rough)
    displace(journey.fixes, drift(rng, journey.fixes.t, 100) * [2, 2, 14])
    return journey


def forklift(rng):
    speed = 2 * np.tanh(3 * np.sin(T / 5 + 0.5 * np.sin(T / 17)))
    turn = 0.2 * speed * np.sin(T / 3.7) ** 3
    return rigged(rng, speed=speed, turn=turn, seat=(-1, 0, 1.2), fix_error=0.3, has_wheel=True)


def ferry(rng):
    """A car drives aboard, and is carried off too gently for its IMU to stir."""
    speed, turn = town(T)
    road, sail = 1 - ramp(T, 90, 10) + ramp(T, 345, 10), ramp(T, 125, 50) - ramp(T, 280, 50)
    motion = {"speed": speed * road + 4 * sail, "turn": turn * road + 0.008 * sail * np.sin(T / 25)}
    sea = {"crab": 0.25 * sail * np.sin(T / 40), "sway": (0.004 * (1 - road) * swell(rng, 0.5, 1), 0.0)}
    journey = rigged(rng, **motion, **sea, fix_error=1, outages=[(50, 70), (220, 250), (370, 385)], has_wheel=True)
    journey.wheel = Wheel(T, speed * road)
    return journey


def car_park(rng):
    """Up a spiral ramp and down again, with no fix."""
    speed, turn = town(T)
    inside, climb = ramp(T, 150, 8) - ramp(T, 290, 8), ramp(T, 165) - ramp(T, 215) - ramp(T, 235) + ramp(T, 285)
    speed = speed * (1 - inside) + 3 * inside * (1 - ramp(T, 220, 3) + ramp(T, 230, 3))
    slope = {"height": 100 + np.cumsum(0.1 * climb * speed) / RATE, "sway": (0.0, -0.1 * climb)}
    turn = turn * (1 - inside) + abs(climb) * speed / 9
    return rigged(rng, speed=speed, turn=turn, **slope, seat=(1.4, 0, 0.6), fix_error=1, outages=[(160, 292)])


def cup_holder(rng):
    """A phone that is turned once."""
    speed, turn = town(T)
    turned = Rotation.from_rotvec(np.outer(ramp(T, 200, 1.2), [0.3, -0.2, 0.9]))
    mounting = Rotation.from_quat(rng.normal(size=4)) * turned
    return rigged(rng, speed=speed, turn=turn, mounting=mounting, seat=(1.2, 0, 0.6), lever_arm=(0, 0, 0), fix_error=2)


def canyon(rng):
    """A car that passes among towers, of which its receiver says nothing."""
    speed, turn = town(T)
    journey = rigged(rng, speed=speed, turn=turn, seat=(1.2, 0.2, 0.6), fix_error=1)
    t = journey.fixes.t
    displace(journey.fixes, (ramp(t, 200) - ramp(t, 300))[:, None] * wander(rng, t, 12) * [8, 8, 15])
    return journey


VEHICLES = [train, motorbike, tractor, boat, aeroplane, parking, bus, phone]
VEHICLES += [rover, forklift, ferry, car_park, cup_holder, canyon]
