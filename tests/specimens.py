"""Small models and assertions that the engine's tests share."""

import gc
import os
import struct
import subprocess
import sys
import tracemalloc
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

import kalmanac as km
from kalmanac import Gaussian, Rotation
from kalmanac.compiler import cache

both_verbs = pytest.mark.parametrize("verb", [km.filter, km.smooth], ids=["filter", "smooth"])
both_tiers = pytest.mark.parametrize("tier", ["unrolled", "looped"])
may_not_fit = pytest.mark.filterwarnings("ignore::kalmanac.MisfitWarning")  # for readings that are not the model's
may_be_slow = pytest.mark.filterwarnings("ignore::kalmanac.SlowModelWarning")


def bytes_kept(action, repeats):
    """What `action(k)` leaves allocated, once it has warmed up."""
    action(0)
    tracemalloc.start(100)
    try:
        for k in range(1, repeats):
            action(k)
        gc.collect()
        snapshot = tracemalloc.take_snapshot()
    finally:
        tracemalloc.stop()
    # The test runner has a thread of its own, which may be handed a list of tests at any moment.
    beneath_this_call = tracemalloc.Filter(True, __file__, all_frames=True)
    return sum(trace.size for trace in snapshot.filter_traces([beneath_this_call]).traces)


def forget_kernels(monkeypatch):
    """Write programs anew, as a test that changes how they are written must."""
    monkeypatch.setattr(cache, "_kept", type(cache._kept)())
    monkeypatch.setattr(cache.disk, "source_stamp", lambda: os.urandom(8))


def use_tier(monkeypatch, tier):
    """Send even a small model down the path of the large ones, unless `tier` is "unrolled"."""
    if tier == "formed":  # as the largest do, try Cholesky's method first
        monkeypatch.setattr("kalmanac.linalg.combine.WORTH_FORMING", 0)
        forget_kernels(monkeypatch)
    if tier != "unrolled":
        monkeypatch.setattr("kalmanac.methods.kalman.kernels.UNROLL_BUDGET", 0)


def close(actual, expected, tol=1e-9):
    np.testing.assert_allclose(actual, expected, rtol=tol, atol=tol, equal_nan=False)


def same_moments(path, expected, tol=1e-9, rows=slice(None)):
    """The chosen rows of a path have the expected means and covariances."""
    close(np.ravel(path.mean[rows]), np.ravel(expected.mean), tol)
    close(np.ravel(path.cov[rows]), np.ravel(expected.cov), tol)


def same_path(path, expected, tol=1e-9, rows=slice(None)):
    same_moments(path, expected, tol, rows)
    close(path.loglik, expected.loglik, tol)


def wrap(angle):
    return (angle + np.pi) % (2 * np.pi) - np.pi


def opaque(number):
    """The identity, by a route that no tracer can follow."""
    return struct.unpack("d", struct.pack("d", number))[0]


each_route = pytest.mark.parametrize(
    ("through", "tier"),
    [(lambda x: x, "unrolled"), (lambda x: x, "looped"), (opaque, "unrolled")],
    ids=["unrolled", "looped", "python"],
)


def run_script(source, *arguments):
    """Run code in a fresh interpreter that can import these modules, and return what it prints."""
    command = [sys.executable, "-c", source, *map(str, arguments)]
    done = subprocess.run(command, cwd=Path(__file__).parent, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return done.stdout


def linear_model(system):
    """The model of an oracle's system with constant matrices."""
    unknown = np.isinf(system.P0).any()
    prior = Gaussian(system.x0, var=np.diag(system.P0)) if unknown else Gaussian(system.x0, cov=system.P0)
    return km.Model(prior, km.Linear(system.F, cov=system.Q), km.Linear(system.H, cov=system.R))


def walk(prior=2.0, diffusion=0.5, noise=3.0):
    """A number that wanders and is read directly; all three are variances."""
    motion = lambda x, dt: Gaussian(x, var=diffusion * dt)
    return km.Model(Gaussian(0.0, var=prior), motion, lambda x: Gaussian(x, var=noise))


def pushed_walk():
    """A walk with one input to its motion, `push`, and one to its sensor, `accuracy`."""
    motion = lambda x, dt, push: Gaussian(x + push * dt, var=0.5 * dt)
    return km.Model(Gaussian(0.0, var=2.0), motion, lambda x, accuracy: Gaussian(x, std=accuracy))


def vehicle(prior=10.0, diffusion=0.5, noise=2.0):
    """Constant velocity in the plane, with a position sensor."""
    motion = km.ConstantVelocity(2, diffusion=diffusion)
    start = Gaussian(motion.State(np.zeros(2), np.zeros(2)), var=prior)
    return km.Model(start, motion, lambda state: Gaussian(state.position, var=noise))


def track(*shape, seed=0, missing=0.2):
    """Readings (*shape, 2) with holes, and uneven times of that shape."""
    rng = np.random.default_rng(seed)
    y = rng.normal(size=(*shape, 2)).cumsum(axis=-2)
    y[rng.random(y.shape) < missing] = np.nan
    return y, rng.uniform(0.1, 1.0, shape).cumsum(axis=-1)


class Pose(NamedTuple):
    x: float
    y: float
    heading: km.Angle


class Fix(NamedTuple):
    x: float
    y: float
    compass: km.Angle


def robot(heading=0.0):
    """A robot that drives at unit speed, turns by the input `turn`, and reads its whole pose."""

    def drive(pose, dt, turn):
        x, y = pose.x + dt * np.cos(pose.heading), pose.y + dt * np.sin(pose.heading)
        return Gaussian(Pose(x, y, pose.heading + turn * dt), std=np.sqrt(dt) * np.array([0.05, 0.05, 0.02]))

    sensor = lambda pose: Gaussian(Fix(*pose), std=[0.3, 0.3, 0.1])
    return km.Model(Gaussian(Pose(0.0, 0.0, heading), std=0.2), drive, sensor)


class Sighting(NamedTuple):
    range: float
    bearing: km.Angle


def cart(through=lambda x: x, prior=4.0, noise=0.3):
    def roll(x, dt, push):
        return Gaussian(np.array([x[0] + dt * through(x[1]), x[1] + dt * push]), var=0.2 * dt)

    sensors = {
        "fix": lambda x, accuracy: Gaussian(through(x[0]), std=accuracy),
        "speed": lambda x: Gaussian(np.array([x[1], x[0] + x[1]]), var=noise),
    }
    return km.Model(Gaussian(np.zeros(2), var=prior), roll, sensors)


class Body(NamedTuple):
    attitude: km.Rotation
    spin: np.ndarray


TILTED = Rotation.from_rotvec([1.0, -2.0, 2.1])  # nearly half a turn, where the quaternion's sign flips


def tumbler(through=lambda x: x):
    def turn(body, dt):
        spin = np.array([through(x) for x in body.spin])
        return Gaussian(Body(body.attitude @ Rotation.from_rotvec(spin * dt), spin), var=1e-3 * dt)

    prior = Gaussian(Body(TILTED, np.array([1.0, -0.5, 2.0])), std=0.1)
    return km.Model(prior, turn, lambda body: Gaussian(body.attitude.inv() @ [0, 0.6, 0.8], std=0.05))
