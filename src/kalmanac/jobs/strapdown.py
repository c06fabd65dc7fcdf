"""The work done at an IMU's full rate, for `orientation` and `navigate`. Components come first, and rows last."""

import numpy as np

from ..compiler import memory
from ..compiler.cache import kernel
from ..compiler.program import Program
from ..compiler.variables import Variables
from ..model.rotation import Rotation, exp, multiply

LOWER = np.tril_indices(3)


@kernel
def _integration() -> Program:
    p = Program()
    turns, quaternions = p.array("turns", ("rows", 3)), p.array("quaternions", ("rows", 4), writable=True)
    attitude = Variables(p, [1.0, 0.0, 0.0, 0.0])
    for row in p.loop(1, p.size("rows")):
        turned = multiply(attitude.value, exp(turns[row].read()))
        quaternions[row] = attitude.value = Rotation.manifold.canonical(turned)
    return p


def integrate(turns: np.ndarray) -> np.ndarray:
    """Quaternions (4, T) after each of these body-frame rotation vectors (T, 3). The first is not applied."""
    quaternions = memory.empty(len(turns), 4)
    quaternions[:1] = Rotation().quaternion
    _integration()(np.ascontiguousarray(turns, float), quaternions)
    return quaternions.T


@kernel
def _conversion() -> Program:
    p = Program()
    quaternions, rotations = p.array("quaternions", ("rows", 4)), p.array("rotations", ("rows", 3, 3), writable=True)
    for row in p.loop(p.size("rows")):
        rotations[row] = matrix_of(quaternions[row].read())
    return p


def matrices(quaternions: np.ndarray) -> np.ndarray:
    """Rotation matrices (T, 3, 3) of quaternions (4, T)."""
    rotations = memory.empty(quaternions.shape[1], 3, 3)
    _conversion()(np.ascontiguousarray(quaternions.T, float), rotations)
    return rotations


def matrix_of(quaternion: np.ndarray) -> np.ndarray:
    """The rotation matrix of one quaternion, inside a kernel."""
    return np.column_stack([rotate(quaternion, axis) for axis in np.eye(3, dtype=object)])


def symmetric(lower: np.ndarray) -> np.ndarray:
    """Matrices (N, 3, 3) from the entries (N, 6) of their `LOWER` triangles."""
    full = np.empty((len(lower), 3, 3))
    full[:, LOWER[0], LOWER[1]] = full[:, LOWER[1], LOWER[0]] = lower
    return full


def cross(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.array([a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]])


def rotate(quaternions: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """Each of (3, T) vectors, turned by its one of (4, T) quaternions."""
    twice = 2 * cross(quaternions[1:], vectors)
    return vectors + quaternions[0] * twice + cross(quaternions[1:], twice)
