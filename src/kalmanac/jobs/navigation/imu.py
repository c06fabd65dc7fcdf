"""Running integrals of an IMU, so that a step between any two times is a difference."""

from __future__ import annotations

from itertools import product
from typing import NamedTuple

import numpy as np

from ...model.rotation import conjugate, exp, log, multiply
from ..hangs import MISSED
from ..strapdown import LOWER, integrate, rotate, symmetric

ALIASED = 0.25  # the share of the vibration that does not average out
LONE = 30.0  # times the usual roughness, past which it is a knock or a garbled reading, and none of it does


class Imu(NamedTuple):
    """Seconds in order, and (T, 3) readings in rad/s and m/s², which are NaN where a row has none."""

    t: np.ndarray
    gyro: np.ndarray
    accel: np.ndarray


class Increments(NamedTuple):
    """For each of N steps. The vibrations are (N, 3, 3) spectral densities."""

    rate: np.ndarray  # (N, 3), at which a steady turn would end as the body did
    force: np.ndarray  # (N, 3) mean specific force, in the frame halfway through that turn
    gyro_vibration: np.ndarray
    accel_vibration: np.ndarray
    gap_weight: np.ndarray  # the share of the step that lies in a gap, times the gap's age in seconds if that is more


class Integrals:
    """`attitude` turns the body into its frame at the first row, and `velocity` sums the specific force there."""

    def __init__(self, imu: Imu, causal: bool) -> None:
        gyro, accel = _Channel(imu.t, imu.gyro, causal), _Channel(imu.t, imu.accel, causal)
        self.t, spans = imu.t, np.diff(imu.t, prepend=imu.t[0])
        self.rate = _between_rows(gyro.held)
        self.attitude = integrate((self.rate * spans).T)
        self.velocity = np.cumsum(_between_rows(rotate(self.attitude, accel.held)) * spans, axis=1)
        age = np.maximum(gyro.gap_age, accel.gap_age)
        gap_weight = np.where(age > 0, np.maximum(age, 1.0), 0.0)
        self.sums = np.empty((13, len(spans)))  # of the vibrations' lower triangles, and of the gap_weight
        for k, (rough, (i, j)) in enumerate(product([gyro.rough, accel.rough], zip(*LOWER, strict=True))):
            self.sums[k] = rough[i] * rough[j]
        self.sums[12] = gap_weight
        self.sums *= spans
        np.cumsum(self.sums, axis=1, out=self.sums)

    def at(self, times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The attitude and the velocity."""
        rows, _ = self._places(times)
        attitude = multiply(self.attitude[:, rows], exp(self.rate[:, rows] * (times - self.t[rows])))
        return attitude, self._interpolated(self.velocity, times)

    def increments(self, times: np.ndarray) -> Increments:
        attitude, velocity = self.at(times)
        dt = np.diff(times)
        turn = log(multiply(conjugate(attitude[:, :-1]), attitude[:, 1:]))
        halfway = multiply(attitude[:, :-1], exp(turn / 2))
        force = rotate(conjugate(halfway), np.diff(velocity)) / dt
        means = np.diff(self._interpolated(self.sums, times)) / dt
        return Increments((turn / dt).T, force.T, symmetric(means[:6].T), symmetric(means[6:12].T), means[12])

    def _places(self, times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The row that ends each time's interval, and the share of the interval that is left."""
        rows = np.clip(np.searchsorted(self.t, times), 1, len(self.t) - 1)
        return rows, (self.t[rows] - times) / np.maximum(self.t[rows] - self.t[rows - 1], 1e-12)

    def _interpolated(self, sums: np.ndarray, times: np.ndarray) -> np.ndarray:
        rows, left = self._places(times)
        return sums[:, rows] - left * (sums[:, rows] - sums[:, rows - 1])


class _Channel:
    """One sensor at every row, where it may have had a reading in only some. With hindsight, a gap is a ramp."""

    def __init__(self, t: np.ndarray, readings: np.ndarray, causal: bool) -> None:
        is_read = ~np.isnan(readings.sum(axis=1))
        times = t[is_read]
        values = np.ascontiguousarray(readings[is_read].T)
        latest = np.maximum(np.cumsum(is_read) - 1, 0)
        interval = np.median(np.diff(times[:200]))
        self.held = values[:, latest]

        waited = t - times[np.maximum(latest - is_read, 0)]
        self.gap_age = np.where(waited > MISSED * interval, waited, 0.0)
        if not causal and len(unread := np.flatnonzero((self.gap_age > 0) & ~is_read)):
            self.held[:, unread] = [np.interp(t[unread], times, axis) for axis in values]

        # Motion is smooth from row to row, so what second differences show is noise and vibration.
        rough = np.zeros(values.shape)
        rough[:, 2:] = np.diff(values, 2) / np.sqrt(6)
        size = np.linalg.norm(rough, axis=0)
        usual = np.cumsum(size) / np.arange(1, len(size) + 1)
        rough[:, size > LONE * usual] /= ALIASED
        self.rough = rough[:, latest] * np.sqrt(interval)


def _between_rows(values: np.ndarray) -> np.ndarray:
    """The mean of each row and the one before."""
    return (values + np.concatenate([values[:, :1], values[:, :-1]], axis=1)) / 2
