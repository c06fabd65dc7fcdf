"""A pandas index of times as a calendar: which rows come next, and whether any are absent."""

from __future__ import annotations

from datetime import tzinfo
from typing import TYPE_CHECKING, Any

import numpy as np

from ..errors import DataError

if TYPE_CHECKING:
    import pandas as pd

_GAP = 1.75  # usual steps, from which a row is absent. A clock's jitter stays below it
_LONGEST_HOLIDAY = 7  # weekdays


def as_index(times: np.ndarray, zone: tzinfo | None) -> pd.Index:
    """Of datetimes in UTC, or of durations."""
    import pandas as pd

    index = pd.Index(times, name="time")
    return index if zone is None else index.tz_localize("UTC").tz_convert(zone)


def _native(index: pd.Index) -> Any:
    """Dates held as objects or by Arrow have no frequency."""
    import pandas as pd

    if isinstance(index, pd.DatetimeIndex | pd.TimedeltaIndex | pd.PeriodIndex):
        return index
    if index.dtype.kind == "m":
        return pd.TimedeltaIndex(index)
    return pd.DatetimeIndex(
        pd.to_datetime(list(index), utc=getattr(index[0], "tzinfo", None) is not None), name=index.name
    )


def _months(index: Any) -> np.ndarray | None:
    """Each row's month, counted from year 0, if all fall on the same day of theirs."""
    if index.dtype.kind != "M" or (index.day.nunique() > 1 and not index.is_month_end.all()):
        return None
    months = np.asarray(12 * index.year + index.month)
    return months if months[-1] > months[0] and np.diff(months).all() else None


def frequency(index: Any) -> Any:
    """The step from each row to the next, or None if it is not one."""
    import pandas as pd

    if found := index.freq or (index := type(index)(index.unique(), freq="infer")).freq:
        return found
    if (months := _months(index)) is not None and len(steps := np.unique(np.diff(months))) == 1:
        return pd.offsets.MonthEnd(steps[0]) if index.is_month_end.all() else pd.DateOffset(months=int(steps[0]))
    return None


def following(index: pd.Index, *, periods: int | None = None, end: Any = None) -> pd.Index | None:
    """So many rows after the last, or those up to an `end` in UTC. None if the index has no frequency."""
    import pandas as pd

    known = _native(index)
    if (step := frequency(known)) is None:
        return None
    if end is not None and getattr(known, "tz", None) is not None:
        end = pd.Timestamp(end, tz="UTC").tz_convert(known.tz)
    spread = {"M": pd.date_range, "m": pd.timedelta_range}.get(known.dtype.kind, pd.period_range)
    return spread(known[-1], end, periods and periods + 1, freq=step, name=known.name)[1:]


def require_no_absent_rows(index: Any, skips_holidays: bool) -> None:
    """For a motion that takes one step a row, and so would close a gap up. Some count trading days."""
    known = _native(index)
    is_period = known.dtype.kind == "O"
    if len(known) < 3 or (not is_period and frequency(known) is not None):
        return
    months = _months(known)
    steps = np.diff(known.asi8 if months is None else months)
    if not steps.any():
        return
    usual = np.quantile(moves := steps[steps > 0], 0.5, method="lower")
    if is_period:
        usual = known.freq.n
    elif not (moves % moves.min()).any():
        usual = moves.min()
    if not (is_gap := steps >= (_GAP * usual if months is None else usual + 1)).any():
        return
    if known.dtype.kind == "M" and known.day_of_week.max() < 5:
        days = known.tz_localize(None).to_numpy().astype("M8[D]")
        if np.median(weekdays := np.busday_count(days[:-1], days[1:])) == 1:
            is_gap = weekdays > 1 + skips_holidays * _LONGEST_HOLIDAY
            if not is_gap.any():
                return
    row = int(is_gap.argmax())
    raise DataError(
        f"rows are absent between {index[row]} and {index[row + 1]}, but the motion takes neither dt nor t, so it "
        'makes one step per row. Put them in as missing, with `.asfreq("MS")`, "D", "B" or the like (for periods, '
        "`.resample(...).asfreq()`), or pass `.to_numpy()` if each row really is one step"
    )
