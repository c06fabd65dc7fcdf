"""The navigator's result as a table, with its summary."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from ...tables.columns.errors import counted
from ...tables.columns.retime import retimed
from ...tables.columns.times import Times, usual_step
from ...tables.rows import in_rows
from ..progress import unwatched
from .fixes import Fixes
from .logs import Logs
from .options import Finding, NavigationOptions, as_options, described
from .trajectory import trajectory

_DECIMALS = {"lat": 9, "lon": 9} | dict.fromkeys(("qw", "qx", "qy", "qz"), 8)  # any other column has 4
_MISSED = 3.5  # usual intervals, past which the time between two fixes is an outage
_SHORTEST_OUTAGE = 2.0  # s


@dataclass(frozen=True)
class Navigated:
    table: pl.DataFrame  # a row for each of the IMU's table
    times: Times  # of those rows, on the receiver's clock
    outages: np.ndarray  # (N, 2) starts and ends, on the scale of `times.values`
    found: dict[str, Finding]
    summary: list[str]


def navigate_logs(logs: Logs, options: NavigationOptions) -> Navigated:
    known = options.known()
    progress = options.progress or unwatched
    result = trajectory(logs.imu, logs.fixes, logs.wheel, known, options.causal, progress)
    for name, values in result.columns.items():
        values.round(_DECIMALS.get(name, 4), out=values)
        values += 0.0  # no minus zero
    result.columns["course"] %= 360
    table = in_rows(pl.DataFrame(result.columns, nan_to_null=True), logs.places)
    times = retimed(logs.gnss.times, np.append(result.t.round(6), np.nan)[logs.places])
    table = table.insert_column(0, _tidy(times).alias("time"))

    given = {name: value for name, value in vars(known).items() if value is not None}
    found = as_options(replace(result.found, **given))
    outages = _outages(logs.fixes, result.t)
    summary = [*logs.notes, *described(found, known), *result.notes]
    if logs.wheel is not None and not found["rolls"]:
        summary.append("The wheels' speed is therefore not used.")
    if np.isnan(logs.fixes.height).all():
        summary.append("The fixes have no heights, so height is empty.")
    elif not logs.gnss.is_ellipsoidal:
        summary.append("The height is above sea level, as the fixes' is.")
    if options.causal:
        summary.append("Each row comes from that row and earlier ones only. The findings are those at the end.")
    if len(outages):
        summary.append(f"The fixes have {counted(len(outages), 'outage')}, of up to {np.diff(outages).max():.0f} s.")
    if empty := table["lat"].null_count():
        summary.append(f"Left {counted(empty, 'row')} empty, with no time or before the navigator could start.")
    if empty < table.height:
        std = table["position_std"].drop_nulls().to_numpy()
        summary.append(f"Median position_std {np.median(std):.3g} m, and at most {std.max():.3g} m.")
    progress(1.0)
    return Navigated(table, times, outages, found, summary)


def _tidy(times: Times) -> pl.Series:
    """Counts of seconds, or of a finer unit, without the digits that are only rounding."""
    label = times.label
    if label.dtype.is_float() and np.ptp(label.drop_nulls().to_numpy()) > 0.5 * np.ptp(times.values[times.order()]):
        return label.round(6)
    return label


def _outages(fixes: Fixes, t: np.ndarray) -> np.ndarray:
    """The spans with no fix, within that of the IMU."""
    fixed = np.r_[t[0], fixes.t[(fixes.t > t[0]) & (fixes.t < t[-1])], t[-1]]
    gaps = np.flatnonzero(np.diff(fixed) > max(_MISSED * usual_step(fixes.t), _SHORTEST_OUTAGE))
    return np.column_stack([fixed[gaps], fixed[gaps + 1]])
