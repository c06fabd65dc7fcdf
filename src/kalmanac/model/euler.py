"""Roll, pitch and yaw: turns about the body's x, y and z axes, of which yaw is made first."""

import numpy as np


def euler_angles(quaternion: np.ndarray) -> np.ndarray:
    """(T, 3) roll, pitch and yaw of (T, 4) quaternions."""
    w, x, y, z = quaternion.T  # half sums and differences stay exact when the x axis points straight up
    total, difference = np.arctan2(z + x, w - y), np.arctan2(z - x, w + y)
    pitch = 2 * np.arctan2(np.hypot(z - x, w + y), np.hypot(z + x, w - y)) - np.pi / 2
    return np.asarray((np.column_stack([total - difference, pitch, total + difference]) + np.pi) % (2 * np.pi) - np.pi)


def euler_variance(angles: np.ndarray, cov: np.ndarray, which: int) -> np.ndarray:
    """Of roll, pitch or yaw, to first order, from the covariance of a rotation vector in the body frame."""
    roll, pitch, _ = angles.T
    sin, cos = np.sin(roll), np.cos(roll)
    tan, sec, zero = np.tan(pitch), 1 / np.cos(pitch), np.zeros(len(pitch))
    slopes = np.array([[zero + 1, sin * tan, cos * tan], [zero, cos, -sin], [zero, sin * sec, cos * sec]][which])
    with np.errstate(invalid="ignore"):
        var = np.einsum("it,tij,jt->t", slopes, cov, slopes)
    return np.where(np.isnan(var), np.inf, np.maximum(var, 0))
