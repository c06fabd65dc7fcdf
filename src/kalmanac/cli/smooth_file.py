"""The whole work of `kalmanac smooth` for one file. It prints no summary, and a bad file raises nothing."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from ..jobs.progress import Progress, share_of, unwatched
from ..jobs.smoothing.frame import SmoothedTable, smooth_frame
from ..jobs.smoothing.options import Options
from ..jobs.smoothing.plan import MIN_READINGS
from ..tables import formats
from ..tables.checks.datum import require_wgs84
from ..tables.checks.track import require_within_the_air
from ..tables.columns import headers
from ..tables.columns.errors import counted
from ..tables.columns.numerals import holds_numbers, numbers
from .common import OUT_OF_MEMORY, blaming, given_options, wrote
from .tasks import FileTask

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_READING, _SMOOTHING = 0.15, 0.75  # rough shares of the work, for the progress bar


@dataclass(frozen=True)
class Outcome:
    """What became of one file. With an `error`, nothing was written."""

    input: str
    output: str | None = None
    plot: str | None = None
    error: str | None = None
    rows_read: int | None = None
    rows_written: int | None = None
    outliers: int | None = None
    median_position_std: float | None = None
    summary: list[str] = field(default_factory=list)


def smooth_file(task: FileTask, progress: Progress = unwatched) -> Outcome:
    """Read, smooth, draw and write one file. The function, the task and the outcome can all be pickled."""
    try:
        return _smooth(task, progress)
    except formats.FileError as error:
        return Outcome(str(task.path), error=str(error))
    except MemoryError:
        cause = OUT_OF_MEMORY
    except BrokenPipeError:  # the reader of standard output has left
        raise
    except (Exception, pl.exceptions.PanicException) as error:  # even a fault of ours must not cost the other files
        cause = f"kalmanac failed on this file with {type(error).__name__} {str(error)[:200]!r}; please report it"
    return Outcome(str(task.path), error=f"{formats.shown(task.path)}: {cause}")


def _smooth(task: FileTask, progress: Progress) -> Outcome:
    encoding = task.options.get("encoding", "utf-8-sig")
    topic = task.options.get("topic")
    source = formats.read_table(task.path, encoding, topic, needs=("lat", "lon"))
    progress(_READING)
    if source.document is not None and source.frame.height < MIN_READINGS:
        return _unchanged(task, source)
    with blaming(source):
        options = Options(**_options(task, source), progress=share_of(progress, _READING, _SMOOTHING))
        smoothed = smooth_frame(source.frame, options)
        table = smoothed.table()
        is_track = "position_std" in smoothed.estimates.columns and {"lat", "lon"} <= set(smoothed.estimates.columns)
        if task.suffix in formats.MAP_FORMATS and not is_track and (source.document is None or "lat" not in table):
            cause = f"no latitude and longitude were smoothed, and {task.suffix} needs them; write .csv or .parquet"
            raise source.error(cause)
        figure = None if task.plot is None else _figure(source, smoothed)
        result = _result(source, smoothed, task.suffix in formats.MAP_FORMATS)
    summary = [*smoothed.summary[:1], *source.notes, *smoothed.summary[1:]]
    if 2 * np.isnan(smoothed.times.values).sum() > table.height:
        summary.append("Most rows have no time. To smooth them all, give the seconds between them with --interval.")
    if task.suffix == ".gpx" and source.document is None:
        summary += formats.gpx_notes(result)
    if task.suffix in formats.MAP_FORMATS and smoothed.times.lacks_epoch:
        summary.append("To get dates, say what the times count from: --time-format unix, gps, apple or fit.")
    outcome = _written(task, source, result, figure, summary)
    progress(1.0)
    if not is_track:
        return outcome
    std = table.select(pl.median("position_std")).item()
    return replace(outcome, outliers=int(table["outlier"].sum()), median_position_std=std)


def _unchanged(task: FileTask, source: formats.InputFile) -> Outcome:
    """Pass on a GPX with too few points to smooth, so that a folder of files comes back complete."""
    frame, count = source.frame, source.frame.height
    blank = pl.Series([None] * count, dtype=pl.Float64)
    columns = {"time": frame.get_column("time", default=blank), "lat": frame["lat"], "lon": frame["lon"]}
    columns |= dict.fromkeys(("position_std", "speed", "course"), blank) | {"outlier": blank.is_not_null()}
    for column in frame.drop("time", "lat", "lon", strict=False):
        columns[headers.unused(column.name, columns, "_input")] = column
    table = pl.DataFrame(columns)
    result = formats.Result(table, source, tracks=source.tracks, elevation=_gpx_elevation(table))
    has = f"only {counted(count, 'point')}" if count else "no track or route points"
    summary = [f"There was nothing to smooth: the file has {has}, and is left unchanged.", *source.notes]
    summary += ["There is nothing to plot."] if task.plot else []
    return _written(replace(task, plot=None), source, result, None, summary)


def _written(
    task: FileTask, source: formats.InputFile, result: formats.Result, figure: "Figure | None", summary: list[str]
) -> Outcome:
    for target in task.targets:
        if task.makes_folders:
            _make_folder(target.parent)
        formats.require_writable(target, task.path)
    with blaming(source):
        formats.write_result(result, formats.WRITERS[task.suffix], task.output, figure, task.plot)
    return Outcome(
        input=str(task.path),
        output=None if task.output is None else str(task.output),
        plot=None if task.plot is None else str(task.plot),
        rows_read=source.frame.height,
        rows_written=result.frame.height,
        summary=summary + wrote(*task.targets),
    )


def _options(task: FileTask, source: formats.InputFile) -> dict[str, Any]:
    """The keywords of `Options`: the user's, over those that the file's format settles."""
    options = given_options(task.options | {"encoding": None, "topic": None}, source)
    if source.document is not None and task.options.get("time") is None and "interval" not in options:
        _require_times(source)
    if source.document is not None and not {"columns", "roles", "units"} & {k for k, v in options.items() if v}:
        options["units"] = {"lat": "deg", "lon": "deg"}  # by GPX's specification
    return options | {"by": [*source.tracks, *options.get("by", ())] or None}


def _require_times(source: formats.InputFile) -> None:
    """Refuse a GPX that is a plan or a drawing, where no point has a time or all have that of the export."""
    distinct = source.frame.get_column("time", default=pl.Series()).drop_nulls().n_unique()
    if distinct < MIN_READINGS:
        cause = f"only {counted(distinct, 'distinct time')}" if distinct else "no times"
        raise source.error(f"its points have {cause}; give the seconds between them with --interval")


def _result(source: formats.InputFile, smoothed: SmoothedTable, is_map: bool) -> formats.Result:
    table = smoothed.table()
    heights = [name for name in smoothed.heights if name in table]
    if is_map:
        carried = {column.name for column in smoothed.carried.values()}
        require_wgs84(source.frame, [name for name in source.frame.columns if name not in carried])
        table, heights = _in_metres(table, smoothed, heights)
    renamed = {column.name: name for name, column in smoothed.carried.items()}
    return formats.Result(
        frame=table,
        source=source,
        seconds=smoothed.times.values,
        moments=smoothed.times.moments(),
        tracks=tuple(renamed.get(name, name) for name in smoothed.keys),
        elevation=heights[0] if heights else _gpx_elevation(table),
        source_rows=smoothed.rows,
    )


def _gpx_elevation(table: pl.DataFrame) -> str | None:
    return "ele" if "ele" in table and holds_numbers(table["ele"]) else None


def _in_metres(table: pl.DataFrame, smoothed: SmoothedTable, heights: list[str]) -> tuple[pl.DataFrame, list[str]]:
    """The table and the names of its heights, with those of another unit converted and given standard names."""
    names = []
    for name in heights:
        measure = smoothed.heights[name]
        new_name = name
        if not measure.has_unit and name != "ele":  # which is metres by GPX's specification
            require_within_the_air(name, measure.values, smoothed.estimates["speed"].to_numpy())
        if measure.scale != 1:
            new_name = headers.unused(measure.role, set(table.columns) - {name}, "_m")
            scales = {"": measure.scale, "_std": abs(measure.scale), "_rate": measure.scale}
            for suffix, scale in scales.items() if name in smoothed.estimates else [("", measure.scale)]:
                metres = pl.Series((numbers(table[name + suffix]) * scale).round(3), nan_to_null=True)
                table = table.with_columns(metres.alias(name + suffix)).rename({name + suffix: new_name + suffix})
        names.append(new_name)
    return table, names


def _figure(source: formats.InputFile, smoothed: SmoothedTable) -> "Figure":
    from ..plot.logs import plot_log

    before = pl.DataFrame(smoothed.readings | {"seconds": smoothed.read_at})
    before = before.with_columns(source.frame[name] for name in smoothed.keys)
    return plot_log(before, smoothed.table().with_columns(seconds=smoothed.times.values))


def _make_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise formats.FileError(folder, f"cannot be made a folder: {error.strerror}") from None
