"""`navigate`, for pandas and Polars frames."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import polars as pl

from ...errors import DataError
from ...tables.columns.errors import TableError
from ...timeline.clock import zone_of
from .logs import GivenTable, assigned, read_logs
from .options import NavigationOptions
from .table import navigate_logs


def navigate(imu: Any, gnss: Any = None, wheel: Any = None, *, causal: bool = False, **options: Any) -> Any:
    """Fuse an IMU with GNSS, and with wheel speed if there is some, into a trajectory. Nothing needs to be set.

    The tables are pandas or Polars DataFrames, in any order, and one may hold both the IMU and the fixes. They are
    read as `orient` and `smooth` read theirs. The result is of the IMU table's kind, with a row for each of its rows:
    `time` on the GNSS clock; the antenna's `lat, lon, height, position_std, height_std, ve, vn, vu, speed, course`; and
    the IMU's `qw, qx, qy, qz, roll, pitch, yaw, tilt_std, yaw_std`. Units are degrees, metres and seconds. With
    `causal`, no row depends on a later one. A pandas result keeps the index, says what was done in `attrs["summary"]`,
    and has the findings in `attrs["found"]`, as keywords for another call.

    Each finding can be given instead: `attitude` at the first fix and `mounting` (roll, pitch and yaw in degrees, or a
    `Rotation`), `lever_arm` (m from the IMU to the antenna, on the IMU's axes), `clock_offset` (s to add to the IMU's
    times), `gyro_noise` (rad/s/√Hz), `accel_noise` (m/s²/√Hz), `fix_noise` (m), and whether the vehicle `rolls`
    without slipping.

    Other keywords are needed only where a table is ambiguous. For the IMU, `gyro` and `accel` name columns with their
    signs, as in "Y,X,-Z"; `gyro_unit`, `accel_unit`, `gyro_counts` and `accel_counts` give scales; and `time`,
    `time_format` and `interval` give times. For the fixes there are `roles` and `units`, as in `smooth_table`, with
    `gnss_time` and `gnss_time_format`. For the wheels there are `wheel_speed` (a column), `wheel_unit`, `wheel_time`
    and `wheel_time_format`. `decimal` is the decimal mark, and `progress` is called with the fraction done.

    >>> import pandas as pd
    >>> t = np.arange(3000) / 50  # a simulated run northward, now faster and now slower
    >>> imu = pd.DataFrame({"time": t, "gx": 0, "gy": 0, "gz": 0, "ax": np.sin(t / 2), "ay": 0, "az": 9.81})
    >>> north = 10 * t - 4 * np.sin(t / 2)
    >>> gnss = pd.DataFrame({"time": t, "lat": 48 + north / 111_200, "lon": 11.0, "height": 500.0})[::50]
    >>> round(km.navigate(imu, gnss)["speed"].median())
    10
    """
    settings = NavigationOptions(causal=causal, **options)
    frames = {
        name: x for name, x in {"imu": imu, "gnss": gnss, "wheel": wheel}.items() if x is not None or name == "imu"
    }
    # One frame that is passed twice is one wide table.
    distinct = {id(frame): name for name, frame in reversed(frames.items())}
    tables = assigned([_given(name, frames[name]) for name in frames if name in distinct.values()], settings)
    logs = read_logs(tables, settings)
    result = navigate_logs(logs, settings)
    if isinstance(imu := frames[tables["imu"].name], pl.DataFrame):
        return result.table

    import pandas as pd

    from ...tables.pandas_frames import to_pandas

    answer = to_pandas(result.table).set_axis(imu.index)
    if isinstance(gnss := frames[tables["gnss"].name], pd.DataFrame) and zone_of(answer["time"]):
        zone = zone_of(gnss.get(logs.gnss.times.columns[0], gnss.index))
        answer["time"] = answer["time"].dt.tz_convert(zone or "UTC")
    answer.attrs = {"summary": "\n".join(result.summary), "found": result.found}
    return answer


def _given(name: str, frame: Any) -> GivenTable:
    blaming = partial(_blaming, name)
    if isinstance(frame, pl.DataFrame):
        return GivenTable(frame, {}, name, blaming)

    import pandas as pd

    from ...tables.pandas_frames import named_columns, to_polars

    if not isinstance(frame, pd.DataFrame):
        raise DataError(
            f"{name} must be a pandas or Polars DataFrame, not {type(frame).__name__}; km.read reads a file"
        )
    try:
        columns, index = named_columns(frame)
    except DataError as error:
        raise DataError(f"{name}: {error}") from None
    return GivenTable(to_polars(columns), {"time": index} if index else {}, name, blaming)


@contextmanager
def _blaming(name: str) -> Iterator[None]:
    try:
        yield
    except TableError as error:
        raise TableError(f"in {name}, {error.cause}", error.row, error.option) from None
