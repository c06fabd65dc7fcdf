"""Orientation from a gyro, an accelerometer and, if there is one, a magnetometer."""

from .estimate import Orientation, orientation

__all__ = ["Orientation", "orientation"]
