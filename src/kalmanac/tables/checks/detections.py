"""Whether a table of detections was read as it was meant."""

import numpy as np

from ..columns.errors import TableError, quoted

_FEWEST = 10  # rows that can be evidence
_SAMPLED = 2000  # rows
_REACH = 200  # rows ahead, in which an object's next detection is looked for
_SMALLEST_IMAGE = 200  # pixels


def require_sizes(boxes: np.ndarray, columns: tuple[str, ...]) -> None:
    """Refuse boxes, read from a corner and a size, whose sizes are the image's or are really the far corners."""
    boxes = boxes[np.isfinite(boxes[:, 0])]
    corner = boxes[:, :2]
    size = boxes[:, 2:] - boxes[:, :2]
    if len(boxes) < _FEWEST or not (size > corner).all():
        return
    if size.min() >= _SMALLEST_IMAGE and np.allclose(size, size[0]):
        cause = f"the columns {quoted(*columns[2:])} never change, as the size of the image would not"
        remedy = f"give {{option}} {','.join(columns[:2])}, or --box corner-size if they are the box's"
        raise TableError(f"{cause}; {remedy}", option="columns")
    if (size - corner).var(axis=0).sum() < 0.3 * size.var(axis=0).sum():
        cause = f"the columns {quoted(*columns[2:])} move with the box's corner, as its right and bottom would"
        raise TableError(f"{cause}; if they are, give {{option}} corners", option="box")


def require_one_frame_a_time(ticks: np.ndarray, boxes: np.ndarray, name: str) -> None:
    """Refuse a clock in whole seconds at each of whose sorted `ticks` most boxes come again, as in further frames."""
    rows = np.flatnonzero(np.isfinite(boxes[:, 0]))[:_SAMPLED]
    if len(rows) < _FEWEST or (abs(ticks - ticks[0] - (ticks - ticks[0]).round()) > 1e-6).any():
        return
    ticks, boxes = ticks[rows], boxes[rows]
    later = np.arange(len(rows))[:, None] + np.arange(1, _REACH)
    is_tied = (later < len(rows)) & (ticks[later % len(rows)] == ticks[:, None])
    apart = abs(boxes[later % len(rows)] - boxes[:, None]) / np.tile(boxes[:, 2:] - boxes[:, :2], 2)[:, None]
    if (is_tied & (apart.max(axis=2) < 0.25)).any(axis=1).mean() > 0.55:  # more than two of each
        cause = f"most boxes come again at the same {quoted(name)}, which is too coarse to tell the frames apart"
        remedy = f"log frame numbers or a finer time or, if each time is one frame, give {{option}} {quoted(name)}"
        raise TableError(f"{cause}; {remedy}", option="time")


def are_placeholders(points: np.ndarray, ticks: np.ndarray) -> np.ndarray:
    """The rows at 0, 0 or -1, -1, if that is how the detector writes that it found nothing: none other is near."""
    found = np.zeros(len(points), bool)
    for code in (0, -1) if points.shape[1] > 1 else ():
        is_code = (points == code).all(axis=1)
        rest = points[~is_code & np.isfinite(points[:, 0])]
        # An object that rests there is seen in every frame.
        if is_code.any() and len(rest) >= 2 * _FEWEST and 2 < len(np.unique(ticks[is_code])) < len(np.unique(ticks)):
            distances = np.linalg.norm(rest - code, axis=1)
            found |= is_code & (distances.min() > 0.1 * np.median(distances))
    return found


def are_interleaved(places: np.ndarray, apart: np.ndarray) -> bool:
    """Whether rows, in order of time, are mostly of another object than the next. `apart` picks those to judge."""
    rows = np.flatnonzero(apart[: len(places) - 2])[:_SAMPLED]
    if len(rows) < _FEWEST // 2:
        return False
    later = np.minimum(rows[:, None] + np.arange(1, _REACH), len(places) - 1)
    distances = np.linalg.norm(places[later] - places[rows, None], axis=2)
    return bool(np.mean(np.fmin.reduce(distances[:, 1:], axis=1) < 0.3 * distances[:, 0]) > 0.6)


def require_followed(ticks: np.ndarray, places: np.ndarray, followed: int, tracks: int, stride: float) -> None:
    """Refuse tracks that leave out or break up most detections of several objects, each row of which is its own frame.

    The rows are in order of time, and `followed` of them are on one of so many `tracks`, which usually take
    one row in `stride`.
    """
    is_alone = np.diff(ticks) > 0
    is_sweep = stride == 1 and tracks > 2  # each scan was taken for one fast object
    is_poor = followed < 0.5 * len(ticks) or followed < 5 * tracks or is_sweep
    if is_poor and len(ticks) >= 3 * _FEWEST and is_alone.mean() > 0.9 and are_interleaved(places, is_alone):
        cause = "each row has a time of its own, so each was taken for a frame that missed every other object"
        raise TableError(f"{cause}; give the sensor's frames a second with {{option}}, to group them", option="fps")
