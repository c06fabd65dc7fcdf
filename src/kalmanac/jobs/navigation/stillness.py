"""When the vehicle seems to stand, by what has been read so far."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from .fixes import STEP, LocalFixes
from .imu import Increments
from .model import SPREAD

STEADY_RATE, STEADY_FORCE = 0.005, 0.05  # rad/s and m/s²: how far a standing vehicle's step means vary in two seconds
CREEP, CREEP_GROWTH = 0.15, 0.03  # m/s that pass for rest, and how that grows with each second since a fix
_RECENT = round(2 / STEP)  # steps


class Stillness(NamedTuple):
    """At each step."""

    is_still: np.ndarray
    creep: np.ndarray  # m/s that pass for rest
    rate: np.ndarray  # that the gyro has just read
    shake: np.ndarray  # its error


def stillness(imu: Increments, route: LocalFixes, t: np.ndarray, latest: np.ndarray) -> Stillness:
    """The IMU is steady, and the fixes have not moved since it became so, as they do on a ferry."""
    shake = np.sqrt(_recent_variance(imu.rate))
    is_slow = np.linalg.norm(_recent_mean(imu.rate, _RECENT), axis=1) < 3 * SPREAD["gyro_bias"]
    is_seen = (_recent_mean(imu.gap_weight, _RECENT) < 1e-6) & (np.arange(len(t)) >= _RECENT)
    is_steady = is_slow & is_seen & (shake < STEADY_RATE) & (_recent_variance(imu.force) < STEADY_FORCE**2)
    since = np.minimum(np.maximum.accumulate(np.where(is_steady, 0, latest + 1)), latest)
    has_stayed = np.hypot(*route.positions[:2, latest] - route.positions[:2, since]) <= route.reaches[latest]
    return Stillness(is_steady & has_stayed, _creep(route, t, latest), _recent_mean(imu.rate, 2), 2 * shake)


def _creep(route: LocalFixes, t: np.ndarray, latest: np.ndarray) -> np.ndarray:
    """In an outage a standing vehicle seems to move. That is taken for rest up to a quarter of its usual speed."""
    strides = np.searchsorted(route.t, route.strides)
    speeds = np.linalg.norm(np.diff(route.positions[:, strides]), axis=0) / np.diff(route.strides)
    usual = np.r_[0.0, 0.0, np.cumsum(speeds) / np.arange(1, len(speeds) + 1)]
    most = usual[np.searchsorted(route.strides, t, "right")] / 4
    return np.maximum(np.minimum(CREEP_GROWTH * (t - route.t[latest]), most), CREEP)


def _recent_mean(values: np.ndarray, count: int) -> np.ndarray:
    """Over the steps that have ended at each row."""
    sums = np.cumsum(np.concatenate([np.repeat(values[:1], count + 1, axis=0), values[:-1]]), axis=0)
    return (sums[count:] - sums[:-count]) / count


def _recent_variance(values: np.ndarray) -> np.ndarray:
    return abs(_recent_mean(values**2, _RECENT) - _recent_mean(values, _RECENT) ** 2).mean(axis=1)
