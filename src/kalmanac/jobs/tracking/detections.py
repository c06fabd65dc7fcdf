"""Which columns of a table hold a detector's boxes or points and its scores, and what their numbers mean."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from ...tables.columns import headers
from ...tables.columns.errors import TableError, quoted
from ...tables.columns.numerals import cells, numbers

# Each form of a box, as the matrix that takes (left, top, right, bottom) to the form's own four numbers.
BOX_FORMS: dict[str, np.ndarray] = {
    "corners": np.eye(4),
    "corner and size": np.kron([[1, 0], [-1, 1]], np.eye(2)),
    "centre and size": np.kron([[0.5, 0.5], [-1, 1]], np.eye(2)),
}
_LOW = ("left|x1|xmin|minx|xtl", "top|y1|ymin|miny|ytl")
_HIGH = ("right|x2|xmax|maxx|xbr", "bottom|y2|ymax|maxy|ybr")
_SIZE = ("width|w", "height|h")
_CENTRE = tuple(f"c{x}|{x}c|{x}center|center{x}|{x}centre|centre{x}|centroid{x}" for x in "xyz")
_SPELLINGS = [
    ("corners", *_LOW, *_HIGH),
    ("corners", "x0", "y0", "x1", "y1"),
    ("corner and size", *_LOW, *_SIZE),
    ("centre and size", *_CENTRE[:2], *_SIZE),
    ("corner and size", "x", "y", *_SIZE),
    ("points", "x", "y", "z"),
    ("points", "x", "y"),
    ("points", *_CENTRE),
    ("points", *_CENTRE[:2]),
    ("points", "east|easting", "north|northing", "up"),
    ("points", "east|easting", "north|northing"),
]
_FILLER = {"bb", "bbox", "box", "pos", "position", "det", "detection", "m", "px", "pixels", "meters", "metres"}
_SCORES = "score|scores|conf|confidence|confidencescore|probability|prob"
_CLASSES = ("class", "classid", "classname", "objectclass", "cls", "category", "categoryid", "label", "type")
_WHOLE_BOXES = {"bbox", "box", "boundingbox", "xyxy", "xywh", "tlwh"}
_PARTS = {
    "corners": ("left", "top", "right", "bottom"),
    "corner and size": ("left", "top", "width", "height"),
    "centre and size": ("cx", "cy", "width", "height"),
}
_LARGEST_LOGIT = 25
_FARTHEST = 1e12


@dataclass(frozen=True)
class DetectionColumns:
    """The columns that place a detection, and their form: "points", or one of `BOX_FORMS`."""

    form: str
    columns: tuple[str, ...]

    @property
    def is_boxes(self) -> bool:
        return self.form != "points"

    def read(self, frame: pl.DataFrame, decimal: str) -> np.ndarray:
        """Points, or boxes as (left, top, right, bottom). A row with none of its numbers is all NaN."""
        values = np.column_stack([numbers(frame[name], decimal) for name in self.columns])
        empty = np.isnan(values)
        self._refuse(empty & ~empty.all(axis=1, keepdims=True), "has no value; fill it in or remove the row")
        self._refuse(abs(values) > _FARTHEST, f"is beyond ±{_FARTHEST:g}; correct it or remove the row")
        if not self.is_boxes:
            return values
        boxes = values @ np.linalg.inv(BOX_FORMS[self.form]).T
        inverted = np.hstack([np.zeros((len(boxes), 2), bool), boxes[:, 2:] < boxes[:, :2]])
        self._refuse(inverted, f"makes the box, read as {self.form}, inverted; correct it or remove the row")
        return boxes

    def written(self, values: np.ndarray) -> np.ndarray:
        """The tracker's positions or velocities in the table's own form."""
        return values @ BOX_FORMS[self.form].T if self.is_boxes else values

    def _refuse(self, faulty: np.ndarray, cause: str) -> None:
        if faulty.any():
            row, column = np.argwhere(faulty)[0]
            raise TableError(f"{quoted(self.columns[column])} {cause}", int(row))


def unpack_boxes(frame: pl.DataFrame, form: str | None) -> tuple[pl.DataFrame, list[str] | None]:
    """Split a column of whole boxes, such as [10, 20, 50, 90], if no others place a detection, and name the parts."""
    name = next((name for name in frame.columns if "".join(headers.words(name)) in _WHOLE_BOXES), None)
    if name is None or any(all(_named(frame.columns, each) for each in spellings) for _, *spellings in _SPELLINGS):
        return frame, None
    is_list = isinstance(frame[name].dtype, pl.List | pl.Array)
    lists = frame[name] if is_list else cells(frame[name]).str.extract_all(r"-?\b\d+\.?\d*(?:[eE][-+]?\d+)?\b|-?\.\d+")
    lists = lists.cast(pl.List(pl.Float64), strict=False)
    if (is_odd := ~lists.list.len().is_in([0, 4])).any():
        cause = f"{quoted(name)} does not hold the four numbers of a box; correct it or remove the row"
        raise TableError(cause, is_odd.arg_true()[0])
    parts = [lists.list.get(k, null_on_oob=True) for k in range(4)]
    if form is None:  # a size is seldom beyond its corner along both axes, and a far corner always is
        is_beyond = ((parts[2] >= parts[0]) & (parts[3] >= parts[1])).drop_nulls()
        is_corners = "wh" not in name.lower() and ("xyxy" in name.lower() or is_beyond.sum() >= 0.9 * len(is_beyond))
        form = "corners" if is_corners else "corner and size"
    rest = frame.drop(name)
    names = [headers.unused(part, rest.columns, "_box") for part in _PARTS[form]]
    return rest.with_columns(part.alias(new) for part, new in zip(parts, names, strict=True)), names


def find_detection_columns(names: Sequence[str], chosen: Sequence[str] | None) -> DetectionColumns:
    """Boxes or points, by the columns' names. Chosen columns of other names are a point or, if four, corners."""
    if chosen is not None:
        names = [headers.find(name.strip(), names, "columns") for name in chosen]
        if len(set(names)) != len(names) or len(names) > 4:
            raise TableError("{option} takes 1 to 3 different columns for a point, or 4 for a box", option="columns")
    # A lidar's boxes have a length too, and x and y are then the place on the ground.
    is_solid = any(_core(name) in ("length", "l") for name in names)
    for form, *spellings in _SPELLINGS:
        found = [_named(names, each) for each in spellings]
        if not all(found) or (chosen is not None and len(found) != len(names)):
            continue
        if is_solid and "size" in form and spellings[0] != _LOW[0]:
            continue
        if rivals := next((each for each in found if len(each) > 1), None):
            cause = f"{quoted(*rivals)} could each be the same coordinate; name the columns with {{option}}"
            raise TableError(cause, option="columns")
        return DetectionColumns(form, tuple(each[0] for each in found))
    if headers.coordinates(names):
        raise TableError("latitude and longitude are not lengths; project them to columns x and y in metres")
    if chosen is None:
        cause = f"found neither x,y nor left,top,right,bottom among {quoted(*names)}; name them with {{option}}"
        raise TableError(cause, option="columns")
    return DetectionColumns("corners" if len(names) == 4 else "points", tuple(names))


def find_score(names: Sequence[str], chosen: str | None) -> str | None:
    """The column of scores, if there is one."""
    if chosen is not None:
        return headers.find(chosen, names, "score")
    found = _named(names, _SCORES)
    if len(found) > 1:
        raise TableError(f"{quoted(*found)} could each be the score; choose one with {{option}}", option="score")
    return next(iter(found), None)


def find_classes(names: Sequence[str], chosen: str | None) -> str | None:
    """The column of classes, if there is one and "none" was not chosen."""
    if chosen is None:
        return next((name for spelling in _CLASSES for name in names if _core(name) == spelling), None)
    return None if chosen == "none" and chosen not in names else headers.find(chosen, names, "classes")


def read_scores(column: pl.Series, decimal: str) -> tuple[np.ndarray, str | None]:
    """The numbers, and their scale if the cells state it, as 88% does."""
    if column.dtype != pl.String or not (text := cells(column)).str.ends_with("%").any():
        return numbers(column, decimal), None
    return numbers(text.str.strip_suffix("%"), decimal), "percent"


def chances(scores: np.ndarray, t: np.ndarray, scale: str | None, in_percent: bool) -> tuple[np.ndarray, str]:
    """Scores (N,) at sorted times as numbers from 0 to 1, and their scale. NaN, and -1 among chances, count as sure.

    Without `scale`, each frame's is judged from the scores up to that frame, so that no later frame changes it.
    """
    given = ~np.isnan(scores) & (scores != -1)
    frame_end = np.searchsorted(t, t, side="right") - 1
    if scale is None:
        outside = given & ((scores < 0) | (scores > 1.01))
        is_raw = (4 * np.cumsum(outside) > np.cumsum(given))[frame_end]  # a stray score does not change the scale
        known = np.where(given, scores, 0)
        least, most = np.minimum.accumulate(known)[frame_end], np.maximum.accumulate(known)[frame_end]
        is_percent = is_raw & in_percent & (least >= 0) & (most > _LARGEST_LOGIT) & (most <= 100)
        is_logit = is_raw & ~is_percent
        scale = "logit" if is_logit[-1:].any() else "percent" if is_percent[-1:].any() else "probability"
    else:
        is_percent, is_logit = np.full(len(t), scale == "percent"), np.full(len(t), scale == "logit")
    values = np.select([is_logit, ~given, is_percent], [0.5 + 0.5 * np.tanh(scores / 2), 1, scores / 100], scores)
    return np.nan_to_num(values, nan=1).clip(0, 1), scale


def _named(names: Sequence[str], spellings: str) -> list[str]:
    return [name for name in names if _core(name) in spellings.split("|")]


def _core(name: str) -> str:
    return "".join(headers.core(name, _FILLER))
