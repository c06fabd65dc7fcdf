"""What the text of some devices leaves unsaid about its layout. A new device is a new row."""

from typing import NamedTuple


class Headerless(NamedTuple):
    """A table with no header, known by a pattern for its first line and by the number of cells in its first row."""

    first_line: str
    names: tuple[str, ...]
    skip: int = 0


def _fields(name: str, parts: str) -> list[str]:
    return [f"{name}.{part}" for part in parts]


def _covariance(name: str) -> list[str]:
    return [f"{name}_covariance{k}" for k in range(9)]


_ROS_STAMP = r"\d+,\d{1,9},([A-Za-z/][^,]*)?,"
_ROS_HEADER = ("header.stamp.sec", "header.stamp.nanosec", "header.frame_id")

HEADERLESS = [
    Headerless("Geolife trajectory", ("lat", "lon", "zero", "altitude [ft]", "days", "date", "time"), skip=6),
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

# RTKLIB puts one name over a date and a time, a week and its seconds, or degrees, minutes and seconds.
SPANS = {"GPST": 2, "UTC": 2, "JST": 2, "latitude(d'\")": 3, "longitude(d'\")": 3}

# DeepLabCut labels the rows of its header in the first column, which below them numbers the frames.
ROW_LABELS = {"coords": "frame"}
