"""Smoothing a whole table: which columns go to which model, and how the results and the rest are put together."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Real

import numpy as np
import polars as pl

from kalmanac.jobs import headers
from kalmanac.jobs.batch import Settings, bounds, starts
from kalmanac.jobs.errors import TableError, counted, quoted
from kalmanac.jobs.estimates import elevation_estimates, elevations, part_of, series_estimates, track_estimates
from kalmanac.jobs.numerals import cells, decimal_mark, holds_numbers, numbers, with_decimal_point
from kalmanac.jobs.options import Options
from kalmanac.jobs.plan import MIN_READINGS, Plan, extended, in_order
from kalmanac.jobs.retime import retimed
from kalmanac.jobs.times import Times, as_seconds, find_times, is_calendar_part, is_sorted, is_time_name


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

    def table(self) -> pl.DataFrame:
        """The time, the estimates, then the columns that were carried along."""
        return pl.DataFrame({"time": self.times.label, **self.estimates.to_dict(), **self.carried})


def smooth_frame(frame: pl.DataFrame, options: Options) -> Smoothed:
    """`smooth_table` on a Polars frame, whose cells may all be text."""
    if frame.is_empty():
        raise TableError("the table has no rows")
    _require_valid(options)
    every, forecast, interval, causal = options.every, options.forecast, options.interval, options.causal
    decimal = options.decimal or decimal_mark(frame)
    keys = _found(options.by, frame.columns, "by") or []
    times = find_times(frame.drop(keys), options.time, options.time_format, interval, decimal)
    others = [name for name in frame.columns if name not in times.columns]
    candidates = [name for name in others if name not in keys]
    chosen = _found(options.columns, candidates, "columns")
    coordinates = headers.coordinates(candidates if chosen is None else chosen)
    if chosen is None:
        candidates = elevations(frame.select(candidates)) if coordinates else candidates
        chosen = [*(coordinates or ()), *(name for name in candidates if _is_reading(frame[name], decimal))]
    if not chosen:
        cause = f"besides the time, no column of {quoted(*frame.columns)} has {MIN_READINGS} or more numbers to smooth"
        raise TableError(cause)
    if options.drift is not None and not coordinates:
        raise TableError("{option} is for a GPS track, and this table has no latitude and longitude", option="drift")
    times = as_seconds(times) if coordinates else times
    plan = in_order(times, frame.select(keys))
    if interval is not None and keys:  # each track counts its own rows
        values = np.empty(frame.height)
        values[plan.source] = float(interval) * (np.arange(frame.height) - bounds(plan.track)[0])
        times, plan = (
            replace(times, values=values, label=pl.Series(values.round(9))),
            plan._replace(t=values[plan.source]),
        )
    if not keys:
        _require_one_track(frame.select(others)[plan.source], plan.t)

    clock = f"time from {quoted(*times.columns)} ({times.meaning})" if times.columns else times.meaning
    tracks = f" in {counted(plan.track[-1] + 1, 'track')}" if keys else ""
    summary = [f"Read {counted(frame.height, 'row')}{tracks}, with {clock}."]
    if untimed := frame.height - len(plan.t):
        summary.append(f"Left {counted(untimed, 'row')} with no time {'out' if every else 'unchanged'}.")
    if every or forecast:
        plan = extended(plan, every, forecast)
        added = counted(np.count_nonzero(plan.source < 0), "row")
        summary.append(f"Resampled to {added}." if every else f"Added {added} of forecast.")
    if causal:
        summary.append("Each estimate, and the noise behind it, comes from that row and earlier ones only.")

    settings = Settings(
        causal, options.noise, options.diffusion, options.drift, options.progress or Settings().progress
    )
    plain = [name for name in chosen if name not in (coordinates or ())]
    share, results = 1 / (len(plain) + bool(coordinates)), []
    if coordinates:
        results.append(track_estimates(frame, coordinates, plan, decimal, part_of(settings, 0, share), bool(forecast)))
        settings = Settings(causal, progress=settings.progress)  # the overrides are the track's
    for name in plain:
        part = part_of(settings, len(results) * share, share)
        if coordinates and elevations(frame.select(frame[name])):
            results.append(elevation_estimates(frame[name], plan, decimal, part, bool(forecast)))
        else:
            results.append(series_estimates(frame[name], plan, decimal, part))

    rows, places, origins = _layout(plan, frame.height, keeps_input=not every)
    estimates: dict[str, pl.Series] = {}
    for result in results:
        summary += result.notes
        for name, found in result.columns.items():
            untouched = result.given[name][rows] if name in result.given else found.dtype != bool and np.nan
            column = pl.Series(np.where(places >= 0, found[places], untouched), nan_to_null=True)
            estimates[headers.unused(name, {"time", *estimates}, "_smoothed")] = column
    carried: dict[str, pl.Series] = {}
    for name in (name for name in others if name not in chosen):
        is_taken = name == "time" or name in estimates
        new_name = headers.unused(name, {"time", *estimates, *carried, *others}, "_input") if is_taken else name
        column = frame[name] if name in keys else with_decimal_point(frame[name], decimal)
        if every or forecast:
            column = column.gather(pl.Series(origins if name in keys else rows).replace(-1, None))
        if name in keys or not every:
            carried[new_name] = column
    if left := [name for name in others if name not in chosen and name not in keys]:
        fate = "Left out, as they have no values at the new times" if every else "Carried along, not smoothed"
        summary.append(f"{fate}: {quoted(*(left if every else (name for name in carried if name not in keys)))}.")
    if every or forecast:
        times = retimed(times, np.where(places >= 0, plan.t[places], np.nan))
    settings.progress(1.0)
    return Smoothed(times, pl.DataFrame(estimates), carried, summary, rows, origins, keys)


def _found(wanted: str | Sequence[str] | None, names: list[str], option: str) -> list[str] | None:
    if wanted is None:
        return None
    wanted = [wanted] if isinstance(wanted, str | int) else wanted
    return list(dict.fromkeys(headers.find(str(name), names, option) for name in wanted))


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


def _layout(plan: Plan, height: int, keeps_input: bool) -> tuple[np.ndarray, ...]:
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
