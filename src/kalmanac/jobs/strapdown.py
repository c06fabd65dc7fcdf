"""The work done at an IMU's full rate, for `orientation` and `navigate`. Components come first, and rows last."""

from typing import NamedTuple

import numpy as np

from .. import api
from ..methods.extended import Extended
from ..model.gaussian import Gaussian
from ..model.model import Model
from ..model.rotation import Rotation, multiply

_BLOCK = 1 << 15  # rows, so that the filter's arrays stay small


class _Pose(NamedTuple):
    rotation: Rotation


def _turn(pose: _Pose, turn: np.ndarray) -> Gaussian:
    return Gaussian(_Pose(pose.rotation @ Rotation.from_rotvec(turn)), std=0)


_GYRO = Model(Gaussian(_Pose(Rotation()), std=0), _turn, lambda pose: Gaussian(0.0, std=1))


def integrate(turns: np.ndarray) -> np.ndarray:
    """Quaternions (4, T) after each of these body-frame rotation vectors (T, 3). The first is not applied."""
    quaternions = np.empty((4, len(turns)))
    quaternions[:, :1] = Rotation().quaternion[:, None]
    for low in range(0, len(turns) - 1, _BLOCK):
        own = ahead(turns[low : low + _BLOCK + 1])
        path = api.filter(_GYRO, np.full(len(own), np.nan), inputs={"turn": own}, method=Extended(iterations=1))
        quaternions[:, low : low + len(own)] = multiply(quaternions[:, low], path.mean.T)
    return quaternions


def ahead(values: np.ndarray) -> np.ndarray:
    """Each row's successor. A motion sees the row that it leaves, but a reading tells of the time before it."""
    return np.concatenate([values[1:], values[-1:]])


def cross(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.array([a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]])


def rotate(quaternions: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """Each of (3, T) vectors, turned by its one of (4, T) quaternions."""
    twice = 2 * cross(quaternions[1:], vectors)
    return vectors + quaternions[0] * twice + cross(quaternions[1:], twice)
