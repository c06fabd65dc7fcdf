"""`read`: a log as the commands see it."""

import os
from pathlib import Path

import pandas as pd
import polars as pl

from .columns import headers
from .columns.errors import TableError
from .columns.numerals import decimal_mark
from .columns.retime import as_sampled
from .columns.times import find_times, require_one_reading
from .dialects.pace import settled_clock
from .dialects.standard import StandardTable, standardize
from .dialects.typed import time_column, typed
from .dialects.units import Pairs
from .formats import InputFile, read_table, with_settled
from .pandas_frames import to_pandas


def read(
    path: str | os.PathLike[str],
    topic: str | None = None,
    *,
    time: str | None = None,
    time_format: str | None = None,
    decimal: str | None = None,
    roles: Pairs | None = None,
    encoding: str = "utf-8-sig",
) -> pd.DataFrame:
    """The table in a log of any known format, as the commands would work on it.

    What a known device or format means by its columns is put under the standard names, in SI units and degrees, and
    is empty where there is no reading. Other columns keep their names, with numbers as numbers. `time` comes first,
    as datetimes if the log has dates. `attrs["summary"]` says what was found, and what was lost.

    A file of several tables, such as a bag, a flight log or a workbook, needs a `topic`, and the error lists them.
    The other arguments are those of `smooth_table`, and are needed only where the file is ambiguous.

    >>> from pathlib import Path
    >>> from tempfile import TemporaryDirectory
    >>> with TemporaryDirectory() as folder:
    ...     _ = (log := Path(folder, "log.csv")).write_text("time,lat,N/S,lon,E/W\\n0,33,S,64,W\\n1,33.5,S,64,W")
    ...     km.read(log)["lat"].tolist()
    [-33.0, -33.5]
    """
    source = read_table(Path(path), encoding, topic)
    settings = with_settled({"time": time, "time_format": time_format, "decimal": decimal}, source.settled)
    try:
        frame, notes = _standard(source, roles, **settings)
    except TableError as error:
        raise source.error(error.naming(f"{error.option}="), error.row) from None
    table = to_pandas(frame)
    table.attrs["summary"] = "\n".join(source.notes + notes)
    return table


def _standard(
    source: InputFile,
    roles: Pairs | None,
    time: str | None = None,
    time_format: str | None = None,
    interval: float | None = None,
    decimal: str | None = None,
) -> tuple[pl.DataFrame, list[str]]:
    decimal = decimal_mark(source.frame, decimal)
    try:
        standard = standardize(source.frame, decimal, () if time is None else (time,), roles)
    except TableError as error:
        if error.option != "columns":
            raise
        standard = StandardTable(
            source.frame, notes=["No one pair of columns is the position, so all keep their names."]
        )
    frame = standard.frame
    if time is None and "time" in standard.made:
        time = "time"
    elif standard.clock:
        time, time_format = standard.clock.unless_given(time, time_format)
    columns = {}
    try:
        times = find_times(frame, time, time_format, None if time else interval, decimal)
    except TableError as error:
        if error.option != "interval":  # which is asked for when there are no times at all
            raise
    else:
        times = as_sampled(times, frame.columns)
        is_track = "lat" in standard.made
        if times.may_be_minutes and is_track:
            times = settled_clock(frame, decimal, times, frame["lat"].to_numpy(), frame["lon"].to_numpy())
        columns["time"] = time_column(require_one_reading(times, is_series=not is_track), decimal)
        frame = frame.drop(times.columns)
    for column in frame:
        name = headers.unused(column.name, columns, "_input")
        columns[name] = column if source.lines is None else typed(column, decimal)
    return pl.DataFrame(columns), standard.notes
