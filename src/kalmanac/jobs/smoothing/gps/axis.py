"""One axis of a GPS track: steady motion or rest, seen through white noise and an error that drifts slowly."""

from typing import Any, NamedTuple

import numpy as np

from ....model.gaussian import Gaussian
from ....model.model import Model
from .receiver import DRIFT_SECONDS

ANY_SPEED = 1e3
_ANYWHERE, _TREMOR = 1e7, 1e-5


class AxisState(NamedTuple):
    position: float
    velocity: float
    drift: float  # in its own standard deviations


def _move(axis: AxisState, dt: float, agility: float, jump: float, parked: float, fresh: float) -> Any:
    same = 1 - fresh
    moving = same * (1 - parked)
    kept, push = same * np.exp(-dt / DRIFT_SECONDS), (moving * agility + parked * _TREMOR) * np.sqrt(dt)
    shift = np.sqrt((push * dt) ** 2 / 12 + jump) + fresh * _ANYWHERE
    factor = np.array([[push * dt / 2, shift, 0], [push + fresh * ANY_SPEED, 0, 0], [0, 0, np.sqrt(1 - kept * kept)]])
    moved = AxisState(same * axis.position + moving * axis.velocity * dt, moving * axis.velocity, kept * axis.drift)
    return Gaussian(moved, factor=factor)


def _receive(axis: AxisState, noise: float, drift: float, doubt: float) -> Any:
    return Gaussian(axis.position + drift * axis.drift, var=noise * noise * doubt)


def axis_model() -> Any:
    """The model. Its inputs `noise` and `drift` are metres, and `agility` is m/s of change in a second.

    `jump` (m²) lets the position leap on the way to the next row, and `parked` (0 or 1) holds it until then.
    """
    return Model(Gaussian(AxisState(0.0, 0.0, 0.0), std=[_ANYWHERE, ANY_SPEED, 1.0]), _move, _receive)


def reading_variance(cov: np.ndarray, drift: np.ndarray) -> np.ndarray:
    """The variance (T,) of position plus drift, from the state's covariance (T, 3, 3)."""
    return cov[:, 0, 0] + drift * (2 * cov[:, 0, 2] + drift * cov[:, 2, 2])
