"""One axis of a track: steady motion, seen through white noise and an error that drifts.

The size of every shock is an input. So a heavy tail is a variance for each row, and given those the model is linear.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .... import api
from ....model.gaussian import Gaussian
from ....model.model import Model
from ....run.trajectory import Trajectory
from ..batch import so_far
from ..robust import WeightedReadings

DRIFT_SECONDS = 30.0  # for which a reflection, or a set of satellites, lasts
CORNER_SECONDS = 10.0  # between fixes, at which a corner looks like noise
# Changes of velocity in a second, in m/s: a ship on its course, a car in town, and an emergency stop.
CALM, ORDINARY, HARD = 0.05, 1.0, 4.0
FASTEST_TURN = 20.0  # m/s²
REFLECTION = 100.0  # m, the most by which one moves a fix
AT_REST = 2.5  # times the drift on the move: reflections that average out there hold still at a stop
TAIL = 3.0  # degrees of freedom, of every heavy tail
FEWEST_FIXES = 5  # that can show what is usual
NEARBY_FIXES = 31  # over which the surroundings stay the same
_ANYWHERE, ANY_SPEED, _TREMOR = 1e7, 1e3, 1e-5  # m, m/s, and m/s in a second


class Shocks(NamedTuple):
    """Each is (T,). `noise` is the row's own, and the others act on the way to the next row."""

    noise: np.ndarray  # m
    drift: np.ndarray  # m, to which the drift's deviation tends
    agility: np.ndarray  # m/s of change in a second
    jump: np.ndarray  # m², by which the position may leap
    parked: np.ndarray  # 1 where it holds still


class TrackEstimate(NamedTuple):
    """`position` and `velocity` are (axes, T), and the rest (T,). The variance leaves out the lasting error."""

    position: np.ndarray
    velocity: np.ndarray
    variance: np.ndarray
    outlier: np.ndarray
    shocks: Shocks


def squared(vectors: np.ndarray) -> np.ndarray:
    """The squared lengths (T,) of vectors (axes, T)."""
    return np.einsum("at,at->t", vectors, vectors)


def is_gap(wait: np.ndarray, interval: np.ndarray | float) -> np.ndarray:
    """Whether so many seconds with no fix are long, for a log with this usual interval."""
    return wait > np.maximum(CORNER_SECONDS, 3 * interval)


def moved(
    state: np.ndarray, dt: float, agility: float, drift: float, jump: float, parked: float, fresh: float
) -> Gaussian:
    """The state is the positions, the velocities and then the drifts of any number of axes. `fresh` begins a track."""
    position, velocity, error = state.reshape(3, -1)
    same = 1 - fresh
    moving = same * (1 - parked)
    kept, push = same * np.exp(-dt / DRIFT_SECONDS), (moving * agility + parked * _TREMOR) * np.sqrt(dt)
    shift = np.sqrt((push * dt) ** 2 / 12 + jump) + fresh * _ANYWHERE
    slip = drift * np.sqrt(1 - kept * kept)
    factor = np.array([[push * dt / 2, shift, 0], [push + fresh * ANY_SPEED, 0, 0], [0, 0, slip]])
    mean = np.concatenate([same * position + moving * velocity * dt, moving * velocity, kept * error])
    return Gaussian(mean, factor=np.kron(factor, np.eye(len(position))))


def _receive(state: np.ndarray, noise: float, doubt: float) -> Gaussian:
    return Gaussian(state[0] + state[2], var=noise * noise * doubt)


def run(verb: Callable[..., Trajectory], readings: WeightedReadings, shocks: Shocks, axis: int) -> Trajectory:
    """`km.filter` or `km.smooth` along one axis. All axes have the same covariances."""
    prior = Gaussian(np.zeros(3), std=[_ANYWHERE, ANY_SPEED, shocks.drift[0]])
    return readings.run(verb, Model(prior, moved, _receive), axis, **shocks._asdict())


def log_likelihoods(readings: WeightedReadings, shocks: Shocks) -> np.ndarray:
    """Of each fix given the earlier ones, from a filter for each axis. It is 0 where a fix only pins the track down."""
    misfit = np.zeros(len(readings.t))
    for axis in range(len(readings.y)):
        innovations = run(api.filter, readings, shocks, axis).innovations
        misfit += innovations.nis
        variance = innovations.cov.ravel()
        del innovations
    used = readings.weight > 0
    return np.where(used & (so_far(used, readings.track) > 2), -(readings.axes * np.log(variance) + misfit) / 2, 0.0)
