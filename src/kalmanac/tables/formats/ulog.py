"""PX4's flight logs. The body's axes are turned from forward-right-down to forward-left-up."""

import struct
from collections.abc import Callable
from contextlib import redirect_stdout
from io import StringIO
from pathlib import Path
from typing import BinaryIO

import numpy as np
from pyulog import ULog
from pyulog.exceptions import ULogException

from ..columns.errors import counted
from .source import FileError, InputFile
from .topics import TopicRequest, choose, listed, on_rows, recorded, stamped

Fields = dict[str, np.ndarray]

# Each standard column's fields, with their scales. Version 1.14 was the last with positions as integers.
_FIX: dict[str, dict[str, float]] = {
    "lat": {"latitude_deg": 1, "lat": 1e-7},
    "lon": {"longitude_deg": 1, "lon": 1e-7},
    "altitude": {"altitude_msl_m": 1, "alt": 1e-3},
    "height": {"altitude_ellipsoid_m": 1, "alt_ellipsoid": 1e-3},
    "accuracy": {"eph": 1},
    "sdu": {"epv": 1},
    "hdop": {"hdop": 1},
    "speed": {"vel_m_s": 1},
    "course": {"cog_rad": 180 / np.pi},
    "vn": {"vel_n_m_s": 1},
    "ve": {"vel_e_m_s": 1},
    "vd": {"vel_d_m_s": 1},
    "sdv": {"s_variance_m_s": 1},  # a deviation, despite its name
}
_BODY = {"g": ("gyro_rad", 1), "a": ("accelerometer_m_s2", 1), "m": ("magnetometer_ga", 100)}
_RECEIVERS = ("vehicle_gps_position", "sensor_gps")  # the first is the receiver that the autopilot chose
_IMU, _COMPASS = "sensor_combined", "vehicle_magnetometer"
_FIX_2D, _EXTRAPOLATED = 2, 8


class _Watched:
    """A file that notes whether it ended between two messages. `pyulog` stops at a cut without a word."""

    def __init__(self, file: BinaryIO) -> None:
        self.file = file
        self.is_whole = False
        self.seek, self.tell = file.seek, file.tell

    def read(self, size: int) -> bytes:
        data = self.file.read(size)
        self.is_whole = size == 3 and not data  # a message's header
        return data

    def close(self) -> None:
        """Whoever opened the file closes it."""


def read_ulog(file: BinaryIO, path: Path, wanted: TopicRequest) -> InputFile:
    """The fixes, the IMU with its magnetometer, or any other topic as it was logged. `name:1` is a second instance."""
    watched = _Watched(file)
    try:
        with redirect_stdout(StringIO()):  # it prints its complaints, and standard output may be the result
            log = ULog(watched, [*_RECEIVERS, _IMU, _COMPASS, (wanted.topic or "").partition(":")[0]])
    except (ULogException, TypeError, ValueError, KeyError, IndexError, NotImplementedError, struct.error) as error:
        raise FileError(path, f"is not a whole ULog file ({error}); copy it again") from None
    topics = {each.name + (f":{each.multi_id}" if each.multi_id else ""): each.data for each in log.data_list}
    if not topics:
        raise FileError(path, "has no whole message of a GNSS receiver or an IMU")
    receivers = [name for kind in _RECEIVERS for name in topics if name.partition(":")[0] == kind]
    spare = receivers[1:] if wanted.topic is None else []
    tables = {name: _columns(name, fields) for name, fields in topics.items() if name not in spare}
    topic = choose(path, tables, wanted)
    columns = tables[topic]
    times = topics[topic]["timestamp"].astype(np.int64)
    notes = [f"Read the topic {topic!r}."]
    if topic in receivers and spare:
        notes.append(f"It is the first of several for GNSS; {wanted.option} also takes {listed(spare)}.")
    if topic == _IMU:
        notes.append("The axes are forward, left and up.")
        if _COMPASS in topics:
            own_times = topics[_COMPASS]["timestamp"].astype(np.int64)
            columns |= {name: on_rows(times, own_times, values) for name, values in tables[_COMPASS].items()}
    if not watched.is_whole:
        notes.append(f"The log is cut short, and what followed is lost. Read its first {np.ptp(times) / 1e6:.1f} s.")
    if log.file_corruption:
        notes.append("Parts of the log are damaged, and were skipped.")
    if log.dropouts:
        lost = sum(each.duration for each in log.dropouts) / 1e3
        notes.append(f"The logger lost {lost:g} s in {counted(len(log.dropouts), 'dropout')}.")
    boot = _boot_time([topics[name] for name in receivers])
    return recorded(path, {"time": stamped((times + boot) * 1000), **columns}, notes)


def _columns(topic: str, fields: Fields) -> Fields:
    known: dict[str, Callable[[Fields], Fields]] = dict.fromkeys(_RECEIVERS, _fixes) | {_IMU: _body, _COMPASS: _body}
    return known.get(topic.partition(":")[0], _as_logged)(fields) or _as_logged(fields)


def _as_logged(fields: Fields) -> Fields:
    return {name: values for name, values in fields.items() if name != "timestamp" and "_padding" not in name}


def _fixes(fields: Fields) -> Fields:
    columns = {
        name: fields[field].astype(float) * scale
        for name, spellings in _FIX.items()
        for field, scale in spellings.items()
        if field in fields
    }
    if not ({"lat", "lon"} <= set(columns) and "fix_type" in fields):
        return {}
    kind = fields["fix_type"]
    for name, values in columns.items():
        void = (kind < _FIX_2D) | (kind == _EXTRAPOLATED)
        if name in ("altitude", "height", "sdu"):
            void |= (kind == _FIX_2D) | (not values[~void].any())  # some drivers leave a field at zero
        if name in ("speed", "course", "vn", "ve", "vd", "sdv") and "vel_ned_valid" in fields:
            void |= fields["vel_ned_valid"] == 0
        decimals = 9 if name in ("lat", "lon") else 4  # further digits are those of float32
        columns[name] = np.where(void, np.nan, values % 360 if name == "course" else values).round(decimals)
    return columns | {name: fields[name] for name in ("fix_type", "satellites_used") if name in fields}


def _body(fields: Fields) -> Fields:
    return {
        sensor + axis: fields[f"{field}[{k}]"].astype(float) * sign * scale
        for sensor, (field, scale) in _BODY.items()
        for k, (axis, sign) in enumerate(zip("xyz", (1, -1, -1), strict=True))
        if f"{field}[{k}]" in fields
    }


def _boot_time(receivers: list[Fields]) -> int:
    """Microseconds from 1970 to the start of the autopilot's clock, or zero if no receiver knew the date."""
    for fields in receivers:
        utc = fields.get("time_utc_usec", np.zeros(1)).astype(np.int64)
        if (known := (utc > 0) & (fields.get("fix_type", 0) >= _FIX_2D)).any():
            since_boot = fields["timestamp"].astype(np.int64) + fields.get("timestamp_time_relative", 0)
            return int(np.median((utc - since_boot)[known]))
    return 0
