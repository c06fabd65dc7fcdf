"""What the navigator must know of a vehicle and its sensors: given by the user, or learnt."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from ...model.rotation import Rotation


@dataclass(frozen=True)
class Calibration:
    """What the user gave. Vectors are on the IMU's axes, and None is to be learnt."""

    attitude: Rotation | None = None  # of the IMU at the first fix, to east, north and up
    mounting: Rotation | None = None  # from the IMU's axes to the vehicle's forward, left and up
    lever_arm: np.ndarray | None = None  # m from the IMU to the antenna
    clock_offset: float | None = None  # s to add to the IMU's times
    gyro_noise: float | None = None  # rad/s/√Hz
    accel_noise: float | None = None  # m/s²/√Hz
    fix_noise: float | None = None  # m on each level axis
    rolls: bool | None = None  # whether the vehicle rolls without slipping


@dataclass(frozen=True)
class Rig:
    """The model is linearised about these, so the first five need only be near the truth."""

    position: np.ndarray  # at the start
    velocity: np.ndarray
    attitude: Rotation
    gyro_bias: np.ndarray
    clock_offset: float
    axes: np.ndarray  # forward, left and up, as rows
    axes_error: float = 0.0  # rad, by which an unsure heading may have turned them
    mounting_error: float = math.inf  # rad, about the vertical, by what the wheels show. Zero if it was given
    slip: float = 0.0  # m/s, of a vehicle that rolls. Zero for one that moves freely
    slides: tuple[float, ...] = ()  # the times at which it did not roll
    shifts: tuple[float, ...] = ()  # those at which its direction of travel crept round, on the IMU's axes
    stops: bool = False  # whether a steady IMU, on a slow vehicle, means rest
    imu_scale: float = 1.0  # on the noise that the IMU shows
    fix_scale: float = 1.0  # on the jitter that the receiver's stated error implies
    height_scale: float = 1.0  # on that again, upward
    drift_scales: tuple[float, ...] = (1.0, 1.0)  # on that error itself, which is slow: level and upward
    multipath: np.ndarray | None = None  # at each fix, level and upward, in stated errors
    upsets: np.ndarray | None = None  # at each fix, whether the IMU was to blame instead
    is_seen_late: bool = False  # whether that was judged by earlier fixes only
    velocity_scale: float = 1.0
    size: float = 1.0  # on a car's distances from the IMU to the antenna and to the axle
    rivals: tuple[float, ...] = ()  # other headings that are still possible, as turns from this one

    @property
    def tuning(self) -> tuple[float, ...]:
        """The switches and the scales."""
        receiver = self.fix_scale, self.height_scale, *self.drift_scales, self.velocity_scale
        return self.slip, self.stops, self.imu_scale, *receiver, self.size

    @property
    def multipath_share(self) -> float:
        return 0.0 if self.multipath is None else float(self.multipath.any(axis=1).mean())

    def free(self) -> Rig:
        return replace(self, slip=0.0)

    def turned(self, angle: float) -> Rig:
        """The same motion, of an IMU that points another way."""
        attitude = Rotation.from_rotvec([0, 0, angle]) @ self.attitude
        return replace(self, attitude=attitude, axes=self.axes @ (self.attitude.inv() @ attitude).as_matrix())
