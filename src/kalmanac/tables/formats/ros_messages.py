"""The standard columns of ROS's messages, whose units and axes are those of REP 103."""

from collections.abc import Callable
from math import hypot, nan, sqrt
from typing import Any, NamedTuple

IMU, MAGNETOMETER = "sensor_msgs/msg/Imu", "sensor_msgs/msg/MagneticField"


class MessageKind(NamedTuple):
    columns: list[str]
    row: Callable[[Any], tuple[float, ...]]


def _deviations(covariance: Any, size: int = 3) -> list[float]:
    """A variance of zero means that it is unknown."""
    return [sqrt(variance) if variance > 0 else nan for variance in covariance[:: size + 1].tolist()]


def _vector(vector: Any, covariance: Any) -> tuple[float, ...]:
    """A covariance that begins with -1 marks what the device does not measure."""
    return (nan,) * 3 if covariance[0] == -1 else (vector.x, vector.y, vector.z)


def _quaternion(q: Any, is_measured: bool = True) -> tuple[float, ...]:
    return (q.w, q.x, q.y, q.z) if is_measured and hypot(q.w, q.x, q.y, q.z) else (nan,) * 4


def _imu(message: Any) -> tuple[float, ...]:
    return (
        *_vector(message.angular_velocity, message.angular_velocity_covariance),
        *_vector(message.linear_acceleration, message.linear_acceleration_covariance),
        *_deviations(message.angular_velocity_covariance),
        *_deviations(message.linear_acceleration_covariance),
        *_quaternion(message.orientation, message.orientation_covariance[0] != -1),
    )


def _fix(message: Any) -> tuple[float, ...]:
    status = message.status.status
    if status == -1 or message.latitude == message.longitude == 0:  # -2 only says that the driver sets no status
        return (*(nan,) * 6, status)
    east, north, up = _deviations(message.position_covariance) if message.position_covariance_type else (nan,) * 3
    return message.latitude, message.longitude, message.altitude, north, east, up, status


def _odometry(message: Any) -> tuple[float, ...]:
    pose, twist = message.pose.pose, message.twist.twist
    forward, *_, turning = _deviations(message.twist.covariance, 6)
    return (
        *(pose.position.x, pose.position.y, pose.position.z),
        *_quaternion(pose.orientation),
        *(twist.linear.x, twist.linear.y, twist.linear.z, twist.angular.z),
        *_deviations(message.pose.covariance, 6)[:3],
        *(forward, turning),
    )


def _field(message: Any) -> tuple[float, ...]:
    return tuple(1e6 * tesla for tesla in _vector(message.magnetic_field, message.magnetic_field_covariance))


_KINDS = {
    IMU: ("gx gy gz ax ay az sd_gx sd_gy sd_gz sd_ax sd_ay sd_az qw qx qy qz", _imu),
    MAGNETOMETER: ("mx my mz", _field),
    "sensor_msgs/msg/NavSatFix": ("lat lon height sdn sde sdu status", _fix),
    "nav_msgs/msg/Odometry": (
        "x y z qw qx qy qz speed speed_left speed_up yaw_rate sd_x sd_y sd_z sd_speed sd_yaw_rate",
        _odometry,
    ),
}
KINDS = {name: MessageKind(columns.split(), row) for name, (columns, row) in _KINDS.items()}
