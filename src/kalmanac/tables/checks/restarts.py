"""Whether times that fall back, in the order logged, are one clock that starts again."""

import numpy as np

_SHORTEST_RUN = 5  # distinct times, for a fall to be more than rows out of order
_REACH = 200  # rows back, in which an object's last place is looked for
_JUDGED = 20  # rows on each side of a fall


def falls(t: np.ndarray) -> np.ndarray:
    """The rows at which times that otherwise rise go well back. There are none in a table that is in no order."""
    steps = np.diff(t)
    if not (steps > 0).any():
        return np.empty(0, int)
    rows = np.flatnonzero(steps <= -(_SHORTEST_RUN - 1) * np.median(steps[steps > 0])) + 1
    rises = np.append(0, np.cumsum(np.sign(steps)))
    is_orderly = np.median(rises[np.append(rows, len(t)) - 1] - rises[np.append(0, rows)]) >= _SHORTEST_RUN - 1
    return rows if is_orderly else rows[:0]


def goes_on(places: np.ndarray, row: int, is_crowd: bool = False) -> bool:
    """Whether the objects at this row of `places` (T, axes) are where the rows above it left them."""
    reach, judged = (_REACH, 5) if is_crowd else (1, 1)

    def nearest(k: int, end: int) -> float:
        return float(np.linalg.norm(places[max(end - reach, 0) : end] - places[k], axis=1).min())

    before = [nearest(k, k) for k in range(max(row - _JUDGED, 1), row)]
    after = [nearest(k, row) for k in range(row, min(row + judged, len(places)))]
    return bool(before and after and np.median(after) <= 5 * np.quantile(before, 0.75))


def counted_on(t: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The times, going on by a usual step at each of these rows."""
    steps = np.diff(t)
    shifts = np.zeros(len(t))
    shifts[rows] = np.quantile(steps[steps > 0], 0.5, method="lower") - steps[rows - 1]
    return np.asarray(t + np.cumsum(shifts))
