"""Estimates between a long run's rows, from the rows nearby.

Most models forget, so that rows far from a time have no say in it. That is never assumed: an excerpt stands for the
whole only if, from a start that is much too vague, it gives the run's own estimates again on both sides of the times.
"""

import numpy as np

from ..engine.estimate import Estimate
from ..engine.run import Run, Task
from ..errors import ModelError
from ..methods.kalman.estimate import GaussianEstimate
from ..methods.kalman.run import KalmanRun
from ..timeline.excerpt import Place, end_of, excerpt
from ..timeline.timeline import Timeline

_LEAST_MARGIN = 128  # rows on each side
_GROWTH = 8  # of the margin from one try to the next. An excerpt is worth trying if the whole is so many times longer
_VAGUER = 100.0  # than the run's own covariance
_EXACT, _SOLVED = 1e-10, 1e-4  # standard deviations. A search for a path stops well short of rounding


def rows_near(
    run: Run, timeline: Timeline, task: Task, whole: Estimate, t: np.ndarray
) -> tuple[Timeline, Estimate | None]:
    """Rows that say all there is to say of these times, and what they start from: by default all, and the prior."""
    if not (isinstance(run, KalmanRun) and isinstance(whole, GaussianEstimate) and timeline.series == 1):
        return timeline, None
    before, after = np.searchsorted(timeline.t[0], [t.min(), t.max()], "right").tolist()
    first, last = max(before - 1, 0), min(after, timeline.rows - 1)
    margin = _LEAST_MARGIN
    while _GROWTH * (last - first + 2 * margin) <= timeline.rows:
        low = max(first - margin, 0)
        high = min(last + margin, timeline.rows - 1) if task == "smooth" else last
        part = excerpt(timeline, 0, Place(low, 0) if low else Place(0), end_of(high))
        margin *= _GROWTH
        if low and not np.isfinite(whole.cov[0, low]).all():
            continue
        start = _vague_start(run, whole, low) if low else None
        try:
            again = run.estimate(part, task, start)
        except ModelError:
            continue
        is_searched = task == "smooth" and not run.is_linear
        if _agree(whole, again, np.arange(first, last + 1), low, _SOLVED if is_searched else _EXACT):
            return part, start
    return timeline, None


def _vague_start(run: KalmanRun, whole: Estimate, row: int) -> Estimate:
    state = run.filter.layout.pack_moments(whole.mean[:, row], _VAGUER * whole.cov[:, row])
    return Estimate(whole.space, whole.mean[:, row : row + 1], None, final=state[0])


def _agree(whole: Estimate, part: Estimate, rows: np.ndarray, low: int, tolerance: float) -> bool:
    """At these rows of the whole. The part begins at its row `low`."""
    mean, cov, space = whole.mean[0, rows], whole.cov[0, rows], whole.space
    with np.errstate(invalid="ignore"):
        std = np.sqrt(cov.diagonal(0, 1, 2))
        rounding = 1e-14 * space.magnitudes(abs(mean).max(axis=0))
        is_centred = abs(space.minus(part.mean[0, rows - low].T, mean.T).T) <= tolerance * std + rounding
        is_as_wide = abs(part.cov[0, rows - low] - cov) <= tolerance * std[:, None] * std[:, :, None]
    extras = [abs(part.extras[name][0, rows - low] - x[0, rows]) <= tolerance for name, x in whole.extras.items()]
    return bool(np.isfinite(cov).all() and all(each.all() for each in (is_centred, is_as_wide, *extras)))
