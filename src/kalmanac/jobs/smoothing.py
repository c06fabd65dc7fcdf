"""Smoothing a whole table: which columns go to which model, and how the results and the rest are put together."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from kalmanac.jobs import headers
from kalmanac.jobs.errors import TableError, counted, quoted
from kalmanac.jobs.gps import smooth_fixes
from kalmanac.jobs.numerals import cells, decimal_mark, holds_numbers, numbers, with_decimal_point
from kalmanac.jobs.series import smooth_series
from kalmanac.jobs.times import Times, as_seconds, find_times, is_calendar_part, is_sorted, is_time_name

MIN_READINGS = 3


@dataclass(frozen=True)
class Smoothed:
    """A smoothed table in its parts, each with the input's rows in the input's order."""

    times: Times
    estimates: pl.DataFrame
    carried: dict[str, pl.Series]  # by name in the output; each series keeps its name from the input
    summary: list[str]

    def table(self) -> pl.DataFrame:
        """The time, the estimates, then the columns that were carried along."""
        return pl.DataFrame({"time": self.times.label, **self.estimates.to_dict(), **self.carried})


def smooth_frame(
    frame: pl.DataFrame,
    *,
    time: str | None = None,
    columns: Sequence[str] | None = None,
    time_format: str | None = None,
    interval: float | None = None,
    decimal: str | None = None,
    by: str | Sequence[str] | None = None,
    every: float | None = None,
    forecast: float | None = None,
    causal: bool = False,
    noise: float | None = None,
    diffusion: float | None = None,
    drift: float | None = None,
    progress: Callable[[float], object] | None = None,
) -> Smoothed:
    """`smooth_table` on a Polars frame, whose cells may all be text."""
    if frame.is_empty():
        raise TableError("the table has no rows")
    if decimal not in (None, ".", ","):
        raise TableError(f"{{option}} is '.' or ',', not {quoted(decimal)}", option="decimal")
    decimal = decimal or decimal_mark(frame)
    times = find_times(frame, time, time_format, interval, decimal)
    others = [name for name in frame.columns if name not in times.columns]
    chosen = None if columns is None else list(dict.fromkeys(headers.find(name, others, "columns") for name in columns))
    coordinates = headers.coordinates(others if chosen is None else chosen)
    if chosen is None:
        chosen = list(coordinates or (name for name in others if _is_reading(frame[name], decimal)))
    if not chosen:
        cause = f"besides the time, no column of {quoted(*frame.columns)} has {MIN_READINGS} or more numbers to smooth"
        raise TableError(cause)
    times = as_seconds(times) if coordinates else times
    rows = times.order()
    _require_one_track(frame.select(others)[rows], times.values[rows])

    clock = f"time from {quoted(*times.columns)} ({times.meaning})" if times.columns else times.meaning
    summary = [f"Read {counted(frame.height, 'row')}, with {clock}."]
    if len(rows) < frame.height:
        summary.append(f"Left {counted(frame.height - len(rows), 'row')} with no time unchanged.")
    results = [_track(frame[coordinates[0]], frame[coordinates[1]], times, rows, decimal)] if coordinates else []
    results += [_series(frame[name], times, rows, decimal) for name in chosen if name not in (coordinates or ())]

    estimates: dict[str, pl.Series] = {}
    for found, notes in results:
        summary += notes
        for name, column in found.items():
            estimates[headers.unused(name, {"time", *estimates}, "_smoothed")] = column
    carried: dict[str, pl.Series] = {}
    for name in (name for name in others if name not in chosen):
        is_taken = name == "time" or name in estimates
        new_name = headers.unused(name, {"time", *estimates, *carried, *others}, "_input") if is_taken else name
        carried[new_name] = with_decimal_point(frame[name], decimal)
    if carried:
        summary.append(f"Carried along, not smoothed: {quoted(*carried)}.")
    return Smoothed(times, pl.DataFrame(estimates), carried, summary)


def _track(
    lats: pl.Series, lons: pl.Series, times: Times, rows: np.ndarray, decimal: str
) -> tuple[dict[str, pl.Series], list[str]]:
    lat, lon = _degrees(lats, -90, 90, decimal), _degrees(lons, -180, 360, decimal)
    has_fix = ~np.isnan(lat + lon) & ((lat != 0) | (lon != 0))  # receivers write 0, 0 for "no fix"
    _require_readings(has_fix[rows], lats.name, lons.name)
    lat[rows[~has_fix[rows]]] = lon[rows[~has_fix[rows]]] = np.nan
    first, last = np.flatnonzero(has_fix[rows])[[0, -1]]
    outside, rows = len(rows) - (last + 1 - first), rows[first : last + 1]  # beyond its ends a track is anyone's guess
    track = smooth_fixes(times.values[rows], lat[rows], lon[rows])
    east = track.lon % 360 if (lon[has_fix] > 180).any() else track.lon
    found = {
        "lat": _in_place(track.lat.round(9), rows, lat),
        "lon": _in_place(east.round(9), rows, lon),
        "position_std": _in_place(track.std.round(3), rows, len(lat)),
        "speed": _in_place(track.speed.round(3), rows, len(lat)),
        "course": _in_place(track.course.round(2) % 360, rows, len(lat)),
        "outlier": pl.Series(np.isin(np.arange(len(lat)), rows[track.outlier])),
    }
    notes = [
        f"Smoothed {quoted(lats.name, lons.name)} as a track: noise {track.noise:.3g} m, drift {track.drift:.3g} m, "
        f"speed changes of {track.agility:.3g} m/s in a second.",
        f"Flagged {counted(track.outlier.sum(), 'outlier')}. The median position_std is {np.median(track.std):.3g} m.",
    ]
    if empty := np.count_nonzero(~has_fix[rows]):
        notes.append(f"Filled in {counted(empty, 'row')} with no fix.")
    if track.jumps:
        notes.append(f"Kept {counted(track.jumps, 'jump')} where the fixes moved at once and stayed.")
    if outside:
        notes.append(f"Left {counted(outside, 'row')} before the first fix or after the last empty.")
    if track.repeats:
        notes.append(f"Filled in {counted(track.repeats, 'row')} that only repeated the last fix.")
    return found, notes


def _series(column: pl.Series, times: Times, rows: np.ndarray, decimal: str) -> tuple[dict[str, pl.Series], list[str]]:
    name, values = column.name, numbers(column, decimal)
    empty = np.isnan(values[rows])
    _require_readings(~empty, name)
    series = smooth_series(times.values[rows], values[rows])
    found = {
        name: _in_place(series.mean, rows, values),
        f"{name}_std": _in_place(series.std, rows, len(values)),
        f"{name}_rate": _in_place(series.rate, rows, len(values)),
    }
    counts = {"outlier": series.outlier.sum(), "step": series.steps, "empty cell": empty.sum()}
    seen = "".join(f", {counted(count, noun)}" for noun, count in counts.items() if count)
    return found, [f"Smoothed {quoted(name)} as a {series.kind}: noise {series.noise:.3g}{seen}."]


def _in_place(values: np.ndarray, rows: np.ndarray, around: np.ndarray | int) -> pl.Series:
    """Values in time order, put back in their rows. The other rows come from `around`, or are that many blanks."""
    column = np.full(around, np.nan) if isinstance(around, int) else around.copy()
    column[rows] = values
    return pl.Series(column, nan_to_null=True)


def _degrees(column: pl.Series, low: float, high: float, decimal: str) -> np.ndarray:
    values = numbers(column, decimal)
    if len(outside := np.flatnonzero((values < low) | (values > high))):
        row = int(outside[0])
        cause = f"{quoted(column[row])} in column {quoted(column.name)} is not between {low} and {high}"
        raise TableError(cause + "; coordinates must be decimal degrees", row)
    return values


def _is_reading(column: pl.Series, decimal: str) -> bool:
    if headers.is_label(column.name) or is_calendar_part(column) or not holds_numbers(column):
        return False
    values = numbers(column, decimal)
    values = values[~np.isnan(values)]
    return len(values) >= MIN_READINGS and not (is_time_name(column.name) and is_sorted(values))


def _require_readings(present: np.ndarray, *names: str) -> None:
    if present.sum() < MIN_READINGS:
        cause = f"found {counted(present.sum(), 'reading')} with a time in {quoted(*names)}"
        raise TableError(f"{cause}; smoothing needs at least {MIN_READINGS}")


def _require_one_track(frame: pl.DataFrame, t: np.ndarray) -> None:
    """Refuse a table that interleaves several vehicles or sensors, since their average would mean nothing."""
    if t[0] == t[-1]:
        raise TableError("every row has the same time; name another time column with {option}", option="time")
    repeats = np.mean(np.diff(t) == 0) > 0.25
    for column in frame:
        is_id = headers.is_identity(column.name)
        if not is_id and not (repeats and column.dtype == pl.String and not holds_numbers(column)):
            continue
        labels = cells(column)
        count = labels.n_unique()
        if not 1 < count <= len(t) / MIN_READINGS:
            continue
        interleaved = (labels != labels.shift()).sum() > len(t) / 4
        if interleaved and pl.DataFrame({"label": labels, "t": t}).n_unique() > 0.99 * len(t):
            cause = f"column {quoted(column.name)} tells apart {count} series that share the same period"
            raise TableError(cause + "; smooth each on its own, or drop that column if they are one")
