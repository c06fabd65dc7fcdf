"""Problems on which one linearisation loses the track, from a vague start and from an unknown one."""

from typing import NamedTuple

import numpy as np
import pytest

import kalmanac as km
from kalmanac import Gaussian

RUNS = 12


def satellites():
    """Pseudoranges, with the receiver's clock. An unknown start is at the centre of the Earth."""
    sky = 2.6e7 * np.array([[0.9, 0.1, 0.4], [0.6, 0.6, 0.5], [0.7, -0.6, 0.4], [0.8, 0.1, -0.6], [0.5, -0.1, 0.8]])
    sensor = lambda x: Gaussian(np.sqrt(((x[:3] - sky) ** 2).sum(axis=1)) + x[3], std=3)
    model = km.Model(Gaussian([6.3e6, 0, 0, 0], std=[1e5, 1e6, 1e6, 1e5]), km.RandomWalk(diffusion=1), sensor)
    return model, np.zeros(4), np.arange(30.0)


def orbit():
    """Angles alone, from a station on a turning planet."""

    def fall(x, dt):
        pull = lambda position: -dt / 2 * position / np.linalg.norm(position) ** 3
        velocity = x[2:] + pull(x[:2])
        position = x[:2] + dt * velocity
        return Gaussian(np.concatenate([position, velocity + pull(position)]), std=[0, 0, 1e-5, 1e-5])

    sensor = lambda x, t: Gaussian(np.arctan2(x[1] - 0.3 * np.sin(t / 5), x[0] - 0.3 * np.cos(t / 5)), std=1e-3)
    model = km.Model(Gaussian([1.2, 0, 0, 0.95], std=[0.15, 0.3, 0.1, 0.07]), fall, sensor)
    return model, [1, 0, 0, 1], np.arange(150) * 0.05


def lorenz():
    """One coordinate is read, and rho is part of the state."""

    def flow(state):
        x, y, z, rho = state
        for _ in range(2):
            x, y, z = x + 0.1 * (y - x), y + 0.01 * (x * (rho - z) - y), z + 0.01 * (x * y - 8 / 3 * z)
        return Gaussian([x, y, z, rho], std=[0.05, 0.05, 0.05, 0])

    model = km.Model(Gaussian([0, 0, 25, 28], std=[8, 8, 8, 5]), flow, lambda x: Gaussian(x[0], std=1))
    return model, np.zeros(4), np.arange(300.0)


class Attitude(NamedTuple):
    rotation: km.Rotation
    bias: np.ndarray


def attitude():
    """Gravity and the magnetic field, with a biased gyroscope."""

    def turn(x, dt, t):
        step = km.Rotation.from_rotvec((np.array([np.sin(t), 0.3, np.cos(0.7 * t)]) - x.bias) * dt)
        return Gaussian(Attitude(x.rotation @ step, x.bias), std=[1e-3, 1e-3, 1e-3, 0, 0, 0])

    sensor = lambda x: Gaussian(np.concatenate([x.rotation.inv() @ v for v in ([0, 0, 1], [0.5, 0, -0.85])]), std=0.05)
    level = Attitude(km.Rotation(), np.zeros(3))
    return km.Model(Gaussian(level, std=np.repeat([2, 0.05], 3)), turn, sensor), level, np.arange(100) * 0.1


def parked():
    """A robot that faces anywhere stands still at first, so that its motion starts out straight."""
    odometry = km.Odometry(diffusion=[1e-4, 1e-4, 1e-5])
    motion, start = lambda x, dt, t: odometry(x, dt, 2.0 * (t > 10), 0.0), odometry.State(0, 0, 0)
    return km.Model(Gaussian(start, std=[5, 5, 2]), motion, km.Position(std=1)), start, np.arange(300) * 0.1


@pytest.mark.parametrize("is_unknown", [False, True], ids=["vague", "unknown"])
@pytest.mark.parametrize("problem", [satellites, orbit, lorenz, attitude, parked])
def test_no_run_ends_far_from_the_truth_with_a_small_deviation(problem, is_unknown):
    model, guess, t = problem()
    truth, y = km.simulate(model, np.tile(t, (RUNS, 1)), rng=0)
    model = km.Model(Gaussian(guess, std=np.inf), model.motion, model.sensor) if is_unknown else model
    for verb in (km.filter, km.smooth):
        path = verb(model, y, t)
        errors = abs(path.space.minus(truth.T, path.mean.T).T) / path.std
        assert np.isfinite(path.std[:, -1]).all() and errors[:, -1].max() < 5
        assert np.mean(errors < 1.96) > 0.87
    assert path.converged.mean() > 0.9  # it is False where the one-pass answer stands


@pytest.mark.parametrize(
    ("motion", "sensor", "true", "std"),
    [
        (lambda x: Gaussian([x[1] * x[0], x[1]], std=[1, 0]), lambda x: Gaussian(x[0], std=1), 0.6, 0.15),
        (lambda x: Gaussian([0.8 * x[0], x[1]], std=[0.6, 0]), lambda x: Gaussian(x[1] * x[0], std=0.3), 1.0, 0.3),
    ],
    ids=["an autoregression's coefficient", "a sensor's gain"],
)
@pytest.mark.parametrize("constraints", [[], [km.Constraint(lambda x: x[1], lower=0)]], ids=["free", "positive"])
def test_a_parameter_that_multiplies_a_noisy_state_is_not_biased(motion, sensor, true, std, constraints):
    """The peak of the joint density over both is biased, however many the readings."""
    y = km.simulate(km.Model(Gaussian([0, true], std=[1, 0]), motion, sensor), np.arange(1000), rng=0)[1]
    for verb in (km.filter, km.smooth):
        path = verb(km.Model(Gaussian([0, true], std=[1, std]), motion, sensor, constraints=constraints), y)
        assert abs(path.mean[-1, 1] - true) < 3.5 * path.std[-1, 1]


def test_chaos_with_no_process_noise():
    henon = lambda x: Gaussian([1 - 1.4 * x[0] ** 2 + x[1], 0.3 * x[0]], std=0)
    model = km.Model(Gaussian([0.0, 0.0], std=0.1), henon, lambda x: Gaussian(x[0], std=0.02))
    truth, y = km.simulate(model, np.arange(300), rng=1)
    assert np.std(km.smooth(model, y).mean - truth) < np.std(km.filter(model, y).mean - truth) < 0.02
