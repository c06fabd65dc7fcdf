"""A simulated consumer IMU on many kinds of body, with many faults. Each seed is another device and another trip."""

import numpy as np
from imu import EARTH, Log
from scipy.spatial.transform import Rotation

RATE = 100  # Hz


class Trip:
    """What a body does, and what is wrong with its sensors. Each kind below changes some of these."""

    def __init__(self, seconds, seed):
        self.rng = np.random.default_rng(seed)
        self.t = np.arange(seconds * RATE) / RATE
        self.yaw, self.pitch, self.roll, self.speed, self.climb = np.zeros((5, len(self.t)))
        self.sway, self.shake, self.drift, self.field, self.magnet = np.zeros((5, len(self.t), 3))
        self.course = None  # if the body does not follow its nose
        self.thrusts = False  # whether it leans so as to feel no sideways force
        self.every, self.jitter, self.latency, self.soft_iron, self.gyro_noise = 1, 0, 0, 0.01, 1.5e-4

    def ramp(self, on, off=np.inf, rise=2):
        x = np.clip((self.t - on) / rise, 0, 1) * np.clip((off - self.t) / rise, 0, 1)
        return x**3 * (10 - 15 * x + 6 * x**2)

    def wave(self, size, low, high):
        phases = 2 * np.pi * self.rng.uniform(low, high, 6) * self.t[:, None] + self.rng.uniform(0, 7, 6)
        return size * np.sin(phases).sum(axis=1) / np.sqrt(3)

    def waves(self, size, low, high):
        return np.column_stack([self.wave(size, low, high) for _ in range(3)])

    def beat(self, size, hertz, phase=0):
        return size * np.sin(2 * np.pi * hertz * self.t + phase)

    def log(self):
        t, normal = self.t, self.rng.normal
        yaw, pitch, roll = self.yaw, self.pitch, self.roll
        course, slope = (yaw, pitch) if self.course is None else (self.course, 0 * t)
        nose = np.column_stack([np.cos(course) * np.cos(slope), np.sin(course) * np.cos(slope), -np.sin(slope)])
        velocity = self.speed[:, None] * nose + self.sway + np.outer(self.climb, [0, 0, 1])
        force = np.gradient(velocity, t, axis=0) + np.array([0, 0, 9.81])
        if self.thrusts:
            x, y, z = Rotation.from_euler("z", -yaw[:, None]).apply(force).T
            pitch, roll = pitch + np.arctan2(x, z) * (self.course is not None), roll - np.arctan2(y, np.hypot(x, z))
        body = Rotation.from_euler("ZYX", np.column_stack([yaw, pitch, roll]))
        start = Rotation.from_euler("z", self.rng.uniform(-3, 3))
        truth = start * body
        place = np.cumsum(velocity, axis=0) / RATE
        field = EARTH + self.field + 0.5 * np.sin(place @ normal(0, 0.5, (3, 3)) + self.rng.uniform(0, 7, 3))

        def sensed(values, gain, offset, density):
            errors = values @ normal(0, gain, (3, 3)) + normal(0, offset, 3)
            return values + errors + normal(0, density * np.sqrt(RATE), values.shape)

        turns = (truth[:-1].inv() * truth[1:]).as_rotvec() * RATE
        rates = np.vstack([turns[:1], turns])
        rates = rates * normal(1, 0.004, 3) + self.drift + np.cumsum(normal(0, 3e-5 / np.sqrt(RATE), rates.shape), 0)
        readings = [
            sensed(rates, 0.001, 0.005, self.gyro_noise),
            sensed(body.inv().apply(force) + self.shake, 0.002, 0.04, 0.003),
            sensed(truth.inv().apply(field) + self.magnet, self.soft_iron, 0.7, 0.06),
        ]
        late = np.maximum(np.arange(len(t)) - round(self.latency * RATE), 0)
        kept = np.arange(self.every - 1, len(t), self.every)
        readings = [x[late][: kept[-1] + 1].reshape(-1, self.every, 3).mean(axis=1) for x in readings]
        stamps = t[kept] + self.rng.uniform(0, self.jitter, len(kept))
        return Log(np.sort(stamps), *readings, truth[kept])


def hand(x, start=5):
    moving = x.ramp(start)
    x.yaw, x.pitch, x.roll = (moving * x.wave(size, 0.03, 0.4) for size in (1.0, 0.5, 0.6))
    x.sway = moving[:, None] * x.waves(0.25, 0.1, 0.6)


def foot(x):
    phase = x.t % 1.1 / 0.66
    swing = np.sin(np.pi * phase) ** 2 * (phase < 1) * (x.t > 5.5)
    x.course = x.yaw = np.cumsum(swing * x.wave(0.6, 0.01, 0.05)) / RATE
    x.speed, x.climb = 4.2 * swing, 0.8 * swing * np.cos(np.pi * phase)
    x.pitch = 1.1 * swing * np.cos(np.pi * phase)


def wrist(x):
    running = x.ramp(5, rise=3)
    x.course = running * x.wave(1.5, 0.003, 0.02)
    x.yaw, x.pitch = x.course + running * x.beat(0.4, 1.4), running * x.beat(0.6, 1.4, 0.5)
    x.roll = 1.2 + running * x.wave(0.15, 0.5, 3)
    x.speed, x.climb = running * (3.2 + x.beat(1.6, 1.4, 2)), running * x.beat(0.8, 2.8)


def drone(x):
    flying = x.ramp(5)
    x.course, x.thrusts = 0 * x.t, True
    x.yaw = flying * x.wave(1.2, 0.005, 0.05)
    x.sway = x.ramp(7, rise=5)[:, None] * x.waves(3, 0.01, 0.12) * [1, 1, 0.3]
    x.shake = flying[:, None] * x.waves(3, 20, 45)
    x.magnet = np.outer(flying * (1 + x.wave(0.2, 0.05, 1)), x.rng.normal(0, 4, 3))  # the motors' current


def boat(x):
    x.course = x.wave(0.4, 0.001, 0.006)
    x.yaw, x.pitch, x.roll = x.course + x.wave(0.04, 0.08, 0.2), x.wave(0.07, 0.1, 0.25), x.wave(0.18, 0.08, 0.16)
    x.speed, x.sway = 4 + 0 * x.t, x.waves(0.7, 0.07, 0.16)


def lift(x):
    x.climb = 2.5 * (x.ramp(8, 30, 3) - x.ramp(45, 70, 3))
    x.field = x.ramp(8, 70)[:, None] * x.waves(6, 0.05, 0.5) + x.rng.normal(0, 3, 3)


def roundabout(x):
    x.speed = 8 * x.ramp(5, rise=6)
    x.yaw = np.cumsum(0.45 * x.ramp(15, 75, 3)) / RATE
    x.shake = x.waves(0.3, 5, 30)


def highway(x):
    x.speed, x.shake = 25 + x.wave(2.5, 0.003, 0.03), x.waves(0.3, 5, 30)
    x.yaw = np.cumsum(x.wave(0.02, 0.003, 0.03)) / RATE


def train(x):
    x.speed = 25 * x.ramp(6, rise=50)
    x.yaw = np.cumsum(x.speed / 1500 * x.ramp(40, 80, 8)) / RATE
    x.shake, x.field = x.waves(0.2, 1, 20), x.ramp(6)[:, None] * x.waves(3, 0.02, 0.3)


def centrifuge(x):
    x.speed = 3 * x.ramp(5, 80, 10)
    x.yaw = np.cumsum(x.speed) / RATE


def aerobatics(x):
    x.speed = 50 + x.wave(4, 0.01, 0.05)
    x.pitch = -2 * np.pi * (x.ramp(15, rise=14) + x.ramp(60, rise=14))
    x.roll = 2 * np.pi * (x.ramp(35, rise=4) - x.ramp(48, rise=3)) + x.wave(0.03, 0.1, 0.5)


def airliner(x):
    x.speed, x.thrusts = 220 + x.wave(2, 0.005, 0.03), True
    x.yaw = np.cumsum(0.02 * x.ramp(25, 70, 10) + x.wave(0.0005, 0.02, 0.3)) / RATE
    x.climb = x.wave(0.3, 0.05, 0.6)
    x.magnet = x.magnet + x.rng.normal(0, 2, 3)


def take_off(x):
    x.speed, x.thrusts = 80 * x.ramp(10, rise=50) + 40 * x.ramp(70, rise=80), True
    x.yaw, x.pitch = 1.2 * x.ramp(100, rise=40), -0.15 * x.ramp(50, rise=5)
    x.shake = x.ramp(10)[:, None] * x.waves(0.3, 2, 30)


def racing_car(x):
    x.speed, x.shake = 35 + x.wave(10, 0.02, 0.08), x.waves(2, 5, 40)
    x.yaw = np.cumsum(0.08 + x.wave(0.12, 0.02, 0.1)) / RATE


def rocket_sled(x):
    x.speed = 150 * x.ramp(10, rise=12) - 150 * x.ramp(30, rise=60)
    x.shake = x.speed[:, None] / 150 * x.waves(3, 5, 40)


def helicopter(x):
    x.course, x.thrusts = 0 * x.t, True
    x.speed, x.yaw = 60 * x.ramp(15, rise=45), x.wave(0.05, 0.02, 0.2)
    x.sway, x.shake = x.waves(0.3, 0.05, 0.4), x.waves(2, 15, 40)


def five_hertz(x):
    hand(x)
    x.every = 20


def jittered(x):
    hand(x)
    x.jitter = 0.03


def warming(x):
    hand(x)
    x.drift = np.outer(1 - np.exp(-x.t / 60), x.rng.normal(0, 0.008, 3))


def noisy_gyro(x):
    hand(x)
    x.gyro_noise = 2e-3


def pushed(x):
    x.speed = 1.5 * np.minimum(x.t, 15)


def turntable(x):
    x.yaw = 0.02 * x.t


def late(x):
    hand(x)
    x.latency = 0.02


def strong_offset(x):
    hand(x)
    x.magnet = x.magnet + x.rng.normal(0, 40, 3)


def soft_iron(x):
    hand(x)
    x.soft_iron = 0.08


def creeping_field(x):
    hand(x)
    x.field = Rotation.from_euler("z", 0.01 * (x.t[:, None] % 60)).apply(EARTH) - EARTH


def leaning(x):
    hand(x)
    x.shake = x.shake + x.rng.normal(0, 0.4, 3)  # an accelerometer that was never calibrated


def desk(x):
    pass


# These were left out of the design, and only the benchmark scores them.


def bicycle(x):
    x.speed, x.thrusts = x.ramp(4, rise=6) * (6 + x.wave(1.2, 0.01, 0.05)), True
    x.yaw = x.ramp(8) * (x.wave(1.0, 0.005, 0.05) + x.wave(0.02, 0.8, 1.4))
    x.shake = x.ramp(4)[:, None] * x.waves(2, 5, 40)


def head(x):
    glances = [(on, x.rng.normal(0, [0.7, 0.15])) for on in x.rng.uniform(3, x.t[-1], 25)]
    x.yaw, x.pitch = sum(np.outer(to, x.ramp(on, on + 3, 0.5)) for on, to in glances)
    x.roll, x.sway = x.wave(0.02, 0.1, 1), x.waves(0.03, 0.1, 1)


def swimmer(x):
    x.course = x.yaw = np.pi * sum(x.ramp(on, rise=2) for on in range(20, int(x.t[-1]), 22))
    x.speed, x.roll, x.pitch = 1.2 + x.beat(0.3, 1), x.beat(0.8, 0.5), x.beat(0.1, 1)


def balloon(x):
    x.course, x.yaw = 0 * x.t, np.cumsum(x.wave(0.15, 0.003, 0.03)) / RATE
    x.pitch, x.roll = x.wave(0.06, 0.15, 0.18), x.wave(0.06, 0.15, 0.18)
    x.sway, x.climb = x.waves(0.6, 0.15, 0.18) * [1, 1, 0], 5 + 0 * x.t
    x.drift = np.outer(x.t / 90, x.rng.normal(0, 0.003, 3))


def excavator(x):
    x.course, x.yaw = 0 * x.t, sum(1.6 * x.ramp(on, on + 12, 4) for on in range(6, int(x.t[-1]), 18))
    x.pitch, x.shake = x.ramp(6) * x.wave(0.3, 0.04, 0.15), x.waves(1, 15, 40)
    x.sway = 4 * np.gradient(np.column_stack([np.cos(x.yaw), np.sin(x.yaw), -x.pitch]), x.t, axis=0)
    x.magnet, x.soft_iron = x.magnet + x.rng.normal(0, 8, 3), 0.04


def skier(x):
    gliding = x.ramp(4, rise=6)
    x.speed, x.thrusts = gliding * (11 + x.beat(1.5, 0.6)), True
    x.yaw, x.pitch = gliding * x.beat(0.5, 0.3), 0.25 + gliding * x.wave(0.03, 0.2, 2)
    x.shake = gliding[:, None] * x.waves(4, 5, 40)


def vacuum_cleaner(x):
    starts = np.arange(4, x.t[-1], 9)
    x.speed = 0.3 * sum(x.ramp(on, on + 6, 0.5) for on in starts)
    x.yaw = sum(x.rng.normal(0, 1.5) * x.ramp(on + 6, rise=2.5) for on in starts)
    x.shake, x.field = x.waves(0.5, 20, 45), x.waves(2, 0.01, 0.1)


BODIES = [hand, foot, wrist, drone, boat, lift, roundabout, highway, train, centrifuge, aerobatics, airliner]
BODIES += [take_off, racing_car, rocket_sled, helicopter, pushed, turntable, desk]
FAULTS = [five_hertz, jittered, warming, noisy_gyro, late, strong_offset, soft_iron, creeping_field, leaning]
LEFT_OUT = [bicycle, head, swimmer, balloon, excavator, skier, vacuum_cleaner]


def simulate(kind, seed=0, seconds=90):
    trip = Trip(seconds, seed)
    kind(trip)
    return trip.log()
