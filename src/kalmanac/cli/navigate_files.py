"""The work of `kalmanac navigate`: from its files to the tables of each kind, and from the result to its files."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

from ..jobs.navigation.logs import GivenTable, Logs, assigned, kinds_in, read_logs
from ..jobs.navigation.options import NavigationOptions
from ..jobs.navigation.table import Navigated, navigate_logs
from ..jobs.progress import Progress, share_of
from ..tables import formats
from ..tables.checks.datum import require_wgs84
from ..tables.fixes import FixLog
from . import common

_NEEDS = {"imu": ("gx", "ax"), "gnss": ("lat", "lon"), "wheel": ("speed", "yaw_rate")}
_READING, _NAVIGATING = 0.1, 0.8  # rough shares of the work, for the progress bar


def navigate_files(
    paths: list[Path],
    output: Path | None,
    plot: Path | None,
    given: dict[str, Any],
    progress: Progress,
) -> list[str]:
    """Read, navigate, draw and write. Returns the summary."""
    topics = {kind: given.pop(f"{kind}_topic") for kind in _NEEDS}
    encoding = given.pop("encoding")
    if given.pop("no_wheel"):
        del topics["wheel"]
    options = NavigationOptions(**given, progress=share_of(progress, _READING, _NAVIGATING))
    suffix = formats.suffix_of(output)
    logs = _read(paths, topics, encoding, options, suffix in formats.MAP_FORMATS)
    progress(_READING)
    result = navigate_logs(logs, options)

    figure = None
    if plot is not None:
        from ..plot.navigation import plot_navigation

        fixes = {"seconds": logs.fixes.t, "lat": logs.fixes.lat, "lon": logs.fixes.lon, "height": logs.fixes.height}
        route = result.table.with_columns(seconds=result.times.values)
        figure = plot_navigation(pl.DataFrame(fixes), route, result.outages)
    written = _for_map(result, logs.gnss) if suffix in formats.MAP_FORMATS else formats.Result(result.table)
    formats.write_result(written, formats.WRITERS[suffix], output, figure, plot)
    return result.summary + (formats.gpx_notes(written) if suffix == ".gpx" else [])


def _read(
    paths: list[Path], topics: Mapping[str, str | None], encoding: str, options: NavigationOptions, is_map: bool
) -> Logs:
    """The files' text is let go on return, since it takes more room than the numbers."""
    archives = [path for path in paths if formats.has_topics(path)]
    if not archives and (kind := next((kind for kind, topic in topics.items() if topic), None)):
        raise formats.FileError(paths[0], f"holds only one table; give no --{kind}-topic")
    sources = [formats.read_table(path, encoding) for path in paths if path not in archives]
    tables = list(map(_given, sources))
    notes: list[str] = []
    if archives:
        # A table of its own goes before a topic. One that shows no kind can only be the wheels'.
        shown = set().union(*(kinds_in(table, options) or {"wheel"} for table in tables))
        for kind, topic in topics.items():
            if topic or kind not in shown:
                source = _topic(archives, kind, topic, encoding, options, notes)
                if source and not any(source.frame.equals(other.frame) for other in sources):
                    sources.append(source)
                    tables.append(_given(source))
    if not tables:
        raise formats.FileError(archives[0], "has neither an IMU's readings nor fixes")
    chosen = {kind: table for kind, table in assigned(tables, options).items() if kind in topics}
    logs = read_logs(chosen, options)
    receiver = next(source for source in sources if source.frame is chosen["gnss"].frame)
    if is_map:
        with common.blaming(receiver):
            require_wgs84(receiver.frame, receiver.frame.columns)
    gnss = logs.gnss
    if gnss.geoid is None and receiver.geoid is not None:
        gnss = replace(gnss, geoid=pl.select(pl.lit(receiver.geoid).median()).item())
    return replace(logs, gnss=gnss, notes=[*(note for each in sources for note in each.notes), *notes, *logs.notes])


def _given(source: formats.InputFile) -> GivenTable:
    return GivenTable(source.frame, source.settled, formats.shown(source.path), partial(common.blaming, source))


def _topic(
    archives: list[Path], kind: str, topic: str | None, encoding: str, options: NavigationOptions, notes: list[str]
) -> formats.InputFile | None:
    """The table of this kind, from the first of the files that has one. The wheels' is not worth an error."""
    problem = None
    for path in archives:
        try:
            source = formats.read_table(path, encoding, topic, _NEEDS[kind], f"--{kind}-topic")
        except formats.SeveralTopicsError as error:
            if kind != "wheel":
                raise
            notes.append(f"Used no wheel speed, as {error}.")
            return None
        except formats.FileError as error:
            problem = problem or error
            continue
        if topic or set(_NEEDS[kind]) <= set(source.frame.columns) or kind in kinds_in(_given(source), options):
            return source
    if problem and (topic or kind != "wheel"):
        raise problem
    return None


def _for_map(result: Navigated, gnss: FixLog) -> formats.Result:
    """GeoJSON takes the `height`, which must be above the ellipsoid. GPX prefers the `altitude` above sea level."""
    table = result.table
    height = pl.col("height")
    if gnss.geoid is not None:
        above_sea = height - gnss.geoid if gnss.is_ellipsoidal else height
        table = table.with_columns(height=(above_sea + gnss.geoid).round(4), altitude=above_sea.round(4))
    elif not gnss.is_ellipsoidal:
        table = table.rename({"height": "altitude", "height_std": "altitude_std"})
    elevation = "altitude" if "altitude" in table else "height"
    return formats.Result(table, seconds=result.times.values, moments=result.times.moments(), elevation=elevation)
