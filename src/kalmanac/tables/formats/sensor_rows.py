"""An IMU's table from a log in which each sensor is a kind of row of its own, as in Android's GnssLogger."""

import os
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import BinaryIO

import numpy as np
import polars as pl

from ..columns.errors import TableError
from ..columns.numerals import numbers
from .delimited import HEAD_LINES, read_delimited
from .known_layouts import SENSOR_CLOCK, SENSOR_KINDS
from .layout import find_kinds
from .source import InputFile
from .topics import listed, on_rows


def read_sensor_rows(file: BinaryIO, path: Path, encoding: str) -> InputFile | None:
    """The gyro's rows, with the other sensors' readings each on the nearest. None if the file is no such log."""
    kinds = _logged_sensors(file)
    if not kinds or kinds[0] not in SENSOR_KINDS[0]:
        return None
    gyro, *others = (_rows_of(kind, file, path, encoding) for kind in kinds)
    times = _numbers(gyro, SENSOR_CLOCK)
    frame = gyro.frame
    for other in others:
        own_times = _numbers(other, SENSOR_CLOCK)
        for name in other.frame.columns[1:]:
            if name not in frame.columns:
                placed = on_rows(times, own_times, _numbers(other, name))
                frame = frame.with_columns(pl.Series(name, placed, nan_to_null=True))
    return replace(gyro, frame=frame, notes=[f"Joined the rows of {listed(kinds)}, on the gyro's times."])


def _logged_sensors(file: BinaryIO) -> list[str]:
    """One kind of row for each sensor. The header lists kinds that the phone never writes, too."""
    file.seek(0)
    declared = find_kinds([line.decode("utf-8-sig", "replace") for line in islice(file, HEAD_LINES)])
    timed = {kind.encode() for kind, layout in declared.items() if SENSOR_CLOCK in layout.names}
    file.seek(0)
    logged = timed.intersection(line.partition(b",")[0] for line in file) if timed else set()
    file.seek(0)
    found = (next((kind for kind in sensor if kind.encode() in logged), None) for sensor in SENSOR_KINDS)
    return [kind for kind in found if kind]


def _rows_of(kind: str, file: BinaryIO, path: Path, encoding: str) -> InputFile:
    with os.fdopen(os.dup(file.fileno()), "rb") as again:  # reading closes it
        again.seek(0)
        return read_delimited(again, path, encoding, kind)


def _numbers(source: InputFile, name: str) -> np.ndarray:
    try:
        return numbers(source.frame[name], ".")
    except TableError as error:
        raise source.error(str(error), error.row) from None
