"""Roll, pitch and yaw: turns about the body's x, y and z axes, of which yaw is made first."""

import numpy as np

from .rotation import euler


def euler_angles(quaternion: np.ndarray) -> np.ndarray:
    """(T, 3) roll, pitch and yaw of (T, 4) quaternions."""
    return euler(quaternion.T).T


def euler_variance(angles: np.ndarray, cov: np.ndarray, which: int) -> np.ndarray:
    """Of roll, pitch or yaw, to first order, from the covariance of a rotation vector in the body frame."""
    roll, pitch, _ = angles.T
    sin, cos = np.sin(roll), np.cos(roll)
    tan, sec, zero = np.tan(pitch), 1 / np.cos(pitch), np.zeros(len(pitch))
    slopes = np.array([[zero + 1, sin * tan, cos * tan], [zero, cos, -sin], [zero, sin * sec, cos * sec]][which])
    with np.errstate(invalid="ignore"):
        var = np.einsum("it,tij,jt->t", slopes, cov, slopes)
    return np.where(np.isnan(var), np.inf, np.maximum(var, 0))
