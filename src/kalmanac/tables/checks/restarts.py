"""Whether times that fall back, in the order logged, are one clock that starts again."""

import numpy as np

_SHORTEST_RUN = 5  # distinct times, for a fall to be more than rows out of order
_REACH = 200  # rows back, in which an object's last place is looked for
_JUDGED = 20  # rows on each side of a fall


def falls(t: np.ndarray) -> np.ndarray:
    """The rows at which rising times go most of the way back and stay there, as rows that are only late do not."""
    rows = np.flatnonzero(np.diff(t, prepend=np.inf))
    ticks = t[rows]
    n = _SHORTEST_RUN
    steps = np.diff(ticks)
    at = np.flatnonzero(steps < 0) + 1
    if 2 * len(at) >= len(steps):  # the table is in no order, or in reverse
        return rows[:0]
    at = at[(at >= n) & (at + n <= len(ticks))]
    at = at[(ticks[at + n - 2] < ticks[at - 1]) & (ticks[at] < ticks[at - n + 1]) & (ticks[at] < ticks[at + n - 1])]
    at = at[2 * (ticks[at] - ticks.min()) <= ticks[at - 1] - ticks.min()]
    spans = np.array(sorted((run.min(), run.max()) for run in np.split(ticks, at)))
    gaps = spans[1:, 0] - spans[:-1, 1]
    # Parts of one log that were joined out of order fit end to end.
    return rows[:0] if ((gaps >= 0) & (gaps <= 2 * np.median(steps[steps > 0]))).all() else rows[at]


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
