"""Inertial sensors. Where two rows give the same column, the first that the file has is used."""

from dataclasses import replace

from ...model.earth import STANDARD_GRAVITY as GRAVITY
from .dialect import Dialect, MedianRange, Term
from .units import DEGREE

_APPLE_G = -GRAVITY  # Core Motion counts in g, and a device at rest reads 1 g downwards


def _vector(letter: str, *headers: str, scale: float = 1.0, axes: str = "xyz") -> dict[str, tuple[Term, ...]]:
    """A sensor's three columns, each the sum of these headers with its axis in place of `{}`."""
    return {
        letter + name: tuple(Term(header.format(axis), scale) for header in headers)
        for name, axis in zip("xyz", axes, strict=True)
    }


def _turned(letter: str, header: str, scale: float = 1.0, axes: str = "xyz") -> dict[str, tuple[Term, ...]]:
    """An autopilot's forward, right and down as forward, left and up."""
    return {
        letter + name: (Term(header.format(axis), sign * scale),)
        for name, axis, sign in zip("xyz", axes, (1, -1, -1), strict=True)
    }


def _time(header: str, scale: float = 1.0) -> dict[str, tuple[Term, ...]]:
    return {"time": (Term(header, scale),)}


def _core_motion(name: str, rate: str, user: str, gravity: str, usually: MedianRange | None = None) -> Dialect:
    columns = _vector("g", rate, axes="XYZ") | _vector("a", user, gravity, scale=_APPLE_G, axes="XYZ")
    known_by = tuple(header.format("X") for header in (rate, user, gravity))
    return Dialect(name, known_by, columns, usually=usually, is_loose=True)


def _sensor_log(unit: str, rate_unit: str, field_unit: str) -> list[Dialect]:
    """Raw readings come first. The raw field is left out, as it holds the phone's own magnets."""
    name = "iOS SensorLog"
    raw = "accelerometerAcceleration{}" + unit
    rate, field = "gyroRotation{}" + rate_unit, "motionMagneticField{}" + field_unit
    fused = "motionRotationRate{}" + rate_unit
    return [
        Dialect(name, (raw.format("X"),), _vector("a", raw, scale=_APPLE_G, axes="XYZ"), is_loose=True),
        Dialect(name, (rate.format("X"),), _vector("g", rate, axes="XYZ")),
        Dialect(name, (fused.format("X"),), _vector("g", fused, axes="XYZ") | _vector("m", field, axes="XYZ")),
        _core_motion(name, fused, "motionUserAcceleration{}" + unit, "motionGravity{}" + unit),
    ]


def _gnss_logger(columns: dict[str, tuple[Term, ...]]) -> Dialect:
    """One sensor, since a phone may calibrate some and not others."""
    known_by = tuple(terms[0].header for terms in columns.values())
    return Dialect("Android GnssLogger", known_by, _time("elapsedRealtimeNanos", 1e-9) | columns)


def _sensor_logger(name: str, mark: str, usually: MedianRange, user: float, gravity: float) -> Dialect:
    """A watch or headphones, with the scales of their acceleration and gravity."""
    force = {"a" + x.lower(): (Term("acceleration" + x, user), Term("gravity" + x, gravity)) for x in "XYZ"}
    columns = _time("time", 1e-9) | _vector("g", "rotationRate{}", axes="XYZ") | force
    known_by = ("seconds_elapsed", "rotationRateX", mark, *usually.headers)
    return Dialect(f"Sensor Logger ({name})", known_by, columns, usually=usually)


def _xsens(name: str, tick: float, rate: float, attitudes: tuple[str, ...], steps: tuple[int, int]) -> list[Dialect]:
    """The two families share their sensors' headers but not their units.

    The attitude's headers tell them apart, or else the ticks between rows at the rates that each offers.
    """
    columns = _time("SampleTimeFine", tick) | _vector("g", "Gyr_{}", scale=rate) | _vector("a", "Acc_{}")
    by_clock = MedianRange(("SampleTimeFine",), *steps, of_steps=True)
    return [
        *(Dialect(name, ("PacketCounter", "Gyr_X", attitude), columns) for attitude in attitudes),
        Dialect(name, ("PacketCounter", "Gyr_X", "SampleTimeFine"), columns, unless=_DOT + _MT, usually=by_clock),
    ]


_ROS = _vector("g", "angular_velocity.{}") | _vector("a", "linear_acceleration.{}")
_DOT = ("Euler_X", "Quat_W", "dQ_W")
_MT = ("Roll", "Quat_q0", "Mat[1][1]")
_GRAVITY = ("gravityX", "gravityY", "gravityZ")
_IN_G, _IN_SI = MedianRange(_GRAVITY, 0, 2), MedianRange(_GRAVITY, 2, 20)

IMU: list[Dialect] = [
    Dialect(
        "rostopic CSV",
        ("field.angular_velocity.x", "field.linear_acceleration.x"),
        _time("field.header.stamp", 1e-9)
        | _vector("g", "field.angular_velocity.{}")
        | _vector("a", "field.linear_acceleration.{}"),
    ),
    *(
        Dialect("ROS CSV", (seconds, "angular_velocity.x", "linear_acceleration.x"), _time(seconds) | _ROS)
        for seconds in ("header.stamp.sec", "header.stamp.secs", "sec")
    ),
    *_sensor_log("(G)", "(rad/s)", "(µT)"),
    *_sensor_log("", "", ""),
    # "Standardise Units & Frames" gives Android's units and signs under the same headers. Headphones have gravity in
    # m/s² either way, so there only its sign on an upright head shows the setting.
    _sensor_logger("headphones", "devicelocation", MedianRange(("gravityZ",), -20, GRAVITY / 2), _APPLE_G, -1.0),
    _sensor_logger("Apple", "accelerationX", _IN_G, _APPLE_G, _APPLE_G),
    replace(_sensor_logger("standardised", "accelerationX", _IN_SI, 1.0, 1.0), unless=("devicelocation",)),
    _sensor_logger("standardised", "devicelocation", MedianRange(("gravityZ",), GRAVITY / 2, 20), 1.0, 1.0),
    *(
        _core_motion("Core Motion", "rotationRate{}", user, "gravity{}")
        for user in ("userAcceleration{}", "userAccel{}", "userAcc{}")
    ),
    _core_motion("Core Motion", "rotationRate{}", "acceleration{}", "gravity{}", _IN_G),
    Dialect(
        "phyphox",
        ("Time (s)", "Gyroscope x (rad/s)", "Acceleration x (m/s^2)"),
        _time("Time (s)")
        | _vector("g", "Gyroscope {} (rad/s)")
        | _vector("a", "Acceleration {} (m/s^2)")
        | _vector("m", "Magnetic field {} (µT)"),
    ),
    *(
        _gnss_logger(_vector(letter, kind + header, axes="XYZ"))
        for kind in ("", "Uncal")
        for letter, header in (("g", "Gyro{}RadPerSec"), ("a", "Accel{}Mps2"))
    ),
    _gnss_logger(_vector("m", "Mag{}MicroT", axes="XYZ")),
    # The phone's own magnets may be several times as strong as the Earth.
    _gnss_logger({"m" + x.lower(): (Term(f"UncalMag{x}MicroT"), Term(f"Bias{x}MicroT", -1)) for x in "XYZ"}),
    Dialect(
        "EuRoC",
        ("w_RS_S_x [rad s^-1]", "a_RS_S_x [m s^-2]"),
        _time("#timestamp [ns]", 1e-9) | _vector("g", "w_RS_S_{} [rad s^-1]") | _vector("a", "a_RS_S_{} [m s^-2]"),
    ),
    *_xsens("Xsens DOT", 1e-6, DEGREE, _DOT, steps=(8000, 1_100_000)),  # 120 Hz to 1 Hz
    *_xsens("Xsens MT", 1e-4, 1.0, _MT, steps=(0, 500)),  # 20 Hz and above
    Dialect(
        "PX4 ulog2csv",
        ("gyro_rad[0]", "accelerometer_m_s2[0]"),
        _time("timestamp", 1e-6)
        | _turned("g", "gyro_rad[{}]", axes="012")
        | _turned("a", "accelerometer_m_s2[{}]", axes="012")
        | _turned("m", "magnetometer_ga[{}]", scale=100.0, axes="012"),
    ),
    *(
        Dialect(
            "ArduPilot",
            ("TimeUS", "GyrX", "AccX", mark),
            _time("TimeUS", 1e-6) | _turned("g", "Gyr{}", axes="XYZ") | _turned("a", "Acc{}", axes="XYZ"),
        )
        for mark in ("I", "EG", "ErrG")
    ),
    Dialect("KITTI OXTS", ("wx", "wf", "wl", "wu", "af", "al", "au"), _vector("g", "w{}") | _vector("a", "a{}")),
    # Its `ax` has no gravity.
    Dialect(
        "Physics Toolbox",
        ("gFx", "wx"),
        _vector("g", "w{}") | _vector("a", "gF{}", scale=GRAVITY) | _vector("m", "B{}"),
    ),
    Dialect(
        "x-io",
        ("Gyroscope X (deg/s)", "Accelerometer X (g)"),
        _vector("g", "Gyroscope {} (deg/s)", scale=DEGREE)
        | _vector("a", "Accelerometer {} (g)", scale=GRAVITY)
        | _vector("m", "Magnetometer {} (uT)"),
    ),
    Dialect("x-io", ("Gyroscope X (deg/s)", "Magnetometer X (G)"), _vector("m", "Magnetometer {} (G)", scale=100.0)),
]
