"""FIT and TCX, as sports watches and bike computers write them."""

from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import polars as pl

from ..columns.errors import counted
from ..dialects.units import SEMICIRCLE
from .gpx import parse_xml
from .source import FileError, InputFile, require_size
from .topics import recorded

_FIT_NAMES = {
    "position_lat": "lat",
    "position_long": "lon",
    "enhanced_altitude": "altitude",
    "enhanced_speed": "speed",
    "gps_accuracy": "accuracy",
}
_TCX_NAMES = {
    "Time": "time",
    "LatitudeDegrees": "lat",
    "LongitudeDegrees": "lon",
    "AltitudeMeters": "altitude",
    "DistanceMeters": "distance",
    "Speed": "speed",
    "Value": "heart_rate",
    "Cadence": "cadence",
    "RunCadence": "cadence",
    "Watts": "power",
}


def read_fit(file: BinaryIO, path: Path) -> InputFile:
    """One row for each record, with every number that the FIT profile or the file names."""
    import fitdecode

    times: list[datetime | float | None] = []
    found: dict[str, dict[int, float]] = {}
    notes = []
    try:
        for message in fitdecode.FitReader(
            file, check_crc=fitdecode.CrcCheck.RAISE, error_handling=fitdecode.ErrorHandling.IGNORE
        ):
            if message.frame_type == fitdecode.FIT_FRAME_DATA and message.name == "record":
                for name, value in _fit_numbers(message):
                    found.setdefault(name, {}).setdefault(len(times), value)
                times.append(message.get_value("timestamp", fallback=None))
                require_size(path, len(times), len(found))
    except fitdecode.FitCRCError:
        notes.append("The file's checksum is wrong, so some of its values may be.")
    except FileError:
        raise
    except (fitdecode.FitError, ValueError, TypeError, KeyError, AssertionError):
        notes.append(f"The file is cut short or damaged after {counted(len(times), 'record')}, and the rest is lost.")
    if not times:
        raise FileError(path, "has no whole record of an activity; export it again")
    if any(isinstance(time, datetime) for time in times):  # until its clock is set, a device counts seconds
        times = [time if isinstance(time, datetime) else None for time in times]
    columns: dict[str, Any] = {"time": pl.Series(times)}
    for name in sorted(found, key=lambda name: name not in ("lat", "lon")):
        columns[name] = np.full(len(times), np.nan)
        columns[name][list(found[name])] = list(found[name].values())
    return recorded(path, columns, notes)


def _fit_numbers(message: Any) -> Iterator[tuple[str, float]]:
    for field in message.fields:
        if isinstance(field.value, int | float) and field.name and not field.name.startswith(("unknown", "time")):
            scale = SEMICIRCLE if field.units == "semicircles" else 1
            yield _FIT_NAMES.get(field.name, field.name), field.value * scale


def read_tcx(file: BinaryIO, path: Path) -> InputFile:
    """One row for each track point. Each activity or course is a track."""
    root, skipped_lines = parse_xml(file, path, "TrainingCenterDatabase")
    rows, lines = [], []
    for number, activity in enumerate(root.iter("{*}Activity", "{*}Course"), 1):
        for point in activity.iter("{*}Trackpoint"):
            texts = {element.tag.rpartition("}")[2]: (element.text or "").strip() for element in point.iter("{*}*")}
            rows.append({name: texts[tag] for tag, name in _TCX_NAMES.items() if texts.get(tag)} | {"track": number})
            lines.append(point.sourceline + skipped_lines)
    if not rows:
        raise FileError(path, "has no track points")
    require_size(path, len(rows))
    frame = pl.DataFrame(rows, dict.fromkeys(_TCX_NAMES.values(), pl.String) | {"track": pl.Int64})
    tracks = ("track",) if frame["track"].n_unique() > 1 else ()
    frame = frame.select(
        column.name for column in frame if column.count() and column.name in (*_TCX_NAMES.values(), *tracks)
    )
    settled = {"time": "time", "decimal": "."} if "time" in frame.columns else {"decimal": "."}
    return InputFile(path, frame, np.array(lines), [], settled, tracks)
