"""From the filter's steps to every row of the IMU, in degrees and on the level axes of each place."""

from __future__ import annotations

import numpy as np

from ...model.earth import STANDARD_GRAVITY
from ...model.rotation import SO3, conjugate, euler, exp, multiply
from ..strapdown import cross, rotate
from .journey import Journey
from .rig import Rig
from .solution import NavigationSolution

COLUMNS = (
    *("lat", "lon", "height", "position_std", "height_std", "ve", "vn", "vu", "speed", "course"),
    *("qw", "qx", "qy", "qz", "roll", "pitch", "yaw", "tilt_std", "yaw_std"),
)
SKEW = 0.002  # rad, by which a MEMS unit's axes are out of square, so that its attitude is defined no better
_BLOCK = 1 << 14  # rows, whose arrays stay in the cache
_SO3 = SO3()


class Interpolator:
    """Each step is carried on by the IMU. A smoothed one is also bent, so that it ends where the next begins."""

    def __init__(self, journey: Journey, rig: Rig, solution: NavigationSolution) -> None:
        self.imu, self.frame, self.solution, self.causal = journey.imu, journey.route.frame, solution, journey.causal
        self.t = solution.t - rig.clock_offset
        self.up = rig.axes[2]
        self.has_height, self.hidden_relief = journey.route.has_height, journey.route.hidden_relief
        attitude, self.sums = self.imu.at(self.t)
        self.frames = multiply(solution.attitude, conjugate(attitude))  # of the IMU's integrals, in the world
        lat, lon, _ = self.frame.degrees(solution.position)
        up = rotate(conjugate(self.frame.levelling(lat, lon)), np.array([[0.0], [0.0], [1.0]]))
        self.fall = -STANDARD_GRAVITY * up - rotate(solution.attitude, solution.accel_bias)
        self.deviations = _deviations(solution, up)
        self.misses = np.zeros((3, 3, len(self.t)))
        if self.causal:  # fixes that it disbelieves may yet prove right
            self.deviations[0] = np.hypot(self.deviations[0], journey.route.dissent(solution.t, lat, lon) / 2)
        else:
            steps = np.arange(len(self.t) - 1)
            position, velocity, attitude = self._carried(steps, self.t[1:], *self.imu.at(self.t[1:]))
            self.misses[0, :, :-1] = solution.position[:, 1:] - position
            self.misses[1, :, :-1] = solution.velocity[:, 1:] - velocity
            self.misses[2, :, :-1] = _SO3.minus(solution.attitude[:, 1:], attitude)
        self.spans = np.diff(self.t, append=np.inf)

    def _carried(
        self, steps: np.ndarray, t: np.ndarray, turned: np.ndarray, sums: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The antenna's position, the IMU's velocity and its attitude, given the IMU's integrals at these times."""
        at = self.solution
        dt = t - self.t[steps]
        frames = self.frames[:, steps]
        attitude = multiply(multiply(frames, turned), exp(-at.gyro_bias[:, steps] * dt))
        change = rotate(frames, sums - self.sums[:, steps]) + self.fall[:, steps] * dt
        velocity, arm = at.velocity[:, steps], at.lever_arm[:, steps]
        swing = rotate(attitude, arm) - rotate(at.attitude[:, steps], arm)
        position = at.position[:, steps] + (velocity + change / 2) * dt + at.clock[steps] * change + swing
        return position, velocity + change, attitude

    def write(self, rows: slice, leads: np.ndarray, out: np.ndarray) -> None:
        """Fill these rows of `out`, (columns, T). Each is stamped later than by the rig's clock, by its lead."""
        for low in range(rows.start, rows.stop, _BLOCK):
            block = slice(low, min(low + _BLOCK, rows.stop))
            out[:, block] = self._columns(block, leads[block])

    def _columns(self, rows: slice, leads: np.ndarray) -> list[np.ndarray]:
        imu, t = self.imu, self.imu.t[rows]
        steps = np.maximum(np.searchsorted(self.t, t, "right") - 1, 0)
        position, velocity, attitude = self._carried(steps, t, imu.attitude[:, rows], imu.velocity[:, rows])
        dt = t - self.t[steps]
        deviations = self.deviations[:, steps]
        if self.causal:
            deviations[:2] += deviations[4] * dt
        else:
            share = dt / self.spans[steps]
            misses = self.misses[:, :, steps]
            position, velocity = position + share * misses[0], velocity + share * misses[1]
            attitude = _SO3.plus(attitude, share * misses[2])
            deviations += share * (self.deviations[:, np.minimum(steps + 1, len(self.t) - 1)] - deviations)
        rate = imu.rate[:, rows] - self.solution.gyro_bias[:, steps]
        velocity = velocity + rotate(attitude, cross(rate, self.solution.lever_arm[:, steps]))
        attitude = _SO3.plus(attitude, rate * leads) if leads.any() else attitude
        lat, lon, height = self.frame.degrees(position + leads * velocity)
        levelling = self.frame.levelling(lat, lon)
        east, north, up = rotate(levelling, velocity)
        attitude = multiply(levelling, attitude)
        unknown = 0.0 if self.has_height else np.nan
        return [
            *(lat, lon, height + unknown, deviations[0], np.hypot(deviations[1], self.hidden_relief) + unknown),
            *(east, north, up, np.hypot(east, north), np.degrees(np.arctan2(east, north)) % 360),
            *attitude,
            *np.degrees(euler(attitude)),
            *np.degrees(deviations[2:4]),
        ]


def _deviations(solution: NavigationSolution, up: np.ndarray) -> np.ndarray:
    """Of the position along each level axis, the height, the tilt, the yaw, and the velocity."""
    position, velocity, attitude = solution.cov
    # The attitude is on the IMU's clock, so in a turn it is off by as much as that clock is.
    turns = _SO3.minus(conjugate(solution.attitude[:, 1:]), conjugate(solution.attitude[:, :-1]))
    rate = np.pad(turns / np.diff(solution.t), ((0, 0), (1, 0)))
    attitude = attitude + rate[:, None] * rate * (solution.clock**2 + solution.clock_var)
    height, yaw = (np.einsum("it,ijt,jt->t", up, cov, up) for cov in (position, attitude))
    level, tilt = (np.trace(position) - height) / 2, (np.trace(attitude) - yaw) / 2
    variances = [level, height, tilt + SKEW**2, np.minimum(yaw + SKEW**2, np.pi**2 / 3), np.trace(velocity) / 3]
    return np.sqrt(np.maximum(variances, 0.0))
