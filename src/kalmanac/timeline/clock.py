"""Times as numbers. Datetimes become seconds since the first, which keeps their precision."""

import datetime
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np

from ..compiler.graph import Value
from ..errors import DataError
from .arrays import first_pair, first_where, floats, place

_SECOND = np.timedelta64(1, "s")
_EPSILON = 2.0**-52


def _calendar(t: Any) -> np.ndarray | None:
    """`t` as datetime64 (in UTC) or timedelta64, or None if it is numbers."""
    if hasattr(t, "iloc") and t.ndim == 1:
        t = t.array
    if hasattr(t, "to_timestamp") and hasattr(t, "freq"):
        t = t.to_timestamp()
    if getattr(t, "tz", None) is not None:
        t = t.tz_convert(None)
    try:
        array = np.asarray(t)
    except ValueError:
        return None
    if array.dtype == object and array.size and isinstance(array.flat[0], datetime.date | datetime.timedelta):
        try:
            array = np.array([_one(x) for x in array.flat]).reshape(array.shape)
        except (TypeError, ValueError):
            raise DataError("times must be all numbers or all datetimes") from None
    if array.size and isinstance(array.flat[0], str):
        raise DataError(f"times are text, such as {str(array.flat[0])!r:.40}: give numbers, or use pd.to_datetime")
    if array.dtype.kind not in "Mm":
        return None
    return array.astype(array.dtype.kind + "8[s]") if np.datetime_data(array.dtype)[0] in "YMWDhm" else array


def zone_of(times: Any) -> Any:
    """The time zone of a pandas, Arrow-backed or Polars column, if it has one."""
    dtype = getattr(times, "dtype", None)
    zone = getattr(getattr(dtype, "pyarrow_dtype", dtype), "tz", None) or getattr(dtype, "time_zone", None)
    if not isinstance(zone, str):
        return zone
    return datetime.datetime.strptime(zone, "%z").tzinfo if zone[0] in "+-" else ZoneInfo(zone)


def _one(time: Any) -> Any:
    if hasattr(time, "to_numpy"):
        return time.to_numpy()
    if getattr(time, "tzinfo", None):
        time = time.astimezone(datetime.UTC).replace(tzinfo=None)
    return np.timedelta64(time) if isinstance(time, datetime.timedelta) else np.datetime64(time, "us")


def _numbers(t: object, name: str) -> np.ndarray:
    """Times as floats, unless they are integers so large that their steps would be lost."""
    rounded = floats(t, name)
    if rounded.ndim and rounded.size and rounded.flat[-1] > 2**53 and (exact := np.asarray(t)).dtype.kind in "iu":
        steps = np.diff(exact.astype(np.int64))
        if (abs(np.diff(rounded) - steps) > 1e-3 * abs(steps)).any():
            raise DataError(
                f"{name} has integers too large for their steps to survive as floats: subtract the first time, or if "
                "they are Unix nanoseconds pass `t.astype('datetime64[ns]')`"
            )
    return rounded


class Clock:
    """Converts times. The first that it sees decide whether it takes numbers or datetimes."""

    def __init__(self) -> None:
        self.origin: Any = None  # a datetime64 or timedelta64, if times are not numbers
        self.zone: Any = None
        self.started = False

    def seconds(self, t: Any, name: str) -> np.ndarray:
        times = None if type(t) is np.ndarray and t.dtype == np.float64 else _calendar(t)
        if times is None and not np.size(t := _numbers(t, name)):
            return t
        if not self.started and times is not None and times.size:
            self.origin = times.flat[0] if times.dtype.kind == "M" else np.timedelta64(0, "ns")
            self.zone = zone_of(t)
        self.started = True
        kinds = [None if x is None else x.dtype.kind for x in (times, self.origin)]
        if kinds[0] != kinds[1]:
            wanted = {None: "numbers", "M": "datetimes", "m": "durations"}[kinds[1]]
            raise DataError(f"{name} must be {wanted}, like the other times: convert one kind to the other")
        seconds = t if times is None else np.asarray((times - self.origin) / _SECOND, order="C")
        if (bad := first_where(lambda x: ~np.isfinite(x), seconds)) is not None:
            where = f" at {place(bad[-1], bad[0], len(bad) > 1)}" if bad else ""
            raise DataError(f"{name} is missing or infinite{where}: every row needs a time")
        return seconds

    def single(self, time: Any, name: str, noun: str = "time") -> float:
        """`seconds` of what must be one time. A plain number takes no array."""
        if type(time) in (float, int, np.float64) and abs(time) < 1e300 and self.origin is None:
            self.started = True
            return float(time)
        if (seconds := self.seconds(time, name)).ndim:
            raise DataError(f"{name} must be one {noun}, not an array of shape {seconds.shape}")
        return float(seconds)

    def times(self, seconds: Any) -> Any:
        """The inverse of `seconds`."""
        if self.origin is None:
            return seconds
        unit = "ns" if np.max(np.abs(seconds), initial=0) < 1e6 or self.origin.dtype.name.endswith("[ns]") else "us"
        return self.origin + np.rint(np.multiply(seconds, 1e9 if unit == "ns" else 1e6)).astype(f"m8[{unit}]")

    def text(self, seconds: float) -> str:
        """A time as the user would write it."""
        if self.origin is None:
            return f"{seconds:.13g}"
        time = self.times(seconds).astype(f"{self.origin.dtype.kind}8[us]").item()
        return str(time if self.zone is None else time.replace(tzinfo=datetime.UTC).astimezone(self.zone))


def step_length(dt: object) -> float:
    """A number, or a duration in seconds."""
    return dt if type(dt) is float and abs(dt) < 1e300 else Clock().single(dt, "dt", "number")


def require_order(t: np.ndarray, name: str) -> None:
    """`t` is (S, T)."""
    if t.size and (bad := first_pair(np.greater, t)):
        raise DataError(f"{name} runs backwards at {place(bad[1], bad[0], len(t) > 1)}: sort the rows by time")


# These rules use only arithmetic and comparisons, so that they serve floats, arrays and `Live`'s machine code alike.


def tolerance(time: Value) -> Value:
    """How far rounding may have moved a time. One that is summed from steps drifts, but a large one is a timestamp."""
    size = abs(time)
    return 4 * _EPSILON * size + 1e-12 * size * (size < 1e6)


def elapsed(start: Value, end: Value) -> Value:
    """`end - start`, or zero if only rounding parts them. A time near zero carries the rounding of those before it."""
    gap = end - start
    return gap * (tolerance(abs(start) + 1e-3) < abs(gap))


def same_time(a: float, b: float) -> bool:
    return elapsed(a, b) == 0


def slack(step: Value, time: Value) -> Value:
    """How far two steps may differ and still be the same: a millionth, and the rounding of the times."""
    return 1e-6 * step + tolerance(time)


def same_step(dt: Value, step: Value, time: Value) -> Value:
    return abs(dt - step) <= slack(step, time)


def even_step(t: np.ndarray, start: np.ndarray) -> float | None:
    """The one step by which the times advance, if they do. Raises if there are several."""
    lead = np.column_stack(np.broadcast_arrays(start, t[:, 0]))
    step = None
    for times, shift in ((t, 0), (lead, 1)):
        if step is None and (first := first_pair(np.less, times)):
            step = float(times[first] - times[first[0], first[1] - 1])
        uneven = lambda a, b, step=step: (b > a) & ~same_step(b - a, step, np.maximum(abs(a), abs(b)))
        if step is not None and (bad := first_pair(uneven, times)):
            raise DataError(
                f"t is uneven at {place(bad[1] - shift, bad[0], len(t) > 1)}, but the motion takes neither dt nor "
                f"t, so it makes one step of {step:g} per row. Give it a dt argument, or add rows of NaN for the gaps"
                ", as pandas' asfreq does"
            )
    return step
