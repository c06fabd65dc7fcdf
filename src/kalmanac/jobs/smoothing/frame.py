"""Smoothing a whole table: which columns go to which model, and how the results and the rest are put together."""

from dataclasses import dataclass, replace
from numbers import Real

import numpy as np
import polars as pl

from ...tables import geodesy
from ...tables.checks.restarts import goes_on
from ...tables.columns import headers
from ...tables.columns.counters import falls
from ...tables.columns.errors import TableError, counted, quoted
from ...tables.columns.numerals import with_decimal_point
from ...tables.columns.retime import retimed
from ...tables.columns.times import Times, as_seconds, past_restarts
from ...tables.dialects import individuals
from ...tables.dialects.absent import has_fix, only_fixes
from ...tables.dialects.positions import Measure, Positions
from ...tables.fixes import as_gnss_table, find_fix_times
from ...tables.rows import in_rows
from ..progress import unwatched
from .batch import Settings, bounds, starts
from .calendars import find_calendar
from .estimates import Estimates, elevation_estimates, series_estimates, track_estimates
from .meaning import ChosenColumns, choose
from .options import Options
from .plan import RowOrder, extended, in_order


@dataclass(frozen=True)
class SmoothedTable:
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
    heights: dict[str, Measure]  # a track's, smoothed or not, with those above sea level first

    def table(self) -> pl.DataFrame:
        """The time, the estimates, then the columns that were carried along."""
        return pl.DataFrame({"time": self.times.label, **self.estimates.to_dict(), **self.carried})


def smooth_frame(frame: pl.DataFrame, options: Options) -> SmoothedTable:
    """`smooth_table` on a Polars frame, whose cells may all be text."""
    _require_valid(options)
    known = as_gnss_table(frame, options.decimal)
    frame, decimal = known.as_written, known.decimal
    keys = headers.find_all(known.tracks() if options.by is None else options.by, frame.columns, "by")
    times = find_fix_times(known, options.time, options.time_format, options.interval, keys)
    others = [name for name in frame.columns if name not in times.columns]
    if not keys:
        individuals.require_unstacked(known.frame, times)
    chosen = choose(known, [name for name in others if name not in keys], options)
    times = as_seconds(times) if chosen.positions else times
    plan = in_order(times, frame.select(keys))
    if not keys:
        _require_one_track(frame.drop(times.columns), chosen, plan)
        is_one_clock = not chosen.positions or _is_one_journey(times, chosen.positions)
        if is_one_clock and (continued := past_restarts(times)) is not times:
            times = continued
            plan = in_order(times, frame.select(keys))
    elif options.interval is not None:
        times, plan = _counted_by_track(times, plan, float(options.interval))
    calendar = find_calendar(times, plan.t, plan.track, options.forecast or 0.0)
    plan = plan._replace(is_dated=times.origin is not None, calendar=calendar)
    if options.adds_rows:
        plan = extended(plan, options.every, options.forecast)

    results = _estimated(chosen, plan, options)
    rows, places, origins = _layout(plan, frame.height, keeps_input=not options.every)
    estimates, readings = _in_place(results, rows, places)
    left = [name for name in others if name not in chosen.names]
    carried: dict[str, pl.Series] = {}
    for name in left:
        if name in keys or not options.every:
            is_taken = name == "time" or name in estimates
            new_name = headers.unused(name, {"time", *estimates, *carried, *others}, "_input") if is_taken else name
            column = frame[name] if name in keys else with_decimal_point(frame[name], decimal)
            sources = origins if name in keys else rows
            carried[new_name] = in_rows(column, sources) if options.adds_rows else column

    summary = _opening(frame.height, times, plan, options) + chosen.notes
    summary += [note for result in results for note in result.notes]
    if unsmoothed := [name for name in (left if options.every else carried) if name not in keys]:
        fate = "Left out, as they have no values at the new times" if options.every else "Carried along, not smoothed"
        summary.append(f"{fate}: {quoted(*unsmoothed)}.")
    read_at = times.values
    if options.adds_rows:
        times = retimed(times, np.where(places >= 0, plan.t[places], np.nan))
    times = replace(times, label=with_decimal_point(times.label, decimal))
    if options.progress:
        options.progress(1.0)
    heights = {name: chosen.positions.measures[name] for name in chosen.heights if chosen.positions}
    return SmoothedTable(
        times, pl.DataFrame(estimates), carried, summary, rows, origins, keys, readings, read_at, heights
    )


def _is_one_journey(times: Times, positions: Positions) -> bool:
    """Whether the track goes on where its times fall back. Stacked tracks do not, and the check must see them."""
    rows = np.flatnonzero(~np.isnan(times.values) & has_fix(positions.lat, positions.lon))
    if not len(breaks := falls(times.values[rows])):
        return False
    places = geodesy.to_metres(positions.lat[rows], positions.lon[rows]).T
    return all(goes_on(places, row) for row in breaks)


def _counted_by_track(times: Times, plan: RowOrder, interval: float) -> tuple[Times, RowOrder]:
    """Times at a fixed interval that start again in each track."""
    t = interval * (np.arange(len(plan.t)) - bounds(plan.track)[0])
    values = np.empty(len(t))
    values[plan.source] = t
    return replace(times, values=values, label=pl.Series(values.round(9))), plan._replace(t=t)


def _estimated(chosen: ChosenColumns, plan: RowOrder, options: Options) -> list[Estimates]:
    """The track, if there is one, and then each other column."""
    progress = options.progress or unwatched
    settings = Settings(options.causal, options.noise, options.diffusion, options.drift, progress)
    positions = chosen.positions
    share = 1 / (len(chosen.series) + bool(positions))
    extends = bool(options.forecast)
    results = []
    if positions:
        results.append(track_estimates(positions, plan, settings.for_part(0, share), extends))
        settings = Settings(options.causal, progress=progress)  # the overrides are the track's
    for name, values in chosen.series.items():
        part = settings.for_part(len(results) * share, share)
        if positions and name in chosen.heights:
            speed = results[0].columns["speed"]
            results.append(elevation_estimates(name, positions.measures[name], speed, plan, part, extends))
        else:
            results.append(series_estimates(name, values, plan, part))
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
    rows = np.arange(height * keeps_input)
    places = np.full(height, -1)
    places[plan.source[given]] = given
    origins = plan.source[starts(plan.track)][plan.track[added]]
    return np.append(rows, np.full(len(added), -1)), np.append(places[rows], added), np.append(rows, origins)


def _require_one_track(others: pl.DataFrame, chosen: ChosenColumns, plan: RowOrder) -> None:
    if plan.t[0] == plan.t[-1]:
        raise TableError("every row has the same time; name another time column with {option}", option="time")
    if positions := chosen.positions:
        others = others.drop(*positions.sources, strict=False)
    if not others.width:
        return
    readings = [plan.of(values)[None] for values in chosen.series.values()]
    if positions:
        readings = [geodesy.to_metres(*only_fixes(plan.of(positions.lat), plan.of(positions.lon)))]
    individuals.require_one(others[plan.source], plan.t, readings, are_places=bool(positions))
