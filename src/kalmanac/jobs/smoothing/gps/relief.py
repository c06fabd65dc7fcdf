"""The hills that a stuck elevation hides. It looks like level ground, but says nothing of the way covered since."""

import numpy as np

from ..batch import bounds, known_sum, starts
from ..repeats import are_held
from ..robust import held

RELIEF = 100.0  # m by which the height may change, where the fixes have none
_GRADE = 0.03  # of an ordinary road or path


def hidden_relief(t: np.ndarray, track: np.ndarray, heights: np.ndarray, speed: np.ndarray, causal: bool) -> np.ndarray:
    """A deviation (T,) in metres. Each track begins with a height, and NaN is none. At a stop nothing is hidden."""
    seen = np.flatnonzero(~np.isnan(heights))
    y, own = heights[seen], track[seen]
    is_change = ~starts(own) & (y != np.roll(y, 1))
    is_stuck = are_held(t[seen], own, y, causal) | (known_sum(is_change, own, causal) == 0) & ~starts(own)
    if not is_stuck.any():
        return np.zeros(len(t))
    travel = np.cumsum(np.nan_to_num(speed) * np.diff(t, prepend=t[0]))
    fresh = seen[~is_stuck]
    latest = held(fresh, len(t))
    unseen = travel - travel[fresh[latest]]
    if not causal:
        following = np.append(fresh[1:], len(t))[latest]
        resumes = following <= bounds(track)[1]
        unseen = np.where(resumes, np.minimum(unseen, travel[following * resumes] - travel), unseen)
    return np.asarray(np.minimum(_GRADE * unseen, RELIEF) * is_stuck[held(seen, len(t))])
