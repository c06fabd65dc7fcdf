"""Smoothing a whole table: which columns go to which model, and how the results and the rest are put together."""

from dataclasses import dataclass, replace
from numbers import Real

import numpy as np
import polars as pl

from ...tables.columns import headers
from ...tables.columns.errors import TableError, counted, quoted
from ...tables.columns.numerals import cells, decimal_mark, holds_numbers, numbers, with_decimal_point
from ...tables.columns.retime import retimed
from ...tables.columns.times import Times, as_seconds, find_times, is_calendar_part, is_sorted, is_time_name
from .batch import Settings, bounds, starts
from .estimates import (
    Estimates,
    elevation_estimates,
    elevations,
    part_of,
    series_estimates,
    track_estimates,
)
from .options import Options
from .plan import MIN_READINGS, RowOrder, extended, in_order


@dataclass(frozen=True)
class Smoothed:
    """A smoothed table in its parts. `rows` gives each row's place in the input, or -1 for one that was added."""

    times: Times
    estimates: pl.DataFrame
    carried: dict[str, pl.Series]  # by name in the output; each series keeps its name from the input
    summary: list[str]
    rows: np.ndarray
    origins: np.ndarray  # for each row, an input row of the same track: its own, if it has one
    keys: list[str]  # the input's columns that tell tracks apart
    readings: dict[str, np.ndarray]  # the input's numbers behind the estimates of these names
    read_at: np.ndarray  # the input's times, on the scale of `times.values`

    def table(self) -> pl.DataFrame:
        """The time, the estimates, then the columns that were carried along."""
        return pl.DataFrame({"time": self.times.label, **self.estimates.to_dict(), **self.carried})


def smooth_frame(frame: pl.DataFrame, options: Options) -> Smoothed:
    """`smooth_table` on a Polars frame, whose cells may all be text."""
    if frame.is_empty():
        raise TableError("the table has no rows")
    _require_valid(options)
    decimal = options.decimal or decimal_mark(frame)
    keys = [] if options.by is None else headers.find_all(options.by, frame.columns, "by")
    times = find_times(frame.drop(keys), options.time, options.time_format, options.interval, decimal)
    others = [name for name in frame.columns if name not in times.columns]
    coordinates, plain = _chosen(frame, [name for name in others if name not in keys], options, decimal)
    times = as_seconds(times) if coordinates else times
    plan = in_order(times, frame.select(keys))
    if not keys:
        _require_one_track(frame.select(others)[plan.source], plan.t)
    elif options.interval is not None:
        times, plan = _counted_by_track(times, plan, float(options.interval))
    if options.adds_rows:
        plan = extended(plan, options.every, options.forecast)

    results = _estimated(frame, coordinates, plain, plan, options, decimal)
    rows, places, origins = _layout(plan, frame.height, keeps_input=not options.every)
    estimates, readings = _in_place(results, rows, places)
    left = [name for name in others if name not in (*(coordinates or ()), *plain)]
    carried: dict[str, pl.Series] = {}
    for name in left:
        if name in keys or not options.every:
            is_taken = name == "time" or name in estimates
            new_name = headers.unused(name, {"time", *estimates, *carried, *others}, "_input") if is_taken else name
            column = frame[name] if name in keys else with_decimal_point(frame[name], decimal)
            sources = origins if name in keys else rows
            carried[new_name] = column.gather(pl.Series(sources).replace(-1, None)) if options.adds_rows else column

    summary = _opening(frame.height, times, plan, options) + [note for result in results for note in result.notes]
    if unsmoothed := [name for name in (left if options.every else carried) if name not in keys]:
        fate = "Left out, as they have no values at the new times" if options.every else "Carried along, not smoothed"
        summary.append(f"{fate}: {quoted(*unsmoothed)}.")
    read_at = times.values
    if options.adds_rows:
        times = retimed(times, np.where(places >= 0, plan.t[places], np.nan))
    if options.progress:
        options.progress(1.0)
    return Smoothed(times, pl.DataFrame(estimates), carried, summary, rows, origins, keys, readings, read_at)


def _chosen(
    frame: pl.DataFrame, candidates: list[str], options: Options, decimal: str
) -> tuple[tuple[str, str] | None, list[str]]:
    """The latitude and longitude to smooth, if any, and the other columns to smooth."""
    if options.columns is None:
        coordinates = headers.coordinates(candidates)
        candidates = elevations(frame.select(candidates)) if coordinates else candidates
        chosen = [name for name in candidates if _is_reading(frame[name], decimal)]
    else:
        chosen = headers.find_all(options.columns, candidates, "columns")
        coordinates = headers.coordinates(chosen)
    if not chosen and not coordinates:
        cause = f"besides the time, no column of {quoted(*frame.columns)} has {MIN_READINGS} or more numbers to smooth"
        raise TableError(cause)
    if options.drift is not None and not coordinates:
        raise TableError("{option} is for a GPS track, and this table has no latitude and longitude", option="drift")
    return coordinates, [name for name in chosen if name not in (coordinates or ())]


def _counted_by_track(times: Times, plan: RowOrder, interval: float) -> tuple[Times, RowOrder]:
    """Times at a fixed interval that start again in each track."""
    t = interval * (np.arange(len(plan.t)) - bounds(plan.track)[0])
    values = np.empty(len(t))
    values[plan.source] = t
    return replace(times, values=values, label=pl.Series(values.round(9))), plan._replace(t=t)


def _estimated(
    frame: pl.DataFrame,
    coordinates: tuple[str, str] | None,
    plain: list[str],
    plan: RowOrder,
    options: Options,
    decimal: str,
) -> list[Estimates]:
    """The track, if there is one, and then each other column."""
    progress = options.progress or Settings().progress
    settings = Settings(options.causal, options.noise, options.diffusion, options.drift, progress)
    share, extends = 1 / (len(plain) + bool(coordinates)), bool(options.forecast)
    results = []
    if coordinates:
        results.append(track_estimates(frame, coordinates, plan, decimal, part_of(settings, 0, share), extends))
        settings = Settings(options.causal, progress=progress)  # the overrides are the track's
    for name in plain:
        part = part_of(settings, len(results) * share, share)
        if coordinates and elevations(frame.select(frame[name])):
            results.append(elevation_estimates(frame[name], plan, decimal, part, extends))
        else:
            results.append(series_estimates(frame[name], plan, decimal, part))
    return results


def _in_place(
    results: list[Estimates], rows: np.ndarray, places: np.ndarray
) -> tuple[dict[str, pl.Series], dict[str, np.ndarray]]:
    """The estimates in the output's rows, under distinct names, and the readings behind those that keep their name."""
    estimates: dict[str, pl.Series] = {}
    readings = {}
    for result in results:
        for name, found in result.columns.items():
            blank = False if found.dtype == bool else np.nan
            untimed = result.given[name][rows] if name in result.given else blank
            new_name = headers.unused(name, {"time", *estimates}, "_smoothed")
            estimates[new_name] = pl.Series(np.where(places >= 0, found[places], untimed), nan_to_null=True)
            if name in result.given and new_name == name:
                readings[name] = result.given[name]
    return estimates, readings


def _opening(height: int, times: Times, plan: RowOrder, options: Options) -> list[str]:
    """The summary's first lines: what was read, and which rows were added or left."""
    tracks = f" in {counted(plan.track[-1] + 1, 'track')}" if plan.is_grouped else ""
    summary = [f"Read {counted(height, 'row')}{tracks}, with {times.description}."]
    if untimed := height - np.count_nonzero(plan.source >= 0):
        summary.append(f"Left {counted(untimed, 'row')} with no time {'out' if options.every else 'unchanged'}.")
    if options.adds_rows:
        added = counted(np.count_nonzero(plan.source < 0), "row")
        summary.append(f"Resampled to {added}." if options.every else f"Added {added} of forecast.")
    if options.causal:
        summary.append("Each estimate, and the noise behind it, comes from that row and earlier ones only.")
    return summary


def _require_valid(options: Options) -> None:
    if options.decimal not in (None, ".", ","):
        raise TableError(f"{{option}} is '.' or ',', not {quoted(options.decimal)}", option="decimal")
    for name in ("every", "forecast", "noise", "diffusion", "drift"):
        _require_size(name, getattr(options, name))


def _require_size(option: str, size: object) -> None:
    may_be_zero = option in ("forecast", "drift")
    if size is None or (isinstance(size, Real) and (0 < float(size) < 1e100 or (may_be_zero and size == 0))):
        return
    kind = "a number, zero or more" if may_be_zero else "a positive number"
    raise TableError(f"{{option}} is {kind}, not {quoted(size)}", option=option)


def _layout(plan: RowOrder, height: int, keeps_input: bool) -> tuple[np.ndarray, ...]:
    """For each output row: its row in the input and in the plan, or -1, and an input row of its track."""
    added, given = np.flatnonzero(plan.source < 0), np.flatnonzero(plan.source >= 0)
    rows, places = np.arange(height * keeps_input), np.full(height, -1)
    places[plan.source[given]] = given
    origins = plan.source[starts(plan.track)][plan.track[added]]
    return np.append(rows, np.full(len(added), -1)), np.append(places[rows], added), np.append(rows, origins)


def _is_reading(column: pl.Series, decimal: str) -> bool:
    if headers.is_label(column.name) or is_calendar_part(column) or not holds_numbers(column):
        return False
    values = numbers(column, decimal)
    values = values[~np.isnan(values)]
    return len(values) >= MIN_READINGS and not (is_time_name(column.name) and is_sorted(values))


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
            raise TableError(cause + "; name it with {option}, or drop it if they are one", option="by")
