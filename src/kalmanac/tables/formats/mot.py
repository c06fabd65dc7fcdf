"""Detections with no header: MOTChallenge text, rows of `frame,id,left,top,width,height,score,...`, and KITTI's."""

import configparser
import csv
import re
from io import TextIOWrapper
from itertools import chain, islice
from pathlib import Path
from typing import BinaryIO

import numpy as np
import polars as pl

from .delimited import HEAD_LINES, read_rows
from .delimited_writing import write_rows
from .layout import TextLayout, find_layout
from .reading import read_input, read_opened
from .source import STDIN, FileError, InputFile, Result

SUFFIX = ".txt"
SETTLED = {"in_percent": False}  # the benchmark's older detectors give raw margins, up to 100 and beyond
_NAMES = ["frame", "id", "left", "top", "width", "height", "score"]
_SOLID = "solid_height solid_width solid_length solid_x solid_y solid_z yaw"
_KITTI = {  # by the separator and the number of cells
    (" ", 17): f"frame id type truncated occluded alpha left top right bottom {_SOLID}",
    (" ", 18): f"frame id type truncated occluded alpha left top right bottom {_SOLID} score",
    (",", 15): f"frame type left top right bottom score {_SOLID} alpha",  # as AB3DMOT writes detections
}
_KITTI_SETTLED = SETTLED | {"fps": 10.0, "first_frame": 0}
_NUMBER = re.compile(r"[-+−]?[.,]?\d[-+\d.,eE]*")


def read_detections(path: Path, encoding: str = "utf-8-sig") -> InputFile:
    """MOTChallenge text, known by its rows and not by its name, or else any table. Text has `SETTLED`."""
    return read_input(path, lambda file: _read_mot(file, path, encoding) or read_opened(file, path, encoding))


def _read_mot(file: BinaryIO, path: Path, encoding: str) -> InputFile | None:
    text = TextIOWrapper(file, encoding, newline="")
    try:
        head = list(islice(text, HEAD_LINES))
        if path.suffix.lower() == SUFFIX and len(head) < HEAD_LINES and not "".join(head).strip():
            return _source(path, pl.DataFrame(schema=dict.fromkeys(_NAMES, pl.String)), np.empty(0, int))
        if (layout := _layout(head)) is None:
            return None
        frame, lines = read_rows(path, chain(head, text), layout)
    except (UnicodeError, csv.Error):
        return None  # it may be a binary table; if not, that reader names the cause
    finally:
        text.detach()
    return _source(path, frame, lines)


def _source(path: Path, frame: pl.DataFrame, lines: np.ndarray) -> InputFile:
    if "right" in frame.columns:
        is_object = (frame["type"] != "DontCare").fill_null(True).to_numpy()
        table = frame.filter(is_object).drop("id", strict=False)
        return InputFile(path, table, lines[is_object], ["Read as KITTI."], _KITTI_SETTLED)
    _require_boxes(path, frame.head(HEAD_LINES))
    kept = [name for name in _NAMES if name in frame.columns and name != "id"]  # a detection has no identity
    return InputFile(path, frame.select(kept), lines, settled=SETTLED)


def _require_boxes(path: Path, frame: pl.DataFrame) -> None:
    """Refuse columns in another order, which puts a coordinate in the place of the id, or a score in the box."""
    values = frame.select(pl.col(_NAMES[1:6]).cast(pl.Float64, strict=False)).drop_nulls().to_numpy()
    if len(values) >= 3:
        ids, left, _, width, height = values.T
        has_score = ((left > 0) & (left < 1) & (width > 2)).all() or (20 * abs(height) < width).all()
        if has_score or np.mean(ids % 1 > 0) > 0.5:
            cause = f"has no header, and is not in MOTChallenge's order of {','.join(_NAMES)}"
            raise FileError(path, cause + "; add a row of column names, such as frame,x1,y1,x2,y2,score")


def _layout(head: list[str]) -> TextLayout | None:
    """The layout of rows of six cells or more, mostly numbers, unless a header names their columns."""
    for at, line in enumerate(head):
        # Beside another separator, commas mark decimals.
        for separator in [each for each in ";\t|" if each in line] or ", ":
            row = _cells(line, separator)
            if len(row) < 6 or _numbers_in(row[:6]) < 4:
                continue
            # A damaged first row is to be refused by its line, not skipped as a title.
            skip = next(k for k in range(at + 1) if _numbers_in(_cells(head[k], separator)[:4]) >= 2)
            header = found.header if "".join(head[:skip]).strip() and (found := find_layout(head)) else []
            if 2 * sum(map(bool, header)) > sum(map(bool, row)):
                return None
            if names := _KITTI.get((separator, len(row))):
                return TextLayout(separator, [], names.split(), skip)
            extra = (f"column_{k + 1}" for k in range(len(_NAMES), max(len(row), 10)))
            return TextLayout(separator, [], [*_NAMES, *extra], skip)
    return None


def _cells(line: str, separator: str) -> list[str]:
    return next(csv.reader([line.strip()], delimiter=separator, skipinitialspace=True), [])


def _numbers_in(row: list[str]) -> int:
    return sum(bool(_NUMBER.fullmatch(cell.strip())) for cell in row)


def frame_rate(path: Path) -> float | None:
    """The rate in the sequence's `seqinfo.ini`, which lies beside `det.txt` or beside its folder `det`."""
    folder = path.absolute().parent
    for info in [folder / "seqinfo.ini", *([folder.parent / "seqinfo.ini"] if folder.name == "det" else [])]:
        parser = configparser.ConfigParser(interpolation=None)
        try:
            if path != STDIN and info.is_file() and parser.read(info, "utf-8-sig"):
                if not 0 < (rate := parser.getfloat("Sequence", "frameRate")) < np.inf:
                    raise ValueError
                return rate
        except (configparser.Error, ValueError):
            raise FileError(info, "has no positive frameRate under [Sequence]; correct it, or give --fps") from None
    return None


def write_mot(result: Result, file: BinaryIO) -> None:
    """The ten columns that the benchmark's scorers read, from a table with the first seven."""
    padded = result.frame.select(*_NAMES, x=-1, y=-1, z=-1) if result.frame.height else pl.DataFrame()
    write_rows(padded, file, float_scientific=False)
