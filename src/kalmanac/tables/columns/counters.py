"""Clocks that do not run evenly: they wrap, start again, or stamp rows in bursts."""

from itertools import pairwise

import numpy as np

from .epochs import WEEK

_BITS = (2.0**16, 2.0**24, 2.0**31, 2.0**32)
# 32 bits of µs, 0.1 ms and ms in seconds, and a GPS week in s and ms. Slow logs fall by these for other reasons.
_FAST_WRAPS = (2**32 * 1e-6, 2**32 * 1e-4, 2**32 * 1e-3, WEEK, WEEK * 1e3)
_FAST_STEPS = 20_000  # to a period
_FEWEST_TICKS = 5  # distinct times, on each side of a fall
_SHORTEST_RUN = 10  # rows, for a fall to be a restart rather than rows out of order


def unwrapped(counts: np.ndarray, periods: tuple[float, ...] = _BITS) -> np.ndarray:
    """Counts in the order logged, continued past each wrap. A wrap is a fall that one period makes a usual step."""
    known = np.flatnonzero(~np.isnan(counts))
    steps = np.diff(counts[known])
    rises = steps[steps > 0]
    if len(rises) <= 2 * (steps < 0).sum() or not (steps < 0).any():
        return counts
    step = np.median(rises)
    for period in (*periods, *(each for each in _FAST_WRAPS if each >= _FAST_STEPS * step)):
        reach = min(max(100 * step, rises[rises < period / 2].max(initial=0)), period / 8)
        wraps = (steps + period > 0) & (steps + period <= reach)
        if wraps.any() and max(np.ptp(counts[known]), counts[known].max()) < period:
            late = steps >= period - reach  # a row from before the wrap, logged after it
            counts = counts.copy()
            counts[known[1:]] += period * np.cumsum(wraps.astype(int) - late)
            break
    return counts


def falls(t: np.ndarray) -> np.ndarray:
    """The rows at which rising times go most of the way back and stay there, as rows that are only late do not."""
    rows = np.flatnonzero(np.diff(t, prepend=np.inf))
    ticks = t[rows]
    n = _FEWEST_TICKS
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


def counted_on(t: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The times, going on by a usual step at each of these rows."""
    steps = np.diff(t)
    shifts = np.zeros(len(t))
    shifts[rows] = np.quantile(steps[steps > 0], 0.5, method="lower") - steps[rows - 1]
    return np.asarray(t + np.cumsum(shifts))


def continued(t: np.ndarray) -> np.ndarray | None:
    """Times in the order logged, going on after each restart of their clock. None if it does not start again."""
    known = np.flatnonzero(~np.isnan(t))
    if len(known) < 2 * _SHORTEST_RUN or not len(starts := falls(t[known])):
        return None
    if np.diff([0, *starts, len(known)]).min() < _SHORTEST_RUN:
        return None
    # Parts of one log that were joined out of order do not overlap, and sorting mends them.
    if all(earlier[-1] < later[0] for earlier, later in pairwise(sorted(np.split(t[known], starts), key=np.min))):
        return None
    t = t.copy()
    t[known] = counted_on(t[known], starts)
    steps = np.diff(t[known])
    return None if (steps < -_SHORTEST_RUN * np.median(steps[steps > 0])).any() else t  # else it is in no order


def spread(t: np.ndarray) -> np.ndarray | None:
    """A steady sensor's sorted times, each burst spread over the time before it. None if there are no bursts."""
    steps = np.diff(t)
    if len(steps) < 8 or not steps.any():
        return None
    # The mean step, pauses aside: the median over runs that are long enough to hold several bursts.
    run = max(len(steps) // 8, 4)
    rate = np.median(t[run:] - t[:-run]) / run
    is_close = steps < rate / 4
    if is_close.mean() < 0.3 or (~is_close).sum() < 3:
        return None
    ends = np.append(np.flatnonzero(~is_close), len(t) - 1)
    sizes = np.diff(ends, prepend=-1)
    between = np.diff(t[ends])
    is_pause = between > 1.5 * rate * (sizes[1:] + np.median(sizes))
    if is_pause.mean() > 0.5:
        return None
    step = between[~is_pause].sum() / sizes[1:][~is_pause].sum()
    # A burst is stamped when its last row arrives. After a pause, its rows keep the sensor's own step.
    own_steps = np.append(step, np.where(is_pause, step, between / sizes[1:]))
    return np.repeat(t[ends], sizes) - np.repeat(own_steps, sizes) * (np.repeat(ends, sizes) - np.arange(len(t)))
