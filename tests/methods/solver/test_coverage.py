"""A seeded study: on data simulated from the model, from a vague start, the 95% interval holds the truth that often."""

from functools import cache

import numpy as np
import pytest

import kalmanac as km
from kalmanac import Gaussian

RUNS = 40


def beacons():
    """One range a row, to four beacons in turn."""
    motion, corners = km.ConstantVelocity(2, diffusion=0.02), np.array([[0, 0], [20, 0], [20, 15], [0, 15.0]])
    prior = Gaussian(motion.State(np.array([10, 7.5]), np.zeros(2)), std=[4, 4, 0.3, 0.3])
    model = km.Model(prior, motion, km.Range(at="place", std=0.1))
    return model, np.arange(80) * 0.25, {"place": np.tile(corners, (1, 20, 1))}


def car():
    """It may be heading almost anywhere, and only its position is read."""
    motion = km.ConstantTurn(diffusion=[0.1, 0.001])
    prior = Gaussian(motion.State(0, 0, 10, 0, 0), std=[5, 5, 2, 1.5, 0.1])
    return km.Model(prior, motion, km.Position(std=1)), np.arange(80) * 0.2, {}


def pendulum():
    """Only how far it hangs to the side is read."""

    def swing(x, dt):
        rate = x[1] - 9.81 * np.sin(x[0]) * dt
        return Gaussian([x[0] + rate * dt, rate], cov=0.01 * np.array([[dt**3 / 3, dt**2 / 2], [dt**2 / 2, dt]]))

    model = km.Model(Gaussian([1.0, 0.0], std=0.5), swing, lambda x: Gaussian(np.sin(x[0]), std=0.1))
    return model, np.arange(100) * 0.05, {}


def battery():
    """Its charge and the voltage of one RC pair. The open-circuit voltage is steep at the ends and flat between."""

    def drain(x, dt, current):
        decay = np.exp(-dt / 60)
        return Gaussian([x[0] - current * dt / 7200, decay * x[1] + 0.02 * (1 - decay) * current], std=[2e-4, 5e-4])

    def voltage(x, current):
        open_circuit = 3.5 + 0.3 * x[0] - 0.5 * np.exp(-8 * x[0]) + 0.35 * np.exp(5 * (x[0] - 1))
        return Gaussian(open_circuit - x[1] - 0.05 * current, std=0.005)

    model = km.Model(Gaussian([0.7, 0.0], std=[0.2, 0.01]), drain, voltage)
    return model, np.arange(100) * 10.0, {"current": np.resize(np.repeat([4.0, 0.0], 10), (1, 100))}


def bearings():
    """The range shows only once the observer has turned."""
    motion, t = km.ConstantVelocity(2, diffusion=1e-4), np.arange(60) * 10.0
    observer = np.c_[5 * np.minimum(t, 250) - 4 * np.maximum(t - 250, 0), 3 * np.maximum(t - 250, 0)]

    def sonar(target, observer):
        east, north = target.position - observer
        return Gaussian(np.arctan2(north, east), std=0.01)

    prior = Gaussian(motion.State(np.array([1000.0, 5000.0]), np.zeros(2)), std=[1500, 1500, 3, 3])
    return km.Model(prior, motion, sonar), t, {"observer": observer[None]}


@cache
def simulated(problem, seed):
    model, t, inputs = problem()
    return model, t, inputs, *km.simulate(model, np.tile(t, (RUNS, 1)), inputs=inputs, rng=seed)


def coverage(problem, verb, method, seed=0):
    model, t, inputs, truth, y = simulated(problem, seed)
    path = verb(model, y, t, inputs=inputs, method=method)
    return np.mean(abs(path.space.minus(truth.T, path.mean.T).T) < 1.96 * path.std)


@pytest.mark.parametrize("verb", [km.filter, km.smooth], ids=["filter", "smooth"])
@pytest.mark.parametrize("method", [km.Extended(), km.Unscented()], ids=["extended", "unscented"])
@pytest.mark.parametrize(
    ("problem", "least"), [(beacons, 0.9), (car, 0.9), (pendulum, 0.9), (battery, 0.9), (bearings, 0.88)]
)
def test_the_interval_holds_the_truth_as_often_as_it_says(problem, least, method, verb):
    assert least < coverage(problem, verb, method) < 0.98


def test_a_lucky_first_guess_does_not_put_the_textbook_smoother_in_the_place_of_the_path():
    model, t, inputs = beacons()
    y = km.simulate(model, np.tile(t, (1500, 1)), inputs=inputs, rng=3000)[1][[159, 929]]  # where it leads by 4 and 5
    unknown = km.Model(Gaussian(model.motion.State(np.zeros(2), np.zeros(2)), std=np.inf), model.motion, model.sensor)
    assert km.smooth(unknown, y, t, inputs=inputs).converged.all()
