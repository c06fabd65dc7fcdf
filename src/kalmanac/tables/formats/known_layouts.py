"""What the text of some devices leaves unsaid about its layout. A new device is a new row."""

from typing import NamedTuple


class Headerless(NamedTuple):
    """A table with no header, known by a pattern for its first line and by the number of cells in a whole row."""

    first_line: str
    names: tuple[str, ...]
    skip: int = 0
    separator: str = ","
    spans: tuple[tuple[str, ...], ...] = ()  # cells that make one column


class KindHeader(NamedTuple):
    """A line that names the cells of one kind of row. Its pattern takes the kind, and then the names."""

    start: str
    pattern: str
    prefix: str = ""  # before the kind, in its rows


def _fields(name: str, parts: str) -> list[str]:
    return [f"{name}.{part}" for part in parts]


def _covariance(name: str) -> list[str]:
    return [f"{name}_covariance{k}" for k in range(9)]


_ROS_STAMP = r"\d+,\d{1,9},([A-Za-z/][^,]*)?,"
_ROS_HEADER = ("header.stamp.sec", "header.stamp.nanosec", "header.frame_id")

HEADERLESS = [
    Headerless("Geolife trajectory", ("lat", "lon", "zero", "altitude [ft]", "days", "date", "time"), skip=6),
    # BaseStation's port 30003, as dump1090 and its kin serve it
    Headerless(
        r"(MSG|MLAT|SEL|ID|AIR|STA|CLK),\d?,",
        (
            *("message_type", "transmission_type", "session", "aircraft", "hex_ident", "flight"),
            *("generated", "generated_clock", "logged", "logged_clock", "callsign", "altitude [ft]", "ground_speed"),
            *("track", "lat", "lon", "vertical_rate", "squawk", "alert", "emergency", "spi", "on_ground"),
        ),
        spans=(("generated", "generated_clock"), ("logged", "logged_clock")),
    ),
    # KITTI's OXTS records, joined end to end
    Headerless(
        r"(-?\d+\.\d+ ){2}(\S+ ){23}(-?\d+ ){4}-?\d+\s*$",
        (
            *("lat", "lon", "alt", "roll", "pitch", "yaw", "vn", "ve", "vf", "vl", "vu"),
            *("ax", "ay", "az", "af", "al", "au", "wx", "wy", "wz", "wf", "wl", "wu"),
            *("pos_accuracy", "vel_accuracy", "navstat", "numsats", "posmode", "velmode", "orimode"),
        ),
        separator=" ",
    ),
    # `ros2 topic echo --csv` of a NavSatFix, then of an Imu
    Headerless(
        _ROS_STAMP + r"(-[12]|[012]),\d\d?,",
        (
            *_ROS_HEADER,
            *("status.status", "status.service", "latitude", "longitude", "altitude"),
            *_covariance("position"),
            "position_covariance_type",
        ),
    ),
    Headerless(
        _ROS_STAMP + r"(-?[01]\.\d+,|-?[\d.]+e-\d+,){4}",
        (
            *_ROS_HEADER,
            *_fields("orientation", "xyzw"),
            *_covariance("orientation"),
            *_fields("angular_velocity", "xyz"),
            *_covariance("angular_velocity"),
            *_fields("linear_acceleration", "xyz"),
            *_covariance("linear_acceleration"),
        ),
    ),
]

KIND_HEADERS = [
    KindHeader("#", r"#\s*([A-Za-z]\w*),(.+)"),  # GnssLogger
    KindHeader("$COL,", r"\$COL,(\w+),(.+)", "$"),  # FlySight 2
    KindHeader("FMT,", r"FMT, *\d+, *\d+, *(\w+), *\w+, *(.+)"),  # ArduPilot's text logs
]
# The kind of row that has a job's column, where many have one like it.
USUAL_KINDS = {"lat": "GPS", "gx": "IMU"}

# What a file with this remark writes for "no reading". These are the National Data Buoy Center's.
BLANKS = {"#yr  mo dy hr mn": ("MM", "99.0", "99.00")}

# RTKLIB puts one name over a date and a time, a week and its seconds, or degrees, minutes and seconds.
SPANS = {"GPST": 2, "UTC": 2, "JST": 2, "latitude(d'\")": 3, "longitude(d'\")": 3}

# What a remark above the header makes of a name in it. RTKLIB's "geodetic" height is above sea level.
REMARKS = {"/geodetic,": {"height(m)": "altitude(m)"}}

# DeepLabCut labels the rows of its header in the first column, which below them numbers the frames.
ROW_LABELS = {"coords": "frame"}

# GnssLogger's kinds of row for the gyro, the accelerometer and the magnetometer, and the clock that they share.
# Some versions write the uncalibrated field under `Mag` too, where only `UncalMag` has its bias.
SENSOR_KINDS = (("Gyro", "UncalGyro"), ("Accel", "UncalAccel"), ("UncalMag", "Mag"))
SENSOR_CLOCK = "elapsedRealtimeNanos"
