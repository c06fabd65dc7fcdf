"""Clocks that do not run evenly: they wrap, start again, or stamp rows in bursts."""

import numpy as np

_WRAPS = (2.0**16, 2.0**24, 2.0**31, 2.0**32)


def unwrapped(counts: np.ndarray, periods: tuple[float, ...] = _WRAPS) -> np.ndarray:
    """Counts in the order logged, continued past each wrap. A wrap is a fall that one period makes a usual step."""
    known = np.flatnonzero(~np.isnan(counts))
    steps = np.diff(counts[known])
    rises = steps[steps > 0]
    if len(rises) <= 2 * (steps < 0).sum() or not (steps < 0).any():
        return counts
    for period in periods:
        reach = min(max(100 * np.median(rises), rises[rises < period / 2].max(initial=0)), period / 8)
        wraps = (steps + period > 0) & (steps + period <= reach)
        if wraps.any() and np.ptp(counts[known]) < period:
            late = steps >= period - reach  # a row from before the wrap, logged after it
            counts = counts.copy()
            counts[known[1:]] += period * np.cumsum(wraps.astype(int) - late)
            break
    return counts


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
