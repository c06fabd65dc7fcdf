"""Inertial sensors. Where two rows give the same column, the first that the file has is used."""

from ..checks.imu import DEGREE, GRAVITY
from .dialect import Dialect, Term

_UNIX = "1970-01-01T00:00:00Z"
_APPLE_G = -GRAVITY  # Core Motion counts in g, and a device at rest reads 1 g downwards


def _vector(letter: str, *headers: str, scale: float = 1.0, axes: str = "xyz") -> dict[str, tuple[Term, ...]]:
    """A sensor's three columns, each the sum of these headers with its axis in place of `{}`."""
    return {
        letter + name: tuple(Term(header.format(axis), scale) for header in headers)
        for name, axis in zip("xyz", axes, strict=True)
    }


def _time(header: str, scale: float = 1.0) -> dict[str, tuple[Term, ...]]:
    return {"time": (Term(header, scale),)}


def _core_motion(name: str, rate: str, user: str, gravity: str) -> Dialect:
    columns = _vector("g", rate, axes="XYZ") | _vector("a", user, gravity, scale=_APPLE_G, axes="XYZ")
    return Dialect(name, tuple(header.format("X") for header in (rate, user, gravity)), columns, is_loose=True)


def _sensor_log(unit: str, rate_unit: str, field_unit: str) -> list[Dialect]:
    """Raw readings come first. The raw field is left out, as it holds the phone's own magnets."""
    name, raw = "iOS SensorLog", "accelerometerAcceleration{}" + unit
    rate, field = "gyroRotation{}" + rate_unit, "motionMagneticField{}" + field_unit
    fused = "motionRotationRate{}" + rate_unit
    return [
        Dialect(name, (raw.format("X"),), _vector("a", raw, scale=_APPLE_G, axes="XYZ"), is_loose=True),
        Dialect(name, (rate.format("X"),), _vector("g", rate, axes="XYZ")),
        Dialect(name, (fused.format("X"),), _vector("g", fused, axes="XYZ") | _vector("m", field, axes="XYZ")),
        _core_motion(name, fused, "motionUserAcceleration{}" + unit, "motionGravity{}" + unit),
    ]


def _gnss_logger(kind: str) -> Dialect:
    return Dialect(
        "Android GnssLogger",
        (kind + "GyroXRadPerSec", kind + "AccelXMps2"),
        _time("elapsedRealtimeNanos", 1e-9)
        | _vector("g", kind + "Gyro{}RadPerSec", axes="XYZ")
        | _vector("a", kind + "Accel{}Mps2", axes="XYZ")
        | _vector("m", kind + "Mag{}MicroT", axes="XYZ"),
    )


def _xsens(name: str, attitude: str, tick: float, rate: float) -> Dialect:
    """The two families share their sensors' headers but not their units. Only the attitude's headers differ."""
    columns = _time("SampleTimeFine", tick) | _vector("g", "Gyr_{}", scale=rate) | _vector("a", "Acc_{}")
    return Dialect(name, ("PacketCounter", "Gyr_X", attitude), columns)


_ROS = _vector("g", "angular_velocity.{}") | _vector("a", "linear_acceleration.{}")
_WATCH = _vector("g", "rotationRate{}", axes="XYZ") | _time("time", 1e-9)

IMU: list[Dialect] = [
    Dialect(
        "rostopic CSV",
        ("field.angular_velocity.x", "field.linear_acceleration.x"),
        _time("field.header.stamp", 1e-9)
        | _vector("g", "field.angular_velocity.{}")
        | _vector("a", "field.linear_acceleration.{}"),
        epoch=_UNIX,
    ),
    *(
        Dialect(
            "ROS CSV",
            (seconds, nanoseconds, "angular_velocity.x", "linear_acceleration.x"),
            {"time": (Term(seconds), Term(nanoseconds, 1e-9))} | _ROS,
            epoch=_UNIX,
        )
        for seconds, nanoseconds in [
            ("header.stamp.sec", "header.stamp.nanosec"),
            ("header.stamp.secs", "header.stamp.nsecs"),
            ("sec", "nanosec"),
        ]
    ),
    *_sensor_log("(G)", "(rad/s)", "(µT)"),
    *_sensor_log("", "", ""),
    Dialect(
        "Sensor Logger (headphones)",
        ("seconds_elapsed", "rotationRateX", "gravityX", "devicelocation"),
        _WATCH | {"a" + x.lower(): (Term("acceleration" + x, _APPLE_G), Term("gravity" + x, -1.0)) for x in "XYZ"},
        epoch=_UNIX,
    ),
    Dialect(
        "Sensor Logger (Apple)",
        ("seconds_elapsed", "rotationRateX", "gravityX", "accelerationX"),
        _WATCH | _vector("a", "acceleration{}", "gravity{}", scale=_APPLE_G, axes="XYZ"),
        epoch=_UNIX,
    ),
    *(
        _core_motion("Core Motion", "rotationRate{}", user, "gravity{}")
        for user in ("userAcceleration{}", "userAccel{}", "userAcc{}", "acceleration{}")
    ),
    Dialect(
        "phyphox",
        ("Time (s)", "Gyroscope x (rad/s)", "Acceleration x (m/s^2)"),
        _time("Time (s)")
        | _vector("g", "Gyroscope {} (rad/s)")
        | _vector("a", "Acceleration {} (m/s^2)")
        | _vector("m", "Magnetic field {} (µT)"),
    ),
    _gnss_logger(""),
    _gnss_logger("Uncal"),
    Dialect(
        "EuRoC",
        ("w_RS_S_x [rad s^-1]", "a_RS_S_x [m s^-2]"),
        _time("#timestamp [ns]", 1e-9) | _vector("g", "w_RS_S_{} [rad s^-1]") | _vector("a", "a_RS_S_{} [m s^-2]"),
        epoch=_UNIX,
    ),
    *(_xsens("Xsens DOT", attitude, 1e-6, DEGREE) for attitude in ("Euler_X", "Quat_W")),
    *(_xsens("Xsens MT", attitude, 1e-4, 1.0) for attitude in ("Roll", "Quat_q0", "Mat[1][1]")),
    Dialect(
        "PX4 ulog2csv",
        ("gyro_rad[0]", "accelerometer_m_s2[0]"),
        _time("timestamp", 1e-6)
        | _vector("g", "gyro_rad[{}]", axes="012")
        | _vector("a", "accelerometer_m_s2[{}]", axes="012")
        | _vector("m", "magnetometer_ga[{}]", scale=100.0, axes="012"),
    ),
    Dialect("KITTI OXTS", ("wx", "wf", "wl", "wu", "af", "al", "au"), _vector("g", "w{}") | _vector("a", "a{}")),
    Dialect(
        "x-io",
        ("Gyroscope X (deg/s)", "Accelerometer X (g)"),
        _vector("g", "Gyroscope {} (deg/s)", scale=DEGREE)
        | _vector("a", "Accelerometer {} (g)", scale=GRAVITY)
        | _vector("m", "Magnetometer {} (uT)"),
    ),
]
