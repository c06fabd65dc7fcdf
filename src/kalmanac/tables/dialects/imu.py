"""Inertial sensors."""

from .dialect import Dialect

IMU: list[Dialect] = []
