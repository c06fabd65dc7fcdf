"""Whether a table of detections was read as it was meant."""

import numpy as np

from ..columns.errors import TableError, quoted

_FEWEST = 10  # rows that can be evidence
_SAMPLED = 2000  # rows
_REACH = 200  # rows ahead, in which an object's next detection is looked for


def require_sizes(boxes: np.ndarray, columns: tuple[str, ...]) -> None:
    """Refuse boxes, read from a corner and a size, whose sizes move with their corners: those are the far corners."""
    boxes = boxes[np.isfinite(boxes[:, 0])]
    corner = boxes[:, :2]
    size = boxes[:, 2:] - boxes[:, :2]
    if (
        len(boxes) >= _FEWEST
        and (size > corner).all()
        and (size - corner).var(axis=0).sum() < 0.3 * size.var(axis=0).sum()
    ):
        cause = f"the columns {quoted(*columns[2:])} move with the box's corner, as its right and bottom would"
        raise TableError(f"{cause}; if they are, give {{option}} corners", option="box")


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
